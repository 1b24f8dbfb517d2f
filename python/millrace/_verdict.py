"""How long the user's loop has waited for input, why, and what would cure it."""

import math
import os
import weakref
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from . import _native
from ._arrays import Bytes
from ._errors import Error
from ._graph_run import GraphRun
from ._pipeline import Pipeline

_MOST_WAITING_WORKERS = 32
_TIMED_IMAGES = 24


@dataclass(frozen=True)
class Cure:
    text: str
    # In samples a second; None if it cannot be told.
    predicted_rate: float | None = None

    def __str__(self) -> str:
        rate = f": about {self.predicted_rate:.0f} samples/s" if self.predicted_rate else ""
        return f"{self.text}{rate}."


@dataclass(frozen=True)
class Verdict:
    """Of all the passes so far. Print it for the whole story."""

    # The share of the loop's time that it waited for input, from 0 to 1.
    waited: float
    # Samples a second, in this process.
    rate: float
    # The stage at fault: read, decode, batch or python. None if input keeps up.
    stage: str | None
    cause: str
    # The best first.
    cures: list[Cure]
    remarks: list[str]

    def __str__(self) -> str:
        opening = f"The loop waited for input {self.waited:.0%} of the time"
        lines = [f"{opening}, at {self.rate:.0f} samples/s.", self.cause]
        return "\n".join([*lines, *map(str, self.cures), *self.remarks])


