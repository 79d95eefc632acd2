"""Distill: answer most rows with no call, under a certificate of agreement with the classifier that taught it."""

import math
import os
import random
import warnings
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import dspy
from dspy.teleprompt import Teleprompter

from ..errors import DataError, RowError, check_count
from ..lms.budget import Budget, Stopped, check_budget, with_defaults
from ..lms.cost import Cost, Tally
from ..lms.embedders import DEFAULT_MODEL, Embedder, EmbedderLike, NGrams, embedder_for
from ..lms.inheritance import open_journal
from ..lms.journal import digest
from ..lms.ledger import Ledger
from ..lms.progress import progress_bar
from ..lms.threads import DEFAULT_THREADS
from ..lms.tracked import require_lm
from ..modules.bulk import RowLike, inputs_of
from ..modules.classifier import Classifier
from ..modules.evaluation import Evaluation, fair_rows
from ..modules.frames import as_examples
from ..modules.gold import LabelReader
from ..modules.programs import clone
from ..modules.router import Router
from ..modules.token_use import TokenUse
from ..tasks.sampling import Reservoir
from ..tasks.sheets import corrected
from ..tasks.splits import input_key, target_of
from ..tasks.targets import plain
from .calibrate import Calibrate
from .calibration.material import loaded
from .distillation.job import Job, Refusal, Settings, usual_asked
from .distillation.nested import around, classifier_in, passed_on
from .distillation.rows import random_selection, rows_kept
from .distillation.teacher import Teacher, Unlabelled
from .search.allowance import Allowance
from .search.distillation import Distillation
from .search.groups import rows_by_group, shares_for
from .search.held_out import tested
from .search.identity import stable_form
from .search.optimizer import CompileWarning, Rows, router_of
from .search.report import Report, RowBill


