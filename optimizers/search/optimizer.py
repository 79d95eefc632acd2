"""The base of every teleprompter: checks, budget, journal, progress and report around one `search` method."""

import os
import random
import warnings
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import dspy
from dspy.teleprompt import Teleprompter

from ...errors import BudgetError, DataError, check_count
from ...lms.budget import Budget, Stopped, check_budget, with_defaults
from ...lms.cost import Tally, dollars
from ...lms.inheritance import open_journal
from ...lms.journal import digest
from ...lms.ledger import Ledger
from ...lms.progress import progress_bar
from ...lms.threads import DEFAULT_THREADS
from ...lms.tracked import require_lm
from ...modules.evaluation import fair_rows
from ...modules.frames import as_examples
from ...modules.gold import LabelReader
from ...modules.programs import clone, ledger_context
from ...modules.router import Router
from ...modules.shipped import Shipped
from ...tasks.sheets import corrected
from ...tasks.splits import numbered
from .allowance import Allowance
from .candidate import Candidate
from .estimate import HIGH, LOW, TYPICAL, Estimate, Sizes, Work
from .groups import rows_by_group, shares_for
from .guards import default_length_limit
from .held_out import Folds, tested, unfitted
from .identity import facts
from .metric import Metric, MetricLike, check_metric
from .record import Record
from .reporting import report_of, report_of_groups
from .result import result_of
from .run import Run
from .scoring import Scoring
from .setup import Setup
from .student import Student, check_student
from .writer import Writer

Rows = Sequence[dspy.Example]

_UNGUARDED_REPLY_TOKENS = 4096
_UNGUARDED_CHARS = 4000


class CompileWarning(UserWarning):
    """Something about a compile that its user should know. `report.warnings` keeps them."""


