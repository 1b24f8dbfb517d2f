"""Times millrace.DataLoader from Python, beside PyTorch's DataLoader, DALI, SPDL and tf.data."""

from dataclasses import replace
from pathlib import Path

from _loader_costs import compare_costs, show_growth
from _loaders import EPOCHS, MILLRACE, PEERS, STREAM, Script, SetUp, Work
from _pypi_peers import install
from _turns import Run, argument_parser, at_least, data_folder, in_turns, run_benchmark, times


def timed(script: Script, work: Work, set_up: SetUp) -> Run:
    return lambda: script.time(work, set_up)[0]


def install_peers(keys: list[str]) -> dict[str, str]:
    """Why each peer that could not be installed was not."""
    failures = {}
    for key in keys:
        try:
            if PEERS[key].packages:
                install(PEERS[key].packages)
        except RuntimeError as failure:
            failures[key] = str(failure)
    return failures


def compare_rates(work: Work, best: dict[str, SetUp], rounds: int) -> None:
    runs = [timed(MILLRACE, work, set_up) for set_up in (STREAM, EPOCHS)]
    runs += [timed(PEERS[key].script, work, set_up) for key, set_up in best.items()]
    stream, epochs, *columns = in_turns(runs, rounds)
    print("The peers stream with no epoch's end, and so does Millrace where not said otherwise.")
    for key, theirs in zip(best, columns, strict=True):
        peer = PEERS[key]
        print(f"Millrace is {times(stream, theirs, peer.name)}; the target is {peer.target}.")
        print(f"  With the folder's own epochs, it is {times(epochs, theirs, peer.name)}.")
        if peer.does_less:
            print(f"  {peer.name} does a little less: {peer.does_less}.")


def main() -> None:
    parts = [*PEERS, "costs", "growth"]
    parser = argument_parser(__doc__)
    parser.add_argument("--data", help="folders of JPEGs; else MILLRACE_TEST_DATA/imagenet-sample")
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    parser.add_argument("--seconds", type=at_least(1), default=3, help="of each timed run")
    given = parser.parse_args()
    data = Path(data_folder(given.data, "imagenet-sample", "--data"))
    work = Work(data / "train" if (data / "train").is_dir() else data, given.seconds)

    chosen = [key for key in PEERS if key in given.only]
    skipped = install_peers(chosen)
    best = {}
    for key in chosen:
        if key not in skipped:
            print(f"== The set-ups of {PEERS[key].name}")
            best[key] = PEERS[key].best_set_up(work)
    if best:
        print("== Random resized crop, flip, TrivialAugmentWide, normalise, erase")
        compare_rates(work, best, given.rounds)
    for key, reason in skipped.items():
        print(f"Skipped {PEERS[key].name}: {reason}")
    if "costs" in given.only:
        theirs = best.get("torch") or PEERS["torch"].best_set_up(work)
        for size in (work.batch_size, 256):
            print(f"== The first batch, and memory, with batches of {size}")
            compare_costs(replace(work, batch_size=size), theirs, given.rounds)
    if "growth" in given.only:
        print("== Millrace's memory over 100 epochs")
        show_growth(work)


if __name__ == "__main__":
    run_benchmark(main)
