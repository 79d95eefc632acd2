"""A set of labelled rows."""

import os
import warnings
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import dspy

from ..errors import DataError
from .annotations import joined_labels
from .inputs import InputColumns
from .labelled import Layout
from .labels import check_labels, fold, label_entries, short_list, tidy_label
from .sheets import CHOSEN_BY, RIGHT_LABEL, corrected, is_fair
from .splits import input_key, input_names, label_shares, labels_of, split_per_label, target_of
from .tables import Table
from .taxonomy import Taxonomy

if TYPE_CHECKING:
    import pandas as pd


class DataWarning(UserWarning):
    """Rows that were left out of a task, or that contradict each other."""


@dataclass
class Task:
    """Labelled rows and their label set.

    Attributes:
        labels: Every label: sorted, or as they were given, with their descriptions and parents.
        examples: One `dspy.Example(text=, label=)` a row. With `multi_label`, `label` is a list.
        problems: What was wrong with the source's rows, by row number. Each is also given as a warning.
    """

    labels: list[str] | Taxonomy
    examples: list[dspy.Example] = field(repr=False)
    problems: list[str] = field(default_factory=list)

    @classmethod
    def from_file(
        cls,
        path: str | os.PathLike[str] | Sequence[str | os.PathLike[str]],
        *,
        text: str | int | Sequence[str | int] = "text",
        label: str | int | Sequence[str | int] = "label",
        multi_label: bool = False,
        options: str | Sequence[str] = (),
        passage: str | None = None,
        group: str | None = None,
        labels: Any = None,
        encoding: str = "utf-8",
        sheet: str | None = None,
        header: bool = True,
    ) -> "Task":
        """Read CSV, TSV, JSON Lines, JSON, Parquet, xlsx or fastText. The keywords name columns.

        `path` may be several files, and `text` several columns. `labels` is the whole label set, as `read_labels`
        gives it, for when some have no rows. With `multi_label` a row may have several labels or none: as a list, as
        `a;b`, or in the one-hot columns that `label` lists.

        With `header=False` they give positions, from 1. `sheet` names the sheet of an xlsx file.

        For multiple choice, `text` is the question and `options` is one column that holds a list or mapping, or a
        list of columns. With `group`, each example also has a `group` input; see `by_group`.
        """
        layout = _layout(InputColumns.of(text, options, passage), label, group, multi_label, labels)
        paths = [path] if isinstance(path, str | os.PathLike) else path
        examples, problems = [], []
        for each in paths:
            table = _table(each, layout, encoding=encoding, sheet=sheet, header=header)
            own, left_out = layout.read(table, table.columns, str(each)) if len(table) else ([], [])
            examples += own
            problems += [f"{each}: {problem}" if len(paths) > 1 else problem for problem in left_out + table.problems]
        return _task(" and ".join(map(str, paths)), examples, problems, layout, labels)

    @classmethod
    def from_frame(
        cls,
        frame: "pd.DataFrame",
        *,
        text: str | Sequence[str] = "text",
        label: str | Sequence[str] = "label",
        multi_label: bool = False,
        options: str | Sequence[str] = (),
        passage: str | None = None,
        group: str | None = None,
        labels: Any = None,
    ) -> "Task":
        """As `from_file`, for a pandas DataFrame. Rows are numbered from 1."""
        cells = frame.astype(object).where(frame.notna(), None).rename(columns=str)
        rows: Any = enumerate(cells.to_dict("records"), 1)
        layout = _layout(InputColumns.of(text, options, passage), label, group, multi_label, labels)
        return _task("the frame", *layout.read(rows, list(cells.columns), "the frame"), layout, labels)

    @property
    def multi_label(self) -> bool:
        """For `Classifier(multi_label=)`."""
        return not isinstance(target_of(self.examples[0]), str)

    @property
    def inputs(self) -> list[str]:
        """The names of a row's texts, for `Classifier(inputs=)`."""
        return [name for name in input_names(self.examples[0]) if name not in ("options", "passage", "group")]

    @property
    def label_shares(self) -> dict[str, float]:
        """Each label's share of the rows. Those that were picked for a sheet do not count."""
        if not (fair := list(filter(is_fair, self.examples))):
            raise DataError("every row was picked for a sheet, so these rows say nothing of how common each label is")
        return label_shares(fair)

    def split(self, per_label: int = 4, seed: int = 0) -> tuple[list[dspy.Example], list[dspy.Example]]:
        """Up to `per_label` training rows a label, and the rest as test rows.

        No text lands on both sides, and a label with two or more distinct texts keeps at least one for testing.
        Rows that were picked for a sheet are all training rows.
        """
        train, test = split_per_label(list(filter(is_fair, self.examples)), per_label, seed)
        return [*train, *(row for row in self.examples if not is_fair(row))], test

    def by_group(self) -> dict[str, "Task"]:
        """One task for each value of the group column, with only the labels that occur in it."""
        groups = defaultdict(list)
        for example in self.examples:
            if "group" not in example:
                raise DataError("this task has no groups; read it with group=")
            groups[example.group].append(example)
        return {name: Task(self._labels_of(rows), rows) for name, rows in sorted(groups.items())}

    def _labels_of(self, rows: list[dspy.Example]) -> list[str] | Taxonomy:
        own = sorted({label for row in rows for label in labels_of(row)})
        if isinstance(self.labels, Taxonomy):
            return Taxonomy({label: self.labels[label] for label in own}, self.labels.parents)
        return own


