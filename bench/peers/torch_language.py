"""Training steps or greedy generation of a model in Transformers, set up for speed. Prints JSON."""

import argparse
import json
import os
import time
from collections.abc import Callable
from typing import Any

import torch
import torch_linear
import torch_ranks
import transformers


def seconds_of(work: Callable[[], object], device: Any) -> float:
    def now() -> float:
        if device.type == "cuda":
            torch.cuda.synchronize(device)
        return time.perf_counter()

    began = now()
    work()
    return now() - began


def training_rate(model: Any, given: argparse.Namespace) -> float:
    """The ids are random and ready on the device, so no time goes to the input."""
    model.train()
    optimizer = torch.optim.AdamW(model.parameters(), 1e-4, (0.9, 0.98), 1e-9, fused=True)
    shared = torch_ranks.wrap(model)
    forward = torch.compile(shared, dynamic=False) if given.compile else shared
    shape = (given.batch_size // torch_ranks.SIZE, model.config.max_position_embeddings)
    ids = torch.randint(model.config.vocab_size, shape, device=model.device)

    def train(steps: int) -> None:
        for _ in range(steps):
            optimizer.zero_grad()
            with torch.autocast("cuda", torch.bfloat16, enabled=model.device.type == "cuda"):
                loss = forward(ids, labels=ids, use_cache=False).loss
            loss.backward()
            optimizer.step()

    train(given.warm_up)
    tokens = given.steps * ids.numel() * torch_ranks.SIZE
    return float(tokens / seconds_of(lambda: train(given.steps), model.device))


def generation_rate(model: Any, given: argparse.Namespace) -> float:
    if model.device.type == "cuda":
        model.to(torch.bfloat16)
    tokenizer = transformers.AutoTokenizer.from_pretrained(given.folder)
    prompt = tokenizer(given.prompt, return_tensors="pt").to(model.device)

    def generate(tokens: int) -> None:
        with torch.inference_mode():
            model.generate(**prompt, do_sample=False, min_new_tokens=tokens, max_new_tokens=tokens)

    generate(4)
    return float(given.new_tokens / seconds_of(lambda: generate(given.new_tokens), model.device))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("task", choices=["train", "generate", "probe"])
    parser.add_argument("folder")
    parser.add_argument("--device", required=True)
    parser.add_argument("--prompt", required=True)
    for count in ["--batch-size", "--steps", "--warm-up", "--new-tokens"]:
        parser.add_argument(count, type=int, required=True)
    parser.add_argument("--compile", action="store_true")
    parser.add_argument("--onednn", action="store_true", help="for linear layers")
    given = parser.parse_args()
    if given.onednn:
        torch_linear.use_onednn()
    if given.task == "probe":
        print(json.dumps({"has_cuda": torch.cuda.is_available()}))
        return
    device = torch_ranks.join(given.device)
    torch.set_num_threads(len(os.sched_getaffinity(0)))
    torch.set_flush_denormal(True)
    torch.manual_seed(0)

    model = transformers.AutoModelForCausalLM.from_pretrained(
        given.folder, attn_implementation="sdpa"
    )
    measure = training_rate if given.task == "train" else generation_rate
    rate = measure(model.to(device), given)
    torch_ranks.finish({"rate": rate, "version": transformers.__version__})


if __name__ == "__main__":
    main()
