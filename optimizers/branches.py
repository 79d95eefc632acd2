"""An instruction as a trunk with branches, which AMPO changes by one edit at a time."""

import re
from dataclasses import dataclass, replace

_HEADING = "\n\nCases to watch for:"
_BULLET = "\n- "
_NUMBERED = re.compile(r"\W*branch (\d+)\W*", re.IGNORECASE)
_LEAD = re.compile(r"\A(?:[\s\-*#\"]|\d+[.)]|(?:new|add|added)(?: a)?(?: branch)?\W*:)*", re.IGNORECASE)


@dataclass(frozen=True)
class Branched:
    trunk: str
    branches: tuple[str, ...] = ()

    @classmethod
    def read(cls, instruction: str) -> "Branched":
        """The inverse of `str`, so that a later compile goes on with the same branches."""
        trunk, _, listed = instruction.partition(_HEADING + _BULLET)
        return cls(trunk, tuple(listed.split(_BULLET)) if listed else ())

    @property
    def numbered(self) -> str:
        return "\n".join(f"Branch {number}: {branch}" for number, branch in enumerate(self.branches, 1))

    def edited(self, reply: str, *, may_add: bool, may_deepen: bool) -> "Branched":
        """A reply that begins with a branch's number deepens that branch. Any other is a new branch or, where none
        may be added, more detail for the trunk."""
        line = next((line for line in reply.splitlines() if not line.rstrip(" *").endswith(":") and line.strip()), "")
        numbered = _NUMBERED.match(line)
        text = " ".join(_LEAD.sub("", line[numbered.end() if numbered else 0 :]).replace("**", "").split())
        if not text:
            return self
        if may_deepen and numbered and 0 <= (place := int(numbered[1]) - 1) < len(self.branches):
            return replace(self, branches=(*self.branches[:place], text, *self.branches[place + 1 :]))
        if may_add:
            return replace(self, branches=(*self.branches, text))
        return replace(self, trunk=f"{self.trunk} {text}")

    def __str__(self) -> str:
        return _BULLET.join([self.trunk + _HEADING, *self.branches]) if self.branches else self.trunk
