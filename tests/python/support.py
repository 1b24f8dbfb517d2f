import struct
import subprocess
import sys
import textwrap
import zlib

import millrace
import numpy as np
from millrace import transforms

AUGMENT = [
    transforms.RandomResizedCrop(16),
    transforms.RandomHorizontalFlip(),
    transforms.TrivialAugmentWide(),
    transforms.ToTensor(),
]


def pixels_of(number):
    return np.random.default_rng(number).integers(
        0, 256, (24 + number % 5 * 7, 30 + number % 7 * 5, 3), np.uint8
    )


def png_of(pixels):
    def chunk(body):
        return struct.pack(">I", len(body) - 4) + body + struct.pack(">I", zlib.crc32(body))

    header = struct.pack(">2I5B", *pixels.shape[1::-1], 8, 2, 0, 0, 0)
    rows = zlib.compress(b"".join(b"\0" + row.tobytes() for row in pixels))
    return b"\x89PNG\r\n\x1a\n" + b"".join(map(chunk, [b"IHDR" + header, b"IDAT" + rows, b"IEND"]))


def write_images(root, count):
    """Image n is in class n % 3."""
    for number in range(count):
        file = root / f"class{number % 3}" / f"{number:03}.png"
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(png_of(pixels_of(number)))
    return root


def numbered(folder, *steps):
    """Each image's label is its index."""
    images = millrace.Images(folder, transform=transforms.Compose(steps or AUGMENT))
    images.targets = np.arange(len(images))
    return images


def samples_of(batches):
    """Each label with its image's bytes."""
    return [
        (int(label), np.asarray(image).tobytes())
        for images, labels in batches
        for image, label in zip(images, labels, strict=True)
    ]


def labels_of(batches):
    return [label for label, _ in samples_of(batches)]


def script_command(code, *arguments):
    prelude = f"import sys; sys.path.insert(0, {__file__.rpartition('/')[0]!r})\n"
    return [sys.executable, "-c", prelude + textwrap.dedent(code), *map(str, arguments)]


def run_script(code, *arguments):
    """The time-out only turns a hang into a failure."""
    done = subprocess.run(
        script_command(code, *arguments), capture_output=True, text=True, timeout=120, check=False
    )
    assert done.returncode == 0, done.stderr
    return done.stdout
