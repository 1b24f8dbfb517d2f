"""Shards that pyarrow and `datasets` write give the ids of Hugging Face's tokenizer."""

import json
import os
import random
import sys
import tempfile
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
from tokenizer_peer_test import PARTS, compare, millrace_ids
from tokenizers import ByteLevelBPETokenizer

import datasets


def made_documents():
    draw = random.Random(2)
    documents = [
        "".join(draw.choices([*PARTS, "\r\n", "\ufeff", "\0"], k=draw.randrange(60)))
        for _ in range(3000)
    ]
    documents[7] = None
    documents[1500] = "a long one, " * 200_000
    return documents


def write_layouts(documents, folder):
    """Yields the path of each way to store `documents`."""
    table = pa.table({"id": [f"<urn:{i}>" for i in range(len(documents))], "text": documents})
    parts = [table.slice(0, 2100), table.slice(0, 0), table.slice(2100)]
    for name, options in {
        "fineweb/sample/10BT/000_{:05}.parquet": {"row_group_size": 1000},
        "nanochat/shard_{:05}.parquet": {
            "row_group_size": 1024,
            "compression": "zstd",
            "use_dictionary": False,
            "write_statistics": False,
        },
        "delta/{}.parquet": {
            "compression": "gzip",
            "data_page_version": "2.0",
            "use_dictionary": False,
            "column_encoding": "DELTA_BYTE_ARRAY",
        },
    }.items():
        (folder / name).parent.mkdir(parents=True)
        for i, part in enumerate(parts):
            pq.write_table(part, folder / name.format(i), **options)
        yield folder / name.split("/")[0]
    yield folder / "nanochat/shard_{00000..00002}.parquet"

    pq.write_table(pa.table({"text": pa.array(documents, pa.large_string())}), folder / "a.parquet")
    yield folder / "a.parquet"

    for ending, compression in {"gz": "gzip", "zst": "zstd"}.items():
        (folder / ending).mkdir()
        for i, part in enumerate(parts):
            with pa.output_stream(folder / ending / f"{i}.jsonl.{ending}", compression) as out:
                for row in part.to_pylist():
                    out.write(json.dumps(row, ensure_ascii=False).encode() + b"\n")
        yield folder / ending

    data = datasets.Dataset(table)
    for i in range(3):
        shard = data.shard(3, i, contiguous=True)
        shard.to_parquet(folder / f"hub/data/train-{i:05}-of-00003.parquet")
        shard.to_json(folder / f"json/train-{i:05}-of-00003.jsonl")
    (folder / "hub/README.md").write_text("About this set")
    yield folder / "hub"
    yield folder / "json"


def main(program, scratch):
    os.environ["MILLRACE_CACHE"] = str(scratch / "cache")
    datasets.disable_progress_bars()
    documents = made_documents()
    texts = [text for text in documents if text]
    tokenizer = ByteLevelBPETokenizer()
    tokenizer.train_from_iterator(texts, 600, special_tokens=["<|endoftext|>"], show_progress=False)
    tokenizer.save(str(scratch / "tokenizer.json"))
    end = tokenizer.token_to_id("<|endoftext|>")
    theirs = [i for encoded in tokenizer.encode_batch(texts) for i in [*encoded.ids, end]]
    for path in write_layouts(documents, scratch / "data"):
        compare(path.name, millrace_ids(program, path, scratch / "tokenizer.json"), theirs)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        main(sys.argv[1], Path(temporary))
