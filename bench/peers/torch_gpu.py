"""Training steps of an app's model in PyTorch, on random data that is ready on the device."""

import argparse
import time
from typing import Any

import torch
import torch_ranks
from torch import nn


def classifier(given: argparse.Namespace) -> tuple[Any, Any, Any]:
    """The model, a share's inputs, and their targets."""
    rows = given.batch_per_device
    if given.app == "regression":
        return nn.Linear(10, 1), torch.randn(rows, 10), torch.randn(rows, 1)
    if given.app == "mnist":
        layers = [nn.Linear(784, 64), nn.ReLU(), nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 10)]
        return nn.Sequential(*layers), torch.randn(rows, 784), torch.randint(10, (rows,))
    from torchvision import models

    if given.app == "vit":
        from torch_vit import Vit

        model = Vit(given.model, given.size, given.classes)
    else:
        model = models.get_model(given.model, num_classes=given.classes)
    if given.app == "cifar":
        model.conv1 = nn.Conv2d(3, 64, 3, padding=1, bias=False)
    images = torch.randn(rows, 3, given.size, given.size).to(memory_format=torch.channels_last)
    return model.to(memory_format=torch.channels_last), images, torch.randint(10, (rows,))


def language_model(given: argparse.Namespace) -> tuple[Any, Any, Any]:
    import transformers

    layers, heads, width = {"nano": (4, 4, 128), "small": (12, 12, 768)}[given.model]
    sizes = {"n_layer": layers, "n_head": heads, "n_embd": width, "n_positions": given.size}
    dropout = dict.fromkeys(["resid_pdrop", "embd_pdrop", "attn_pdrop"], given.dropout)
    # Padded as Millrace's is: an odd width keeps the largest products off the fastest kernels.
    multiple = 64 if given.classes > 1024 else 8
    padded = -(-given.classes // multiple) * multiple
    ids = torch.randint(given.classes, (given.batch_per_device, given.size))
    if given.app == "llama":
        key_heads, mlp_width = {"nano": (1, 352), "small": (4, 2048)}[given.model]
        llama = transformers.LlamaConfig(
            vocab_size=padded,
            num_hidden_layers=layers,
            num_attention_heads=heads,
            num_key_value_heads=key_heads,
            hidden_size=width,
            intermediate_size=mlp_width,
            tie_word_embeddings=True,
        )
        return transformers.LlamaForCausalLM(llama), ids, ids
    config = transformers.GPT2Config(
        vocab_size=padded,
        activation_function="gelu_pytorch_tanh",  # GPT-2's GELU, as one kernel
        **sizes,
        **dropout,
    )
    return transformers.GPT2LMHeadModel(config), ids, ids


def precision_on(device: Any, given: str) -> str:
    """As Millrace chooses. Before Ampere, PyTorch only emulates bf16."""
    if given != "auto":
        return given
    if device.type != "cuda":
        return "fp32"
    return "bf16" if torch.cuda.get_device_capability(device) >= (8, 0) else "fp16"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("app")
    for name in ["--device", "--model", "--precision"]:
        parser.add_argument(name, required=True)
    for name in ["--batch-per-device", "--size", "--classes"]:
        parser.add_argument(name, type=int, required=True)
    for name in ["--dropout", "--seconds"]:
        parser.add_argument(name, type=float, required=True)
    parser.add_argument("--compile", action="store_true")
    given = parser.parse_args()
    device = torch.device(torch_ranks.join(given.device))
    torch.backends.cudnn.benchmark = True
    precision = precision_on(device, given.precision)
    torch.backends.cudnn.allow_tf32 = precision != "fp32"
    half = {"bf16": torch.bfloat16, "fp16": torch.float16}.get(precision)
    scaler = torch.amp.GradScaler(device.type, enabled=precision == "fp16")

    is_text = given.app in ("gpt2", "llama")
    is_small = given.app in ("regression", "mnist", "cifar")
    model, inputs, targets = (
        part.to(device) for part in (language_model if is_text else classifier)(given)
    )
    kind = torch.optim.SGD if given.app in ("regression", "imagenet") else torch.optim.AdamW
    momentum = {"momentum": 0.9} if given.app == "imagenet" else {}
    optimizer = kind(model.parameters(), 1e-4, fused=True, **momentum)
    shared = torch_ranks.wrap(model)
    loss = nn.functional.mse_loss if given.app == "regression" else nn.functional.cross_entropy

    def loss_of() -> Any:
        with torch.autocast(device.type, half, enabled=half is not None):
            if is_text:
                return shared(inputs, labels=targets, use_cache=False).loss
            return loss(shared(inputs), targets)

    mode = "reduce-overhead" if is_small else None
    forward = torch.compile(loss_of, dynamic=False, mode=mode) if given.compile else loss_of

    def seconds_for(steps: int) -> float:
        began = time.perf_counter()
        for _ in range(steps):
            optimizer.zero_grad()
            scaler.scale(forward()).backward()
            scaler.step(optimizer)
            scaler.update()
        if device.type == "cuda":
            torch.cuda.synchronize()
        return time.perf_counter() - began

    seconds_for(3)
    count = torch.tensor(1 + int(3 * given.seconds / seconds_for(3)), device=device)
    if torch_ranks.SIZE > 1:
        torch.distributed.broadcast(count, 0)
    steps = int(count)
    done = steps * (inputs.numel() if is_text else len(inputs)) * torch_ranks.SIZE
    rate = done / seconds_for(steps)
    torch_ranks.finish({"rate": rate, "precision": precision, "version": torch.__version__})


if __name__ == "__main__":
    main()
