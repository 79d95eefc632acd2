"""Text to tokens and back, through the model's chat template."""

import re
from datetime import date
from functools import cached_property, lru_cache
from typing import Any

import torch
from dspy.lm15 import InvalidRequestError, Request
from tokenizers.decoders import ByteLevel
from tokenizers.pre_tokenizers import ByteLevel as ByteLevelWords

from .openings import Openings

Tree = dict[int, "Tree"]

# Some templates print today's date, which would change a saved classifier's answers from one day to the next.
_TEMPLATE_DATE = date(2026, 1, 1)


def _byte_level_alphabet() -> dict[str, int]:
    """Printable bytes stand for themselves, and the others in turn for the characters from 256 on."""
    printable = {char: ord(char) for char in ByteLevelWords.alphabet() if ord(char) < 256}
    others = sorted(set(range(256)) - set(printable.values()))
    return printable | {chr(256 + place): byte for place, byte in enumerate(others)}


class Vocabulary:
    def __init__(self, tokenizer: Any, end_tokens: int | list[int] | None) -> None:
        self._tokenizer = tokenizer
        self._backend = tokenizer.backend_tokenizer
        self._template = re.sub(
            r"""strftime_now\(["'](.*?)["']\)""",
            lambda call: repr(_TEMPLATE_DATE.strftime(call[1])),
            tokenizer.get_chat_template(),
        )
        self.size = len(tokenizer)
        self.ends = {tokenizer.eos_token_id, *(end_tokens if isinstance(end_tokens, list) else [end_tokens])}
        markers = [token for token in tokenizer.get_added_vocab() if len(token.strip()) > 1]
        self._markers = re.compile("|".join(map(re.escape, markers)) or "(?!)")
        is_byte_level = isinstance(self._backend.decoder, ByteLevel)
        self._bytes = _byte_level_alphabet() if is_byte_level else {}
        self._openings = Openings(self.encode)
        self.tree = lru_cache(maxsize=256)(self._tree)
        self.encoded = lru_cache(maxsize=50_000)(self.encode)
        """`encode` for the short texts of a schema, which come again and again."""

    def encode(self, text: str) -> list[int]:
        return list(self._backend.encode(text, add_special_tokens=False).ids)

    def decode(self, tokens: list[int]) -> str:
        return str(self._backend.decode(tokens, skip_special_tokens=False))

    def piece(self, token: int) -> str:
        """One token's text. It is decoded after another because some decoders drop a leading space."""
        return self.decode([*self._anchor, token])[1:]

    def piece_bytes(self, token: int) -> tuple[int, ...]:
        """One token's bytes, which may be only part of a character."""
        name = self._backend.id_to_token(token)
        if self._bytes and all(char in self._bytes for char in name):
            return tuple(self._bytes[char] for char in name)
        if raw := re.fullmatch(r"<0x(\w\w)>", name):
            return (int(raw[1], 16),)
        return tuple(self.piece(token).encode())

    @cached_property
    def _anchor(self) -> list[int]:
        return self.encode("a")

    def prompt(self, request: Request) -> list[int]:
        turns = [("system", request.system)] if request.system else []
        turns += [(message.role, message.text) for message in request.messages]
        if not all(isinstance(text, str) for _, text in turns):
            raise InvalidRequestError("the embedded model reads text only")
        messages = [{"role": role, "content": self._defuse(str(text))} for role, text in turns]
        return self._openings.encode(
            self._tokenizer.apply_chat_template(
                messages,
                chat_template=self._template,
                tokenize=False,
                add_generation_prompt=True,
                enable_thinking=False,
            )
        )

    def _defuse(self, text: str) -> str:
        """Split the model's control tokens with a zero-width space, so that a text cannot open a turn."""
        return self._markers.sub(lambda marker: f"{marker[0][0]}\u200b{marker[0][1:]}", text)

    def _tree(self, texts: tuple[str, ...]) -> Tree:
        root: Tree = {}
        for text in texts:
            node = root
            for token in self.encoded(text):
                node = node.setdefault(token, {})
        return root

    @cached_property
    def not_in_strings(self) -> torch.Tensor:
        """Tokens that would need escaping inside a JSON string, and control tokens."""
        texts = self._backend.decode_batch([[token] for token in range(self.size)], skip_special_tokens=True)
        unsafe = re.compile(r'[^"]*?[\\\x00-\x1f]')
        return torch.tensor([token for token, text in enumerate(texts) if not text or unsafe.match(text)])
