"""What every embedder does."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray

from ..books import Books
from ..cost import Tally

MAX_CHARS = 2000
"""Only this much of the start of a text is embedded."""


class Embedder(ABC):
    """Turns texts into vectors of length 1. A text's vector never depends on the texts beside it.

    Attributes:
        kind: Its tag in a saved file.
        model, revision: What a saved file pins it by.
    """

    kind: ClassVar[str]
    is_paid = False

    def __init__(self, model: str, revision: str | None = None) -> None:
        self.model, self.revision = model, revision

    @property
    def pin(self) -> tuple[str, str, str | None]:
        return self.kind, self.model, self.revision

    def __call__(self, texts: Sequence[str], ledger: Books | None = None) -> NDArray[np.float32]:
        vectors = np.asarray(self._embed([_sendable(text) for text in texts], ledger), dtype=np.float32)
        return np.asarray(vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-9))

    @abstractmethod
    def _embed(self, texts: list[str], ledger: Books | None) -> Any:
        """A vector of any length for each text."""

    def load(self) -> Self:
        """Get ready to embed, or raise EmbedderError."""
        return self

    def bill(self, text_bytes: float) -> Tally:
        """About what one text of this size costs."""
        return Tally()

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self

    def __repr__(self) -> str:
        return self.model


def _sendable(text: str) -> str:
    return text[:MAX_CHARS].encode(errors="replace").decode()
