"""The text and settings that a classifier sends. Saved files depend on these exact words."""

from collections.abc import Mapping, Sequence
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

from dspy.lm15 import Request

from ...errors import RowError
from ...lms.asking import row_request
from ...lms.embedders import Embedded, Embedder
from ...lms.endpoint import Endpoint
from ...lms.journal import digest
from ...tasks.labels import short_list
from ...tasks.schema import Row, quote
from ...tasks.targets import Target, shown
from .codebook import Codebook
from .nearest import Nearest

_TOP_LOGPROBS = 20
_REASONING_TOKENS = 1024
_MOST_LISTED = 32
"""A reply has room for this many of the longest labels."""


class Demo(NamedTuple):
    """An example, with its row as the model is shown it."""

    shown: str
    label: Target
    reasoning: str = ""

    def __str__(self) -> str:
        reasoning = [f"Reasoning: {quote(self.reasoning)}"] if self.reasoning else []
        heading = "Label" if isinstance(self.label, str) else "Labels"
        return "\n".join([self.shown, *reasoning, f"{heading}: {shown(self.label)}"])


class Question(NamedTuple):
    """What follows the fixed text for one row, and the labels that its answer is held to."""

    text: str
    offered: tuple[str, ...]


class Prompt:
    """Asks every row about the same labels, with the same examples. Build one with `prompt_for`."""

    embedders: tuple[Embedder, ...] = ()
    has_shortlist = False

    def __init__(self, codebook: Codebook, instructions: str, demos: tuple[Demo, ...]) -> None:
        self.codebook, self._instructions, self._demos = codebook, instructions, demos

    @cached_property
    def text(self) -> str:
        """The fixed text that comes before every row."""
        return self._fixed(with_labels=not self.has_shortlist)

    @cached_property
    def _text_without_labels(self) -> str:
        return self._fixed(with_labels=False)

    @property
    def described(self) -> str:
        """For people: the fixed text, and what follows it."""
        return self.text

    @property
    def usual_bytes(self) -> float:
        """About how much comes before a row."""
        return len(self.text.encode(errors="replace"))

    @cached_property
    def fingerprint(self) -> str:
        return digest([self.text, self.codebook.framing, self.codebook.constrain])

    def _fixed(self, *, with_labels: bool) -> str:
        book = self.codebook
        blocks = [self._instructions]
        if with_labels:
            blocks.append(self._listing(book.labels))
        rules = list(book.rules)
        if book.catch_all:
            rules.append(f"If no other label fits, choose {quote(book.catch_all)}.")
        if rules:
            blocks.append("\n".join(["Rules:", *(f"- {rule}" for rule in rules)]))
        if self._demos:
            blocks += ["Examples:", *map(str, self._demos)]
        wanted, field = "exactly one label from the list", '"label": "..."'
        if book.multi_label:
            wanted, field = "every label from the list that applies, which may be none", '"labels": [...]'
        if book.chain_of_thought:
            ask = f'Think step by step, then give {wanted}, as JSON: {{"reasoning": "...", {field}}}'
        else:
            ask = f"Reply with {wanted}, as JSON: {{{field}}}"
        return "\n\n".join(filter(None, [*blocks, ask]))

    @cached_property
    def _lines(self) -> dict[str, str]:
        book = self.codebook
        marks = [f"{marker}." for marker in book.markers()] or ["-"] * len(book.labels)
        entries = zip(marks, book.labels, book.definitions, strict=True)
        return {name: f"{mark} {name}: {meaning}" if meaning else f"{mark} {name}" for mark, name, meaning in entries}

    def _listing(self, labels: Sequence[str]) -> str:
        return "\n".join(["Labels:", *(self._lines[label] for label in labels)])

    def question(self, given: Mapping[str, Any], row: Row, embedded: Embedded, *, is_blind: bool) -> Question:
        """`row` is `given`, read. With `is_blind`, no example that is chosen for it may be the row itself."""
        return Question(row.shown, self.codebook.labels if row.options is None else self._letters(row.options))

    def _letters(self, options: Mapping[str, str]) -> tuple[str, ...]:
        if self.codebook.multi_label:
            raise RowError("a multiple-choice row has one answer, and this classifier gives several labels")
        if len(options) < 2 or options.keys() - set(self.codebook.labels):
            raise RowError(
                f"a row needs 2 or more options named {short_list(self.codebook.labels)}; got {short_list(options)}"
            )
        return tuple(options)

    def lists_labels_in_schema(self, endpoint: Endpoint) -> bool:
        """Where the model reads and bills the schema, a bare list in the message would be paid for twice."""
        return self._may_list_in_schema and endpoint.reads_schema

    @cached_property
    def _may_list_in_schema(self) -> bool:
        """A bare list, within OpenAI's limits on an enum. Its strict mode also refuses a quotation mark in a value."""
        book, joined = self.codebook, "".join(self.codebook.labels)
        if self.has_shortlist or not book.constrain or book.label_style != "hyphen" or any(book.definitions):
            return False
        return '"' not in joined and (len(book.labels) <= 250 or (len(book.labels) <= 1000 and len(joined) <= 15_000))

    def request(self, endpoint: Endpoint, question: Question, options: Mapping[str, Any]) -> tuple[Request, Any]:
        """The request for a question, and a short key that stands for it."""
        book = self.codebook
        settings = self._usual_settings if question.offered is book.labels else self._settings(question.offered)
        return row_request(
            endpoint,
            self._text_without_labels if self.lists_labels_in_schema(endpoint) else self.text,
            question.text,
            framing=book.framing,
            settings={**settings, **options},
            chain_of_thought=book.chain_of_thought,
            schema_varies=self.has_shortlist and book.constrain,
        )

    @cached_property
    def _usual_settings(self) -> dict[str, Any]:
        return self._settings(self.codebook.labels)

    def _settings(self, offered: Sequence[str]) -> dict[str, Any]:
        book = self.codebook
        lengths = sorted(len(label.encode()) for label in offered)
        longest = sum(length + 3 for length in lengths[-_MOST_LISTED:]) if book.multi_label else lengths[-1]
        settings: dict[str, Any] = {
            "temperature": 0,
            "max_tokens": longest + (_REASONING_TOKENS if book.chain_of_thought else 48),
            "logprobs": True,
            "top_logprobs": _TOP_LOGPROBS if book.probabilities else None,
        }
        if book.constrain:
            fields: dict[str, Any] = {"reasoning": {"type": "string"}} if book.chain_of_thought else {}
            label = {"type": "string", "enum": list(offered)}
            fields[book.output] = {"type": "array", "items": label} if book.multi_label else label
            schema = {"type": "object", "properties": fields, "required": list(fields), "additionalProperties": False}
            named = {"name": "answer", "strict": True, "schema": schema}
            settings["response_format"] = {"type": "json_schema", "json_schema": named}
        return settings


