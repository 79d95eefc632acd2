"""A loaded transformers model that answers lm15 requests."""

import ctypes
import platform
import threading
from collections.abc import Callable
from concurrent.futures import Future

import torch
from dspy.lm15 import ContextLengthError, Message, Request, Response, Usage
from transformers import AutoTokenizer

from .batcher import Batcher
from .decoding import Reply
from .int8 import int8_is_fast
from .runners import PackedRunner, PlainRunner, Sequence
from .vocabulary import Vocabulary
from .weights import load_weights

_DEFAULT_REPLY_TOKENS = 1000


def best_device() -> str:
    accelerator = torch.accelerator.current_accelerator(check_available=True)
    return accelerator.type if accelerator else "cpu"


def best_precision(device: str) -> str:
    return "int8" if device == "cpu" and int8_is_fast() else _float_type(device)


def _float_type(device: str) -> str:
    if device == "cpu":
        features = torch.cpu.get_capabilities()
        return "bfloat16" if features.get("avx512_bf16") or features.get("bf16") else "float32"
    return "float16" if device.startswith("cuda") and not torch.cuda.is_bf16_supported(False) else "bfloat16"


def keep_freed_memory() -> None:
    """Stop glibc from returning each layer's activations to the system, which then has to fault them in again."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, top_pad, mmap_threshold = -1, -2, -3
        for option, size in [(trim_threshold, 512 << 20), (top_pad, 64 << 20), (mmap_threshold, 32 << 20)]:
            ctypes.CDLL(None).mallopt(option, size)


def on_its_own_thread(load: Callable[[], "LoadedModel"]) -> "LoadedModel":
    """A thread that has run torch keeps its OpenMP workers for life. Spare ones make the model's own sleep between
    operations, so loading happens on a thread that then ends."""
    loaded: Future[LoadedModel] = Future()

    def run() -> None:
        try:
            loaded.set_result(load())
        except BaseException as error:
            loaded.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return loaded.result()


class LoadedModel:
    def __init__(self, name: str, device: str, precision: str) -> None:
        if device == "cpu":
            keep_freed_memory()
        tokenizer = AutoTokenizer.from_pretrained(name)
        dtype = getattr(torch, _float_type(device) if precision == "int8" else precision)
        model = load_weights(name, device, precision, dtype)
        self.vocabulary = Vocabulary(tokenizer, model.generation_config.eos_token_id)
        self._context = getattr(model.config.get_text_config(), "max_position_embeddings", tokenizer.model_max_length)
        self._batcher = Batcher(lambda: PackedRunner(model) if PackedRunner.suits(model) else PlainRunner(model))

    def start(self, request: Request) -> tuple[Future[None], Callable[[], Response]]:
        """Queue a request. Once the future is done, the function builds the response."""
        tokens = self.vocabulary.prompt(request)
        read = len(tokens)
        if read >= self._context:
            raise ContextLengthError(f"the prompt has {read} tokens and the model's context holds {self._context}")
        limit = min(request.config.max_tokens or _DEFAULT_REPLY_TOKENS, self._context - read)
        sequence = Sequence(tokens)
        reply = Reply(sequence, request.config, limit, self.vocabulary)

        def response() -> Response:
            return Response(
                id=None,
                model=request.model,
                message=Message.assistant(reply.text),
                finish_reason="length" if reply.cut_off else "stop",
                usage=Usage(input_tokens=read, output_tokens=len(reply)),
                logprobs=tuple(reply.logprobs) or None,
            )

        return self._batcher.submit(sequence, reply.steps()), response
