"""Turns the graph's batches into tensors on the user's device, by PyTorch's own calls."""

import copy
from collections.abc import Callable, Mapping, MutableMapping
from typing import Any

import numpy as np

from . import _arrays, _native
from ._arrays import torch
from ._transform_plan import LEVELS, TransformPlan


def _each(batch: Any, method: str, call: Callable[[Any], Any]) -> Any:
    """`call` on each part of a batch that has the method, as tensors and users' own classes do."""
    if hasattr(batch, method):
        return call(batch)
    if isinstance(batch, Mapping):
        changed = copy.copy(batch) if isinstance(batch, MutableMapping) else {}
        changed.update({key: _each(part, method, call) for key, part in batch.items()})
        return changed
    if isinstance(batch, list | tuple):
        parts = [_each(part, method, call) for part in batch]
        return type(batch)(*parts) if hasattr(batch, "_fields") else type(batch)(parts)
    return batch


class Delivery:
    """For one epoch. `begin` may be called a batch ahead of `finish`."""

    leaves_bytes = False

    def __init__(self, plan: TransformPlan | None, device: Any, pins: bool) -> None:
        self._plan, self._device, self._pins = plan, device, pins
        self._pool: _native.Pool | None = None
        self._lent: dict[int, Any] = {}

    def pool_for_graph(self, usual: _native.Pool) -> tuple[_native.Pool, object]:
        """And what must outlive that graph."""
        self._pool, self._lent = _native.Pool() if self._pins else usual, {}
        return self._pool, self._lent

    def _values(self, batch: _native.Batch, dtype: Any) -> Any:
        memory = batch.values()
        if not self._pins:
            return _arrays.view_as(memory, dtype, batch.shape)
        assert self._pool is not None
        # The graph writes straight into pinned memory, once it is known how much a batch takes.
        # PyTorch does not give that out again before its copies have ended.
        if batch.is_lent:
            pinned = self._lent.pop(memory.ctypes.data)[: memory.size]
        else:
            pinned = torch.from_numpy(memory).pin_memory()
        if len(self._lent) < 40:
            spare = torch.empty(memory.size, dtype=torch.uint8, device="cpu", pin_memory=True)
            self._lent[spare.data_ptr()] = spare
            self._pool.lend(spare.data_ptr(), memory.size)
        return pinned.view(dtype).view(batch.shape)

    def begin(self, batch: _native.Batch) -> list[Any]:
        """The images, or the ids and the targets."""
        if self._plan:
            return [self._values(batch, self._plan.ramp.dtype)]
        both = self._values(batch, torch.int64 if torch else np.int64)
        return [both[0], both[1]]

    def finish(self, begun: list[Any], others: list[Any]) -> list[Any]:
        return [*self._moved(begun), *self.place(others)]

    def place(self, batch: Any) -> Any:
        """For what Python has made."""
        if self._pins:
            batch = _each(batch, "pin_memory", self._pinned)
        return self._moved(batch)

    def _pinned(self, part: Any) -> Any:
        if not torch.is_tensor(part):
            return part if self._device else part.pin_memory()
        can_be = part.is_cpu and part.layout == torch.strided and all(part.stride())
        return part.pin_memory() if can_be else part

    def _moved(self, batch: Any) -> Any:
        def move(part: Any) -> Any:
            if torch.is_tensor(part):
                return part.to(self._device, non_blocking=self._pins)
            return part.to(self._device)

        return batch if self._device is None else _each(batch, "to", move)


class CudaDelivery(Delivery):
    """Copies bytes on a side stream, and applies the table and the erasures there."""

    leaves_bytes = True

    def __init__(self, plan: TransformPlan | None, device: Any, stream: Any) -> None:
        super().__init__(plan, device, pins=True)
        self._stream = stream
        self._ramp: Any = None

    def begin(self, batch: _native.Batch) -> list[Any]:
        with torch.cuda.stream(self._stream):
            if self._plan is None:
                return list(self._moved(super().begin(batch)))
            pixels = self._moved(self._values(batch, torch.uint8))
            return [self._expanded(self._plan, pixels, batch)]

    def finish(self, begun: list[Any], others: list[Any]) -> list[Any]:
        current = torch.cuda.current_stream(self._device)
        current.wait_stream(self._stream)
        for tensor in begun:  # or the side stream would reuse it while the step still reads it
            tensor.record_stream(current)
        return [*begun, *self.place(others)]

    def _expanded(self, plan: TransformPlan, pixels: Any, batch: _native.Batch) -> Any:
        if self._ramp is None:
            self._ramp = self.place(plan.ramp.as_subclass(torch.Tensor)[:, 0].contiguous())
        ramp, device = self._ramp, pixels.device
        levels = pixels.permute(0, 3, 1, 2).to(torch.int32, memory_format=torch.contiguous_format)
        starts = torch.arange(0, ramp.numel(), ramp.shape[1], dtype=torch.int32, device=device)
        levels += starts.view(-1, 1, 1)
        images = ramp.view(-1).index_select(0, levels.view(-1)).view(levels.shape)

        boxes, keys = batch.boxes(), batch.keys()
        for row, which in zip(*np.nonzero(boxes[:, :, 2] * boxes[:, :, 3]), strict=True):
            top, left, height, width = boxes[row, which].tolist()
            box = images[row, :, top : top + height, left : left + width]
            if plan.erasures[which].is_noise:
                seed = (int(keys[row]) + int(which)) % 2**64
                box.normal_(generator=torch.Generator(device).manual_seed(seed))
            else:
                box.copy_(ramp[:, LEVELS + which].view(-1, 1, 1))
        return images


def delivery_for(plan: TransformPlan | None, device: Any, pins: bool, streams: Any) -> Delivery:
    """`streams` keeps one for each GPU, since PyTorch caches memory by stream."""
    if device is None or device.type != "cuda":
        moves = device is not None and device.type != "cpu"
        pins = pins and not moves and bool(torch) and torch.cuda.is_available()
        return Delivery(plan, device if moves else None, pins)
    if device.index is None:
        device = torch.device("cuda", torch.cuda.current_device())
    if device not in streams:
        streams[device] = torch.cuda.Stream(device)
    return CudaDelivery(plan, device, streams[device])
