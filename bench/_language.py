"""What the benchmarks of the language models share."""

import argparse
import re
import shutil
import statistics
import subprocess
import tempfile
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from _memory import peak_megabytes
from _training import WARM_UP
from _turns import (
    Result,
    argument_parser,
    at_least,
    data_folder,
    in_turns,
    keeping_freed_memory,
    millrace,
    output_of,
    peer,
    profile,
    show,
    text_of,
    times,
)

UNIT = "tokens/s"
PROMPT = "First Citizen"
# Dense bf16, the first name that matches.
PEAK_TFLOPS = {"H100 PCIe": 756, "H100 NVL": 835, "H200 NVL": 835, "H100": 989, "H200": 989}
PEAK_TFLOPS |= {"A100": 312}


@dataclass(frozen=True)
class Subject:
    app: str
    parameters: int  # of the model that a GPU runs
    target: float
    mark: str = ""
    cpu_options: tuple[object, ...] = ()
    gpu_options: tuple[object, ...] = ()
    compiles: bool = False  # whether torch.compile is tried unless --no-compile is given


@dataclass(frozen=True)
class Work:
    subject: Subject
    scratch: Path
    device: str
    batch_size: int
    steps: int
    new_tokens: int

    @property
    def is_on_gpu(self) -> bool:
        return self.device != "cpu"

    def training(self) -> list[str]:
        """Empties the run folder, so that the command starts anew."""
        shutil.rmtree(self.scratch / "run", ignore_errors=True)
        model, tokenizer = ("small", "bpe") if self.is_on_gpu else ("mini", "char")
        return millrace(
            *["train", self.subject.app, "--data", self.scratch / "text.txt"],
            *(self.subject.gpu_options if self.is_on_gpu else self.subject.cpu_options),
            *["--out", self.scratch / "run"],
            *["--model", model, "--tokenizer", tokenizer, "--dropout", 0, "--optimizer", "adamw"],
            *["--batch-size", self.batch_size, "--max-steps", WARM_UP + self.steps],
            *["--devices", self.device, "--save-every", "epoch", "--no-eval", "--json"],
        )

    def time_training(self) -> Result:
        return Result("Millrace", output_of(self.training())["tokens_per_second"], unit=UNIT)

    def time_generation(self) -> Result:
        command = millrace(
            *["generate", "--from", self.scratch / "model", "--prompt", PROMPT],
            *["--max-tokens", self.new_tokens, "--temperature", 0, "--devices", self.device],
            *["--precision", "bf16" if self.is_on_gpu else "fp32"],
        )
        said = subprocess.run(command, capture_output=True, text=True, check=False).stderr
        if not (found := re.search(r"Generated (\d+) tokens in ([\d.]+) s", said)):
            raise RuntimeError(f"generate failed: {said.strip()}")
        return Result("Millrace", int(found[1]) / float(found[2]), unit=UNIT)


@dataclass(frozen=True)
class PeerSetUp:
    keeps_freed: bool = False
    compiled: bool = False
    onednn: bool = False

    def __str__(self) -> str:
        mode = "compiled" if self.compiled else "eager"
        mode += ", linear layers on oneDNN" if self.onednn else ""
        return mode + (", freed memory kept" if self.keeps_freed else "")

    def command(self, work: Work, task: str) -> list[str]:
        command = peer(
            "torch_language.py",
            *[task, work.scratch / "model", "--device", work.device, "--prompt", PROMPT],
            *["--batch-size", work.batch_size, "--steps", work.steps, "--warm-up", WARM_UP],
            *["--new-tokens", work.new_tokens, *(["--compile"] if self.compiled else [])],
            *(["--onednn"] if self.onednn else []),
        )
        return keeping_freed_memory(command) if self.keeps_freed else command

    def time(self, work: Work, task: str) -> Result:
        answer = output_of(self.command(work, task))
        return Result(f"Hugging Face {answer['version']}, {self}", answer["rate"], unit=UNIT)


def first_device(text: Path) -> str:
    tiny = ["--model", "nano", "--context", 8, "--max-steps", 1]
    name = profile("gpt2", "--data", text, *tiny)["devices"][0]["name"]
    return str(name) if name.startswith("cuda") else "cpu"


def report_share_of_peak(subject: Subject, rate: float, peak_tflops: float | None) -> None:
    if peak_tflops is None and shutil.which("nvidia-smi"):
        name = text_of(["nvidia-smi", "--query-gpu=name", "--format=csv,noheader"]).splitlines()[0]
        peak_tflops = next((peak for kind, peak in PEAK_TFLOPS.items() if kind in name), None)
    # As llm.c counts them for `small`: 6 x parameters + 6 x layers x width x context.
    tflops = rate * (6 * subject.parameters + 6 * 12 * 768 * 1024) / 1e12
    share = "give --peak-tflops for the share of the peak"
    if peak_tflops:
        share = f"{tflops / peak_tflops:.1%} of the peak of {peak_tflops:g}"
    print(f"Millrace: {rate:,.0f} tokens/s, or {tflops:,.0f} TFLOP/s; {share}.")
    if subject.mark:
        print(f"The mark is {subject.mark}.")


