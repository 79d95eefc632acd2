"""AMPO (Yang et al. 2024): an instruction that grows a branch for each pattern of failure."""

import random
import re
from collections import Counter
from collections.abc import Sequence
from typing import Any, ClassVar

import dspy

from ..errors import check_count
from ..tasks.splits import stratified_order
from ..tasks.targets import shown
from .branching import alike, edited, to_grow
from .search.candidate import Candidate
from .search.estimate import Work
from .search.optimizer import Rows
from .search.rewriter import Rewriter
from .search.run import Run
from .search.setup import Setup

_SAMPLE = 5
_MEANINGFUL_VALIDATION = 30
_IMPORTANCE = re.compile(
    r"[(\[*]*\s*(?:importance|score)(?: score)?[*\s]*[:=]?[*\s]*(\d+(?:\.\d+)?)(?:\s*/\s*10)?[)\]*]*", re.IGNORECASE
)


class Induce(dspy.Signature):
    """Work out the task from these examples, and write a short instruction that would lead to their labels."""

    examples: str = dspy.InputField()
    labels: str = dspy.InputField()
    instruction: str = dspy.OutputField(desc="the instruction")


class Analyze(dspy.Signature):
    """A classifier followed the instruction above and got those cases wrong. Look at what they have in common.
    Say what the instruction leaves out that would have led to the right labels. Give each cause one short line."""

    instruction: str = dspy.InputField()
    failure: str = dspy.InputField()
    cause: str = dspy.OutputField(desc="the causes")


class Summarize(dspy.Signature):
    """A classifier that follows the instruction above makes mistakes for these causes.
    Merge causes that are alike into general patterns of a few words each, as many as are wanted.
    Rate the importance of each from 1 to 10, higher if it explains more mistakes.
    Write one pattern a line, in the form: pattern (importance: 7)"""

    instruction: str = dspy.InputField()
    causes: str = dspy.InputField()
    patterns_wanted: str = dspy.InputField()
    patterns: str = dspy.OutputField(desc="the patterns")


class Revise(dspy.Signature):
    """A classifier that follows the instruction above shows that pattern of failure.
    Write the instruction out again in its own words, changed so that the classifier avoids the failure."""

    ways_to_change_it: str = dspy.InputField()
    labels: str = dspy.InputField()
    pattern_of_failure: str = dspy.InputField()
    length: str = dspy.InputField()
    instruction: str = dspy.InputField()
    revised: str = dspy.OutputField(desc="the whole revised instruction")


