"""Times an image app's training, input included, and its peak memory, beside PyTorch's."""

import argparse
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

from _memory import peak_megabytes
from _turns import (
    Result,
    argument_parser,
    at_least,
    cores,
    data_folder,
    in_turns,
    keeping_freed_memory,
    output_of,
    peer,
    show,
    times,
    training,
)

WARM_UP = 2  # steps that neither side times


@dataclass(frozen=True)
class Work:
    app: str
    data: str
    model: str | None
    batch_size: int
    steps: int

    def options(self) -> list[object]:
        model = ["--model", self.model] if self.model else []
        return [self.app, "--data", self.data, "--batch-size", self.batch_size, *model]

    def our_options(self) -> list[object]:
        return [*self.options(), "--max-steps", WARM_UP + self.steps, "--no-eval"]


@dataclass(frozen=True)
class PeerSetUp:
    workers: int = 0
    keeps_freed: bool = False
    compiled: bool = False
    onednn: bool = False

    def __str__(self) -> str:
        mode = "compiled" if self.compiled else "eager"
        mode += ", linear layers on oneDNN" if self.onednn else ""
        return f"{mode}, workers={self.workers}{', freed memory kept' if self.keeps_freed else ''}"

    def command(self, work: Work) -> list[str]:
        options = ["--steps", work.steps, "--warm-up", WARM_UP, "--workers", self.workers]
        options += ["--compile"] if self.compiled else []
        options += ["--onednn"] if self.onednn else []
        command = peer("torch_images.py", *work.options(), *options)
        return keeping_freed_memory(command) if self.keeps_freed else command

    def time(self, work: Work) -> Result:
        answer = output_of(self.command(work))
        return Result(f"{answer['library']}, {self}", answer["rate"])


def time_millrace(work: Work) -> Result:
    with training(*work.our_options()) as command:
        return Result("Millrace", output_of(command)["samples_per_second"])


def best_pytorch(work: Work, may_compile: bool) -> PeerSetUp:
    """Tries one change at a time, and keeps each that helps."""
    print("PyTorch's set-ups, all channels-last with a fused optimizer:")
    best = PeerSetUp()
    best_rate = show(best.time(work)).rate
    changes: list[Callable[[PeerSetUp], PeerSetUp]] = [
        lambda set_up: replace(set_up, keeps_freed=True),
        lambda set_up: replace(set_up, workers=max(len(cores()) // 4, 1)),
        lambda set_up: replace(set_up, compiled=True),
    ]
    for change in changes if may_compile else changes[:-1]:
        if (rate := show((tried := change(best)).time(work)).rate) > best_rate:
            best, best_rate = tried, rate
    if not may_compile:
        print("  torch.compile takes minutes to start, and is tried only with --compile")
    return best


def compare_memory(work: Work, fastest: PeerSetUp) -> None:
    with training(*work.our_options()) as command:
        ours = peak_megabytes(command)
    print(f"Peak memory, all processes together: Millrace {ours:,.0f} MB, which is")
    for set_up in dict.fromkeys([fastest, PeerSetUp()]):
        theirs = peak_megabytes(set_up.command(work))
        print(f"  {ours / theirs:.2f} times PyTorch's {theirs:,.0f} MB ({set_up})")


def compare(
    app: str,
    sample: str,
    batch_size: int,
    steps: int,
    models: Sequence[str] = (),
    target: float = 1,
) -> None:
    """The first of `models` is the default. A target above 1 is against torch.compile too."""
    parser = argument_parser(__doc__)
    parser.add_argument("--data", help=f"else {sample} under MILLRACE_TEST_DATA")
    parser.add_argument("--batch-size", type=at_least(2), default=batch_size)
    parser.add_argument("--steps", type=at_least(1), default=steps, help="timed steps in a run")
    parser.add_argument(
        "--compile",
        action=argparse.BooleanOptionalAction,
        default=target > 1,
        help="try torch.compile too",
    )
    if models:
        parser.add_argument("--model", choices=models, default=models[0])
    given = parser.parse_args()
    data = data_folder(given.data, sample, "--data")
    work = Work(app, data, getattr(given, "model", None), given.batch_size, given.steps)

    best = best_pytorch(replace(work, steps=(work.steps + 1) // 2), given.compile)
    # Only a ViT spends its time in linear layers.
    on_onednn = replace(best, compiled=False, onednn=True)
    set_ups = [best, on_onednn] if "vit" in str(work.model) else [best]
    turns = [partial(time_millrace, work), *(partial(set_up.time, work) for set_up in set_ups)]
    ours, theirs, *patched = in_turns(turns, given.rounds)
    print(f"Millrace is {times(ours, theirs, 'PyTorch at its best')}; the target is {target:g}.")
    for rates in patched:
        print(f"It is {times(ours, rates, 'PyTorch patched to use oneDNN')}.")
    compare_memory(replace(work, steps=1), best)
