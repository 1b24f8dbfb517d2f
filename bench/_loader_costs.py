"""What a loader costs besides throughput: the wait for its first batch, and memory."""

import statistics
import time
from dataclasses import replace
from typing import NamedTuple

from _loaders import MILLRACE, PEERS, STREAM, Script, SetUp, Work, with_our_package
from _memory import peak_megabytes
from _turns import output_of


class Costs(NamedTuple):
    first_batch: float
    megabytes: float
    added_megabytes: float


def measure(name: str, script: Script, set_up: SetUp, work: Work, rounds: int) -> Costs:
    imports, waits = [], []
    for _ in range(rounds):
        began = time.time()
        answer = output_of(script.command(replace(work, seconds=0.01), set_up))
        imports.append(answer["imported_at"] - began)
        waits.append(answer["runs"][0]["first_batch"])
    # The pause fills the queues, as a model that is slower than its input would.
    peak = peak_megabytes([*script.command(work, set_up), "--pause", "2"])
    costs = Costs(statistics.median(waits), peak, peak - peak_megabytes(script.command(work)))
    print(
        f"  {name}: {statistics.median(imports):.2f} s to import, "
        f"then {costs.first_batch:.2f} s to the first batch; "
        f"{peak:,.0f} MB at the peak, {costs.added_megabytes:,.0f} more than the imports alone"
    )
    return costs


def compare_costs(work: Work, best: SetUp, rounds: int) -> None:
    """`best` is the DataLoader's. It loses its allocator setting, which would count against it."""
    ours = measure("Millrace", MILLRACE, STREAM, work, rounds)
    print(f"Millrace's first batch takes {ours.first_batch:.2f} s; the target is under 1.")
    pipelines = {"at its fastest": best.pipeline, "in the same script": "pillow-sample"}
    for what, pipeline in pipelines.items():
        name = f"The DataLoader, {pipeline}, workers={best.workers}"
        theirs = measure(name, PEERS["torch"].script, SetUp(pipeline, best.workers), work, rounds)
        print(
            f"Millrace needs {ours.megabytes / theirs.megabytes:.2f} of the DataLoader's memory "
            f"{what}, and {ours.added_megabytes / theirs.added_megabytes:.2f} without the imports; "
            "the target is under 0.5."
        )


def show_growth(work: Work) -> None:
    command = with_our_package("millrace_epochs.py", "--data", work.folder, "--epochs", 100)
    sizes = output_of(command)
    tens = [statistics.median(sizes[at : at + 10]) for at in range(0, len(sizes), 10)]
    print("  Resident MB, the median of each ten:", *(f"{size:,.0f}" for size in tens))
    print(f"From the second ten to the last, {tens[-1] - tens[1]:+.1f} MB; the target is flat.")
