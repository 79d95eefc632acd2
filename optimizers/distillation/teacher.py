"""The classifier that is being distilled: asking it about rows, each once, within the budget."""

from bisect import bisect_left
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import dspy
import numpy as np

from ...fitting.arrays import Codes, Floats
from ...lms.cost import Tally
from ...lms.ledger import Ledger
from ...lms.meter import metered
from ...modules.classifier import Classifier
from ...modules.decision.cascade import Remembered, row_key
from ...modules.loop import answer_rows
from ...modules.predictions import failure_of
from ...modules.programs import on_ledger
from ...modules.token_use import question_bytes
from ...tasks.schema import Row
from ..search.allowance import Allowance

NO_LABEL = -1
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
        self._codes = {label: code for code, label in enumerate(classifier.labels)}
        self._answers: dict[str, dspy.Prediction] = {}
        self.bills: list[Tally] = []
        self.sizes: list[int] = []
        self.failures: dict[str, str] = {}
        if shortcut := classifier.stages(self._program.lm.model).shortcut:
            for key, each in shortcut.cascade.remembered.items():
                probabilities = shortcut.cascade.recalled(each).probabilities
                self._answers[key] = dspy.Prediction(**each._asdict(), probabilities=probabilities)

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
            self._answers[each.key] = prediction
            self.bills.append(Tally.sum(bills[each.key]))
            self.sizes.append(question_bytes(self._program.current_prompt(), each.given))
        return [each for each in rows if each.key in self._answers]

    def affordable(self, most: int, guess: Tally) -> int:
        """How many more rows, up to `most`, the budget has room for. `guess` is one row's cost until that is known."""
        total, count = (Tally.sum(self.bills), len(self.bills)) if self.bills else (guess, 1)
        return bisect_left(range(1, most + 1), True, key=lambda n: not self._allowance.affords(total.times(n / count)))

    def labels(self, rows: Sequence[Unlabelled]) -> Codes:
        return np.array([self._codes.get(self._answers[each.key].label, NO_LABEL) for each in rows], dtype=int)

    def probabilities(self, rows: Sequence[Unlabelled]) -> Floats:
        """Where it gives none, all is on its label."""
        tables = [self._answers[each.key].probabilities or {self._answers[each.key].label: 1.0} for each in rows]
        return np.array([[table.get(label, 0.0) for label in self._codes] for table in tables])

    def targets(self, rows: Sequence[Unlabelled]) -> Floats:
        """What a student learns from rows that have a label."""
        targets = _SOFTNESS * self.probabilities(rows)
        targets[np.arange(len(rows)), self.labels(rows)] += 1 - _SOFTNESS
        return targets

    @property
    def remembered(self) -> dict[str, Remembered]:
        answers = sorted(self._answers.items())
        return {key: Remembered(a.label, a.confidence, bool(a.needs_review)) for key, a in answers if a.label}
