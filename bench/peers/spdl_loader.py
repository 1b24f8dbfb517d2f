"""SPDL, for the `loader` benchmark. It has no augmentations, so those are torchvision's."""

import contextlib
import functools
import importlib.metadata
import itertools
import math
import multiprocessing
import random
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import spdl.io
import torch
from loader_timing import (
    BATCH_SIZE,
    CROP_AREA,
    CROP_RATIO,
    SIZE,
    Batches,
    labelled_files,
    time_set_ups,
)
from spdl.pipeline import PipelineBuilder
from torch_batches import augmentations, decode_to_tensor, finisher
from torchvision.transforms import v2

CROP, FLIP, AUGMENT = augmentations("imagenet", v2)
# Naming the format saves probing each file.
ONE_IMAGE = spdl.io.demux_config(format="image2")


def random_crop(width: int, height: int) -> str:
    """RandomResizedCrop's box, as an FFmpeg filter."""
    for _ in range(10):
        area = width * height * random.uniform(*CROP_AREA)
        ratio = math.exp(random.uniform(*map(math.log, CROP_RATIO)))
        across, down = round(math.sqrt(area * ratio)), round(math.sqrt(area / ratio))
        if 0 < across <= width and 0 < down <= height:
            left, top = random.randint(0, width - across), random.randint(0, height - down)
            return f"crop={across}:{down}:{left}:{top}"
    return f"crop={min(width, height)}:{min(width, height)}"


def with_ffmpeg(path: str) -> Any:
    packets = spdl.io.demux_image(path, demux_config=ONE_IMAGE)
    filters = [random_crop(packets.codec.width, packets.codec.height)]
    filters += [f"scale={SIZE}:{SIZE}:flags=bilinear", "format=rgb24"]
    filters += ["hflip"] if random.random() < 0.5 else []
    frames = spdl.io.decode_packets(packets, filter_desc=",".join(filters))
    return spdl.io.to_torch(spdl.io.convert_frames(frames)).permute(2, 0, 1)


def with_torchvision(path: str) -> Any:
    return FLIP(CROP(decode_to_tensor(path)))


def load_batch(decoder: str, samples: list[tuple[str, int]]) -> tuple[Any, Any]:
    """A task is a whole batch, since each one costs a trip through the event loop."""
    load = with_ffmpeg if decoder == "ffmpeg" else with_torchvision
    images = torch.empty(len(samples), 3, SIZE, SIZE, dtype=torch.uint8)
    for image, (path, _) in zip(images, samples, strict=True):
        image.copy_(AUGMENT(load(path)))
    return images, torch.tensor([label for _, label in samples])


def loader(folder: Path, pipeline: str, workers: int) -> Batches:
    """`pipeline` is (ffmpeg|torchvision)-(threads|processes)."""
    decoder, kind = pipeline.split("-")
    files, finish = labelled_files(folder), finisher("imagenet")
    order = (one for _ in itertools.count() for one in random.sample(files, len(files)))
    with contextlib.ExitStack() as stack:
        pool = None
        if kind == "processes":
            fork = multiprocessing.get_context("fork")
            pool = stack.enter_context(ProcessPoolExecutor(workers, fork, torch.seed))
        # A task that waits in a pool keeps its process from idling between batches.
        tasks = 2 * workers if pool else workers
        built = (
            PipelineBuilder()
            .add_source(list(itertools.islice(order, BATCH_SIZE)) for _ in itertools.count())
            .pipe(functools.partial(load_batch, decoder), concurrency=tasks, executor=pool)
            .pipe(lambda batch: (finish(batch[0]), batch[1]))
            .add_sink(2)
            .build(num_threads=workers + 1, max_failures=0)
        )
        stack.enter_context(built.auto_stop())
        yield from built.get_iterator(timeout=60)


if __name__ == "__main__":
    # Spinning OpenMP threads would take the workers' cores.
    torch.set_num_threads(1)
    time_set_ups(f"SPDL {importlib.metadata.version('spdl')}", loader)