class Distill(Teleprompter):
    """Teaches a linear student from a classifier's answers to unlabelled rows. Use it last, after any other.

    The result answers locally where the student is sure, and asks the model otherwise. Where a student cannot help,
    the classifier is returned as it is, and a warning says why. Other arguments are those of `Optimizer`.

    Args:
        agreement: With 95% confidence, the result gives the classifier's label to at least this share of fresh rows.
        embedder: A Hugging Face model's name, a `dspy.Embedder`, or None for character n-grams alone.
        max_asked: The most unlabelled rows to ask the model about. By default 100 / (1 - agreement): 2,000 at 0.95.
        label_shares: As for `Calibrate`; by default those that the classifier was just compiled with.
    """

    def __init__(
        self,
        *,
        agreement: float = 0.95,
        embedder: EmbedderLike = DEFAULT_MODEL,
        max_asked: int | None = None,
        label_shares: Mapping[str, Any] | None = None,
        budget: Budget | None = None,
        seed: int = 0,
        num_threads: int = DEFAULT_THREADS,
        run_dir: str | os.PathLike[str] | None = None,
        progress: bool | None = None,
    ) -> None:
        if not (isinstance(agreement, float) and 0.5 <= agreement < 1):
            raise DataError(f"agreement must be at least 0.5 and below 1, such as 0.95; got {agreement!r}")
        embedder_for(embedder)
        self.agreement, self.embedder = agreement, embedder
        self.max_asked = None if max_asked is None else check_count("max_asked", max_asked)
        self.label_shares = None if label_shares is None else dict(label_shares)
        self.budget = check_budget(budget)
        self.seed = check_count("seed", seed, 0)
        self.num_threads = check_count("num_threads", num_threads)
        self.run_dir, self.progress = run_dir, progress

    def compile(
        self,
        student: Any,
        *,
        trainset: Rows = (),
        unlabelled: Iterable[RowLike] = (),
        teacher: Any = None,
        valset: Rows | None = None,
        testset: Rows = (),
    ) -> Any:
        """A copy of `student`, a `Classifier`, a `Router` or a module that holds one classifier, with its `.report`.

        Args:
            trainset, valset: Labelled rows, if there are any. They teach too, and measure F1.
            unlabelled: Texts, or mappings of inputs: a fair sample of the rows that will come.
            teacher: Accepted for DSPy's sake and not used. In DSPy's terms the teacher is the `student`.
        """
        is_nested = not isinstance(student, Classifier | Router)
        inner = classifier_in(student) if is_nested else student
        trainset, valset, testset = (as_examples(student, each) for each in (trainset, valset, testset))
        labelled, testset = _respelled(student, corrected([*trainset, *valset])), fair_rows(testset)
        if is_nested:
            given = self._sample(student, unlabelled)
            data = [stable_form(given)]
        else:
            rows = self._rows(student, labelled, unlabelled, testset)
            data = _keys(rows)
        facts = self._facts(student, labelled, data) if self.run_dir else None
        with Ledger(with_defaults(self.budget), journal=open_journal(self.run_dir, facts)) as ledger:
            if is_nested:
                labelled, held_out = (
                    self._inside(student, each, ledger) for each in (labelled, _respelled(student, testset))
                )
                rows = self._rows(
                    inner, labelled, filter(None, passed_on(student, given, ledger, self.num_threads)), held_out
                )
            result = self._distill_groups(inner, rows, labelled, ledger, Tally(calls=2 * len(testset)))
            result = around(student, result) if is_nested else result
            if testset:
                report = tested(student, result, testset, ledger, num_threads=self.num_threads, progress=self.progress)
                result = clone(student) if report.rejected else result
                result.report = report
            result.report = replace(result.report, cost=ledger.cost, seconds=ledger.seconds)
        for warning in result.report.warnings:
            warnings.warn(warning, CompileWarning, stacklevel=3)
        return result

    def run_name(self, student: Any, *, trainset: Rows = (), unlabelled: Iterable[RowLike], testset: Rows = ()) -> str:
        """A folder name that is the same for two compiles only if one may resume the other."""
        labelled = _respelled(student, corrected(trainset))
        return digest(self._facts(student, labelled, _keys(self._rows(student, labelled, unlabelled, testset))))[:12]

    @property
    def _max_asked(self) -> int:
        return self.max_asked or usual_asked(self.agreement)

    def _rows(
        self, student: Any, labelled: Rows, unlabelled: Iterable[RowLike], testset: Rows
    ) -> dict[Classifier, list[Unlabelled]]:
        held_out = _respelled(student, testset)
        return random_selection(student, unlabelled, labelled, held_out, self._max_asked, random.Random(self.seed))

    def _sample(self, module: dspy.Module, rows: Iterable[RowLike]) -> list[Mapping[str, Any]]:
        """Where the module has other predictors, each row may cost a call before it reaches the classifier."""
        size = rows_kept(self._max_asked) if len(module.predictors()) == 1 else self._max_asked
        sample = Reservoir[Mapping[str, Any]](size, random.Random(self.seed))
        for row in inputs_of(module, rows):
            sample.offer(row)
        return sample.shuffled()

    def _inside(self, module: dspy.Module, rows: Rows, ledger: Ledger) -> list[dspy.Example]:
        """Labelled rows as the module's classifier gets them."""
        pairs = zip(
            passed_on(module, [dict(row.inputs()) for row in rows], ledger, self.num_threads), rows, strict=True
        )
        return [dspy.Example(**given, **row.labels()).with_inputs(*given) for given, row in pairs if given]

    def _distill_groups(
        self, student: Any, rows: dict[Classifier, list[Unlabelled]], labelled: Rows, ledger: Ledger, kept_back: Tally
    ) -> Any:
        by_group, results = rows_by_group(student, labelled), {}
        for index, (name, classifier) in enumerate(student.groups().items()):
            settings = Settings(self.agreement, self._max_asked, shares_for(name, self.label_shares), (), self.seed)
            allowance = Allowance(ledger, len(rows) - index, kept_back)
            results[name] = self._distill(
                classifier, rows[classifier], by_group[classifier], settings, ledger, allowance
            )
        return router_of(results) if isinstance(student, Router) else results[""]

    def _facts(self, student: Any, labelled: Rows, unlabelled: list[Any]) -> dict[str, Any]:
        return {
            "data": [[sorted(row.items()) for row in labelled], unlabelled],
            "settings": ["Distill", self.seed, stable_form(student)],
            "models": [stable_form(require_lm(each.lm)) for each in student.predictors()],
        }

    def _distill(
        self,
        classifier: Classifier,
        rows: Sequence[Unlabelled],
        labelled: Rows,
        settings: Settings,
        ledger: Ledger,
        allowance: Allowance,
    ) -> Classifier:
        result, before, notices = clone(classifier), ledger.cost, list[str]()
        earlier = _earlier_evaluation(classifier, labelled)
        settings = replace(
            settings,
            embedders=self._embedders(classifier, notices),
            label_shares=settings.label_shares or (earlier.label_shares if earlier else None),
        )
        stop_reason, job = "done", None
        with progress_bar(ledger, None, "rows", self.progress) as bar:
            asked = Teacher(classifier, ledger, allowance, self.num_threads, bar)
            try:
                job = Job(classifier, rows, _readable(classifier, labelled), asked, ledger, settings)
                job.check()
                result.cascade, found = job.run(earlier or self._evaluation(classifier, labelled, settings, ledger))
            except Refusal as refusal:
                stop_reason, found = "refused", Distillation(self.agreement, str(refusal))
            except Stopped as stop:
                stop_reason, found = stop.reason, Distillation(self.agreement, str(stop))
            except KeyboardInterrupt:
                ledger.halt(Stopped("interrupted", "interrupted"))
                stop_reason, found = "interrupted", Distillation(self.agreement, "interrupted")
        if job and job.was_short_of_money and not ledger.stop:
            stop_reason = "budget"
            notices.append("the budget limited how many rows the student learnt from")
        if found.refusal:
            notices.append(f"not distilled, so the classifier is as it was: {found.refusal}")
        else:
            result.compiled_for = result.compiled_for or require_lm(result.lm).model
        if asked.bills and not found.refusal:
            stages = result.stages(require_lm(result.lm).model)
            result.token_use = TokenUse.measured(stages.model, stages.prompt, asked.sizes, asked.bills)
        result.report = _report(result, found, stop_reason, notices, ledger.cost.since(before))
        return result

    def _embedders(self, classifier: Classifier, notices: list[str]) -> list[Embedder]:
        embedder = loaded(self.embedder, notices.append)
        return [NGrams.for_labels(len(classifier.labels)), *([embedder] if embedder else [])]

    def _evaluation(self, classifier: Classifier, rows: Rows, settings: Settings, ledger: Ledger) -> Evaluation | None:
        """The teacher's answers to labelled rows. Its head may have been fitted to them, so out of fold."""
        if not rows:
            return None
        fit, options = classifier.calibration, {"num_threads": self.num_threads, "progress": self.progress}
        embedder = fit.local["embedding"].embedder if fit and "embedding" in fit.local else None
        refit = Calibrate(embedder=embedder, label_shares=settings.label_shares, seed=self.seed, **options)
        report: Report = refit.compile_on(ledger, classifier, rows).report
        ledger.check()
        return report.evaluation if fit else report.seed_evaluation


