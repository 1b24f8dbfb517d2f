"""parquet_peer_test.py LIST_IMAGE_DATA MILLRACE: files of pyarrow, pandas and `datasets`."""

import datetime
import decimal
import io
import json
import os
import subprocess
import sys
import tempfile
import zlib
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image

import datasets

RANDOM = np.random.default_rng(0)
NAMES = ["red fox", "cat", "猫"]
ROWS = 60
LABELS = [row * 7 % 3 for row in range(ROWS)]
WRITERS = [
    {},
    {"compression": "none", "use_dictionary": False, "data_page_size": 1, "write_batch_size": 7},
    {"compression": "none", "use_dictionary": False, "data_page_version": "2.0"},
    {"compression": "zstd", "data_page_version": "2.0", "write_page_checksum": True},
    {"compression": "gzip", "version": "1.0", "write_statistics": False},
    {"compression": "brotli", "row_group_size": 7, "use_deprecated_int96_timestamps": True},
    {"compression": "lz4", "dictionary_pagesize_limit": 500, "write_batch_size": 5},
]


def output_of(*command):
    result = subprocess.run(list(map(str, command)), capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stderr
    return result.stdout


def encoded_image(row):
    file = io.BytesIO()
    pixels = RANDOM.integers(0, 256, (20 + row % 5, 24, 3), np.uint8)
    Image.fromarray(pixels).save(file, "PNG" if row % 2 else "JPEG")
    return file.getvalue()


IMAGES = [encoded_image(row) for row in range(ROWS)]


def check_listing(path, names, **parts):
    lines = [f"class {name}" for name in names]
    for part, samples in parts.items():
        lines += [f"{part} {label} 0x0x0 {zlib.crc32(image)}" for image, label in samples]
    assert output_of(sys.argv[1], path).splitlines() == lines, path


def hub_data(labels):
    features = datasets.Features(image=datasets.Image(), label=datasets.ClassLabel(names=NAMES))
    images = [{"bytes": image, "path": None} for image in IMAGES]
    return datasets.Dataset.from_dict({"image": images, "label": labels}, features)


def check_hub_folder(folder):
    (folder / "data").mkdir()
    for index in range(3):
        part = hub_data(LABELS).shard(3, index)
        part.to_parquet(folder / f"data/train-{index:05}-of-00003.parquet", batch_size=8)
    hub_data(LABELS[::-1]).to_parquet(folder / "data/validation-00000-of-00001.parquet")
    hub_data([-1] * ROWS).to_parquet(folder / "data/test-00000-of-00001.parquet")
    train, val = zip(IMAGES, LABELS, strict=True), zip(IMAGES, LABELS[::-1], strict=True)
    check_listing(folder, NAMES, train=train, val=val)
    # Today's writer's files are read in place.
    assert not list(Path(os.environ["MILLRACE_CACHE"]).glob("blocks/*/*"))


def check_image_folder(folder):
    for row, (image, label) in enumerate(zip(IMAGES, LABELS, strict=True)):
        file = folder / f"pets/{NAMES[label]}/{row}.{'png' if row % 2 else 'jpg'}"
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(image)
    data = datasets.load_dataset(
        "imagefolder", data_dir=str(folder / "pets"), split="train", cache_dir=str(folder / "hub")
    )
    data.to_parquet(folder / "pets.parquet")
    rows = data.cast_column("image", datasets.Image(decode=False))
    samples = [(Path(row["image"]["path"]).read_bytes(), row["label"]) for row in rows]
    check_listing(folder / "pets.parquet", data.features["label"].names, train=samples)


def check_image_encodings(folder):
    names = [NAMES[label] for label in LABELS]
    samples = [
        (image, sorted(NAMES).index(name)) for image, name in zip(IMAGES, names, strict=True)
    ]
    table = pa.table({"jpg": IMAGES, "category": pa.array(names).dictionary_encode()})
    deltas = [
        {"compression": "none", "use_dictionary": False, "column_encoding": {"jpg": encoding}}
        for encoding in ("DELTA_BYTE_ARRAY", "DELTA_LENGTH_BYTE_ARRAY")
    ]
    for index, writer in enumerate(WRITERS + deltas):
        pq.write_table(table, folder / f"{index}.parquet", **writer)
        check_listing(folder / f"{index}.parquet", sorted(NAMES), train=samples)


def frame_of_all_types():
    def numbers(limit):
        return RANDOM.integers(0, limit, ROWS)

    moments = pd.Timestamp("1969-06-01") + pd.to_timedelta(numbers(10**11), "ms")
    frame = pd.DataFrame(
        {
            "small": (numbers(200) - 100).astype(np.int8),
            "large": numbers(2**62).astype(np.uint64) * np.uint64(4),
            "nullable": pd.array(numbers(9), "Int32"),
            "single": RANDOM.normal(size=ROWS).astype(np.float32),
            "tiny": RANDOM.normal(size=ROWS) * 1e-9,
            "money": [decimal.Decimal(int(cents) - 900).scaleb(-3) for cents in numbers(10**5)],
            "flag": numbers(2) == 1,
            "town": RANDOM.choice(["Köln", 'a, "b"', "two\nlines", None], ROWS),
            "grade": pd.Categorical(RANDOM.choice(["low", "mid", "high"], ROWS)),
            "zip": RANDOM.choice([10001, 94110, np.nan], ROWS),
            "day": [datetime.date.fromordinal(730_000 + int(days)) for days in numbers(9000)],
            "clock": [datetime.time(*divmod(int(minute), 60)) for minute in numbers(1440)],
            "moment": moments,
            "zoned": moments[::-1].tz_localize("UTC").tz_convert("Asia/Tokyo"),
            "wait": pd.to_timedelta(numbers(10**6) - 10**5, "s"),
            "y": RANDOM.normal(size=ROWS),
        }
    )
    for row, name in enumerate(["nullable", "single", "money", "day", "moment", "wait", "y"]):
        frame.loc[3 * row, name] = None
    return frame


def check_same_run(csv, parquet):
    def millrace(*arguments):
        return json.loads(output_of(sys.argv[2], *arguments, "--json"))

    results = []
    for data in (csv, parquet):
        run = Path(tempfile.mkdtemp(dir=csv.parent)) / "run"
        output_of(sys.argv[2], "train", "regression", "-d", data, "--devices", "cpu", "--out", run)
        seen = millrace("inspect", "regression", "-d", data)
        results.append([seen["features"], seen["target"], (run / "steps.jsonl").read_text()])
        for other in (csv, parquet):
            saved = ("regression", "--devices", "cpu", "--from", run)
            results[-1].append(millrace("eval", *saved, "-d", other)["loss"])
            results[-1].append([row["value"] for row in millrace("predict", *saved, other)])
    assert results[0] == results[1], (parquet, results)
    assert results[0][3:5] == results[0][5:], parquet
    return results[0][0]


def check_table_types(folder):
    frame = frame_of_all_types()
    frame.to_csv(folder / "table.csv")
    for index, writer in enumerate(WRITERS):
        frame.to_parquet(folder / f"{index}.parquet", **writer)
        features = check_same_run(folder / "table.csv", folder / f"{index}.parquet")
        assert features == list(frame.columns[:-1]), features


def check_indexes(folder):
    frame = frame_of_all_types()[["grade", "day", "tiny", "y"]]
    by_year = frame.set_axis(pd.RangeIndex(1900, 2020, 2, name="year"))
    for indexed in (frame.sample(50, random_state=0), frame.set_index(["grade", "day"]), by_year):
        indexed.to_csv(folder / "table.csv")
        indexed.to_parquet(folder / "table.parquet")
        check_same_run(folder / "table.csv", folder / "table.parquet")
    frame.sort_values("grade", kind="stable").to_csv(folder / "table.csv")
    frame.to_parquet(folder / "parts", partition_cols=["grade"])
    check_same_run(folder / "table.csv", folder / "parts")


datasets.disable_progress_bars()
for check in (
    check_hub_folder,
    check_image_folder,
    check_image_encodings,
    check_table_types,
    check_indexes,
):
    with tempfile.TemporaryDirectory() as scratch, tempfile.TemporaryDirectory() as cache:
        os.environ["MILLRACE_CACHE"] = cache
        check(Path(scratch))
