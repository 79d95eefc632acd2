"""An LM whose calls go on a ledger."""

from typing import Any, Self

import dspy
from dspy.lm15 import Request, Response

from ..errors import ModelError
from .books import Books
from .calls import Call
from .dspy_private import CLIENT_KEYS, build_request, response_text
from .endpoint import endpoint_behind

__all__ = ["TrackedLM", "call_to", "endpoint_behind", "require_lm"]


class TrackedLM(dspy.BaseLM):
    """Made by `Ledger.track`. Works wherever DSPy takes an LM."""

    def __init__(self, lm: dspy.BaseLM, ledger: Books) -> None:
        super().__init__(lm.model, lm.model_type, cache=lm.cache)
        self.kwargs = {name: value for name, value in lm.kwargs.items() if name not in CLIENT_KEYS}
        self.lm: dspy.BaseLM = lm.lm if isinstance(lm, TrackedLM) else lm
        self.ledger = ledger

    @property
    def labelwright_untracked(self) -> dspy.BaseLM:
        return self.lm

    def __call__(self, prompt: Request | str, **options: Any) -> Any:
        return _output(prompt, self._call(prompt, options).run())

    async def acall(self, prompt: Request | str, **options: Any) -> Any:
        return _output(prompt, await self._call(prompt, options).arun())

    def _call(self, prompt: Request | str, options: dict[str, Any]) -> Call:
        request = prompt if isinstance(prompt, Request) else self._build_adapter_request(prompt, options)
        rollout = options.get("rollout_id", self.kwargs.get("rollout_id"))
        return call_to(self, request, rollout=rollout, cache=options.get("cache"))

    def _build_adapter_request(self, prompt: Any, options: dict[str, Any] | None) -> Request:
        return build_request(
            self.lm, prompt, {**{k: v for k, v in self.kwargs.items() if v is not None}, **(options or {})}
        )

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self

    def dump_state(self) -> Any:
        return self.lm.dump_state()

    supports_function_calling = property(lambda self: self.lm.supports_function_calling)
    supports_reasoning = property(lambda self: self.lm.supports_reasoning)
    supports_response_schema = property(lambda self: self.lm.supports_response_schema)
    supported_params = property(lambda self: self.lm.supported_params)


def _output(prompt: Request | str, response: Response) -> Any:
    return response if isinstance(prompt, Request) else [response_text(response)]


def require_lm(lm: Any) -> dspy.BaseLM:
    """`lm`, or else the configured one."""
    lm = lm or dspy.settings.lm
    if lm is None:
        raise ModelError("no model is set: call dspy.configure(lm=dspy.LM(...)) or dspy.configure(lm=local_lm())")
    if not isinstance(lm, dspy.BaseLM):
        raise ModelError(f"a model must be a dspy.LM, such as dspy.LM('openai/gpt-6-luna'); got {lm!r}")
    return lm


def call_to(lm: dspy.BaseLM, request: Request, *, cache: bool | None = None, **options: Any) -> Call:
    """A call to any LM, on its ledger if it has one."""
    ledger = lm.ledger if isinstance(lm, TrackedLM) else None
    return Call(endpoint_behind(lm), request, ledger, cache=lm.cache if cache is None else cache, **options)
