"""Writes torchvision.txt: what torchvision's transforms draw, and checksums of what they give."""

import argparse
import sys
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from torchvision import transforms
from torchvision.transforms import autoaugment, functional

FIXTURE = Path(__file__).with_name("torchvision.txt")
# Height, width and channels.
OPERATION_SHAPES = [(32, 32, 3), (45, 61, 3), (23, 18, 1), (6, 263, 3), (1, 1, 3), (7, 2, 1)]
# A shape, then the new height and width.
RESIZES = [
    (290, 310, 3, 176, 176),
    (93, 120, 3, 176, 176),
    (375, 500, 3, 23, 31),
    (64, 33, 3, 64, 90),
    (33, 64, 3, 20, 64),
    (40, 40, 3, 40, 40),
    (97, 65, 1, 31, 100),
    (50, 70, 4, 66, 33),
    (1, 1, 3, 9, 7),
    (80, 90, 3, 1, 1),
    (1, 2000, 1, 5, 3),
    (2000, 1, 3, 3, 5),
    (700, 7, 3, 40, 5),
    (701, 7, 3, 40, 5),
    (5, 5, 3, 3, 4),
]
# Height and width, then the sizes of Resize and of CenterCrop.
EVALUATIONS = [
    (375, 500, 232, 224),
    (100, 67, 29, 24),
    (67, 100, 27, 24),
    (30, 47, 30, 29),
    (41, 90, 20, 25),
    (41, 50, 20, 31),
    (1, 1, 12, 8),
    (900, 4, 3, 2),
    (2, 300, 16, 14),
]
FILTERS = [transforms.InterpolationMode.BILINEAR, transforms.InterpolationMode.BICUBIC]
BOX_SIZES = [(375, 500), (400, 90), (7, 5)]
FALLBACK_SIZES = [(1000, 10), (10, 1001), (2, 300), (303, 2), (1, 1)]

Line = tuple[Any, ...]


def picture(height: int, width: int, channels: int) -> Any:
    """Ramps with noise, and a flat patch. `picture` in reference.cpp makes the same."""
    y, x, c = np.indices((height, width, channels), dtype=np.int64)
    noise = (x * 7919 + y * 104729 + c * 613 + x * y * 31) % 97
    levels = 9 + (x * 3 + y * (c + 1) * 2) % (150 - 30 * c) + noise
    levels[(x % 32 < 6) & (y % 32 > 20)] = 170
    # CMYK has four channels and no alpha, which Pillow would multiply in.
    mode = {1: "L", 3: "RGB", 4: "CMYK"}[channels]
    return Image.frombytes(mode, (width, height), levels.astype(np.uint8).tobytes())


def checksum(images: Iterable[Any]) -> int:
    return zlib.crc32(b"".join(image.tobytes() for image in images))


def evaluation(size: int, crop: int, mode: Any = FILTERS[0]) -> Any:
    return transforms.Compose([transforms.Resize(size, mode), transforms.CenterCrop(crop)])


def extremes(image: Any) -> Any:
    """Only black and white, at whose edges a cubic filter overshoots."""
    return image.point(lambda level: 255 * (level // 16 % 2))


def geometry() -> Iterator[Line]:
    for case in RESIZES:
        image = picture(*case[:3])
        sums = [checksum([functional.resize(image, case[3:], mode)]) for mode in FILTERS]
        clipped = functional.resize(extremes(image), case[3:], FILTERS[1])
        yield "resize", *case, *sums, checksum([clipped])
    for height, width, size, crop in EVALUATIONS:
        results = [evaluation(size, crop, mode)(picture(height, width, 3)) for mode in FILTERS]
        yield "evaluation", height, width, size, crop, *(checksum([one]) for one in results)
    for shape in [*OPERATION_SHAPES, (3, 21, 4)]:
        yield "flip", *shape, checksum([functional.hflip(picture(*shape))])


def boxes() -> Iterator[Line]:
    def draw(image: Any) -> Any:
        return transforms.RandomResizedCrop.get_params(image, (0.08, 1), (3 / 4, 4 / 3))

    torch.manual_seed(0)
    for height, width in BOX_SIZES:
        image = picture(height, width, 1)
        top, left, tall, wide = np.array([draw(image) for _ in range(10000)]).T
        tenths = {
            "area": 10 * tall * wide // (height * width + 1),
            "ratio": np.clip(14 * wide // tall - 10, 0, 9),
            "top": (10 * top + 5) // (height - tall + 1),
            "left": (10 * left + 5) // (width - wide + 1),
        }
        for name, bins in tenths.items():
            yield "boxes", height, width, name, *np.bincount(bins, minlength=10)
    for height, width in FALLBACK_SIZES:
        yield "fallback", height, width, *draw(picture(height, width, 1))


def augmentations() -> Iterator[Line]:
    """Magnitudes are f32, which nine digits tell apart."""
    wide = transforms.TrivialAugmentWide()._augmentation_space(31)
    narrow = transforms.AutoAugment()._augmentation_space(10, (331, 32))
    for name, (magnitudes, signed) in wide.items():
        yield "trivial", name, int(signed), *(f"{m:.9g}" for m in magnitudes.flatten().tolist())
    for policy in transforms.AutoAugmentPolicy:
        for pair in transforms.AutoAugment(policy).policies:
            line = ["pair", policy.value]
            for name, chance, index in pair:
                magnitudes, signed = narrow[name]
                magnitude = 0 if index is None else magnitudes[index].item()
                line += [name, chance, int(signed), f"{magnitude:.9g}"]
            yield tuple(line)

    for name, (magnitudes, signed) in (narrow | wide).items():
        values = magnitudes.flatten().tolist()
        values += [-value for value in values] if signed else []
        warps = name.startswith(("Shear", "Translate", "Rotate"))
        for mode in ["nearest", "bilinear"] if warps else ["nearest"]:
            interpolation = transforms.InterpolationMode(mode)
            sums = [
                checksum(autoaugment._apply_op(image, name, m, interpolation, None) for m in values)
                for image in (picture(*shape) for shape in OPERATION_SHAPES)
            ]
            yield "operation", name, mode, *sums
    for shape in OPERATION_SHAPES:
        yield "shape", *shape


def evaluate(folder: Path) -> None:
    for path in sorted(folder.rglob("*.JPEG")):
        image = Image.open(path).convert("RGB")
        crops = b"".join(evaluation(232, 224, mode)(image).tobytes() for mode in FILTERS)
        sys.stdout.buffer.write(bytes(path) + b"\n" + crops)


def write_or_check(fixture: Path, lines: Iterable[Line], checks: bool) -> int:
    """Returns the exit status."""
    text = "".join(" ".join(map(str, line)) + "\n" for line in lines)
    if not checks:
        fixture.write_text(text)
    elif text != fixture.read_text():
        print(f"{fixture.name} is not what {Path(sys.argv[0]).name} makes; run it again")
        return 1
    return 0


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--check", action="store_true", help="compare instead of writing")
    parser.add_argument(
        "--evaluate", type=Path, help="print each image's path and evaluation crops instead"
    )
    options = parser.parse_args()
    if options.evaluate:
        evaluate(options.evaluate)
        return 0
    lines = [*geometry(), *boxes(), *augmentations()]
    return write_or_check(FIXTURE, lines, options.check)


if __name__ == "__main__":
    sys.exit(main())
