"""Times ImageNet's training input from tars: beside a folder, beside webdataset, and from MinIO."""

import contextlib
import fcntl
import itertools
import json
import math
import os
import random
import shutil
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import webdataset
from _slow_store import slow_store
from _turns import (
    Result,
    argument_parser,
    at_least,
    cores,
    data_folder,
    in_turns,
    millrace,
    run_benchmark,
    text_of,
    times,
)
from input import Work, best_loader, ours

IMAGES_IN_A_SHARD = 500
DELAY = 0.1
EPOCHS_FROM_STORE = 1.5


def repeated_images(source: Path, count: int) -> list[Path]:
    source = source / "train" if (source / "train").is_dir() else source
    files = sorted(source.glob("*/*"))
    random.Random(0).shuffle(files)
    return list(itertools.islice(itertools.cycle(files), count))


def write_tars(files: list[Path], folder: Path) -> None:
    labels = {name: at for at, name in enumerate(sorted({file.parent.name for file in files}))}
    folder.mkdir()
    pattern = f"{folder}/train-%04d.tar"
    with webdataset.ShardWriter(pattern, maxcount=IMAGES_IN_A_SHARD, verbose=0) as shards:
        for at, file in enumerate(files):
            label = labels[file.parent.name]
            shards.write({"__key__": f"{at:08}", "jpg": file.read_bytes(), "cls": label})
    os.sync()


def compare_folder(tars: Work, files: list[Path], rounds: int) -> None:
    with tempfile.TemporaryDirectory() as folder:
        for at, file in enumerate(files):
            copy = Path(folder, "train", file.parent.name, f"{at:08}.jpg")
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(file, copy)
        os.sync()
        runs = [ours("a folder", replace(tars, data=folder)), ours("local tars", tars)]
        from_folder, from_tars = in_turns(runs, rounds)
    print(f"Tars give {times(from_tars, from_folder, 'the rate of a folder')}; the target is 0.95.")


def compare_webdataset(tars: Work, rounds: int) -> None:
    theirs, rates = in_turns([best_loader(tars), ours("local tars", tars)], rounds)
    print(f"Millrace is {times(rates, theirs, 'webdataset at its best')}; the target is 3.5.")


def disk_taken(blocks: Path) -> int:
    """At one moment, and with the room that is reserved for unfinished files."""
    for total in blocks.glob("*/total"):
        with total.open() as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            states = [path.stat() for path in [total.parent, *total.parent.iterdir()]]
        return sum(max(state.st_size, 512 * state.st_blocks) for state in states)
    return 0


def compare_store(tars: Work, images: int, rounds: int) -> None:
    if len(cores()) < 2:
        print("Skipped: this needs two cores.")
        return
    print("MinIO and the proxy have one core, and Millrace another in both turns.")
    own_core, store_core = cores()[:2]
    size = sum(file.stat().st_size for file in Path(tars.data).iterdir())
    capacity = (size // 4) >> 20 << 20
    blocks = Path(os.environ["MILLRACE_CACHE"]) / "blocks"
    peaks = [0]

    def watch(process: int) -> None:
        while not os.waitid(os.P_PID, process, os.WEXITED | os.WNOHANG | os.WNOWAIT):
            peaks[-1] = max(peaks[-1], disk_taken(blocks))
            time.sleep(0.05)

    def rate_of(work: Work, *options: object) -> float:
        until = ["--until", "normalize", "--devices", "cpu", "--seconds", work.seconds]
        command = millrace("profile", *work.options(), *until, *options, "--json")
        text = text_of(["env", *settings, "taskset", "--cpu-list", str(own_core), *command], watch)
        return float(json.loads(text)["samples_per_second"])

    def from_store() -> Result:
        shutil.rmtree(blocks, ignore_errors=True)
        proxy.sent.clear()
        peaks.append(0)
        rate = rate_of(replace(tars, data="s3://bucket/"), "--shard-cache", f"{capacity >> 20}M")
        remark = (
            f"{rate * tars.seconds / images:.1f} epochs timed, "
            f"{sum(proxy.sent) / size:.1f} fetched, peak {peaks[-1] / 2**20:.1f} MiB"
        )
        return Result(f"Millrace, MinIO with {DELAY * 1000:.0f} ms added", rate, remark)

    with contextlib.ExitStack() as stack:
        stack.callback(os.sched_setaffinity, 0, cores())
        os.sched_setaffinity(0, [store_core])
        settings, proxy = stack.enter_context(slow_store(Path(tars.data), DELAY))
        os.sync()
        # The first opening makes the index, which is kept.
        from_store()
        tars = replace(tars, seconds=math.ceil(EPOCHS_FROM_STORE * images / rate_of(tars)))
        runs = [lambda: Result("Millrace, local tars", rate_of(tars)), from_store]
        local, remote = in_turns(runs, rounds)
    print(f"MinIO gives {times(remote, local, 'the local rate')}; the target is 0.9.")
    print(
        f"Of {size / 2**20:.0f} MiB, the cache may hold {capacity >> 20} MiB, "
        f"and held at most {max(peaks) / 2**20:.1f}."
    )
    if max(peaks) > capacity:
        raise RuntimeError("the cache exceeded its capacity")


def main() -> None:
    parts = ["folder", "webdataset", "store"]
    parser = argument_parser(__doc__)
    parser.add_argument("--data", help="class folders; else imagenet-sample in MILLRACE_TEST_DATA")
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    parser.add_argument("--images", type=at_least(4000), default=32000, help="to copy into shards")
    parser.add_argument("--seconds", type=at_least(1), default=2, help="of each local timed run")
    given = parser.parse_args()
    source = Path(data_folder(given.data, "imagenet-sample", "--data"))
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        os.environ["MILLRACE_CACHE"] = str(scratch / "cache")
        files = repeated_images(source, given.images)
        write_tars(files, scratch / "tars")
        tars = Work("imagenet", str(scratch / "tars"), 32, given.seconds)
        if "folder" in given.only:
            print("== Local tars, and the same images in class folders")
            compare_folder(tars, files, given.rounds)
        if "webdataset" in given.only:
            print("== Local tars, and webdataset with PyTorch's DataLoader")
            compare_webdataset(tars, given.rounds)
        if "store" in given.only:
            print("== Tars from a slow store, through a cache of a quarter of their size")
            compare_store(tars, given.images, given.rounds)


if __name__ == "__main__":
    run_benchmark(main)
