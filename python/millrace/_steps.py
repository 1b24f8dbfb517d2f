"""The native form of one transform of 8-bit images, if there is one with the same results."""

import functools
import inspect
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from . import _native
from ._arrays import torch

# All that is honoured below and in _transform_plan.py. A later torchvision may add to it.
_ARGUMENTS = {
    *("size", "max_size", "interpolation", "antialias", "scale", "ratio", "p"),
    *("padding", "pad_if_needed", "padding_mode", "fill"),
    *("policy", "num_ops", "magnitude", "num_magnitude_bins"),
    *("brightness", "contrast", "saturation", "hue"),
    *("transforms", "args", "dtype", "mean", "std", "inplace", "value", "crop_size", "resize_size"),
}
_PILLOW_FILTERS = {0: "nearest", 2: "bilinear", 3: "bicubic"}


@dataclass(frozen=True)
class Operand:
    channels: int
    # torchvision rounds otherwise on tensors than on Pillow images.
    is_tensor: bool = False


class _UnsupportedError(Exception):
    pass


def _require(condition: object) -> None:
    if not condition:
        raise _UnsupportedError


@functools.cache
def _is_known(kind: type) -> bool:
    home = kind.__module__
    is_ours = home == "millrace.transforms" or home.startswith("torchvision.transforms.")
    if not is_ours and not (torch and kind is torch.nn.Sequential):
        return False
    return set(inspect.signature(kind).parameters) <= _ARGUMENTS


def known_name(transform: Any) -> str:
    """Empty for a subclass, or an object with a hook or a method of its own."""
    kind: type = type(transform)
    if not _is_known(kind):
        return ""
    own = vars(transform)
    is_changed = own.get("_forward_hooks") or own.get("_forward_pre_hooks")
    return "" if is_changed or any(map(callable, own.values())) else kind.__name__


def _is_v2(transform: Any) -> bool:
    return ".v2." in type(transform).__module__


def _numbers(value: Any) -> list[int]:
    values = list(value) if isinstance(value, Sequence) else [value]
    _require(all(isinstance(one, int | float) and one == int(one) >= 0 for one in values))
    return [int(one) for one in values]


def _sides(size: Any) -> tuple[int, int]:
    sides = _numbers(size)
    _require(len(sides) in (1, 2) and min(sides) > 0)
    return sides[0], sides[-1]


def _interpolation(transform: Any, *allowed: str) -> _native.Interpolation:
    given = transform.interpolation
    name = getattr(given, "value", given)
    name = _PILLOW_FILTERS.get(name, name)
    _require(name in allowed)
    return _native.Interpolation[name]


def _fill(transform: Any, operand: Operand) -> list[int]:
    levels = _numbers(0 if transform.fill is None else transform.fill)
    _require(len(levels) in (1, operand.channels) and max(levels) < 256)
    return (levels * 3)[:3]


def _arithmetic(transform: Any, operand: Operand) -> _native.Arithmetic:
    if operand.is_tensor:
        _require(_is_v2(transform))  # the first API computes on tensors in yet another way
        return _native.Arithmetic.tensor
    # Our own transforms give the same results whatever is installed.
    is_ours = type(transform).__module__ == "millrace.transforms"
    is_13 = not is_ours and int(sys.modules["PIL"].__version__.split(".")[0]) >= 13
    return _native.Arithmetic.pillow_13 if is_13 else _native.Arithmetic.pillow


def _resampling(
    transform: Any, operand: Operand
) -> tuple[_native.Interpolation, bool, _native.Arithmetic]:
    arithmetic = _arithmetic(transform, operand)
    # Without these instructions, torchvision resizes bytes as floats.
    _require(not operand.is_tensor or torch.backends.cpu.get_cpu_capability() in ("AVX2", "AVX512"))
    antialias = not operand.is_tensor or bool(transform.antialias)
    return _interpolation(transform, "nearest", "bilinear", "bicubic"), antialias, arithmetic


