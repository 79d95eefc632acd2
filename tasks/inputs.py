"""Which cells of a row are a classifier's inputs: a text and, for multiple choice, options and a passage."""

import json
import string
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ..errors import DataError
from .headers import find_column
from .labels import as_text


def lettered(options: Any) -> dict[str, str]:
    """Options as {letter: text}, from a mapping, a list, or either one as JSON. Empty options are left out."""
    if isinstance(options, str):
        try:
            options = json.loads(options)
        except ValueError:
            raise DataError(f"options must be a list or a mapping, got {options[:60]!r}") from None
    if not isinstance(options, Mapping):
        if isinstance(options, str) or not hasattr(options, "__len__") or len(options) > 26:
            raise DataError(f"options must be a mapping or a list of at most 26 texts, got {str(options)[:60]!r}")
        options = dict(zip(string.ascii_uppercase, options, strict=False))
    return {str(key).strip(): as_text(text).strip() for key, text in options.items() if as_text(text).strip()}


@dataclass(frozen=True)
class InputColumns:
    """`options` is one column that holds a list or mapping, or one column for each option."""

    text: str = "text"
    options: Sequence[str] = ()
    passage: str | None = None

    @property
    def names(self) -> list[str]:
        return [self.text, *self.options, *([self.passage] if self.passage else [])]

    def within(self, columns: Sequence[str], source: str) -> "InputColumns":
        """The same columns, spelled as `source` spells them."""
        return InputColumns(
            find_column(self.text, columns, source),
            [find_column(name, columns, source) for name in self.options],
            self.passage and find_column(self.passage, columns, source),
        )

    def text_in(self, cells: Mapping[str, Any]) -> str:
        return _prose(cells.get(self.text))

    def read(self, cells: Mapping[str, Any]) -> dict[str, Any]:
        inputs: dict[str, Any] = {"text": self.text_in(cells)}
        if self.options:
            values = [cells.get(name) for name in self.options]
            inputs["options"] = lettered(values if len(values) > 1 else values[0])
        if self.passage:
            inputs["passage"] = _prose(cells.get(self.passage))
        return inputs


def _prose(cell: Any) -> str:
    return as_text(cell).replace("\r\n", "\n").replace("\r", "\n").replace("\xa0", " ").strip()
