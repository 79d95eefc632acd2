"""From a model's reply to a prediction."""

from collections.abc import Collection, Mapping
from typing import Any

import dspy
from dspy.lm15 import Response

from ..lms.endpoint import response_text
from ..tasks.inputs import lettered
from .answers import reasoning_in
from .calibration import Calibration
from .probabilities import answer_share, label_probabilities
from .prompt import Prompt


def failed(error: Exception | str) -> dspy.Prediction:
    """The prediction of a row that got no answer."""
    return dspy.Prediction(label=None, confidence=None, needs_review=True, probabilities=None, error=str(error))


def read_response(
    response: Response, prompt: Prompt, inputs: Mapping[str, Any], calibration: Calibration | None
) -> dspy.Prediction:
    book, reply = prompt.codebook, response_text(response) or ""
    options = None if inputs.get("options") is None else lettered(inputs["options"])
    label = prompt.reader.read(reply, cut_off=response.finish_reason == "length", options=options)
    confidence = probabilities = None
    if label is not None and response.logprobs:
        if book.probabilities:
            probabilities = label_probabilities(response.logprobs, label, prompt.allowed(inputs))
        if probabilities and calibration:
            probabilities = calibration.apply(probabilities)
            if calibration.offsets:
                label = max(probabilities, key=probabilities.__getitem__)
        confidence = (
            probabilities[label] if probabilities else answer_share(response.logprobs, label, prompt.allowed(inputs))
        )
    threshold = calibration.review_below if calibration else None
    is_unsure = threshold is not None and (not probabilities or (confidence or 0) < threshold)
    return dspy.Prediction(
        label=label,
        confidence=confidence,
        needs_review=label is None or label == book.catch_all or is_unsure,
        probabilities=probabilities,
        error=None,
        reply=reply if label is None else None,
        **({"reasoning": reasoning_in(reply)} if book.chain_of_thought else {}),
    )


def added_columns(existing: Collection[str]) -> dict[str, type]:
    """The names and types of a prediction's columns in a table, none of them replacing one that is there."""
    columns: dict[str, type] = {"predicted_label": str, "confidence": float, "needs_review": bool, "error": str}
    while any(name in existing for name in columns):
        columns = {f"new_{name}": kind for name, kind in columns.items()}
    return columns


def as_cells(prediction: dspy.Prediction) -> tuple[Any, ...]:
    return prediction.label, prediction.confidence, prediction.needs_review, prediction.error
