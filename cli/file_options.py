"""Options that say how to read a file."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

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
