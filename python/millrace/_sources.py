"""Finds out how much of a data set Millrace can read by itself."""

import re
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from . import _native
from ._arrays import Bytes, Indices, torch
from ._datasets import Images, Tokens
from ._errors import InputError

_FOLDERS = {"ImageFolder", "ImageNet"}
_CIFARS = {"CIFAR10", "CIFAR100"}
_MNISTS = {"MNIST", "FashionMNIST", "KMNIST", "EMNIST"}


@dataclass
class Source:
    # Within all `Subset`s, and its index for each of theirs.
    dataset: Any
    indices: Indices | None = None
    # None if only `dataset[index]` can tell what a sample is.
    native: _native.Dataset | None = None
    # Of images; 0 for tokens.
    channels: int = 0
    labels: Any = None
    # Tells whether a cache of decoded images still holds; None if they need no decoding.
    files: object = None
    # For a file that Millrace might not decode as Pillow does.
    pillow: Callable[[int], Bytes | None] | None = None
    pillow_errors: dict[int, str] = field(default_factory=dict)

    def indices_within(self, outer: Indices) -> Indices:
        if self.indices is None:
            return _checked(outer, len(self.dataset))
        return self.indices[_checked(outer, len(self.indices))]

    def explained(self, error: InputError) -> InputError:
        """With what the graph did not know of the sample that it failed on."""
        if found := re.match(r"(batch|decode), sample (\d+): (.*)", str(error), re.DOTALL):
            stage, index, cause = found[1], int(found[2]), found[3]
            if stage == "batch":
                return InputError(f"batch, sample {index}: {self.path_of(index) or 'it'} {cause}")
            if cause.endswith("open it with Pillow") and index in self.pillow_errors:
                cause = f"{self.path_of(index)}: {self.pillow_errors[index]}"
                return InputError(f"decode, sample {index}: {cause}")
        return error

    def path_of(self, index: int) -> str:
        """Empty unless the data set is files, or like an `ImageFolder`."""
        if type(self.dataset) is Images:
            return self.dataset._samples.name(index)
        try:
            path = self.dataset.samples[index][0]
        except (AttributeError, LookupError, TypeError):
            return ""
        return str(path) if isinstance(path, str) or hasattr(path, "__fspath__") else ""


def as_indices(values: Any) -> Indices:
    array = np.asarray(values if hasattr(values, "__array__") else list(values))
    if array.size and (array.ndim != 1 or array.dtype.kind not in "iu"):
        raise InputError("the indices of samples must be whole numbers")
    return array.astype(np.int64)


def _checked(indices: Indices, size: int) -> Indices:
    outside = indices[(indices < -size) | (indices >= size)]
    if outside.size:
        raise IndexError(f"index {outside[0]} is outside a data set of {size} samples")
    return np.where(indices < 0, indices + size, indices)


def _read_folder(source: Source) -> None:
    dataset = source.dataset
    folder = sys.modules["torchvision.datasets.folder"]
    is_default = (
        dataset.loader is folder.default_loader
        and sys.modules["torchvision"].get_image_backend() == "PIL"
    )
    if not is_default and dataset.loader is not folder.pil_loader:
        return
    samples: Sequence[Any] = dataset.samples
    errors = source.pillow_errors

    def pillow(index: int) -> Bytes | None:
        try:
            return np.asarray(folder.pil_loader(samples[index][0]))
        except Exception as error:
            errors[index] = str(error)
            return None

    source.native, source.files = _native.path_list(samples)
    source.channels, source.labels, source.pillow = 3, [label for _, label in samples], pillow


def _read_array(source: Source, dimensions: int) -> None:
    dataset = source.dataset
    pixels = np.asarray(dataset.data)
    if pixels.dtype != np.uint8 or pixels.ndim != dimensions or pixels.shape[3:] not in ((), (3,)):
        return
    source.channels = 3 if dimensions == 4 else 1
    shape = (*pixels.shape[:3], source.channels)
    source.native = _native.pixel_array(np.ascontiguousarray(pixels).reshape(shape))
    # MNIST gives each target as an int.
    is_mnist = dimensions == 3
    source.labels = (
        np.asarray(dataset.targets).astype(np.int64).tolist() if is_mnist else dataset.targets
    )


def within_subsets(dataset: Any) -> tuple[Any, Indices | None]:
    """As `Source.dataset` and `Source.indices`."""
    indices = None
    while torch and type(dataset) is torch.utils.data.Subset:
        own = _checked(as_indices(dataset.indices), len(dataset.dataset))
        dataset, indices = dataset.dataset, own if indices is None else own[indices]
    return dataset, indices


def source_of(dataset: Any) -> Source:
    """As the data set is now, since a script may change it between epochs."""
    dataset, indices = within_subsets(dataset)
    source = Source(dataset, indices)
    kind = type(dataset)
    name = kind.__name__ if kind.__module__.startswith("torchvision.datasets.") else ""
    if name in _FOLDERS:
        _read_folder(source)
    elif name in _CIFARS | _MNISTS:
        _read_array(source, 4 if name in _CIFARS else 3)
    elif kind is Images:
        source.native = source.files = dataset._samples
        source.channels, source.labels = 3, np.asarray(dataset.targets).tolist()
    elif kind is Tokens:
        source.native = dataset._samples
    return source
