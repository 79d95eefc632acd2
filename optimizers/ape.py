"""APE (Zhou et al. 2023), as run by Choudhari et al. 2025."""

import dspy

from .search.beam import BeamSearch, in_turn
from .search.candidate import Candidate
from .search.run import Run


class Paraphrase(dspy.Signature):
    """The instruction above is given to a text classifier. Say the same thing in different words.
    Keep its meaning and every label name that it uses. Do not carry it out."""

    instruction: str = dspy.InputField()
    labels: str = dspy.InputField()
    paraphrase: str = dspy.OutputField(desc="the reworded instruction")


def paraphrases(run: Run, parents: list[Candidate], *, with_labels: bool, temperature: float = 1.0) -> list[Candidate]:
    """One paraphrase of each parent. The paper's prompts hold the label list, so its writer sees it."""
    requests = [{"instruction": run.text(parent), "labels": run.labels if with_labels else ""} for parent in parents]
    return run.children(parents, run.ask(dspy.Predict(Paraphrase), requests, temperature), "paraphrase")


class APE(BeamSearch):
    """Paraphrases the best instructions so far. The prompt model sees no scores and no rows.

    Use it when the seed already says all that matters, and prompts must stay short.
    """

    def propose(self, run: Run, beam: list[Candidate]) -> list[Candidate]:
        return paraphrases(run, in_turn(beam, self.breadth), with_labels=self.follow_paper)

    def standing(self, run: Run, beam: list[Candidate]) -> list[Candidate]:
        """The paper's Algorithm 1 selects among one round's prompts."""
        return [] if self.follow_paper else beam
