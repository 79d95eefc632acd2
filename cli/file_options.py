"""Options that say how to read a file."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import typer

from ..errors import RowError
from .options import option


@dataclass
class Columns:
    text: Annotated[str, option("File", "The column with the text, or the question.")] = "text"
    options: Annotated[
        list[str] | None, option("File", "Multiple choice: the column with the options; or repeat it, one an option.")
    ] = None
    passage: Annotated[str | None, option("File", "Multiple choice: the column with the passage.")] = None
    group: Annotated[str | None, option("File", "A column whose every value has its own labels and prompt.")] = None
    encoding: Annotated[str, option("File", "The file's text encoding.")] = "utf-8"
    sheet: Annotated[str | None, option("File", "The xlsx sheet. Default: the first that has the columns.")] = None
    header: Annotated[
        bool, option("File", "Without a header, give columns by position: --text 2.", "--header/--no-header")
    ] = True

    def task(self, path: Path, label: str) -> Any:
        from ..tasks.task import Task

        return Task.from_file(path, label=label, **{**vars(self), "options": self.options or ()})

    def inputs(self) -> Any:
        from ..tasks.inputs import InputColumns

        return InputColumns(self.text, self.options or (), self.passage)

    def table(self, path: Path) -> Any:
        """A file of rows that need no label."""
        from ..tasks.tables import Table

        wanted = [*self.inputs().names, *filter(None, [self.group])]
        table = Table(path, wanted, self.encoding, sheet=self.sheet, header=self.header)
        for problem in table.problems:
            typer.echo(f"Warning: {path}: {problem}", err=True)
        return table

    def rows(self, table: Any) -> Iterator[dict[str, Any]]:
        """The inputs of each row of the table that can be read."""
        from ..modules.streaming import inputs_reader

        read = inputs_reader(table, self.inputs(), self.group)
        for _, cells in table:
            with suppress(RowError):
                yield read(cells)
