"""Processes that run the `python` stage. src/workers.hpp has the graph's end of their sockets."""

import contextlib
import gc
import io
import os
import pickle
import select
import signal
import socket
import struct
import sys
import threading
import time
import traceback
import types
from collections.abc import Callable
from typing import Any, BinaryIO

import numpy as np

from ._arrays import Bytes, torch
from ._errors import Error
from ._generators import seed_generators
from ._python_stage import PythonStage, Timed

_ALIGNMENT = 64


def _rebuild_tensor(memory: Any, dtype: Any, shape: tuple[int, ...]) -> Any:
    return torch.frombuffer(memory, dtype=dtype).view(shape)


class _Pickler(pickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        """Sends a tensor's memory beside the pickle, so that the loop gets it with no copy."""
        if not torch or type(value) is not torch.Tensor or value.layout != torch.strided:
            return NotImplemented
        if value.numel() == 0 or value.requires_grad or value.is_quantized or not value.is_cpu:
            return NotImplemented
        flat = value.resolve_conj().resolve_neg().reshape(-1).contiguous()
        flat = flat.as_strided(flat.shape, (1,))
        memory = pickle.PickleBuffer(flat.view(torch.uint8).numpy())
        return _rebuild_tensor, (memory, value.dtype, tuple(value.shape))


def _padded(size: int) -> int:
    return -(-size // _ALIGNMENT) * _ALIGNMENT


def _parts_of(answer: object) -> list[memoryview]:
    """The count of parts and their sizes, the pickle, and its buffers."""
    buffers: list[pickle.PickleBuffer] = []
    file = io.BytesIO()
    _Pickler(file, 5, buffer_callback=buffers.append).dump(answer)
    parts = [file.getbuffer(), *(buffer.raw() for buffer in buffers)]
    sizes = struct.pack(f"{len(parts) + 1}q", len(parts), *(part.nbytes for part in parts))
    return [memoryview(sizes), *parts]


def read_answer(reply: Bytes) -> Timed:
    """Raises what the worker has raised."""
    (count,) = struct.unpack_from("q", reply.data)
    at, parts = _padded(8 * (count + 1)), []
    for size in struct.unpack_from(f"{count}q", reply.data, 8):
        part = reply[at : at + size]
        # Or labels that the loop keeps would keep their images too.
        parts.append((part if size > reply.size / 4 else part.copy()).data)
        at += _padded(size)
    answer = pickle.loads(parts[0], buffers=parts[1:])
    if isinstance(answer, Timed):
        return answer
    raise answer


def _portable(error: Exception) -> Exception:
    trace = "In a worker process:\n" + "".join(traceback.format_exception(error)).rstrip()
    try:
        copy: Exception = pickle.loads(pickle.dumps(error))
    except Exception:
        copy = Error(f"{type(error).__name__}: {error}")
    copy.add_note(trace)
    return copy


def _read(stream: BinaryIO, size: int) -> Bytes:
    memory = np.empty(size, np.uint8)
    if stream.readinto(memory) < size:  # type: ignore[attr-defined]
        raise EOFError
    return memory


def _serve(channel: socket.socket, set_up: Callable[[], PythonStage]) -> None:
    stream = channel.makefile("rb")
    stage = None
    while True:
        count = int(_read(stream, 8).view(np.int64)[0])
        rows = _read(stream, 40 * count).view(np.uint64).reshape(count, 5).tolist()
        images = [_read(stream, h * w * c).reshape(h, w, c) for _, _, h, w, c in rows if c]
        try:
            stage = stage or set_up()
            parts = _parts_of(stage([row[0] for row in rows], [row[1] for row in rows], images))
        except Exception as error:
            parts = _parts_of(_portable(error))
        _flush()
        channel.sendall(struct.pack("q", sum(_padded(part.nbytes) for part in parts)))
        for part in parts:
            channel.sendall(part)
            channel.sendall(bytes(_padded(part.nbytes) - part.nbytes))


def _end_with_parent(channel: socket.socket) -> None:
    """Also while the user's code is stuck."""
    waiter = select.poll()
    waiter.register(channel, select.POLLRDHUP)
    waiter.poll()
    os._exit(0)


def _flush() -> None:
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(AttributeError, ValueError, OSError):
            stream.flush()


class Workers:
    def __init__(self) -> None:
        self.sockets: list[socket.socket] = []
        self._processes: list[int] = []

    def fork(self, stage: PythonStage, info: types.SimpleNamespace, init: Any) -> None:
        """`info` is for `get_worker_info`, and `init` is the `worker_init_fn`."""

        def set_up() -> PythonStage:
            seed_generators(info.seed)
            if torch:
                torch.set_num_threads(1)
                _publish(info, stage)
            if init:
                init(info.id)
            return stage

        ours, theirs = socket.socketpair()
        for end in (ours, theirs):
            end.setblocking(True)  # whatever `socket.setdefaulttimeout` says
        _flush()
        with theirs:
            process = os.fork()
            if process == 0:
                try:
                    gc.freeze()  # the parent's garbage is not this process's to finalise
                    signal.signal(signal.SIGINT, signal.SIG_IGN)
                    signal.signal(signal.SIGTERM, signal.SIG_DFL)
                    for other in (ours, *self.sockets):  # so that they see the parent die
                        other.close()
                    threading.Thread(target=_end_with_parent, args=[theirs]).start()
                    _serve(theirs, set_up)
                finally:
                    os._exit(0)
        self.sockets.append(ours)
        self._processes.append(process)

    def cause_of_death(self) -> str:
        time.sleep(0.1)  # a socket closes a moment before its process has ended
        for process in self._processes:
            with contextlib.suppress(ChildProcessError):
                if end := os.waitid(os.P_PID, process, os.WEXITED | os.WNOHANG | os.WNOWAIT):
                    how = "exit status" if end.si_code == os.CLD_EXITED else "signal"
                    return f", by {how} {end.si_status}"
        return ""

    def kill(self) -> None:
        for process in self._processes:
            with contextlib.suppress(ProcessLookupError):
                os.kill(process, signal.SIGKILL)
        for channel in self.sockets:
            with contextlib.suppress(OSError):
                channel.shutdown(socket.SHUT_RDWR)

    def have_ended(self) -> bool:
        for process in list(self._processes):
            with contextlib.suppress(ChildProcessError):
                if os.waitpid(process, os.WNOHANG)[0] == 0:
                    continue
            self._processes.remove(process)
        return not self._processes

    def close(self) -> None:
        for channel in self.sockets:
            channel.close()


def _publish(info: types.SimpleNamespace, stage: PythonStage) -> None:
    """Only while samples are made: `default_collate` would take shared memory in a worker."""
    state, collate = torch.utils.data._utils.worker, stage.collate

    def collate_plainly(samples: list[Any]) -> Any:
        state._worker_info = None
        try:
            return collate(samples)
        finally:
            state._worker_info = info

    state._worker_info, stage.collate = info, collate_plainly
