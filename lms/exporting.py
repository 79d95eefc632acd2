"""Requests that someone else sends to a chat API, and the replies that they bring back."""

from collections.abc import Mapping
from typing import Any

from dspy.lm15 import LM15Error, Request, Response, Usage, response_from_openai_chat

from ..errors import RowError
from .asking import CHAT_ALTERNATIVES
from .dspy_private import request_kwargs
from .endpoint import Endpoint
from .keys import without_keys
from .quirks import ROOM_TO_REASON, Concession, adapted
from .replies import accepted, error_in


def chat_arguments(endpoint: Endpoint, request: Request) -> dict[str, Any]:
    """The request as arguments of `client.chat.completions.create`.

    It gets no second attempt, so what the price map says of the model is conceded in advance.
    """
    endpoint.lessons.check_retirement(endpoint.facts)
    made = set(endpoint.lessons.concessions(request))
    if endpoint.will_reason(request):
        made.add(Concession("room", ROOM_TO_REASON[0]))
        if endpoint.is_openai:
            made |= {Concession("logprobs"), Concession("temperature")}
    elif endpoint.is_openai and endpoint.can_stop_reasoning:
        made.add(Concession("most alternatives", CHAT_ALTERNATIVES))
    if not endpoint.is_openai:
        made.add(Concession("cache"))
    body = request_kwargs(adapted(endpoint.unstored(request), frozenset(made)), "chat")
    if not endpoint.is_openai and Concession("limit name") not in made:
        body["max_tokens"] = body.pop("max_completion_tokens")
    if "prompt_cache_options" in body:  # older clients have no such argument
        body["extra_body"] = {"prompt_cache_options": body.pop("prompt_cache_options")}
    return {"model": endpoint.wire_model, **body}


def read_completion(endpoint: Endpoint, body: Mapping[str, Any]) -> Response:
    """The reply in a chat completion. Raises RowError if it holds none."""
    choices = [_with_whole_logprobs(choice) for choice in body.get("choices") or []]
    try:
        response = response_from_openai_chat({**body, "choices": choices})
    except LM15Error as error:
        problem = error.message
    else:
        if (reported := error_in(response)) is None:
            return accepted(without_keys(response, endpoint.secrets))
        problem = reported.message
    raise RowError(endpoint.redact(problem))


def usage_in(body: Mapping[str, Any]) -> Usage:
    return response_from_openai_chat({"usage": body.get("usage")}, model="any").usage


def _with_whole_logprobs(choice: Mapping[str, Any]) -> Mapping[str, Any]:
    """With one token's log-probability missing, the rest would give a false confidence."""
    tokens = (choice.get("logprobs") or {}).get("content") or []
    scores = [each.get("logprob") for token in tokens for each in [token, *(token.get("top_logprobs") or [])]]
    return {**choice, "logprobs": None} if None in scores else choice
