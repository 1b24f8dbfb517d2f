"""The parts that measure speed: `time`, `peer` and `input`."""

import math
import shutil
import statistics
import sys
import time
from functools import partial
from pathlib import Path
from typing import Any

from _gpu_agree import compare_before_timing, forget_run
from _gpu_apps import App, devices, with_dropout
from _gpu_commands import FAILED, NO_TIME, Ended, Failure
from _gpu_data import write_cifar
from _gpu_results import Row
from _gpu_session import Session
from _launchers import under_torchrun
from _turns import cores, millrace, on_cores, peer

SAVES = 3
LEAST_AIRBENCH_ACCURACY = 0.936
# For `sim:8` where `time` has no rate: about what a step should take on an H100.
ASSUMED_STEP_MS = {"imagenet": 28, "cifar": 3}


def doubling_up_to(most: int) -> list[int]:
    return sorted({2**power for power in range(most.bit_length())} | {most})


def mean_share(summary: Any, key: str) -> str:
    known = [device[key] for device in summary["devices"] if device[key] is not None]
    return f"{statistics.mean(known):.0%}" if known else "unknown"


def take_rate(ended: Ended, row: Row) -> Any:
    """Returns the summary."""
    summary = row.facts["summary"] = ended.json()
    row.rate = float(summary["verdict"]["rate"])
    row.text = f"{row.rate:,.0f} {summary['verdict']['unit']}/s"
    return summary


def profile(session: Session, app: App, row: Row, *more: object) -> Ended:
    data = session.data.to_time(app, session.cards())
    options = ["profile", *app.options(), *data, *session.precision_of(app), *more]
    return session.run_app(row, [*options, "--devices", devices(row.cards)])


def length(session: Session) -> list[object]:
    return ["--max-steps", 4] if session.given.tiny else ["--seconds", session.given.seconds]


def step_seconds(session: Session, app: App) -> float | None:
    """On one card, as `time` found it."""
    row = session.results.find("time", app.title(1))
    return app.share / row.facts["summary"]["samples_per_second"] if row and row.rate else None


def time_steps(session: Session, app: App, row: Row) -> None:
    ended = profile(session, app, row, *length(session))
    summary = take_rate(ended, row)
    row.text += f", busy {mean_share(summary, 'busy')}"
    row.text += f", NVML {mean_share(summary, 'utilisation')}"
    alone = session.results.find("time", app.title(1))
    if row.cards > 1 and alone and alone.rate:
        row.text += f", scaling {row.rate / (row.cards * alone.rate):.0%}"
    row.text += f", limited by {summary['bottleneck']}"
    if app.name in ("imagenet", "vit"):
        row.text += f", on {session.given.images or 'generated JPEG files'}"
    row.text += ended.fallbacks()


def time_saves(session: Session, app: App, row: Row) -> None:
    plain = step_seconds(session, app)
    if plain is None:
        raise Failure(NO_TIME, "not started, as there is no rate without saves to compare with")
    every = 3 if session.given.tiny else max(3, round(session.given.seconds / plain))
    # The last save follows the last step, so only the others can hold up training.
    saving = ["--whole-run", "--no-eval", "--save-every", every, "--max-steps", SAVES * every]
    summary = take_rate(profile(session, app, row, *saving), row)
    stage = next(stage for stage in summary["stages"] if stage["name"] == "checkpoint")
    took = stage["item_seconds"]["mean"] * stage["items"] / SAVES
    step = app.share / summary["samples_per_second"]
    lost = (step - plain) * SAVES * every / (SAVES - 1)
    waiting = summary["devices"][0]["idle"]["checkpoint"]
    row.text += f" with a save every {every} steps, {plain / step:.0%} of the rate without"
    row.text += f", idle for saves {waiting:.1%}; one takes {took:.2f} s"
    row.text += f" and costs training {max(lost, 0):.2f} s"


def time_airbench(session: Session, row: Row) -> None:
    """The whole process, with its loading, planning, evaluations and saves."""
    given, scratch = session.given, session.commands.scratch
    data = Path(given.cifar or scratch / "airbench").resolve()
    if not given.cifar:
        write_cifar(data, *((10, 1) if given.tiny else (50_000, 10_000)))
    options: list[object] = ["train", "cifar", "--recipe", "airbench", "--data", data]
    options += ["--width", 4, "--image-size", 12, "--epochs", 1] if given.tiny else []
    options += ["--precision", given.precision, "--devices", devices(1), "--out", scratch / "run"]
    forget_run(session)
    began = time.monotonic()
    ended = session.run_app(row, options)
    took = time.monotonic() - began
    summary = row.facts["summary"] = ended.json()
    row.text = f"{took:.1f} s in all, at {summary['samples_per_second'] or 0:,.0f} samples/s"
    if not given.cifar:
        row.text += f", on generated images; --cifar gives the accuracy{ended.fallbacks()}"
        return
    accuracy = (summary["test"] or summary["val"])["accuracy"]
    row.text += f", accuracy {accuracy:.2%}{ended.fallbacks()}"
    if accuracy < LEAST_AIRBENCH_ACCURACY:
        raise Failure(FAILED, f"{row.text}; it should reach {LEAST_AIRBENCH_ACCURACY:.1%}")


