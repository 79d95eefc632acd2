"""Running any DSPy program on a ledger, and finding the label in what goes in and comes out."""

import copy
import enum
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, Literal, TypeVar, get_args, get_origin

import dspy

from ..errors import DataError, RowError
from ..lms.ledger import Ledger
from ..lms.tracked import TrackedLM, require_lm
from ..tasks.labels import fold, short_list, tidy_label
from ..tasks.splits import input_names, row_number
from .evidence.answers import AnswerReader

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


class LabelReader:
    """Reads gold and predicted labels from the one field that holds them."""

    def __init__(self, program: dspy.Module, rows: Sequence[dspy.Example], field: str | None = None) -> None:
        if not rows:
            raise DataError("there are no rows")
        for number, row in enumerate(rows, 1):
            if not isinstance(row, dspy.Example) or not input_names(row):
                raise DataError(f"row {number} must be a dspy.Example with its inputs set by .with_inputs(...)")
        self.field = field or _only_label_field(program, rows[0])
        offered = _offered_labels(program, self.field)
        names = {fold(label): label for label in offered}
        self.gold = []
        for number, row in enumerate(rows, 1):
            if not (label := tidy_label(row.get(self.field))):
                raise DataError(f"row {number} has no {self.field!r}")
            self.gold.append(names.setdefault(fold(label), label))
        self.labels = list(names.values())
        if offered and (lacking := self.labels[len(offered) :]):
            raise DataError(f"the rows have labels that the program does not offer: {short_list(lacking)}")
        if hasattr(program, "classifiers") and hasattr(program, "route"):
            self._check_groups(program, rows)
        self._reader = AnswerReader(self.labels)

    def _check_groups(self, router: Any, rows: Sequence[dspy.Example]) -> None:
        offered = {each: set(map(fold, each.labels)) for each in router.classifiers.values()}
        for index, (row, label) in enumerate(zip(rows, self.gold, strict=True)):
            with suppress(RowError):  # an unknown group fails its own row
                if fold(label) not in offered[router.route(row.get("group"))]:
                    raise DataError(f"row {row_number(row, index)}: the group {row.group!r} has no label {label!r}")

    def read(self, prediction: dspy.Prediction) -> str | None:
        answer = tidy_label(prediction.get(self.field))
        return self._reader.find(answer) or self._reader.read(answer)


def _only_label_field(program: dspy.Module, row: dspy.Example) -> str:
    targets = list(row.labels().keys())
    outputs = {name for predictor in program.predictors() for name in predictor.signature.output_fields}
    shared = [name for name in targets if name in outputs and name != "reasoning"] or targets
    if "label" not in shared and len(shared) != 1:
        raise DataError(f"name the output that holds the label with label_field=; the rows have: {short_list(targets)}")
    return "label" if "label" in shared else str(shared[0])


def _offered_labels(program: dspy.Module, field: str) -> list[str]:
    """The labels that the program's predictors list for the field, if they list any."""
    labels: list[Any] = []
    for predictor in program.predictors():
        if output := predictor.signature.output_fields.get(field):
            kind = output.annotation
            if hasattr(predictor, "codebook"):
                labels += predictor.labels
            elif get_origin(kind) is Literal or (isinstance(kind, type) and issubclass(kind, enum.Enum)):
                labels += get_args(kind) or list(kind)
    return list({fold(tidy_label(label)): tidy_label(label) for label in labels}.values())
