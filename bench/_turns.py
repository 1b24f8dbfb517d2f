"""What the benchmarks share: running programs in turns, and stating a ratio with its spread."""

import argparse
import contextlib
import functools
import json
import os
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any


@dataclass
class Result:
    name: str
    rate: float
    remark: str = ""
    unit: str = "samples/s"


Run = Callable[[], Result]


def cores() -> list[int]:
    return sorted(os.sched_getaffinity(0))


@functools.cache
def profile_folder() -> tempfile.TemporaryDirectory[str]:
    return tempfile.TemporaryDirectory()


def millrace(*arguments: object) -> list[str]:
    if arguments[:1] == ("profile",):
        arguments += ("--out", profile_folder().name)
    return [os.environ["MILLRACE_PROGRAM"], *map(str, arguments)]


@contextlib.contextmanager
def training(*options: object) -> Iterator[list[str]]:
    """The command for a run on the CPU, in a new folder."""
    with tempfile.TemporaryDirectory() as scratch:
        yield millrace("train", *options, "--devices", "cpu", "--out", f"{scratch}/run", "--json")


def peer(script: str, *arguments: object) -> list[str]:
    file = Path(__file__).parent / "peers" / script
    return [sys.executable, "-B", str(file), *map(str, arguments)]


def keeping_freed_memory(command: list[str]) -> list[str]:
    """glibc otherwise unmaps each large tensor, and the next one faults its pages in again."""
    return ["env", "MALLOC_MMAP_MAX_=0", f"MALLOC_TRIM_THRESHOLD_={1 << 40}", *command]


def on_cores(count: int, command: list[str]) -> list[str]:
    if len(cores()) < count:
        raise RuntimeError(f"it needs {count} cores")
    return ["taskset", "--cpu-list", ",".join(map(str, cores()[:count])), *command]


def text_of(command: list[str], watch: Callable[[int], None] = lambda _: None) -> str:
    """Standard output. `watch` is called with the process's id while it runs."""
    with tempfile.TemporaryFile("w+") as out, tempfile.TemporaryFile("w+") as errors:
        with subprocess.Popen(command, stdout=out, stderr=errors) as process:
            watch(process.pid)
        out.seek(0)
        errors.seek(0)
        if process.returncode != 0:
            lines = errors.read().strip().splitlines() or [f"status {process.returncode}"]
            raise RuntimeError(f"{Path(command[0]).name} failed: {lines[-1]}")
        return out.read()


def output_of(command: list[str]) -> Any:
    text = text_of(command)
    # Gloo greets on standard output.
    return json.JSONDecoder().raw_decode(text, text.index("{") if "[Gloo]" in text else 0)[0]


def profile(*options: object) -> Any:
    return output_of(millrace("profile", *options, "--json"))


def data_folder(given: str | None, name: str, option: str) -> str:
    if given:
        return given
    folder = Path(os.environ.get("MILLRACE_TEST_DATA", "")) / name
    if not folder.is_dir():
        raise RuntimeError(f"name the data with {option}, or put {name} under MILLRACE_TEST_DATA")
    return str(folder)


def at_least(least: int) -> Callable[[str], int]:
    def count(text: str) -> int:
        if int(text) < least:
            raise argparse.ArgumentTypeError(f"must be at least {least}")
        return int(text)

    return count


def argument_parser(description: str | None, rounds: int = 3) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--rounds", type=at_least(1), default=rounds)
    return parser


def show(result: Result) -> Result:
    line = f"  {result.name:62} {result.rate:10,.1f} {result.unit}  {result.remark}"
    print(line.rstrip(), flush=True)
    return result


def in_turns(runs: Sequence[Run], rounds: int) -> list[list[float]]:
    """Each run's rates. A machine's speed drifts, so only rates of the same turn compare."""
    print("In turns:")
    turns = [[show(run()) for run in runs] for _ in range(rounds)]
    columns = [[result.rate for result in results] for results in zip(*turns, strict=True)]
    for result, rates in zip(turns[0], columns, strict=True):
        spread = f"{min(rates):,.1f} to {max(rates):,.1f}"
        print(f"{result.name}: median {statistics.median(rates):,.1f} {result.unit} ({spread})")
    return columns


def times(ours: Sequence[float], theirs: Sequence[float], what: str) -> str:
    ratios = [one / other for one, other in zip(ours, theirs, strict=True)]
    return f"{statistics.median(ratios):.2f} times {what} ({min(ratios):.2f} to {max(ratios):.2f})"


def run_benchmark(main: Callable[[], None]) -> None:
    try:
        main()
    except RuntimeError as failure:
        sys.exit(f"bench {Path(sys.argv[0]).stem}: {failure}")
