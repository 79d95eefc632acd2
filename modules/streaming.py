"""Classifying a file of any length in constant memory, and going on after a kill."""

from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import dspy

from ..errors import DataError, RowError
from ..lms.budget import Budget, Stopped
from ..lms.journal import digest
from ..lms.ledger import Ledger
from ..lms.progress import progress_bar
from ..lms.threads import DEFAULT_THREADS
from ..lms.tracked import endpoint_behind, require_lm
from ..tasks.atomic import put_in_place, sole_draft
from ..tasks.inputs import InputColumns
from ..tasks.sheet_writer import check_not_filled_in, sheet_writer
from ..tasks.sheets import REVIEW, RUNNER_UP
from ..tasks.tables import Table, find_column
from ..tasks.writers import writer
from .columns import added_columns, as_cells, drop_down, runner_up
from .frames import input_names
from .loop import answer_rows
from .predictions import answer_of
from .programs import on_ledger
from .resuming import RunFolder
from .summary import Summary


def unfinished(path: Path) -> Path:
    """Where the rows go if a run does not finish."""
    target = path.resolve()
    return target.with_name(f"{target.stem}.unfinished{path.suffix}")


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

    Unless the run finishes, those files stay as they are and the rows go to their `unfinished` names.
    """
    read, columns = inputs_reader(program, table, columns, group), columns.within(table.columns, str(table.path))
    added, summary = added_columns(table.columns, program), Summary()
    if review:
        check_not_filled_in(review)
    with ExitStack() as claims:
        drafts = {path: claims.enter_context(sole_draft(path)) for path in filter(None, [out, review])}
        labelled = writer(drafts[out], out.suffix, table, added, is_whole=review is None)
        sheet = review and sheet_writer(drafts[review], review.suffix, table, added, REVIEW, drop_down(program))
        folder = RunFolder(out, _job(program, table, columns))
        with Ledger(budget, journal=folder.journal(), share_cache=False) as ledger, ExitStack() as files:
            write, offer = files.enter_context(labelled), sheet and files.enter_context(sheet)
            bar = files.enter_context(progress_bar(ledger, len(table), "rows", None))
            tracked = on_ledger(program, ledger)
            answers = answer_rows(lambda row: tracked(**read(row[1])), table, ledger, num_threads, outlast=(Stopped,))
            for (number, cells), each in answers:
                if offer and each.needs_review:
                    second = runner_up(each.probabilities, answer_of(each))
                    offer(_rank(each), number, cells | as_cells(each, added) | {RUNNER_UP: second})
                else:
                    write(number, cells | as_cells(each, added))
                summary.count(number, each, is_blank=not columns.has_text(cells), stop=ledger.stop)
                bar.update()
            summary.cost = ledger.cost
        table.check_unchanged()  # some writers copy from it as they close
        for path, draft in drafts.items():
            summary.files.append(path if summary.is_finished else unfinished(path))
            put_in_place(draft, summary.files[-1])
        if summary.is_finished:
            folder.finish(keep_replies=summary.failed > 0)
            for path in drafts:
                unfinished(path).unlink(missing_ok=True)
        elif not summary.failed and not summary.not_reached:
            folder.forget()  # the replies were unreadable, and would stay so even once the server is mended
    return summary


def _rank(prediction: dspy.Prediction) -> float:
    """The least sure answers teach most. Rows that failed need another call more than a person, so they go last."""
    return 2.0 if prediction.error else prediction.confidence or 0.0


def _job(program: dspy.Module, table: Table, columns: InputColumns) -> str:
    """A name that changes with the rows, the model or the prompt."""
    askers = [
        (endpoint_behind(require_lm(each.lm)).identity, getattr(each, "prompt", "")) for each in program.predictors()
    ]
    return digest([table.digest(), table.source.sheet, columns.names, askers])[:12]


def inputs_reader(
    program: dspy.Module, table: Table, columns: InputColumns, group: str | None
) -> Callable[[dict[str, Any]], dict[str, Any]]:
    """Turns a row's cells into a program's inputs, or raises RowError."""
    columns = columns.feeding(input_names(program)).within(table.columns, str(table.path))
    group = group and find_column(group, table.columns, str(table.path))

    def read(cells: dict[str, Any]) -> dict[str, Any]:
        try:
            inputs = columns.read(cells)
        except DataError as error:
            raise RowError(str(error)) from None
        return inputs | {"group": cells.get(group)} if group else inputs

    return read
