"""Forward passes: many sequences packed into one where the architecture allows it, else one at a time."""

from dataclasses import dataclass, field
from operator import eq
from typing import Any, NamedTuple

import torch
from transformers import AttentionInterface, DynamicCache

from .attention import Group, Pass, attend
from .prefix_tree import ROOT, PrefixTree

_ATTENTION = "labelwright_packed"


class Sizes(NamedTuple):
    """How much work goes together.

    Attributes:
        tokens, sequences: The most in one pass.
        unshared: How many slots that its members do not share an attention group may have.
        cache_bytes: For keys and values. It grows only if the live sequences need more.
    """

    tokens: int
    sequences: int
    unshared: int
    cache_bytes: int


ON_A_CPU = Sizes(384, 64, 128, 1 << 30)
"""Activations stay in the processor's cache."""
ON_AN_ACCELERATOR = Sizes(4096, 256, 2048, 2 << 30)
"""A pass issues the same operations however many tokens it has, so it takes many to keep the device busy."""


@dataclass(eq=False)
class Sequence:
    """Tokens that wait for the logits of their successor: of those that are `allowed`, if that is set.

    `slots` and `cache` belong to the runner.
    """

    tokens: list[int]
    allowed: list[int] | None = None
    slots: list[int] = field(default_factory=list)
    cache: Any = None


class PackedRunner:
    """Computes each distinct prefix once and fills every pass with tokens from many sequences."""

    def __init__(self, model: Any, sizes: Sizes | None = None) -> None:
        self.sizes = sizes or (ON_A_CPU if model.device.type == "cpu" else ON_AN_ACCELERATOR)
        AttentionInterface.register(_ATTENTION, attend)
        model.set_attn_implementation(_ATTENTION)
        config = model.config
        heads = getattr(config, "num_key_value_heads", config.num_attention_heads)
        width = getattr(config, "head_dim", None) or config.hidden_size // config.num_attention_heads
        self._model = model
        a_token = 2 * config.num_hidden_layers * heads * width * model.dtype.itemsize
        self._tree = PrefixTree(self.sizes.cache_bytes // a_token)
        self._stores: dict[int, torch.Tensor] = {}

    @staticmethod
    def suits(model: Any) -> bool:
        """Packing needs plain softmax attention in every layer: no recurrence, sinks or capped scores."""
        return model.config.model_type in {
            "gemma3_text", "granite", "llama", "mistral", "olmo2", "phi3", "qwen2", "qwen3", "smollm3"
        }  # fmt: skip

    def advance(self, sequences: list[Sequence]) -> dict[Sequence, torch.Tensor]:
        """Run one pass, and return the next-token logits of the sequences that it completed."""
        self._tree.make_room(self.sizes.tokens, [sequence.slots for sequence in sequences])
        try:
            return self._run(self._claim(sequences))
        except BaseException:
            self._tree.clear()  # claimed slots were never filled
            raise

    def _claim(self, sequences: list[Sequence]) -> list[tuple[Sequence, int]]:
        """Give slots to as many waiting tokens as fit in a pass; return each sequence's first new position."""
        room, work = self.sizes.tokens, []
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
        for members in _similar(work, self.sizes.unshared):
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
            packed=Pass(
                self._stores, self._tree.capacity, packed[1], packed[2], groups, self.sizes is ON_AN_ACCELERATOR
            ),
        ).logits[0]
        return _wanted(list(ends), logits)


def _wanted(sequences: list[Sequence], logits: torch.Tensor) -> dict[Sequence, torch.Tensor]:
    """Each sequence's row of logits. Those that are not allowed never leave the device."""
    held = {row: each.allowed for row, each in enumerate(sequences) if each.allowed is not None}
    free = [row for row in range(len(sequences)) if row not in held]
    places = [row * logits.shape[1] + token for row, allowed in held.items() for token in allowed]
    picked = logits.take(torch.tensor(places, dtype=torch.long, device=logits.device)).float().cpu()
    rows = dict(zip(held, picked.split(list(map(len, held.values()))) if held else (), strict=True))
    rows.update(zip(free, logits[free].float().cpu(), strict=True))
    return {each: rows[row] for row, each in enumerate(sequences)}


def _similar(work: list[tuple[Sequence, int]], most_unshared: int) -> list[list[tuple[Sequence, int]]]:
    """Runs of sequences that share most of their slots, kept short so that little of the mask is empty."""
    runs: list[list[tuple[Sequence, int]]] = []
    unshared = 0
    for sequence, start in work:
        shared = sum(map(eq, runs[-1][0][0].slots, sequence.slots)) if runs else 0
        unshared += len(sequence.slots) - shared
        if not runs or unshared > max(most_unshared, shared // 2):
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

    sizes = ON_A_CPU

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
        logits = self._model(input_ids=inputs, cache=sequence.cache, use_cache=True).logits
        sequence.slots += range(done, end)
        return _wanted([sequence], logits[0, -1:]) if end == len(sequence.tokens) else {}
