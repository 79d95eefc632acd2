"""Texts to vectors. Each kind is one file, with a tag that a saved file knows it by."""

import os
from typing import TypeAlias

import dspy

from ...errors import DataError, EmbedderError
from .base import Embedder
from .embedded import Embedded
from .hosted import DspyEmbedder
from .hub import DEFAULT_MODEL, OnnxEmbedder, SentenceEmbedder
from .ngrams import NGrams

__all__ = ["DEFAULT_MODEL", "Embedded", "Embedder", "EmbedderLike", "NGrams", "embedder_for", "pinned"]

EmbedderLike: TypeAlias = str | os.PathLike[str] | dspy.Embedder | Embedder | None


def embedder_for(given: EmbedderLike) -> Embedder | None:
    """The embedder that a user named. It is not loaded yet."""
    if given is None or isinstance(given, Embedder):
        return given
    if isinstance(given, dspy.Embedder):
        return DspyEmbedder(given)
    if not isinstance(given, str | os.PathLike):
        raise DataError(f"embedder must be a model's name, a dspy.Embedder or None; got {given!r}")
    return OnnxEmbedder() if given == DEFAULT_MODEL else SentenceEmbedder(os.fspath(given))


def pinned(kind: str, model: str, revision: str | None, given: EmbedderLike = None) -> Embedder:
    """The embedder that a saved file names, loaded. A hosted one is never built from a file, so it must be `given`."""
    if kind == NGrams.kind:
        return NGrams(int(model))
    offered = embedder_for(given)
    # A file may use a dspy.Embedder in one section and a model from the hub in another.
    if offered and offered.model != model and (offered.kind == DspyEmbedder.kind) == (kind == DspyEmbedder.kind):
        raise EmbedderError(f"this classifier was compiled with the embedder {model}, not {offered.model}")
    if kind != DspyEmbedder.kind:
        return {each.kind: each for each in (OnnxEmbedder, SentenceEmbedder)}[kind](model, revision).load()
    offered = offered or embedder_for(dspy.settings.get("embedder"))
    if not isinstance(offered, DspyEmbedder) or offered.model != model:
        raise EmbedderError(
            f"this classifier was compiled with the dspy.Embedder {model}. Give it again, with load(..., embedder=), "
            "dspy.configure(embedder=) or --embedder."
        )
    return offered
