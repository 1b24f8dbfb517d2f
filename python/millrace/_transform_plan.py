"""Splits a data set's transform into what runs natively and what is left for Python."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from . import _arrays, _native
from ._arrays import torch
from ._steps import Operand, known_name, step_for

# Each maps a level of a channel to one value, wherever it stands.
_POINTWISE = {
    *("ToTensor", "PILToTensor", "ToImage", "ToPureTensor", "RGB"),
    *("ToDtype", "ConvertImageDtype", "Normalize"),
}
LEVELS = 256


@dataclass(frozen=True)
class Erasure:
    probability: float
    area: tuple[float, float]
    ratio: tuple[float, float]
    is_noise: bool


@dataclass
class TransformPlan:
    channels: int
    # What the pointwise transforms make of an image of one row: first of each level, then of each
    # erasure's value. Running the user's own objects on it gives their bits, in any type.
    ramp: Any
    steps: list[_native.Transform] = field(default_factory=list)
    erasures: list[Erasure] = field(default_factory=list)
    # What Python runs after `steps`, if the table cannot be used.
    rest: list[Callable[[Any], Any]] = field(default_factory=list)
    # The first transform that is not run natively; it and all after it are in `rest`.
    unknown: Any = None

    @property
    def gives_tensors(self) -> bool:
        return not _arrays.is_image(self.ramp)

    def add(self, transform: Any) -> None:
        if self.unknown is None and self._add_step(transform):
            return
        self.rest.append(transform)
        if self.unknown is None and not self._add_to_table(transform):
            self.unknown = transform

    def add_conversion(self) -> None:
        """For images that no transform makes tensors of."""
        self.ramp = _arrays.channels_first(self.ramp)

    def _add_step(self, transform: Any) -> bool:
        if self.erasures or not self._may_precede_table(transform):
            return False
        step = step_for(transform, Operand(self.channels, self.gives_tensors))
        if step is not None:
            self.steps.append(step)
        return step is not None

    def _may_precede_table(self, transform: Any) -> bool:
        if not self.gives_tensors:
            return True
        table = self.ramp[:, 0, :LEVELS]
        if table.itemsize == 1 and table.tolist() == [list(range(LEVELS))] * self.channels:
            return True
        name = known_name(transform)
        if name in ("CenterCrop", "RandomCrop"):  # they pad with zeros, and we with black
            return not table[:, 0].any() and not getattr(transform, "fill", 0)
        return name in ("RandomHorizontalFlip", "RandomVerticalFlip")

    def _add_to_table(self, transform: Any) -> bool:
        name = known_name(transform)
        if name == "RandomErasing":
            return self.gives_tensors and self._add_erasure(transform)
        has_noise = any(erasure.is_noise for erasure in self.erasures)
        if name not in _POINTWISE or (has_noise and name != "ToPureTensor"):
            return False
        try:
            mapped = transform(self.ramp)
        except Exception:  # Python raises it again, for a sample
            return False
        if _arrays.is_image(mapped):
            return bool(np.array_equal(mapped, self.ramp))
        if tuple(mapped.shape[:2]) != (self.channels, 1) or mapped.itemsize > 8:
            return False
        self.ramp = mapped
        return True

    def _add_erasure(self, transform: Any) -> bool:
        area, ratio, value = transform.scale, transform.ratio, transform.value
        if not (0 <= area[0] <= area[1] and 0 < ratio[0] <= ratio[1]):
            return False
        is_noise = value is None or isinstance(value, str)
        values = torch.tensor(0.0 if is_noise else value, dtype=torch.float32, device="cpu").view(
            -1
        )
        if len(values) not in (1, self.channels):
            return False
        if is_noise and self.ramp.dtype != torch.float32:
            return False
        self.ramp[:, 0, LEVELS + len(self.erasures)] = values
        self.erasures.append(Erasure(transform.p, area[:2], ratio[:2], is_noise))
        return True


def _flattened(transform: Any, is_first: bool = True) -> Iterator[Any]:
    name = known_name(transform)
    if name in ("Compose", "Sequential"):
        for place, part in enumerate(transform.transforms if name == "Compose" else transform):
            yield from _flattened(part, is_first and place == 0)
    elif name == "ImageClassification" and is_first:  # a model's own, on Pillow images
        from torchvision import transforms

        yield transforms.Resize(
            transform.resize_size, transform.interpolation, antialias=transform.antialias
        )
        yield transforms.CenterCrop(transform.crop_size)
        yield transforms.PILToTensor()
        yield transforms.ConvertImageDtype(torch.float32)
        yield transforms.Normalize(transform.mean, transform.std)
    elif transform is not None and name != "Identity":
        yield transform


def plan_transform(transform: Any, channels: int) -> TransformPlan:
    parts = list(_flattened(transform))
    row = np.arange(LEVELS + len(parts)).astype(np.uint8)
    plan = TransformPlan(channels, _arrays.as_image(np.tile(row[None, :, None], channels)))
    for part in parts:
        plan.add(part)
    return plan
