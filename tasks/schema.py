"""What a row is: which inputs it has, and how a model is shown them. Saved files depend on these exact words."""

import json
import string
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from ..errors import DataError, InputError, RowError
from .labels import MAX_TEXT_CHARS, as_text, short_list

_CHOICE_INPUTS = ("passage", "options")
_RESERVED = {*_CHOICE_INPUTS, "group", "label", "labels", "reasoning", "lm", "demos", "signature", "config", "self"}


def quote(text: Any) -> str:
    """A JSON string, which no content can end early. Half a surrogate pair cannot be sent, so it is replaced."""
    return json.dumps(str(text), ensure_ascii=False).encode(errors="replace").decode()


def lettered(options: Any) -> dict[str, str]:
    """Options as {letter: text}, from a mapping, a list, or either one as JSON. Empty options are left out."""
    if isinstance(options, str):
        try:
            options = json.loads(options)
        except ValueError:
            raise DataError(f"options must be a list or a mapping, got {options[:60]!r}") from None
    if not isinstance(options, Mapping):
        if isinstance(options, str) or not hasattr(options, "__len__") or len(options) > 26:
            raise DataError(f"options must be a mapping or a list of at most 26 texts, got {str(options)[:60]!r}")
        options = dict(zip(string.ascii_uppercase, options, strict=False))
    return {str(key).strip(): as_text(text).strip() for key, text in options.items() if as_text(text).strip()}


def clipped(text: str, chars: int) -> str:
    return text if len(text) <= chars else text[:chars] + "..."


@dataclass(frozen=True)
class Row:
    """One row, read.

    Attributes:
        shown: What a model is shown.
        text: Its words alone, to compare it with other rows.
        options: A multiple-choice row's texts by letter.
    """

    shown: str
    text: str
    options: dict[str, str] | None = None


@dataclass(frozen=True)
class Inputs:
    """A row's inputs: one `text`, perhaps with a `passage` and `options`, or several texts that are shown by name."""

    names: tuple[str, ...] = ("text",)

    @classmethod
    def named(cls, names: Iterable[str]) -> "Inputs":
        listed = (names,) if isinstance(names, str) else tuple(names)
        if not listed or len(set(listed)) < len(listed) or not all(isinstance(n, str) and n.strip() for n in listed):
            raise DataError(f"inputs must be one or more different names, got {list(listed)}")
        if taken := sorted(_RESERVED.intersection(listed)):
            raise DataError(f"an input cannot be named {short_list(taken)}; rename it")
        return cls(listed)

    @property
    def _is_single(self) -> bool:
        return self.names == ("text",)

    @property
    def _known(self) -> tuple[str, ...]:
        return (*self.names, *_CHOICE_INPUTS) if self._is_single else self.names

    def check(self, given: Mapping[str, Any]) -> None:
        """Refuse an input that would not reach the model. A row's `group` only routes it."""
        if unknown := [name for name in given if name not in self._known and name != "group"]:
            raise InputError(
                f"this classifier has no input {short_list(map(repr, unknown))}; it reads {short_list(self.names)}"
            )
        if not self._is_single and (missing := [name for name in self.names if name not in given]):
            raise InputError(f'the row lacks the input {short_list(map(repr, missing))}; pass "" if it is blank')

    def read(self, given: Mapping[str, Any]) -> Row:
        """Raises RowError for a row that cannot be classified."""
        return self._single(given) if self._is_single else self._several(given)

    def _single(self, given: Mapping[str, Any]) -> Row:
        text, passage, options = given.get("text"), given.get("passage"), given.get("options")
        if not isinstance(text, str) or not text.strip():
            raise RowError(f"there is no text to classify (got {text!r})")
        _check_length(len(text) + len(passage or ""))
        lines = [f"Passage: {quote(passage)}"] if passage else []
        words = f"{text}\n{passage}" if passage else text
        if options is None:
            return Row("\n".join([*lines, f"Text: {quote(text)}"]), words)
        choices = lettered(options)
        lines.append(f"Question: {quote(text)}")
        lines += [f"{letter}: {quote(option)}" for letter, option in choices.items()]
        return Row("\n".join(lines), words, choices)

    def _several(self, given: Mapping[str, Any]) -> Row:
        texts = {name: text for name in self.names if (text := as_text(given.get(name))).strip()}
        if not texts:
            raise RowError(f"there is no text to classify in {short_list(self.names)}")
        _check_length(sum(map(len, texts.values())))
        return Row("\n".join(f"{name}: {quote(text)}" for name, text in texts.items()), "\n".join(texts.values()))

    def kept(self, given: Mapping[str, Any], clip: int | None = None) -> dict[str, Any]:
        """The inputs that are not blank, as plain data. With `clip`, each named text is cut to that length."""
        plain: dict[str, Any] = {}
        for name in self._known:
            if name == "options":
                plain[name] = None if given.get(name) is None else lettered(given[name])
            else:
                text = as_text(given.get(name))
                plain[name] = clipped(text, clip) if clip and name in self.names else text
        return {name: value for name, value in plain.items() if value}


def _check_length(length: int) -> None:
    if length > MAX_TEXT_CHARS:
        raise RowError(f"the text has {length:,} characters and the limit is {MAX_TEXT_CHARS:,}")
