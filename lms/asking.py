"""The request for one row of a classifier, in the form that its provider answers best and bills least."""

import json
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from dspy.lm15 import CacheConfig, Config, Message, Reasoning, Request

from .dspy_private import build_request
from .endpoint import Endpoint
from .journal import digest

_FORMS_KEPT = 256
# No provider caches under 1,024 tokens, and real text has over two bytes a token.
_CACHEABLE_BYTES = 2048
# The most that OpenAI's reasoning models list on its chat API. Asking the same on Responses lets one calibration
# serve live calls, exports and batches.
CHAT_ALTERNATIVES = 5


class _Form(NamedTuple):
    """What the requests for many rows have in common."""

    config: Config
    key: str
    is_split: bool


_forms: WeakKeyDictionary[Endpoint, dict[tuple[Any, ...], _Form]] = WeakKeyDictionary()


def row_request(
    endpoint: Endpoint,
    fixed: str,
    row: str,
    *,
    framing: str,
    settings: Mapping[str, Any],
    chain_of_thought: bool,
    schema_varies: bool = False,
) -> tuple[Request, list[str]]:
    """The request for a row, and the key under which a journal keeps its reply.

    Args:
        fixed: The text that is the same for every row.
        row: The text that follows it.
        framing: Whether the fixed text goes in the "user" message or a "system" one.
        settings: Generation options, as `dspy.LM` takes them.
        schema_varies: Whether rows seldom share a response schema. Providers put the schema before the fixed text, so
            a cached prefix would then be paid for on every row and never read.
    """
    forms = _forms.setdefault(endpoint, {})
    variant = (fixed, framing, repr(settings), chain_of_thought, schema_varies)
    form = forms.get(variant)
    if form is None:
        if len(forms) >= _FORMS_KEPT:
            forms.clear()
        form = forms[variant] = _form(endpoint, fixed, framing, settings, chain_of_thought, schema_varies)
    if framing == "system":
        system, texts = fixed, [row]
    else:
        system, texts = None, [fixed, row] if form.is_split else [f"{fixed}\n\n{row}"]
    messages = tuple(map(Message.user, texts))
    return Request(model=endpoint.lm.model, system=system, messages=messages, config=form.config), [form.key, row]


def _form(
    endpoint: Endpoint, fixed: str, framing: str, settings: Mapping[str, Any], chain_of_thought: bool, varies: bool
) -> _Form:
    asked: Config = build_request(endpoint.lm, ".", dict(settings)).config
    config = asked if chain_of_thought else _without_reasoning(endpoint, asked)
    # Released run folders hold keys of the settings as they were asked. Only a change in the answer may change a key.
    key = digest([fixed, framing, repr(config if endpoint.reasons_by_default else asked)])
    if config.cache is not None or not endpoint.takes_cache_marks:
        return _Form(config, key, is_split=False)
    if endpoint.is_openai:
        # Otherwise OpenAI also writes each row to its cache, at 1.25 times the price of input.
        config = replace(config, extensions={"prompt_cache_options": {"mode": "explicit"}, **(config.extensions or {})})
    if varies or len(fixed.encode(errors="replace")) + len(json.dumps(config.response_format)) < _CACHEABLE_BYTES:
        return _Form(config, key, is_split=False)
    # DSPy marks only the end of a message, so the fixed text needs a message of its own.
    mark = CacheConfig(prefix="stable") if framing == "system" else CacheConfig(prefix_until_index=0)
    return _Form(replace(config, cache=mark), key, is_split=True)


def _without_reasoning(endpoint: Endpoint, config: Config) -> Config:
    """Effort "none" unless the user chose one: reasoning is billed on every row, and rules out log-probabilities."""
    if not endpoint.can_stop_reasoning or "thinking" in (config.extensions or {}):
        return config
    if config.reasoning is not None and not config.reasoning.is_off:
        return config
    if endpoint.is_openai and endpoint.reasons_by_default and config.logprobs:
        config = replace(config, logprobs=min(config.logprobs, CHAT_ALTERNATIVES))
    return replace(config, reasoning=Reasoning(effort="off"))
