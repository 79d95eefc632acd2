"""Options that say how to read a file."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any

import typer

from ..errors import RowError
from .options import option

Label = Annotated[list[str] | None, option("File", "The column with the label; or repeat it for one-hot columns.")]


@dataclass
class Columns:
    text: Annotated[
        list[str] | None, option("File", "The column with the text, or the question; repeat it for several.")
    ] = None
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

    def task(
        self, paths: Sequence[Path], label: list[str] | None, labels: Any = None, multi_label: bool = False
    ) -> Any:
        from ..tasks.task import Task

        columns = {**vars(self), "text": self.text or "text", "options": self.options or ()}
        return Task.from_file(paths, label=label or "label", labels=labels, multi_label=multi_label, **columns)

    def feeding(self, program: Any) -> "Columns":
        """With a column for each of the program's inputs, in its order. Each is by default the one of its name."""
        from ..modules.frames import input_names

        names = input_names(program)
        return replace(
            self, text=list(replace(self, text=self.text or list(names)).inputs().feeding(names).texts.values())
        )

    def inputs(self) -> Any:
        from ..tasks.inputs import InputColumns

        return InputColumns.of(self.text or "text", self.options or (), self.passage)

    def table(self, path: Path) -> Any:
        """A file of rows that need no label."""
        from ..tasks.tables import Table

        wanted = [*self.inputs().names, *filter(None, [self.group])]
        table = Table(path, wanted, self.encoding, sheet=self.sheet, header=self.header)
        for problem in table.problems:
            typer.echo(f"Warning: {path}: {problem}", err=True)
        return table

    def rows(self, table: Any, program: Any) -> Iterator[dict[str, Any]]:
        """The program's inputs in each row of the table that can be read."""
        return (inputs for _, inputs in self.numbered_rows(table, program))

    def numbered_rows(self, table: Any, program: Any) -> Iterator[tuple[int, dict[str, Any]]]:
        from ..modules.streaming import inputs_reader

        read = inputs_reader(program, table, self.inputs(), self.group)
        for number, cells in table:
            with suppress(RowError):
                yield number, read(cells)
