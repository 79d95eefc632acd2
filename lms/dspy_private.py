"""Every name that labelwright takes from below DSPy's public interface. A new DSPy can break only this file."""

import threading
from typing import Any

import dspy
from dspy._vendor.lm15.serde import request_to_dict, response_from_dict, response_to_dict
from dspy._vendor.lm15.transports import ConnectError
from dspy.clients import model_metadata
from dspy.clients.backend_selection import CLIENT_KEYS, select_backend
from dspy.clients.call_result import response_text, usage_dict
from dspy.clients.embedding import _embedding_client, _response_embeddings
from dspy.clients.errors import error_boundary
from dspy.clients.execution import PreparedCall, _engine
from dspy.clients.lm15_boundary import request_kwargs
from dspy.clients.model_metadata import model_info, rate
from dspy.clients.requests import build_request
from dspy.dsp.utils.settings import main_thread_config
from dspy.lm15 import Request

from .forks import abandon, in_forked_child

__all__ = [
    "CLIENT_KEYS",
    "ConnectError",
    "build_request",
    "disconnect",
    "embed_once",
    "embedding_settings",
    "engine_for",
    "error_boundary",
    "model_info",
    "open_trace",
    "rate",
    "request_kwargs",
    "request_to_dict",
    "response_from_dict",
    "response_text",
    "response_to_dict",
    "select_backend",
    "usage_dict",
]


def open_trace() -> list[Any] | None:
    """The trace that a teleprompter has opened, if any. DSPy's global one would only hoard users' texts."""
    trace: list[Any] | None = dspy.settings.trace
    return None if trace is main_thread_config["trace"] else trace


def disconnect(lm: dspy.BaseLM) -> object:
    """Give `lm` connections of its own, in place of those that it shares with its copies, and return the old ones."""
    if not isinstance(lm, dspy.LM):
        return None
    shared = lm._engine_store
    lm._engine_store, lm._engine_lock = {}, threading.RLock()
    return shared


@in_forked_child
def _renew_locks() -> None:
    """Another thread of the parent may have held one. DSPy's own predictors use the configured LM's connections."""
    model_metadata._lock = threading.RLock()
    if cache := vars(dspy).get("cache"):
        cache._lock = threading.RLock()
    abandon(disconnect(main_thread_config["lm"]))


def embedding_settings(embedder: dspy.Embedder) -> dict[str, Any]:
    """A hosted embedder's options, with the address and key that it takes from the environment."""
    return dict(embedder._preprocess([])[2])


def embed_once(embedder: dspy.Embedder, texts: list[str]) -> tuple[list[Any], int | None]:
    """One uncached call's vectors, and the tokens that it was billed for, which the embedder itself throws away."""
    settings = embedding_settings(embedder)
    with _embedding_client(embedder.model, settings) as client:
        response = client.embeddings.create(model=embedder.model.split("/", 1)[-1], input=texts, **settings)
    return _response_embeddings(response), response.usage and response.usage.prompt_tokens


def engine_for(lm: dspy.BaseLM, request: Request, options: dict[str, Any], *, is_async: bool) -> Any:
    """The engine that `lm(request)` would use. It makes one attempt, with no cache and no history."""
    return _engine(lm, PreparedCall(request, None, options, False, None, 1, is_async), is_async)[0]
