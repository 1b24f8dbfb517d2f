"""Data for gpu.py's runs, made with Python's own library and the program."""

import array
import pickle
import random
import re
import tempfile
from pathlib import Path

from _gpu_apps import App
from _gpu_commands import Commands
from _turns import millrace

# The side of a patch, and the number of levels that it adds. They sum to 255 at most.
SCALES = [(64, 80), (16, 56), (4, 50), (2, 36), (1, 24)]


def picture(noise: random.Random, width: int, height: int) -> bytes:
    """RGB noise with more contrast at larger scales, and grey detail, as a photograph has."""
    total = 0  # All pixels as one number, in which no byte carries.
    for side, levels in SCALES:
        across, down = -(-width // side), -(-height // side)
        scaled = bytes(value * levels // 256 for value in range(256))
        rows = []
        for _ in range(down):
            row = bytearray(3 * side * across)
            for channel in range(3):
                if channel == 0 or side >= 4:
                    patches = noise.randbytes(across).translate(scaled)
                for column in range(side):
                    row[3 * column + channel :: 3 * side] = patches
            rows += [row[: 3 * width]] * side
        total += int.from_bytes(b"".join(rows[:height]), "big")
    return total.to_bytes(3 * width * height, "big")


def write_pictures(folder: Path, count: int, width: int, height: int) -> list[Path]:
    noise = random.Random(0)
    folder.mkdir(parents=True)
    files = [folder / f"{i}.ppm" for i in range(count)]
    for file in files:
        file.write_bytes(b"P6 %d %d 255\n" % (width, height) + picture(noise, width, height))
    return files


def write_jpegs(commands: Commands, folder: Path) -> list[Path]:
    """`pack` encodes them, and stores the files one after another."""
    files = write_pictures(folder / "raw" / "most", 32, 500, 375)
    (folder / "raw" / "one").mkdir()  # `pack` needs two classes.
    files[0] = files[0].rename(folder / "raw" / "one" / files[0].name)
    pack = folder / "pack.h5"
    options = ["--data", folder / "raw", "--to", pack, "--size", 0, "--quality", 93]
    commands.run("jpeg files", millrace("pack", *options)).check()
    jpegs = re.findall(rb"\xff\xd8\xff\xe0..JFIF.*?\xff\xd9", pack.read_bytes(), re.DOTALL)
    files = [file.with_suffix(".jpg") for file in files]
    for file, jpeg in zip(files, jpegs, strict=True):
        file.write_bytes(jpeg)
    return files


def link_into_classes(folder: Path, images: list[Path], count: int, classes: int) -> None:
    folder.mkdir()
    (folder / "synset_words.txt").write_text("".join(f"n{i:08} any\n" for i in range(classes)))
    for i in range(count):
        image = images[i % len(images)]
        link = folder / "train" / f"n{i % classes:08}" / f"{i}{image.suffix}"
        link.parent.mkdir(parents=True, exist_ok=True)
        link.symlink_to(image)


def write_cifar(folder: Path, count: int, held_out: int = 0) -> None:
    noise = random.Random(0)
    pictures = [picture(noise, 32, 32) for _ in range(min(count, 512))]
    planes = [rgb[0::3] + rgb[1::3] + rgb[2::3] for rgb in pictures]
    records = [bytes([i % 10]) + planes[i % len(planes)] for i in range(count)]
    folder.mkdir()
    (folder / "data_batch_1.bin").write_bytes(b"".join(records))
    if held_out:
        (folder / "test_batch.bin").write_bytes(b"".join(records[:held_out]))


def write_tokens(folder: Path, app: App, count: int) -> None:
    """In nanoGPT's format, to whose characters Millrace adds four special tokens."""
    ids = range(app.classes - 4)
    folder.mkdir()
    (folder / "meta.pkl").write_bytes(pickle.dumps({"itos": [chr(0x20000 + i) for i in ids]}, 4))
    for name, samples in [("train", count), ("val", 1)]:
        tokens = random.Random(name).choices(ids, k=samples * app.size + 1)
        (folder / f"{name}.bin").write_bytes(array.array("H", tokens).tobytes())


class Data:
    def __init__(self, commands: Commands, images: str | None) -> None:
        self.commands = commands
        self.images = images
        self.written: dict[tuple[App, int, bool], Path] = {}

    def to_time(self, app: App, cards: int) -> list[object]:
        """The options that name it."""
        if app.name in ("imagenet", "vit") and self.images:
            return ["--data", self.images]
        return self.options_for(app, 40 * app.share * cards, as_jpeg=True)

    def one_batch(self, app: App, cards: int) -> list[object]:
        return self.options_for(app, app.share * cards, as_jpeg=False)

    def options_for(self, app: App, count: int, as_jpeg: bool) -> list[object]:
        if not app.size:
            return []  # The program has data of its own.
        if (app, count, as_jpeg) not in self.written:
            self.written[app, count, as_jpeg] = self.write(app, count, as_jpeg)
        return ["--data", self.written[app, count, as_jpeg]]

    def write(self, app: App, count: int, as_jpeg: bool) -> Path:
        folder = Path(tempfile.mkdtemp(dir=self.commands.scratch))
        data = folder / app.name
        if app.is_text:
            write_tokens(data, app, count)
        elif app.name == "cifar":
            write_cifar(data, count)
        elif as_jpeg:
            link_into_classes(data, write_jpegs(self.commands, folder), count, app.classes)
        else:
            # So wide that no random crop of the whole area fits, which leaves the central one.
            images = write_pictures(folder / "raw", count, 2 * app.size, app.size)
            link_into_classes(data, images, count, app.classes)
        return data
