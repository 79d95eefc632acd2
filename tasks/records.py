"""Reading the formats in which each row names its own cells: JSON, JSON Lines, Parquet and fastText."""

import json
from collections.abc import Iterator
from itertools import islice
from typing import Any

from ..errors import DataError
from .annotations import with_wanted
from .headers import HEADER_WITHIN
from .sources import Reader, Row, Source

_FASTTEXT_MARK = "__label__"
PARQUET_ROWS = 4096


class JsonLines(Reader):
    def __iter__(self) -> Iterator[Row]:
        with self.source.text() as file:
            for number, line in enumerate(file, 1):
                if line.strip():
                    try:
                        yield _row(self.source, number, _parse(line, f"{self.source.path}, line {number}"))
                    except json.JSONDecodeError as error:
                        raise DataError(f"{self.source.path}: line {number} is not JSON ({error.msg})") from None


class Json(Reader):
    def __iter__(self) -> Iterator[Row]:
        with self.source.text() as file:
            records = _parse(file.read(), str(self.source.path))
        if isinstance(records, dict):
            lists = [value for value in records.values() if isinstance(value, list)]
            records = lists[0] if len(lists) == 1 else records
        if not isinstance(records, list):
            raise DataError(f"{self.source.path} must hold a list of objects, one a row")
        for number, record in enumerate(records, 1):
            yield _row(self.source, number, record)


def _parse(text: str, place: str) -> Any:
    def once_each(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        record: dict[str, Any] = {}
        for key, value in pairs:
            if key in record and record[key] != value:
                raise DataError(f"{place}: an object has two values for {key!r}")
            record[key] = value
        return record

    return json.loads(text, object_pairs_hook=once_each)


def _row(source: Source, number: int, record: Any) -> Row:
    if not isinstance(record, dict):
        raise DataError(f"{source.path}: row {number} must be an object with a value for each column")
    return number, with_wanted(record, source.wanted)


class Parquet(Reader):
    def __iter__(self) -> Iterator[Row]:
        yield from enumerate((row for batch in self.batches() for row in batch.to_pylist()), 1)

    def batches(self) -> Iterator[Any]:
        import pyarrow.parquet

        with pyarrow.parquet.ParquetFile(self.source.path) as file:
            yield from file.iter_batches(PARQUET_ROWS)


class FastText(Reader):
    """Lines such as `__label__spam Win a cruise`, as the columns `label` and `text`."""

    @staticmethod
    def fits(source: Source) -> bool:
        with source.text() as file:
            return next((line for line in islice(file, HEADER_WITHIN) if line.strip()), "").startswith(_FASTTEXT_MARK)

    def __iter__(self) -> Iterator[Row]:
        with self.source.text() as file:
            for number, line in enumerate(file, 1):
                labels, text = [], line.strip()
                while text.startswith(_FASTTEXT_MARK):
                    word = text.split(maxsplit=1)[0]
                    labels.append(word.removeprefix(_FASTTEXT_MARK))
                    text = text.removeprefix(word).lstrip()
                if line.strip():
                    yield number, {"label": labels[0] if len(labels) == 1 else labels or None, "text": text}
