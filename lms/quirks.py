"""Giving up the optional parts of a request that a model rejects."""

import re
from dataclasses import replace

from dspy.lm15 import Message, Request, Response

DEFAULT_REPLY_TOKENS = 2048
_ROOM = {"room": 4096, "more room": 25_000}
# Each concession, with the words by which an error message asks for it, in the order that they are tried blind.
_SIGNS = {
    "logprobs": r"log.?prob|\binclude\b",
    "temperature": r"temperature",
    "schema": r"response.?format|schema|text\.format|grammar|guided|structured|enum",
    "limit name": r"use '?max_completion_tokens",
    "room": r"max_\w*tokens|output limit|token limit",
    "system": r"system (role|message|prompt|instruction)|'system'|developer instruction|roles must alternate",
}


def adapted(request: Request, concessions: frozenset[str]) -> Request:
    """The request with the concessions made, and always with a limit on its reply."""
    config = request.config
    if not concessions and config.max_tokens:
        return request
    limit = max(config.max_tokens or DEFAULT_REPLY_TOKENS, *(_ROOM.get(name, 0) for name in concessions), 0)
    config = replace(
        config,
        max_tokens=limit,
        logprobs=None if "logprobs" in concessions else config.logprobs,
        temperature=None if "temperature" in concessions else config.temperature,
        response_format=None if "schema" in concessions else config.response_format,
    )
    if "limit name" in concessions:
        extensions = {**(config.extensions or {}), "max_completion_tokens": limit}
        config = replace(config, max_tokens=None, extensions=extensions)
    if "system" in concessions and isinstance(request.system, str):
        first = Message.user(f"{request.system}\n\n{request.messages[0].text}")
        request = replace(request, system=None, messages=(first, *request.messages[1:]))
    return replace(request, config=config)


def reply_limit(request: Request) -> int:
    return int(request.config.max_tokens or (request.config.extensions or {})["max_completion_tokens"])


def after_rejection(message: str, sent: Request, made: frozenset[str], *, guess: bool) -> str | None:
    """The next concession to try. With `guess`, one is offered even if the message names none."""
    applies = {
        "logprobs": sent.config.logprobs is not None,
        "temperature": sent.config.temperature is not None,
        "schema": sent.config.response_format is not None,
        "limit name": "limit name" not in made,
        "room": _more_room(sent) is not None,
        "system": isinstance(sent.system, str),
    }
    named = [name for name, sign in _SIGNS.items() if applies[name] and re.search(sign, message, re.IGNORECASE)]
    blind = [name for name in ("logprobs", "temperature", "schema") if guess and applies[name]]
    choice = next(iter(named + blind), None)
    return _more_room(sent) if choice == "room" else choice


def after_reply(response: Response, sent: Request) -> str | None:
    """More room, if the model used up its limit on reasoning before it had answered."""
    text = response.text or ""
    unfinished = not text.strip() or response.usage.reasoning_tokens or text.lstrip().startswith("<think")
    return _more_room(sent) if response.finish_reason == "length" and unfinished else None


def _more_room(sent: Request) -> str | None:
    return next((name for name, tokens in _ROOM.items() if tokens > reply_limit(sent)), None)
