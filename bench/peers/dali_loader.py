"""DALI on the CPU, for the `loader` benchmark."""

import itertools
import math
from pathlib import Path
from typing import Any

import numpy as np
from loader_timing import (
    BATCH_SIZE,
    CROP_AREA,
    CROP_RATIO,
    DEVIATION,
    ERASE_AREA,
    ERASE_CHANCE,
    ERASE_RATIO,
    MEAN,
    SIZE,
    Batches,
    labelled_files,
    time_set_ups,
)
from nvidia import dali
from nvidia.dali import fn, types
from nvidia.dali.auto_aug.trivial_augment import trivial_augment_wide


def erase(images: Any) -> Any:
    """On bytes, which is cheaper: the mean colour normalises to nearly zero."""
    area = fn.random.uniform(range=ERASE_AREA)
    ratio = dali.math.exp(fn.random.uniform(range=[math.log(end) for end in ERASE_RATIO]))
    shape = dali.math.min(dali.math.sqrt(fn.stack(area * ratio, area / ratio)), 1.0)
    anchor = fn.random.uniform(range=(0, 1), shape=[2]) * (1 - shape)
    colour = [255 * mean for mean in MEAN]
    return fn.erase(images, anchor=anchor, shape=shape, normalized=True, fill_value=colour)


@dali.pipeline_def(batch_size=BATCH_SIZE, device_id=None, enable_conditionals=True)
def training_input(files: list[str], classes: list[int]) -> tuple[Any, Any]:
    jpegs, labels = fn.readers.file(files=files, labels=classes, shuffle_after_epoch=True)
    images = fn.decoders.image_random_crop(
        jpegs, random_area=CROP_AREA, random_aspect_ratio=CROP_RATIO, adjust_orientation=False
    )
    images = fn.resize(images, size=(SIZE, SIZE), interp_type=types.INTERP_LINEAR, antialias=True)
    images = trivial_augment_wide(images, fill_value=0, interp_type=types.INTERP_LINEAR)
    if fn.random.coin_flip(probability=ERASE_CHANCE, dtype=types.BOOL):
        images = erase(images)
    images = fn.crop_mirror_normalize(
        images,
        mirror=fn.random.coin_flip(),
        mean=[255 * mean for mean in MEAN],
        std=[255 * deviation for deviation in DEVIATION],
        dtype=types.FLOAT,
        output_layout="CHW",
    )
    return images, labels


def loader(folder: Path, pipeline: str, threads: int) -> Batches:
    """`one` pipeline has all the threads. Its operators run one at a time, unless `concurrent`.
    `separate` pipelines have a thread each, which never waits for another at an operator's end."""
    files, classes = map(list, zip(*labelled_files(folder), strict=True))
    overlap = {"concurrency": dali.OperatorConcurrency.FULL} if pipeline == "concurrent" else {}
    shares = [1] * threads if pipeline == "separate" else [threads]
    pipelines = [training_input(files, classes, num_threads=share, **overlap) for share in shares]
    for one in itertools.cycle(pipelines):
        images, labels = one.run()
        yield np.from_dlpack(images.as_tensor()), labels.as_array()


if __name__ == "__main__":
    time_set_ups(f"DALI {dali.__version__}", loader)
