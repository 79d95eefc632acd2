"""What a classifier remembers of its last compile, so that the next pays only for what is new. It holds no text."""

import hashlib
import heapq
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

from dspy.lm15 import Usage

from ..errors import RowError
from ..lms.books import Books
from ..lms.cost import Tally
from ..lms.journal import digest
from ..tasks.labels import fold
from ..tasks.schema import Row
from ..tasks.targets import Target
from .evidence.lines import from_line, to_line
from .evidence.reading import Reading
from .questions.codebook import Codebook
from .questions.settings import answer_settings
from .stages import Stages

MOST_LABELLED = 5000
_CHANCES_KEPT = 24
_KEY_CHARS = 16


def text_key(row: Row) -> str:
    return hashlib.sha256(fold(row.text).encode(errors="replace")).hexdigest()[:_KEY_CHARS]


def known_key(codebook: Codebook, given: Mapping[str, Any]) -> str:
    """The `text_key` of a row's inputs; "" if they cannot be read."""
    try:
        return text_key(codebook.inputs.read(given))
    except RowError:
        return ""


def question_key(stages: Stages, given: Mapping[str, Any], ledger: Books | None = None) -> str:
    """Stands for all that the model is sent about a row while it is scored."""
    prompt, book = stages.prompt, stages.prompt.codebook
    question = prompt.question(*stages.take(given, ledger), is_blind=True)
    form = [book.framing, book.constrain, book.probabilities, answer_settings(stages.settings)]
    return digest([stages.model, prompt.text, form, question.text])[:_KEY_CHARS]


class Trial(NamedTuple):
    """How a classifier did on rows that it had not learnt from.

    Attributes:
        stamp: `Classifier.stamp` at the time. The answers are those of no other state.
        folds: 0 if the rows were held out, and have never been trained on.
        answers: Lines, by `text_key`.
    """

    model: str
    stamp: str
    folds: int
    answers: Mapping[str, str]
    tokens_a_row: float | None
    usd_per_1000_rows: float | None


@dataclass(frozen=True, eq=False, repr=False)
class Memory:
    """
    Attributes:
        labels: What the places in its lines stand for.
        rows: How many different labelled rows the classifier learnt from.
        labelled: The labels of up to `MOST_LABELLED` of those, by `text_key`.
        answers: The model's own answers and their tokens, by `question_key`.
    """

    labels: tuple[str, ...]
    rows: int = 0
    labelled: Mapping[str, str] = field(default_factory=dict)
    answers: Mapping[str, str] = field(default_factory=dict)
    trial: Trial | None = None

    def target(self, line: str) -> Target | None:
        return from_line(self.labels, line)[0]

    def answer(self, key: str) -> tuple[Reading, Usage] | None:
        if key not in self.answers:
            return None
        label, chances, confidence, rest, read, cached, written = from_line(self.labels, self.answers[key])
        if rest is not None:
            chances = dict.fromkeys(self.labels, rest) | chances
        usage = Usage(input_tokens=read, output_tokens=written, cache_read_tokens=cached)
        return Reading("", label, confidence, chances), usage

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self


def answer_line(labels: Sequence[str], reading: Reading, bill: Tally) -> str:
    """The likeliest labels keep their own probabilities, and the rest share their median."""
    chances, rest = reading.probabilities, None
    if chances and len(chances) > _CHANCES_KEPT:
        likeliest = heapq.nlargest((len(chances) + _CHANCES_KEPT + 1) // 2, chances.items(), key=lambda item: item[1])
        chances, rest = dict(likeliest[:_CHANCES_KEPT]), float(f"{likeliest[-1][1]:.4g}")
    confidence = reading.confidence and round(reading.confidence, 4)
    tokens = bill.input_tokens, bill.cached_input_tokens, bill.output_tokens
    return to_line(labels, reading.label, chances, confidence, rest, *tokens)
