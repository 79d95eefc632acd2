"""Writing a sheet for a person to fill in: some rows of a table, the most useful first."""

import pickle
import tempfile
from array import array
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from ..errors import DataError
from .atomic import replacing
from .labelled import is_sheet
from .labels import as_text, fold, short_list
from .sheets import CHOSEN_BY, RIGHT_LABEL, RUNNER_UP
from .sources import Write
from .tables import Table
from .workbook_writers import DropDown, new_workbook
from .writers import writer

Offer = Callable[[float, int, dict[str, Any]], None]
"""Takes a row's rank (the lowest goes first), its number in the source, and its cells. Rows come in their own order."""


def check_not_filled_in(path: Path) -> None:
    """A person's work is never written over."""
    try:
        is_filled_in = any(as_text(row.get(RIGHT_LABEL)).strip() for _, row in Table(path, [RIGHT_LABEL, CHOSEN_BY]))
    except DataError:  # it is missing, or no sheet
        return
    if is_filled_in:
        raise DataError(f"{path} is a sheet that someone has filled in; move it, or choose another name")


def sheet_writer(
    path: Path, suffix: str, source: Table, added: Mapping[str, type], chosen_by: str, drop_down: DropDown
) -> AbstractContextManager[Offer]:
    """The source's columns, then `added`, then a sheet's own. A source that is a sheet keeps what was filled in."""
    own = [name for name in (RUNNER_UP, RIGHT_LABEL, CHOSEN_BY) if name not in source.columns]
    taken = [name for name in source.columns if fold(name) in (RUNNER_UP, RIGHT_LABEL, CHOSEN_BY)]
    if taken and not is_sheet(taken):
        raise DataError(f"a sheet needs the column name {short_list(map(repr, taken))}; rename it in {source.path}")
    columns = {**added, **dict.fromkeys(own, str)}
    rows: AbstractContextManager[Write]
    if suffix.lower() == ".xlsx":
        rows = new_workbook(path, source, list(columns), other_sheets=False, drop_down=drop_down)
    else:
        rows = writer(path, suffix, source, columns)
    ranked = _sorted_afterwards if suffix.lower() == ".parquet" else _sorted_beforehand
    return ranked(path, rows, {**dict.fromkeys(own), CHOSEN_BY: chosen_by})


@contextmanager
def _sorted_beforehand(path: Path, rows: AbstractContextManager[Write], own: dict[str, Any]) -> Iterator[Offer]:
    """The rows wait on disk, so that memory holds only two numbers for each."""
    ranks, starts = array("d"), array("q")
    with rows as write, tempfile.TemporaryFile(dir=path.parent) as waiting:

        def offer(rank: float, number: int, cells: dict[str, Any]) -> None:
            ranks.append(rank)
            starts.append(waiting.tell())
            pickle.dump((number, own | cells | {CHOSEN_BY: own[CHOSEN_BY]}), waiting)

        yield offer
        for place in np.argsort(ranks, kind="stable"):
            waiting.seek(starts[place])
            write(*pickle.load(waiting))


@contextmanager
def _sorted_afterwards(path: Path, rows: AbstractContextManager[Write], own: dict[str, Any]) -> Iterator[Offer]:
    """Parquet's cells are copied from the source as it is read."""
    import pyarrow.parquet as pq

    ranks: list[float] = []
    with rows as write:

        def offer(rank: float, number: int, cells: dict[str, Any]) -> None:
            ranks.append(rank)
            write(number, own | cells)

        yield offer
    pq.write_table(pq.read_table(path).take(np.argsort(ranks, kind="stable")), path)


def write_sheet(
    path: Path,
    source: Table,
    picked: Mapping[int, Mapping[str, Any]],
    added: Mapping[str, type],
    chosen_by: str,
    drop_down: DropDown,
) -> None:
    """The rows with these numbers, in this order, each with its cells for `added` and the runner-up."""
    ranks, free = {number: rank for rank, number in enumerate(picked)}, {}
    for name in added:
        free[name] = name
        while free[name] in source.columns:
            free[name] = f"new_{free[name]}"
    columns = {free[name]: kind for name, kind in added.items()}
    with replacing(path) as draft, sheet_writer(draft, path.suffix, source, columns, chosen_by, drop_down) as offer:
        for number, cells in source:
            if number in picked:
                offer(
                    ranks[number], number, cells | {free.get(name, name): cell for name, cell in picked[number].items()}
                )
