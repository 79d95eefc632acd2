"""What a classifier returns, and the predictions of rows that got no answer."""

from collections.abc import Mapping
from typing import Any

import dspy

from ..tasks.targets import Target, from_plain


@Mapping.register
class Prediction(dspy.Prediction):
    """pandas takes it for a row of named values."""

    @property
    def labels(self) -> Any:
        """A multi-label classifier's answer. DSPy has a method of this name, which would hide the field."""
        if "labels" not in self and self.get("label") is not None:
            raise TypeError("this prediction has one label; read .label")
        return self.get("labels")


def answer_of(prediction: dspy.Prediction) -> Target | None:
    """A classifier's label, or labels."""
    return from_plain(prediction.get("labels", prediction.get("label")))


def failed(error: Exception | str) -> dspy.Prediction:
    return Prediction(
        label=None,
        confidence=None,
        needs_review=True,
        probabilities=None,
        answered_by=None,
        error=str(error),
        reply=None,
        uncalibrated=None,
    )


def failure_of(prediction: dspy.Prediction) -> str | None:
    """Why a row got no answer. A user's own module may have an output named `error`, which is no failure."""
    return prediction.error if prediction.get("needs_review") and prediction.get("error") else None
