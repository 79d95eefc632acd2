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
from .labels import MAX_TEXT_CHARS, as_text, check_labels, fold, label_entries, short_list, tidy_label
from .splits import input_key, input_names, label_shares, split_per_label
from .tables import Row, Table, find_column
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
        examples: One `dspy.Example(text=, label=)` a row.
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
        label: str | int = "label",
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
        gives it, for when some have no rows.

        With `header=False` they give positions, from 1. `sheet` names the sheet of an xlsx file.

        For multiple choice, `text` is the question and `options` is one column that holds a list or mapping, or a
        list of columns. With `group`, each example also has a `group` input; see `by_group`.
        """
        columns, label = InputColumns.of(text, options, passage), str(label)
        paths = [path] if isinstance(path, str | os.PathLike) else path
        examples, problems = [], []
        for each in paths:
            table = Table(each, [*columns.names, label, *filter(None, [group])], encoding, sheet=sheet, header=header)
            own, left_out = _read(table, table.columns, str(each), columns, label, group)
            examples += own
            problems += [f"{each}: {problem}" if len(paths) > 1 else problem for problem in left_out + table.problems]
        return _task(" and ".join(map(str, paths)), examples, problems, labels)

    @classmethod
    def from_frame(
        cls,
        frame: "pd.DataFrame",
        *,
        text: str | Sequence[str] = "text",
        label: str = "label",
        options: str | Sequence[str] = (),
        passage: str | None = None,
        group: str | None = None,
        labels: Any = None,
    ) -> "Task":
        """As `from_file`, for a pandas DataFrame. Rows are numbered from 1."""
        cells = frame.astype(object).where(frame.notna(), None).rename(columns=str)
        rows: Any = enumerate(cells.to_dict("records"), 1)
        columns = InputColumns.of(text, options, passage)
        return _task("the frame", *_read(rows, list(cells.columns), "the frame", columns, label, group), labels)

    @property
    def inputs(self) -> list[str]:
        """The names of a row's texts, for `Classifier(inputs=)`."""
        return [name for name in input_names(self.examples[0]) if name not in ("options", "passage", "group")]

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
        return {name: Task(self._labels_of(rows), rows) for name, rows in sorted(groups.items())}

    def _labels_of(self, rows: list[dspy.Example]) -> list[str] | Taxonomy:
        own = sorted({row.label for row in rows})
        if isinstance(self.labels, Taxonomy):
            return Taxonomy({label: self.labels[label] for label in own}, self.labels.parents)
        return own


def _read(
    rows: Iterable[Row], names: list[str], source: str, columns: InputColumns, label: str, group: str | None
) -> tuple[list[dspy.Example], list[str]]:
    """One source's examples, and what was left out of it."""
    columns, label = columns.within(names, source), find_column(label, names, source)
    group = group and find_column(group, names, source)
    examples, left_out = [], defaultdict(list)
    for number, cells in rows:
        if _repeats_header(cells, [*columns.texts.values(), label]):
            left_out["repeating the header"].append(number)
            continue
        try:
            inputs, name = _read_row(cells, columns, label)
        except DataError as error:
            raise DataError(f"{source}, row {number}: {error}") from None
        if group:
            inputs["group"] = tidy_label(cells.get(group))
        needed = {"text": columns.has_text(cells), "options": inputs.get("options", True)}
        needed |= {"group": inputs.get("group", True), "label": name}
        missing = [what for what, value in needed.items() if not value]
        if missing:
            left_out[f"having no {missing[0]}"].append(number)
            continue
        example = dspy.Example(**inputs, label=name).with_inputs(*inputs)
        example._row = number
        examples.append(example)
    if not examples:
        raise DataError(f"{source} has no row with both a text and a label")
    return examples, [f"left out for {why}: row {short_list(numbers)}" for why, numbers in left_out.items()]


def _task(source: str, examples: list[dspy.Example], problems: list[str], given_labels: Any) -> Task:
    for key in ["label", "group"] if "group" in examples[0] else ["label"]:
        _unify_spellings(examples, key)
    labels: list[str] | Taxonomy
    if given_labels is None:
        found = {example.label for example in examples}.union(*(example.get("options", ()) for example in examples))
        _refuse_lists(examples, source)
        labels = list(check_labels(sorted(found)))
    else:
        labels = Taxonomy(dict(label_entries(given_labels)), getattr(given_labels, "parents", None))
        _spell_as_listed(examples, check_labels(given_labels), source)
    problems = [*problems, *_conflicts(examples), *_near_twins(set(labels))]
    for problem in problems:
        warnings.warn(f"{source}: {problem}", DataWarning, stacklevel=3)
    return Task(labels, examples, problems)


def _spell_as_listed(examples: list[dspy.Example], labels: Sequence[str], source: str) -> None:
    listed = {fold(label): label for label in labels}
    unlisted = {example.label: example._row for example in reversed(examples) if fold(example.label) not in listed}
    if unlisted:
        named = [f"{label!r} in row {row}" for label, row in sorted(unlisted.items())]
        raise DataError(f"{source} has labels that are not among those given: {short_list(named)}")
    for example in examples:
        example.label = listed[fold(example.label)]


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
                f"{source}: the label cells look like lists ({short_list(joined, 3)}), and a row must have one label. "
                "If such a cell is a single label, write it without the separator."
            )


def _read_row(cells: dict[str, Any], columns: InputColumns, label: str) -> tuple[dict[str, Any], str]:
    inputs = columns.read(cells)
    # An option's text may look like anything, a list too.
    is_option = columns.options and isinstance(cells.get(label), str)
    names = [tidy_label(cells[label])] if is_option else labels_in(cells.get(label))
    if len(names) > 1:
        raise DataError(f"a row must have one label, got {short_list(names)}")
    name = names[0] if names else ""
    if (length := sum(len(each) for each in inputs.values() if isinstance(each, str))) > MAX_TEXT_CHARS:
        raise DataError(f"the text has {length:,} characters and the limit is {MAX_TEXT_CHARS:,}")
    if name and (options := inputs.get("options")):
        letters = [key for key in options if fold(key) == fold(name)]
        letters = letters or [key for key, option in options.items() if fold(option) == fold(name)]
        if not letters:
            raise DataError(
                f"the label {name!r} is neither the letter nor the text of an option ({short_list(options)})"
            )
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
    return [f"labels differ only by a full stop (both are kept): {short_list(twins)}"] if twins else []


def _conflicts(examples: list[dspy.Example]) -> list[str]:
    twins = defaultdict(list)
    for example in examples:
        twins[input_key(example)].append(example)
    clashes = [
        f"rows {' and '.join(str(row._row) for row in rows[:5])}"
        for rows in twins.values()
        if len({row.label for row in rows}) > 1
    ]
    return [f"one text has different labels (all are kept): {short_list(clashes)}"] if clashes else []
