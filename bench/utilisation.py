"""Shows how busy simulated devices are kept, and times two CPU replicas beside PyTorch's DDP."""

import statistics
import tempfile
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from _launchers import under_torchrun
from _training import WARM_UP
from _turns import (
    Result,
    argument_parser,
    at_least,
    data_folder,
    in_turns,
    keeping_freed_memory,
    millrace,
    on_cores,
    output_of,
    peer,
    run_benchmark,
    text_of,
    times,
)

DEVICES = 8
STEP_MS = 20
RESNET_18_PARAMETERS = 11_173_962
SEQUENCES_A_REPLICA = 4
UNIT = "tokens/s"


def simulated(data: str, steps: int, *more: object) -> Any:
    command = millrace(
        *["profile", "cifar", "--data", data, "--devices", f"sim:{DEVICES}"],
        *["--sim-step-ms", STEP_MS, "--max-steps", steps, "--json", *more],
    )
    return output_of(on_cores(2, command))


def time_busy(data: str) -> Result:
    summary = simulated(data, 300, "--whole-run", "--save-every", 50)
    device = min(summary["devices"], key=lambda device: device["busy"])
    cause, share = max(device["idle"].items(), key=lambda idle: idle[1])
    remark = f"{summary['epochs']} epochs; most idle for {cause}, {share:.1%}"
    return Result("The least busy simulated device", 100 * device["busy"], remark, "% busy")


def time_hidden(data: str, gigabits_a_second: float) -> Result:
    summary = simulated(data, 100, "--sim-link-gbps", gigabits_a_second)
    hidden = min(device["all_reduce_hidden"] for device in summary["devices"])
    return Result("The all-reduce of simulated devices", 100 * hidden, unit="% hidden")


def show_busy(data: str, rounds: int) -> None:
    print(f"ResNet-18 on {DEVICES} simulated devices with {STEP_MS} ms steps, fed by two cores.")
    print("Each epoch ends with an evaluation, and every 50 steps with a checkpoint.")
    in_turns([partial(time_busy, data)], rounds)
    print("The target is 97% busy.")


def show_hidden(data: str, rounds: int) -> None:
    # Backward is under two thirds of a step, so this link needs at least half of its time.
    seconds = STEP_MS / 3e3
    link = 2 * (DEVICES - 1) / DEVICES * RESNET_18_PARAMETERS * 32e-9 / seconds
    print(f"A simulated link of {link:.1f} Gbit/s sums the gradients in a third of a step.")
    in_turns([partial(time_hidden, data, link)], rounds)
    print("The target is 80% hidden.")


@dataclass(frozen=True)
class Replicas:
    """`mini` GPT-2 on characters, with a core and the same share for each replica."""

    scratch: Path
    steps: int

    def options(self, count: int) -> list[object]:
        return [
            *["gpt2", "--data", self.scratch / "text.txt", "--model", "mini", "--dropout", 0],
            *["--tokenizer", "char", "--optimizer", "adamw", "--devices", f"cpu:{count}"],
            *["--batch-size", count * SEQUENCES_A_REPLICA, "--no-eval", "--json"],
        ]

    def prepare(self, text: Path) -> None:
        """Leaves a text with enough for whole batches, and the model for the peer."""
        needed = 4 * 256 * 2 * SEQUENCES_A_REPLICA * (WARM_UP + self.steps + 1)
        content = text.read_bytes()
        (self.scratch / "text.txt").write_bytes(content * (1 + needed // len(content)))
        run = self.scratch / "run"
        text_of(millrace("train", *self.options(1), "--max-steps", 1, "--out", run))
        text_of(millrace("export", "--from", run, "--to", self.scratch / "model"))

    def time_ours(self, count: int) -> Result:
        command = millrace("profile", *self.options(count), "--max-steps", WARM_UP + self.steps)
        rate = output_of(on_cores(count, command))["tokens_per_second"]
        return Result(f"Millrace, cpu:{count}", rate, unit=UNIT)

    def time_peer(self, count: int) -> Result:
        command = peer(
            "torch_language.py",
            *["train", self.scratch / "model", "--device", "cpu"],
            *["--batch-size", count * SEQUENCES_A_REPLICA, "--steps", self.steps],
            *["--warm-up", WARM_UP, "--prompt", "", "--new-tokens", 0],
        )
        if count > 1:
            command = under_torchrun(count, command)
        rate = output_of(on_cores(count, keeping_freed_memory(command)))["rate"]
        name = "PyTorch, one process" if count == 1 else f"PyTorch DDP on Gloo, {count} processes"
        return Result(name, rate, unit=UNIT)


def efficiency(one: list[float], two: list[float]) -> str:
    shares = [pair / (2 * alone) for alone, pair in zip(one, two, strict=True)]
    return f"{statistics.median(shares):.0%} ({min(shares):.0%} to {max(shares):.0%})"


def compare_replicas(text: Path, steps: int, rounds: int) -> None:
    print(f"Real work: GPT-2 mini, with one core and {SEQUENCES_A_REPLICA} sequences a replica.")
    with tempfile.TemporaryDirectory() as scratch:
        work = Replicas(Path(scratch), steps)
        work.prepare(text)
        ours = [partial(work.time_ours, count) for count in (1, 2)]
        theirs = [partial(work.time_peer, count) for count in (2, 1)]
        one, two, their_two, their_one = in_turns(ours + theirs, rounds)
    print(f"Two replicas are {times(two, their_two, 'DDP')}; the target is 1.")
    print(f"Scaling efficiency: Millrace {efficiency(one, two)}", end=", ")
    print(f"PyTorch {efficiency(their_one, their_two)}.")


def main() -> None:
    parts = ["busy", "hidden", "replicas"]
    parser = argument_parser(__doc__)
    parser.add_argument("--only", choices=parts, nargs="+", default=parts)
    parser.add_argument("--cifar", help="CIFAR-10; else cifar10-subset in the test data")
    parser.add_argument("--text", help="a text; else text/tinyshakespeare.txt in the test data")
    parser.add_argument("--steps", type=at_least(1), default=4, help="of GPT-2, timed in a run")
    given = parser.parse_args()
    for part, show_part in [("busy", show_busy), ("hidden", show_hidden)]:
        if part in given.only:
            show_part(data_folder(given.cifar, "cifar10-subset", "--cifar"), given.rounds)
    if "replicas" in given.only:
        text = given.text or Path(data_folder(None, "text", "--text")) / "tinyshakespeare.txt"
        compare_replicas(Path(text), given.steps, given.rounds)


if __name__ == "__main__":
    run_benchmark(main)
