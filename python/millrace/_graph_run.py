"""A running graph and its workers: waiting for it, and stopping it before a fork or the exit.

A batch is a function of its place, so a stopped graph loses nothing: the next one starts at the
first batch that the loop has not had. That also lets a forked child go on with the loader.
"""

import atexit
import logging  # noqa: F401  # its fork hook takes a lock that Pillow needs, so ours must run first
import math
import os
import select
import threading
import time
from collections.abc import Callable

from . import _native
from ._errors import Error, TimedOutError
from ._workers import Workers

# How long a stop waits for a stage that is stuck, as in a read from a dead server.
_GRACE_SECONDS = 2.0

_running: set["GraphRun"] = set()
# Their threads may still use what they keep alive.
_stuck: set["GraphRun"] = set()
# Held while a graph starts, and during a fork.
_lock = threading.RLock()
_forks_workers = threading.local()
_is_exiting = False


class GraphRun:
    def __init__(
        self,
        fork_workers: Callable[[Workers], None],
        start: Callable[[list[int]], _native.Epoch],
        kept: object,
        on_report: Callable[[_native.Report], None],
    ) -> None:
        """`start` takes the workers' sockets. `kept` is all that the graph borrows."""
        if _is_exiting and threading.current_thread() is not threading.main_thread():
            threading.Event().wait()  # a daemon thread, which is about to be ended
        self.is_stopped = False
        self._kept, self._on_report, self._process = kept, on_report, os.getpid()
        self._workers = Workers()
        with _lock:
            _forks_workers.now = True
            try:
                fork_workers(self._workers)
                self.epoch = start([channel.fileno() for channel in self._workers.sockets])
            except BaseException:
                self._workers.kill()
                _wait_for(self._workers.have_ended)
                self._workers.close()
                raise
            finally:
                _forks_workers.now = False
            _running.add(self)

    def take(self, timeout: float) -> _native.Batch | None:
        """None if the graph has been stopped. A `timeout` of 0 is none."""
        deadline = time.monotonic() + (timeout or math.inf)
        while not self.is_stopped:
            try:
                if (batch := self.epoch.take()) is not None:
                    return batch
            except Error as error:
                if self.is_stopped:
                    break
                if self._workers.sockets and type(error) is Error:
                    raise Error(f"{error}{self._workers.cause_of_death()}") from None
                raise
            left = deadline - time.monotonic()
            if left <= 0:
                raise TimedOutError(
                    f"the loader timed out: no batch came within {timeout:g} seconds"
                )
            waiter = select.poll()
            waiter.register(self.epoch, select.POLLIN)
            waiter.poll(1000 * min(left, 0.25))
        return None

    def stop(self) -> None:
        was_stopped, self.is_stopped = self.is_stopped, True
        if was_stopped or os.getpid() != self._process:
            return
        _stuck.add(self)  # until it is known not to be, since Ctrl-C may come first
        try:
            self.epoch.cancel()
            self._workers.kill()
            _wait_for(self.release)
        finally:
            _running.discard(self)
        if report := self.epoch.report():
            self._on_report(report)

    def release(self) -> bool:
        """Lets go of a stopped run, if all of it has ended."""
        if os.getpid() != self._process or not self._workers.have_ended():
            return False
        if has_ended := self.epoch.has_ended():
            self._workers.close()
            _stuck.discard(self)
        return has_ended


def _wait_for(is_done: Callable[[], bool]) -> bool:
    deadline, pause = time.monotonic() + _GRACE_SECONDS, 1e-5
    while not is_done():
        if time.monotonic() > deadline:
            return False
        time.sleep(pause := min(2 * pause, 2e-3))
    return True


def _stop_all() -> None:
    for run in list(_running):
        run.stop()
    _wait_for(lambda: not _running)  # another thread may be stopping one
    for run in list(_stuck):
        run.release()


def _before_fork() -> None:
    _lock.acquire()
    if getattr(_forks_workers, "now", False):
        return  # a worker runs no graph
    _stop_all()
    if not _stuck:
        _native.end_worker_threads()


def _in_child() -> None:
    global _lock
    _lock = threading.RLock()
    _stuck.update(_running)
    _running.clear()


def _before_exit() -> None:
    global _is_exiting
    _is_exiting = True
    with _lock:
        _stop_all()


os.register_at_fork(
    before=_before_fork, after_in_parent=lambda: _lock.release(), after_in_child=_in_child
)
atexit.register(_before_exit)
