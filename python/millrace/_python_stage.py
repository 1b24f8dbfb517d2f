"""The part of making a batch that is left to Python."""

import contextlib
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from ._arrays import Bytes
from ._errors import Error
from ._generators import seed_generators
from ._sources import Source


@dataclass(frozen=True)
class Timed:
    batch: Any
    seconds: float
    cpu_seconds: float


def _placed(error: Exception, place: str) -> Exception:
    """Of the same type where that takes a message, since scripts catch by type."""
    with contextlib.suppress(Exception):
        placed = type(error)(f"{place}: {error}")
        if place in str(placed):
            return placed
    return Error(f"{place}: {type(error).__name__}: {error}")


@dataclass
class PythonStage:
    # For the verdict: what keeps it from running natively, each with its cure.
    reasons: dict[str, str]
    source: Source
    # From an index, and the image if it has been decoded natively.
    sample: Callable[[int, Any], Any]
    collate: Callable[[list[Any]], Any]
    # The data set's `__getitems__`.
    samples: Callable[[list[int]], list[Any]] | None = None
    # It gives only the labels, and the images are stacked natively.
    gives_labels: bool = False

    def __call__(self, ids: list[int], keys: list[int], images: Sequence[Bytes]) -> Timed:
        """Each sample's key seeds the global generators, so that its result is the same in any
        process and after a resume."""
        began = time.perf_counter(), time.thread_time()
        if self.samples:
            seed_generators(keys[0])
            samples = self.samples(ids)
        else:
            samples = [
                self._one(index, key, images[row] if images else None)
                for row, (index, key) in enumerate(zip(ids, keys, strict=True))
            ]
        seed_generators(~keys[0] % 2**64)
        batch = self.collate(samples)
        return Timed(batch, time.perf_counter() - began[0], time.thread_time() - began[1])

    def _one(self, index: int, key: int, image: Bytes | None) -> Any:
        seed_generators(key)
        try:
            return self.sample(index, image)
        except Exception as error:
            path = self.source.path_of(index)
            raise _placed(error, f"python, sample {index}{': ' if path else ''}{path}") from error
