"""The one formula that turns evidence into a label and probabilities, for fitting and for serving."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from .arrays import Codes, Flags, Floats, log_softmax

MODEL = "model"
"""The name of the model's own table: its log-probabilities, or 1 for its vote and 0 for the rest."""


@dataclass(frozen=True)
class Evidence:
    """What is known of some rows. Each table has a row for each of them, and a column for each label.

    Attributes:
        votes: The label that the model wrote.
        allowed: The labels that each row may get; None for all.
    """

    tables: Mapping[str, Floats]
    votes: Codes
    allowed: Flags | None = None

    def take(self, rows: Flags) -> "Evidence":
        tables = {name: table[rows] for name, table in self.tables.items()}
        return Evidence(tables, self.votes[rows], None if self.allowed is None else self.allowed[rows])


@dataclass(frozen=True, eq=False)
class Head:
    """A label's score is a weighted sum of the tables, plus an offset, plus a mix of the model's table.

    Scores treat all labels as equally common. `shares` are added for the probabilities, and to settle rows on which
    the model and the scores disagree. They never overturn a label on which both agree, or a rare one would be lost.

    Attributes:
        shares: The logarithm of how common each label is, against an even share.
        protected: The labels for which the model's vote always stands.
        unlearnt: The labels that had no rows. They are protected too.
        mix: How much each of the model's columns (down) adds to each label's score (across).
    """

    weights: Mapping[str, float]
    offsets: Floats
    shares: Floats
    protected: Flags
    unlearnt: Flags
    mix: Floats | None = field(default=None, repr=False)

    def scores(self, evidence: Evidence) -> Floats:
        scores = self.offsets + sum(weight * evidence.tables[name] for name, weight in self.weights.items())
        if self.mix is not None:
            scores += evidence.tables[MODEL] @ self.mix
        return scores if evidence.allowed is None else np.where(evidence.allowed, scores, -np.inf)

    def decide(self, evidence: Evidence) -> tuple[Codes, Floats]:
        """Each row's label, and its probability for every label."""
        scores, votes = self.scores(evidence), evidence.votes
        # Nothing was learnt that could speak against a vote for a label with no rows.
        unopposed = np.flatnonzero(self.unlearnt[votes])
        scores[unopposed, votes[unopposed]] = scores[unopposed].max(1)
        probabilities = np.exp(log_softmax(scores + self.shares))
        stands = self.protected[votes] | self.unlearnt[votes] | (scores.argmax(1) == votes)
        return np.where(stands, votes, probabilities.argmax(1)), probabilities
