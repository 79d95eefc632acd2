"""How many tokens a row takes, so that a job can be priced with no call and no tokeniser."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from dspy.lm15 import Usage

from ..lms.cost import Tally
from ..lms.embedders import Embedded
from .questions.prompt import Prompt

_TOKENS_A_BYTE = 0.25
_PRIOR_SPREAD = 2000
"""In squared bytes. Rows of much the same length say little of what a byte adds, and the usual figure then stands."""
_TEMPLATE_TOKENS, _REPLY_TOKENS, _REASONING_TOKENS = 10, 10, 150


def question_bytes(prompt: Prompt, given: Mapping[str, Any], *, is_blind: bool = False) -> int:
    """The size of what follows the fixed text. Examples that only a paid embedder could choose are left out."""
    row = prompt.codebook.inputs.read(given)
    if any(each.is_paid for each in prompt.embedders):
        return len(row.shown.encode())
    return len(prompt.question(given, row, Embedded([row.text]), is_blind=is_blind).text.encode())


@dataclass(frozen=True)
class TokenUse:
    """A row's input tokens are `fixed`, plus `a_byte` for each of its `question_bytes`."""

    model: str
    prompt: str
    fixed: float
    a_byte: float
    cached: float
    output: float

    @classmethod
    def measured(cls, model: str, prompt: Prompt, sizes: Sequence[int], bills: Sequence[Tally]) -> "TokenUse":
        """From answers in the order that they were asked. The later ones met a cache as warm as production's."""
        lengths, read = np.array(sizes) - np.mean(sizes), np.array([bill.input_tokens for bill in bills])
        a_byte = max(0.0, (lengths @ read + _PRIOR_SPREAD * _TOKENS_A_BYTE) / (lengths @ lengths + _PRIOR_SPREAD))
        cached = np.mean([bill.cached_input_tokens for bill in bills[len(bills) // 2 :]])
        figures = [read.mean() - a_byte * np.mean(sizes), a_byte, cached, np.mean([b.output_tokens for b in bills])]
        return cls(model, prompt.fingerprint, *(round(float(each), 4) for each in figures))

    @classmethod
    def guessed(cls, prompt: Prompt) -> "TokenUse":
        is_paid = any(each.is_paid for each in prompt.embedders)
        fixed = _TEMPLATE_TOKENS + (prompt.usual_bytes if is_paid else len(prompt.text.encode())) * _TOKENS_A_BYTE
        output = _REASONING_TOKENS if prompt.codebook.chain_of_thought else _REPLY_TOKENS
        return cls("", prompt.fingerprint, fixed, _TOKENS_A_BYTE, 0, output)

    def holds_for(self, model: str, prompt: Prompt) -> bool:
        return (self.model, self.prompt) == (model, prompt.fingerprint)

    def usage(self, size: int) -> Usage:
        read = max(1, round(self.fixed + self.a_byte * size))
        cached = min(read, round(self.cached))
        return Usage(input_tokens=read, output_tokens=round(self.output), cache_read_tokens=cached)
