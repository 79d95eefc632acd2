"""The replies that wait beside an output file, so that a run over a file can go on and no row is paid for twice."""

import shutil
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

from ..lms.cost import Account, Tally
from ..lms.journal import Journal

_FINISHED = "finished"
_CARRIED = Account("", "carried over", 0)


class RunFolder:
    """`OUT.run/`, which has a journal for each job and holds no input text.

    Caps count what the same job spent while it was unfinished, and nothing else. Replies are keyed by their request,
    so any job may use those of any other.
    """

    def __init__(self, out: Path, job: str) -> None:
        self._root = out.with_name(f"{out.name}.run")
        self._own = self._root / job
        self._others = [each.parent for each in self._root.glob("*/journal.sqlite") if each.parent != self._own]

    def journal(self) -> Journal:
        return _Heir(self._own, self._others)

    def finish(self, keep_replies: bool) -> None:
        """Close the job's bill. With `keep_replies`, a later run pays only for the rows that failed."""
        for folder in self._others:
            shutil.rmtree(folder)
        if keep_replies:
            self._own.rename(self._root / _FINISHED)
        else:
            self.forget()

    def forget(self) -> None:
        """Remove this job's journal, so that its rows are asked afresh."""
        shutil.rmtree(self._own)
        with suppress(OSError):
            self._root.rmdir()


class _Heir(Journal):
    """A journal that takes over each reply that it needs from earlier ones, and none of their spending."""

    def __init__(self, folder: Path, earlier: list[Path]) -> None:
        with ExitStack() as opened:
            self._earlier = []
            for each in earlier:
                self._earlier.append(Journal(each))
                opened.callback(self._earlier[-1].close)
            self._closing = ExitStack()
            super().__init__(folder)
            self._closing = opened.pop_all()

    def recall(self, key: str) -> tuple[Any, bool] | None:
        if found := super().recall(key):
            return found
        for journal in self._earlier:
            if found := journal.recall(key):
                self.note(_CARRIED, Tally(), 0.0, (key, found[0]))
                self.write()
                return found
        return None

    def close(self) -> None:
        super().close()
        self._closing.close()
