"""One model behind a `dspy.LM`: a single attempt at a request, and what has been learnt about the model.

Attempts go straight to DSPy's engine. `lm(request)` retries where no budget can see it, caches without regard to the
server's address, and keeps users' texts in a history.
"""

import asyncio
import os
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
    disconnect,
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
from .forks import abandon, in_forked_child, renew_in_forked_child
from .journal import digest
from .keys import redact, secrets_in, without_keys
from .lessons import Lessons
from .local import LocalEngine
from .pacing import Pacer
from .prices import Price
from .quirks import is_from_ollama, reply_limit
from .replies import error_in, was_truncated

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
        if endpoint is None or endpoint.given_settings != lm.kwargs or endpoint.lm.model != lm.model:
            endpoint = _endpoints[lm] = Endpoint(lm)
        return endpoint


def endpoint_behind(lm: dspy.BaseLM) -> "Endpoint":
    """The endpoint of any LM, on a ledger or not."""
    return endpoint_of(getattr(lm, "labelwright_untracked", lm))


@in_forked_child
def _renew_shared_state() -> None:
    global _lock
    _lock = threading.Lock()
    for lm in list(_endpoints):
        abandon(disconnect(lm))
    # Before Python 3.12 a cached property has one lock, which is held while the price map downloads.
    for attribute in vars(Endpoint).values():
        if isinstance(attribute, cached_property):
            vars(attribute)["lock"] = threading.RLock()


class Endpoint:
    def __init__(self, lm: dspy.BaseLM) -> None:
        self.given_settings = dict(lm.kwargs)
        self.lm = lm.copy(num_retries=0)
        self.lessons = Lessons(lm.model)
        self._is_custom = not isinstance(lm.engine, str)
        self._start_unshared()
        renew_in_forked_child(self)

    def _start_unshared(self) -> None:
        """The LM's own connections are never used: they may date from before a fork, and so carry others' replies."""
        disconnect(self.lm)
        self.pacer = Pacer(*getattr(self.lm, "labelwright_limits", ()))
        self._engines: dict[Any, Any] = {}

    def after_fork(self) -> None:
        abandon(self._engines)
        self._start_unshared()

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

    def will_reason(self, request: Request) -> bool:
        effort = request.config.reasoning
        return self.reasons_by_default if effort is None else not effort.is_off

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

    @property
    def must_not_store(self) -> bool:
        """Whether `store=False` has to stay even if it is rejected: only a server of the user's own may go without."""
        return self._may_store and (not self._route[2] or select_backend(self.lm).model_type == "responses")

    def unstored(self, request: Request) -> Request:
        """The request, asking the provider not to keep it, unless the user has said otherwise."""
        if request.config.store is None and self._may_store:
            return replace(request, config=replace(request.config, store=False))
        return request

    @cached_property
    def _key(self) -> Any:
        """The key that DSPy would send, as the LM or the environment gives it."""
        if self._is_custom or "api_key" in self.given_settings:
            return self.given_settings.get("api_key")
        route = select_backend(self.lm).resolution
        return os.environ.get(route.env_key) if route and route.env_key else None

    @cached_property
    def secrets(self) -> list[str]:
        return list(secrets_in({**self.given_settings, "api_key": self._key}))

    def redact(self, message: str) -> str:
        return redact(message, self.secrets)

    def was_truncated(self, sent: Request, response: Response) -> bool:
        return (self._route[0] in _SELF_HOSTED or is_from_ollama(response)) and was_truncated(sent, response)

    def send(self, request: Request) -> Response:
        with self._typed_errors():
            if self._is_watched():
                with dspy.context(disable_history=True):
                    return self._checked(self._watched_lm(request, None)(request, cache=False))
            return self._checked(self._counted(self._engine(request, None).complete(request)))

    async def asend(self, request: Request) -> Response:
        if self._is_custom and self.lm.async_engine is None:
            return await asyncio.to_thread(self.send, request)
        loop = asyncio.get_running_loop()
        with self._typed_errors():
            if self._is_watched():
                with dspy.context(disable_history=True):
                    return self._checked(await self._watched_lm(request, loop).acall(request, cache=False))
            return self._checked(self._counted(await self._engine(request, loop).complete(request)))

    def _watched_lm(self, request: Request, loop: asyncio.AbstractEventLoop | None) -> dspy.BaseLM:
        """The LM to call, held to the engine chosen here if DSPy would choose another."""
        if self._is_custom:
            return self.lm
        if _PASSED_ON.isdisjoint(request.config.extensions or ()):
            return self.lm.copy(**self._client_options(request))
        engine = self._engine(request, loop)
        engines = {"engine": None, "async_engine": engine} if loop else {"engine": engine}
        return self.lm.copy(**engines, **dict.fromkeys(CLIENT_KEYS & self.lm.kwargs.keys()))

    def _checked(self, response: Response) -> Response:
        if error := error_in(response):
            raise error
        return without_keys(response, self.secrets)

    @contextmanager
    def _typed_errors(self) -> Iterator[None]:
        try:
            with error_boundary(self.lm.model, unexpected=True):
                yield
        except ImportError as error:
            if self._is_custom:
                raise dspy.LMNotConfiguredError(str(error)) from error
            raise dspy.LMNotConfiguredError(
                "check the name, which should be provider/model. DSPy reaches some providers, and sends some "
                'settings, only through LiteLLM; for those, run: pip install "dspy[litellm]"'
            ) from error

    def _client_options(self, request: Request) -> dict[str, Any]:
        """A time limit, and the key without the white space that a file or a paste left around it."""
        options: dict[str, Any] = {}
        if not self._is_custom and not self.lm.kwargs.get("timeout"):
            options["timeout"] = _LONG_TIMEOUT if reply_limit(request) > _LONG_REPLY_TOKENS else _TIMEOUT
        if isinstance(self._key, str) and self._key != self._key.strip():
            options["api_key"] = self._key.strip()
        return options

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
        options = self._client_options(request)
        key = (loop, *options.values(), *extensions)
        engine = self._engines.get(key)
        if engine is None or getattr(engine, "_closed", False):
            bare = replace(request, config=Config(extensions=extensions or None))
            engine = engine_for(self.lm, bare, options, is_async=bool(loop))
            alive = {k: v for k, v in self._engines.items() if not (k[0] and k[0].is_closed())}
            self._engines = {**alive, key: engine}
        return engine
