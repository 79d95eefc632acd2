"""The command that says what a compile, or a job over a file, will cost."""

from pathlib import Path
from typing import Annotated

import typer

from .compiling import Method, Seed, prepare
from .file_options import Columns
from .model_options import Caps, Model
from .running import Loading, load_program, price_file
from .search_options import Search


def estimate(
    file: Annotated[Path, typer.Argument(help="Labelled rows, to price a compile; or a saved classifier.")],
    columns: Columns,
    search: Search,
    model: Model,
    caps: Caps,
    rows: Annotated[Path | None, typer.Argument(help="After a saved classifier: the rows to price.")] = None,
    method: Method = "codebook",
    seed: Seed = 0,
    same_model: Annotated[bool, typer.Option("--same-model", help="As for predict.")] = False,
) -> None:
    """Say what `compile` or `predict` would cost, without calling a model."""
    if rows:
        program = load_program(file, columns, model, Loading(same_model, search.embedder))
        columns = columns.feeding(program)
        typer.echo(price_file(program, columns.table(rows), columns))
        return
    optimizer, program, labelled = prepare([file], columns, search, model, method, seed, caps)
    typer.echo(f"{type(optimizer).__name__}: {optimizer.estimate(program, **labelled)}")
