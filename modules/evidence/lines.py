"""An answer as one short line, for a saved file that holds thousands. Saved files depend on this form."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from ...tasks.targets import Target, label_set


def to_line(labels: Sequence[str], target: Target | None, chances: Mapping[str, float] | None, *more: Any) -> str:
    """JSON, with each label as its place in the list and each chance to four digits."""
    answer: Any = None
    if target is not None:
        answer = labels.index(target) if isinstance(target, str) else list(map(labels.index, target))
    pairs = None if chances is None else [[labels.index(label), float(f"{p:.4g}")] for label, p in chances.items()]
    return json.dumps([answer, pairs, *more], separators=(",", ":"))


def from_line(labels: Sequence[str], line: str) -> list[Any]:
    """The target, the chances and the rest."""
    answer, pairs, *more = json.loads(line)
    if answer is not None:
        answer = labels[answer] if isinstance(answer, int) else label_set(labels[place] for place in answer)
    return [answer, None if pairs is None else {labels[place]: chance for place, chance in pairs}, *more]
