"""Finding the label in the rows that go into any DSPy program, and in the predictions that come out."""

import enum
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, Literal, get_args, get_origin

import dspy

from ..errors import DataError, RowError
from ..tasks.annotations import joined_labels, label_lists, labels_in
from ..tasks.labels import fold, short_list, tidy_label
from ..tasks.sheets import CHOSEN_BY
from ..tasks.splits import input_names, row_number
from ..tasks.targets import Target, label_set, members, shown, strata
from .evidence.answers import AnswerReader

_SEVERAL = ". For several labels a row, build the classifier with multi_label=True."


class LabelReader:
    """Reads gold and predicted labels from the one field that holds them.

    Attributes:
        field, output: That field's name in the rows, and in predictions.
        strata: See `tasks.targets.strata`.
    """

    def __init__(self, program: dspy.Module, rows: Sequence[dspy.Example], field: str | None = None) -> None:
        if not rows:
            raise DataError("there are no rows")
        for number, row in enumerate(rows, 1):
            if not isinstance(row, dspy.Example) or not input_names(row):
                raise DataError(f"row {number} must be a dspy.Example with its inputs set by .with_inputs(...)")
        self.field = field or only_label_field(program, rows[0])
        self.output = self.field
        if self.field == "label" and _outputs(program) & {"label", "labels"} == {"labels"}:
            self.output = "labels"
        offered, takes_several = _offered_labels(program, self.output)
        names = {fold(label): label for label in offered}
        renamed = {fold(old): new for book in _codebooks(program) for old, new in book.renamed}
        cells = [row.get(self.field) for row in rows]
        self.is_multi_label = takes_several or (not offered and isinstance(cells[0], list | tuple | set))

        def spelled(label: str) -> str:
            if fold(label) not in names and fold(label) in renamed:
                return renamed[fold(label)]
            return names.setdefault(fold(label), label)

        self.gold: list[Target]
        if self.is_multi_label:
            if missing := [number for number, row in enumerate(rows, 1) if self.field not in row]:
                raise DataError(f"row {missing[0]} has no {self.field!r}; give [] for a row with no label")
            self.gold = [label_set(map(spelled, own)) for own in label_lists(cells, [*offered, *renamed])]
        else:
            self.gold = [spelled(self._one_label(cell, number)) for number, cell in enumerate(cells, 1)]
        self.labels, self.strata = list(names.values()), strata(self.gold)
        if offered and (lacking := self.labels[len(offered) :]):
            hint = _SEVERAL if set(joined_labels(self.labels)) & set(lacking) else ""
            raise DataError(f"the rows have labels that the program does not offer: {short_list(lacking)}{hint}")
        if hasattr(program, "classifiers") and hasattr(program, "route"):
            self._check_groups(program, rows)
        self._reader = AnswerReader(self.labels)

    def _one_label(self, cell: Any, number: int) -> str:
        labels = [tidy_label(cell)] if isinstance(cell, str) else labels_in(cell)
        if len(labels) > 1:
            raise DataError(f"row {number} has the labels {short_list(labels)}{_SEVERAL}")
        if not any(labels):
            raise DataError(f"row {number} has no {self.field!r}")
        return labels[0]

    def _check_groups(self, router: Any, rows: Sequence[dspy.Example]) -> None:
        offered = {each: set(map(fold, each.labels)) for each in router.classifiers.values()}
        for index, (row, target) in enumerate(zip(rows, self.gold, strict=True)):
            with suppress(RowError):  # an unknown group fails its own row
                for label in members(target):
                    if fold(label) not in offered[router.route(row.get("group"))]:
                        raise DataError(f"row {row_number(row, index)}: the group {row.group!r} has no label {label!r}")

    def read(self, prediction: dspy.Prediction) -> Target | None:
        value = prediction.get(self.output)
        if not self.is_multi_label:
            return self._reader.find(tidy_label(value)) or self._reader.read(tidy_label(value))
        if value is None:
            return None
        return self._reader.read_several(value if isinstance(value, str) else shown(tuple(labels_in(value))))


def _outputs(program: dspy.Module) -> set[str]:
    return {name for predictor in program.predictors() for name in predictor.signature.output_fields}


def _codebooks(program: dspy.Module) -> list[Any]:
    return [predictor.codebook for predictor in program.predictors() if hasattr(predictor, "codebook")]


def only_label_field(program: dspy.Module, row: dspy.Example) -> str:
    targets = [name for name in dict(row.labels()) if name != CHOSEN_BY]
    shared = [name for name in targets if name in _outputs(program) and name != "reasoning"] or targets
    if "label" not in shared and len(shared) != 1:
        raise DataError(f"name the output that holds the label with label_field=; the rows have: {short_list(targets)}")
    return "label" if "label" in shared else str(shared[0])


def _offered_labels(program: dspy.Module, field: str) -> tuple[list[str], bool]:
    """The labels that the program's predictors list for the field, if they list any, and whether it holds several."""
    labels: list[Any] = []
    takes_several = False
    for predictor in program.predictors():
        if output := predictor.signature.output_fields.get(field):
            kind = output.annotation
            if get_origin(kind) in (list, set):
                takes_several, kind = True, get_args(kind)[0]
            if hasattr(predictor, "codebook"):
                labels += predictor.labels
                takes_several = predictor.codebook.multi_label
            elif get_origin(kind) is Literal or (isinstance(kind, type) and issubclass(kind, enum.Enum)):
                labels += get_args(kind) or list(kind)
    return list({fold(tidy_label(label)): tidy_label(label) for label in labels}.values()), takes_several
