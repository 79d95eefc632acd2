"""Reading a table row by row, from any supported file type."""

import codecs
import hashlib
import lzma
import os
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from ..errors import DataError
from .delimited import Delimited
from .headers import find_column
from .records import FastText, Json, JsonLines, Parquet
from .sources import COMPRESSIONS, Reader, Row, Source
from .workbooks import Workbook

__all__ = ["Row", "Table", "find_column"]

_READERS: dict[str, type[Reader]] = {
    ".csv": Delimited,
    ".tsv": Delimited,
    ".txt": Delimited,
    ".jsonl": JsonLines,
    ".ndjson": JsonLines,
    ".json": Json,
    ".parquet": Parquet,
    ".xlsx": Workbook,
}
# SyntaxError is what XML parsers raise.
_DAMAGE = (OSError, ValueError, LookupError, EOFError, SyntaxError, zipfile.BadZipFile, zlib.error, lzma.LZMAError)


class Table:
    """A file that holds the `wanted` columns, the text first. Without a header, columns are named "1", "2" and so on.

    Iterating reads it afresh, in constant memory except for `.json`, and raises if the file has changed meanwhile.
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        wanted: Sequence[str],
        encoding: str = "utf-8",
        *,
        sheet: str | None = None,
        header: bool = True,
        may_be_empty: bool = False,
    ) -> None:
        self.path = Path(path)
        self.source = Source(self.path, wanted, encoding, sheet, header)
        self._version = self._version_now()
        with self._reading():
            self.reader = _reader_for(self.source)
            # One pass now finds every column and every fault in the file, before anything is paid for.
            columns: dict[str, None] = {}
            self._length = 0
            for _, cells in self.reader:
                self._length += 1
                columns.update(dict.fromkeys(cells))
        self.columns = list(columns)
        if not self._length and may_be_empty:
            return
        if not self._length:
            raise DataError(f"{self.path} has no rows")
        for name in wanted:
            find_column(name, self.columns, str(self.path))

    def __len__(self) -> int:
        return self._length

    def __iter__(self) -> Iterator[Row]:
        with self._reading():
            for count, row in enumerate(self.reader, 1):
                if count > self._length:
                    raise self._changed()
                yield row

    @property
    def problems(self) -> list[str]:
        return self.reader.problems

    @property
    def headings(self) -> list[str]:
        """What to write above each column: the header's own cell, be it blank or repeated."""
        return [self.reader.headings.get(name, name) for name in self.columns]

    @property
    def needs_byte_order_mark(self) -> bool:
        """Whether the file seems to be Excel's, which takes CSV for UTF-8 only if it begins with the mark."""
        with self._reading(), self.source.binary() as file:
            return isinstance(self.reader, Workbook) or not self.source.is_utf8 or file.read(3) == codecs.BOM_UTF8

    def digest(self) -> str:
        """Changes with the file's contents."""
        with self._reading(), self.source.binary() as file:
            return hashlib.file_digest(file, "sha256").hexdigest()

    def check_unchanged(self) -> None:
        if self._version_now() != self._version:
            raise self._changed() from None

    def _changed(self) -> DataError:
        return DataError(f"{self.path} changed while it was being read. Run the command again once it is whole.")

    def _version_now(self) -> tuple[int, ...] | None:
        try:
            status = self.path.stat()
        except OSError:
            return None
        return status.st_ino, status.st_size, status.st_mtime_ns

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except _DAMAGE as error:
            self.check_unchanged()
            if isinstance(error, DataError):
                raise
            if isinstance(error, UnicodeError):
                raise DataError(
                    f"{self.path} is not {self.source.encoding.upper()} text. Name its encoding with "
                    "--encoding (encoding= in Python), such as cp1252 or utf-16."
                ) from None
            raise DataError(f"cannot read {self.path}: {getattr(error, 'strerror', None) or error}") from None
        self.check_unchanged()


def _reader_for(source: Source) -> Reader:
    kind = _READERS.get(source.suffix)
    if kind is None:
        raise DataError(
            f"{source.path}: the file name must end in one of {', '.join(_READERS)}, "
            f"and then perhaps in one of {', '.join(COMPRESSIONS)}"
        )
    if source.is_compressed and kind in (Parquet, Workbook):
        raise DataError(f"{source.path}: {source.suffix} is compressed already; unpack or rename the file")
    if source.sheet is not None and kind is not Workbook:
        raise DataError(f"{source.path} has no sheets; only xlsx does")
    return FastText(source) if source.suffix == ".txt" and FastText.fits(source) else kind(source)
