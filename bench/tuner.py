"""Times the tuner beside a sweep of hand settings, and what the graph itself costs."""

import statistics
import tempfile
from collections.abc import Sequence
from pathlib import Path

from _turns import (
    Result,
    Run,
    argument_parser,
    cores,
    data_folder,
    in_turns,
    millrace,
    output_of,
    profile,
    run_benchmark,
    show,
    text_of,
    times,
)
from PIL import Image

BATCH = 32
STAGES_IN_A_STEP = 14  # three of the eleven see two buckets
CASES = ["decode", "latency", "bursts", "replica", "graph"]


def compare(title: str, work: Sequence[object], sweep: list[str], rounds: int) -> None:
    """The best of `sweep` is timed afresh, so that it does not keep the luck that chose it."""

    def run(name: str, options: str) -> Run:
        return lambda: Result(name, profile(*work, *options.split())["samples_per_second"])

    print(f"\n{title}. By hand:")
    by_hand = [run(options, f"--no-tune {options}") for options in sweep]
    best = max(by_hand, key=lambda one: show(one()).rate)
    tuned, hand, untuned = in_turns([run("tuned", ""), best, run("untuned", "--no-tune")], rounds)
    print(f"Tuned is {times(tuned, hand, 'the best hand setting')}; the target is 0.90.")
    print(f"Tuned is {times(tuned, untuned, 'the settings that it starts from')}.")


def simulated(data: object, step_ms: float, seconds: float) -> list[object]:
    device = ["--devices", "sim:1", "--sim-step-ms", step_ms]
    return ["imagenet", "--data", data, "--batch-size", BATCH, *device, "--seconds", seconds]


def with_large_files(images: str, folder: Path) -> None:
    """A thousand of the images, of which five have 50 megapixels."""
    files = sorted(file for file in Path(images).resolve().rglob("*") if file.suffix == ".JPEG")
    if not files:
        raise RuntimeError(f"{images} holds no .JPEG file")
    large = folder / "large.jpg"
    Image.effect_noise((8192, 6144), 30).save(large, quality=80)
    for index in range(1000):
        link = folder / "data" / "train" / f"class{index % 2}" / f"{index}.jpg"
        link.parent.mkdir(parents=True, exist_ok=True)
        link.symlink_to(large if index % 200 == 0 else files[index % len(files)])


def compare_bursts(images: str, seconds: float, rounds: int) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        with_large_files(images, Path(scratch))
        data = Path(scratch) / "data"
        flat_out = profile(*simulated(data, 1, seconds))["samples_per_second"]
        step_ms = round(1000 * BATCH / (0.75 * flat_out))
        compare(
            f"One file in 200 is huge; simulated steps of {step_ms} ms need 75% of the cores",
            simulated(data, step_ms, seconds),
            [f"--prefetch {depth}" for depth in (2, 8, 16, 64)],
            rounds,
        )


def time_graph(rounds: int) -> None:
    text_of([str(Path(__file__).parents[1] / "run"), "build", "stage_bench"])
    program = str(Path(millrace()[0]).with_name("stage_bench"))

    def figure(key: str, *arguments: object) -> float:
        return float(output_of([program, *map(str, arguments)])[key])

    print("\nSixteen empty stages in a row, less a graph with none:")
    costs = {}
    for threads in sorted({1, len(cores())}):
        chain, bare = (
            statistics.median(figure("nanoseconds", "empty", threads, n) for _ in range(rounds))
            for n in (16, 0)
        )
        cost = costs[threads] = (chain - bare) / 16_000
        print(f"  threads {threads}: {cost:.2f} microseconds an item a stage; the target is 2")

    events = statistics.median(figure("nanoseconds", "timing") for _ in range(rounds)) / 1000
    print(f"A step's timed events and their attribution take {events:.1f} microseconds.")
    # At one step in 5 ms, threads do not contend.
    share = (events + STAGES_IN_A_STEP * costs[1]) / 5000
    print(f"With the whole cost of its stages, that is {share:.2%} of 5 ms; the target is 1%.")

    print("A device's thread wakes each millisecond while every core decodes. It is late by:")
    turns = [[figure("p99", "wake", tunes) for tunes in (1, 0)] for _ in range(rounds)]
    for name, late in zip(("tuned", "untuned"), zip(*turns, strict=True), strict=True):
        print(f"  {name}: {statistics.median(late):,.0f} microseconds at the 99th percentile")


def main() -> None:
    parser = argument_parser(__doc__)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=CASES)
    parser.add_argument("--images", help="a folder of ImageNet's files")
    parser.add_argument("--mnist", help="MNIST's folder")
    parser.add_argument("--seconds", type=float, default=4, help="of each run")
    given = parser.parse_args()
    seconds, rounds, threads = given.seconds, given.rounds, len(cores())

    def images() -> str:
        return data_folder(given.images, "imagenet-sample", "--images")

    if "decode" in given.cases:
        sweep = [f"--concurrency decode={lanes}" for lanes in sorted({threads // 2 or 1, threads})]
        sweep += ["--concurrency read=1", "--prefetch 2", "--prefetch 16"]
        work = simulated(images(), 1, seconds)
        compare("Decoding is the limit; simulated steps of 1 ms", work, sweep, rounds)
    if "latency" in given.cases:
        sweep = [f"--concurrency read={threads * factor}" for factor in (4, 8, 16, 32, 64)]
        work = [*simulated(images(), 1, seconds), "--delay", "read=80"]  # for a chunk of 8 files
        compare("Each file takes 10 ms to arrive; simulated steps of 1 ms", work, sweep, rounds)
    if "bursts" in given.cases:
        compare_bursts(images(), seconds, rounds)
    if "replica" in given.cases:
        serial = " ".join(f"--concurrency {stage}=1" for stage in ("read", "decode", "batch"))
        data = data_folder(given.mnist, "mnist", "--mnist")
        work = ["mnist", "--data", data, "--devices", "cpu", "--seconds", seconds / 2]
        sweep = [serial, "--prefetch 8", "--prefetch 128"]
        compare("A CPU replica trains on MNIST, on the same cores", work, sweep, rounds)
    if "graph" in given.cases:
        time_graph(rounds)


if __name__ == "__main__":
    run_benchmark(main)