def _keys(rows: dict[Classifier, list[Unlabelled]]) -> list[Any]:
    return [[each.key for each in own] for own in rows.values()]


def _respelled(program: dspy.Module, rows: Rows) -> list[dspy.Example]:
    """The rows, each with its `label` as the program spells it."""
    if not rows:
        return []
    reader = LabelReader(program, rows)
    return [row.without(reader.field).copy(label=plain(label)) for row, label in zip(rows, reader.gold, strict=True)]


def _readable(classifier: Classifier, rows: Rows) -> list[dspy.Example]:
    readable = []
    for row in rows:
        with suppress(RowError):
            classifier.codebook.inputs.read(row)
            readable.append(row)
    return readable


def _earlier_evaluation(classifier: Classifier, rows: Rows) -> Evaluation | None:
    """The out-of-fold answers of the compile that made this classifier, if they are to these rows."""
    report: Report | None = classifier.report
    if report is None or report.evaluation is None or report.rejected:
        return None
    is_unchanged = report.prompt == classifier.current_prompt().described
    scored = list(zip(map(input_key, report.evaluation.rows), report.evaluation.gold, strict=True))
    is_on_these = len(set(scored)) == len(scored) and set(scored) <= {(input_key(row), target_of(row)) for row in rows}
    return report.evaluation if is_unchanged and is_on_these else None


def _report(result: Classifier, found: Distillation, stop_reason: str, notices: list[str], cost: Cost) -> Report:
    bills: list[RowBill | None] = [None, None]
    scores: list[float | None] = [None, None]
    if found.chosen:
        alone, chosen = found.curve[0], found.chosen
        bills = [
            RowBill(each.tokens_a_row, each.usd_a_million and each.usd_a_million / 1000) for each in (alone, chosen)
        ]
        scores = [alone.weighted_f1, chosen.weighted_f1]
        if cost.list_usd and alone.usd_a_million and chosen.usd_a_million is not None:
            paid, saved = cost.list_usd, (alone.usd_a_million - chosen.usd_a_million) / 1e6
        else:
            paid, saved = cost.list_tokens, alone.tokens_a_row - chosen.tokens_a_row
        found = replace(found, pays_off_after_rows=math.ceil(paid / saved))
    prompt = result.current_prompt().described
    return Report(
        method="Distill",
        metric="weighted_f1",
        stop_reason=stop_reason,
        scored_on="training",
        seed_score=scores[0],
        best_score=scores[1],
        cost=cost,
        seconds=0,
        seed_prompt=prompt,
        prompt=prompt,
        seed_bill=bills[0],
        bill=bills[1],
        training_texts=result.training_texts,
        precision=result.precision,
        model=require_lm(result.lm).model,
        review_below=result.cascade.review_below if result.cascade else None,
        distillation=found,
        warnings=notices,
    )
