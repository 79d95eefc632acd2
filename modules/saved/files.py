"""Writing and reading the file."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ...errors import DataError, SavedFileError
from ...tasks.atomic import replacing

VERSION = 3
CLASSIFIER, ROUTER = "labelwright.classifier", "labelwright.router"


def check_header(state: Any, kind: str) -> None:
    if not isinstance(state, dict) or state.get("format") != kind or not isinstance(state.get("version"), int):
        raise SavedFileError(f"not a saved {kind.replace('.', ' ')}")
    if state["version"] > VERSION:
        raise SavedFileError(
            f"saved in format version {state['version']}, and this labelwright reads up to {VERSION}; upgrade it"
        )


def groups_in(state: Any) -> dict[str, Any]:
    check_header(state, ROUTER)
    if not isinstance(groups := state.get("groups"), dict):
        raise SavedFileError("damaged at groups: it must map each group to a classifier")
    return groups


def write(path: str | os.PathLike[str], state: dict[str, Any], as_pickle: bool = False) -> None:
    if as_pickle or Path(path).suffix != ".json":
        raise DataError(f"a classifier is saved as one .json file and never as a pickle; got {os.fspath(path)!r}")
    with replacing(path) as draft:
        draft.write_text(json.dumps(state, indent=2, ensure_ascii=False) + "\n", "utf-8", "backslashreplace")


@contextmanager
def reading(path: str | os.PathLike[str]) -> Iterator[Any]:
    """Yield a file's contents, and name the file in any error about them."""
    try:
        yield json.loads(Path(path).read_bytes())
    except (SavedFileError, DataError) as error:
        raise SavedFileError(f"{path}: {error}") from None
    except ValueError as error:
        raise SavedFileError(f"{path}: damaged, or not JSON ({error})") from None
