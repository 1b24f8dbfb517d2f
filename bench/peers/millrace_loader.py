"""millrace.DataLoader as a user would write it, for the `loader` benchmark."""

from pathlib import Path
from typing import Any

import millrace
from loader_timing import BATCH_SIZE, DEVIATION, ERASE_CHANCE, MEAN, Batches, time_set_ups
from torch.utils.data import Subset
from torch_batches import augmentations
from torchvision import datasets, transforms

# Enough for no timed run to reach an epoch's end, which the peers do not have.
STREAM_LENGTH = 100_000


def training_set(folder: Path) -> Any:
    steps = [*augmentations("imagenet", transforms), transforms.ToTensor()]
    steps += [transforms.Normalize(MEAN, DEVIATION), transforms.RandomErasing(ERASE_CHANCE)]
    return datasets.ImageFolder(folder, transforms.Compose(steps))


def loader(folder: Path, pipeline: str, _: int) -> Batches:
    """`pipeline` is the folder's own `epochs`, or a `stream` that repeats its images."""
    data = training_set(folder)
    if pipeline == "stream" and len(data) < STREAM_LENGTH:
        data = Subset(data, list(range(len(data))) * (STREAM_LENGTH // len(data)))
    epoch = millrace.DataLoader(data, batch_size=BATCH_SIZE, shuffle=True)
    while True:
        yield from epoch


if __name__ == "__main__":
    time_set_ups("Millrace", loader)
