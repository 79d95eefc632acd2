"""Changing the optional parts of a request that a model rejects."""

import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import combinations
from typing import NamedTuple

from dspy.lm15 import Message, Request, Response

DEFAULT_REPLY_TOKENS = 2048
ROOM_TO_REASON = (4096, 25_000)
_SMALLEST_CUT_LIMIT = 256
_OLLAMA_ALTERNATIVES = 20


class Concession(NamedTuple):
    """An option to leave out, or a bound to keep to."""

    name: str
    amount: int = 0


Concessions = frozenset[Concession]

# Each option, with the words by which an error message asks for it to go. The earlier ones are tried first.
_SIGNS = {
    "cache": r"prompt_cache|cache_control",
    "logprobs": r"log.?prob|['\"`]include['\"`]|parameter: include",
    "temperature": r"temperature",
    "schema": r"response.?format|schema|text\.format|grammar|guided|structured|enum",
    "limit name": r"use '?max_completion_tokens",
    "system": r"system (role|message|prompt|instruction)|'system'|developer instruction|roles must alternate",
    "effort": r"reasoning.effort|['\"`]reasoning['\"`]",
    "store": r"['\"`]store['\"`]|(parameter|argument|property|field)[\w ]{0,12}:? store\b",
}
_GUESSES = ("logprobs", "temperature", "schema")
_LIMIT = r"max_\w*tokens|output limit|token limit"
_AT_MOST = r"\b.{0,60}?(?:less than or equal to|<=|at most|max allowed:|between 0 and) `?(\d+)"

LOSSES = {
    "cache": "the mark for its prompt cache, so long prompts may cost more",
    "logprobs": "the request for log-probabilities, so only a head that was fitted without them gives a confidence",
    "temperature": "the temperature, so answers may vary from call to call",
    "schema": "the response schema, so answers are not held to the labels",
    "system": "the system message, so its text goes in the user message",
    "effort": "the reasoning effort 'none', so it may reason, and bill for that, on every row",
    "store": "store=False, so the server may keep the texts",
}
"""What the user is told when a model turns an option down."""


def adapted(request: Request, made: Concessions) -> Request:
    """The request with the concessions made, and always with a limit on its reply."""
    config = request.config
    if not made and config.max_tokens:
        return request
    names = {each.name for each in made}

    def amounts(name: str) -> list[int]:
        return [each.amount for each in made if each.name == name]

    limit = max([config.max_tokens or DEFAULT_REPLY_TOKENS, *amounts("room")])
    limit = min([limit, *amounts("most tokens"), *amounts("most tokens for this row")])
    alternatives = None
    if config.logprobs is not None and "logprobs" not in names:
        alternatives = min([max([config.logprobs, *amounts("alternatives")]), *amounts("most alternatives")])
    extensions = dict(config.extensions or {})
    if "cache" in names:
        extensions.pop("prompt_cache_options", None)
    if "limit name" in names:
        extensions["max_completion_tokens"] = limit
    config = replace(
        config,
        max_tokens=None if "limit name" in names else limit,
        logprobs=alternatives,
        temperature=None if "temperature" in names else config.temperature,
        response_format=None if "schema" in names else config.response_format,
        cache=None if "cache" in names else config.cache,
        reasoning=None if "effort" in names else config.reasoning,
        store=None if "store" in names else config.store,
        extensions=extensions or None,
    )
    if "system" in names and isinstance(request.system, str):
        first = Message.user(f"{request.system}\n\n{request.messages[0].text}")
        request = replace(request, system=None, messages=(first, *request.messages[1:]))
    return replace(request, config=config)


def reply_limit(request: Request) -> int:
    return int(request.config.max_tokens or (request.config.extensions or {})["max_completion_tokens"])


