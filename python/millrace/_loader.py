"""The loader's public face."""

import operator
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, Generic, Protocol, TypeAlias, TypeVar

from . import _native
from ._accelerate import AcceleratesLoader
from ._arrays import torch
from ._errors import InputError
from ._iteration import Iteration, Kept, Settings
from ._order import Order
from ._pipeline import pipeline_for
from ._samplers import BatchesOf, SamplesOf
from ._sampling import Sampling, launched_ranks
from ._verdict import Verdict

if TYPE_CHECKING:
    from torch.utils.data import DataLoader as _TorchLoader

    _Base: TypeAlias = _TorchLoader[Any]
else:
    # Accelerate and others tell a loader by its class. None of that class's loading is used.
    _Base = torch.utils.data.DataLoader if torch else type("Loader", (), {})

_Sample = TypeVar("_Sample", covariant=True)


class _Indexed(Protocol[_Sample]):
    def __getitem__(self, index: int, /) -> _Sample: ...


def _whole(name: str, value: Any, least: int) -> int:
    if isinstance(value, bool) or not hasattr(value, "__index__") or value < least:
        raise InputError(f"{name} must be a whole number from {least} on, not {value!r}")
    return operator.index(value)


def _ranks(rank: int | None, world_size: int | None) -> tuple[int, int] | None:
    if world_size is None:
        if rank is not None:
            raise InputError("rank needs world_size too")
        return None
    if rank is None:
        rank = 0 if _whole("world_size", world_size, 1) == 1 else launched_ranks()[0]
    if _whole("rank", rank, 0) >= _whole("world_size", world_size, 1):
        raise InputError(f"rank {rank} must be below the world_size of {world_size}")
    return int(rank), int(world_size)


