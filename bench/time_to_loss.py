"""Times `llama` to the held-out loss at which `gpt2` ends, in turns, both with their defaults.

Both have `nano`'s size on the CPU, and hold out the last tenth of the text. A time is that of the
whole process, scoring included. `llama` is stopped and scored at step 600 and then every 50, which
leaves its schedule as it is, until it is at or below both 1.74 and `gpt2`. It then goes on to its
end. On each of the other texts, both run straight to their ends.
"""

import argparse
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from _turns import at_least, data_folder, output_of, run_benchmark, times, training

TARGET_LOSS = 1.74
STOPS = range(600, 1301, 50)


@dataclass(frozen=True)
class Score:
    loss: float
    tokens: int
    steps: int
    seconds: float


def score(name: str, command: list[str], before: float = 0) -> Score:
    start = time.perf_counter()
    summary = output_of(command)
    seconds = before + time.perf_counter() - start
    got = Score(summary["val"]["loss"], summary["val"]["samples"], summary["steps"], seconds)
    print(f"  {name:6} step {got.steps:5}  loss {got.loss:.3f}  {seconds:6.1f} s", flush=True)
    return got


def race(text: Path, seed: int, stops: Sequence[int]) -> tuple[Score, Score | None, Score]:
    """gpt2 at its end, llama at the first stop that is good enough, and llama at its end."""
    print(f"{text.name}, seed {seed}:")
    options = ("--data", text, "--seed", seed)
    with training("gpt2", *options, "--max-steps", 0, "--no-eval") as command:
        output_of(command)  # so that neither pays for tokenizing
    with training("gpt2", *options) as command:
        gpt2 = score("gpt2", command)
    with training("llama", *options) as command:
        early, before = None, 0.0
        for steps in stops:
            stopped = score("llama", [*command, "--max-steps", str(steps)], before)
            before = stopped.seconds
            if stopped.loss <= min(TARGET_LOSS, gpt2.loss):
                early = stopped
                break
        last = score("llama", command, before)
    if gpt2.tokens != last.tokens:
        raise RuntimeError(f"gpt2 was scored on {gpt2.tokens} tokens, and llama on {last.tokens}")
    return gpt2, early, last


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", help="a folder with tinyshakespeare.txt; else text in test data")
    parser.add_argument("--seeds", type=at_least(0), nargs="*", default=[0, 1, 2])
    parser.add_argument("--others", default="zh_*.txt", help="a pattern for the other texts there")
    given = parser.parse_args()
    folder = Path(data_folder(given.data, "text", "--data"))

    races = [race(folder / "tinyshakespeare.txt", seed, STOPS) for seed in given.seeds]
    gpt2 = [theirs.seconds for theirs, _, _ in races]
    early = [ours.seconds for _, ours, _ in races if ours]
    if len(early) < len(races):
        print(f"Only {len(early)} of {len(races)} seeds reach gpt2's loss by step {STOPS[-1]}.")
    elif races:
        print(f"llama reaches gpt2's loss in {times(early, gpt2, 'its time')}.")
        print("  The target is 0.33, and the aim 0.20.")
        print(f"It ends in {times([last.seconds for _, _, last in races], gpt2, 'its time')}.")
    for text in sorted(folder.glob(given.others)):
        theirs, _, ours = race(text, 0, [])
        print(f"  llama {'wins' if ours.loss < theirs.loss else 'loses'}", end=", ")
        print(f"in {ours.seconds / theirs.seconds:.2f} times gpt2's time")


if __name__ == "__main__":
    run_benchmark(main)
