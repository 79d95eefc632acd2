"""What has happened in a compile so far."""

from dataclasses import dataclass, field
from typing import Any

from .candidate import Candidate


@dataclass
class Record:
    """A `Run` writes it, and the report is made from it.

    Attributes:
        candidates: The first is the seed.
        chosen: Set if the method picks its result itself. Otherwise the best score wins.
        target: The place of the predictor that this round changes.
    """

    candidates: list[Candidate]
    chosen: Candidate | None = None
    round: int = 0
    target: int = 0
    stop_reason: str = "done"
    notes: list[dict[str, Any]] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    def note(self, kind: str, text: str, candidate: Candidate | None = None) -> None:
        self.notes.append({"round": self.round, "candidate": candidate and candidate.id, "kind": kind, "text": text})
