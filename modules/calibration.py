"""A fitted correction to one model's label probabilities under one prompt."""

import math
from dataclasses import dataclass


@dataclass(frozen=True)
class Calibration:
    """Log-probabilities are divided by `temperature` and moved by `offsets`.

    Attributes:
        model: The model that it was fitted on. It is not applied under another.
        prompt: The fingerprint of the prompt that it was fitted on. It lapses when the prompt changes.
        review_below: Predictions with less confidence than this need review.
    """

    model: str
    prompt: str
    temperature: float
    offsets: dict[str, float]
    review_below: float | None = None

    def apply(self, probabilities: dict[str, float]) -> dict[str, float]:
        scores = {
            label: math.log(chance) / self.temperature + self.offsets.get(label, 0.0)
            for label, chance in probabilities.items()
        }
        top = max(scores.values())
        weights = {label: math.exp(score - top) for label, score in scores.items()}
        total = sum(weights.values())
        return {label: weight / total for label, weight in weights.items()}
