"""The training input of the cifar and imagenet apps in PyTorch, set up for speed."""

import argparse
import itertools
from collections.abc import Callable, Iterator
from io import BytesIO
from pathlib import Path
from typing import Any

import torch
from PIL import Image
from torch.utils.data import DataLoader, Dataset, IterableDataset
from torchvision import datasets, io, transforms
from torchvision.transforms import v2

MEANS = {"cifar": (0.4914, 0.4822, 0.4465), "imagenet": (0.485, 0.456, 0.406)}
DEVIATIONS = {"cifar": (0.2023, 0.1994, 0.2010), "imagenet": (0.229, 0.224, 0.225)}


class Cifar(Dataset):
    def __init__(self, folder: Path, on_pillow: bool, transform: Callable[[Any], Any]) -> None:
        raw = b"".join(path.read_bytes() for path in sorted(folder.rglob("data_batch_?.bin")))
        if not raw:
            raise SystemExit(f"{folder} has no data_batch_1.bin of CIFAR-10's binary layout")
        records = torch.frombuffer(bytearray(raw), dtype=torch.uint8).reshape(-1, 3073)
        self.labels = records[:, 0].tolist()
        images = records[:, 1:].reshape(-1, 3, 32, 32)
        self.images = images.permute(0, 2, 3, 1).contiguous().numpy() if on_pillow else images
        self.load = transforms.functional.to_pil_image if on_pillow else lambda image: image
        self.transform = transform

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, index: int) -> tuple[Any, int]:
        return self.transform(self.load(self.images[index])), self.labels[index]


def augmentations(app: str, library: Any, size: int = 176) -> list[Any]:
    if app == "cifar":
        policy = library.AutoAugment(library.AutoAugmentPolicy.CIFAR10)
        return [library.RandomCrop(32, padding=4), library.RandomHorizontalFlip(0.25), policy]
    return [
        library.RandomResizedCrop(size, antialias=True),
        library.RandomHorizontalFlip(0.5),
        library.TrivialAugmentWide(interpolation=library.InterpolationMode.BILINEAR),
    ]


def finisher(app: str) -> Callable[[Any], Any]:
    """Normalises and erases an image or a batch of bytes."""
    deviation = torch.tensor(DEVIATIONS[app]).reshape(3, 1, 1)
    scale, shift = 1 / (255 * deviation), -torch.tensor(MEANS[app]).reshape(3, 1, 1) / deviation
    erase = transforms.RandomErasing(0.1, inplace=True)

    def finish(pixels: Any) -> Any:
        values = pixels.float().mul_(scale).add_(shift)
        if app == "imagenet":
            for image in values if values.dim() == 4 else [values]:
                erase(image)
        return values

    return finish


def training_folder(data: Path) -> Path:
    return data / "train" if (data / "train").is_dir() else data


def decode_to_tensor(path_or_bytes: Any) -> Any:
    return io.decode_image(path_or_bytes, mode=io.ImageReadMode.RGB)


def shards_in(data: Path) -> list[str]:
    return sorted(map(str, data.glob("train-*.tar")))


def shard_stream(shards: list[str], on_pillow: bool, transform: Callable[[Any], Any]) -> Any:
    """Endless, with webdataset's usual buffer. Its general decoder would only add work."""
    import webdataset

    def load(sample: dict[str, Any]) -> tuple[Any, int]:
        if on_pillow:
            image = Image.open(BytesIO(sample["jpg"])).convert("RGB")
        else:
            image = decode_to_tensor(torch.frombuffer(bytearray(sample["jpg"]), dtype=torch.uint8))
        return transform(image), int(sample["cls"])

    return webdataset.WebDataset(shards, resampled=True, shardshuffle=False).shuffle(1000).map(load)


def batches(
    given: argparse.Namespace, pipeline: str, workers: int, size: int = 176
) -> Iterator[tuple[Any, Any]]:
    """Endless, so that the workers persist and no epoch's end drains them. `pipeline` says what
    images are held in and what is normalised: (pillow|tensor)-(sample|batch)."""
    on_pillow, each_sample = pipeline.startswith("pillow"), pipeline.endswith("sample")
    finish = finisher(given.app)
    # The first version of the transforms has less overhead, and the second is faster on tensors.
    steps = augmentations(given.app, transforms if on_pillow else v2, size)
    steps += [transforms.PILToTensor()] if on_pillow else []
    transform = transforms.Compose([*steps, finish] if each_sample else steps)
    if given.app == "cifar":
        data = Cifar(given.data, on_pillow, transform)
    elif shards := shards_in(given.data):
        data = shard_stream(shards, on_pillow, transform)
    else:
        load = datasets.folder.pil_loader if on_pillow else decode_to_tensor
        data = datasets.ImageFolder(training_folder(given.data), transform, loader=load)
    indices = (index for _ in itertools.count() for index in torch.randperm(len(data)).tolist())
    order = None if isinstance(data, IterableDataset) else indices
    context = {"multiprocessing_context": "fork", "persistent_workers": True} if workers else {}
    loader = DataLoader(data, given.batch_size, sampler=order, num_workers=workers, **context)
    for images, labels in loader:
        yield images if each_sample else finish(images), labels


def argument_parser(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("app", choices=sorted(MEANS))
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--batch-size", type=int, required=True)
    return parser
