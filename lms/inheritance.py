"""Reusing the replies of other runs. They are keyed by their request, so they are right for any job."""

import os
import sqlite3
import threading
from collections.abc import Iterable, Mapping
from contextlib import closing
from dataclasses import dataclass
from json import loads
from pathlib import Path
from typing import Any

from ..errors import RunFolderError
from .cost import Account, Tally
from .journal import Journal

_CARRIED = Account("", "carried over", 0)
_FILE = "journal.sqlite"


@dataclass(frozen=True)
class Inheriting(os.PathLike[str]):
    """A run folder, and the folders whose replies it may take over. It takes none of their spending."""

    folder: Path
    earlier: tuple[Path, ...]

    def __fspath__(self) -> str:
        return str(self.folder)

    def __truediv__(self, name: str) -> "Inheriting":
        return Inheriting(self.folder / name, self.earlier)


def format_1_runs(root: Path) -> tuple[Path, ...]:
    """The run folders below `root` that were named the way format 1 named them, and so are not found by name."""
    found = []
    for path in sorted(root.rglob(_FILE)):
        try:
            with closing(sqlite3.connect(path, timeout=0)) as database:
                if database.execute("SELECT 1 FROM facts WHERE name = 'format' AND value = '1'").fetchall():
                    found.append(path.parent)
        except sqlite3.Error:  # in use or damaged, which only its own run need know
            continue
    return tuple(found)


def open_journal(folder: str | os.PathLike[str] | None, facts: Mapping[str, Any] | None = None) -> Journal:
    if isinstance(folder, Inheriting):
        return _Heir(folder.folder, facts, [each for each in folder.earlier if each != folder.folder])
    return Journal(folder, facts)


class _Heir(Journal):
    def __init__(self, folder: Path, facts: Mapping[str, Any] | None, earlier: Iterable[Path]) -> None:
        self._earlier: dict[Path, sqlite3.Connection] = {}
        self._reading = threading.Lock()
        super().__init__(folder, facts)
        self._earlier = {each: sqlite3.connect(each / _FILE, timeout=0, check_same_thread=False) for each in earlier}

    def recall(self, key: str) -> tuple[Any, bool] | None:
        if found := super().recall(key):
            return found
        if (reply := self._inherited(key)) is None:
            return None
        self.note(_CARRIED, Tally(), 0.0, (key, reply))
        self.write()
        return reply, True

    def _inherited(self, key: str) -> Any:
        with self._reading:
            for folder, database in self._earlier.items():
                try:
                    rows = database.execute("SELECT reply FROM replies WHERE key = ?", [key]).fetchall()
                except sqlite3.Error as error:
                    raise RunFolderError(f"cannot use the run folder {folder}: {error}") from None
                if rows:
                    return loads(rows[0][0])
        return None

    def close(self) -> None:
        super().close()
        with self._reading:
            while self._earlier:
                self._earlier.popitem()[1].close()
