"""The classifier that is being distilled: asking it about rows, each once, within the budget."""

from bisect import bisect_left
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import dspy

from ...fitting.arrays import Codes, Floats
from ...fitting.links import indicators, link_for
from ...lms.cost import Tally
from ...lms.ledger import Ledger
from ...lms.meter import metered
from ...modules.classifier import Classifier
from ...modules.decision.cascade import Remembered, row_key
from ...modules.evidence.reading import Reading
from ...modules.loop import answer_rows
from ...modules.predictions import answer_of, failure_of
from ...modules.programs import on_ledger
from ...modules.token_use import question_bytes
from ...tasks.schema import Row
from ..search.allowance import Allowance

_LEAST_CHANCE_KEPT = 0.005
_SOFTNESS = 0.5
"""The part of a target that is the teacher's probabilities. The rest is its label, which is what has to be matched."""


@dataclass(frozen=True)
class Unlabelled:
    """A row whose text is also a labelled or a held-out row's counts in the sample, as it will in traffic, but does
    not teach."""

    given: Mapping[str, Any]
    row: Row
    is_labelled: bool
    is_held_out: bool

    @property
    def key(self) -> str:
        return row_key(self.row)


class Teacher:
    def __init__(self, classifier: Classifier, ledger: Ledger, allowance: Allowance, threads: int, bar: Any) -> None:
        self._program, self._ledger, self._allowance = on_ledger(classifier, ledger), ledger, allowance
        self._program.cascade = None
        self._threads, self._bar = threads, bar
        self._book, self.link = classifier.codebook, link_for(classifier.codebook.multi_label)
        self._answers: dict[str, Reading] = {}
        self._needs_review: dict[str, bool] = {}
        self.bills: list[Tally] = []
        self.sizes: list[int] = []
        self.failures: dict[str, str] = {}
        if shortcut := classifier.stages(self._program.lm.model).shortcut:
            for key, each in shortcut.cascade.remembered.items():
                self._answers[key], self._needs_review[key] = shortcut.cascade.recalled(each), each.needs_review

    def ask(self, rows: Sequence[Unlabelled]) -> list[Unlabelled]:
        """The rows that it answered."""
        new = {each.key: each for each in rows if each.key not in self._answers and each.key not in self.failures}
        bills: dict[str, list[Tally]] = {}

        def ask(each: Unlabelled) -> dspy.Prediction:
            with metered() as bills[each.key]:
                return self._program(**each.given)

        for each, prediction in answer_rows(ask, new.values(), self._ledger, self._threads):
            self._bar.update()
            if error := failure_of(prediction):
                self.failures[each.key] = error
                continue
            self._answers[each.key] = Reading(
                "", answer_of(prediction), prediction.confidence, prediction.probabilities
            )
            self._needs_review[each.key] = bool(prediction.needs_review)
            self.bills.append(Tally.sum(bills[each.key]))
            self.sizes.append(question_bytes(self._program.current_prompt(), each.given))
        return [each for each in rows if each.key in self._answers]

    def affordable(self, most: int, guess: Tally) -> int:
        """How many more rows, up to `most`, the budget has room for. `guess` is one row's cost until that is known."""
        total, count = (Tally.sum(self.bills), len(self.bills)) if self.bills else (guess, 1)
        return bisect_left(range(1, most + 1), True, key=lambda n: not self._allowance.affords(total.times(n / count)))

    def has_label(self, row: Unlabelled) -> bool:
        return row.key in self._answers and self._answers[row.key].label is not None

    def labels(self, rows: Sequence[Unlabelled]) -> Codes:
        return self.link.codes([self._answers[each.key].label for each in rows], self._book.labels)

    def votes(self, rows: Sequence[Unlabelled]) -> Floats:
        return indicators([self._answers[each.key].label for each in rows], self._book.labels).astype(float)

    def probabilities(self, rows: Sequence[Unlabelled]) -> Floats:
        """Where it gives none, all is on its label."""
        table = self.votes(rows)
        for place, each in enumerate(rows):
            if chances := self._answers[each.key].probabilities:
                table[place] = [chances.get(label, 0.0) for label in self._book.labels]
        return table

    def targets(self, rows: Sequence[Unlabelled]) -> Floats:
        """What a student learns from rows that have a label."""
        # Among several labels, one that is chosen at a low probability would come out near even odds.
        softness = 0 if self._book.multi_label else _SOFTNESS
        return softness * self.probabilities(rows) + (1 - softness) * self.votes(rows)

    @property
    def remembered(self) -> dict[str, Remembered]:
        return {
            key: Remembered(answer.label, answer.confidence, self._needs_review[key], self._chances_kept(answer))
            for key, answer in sorted(self._answers.items())
            if answer.label is not None
        }

    def _chances_kept(self, answer: Reading) -> dict[str, float] | None:
        if not self._book.multi_label or not answer.probabilities:
            return None
        return {
            label: round(chance, 3) for label, chance in answer.probabilities.items() if chance >= _LEAST_CHANCE_KEPT
        }
