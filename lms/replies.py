"""Replies that came with status 200 and are still no answer."""

import re

import dspy
from dspy.lm15 import RefusalPart, Request, Response

from ..errors import RowError
from .quirks import is_from_ollama

_SMALLEST_CONTEXT, _OLLAMA_SMALLEST_DEFAULT = 256, 2048
_USUAL_BYTES_A_TOKEN = 4
# No tokeniser in use joins two of these into one token: a word, three digits, or four characters of CJK script.
_PIECE = re.compile(r"[\u2e80-\u9fff\uac00-\ud7af]{1,4}|[^\W\d_\u2e80-\u9fff\uac00-\ud7af]+|\d{1,3}")


def accepted(response: Response) -> Response:
    if response.finish_reason == "content_filter" or response.message.first(RefusalPart):
        raise RowError("refused by the provider's content filter")
    return response


def error_in(response: Response) -> dspy.LMError | None:
    """OpenRouter reports a host that failed in mid-reply inside the choice."""
    choices = (response.provider_data or {}).get("choices")
    choice = choices[0] if isinstance(choices, list) and choices and isinstance(choices[0], dict) else {}
    if not choice.get("error") and choice.get("finish_reason") != "error":
        return None
    error = choice["error"] if isinstance(choice.get("error"), dict) else {"message": choice.get("error")}
    message = str(error.get("message") or "the reply ended in an error")
    return dspy.LMServerError(message, status=200, provider_code=str(error.get("code") or ""))


def was_truncated(sent: Request, response: Response) -> bool:
    """Whether the server read only part of the prompt. Ollama cuts one to its context, or to half, and says nothing."""
    read = response.usage.input_tokens or 0
    if read < _SMALLEST_CONTEXT:
        return False
    fills_a_context = read >= _OLLAMA_SMALLEST_DEFAULT and read.bit_count() == 1
    if fills_a_context and is_from_ollama(response):
        return True
    text = " ".join([str(sent.system or ""), *(message.text or "" for message in sent.messages)])
    return len(text.encode(errors="replace")) > _USUAL_BYTES_A_TOKEN * read and len(_PIECE.findall(text)) > read
