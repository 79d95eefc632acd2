"""CodebookSearch: try a few kinds of prompt, and ship the cheapest that is as good as any."""

from collections.abc import Collection
from typing import Any

from ..errors import DataError, check_choice, check_count
from ..lms.embedders import DEFAULT_MODEL
from ..modules.classifier import Classifier
from .calibration.fitter import Fitter
from .calibration.kinds import fitter_for
from .calibration.material import Material
from .calibration.optimizer import HeadOptimizer
from .codebook import Calibration, Definitions, FixedExamples, Framing, NearestExamples, Rules, Step
from .codebook.judge import Judge
from .codebook.step import Limits, Search
from .search.candidate import Candidate
from .search.estimate import Work
from .search.run import Run
from .search.setup import Setup

STEPS: dict[str, type[Step]] = {
    kind.name: kind for kind in (NearestExamples, FixedExamples, Definitions, Framing, Rules, Calibration)
}


class CodebookSearch(HeadOptimizer):
    """Chooses among the bare prompt, nearest examples and fixed examples, each with a head as `Calibrate` fits it.

    Use it first, for a `Classifier` or a module that holds one. A prompt that is dearer in production has to show a
    gain beyond noise. Other arguments are those of `HeadOptimizer`.

    Args:
        max_prompt_tokens: Examples are shown only while the prompt stays within this, at 4 bytes a token.
        max_demos: The most training texts to put in the classifier. 0 keeps them out of the prompt and the saved file.
        steps: Objects from `labelwright.optimizers.codebook`, which run in the order given; or their names, which run
            in the order "nearest", "examples", "definitions", "framing", "rules", "calibration". By default the first
            two and the last, with definitions if `prompt_model` is another model or `max_demos` is 0.
        depth: The most tie-break rules to try. Giving it adds "rules" to the default steps.
    """

    least_work = Work(passes=2)

    def __init__(
        self,
        *,
        max_prompt_tokens: int = 1500,
        max_demos: int | None = None,
        steps: Collection[str | Step] | None = None,
        depth: int | None = None,
        **common: Any,
    ) -> None:
        super().__init__(**common)
        self.max_prompt_tokens = check_count("max_prompt_tokens", max_prompt_tokens)
        self.max_demos = None if max_demos is None else check_count("max_demos", max_demos, 0)
        self.depth = None if depth is None else check_count("depth", depth, 0)
        self.steps = None if steps is None else _checked(steps)
        if self.steps is not None:
            self._check_options_are_used(self.steps)

    def _check_options_are_used(self, steps: list[str | Step]) -> None:
        names = set(map(_name, steps))
        if self.depth is not None and Rules.name not in steps:
            raise DataError('depth is for the step named "rules", which is not among steps')
        if self.precision and Calibration.name not in names:
            raise DataError('precision needs the step "calibration"')
        if self.embedder not in (DEFAULT_MODEL, None) and not names & {Calibration.name, NearestExamples.name}:
            raise DataError('embedder is used only by the steps "nearest" and "calibration"')

    def prepare_classifier(self, classifier: Classifier) -> None:
        super().prepare_classifier(classifier)
        if self.max_demos is not None:
            classifier.demos = classifier.demos[: self.max_demos]
        chooses_anew = any(
            _name(step) == NearestExamples.name
            for step in ([NearestExamples.name] if self.steps is None else self.steps)
        )
        if chooses_anew or (self.max_demos is not None and classifier.training_texts > self.max_demos):
            classifier.nearest = None

    def _limits(self, setup: Setup) -> Limits:
        (classifier,) = setup.student.classifiers.values()
        room = None if self.max_demos is None else self.max_demos - len(classifier.demos)
        return Limits(self.max_prompt_tokens, room)

    def _steps(self, setup: Setup) -> list[Step]:
        steps = self._steps_to_go_on(setup) if self.steps is None else self.steps
        if steps is None:
            steps = [NearestExamples.name, FixedExamples.name, Calibration.name]
            # A model learns nothing from its own definitions that examples would not teach it.
            if self.max_demos == 0 or all(setup.prompt_model.model != lm.model for lm in setup.student.lms):
                steps.append(Definitions.name)
            if self.depth:
                steps.append(Rules.name)
        return [step if isinstance(step, Step) else self._named(step) for step in steps]

    def _steps_to_go_on(self, setup: Setup) -> list[str | Step] | None:
        """A classifier that was compiled for this model keeps its kind of prompt until its rows have doubled."""
        ((place, _),) = setup.student.classifiers.items()
        given, model = setup.given.predictors()[place], setup.student.lms[place].model
        if not (given.memory and given.memory.answers) or model not in (given.compiled_for, *given.same_models):
            return None
        if setup.training_rows >= 2 * given.memory.rows or self.depth or self.max_demos is not None:
            return None
        return [NearestExamples.name, Calibration.name] if given.nearest else [Calibration.name]

    def _named(self, name: str) -> Step:
        return Rules(self.depth) if name == Rules.name and self.depth is not None else STEPS[name]()

    def search(self, run: Run) -> None:
        steps = self._steps(run.setup)
        if run.setup.student.is_nested:
            run.board.play([run.seed], run.setup.train)  # which shows what the module passes on to its classifier
        is_calibrated = any(isinstance(step, Calibration) for step in steps)
        uses_embedder = is_calibrated or any(isinstance(step, NearestExamples) for step in steps)
        material = Material(run, self.embedder if uses_embedder else None)
        fitter = fitter_for(run, material) if is_calibrated else None
        material.name_suspects()
        search = Search(run, material, Judge(run, fitter), self._limits(run.setup))
        try:
            for step in steps:
                if not isinstance(step, Calibration):
                    run.next_round(material.place)
                    step.run(search)
        finally:  # calibration costs no calls, so it also ends a run that was cut short
            run.next_round(material.place)
            run.choose(_result(run, search.judge.winner, fitter))

    def _step_work(self, setup: Setup) -> list[tuple[Work, Work]]:
        return [step.work(setup, self._limits(setup)) for step in self._steps(setup)]

    def work(self, setup: Setup) -> tuple[Work, Work]:
        seed, ranges = Work(setup.choosing_share), self._step_work(setup)
        return Work.sum([seed, *(least for least, _ in ranges)]), Work.sum([seed, *(most for _, most in ranges)])

    def most_growth(self, setup: Setup) -> float:
        return max((most.growth for _, most in self._step_work(setup)), default=0)


def _name(step: str | Step) -> str:
    return step if isinstance(step, str) else step.name


def _checked(steps: Collection[str | Step]) -> list[str | Step]:
    if isinstance(steps, str):
        raise DataError(f"steps must be a list, got the single string {steps!r}")
    listed = [step if isinstance(step, Step) else check_choice("steps", step, STEPS) for step in steps]
    return listed if any(isinstance(step, Step) for step in listed) else [name for name in STEPS if name in listed]


def _result(run: Run, winner: Candidate, fitter: Fitter | None) -> Candidate:
    """The winner with its head, unless even that scores below the seed as it was given."""
    fitted = fitter and fitter.fit(winner)
    if run.board.score_of(fitted.answers if fitted else run.board.answers[winner]) < (run.board.score(run.seed) or 0):
        winner = run.seed
    return fitter.calibrated(winner) if fitter else winner
