"""The public face of a job's account."""

import dspy

from .books import Books
from .tracked import TrackedLM


class Ledger(Books):
    """Counts every call made through `track(lm)`, from any thread or task, and holds them to a budget.

    Args:
        budget: The caps; none by default.
        journal: Where replies and spending are kept; memory by default.
        share_cache: Whether to use DSPy's cache, for models that have it switched on.
        keep_replies: Whether a repeated request is answered from the journal.
    """

    def track(self, lm: dspy.BaseLM) -> TrackedLM:
        """An LM that answers as `lm` does, on this ledger. Its copies stay on the ledger too."""
        self.budget.check_priced(lm)
        return TrackedLM(lm, self)
