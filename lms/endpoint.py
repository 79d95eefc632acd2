"""One model behind a `dspy.LM`: a single attempt at a request, and what has been learnt about the model.

Attempts go straight to DSPy's engine. `lm(request)` retries where no budget can see it, caches without regard to the
server's address, and keeps users' texts in a history.
"""

import asyncio
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from typing import Any
from weakref import WeakKeyDictionary

import dspy
from dspy.lm15 import Config, Request, Response

from .dspy_private import (
    CLIENT_KEYS,
    build_request,
    engine_for,
    error_boundary,
    model_info,
    rate,
    request_kwargs,
    request_to_dict,
    response_from_dict,
    response_text,
    response_to_dict,
    select_backend,
    usage_dict,
)
from .journal import digest
from .local import LocalEngine
from .pacing import Pacer
from .prices import Price
from .quirks import reply_limit

__all__ = [
    "CLIENT_KEYS",
    "Endpoint",
    "build_request",
    "endpoint_behind",
    "endpoint_of",
    "request_kwargs",
    "request_to_dict",
    "response_from_dict",
    "response_text",
    "response_to_dict",
]

_TIMEOUT, _LONG_TIMEOUT, _LONG_REPLY_TOKENS = 120, 600, 2000
_SELF_HOSTED = {"vllm", "ollama", "sglang", "lmstudio"}
# Options that DSPy's own engines pass on, though it would choose LiteLLM for them.
_PASSED_ON = {"max_completion_tokens", "prompt_cache_options"}
_RATES = (
    "input_cost_per_token",
    "output_cost_per_token",
    "cache_read_input_token_cost",
    "cache_creation_input_token_cost",
)

_endpoints: WeakKeyDictionary[dspy.BaseLM, "Endpoint"] = WeakKeyDictionary()
_lock = threading.Lock()


def endpoint_of(lm: dspy.BaseLM) -> "Endpoint":
    with _lock:
        endpoint = _endpoints.get(lm)
        if endpoint is None or endpoint.lm.kwargs != lm.kwargs or endpoint.lm.model != lm.model:
            endpoint = _endpoints[lm] = Endpoint(lm)
        return endpoint


def endpoint_behind(lm: dspy.BaseLM) -> "Endpoint":
    """The endpoint of any LM, on a ledger or not."""
    return endpoint_of(getattr(lm, "labelwright_untracked", lm))


