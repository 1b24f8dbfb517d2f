"""Checks Millrace on this machine's GPUs, and times it beside PyTorch.

It needs only Python's own library. It goes on past whatever fails, and each command adds to the
report and the logs in --out. Within a part, the most important rows come first.
"""

import argparse
import os
import shutil
import signal
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

from _gpu_agree import agree
from _gpu_apps import APPS
from _gpu_check import check, doctor, suite_program
from _gpu_rates import time_input, time_millrace, time_pytorch
from _gpu_report import PARTS, PEER_MODES
from _gpu_results import Results, Row, build_stamp, machine_stamp
from _gpu_session import Session
from _turns import at_least, millrace, run_benchmark, text_of

RUNS = {
    "check": check,
    "agree": agree,
    "time": time_millrace,
    "peer": time_pytorch,
    "input": time_input,
}


def positive(text: str) -> float:
    if not float(text) > 0:
        raise argparse.ArgumentTypeError("must be above 0")
    return float(text)


def arguments() -> argparse.Namespace:
    names = [app.name for app in APPS]
    parts = "; ".join(f"{part}: {subject}" for part, subject in PARTS.items())
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("parts", nargs="*", metavar="PART", help=f"all by default. {parts}")
    add("--out", type=Path, default=Path("runs/gpu-benchmark"), help="default: %(default)s")
    add("--resume", action="store_true", help="run only the rows and cases that are not yet ok")
    add("--apps", nargs="+", choices=names, default=names)
    add("--cases", nargs=1, default=[], help="of the device suite, in Catch2's words: '[images]'")
    add("--cards", type=at_least(1), help="use the first so many; by default all")
    add("--precision", choices=["auto", "fp32", "bf16", "fp16"], default="auto")
    add("--images", help="ImageNet's folder; else generated JPEG files")
    add("--cifar", help="all of CIFAR-10, for airbench's accuracy; else generated images")
    add("--scratch", help="a folder in which to save, and to leave the generated data")
    add("--python", help="one with PyTorch for CUDA")
    add("--modes", nargs="+", choices=PEER_MODES, default=PEER_MODES)
    add("--seconds", type=positive, default=3, help="timed in each run")
    add("--minutes", type=positive, default=7.5, help="for each part")
    add("--patience", type=positive, default=60, help="seconds without progress that make a hang")
    checking = parser.add_argument_group("for checking this script without a GPU")
    checking.add_argument("--tiny", action="store_true", help="the smallest models, for a moment")
    checking.add_argument("--peer-device", default="cuda")
    given = parser.parse_args()
    if unknown := set(given.parts) - PARTS.keys():
        parser.error(f"no part is named {unknown.pop()}; choose from {', '.join(PARTS)}")
    given.parts = list(dict.fromkeys(given.parts or PARTS))
    return given


def run_parts(session: Session) -> None:
    given = session.given
    began = time.monotonic()  # `doctor` counts towards the first part.
    session.commands.deadline = began + 60 * given.minutes
    if "check" in given.parts or not session.gpus():
        session.attempt(Row("check", "doctor"), partial(doctor, session))
    if cause := session.doctor().get("cuda_unavailable"):
        print(f"There is no GPU to use: {cause}")
        # That is a failure only where there are cards, and they are not hidden.
        if not Path("/dev/nvidiactl").exists() or os.environ.get("CUDA_VISIBLE_DEVICES") == "":
            session.not_ok.clear()
        if given.parts != ["input"]:
            return
    else:
        print("\n".join(session.machine()))
    for part in given.parts:
        print(f"\n{part}: {PARTS[part]}", flush=True)
        session.commands.deadline = began + 60 * given.minutes
        RUNS[part](session)
        print(f"{part} took {time.monotonic() - began:.0f} s.")
        began = time.monotonic()
    print(f"\nThe report and the logs are in {given.out}.", flush=True)


def main() -> None:
    given = arguments()
    # In the bundle this file is in share/millrace/bench.
    os.environ.setdefault("MILLRACE_PROGRAM", str(Path(__file__).parent / "../../../bin/millrace"))
    os.environ["MILLRACE_OFFLINE"] = "1"
    # Commands run in sessions of their own, so only unwinding ends them.
    for ending in [signal.SIGINT, signal.SIGTERM, signal.SIGHUP]:
        signal.signal(ending, lambda number, _: sys.exit(128 + number))
    program, run = Path(millrace()[0]), Path(__file__).parents[1] / "run"
    if not program.is_file():
        raise RuntimeError(f"there is no {program}; use ./run bench gpu, or set MILLRACE_PROGRAM")
    if "check" in given.parts and not suite_program().exists() and run.exists():
        print("Building the device suite.", flush=True)
        text_of([str(run), "build", suite_program().name])

    machine = machine_stamp(given.tiny, given.precision, given.peer_device)
    results = Results(given.out, machine, build_stamp(program, machine))
    if results.stale:
        print(f"{len(results.stale)} rows of other builds, machines or settings do not count.")
    try:
        scratch = Path(tempfile.mkdtemp(prefix="millrace-", dir=given.scratch)).resolve()
        try:
            session = Session(given, results, scratch)
            run_parts(session)
        finally:
            shutil.rmtree(scratch / "run" if given.scratch else scratch, ignore_errors=True)
    except OSError as error:
        raise RuntimeError(f"{error}; check --out and --scratch") from None
    if session.not_ok:
        names = "".join(f"\n  {row.status:7} {row.name}" for row in session.not_ok)
        raise RuntimeError(f"these rows are not ok:{names}")


if __name__ == "__main__":
    run_benchmark(main)
