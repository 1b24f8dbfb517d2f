"""What torchvision gives for the rest of its arguments, on Pillow images and on uint8 tensors.

Writes cases.txt, whose lines are a checksum, a synthetic image's shape, and the words that
`transform_of` in cases_test.cpp takes. With --photographs it prints many more cases, with their
pixels, for that test to read.
"""

import argparse
import itertools
import os
import random
import sys
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

# Whether MKL fuses the multiply-adds of a warp's grid would otherwise depend on the processor.
os.environ.setdefault("MKL_CBWR", "COMPATIBLE")

import numpy as np
import PIL
import torch
from PIL import Image
from reference import Line, picture, write_or_check
from torchvision import transforms as v1
from torchvision.transforms import v2

FIXTURE = Path(__file__).with_name("cases.txt")
INSTALLED = "pillow_13" if int(PIL.__version__.split(".")[0]) >= 13 else "pillow"
ARITHMETICS = ["pillow", "tensor"]
KERNELS = [
    *(("pillow", name, 1) for name in ["nearest", "bilinear", "bicubic"]),
    *(("pillow_13", name, 1) for name in ["nearest", "bilinear", "bicubic"]),
    ("tensor", "nearest", 1),
    *itertools.product(["tensor"], ["bilinear", "bicubic"], [0, 1]),
]
WARPS = {"ShearX": 0.99, "ShearY": 0.99, "TranslateX": 32, "TranslateY": 32, "Rotate": 135}
BLENDS = ["Brightness", "Color", "Contrast", "Sharpness"]
FILLS = [(0, 0, 0), (200, 31, 90)]

# The words for `transform_of`, of which the second is the arithmetic, and torchvision's transform.
Case = tuple[Line, Callable[[Any], Any]]


def result_of(case: Case, image: Any) -> Any:
    """Rows, columns and channels."""
    words, transform = case
    if words[1] == "tensor":
        return transform(v2.functional.to_image(image)).permute(1, 2, 0).numpy()
    return np.atleast_3d(np.asarray(transform(image)))


def as_other_pillow(resize: Any) -> Callable[[Any], Any]:
    """Resizes one axis at a time, in the order of the Pillow that is not installed.

    The fixture must pass --check with both, which tests these rules.
    """

    def apply(image: Any) -> Any:
        width, height = resize(image).size
        if INSTALLED == "pillow":
            rows_first = image.height - height > max(2 * (image.width - width), 0)
        else:
            rows_first = image.height > max(100 * image.width, height)
        for size in (height, image.width) if rows_first else (image.height, width), (height, width):
            image = v2.functional.resize(image, size, resize.interpolation)
        return image

    return apply


def resizes(size: int, width: int = 0, max_size: int = 0) -> Iterator[Case]:
    for arithmetic, name, antialias in KERNELS:
        wanted = (size, width) if width else size or None
        transform = v2.Resize(wanted, v1.InterpolationMode(name), max_size or None, bool(antialias))
        if arithmetic not in {"tensor", INSTALLED}:
            transform = as_other_pillow(transform)
        yield ("Resize", arithmetic, name, antialias, size, width, max_size), transform


def operation(
    arithmetic: str, name: str, magnitude: float, mode: str = "nearest", fill: Line = FILLS[0]
) -> Case:
    def apply(image: Any) -> Any:
        if name == "Hue":
            return v2.functional.adjust_hue(image, magnitude)
        levels = list(fill[: v2.functional.get_dimensions(image)[0]]) if any(fill) else None
        return v2.RandAugment()._apply_image_or_video_transform(
            image,
            name,
            magnitude / 255 if name == "Solarize" else magnitude,
            v1.InterpolationMode(mode),
            {"others": levels},
        )

    return (name, arithmetic, mode, repr(magnitude), *fill), apply


def operations(share: float) -> Iterator[Case]:
    """`share` of the strongest magnitudes, from -1 to 1."""

    def part_of(strongest: float) -> float:
        return float(np.float32(share * strongest))

    for arithmetic in ARITHMETICS:
        for name, mode, fill in itertools.product(WARPS, ["nearest", "bilinear"], FILLS):
            yield operation(arithmetic, name, part_of(WARPS[name]), mode, fill)
        for name in BLENDS:
            yield operation(arithmetic, name, part_of(0.99))
        yield operation(arithmetic, "Hue", part_of(0.5))
        yield operation(arithmetic, "Posterize", 1 + round(7 * abs(share)))
        yield operation(arithmetic, "Solarize", abs(part_of(255)))
        for name in ["AutoContrast", "Equalize", "Invert"]:
            yield operation(arithmetic, name, 0)


def fixed_crops(height: int, width: int) -> Iterator[Case]:
    for arithmetic in ARITHMETICS:
        yield ("CenterCrop", arithmetic, height, width), v2.CenterCrop((height, width))
        yield ("VerticalFlip", arithmetic), v2.RandomVerticalFlip(1)


