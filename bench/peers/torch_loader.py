"""PyTorch's DataLoader, for the `loader` benchmark. The pipelines are those of torch_batches.py."""

import argparse
from pathlib import Path

import torch
from loader_timing import BATCH_SIZE, Batches, time_set_ups
from torch_batches import batches

ALL_THREADS = torch.get_num_threads()


def loader(folder: Path, pipeline: str, workers: int) -> Batches:
    # Spinning OpenMP threads would take the workers' cores.
    torch.set_num_threads(max(ALL_THREADS - workers, 1))
    work = argparse.Namespace(app="imagenet", data=folder, batch_size=BATCH_SIZE)
    yield from batches(work, pipeline, workers)


if __name__ == "__main__":
    time_set_ups(f"PyTorch {torch.__version__}", loader)
