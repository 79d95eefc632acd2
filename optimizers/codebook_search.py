"""CodebookSearch: build a codebook step by step, keeping only the steps that pay."""

from collections.abc import Collection
from dataclasses import replace
from itertools import chain
from typing import Any

import dspy

from ..errors import DataError, check_choice, check_count
from ..lms.cost import Tally
from ..modules.classifier import Classifier
from ..modules.codebook import Codebook
from .calibrate import Calibrate
from .codebook import definitions, examples, rules
from .codebook.judge import Judge
from .search.candidate import Candidate, Part
from .search.estimate import TYPICAL, Work
from .search.run import Run
from .search.setup import Setup

STEPS = ("examples", "definitions", "framing", "rules", "calibration")
DEFAULT_STEPS = ("examples", "definitions", "calibration")
_GLANCE_ROWS = 16
_DEFINITION_BYTES = 90
_PATIENCE = 2


class CodebookSearch(Calibrate):
    """Writes a codebook that a person can read and edit, with examples and definitions, and then calibrates it.

    Use it first, for any `Classifier`. Steps run in the order of what they usually gain, so a small budget goes to
    the examples and the calibration. Other arguments are those of `Calibrate`.

    Args:
        depth: The most tie-break rules that the step "rules" tries. It stops after two in a row that do not pay.
        max_prompt_tokens: Examples are shown only while the prompt stays within this, at 4 bytes a token.
        max_demos: The most examples. 0 keeps training text out of the prompt and the saved file.
        steps: Which of "examples", "definitions", "framing", "rules" and "calibration" to run. By default examples,
            definitions and calibration; but once it has examples, the task model is not asked for its own
            definitions, which then teach it nothing.
    """

    least_work = Work(passes=2)
    shortest_clip = 120

    def __init__(
        self,
        *,
        depth: int = 5,
        max_prompt_tokens: int = 1500,
        max_demos: int | None = None,
        steps: Collection[str] | None = None,
        **common: Any,
    ) -> None:
        super().__init__(**common)
        self.depth = check_count("depth", depth, 0)
        self.max_prompt_tokens = check_count("max_prompt_tokens", max_prompt_tokens)
        self.max_demos = None if max_demos is None else check_count("max_demos", max_demos, 0)
        self.steps = None if steps is None else sorted(check_choice("steps", step, STEPS) for step in steps)

    @property
    def _steps(self) -> Collection[str]:
        return DEFAULT_STEPS if self.steps is None else self.steps

    def prepare(self, student: dspy.Module) -> dspy.Module:
        if not isinstance(student, Classifier):
            raise DataError("CodebookSearch compiles a Classifier; for other programs use APEOPRO, ProTeGi or AMPO")
        return super().prepare(student)

    def _settings(self) -> dict[str, Any]:
        """Replies are stored by request, so one run folder serves any choice of steps."""
        return {**super()._settings(), "steps": sorted(STEPS)}

    def search(self, run: Run) -> None:
        judge, run.chosen = Judge(run), run.seed
        # With options, the letters mean something else in every row, so there is nothing to define or tell apart.
        has_fixed_meanings = run.student.rows[0].get("options") is None
        try:
            if "examples" in self._steps:
                self._add_examples(run, judge)
            is_own_writer = run.setup.prompt_model.model == run.student.lms[0].model
            is_needless = self.steps is None and is_own_writer and run.best.parts[0].examples
            if "definitions" in self._steps and has_fixed_meanings and not is_needless:
                self._define(run, judge)
            if "framing" in self._steps:
                self._reframe(run, judge)
            if "rules" in self._steps and has_fixed_meanings:
                self._add_rules(run, judge)
        finally:
            self._finish(run)

    def _finish(self, run: Run) -> None:
        """Calibration costs no calls, so it also ends a run that was cut short. The seed still competes."""
        run.round += 1
        earlier = len(run.warnings)
        for finalist in dict.fromkeys([run.best, run.seed]):
            del run.warnings[earlier:]
            run.chosen = self._calibrated(run, finalist) if "calibration" in self._steps else finalist
            if run.board.ranked([run.seed, run.chosen])[0] is not run.seed:
                return

    def _begin_step(self, run: Run, planned: Tally) -> bool:
        if not (fits := run.allowance.affords(planned)):
            run.stop_reason = "budget"
        run.round += fits
        return fits

    def _room(self, run: Run, part: Part) -> float:
        """The bytes by which the prompt may still grow; negative if it is too long."""
        return self.max_prompt_tokens * TYPICAL - len(run.student.prompt([part]).encode())

    def _edited(self, run: Run, origin: str, codebook: Codebook) -> Candidate:
        """The best candidate with another codebook, less the examples that then no longer fit."""
        part = replace(run.best.parts[0], codebook=codebook)
        return run.variant(run.best, origin, **vars(examples.fewer(run, part, -self._room(run, part))))

    def _add_examples(self, run: Run, judge: Judge) -> None:
        run.round += 1
        most = len(run.train) if self.max_demos is None else self.max_demos
        room = self._room(run, run.best.parts[0])
        while (part := examples.choose(run, run.best, room, most, self.shortest_clip)).examples:
            size = examples.size_of(run, *chain(*part.examples), clip=part.clip)
            if run.allowance.affords(run.pass_cost(size)):
                shown = run.variant(run.best, "examples", **vars(part))
                run.chosen = judge.better(run.best, shown, sureness=0)
                return
            room, run.stop_reason = size * 0.8, "budget"

    def _define(self, run: Run, judge: Judge) -> None:
        sizes = run.setup.sizes
        shown = sizes.label_bytes + sizes.labels * definitions.ROWS_SHOWN * min(
            sizes.row_bytes, definitions.SHOWN_CHARS
        )
        growth = sizes.labels * _DEFINITION_BYTES
        drafting = sizes.proposal(shown + 500, growth)._replace(calls=1 + sizes.labels // definitions.LABELS_A_CALL)
        if self._begin_step(run, drafting.plus(run.pass_cost(growth))) and (
            drafted := definitions.draft(run, run.best)
        ):
            defined = self._edited(run, "definitions", drafted[0])
            run.chosen = judge.better(run.best, defined, sureness=1, written_from=drafted[1])

    def _reframe(self, run: Run, judge: Judge) -> None:
        book = run.best.parts[0].codebook
        assert book is not None
        rows = run.board.rows[:_GLANCE_ROWS]
        if not self._begin_step(run, run.pass_cost().times(1 + 2 * len(rows) / len(run.board.rows))):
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
            if not pair or not self._begin_step(run, run.setup.sizes.proposal(1200, 200).plus(run.pass_cost(200))):
                return
            tried.add(pair)
            before = run.best
            if drafted := rules.draft(run, before, pair):
                edited = self._edited(run, "rule", drafted[0])
                edited.problem = edited.problem or run.objection(drafted[0].rules[-1], rules.MAX_CHARS)
                affected = rules.affected_rows(run, before, pair, drafted[1])
                if not edited.problem and judge.glance(edited, affected) > judge.glance(before, affected):
                    run.chosen = judge.better(before, edited, sureness=1.5, written_from=drafted[1])
            failures = failures + 1 if run.best is before else 0

    def work(self, setup: Setup) -> tuple[Work, Work]:
        sizes, share, steps = setup.sizes, len(setup.choosing) / setup.sizes.rows, set(self._steps)
        framing, rules_ = "framing" in steps, self.depth * ("rules" in steps)
        later = ("definitions" in steps) + framing * (1 + 2 * min(1, _GLANCE_ROWS / len(setup.choosing))) + rules_
        shown = min(self.max_prompt_tokens * TYPICAL, sizes.rows * (sizes.row_bytes + 40) / 2) * ("examples" in steps)
        growth = (shown * (1 + later) + sizes.labels * _DEFINITION_BYTES * 1.5 * later) / (2 + later)
        listing = 500 + definitions.LABELS_A_CALL * definitions.ROWS_SHOWN * min(sizes.row_bytes + 30, 200)
        proposals = (2 + sizes.labels / 2) * ("definitions" in steps) + rules_
        least = Work((1 + bool(steps - {"calibration"})) * share)
        return least, Work((2 + later) * share, proposals, growth, listing, 800)
