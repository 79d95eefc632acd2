"""The fitter for rows with one label, and the one for rows with several."""

from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np

from ...fitting.arrays import Codes, Floats
from ...fitting.head import Head
from ...fitting.links import indicators
from ...fitting.sets import train_set_head
from ...fitting.training import train_head
from ...modules.decision.calibration import Calibration, SetCalibration, evidence_of, set_reading, set_tables
from ...modules.evidence.reading import Reading
from ...tasks.metrics import shares_of
from ...tasks.targets import Target
from ..search.candidate import Candidate
from ..search.run import Run
from .fitter import Fitter
from .material import Material

_RAREST = 1e-4
"""A label's share, against an even one."""


def fitter_for(run: Run, material: Material) -> Fitter:
    return (SetFitter if material.classifier.codebook.multi_label else LabelFitter)(run, material)


class LabelFitter(Fitter):
    kind = Calibration

    def _train(
        self, candidate: Candidate, reads: str, readings: Mapping[int, Reading], tables: Mapping[str, Floats]
    ) -> tuple[Head, list[Reading]]:
        board, rows = self._run.board, list(readings)
        options, given = [self._material.rows[row].options for row in rows], board.answers[candidate]
        evidence = evidence_of(reads, self._labels, list(readings.values()), tables, options)

        def score(codes: Codes) -> float:
            labels = (self._labels[code] for code in codes)
            moved = {row: self._answer(row, given[row], label=label) for row, label in zip(rows, labels, strict=True)}
            return board.score_of({**given, **moved})

        floor = board.score(self._run.seed) or 0
        trained = train_head(evidence, self._traffic_of(rows)[0], self._log_shares(), score, floor)
        decided = [
            Reading("", self._labels[code], chances[code], dict(zip(self._labels, chances, strict=True)))
            for code, chances in zip(trained.labels, trained.probabilities.tolist(), strict=True)
        ]
        return trained.head, decided

    def _traffic_of(self, rows: Sequence[int]) -> tuple[Codes, Floats | None]:
        codes: dict[Target, int] = {label: code for code, label in enumerate(self._labels)}
        return np.array([codes[self._run.board.gold[row]] for row in rows], dtype=int), self._traffic()

    def _traffic(self) -> Floats | None:
        """Each label's share, if the user gave them."""
        given = self._run.board.metric.label_shares
        return None if given is None else shares_of(self._labels, given) / shares_of(self._labels, given).sum()

    def _log_shares(self) -> Floats:
        """Those of traffic, or else of all the fair rows. A label that has none counts as an average one."""
        gold = self._run.board.gold
        counts = Counter(gold[row] for row in self._fair(range(len(gold))))
        shares = self._traffic()
        if shares is None:
            shares = np.array([counts[label] for label in self._labels], dtype=float)
        is_known = np.array([counts[label] > 0 for label in self._labels]) | (shares > 0)
        if not is_known.any():
            return np.zeros(len(shares))
        return np.where(is_known, np.log(np.maximum(shares / shares[is_known].mean(), _RAREST)), 0.0)

    def _lacking_rows(self, rows: Sequence[int]) -> list[str]:
        """Rows that belong to the catch-all are meant to go to it, and so to review."""
        if self._traffic() is not None or not self._material.has_fixed_meanings:
            return []
        present = {self._material.classifier.codebook.catch_all, *(self._run.board.gold[row] for row in rows)}
        return [label for label in self._labels if label not in present]


class SetFitter(Fitter):
    kind = SetCalibration

    def _train(
        self, candidate: Candidate, reads: str, readings: Mapping[int, Reading], tables: Mapping[str, Floats]
    ) -> tuple[Head, list[Reading]]:
        gold = indicators([self._run.board.gold[row] for row in readings], self._labels)
        head, chosen, chances = train_set_head(set_tables(reads, self._labels, list(readings.values()), tables), gold)
        return head, [set_reading(self._labels, *row) for row in zip(chosen, chances, strict=True)]

    def _traffic_of(self, rows: Sequence[int]) -> tuple[Codes, Floats | None]:
        """The rows are taken for a sample of the traffic."""
        return np.zeros(len(rows), dtype=int), np.ones(1)