class NearestPrompt(Prompt):
    """After the fixed text, each row gets its own shortlist and its nearest examples."""

    def __init__(self, codebook: Codebook, instructions: str, demos: tuple[Demo, ...], nearest: Nearest) -> None:
        super().__init__(codebook, instructions, demos)
        self._nearest = nearest
        self.embedders = (nearest.embedder,) if nearest.embedder else ()
        self.has_shortlist = nearest.shortlist is not None

    @property
    def described(self) -> str:
        return f"{self.text}\n\n[For each row: {self._nearest}]"

    @cached_property
    def usual_bytes(self) -> float:
        nearest = self._nearest
        a_line = len(self._listing(self.codebook.labels).encode()) / len(self.codebook.labels)
        examples = (Demo(row.shown, each.label) for row, each in zip(nearest.rows, nearest.neighbours, strict=True))
        an_example = sum(len(str(each).encode()) for each in examples) / len(nearest.rows)
        return super().usual_bytes + (nearest.shortlist or 0) * a_line + nearest.count * an_example

    @cached_property
    def fingerprint(self) -> str:
        book = self.codebook
        return digest([self.text, book.framing, book.constrain, [*self._lines.values()], self._nearest.fingerprint])

    def question(self, given: Mapping[str, Any], row: Row, embedded: Embedded, *, is_blind: bool) -> Question:
        if row.options is not None:
            raise RowError("this classifier was compiled on rows without options")
        book, nearest = self.codebook, self._nearest
        left_off, places = nearest.choose(embedded, nearest.twins(given) if is_blind else [])
        offered, blocks = book.labels, []
        if self.has_shortlist:
            offered = tuple(label for label in book.labels if label not in left_off or label == book.catch_all)
            blocks.append(self._listing(offered))
        if places:
            blocks.append("Examples:")
        blocks += [str(Demo(nearest.rows[place].shown, nearest.neighbours[place].label)) for place in places]
        return Question("\n\n".join([*blocks, row.shown]), offered)


@lru_cache(maxsize=256)
def prompt_for(codebook: Codebook, instructions: str, demos: tuple[Demo, ...], nearest: Nearest | None) -> Prompt:
    return NearestPrompt(codebook, instructions, demos, nearest) if nearest else Prompt(codebook, instructions, demos)