class AMPO(Rewriter):
    """Finds the pattern behind a few failures, then deepens or adds an if/else branch to handle it.

    Use it when inputs fall into kinds that need different reasoning. It scores few prompts. The paper's student
    reasons before it answers, as `Classifier(chain_of_thought=True)` does. Other arguments are those of `Rewriter`.

    Args:
        patterns: How many of the most important patterns get a revision each round.
        patience: Pre-pruning: stop after this many scored rounds in a row without a better validation score.
        induce: Whether to induce a first instruction from 5 rows. By default, if the student has none of its own.
        analyzer, summarizer, revisor: DSPy modules with the fields of `Analyze`, `Summarize` and `Revise`. With a
            `revisor`, or with `follow_paper`, the whole instruction is rewritten. Otherwise it gets one edit a round.
        summarize, deepen, branch, rank_patterns: Each is one of the paper's ablations when False.
    """

    least_work = Work(passes=2, proposals=3, proposal_input=800, proposal_output=150)
    published: ClassVar[dict[str, Any]] = {"metric": "accuracy", "patience": 1}

    def __init__(
        self,
        *,
        patterns: int = 1,
        patience: int = 5,
        induce: bool | None = None,
        analyzer: dspy.Module | None = None,
        summarizer: dspy.Module | None = None,
        revisor: dspy.Module | None = None,
        summarize: bool = True,
        deepen: bool = True,
        branch: bool = True,
        rank_patterns: bool = True,
        **common: Any,
    ) -> None:
        super().__init__(**common)
        self.patterns = check_count("patterns", patterns)
        self.patience = check_count("patience", patience)
        self.induce = induce
        self.analyzer = analyzer or dspy.Predict(Analyze)
        self.summarizer = summarizer or dspy.Predict(Summarize)
        self.revisor = revisor or (dspy.Predict(Revise) if self.follow_paper else None)
        self.summarize, self.deepen, self.branch, self.rank_patterns = summarize, deepen, branch, rank_patterns

    def divide(self, trainset: Rows, valset: Rows, labels: Sequence[str]) -> tuple[Rows, Rows, list[str]]:
        """Without a validation set, a stratified third of the rows becomes one, as in the paper's 100 and 50."""
        if valset:
            return trainset, valset, []
        order, size = stratified_order(labels, random.Random(self.seed)), len(trainset) // 3
        warning = (
            f"AMPO validates on {size} of the {len(trainset)} training rows, too few to tell prompts apart. "
            f"Give it a valset, or at least {3 * max(_MEANINGFUL_VALIDATION, len(set(labels)))} rows."
        )
        is_enough = size >= max(_MEANINGFUL_VALIDATION, len(set(labels)))
        return [trainset[i] for i in order[size:]], [trainset[i] for i in order[:size]], [] if is_enough else [warning]

    def search(self, run: Run) -> None:
        current, stalled, tries = self._first(run), 0, Counter[str]()
        best = current
        for _ in run.rounds(self.depth):
            label, failures = (
                (None, run.mistakes(current, _SAMPLE)) if self.revisor else alike(run, current, tries, _SAMPLE)
            )
            if not failures:
                run.stop("no_errors")
                return
            patterns = self._patterns(run, current, failures)
            if self.revisor:
                texts = self._rewritten(run, current, patterns, self.revisor)
            else:
                texts = edited(run, current, patterns, label, failures, may_add=self.branch, may_deepen=self.deepen)
            revisions = run.children([current] * len(texts), texts, "revision")
            run.board.play(revisions)
            winner = run.board.ranked([best, *revisions])[0]
            stalled = stalled + bool(revisions) if winner is best else 0
            best, current = winner, winner if self.revisor else to_grow(run, winner, current, revisions)
            if stalled >= self.patience:
                run.stop("no_improvement")
                return

    def _first(self, run: Run) -> Candidate:
        if not (self.induce or (self.induce is None and not run.setup.student.has_own_instructions(0))):
            return run.seed
        rows = run.rng.sample(run.setup.train, min(_SAMPLE, len(run.setup.train)))
        examples = "\n\n".join(
            f"Input: {run.setup.student.show(row)}\nLabel: {shown(run.board.gold[row])}" for row in rows
        )
        texts = run.ask(dspy.Predict(Induce), [{"examples": examples, "labels": run.labels}])
        induced = run.children([run.seed], texts, "induced")
        run.board.play(induced)
        return next(iter(run.board.ranked(induced)), run.seed)

    def _patterns(self, run: Run, current: Candidate, failures: list[int]) -> list[str]:
        inputs = {"instruction": run.text(current), "failure": run.describe(current, failures)}
        lines = run.ask(self.analyzer, [inputs], 1.0)[0].splitlines()
        causes = [cause for line in lines if (cause := " ".join(line.lstrip("-* ").split()))]
        for cause in causes:
            run.note("cause", cause, current)
        listed, rated = "\n".join(f"- {cause}" for cause in causes), []
        if causes and self.summarize:
            wanted = f"A few, and at least {self.patterns + 1}."
            inputs = {"instruction": run.text(current), "causes": listed, "patterns_wanted": wanted}
            rated = read_patterns(run.ask(self.summarizer, [inputs], 0.0)[0])
        if not rated:
            return [listed] if causes else []
        for pattern, importance in rated:
            run.note("pattern", f"{pattern} (importance {importance:g})", current)
        if not self.rank_patterns:
            run.rng.shuffle(rated)
        return [pattern for pattern, _ in rated[: self.patterns]]

    def _rewritten(self, run: Run, current: Candidate, patterns: list[str], revisor: dspy.Module) -> list[str]:
        inputs = {"instruction": run.text(current), "labels": run.labels, "length": run.length_limit}
        requests = [inputs | {"pattern_of_failure": each, "ways_to_change_it": self._steps()} for each in patterns]
        return run.ask(revisor, requests, 0.0, not_echoing=self._steps())

    def _steps(self) -> str:
        steps = []
        if self.deepen:
            steps.append("If a branch already covers this kind of input, deepen it with the detail that it lacks.")
        if self.branch:
            steps.append('If no branch covers it, add one, in the form "If ..., then ...; otherwise ...".')
        steps += [
            "Add a short tip or caution where a branch is not enough.",
            "Keep every other part of the instruction as it is.",
            "Last, prune: delete any branch that fits only one particular input.",
        ]
        return "\n".join(f"- {step}" for step in steps)

    def work(self, setup: Setup) -> tuple[Work, Work]:
        sizes, calls = setup.sizes, 2 + self.patterns
        share = setup.choosing_share
        longest = min(setup.max_chars or 6000, 4 * setup.reply_tokens)
        passes = (2 + self.depth * self.patterns) * share + self.depth * (1 - share)
        asked = 700 + _SAMPLE * (min(sizes.row_bytes, 700) + 100) + (sizes.label_bytes + longest) / 2
        return Work(2 * share, calls, 0, 300, 40), Work(passes, 1 + self.depth * calls, longest / 2, asked, longest / 3)


def read_patterns(reply: str) -> list[tuple[str, float]]:
    """Patterns with their importance, most important first. One without a rating counts 0."""
    patterns: list[tuple[str, float]] = []
    for line in reply.splitlines():
        rating = _IMPORTANCE.search(line)
        text = re.sub(
            r"^[\s\-*#]*(\d+[.)])?[\s*]*(pattern( \d+)?\W*[:-])?|\*\*", "", _IMPORTANCE.sub("", line), flags=re.I
        )
        text = " ".join(text.split()).strip(" -:|")
        if len(text) > 8 and not (line.rstrip().endswith(":") and not rating):
            patterns.append((text, float(rating[1]) if rating else 0.0))
        elif rating and patterns:  # the rating is on a line of its own
            patterns[-1] = (patterns[-1][0], float(rating[1]))
    return sorted(patterns, key=lambda pattern: -pattern[1])
