"""Tokenising prompts that begin alike, without tokenising their common opening again."""

from bisect import bisect_left
from collections.abc import Callable

_KEPT, _SHORTEST, _LOOK_AHEAD = 16, 200, 3


class Openings:
    """An opening ends where a paragraph does, and is used only if cutting there changed none of a real prompt's tokens.
    It is recognised with the first characters that follow it, since they could."""

    def __init__(self, encode: Callable[[str], list[int]]) -> None:
        self._encode, self._last = encode, ""
        self._known: dict[str, tuple[int, list[int]]] = {}

    def encode(self, text: str) -> list[int]:
        known, last, self._last = self._known, self._last, text
        end = text.rfind("\n\n", 0, max(0, _shared_length(text, last) - _LOOK_AHEAD)) + 2
        if end >= _SHORTEST and text[: end + _LOOK_AHEAD] not in known:
            return self._learn(text, end)
        start, tokens = max((each for opening, each in known.items() if text.startswith(opening)), default=(0, []))
        return tokens + self._encode(text[start:])

    def _learn(self, text: str, end: int) -> list[int]:
        whole, rest = self._encode(text), self._encode(text[end:])
        found = (end, whole[: -len(rest)]) if whole[-len(rest) :] == rest else (0, [])
        # A new dictionary, since other threads may be reading the old one.
        self._known = dict([*self._known.items(), (text[: end + _LOOK_AHEAD], found)][-_KEPT:])
        return whole


def _shared_length(one: str, other: str) -> int:
    return bisect_left(range(len(one)), True, key=lambda last: not other.startswith(one[: last + 1]))
