"""The embedded model: a transformers chat model behind an ordinary `dspy.LM`."""

import asyncio
import os
import threading
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import dspy
from dspy.lm15 import Request, Response, UnsupportedModelError

from ...errors import DataError, check_choice, require_extra
from ..forks import in_forked_child

if TYPE_CHECKING:
    from .model import LoadedModel

DEFAULT_MODEL = "HuggingFaceTB/SmolLM3-3B"

_loaded: dict["_Weights", "LoadedModel"] = {}
_loading = threading.Lock()


@in_forked_child
def _renew_lock() -> None:
    global _loading
    _loading = threading.Lock()


def local_lm(
    model: str | os.PathLike[str] = DEFAULT_MODEL,
    *,
    device: str | None = None,
    precision: str | None = None,
    **options: Any,
) -> dspy.LM:
    """A chat model that runs in this process. It is downloaded and loaded at its first call.

    Args:
        model: A Hugging Face model name, or a folder.
        device: "cpu", "cuda" or "mps". By default the best one present.
        precision: "int8" (x86 with VNNI only), "bfloat16", "float16" or "float32". By default the fastest.
        options: Passed to `dspy.LM`, such as `temperature` or `cache`.
    """
    require_extra("local", "torch", "transformers")
    from .model import best_device, best_precision

    device = device or best_device()
    fastest = best_precision(device)
    precision = check_choice("precision", precision or fastest, ["int8", "bfloat16", "float16", "float32"])
    if precision == "int8" and fastest != "int8":
        raise DataError("precision='int8' needs device='cpu' on an x86 processor with VNNI")
    name, source = os.fspath(model), os.fspath(model)
    if Path(model).is_dir():
        source = str(Path(model).resolve())
        name = Path(source).name
    # The precision is part of the name because DSPy's cache and a saved calibration know a model by name.
    return dspy.LM(
        f"local/{name}@{precision}",
        engine=LocalEngine(source, device, precision),
        async_engine=AsyncLocalEngine(source, device, precision),
        **options,
    )


@dataclass(frozen=True)
class _Weights:
    """Names the weights. They are loaded once a process, so copying or pickling an LM stays cheap."""

    source: str
    device: str
    precision: str

    supports_response_schema = True
    supported_params = frozenset(
        {"temperature", "max_tokens", "top_p", "top_k", "stop", "seed", "logprobs", "top_logprobs", "response_format"}
    )

    def load(self) -> "LoadedModel":
        from .model import LoadedModel, on_its_own_thread

        key = _Weights(self.source, self.device, self.precision)
        with _loading:
            if key not in _loaded:
                try:
                    _loaded[key] = on_its_own_thread(lambda: LoadedModel(self.source, self.device, self.precision))
                except (OSError, ValueError) as error:
                    raise UnsupportedModelError(f"cannot load {self.source}: {str(error).splitlines()[0]}") from error
            return _loaded[key]

    def dump_state(self) -> dict[str, str]:
        return asdict(self)

    @classmethod
    def load_state(cls, state: dict[str, str]) -> Self:
        return cls(**state)


class LocalEngine(_Weights):
    def complete(self, request: Request) -> Response:
        done, response = self.load().start(request)
        done.result()
        return response()


class AsyncLocalEngine(_Weights):
    async def complete(self, request: Request) -> Response:
        done, response = await asyncio.to_thread(lambda: self.load().start(request))
        await asyncio.wrap_future(done)
        return response()
