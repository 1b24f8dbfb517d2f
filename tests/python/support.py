import subprocess
import sys
import textwrap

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


def write_images(root, count):
    """Image n is in class n % 3."""
    for number in range(count):
        pixels = pixels_of(number)
        file = root / f"class{number % 3}" / f"{number:03}.ppm"
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(b"P6 %d %d 255\n" % pixels.shape[1::-1] + pixels.tobytes())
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
