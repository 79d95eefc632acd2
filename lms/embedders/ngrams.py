"""Hashed character n-grams, which need no download and serve any language. Saved files depend on these hashes."""

import re
import unicodedata
import zlib

import numpy as np
from numpy.typing import NDArray

from ..books import Books
from .base import Embedder

_LONGEST = 4
_OPENING_WEIGHT = 0.3
"""Of each of the first word and the first two words, which often say what kind of request a text is."""
_STEP, _SPREAD, _HIGH_BITS = np.uint64(1_000_003), np.uint64(0x9E3779B97F4A7C15), np.uint64(40)
_FIRST_WORDS = re.compile(r"(\w+)\W*(\w*)")
_MOST_LABELS_AT_FULL_WIDTH = 500


class NGrams(Embedder):
    """Runs of 2 to 4 characters, counted in `width` buckets."""

    kind = "ngrams"

    def __init__(self, width: int = 4096) -> None:
        super().__init__(str(width))
        self._width = width

    @classmethod
    def for_labels(cls, count: int) -> "NGrams":
        """A saved file has a weight for each bucket and label, so very many labels get fewer buckets."""
        return cls() if count <= _MOST_LABELS_AT_FULL_WIDTH else cls(1024)

    def _embed(self, texts: list[str], ledger: Books | None) -> list[NDArray[np.float32]]:
        return [self._vector(unicodedata.normalize("NFKC", text).casefold()) for text in texts]

    def _vector(self, text: str) -> NDArray[np.float32]:
        padded = f"\x02 {' '.join(text.split())} "
        characters = np.frombuffer(padded.encode("utf-32-le"), "<u4").astype(np.uint64)
        hashes = [characters]
        for length in range(2, _LONGEST + 1):
            hashes.append(hashes[-1][:-1] * _STEP + characters[length - 1 :])
        buckets = (np.concatenate(hashes[1:]) * _SPREAD >> _HIGH_BITS).astype(np.intp) % self._width
        vector = np.log1p(np.bincount(buckets, minlength=self._width).astype(np.float32))
        vector /= np.sqrt(vector @ vector)
        if words := _FIRST_WORDS.search(text):
            for opening in (words[1], f"{words[1]} {words[2]}"):
                vector[zlib.crc32(opening.encode()) % self._width] += _OPENING_WEIGHT
        return np.asarray(vector)

    def __repr__(self) -> str:
        return "character n-grams"
