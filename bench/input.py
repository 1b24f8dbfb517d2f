"""Times the image apps' training input, up to normalised batches, beside PyTorch's DataLoader."""

import os
import tempfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

from _turns import (
    Result,
    Run,
    argument_parser,
    at_least,
    cores,
    data_folder,
    in_turns,
    keeping_freed_memory,
    millrace,
    output_of,
    peer,
    profile,
    run_benchmark,
    show,
    text_of,
    times,
)

PIPELINES = ["pillow-sample", "pillow-batch", "tensor-sample", "tensor-batch"]
PACK_SIZE = 256
LOADER = "the DataLoader at its best"


@dataclass(frozen=True)
class Work:
    app: str
    data: str
    batch_size: int
    seconds: float

    def options(self) -> list[object]:
        return [self.app, "--data", self.data, "--batch-size", self.batch_size]


class Loader(NamedTuple):
    pipeline: str
    workers: int
    keeps_freed: bool = False


def time_loaders(work: Work, loaders: list[Loader]) -> list[Result]:
    """In one process, so the first decides whether freed memory is kept."""
    set_ups = [f"{loader.pipeline}:{loader.workers}" for loader in loaders]
    command = peer("torch_input.py", *work.options(), "--seconds", work.seconds, *set_ups)
    kept = loaders[0].keeps_freed
    answers = output_of(keeping_freed_memory(command) if kept else command)
    ending = ", freed memory kept" if kept else ""
    return [Result(answer["name"] + ending, answer["rate"]) for answer in answers]


def best_loader(work: Work) -> Run:
    """Settles the pipeline, then the workers, then the allocator."""
    print("PyTorch's set-ups, which normalise each sample in a worker, or each batch after them:")
    rates: dict[Loader, float] = {}

    def best_with(loaders: list[Loader]) -> Loader:
        # The better of two trials, so that one slow moment does not rule the best set-up out.
        results = time_loaders(replace(work, seconds=work.seconds / 2), loaders * 2)
        for at, loader in enumerate(loaders):
            rates[loader] = show(max(results[at :: len(loaders)], key=lambda one: one.rate)).rate
        return max(rates, key=rates.__getitem__)

    count = len(cores())
    best = best_with([Loader(pipeline, count) for pipeline in PIPELINES])
    others = sorted({0, count - 1, count + 1, 2 * count})
    best = best_with([best._replace(workers=workers) for workers in others])
    best = best_with([best._replace(keeps_freed=True)])
    return lambda: time_loaders(work, [best])[0]


def ours(name: str, work: Work, *options: object) -> Run:
    until = ["--until", "normalize", "--devices", "cpu", "--seconds", work.seconds]
    arguments = [*work.options(), *until, *options]
    return lambda: Result(f"Millrace, {name}", profile(*arguments)["samples_per_second"])


def compare_imagenet(work: Work, rounds: int, cache: str) -> None:
    with tempfile.TemporaryDirectory() as scratch:

        def packed(kind: str) -> Work:
            file = str(Path(scratch) / f"{kind}.h5")
            size = ["--size", PACK_SIZE, "--format", kind]
            text_of(millrace("pack", "--data", work.data, "--to", file, *size))
            return replace(work, data=file)

        sources = {
            "the JPEG files": (work, [], 3),
            "a JPEG pack": (packed("jpeg"), [], None),
            "a raw pack": (packed("raw"), [], 8),
            "a warm cache": (work, ["--cache", cache], 8),
        }
        runs = [ours(name, source, *options) for name, (source, options, _) in sources.items()]
        theirs, *columns = in_turns([best_loader(work), *runs], rounds)
    for (name, (_, _, target)), rates in zip(sources.items(), columns, strict=True):
        goal = f"; the target is {target}" if target else ""
        print(f"From {name}, Millrace is {times(rates, theirs, f'{LOADER} on the files')}{goal}.")


def compare_cifar(work: Work, rounds: int) -> None:
    theirs, rates = in_turns([best_loader(work), ours("CIFAR", work)], rounds)
    print(f"Millrace is {times(rates, theirs, LOADER)}; the target is 10.")


def side_by_side(name: str, run: Run, *core_sets: list[int]) -> Result:
    """One run on each set of cores, all at once. Without the pinning, a device's own thread would
    give a one-thread run a second core."""

    def pinned(allowed: list[int]) -> float:
        os.sched_setaffinity(0, allowed)  # of this thread, and so of the process that it starts
        return run().rate

    with ThreadPoolExecutor(len(core_sets)) as pool:
        return Result(name, sum(pool.map(pinned, core_sets)))


def compare_threads(work: Work, rounds: int) -> None:
    if len(cores()) < 2:
        print("Skipped: this needs two cores.")
        return
    first, second = cores()[:2]
    single, double = (ours("", work, "--threads", count) for count in (1, 2))
    runs = [
        partial(side_by_side, "One thread on one core", single, [first]),
        partial(side_by_side, "Two threads on two cores", double, [first, second]),
        partial(side_by_side, "Two one-thread processes on two cores", single, [first], [second]),
    ]
    one, two, processes = in_turns(runs, rounds)
    print(f"Two threads give {times(two, one, 'one')}; the target is 1.8, or what the cores allow.")
    print(f"Two processes give {times(processes, one, 'one')}, which is what the cores allow.")


def main() -> None:
    parts = ["imagenet", "cifar", "threads"]
    parser = argument_parser(__doc__)
    parser.add_argument("--data", help="class folders; else imagenet-sample in MILLRACE_TEST_DATA")
    parser.add_argument("--cifar", help="CIFAR-10's binary files; else cifar10-subset there")
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    parser.add_argument("--seconds", type=at_least(1), default=2, help="of each timed run")
    parser.add_argument("--cache", default="2G", help="must hold all the decoded images")
    given = parser.parse_args()

    def imagenet() -> Work:
        data = data_folder(given.data, "imagenet-sample", "--data")
        return Work("imagenet", data, 32, given.seconds)

    if "imagenet" in given.only:
        print("== ImageNet: random resized crop, flip, TrivialAugmentWide, normalise, erase")
        compare_imagenet(imagenet(), given.rounds, given.cache)
    if "cifar" in given.only:
        print("== CIFAR: padded crop, flip, AutoAugment, normalise")
        data = data_folder(given.cifar, "cifar10-subset", "--cifar")
        compare_cifar(Work("cifar", data, 128, given.seconds), given.rounds)
    if "threads" in given.only:
        print("== Threads, on ImageNet's JPEG files")
        compare_threads(imagenet(), given.rounds)


if __name__ == "__main__":
    run_benchmark(main)
