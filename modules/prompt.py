"""The text and settings that a classifier sends. Saved files depend on these exact words."""

import json
from collections.abc import Mapping, Sequence
from functools import cached_property, lru_cache
from typing import Any

from dspy.lm15 import Request

from ..errors import RowError
from ..lms.asking import row_request
from ..lms.endpoint import Endpoint
from ..lms.journal import digest
from ..tasks.inputs import lettered
from ..tasks.labels import MAX_TEXT_CHARS, some
from .answers import AnswerReader
from .codebook import Codebook

Demo = tuple[str, str, str]
"""A rendered row, its reasoning (or nothing) and its label."""

_TOP_LOGPROBS = 20
_REASONING_TOKENS = 1024


def _quote(text: Any) -> str:
    """A JSON string, which no content can end early. Half a surrogate pair cannot be sent, so it is replaced."""
    return json.dumps(str(text), ensure_ascii=False).encode(errors="replace").decode()


def render_row(inputs: Mapping[str, Any]) -> str:
    text, passage, options = inputs.get("text"), inputs.get("passage"), inputs.get("options")
    if not isinstance(text, str) or not text.strip():
        raise RowError(f"there is no text to classify (got {text!r})")
    if (length := len(text) + len(passage or "")) > MAX_TEXT_CHARS:
        raise RowError(f"the text has {length:,} characters and the limit is {MAX_TEXT_CHARS:,}")
    lines = [f"Passage: {_quote(passage)}"] if passage else []
    if options is None:
        return "\n".join([*lines, f"Text: {_quote(text)}"])
    lines.append(f"Question: {_quote(text)}")
    return "\n".join(lines + [f"{letter}: {_quote(option)}" for letter, option in lettered(options).items()])


class Prompt:
    """Everything that is the same for every row. Build one with `prompt_for`."""

    def __init__(self, codebook: Codebook, instructions: str, demos: tuple[Demo, ...]) -> None:
        self.codebook, self._instructions, self._demos = codebook, instructions, demos
        self.reader = AnswerReader(codebook.labels, codebook.markers())

    @cached_property
    def text(self) -> str:
        return self.head(with_labels=True)

    @cached_property
    def _text_without_labels(self) -> str:
        return self.head(with_labels=False)

    @cached_property
    def fingerprint(self) -> str:
        return digest([self.text, self.codebook.framing, self.codebook.constrain])

    def head(self, *, with_labels: bool) -> str:
        book = self.codebook
        blocks = [self._instructions]
        if with_labels:
            marks = [f"{marker}." for marker in book.markers()] or ["-"] * len(book.labels)
            entries = zip(marks, book.labels, book.definitions, strict=True)
            lines = [f"{mark} {label}: {meaning}" if meaning else f"{mark} {label}" for mark, label, meaning in entries]
            blocks.append("\n".join(["Labels:", *lines]))
        rules = [
            *book.rules,
            *([f"If no other label fits, choose {_quote(book.catch_all)}."] if book.catch_all else []),
        ]
        if rules:
            blocks.append("\n".join(["Rules:", *(f"- {rule}" for rule in rules)]))
        if self._demos:
            blocks.append("Examples:")
        for row, reasoning, label in self._demos:
            blocks.append(
                "\n".join([row, *([f"Reasoning: {_quote(reasoning)}"] if reasoning else []), f"Label: {label}"])
            )
        if book.chain_of_thought:
            ask = "Think step by step, then give exactly one label from the list, as JSON: "
            ask += '{"reasoning": "...", "label": "..."}'
        else:
            ask = 'Reply with exactly one label from the list, as JSON: {"label": "..."}'
        return "\n\n".join(filter(None, [*blocks, ask]))

    def allowed(self, inputs: Mapping[str, Any]) -> tuple[str, ...]:
        """The labels that this row may get: all of them, or the letters of its own options."""
        if inputs.get("options") is None:
            return self.codebook.labels
        letters = tuple(lettered(inputs["options"]))
        if len(letters) < 2 or set(letters) - set(self.codebook.labels):
            raise RowError(f"a row needs 2 or more options named {some(self.codebook.labels)}; got {some(letters)}")
        return letters

    def lists_labels_in_schema(self, endpoint: Endpoint) -> bool:
        """Where the model reads and bills the schema, a bare list in the message would be paid for twice."""
        book = self.codebook
        return self._is_bare and book.constrain and self._fits_a_schema and endpoint.reads_schema

    @cached_property
    def _is_bare(self) -> bool:
        return self.codebook.label_style == "hyphen" and not any(self.codebook.definitions)

    @cached_property
    def _fits_a_schema(self) -> bool:
        """OpenAI's documented limits on an enum. Its strict mode also refuses a quotation mark in a value."""
        labels = self.codebook.labels
        joined = "".join(labels)
        return '"' not in joined and (len(labels) <= 250 or (len(labels) <= 1000 and len(joined) <= 15_000))

    def request(self, endpoint: Endpoint, inputs: Mapping[str, Any], options: Mapping[str, Any]) -> tuple[Request, Any]:
        """The request for a row, and a short key that stands for it."""
        return row_request(
            endpoint,
            self._text_without_labels if self.lists_labels_in_schema(endpoint) else self.text,
            render_row(inputs),
            framing=self.codebook.framing,
            settings={**self._settings(self.allowed(inputs)), **options},
            chain_of_thought=self.codebook.chain_of_thought,
        )

    def _settings(self, allowed: Sequence[str]) -> dict[str, Any]:
        book = self.codebook
        longest = max(len(label.encode()) for label in allowed)
        settings: dict[str, Any] = {
            "temperature": 0,
            "max_tokens": longest + (_REASONING_TOKENS if book.chain_of_thought else 48),
            "logprobs": True,
            "top_logprobs": _TOP_LOGPROBS if book.probabilities else None,
        }
        if book.constrain:
            fields: dict[str, Any] = {"reasoning": {"type": "string"}} if book.chain_of_thought else {}
            fields["label"] = {"type": "string", "enum": list(allowed)}
            schema = {"type": "object", "properties": fields, "required": list(fields), "additionalProperties": False}
            named = {"name": "answer", "strict": True, "schema": schema}
            settings["response_format"] = {"type": "json_schema", "json_schema": named}
        return settings


prompt_for = lru_cache(maxsize=512)(Prompt)
