"""ProTeGi (Pryzant et al. 2023), as run by Choudhari et al. 2025."""

import math
from collections import Counter
from typing import Any, ClassVar

import dspy

from ..errors import check_count
from .ape import paraphrases
from .search.beam import BEAM, BeamSearch, in_turn
from .search.candidate import Candidate
from .search.estimate import Work
from .search.run import Run
from .search.setup import Setup

_ERRORS_A_CRITIQUE = 4
_TEMPERATURE = 0.7


class Critique(dspy.Signature):
    """A classifier followed the instruction above and made these mistakes.
    In two or three sentences, say what the instruction fails to make clear."""

    instruction: str = dspy.InputField()
    labels: str = dspy.InputField()
    mistakes: str = dspy.InputField()
    critique: str = dspy.OutputField(desc="the critique")


class Rewrite(dspy.Signature):
    """Rewrite the classifier's instruction so that the critique no longer applies. Keep what already works.
    Speak of kinds of input, and do not quote the mistakes."""

    instruction: str = dspy.InputField()
    labels: str = dspy.InputField()
    mistakes: str = dspy.InputField()
    critique: str = dspy.InputField()
    length: str = dspy.InputField()
    rewritten: str = dspy.OutputField(desc="the rewritten instruction")


class ProTeGi(BeamSearch):
    """Critiques each instruction from its mistakes, rewrites it against each critique, and paraphrases the rewrites.

    Use it when the labels mean something that their names do not say. Other arguments are those of `BeamSearch`.

    Args:
        critiques: Critiques a parent. By default just enough to fill the round, so none is written and thrown away.
        paraphrases: Paraphrases a rewrite.
        parents_compete: Whether a parent can stay in the beam.
    """

    least_work = Work(passes=2, proposals=2, proposal_input=800, proposal_output=200)
    published: ClassVar[dict[str, Any]] = {
        **BeamSearch.published,
        "selector": "halving",
        "critiques": 4,
        "paraphrases": 2,
        "parents_compete": False,
    }

    def __init__(
        self, *, critiques: int | None = None, paraphrases: int = 1, parents_compete: bool = True, **beam: Any
    ) -> None:
        super().__init__(**beam)
        self.critiques = None if critiques is None else check_count("critiques", critiques)
        self.paraphrases = check_count("paraphrases", paraphrases, 0)
        self.parents_compete = parents_compete

    def propose(self, run: Run, beam: list[Candidate]) -> list[Candidate]:
        quotas = Counter(in_turn(beam, self.breadth))
        cases = [
            (parent, group) for parent, quota in quotas.items() for group in self._error_groups(run, parent, quota)
        ]
        if not cases and not self.follow_paper:
            run.stop("no_errors")
            return []
        shown = [
            {"instruction": run.text(parent), "labels": run.labels, "mistakes": run.describe(parent, group)}
            for parent, group in cases
        ]
        critiques = run.ask(dspy.Predict(Critique), shown, _TEMPERATURE)
        parents, requests = [], []
        for (parent, _), inputs, critique in zip(cases, shown, critiques, strict=True):
            if critique:
                run.note("critique", critique, parent)
                parents.append(parent)
                requests.append({**inputs, "critique": critique, "length": run.length_limit})
        rewrites = run.children(parents, run.ask(dspy.Predict(Rewrite), requests, _TEMPERATURE), "rewrite")
        # The paper has no early stop, so a parent with no mistakes to critique is paraphrased as it is.
        faultless = [parent for parent in quotas if self.follow_paper and parent not in dict(cases)]
        sources = (rewrites + faultless) * self.paraphrases
        if self.critiques is None:
            sources = sources[: max(0, self.breadth - len(rewrites))]
        reworded = paraphrases(run, sources, with_labels=self.follow_paper, temperature=_TEMPERATURE)
        if self.critiques is None:
            return rewrites + reworded
        kept = []
        for parent, quota in quotas.items():
            own = [child for child in rewrites if child.parent is parent]
            own += [child for child in reworded if child.parent in (parent, *own)]
            kept += run.rng.sample(own, min(quota, len(own)))
        return kept

    def _error_groups(self, run: Run, parent: Candidate, quota: int) -> list[list[int]]:
        count = self.critiques or math.ceil(quota / (1 + self.paraphrases))
        errors = run.mistakes(parent, count * _ERRORS_A_CRITIQUE)
        if len(errors) == count * _ERRORS_A_CRITIQUE:
            return [errors[start::count] for start in range(count)]
        return [run.rng.sample(errors, min(_ERRORS_A_CRITIQUE, len(errors))) for _ in range(count if errors else 0)]

    def work(self, setup: Setup) -> tuple[Work, Work]:
        least, most = super().work(setup)
        a_round = BEAM * self.critiques * (2 + self.paraphrases) if self.critiques else 2 * self.breadth + BEAM
        mistakes = _ERRORS_A_CRITIQUE * (min(setup.sizes.row_bytes, 700) + 100)
        searching = self.depth * BEAM * (1 - setup.choosing_share)
        return least._replace(proposals=least.proposals * 0.6), most._replace(
            passes=most.passes + searching,
            proposals=self.depth * a_round,
            proposal_input=most.proposal_input / 2 + mistakes,
        )