def synthetic() -> Iterator[Line]:
    for shape, cases in [
        ((93, 120, 3), [*resizes(40, 0, 47), *resizes(176, 51), *fixed_crops(20, 125)]),
        ((70, 23, 1), [*resizes(0, 0, 99), *fixed_crops(75, 8)]),
        ((701, 3, 3), [*resizes(40, 5)]),
        ((50, 30, 3), [*resizes(30, 20), *resizes(29, 20)]),
        ((45, 61, 3), [*operations(0.3)]),
        ((24, 18, 1), [*operations(-2 / 3)]),
    ]:
        for case in cases:
            yield "case", zlib.crc32(result_of(case, picture(*shape)).tobytes()), *shape, *case[0]


def random_crops() -> Iterator[Line]:
    """The number of different crops, and the sum of their checksums."""
    torch.manual_seed(0)
    modes = ["constant", "edge", "reflect", "symmetric"]
    settings = [((5, 4, 3), (4, 6), (2, 1, 3, 0), 0), ((3, 4, 1), (8, 9), (1, 2, 0, 1), 1)]
    for (shape, size, sides, if_needed), mode, api in itertools.product(settings, modes, [v1, v2]):
        fill = FILLS[1] if shape[2] == 3 else FILLS[1][0]
        crop = api.RandomCrop(size, sides, bool(if_needed), fill, mode)
        image = picture(*shape)
        sums = {zlib.crc32(crop(image).tobytes()) for _ in range(500)}
        words = *size, *sides, if_needed, *FILLS[1], modes.index(mode), int(api is v2)
        yield "crops", len(sums), sum(sums), *shape, *words


def spaces(bins: int, indices: range) -> Iterator[Line]:
    """For a 331x32 image: each operation's name, whether it has a sign, and its magnitudes."""
    for name, api in itertools.product(["TrivialAugmentWide", "RandAugment"], [v1, v2]):
        transform = getattr(api, name)()
        wide = name == "TrivialAugmentWide"
        if api is v1:
            space = transform._augmentation_space(*([bins] if wide else [bins, (331, 32)]))
        else:
            space = {
                key: (magnitudes(bins, 331, 32), signed)
                for key, (magnitudes, signed) in transform._AUGMENTATION_SPACE.items()
            }
        for chosen in [range(bins)] if wide else [[index] for index in indices]:
            line = ["space", name, int(api is v2), bins, chosen[0], len(chosen)]
            for key, (values, signed) in space.items():
                scale = 255 if key == "Solarize" and api is v2 else 1
                plain = values is None or values.ndim == 0
                line += [
                    key,
                    int(signed),
                    *(0 if plain else scale * values[i].item() for i in chosen),
                ]
            yield tuple(line)


def real_cases(folder: Path) -> Iterator[tuple[Any, list[Case]]]:
    draw = random.Random(0)
    for index, path in enumerate(sorted(folder.rglob("*.JPEG"))[:120]):
        photo = Image.open(path).convert("L" if index % 6 == 5 else "RGB")
        side = draw.randint(8, 400)
        yield photo, [*resizes(side), *resizes(0, 0, side), *resizes(side, 0, side + 20)]
        part = photo.crop((0, 0, *(draw.randint(1, 2 ** draw.randint(1, 9)) for _ in "xy")))
        size = [draw.randint(1, 2 ** draw.randint(1, 9)) for _ in "yx"]
        yield part, [*resizes(*size), *fixed_crops(*size), *operations(draw.uniform(-1, 1))]
        square = photo.resize((224, 224) if index % 2 else (176, 176))
        yield square, [*operations((index // 2 - 30) / 30)]
    levels = np.arange(256, dtype=np.uint8)
    colours = np.stack(np.meshgrid(levels, levels, levels), axis=-1).reshape(16, 1024, 1024, 3)
    for part in colours:
        turns = [operation(one, "Hue", turn) for one in ARITHMETICS for turn in [-0.1875, 0.3125]]
        yield Image.fromarray(part), turns + [operation(one, "Color", 0.75) for one in ARITHMETICS]


def print_real_cases(folder: Path) -> None:
    def write(words: Line, pixels: Any = None) -> None:
        shape = () if pixels is None else pixels.shape
        sys.stdout.buffer.write(" ".join(map(str, [words[0], *shape, *words[1:]])).encode() + b"\n")
        sys.stdout.buffer.write(b"" if pixels is None else pixels.tobytes())

    for image, cases in real_cases(folder):
        write(("image",), np.atleast_3d(np.asarray(image)))
        for case in cases:
            write(("case", *case[0]), result_of(case, image))
    for bins in range(2, 42):
        for line in spaces(bins, range(bins)):
            write(line)
    write(("end",))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--check", action="store_true", help="compare instead of writing")
    parser.add_argument("--photographs", type=Path, help="a folder of JPEG files")
    options = parser.parse_args()
    torch.set_num_threads(1)
    if options.photographs:
        print_real_cases(options.photographs)
        return 0
    lines = [*synthetic(), *random_crops(), *spaces(31, range(2, 31, 7)), *spaces(5, range(1, 2))]
    return write_or_check(FIXTURE, lines, options.check)


if __name__ == "__main__":
    sys.exit(main())
