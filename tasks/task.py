"""A set of labelled rows."""

import os
import warnings
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import dspy

from ..errors import DataError
from .annotations import joined_labels, labels_in
from .inputs import InputColumns
from .labels import MAX_TEXT_CHARS, as_text, check_labels, fold, some, tidy_label
from .splits import input_key, label_shares, split_per_label
from .tables import Row, Table, find_column

if TYPE_CHECKING:
    import pandas as pd


class DataWarning(UserWarning):
    """Rows that were left out of a task, or that contradict each other."""


@dataclass
class Task:
    """Labelled rows and their label set.

    Attributes:
        labels: Every label, sorted.
        examples: One `dspy.Example(text=, label=)` a row.
        problems: What was wrong with the source's rows, by row number. Each is also given as a warning.
    """

    labels: list[str]
    examples: list[dspy.Example] = field(repr=False)
    problems: list[str] = field(default_factory=list)

    @classmethod
    def from_file(
        cls,
        path: str | os.PathLike[str],
        *,
        text: str | int = "text",
        label: str | int = "label",
        options: str | Sequence[str] = (),
        passage: str | None = None,
        group: str | None = None,
        encoding: str = "utf-8",
        sheet: str | None = None,
        header: bool = True,
    ) -> "Task":
        """Read CSV, TSV, JSON Lines, JSON, Parquet, xlsx or fastText. The keywords name columns.

        With `header=False` they give positions, from 1. `sheet` names the sheet of an xlsx file.

        For multiple choice, `text` is the question and `options` is one column that holds a list or mapping, or a
        list of columns. With `group`, each example also has a `group` input; see `by_group`.
        """
        columns, label = _columns(str(text), options, passage), str(label)
        table = Table(path, [*columns.names, label, *filter(None, [group])], encoding, sheet=sheet, header=header)
        return _build(table, table.columns, str(path), columns, label, group, table.problems)

    @classmethod
    def from_frame(
        cls,
        frame: "pd.DataFrame",
        *,
        text: str = "text",
        label: str = "label",
        options: str | Sequence[str] = (),
        passage: str | None = None,
        group: str | None = None,
    ) -> "Task":
        """As `from_file`, for a pandas DataFrame. Rows are numbered from 1."""
        cells = frame.astype(object).where(frame.notna(), None).rename(columns=str)
        rows: Any = enumerate(cells.to_dict("records"), 1)
        return _build(rows, list(cells.columns), "the frame", _columns(text, options, passage), label, group)

    @property
    def label_shares(self) -> dict[str, float]:
        """Each label's share of the rows."""
        return label_shares(self.examples)

    def split(self, per_label: int = 4, seed: int = 0) -> tuple[list[dspy.Example], list[dspy.Example]]:
        """Up to `per_label` training rows a label, and the rest as test rows.

        No text lands on both sides, and a label with two or more distinct texts keeps at least one for testing.
        """
        return split_per_label(self.examples, per_label, seed)

    def by_group(self) -> dict[str, "Task"]:
        """One task for each value of the group column, with only the labels that occur in it."""
        groups = defaultdict(list)
        for example in self.examples:
            if "group" not in example:
                raise DataError("this task has no groups; read it with group=")
            groups[example.group].append(example)
        return {name: Task(sorted({row.label for row in rows}), rows) for name, rows in sorted(groups.items())}


def _columns(text: str, options: str | Sequence[str], passage: str | None) -> InputColumns:
    return InputColumns(text, [options] if isinstance(options, str) else options, passage)


