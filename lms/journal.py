"""A job's replies and spending, kept so that no call is paid for twice and a killed job can go on."""

import hashlib
import json
import os
import sqlite3
import threading
from collections.abc import Mapping
from itertools import chain
from pathlib import Path
from typing import Any

from ..errors import RunFolderError
from .cost import Account, Tally
from .forks import abandon, renew_in_forked_child

FORMAT = 2
_PAYMENTS_AT_ONCE = 64
_SCHEMA = """
    CREATE TABLE IF NOT EXISTS facts (name TEXT PRIMARY KEY, value TEXT);
    CREATE TABLE IF NOT EXISTS replies (key TEXT PRIMARY KEY, reply TEXT, used_in INTEGER);
    CREATE TABLE IF NOT EXISTS spent (account TEXT PRIMARY KEY, tally TEXT, seconds REAL);
"""
# Each statement hands Python's lock to the other threads and must win it back, so a payment is a single one.
_PAYMENTS = """
    PRAGMA temp_store=MEMORY;
    CREATE TEMP VIEW payments AS SELECT * FROM spent, replies;
    CREATE TEMP TRIGGER pay INSTEAD OF INSERT ON payments BEGIN
        INSERT INTO spent VALUES (new.account, new.tally, new.seconds)
            ON CONFLICT (account) DO UPDATE SET tally = excluded.tally, seconds = excluded.seconds;
        REPLACE INTO replies SELECT new.key, new.reply, new.used_in WHERE new.key IS NOT NULL;
    END;
"""


def digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True, default=repr).encode()).hexdigest()[:32]


class Journal:
    """SQLite in `folder`, or in memory without one. Every write is a transaction, so a kill leaves it whole.

    `facts` say what the job is. Only their digests are stored, and a folder with other facts is refused.
    """

    def __init__(self, folder: str | os.PathLike[str] | None = None, facts: Mapping[str, Any] | None = None) -> None:
        self._folder = folder
        self._lock = threading.RLock()
        self._queued: list[tuple[Any, ...]] = []
        self._db: sqlite3.Connection | None = self._connect()
        renew_in_forked_child(self)
        try:
            self._opening = self._open(facts or {})
        except BaseException:
            self.close()
            raise

    def _connect(self) -> sqlite3.Connection:
        try:
            if self._folder is not None:
                Path(self._folder).mkdir(parents=True, exist_ok=True)
            path = ":memory:" if self._folder is None else Path(self._folder, "journal.sqlite")
            db = sqlite3.connect(path, timeout=0, check_same_thread=False, isolation_level=None)
            # The exclusive lock lasts until the connection closes or its process dies.
            db.executescript("PRAGMA locking_mode=EXCLUSIVE; PRAGMA journal_mode=WAL; PRAGMA synchronous=NORMAL")
            db.executescript(_SCHEMA + _PAYMENTS)
        except (OSError, sqlite3.Error) as error:
            raise self._problem(error) from None
        return db

    def after_fork(self) -> None:
        """Even closing the parent's connection would write to its file."""
        abandon(self._db)
        self._db, self._lock, self._queued = None, threading.RLock(), []

    def _open(self, facts: Mapping[str, Any]) -> int:
        """Check the facts, and return how many times the journal has been opened."""
        stored = dict(self._run("SELECT name, value FROM facts"))
        if int(stored.get("format", FORMAT)) > FORMAT:
            raise RunFolderError(f"the run folder {self._folder} was written by a newer labelwright; upgrade to use it")
        mine = {name: digest(value) for name, value in facts.items()}
        if stored.get("format") == "1":
            # It hashed how Python printed the settings, which cannot be done again. Data and models are still checked.
            stored |= {name: value for name, value in mine.items() if name == "settings" and name in stored}
        has_work = bool(self._run("SELECT 1 FROM replies LIMIT 1"))
        if has_work and (changed := [name for name in mine if stored.get(name) != mine[name]]):
            raise RunFolderError(
                f"the run folder {self._folder} holds a run with other {' and '.join(changed)}. "
                "Delete it, or name another folder."
            )
        opening = int(stored.get("openings", 0)) + 1
        entries = {**mine, "format": FORMAT, "openings": opening}
        self._run("REPLACE INTO facts SELECT key, value FROM json_each(?)", json.dumps(entries))
        return opening

    def spending(self) -> tuple[dict[Account, Tally], float]:
        """What earlier sittings spent, and how many seconds they took."""
        rows = self._run("SELECT account, tally, seconds FROM spent")
        spent = {Account(*json.loads(account)): Tally(*json.loads(tally)) for account, tally, _ in rows}
        return spent, max((seconds for *_, seconds in rows), default=0.0)

    def recall(self, key: str) -> tuple[Any, bool] | None:
        """The stored reply, and whether this is its first use since the journal was opened."""
        rows = self._run("SELECT reply, used_in FROM replies WHERE key = ?", key)
        if not rows:
            return None
        if is_first_use := rows[0][1] != self._opening:
            self._run("UPDATE replies SET used_in = ? WHERE key = ?", self._opening, key)
        return json.loads(rows[0][0]), is_first_use

    def note(self, account: Account, spent: Tally, seconds: float, reply: tuple[str, Any] | None = None) -> None:
        """Queue an account's total, together with the reply that it paid for."""
        if reply or self._folder is not None:
            kept = (reply[0], json.dumps(reply[1])) if reply else (None, None)
            self._queued.append((json.dumps(account), json.dumps(spent), seconds, *kept, self._opening))

    def write(self) -> None:
        """Return once all that was queued is stored. Threads that wait here together share one transaction."""
        with self._lock:
            while payments := self._queued[:_PAYMENTS_AT_ONCE]:
                marks = ", ".join(["(?, ?, ?, ?, ?, ?)"] * len(payments))
                self._run(f"INSERT INTO payments VALUES {marks}", *chain.from_iterable(payments))
                del self._queued[: len(payments)]

    def close(self) -> None:
        with self._lock:
            if self._db:
                self._db.close()

    def _run(self, statement: str, *values: Any) -> list[Any]:
        try:
            with self._lock:
                if self._db is None:
                    if self._folder is not None:
                        raise RunFolderError(f"the run folder {self._folder} belongs to the process that opened it")
                    self._db = self._connect()
                return self._db.execute(statement, values).fetchall()
        except sqlite3.Error as error:
            raise self._problem(error) from None

    def _problem(self, error: Exception) -> RunFolderError:
        if "locked" in str(error):
            return RunFolderError(f"the run folder {self._folder} is in use by another run")
        return RunFolderError(f"cannot use the run folder {self._folder}: {error}")
