"""The work, the command line and the stopwatch that all of the `loader` benchmark's scripts share.

It imports no framework, so that each script pays only for its own.
"""

import argparse
import contextlib
import itertools
import json
import os
import time
from collections.abc import Callable, Generator, Iterator
from pathlib import Path
from typing import Any

BATCH_SIZE = int(os.environ.get("LOADER_BATCH_SIZE", 32))
SIZE = 176
MEAN = (0.485, 0.456, 0.406)
DEVIATION = (0.229, 0.224, 0.225)
CROP_AREA, CROP_RATIO = (0.08, 1.0), (3 / 4, 4 / 3)
ERASE_CHANCE, ERASE_AREA, ERASE_RATIO = 0.1, (0.02, 0.33), (0.3, 3.3)

Batches = Generator[tuple[Any, Any]]
# From class folders, a pipeline's name and a number of workers or threads to endless batches.
Loader = Callable[[Path, str, int], Batches]


def labelled_files(folder: Path) -> list[tuple[str, int]]:
    classes = sorted(path for path in folder.iterdir() if path.is_dir())
    return [(str(file), at) for at, one in enumerate(classes) for file in sorted(one.iterdir())]


def check(images: Any, labels: Any) -> None:
    found = tuple(images.shape), str(images.dtype).removeprefix("torch."), len(labels)
    if found != ((BATCH_SIZE, 3, SIZE, SIZE), "float32", BATCH_SIZE):
        raise SystemExit(f"a batch's shape, type and number of labels are {found}")


def rate_of(batches: Iterator[tuple[Any, Any]], workers: int, seconds: float) -> float:
    """Workers deliver in rotation, so only whole rounds measure their pace."""
    samples, began = 0, time.perf_counter()
    while (passed := time.perf_counter() - began) < seconds:
        samples += sum(len(labels) for _, labels in itertools.islice(batches, max(workers, 1)))
    return samples / passed


def measure(loader: Loader, set_up: str, given: argparse.Namespace) -> dict[str, float]:
    pipeline, count = set_up.split(":")
    workers, began = int(count), time.perf_counter()
    with contextlib.closing(loader(given.data, pipeline, workers)) as batches:
        check(*next(batches))
        first_batch = time.perf_counter() - began
        # This warms up, and empties the queues that filled meanwhile.
        rate_of(batches, 2 * workers, given.seconds / 3)
        rate = rate_of(batches, workers, given.seconds)
        time.sleep(given.pause)
    return {"first_batch": first_batch, "rate": rate}


def time_set_ups(library: str, loader: Loader) -> None:
    """Prints a JSON object. With no set-up, the script has done nothing but import."""
    imported_at = time.time()
    parser = argparse.ArgumentParser(description=f"Times set-ups of {library}.")
    parser.add_argument("set_ups", nargs="*", metavar="PIPELINE:WORKERS")
    parser.add_argument("--data", type=Path, required=True, help="class folders")
    parser.add_argument("--seconds", type=float, required=True)
    parser.add_argument("--pause", type=float, default=0, help="seconds for the queues to fill")
    given = parser.parse_args()
    runs = [measure(loader, set_up, given) for set_up in given.set_ups]
    print(json.dumps({"library": library, "imported_at": imported_at, "runs": runs}))