def _layout(inputs: InputColumns, label: Any, group: str | None, multi_label: bool, labels: Any) -> Layout:
    if multi_label and inputs.options:
        raise DataError("a multiple-choice row has one answer, so it cannot be multi-label")
    columns = [str(label)] if isinstance(label, str | int) else list(map(str, label))
    known = [] if labels is None else [name for name, _ in label_entries(labels)]
    return Layout(inputs, columns, group, multi_label, [*known, *getattr(labels, "renamed", ())])


def _table(path: str | os.PathLike[str], layout: Layout, **reading: Any) -> Table:
    """A sheet has its labels in a column of its own."""
    wanted = [*layout.inputs.names, *filter(None, [layout.group])]
    try:
        return Table(path, [*layout.inputs.names, *layout.labels, *filter(None, [layout.group])], **reading)
    except DataError as error:
        with suppress(DataError):
            table = Table(path, [*wanted, RIGHT_LABEL, CHOSEN_BY], reading["encoding"], may_be_empty=True)
            if len(table) or table.reader.headings:  # a run that had nothing to review leaves a header alone
                return table
        raise error from None


def _task(source: str, examples: list[dspy.Example], problems: list[str], layout: Layout, given_labels: Any) -> Task:
    if not examples:
        raise DataError(f"{source} has no row whose {RIGHT_LABEL!r} is filled in")
    _respell(examples, _commonest_spelling([label for example in examples for label in labels_of(example)]))
    if layout.group:
        spelling = _commonest_spelling([example.group for example in examples])
        for example in examples:
            example.group = spelling(example.group)
    examples = corrected(examples)
    labels: list[str] | Taxonomy
    if given_labels is None:
        found = {name for example in examples for name in (*labels_of(example), *example.get("options", ()))}
        if len(layout.labels) > 1:
            found |= {tidy_label(name) for name in layout.labels if fold(name) not in set(map(fold, found))}
        if not layout.multi_label:
            _refuse_lists(examples, source)
        labels = list(check_labels(sorted(found)))
    else:
        labels = Taxonomy(dict(label_entries(given_labels)), getattr(given_labels, "parents", None))
        _spell_as_listed(examples, check_labels(given_labels), getattr(given_labels, "renamed", {}), source)
    problems = [*problems, *_conflicts(examples), *_near_twins(set(labels))]
    for problem in problems:
        warnings.warn(f"{source}: {problem}", DataWarning, stacklevel=3)
    return Task(labels, examples, problems)


def _commonest_spelling(values: list[str]) -> Callable[[str], str]:
    counts = Counter(values)
    commonest = {fold(spelling): spelling for spelling, _ in reversed(counts.most_common())}
    return {spelling: commonest[fold(spelling)] for spelling in counts}.__getitem__


def _respell(examples: list[dspy.Example], spelling: Callable[[str], str]) -> None:
    for example in examples:
        label = example.label
        example.label = spelling(label) if isinstance(label, str) else sorted(set(map(spelling, label)))


def _spell_as_listed(examples: list[dspy.Example], labels: Sequence[str], renamed: dict[str, str], source: str) -> None:
    listed = {fold(old): new for old, new in renamed.items()} | {fold(label): label for label in labels}
    unlisted = {name: row._row for row in reversed(examples) for name in labels_of(row) if fold(name) not in listed}
    if unlisted:
        named = [f"{label!r} in row {row}" for label, row in sorted(unlisted.items())]
        are_lists = set(joined_labels([*labels, *unlisted])) & unlisted.keys()
        hint = ". For several labels a row, add --multi-label (multi_label=True)." if are_lists else ""
        raise DataError(f"{source} has labels that are not among those given: {short_list(named)}{hint}")
    _respell(examples, lambda label: listed[fold(label)])


def _refuse_lists(examples: list[dspy.Example], source: str) -> None:
    by_group: dict[str | None, dict[str, int]] = defaultdict(dict)
    for example in examples:
        by_group[example.get("group")].setdefault(example.label, example._row)
    for first_rows in by_group.values():
        if joined := [f"{name!r} in row {first_rows[name]}" for name in joined_labels(first_rows)]:
            raise DataError(
                f"{source}: the label cells look like lists ({short_list(joined, 3)}). For several labels a row, add "
                "--multi-label (multi_label=True). If such a cell is a single label, write it without the separator."
            )


def _near_twins(labels: set[str]) -> list[str]:
    """A closing full stop may be a slip, or all that tells two labels apart, so they are not merged."""
    spelled = {fold(label): label for label in sorted(labels)}
    twins = [f"{label!r} and {spelled[key + '.']!r}" for key, label in spelled.items() if key + "." in spelled]
    return [f"labels differ only by a full stop (both are kept): {short_list(twins)}"] if twins else []


def _conflicts(examples: list[dspy.Example]) -> list[str]:
    twins = defaultdict(list)
    for example in examples:
        twins[input_key(example)].append(example)
    clashes = [
        f"rows {' and '.join(str(row._row) for row in rows[:5])}"
        for rows in twins.values()
        if len(set(map(target_of, rows))) > 1
    ]
    return [f"one text has different labels (all are kept): {short_list(clashes)}"] if clashes else []
