"""What a compile is likely to cost, worked out without calling a model."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean
from string import ascii_letters
from typing import NamedTuple

import dspy
from dspy.lm15 import Usage

from ...lms.budget import Budget
from ...lms.cost import Tally, dollars
from ...lms.tracked import endpoint_behind
from ...modules.classifier import Classifier
from ...tasks.targets import members
from .student import Student

LOW, TYPICAL, HIGH = 4.8, 4.0, 2.8
"""Bytes a token."""
_HIGH_FOR_PROSE = 3.5
_OF_PROSE, _MOST_OTHER_BYTES = f"{ascii_letters} .,?'".encode(), 0.03
"""Plain words in the Latin alphabet take more bytes a token than digits, signs and other scripts do."""
EXAMPLE_BYTES = 15
"""Around an example's text and label."""
_ANSWER_BYTES, _OTHER_OUTPUT_TOKENS, _TEMPLATE_BYTES = 16, 600, 200


class Work(NamedTuple):
    """An amount of work: passes over the rows, calls to the prompt model, and the typical sizes, in bytes, of what
    a candidate adds to the seed prompt and of a prompt-model call's input and reply."""

    passes: float
    proposals: float = 0
    growth: float = 0
    proposal_input: float = 0
    proposal_output: float = 0

    @classmethod
    def sum(cls, works: Sequence["Work"]) -> "Work":
        passes, proposals = sum(each.passes for each in works), sum(each.proposals for each in works)
        return cls(
            passes,
            proposals,
            sum(each.passes * each.growth for each in works) / (passes or 1),
            sum(each.proposals * each.proposal_input for each in works) / (proposals or 1),
            sum(each.proposals * each.proposal_output for each in works) / (proposals or 1),
        )


@dataclass(frozen=True, repr=False)
class Estimate:
    """A (low, high) range for each figure, within the budget. `usd` is None if a price is unknown."""

    calls: tuple[int, int]
    tokens: tuple[int, int]
    usd: tuple[float, float] | None

    @classmethod
    def between(cls, low: Tally, high: Tally, budget: Budget) -> "Estimate":
        def capped(name: str) -> tuple[float, ...]:
            cap = getattr(budget, name)
            return tuple(getattr(end, name) if cap is None else min(getattr(end, name), cap) for end in (low, high))

        return cls(capped("calls"), capped("tokens"), None if high.usd is None else capped("usd"))  # type: ignore[arg-type]

    def __repr__(self) -> str:
        money = "price unknown" if self.usd is None else f"{dollars(self.usd[0])} to {dollars(self.usd[1])}"
        return f"{self.calls[0]:,} to {self.calls[1]:,} calls, {self.tokens[0]:,} to {self.tokens[1]:,} tokens, {money}"


class Sizes:
    """The size of the student's calls."""

    def __init__(self, student: Student, prompt_model: dspy.BaseLM) -> None:
        self._student, self._prompt_model = student, prompt_model
        self.rows, self.labels = len(student.rows), len(student.reader.labels)
        texts = ["".join(map(str, row.inputs().values())).encode(errors="replace") for row in student.rows]
        lengths = sorted(map(len, texts))
        self.row_bytes, self.short_row_bytes = fmean(lengths), fmean(lengths[: 1 + self.rows // 2])
        others = sum(len(text.translate(None, _OF_PROSE)) for text in texts)
        self._is_prose = others < _MOST_OTHER_BYTES * sum(lengths)
        self.label_bytes = sum(len(label.encode()) + 3 for label in student.reader.labels)
        a_row = fmean(len(members(target)) for target in student.reader.gold)
        self._answer_bytes = a_row * self.label_bytes / self.labels
        self.seed_bytes = max(len(state.instructions.encode()) for state in student.states)
        self._fixed = [_fixed_bytes(predictor) for predictor in student.predictors]

    def row(self, growth: float = 0, per_token: float = TYPICAL) -> Tally:
        """One row through every predictor."""
        total, unseen = Tally(), 0
        if per_token == HIGH:
            unseen = _TEMPLATE_BYTES + self.label_bytes  # a schema may be billed
            per_token = _HIGH_FOR_PROSE if self._is_prose else HIGH
        for predictor, lm, fixed in zip(self._student.predictors, self._student.lms, self._fixed, strict=True):
            others = len(predictor.signature.output_fields) - 1
            reply = _ANSWER_BYTES + self._answer_bytes + _OTHER_OUTPUT_TOKENS * TYPICAL / per_token * others
            total = total.plus(_call(lm, (fixed + growth + self.row_bytes + unseen) / per_token, reply / per_token))
        return total

    def proposal(self, input_bytes: float, output_bytes: float, per_token: float = TYPICAL) -> Tally:
        return _call(self._prompt_model, input_bytes / per_token, output_bytes / per_token)

    def of(self, work: Work, per_token: float) -> Tally:
        scoring = self.row(work.growth, per_token).times(work.passes * self.rows)
        proposing = self.proposal(work.proposal_input, work.proposal_output, per_token).times(work.proposals)
        return scoring.plus(proposing)


def _call(lm: dspy.BaseLM, read: float, written: float) -> Tally:
    return Tally.of(Usage(input_tokens=round(read), output_tokens=round(written)), endpoint_behind(lm).price)


def _fixed_bytes(predictor: dspy.Predict) -> float:
    if isinstance(predictor, Classifier):
        return predictor.current_prompt().usual_bytes
    adapter = dspy.settings.adapter or dspy.XMLAdapter()
    prompt = adapter.format(predictor.signature, predictor.demos, {})
    return len("".join([str(prompt.system or ""), *(message.text or "" for message in prompt.messages)]).encode())
