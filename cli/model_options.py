"""Options that name a model and cap its use."""

import os
from dataclasses import dataclass, field
from typing import Annotated, Any

from ..errors import DataError, check_choice
from .options import option

HOSTED = ("openai/", "azure/")
"""How the name of a hosted embedder begins."""
_EFFORTS = ("none", "minimal", "low", "medium", "high", "xhigh", "max")


@dataclass
class Model:
    model: Annotated[
        str | None,
        option("Model", "Such as openai/gpt-6-luna, or local/ and a Hugging Face name or folder. Default: embedded."),
    ] = None
    api_base: Annotated[
        str | None, option("Model", "An OpenAI-compatible server, such as http://localhost:8000/v1.")
    ] = None
    api_key: Annotated[str | None, option("Model", "The key for that server.", envvar="LABELWRIGHT_API_KEY")] = field(
        default=None, repr=False
    )
    reasoning_effort: Annotated[
        str | None, option("Model", f"One of {', '.join(_EFFORTS)}. Default: none, where the model has it.")
    ] = None
    price: Annotated[str | None, option("Model", "Dollars for a million tokens, as IN,OUT.")] = None
    requests_per_minute: Annotated[float | None, option("Model", "Send no more than this to a model.")] = None
    tokens_per_minute: Annotated[float | None, option("Model", "Send no more than this to a model.")] = None
    timeout: Annotated[float | None, option("Model", "Seconds to wait for a reply.")] = None
    threads: Annotated[int, option("Model", "Calls in flight.", min=1)] = 16

    def lm(self) -> Any:
        import dspy

        from ..lms.local import DEFAULT_MODEL, local_lm
        from ..lms.prices import with_limits, with_price

        name = self.model or f"local/{DEFAULT_MODEL}"
        if self.api_base and not self.model:
            raise DataError("--api-base needs --model, the server's name for the model")
        if self.api_base or name.startswith("local/"):
            os.environ.setdefault("LITELLM_LOCAL_MODEL_COST_MAP", "True")
        settings: dict[str, Any] = {"timeout": self.timeout}
        if self.reasoning_effort:
            settings["reasoning_effort"] = check_choice("--reasoning-effort", self.reasoning_effort, _EFFORTS)
        if name.startswith("local/"):
            if self.reasoning_effort not in (None, "none"):
                raise DataError("the embedded model has no reasoning effort; use --chain-of-thought")
            lm = local_lm(name.removeprefix("local/"))
        elif self.api_base:
            # The key is always given, so that OPENAI_API_KEY is never sent to another server by accident.
            name = name if name.startswith(("openai/", "hosted_vllm/")) else f"hosted_vllm/{name}"
            lm = dspy.LM(name, "chat", api_base=self.api_base, api_key=self.api_key or "none", **settings)
        else:
            lm = dspy.LM(name, **settings)
        if self.price:
            try:
                read, written = map(float, self.price.split(","))
            except ValueError:
                raise DataError(f"a price is two numbers, such as 0.10,0.50; got {self.price!r}") from None
            lm = with_price(lm, input=read, output=written)
        return with_limits(lm, requests_per_minute=self.requests_per_minute, tokens_per_minute=self.tokens_per_minute)


def embedder_named(name: str | None, model: Model) -> Any:
    """What `--embedder` means. A hosted one is sought on the same server as the model."""
    if name is None or name.lower() == "none":
        return None
    if not name.startswith(HOSTED):
        return name
    import dspy

    if model.api_base:
        return dspy.Embedder(name, api_base=model.api_base, api_key=model.api_key or "none")
    return dspy.Embedder(name)


@dataclass
class Caps:
    max_usd: Annotated[float | None, option("Budget", "Never spend more dollars than this.")] = None
    max_tokens: Annotated[int | None, option("Budget", "Never use more tokens than this.")] = None
    max_calls: Annotated[int | None, option("Budget", "Never make more calls than this.")] = None
    max_seconds: Annotated[float | None, option("Budget", "Stop after this long.")] = None

    def budget(self) -> Any:
        from ..lms.budget import Budget

        caps = {name.removeprefix("max_"): cap for name, cap in vars(self).items() if cap is not None}
        return Budget(**caps) if caps else None
