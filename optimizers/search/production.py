"""What a candidate will cost in production."""

from collections.abc import Iterable, Sequence

from ...lms.cost import Tally
from ...lms.embedders import Embedder
from ...modules.classifier import Classifier
from ...modules.token_use import TokenUse, question_bytes
from .candidate import Candidate
from .report import RowBill
from .run import Run

_MEASURED_ROWS = 300


def bill_of(answers: Sequence[Tally]) -> RowBill:
    """Dollars a token are those of the later half, by when a provider's cache is as warm as it is in production."""
    tokens, later = Tally.sum(answers).tokens / len(answers), Tally.sum(answers[len(answers) // 2 :])
    return RowBill(tokens, None if later.usd is None else 1000 * tokens * later.usd / max(later.tokens, 1))


def embedding_bill(embedders: Iterable[Embedder], row_bytes: float) -> RowBill:
    return bill_of([Tally.sum(each.bill(row_bytes) for each in embedders)])


def row_bill(run: Run, candidate: Candidate) -> RowBill | None:
    """From what its answers cost, at the models' own prices; None if it has given none."""
    answers = [answer.bill for answer in run.board.answers[candidate].values()]
    if not answers:
        return None
    asking = bill_of(answers)
    embedding = embedding_bill(run.setup.student.embedders(candidate.states), run.setup.sizes.row_bytes)
    if asking.usd_per_1000 is None or embedding.usd_per_1000 is None:
        return RowBill(asking.tokens + embedding.tokens, None)
    return RowBill(asking.tokens + embedding.tokens, asking.usd_per_1000 + embedding.usd_per_1000)


def token_use(run: Run, compiled: Classifier) -> TokenUse | None:
    """Of the run's result, which is the student itself."""
    answers, student = run.board.answers[run.best], run.setup.student
    if not answers:
        return None
    prompt, rows = compiled.current_prompt(), list(answers)[-_MEASURED_ROWS:]
    sizes = [question_bytes(prompt, student.rows[row], is_blind=True) for row in rows]
    return TokenUse.measured(compiled.compiled_for or "", prompt, sizes, [answers[row].bill for row in rows])
