"""A `dspy.Embedder`: a hosted model whose calls go on the ledger, or the user's own function."""

import base64
import time
from typing import Any

import dspy
import numpy as np
from dspy.lm15 import Usage

from ...errors import ModelError
from ..books import Books
from ..cost import Tally
from ..dspy_private import embed_once, embedding_settings, model_info, rate
from ..journal import digest
from ..keys import redact, secrets_in
from ..prices import Price
from .base import Embedder

_BYTES_A_TOKEN = 4
_TEXTS_A_CALL = 100


class DspyEmbedder(Embedder):
    kind = "dspy"

    def __init__(self, embedder: dspy.Embedder) -> None:
        model = embedder.model
        super().__init__(model if isinstance(model, str) else getattr(model, "__qualname__", type(model).__qualname__))
        self._embedder, self.is_paid = embedder, isinstance(model, str)

    @property
    def _price(self) -> Price | None:
        provider, _, name = self.model.rpartition("/")
        each = rate(model_info(provider or "openai", name), "input_cost_per_token")
        return None if each is None else Price(each * 1e6, 0)

    def bill(self, text_bytes: float) -> Tally:
        return self._tally(round(text_bytes / _BYTES_A_TOKEN)) if self.is_paid else Tally()

    def _tally(self, tokens: int, *, estimated: bool = False) -> Tally:
        return Tally.of(Usage(input_tokens=tokens, output_tokens=0), self._price, estimated=estimated)

    def _embed(self, texts: list[str], ledger: Books | None) -> Any:
        if not self.is_paid:
            return self._embedder(texts, caching=False)
        if ledger is None:
            ledger = Books(keep_replies=False)
        ledger.budget.check_price(self.model, self._price)
        address = embedding_settings(self._embedder).get("base_url")
        keys = {text: digest(["embedding", self.model, address, text]) for text in texts}
        found = {text: self._recall(ledger, key) for text, key in keys.items()}
        missing = [text for text, vector in found.items() if vector is None]
        for start in range(0, len(missing), _TEXTS_A_CALL):
            part = missing[start : start + _TEXTS_A_CALL]
            for text, vector in zip(part, self._paid(ledger, part), strict=True):
                found[text] = np.asarray(vector, dtype="<f4")
                if ledger.keep_replies:
                    ledger.keep(ledger.account(self.model), (keys[text], base64.b64encode(found[text]).decode()))
        return [found[text] for text in texts]

    def _recall(self, ledger: Books, key: str) -> Any:
        stored = ledger.journal.recall(key) if ledger.keep_replies else None
        return stored and np.frombuffer(base64.b64decode(stored[0]), "<f4")

    def _paid(self, ledger: Books, texts: list[str]) -> list[Any]:
        import openai

        account = ledger.account(self.model)
        worst = actual = self._tally(sum(len(text.encode()) + 2 for text in texts), estimated=True)
        while not ledger.reserve(account, worst):
            time.sleep(0.01)
        try:
            vectors, tokens = embed_once(self._embedder, texts)
            actual = self._tally(tokens) if tokens else worst
        except openai.OpenAIError as error:
            message = redact(str(error), secrets_in(embedding_settings(self._embedder)))
            raise ledger.halt(ModelError(f"{self.model}: {message}")) from None
        finally:
            ledger.settle(account, worst, actual)
        ledger.use(account, actual)
        return vectors
