"""Times CPU ranks under mpirun beside PyTorch's DistributedDataParallel under torchrun with Gloo.

Gloo talks over TCP, so Millrace is timed over TCP too, and then over shared memory.
"""

import argparse
from dataclasses import dataclass
from functools import partial

from _launchers import under_mpirun, under_torchrun
from _training import WARM_UP
from _turns import (
    Result,
    argument_parser,
    at_least,
    data_folder,
    in_turns,
    keeping_freed_memory,
    output_of,
    peer,
    run_benchmark,
    times,
    training,
)


@dataclass(frozen=True)
class Work:
    title: str
    ours: list[object]
    theirs: list[str]

    def time_millrace(self, ranks: int, transport: str) -> Result:
        with training(*self.ours, "--no-eval") as command:
            summary = output_of(under_mpirun(ranks, command, transport))
        return Result(f"Millrace, {transport}", summary["samples_per_second"])

    def time_pytorch(self, ranks: int) -> Result:
        answer = output_of(keeping_freed_memory(under_torchrun(ranks, self.theirs)))
        return Result(f"PyTorch {answer['version']}, Gloo", answer["rate"])


def mnist(given: argparse.Namespace) -> Work:
    data = data_folder(given.mnist, "mnist", "--mnist")
    return Work(
        "MNIST's MLP at batch 32, where an all-reduce's latency counts",
        ["mnist", "--recipe", "adam", "--data", data],
        peer("torch_mnist.py", data),
    )


def cifar(given: argparse.Namespace) -> Work:
    data = data_folder(given.cifar, "cifar10-subset", "--cifar")
    both = ["cifar", "--data", data, "--batch-size", 64 * given.ranks]
    return Work(
        "ResNet-18 on CIFAR at 64 images a rank, with 45 MB of gradients a step",
        [*both, "--max-steps", WARM_UP + given.steps],
        peer("torch_images.py", *both, "--steps", given.steps, "--warm-up", WARM_UP),
    )


def main() -> None:
    works = {"mnist": mnist, "cifar": cifar}
    parser = argument_parser(__doc__)
    parser.add_argument("--only", choices=works)
    parser.add_argument("--mnist", help="else mnist under MILLRACE_TEST_DATA")
    parser.add_argument("--cifar", help="else cifar10-subset under MILLRACE_TEST_DATA")
    parser.add_argument("--ranks", type=at_least(2), default=2)
    parser.add_argument("--steps", type=at_least(1), default=6, help="timed steps of the ResNet")
    given = parser.parse_args()

    for name in [given.only] if given.only else works:
        work = works[name](given)
        print(f"{work.title}; {given.ranks} ranks")
        runs = [partial(work.time_millrace, given.ranks, way) for way in ("tcp", "sm")]
        tcp, shared, gloo = in_turns([*runs, partial(work.time_pytorch, given.ranks)], given.rounds)
        print(f"Over TCP, Millrace is {times(tcp, gloo, 'PyTorch')}; the target is 1.")
        print(f"Over shared memory, it is {times(shared, gloo, 'PyTorch')}.")


if __name__ == "__main__":
    run_benchmark(main)
