"""The student's classifier, and its labelled rows as that classifier sees them."""

from collections.abc import Callable
from contextlib import suppress
from functools import cached_property

from ...errors import EmbedderError, MissingExtraError, RowError
from ...lms.embedders import Embedder, EmbedderLike, embedder_for
from ...modules.evidence.reading import PROBABILITIES, VOTE, Reading
from ...tasks.schema import Row
from ..search.candidate import Candidate
from ..search.run import Run
from .learning import Learnt, learn

FEWEST_ROWS = 10


class Material:
    """
    Attributes:
        place: Where the classifier stands among the student's predictors.
        rows: Those that it can read, by index.
        has_fixed_meanings: False if rows have options, since a letter then means something else in every row.
        embedder: None if none was wanted, none is of use, or it cannot be had.
    """

    def __init__(self, run: Run, embedder: EmbedderLike) -> None:
        self._run, student = run, run.setup.student
        ((self.place, self.classifier),) = student.classifiers.items()
        self.rows: dict[int, Row] = {}
        for row in range(len(student.rows)):
            with suppress(RowError):
                self.rows[row] = self.classifier.codebook.inputs.read(student.classifier_inputs(row))
        self.has_fixed_meanings = all(row.options is None for row in self.rows.values())
        self.embedder = loaded(embedder, run.warn) if self.has_fixed_meanings else None

    @cached_property
    def learnt(self) -> dict[str, Learnt]:
        run, texts = self._run, {row: each.text for row, each in self.rows.items()}
        if not self.has_fixed_meanings or not texts:
            return {}
        scored = [row for row in sorted(run.board.rows) if row in texts]
        return learn(self.embedder, texts, run.board.gold, scored, self.classifier.codebook, run.ledger)

    def readings(self, candidate: Candidate) -> tuple[str, dict[int, Reading]]:
        """What a head can read of the model, and the rows that have it."""
        board, readings = self._run.board, {}
        for row in sorted(board.answered(candidate, board.rows)):
            answer = board.answers[candidate][row]
            if answer.label is not None and row in self.rows:
                readings[row] = Reading("", answer.label, None, answer.prediction.get("probabilities"))
        with_probabilities = {row: reading for row, reading in readings.items() if reading.probabilities}
        if len(with_probabilities) >= max(FEWEST_ROWS, 0.9 * len(readings)):
            return PROBABILITIES, with_probabilities
        return VOTE, readings


def loaded(given: EmbedderLike, warn: Callable[[str], None]) -> Embedder | None:
    """The embedder, or else a warning."""
    embedder = embedder_for(given)
    try:
        return embedder and embedder.load()
    except (EmbedderError, MissingExtraError) as error:
        warn(f"compiled without an embedder: {error}")
        return None
