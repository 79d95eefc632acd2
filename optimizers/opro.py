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


class MetaPrompt(dspy.Signature):
    """Write an instruction for a language model that must give each input exactly one of the labels above.
    State the task, then define each label in a few words that set it apart from the others.
    If earlier instructions are shown with scores, higher is better: write a new one that will beat them all."""

    task: str = dspy.InputField()
    labels: str = dspy.InputField()
    scored_instructions: str = dspy.InputField()
    length: str = dspy.InputField()
    instruction: str = dspy.OutputField(desc="the new instruction, without a score,")


def _worst_first(run: Run, scored: list[Candidate]) -> str:
    return "\n\n".join(
        f"Instruction: {run.text(each)}\nScore: {100 * (run.board.score(each) or 0):.0f}" for each in reversed(scored)
    )


def from_scores(run: Run, beam: list[Candidate], count: int) -> list[Candidate]:
    """Show the beam with its scores and ask for better. Definitions are left to the writer, so prompts stay short."""
    inputs = {"labels": run.labels, "scored_instructions": _worst_first(run, beam), "length": run.length_limit}
    return run.children([beam[0]] * count, run.ask(dspy.Predict(BetterInstruction), [inputs] * count), "from scores")


def from_meta_prompt(run: Run, beam: list[Candidate], count: int) -> list[Candidate]:
    """The paper's one request, for every round. It always asks for definitions, and never scores the seed."""
    history = _worst_first(run, [each for each in beam if each is not run.seed])
    inputs = {"task": run.text(run.seed), "labels": run.labels, "length": run.length_limit}
    texts = run.ask(dspy.Predict(MetaPrompt), [inputs | {"scored_instructions": history}] * count)
    return run.children([beam[0]] * count, texts, "from scores" if history else "with definitions")


class OPRO(BeamSearch):
    """Asks for instructions that define the labels, then for ones that beat the best three.

    Use it when label names are terse and the prompt model knows the field. Its prompts are long from the start.
    """

    def propose(self, run: Run, beam: list[Candidate]) -> list[Candidate]:
        if self.follow_paper:
            return from_meta_prompt(run, beam, self.breadth)
        if run.round > 1:
            return from_scores(run, beam, self.breadth)
        inputs = {"task": run.text(run.seed), "labels": run.labels, "length": run.length_limit}
        texts = run.ask(dspy.Predict(FirstInstruction), [inputs] * self.breadth)
        return run.children([run.seed] * self.breadth, texts, "with definitions")