class Endpoint:
    def __init__(self, lm: dspy.BaseLM) -> None:
        self.lm = lm.copy(num_retries=0)
        self.pacer = Pacer(*getattr(lm, "labelwright_limits", ()))
        self.concessions: frozenset[str] = frozenset()
        self.accepted: set[tuple[bool, ...]] = set()
        self.given_up = 0
        self._is_custom = not isinstance(lm.engine, str)
        self._engines: dict[Any, Any] = {}

    @cached_property
    def _route(self) -> tuple[str | None, str, str | None]:
        """The provider, its name for the model, and the server's address if it is not the provider's own."""
        if self._is_custom:
            return None, self.lm.model, None
        selection = select_backend(self.lm)
        address = selection.clients.get("api_base") or selection.clients.get("base_url")
        if route := selection.resolution:
            return route.provider, route.model, address
        provider, _, model = self.lm.model.partition("/")
        return provider, model, address

    @property
    def wire_model(self) -> str:
        return self._route[1]

    @cached_property
    def identity(self) -> str:
        """Differs between two servers, or two sets of weights, that go by one model name."""
        engine = self.lm.engine
        state = engine.dump_state() if hasattr(engine, "dump_state") else type(engine).__qualname__
        return digest([self.lm.model, self.lm.model_type, self._route, state])

    @property
    def may_share_cache(self) -> bool:
        """A custom engine that cannot describe itself could be anything."""
        return not self._is_custom or hasattr(self.lm.engine, "dump_state")

    @cached_property
    def facts(self) -> dict[str, Any]:
        """The model's entry in DSPy's price map. A model that the user hosts has none, and needs no download."""
        provider, model, _ = self._route
        return {} if provider is None or provider in _SELF_HOSTED else dict(model_info(provider, model))

    @cached_property
    def price(self) -> Price | None:
        if given := getattr(self.lm, "labelwright_price", None):
            return given
        if isinstance(self.lm.engine, LocalEngine):
            return Price(0, 0)
        rates: list[Any] = [None if (each := rate(self.facts, name)) is None else each * 1e6 for name in _RATES]
        return None if None in rates[:2] else Price(*rates)

    @cached_property
    def reads_schema(self) -> bool:
        """OpenAI shows a response schema to the model and bills it as input; self-hosted servers only enforce it."""
        return self.is_openai and not self._route[2] and self.lm.supports_response_schema

    @property
    def is_openai(self) -> bool:
        return self._route[0] in {"openai", "openai-chat"}

    @cached_property
    def can_stop_reasoning(self) -> bool:
        provider, model, _ = self._route
        maker, _, name = model.partition("/")
        facts = model_info(maker, name) if provider == "openrouter" and maker == "openai" else self.facts
        return bool(facts.get("supports_none_reasoning_effort"))

    @property
    def reasons_by_default(self) -> bool:
        can_reason = self.can_stop_reasoning or bool(self.facts.get("supports_reasoning"))
        return can_reason and self.facts.get("default_reasoning_effort") != "none"

    @cached_property
    def takes_cache_marks(self) -> bool:
        """Whether the provider caches a prompt's start only where it is marked. LiteLLM cannot carry a mark."""
        if self.is_openai:
            needs_marks = self.facts.get("supports_prompt_cache_breakpoint")
        else:
            needs_marks = self._route[0] == "anthropic"
        return bool(needs_marks and select_backend(self.lm).native)

    @cached_property
    def _may_store(self) -> bool:
        """The Responses API keeps requests for 30 days unless told not to, and OpenAI's chat API can."""
        if self._is_custom or self._route[0] in _SELF_HOSTED:
            return False
        is_openais_model = self.is_openai and bool(not self._route[2] or self.facts)
        return is_openais_model or select_backend(self.lm).model_type == "responses"

    def unstored(self, request: Request) -> Request:
        """The request, asking the provider not to keep it, unless the user has said otherwise."""
        if request.config.store is None and self._may_store:
            return replace(request, config=replace(request.config, store=False))
        return request

    def redact(self, message: str) -> str:
        key = self.lm.kwargs.get("api_key")
        return message.replace(key, "(key)") if isinstance(key, str) and len(key) > 7 else message

    def send(self, request: Request) -> Response:
        with self._typed_errors():
            if self._is_watched():
                with dspy.context(disable_history=True):
                    return self.lm(request, cache=False, **self._timeout(request))
            return self._counted(self._engine(request, None).complete(request))

    async def asend(self, request: Request) -> Response:
        if self._is_custom and self.lm.async_engine is None:
            return await asyncio.to_thread(self.send, request)
        with self._typed_errors():
            if self._is_watched():
                with dspy.context(disable_history=True):
                    return await self.lm.acall(request, cache=False, **self._timeout(request))
            return self._counted(await self._engine(request, asyncio.get_running_loop()).complete(request))

    @contextmanager
    def _typed_errors(self) -> Iterator[None]:
        try:
            with error_boundary(self.lm.model, unexpected=True):
                yield
        except ImportError as error:  # DSPy hands a name that it does not know to LiteLLM, which is optional
            raise dspy.LMNotConfiguredError(f"check the name, which should be provider/model. {error}") from error

    def _timeout(self, request: Request) -> dict[str, int]:
        if self._is_custom or self.lm.kwargs.get("timeout"):
            return {}
        return {"timeout": _LONG_TIMEOUT if reply_limit(request) > _LONG_REPLY_TOKENS else _TIMEOUT}

    def _is_watched(self) -> bool:
        """Callbacks and subclasses expect to see the call itself."""
        return bool(self.lm.callbacks or dspy.settings.callbacks or type(self.lm).__call__ is not dspy.BaseLM.__call__)

    def _counted(self, response: Response) -> Response:
        if tracker := dspy.settings.usage_tracker:
            tracker.add_usage(self.lm.model, usage_dict(response))
        return response

    def _engine(self, request: Request, loop: asyncio.AbstractEventLoop | None) -> Any:
        """DSPy's choice of engine for the bare request: an option that the engine lacks is then given up."""
        extensions = {k: v for k, v in (request.config.extensions or {}).items() if k not in _PASSED_ON}
        options = self._timeout(request)
        key = (loop, *options.values(), *extensions)
        engine = self._engines.get(key)
        if engine is None or getattr(engine, "_closed", False):
            bare = replace(request, config=Config(extensions=extensions or None))
            engine = engine_for(self.lm, bare, options, is_async=bool(loop))
            alive = {k: v for k, v in self._engines.items() if not (k[0] and k[0].is_closed())}
            self._engines = {**alive, key: engine}
        return engine