def time_millrace(session: Session) -> None:
    apps, cards = session.apps(), session.cards()

    def time_on(count: int, some: list[App]) -> None:
        for app in some:
            compare_before_timing(session, app, count)
            row = Row("time", app.title(count), app.name, count, facts={"dropout": app.dropout})
            session.attempt(row, partial(time_steps, session, app))

    for count in sorted({1, cards}):
        time_on(count, apps)
    if "cifar" in session.given.apps:
        session.attempt(Row("time", "airbench from a cold start"), partial(time_airbench, session))
    time_on(1, with_dropout(apps))
    for app in apps:
        if app.size:
            facts = {"dropout": app.dropout, "saves": SAVES}
            row = Row("time", f"{app.title(1)}, saving", app.name, facts=facts)
            session.attempt(row, partial(time_saves, session, app))
    for count in doubling_up_to(cards)[1:-1]:
        time_on(count, apps)


def find_python(session: Session, row: Row) -> None:
    given = session.given
    probe = f"import torch; torch.zeros(1, device='{given.peer_device}')"
    pythons = [given.python] if given.python else [sys.executable, shutil.which("python3")]
    cause = None
    for python in dict.fromkeys(filter(None, pythons)):
        cause = session.commands.run("find pytorch", [python, "-c", probe]).failure()
        if not cause:
            row.text = row.facts["python"] = python
            return
    raise Failure(FAILED, f"found no PyTorch with CUDA ({cause}); name its Python with --python")


def time_peer(session: Session, python: str, app: App, mode: str, row: Row) -> None:
    given = session.given
    options = [*app.peer_options(), *session.precision_of(app), "--device", given.peer_device]
    options += ["--seconds", given.seconds, *(["--compile"] if mode == "compiled" else [])]
    command = [python, *peer("torch_gpu.py", *options)[1:]]
    if row.cards > 1:
        command = under_torchrun(row.cards, command, python)
    # Compiling shows no progress for minutes.
    seconds = math.inf if mode == "compiled" else 4 * given.patience
    answer = session.commands.run(row.name, command, seconds).check().json()
    row.rate = answer["rate"]
    row.text = f"{row.rate:,.0f} {'tokens' if app.is_text else 'samples'}/s"
    row.text += f" in {answer['precision']}, with PyTorch {answer['version']}"


def time_pytorch(session: Session) -> None:
    session.attempt(Row("peer", "Python"), partial(find_python, session))
    found = session.results.find("peer", "Python")
    if not found or "python" not in found.facts:
        return
    apps = session.apps()
    # The large models come first, in both modes: their ratios matter most.
    for some in [apps[:4], apps[4:] + with_dropout(apps)]:
        for count in sorted({1, session.cards()}):
            for mode in session.given.modes:
                for app in some:
                    if app.dropout and count > 1:
                        continue
                    work = app.title(count)
                    row = Row("peer", f"{work}, {mode}", app.name, count, facts={"work": work})
                    session.attempt(row, partial(time_peer, session, found.text, app, mode))


def on_the_host(session: Session, app: App, count: int, row: Row, *more: object) -> Any:
    options = [*app.options(), *session.data.to_time(app, 8), *length(session), *more, "--json"]
    command = on_cores(count, millrace("profile", *options))
    return take_rate(session.commands.run(row.name, command).check(), row)


def time_decoding(session: Session, app: App, count: int, row: Row) -> None:
    on_the_host(session, app, count, row, "--until", "batch", "--devices", "sim:1")
    alone = session.results.find("input", f"{app.name} input, cores: 1")
    if count > 1 and alone and alone.rate:
        row.text += f", scaling {row.rate / (count * alone.rate):.0%}"


def time_feeding(session: Session, app: App, row: Row) -> None:
    measured = step_seconds(session, app)
    step_ms = round(1000 * measured, 3) if measured else ASSUMED_STEP_MS[app.name]
    simulated = ["--devices", "sim:8", "--sim-step-ms", step_ms]
    summary = on_the_host(session, app, len(cores()), row, *simulated)
    row.text += f" with {'measured' if measured else 'assumed'} steps of {step_ms:g} ms"
    row.text += f", busy {mean_share(summary, 'busy')}"
    row.text += f", limited by {summary['bottleneck']}"


def time_input(session: Session) -> None:
    # A container may see more cores than its quota lets it use.
    usable = min(len(cores()), session.doctor().get("usable_cores", len(cores())))
    for app in session.apps():
        if app.name not in ASSUMED_STEP_MS:
            continue
        for count in doubling_up_to(usable):
            row = Row("input", f"{app.name} input, cores: {count}")
            session.attempt(row, partial(time_decoding, session, app, count))
        row = Row("input", f"{app.name} on 8 simulated devices")
        session.attempt(row, partial(time_feeding, session, app))
