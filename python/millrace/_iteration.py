"""One pass of the user's loop over a loader."""

import contextlib
import os
import time
import types
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np

from . import _arrays, _native
from ._accelerate import ActiveLoader
from ._delivery import delivery_for
from ._errors import Error, InputError, TimedOutError
from ._generators import generators_kept
from ._graph_run import GraphRun
from ._order import Order
from ._pipeline import Pipeline
from ._verdict import Meter
from ._workers import Workers, read_answer


@dataclass
class Kept:
    """What a loader keeps from one epoch to the next."""

    pool: _native.Pool = field(default_factory=_native.Pool)
    meter: Meter = field(default_factory=Meter)
    streams: dict[Any, Any] = field(default_factory=dict)
    # With the `Source.files` that it is of.
    cache: tuple[object, _native.Cache] | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return Kept, ()


@dataclass(frozen=True)
class Settings:
    workers: int
    depth: int
    timeout: float
    worker_init_fn: Callable[[int], None] | None
    device: Any
    pins: bool
    cache_bytes: int
    is_accelerated: bool


def own_cores() -> int:
    """This rank's share of the machine, within what the process may use."""
    ranks = max(int(os.environ.get("LOCAL_WORLD_SIZE", 1)), 1)
    return min(_native.default_threads(), -(-(os.cpu_count() or 1) // ranks))


class Iteration:
    _run: GraphRun | None = None
    _active: ActiveLoader | None = None

    def __init__(
        self, make: Callable[[], Pipeline], order: Order, settings: Settings, kept: Kept
    ) -> None:
        self._marked = began = time.perf_counter()
        self._pipeline = pipeline = make()
        self._order, self._settings, self._kept = order, settings, kept
        self._batches = order.begin_epoch(pipeline.source)
        self._seed, self._epoch = self._batches.state["seed"], self._batches.state["epoch"]
        self._delivery = delivery_for(pipeline.plan, settings.device, settings.pins, kept.streams)
        self._workers = settings.workers if pipeline.python else 0
        # Batches taken from the graph, and given to the loop.
        self._taken = self._given = 0
        self._ahead: tuple[_native.Batch, list[Any]] | None = None
        self._is_over = False
        self._meter = kept.meter
        self._meter.begin(pipeline, settings.workers, own_cores(), bool(settings.cache_bytes))
        if len(self):
            self._start()
        if settings.is_accelerated:
            self._active = ActiveLoader(self._batches.remainder)
        self._mark(began)

    def __len__(self) -> int:
        return len(self._batches.sizes)

    def __iter__(self) -> Self:
        return self

    def __del__(self) -> None:
        self.close()

    def close(self) -> None:
        self._is_over = True
        self._stop_graph()
        if self._active:
            self._active.end()
        self._run = self._active = self._ahead = None

    def _stop_graph(self) -> None:
        if self._run:
            self._run.stop()

    def __next__(self) -> Any:
        asked = time.perf_counter()
        if self._is_over:
            raise StopIteration
        if self._given == len(self):
            self._order.note_reached(self._batches, None)
            self.close()
            self._mark(asked)
            raise StopIteration
        if self._taken != self._given + bool(self._ahead):
            # An exception has left the graph at another batch than the loop.
            self._stop_graph()
            self._taken, self._ahead = self._given, None
        try:
            batch = self._next_batch()
        except BaseException as error:
            # As with PyTorch's, a loop that catches a sample's error goes on with the next batch.
            self._given += isinstance(error, Exception) and not isinstance(error, TimedOutError)
            self._stop_graph()
            if isinstance(error, StopIteration):  # which would end the loop without a word
                raise Error(f"the script's own code raised {error!r}") from error
            raise
        self._order.note_reached(self._batches, int(self._batches.reached[self._given]))
        self._meter.count(int(self._batches.sizes[self._given]))
        self._given += 1
        if self._active:
            self._active.end_of_dataloader = self._given == len(self)
        self._mark(asked)
        return batch

    def _mark(self, asked: float) -> None:
        now = time.perf_counter()
        self._meter.times.seconds += now - self._marked
        self._meter.times.waited += now - asked
        self._meter.waited_to_start += (now - asked) * (self._given <= 1)
        self._marked = now

    def _next_batch(self) -> Any:
        pipeline = self._pipeline
        batch, begun = self._ahead or self._begun(self._take())
        self._ahead = None
        if pipeline.python is None:
            labels = [] if pipeline.labels is None else [pipeline.labels[batch.ids()]]
            result = self._delivery.finish(begun, [_arrays.from_numpy(one) for one in labels])
        elif pipeline.python.gives_labels:
            result = self._delivery.finish(begun, [self._from_python(batch)])
        else:
            return self._delivery.place(self._from_python(batch))
        if self._delivery.leaves_bytes:
            self._look_ahead()
        return result

    def _look_ahead(self) -> None:
        """Starts the next batch's copy, if that needs no waiting."""
        if self._taken < len(self) and self._run and not self._run.is_stopped:
            with contextlib.suppress(Error):  # it comes again in its turn
                if (batch := self._run.epoch.take()) is not None:
                    self._ahead = self._begun(batch)

    def _take(self) -> _native.Batch:
        while True:
            run = self._run if self._run and not self._run.is_stopped else self._start()
            try:
                if (batch := run.take(self._settings.timeout)) is not None:
                    return batch
            except InputError as error:
                raise self._pipeline.source.explained(error) from None

    def _begun(self, batch: _native.Batch) -> tuple[_native.Batch, list[Any]]:
        self._taken += 1
        return batch, self._delivery.begin(batch) if self._pipeline.stacks_natively else []

    def _from_python(self, batch: _native.Batch) -> Any:
        assert self._pipeline.python is not None
        if self._workers:
            made = read_answer(batch.reply())
        else:
            with generators_kept():
                ids, keys = batch.ids().tolist(), batch.keys().tolist()
                made = self._pipeline.python(ids, keys, batch.take_images())
        self._meter.times.python_seconds += made.seconds
        self._meter.times.python_cpu_seconds += made.cpu_seconds
        return made.batch

    def _fork_workers(self, workers: Workers) -> None:
        stage, dataset = self._pipeline.python, self._order.sampling.dataset
        for number in range(self._workers):
            assert stage is not None
            seed = hash((self._seed, self._epoch, number)) % 2**63
            info = types.SimpleNamespace(
                id=number, num_workers=self._workers, seed=seed, dataset=dataset
            )
            workers.fork(stage, info, self._settings.worker_init_fn)

    def _start(self) -> GraphRun:
        settings, kept, source = self._settings, self._kept, self._pipeline.source
        pool, lent = self._delivery.pool_for_graph(kept.pool)
        options = _native.EpochOptions(pool)
        self._pipeline.configure(options, self._delivery.leaves_bytes)
        options.threads = self._meter.threads
        options.fetches_ahead = self._batches.suits_blocks
        options.depth = 1 + self._workers + self._delivery.leaves_bytes  # for `_look_ahead`
        queued = (settings.depth - 1) * int(self._batches.sizes.max())
        options.queued_chunks = max(4, queued // options.chunk_size)
        decoder = self._meter.counting(source.pillow) if source.pillow else None
        if decoder:
            options.use_other_decoder(decoder)
        if settings.cache_bytes and source.files is not None:
            if kept.cache is None or kept.cache[0] != source.files:
                kept.cache = source.files, _native.Cache(settings.cache_bytes)
            options.use_cache(kept.cache[1])
        batches = self._batches
        first = int(np.sum(batches.sizes[: self._taken]))

        def start(sockets: list[int]) -> _native.Epoch:
            options.sockets = sockets
            order = batches.indices[first:], batches.repeats[first:], batches.sizes[self._taken :]
            return _native.Epoch(*order, self._seed, self._epoch, options)

        self._run = GraphRun(self._fork_workers, start, (source, decoder, lent), self._meter.add)
        self._meter.watch(self._run)
        return self._run
