"""The `labelwright` command."""

import io
import sys
import warnings
from typing import Any

import typer

from ..errors import LabelwrightError
from .compiling import compare, compile_, demo
from .estimating import estimate
from .labelling import audit, diff, suggest
from .options import OnceEach, with_groups
from .running import evaluate, predict

app = typer.Typer(
    help="Turn a few labelled rows into a cheap, accurate LLM text classifier.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
for command in (demo, compile_, evaluate, predict, estimate, suggest, audit, diff, compare):
    app.command(command.__name__.rstrip("_"), cls=OnceEach)(with_groups(command))


def _show_warning(message: Any, *_: Any, **__: Any) -> None:
    typer.echo(f"Warning: {message}", err=True)


def main(arguments: list[str] | None = None) -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    with warnings.catch_warnings():
        warnings.showwarning = _show_warning
        try:
            app(arguments, prog_name="labelwright")
        except (LabelwrightError, OSError) as error:
            typer.echo(f"Error: {error}", err=True)
            sys.exit(1)