class Optimizer(Teleprompter, ABC):
    """Subclass this and write `search`.

    Args:
        prompt_model: Writes the prompts. By default the configured LM, or else the student's.
        metric: "weighted_f1", "macro_f1", "micro_f1", "accuracy", a function of all gold and predicted labels, or
            a DSPy per-row metric.
        label_shares: How common each label is in real traffic. For a `Router` it may be given by group.
        budget: The caps. Unless it sets them, 20,000 calls and, where prices are known, $5.
        seed: Fixes every random choice.
        num_threads: How many calls may be in flight.
        run_dir: A folder that lets a killed or capped run go on without paying again.
        label_field: The output that holds the label, where a program has several.
        progress: Whether to show a bar. By default only on a terminal or in a notebook.
    """

    guards = True
    remembers_answers = False
    max_chars: int | None = None
    least_work = Work(passes=2, proposals=1, proposal_input=400, proposal_output=100)

    def __init__(
        self,
        *,
        prompt_model: dspy.BaseLM | None = None,
        metric: MetricLike = "weighted_f1",
        label_shares: Mapping[str, Any] | None = None,
        budget: Budget | None = None,
        seed: int = 0,
        num_threads: int = DEFAULT_THREADS,
        run_dir: str | os.PathLike[str] | None = None,
        label_field: str | None = None,
        progress: bool | None = None,
    ) -> None:
        self.prompt_model = prompt_model and require_lm(prompt_model)
        self.metric = check_metric(metric)
        self.label_shares = None if label_shares is None else dict(label_shares)
        self.budget = check_budget(budget)
        self.seed = check_count("seed", seed, 0)
        self.num_threads = check_count("num_threads", num_threads)
        self.run_dir = run_dir
        self.label_field = label_field
        self.progress = progress

    @abstractmethod
    def search(self, run: Run) -> None:
        """Propose candidates and have them scored, starting from `run.seed`."""

    def work(self, setup: Setup) -> tuple[Work, Work]:
        """The least and the most that `search` is likely to do, for `estimate`."""
        raise NotImplementedError(f"{type(self).__name__} does not say how much work it does")

    def most_growth(self, setup: Setup) -> float:
        """The most bytes by which the result's prompt is likely to exceed the seed's."""
        return 2 * (setup.max_chars or _UNGUARDED_CHARS)

    def other_cost(self, setup: Setup) -> Tally:
        """What `search` pays to neither the task model nor the prompt model, for `estimate`."""
        return Tally()

    def rows_to_ask(self, student: Student, rows: range) -> Sequence[int]:
        """Which of these rows the models may be asked about."""
        return rows

    def prepare(self, student: dspy.Module) -> dspy.Module:
        """The program to start from. A method may return a changed copy, or refuse the student."""
        return student

    def refusal(self, setup: Setup) -> str | None:
        """Why the program is better left as it was given, if it is."""
        return None

    def divide(self, trainset: Rows, valset: Rows, labels: Sequence[str]) -> tuple[Rows, Rows, list[str]]:
        """The training rows, the validation rows (if any), and warnings about them."""
        return trainset, valset, []

    def compile(
        self,
        student: Any,
        *,
        trainset: Rows,
        teacher: Any = None,
        valset: Rows | None = None,
        testset: Rows = (),
        folds: int = 0,
    ) -> Any:
        """A copy of `student` with the best prompt found, and its `.report`.

        Candidates are chosen on `valset` if there is one. `testset` is seen by no choice among them: the student and
        the result are scored on it at the end, within the budget, and a result that is clearly worse is not returned.
        Where rows are too few to spare any, `folds` takes its place: the compile is repeated without each fold in turn.
        `teacher` is accepted for DSPy's sake and not used.
        """
        setups, budget = self._setups(student, trainset, valset), with_defaults(self.budget)
        testset = fair_rows(as_examples(student, testset, self.label_field))
        if check_count("folds", folds, 0) == 1 or (folds and testset):
            raise DataError("folds must be 2 or more, and takes the place of testset")
        testing = self._testing_cost(setups, len(testset), 0.5, TYPICAL)
        self._check_budget(budget, list(setups.values()), testing)
        if testset:
            LabelReader(student, testset, self.label_field)
        identity = facts(self, list(setups.values())) if self.run_dir else None
        with Ledger(budget, journal=open_journal(self.run_dir, identity)) as ledger, ledger_context(ledger):
            earlier_calls = ledger.cost.calls
            compiled = self._run_all(setups, ledger, testing)
            # A sitting that ended before it caught up with the last one has nothing better to leave.
            if compiled.report.is_finished or ledger.cost.calls > earlier_calls:
                self._keep(compiled, "best.json")
            unseen = self._folds(student, trainset, valset, folds, ledger) if folds else testset
            if unseen and compiled.report.stop_reason != "refused":
                compiled = self._test(student, compiled, unseen, ledger)
            compiled.report = replace(compiled.report, cost=ledger.cost, seconds=ledger.seconds)
        for warning in compiled.report.warnings:
            warnings.warn(warning, CompileWarning, stacklevel=3)
        return compiled

    def _run_all(self, setups: dict[str, Setup], ledger: Ledger, kept_back: Tally) -> dspy.Module:
        programs = {
            name: self._run(setup, ledger, Allowance(ledger, len(setups) - index, kept_back))
            for index, (name, setup) in enumerate(setups.items())
        }
        return programs[""] if "" in programs else router_of(programs)

    def _folds(self, student: Any, trainset: Rows, valset: Rows | None, count: int, ledger: Ledger) -> Folds | None:
        """None if the fair rows are too few to make two."""
        rows = numbered(self._examples(student, trainset))

        def compile_on(rest: Rows) -> dspy.Module:
            return self._run_all(self._setups(unfitted(student), rest, valset), ledger, Tally())

        folds = Folds(rows, LabelReader(student, rows, self.label_field).strata, count, self.seed, compile_on)
        return folds if len(folds) > 1 else None

    def _examples(self, student: Any, rows: Rows | None) -> Rows:
        return corrected(as_examples(check_student(student), rows, self.label_field), self.label_field or "label")

    def compile_on(self, ledger: Ledger, student: dspy.Module, trainset: Rows) -> dspy.Module:
        """As `compile`, as one part of another job. Its warnings stay in its report."""
        return self._run(self._setup(student, trainset, [], self.label_shares), ledger, Allowance(ledger, 1, Tally()))

    def _keep(self, program: dspy.Module, name: str) -> None:
        if self.run_dir and isinstance(program, Shipped):
            program.save(Path(self.run_dir, name))  # type: ignore[attr-defined]

    def _test(self, student: dspy.Module, compiled: dspy.Module, rows: Rows | Folds, ledger: Ledger) -> dspy.Module:
        options: Any = {"label_field": self.label_field, "num_threads": self.num_threads, "progress": self.progress}
        report = tested(student, compiled, rows, ledger, **options)
        result = compiled
        if report.rejected:
            result = clone(student)
            for kept, rejected in zip(result.predictors(), compiled.predictors(), strict=True):
                if precision := getattr(rejected, "precision", None):
                    kept.precision = precision
            self._keep(compiled, "rejected.json")
        if report.held_out_before:
            self._keep(result, "best.json")
        result.report = report
        return result

    def estimate(
        self, student: Any, *, trainset: Rows, valset: Rows | None = None, testset: Rows = (), folds: int = 0
    ) -> Estimate:
        """A range for the calls, tokens and dollars of `compile`. No model is called."""
        setups = self._setups(student, trainset, valset)
        low, high = self._testing_cost(setups, len(testset), 0, LOW), self._testing_cost(setups, len(testset), 1, HIGH)
        for setup in setups.values():
            least, most = self.work(setup)
            low = low.plus(setup.sizes.of(least, LOW))
            high = high.plus(setup.sizes.of(most, HIGH)).plus(self.other_cost(setup))
        if folds:  # between them the folds hold each row `folds - 1` times, and many of their requests are not new
            rows = len(trainset)
            low, high = low.times(1.5), high.times(folds).plus(self._testing_cost(setups, rows, 1, HIGH))
        return Estimate.between(low, high, with_defaults(self.budget))

    def run_name(self, student: Any, *, trainset: Rows, valset: Rows | None = None) -> str:
        """A folder name that is the same for two compiles only if one may resume the other."""
        return digest(facts(self, list(self._setups(student, trainset, valset).values())))[:12]

    def _setups(self, student: Any, trainset: Rows, valset: Rows | None) -> dict[str, Setup]:
        """One for each group of a router; otherwise a single one under the name ""."""
        trainset, valset = (self._examples(student, each) for each in (trainset, valset))
        if not isinstance(student, Router):
            return {"": self._setup(student, trainset, valset, self.label_shares)}
        train, val = rows_by_group(student, trainset), rows_by_group(student, valset)
        if empty := [name for name, each in student.classifiers.items() if not train[each]]:
            raise DataError(f"there are no training rows for the groups: {', '.join(empty)}")
        return {
            name: self._setup(each, train[each], val[each], shares_for(name, self.label_shares))
            for name, each in student.classifiers.items()
        }

    def _setup(self, program: dspy.Module, trainset: Rows, valset: Rows, label_shares: Any) -> Setup:
        reader = LabelReader(program, [*trainset, *valset], self.label_field)
        if not trainset:
            raise DataError("there are no rows to train on")
        trainset, valset, notices = self.divide(numbered(trainset), numbered(valset), reader.strata[: len(trainset)])
        student = Student(self.prepare(program), [*trainset, *valset], self.label_field)
        prompt_model = self.prompt_model or dspy.settings.lm or student.lms[0]
        sizes = Sizes(student, require_lm(prompt_model))
        max_chars = self.max_chars or default_length_limit(sizes.seed_bytes, sizes.labels)
        own_limit = prompt_model.kwargs.get("max_tokens") or prompt_model.kwargs.get("max_completion_tokens")
        train = self.rows_to_ask(student, range(len(trainset)))
        return Setup(
            given=program,
            student=student,
            training_rows=len(trainset),
            train=train,
            choosing=self.rows_to_ask(student, range(len(trainset), len(student.rows))) if valset else train,
            metric=Metric(self.metric, student.reader.gold, label_shares),
            prompt_model=prompt_model,
            sizes=sizes,
            seed=self.seed,
            threads=self.num_threads,
            max_chars=max_chars if self.guards else None,
            reply_tokens=own_limit or (max_chars // 3 if self.guards else _UNGUARDED_REPLY_TOKENS),
            warnings=tuple(notices),
        )

    def _testing_cost(self, setups: dict[str, Setup], rows: int, growth: float, per_token: float) -> Tally:
        """Scoring held-out rows twice, the second time under a prompt that has grown by this part of the most."""
        total = Tally()
        for setup in setups.values():
            longer = setup.sizes.row(growth * self.most_growth(setup), per_token)
            total = total.plus(setup.sizes.row(0, per_token).plus(longer).times(rows / len(setups)))
        return total

    def _check_budget(self, budget: Budget, setups: list[Setup], needed: Tally) -> None:
        for setup in setups:
            for lm in setup.student.lms:
                budget.check_priced(lm)
            if self.least_work.proposals:
                budget.check_priced(setup.prompt_model)
            passes = self.least_work.passes * setup.choosing_share
            needed = needed.plus(setup.sizes.of(self.least_work._replace(passes=passes), TYPICAL))
        if cap := budget.exceeded_by(needed) or ("seconds=0" if budget.seconds == 0 else None):
            money = f", {dollars(needed.usd)}" if needed.usd else ""
            raise BudgetError(
                f"the budget ({cap}) is too small: the least useful run takes about {needed.calls:,} calls, "
                f"{needed.tokens:,} tokens{money}. Raise it, or use fewer rows."
            )

    def _run(self, setup: Setup, ledger: Ledger, allowance: Allowance) -> dspy.Module:
        before, record, rng = ledger.cost, Record([Candidate(0, setup.student.states)]), random.Random(setup.seed)
        scoring = None

        def status() -> str:
            best = scoring and scoring.best_so_far
            return f"round {record.round}, " + ("" if best is None else f"best {setup.metric.name} {best:.3f}, ")

        with progress_bar(ledger, None, "rows", self.progress, status) as bar:
            scoring = Scoring(setup, record, ledger, allowance, rng, bar)
            run = Run(setup, rng, ledger, record, allowance, scoring, Writer(setup, record, ledger, allowance))
            try:
                if refusal := self.refusal(setup):
                    run.stop("refused")
                    run.warn(refusal)
                else:
                    run.board.play([run.seed])
                    self.search(run)
            except Stopped as stop:
                run.stop(stop.reason)
                run.warn(str(stop))
            except KeyboardInterrupt:
                ledger.halt(Stopped("interrupted", "interrupted"))
                run.stop("interrupted")
        compiled = (
            clone(setup.given)
            if record.stop_reason == "refused"
            else result_of(run, scoring.recall, self.remembers_answers)
        )
        compiled.report = report_of(run, record, compiled, type(self).__name__, ledger.cost.since(before))
        return compiled


def router_of(classifiers: dict[str, Any]) -> Router:
    router = Router(classifiers)
    router.report = report_of_groups({name: each.report for name, each in classifiers.items()})
    return router
