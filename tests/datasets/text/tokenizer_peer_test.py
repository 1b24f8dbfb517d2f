"""Hugging Face gives the same ids, with GPT-2's own files and with the ones that Millrace saves."""

import json
import os
import random
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from tokenizers import processors
from transformers import AutoTokenizer

SKIPPED = 4
MODEL = "openai-community/gpt2"
PARTS = [
    *[
        "don't",
        "I'LL",
        "we've",
        "'",
        "'s",
        "\u2019s",
        "the",
        "123456",
        "3.14",
        "\u00bd",
        "e\u0301",
        "...",
    ],
    *[
        " ",
        " ",
        "  ",
        " " * 9,
        "\n",
        "\n\n",
        "\t",
        "\x0b",
        "\x1c",
        "\x85",
        "\xa0",
        "\u180e",
        "\u3000",
    ],
    *[
        "😀",
        "👨\u200d👩\u200d👧",
        "🇫🇷",
        "学而",
        "。",
        "\\",
        '"',
        "<|endoftext|>",
        "<|sep|>",
        "<|",
        "|>",
    ],
]


def hard_texts():
    choices = random.Random(1).choices(PARTS, k=150_000)
    yield "mixed", "".join(choices)
    yield "long words", "a" * 100_000 + " " * 100_000 + "学" * 30_000 + "!" * 100_001
    # Unicode's later planes, but for these, hold no letter, digit or space.
    codes = [*range(0xD800), *range(0xE000, 0x33500), *range(0xE0000, 0xE0200), 0x10FFFF]
    # `'s` is one token after a letter, a digit or white space, and two after anything else.
    yield "all characters", "a plain start " * 40 + "".join(f"{chr(c)}'s" for c in codes if c != 13)


def millrace_ids(program, *arguments):
    done = subprocess.run([program, *arguments], stdout=subprocess.PIPE, check=True)
    return [int(line) for line in done.stdout.split()]


def compare(name, ours, theirs):
    print(f"{name}: {len(ours)} tokens")
    if ours != theirs:
        at = next((i for i, (a, b) in enumerate(zip(ours, theirs, strict=False)) if a != b), -1)
        sys.exit(f"they differ at {at}: {ours[at : at + 8]} and {theirs[at : at + 8]}")


def find_gpt2():
    base = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "millrace"
    cached = Path(os.environ.get("MILLRACE_CACHE") or base) / "hub" / MODEL
    if (cached / "tokenizer.json").exists() and (cached / "config.json").exists():
        return str(cached), str(cached)
    if os.environ.get("MILLRACE_OFFLINE", "") not in ("", "0", "false"):
        print(f"skipped: needs {MODEL} in the cache, or the network")
        sys.exit(SKIPPED)
    return f"hf:{MODEL}", MODEL


def load_saved(folder):
    (folder / "config.json").write_text(json.dumps({"model_type": "gpt2"}))
    return AutoTokenizer.from_pretrained(folder)


def folders_with_settings(plain, scratch):
    """Copies of `plain` with marks around a text, or with more special tokens."""
    end = ("<|endoftext|>", 50256)
    added = ("<s>", 50257)
    template = processors.TemplateProcessing(
        single="<s> <s> $A <|endoftext|>", special_tokens=[added, end]
    )
    for name, processor in {
        "template": template,
        "sequence": processors.Sequence([processors.ByteLevel(), template]),
        "roberta": processors.RobertaProcessing(end, added),
    }.items():
        tokenizer = AutoTokenizer.from_pretrained(plain)
        tokenizer.add_special_tokens({"bos_token": "<s>", "extra_special_tokens": ["<user>"]})
        tokenizer.add_tokens(["x<", "<user>y"])
        tokenizer.backend_tokenizer.post_processor = processor
        tokenizer.save_pretrained(scratch / name)
        yield scratch / name

    roles = {
        "mask_token": "<mask>",
        "pad_token": "<pad>",
        "sep_token": "<|sep|>",
        "bos_token": "<s>",
    }
    extra = {"additional_special_tokens": ["<user>", "<bot>"]}
    pair = ["vocab.json", "merges.txt"]
    for name, (kept, files) in {
        "flags": (
            pair,
            {"tokenizer_config": {"add_bos_token": True, "add_eos_token": True, **roles}},
        ),
        "extra": (
            ["tokenizer.json"],
            {"tokenizer_config": {"image_token": "<img>", **roles, **extra}},
        ),
        "map": (
            pair,
            {"tokenizer_config": {"pad_token": "<bot>"}, "special_tokens_map": roles | extra},
        ),
        "added": (["tokenizer.json"], {"added_tokens": {"<bot>": 50257, "x<": 50258}}),
    }.items():
        (scratch / name).mkdir()
        for file in kept:
            shutil.copy(plain / file, scratch / name)
        for file, content in files.items():
            (scratch / name / f"{file}.json").write_text(json.dumps(content))
        yield scratch / name


def check_settings(program, plain, scratch):
    text = "x<|endoftext|> x<y <s>a<user>y<bot> <pad><mask><|sep|><img> the end"
    file = scratch / "settings.txt"
    file.write_text(text)
    for folder in folders_with_settings(plain, scratch):
        theirs = load_saved(folder)
        ours = millrace_ids(program, file, folder, folder / "saved")
        compare(folder.name, ours, theirs.encode(text))
        saved = load_saved(folder / "saved")
        compare(f"{folder.name}, saved", ours, saved.encode(text))
        assert set(saved.all_special_ids) == set(theirs.all_special_ids)
        assert saved.special_tokens_map.items() >= theirs.special_tokens_map.items()


def main(program, scratch):
    source, name = find_gpt2()
    gpt2 = AutoTokenizer.from_pretrained(name)
    os.environ["MILLRACE_CACHE"] = str(scratch / "cache")
    files = sorted((Path(os.environ.get("MILLRACE_TEST_DATA", "none")) / "text").glob("*.txt"))
    if not files:
        print("without text under MILLRACE_TEST_DATA, only made-up text is compared")
    for title, text in hard_texts():
        files.append(scratch / f"{title}.txt")
        files[-1].write_text(text, encoding="utf-8", newline="")
    for file in files:
        theirs = gpt2.encode(file.read_text(encoding="utf-8"))
        compare(file.name, millrace_ids(program, file, source), theirs)

    mixed = scratch / "mixed.txt"
    text = mixed.read_text(encoding="utf-8")
    for kind, tokenizer in [("bpe", source), ("char", "char")]:
        ours = millrace_ids(program, mixed, tokenizer, scratch / kind)
        saved = load_saved(scratch / kind)
        compare(f"saved {kind}", ours, saved.encode(text))
        assert saved.decode(ours) == text
        saved.save_pretrained(scratch / f"{kind} again")
        compare(
            f"{kind} saved by them", millrace_ids(program, mixed, scratch / f"{kind} again"), ours
        )
    assert [saved.pad_token_id, saved.unk_token_id, saved.bos_token_id, saved.eos_token_id] == [
        0,
        1,
        2,
        3,
    ]
    assert saved.encode("\u0416\u0416") == [1, 1]
    pair = millrace_ids(program, mixed, scratch / "bpe" / "vocab.json")
    compare("vocab.json and merges.txt", pair, gpt2.encode(text))
    check_settings(program, scratch / "bpe", scratch)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(sys.argv[1], Path(folder))
