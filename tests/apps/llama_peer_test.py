"""Llamas compute and write as in Transformers: its own tiny ones, ours, and SmolLM2."""

import json
import math
import subprocess
import sys
import tempfile
from pathlib import Path

import torch
from transformers import AutoTokenizer, LlamaConfig, LlamaForCausalLM, PreTrainedTokenizerFast

SKIPPED = 4
MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
PROGRAM, DRIVER = sys.argv[1:]
NEW_TOKENS = 50
TEXTS = [
    "In 1984, pi was 3.14159; we've DON'T 007x",
    "naïve e\u0301 学而时习之。 👨\u200d👩\u200d👧 Ελληνικά \x04",
    "  def f(x):\n\n\treturn x   \r\n \u00a0\u3000",
    "<|im_start|>user\nhi<|im_end|> <|endoftext|><repo_name><|im",
]
# Transformers 5 builds a GPT2Tokenizer without the digit split of its tokenizer.json, with which
# the model was trained. These are the cases where that shows.
DIGIT_TEXTS = ["a  12\n\n3", "x² ½ ١٢٣"]


def millrace(*arguments):
    return subprocess.check_output([PROGRAM, *map(str, arguments)])


def generated(source, prompt, *options):
    options = ["--prompt", prompt, "--devices", "cpu", "--json", *options]
    return json.loads(millrace("generate", "--from", source, *options))


def load(folder):
    model, found = LlamaForCausalLM.from_pretrained(
        folder, dtype=torch.float32, output_loading_info=True
    )
    assert not any(found.values()), found
    return model.eval()


def check_logits(folder, model, ids):
    text = " ".join(map(str, ids)).encode()
    output = subprocess.check_output([DRIVER, "run", folder], input=text)
    values = torch.frombuffer(bytearray(output), dtype=torch.float32)
    given = torch.tensor([ids])
    difference = (values[:-NEW_TOKENS] - model(given).logits.flatten()).abs().max().item()
    print(f"{Path(folder).name}: the logits differ by at most {difference:.1e}")
    assert difference < 1e-3
    options = {"do_sample": False, "eos_token_id": None, "attention_mask": torch.ones_like(given)}
    greedy = model.generate(given, max_new_tokens=NEW_TOKENS, **options)
    assert values[-NEW_TOKENS:].long().tolist() == greedy[0, len(ids) :].tolist()


def check_loss(source, model, tokenizer, file, context):
    ids = torch.tensor(tokenizer.encode(file.read_text("utf-8")))
    windows = zip(ids[:-1].split(context), ids[1:].split(context), strict=True)
    loss = torch.nn.functional.cross_entropy
    total = sum(loss(model(x[None]).logits[0], y, reduction="sum").item() for x, y in windows)
    options = ["--data", file, "--split", "all", "--devices", "cpu", "--json"]
    ours = json.loads(millrace("eval", "llama", "--from", source, *options))
    assert math.isclose(ours["loss"], total / (len(ids) - 1), rel_tol=1e-5), ours


def check_theirs(scratch):
    """In bf16 and in shards, with each kind of rotary positions."""
    llama3 = {"low_freq_factor": 1.0, "high_freq_factor": 4.0, "rope_theta": 500.0}
    for name, rope in {
        "default": {"rope_theta": 1e5},
        "linear": {"factor": 4.0},
        "llama3": {"factor": 8.0, "original_max_position_embeddings": 64, **llama3},
    }.items():
        config = LlamaConfig(
            vocab_size=1027,
            hidden_size=36,
            intermediate_size=50,
            num_hidden_layers=2,
            num_attention_heads=6,
            num_key_value_heads=2,
            head_dim=10,
            max_position_embeddings=131_072,
            initializer_range=0.3,
            tie_word_embeddings=name == "linear",
            rope_parameters={"rope_type": name, **rope},
        )
        theirs, ours = scratch / name, scratch / f"{name}-copy"
        LlamaForCausalLM(config).bfloat16().save_pretrained(theirs, max_shard_size="80KB")
        subprocess.check_call([DRIVER, "copy", theirs, ours])
        ids = torch.randint(config.vocab_size, (90,)).tolist()
        check_logits(theirs, load(ours), ids)
        check_logits(ours, load(theirs), ids)


def check_trained(scratch, name, context, *options):
    file, run, folder = scratch / "text.txt", scratch / f"{name}-run", scratch / name
    limits = ["--context", context, "--max-steps", 3, "--devices", "cpu", "--no-eval"]
    millrace("train", "llama", "--data", file, *limits, *options, "--out", run)
    millrace("export", "--from", run, "--to", folder)
    model, tokenizer = load(folder), AutoTokenizer.from_pretrained(folder)
    check_loss(run, model, tokenizer, file, context)
    check_logits(folder, model, tokenizer.encode(TEXTS[0]))
    return model, tokenizer


def check_answer(source, model, tokenizer, *turns):
    messages = [{"role": role, "content": content} for role, content in turns]
    given = tokenizer.apply_chat_template(messages, add_generation_prompt=True, return_tensors="pt")
    ids = model.generate(**given, max_new_tokens=NEW_TOKENS)[0].tolist()
    system = ["--system", turns[0][1]] if len(turns) > 1 else []
    ours = generated(source, turns[-1][1], "--max-tokens", NEW_TOKENS, *system)
    print(ours["text"])
    assert ours["prompt_ids"] + ours["ids"] == ids, (ours, ids)
    assert ours["text"] == tokenizer.decode(ours["ids"], skip_special_tokens=True)


def check_published(scratch, folder):
    source, model = f"hf:{MODEL}", load(folder)
    tokenizer = AutoTokenizer.from_pretrained(folder)
    by_its_file = PreTrainedTokenizerFast.from_pretrained(folder)
    for reference, texts in [(tokenizer, TEXTS), (by_its_file, TEXTS + DIGIT_TEXTS)]:
        ours = generated(source, "|".join(texts), "--chat", "no", "--max-tokens", 0)
        assert ours["prompt_ids"] == reference.encode("|".join(texts))
    check_logits(folder, model, tokenizer.encode(" ".join([*TEXTS, "The mill wheel turns, and"])))
    check_answer(source, model, tokenizer, ("user", "How does a water mill work?"))
    check_answer(source, model, tokenizer, ("system", "Be brief."), ("user", "What is 2 + 2?"))

    model, tokenizer = check_trained(scratch, "tuned", 64, "--init", source, "--batch-size", 1)
    assert all(tokenizer.encode(text) == by_its_file.encode(text) for text in TEXTS + DIGIT_TEXTS)
    check_answer(scratch / "tuned", model, tokenizer, ("user", "What is the capital of France?"))


def main(scratch):
    torch.manual_seed(0)
    check_theirs(scratch)
    (scratch / "text.txt").write_text(f"{TEXTS[0]} {TEXTS[1]}\n" * 12, "utf-8")
    sizes = ["--layers", 2, "--width", 32, "--key-heads", 2, "--batch-size", 2, "--lr", 0.05]
    for tied in ["yes", "no"]:
        check_trained(scratch, f"tied-{tied}", 96, *sizes, "--tie-embeddings", tied)

    found = subprocess.run([DRIVER, "locate", MODEL], capture_output=True, text=True, check=False)
    if found.returncode != 0:
        print(f"skipped: {found.stderr}")
        sys.exit(SKIPPED)
    # This also brings the tokenizer's files into that folder.
    generated(f"hf:{MODEL}", "a", "--max-tokens", 0)
    check_published(scratch, found.stdout)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary, torch.no_grad():
        main(Path(temporary))
