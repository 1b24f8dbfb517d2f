import enum
import os
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

_Bytes = NDArray[np.uint8]
_Indices = NDArray[np.int64]
_Path = str | os.PathLike[str]
_Range = Sequence[float]

def default_threads() -> int: ...
def default_memory_budget() -> int: ...
def bytes_of_size(option: str, text: str, /) -> int: ...
def end_worker_threads() -> None: ...

# src/bind_transforms.cpp

class Interpolation(enum.Enum):
    nearest = 0
    bilinear = 1
    bicubic = 2

class Arithmetic(enum.Enum):
    pillow = 0
    tensor = 1
    pillow_13 = 2

class PaddingMode(enum.Enum):
    constant = 0
    edge = 1
    reflect = 2
    symmetric = 3

class Policy(enum.Enum):
    imagenet = 0
    cifar10 = 1
    svhn = 2

class Transform:
    def __call__(self, pixels: _Bytes, key: int, /) -> _Bytes: ...

def resize(
    size: int,
    width: int,
    max_size: int,
    interpolation: Interpolation,
    antialias: bool,
    arithmetic: Arithmetic,
    /,
) -> Transform: ...
def random_resized_crop(
    height: int,
    width: int,
    area: _Range,
    ratio: _Range,
    interpolation: Interpolation,
    antialias: bool,
    arithmetic: Arithmetic,
    /,
) -> Transform: ...
def center_crop(height: int, width: int, /) -> Transform: ...
def random_crop(
    height: int,
    width: int,
    sides: Sequence[int],
    pad_if_needed: bool,
    fill: Sequence[int],
    mode: PaddingMode,
    v2: bool,
    /,
) -> Transform: ...
def flip(probability: float, vertical: bool, /) -> Transform: ...
def auto_augment(
    policy: Policy,
    interpolation: Interpolation,
    fill: Sequence[int],
    arithmetic: Arithmetic,
    v2: bool,
    /,
) -> Transform: ...
def trivial_augment_wide(
    bins: int,
    interpolation: Interpolation,
    fill: Sequence[int],
    arithmetic: Arithmetic,
    v2: bool,
    /,
) -> Transform: ...
def rand_augment(
    operations: int,
    magnitude: int,
    bins: int,
    interpolation: Interpolation,
    fill: Sequence[int],
    arithmetic: Arithmetic,
    v2: bool,
    /,
) -> Transform: ...
def color_jitter(
    brightness: _Range, contrast: _Range, saturation: _Range, hue: _Range, arithmetic: Arithmetic, /
) -> Transform: ...

# src/bind_datasets.cpp

class Dataset:
    def __len__(self) -> int: ...
    def labels(self) -> _Indices: ...
    def subset(self, indices: _Indices, /) -> Dataset: ...
    def window_and_layout(self, wanted: int, /) -> tuple[int, str]: ...
    def exceeds_cache(self) -> bool: ...
    def shuffled(self, window: int, seed: int, epoch: int, /) -> _Indices: ...
    def name(self, index: int, /) -> str: ...
    def image(self, index: int, /) -> _Bytes: ...
    def tokens(self, index: int, /) -> tuple[NDArray[np.int32], NDArray[np.int32]]: ...

class Tokenizer:
    def encode(self, text: str, /) -> list[int]: ...
    def decode(self, ids: Sequence[int], /) -> bytes: ...

class Data:
    source: str
    def parts(self) -> dict[str, Dataset]: ...
    def classes(self) -> list[str]: ...
    def vocabulary(self) -> int: ...
    def tokenizer(self) -> Tokenizer | None: ...

def open_images(
    path: _Path,
    wants_val: bool,
    classes: _Path,
    labels: _Path,
    label_column: str,
    val_labels: _Path,
    class_order: str | None,
    background: str,
    pixel_range: int | None,
    encoding: str,
    shard_cache: str,
) -> Data: ...
def open_tokens(
    path: _Path,
    context: int,
    val_split: float,
    tokenizer: _Path,
    encoding: str,
    dialogues: bool,
    text_field: str,
    /,
) -> Data: ...
def path_list(samples: Iterable[Any], /) -> tuple[Dataset, int]: ...
def pixel_array(pixels: _Bytes) -> Dataset: ...
def shuffled(size: int, seed: int, epoch: int, /) -> _Indices: ...

# src/bind_reports.cpp

class Cure:
    text: str
    predicted_rate: float | None
    def __init__(self, text: str, speed_up: float, /) -> None: ...

class StageReport:
    name: str
    busy: float
    concurrency: int
    waits_for_store: bool
    is_remote: bool
    bandwidth: str

class Report:
    stages: list[StageReport]
    bottleneck: str
    cures: list[Cure]
    cores_to_feed: float | None
    bandwidth_to_feed: str
    def reword(self, cause: str, remarks: Sequence[str], /) -> None: ...
    def text(self) -> str: ...
    def html(self) -> str: ...

class LoopTimes:
    seconds: float
    waited: float
    samples: int
    batches: int
    python_seconds: float
    python_cpu_seconds: float
    workers: int
    cores: float

class EpochReports:
    def __init__(self, other: EpochReports = ..., /) -> None: ...
    def add(self, epoch: Report, /) -> None: ...
    def with_loop(
        self, loop: LoopTimes, more_text: str, more_threads: int, decode_cures: Sequence[Cure], /
    ) -> Report | None: ...

def gain_of_cache(
    images: Dataset, transforms: Sequence[Transform], indices: Sequence[int], /
) -> tuple[float, float] | None: ...

# src/bind_epochs.cpp

class Cache:
    def __init__(self, most_bytes: int, /) -> None: ...

class Pool:
    def lend(self, address: int, size: int, /) -> None: ...

class EpochOptions:
    sockets: Sequence[int]
    threads: int
    depth: int
    queued_chunks: int
    chunk_size: int
    fetches_ahead: bool
    def __init__(self, pool: Pool, /) -> None: ...
    def read_tokens(self, tokens: Dataset, /) -> None: ...
    def read_images(self, images: Dataset, transforms: Sequence[Transform], /) -> None: ...
    def use_cache(self, cache: Cache, /) -> None: ...
    def use_other_decoder(self, function: Callable[[int], _Bytes | None], /) -> None: ...
    def stack(self, channels: int, table: bytes, /) -> None: ...
    def erase(self, probability: float, area: _Range, ratio: _Range, value: bytes, /) -> None: ...

class Batch:
    shape: list[int]
    is_lent: bool
    def ids(self) -> _Indices: ...
    def keys(self) -> NDArray[np.uint64]: ...
    def values(self) -> _Bytes: ...
    def reply(self) -> _Bytes: ...
    def boxes(self) -> NDArray[np.int32]: ...
    def take_images(self) -> list[_Bytes]: ...

class Epoch:
    def __init__(
        self,
        indices: _Indices,
        repeats: _Indices,
        batch_sizes: _Indices,
        seed: int,
        epoch: int,
        options: EpochOptions,
        /,
    ) -> None: ...
    def take(self) -> Batch | None: ...
    def cancel(self) -> None: ...
    def has_ended(self) -> bool: ...
    def fileno(self) -> int: ...
    def report(self) -> Report | None: ...
