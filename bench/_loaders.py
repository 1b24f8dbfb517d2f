"""The loaders that the `loader` benchmark compares, and the search for each one's best set-up."""

import os
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from _pypi_peers import pypi_peer
from _turns import Result, cores, keeping_freed_memory, output_of, peer, show
from input import PIPELINES

CORES = len(cores())


@dataclass(frozen=True)
class Work:
    folder: Path
    seconds: float
    batch_size: int = 32


class SetUp(NamedTuple):
    pipeline: str
    workers: int
    keeps_freed: bool = False


@dataclass(frozen=True)
class Script:
    """One that calls `time_set_ups` of peers/loader_timing.py."""

    file: str
    launch: Callable[..., list[str]] = peer

    def command(self, work: Work, *set_ups: SetUp) -> list[str]:
        """One process, so the first set-up decides whether freed memory is kept."""
        names = [f"{one.pipeline}:{one.workers}" for one in set_ups]
        command = self.launch(self.file, *names, "--data", work.folder, "--seconds", work.seconds)
        command = ["env", f"LOADER_BATCH_SIZE={work.batch_size}", *command]
        return keeping_freed_memory(command) if set_ups and set_ups[0].keeps_freed else command

    def time(self, work: Work, *set_ups: SetUp) -> list[Result]:
        answer = output_of(self.command(work, *set_ups))
        results = []
        for one, run in zip(set_ups, answer["runs"], strict=True):
            name = f"{answer['library']}, {one.pipeline}, workers={one.workers or 'default'}"
            results.append(Result(name + ", freed memory kept" * one.keeps_freed, run["rate"]))
        return results


@dataclass(frozen=True)
class Peer:
    name: str
    target: str
    script: Script
    pipelines: tuple[str, ...]
    # The first is for choosing the pipeline. 0 is the library's default.
    workers: tuple[int, ...] = (CORES, CORES + 1, 2 * CORES)
    packages: tuple[str, ...] = ()
    does_less: str = ""

    def best_set_up(self, work: Work) -> SetUp:
        """Settles the pipeline, then the workers, then the allocator."""
        brief = replace(work, seconds=work.seconds / 3)
        rates: dict[SetUp, float] = {}

        def best_after(set_ups: list[SetUp]) -> SetUp:
            # Twice, so that one slow moment does not rule the best set-up out.
            trials = self.script.time(brief, *set_ups, *set_ups)
            for one, first, second in zip(set_ups, trials, trials[len(set_ups) :], strict=False):
                rates[one] = show(first if first.rate > second.rate else second).rate
            return max(rates, key=rates.__getitem__)

        usual, *others = dict.fromkeys(self.workers)
        best = best_after([SetUp(pipeline, usual) for pipeline in self.pipelines])
        best = best_after([best._replace(workers=count) for count in others])
        return best_after([best._replace(keeps_freed=True)])


def with_our_package(script: str, *arguments: object) -> list[str]:
    package = Path(os.environ["MILLRACE_PROGRAM"]).parents[1] / "python"
    return ["env", f"PYTHONPATH={package}", *peer(script, *arguments)]


MILLRACE = Script("millrace_loader.py", with_our_package)
STREAM, EPOCHS = SetUp("stream", 0), SetUp("epochs", 0)

PEERS = {
    "torch": Peer(
        "the DataLoader",
        "4",
        Script("torch_loader.py"),
        tuple(PIPELINES),
        workers=(CORES, CORES - 1, CORES + 1, 2 * CORES),
    ),
    "dali": Peer(
        "DALI",
        "3.5",
        Script("dali_loader.py", pypi_peer),
        ("one", "concurrent", "separate"),
        packages=("nvidia-dali-cuda130",),
        does_less="it erases bytes, with the mean colour, and clips a box that does not fit",
    ),
    "spdl": Peer(
        "SPDL",
        "above 1",
        Script("spdl_loader.py", pypi_peer),
        ("ffmpeg-threads", "ffmpeg-processes", "torchvision-threads", "torchvision-processes"),
        packages=("spdl", "av"),
        does_less="batches come as they finish, and its ffmpeg set-ups resize before going to RGB",
    ),
    "tf": Peer(
        "tf.data",
        "above 1",
        Script("tf_loader.py", pypi_peer),
        ("sample", "batch", "xla"),
        workers=(CORES, 0, 2 * CORES),
        packages=("tensorflow-cpu",),
        does_less="its crops average a seventh less area, samples come as they finish, "
        "and it erases bytes, with the mean colour",
    ),
}