def options_in(sent: Request) -> frozenset[str]:
    """The options that the request holds and could do without."""
    config = sent.config
    present = {
        "cache": config.cache is not None or "prompt_cache_options" in (config.extensions or {}),
        "logprobs": config.logprobs is not None,
        "temperature": config.temperature is not None,
        "schema": config.response_format is not None,
        "limit name": config.max_tokens is not None,
        "system": isinstance(sent.system, str),
        "effort": config.reasoning is not None and config.reasoning.is_off,
        "store": config.store is False,
    }
    return frozenset(name for name, is_present in present.items() if is_present)


def after_rejection(
    message: str, sent: Request, made: Concessions, *, needed: frozenset[str], guess: bool
) -> Iterator[Concessions]:
    """The concessions to try against one error, fewest first, so that no option is lost along with the guilty one.

    With `guess`, options are offered that the message does not name. The `needed` ones never are.
    """
    cap = re.search(rf"log.?probs{_AT_MOST}", message, re.IGNORECASE)
    if cap and int(cap[1]) < (sent.config.logprobs or 0):
        yield made | {Concession("most alternatives", int(cap[1]))}
    spare = options_in(sent) - needed
    named = [name for name, sign in _SIGNS.items() if name in spare and re.search(sign, message, re.IGNORECASE)]
    for name in named:
        yield made | {Concession(name)}
    if not named and re.search(_LIMIT, message, re.IGNORECASE) and (roomier := with_more_room(sent, made)):
        yield roomier
    if guess:
        suspects = [name for name in _SIGNS if name in named or (name in spare and name in _GUESSES)]
        # The first try, with nothing left out, tells a passing error from a rejected option.
        for count in range(len(suspects) + 1):
            for names in combinations(suspects, count):
                if not (count == 1 and names[0] in named):
                    yield made | {Concession(name) for name in names}


def after_reply(response: Response, sent: Request, made: Concessions) -> Concessions | None:
    """The concessions under which to ask again, if this reply will not do."""
    text = response.text or ""
    unfinished = not text.strip() or response.usage.reasoning_tokens or text.lstrip().startswith("<think")
    if response.finish_reason == "length" and unfinished:
        return with_more_room(sent, made)
    # Ollama's probabilities come before the grammar, so they mean nothing without those of the other labels.
    listed = Concession("alternatives", _OLLAMA_ALTERNATIVES)
    if response.logprobs and sent.config.logprobs == 0 and is_from_ollama(response) and listed not in made:
        return made | {listed}
    return None


def is_from_ollama(response: Response) -> bool:
    return bool((response.provider_data or {}).get("system_fingerprint") == "fp_ollama")


def with_more_room(sent: Request, made: Concessions) -> Concessions | None:
    """A higher reply limit, unless the server has already refused one."""
    limit = reply_limit(sent)
    if any(each.name.startswith("most tokens") and each.amount <= limit for each in made):
        return None
    return next((made | {Concession("room", tokens)} for tokens in ROOM_TO_REASON if tokens > limit), None)


def with_less_room(message: str, sent: Request, made: Concessions) -> Concessions | None:
    """A lower reply limit, if the error says that this one is over the model's own, or does not fit in its context."""
    limit = reply_limit(sent)
    if (cap := re.search(rf"max_\w*tokens{_AT_MOST}", message)) and 0 < int(cap[1]) < limit:
        return made | {Concession("most tokens", int(cap[1]))}
    context = re.search(r"context length is (?:only )?(\d+)|max_model_len\D{0,20}(\d+)", message)
    if not context or not re.search(rf"\b{limit}\b", message.replace(context[0], "", 1)):
        return None
    # vLLM gives only a lower bound on the prompt's length, so the limit comes down by quarters.
    for_every_row, for_this_row = int(context[1] or context[2]) * 3 // 4, limit * 3 // 4
    if 0 < for_every_row < limit:
        return made | {Concession("most tokens", for_every_row)}
    if for_this_row >= _SMALLEST_CUT_LIMIT:
        return made | {Concession("most tokens for this row", for_this_row)}
    return None
