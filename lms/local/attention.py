"""Attention for a packed pass, over keys and values that sequences share."""

from dataclasses import dataclass, field
from typing import Any

import torch

_SCORES_AT_ONCE = 1 << 23


@dataclass
class Group:
    """Queries of similar sequences, which attend to the union of their slots under one mask."""

    queries: slice
    slots: torch.Tensor
    visible: torch.Tensor
    key_positions: torch.Tensor
    masks: dict[int | None, torch.Tensor] = field(default_factory=dict)
    """What to add to the scores, for each size of sliding window."""


@dataclass
class Pass:
    stores: dict[int, torch.Tensor]
    capacity: int
    slots: torch.Tensor
    positions: torch.Tensor
    groups: list[Group]
    is_fused: bool
    """Whether to use torch's fused kernel, which is one operation on an accelerator and slow on a CPU."""


def attend(
    module: Any, query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, _mask: Any, **options: Any
) -> tuple[torch.Tensor, None]:
    plan: Pass = options["packed"]
    fresh = torch.cat([key[0], value[0]])  # the heads of the keys and then of the values, token, channel
    heads, _, width = fresh.shape
    store = plan.stores.get(module.layer_idx)
    if store is None or store.shape[1] < plan.capacity:
        grown = fresh.new_empty(heads, plan.capacity, width)
        if store is not None:
            grown[:, : store.shape[1]] = store
        store = plan.stores[module.layer_idx] = grown
    store.index_copy_(1, plan.slots, fresh)
    queries, window, outputs = query[0] * options["scaling"], options.get("sliding_window"), []
    for group in plan.groups:
        if window not in group.masks:
            visible = group.visible
            if window:
                visible = visible & (plan.positions[group.queries, None] - group.key_positions < window)
            group.masks[window] = query.new_zeros(visible.shape).masked_fill_(~visible, -torch.inf)
        keys, values = store.index_select(1, group.slots).chunk(2)
        outputs += (_fused if plan.is_fused else _weigh)(queries[:, group.queries], keys, values, group.masks[window])
    return torch.cat(outputs, dim=1).transpose(0, 1)[None], None


def _fused(queries: torch.Tensor, keys: torch.Tensor, values: torch.Tensor, mask: torch.Tensor) -> list[torch.Tensor]:
    keys, values = (each.repeat_interleave(len(queries) // len(each), 0)[None] for each in (keys, values))
    return [torch.nn.functional.scaled_dot_product_attention(queries[None], keys, values, mask, scale=1.0)[0]]


def _weigh(queries: torch.Tensor, keys: torch.Tensor, values: torch.Tensor, mask: torch.Tensor) -> list[torch.Tensor]:
    """Plain matrix products, a block of queries at a time. On a CPU they beat torch's fused kernel threefold."""
    heads, _, width = queries.shape
    step, blocks = max(16, _SCORES_AT_ONCE // (heads * mask.shape[1])), []
    for block, rows in zip(queries.split(step, dim=1), mask.split(step), strict=True):
        scores = block.reshape(len(keys), -1, width) @ keys.mT
        scores.view(heads, *rows.shape).add_(rows)
        blocks.append((scores.softmax(-1) @ values).view(heads, len(rows), -1))
    return blocks
