"""What the groups of options are made with. In all of them, imports are deferred so that `--help` stays quick."""

import functools
import inspect
import os
from collections import Counter
from collections.abc import Callable
from dataclasses import is_dataclass
from pathlib import Path
from typing import Any, get_type_hints

import typer
from typer.core import TyperCommand

from ..errors import DataError

INCOMPLETE, WORSE, INTERRUPTED = 3, 4, 130
"""Exit statuses."""


def option(panel: str, text: str, *names: str, **settings: Any) -> Any:
    return typer.Option(*names, help=text, rich_help_panel=panel, **settings)


class OnceEach(TyperCommand):
    """A command that refuses a repeated single-value option, of which Typer would silently keep the last."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        given: list[Any] = self.make_parser(ctx).parse_args(list(args))[2]
        for each, times in Counter(given).items():
            if times > 1 and not each.multiple and not each.is_flag:
                ctx.fail(f"{each.opts[0]} takes one value and was given {times} times.")
        return super().parse_args(ctx, args)


def with_groups(command: Callable[..., None]) -> Callable[..., None]:
    """Show Typer the fields of a command's dataclass parameters, and hand the command the dataclasses."""
    hints = get_type_hints(command, include_extras=True)
    groups: dict[str, Any] = {name: kind for name, kind in hints.items() if is_dataclass(kind)}
    own = [each for name, each in inspect.signature(command).parameters.items() if name not in groups]
    grouped = {name: inspect.signature(kind).parameters for name, kind in groups.items()}
    flat = [*own, *(each for fields in grouped.values() for each in fields.values())]

    @functools.wraps(command)
    def run(**values: Any) -> None:
        built = {name: groups[name](**{key: values.pop(key) for key in fields}) for name, fields in grouped.items()}
        command(**values, **built)

    run.__signature__ = inspect.Signature([each.replace(kind=each.KEYWORD_ONLY) for each in flat])  # type: ignore[attr-defined]
    run.__annotations__ = {each.name: each.annotation for each in flat}
    return run


def check_outputs(inputs: list[Path], outputs: list[Path | None]) -> None:
    """Refuse, before any work, outputs that would overwrite an input or each other, or that cannot be written."""
    taken = list(inputs)
    for path in filter(None, outputs):
        if any(
            path.resolve() == other.resolve() or (path.exists() and other.exists() and path.samefile(other))
            for other in taken
        ):
            raise DataError(f"{path} would overwrite another of this command's files; choose another name")
        if path.is_dir() or not os.access(path.resolve().parent, os.W_OK):
            raise DataError(f"cannot write {path}: it is a folder, or its folder is missing or read-only")
        taken.append(path)
