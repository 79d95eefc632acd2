"""Some texts' vectors, made once for all the stages that need them."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..books import Books
from .base import Embedder


class Embedded:
    def __init__(self, texts: Sequence[str], ledger: Books | None = None) -> None:
        self._texts, self._ledger = texts, ledger
        self._vectors: dict[Any, NDArray[np.float32]] = {}

    def by(self, embedder: Embedder) -> NDArray[np.float32]:
        if embedder.pin not in self._vectors:
            self._vectors[embedder.pin] = embedder(self._texts, self._ledger)
        return self._vectors[embedder.pin]
