"""The student's classifier, and its labelled rows as that classifier sees them."""

from collections.abc import Callable
from contextlib import suppress
from functools import cached_property

from ...errors import EmbedderError, MissingExtraError, RowError
from ...lms.embedders import Embedder, EmbedderLike, embedder_for
from ...modules.evidence.reading import PROBABILITIES, VOTE, Reading
from ...modules.memory import text_key
from ...tasks.labels import short_list
from ...tasks.schema import Row
from ...tasks.sheets import is_correction
from ...tasks.splits import row_number
from ...tasks.targets import as_cell
from ..search.candidate import Candidate
from ..search.run import Run
from .learning import Learnt, learn
from .suspects import FEWEST_ROWS, doubts_about

_BY_CHANCE, _MUCH_LESS = 0.001, 0.6


class Material:
    """
    Attributes:
        place: Where the classifier stands among the student's predictors.
        rows: Those that it can read, by index.
        has_fixed_meanings: False if rows have options, since a letter then means something else in every row.
        suspects: Those that `name_suspects` found.
        embedder: None if none was wanted, none is of use, or it cannot be had.
    """

    def __init__(self, run: Run, embedder: EmbedderLike) -> None:
        self._run, student = run, run.setup.student
        ((self.place, self.classifier),) = student.classifiers.items()
        self.rows: dict[int, Row] = {}
        for row in range(len(student.rows)):
            with suppress(RowError):
                self.rows[row] = self.classifier.codebook.inputs.read(student.classifier_inputs(row))
        self.suspects: set[int] = set()
        self.has_fixed_meanings = all(row.options is None for row in self.rows.values())
        self.embedder = loaded(embedder, run.warn) if self.has_fixed_meanings else None

    @cached_property
    def learnt(self) -> dict[str, Learnt]:
        run, texts = self._run, {row: each.text for row, each in self.rows.items()}
        if not self.has_fixed_meanings or not texts:
            return {}
        scored = [row for row in sorted(run.board.rows) if row in texts]
        return learn(self.embedder, texts, run.board.gold, scored, self.classifier.codebook, run.ledger)

    @cached_property
    def corrections(self) -> set[int]:
        """Rows that were labelled because the model gets them wrong. They teach the embedder and the n-grams, and may
        be examples. A head that was fitted to them would learn to distrust the model."""
        rows = self._run.setup.student.rows
        return {row for row in self.rows if is_correction(rows[row])} | self._unmarked_corrections()

    def _unmarked_corrections(self) -> set[int]:
        """The rows that are new since the last compile, if they are far harder than the rest.

        They could also be how the traffic has changed, so they stay where a precision has to be vouched for.
        """
        from scipy.stats import binom

        run, memory = self._run, self.classifier.memory
        if not (memory and memory.answers) or memory.rows > len(memory.labelled) or self.classifier.precision:
            return set()
        new = {row for row, each in self.rows.items() if text_key(each) not in memory.labelled}
        rightness: dict[bool, list[bool]] = {True: [], False: []}
        for row in run.board.answered(run.seed, run.board.rows):
            rightness[row in new].append(run.board.is_right(run.seed, row))
        fresh, earlier = rightness[True], rightness[False]
        if not 0 < len(fresh) <= 2 * len(earlier):
            return set()
        usual = sum(earlier) / (len(earlier) + 1)
        if sum(fresh) > _MUCH_LESS * usual * len(fresh) or binom.cdf(sum(fresh), len(fresh), usual) > _BY_CHANCE:
            return set()
        run.note(
            "corrections", f"the {len(new)} new rows are far harder than the rest, so the head is not fitted to them"
        )
        return new

    def name_suspects(self) -> None:
        """Find the rows whose label is probably wrong, and warn of them. A correction is trusted."""
        run, rows, gold = self._run, self._run.setup.student.rows, self._run.board.gold
        doubts = doubts_about(self.classifier.codebook, gold, self.learnt, self.readings(run.seed)[1])
        serious = [row for row, each in doubts.items() if each.is_serious and row not in self.corrections]
        named = [
            f"row {row_number(rows[row], row)} ({as_cell(gold[row])}; likelier {as_cell(doubts[row].likelier)})"
            for row in sorted(serious, key=lambda row: -doubts[row].wrong)
        ]
        if named:
            run.warn(f"probably mislabelled, and not shown as examples: {short_list(named)}. See `audit`.")
        self.suspects = set(serious)

    def readings(self, candidate: Candidate) -> tuple[str, dict[int, Reading]]:
        """What a head can read of the model, and the rows that have it."""
        board, readings = self._run.board, {}
        for row in sorted(board.answered(candidate, board.rows)):
            answer = board.answers[candidate][row]
            if answer.label is not None and row in self.rows and row not in self.corrections:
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
        warn(f"going on without an embedder: {error}")
        return None
