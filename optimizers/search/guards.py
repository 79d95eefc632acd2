"""Checks that keep a proposed instruction short, and free of training text."""

from collections import defaultdict
from collections.abc import Iterable

from ...tasks.labels import fold

_STRETCH, _STRIDE, _SHORTEST = 40, 8, 20


def default_length_limit(seed_chars: int, labels: int) -> int:
    """Room for the seed, some advice and a short definition of each label."""
    return seed_chars + min(1200 + 100 * labels, 12_000)


class CopyGuard:
    """Finds 48 characters in a row from any training text, or the whole of a text of 20 or more.

    Stretches that also occur in `allowed`, such as the seed prompt and the labels, do not count.
    """

    def __init__(self, texts: Iterable[str], allowed: str) -> None:
        self._allowed = fold(allowed)
        self._stretches = defaultdict(set)
        for text in (fold(text).rstrip(" ?.!") for text in texts):
            if len(text) >= _SHORTEST:
                for start in range(0, max(len(text) - _STRETCH, 0) + 1, _STRIDE):
                    self._stretches[text[start : start + _SHORTEST]].add(text[start : start + _STRETCH])

    def copies(self, instruction: str) -> bool:
        text = fold(instruction)
        return any(
            text.startswith(stretch, start) and stretch not in self._allowed
            for start in range(len(text))
            for stretch in self._stretches.get(text[start : start + _SHORTEST], ())
        )
