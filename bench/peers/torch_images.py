"""Training steps of the cifar or imagenet app in PyTorch, set up for speed. Prints JSON."""

import argparse
import itertools
import os
import time
from importlib.metadata import version
from pathlib import Path
from typing import Any

import torch
import torch_linear
import torch_ranks
from torch import nn
from torch_batches import argument_parser, batches, training_folder
from torchvision import models


def class_count(data: Path) -> int:
    if (data / "synset_words.txt").is_file():
        return len((data / "synset_words.txt").read_text().splitlines())
    return sum(path.is_dir() for path in training_folder(data).iterdir())


def model_and_optimizer(given: argparse.Namespace) -> tuple[Any, Any]:
    if given.model.startswith("vit"):
        from torch_vit import Vit

        model = Vit(given.model, 224, class_count(given.data)).to(memory_format=torch.channels_last)
        return model, torch.optim.AdamW(model.parameters(), 5e-5, weight_decay=0.05, fused=True)
    if given.app == "cifar":
        model = models.resnet18(num_classes=10)
        model.conv1 = nn.Conv2d(3, 64, 3, padding=1, bias=False)
        model.to(memory_format=torch.channels_last)
        return model, torch.optim.Adam(model.parameters(), 2e-3, fused=True)
    model = models.get_model(given.model, num_classes=class_count(given.data))
    model.to(memory_format=torch.channels_last)
    return model, torch.optim.SGD(model.parameters(), 0.005, 0.9, weight_decay=5e-5, fused=True)


def main() -> None:
    parser = argument_parser(__doc__)
    parser.add_argument("--model", default="resnet18")
    parser.add_argument("--steps", type=int, required=True)
    parser.add_argument("--warm-up", type=int, required=True)
    parser.add_argument("--workers", type=int, default=0)
    parser.add_argument("--compile", action="store_true")
    parser.add_argument("--onednn", action="store_true", help="for linear layers")
    given = parser.parse_args()
    if given.onednn:
        torch_linear.use_onednn()
    torch_ranks.join()
    given.batch_size //= torch_ranks.SIZE
    torch.set_num_threads(len(os.sched_getaffinity(0)))
    torch.set_flush_denormal(True)
    torch.manual_seed(torch_ranks.RANK)

    model, optimizer = model_and_optimizer(given)
    model = torch_ranks.wrap(model)
    forward = torch.compile(model, dynamic=False) if given.compile else model
    is_vit = given.model.startswith("vit")
    stream = batches(given, "tensor-sample", given.workers, 224 if is_vit else 176)

    def train(steps: int) -> None:
        for images, labels in itertools.islice(stream, steps):
            optimizer.zero_grad()
            logits = forward(images.contiguous(memory_format=torch.channels_last))
            nn.functional.cross_entropy(logits, labels, label_smoothing=0.05).backward()
            if is_vit:
                nn.utils.clip_grad_norm_(model.parameters(), 1, foreach=True)
            optimizer.step()

    train(given.warm_up)
    began = time.perf_counter()
    train(given.steps)
    rate = given.steps * given.batch_size * torch_ranks.SIZE / (time.perf_counter() - began)
    library = (
        f"Transformers {version('transformers')}" if is_vit else f"PyTorch {torch.__version__}"
    )
    torch_ranks.finish({"rate": rate, "version": torch.__version__, "library": library})


if __name__ == "__main__":
    main()
