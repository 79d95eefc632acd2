"""Rebuilding a saved classifier or router from its file alone."""

import os
from typing import Any

import dspy

from ..lms.embedders import EmbedderLike
from ..lms.tracked import require_lm
from .classifier import Classifier
from .router import Router
from .saved import files


def load(
    path: str | os.PathLike[str],
    *,
    lm: dspy.BaseLM | None = None,
    embedder: EmbedderLike = None,
    same_model: bool = False,
) -> Any:
    """The `Classifier` or `Router` saved at `path`. It runs on `lm` or else the configured LM.

    The model named in the file is only compared with that one; it is never called.

    Args:
        embedder: The `dspy.Embedder` that it was compiled with, if it was. Any other embedder is found from the file.
        same_model: Declares that the model in use is the file's, though its name differs.
    """
    with files.reading(path) as state:
        program = from_state(state, embedder)
    if lm is not None:
        program.set_lm(require_lm(lm))
    if same_model:
        program.same_model(require_lm(lm).model)
    return program


def from_state(state: Any, embedder: EmbedderLike = None) -> Classifier | Router:
    if isinstance(state, dict) and state.get("format") == files.ROUTER:
        return Router({name: Classifier.from_state(each, embedder) for name, each in files.groups_in(state).items()})
    return Classifier.from_state(state, embedder)
