"""Checks that Millrace reads what pickle, h5py and torchvision write or list, and h5py a pack."""

import collections
import itertools
import pickle
import subprocess
import sys
import tempfile
import zlib
from pathlib import Path

import h5py
import numpy as np
from torchvision.datasets import ImageFolder

RANDOM = np.random.default_rng(0)
IMAGES = RANDOM.integers(0, 256, (40, 32, 32, 3), dtype=np.uint8)
IMAGES[:, 8:20] = 7  # Runs, so that compression has something to refer back to.
PLANES = IMAGES.transpose(0, 3, 1, 2).copy()
LABELS = np.arange(40) * 7 % 3
NAMES = ["cat", "red fox", "猫"]


def listed(*paths):
    result = subprocess.run([sys.argv[1], *paths], capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stderr
    return result.stdout.splitlines()


def expected(names, images, labels, part="train"):
    lines = [f"class {name}" for name in names]
    for image, label in zip(images, labels, strict=True):
        shape = "0x0x0" if isinstance(image, bytes) else "x".join(map(str, image.shape))
        lines.append(f"{part} {label} {shape} {zlib.crc32(bytes(image))}")
    return lines


def check_pickles(folder):
    rows = PLANES.reshape(40, -1)
    batches = [
        {b"data": rows, b"labels": LABELS.tolist(), b"filenames": [b"a.png", b""] * 20},
        {"data": np.asfortranarray(rows), "labels": LABELS.astype(">i4"), "mean": 0.5},
        {"data": IMAGES, "labels": list(LABELS), "filenames": np.array(["a.png"] * 40)},
        collections.OrderedDict(
            data=PLANES, labels=LABELS.astype(np.uint8)[:, None], notes=np.array([None, 2**70])
        ),
    ]
    for protocol, batch in itertools.product(range(2, 6), batches):
        (folder / "test_batch").write_bytes(pickle.dumps(batch, protocol))
        (folder / "batches.meta").write_bytes(pickle.dumps({"label_names": NAMES}, protocol))
        assert listed(folder) == expected(NAMES, IMAGES, LABELS, "val"), (protocol, batch.keys())


def check_arrays(folder):
    path = folder / "arrays.h5"
    storages = [
        {},
        {"chunks": True},
        {"maxshape": (None, None, None, None)},
        {"compression": "gzip", "shuffle": True, "fletcher32": True},
        {"compression": "lzf"},
    ]
    images = [IMAGES, PLANES, IMAGES / 255, (PLANES / 255).astype("f2"), IMAGES.astype(">i8")]
    labels = [
        LABELS,
        LABELS.astype("u1")[:, None],
        np.eye(3)[LABELS],
        np.eye(3, dtype=bool)[LABELS],
        LABELS.astype("f4"),
    ]
    for case, (storage, array) in enumerate(itertools.product(storages, images)):
        with h5py.File(path, "w", userblock_size=512 * (case % 2)) as file:
            file.create_dataset("images", data=array, **storage)
            file["labels"] = labels[case // 3 % 5]
            if case % 3 == 0:
                file.attrs["classes"] = NAMES
            else:
                file["classes"] = NAMES if case % 3 == 1 else np.char.encode(NAMES, "utf-8")
        assert listed(path) == expected(NAMES, IMAGES, LABELS), (storage, array.dtype, case)

    files = [b"one file", b"", b"another"]
    with h5py.File(path, "w") as file:
        rows = file.create_dataset("images", (3,), dtype=h5py.vlen_dtype(np.uint8))
        for index, content in enumerate(files):
            rows[index] = np.frombuffer(content, np.uint8)
        file["labels"] = [True, False, True]
    assert listed(path) == expected("01", files, [1, 0, 1])


def check_links_and_packs(folder):
    with h5py.File(folder / "pixels.h5", "w") as file:
        file["pixels"] = IMAGES
    with h5py.File(folder / "linked.h5", "w") as file:
        file["padding"] = np.zeros(IMAGES.size, np.uint8)
        file["images"] = h5py.ExternalLink(folder / "pixels.h5", "pixels")
        file["labels"] = [NAMES[label] for label in LABELS]
    assert listed(folder / "linked.h5", folder / "pack.h5") == expected(NAMES, IMAGES, LABELS)
    with h5py.File(folder / "pack.h5") as pack:
        assert (pack.attrs["format"], pack.attrs["format_version"]) == (b"millrace-pack", 1)
        assert list(pack["classes"].asstr()) == NAMES
        part = pack["train"]
        assert (part["labels"][:] == LABELS).all()
        for index, image in enumerate(IMAGES):
            start, end = part["offsets"][index : index + 2]
            assert (part["bytes"][start:end].reshape(part["shapes"][index]) == image).all()
            assert part["checksums"][index] == zlib.crc32(image)


def check_order(folder):
    parts = ["a", "a b", "a-b", "a.b", "ab", "B", "é", "猫", "10", "9", "_"]
    for _ in range(300):
        top, *inner = RANDOM.choice(parts, RANDOM.integers(2, 5))
        # Subfolders that repeat the classes' names would be classes of a nested set.
        path = folder.joinpath(top, *(f"{top} in {name}" for name in inner))
        path = path.with_name(path.name + RANDOM.choice([".jpg", ".PNG", ".JPEG", ".txt"]))
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(bytes(path))
    peer = ImageFolder(folder)
    contents = [Path(path).read_bytes() for path, _ in peer.samples]
    assert listed(folder) == expected(peer.classes, contents, peer.targets)


for check in (check_pickles, check_arrays, check_links_and_packs, check_order):
    with tempfile.TemporaryDirectory() as scratch:
        check(Path(scratch))
