"""Choosing the tokens of one reply: freely, or within a JSON schema."""

import json
import random
from collections.abc import Generator
from typing import Any

import torch
from dspy.lm15 import Config, TokenLogprob, TopLogprob, UnsupportedFeatureError

from .batcher import Steps
from .runners import Sequence
from .vocabulary import Vocabulary


class _OutOfTokens(Exception):
    pass


class Reply:
    """Appends a reply to a sequence. Tokens that a schema leaves no choice about cost no forward pass."""

    def __init__(self, sequence: Sequence, config: Config, limit: int, vocabulary: Vocabulary) -> None:
        self._sequence, self._tokens, self._start = sequence, sequence.tokens, len(sequence.tokens)
        self._config, self._limit, self._vocabulary = config, limit, vocabulary
        self._fields = _fields(config.response_format)
        self._random = torch.Generator().manual_seed(random.getrandbits(62) if config.seed is None else config.seed)
        self.logprobs: list[TokenLogprob] = []
        self.cut_off = False

    def __len__(self) -> int:
        return len(self._tokens) - self._start

    @property
    def text(self) -> str:
        text = self._vocabulary.decode(self._tokens[self._start :])
        for stop in self._config.stop:
            text = text.partition(stop)[0]
        return text

    def steps(self) -> Steps:
        try:
            yield from self._object() if self._fields else self._prose()
        except _OutOfTokens:
            self.cut_off = True

    def _prose(self) -> Steps:
        while True:
            token, top = yield from self._choose()
            if token in self._vocabulary.ends:
                return
            self._append(token, top)
            if self._config.stop and len(self.text) < len(self._vocabulary.decode(self._tokens[self._start :])):
                return

    def _object(self) -> Steps:
        lead = "{"
        for index, (name, values, is_list) in enumerate(self._fields, 1):
            lead += f"{json.dumps(name, ensure_ascii=False)}: "
            close = "}" if index == len(self._fields) else ","
            if values is None:
                yield from self._one_of((lead + '"',))
                yield from self._string()
                yield from self._one_of(('"' + close,))
            elif is_list:
                yield from self._list(lead, values, close)
            else:
                yield from self._one_of(tuple(lead + json.dumps(value, ensure_ascii=False) + close for value in values))
            lead = " "

    def _list(self, lead: str, values: list[Any], close: str) -> Steps:
        """Each value at most once. An item is chosen with the mark after it, since tokens join that to the quote."""
        left, lead = [json.dumps(value, ensure_ascii=False) for value in values], lead + "["
        ends = [f"{lead}]{close}"]
        while True:
            ends += [f"{lead}{item}]{close}" for item in left]
            going_on = {f"{lead}{item},": item for item in left if len(left) > 1}
            start = len(self._tokens)
            yield from self._one_of((*ends, *going_on))
            written = self._tokens[start:]
            item = next((item for text, item in going_on.items() if self._vocabulary.encoded(text) == written), None)
            if item is None:
                return
            left.remove(item)
            lead, ends = " ", []

    def _one_of(self, texts: tuple[str, ...]) -> Steps:
        node = self._vocabulary.tree(texts)
        while node:
            token, top = (yield from self._choose(list(node))) if len(node) > 1 else (next(iter(node)), None)
            self._append(token, top)
            node = node[token]

    def _string(self) -> Steps:
        """The inside of a JSON string, ended early enough to leave room for the fields after it."""
        while len(self) < self._limit * 0.8:
            token, top = yield from self._choose(banned=self._vocabulary.not_in_strings)
            inside, quote, _ = self._vocabulary.decode([token]).partition('"')
            if quote:
                for part in self._vocabulary.encode(inside):
                    self._append(part, None)
                return
            self._append(token, top)

    def _choose(
        self, allowed: list[int] | None = None, banned: torch.Tensor | None = None
    ) -> Generator[None, torch.Tensor, tuple[int, list[tuple[int, float]]]]:
        """The next token, and the scores to report: its own first, then the likeliest alternatives."""
        if len(self) >= self._limit:
            raise _OutOfTokens
        self._sequence.allowed = allowed
        logits = (yield)[: self._vocabulary.size]
        if banned is not None:
            logits = logits.index_fill(0, banned, -torch.inf)
        chosen = self._sample(logits)
        ids = allowed or range(len(logits))
        if self._config.logprobs is None:
            return ids[chosen], []
        logprobs = logits.log_softmax(0)
        top = logprobs.topk(min(self._config.logprobs, len(logprobs))).indices.tolist()
        return ids[chosen], [(ids[index], float(logprobs[index])) for index in [chosen, *top]]

    def _sample(self, logits: torch.Tensor) -> int:
        if not self._config.temperature:
            return int(logits.argmax())
        top = logits.topk(min(self._config.top_k or 50, len(logits)))
        weights = (top.values / self._config.temperature).softmax(0)
        weights[weights.cumsum(0) - weights > (self._config.top_p or 0.95)] = 0
        return int(top.indices[torch.multinomial(weights, 1, generator=self._random)])

    def _append(self, token: int, scores: list[tuple[int, float]] | None) -> None:
        if len(self) >= self._limit:
            raise _OutOfTokens
        self._tokens.append(token)
        if self._config.logprobs is not None:
            own, *top = (
                TopLogprob(self._vocabulary.piece(id_), logprob, self._vocabulary.piece_bytes(id_))
                for id_, logprob in scores or [(token, 0.0)] * (2 if self._config.logprobs else 1)
            )
            self.logprobs.append(TokenLogprob(own.token, own.logprob, own.bytes, top=tuple(top)))


def _fields(response_format: Any) -> list[tuple[str, list[Any] | None, bool]]:
    """Each property of the schema with its allowed values (None for any string), and whether it is a list of them."""
    if not response_format or response_format["type"] != "json_schema":
        return []
    properties = response_format["schema"].get("properties", {})
    fields = [(name, spec.get("items", spec).get("enum"), "items" in spec) for name, spec in properties.items()]
    if not fields or any(values is None and properties[name].get("type") != "string" for name, values, _ in fields):
        raise UnsupportedFeatureError(
            "the embedded model's response schema must be a flat object of strings, enums and lists of an enum"
        )
    return fields