def _build(
    rows: Iterable[Row],
    names: list[str],
    source: str,
    columns: InputColumns,
    label: str,
    group: str | None,
    file_problems: Sequence[str] = (),
) -> Task:
    columns, label = columns.within(names, source), find_column(label, names, source)
    group = group and find_column(group, names, source)
    examples, left_out = [], defaultdict(list)
    for number, cells in rows:
        if _repeats_header(cells, [columns.text, label]):
            left_out["repeating the header"].append(number)
            continue
        try:
            inputs, name = _read_row(cells, columns, label)
        except DataError as error:
            raise DataError(f"{source}, row {number}: {error}") from None
        if group:
            inputs["group"] = tidy_label(cells.get(group))
        missing = [what for what, value in {**inputs, "label": name}.items() if not value and what != "passage"]
        if missing:
            left_out[f"having no {missing[0]}"].append(number)
            continue
        example = dspy.Example(**inputs, label=name).with_inputs(*inputs)
        example._row = number
        examples.append(example)
    if not examples:
        raise DataError(f"{source} has no row with both a text and a label")
    for key in ["label", "group"] if group else ["label"]:
        _unify_spellings(examples, key)
    labels = {example.label for example in examples}.union(*(example.get("options", ()) for example in examples))
    _refuse_lists(examples, source)
    problems = [f"left out for {why}: row {some(numbers)}" for why, numbers in left_out.items()]
    problems += [*file_problems, *_conflicts(examples), *_near_twins(labels)]
    task = Task(list(check_labels(sorted(labels))), examples, problems)
    for problem in problems:
        warnings.warn(f"{source}: {problem}", DataWarning, stacklevel=3)
    return task


def _repeats_header(cells: dict[str, Any], names: list[str]) -> bool:
    """Files that were joined end to end keep their headers, and their byte-order marks."""
    return all(fold(as_text(cells.get(name)).strip('\ufeff"')) == fold(name) for name in names)


def _refuse_lists(examples: list[dspy.Example], source: str) -> None:
    by_group: dict[str | None, dict[str, int]] = defaultdict(dict)
    for example in examples:
        by_group[example.get("group")].setdefault(example.label, example._row)
    for first_rows in by_group.values():
        if joined := [f"{name!r} in row {first_rows[name]}" for name in joined_labels(first_rows)]:
            raise DataError(
                f"{source}: the label cells look like lists ({some(joined, 3)}), and a row must have one label. "
                "If such a cell is a single label, write it without the separator."
            )


def _read_row(cells: dict[str, Any], columns: InputColumns, label: str) -> tuple[dict[str, Any], str]:
    inputs = columns.read(cells)
    # An option's text may look like anything, a list too.
    is_option = columns.options and isinstance(cells.get(label), str)
    names = [tidy_label(cells[label])] if is_option else labels_in(cells.get(label))
    if len(names) > 1:
        raise DataError(f"a row must have one label, got {some(names)}")
    name = names[0] if names else ""
    if (length := len(inputs["text"]) + len(inputs.get("passage", ""))) > MAX_TEXT_CHARS:
        raise DataError(f"the text has {length:,} characters and the limit is {MAX_TEXT_CHARS:,}")
    if name and (options := inputs.get("options")):
        letters = [key for key in options if fold(key) == fold(name)]
        letters = letters or [key for key, option in options.items() if fold(option) == fold(name)]
        if not letters:
            raise DataError(f"the label {name!r} is neither the letter nor the text of an option ({some(options)})")
        name = letters[0]
    return inputs, name


def _unify_spellings(examples: list[dspy.Example], key: str) -> None:
    """Give every row the commonest spelling of its value."""
    counts = Counter(example[key] for example in examples)
    commonest = {fold(spelling): spelling for spelling, _ in reversed(counts.most_common())}
    respelled = {spelling: commonest[fold(spelling)] for spelling in counts}
    for example in examples:
        example[key] = respelled[example[key]]


def _near_twins(labels: set[str]) -> list[str]:
    """A closing full stop may be a slip, or all that tells two labels apart, so they are not merged."""
    spelled = {fold(label): label for label in sorted(labels)}
    twins = [f"{label!r} and {spelled[key + '.']!r}" for key, label in spelled.items() if key + "." in spelled]
    return [f"labels differ only by a full stop (both are kept): {some(twins)}"] if twins else []


def _conflicts(examples: list[dspy.Example]) -> list[str]:
    twins = defaultdict(list)
    for example in examples:
        twins[input_key(example)].append(example)
    clashes = [
        f"rows {' and '.join(str(row._row) for row in rows[:5])}"
        for rows in twins.values()
        if len({row.label for row in rows}) > 1
    ]
    return [f"one text has different labels (all are kept): {some(clashes)}"] if clashes else []
