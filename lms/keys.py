"""Keeping keys out of everything that is shown or stored."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from itertools import takewhile
from operator import eq
from typing import Any
from urllib.parse import parse_qsl, urlsplit

from dspy.lm15 import Message, Response

from .dspy_private import response_text

_MASK = "(key)"
_SECRET_NAME = re.compile(r"KEY|TOKEN(?!S|IZER)|SECRET|PASSWORD|AUTHORIZATION|COOKIE", re.IGNORECASE)
_PLACEHOLDERS = {"none", "empty", "ollama", "bearer", "basic"}
_SHORTEST, _TELLING_START = 4, 8
# A model's own words could match a shorter key by chance.
_SHORTEST_IN_A_REPLY = 12
# Headers as servers echo them and as HTTP clients refuse them, whatever key they hold.
_HEADER = re.compile(r"(forbidden byte in HTTP [\w ]+: |Illegal header value ).*|(Bearer )(?=\S*[\d-])[^\s'\"]{8,}")


def secrets_in(settings: Mapping[str, Any]) -> Iterator[str]:
    """The secrets among an LM's client settings: its key, its headers, and any in its address."""
    address = urlsplit(str(settings.get("api_base") or settings.get("base_url") or ""))
    named = parse_qsl(address.query)
    for name in ("headers", "extra_headers", "extra_query"):
        named += (settings.get(name) or {}).items()
    values = [settings.get("api_key"), address.password, *(value for name, value in named if _SECRET_NAME.search(name))]
    return (value for value in values if isinstance(value, str))


def redact(text: str, secrets: Iterable[str]) -> str:
    """The text without these secrets, or any from the environment, even where one is escaped or cut short."""
    inherited = [value for name, value in os.environ.items() if _SECRET_NAME.search(name) and not os.path.isabs(value)]
    pieces = {piece for secret in secrets for piece in secret.split() if len(piece) >= _SHORTEST}
    pieces |= {piece for secret in inherited for piece in secret.split() if len(piece) >= _TELLING_START}
    spans = []
    for piece in pieces:
        if len(piece) >= _TELLING_START:
            for start in re.finditer(re.escape(piece[:_TELLING_START]), text):
                same = takewhile(bool, map(eq, piece, text[start.start() :]))
                spans.append((start.start(), start.start() + sum(same)))
        elif piece.lower() not in _PLACEHOLDERS:
            spans += [word.span() for word in re.finditer(rf"(?<!\w){re.escape(piece)}(?!\w)", text)]
    shown, done = "", 0
    for begin, end in sorted(spans):
        if begin >= done:
            shown += text[done:begin] + _MASK
        done = max(done, end)
    return _HEADER.sub(lambda header: (header[1] or header[2]) + _MASK, shown + text[done:])


def without_keys(response: Response, secrets: Iterable[str]) -> Response:
    """The reply, less any key that the server wrote into it. Its tokens would spell the key too, so they go."""
    written = "".join(
        [response_text(response) or "", *(getattr(part, "text", "") or "" for part in response.message.parts)]
    )
    found = [key for secret in secrets for key in secret.split() if len(key) >= _SHORTEST_IN_A_REPLY and key in written]
    if not found:
        return response
    message = Message.assistant(redact(response_text(response) or "", found))
    return replace(response, message=message, logprobs=None, provider_data=None)
