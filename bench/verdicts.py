"""Delays each stage in turn, and checks the stage that the verdict names and its prediction."""

import statistics

from _turns import argument_parser, cores, data_folder, profile, run_benchmark

STEP_MS = 5
TOLERANCE = 0.15

# A stage's delay for each item, in steps. It is enough to halve the rate at least, also where the
# items are shares or run in parallel.
DELAYS = {
    "sample": 2,
    "read": 2 * len(cores()),
    "decode": 2 * len(cores()),
    "batch": 2 * len(cores()),
    "prefetch": 2,
    "forward_backward": 2,
    "all_reduce": 2,
    "optimizer_step": 2,
    "readback": 2,
    "metrics": 2,
    "checkpoint": 2,
}


def try_delay(options: list[str], stage: str, seconds: float) -> tuple[str, float]:
    """The stage that is named, and the error of the predicted rate."""
    # A machine's speed drifts, so each delayed run has an undelayed one beside it.
    plain = profile(*options, "--seconds", seconds / 2)
    delay = DELAYS[stage] * 1000 * plain["devices"][0]["seconds"] / (plain["steps"] - 2)
    delayed = profile(*options, "--seconds", seconds, "--delay", f"{stage}={delay}")
    predicted = delayed["verdict"]["predicted_rate"] or 0
    return delayed["bottleneck"].split("[")[0], predicted / plain["samples_per_second"] - 1


def check_verdicts(title: str, options: list[str], seconds: float, rounds: int) -> None:
    print(f"{title}:\n  {'delayed':18}{'named':18}median error")
    for stage in DELAYS:
        turns = [try_delay(options, stage, seconds) for _ in range(rounds)]
        named = ", ".join(sorted({name for name, _ in turns}))
        error = statistics.median(error for _, error in turns)
        is_right = named == stage and abs(error) <= TOLERANCE
        print(f"  {stage:18}{named:18}{error:+7.1%}{'' if is_right else '  missed'}", flush=True)


def main() -> None:
    parser = argument_parser(__doc__)
    parser.add_argument("--data", help="a folder with MNIST's files")
    parser.add_argument("--seconds", type=float, default=1, help="of each delayed run")
    arguments = parser.parse_args()

    # Left on, the tuner would cure a sleeping `read` with more threads.
    common = ["mnist", "--data", data_folder(arguments.data, "mnist", "--data"), "--no-tune"]
    common += ["--recipe", "adam", "--batch-per-device", "64", "--save-every", "25"]
    cases = {
        "Two simulated devices": ["--devices", "sim:2", "--sim-step-ms", str(STEP_MS)],
        "Two CPU replicas": ["--devices", "cpu:2", "--hidden", "512,512"],
        "One CPU device, with all threads": ["--devices", "cpu", "--hidden", "512,512"],
    }
    for title, devices in cases.items():
        check_verdicts(title, common + devices, arguments.seconds, arguments.rounds)


if __name__ == "__main__":
    run_benchmark(main)
