"""A file of rows: its format and compression, and what the readers and writers of all formats have in common."""

import bz2
import gzip
import io
import json
import lzma
import zipfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, TextIO

from ..errors import DataError

Row = tuple[int, dict[str, Any]]
"""A row's number, as a spreadsheet or editor shows it, and its cells."""

Write = Callable[[int, dict[str, Any]], object]
"""Takes a row's number in its source, and its cells."""

_OPENERS: dict[str, Callable[..., Any]] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
COMPRESSIONS = (*_OPENERS, ".zip")


def flat(value: Any) -> Any:
    """A cell for a format that has no lists or mappings."""
    return json.dumps(value, ensure_ascii=False, default=str) if isinstance(value, list | dict) else value


@dataclass(frozen=True)
class Source:
    """`wanted` are the columns that the file must have, the text first."""

    path: Path
    wanted: Sequence[str]
    encoding: str
    sheet: str | None
    has_header: bool

    @property
    def is_compressed(self) -> bool:
        return self.path.suffix.lower() in COMPRESSIONS

    @cached_property
    def suffix(self) -> str:
        """The format's suffix: ".csv" for rows.csv.gz too."""
        if self.path.suffix.lower() == ".zip":
            with zipfile.ZipFile(self.path) as archive:
                return Path(self._only_member(archive)).suffix.lower()
        return Path(self.path.stem if self.is_compressed else self.path).suffix.lower()

    @property
    def is_utf8(self) -> bool:
        return self.encoding.lower().replace("-", "").replace("_", "") == "utf8"

    @contextmanager
    def binary(self) -> Iterator[Any]:
        if self.path.suffix.lower() == ".zip":
            with zipfile.ZipFile(self.path) as archive, archive.open(self._only_member(archive)) as file:
                yield file
        else:
            with _OPENERS.get(self.path.suffix.lower(), open)(self.path, "rb") as file:
                yield file

    @contextmanager
    def text(self) -> Iterator[TextIO]:
        with self.binary() as file:
            yield io.TextIOWrapper(file, "utf-8-sig" if self.is_utf8 else self.encoding, newline="")

    def _only_member(self, archive: zipfile.ZipFile) -> str:
        # macOS adds hidden files to every archive.
        files = [each for each in archive.infolist() if not each.is_dir() and Path(each.filename).name[0] != "."]
        if len(files) != 1:
            raise DataError(f"{self.path} holds {len(files)} files; unpack it and name one")
        if files[0].flag_bits & 1:
            raise DataError(f"{self.path} has a password; unpack it first")
        return files[0].filename


class Reader:
    """One format's rows. Iterating reads them afresh.

    Attributes:
        problems: What the user should know about the file, complete after one pass.
        headings: The header's cell for each column, as it was typed, where the format has a header.
    """

    def __init__(self, source: Source) -> None:
        self.source = source
        self.problems: list[str] = []
        self.headings: dict[str, str] = {}

    def __iter__(self) -> Iterator[Row]:
        raise NotImplementedError
