"""From the rows of one table to examples."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import dspy

from ..errors import DataError
from .annotations import label_lists, labels_in, ticked
from .headers import find_column
from .inputs import InputColumns
from .labels import MAX_TEXT_CHARS, as_text, fold, short_list, tidy_label
from .sheets import CHOSEN_BY, REVIEW, RIGHT_LABEL
from .sources import Row

_GUARDED = ("'=", "'+", "'-", "'@")
"""How a CSV that labelwright wrote begins a text that a spreadsheet would take for a formula."""


def is_sheet(names: Iterable[str]) -> bool:
    return {RIGHT_LABEL, CHOSEN_BY} <= set(map(fold, names))


@dataclass(frozen=True)
class Layout:
    """Where a table has what.

    Attributes:
        labels: One column of labels, or a one-hot column for each.
        known: The whole label set, if it was given.
    """

    inputs: InputColumns
    labels: Sequence[str]
    group: str | None = None
    multi_label: bool = False
    known: Sequence[str] = ()

    def read(self, rows: Iterable[Row], names: Sequence[str], source: str) -> tuple[list[dspy.Example], list[str]]:
        """The examples, and what was left out. Of a sheet, only the rows that someone has filled in."""
        columns, chosen_by = (
            self.inputs.within(names, source),
            is_sheet(names) and find_column(CHOSEN_BY, names, source),
        )
        labels = [find_column(name, names, source) for name in ([RIGHT_LABEL] if chosen_by else self.labels)]
        group = self.group and find_column(self.group, names, source)
        examples, left_out = [], defaultdict(list)
        for number, cells in rows:
            if _repeats_header(cells, [*columns.texts.values(), *labels]):
                left_out["repeating the header"].append(number)
                continue
            if chosen_by:
                cells = {name: _unguarded(cell) for name, cell in cells.items()}
                if not as_text(cells.get(labels[0])).strip():
                    continue
            try:
                inputs = _inputs(cells, columns)
                label = cells.get(labels[0]) if len(labels) == 1 else ticked(cells, labels)
                label = _as_several(label) if self.multi_label else _one_label(label, inputs.get("options"))
            except DataError as error:
                raise DataError(f"{source}, row {number}: {error}") from None
            if group:
                inputs["group"] = tidy_label(cells.get(group))
            needed = {"text": columns.has_text(cells), "options": inputs.get("options", True)}
            needed |= {
                "group": inputs.get("group", True),
                "label": label or (self.multi_label and not _is_fence(inputs)),
            }
            if missing := [what for what, value in needed.items() if not value]:
                left_out[f"having no {missing[0]}"].append(number)
                continue
            mark = {CHOSEN_BY: fold(as_text(cells.get(chosen_by))) or REVIEW} if chosen_by else {}
            examples.append(dspy.Example(**inputs, label=label, **mark).with_inputs(*inputs))
            examples[-1]._row = number
        if not examples and chosen_by:
            return [], [f"no {RIGHT_LABEL!r} is filled in"]
        if not examples:
            raise DataError(f"{source} has no row with both a text and a label")
        problems = [f"left out for {why}: row {short_list(numbers)}" for why, numbers in left_out.items()]
        if self.multi_label:
            blank = [row._row for row in examples if row.label in ("", [])]
            if 2 * len(blank) > len(examples):
                problems.append(
                    f"most rows have no label; remove any that are not labelled yet: row {short_list(blank)}"
                )
            for example, own in zip(examples, label_lists([row.label for row in examples], self.known), strict=True):
                example.label = own
        return examples, problems


def _repeats_header(cells: dict[str, Any], names: list[str]) -> bool:
    """Files that were joined end to end keep their headers, and their byte-order marks."""
    return all(fold(as_text(cells.get(name)).strip('\ufeff"')) == fold(name) for name in names)


def _is_fence(inputs: dict[str, Any]) -> bool:
    """A chat's code fence, pasted along with the table."""
    return "".join(map(str, inputs.values())) in ("```", "```csv", "```tsv")


def _unguarded(cell: Any) -> Any:
    return cell[1:] if isinstance(cell, str) and cell.startswith(_GUARDED) else cell


def _inputs(cells: dict[str, Any], columns: InputColumns) -> dict[str, Any]:
    inputs = columns.read(cells)
    if (length := sum(len(each) for each in inputs.values() if isinstance(each, str))) > MAX_TEXT_CHARS:
        raise DataError(f"the text has {length:,} characters and the limit is {MAX_TEXT_CHARS:,}")
    return inputs


def _as_several(cell: Any) -> Any:
    """A text stays whole for now, since its separator shows only in the whole column."""
    return cell if isinstance(cell, str) else labels_in(cell)


def _one_label(cell: Any, options: dict[str, str] | None) -> str:
    # An option's text may look like anything, a list too.
    names = [tidy_label(cell)] if options is not None and isinstance(cell, str) else labels_in(cell)
    if len(names) > 1:
        raise DataError(
            f"a row must have one label, got {short_list(names)}. For several, add --multi-label (multi_label=True)."
        )
    name = names[0] if names else ""
    if not name or not options:
        return name
    letters = [key for key in options if fold(key) == fold(name)]
    letters = letters or [key for key, option in options.items() if fold(option) == fold(name)]
    if not letters:
        raise DataError(f"the label {name!r} is neither the letter nor the text of an option ({short_list(options)})")
    return letters[0]
