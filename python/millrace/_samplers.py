"""A loader's `sampler` and `batch_sampler`, for code that builds a loader of its own from them."""

from collections.abc import Iterator

import numpy as np

from ._order import Order


class SamplesOf:
    """This process's indices. Each pass is the loader's next epoch."""

    def __init__(self, order: Order) -> None:
        self._order = order
        self.set_epoch = order.set_epoch

    def __len__(self) -> int:
        sampling = self._order.sampling
        return int(sampling.dealer().deal(len(sampling.dataset), 0).sizes.sum())

    def __iter__(self) -> Iterator[int]:
        return (index for batch in BatchesOf(self._order) for index in batch)


class BatchesOf:
    def __init__(self, order: Order) -> None:
        self._order, self.sampler = order, SamplesOf(order)

    @property
    def batch_size(self) -> int:
        return self._order.sampling.batch_size

    @property
    def num_processes(self) -> int:
        return self._order.sampling.dealer().world_size

    def __len__(self) -> int:
        return self._order.sampling.batches()

    def __iter__(self) -> Iterator[list[int]]:
        self._order.next_epoch()
        batches = self._order.begin_epoch(None)
        return (one.tolist() for one in np.split(batches.indices, np.cumsum(batches.sizes))[:-1])