def _resize(transform: Any, operand: Operand) -> _native.Transform:
    size = [0] if transform.size is None else _numbers(transform.size)
    longest = transform.max_size or 0
    _require(not longest or (len(size) == 1 and longest > size[0]))
    height, width = _sides(size) if len(size) > 1 else (size[0], 0)
    return _native.resize(height, width, longest, *_resampling(transform, operand))


def _random_resized_crop(transform: Any, operand: Operand) -> _native.Transform:
    area, ratio = transform.scale, transform.ratio
    _require(0 <= area[0] <= area[1] and 0 < ratio[0] <= ratio[1])
    (height, width), resampling = _sides(transform.size), _resampling(transform, operand)
    return _native.random_resized_crop(height, width, area[:2], ratio[:2], *resampling)


def _random_crop(transform: Any, operand: Operand) -> _native.Transform:
    given = _numbers(transform.padding or 0)
    _require(len(given) in (1, 2, 4) and transform.padding_mode in _native.PaddingMode.__members__)
    sides = (given * 4)[:4]
    if _is_v2(transform):  # which stores left, right, top, bottom
        sides[1], sides[2] = sides[2], sides[1]
    return _native.random_crop(
        *_sides(transform.size),
        sides,
        bool(transform.pad_if_needed),
        _fill(transform, operand),
        _native.PaddingMode[transform.padding_mode],
        _is_v2(transform),
    )


def _warping(
    transform: Any, operand: Operand
) -> tuple[_native.Interpolation, list[int], _native.Arithmetic, bool]:
    interpolation = _interpolation(transform, "nearest", "bilinear")
    fill = _fill(transform, operand)
    # On tensors a black fill blends the rim twice, and None once. Ours is None.
    blends = operand.is_tensor and interpolation is _native.Interpolation.bilinear
    _require(not blends or any(fill) or transform.fill is None)
    return interpolation, fill, _arithmetic(transform, operand), _is_v2(transform)


def _auto_augment(transform: Any, operand: Operand) -> _native.Transform:
    attribute = "_policies" if _is_v2(transform) else "policies"
    _require(getattr(transform, attribute) == transform._get_policies(transform.policy))
    _require(transform.policy.value in _native.Policy.__members__)
    policy = _native.Policy[transform.policy.value]
    return _native.auto_augment(policy, *_warping(transform, operand))


def _rand_augment(transform: Any, operand: Operand) -> _native.Transform:
    count, magnitude, bins = transform.num_ops, transform.magnitude, transform.num_magnitude_bins
    _require(count >= 0 and 0 <= magnitude < bins and bins > 1)
    return _native.rand_augment(count, magnitude, bins, *_warping(transform, operand))


def _trivial_augment_wide(transform: Any, operand: Operand) -> _native.Transform:
    _require(transform.num_magnitude_bins > 1)
    return _native.trivial_augment_wide(transform.num_magnitude_bins, *_warping(transform, operand))


def _color_jitter(transform: Any, operand: Operand) -> _native.Transform:
    return _native.color_jitter(
        transform.brightness or (1, 1),
        transform.contrast or (1, 1),
        transform.saturation or (1, 1),
        transform.hue or (0, 0),
        _arithmetic(transform, operand),
    )


_STEPS: dict[str, Callable[[Any, Operand], _native.Transform]] = {
    "Resize": _resize,
    "CenterCrop": lambda transform, _: _native.center_crop(*_sides(transform.size)),
    "RandomCrop": _random_crop,
    "RandomResizedCrop": _random_resized_crop,
    "RandomHorizontalFlip": lambda transform, _: _native.flip(transform.p, False),
    "RandomVerticalFlip": lambda transform, _: _native.flip(transform.p, True),
    "AutoAugment": _auto_augment,
    "RandAugment": _rand_augment,
    "TrivialAugmentWide": _trivial_augment_wide,
    "ColorJitter": _color_jitter,
}


def is_native_kind(transform: Any) -> bool:
    return known_name(transform) in _STEPS


def step_for(transform: Any, operand: Operand) -> _native.Transform | None:
    make = _STEPS.get(known_name(transform))
    try:
        return make(transform, operand) if make else None
    except (_UnsupportedError, TypeError):  # the second for an argument of an unusual type
        return None
