"""Int8 matrix products for x86 processors with VNNI, about twice as fast as bfloat16.

`torch.ops.onednn` is not public, which is why the project puts an upper bound on torch.
"""

import torch
from torch import nn

_BLOCK = 64


def int8_is_fast() -> bool:
    """Without VNNI, oneDNN's int8 sums can saturate and are no faster."""
    features = torch.cpu.get_capabilities()
    return torch.backends.mkldnn.is_available() and bool(features.get("avx512_vnni") or features.get("avx_vnni"))


class Rounder:
    """Rounds rows to bytes around 128, with one scale a row.

    Rows are first turned by a Hadamard matrix. Done to inputs and weights alike, that leaves their product
    unchanged, and spreads the few huge activations that would otherwise use up the 8-bit range.
    """

    def __init__(self, dtype: torch.dtype) -> None:
        rotation = torch.ones(1, 1)
        while len(rotation) < _BLOCK:
            rotation = torch.kron(rotation, torch.tensor([[1.0, 1.0], [1.0, -1.0]]))
        self.dtype = dtype
        self._rotation = (rotation / _BLOCK**0.5).to(dtype)
        self._last: tuple[torch.Tensor, tuple[torch.Tensor, torch.Tensor]] | None = None

    def __call__(self, inputs: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        # Queries, keys and values read the same tensor, as do the two halves of a gated layer.
        if self._last is None or self._last[0] is not inputs:
            turned = (inputs.reshape(-1, _BLOCK) @ self._rotation).view(-1, inputs.shape[-1])
            # Without its sign bit, a float's bits sort as its size does; integer maxima are far quicker.
            bits = turned.view(torch.int16 if turned.itemsize == 2 else torch.int32)
            peaks = (bits & torch.iinfo(bits.dtype).max).amax(1, keepdim=True).view(turned.dtype)
            scales = peaks.clamp_min_(1e-12).div_(126.5)
            values = turned.div_(scales).round_().to(torch.int8)
            self._last = inputs, (values.view(torch.uint8).bitwise_xor_(128), scales)
        return self._last[1]


class Int8Linear(nn.Module):
    """A linear layer with one scale for each token and each output channel."""

    def __init__(self, linear: nn.Linear, rounder: Rounder) -> None:
        super().__init__()
        self.rounder = rounder
        self.bias = linear.bias
        values, scales = zip(
            *(rounder(rows.to(rounder.dtype)) for rows in linear.weight.detach().split(256)), strict=True
        )
        self.packed = torch.ops.onednn.qlinear_prepack(torch.cat(values).bitwise_xor_(128).view(torch.int8), None)
        self.scales = torch.cat(scales).flatten().float()
        self.zeros = torch.zeros(linear.out_features, dtype=torch.long)

    @staticmethod
    def suits(linear: nn.Linear) -> bool:
        return bool(linear.in_features % _BLOCK == 0)

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        # Inputs stay unsigned: with signed ones oneDNN falls back to a far slower reference kernel.
        values, scales = self.rounder(inputs)
        outputs: torch.Tensor = torch.ops.onednn.qlinear_pointwise(
            values, 1.0, 128, self.packed, self.scales, self.zeros, None, 1.0, 0, inputs.dtype, "none", [], ""
        ).mul_(scales)
        if self.bias is not None:
            outputs += self.bias
        return outputs.view(*inputs.shape[:-1], -1)
