"""A fitted correction to one model's label probabilities under one prompt."""

import math
from dataclasses import dataclass, field

from .probabilities import FLOOR


@dataclass(frozen=True)
class Calibration:
    """Log-probabilities are divided by `temperature` and moved by `offsets` and `mix`.

    Attributes:
        model: The model that it was fitted on. It is not applied under another.
        prompt: The fingerprint of the prompt that it was fitted on. It lapses when the prompt changes.
        review_below: Predictions with less confidence than this need review.
        mix: For each label, the weight that every label's log-probability has in its score.
    """

    model: str
    prompt: str
    temperature: float
    offsets: dict[str, float]
    review_below: float | None = None
    mix: dict[str, dict[str, float]] = field(default_factory=dict, repr=False)

    def apply(self, probabilities: dict[str, float]) -> dict[str, float]:
        logs = dict.fromkeys(self.mix, math.log(FLOOR)) | {label: math.log(p) for label, p in probabilities.items()}
        scores = {
            label: logs[label] / self.temperature
            + self.offsets.get(label, 0.0)
            + sum(weight * logs[other] for other, weight in self.mix.get(label, {}).items())
            for label in probabilities
        }
        top = max(scores.values())
        weights = {label: math.exp(score - top) for label, score in scores.items()}
        total = sum(weights.values())
        return {label: weight / total for label, weight in weights.items()}