class Meter:
    """Collects a loader's figures over its epochs."""

    def __init__(self) -> None:
        self.times = _native.LoopTimes()
        self.threads = 1
        # The part of `times.waited` that went to each pass's first batch.
        self.waited_to_start = 0.0
        self._reports = _native.EpochReports()
        self._pipeline: Pipeline | None = None
        self._set_up: object = None
        self._has_cache = False
        self._runs: weakref.WeakSet[GraphRun] = weakref.WeakSet()
        self._by_pillow = 0

    def begin(self, pipeline: Pipeline, workers: int, cores: int, has_cache: bool) -> None:
        set_up = pipeline.python and pipeline.python.reasons, workers
        if set_up != self._set_up:  # the earlier figures are of another graph
            self.times, self._reports = _native.LoopTimes(), _native.EpochReports()
            self.waited_to_start = 0.0
        self._set_up, self._pipeline, self._has_cache = set_up, pipeline, has_cache
        self.threads = min(workers or cores, cores)
        self.times.workers, self.times.cores = workers, cores

    def watch(self, run: GraphRun) -> None:
        self._runs.add(run)

    def add(self, report: _native.Report) -> None:
        self._reports.add(report)

    def count(self, samples: int) -> None:
        self.times.batches += 1
        self.times.samples += samples

    def counting(self, pillow: Callable[[int], Bytes | None]) -> Callable[[int], Bytes | None]:
        def counted(index: int) -> Bytes | None:
            self._by_pillow += 1
            return pillow(index)

        return counted

    def _judge(self, decode_cures: list[_native.Cure]) -> _native.Report:
        reports, times = _native.EpochReports(self._reports), self.times
        for run in self._runs:
            if not run.is_stopped and (so_far := run.epoch.report()):
                reports.add(so_far)
        wanted = int(times.cores)
        if times.python_cpu_seconds < times.python_seconds / 2:  # it mostly sleeps
            wanted = max(wanted, min(4 * max(times.workers, 1), _MOST_WAITING_WORKERS))
        in_force = max(times.workers, 1) if times.python_seconds else self.threads
        text = f"Pass num_workers={wanted}" if wanted > in_force else ""
        report = reports.with_loop(times, text, wanted, decode_cures)
        if report is None:
            raise Error("there is no verdict before the loader has given a batch")
        return report

    def _cache_cures(self, pipeline: Pipeline) -> list[_native.Cure]:
        source = pipeline.source
        if self._has_cache or source.files is None or not pipeline.plan or source.native is None:
            return []
        indices = range(len(source.native)) if source.indices is None else np.unique(source.indices)
        timed = [int(index) for index in indices[:: math.ceil(len(indices) / _TIMED_IMAGES)]]
        if not (gain := _native.gain_of_cache(source.native, pipeline.plan.steps, timed)):
            return []
        speed_up, each = gain
        # With a margin, since a few large images can make the estimate low.
        gigabytes = math.ceil(1.5 * each * len(indices) / 2**30)
        ranks = int(os.environ.get("LOCAL_WORLD_SIZE", 1))
        if gigabytes * 2**30 * ranks > 2 * _native.default_memory_budget():
            return []
        text = f"Keep the decoded images in memory after the first epoch (cache='{gigabytes}G')"
        return [_native.Cure(text, speed_up)]

    def _remarks(self, pipeline: Pipeline, report: _native.Report) -> list[str]:
        remarks = []
        starting = self.waited_to_start / self.times.waited
        if report.bottleneck != "loop" and starting > 1 / 3:
            remarks.append(f"{starting:.0%} of the waiting was for the first batch of a pass.")
        if pipeline.python:
            workers = self.times.workers
            where = (
                f"{workers} worker process{'es' * (workers > 1)}"
                if workers
                else "the loop's thread"
            )
            reasons = " and ".join(pipeline.python.reasons) or "collating"
            remarks.append(f"The python stage runs in {where}, because of {reasons}.")
        if self._by_pillow:
            remarks.append(f"{self._by_pillow} images were of a kind that decode leaves to Pillow.")
        if report.bottleneck != "loop" and report.cores_to_feed:
            remarks.append(
                f"Feeding the loop at full speed takes about {report.cores_to_feed:.1f} cores; "
                f"this process has {self.times.cores:g}."
            )
        if report.bandwidth_to_feed:
            remarks.append(
                f"Feeding the loop at full speed takes about {report.bandwidth_to_feed} "
                "from the store, for this process."
            )
        return remarks

    def _cures(self, pipeline: Pipeline, report: _native.Report) -> list[Cure]:
        threads = ", and as many workers" if self.times.workers else ""
        cures = [
            Cure(
                cure.text.replace(", and as many threads", threads).replace(
                    "--shard-cache", "shard_cache="
                ),
                cure.predicted_rate,
            )
            for cure in report.cures
        ]
        if report.bottleneck != "python" or not pipeline.python:
            return cures
        if not self.times.workers and not any("num_workers" in cure.text for cure in cures):
            cures.insert(0, Cure("Pass num_workers, so that Python runs beside the loop"))
        return [*cures, *map(Cure, pipeline.python.reasons.values())]

    def judge(self) -> tuple[Verdict, _native.Report]:
        report, pipeline, times = self._judge([]), self._pipeline, self.times
        assert pipeline is not None
        if report.bottleneck == "decode":
            report = self._judge(self._cache_cures(pipeline))
        stage = next(one for one in report.stages if one.name == report.bottleneck)
        at_fault, cures = None, []
        cause = "Input keeps up, so the loop's own work sets the pace."
        if stage.name != "loop":
            at_fault, cures = stage.name, self._cures(pipeline, report)
            each = 1000 * stage.busy * stage.concurrency * times.seconds / times.samples
            lanes = "processes" if stage.name == "python" else "threads"
            cause = (
                f"The stage at fault is {stage.name}: it is busy {stage.busy:.0%} of the time, "
                f"at {float(f'{each:.2g}'):g} ms a sample"
                + f" on each of {stage.concurrency} {lanes}" * (stage.concurrency > 1)
                + "."
            )
        if stage.waits_for_store:
            awaited = "the store" if stage.is_remote else "shards to be unpacked"
            pace = f", at {stage.bandwidth}" * bool(stage.bandwidth)
            cause = f"The stage at fault is {stage.name}: it waits for {awaited}{pace}."
        remarks = self._remarks(pipeline, report)
        legend = "An item is a batch for python and the loop, and else a few samples."
        report.reword(cause, [*remarks, legend])
        waited, rate = times.waited / times.seconds, times.samples / times.seconds
        return Verdict(waited, rate, at_fault, cause, cures, remarks), report
