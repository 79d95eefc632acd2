"""CodebookSearch: build a codebook step by step, keeping only the steps that pay."""

from collections.abc import Collection
from dataclasses import replace
from typing import Any

import dspy

from ..errors import DataError, check_choice, check_count
from ..lms.cost import Tally
from ..modules.classifier import Classifier
from .calibrate import Calibrate, calibrated
from .codebook import definitions, examples, rules
from .codebook.judge import Judge
from .search.estimate import TYPICAL, Work
from .search.run import Run
from .search.setup import Setup

STEPS = ("framing", "definitions", "rules", "examples", "calibration")
_GLANCE_ROWS = 16
_DEFINITION_BYTES = 90
_PATIENCE = 2


class CodebookSearch(Calibrate):
    """Writes a codebook that a person can read and edit: definitions, tie-break rules and examples, then calibrates.

    Use it first, for any `Classifier`. Under a small budget the examples and the calibration are paid for before the
    rest. Other arguments are those of `Calibrate`.

    Args:
        depth: The most tie-break rules to try. It stops after two in a row that do not pay.
        max_prompt_tokens: Examples are added only while the prompt stays within this, at 4 bytes a token.
        max_demos: The most examples. 0 keeps training text out of the prompt and the saved file.
        steps: Which of "framing", "definitions", "rules", "examples" and "calibration" to run.
    """

    least_work = Work(passes=2)

    def __init__(
        self,
        *,
        depth: int = 5,
        max_prompt_tokens: int = 1500,
        max_demos: int | None = None,
        steps: Collection[str] = STEPS,
        **common: Any,
    ) -> None:
        super().__init__(**common)
        self.depth = check_count("depth", depth, 0)
        self.max_prompt_tokens = check_count("max_prompt_tokens", max_prompt_tokens)
        self.max_demos = None if max_demos is None else check_count("max_demos", max_demos, 0)
        self.steps = sorted(check_choice("steps", step, STEPS) for step in steps)

    def prepare(self, student: dspy.Module) -> dspy.Module:
        if not isinstance(student, Classifier):
            raise DataError("CodebookSearch compiles a Classifier; for other programs use APEOPRO, ProTeGi or AMPO")
        return super().prepare(student)

    def search(self, run: Run) -> None:
        judge, run.chosen = Judge(run), run.seed
        # With options, the letters mean something else in every row, so there is nothing to define or tell apart.
        has_fixed_meanings = run.student.rows[0].get("options") is None
        try:
            if "definitions" in self.steps and has_fixed_meanings:
                self._define(run, judge)
            if "framing" in self.steps:
                self._reframe(run, judge)
            if "rules" in self.steps and has_fixed_meanings:
                self._add_rules(run, judge)
            if "examples" in self.steps:
                self._add_examples(run, judge)
        finally:
            self._finish(run)

    def _finish(self, run: Run) -> None:
        """Calibration costs no calls, so it also ends a run that was cut short. The seed still competes."""
        run.round += 1
        earlier = len(run.warnings)
        for finalist in dict.fromkeys([run.best, run.seed]):
            del run.warnings[earlier:]
            run.chosen = calibrated(run, finalist, self.precision) if "calibration" in self.steps else finalist
            if run.board.ranked([run.seed, run.chosen])[0] is not run.seed:
                return

    def _can_spare(self, run: Run, planned: Tally) -> bool:
        """Whether a step fits and still leaves enough to try the examples."""
        growth = self._example_bytes(run) * ("examples" in self.steps)
        reserve = run.pass_cost(growth) if growth else Tally()
        if not (fits := run.allowance.affords(planned.plus(reserve))):
            run.stop_reason = "budget"
        run.round += fits
        return fits

    def _room(self, run: Run) -> float:
        return max(0.0, self.max_prompt_tokens * TYPICAL - len(run.student.prompt(run.best.parts).encode()))

    def _example_bytes(self, run: Run) -> float:
        sizes = [examples.size_of(run, row) for row in run.train if row not in run.board.failed]
        return min(self._room(run), sum(sizes) * 0.4) if self.max_demos != 0 else 0

    def _define(self, run: Run, judge: Judge) -> None:
        sizes = run.setup.sizes
        shown = sizes.label_bytes + sizes.labels * definitions.ROWS_SHOWN * min(
            sizes.row_bytes, definitions.SHOWN_CHARS
        )
        growth = sizes.labels * _DEFINITION_BYTES
        drafting = sizes.proposal(shown + 500, growth)._replace(calls=1 + sizes.labels // definitions.LABELS_A_CALL)
        if self._can_spare(run, drafting.plus(run.pass_cost(growth))) and (
            drafted := definitions.with_definitions(run, run.best)
        ):
            run.chosen = judge.better(run.best, drafted[0], sureness=0.5, written_from=drafted[1])

    def _reframe(self, run: Run, judge: Judge) -> None:
        book = run.best.parts[0].codebook
        assert book is not None
        rows = run.board.rows[:_GLANCE_ROWS]
        if not self._can_spare(run, run.pass_cost().times(1 + 2 * len(rows) / len(run.board.rows))):
            return
        books = [
            replace(book, framing="system" if book.framing == "user" else "user"),
            replace(book, label_style="number" if book.label_style == "hyphen" else "hyphen"),
        ]
        rivals = [run.variant(run.best, "framing", codebook=each) for each in books]
        run.board.play(rivals, rows)
        leader = max([run.best, *rivals], key=lambda each: judge.glance(each, rows))
        if leader is not run.best:
            run.chosen = judge.better(run.best, leader, sureness=1.5)

    def _add_rules(self, run: Run, judge: Judge) -> None:
        tried: set[frozenset[str]] = set()
        failures = 0
        while len(tried) < self.depth and failures < _PATIENCE:
            pair = rules.costliest_confusion(run, run.best, tried)
            if not pair or not self._can_spare(run, run.setup.sizes.proposal(1200, 200).plus(run.pass_cost(200))):
                return
            tried.add(pair)
            before, run.chosen = run.best, rules.with_rule(run, judge, run.best, pair)
            failures = failures + 1 if run.best is before else 0

    def _add_examples(self, run: Run, judge: Judge) -> None:
        run.round += 1
        room = self._room(run)
        while room > 100 and not run.allowance.affords(run.pass_cost(min(room, self._example_bytes(run)))):
            room, run.stop_reason = room * 0.8, "budget"
        most = len(run.train) if self.max_demos is None else self.max_demos
        if shown := examples.with_examples(run, run.best, room, most):
            run.chosen = judge.better(run.best, shown, sureness=0)

    def work(self, setup: Setup) -> tuple[Work, Work]:
        sizes, share = setup.sizes, len(setup.choosing) / setup.sizes.rows
        passes = 4 + 2 * min(1, _GLANCE_ROWS / len(setup.choosing)) + self.depth
        growth = sizes.labels * _DEFINITION_BYTES * 1.5 + self.max_prompt_tokens * TYPICAL / passes
        listing = 500 + definitions.LABELS_A_CALL * definitions.ROWS_SHOWN * min(sizes.row_bytes + 30, 200)
        return Work(2 * share), Work(passes * share, 2 + sizes.labels / 2 + self.depth, growth, listing, 800)
