"""The predictions of rows that got no answer."""

import dspy


def failed(error: Exception | str) -> dspy.Prediction:
    return dspy.Prediction(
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