class DataLoader(AcceleratesLoader, _Base, Generic[_Sample]):
    """PyTorch's `DataLoader`, on Millrace's input stages. See docs/reference/python.md.

    torchvision's `ImageFolder`, `ImageNet`, CIFAR and MNIST sets, `Subset`s of them and their usual
    transforms run natively. All else runs as Python, in a stage that `verdict` names.

    `num_workers` is the number of native threads, and of processes for Python code. With 0, the
    threads are one for each core, and Python code runs in the loop's own thread. `seed` decides the
    order and every random transform. Batches arrive on `device`. `cache`, such as "2G", keeps
    decoded images in memory. `rank` and `world_size` replace those of torchrun or Accelerate.
    """

    multiprocessing_context = None

    def __init__(
        self,
        dataset: _Indexed[_Sample],
        batch_size: int = 1,
        shuffle: bool | None = None,
        sampler: Iterable[int] | None = None,
        batch_sampler: Iterable[Iterable[int]] | None = None,
        num_workers: int = 0,
        collate_fn: Callable[[list[Any]], Any] | None = None,
        pin_memory: bool = False,
        drop_last: bool = False,
        timeout: float = 0,
        worker_init_fn: Callable[[int], None] | None = None,
        multiprocessing_context: Any = None,
        generator: Any = None,
        *,
        prefetch_factor: int | None = None,
        persistent_workers: bool = False,
        pin_memory_device: str = "",
        in_order: bool = True,
        seed: int | None = None,
        device: Any = None,
        cache: int | str = 0,
        rank: int | None = None,
        world_size: int | None = None,
    ) -> None:
        is_stream = torch and isinstance(dataset, torch.utils.data.IterableDataset)
        if is_stream or not (hasattr(dataset, "__getitem__") and hasattr(dataset, "__len__")):
            raise TypeError(f"{type(dataset).__name__} has no samples by index, or no length")
        if isinstance(dataset, str | bytes):
            raise TypeError("a loader takes a data set; open a path with millrace.Images or Tokens")
        if shuffle and sampler is not None:
            raise InputError("pass shuffle or a sampler, not both")
        if batch_sampler is not None and (batch_size != 1 or shuffle or sampler or drop_last):
            raise InputError("a batch_sampler replaces batch_size, shuffle, sampler and drop_last")
        if timeout < 0:
            raise InputError(f"timeout cannot be {timeout}")
        if device is not None and not torch:
            raise InputError("device needs PyTorch")
        self.dataset = dataset
        self.batch_size = None if batch_sampler is not None else _whole("batch_size", batch_size, 1)
        self.num_workers = _whole("num_workers", num_workers, 0)
        self.prefetch_factor = prefetch_factor and _whole("prefetch_factor", prefetch_factor, 1)
        self.collate_fn = collate_fn or (torch.utils.data.default_collate if torch else None)
        self.pin_memory, self.drop_last, self.timeout = pin_memory, drop_last, timeout
        self.worker_init_fn, self.generator = worker_init_fn, generator
        self.persistent_workers, self.in_order = persistent_workers, in_order
        self._context = multiprocessing_context
        self.device = None if device is None else torch.device(device)
        self._cache_bytes = _native.bytes_of_size("cache", str(cache)) if cache else 0
        self._kept = Kept()

        given: Any = sampler if batch_sampler is None else batch_sampler
        gives_batches = batch_sampler is not None
        if gives_batches:
            batch_size = getattr(given, "batch_size", None) or 0
            drop_last = getattr(given, "drop_last", False)
            if torch and type(given) is torch.utils.data.BatchSampler:
                sampler = given = given.sampler
                gives_batches = False
        ranks = _ranks(rank, world_size)
        self._sampling = Sampling(
            dataset, int(batch_size), bool(shuffle), drop_last, given, gives_batches, ranks
        )
        seed = None if seed is None else operator.index(seed) % 2**64
        self._order = Order(self._sampling, seed, generator)
        self.sampler = SamplesOf(self._order) if sampler is None else sampler
        self.batch_sampler = BatchesOf(self._order) if batch_sampler is None else batch_sampler

    def __setattr__(self, name: str, value: Any) -> None:
        fixed = "dataset", "batch_size", "drop_last", "sampler", "batch_sampler"
        if name in fixed and name in vars(self):
            raise InputError(f"a loader's {name} cannot be replaced; make another loader")
        super().__setattr__(name, value)

    def __len__(self) -> int:
        """This process's batches in a whole epoch."""
        return self._sampling.batches()

    def __iter__(self) -> Iterator[Any]:
        """Each pass is the next epoch, or the rest of the one that was loaded."""
        epoch = self._order.next_epoch()
        if self._is_accelerated:
            self._order.set_epoch(epoch)
            if hasattr(self.dataset, "set_epoch"):
                self.dataset.set_epoch(epoch)
        settings = Settings(
            self.num_workers,
            self.prefetch_factor or 2,
            self.timeout,
            self.worker_init_fn,
            self.device,
            self.pin_memory,
            self._cache_bytes,
            self._is_accelerated,
        )
        return Iteration(self._pipeline, self._order, settings, self._kept)

    def _pipeline(self) -> Any:
        pipeline = pipeline_for(self.dataset, self.collate_fn)
        context = self._context
        method = context.get_start_method() if hasattr(context, "get_start_method") else context
        if pipeline.python and self.num_workers and method not in (None, "fork"):
            raise InputError(f"workers are forked, so multiprocessing_context cannot be {method!r}")
        return pipeline

    def set_epoch(self, epoch: int) -> None:
        """Of the next pass. A loaded state of that same epoch keeps its position."""
        self._order.set_epoch(_whole("epoch", epoch, 0))

    def state_dict(self) -> dict[str, Any]:
        """The position after the latest batch that the loop got. It is the same on all ranks."""
        return self._order.state_dict()

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """The next pass goes on from there, with any batch size and any workers and ranks."""
        self._order.load_state_dict(state_dict)

    def verdict(self) -> Verdict:
        """What share of its time the loop waited for input, the stage at fault, and cures."""
        return self._kept.meter.judge()[0]

    def report(self, to: str | os.PathLike[str] | None = None) -> str:
        """A table of the stages, and the verdict. `to` names an HTML page to write as well."""
        report = self._kept.meter.judge()[1]
        if to is not None:
            Path(to).write_text(report.html(), encoding="utf-8")
        return report.text()
