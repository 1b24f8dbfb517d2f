"""Times the steps of `cifar --recipe airbench` beside PyTorch's, in turns, on the CPU."""

import argparse
from functools import partial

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
    show,
    times,
    training,
)

BATCH_SIZE = 2000
WARM_UP = 2  # steps that neither side times
TARGET = 2.5


def time_millrace(data: str, steps: int, precision: str) -> Result:
    options = ["--recipe", "airbench", "--data", data, "--precision", precision, "--no-eval"]
    options += ["--batch-size", str(BATCH_SIZE), "--max-steps", str(WARM_UP + steps)]
    with training("cifar", *options) as command:
        return Result(f"Millrace, {precision}", output_of(command)["samples_per_second"])


def time_pytorch(data: str, steps: int, precision: str, compiled: bool) -> Result:
    options = ["--data", data, "--batch-size", BATCH_SIZE, "--precision", precision]
    options += ["--steps", steps, "--warm-up", WARM_UP, *(["--compile"] if compiled else [])]
    answer = output_of(keeping_freed_memory(peer("torch_airbench.py", *options)))
    mode = "compiled" if compiled else "eager"
    return Result(f"{answer['library']}, {precision}, {mode}", answer["rate"])


def multiplies_bf16() -> bool:
    """Elsewhere PyTorch emulates it, at a fraction of fp32's speed."""
    with open("/proc/cpuinfo") as processors:
        return "avx512_bf16" in processors.read()


def main() -> None:
    parser = argument_parser(__doc__)
    parser.add_argument("--data", help="CIFAR-10's binary batches; else under MILLRACE_TEST_DATA")
    parser.add_argument("--steps", type=at_least(1), default=4, help="timed steps in a run")
    parser.add_argument("--compile", action=argparse.BooleanOptionalAction, default=True)
    given = parser.parse_args()
    data = data_folder(given.data, "cifar10-subset", "--data")

    print("PyTorch's set-ups, all channels-last and keeping freed memory:")
    best = {}
    for precision in ["fp32", "bf16"] if multiplies_bf16() else ["fp32"]:
        modes = [False, True] if given.compile else [False]
        rates = {mode: show(time_pytorch(data, 2, precision, mode)).rate for mode in modes}
        best[precision] = max((rate, mode) for mode, rate in rates.items())
    fastest = max(best, key=best.__getitem__)

    turns = []
    for ours, theirs in [("auto", fastest)] + [("fp32", "fp32")] * (fastest != "fp32"):
        turns.append(partial(time_millrace, data, given.steps, ours))
        turns.append(partial(time_pytorch, data, given.steps, theirs, best[theirs][1]))
    default, peer_rates, *in_fp32 = in_turns(turns, given.rounds)
    print(
        f"Millrace is {times(default, peer_rates, 'PyTorch at its best')}; the target is {TARGET}."
    )
    if in_fp32:
        print(f"With both in fp32, it is {times(in_fp32[0], in_fp32[1], 'as fast')}.")


if __name__ == "__main__":
    run_benchmark(main)
