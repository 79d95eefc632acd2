"""One cell of a comparison: a method, its settings and a seed, compiled and then scored on held-out rows."""

import copy
import inspect
import json
import time
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import dspy

from ..errors import BudgetError, DataError, ModelError, RunFolderError
from ..lms.budget import Budget, Stopped
from ..lms.cost import Cost, Tally
from ..lms.inheritance import Inheriting, open_journal
from ..lms.journal import digest
from ..lms.ledger import Ledger
from ..lms.tracked import require_lm
from ..modules.classifier import Classifier
from ..modules.evaluation import evaluate_on
from ..modules.programs import clone, ledger_context, on_ledger
from ..modules.questions.codebook import SWITCHES
from ..optimizers.search.estimate import Sizes
from ..optimizers.search.identity import settings_of, stable_form
from ..optimizers.search.optimizer import Optimizer
from ..optimizers.search.student import Student
from ..tasks.atomic import replacing
from .holdout import Trial

CLASSIFIER_SETTINGS = set(SWITCHES) - {"catch_all", "multi_label"}
_ROOM_TO_GROW = 3000


@dataclass
class Cell:
    """`teleprompter` is None for a baseline, which is scored as it is."""

    method: str
    teleprompter: Any
    settings: dict[str, Any]
    seed: int
    program: dspy.Module
    trial: Trial

    def __post_init__(self) -> None:
        self.program = clone(self.program)
        own = {name: value for name, value in self.settings.items() if name in CLASSIFIER_SETTINGS}
        for predictor in self.program.predictors() if own else []:
            if not isinstance(predictor, Classifier):
                raise DataError(f"{', '.join(own)} can only be set on a Classifier")
            predictor.codebook = replace(predictor.codebook, **own)
            predictor.reset_signature(predictor.instructions)
        rest = {name: value for name, value in self.settings.items() if name not in own}
        if hasattr(self.teleprompter, "seed"):
            rest["seed"] = self.seed
        if isinstance(self.teleprompter, Optimizer):
            self.teleprompter = type(self.teleprompter)(**self.teleprompter.get_params() | rest)
        elif self.teleprompter:
            self.teleprompter = copy.copy(self.teleprompter)
            vars(self.teleprompter).update(rest)

    @property
    def name(self) -> str:
        """Differs whenever the result could."""
        rows = [[sorted(row.items()) for row in part] for part in (self.trial.train, self.trial.test)]
        models = [stable_form(require_lm(predictor.lm)) for predictor in self.program.predictors()]
        params = vars(self.teleprompter) if self.teleprompter else {}
        prompt_model = stable_form(params.get("prompt_model"))
        kind = type(self.teleprompter).__name__
        return digest([kind, settings_of(params), prompt_model, stable_form(self.program), models, rows])[:16]

    def run(self, budget: Budget, folder: Inheriting | None, num_threads: int) -> dict[str, Any]:
        """The cell's result. One that was finished before is read back; one that was cut short goes on."""
        if (result := stored_result(folder)) and result["stop_reason"] != "budget":
            return result
        student = Student(self.program, self.trial.test, getattr(self.teleprompter, "label_field", None))
        testing = Sizes(student, student.lms[0]).row(_ROOM_TO_GROW).times(len(self.trial.test))
        started = time.monotonic()
        compiled, result = self._compile(budget.less(testing), folder and folder / "compile")
        result["seconds"] = time.monotonic() - started
        left = budget.less(Tally(*result["spent"]), result["seconds"])
        with Ledger(
            left, journal=open_journal(folder and folder / f"test-{digest(stable_form(compiled))[:8]}")
        ) as ledger:
            try:
                if compiled is not None:
                    held_out = evaluate_on(ledger, compiled, self.trial.test, None, student.reader.field, num_threads)
                    answers = dict(zip(map(id, held_out.rows), held_out.predicted, strict=True))
                    result["answers"] = [[i, answers[id(r)]] for i, r in enumerate(self.trial.test) if id(r) in answers]
                    result["production"] = ledger.cost.list_total
            except Stopped:
                result["stop_reason"] = "budget"
            result["spent"] = Tally(*result["spent"]).plus(ledger.cost.total)
        result["gold"] = student.reader.gold
        if folder:
            with replacing(Path(folder, "result.json")) as draft:
                draft.write_text(json.dumps(result))
        return result

    def _compile(self, budget: Budget, folder: Inheriting | None) -> tuple[dspy.Module | None, dict[str, Any]]:
        compiled, cost = self.program, Cost()
        extra: dict[str, Any] = {"stop_reason": "done"}
        if isinstance(self.teleprompter, Optimizer):
            ours = self.teleprompter
            ours.budget = budget.within(ours.budget)
            ours.run_dir = folder
            try:
                compiled = ours.compile(self.program, trainset=self.trial.train)
            except BudgetError as error:
                raise BudgetError(f"{self.method}, with its share of the budget: {error}") from None
            report = compiled.report
            if report.stop_reason == "interrupted":
                raise KeyboardInterrupt
            cost, scored = report.cost, sum(row["score"] is not None for row in report.candidate_rows)
            extra = {"stop_reason": report.stop_reason, "training_score": report.best_score, "prompts_scored": scored}
        elif self.teleprompter:
            with Ledger(budget, journal=open_journal(folder)) as ledger:
                compiled = compile_peer(self.teleprompter, self.program, self.trial.train, ledger)
                cost, extra = ledger.cost, {"stop_reason": "budget" if ledger.stop else "done"}
        return compiled, {"compile": cost.list_total, "spent": cost.total, **extra}


def stored_result(folder: Inheriting | None) -> dict[str, Any]:
    path = folder and Path(folder, "result.json")
    return json.loads(path.read_text()) if path and path.exists() else {}


def compile_peer(teleprompter: Any, program: dspy.Module, trainset: list[dspy.Example], ledger: Ledger) -> Any:
    """Run one of DSPy's teleprompters with all its models on the ledger. None if the budget left it no result."""
    peer = copy.copy(teleprompter)
    vars(peer).update({name: ledger.track(lm) for name, lm in vars(peer).items() if isinstance(lm, dspy.BaseLM)})
    ledger.phase = "compile"
    options: dict[str, Any] = {"eval_kwargs": {}} if "eval_kwargs" in inspect.signature(peer.compile).parameters else {}
    try:
        with ledger_context(ledger), dspy.context(trace=[]):
            compiled = peer.compile(on_ledger(program, ledger), trainset=list(trainset), **options)
    except Exception:
        if not ledger.stop:
            raise
        compiled = None
    # DSPy's teleprompters score a failed call as 0 and carry on.
    if isinstance(ledger.stop, ModelError | RunFolderError):
        raise ledger.stop
    return compiled
