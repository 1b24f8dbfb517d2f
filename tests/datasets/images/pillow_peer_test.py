"""Millrace decodes real, odd and freshly saved images to Pillow's pixels.

With --write after the program's path, this renews pillow_checksums.txt, which lets the default
suite compare with Pillow where there is no Python.
"""

import os
import subprocess
import sys
import tempfile
import warnings
import zlib
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

SKIPPED = 4
CHECKSUMS = Path(__file__).with_name("pillow_checksums.txt")
# Pillow loses the last pixel of an odd run in the first and cannot read the second. BMP Suite has
# the same pictures in plainer files.
TWINS = {"pal4rle.bmp": "pal4.bmp", "rgb32bf.bmp": "rgb32.bmp"}


def pillow_rgb(file):
    with Image.open(file.with_name(TWINS.get(file.name, file.name))) as stored:
        image = ImageOps.exif_transpose(stored)
    if image.mode.startswith("I"):
        image = Image.fromarray(np.round(np.asarray(image) / 257).astype(np.uint8))
    return np.asarray(image.convert("RGB"))


def save_variants(source, folder):
    with Image.open(source) as opened:
        photo = opened.convert("RGBA").crop((0, 0, 75, 53))
    photo.putalpha(Image.linear_gradient("L").resize(photo.size))
    colour = photo.convert("RGB")
    modes = {
        "jpeg": "L RGB CMYK",
        "png": "1 L LA P RGB RGBA",
        "ppm": "1 L RGB",
        "bmp": "1 L P RGB RGBA",
        "gif": "1 L RGB",
        "tiff": "1 L LA P RGB RGBA CMYK",
        "webp": "RGB RGBA",
    }
    for suffix, names in modes.items():
        for mode in names.split():
            (photo if "A" in mode else colour).convert(mode).save(folder / f"{mode}.{suffix}")
    deep = Image.fromarray(np.arange(0, 65536, 16, dtype=np.uint16).reshape(64, 64))
    for suffix in ["png", "ppm", "tiff"]:
        deep.save(folder / f"deep.{suffix}")
    for compression in ["tiff_lzw", "tiff_adobe_deflate", "packbits", "jpeg"]:
        colour.save(folder / f"{compression}.tiff", compression=compression)
    colour.convert("1").save(folder / "fax.tiff", compression="group4")
    colour.save(folder / "interlaced.gif", interlace=True)
    colour.quantize(8).save(folder / "transparent.gif", transparency=2, loop=0, comment="a" * 300)
    for suffix in ["gif", "mpo", "png", "tiff", "webp"]:
        later = [ImageOps.mirror(colour)]
        colour.save(folder / f"frames.{suffix}", save_all=True, append_images=later)
    exif = Image.Exif()
    for exif[0x112] in range(1, 9):
        for suffix in ["jpeg", "png", "tiff", "webp"]:
            colour.save(folder / f"turn{exif[0x112]}.{suffix}", exif=exif)
    return sorted(folder.iterdir())


def plain_rgb(file):
    with Image.open(file) as image:
        return np.asarray(image.convert("RGB"))


def is_left_to_pillow(file):
    """Whether `as_pillow` may refuse it."""
    if file.suffix == ".bmp":
        return file.name not in {"RGB.bmp", "RGBA.bmp", "L.bmp", "rgb24.bmp", "rgb32.bmp"}
    odd_ones = {"basn0g16.png", "deep.png", "frames.webp"}
    return file.name in odd_ones or file.suffix in {".gif", ".ppm", ".tiff"}


def problem_with(file, decoded, read=pillow_rgb):
    if not decoded.exists():
        return decoded.with_suffix(".txt").read_text()
    expected = read(file)
    with Image.open(decoded) as image:
        ours = np.asarray(image).astype(int)
    if ours.shape != expected.shape:
        return f"{file} is {ours.shape}, not {expected.shape}"
    difference = np.abs(ours - expected).max()
    return f"{file} differs by {difference}" if difference else ""


def main(program, *options):
    warnings.filterwarnings("ignore", "Palette images with Transparency")
    data = Path(os.environ.get("MILLRACE_TEST_DATA", "none"))
    odd, sample = data / "odd-images", data / "imagenet-sample"
    if not (odd.exists() and sample.exists()):
        print("skipped: needs odd-images and imagenet-sample under MILLRACE_TEST_DATA")
        sys.exit(SKIPPED)
    rows = [line.split("\t") for line in (odd / "INDEX.tsv").read_text().splitlines()]
    names = [row[0] for row in rows if row[-1] == "yes" or Path(row[0]).name in TWINS]
    checksums = "".join(
        f"{name} {zlib.crc32(pillow_rgb(odd / name).tobytes())}\n" for name in names
    )
    if "--write" in options:
        CHECKSUMS.write_text(checksums)
    assert CHECKSUMS.read_text() == checksums

    photos = sorted(sample.rglob("*.JPEG"))
    assert names
    assert photos
    with tempfile.TemporaryDirectory() as saved, tempfile.TemporaryDirectory() as out:
        files = [odd / name for name in names] + photos + save_variants(photos[0], Path(saved))
        run = subprocess.run([program, out, *files], check=True, capture_output=True, text=True)
        assert not run.stderr, run.stderr
        found = [problem_with(file, Path(out, f"{n}.ppm")) for n, file in enumerate(files)]
        for n, file in enumerate(files):
            decoded = Path(out, f"{n}-as-pillow.ppm")
            if decoded.exists() or not is_left_to_pillow(file):
                found.append(problem_with(file, decoded, plain_rgb))
    assert not any(found), "\n".join(filter(None, found))
    print(f"{len(files)} files agree")


if __name__ == "__main__":
    main(*sys.argv[1:])
