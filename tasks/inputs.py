"""Which cells of a row are a classifier's inputs: its texts or, for multiple choice, a question and its options."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from ..errors import DataError
from .headers import find_column
from .labels import as_text, fold, short_list
from .schema import Inputs, lettered


@dataclass(frozen=True)
class InputColumns:
    """
    Attributes:
        texts: The column of each input.
        options: One column that holds a list or mapping, or one column for each option.
    """

    texts: Mapping[str, str]
    options: Sequence[str] = ()
    passage: str | None = None

    @classmethod
    def of(
        cls, text: str | int | Sequence[str | int], options: str | Sequence[str] = (), passage: str | None = None
    ) -> "InputColumns":
        """One text column is the input `text`. Several keep their own names."""
        columns = [str(text)] if isinstance(text, str | int) else list(map(str, text))
        options = [options] if isinstance(options, str) else options
        if len(columns) == 1:
            return cls({"text": columns[0]}, options, passage)
        if options or passage:
            raise DataError("multiple choice takes one text column, which is the question")
        return cls({name: name for name in Inputs.named(columns).names})

    def feeding(self, inputs: Sequence[str]) -> "InputColumns":
        """The same columns as the inputs of a classifier: by name if they have its names, or else in order."""
        columns = list(self.texts.values())
        if len(columns) != len(inputs):
            raise DataError(f"this classifier reads {short_list(inputs)}; give one text column for each, in that order")
        by_name = {fold(column): column for column in columns}
        if by_name.keys() == set(map(fold, inputs)):
            columns = [by_name[fold(name)] for name in inputs]
        return replace(self, texts=dict(zip(inputs, columns, strict=True)))

    @property
    def names(self) -> list[str]:
        return [*self.texts.values(), *self.options, *([self.passage] if self.passage else [])]

    def within(self, columns: Sequence[str], source: str) -> "InputColumns":
        """The same columns, spelled as `source` spells them."""
        return InputColumns(
            {name: find_column(column, columns, source) for name, column in self.texts.items()},
            [find_column(name, columns, source) for name in self.options],
            self.passage and find_column(self.passage, columns, source),
        )

    def has_text(self, cells: Mapping[str, Any]) -> bool:
        return any(_prose(cells.get(column)) for column in self.texts.values())

    def read(self, cells: Mapping[str, Any]) -> dict[str, Any]:
        inputs: dict[str, Any] = {name: _prose(cells.get(column)) for name, column in self.texts.items()}
        if self.options:
            values = [cells.get(name) for name in self.options]
            inputs["options"] = lettered(values if len(values) > 1 else values[0])
        if self.passage:
            inputs["passage"] = _prose(cells.get(self.passage))
        return inputs


def _prose(cell: Any) -> str:
    return as_text(cell).replace("\r\n", "\n").replace("\r", "\n").replace("\xa0", " ").strip()
