"""Which cache slot holds which token, so that sequences with a common start share its keys and values."""

import numpy as np

ROOT = -1


class PrefixTree:
    """A tree of tokens. Each node owns one slot; the least recently used branches are dropped for room."""

    def __init__(self, capacity: int) -> None:
        self._children: dict[tuple[int, int], int] = {}
        self._edges: dict[int, tuple[int, int]] = {}
        self._used = np.zeros(capacity, dtype=np.int64)
        self._free = list(range(capacity - 1, -1, -1))
        self._clock = 0

    @property
    def capacity(self) -> int:
        return len(self._used)

    def make_room(self, needed: int, live: list[list[int]]) -> None:
        """Free `needed` slots without touching the `live` paths, growing only if those fill the tree."""
        self._clock += 1
        for path in live:
            self._used[path] = self._clock
        if len(self._free) < needed:
            # A parent is used whenever its child is, so a cut by age always takes whole branches.
            cutoff = min(int(np.quantile(self._used, 0.25)), self._clock - 1)
            self._drop_until(cutoff)
        if len(self._free) < needed:
            self._drop_until(self._clock - 1)
        if len(self._free) < needed:
            extra = max(needed, self.capacity // 2)
            self._free += range(self.capacity, self.capacity + extra)
            self._used = np.concatenate([self._used, np.zeros(extra, dtype=np.int64)])

    def clear(self) -> None:
        self._drop_until(self._clock)

    def _drop_until(self, cutoff: int) -> None:
        for slot in [slot for slot in self._edges if self._used[slot] <= cutoff]:
            del self._children[self._edges.pop(slot)]
            self._free.append(slot)

    def step(self, parent: int, token: int) -> tuple[int, bool]:
        """The slot of `token` after `parent`, and whether it is new and so still has to be computed."""
        slot = self._children.get((parent, token))
        is_new = slot is None
        if slot is None:
            slot = self._children[parent, token] = self._free.pop()
            self._edges[slot] = (parent, token)
        self._used[slot] = self._clock
        return slot, is_new
