"""Bringing a file of format 1 or 2 up to the present one. It then gives the answers that it gave."""

from typing import Annotated, Any

import numpy as np
from pydantic import Field, FiniteFloat

from ...errors import SavedFileError
from ...fitting.head import MODEL, Head
from ...tasks.labels import short_list
from ..decision.calibration import Calibration
from ..decision.gate import UNRECORDED
from ..evidence.reading import PROBABILITIES
from .calibration import CalibrationSection
from .files import VERSION
from .pieces import Section, parsed


class _OldCalibration(Section):
    model: str
    prompt: str
    temperature: Annotated[FiniteFloat, Field(gt=0)]
    offsets: dict[str, FiniteFloat]
    review_below: FiniteFloat | None
    mix: dict[str, dict[str, FiniteFloat]] = Field(default_factory=dict)


def upgraded(state: dict[str, Any]) -> dict[str, Any]:
    if state["version"] == VERSION:
        return state
    added: dict[str, Any] = {"version": VERSION, "same_models": [], "inputs": ["text"], "renamed": {}}
    added |= {"multi_label": False, **dict.fromkeys(["precision", "token_use", "nearest", "cascade", "memory"])}
    if state.get("calibration") is None:
        return state | added
    try:
        labels, settings = [str(label["name"]) for label in state["labels"]], dict(state["settings"])
    except (LookupError, TypeError, ValueError):
        raise SavedFileError("damaged at labels or settings") from None
    fit = _calibration(parsed(_OldCalibration, state["calibration"], "calibration"), labels, settings)
    return state | added | {"precision": fit.precision, "calibration": CalibrationSection.of(fit).model_dump()}


def _calibration(old: _OldCalibration, labels: list[str], settings: dict[str, Any]) -> Calibration:
    if names := {other for weights in old.mix.values() for other in weights} - old.mix.keys():
        raise SavedFileError(f"damaged at calibration.mix: there is no entry for {short_list(sorted(names))}")
    mix = [[old.mix.get(label, {}).get(other, 0.0) for label in labels] for other in labels] if old.mix else None
    head = Head(
        weights={MODEL: 1 / old.temperature},
        offsets=np.array([old.offsets.get(label, 0.0) for label in labels]),
        shares=np.zeros(len(labels)),
        protected=np.full(len(labels), not old.offsets),  # a temperature alone never changed a label
        unlearnt=np.zeros(len(labels), dtype=bool),
        mix=None if mix is None else np.array(mix),
    )
    if old.review_below is None:
        return Calibration(old.model, old.prompt, settings, tuple(labels), PROBABILITIES, head)
    threshold = old.review_below if old.review_below <= 1 else None
    return Calibration(old.model, old.prompt, settings, tuple(labels), PROBABILITIES, head, {}, UNRECORDED, threshold)
