"""Writing a file so that readers see the old one or the whole new one, never a part or a mix of two."""

import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from ..errors import RunFolderError


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a path to write, which takes the place of `path` if the block ends without an error."""
    draft = Path(path).resolve().with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        yield draft
        put_in_place(draft, Path(path))
    finally:
        draft.unlink(missing_ok=True)


def put_in_place(draft: Path, path: Path) -> None:
    with draft.open("rb+") as file:
        os.fsync(file.fileno())
    if path.exists():
        shutil.copymode(path, draft)
    draft.replace(path.resolve())


@contextmanager
def sole_draft(path: Path) -> Iterator[Path]:
    """Yield the path at which to draft `path`, and refuse it to every other run until the block ends.

    The name is always the same, so what a killed run left there is cleared by the next.
    """
    from filelock import FileLock, Timeout

    target = path.resolve()
    draft, lock_file = target.with_name(f"{target.name}.partial"), target.with_name(f".{target.name}.lock")
    lock = FileLock(lock_file, timeout=0)
    try:
        lock.acquire()
    except Timeout:
        raise RunFolderError(f"another run is writing {path}; wait for it, or name another file") from None
    try:
        yield draft
    finally:
        draft.unlink(missing_ok=True)
        # Removed while it is held, so that nobody else holds it. Windows refuses, and filelock removes it there.
        with suppress(OSError):
            lock_file.unlink()
        lock.release()
