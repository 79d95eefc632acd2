"""Loading weights in as little memory as their precision allows.

transformers maps a checkpoint into memory without reading it, as long as it has nothing to convert. So on a CPU the
weights are loaded as they are stored, and converted here one layer at a time.
"""

import ctypes
import mmap
import sys
from collections.abc import Callable
from typing import Any

import torch
from torch import nn
from transformers import AutoModelForCausalLM

from .int8 import Int8Linear, Rounder

_ROWS_WIDENED = 1024


def load_weights(name: str, device: str, precision: str, dtype: torch.dtype) -> Any:
    """`dtype` is that of the activations."""
    if device != "cpu" or precision not in ("int8", "float32"):
        return AutoModelForCausalLM.from_pretrained(name, dtype=dtype).to(device).eval()
    model = AutoModelForCausalLM.from_pretrained(name, dtype="auto").eval().requires_grad_(False)
    if precision == "int8":
        quantise(model, dtype)
    elif model.dtype != dtype:
        _replace_linear_layers(model, lambda layer, is_shared: layer if is_shared else WideningLinear(layer))
    for parameter in model.parameters():
        if parameter.dtype != dtype:
            stored, parameter.data = parameter.data, parameter.data.to(dtype)
            _give_back(stored)
    return model


def quantise(model: nn.Module, dtype: torch.dtype) -> None:
    """Replace the model's linear layers in place."""
    rounder = Rounder(dtype)

    def quantised(layer: nn.Linear, is_shared: bool) -> nn.Module:
        if not Int8Linear.suits(layer):
            return layer
        replacement = Int8Linear(layer, rounder)
        if not is_shared:
            _give_back(layer.weight)
        return replacement

    _replace_linear_layers(model, quantised)


def _replace_linear_layers(model: nn.Module, replacement: Callable[[nn.Linear, bool], nn.Module]) -> None:
    """`replacement` is told whether a layer shares its weights, as the output layer often does with the embeddings."""
    places = [each.data_ptr() for _, each in model.named_parameters(remove_duplicate=False)]
    for parent in [module for module in model.modules() if not isinstance(module, nn.Linear)]:
        for name, child in parent.named_children():
            if type(child) is nn.Linear:
                setattr(parent, name, replacement(child, places.count(child.weight.data_ptr()) > 1))


def _give_back(tensor: torch.Tensor) -> None:
    """Free the pages of a tensor that will not be read again. Mapped ones would stay until their whole file goes."""
    if sys.platform == "linux" and tensor.is_contiguous():
        start = -(-tensor.data_ptr() // mmap.PAGESIZE) * mmap.PAGESIZE
        length = (tensor.data_ptr() + tensor.nbytes - start) // mmap.PAGESIZE * mmap.PAGESIZE
        if length > 0:
            ctypes.CDLL(None).madvise(ctypes.c_void_p(start), ctypes.c_size_t(length), mmap.MADV_DONTNEED)


class WideningLinear(nn.Module):
    """Computes in float32 from weights that stay in 16 bits. Widening them is exact."""

    def __init__(self, linear: nn.Linear) -> None:
        super().__init__()
        self.blocks, self.bias = linear.weight.detach().split(_ROWS_WIDENED), linear.bias

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        outputs = torch.cat([nn.functional.linear(inputs, block.to(inputs.dtype)) for block in self.blocks], -1)
        return outputs if self.bias is None else outputs + self.bias
