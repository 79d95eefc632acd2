"""Running any DSPy program on a ledger."""

import copy
from typing import Any, TypeVar

import dspy

from ..lms.ledger import Ledger
from ..lms.tracked import TrackedLM, require_lm
from ..tasks.labels import fold

Program = TypeVar("Program", bound=dspy.Module)


def clone(program: Program) -> Program:
    """A copy that shares its LMs: DSPy's own would duplicate each LM's history and engine."""
    shared = [predictor.lm for predictor in program.predictors()]
    return copy.deepcopy(program, {id(each): each for each in shared})


def on_ledger(program: Program, ledger: Ledger) -> Program:
    """A copy of `program` whose every call is on the ledger."""
    copied = clone(program)
    for predictor in copied.predictors():
        predictor.lm = ledger.track(require_lm(predictor.lm))
    return copied


def ledger_context(ledger: Ledger) -> Any:
    """Puts on the ledger the calls that no predictor of the program makes, such as those of a frozen child."""
    lm = dspy.settings.lm
    return dspy.context(lm=TrackedLM(lm, ledger) if isinstance(lm, dspy.BaseLM) else lm, trace=None)


class BlindRunner:
    """Runs a program on labelled rows, never letting it show a row to itself. It takes the program over."""

    def __init__(self, program: dspy.Module, ledger: Ledger) -> None:
        self.program, self._ledger = program, ledger
        for predictor in program.predictors():
            if hasattr(predictor, "is_blind"):
                predictor.is_blind = True
        self._demos = [[_folded(demo) for demo in predictor.demos] for predictor in program.predictors()]

    def predict(self, row: dspy.Example) -> dspy.Prediction:
        inputs, program = dict(row.inputs()), self.program
        if any(self._demos):
            own = _folded(inputs)
            twins = [[_is_twin(demo, own) for demo in demos] for demos in self._demos]
            if any(map(any, twins)):
                program = clone(program)
                for predictor, flags in zip(program.predictors(), twins, strict=True):
                    predictor.demos = [demo for demo, twin in zip(predictor.demos, flags, strict=True) if not twin]
        prediction = program(**inputs)
        if self._ledger.stop and not hasattr(program, "predict_many"):
            self._ledger.check()  # the user's code may have swallowed the error and made up an answer
        return prediction


def _folded(fields: Any) -> dict[str, str]:
    return {name: fold(str(value)) for name, value in fields.items()}


def _is_twin(demo: dict[str, str], row: dict[str, str]) -> bool:
    """An inner predictor may know the row's text under another field name."""
    shared = demo.keys() & row.keys()
    return all(_is_same(demo[name], row[name]) for name in shared) if shared else _is_among(row, demo)


def _is_among(row: dict[str, str], demo: dict[str, str]) -> bool:
    return any(_is_same(shown, max(row.values(), key=len)) for shown in demo.values())


def _is_same(shown: str, text: str) -> bool:
    """A long example is cut short, and then ends in three dots."""
    return shown == text or (shown.endswith("...") and len(shown) > 3 and text.startswith(shown[:-3].rstrip()))
