"""OPRO (Yang et al. 2024), as run by Choudhari et al. 2025."""

import dspy

from .search.beam import BeamSearch
from .search.candidate import Candidate
from .search.run import Run


class FirstInstruction(dspy.Signature):
    """Write an instruction for a language model that must give each input exactly one of the labels above.
    State the task, then define each label in a few words that set it apart from the others."""

    task: str = dspy.InputField()
    labels: str = dspy.InputField()
    length: str = dspy.InputField()
    instruction: str = dspy.OutputField(desc="the instruction")


class BetterInstruction(dspy.Signature):
    """Each instruction above told a language model to give an input one of the labels. Higher scores are better.
    Write one new instruction that will score higher than all of them. Make clear what sets the labels apart."""

    labels: str = dspy.InputField()
    scored_instructions: str = dspy.InputField()
    length: str = dspy.InputField()
    instruction: str = dspy.OutputField(desc="the new instruction, without a score,")


def from_scores(run: Run, beam: list[Candidate], count: int) -> list[Candidate]:
    """Show the beam with its scores, worst first, and ask for better."""
    history = "\n\n".join(
        f"Instruction: {run.text(each)}\nScore: {100 * (run.board.score(each) or 0):.0f}" for each in reversed(beam)
    )
    inputs = {"labels": run.labels, "scored_instructions": history, "length": run.length_limit}
    return run.children([beam[0]] * count, run.ask(dspy.Predict(BetterInstruction), [inputs] * count), "from scores")


class OPRO(BeamSearch):
    """Asks for instructions that define the labels, then for ones that beat the best three.

    Use it when label names are terse and the prompt model knows the field. Its prompts are long from the start.
    """

    def propose(self, run: Run, beam: list[Candidate]) -> list[Candidate]:
        if run.round > 1:
            return from_scores(run, beam, self.breadth)
        inputs = {"task": run.text(run.seed), "labels": run.labels, "length": run.length_limit}
        texts = run.ask(dspy.Predict(FirstInstruction), [inputs] * self.breadth)
        return run.children([run.seed] * self.breadth, texts, "with definitions")