def compare(work: Work, rounds: int, may_compile: bool) -> list[float]:
    """Returns Millrace's rates of training."""
    print("Hugging Face's set-ups, all with fused attention and fused AdamW:")
    set_ups = [PeerSetUp(), PeerSetUp(keeps_freed=True)]
    set_ups += [PeerSetUp(keeps_freed=True, compiled=True)] if may_compile else []
    short = replace(work, steps=(work.steps + 1) // 2)
    best = max(set_ups, key=lambda set_up: show(set_up.time(short, "train")).rate)
    if not may_compile:
        print("  torch.compile takes minutes to start, and is tried only with --compile")
    # GPT-2 has `Conv1D` in the place of linear layers. Compiling loses most of the patch's gain.
    may_patch = work.subject.app == "llama" and not work.is_on_gpu
    rivals = [best, replace(best, compiled=False, onednn=True)] if may_patch else [best]
    turns = [partial(work.time_training), *(partial(rival.time, work, "train") for rival in rivals)]
    ours, theirs, *patched = in_turns(turns, rounds)
    ratio = times(ours, theirs, "Hugging Face at its best")
    print(f"Training is {ratio}; the target is {work.subject.target}.")
    for rates in patched:
        print(f"It is {times(ours, rates, 'Hugging Face patched to use oneDNN')}.")

    eager = PeerSetUp(keeps_freed=True)
    writing = in_turns([work.time_generation, lambda: eager.time(work, "generate")], rounds)
    print(f"Generation is {times(writing[0], writing[1], 'Hugging Face')}; the target is 1.")

    if not work.is_on_gpu:
        one_step = replace(work, steps=1)
        megabytes = peak_megabytes(one_step.training())
        print(f"Peak memory in training: Millrace {megabytes:,.0f} MB, which is")
        for set_up in dict.fromkeys([best, PeerSetUp()]):
            other = peak_megabytes(set_up.command(one_step, "train"))
            print(f"  {megabytes / other:.2f} times Hugging Face's {other:,.0f} MB ({set_up})")
    return ours


def benchmark(subject: Subject, about: str | None) -> None:
    parser = argument_parser(about)
    parser.add_argument("--data", help="a text; else text/tinyshakespeare.txt in the test data")
    parser.add_argument("--device", help="cpu or cuda:N; by default the first GPU, else the CPU")
    parser.add_argument("--batch-size", type=at_least(1), help="8, or 32 on a GPU")
    parser.add_argument("--steps", type=at_least(1), help="timed in a run: 4, or 30 on a GPU")
    parser.add_argument("--new-tokens", type=at_least(1), default=200)
    parser.add_argument(
        "--compile",
        action=argparse.BooleanOptionalAction,
        default=subject.compiles,
        help="try torch.compile too",
    )
    parser.add_argument("--peak-tflops", type=float, help="known for A100, H100 and H200")
    given = parser.parse_args()
    text = Path(given.data or Path(data_folder(None, "text", "--data")) / "tinyshakespeare.txt")
    device = given.device or first_device(text)
    batch_size, steps = (8, 4) if device == "cpu" else (32, 30)

    with tempfile.TemporaryDirectory() as scratch:
        batch_size, steps = given.batch_size or batch_size, given.steps or steps
        work = Work(subject, Path(scratch), device, batch_size, steps, given.new_tokens)
        # Enough for whole batches in one epoch, at up to six bytes a token.
        needed = 6 * 1024 * batch_size * (WARM_UP + steps + 1)
        content = text.read_bytes()
        (work.scratch / "text.txt").write_bytes(content * (1 + needed // len(content)))
        text_of(replace(work, steps=0).training())
        text_of(millrace("export", "--from", work.scratch / "run", "--to", work.scratch / "model"))

        if work.is_on_gpu and not output_of(PeerSetUp().command(work, "probe"))["has_cuda"]:
            print("This PyTorch has no CUDA, so Millrace runs alone: training, then generation.")
            rates = in_turns([work.time_training], given.rounds)[0]
            in_turns([work.time_generation], given.rounds)
        else:
            rates = compare(work, given.rounds, given.compile)
    if work.is_on_gpu:
        report_share_of_peak(subject, statistics.median(rates), given.peak_tflops)
