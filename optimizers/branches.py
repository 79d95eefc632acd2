"""An instruction as a trunk with branches, which AMPO changes by one edit at a time."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

from ..tasks.schema import quote

_HEADING = "\n\nCases to watch for:"
_BULLET = "\n- "
_OTHERWISE = "Otherwise choose among "
_MOST_LISTED = 24
_LEAD = re.compile(r"\A(?:[\s\-*#]|\d+[.)]|(?:new|add|added)(?: a)?(?: branch)?\W*:)*", re.IGNORECASE)


@dataclass(frozen=True)
class Branched:
    trunk: str
    branches: tuple[str, ...] = ()

    @classmethod
    def read(cls, instruction: str) -> "Branched":
        """The inverse of `written`, so that a later compile goes on with the same branches."""
        trunk, _, listed = instruction.partition(_HEADING + _BULLET)
        return cls(trunk, tuple(each for each in listed.split(_BULLET) if each and not each.startswith(_OTHERWISE)))

    def place_of(self, label: str) -> int | None:
        """Of the branch that leads to this label."""
        return next((place for place, branch in enumerate(self.branches) if quote(label) in branch), None)

    def with_branch(self, text: str, place: int | None) -> "Branched":
        """In place of the one at `place`, or else as a new one."""
        place = len(self.branches) if place is None else place
        return replace(self, branches=(*self.branches[:place], text, *self.branches[place + 1 :]))

    def with_detail(self, text: str) -> "Branched":
        return replace(self, trunk=f"{self.trunk} {text}")

    def written(self, labels: Sequence[str]) -> str:
        """It ends with the labels that have no branch. Without that, a small model gives the others to every row."""
        if not self.branches:
            return self.trunk
        rest = [label for label in labels if self.place_of(label) is None]
        otherwise = [f"{_OTHERWISE}{', '.join(rest)}."] if 0 < len(rest) <= _MOST_LISTED else []
        return _BULLET.join([self.trunk + _HEADING, *self.branches, *otherwise])


def branch_in(reply: str, label: str | None) -> str:
    """The first line that says anything, without a bullet or a heading. Its "then" leads to `label`."""
    line = next((line for line in reply.splitlines() if line.strip() and not line.rstrip(" *").endswith(":")), "")
    branch = " ".join(_LEAD.sub("", line).replace("**", "").split())
    condition, then, _ = branch.partition(" then ")
    return f"{condition} then choose {quote(label)}." if then and label and quote(label) not in branch else branch
