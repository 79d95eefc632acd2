"""An instruction as a trunk with branches, which AMPO changes by one edit at a time."""

import re
from dataclasses import dataclass, replace

from ..tasks.schema import quote

_HEADING = "\n\nCases to watch for:"
_BULLET = "\n- "
_LEAD = re.compile(r"\A(?:[\s\-*#]|\d+[.)]|(?:new|add|added)(?: a)?(?: branch)?\W*:)*", re.IGNORECASE)


@dataclass(frozen=True)
class Branched:
    trunk: str
    branches: tuple[str, ...] = ()

    @classmethod
    def read(cls, instruction: str) -> "Branched":
        """The inverse of `str`, so that a later compile goes on with the same branches."""
        trunk, _, listed = instruction.partition(_HEADING + _BULLET)
        return cls(trunk, tuple(listed.split(_BULLET)) if listed else ())

    def place_of(self, label: str) -> int | None:
        """Of the branch that leads to this label."""
        return next((place for place, branch in enumerate(self.branches) if quote(label) in branch), None)

    def with_branch(self, text: str, place: int | None) -> "Branched":
        """In place of the one at `place`, or else as a new one."""
        place = len(self.branches) if place is None else place
        return replace(self, branches=(*self.branches[:place], text, *self.branches[place + 1 :]))

    def with_detail(self, text: str) -> "Branched":
        return replace(self, trunk=f"{self.trunk} {text}")

    def __str__(self) -> str:
        return _BULLET.join([self.trunk + _HEADING, *self.branches]) if self.branches else self.trunk


def branch_in(reply: str) -> str:
    """The first line that says anything, without a bullet or a heading."""
    line = next((line for line in reply.splitlines() if line.strip() and not line.rstrip(" *").endswith(":")), "")
    return " ".join(_LEAD.sub("", line).replace("**", "").split())
