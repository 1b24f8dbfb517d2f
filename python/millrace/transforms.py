"""A few transforms for scripts without torchvision, with its names, arguments and results."""

import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from . import _arrays, _steps

__all__ = [
    "CenterCrop",
    "Compose",
    "Normalize",
    "RandAugment",
    "RandomCrop",
    "RandomHorizontalFlip",
    "RandomResizedCrop",
    "Resize",
    "ToTensor",
    "TrivialAugmentWide",
]

Size = int | Sequence[int]
Interpolation = Literal["nearest", "bilinear", "bicubic"]


class _Native:
    def __call__(self, image: Any) -> Any:
        if not _arrays.is_image(image):
            raise TypeError(f"{type(self).__name__} takes images, so put it before ToTensor")
        pixels = np.atleast_3d(np.asarray(image))
        step = _steps.step_for(self, _steps.Operand(pixels.shape[2]))
        if step is None:
            raise ValueError(f"{self} has an argument that Millrace does not take")
        return _arrays.as_image(step(pixels, random.getrandbits(64)))


@dataclass
class Compose:
    transforms: Sequence[Callable[[Any], Any]]

    def __call__(self, image: Any) -> Any:
        for transform in self.transforms:
            image = transform(image)
        return image


@dataclass
class Resize(_Native):
    size: Size
    interpolation: Interpolation = "bilinear"
    max_size: int | None = None


@dataclass
class CenterCrop(_Native):
    size: Size


@dataclass
class RandomCrop(_Native):
    size: Size
    padding: int | Sequence[int] | None = None
    pad_if_needed: bool = False
    fill: int | Sequence[int] = 0
    padding_mode: Literal["constant", "edge", "reflect", "symmetric"] = "constant"


@dataclass
class RandomResizedCrop(_Native):
    size: Size
    scale: tuple[float, float] = (0.08, 1.0)
    ratio: tuple[float, float] = (3 / 4, 4 / 3)
    interpolation: Interpolation = "bilinear"


@dataclass
class RandomHorizontalFlip(_Native):
    p: float = 0.5


@dataclass
class RandAugment(_Native):
    num_ops: int = 2
    magnitude: int = 9
    num_magnitude_bins: int = 31
    interpolation: Literal["nearest", "bilinear"] = "nearest"
    fill: int | Sequence[int] | None = None


@dataclass
class TrivialAugmentWide(_Native):
    num_magnitude_bins: int = 31
    interpolation: Literal["nearest", "bilinear"] = "nearest"
    fill: int | Sequence[int] | None = None


@dataclass
class ToTensor:
    """To float32 [channels, height, width], from 0 to 1."""

    def __call__(self, image: Any) -> Any:
        levels = np.asarray(_arrays.channels_first(image))
        return _arrays.from_numpy(levels.astype(np.float32) / np.float32(255))


@dataclass
class Normalize:
    mean: Sequence[float]
    std: Sequence[float]

    def __call__(self, tensor: Any) -> Any:
        if _arrays.is_image(tensor):
            raise TypeError("Normalize takes tensors, so put it after ToTensor")
        mean, std = (np.array(one, np.float32).reshape(-1, 1, 1) for one in (self.mean, self.std))
        if not std.all():
            raise ValueError(f"Normalize cannot divide by a std of {self.std}")
        return _arrays.from_numpy((np.asarray(tensor) - mean) / std)
