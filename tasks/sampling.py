"""A random sample of any number of items, in bounded memory."""

import random
from typing import Generic, TypeVar

Item = TypeVar("Item")


class Reservoir(Generic[Item]):
    def __init__(self, size: int, rng: random.Random) -> None:
        self._size, self._rng, self._seen = size, rng, 0
        self._kept: list[Item] = []

    def offer(self, item: Item) -> None:
        self._seen += 1
        if len(self._kept) < self._size:
            self._kept.append(item)
        elif (place := self._rng.randrange(self._seen)) < self._size:
            self._kept[place] = item

    def shuffled(self) -> list[Item]:
        self._rng.shuffle(self._kept)
        return self._kept
