"""What a candidate will cost in production."""

from ...lms.cost import Tally
from .candidate import Candidate
from .report import RowBill
from .run import Run


def row_bill(run: Run, candidate: Candidate) -> RowBill | None:
    """From what its answers cost, at the model's own prices; None if it has given none.

    Dollars are those of the later half of its answers, by when a provider's cache is as warm as it is in production.
    """
    bills = [answer.bill for answer in run.board.answers[candidate].values()]
    if not bills:
        return None
    every, later = Tally.sum(bills), Tally.sum(bills[len(bills) // 2 :])
    embedders = run.setup.student.embedders(candidate.states)
    embedding = Tally.sum(each.bill(run.setup.sizes.row_bytes) for each in embedders)
    tokens = every.tokens / len(bills) + embedding.tokens
    if later.usd is None or embedding.usd is None:
        return RowBill(tokens, None)
    # The later rows may happen to be longer or shorter than the rest.
    usd_a_token = later.usd / max(later.tokens, 1)
    return RowBill(tokens, 1000 * (usd_a_token * every.tokens / len(bills) + embedding.usd))
