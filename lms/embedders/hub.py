"""Embedding models from the Hugging Face hub, which run in this process."""

import os
import threading
from abc import abstractmethod
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, Self

import numpy as np

from ...errors import EmbedderError, require_extra
from ..books import Books
from ..forks import abandon, in_forked_child
from .base import Embedder

DEFAULT_MODEL = "Xenova/all-MiniLM-L6-v2"
_DEFAULT_REVISION = "751bff37182d3f1213fa05d7196b954e230abad9"
_ONNX_FILES = ("tokenizer.json", "onnx/model_quantized.onnx")
_MAX_TOKENS = 256
_TEXTS_A_TASK, _MAX_THREADS = 16, 8

_loaded: dict[tuple[str, str, str | None], Any] = {}
_loading = threading.Lock()


@in_forked_child
def _forget_models() -> None:
    global _loading
    abandon(list(_loaded.values()))
    _loaded.clear()
    _loading = threading.Lock()


class _HubEmbedder(Embedder):
    """Names the weights. They are loaded once a process, so copying or pickling a classifier stays cheap."""

    files: tuple[str, ...] = ()

    def load(self) -> Self:
        self._weights()
        return self

    def _weights(self) -> Any:
        with _loading:
            if self.pin not in _loaded:
                try:
                    weights = self._open()
                except Exception as error:  # the hub's clients and the runtimes share no base class
                    raise EmbedderError(self._advice(error)) from error
                _loaded[self.pin] = weights
            return _loaded[self.pin]

    @abstractmethod
    def _open(self) -> Any: ...

    def _advice(self, error: Exception) -> str:
        revision = ["--revision", self.revision] if self.revision else []
        command = " ".join(["hf download", self.model, *self.files, *revision])
        return (
            f"cannot load the embedder {self.model} ({next(iter(str(error).splitlines()), type(error).__name__)}). "
            f"To fetch it ahead of time, run `{command}` where the hub can be reached, and ship the folder that "
            "HF_HOME names."
        )


class OnnxEmbedder(_HubEmbedder):
    """A quantised sentence encoder in ONNX Runtime."""

    kind = "onnx"
    files = _ONNX_FILES

    def __init__(self, model: str = DEFAULT_MODEL, revision: str | None = _DEFAULT_REVISION) -> None:
        super().__init__(model, revision)

    def _open(self) -> Any:
        import onnxruntime
        from huggingface_hub import hf_hub_download
        from tokenizers import Tokenizer

        words, weights = (hf_hub_download(self.model, name, revision=self.revision) for name in self.files)
        tokenizer = Tokenizer.from_file(words)
        tokenizer.no_padding()
        tokenizer.enable_truncation(_MAX_TOKENS)
        onnxruntime.disable_telemetry_events()
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1  # rows run side by side on their callers' threads
        return tokenizer, onnxruntime.InferenceSession(weights, options, providers=["CPUExecutionProvider"])

    def _embed(self, texts: list[str], ledger: Books | None) -> list[Any]:
        if len(texts) <= _TEXTS_A_TASK:
            return self._in_turn(texts)
        parts = (texts[start : start + _TEXTS_A_TASK] for start in range(0, len(texts), _TEXTS_A_TASK))
        with ThreadPoolExecutor(min(os.cpu_count() or 1, _MAX_THREADS)) as pool:
            return [vector for vectors in pool.map(self._in_turn, parts) for vector in vectors]

    def _in_turn(self, texts: list[str]) -> list[Any]:
        tokenizer, session = self._weights()
        vectors = []
        # One text at a time: the model rounds to a scale that it finds in its whole input.
        for text in texts:
            ids = np.array([tokenizer.encode(text).ids], dtype=np.int64)
            inputs = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
            vectors.append(session.run(None, inputs)[0][0].mean(0))
        return vectors


class SentenceEmbedder(_HubEmbedder):
    """Any model that sentence-transformers can load, by name or folder. Loading it finds its revision."""

    kind = "sentence-transformers"

    def load(self) -> Self:
        require_extra("local", "sentence_transformers")
        return super().load()

    def _open(self) -> Any:
        from huggingface_hub import hf_hub_download
        from sentence_transformers import SentenceTransformer

        if self.revision is None and not Path(self.model).is_dir():
            self.revision = Path(hf_hub_download(self.model, "config.json")).parent.name
        return SentenceTransformer(self.model, revision=self.revision), threading.Lock()

    def _embed(self, texts: list[str], ledger: Books | None) -> Any:
        model, in_use = self._weights()
        with in_use:  # its tokeniser cannot be shared between threads
            return model.encode(texts, show_progress_bar=False)
