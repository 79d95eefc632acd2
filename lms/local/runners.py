"""Forward passes: many sequences packed into one where the architecture allows it, else one at a time."""

from dataclasses import dataclass, field
from operator import eq
from typing import Any

import torch
from transformers import AttentionInterface, DynamicCache

from .attention import Group, Pass, attend
from .prefix_tree import ROOT, PrefixTree

_TOKENS_A_PASS = 384
_CACHE_BYTES = 2 << 30
_ATTENTION = "labelwright_packed"


@dataclass(eq=False)
class Sequence:
    """Tokens that wait for the logits of their successor. `slots` and `cache` belong to the runner."""

    tokens: list[int]
    slots: list[int] = field(default_factory=list)
    cache: Any = None


class PackedRunner:
    """Computes each distinct prefix once and fills every pass with tokens from many sequences."""

    def __init__(self, model: Any) -> None:
        AttentionInterface.register(_ATTENTION, attend)
        model.set_attn_implementation(_ATTENTION)
        config = model.config
        heads = getattr(config, "num_key_value_heads", config.num_attention_heads)
        width = getattr(config, "head_dim", None) or config.hidden_size // config.num_attention_heads
        self._model = model
        self._tree = PrefixTree(_CACHE_BYTES // (2 * config.num_hidden_layers * heads * width * model.dtype.itemsize))
        self._stores: dict[int, torch.Tensor] = {}

    @staticmethod
    def suits(model: Any) -> bool:
        """Packing needs plain softmax attention in every layer: no recurrence, sinks or capped scores."""
        return model.config.model_type in {
            "gemma3_text", "granite", "llama", "mistral", "olmo2", "phi3", "qwen2", "qwen3", "smollm3"
        }  # fmt: skip

    def advance(self, sequences: list[Sequence]) -> dict[Sequence, torch.Tensor]:
        """Run one pass, and return the next-token logits of the sequences that it completed."""
        self._tree.make_room(_TOKENS_A_PASS, [sequence.slots for sequence in sequences])
        try:
            return self._run(self._claim(sequences))
        except BaseException:
            self._tree.clear()  # claimed slots were never filled
            raise

    def _claim(self, sequences: list[Sequence]) -> list[tuple[Sequence, int]]:
        """Give slots to as many waiting tokens as fit in a pass; return each sequence's first new position."""
        room, work = _TOKENS_A_PASS, []
        for sequence in sequences:
            tokens, slots, start = sequence.tokens, sequence.slots, None
            while room and len(slots) < len(tokens):
                slot, is_new = self._tree.step(slots[-1] if slots else ROOT, tokens[len(slots)])
                slots.append(slot)
                if is_new or len(slots) == len(tokens):  # logits are not cached, so the last token always runs
                    start = len(slots) - 1 if start is None else start
                    room -= 1
            if start is not None:
                work.append((sequence, start))
        return sorted(work, key=lambda item: item[0].slots)

    def _run(self, work: list[tuple[Sequence, int]]) -> dict[Sequence, torch.Tensor]:
        tokens: list[int] = []
        slots: list[int] = []
        positions: list[int] = []
        ends, groups = {}, []
        for members in _similar(work):
            first = len(tokens)
            for sequence, start in members:
                tokens += sequence.tokens[start : len(sequence.slots)]
                slots += sequence.slots[start:]
                positions += range(start, len(sequence.slots))
                if len(sequence.slots) == len(sequence.tokens):
                    ends[sequence] = len(tokens) - 1
            groups.append(_group(members, slice(first, len(tokens)), self._model.device))
        packed = torch.tensor([tokens, slots, positions], device=self._model.device)
        logits = self._model(
            input_ids=packed[:1],
            position_ids=packed[2:],
            use_cache=False,
            logits_to_keep=torch.tensor(list(ends.values()) or [0], device=self._model.device),
            packed=Pass(self._stores, self._tree.capacity, packed[1], packed[2], groups),
        ).logits[0]
        return dict(zip(ends, logits.float().cpu(), strict=False))


def _similar(work: list[tuple[Sequence, int]]) -> list[list[tuple[Sequence, int]]]:
    """Runs of sequences that share most of their slots, kept short so that little of the mask is empty."""
    runs: list[list[tuple[Sequence, int]]] = []
    unshared = 0
    for sequence, start in work:
        shared = sum(map(eq, runs[-1][0][0].slots, sequence.slots)) if runs else 0
        unshared += len(sequence.slots) - shared
        if not runs or unshared > max(128, shared // 2):
            runs.append([])
            unshared = 0
        runs[-1].append((sequence, start))
    return runs


def _group(members: list[tuple[Sequence, int]], queries: slice, device: torch.device) -> Group:
    slots, columns = torch.tensor([slot for sequence, _ in members for slot in sequence.slots]).unique(
        return_inverse=True
    )
    key_positions = torch.zeros_like(slots)
    masks = []
    for (_, start), own in zip(members, columns.split([len(s.slots) for s, _ in members]), strict=True):
        key_positions[own] = torch.arange(len(own))
        mask = torch.zeros(len(own) - start, len(slots), dtype=torch.bool)
        mask[:, own] = torch.arange(start, len(own))[:, None] >= torch.arange(len(own))
        masks.append(mask)
    return Group(queries, slots.to(device), torch.cat(masks).to(device), key_positions.to(device))


class PlainRunner:
    """Runs any architecture, one sequence at a time, through the model's own cache."""

    def __init__(self, model: Any) -> None:
        self._model = model

    def advance(self, sequences: list[Sequence]) -> dict[Sequence, torch.Tensor]:
        sequence = sequences[0]
        done = len(sequence.slots)
        if not done:
            sequence.cache = DynamicCache(config=self._model.config)
        # Recurrent layers take a whole prompt at once, but only one token at a time after that.
        end = done + 1 if done else len(sequence.tokens)
        inputs = torch.tensor([sequence.tokens[done:end]], device=self._model.device)
        logits = self._model(input_ids=inputs, past_key_values=sequence.cache, use_cache=True).logits
        sequence.slots += range(done, end)
        return {sequence: logits[0, -1].float().cpu()} if end == len(sequence.tokens) else {}
