"""Rebuilding a saved classifier or router from its file alone."""

import os
from typing import Any

import dspy

from ..errors import SavedFileError
from ..lms.tracked import require_lm
from . import saved
from .classifier import Classifier
from .router import Router


def load(path: str | os.PathLike[str], *, lm: dspy.BaseLM | None = None) -> Any:
    """The `Classifier` or `Router` saved at `path`. It runs on `lm` or else the configured LM.

    The model named in the file is only compared with that one; it is never called.
    """
    with saved.reading(path) as state:
        program = from_state(state)
    if lm is not None:
        program.set_lm(require_lm(lm))
    return program


def from_state(state: Any) -> Classifier | Router:
    if isinstance(state, dict) and state.get("format") == saved.ROUTER:
        return Router({name: _classifier(each) for name, each in groups_in(state).items()})
    return _classifier(state)


def groups_in(state: Any) -> dict[str, Any]:
    saved.check_header(state, saved.ROUTER)
    if not isinstance(groups := state.get("groups"), dict):
        raise SavedFileError("damaged at groups: it must map each group to a classifier")
    return groups


def _classifier(state: Any) -> Classifier:
    parsed = saved.parse(state)
    classifier = Classifier([label.name for label in parsed.labels])
    saved.restore(classifier, parsed)
    return classifier
