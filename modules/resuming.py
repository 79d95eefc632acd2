"""The replies that wait beside an output file, so that a run over a file can go on and no row is paid for twice."""

import shutil
from contextlib import suppress
from pathlib import Path

from ..lms.inheritance import Inheriting, open_journal
from ..lms.journal import Journal

_FINISHED = "finished"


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
        return open_journal(Inheriting(self._own, tuple(self._others)))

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
