"""Choosing for each row the labelled rows most like it, and a shortlist of labels."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from ...fitting.arrays import Codes, Floats, Vectors
from ...lms.embedders import Embedded, Embedder, NGrams
from ...lms.journal import digest
from ...tasks.labels import fold
from ...tasks.schema import Inputs, Row
from ...tasks.targets import Target

_NGRAMS = NGrams()
_UNLIKE = -9.0
"""Below any likeness."""


class Neighbour(NamedTuple):
    """A labelled row that may be shown. Its texts are already cut short."""

    inputs: Mapping[str, Any]
    label: Target


def spoken(label: str) -> str:
    """A label's name as the words that a text might use."""
    return label.replace("_", " ")


class _Space:
    """Cosines to some vectors, taken from their mean."""

    def __init__(self, vectors: Vectors) -> None:
        self._mean = vectors.mean(0)
        centred = vectors - self._mean
        self._columns = np.ascontiguousarray(centred.T / np.maximum(np.linalg.norm(centred, axis=1), 1e-9))
        self._at_mean = self._mean @ self._columns

    def cosines(self, vector: Vectors) -> Floats:
        used = np.flatnonzero(vector)  # few of a text's n-grams are
        products = vector @ self._columns if len(used) == len(vector) else vector[used] @ self._columns[used]
        return np.asarray((products - self._at_mean) / max(np.linalg.norm(vector - self._mean), 1e-9), dtype=float)


@dataclass(frozen=True, eq=False, repr=False)
class Nearest:
    """Likeness is the cosine of character n-grams, plus that of embeddings if there is an embedder.

    Attributes:
        labels: The labels that have neighbours. Only these can be left off a shortlist.
        count: How many neighbours a row is shown.
        shortlist: How many of `labels` a row is offered; None for all, as always with several labels a row.
        clip: The length at which the neighbours' texts were cut.
        vectors: The embeddings of the neighbours, and then of the labels' names.
    """

    inputs: Inputs
    neighbours: tuple[Neighbour, ...]
    labels: tuple[str, ...]
    count: int
    shortlist: int | None
    clip: int
    embedder: Embedder | None = None
    vectors: Vectors | None = field(default=None)

    @cached_property
    def fingerprint(self) -> str:
        embedded = self.embedder and self.vectors is not None and hashlib.sha256(self.vectors.tobytes()).hexdigest()
        pin = self.embedder and self.embedder.pin
        return digest([self.neighbours, self.labels, self.count, self.shortlist, self.clip, pin, embedded])

    @cached_property
    def rows(self) -> list[Row]:
        return [self.inputs.read(neighbour.inputs) for neighbour in self.neighbours]

    @cached_property
    def _places_of_text(self) -> dict[str, list[int]]:
        places: dict[str, list[int]] = {}
        for place, row in enumerate(self.rows):
            places.setdefault(fold(row.text), []).append(place)
        return places

    @cached_property
    def _codes(self) -> Codes:
        """The label of each neighbour, and then of each name."""
        places: dict[Target, int] = {label: place for place, label in enumerate(self.labels)}
        return np.array([*(places[neighbour.label] for neighbour in self.neighbours), *places.values()])

    @cached_property
    def _spaces(self) -> list[tuple[Embedder, _Space]]:
        texts = [*(row.text for row in self.rows), *map(spoken, self.labels)]
        spaces: list[tuple[Embedder, _Space]] = [(_NGRAMS, _Space(_NGRAMS(texts)))]
        if self.embedder and self.vectors is not None:
            spaces.append((self.embedder, _Space(self.vectors)))
        return spaces

    def twins(self, given: Mapping[str, Any]) -> list[int]:
        """The neighbours that are this very row."""
        return self._places_of_text.get(fold(self.inputs.read(self.inputs.kept(given, self.clip)).text), [])

    def likeness(self, embedded: Embedded, place: int, hidden: list[int]) -> Floats:
        """Of one of the embedded texts to each neighbour, and then to each name."""
        likeness = np.sum([space.cosines(embedded.by(embedder)[place]) for embedder, space in self._spaces], axis=0)
        likeness[hidden] = _UNLIKE
        return np.asarray(likeness)

    def ranking(self, likeness: Floats) -> Codes:
        """The places of `labels`, likeliest first: by their mean likeness plus their greatest."""
        is_seen = likeness > _UNLIKE
        codes, likeness = self._codes[is_seen], likeness[is_seen]
        greatest = np.full(len(self.labels), _UNLIKE)
        np.maximum.at(greatest, codes, likeness)
        return np.argsort(-(np.bincount(codes, likeness) / np.bincount(codes) + greatest), kind="stable")

    def choose(self, embedded: Embedded, hidden: list[int]) -> tuple[set[str], list[int]]:
        """For one embedded text: the labels left off its shortlist, and the neighbours to show it, nearest last."""
        likeness = self.likeness(embedded, 0, hidden)
        left_off = np.zeros(0, dtype=int)
        if self.shortlist:
            left_off = self.ranking(likeness)[self.shortlist :]
            likeness = np.where(np.isin(self._codes, left_off), _UNLIKE, likeness)
        own = likeness[: len(self.neighbours)]
        nearest = [place for place in np.argsort(-own, kind="stable")[: self.count].tolist() if own[place] > _UNLIKE]
        return {self.labels[place] for place in left_off.tolist()}, nearest[::-1]

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self

    def __repr__(self) -> str:
        offered = f", and a shortlist of {self.shortlist} labels" if self.shortlist else ""
        return f"the {self.count} nearest of {len(self.neighbours):,} examples{offered}"
