"""Times the mnist app's `adam` recipe beside PyTorch's, in turns, on the CPU."""

import os
from functools import partial
from pathlib import Path
from typing import Any

from _turns import (
    Result,
    Run,
    argument_parser,
    cores,
    in_turns,
    output_of,
    peer,
    run_benchmark,
    show,
    times,
    training,
)

TARGET = 5


def train(*options: str) -> Any:
    with training("mnist", "--recipe", "adam", *options) as command:
        return output_of(command)


def time_millrace(data: str) -> Result:
    summary = train("--data", data)
    accuracy, busy = summary["test"]["accuracy"], summary["devices"][0]["busy"]
    remark = f"accuracy {accuracy:.4f}, {busy:.0%} busy"
    return Result("Millrace", summary["samples_per_second"], remark)


def time_pytorch(data: str, threads: int, compiled: bool) -> Result:
    command = peer("torch_mnist.py", data, "--threads", threads)
    answer = output_of([*command, "--compile"] if compiled else command)
    name = f"PyTorch {answer['version']}, {'compiled' if compiled else 'eager'}, threads={threads}"
    return Result(name, answer["rate"], f"accuracy {answer['accuracy']:.4f}")


def best_pytorch(data: str) -> list[Run]:
    """The two fastest set-ups, since one short run of each can rank them wrongly."""
    print("PyTorch's set-ups, all with tensors in memory and fused Adam:")
    tried = []
    for threads in sorted({1, min(len(cores()), 2), min(len(cores()), 4)}):
        for compiled in (False, True):
            run = partial(time_pytorch, data, threads, compiled)
            try:
                tried.append((show(run()).rate, run))
            except RuntimeError as error:
                if not compiled:
                    raise
                print(f"  torch.compile does not work here: {error}")
    return [run for _, run in sorted(tried, key=lambda pair: -pair[0])[:2]]


def find_data() -> str:
    if root := os.environ.get("MILLRACE_TEST_DATA"):
        return str(Path(root) / "mnist")
    summary = train("--max-steps", "1", "--no-eval")  # downloads it if need be
    if "warning" in summary:
        raise RuntimeError("MNIST could not be downloaded; name its folder with --data")
    return str(summary["data"])


def main() -> None:
    parser = argument_parser(__doc__, rounds=7)
    parser.add_argument("--data", help="MNIST's folder; else under MILLRACE_TEST_DATA, or cached")
    arguments = parser.parse_args()
    data = arguments.data or find_data()

    ours, *peers = in_turns([partial(time_millrace, data), *best_pytorch(data)], arguments.rounds)
    theirs = [max(turn) for turn in zip(*peers, strict=True)]
    print(f"Millrace is {times(ours, theirs, 'PyTorch at its best')}; the target is {TARGET}.")


if __name__ == "__main__":
    run_benchmark(main)
