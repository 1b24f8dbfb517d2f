"""Fine-tunes timm's ResNet-18 on 200 real images with no option, and scores 500 others."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image

PROGRAM = sys.argv[1]
WEIGHTS = "hf:timm/resnet18.a1_in1k"
SKIP = 4


def millrace(*words):
    return subprocess.run(
        [PROGRAM, *map(str, words), "--devices", "cpu", "--json"],
        env={**os.environ, "MILLRACE_OFFLINE": "1"},
        capture_output=True,
        text=True,
        check=False,
    )


def accuracy(train, val, out):
    trained = millrace("train", "imagenet", "--data", train, "--init", WEIGHTS, "--out", out)
    assert trained.returncode == 0, trained.stderr
    assert json.loads(trained.stdout)["dataset"]["splits"] == {"train": 180, "val": 20}
    scores = json.loads(millrace("eval", "imagenet", "--from", out, "--data", val).stdout)
    assert scores["samples"] == 500
    print(train.name, scores["accuracy"])
    return scores["accuracy"]


def write_cifar(batch, each, folder):
    records = np.fromfile(batch, np.uint8).reshape(-1, 3073)
    for label in range(10):
        (folder / f"c{label}").mkdir(parents=True)
        for i, record in enumerate(records[records[:, 0] == label][:each]):
            pixels = record[1:].reshape(3, 32, 32).transpose(1, 2, 0)
            Image.fromarray(pixels).save(folder / f"c{label}" / f"{i}.png")
    return folder


def main(scratch):
    data = Path(os.environ.get("MILLRACE_TEST_DATA", scratch))
    photos = data / "imagenette-subset"
    batches = data / "cifar10-subset" / "cifar-10-batches-bin"
    if not photos.is_dir() or not batches.is_dir():
        print("skipped: MILLRACE_TEST_DATA lacks imagenette-subset or cifar10-subset")
        return SKIP
    if millrace("inspect", "imagenet", "--data", photos, "--init", WEIGHTS).returncode != 0:
        print(f"skipped: {WEIGHTS} is not in the cache")
        return SKIP

    for folder in (photos / "train").iterdir():
        (scratch / "photos" / folder.name).mkdir(parents=True)
        for file in sorted(folder.iterdir())[:20]:
            shutil.copy(file, scratch / "photos" / folder.name)
    assert accuracy(scratch / "photos", photos / "val", scratch / "a") >= 0.93

    train = write_cifar(batches / "data_batch_1.bin", 20, scratch / "cifar")
    val = write_cifar(batches / "test_batch.bin", 50, scratch / "cifar_val")
    # Logistic regression on timm's features of these 200 images scores 0.756.
    assert accuracy(train, val, scratch / "b") >= 0.756 - 0.03
    return 0


with tempfile.TemporaryDirectory() as name:
    sys.exit(main(Path(name)))
