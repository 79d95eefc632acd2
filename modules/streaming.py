"""Classifying a file of any length in constant memory, and going on after a kill."""

from collections.abc import Iterator
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import Any

import dspy

from ..errors import DataError
from ..lms.budget import Budget, Stopped
from ..lms.cost import Cost
from ..lms.journal import Journal, digest
from ..lms.ledger import Ledger
from ..lms.progress import progress_bar
from ..lms.threads import DEFAULT_THREADS, in_order
from ..lms.tracked import endpoint_behind, require_lm
from ..tasks.atomic import replacing
from ..tasks.inputs import InputColumns
from ..tasks.tables import Row, Table, find_column
from ..tasks.writers import writer
from .columns import added_columns, as_cells
from .predictions import failed
from .programs import attempt, on_ledger


@dataclass
class Summary:
    rows: int = 0
    to_review: int = 0
    failed: int = 0
    first_failures: dict[int, str] = field(default_factory=dict)
    stopped: Stopped | None = None
    cost: Cost = field(default_factory=Cost)


def predict_file(
    program: dspy.Module,
    table: Table,
    columns: InputColumns,
    out: Path,
    *,
    group: str | None = None,
    review: Path | None = None,
    budget: Budget | None = None,
    num_threads: int = DEFAULT_THREADS,
) -> Summary:
    """Write `table` to `out` with a prediction on each row. Rows that need review go to `review`, if it is given.

    Answers are journalled in a folder beside `out`, which holds no input text. It is removed once no row is owed.
    """
    columns = columns.within(table.columns, str(table.path))
    group = group and find_column(group, table.columns, str(table.path))
    added = added_columns(table.columns, program)
    models = [endpoint_behind(require_lm(predictor.lm)).identity for predictor in program.predictors()]
    folder = out.with_name(f"{out.name}.run") / digest([program.dump_state(), models])[:12]
    summary = Summary()
    drafts = {path: path.with_name(f"{path.name}.partial") for path in filter(None, [out, review])}
    formats = {path: writer(draft, path.suffix, table, added) for path, draft in drafts.items()}
    with Ledger(budget, journal=Journal(folder), share_cache=False) as ledger, ExitStack() as files:
        writers = {}
        for path, draft in drafts.items():
            files.enter_context(replacing(path, draft))
            writers[path] = files.enter_context(formats[path])
        bar = files.enter_context(progress_bar(ledger, len(table), "rows", None))
        for (number, cells), each in _answers(on_ledger(program, ledger), table, columns, group, ledger, num_threads):
            write = writers[review if review and each.needs_review else out]
            write(cells | as_cells(each, added))
            summary.rows += 1
            summary.to_review += each.needs_review
            summary.failed += bool(each.error)
            if each.error and len(summary.first_failures) < 5:
                summary.first_failures[number] = each.error
            bar.update()
        summary.stopped = ledger.stop if isinstance(ledger.stop, Stopped) else None
        summary.cost = ledger.cost
    if not summary.failed:
        for leftover in folder.iterdir():
            leftover.unlink()
        folder.rmdir()
        with suppress(OSError):
            folder.parent.rmdir()
    return summary


def _answers(
    program: dspy.Module, table: Table, columns: InputColumns, group: str | None, ledger: Ledger, threads: int
) -> Iterator[tuple[Row, dspy.Prediction]]:
    def answer(row: Row) -> tuple[Row, dspy.Prediction]:
        try:
            inputs: dict[str, Any] = columns.read(row[1]) | ({"group": row[1].get(group)} if group else {})
            return row, attempt(program, inputs, ledger)
        except (Stopped, DataError) as error:
            return row, failed(error)

    done = 0
    try:
        for result in in_order(answer, table, threads, ledger):
            done += 1
            yield result
    except Stopped:  # calls in flight are abandoned; rows that the journal can answer still get their labels
        yield from map(answer, islice(table, done, None))
