"""Tensors where PyTorch is installed, and else NumPy arrays."""

import importlib
import importlib.util
from collections.abc import Sequence
from typing import Any

import numpy as np
import numpy.typing as npt

Bytes = npt.NDArray[np.uint8]
Indices = npt.NDArray[np.int64]


def _if_installed(name: str) -> Any:
    return importlib.import_module(name) if importlib.util.find_spec(name.split(".")[0]) else None


torch = _if_installed("torch")
_pillow = _if_installed("PIL.Image")


def from_numpy(array: npt.NDArray[Any]) -> Any:
    return torch.from_numpy(array) if torch else array


def bytes_of(values: Any) -> bytes:
    flat = values.contiguous().view(-1).view(torch.uint8).numpy() if torch else values
    return bytes(flat.tobytes())


def view_as(memory: Bytes, dtype: Any, shape: Sequence[int]) -> Any:
    """No copy: the result keeps `memory` alive."""
    if torch:
        return torch.frombuffer(memory, dtype=dtype).view(*shape)
    return memory.view(dtype).reshape(shape)


def as_image(pixels: Bytes) -> Any:
    """What a transform in Python takes: a Pillow image, or without Pillow the pixels themselves."""
    if not _pillow:
        return pixels
    return _pillow.fromarray(pixels[:, :, 0] if pixels.shape[2] == 1 else pixels)


def is_image(value: Any) -> bool:
    """As `as_image` gives it."""
    if _pillow:
        return isinstance(value, _pillow.Image)
    return (
        isinstance(value, np.ndarray)
        and value.dtype == np.uint8
        and value.shape[2:] in ((1,), (3,))
    )


def channels_first(image: Any) -> Any:
    return from_numpy(np.atleast_3d(np.asarray(image)).transpose(2, 0, 1).copy())


def default_collate(samples: list[Any]) -> Any:
    if torch:
        return torch.utils.data.default_collate(samples)
    if isinstance(samples[0], tuple | list):
        return [default_collate(list(column)) for column in zip(*samples, strict=True)]
    if isinstance(samples[0], dict):
        return {key: default_collate([sample[key] for sample in samples]) for key in samples[0]}
    return np.stack(samples)
