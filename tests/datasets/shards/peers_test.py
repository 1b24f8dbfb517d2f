"""Checks that Millrace reads archives as webdataset and torchvision do."""

import io
import os
import subprocess
import sys
import tarfile
import tempfile
import zipfile
import zlib
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import scipy.io
import webdataset
from PIL import Image
from torchvision.datasets import ImageFolder, ImageNet

RANDOM = np.random.default_rng(0)


def listed(path):
    result = subprocess.run([sys.argv[1], path], capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stderr
    return result.stdout.splitlines()


def line(part, label, content):
    return f"{part} {label} 0x0x0 {zlib.crc32(content)}"


def lines_of_folder(part, dataset):
    return [line(part, label, Path(path).read_bytes()) for path, label in dataset.samples]


def tar_of(members, mode="w"):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode=mode) as tar:
        for name, content in members:
            info = tarfile.TarInfo(name)
            info.size = len(content)
            tar.addfile(info, io.BytesIO(content))
    return buffer.getvalue()


def check_webdataset(folder):
    for ending, field in (("tar", "cls"), ("tar.gz", "json")):
        place = folder / field
        place.mkdir()
        expected = [f"class {label}" for label in range(5)]
        for part, count in (("train", 40), ("val", 9)):
            pattern = str(place / f"pets-{part}-%04d.{ending}")
            with webdataset.ShardWriter(pattern, maxcount=7, verbose=0) as writer:
                for index in range(count):
                    label = index * 3 % 5
                    pixels = RANDOM.integers(0, 256, (9, 8, 3), dtype=np.uint8)
                    key = ("{}", "猫/{}", "long" * 40 + "{}")[index // 7 % 3].format(index)
                    writer.write(
                        {
                            "__key__": key,
                            "png": Image.fromarray(pixels),
                            field: label if field == "cls" else {"label": label, "width": 8},
                            "extra.pyd": {"pickled": True},
                        }
                    )
            shards = sorted(map(str, place.glob(f"pets-{part}-*")))
            for sample in webdataset.WebDataset(shards, shardshuffle=False).decode(only=[field]):
                label = sample["cls"] if field == "cls" else sample["json"]["label"]
                expected.append(line(part, label, sample["png"]))
        assert len(expected) == 5 + 40 + 9
        assert listed(place) == expected, ending


def check_parquet_splits(folder):
    (folder / "data").mkdir()
    expected = ["class 0", "class 1", "class 2"]
    for part, name, labels in (
        ("train", "train-00000-of-00002", [2, -1, 0]),
        ("train", "train-00001-of-00002", [1]),
        ("val", "validation-00000-of-00001", [1, 0]),
        ("test", "test-00000-of-00001", [-1, -1]),
    ):
        images = [{"bytes": b"\xff\xd8\xff" + RANDOM.bytes(20), "path": "a.jpg"} for _ in labels]
        table = pa.table({"image": images, "label": labels})
        pq.write_table(table, folder / f"data/{name}.parquet")
        rows = zip(labels, images, strict=True)
        expected += [line(part, label, image["bytes"]) for label, image in rows if label >= 0]
    assert listed(folder) == expected


def check_zip(folder):
    """With over 65,535 members, zipfile writes zip64's directory."""
    with zipfile.ZipFile(folder / "pets.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        for index in RANDOM.permutation(60):
            name = f"pets/{('cat', 'Dog', '猫')[index % 3]}/{('', 'a/')[index % 2]}{index}.jpg"
            archive.writestr(name, RANDOM.bytes(50) * 9)
        archive.extractall(folder)
        for index in range(66_000):
            archive.writestr(f"__MACOSX/pets/._{index}.jpg", b"", zipfile.ZIP_STORED)
    unpacked = ImageFolder(folder / "pets")
    classes = [f"class {name}" for name in unpacked.classes]
    assert listed(folder / "pets.zip") == classes + lines_of_folder("train", unpacked)


def write_imagenet(folder, compressed):
    ids = [f"n{number:08}" for number in RANDOM.permutation(300) * 1000]
    fields = ("ILSVRC2012_ID", "WNID", "words", "gloss", "num_children", "children", "height")
    synsets = np.zeros((len(ids) + 1, 1), [(field, object) for field in fields])
    for index, wnid in enumerate(ids):
        number = (float, np.uint16, int)[index % 3](index + 1)
        synsets[index, 0] = (number, wnid, f"kind {index}, é", "", 0.0, np.zeros((0, 0)), 0)
    synsets[-1, 0] = (1001.0, "n99999999", "entity", "all", 2.0, np.array([1.0, 2.0]), 9)
    meta = io.BytesIO()
    scipy.io.savemat(meta, {"costs": np.eye(3), "synsets": synsets}, do_compression=compressed)
    truth = "".join(f"{n % len(ids) + 1}\n" for n in RANDOM.permutation(600))
    data = "ILSVRC2012_devkit_t12/data/"
    devkit = [
        (data + "meta.mat", meta.getvalue()),
        (data + "ILSVRC2012_validation_ground_truth.txt", truth.encode()),
    ]
    train = [
        (f"{wnid}.tar", tar_of([(f"{wnid}_{n}.JPEG", RANDOM.bytes(20)) for n in (9, 10)]))
        for wnid in ids
    ]
    val = [(f"ILSVRC2012_val_{n + 1:08}.JPEG", RANDOM.bytes(20)) for n in RANDOM.permutation(600)]
    (folder / "ILSVRC2012_devkit_t12.tar.gz").write_bytes(tar_of(devkit, "w:gz"))
    (folder / "ILSVRC2012_img_train.tar").write_bytes(tar_of(train))
    (folder / "ILSVRC2012_img_val.tar").write_bytes(tar_of(val))


def check_imagenet(folder):
    # torchvision accepts only the originals' checksums.
    sys.modules[ImageNet.__module__].check_integrity = lambda path, md5=None: Path(path).is_file()
    for compressed in (False, True):
        place = folder / f"imagenet-{compressed}"
        place.mkdir()
        write_imagenet(place, compressed)
        ours = listed(place)
        train, val = ImageNet(place, "train"), ImageNet(place, "val")
        assert ours[:900] == [f"class {wnid}" for wnid in train.wnids] + lines_of_folder(
            "train", train
        )
        # It moves the validation images into class folders, so their order differs.
        assert sorted(ours[900:]) == sorted(lines_of_folder("val", val))


for check in (check_webdataset, check_parquet_splits, check_zip, check_imagenet):
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["MILLRACE_CACHE"] = f"{scratch}/.cache"
        check(Path(scratch))
    print(check.__name__, "passed")
