"""Training steps of `cifar --recipe airbench` in PyTorch, set up for speed. Prints JSON."""

import argparse
import json
import os
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from torch import nn
from torch.nn import functional
from torch_batches import Cifar

TYPES = {"fp32": torch.float32, "bf16": torch.bfloat16}
SHIFT = 2


def network() -> Any:
    """The first layer keeps its random filters, which cost the same as fitted ones."""
    layers = [nn.Conv2d(3, 24, 2), nn.GELU()]
    layers[0].weight.requires_grad_(False)
    for before, width in ((24, 64), (64, 256), (256, 256)):
        for inputs, pool in ((before, [nn.MaxPool2d(2)]), (width, [])):
            norm = nn.BatchNorm2d(width, eps=1e-12, momentum=0.4)
            norm.weight.requires_grad_(False)
            layers += [nn.Conv2d(inputs, width, 3, padding=1, bias=False), *pool, norm, nn.GELU()]
    return nn.Sequential(*layers, nn.MaxPool2d(3), nn.Flatten(), nn.Linear(256, 10, bias=False))


@torch.no_grad()
def muon_step(weight: Any, velocity: Any, real: Any) -> None:
    direction = weight.grad.add(velocity.mul_(0.6).add_(weight.grad), alpha=0.6)
    x = direction.permute(0, 2, 3, 1).flatten(1).to(real)  # channels-last, so this is a view
    x /= x.norm() + 1e-7
    for _ in range(3):
        gram = x @ x.T
        x = torch.addmm(x, torch.addmm(gram, gram, gram, beta=-4.775, alpha=2.0315), x, beta=3.4445)
    weight.mul_(len(weight) ** 0.5 / weight.norm())
    weight.permute(0, 2, 3, 1).flatten(1).sub_(x, alpha=0.24)


def batches(data: Path, size: int, real: Any) -> Iterator[tuple[Any, Any]]:
    """Each is cut from images that are normalised and padded already, in both mirrorings."""
    cifar = Cifar(data, on_pillow=False, transform=lambda image: image)
    padded = functional.pad((cifar.images / 255 - 0.47) / 0.25, (SHIFT,) * 4, "reflect").to(real)
    mirrored = torch.stack([padded, padded.flip(-1)]).permute(0, 1, 3, 4, 2).contiguous()
    crops = mirrored.unfold(2, 32, 1).unfold(3, 32, 1).permute(0, 1, 2, 3, 5, 6, 4)
    labels = torch.tensor(cifar.labels)
    while True:
        picked = torch.randperm(len(labels))[:size]
        top, left = torch.randint(2 * SHIFT + 1, (2, size))
        yield crops[picked % 2, picked, top, left].permute(0, 3, 1, 2), labels[picked]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--batch-size", type=int, required=True)
    parser.add_argument("--steps", type=int, required=True)
    parser.add_argument("--warm-up", type=int, required=True)
    parser.add_argument("--precision", choices=sorted(TYPES), default="fp32")
    parser.add_argument("--compile", action="store_true")
    given = parser.parse_args()
    torch.set_num_threads(len(os.sched_getaffinity(0)))
    torch.set_flush_denormal(True)
    torch.manual_seed(0)

    # As published, 16-bit weights have no master copy, and batch norm's stay in f32.
    real = TYPES[given.precision]
    model = network().to(memory_format=torch.channels_last)
    for layer in model:
        layer.to(torch.float32 if isinstance(layer, nn.BatchNorm2d) else real)
    trained = [weight for weight in model.parameters() if weight.requires_grad]
    filters = [(weight, torch.zeros_like(weight)) for weight in trained if weight.dim() == 4]
    rest = [weight for weight in trained if weight.dim() < 4]
    sgd = torch.optim.SGD(rest, 0.053, 0.85, weight_decay=0.075, nesterov=True, fused=True)
    forward = torch.compile(model, dynamic=False) if given.compile else model
    stream = batches(given.data, given.batch_size, real)

    def seconds_a_step(steps: int, trains_first_bias: bool) -> float:
        model[0].bias.requires_grad_(trains_first_bias)
        began = time.perf_counter()
        for _ in range(steps):
            images, labels = next(stream)
            model.zero_grad()
            logits = forward(images.contiguous(memory_format=torch.channels_last)) / 256
            loss = functional.cross_entropy(logits, labels, label_smoothing=0.2, reduction="sum")
            loss.backward()
            sgd.step()
            for weight, velocity in filters:
                muon_step(weight, velocity, real)
        return (time.perf_counter() - began) / steps

    # The recipe freezes that bias after three of its eight epochs, which spares a gradient.
    shares = {True: 3 / 8, False: 5 / 8}
    for trains in shares:
        seconds_a_step((given.warm_up + 1) // 2, trains)
    each = (given.steps + 1) // 2
    seconds = sum(share * seconds_a_step(each, trains) for trains, share in shares.items())
    rate = given.batch_size / seconds
    print(json.dumps({"rate": rate, "library": f"PyTorch {torch.__version__}"}))


if __name__ == "__main__":
    main()
