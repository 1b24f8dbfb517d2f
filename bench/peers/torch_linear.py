"""Moves linear layers from MKL, which uses only half of an AMD core with AVX-512, to oneDNN."""

from typing import Any

from torch import nn


def as_convolution(layer: Any, rows: Any) -> Any:
    """A 1x1 convolution is the same matmul, and goes to oneDNN in all three passes."""
    pixels = rows.reshape(1, -1, 1, rows.shape[-1]).permute(0, 3, 1, 2)
    result = nn.functional.conv2d(pixels, layer.weight[:, :, None, None], layer.bias)
    return result.permute(0, 2, 3, 1).reshape(*rows.shape[:-1], -1)


def use_onednn() -> None:
    nn.Linear.forward = as_convolution
