"""The part `agree`: each model's first losses on every path through the back end, and on the CPU.

A large model learns one batch by heart, at a rate so low that the loss falls smoothly and rounding
does not grow. Every layer then adds to the fall, so a wrong gradient shows as a part of it.
"""

import json
import re
import shutil
import struct
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path
from typing import Any

from _gpu_apps import App, devices
from _gpu_commands import FAILED, NO_TIME, Failure
from _gpu_results import Row
from _gpu_session import Session
from _turns import millrace

LOSSES = 20
# fp16 skips steps until its loss scale fits, and where it overflows depends on the kernels. As
# every step has the same batch and rate, the steps that are not skipped still match the CPU's.
SPARE_STEPS = 16


@dataclass(frozen=True)
class Lesson:
    share: int
    size: int
    lr: float
    bound: float  # on the largest difference, as a part of the CPU's fall
    options: str = ""


STILL = "--augment none --flip 0 --erase 0"
# docs/internals/cuda-testing.md has the measurements behind the bounds.
LESSONS = {
    "gpt2": Lesson(2, 128, 1e-5, 0.01),
    "llama": Lesson(2, 128, 1e-5, 0.01),
    "imagenet": Lesson(8, 176, 3e-4, 0.01, f"{STILL} --min-crop-area 1"),
    "vit": Lesson(8, 128, 1e-6, 0.01, f"{STILL} --min-crop-area 1"),
    "cifar": Lesson(32, 32, 1e-5, 0.04, f"{STILL} --crop-padding 0"),
    "mnist": Lesson(100, 0, 1e-3, 1e-3),
    "regression": Lesson(64, 0, 0.05, 1e-3),
}


def lesson_for(app: App) -> Lesson:
    """A narrow model has few terms over which its rounding could average out."""
    return replace(LESSONS[app.name], lr=1e-3, bound=0.1) if app.width else LESSONS[app.name]


@dataclass(frozen=True)
class Route:
    name: str
    options: tuple[str, ...] = ()
    variables: tuple[str, ...] = ()
    cards: int = 1


@cache
def calm_weights(session: Session, app: App) -> Path:
    """A new ResNet whose branches are scaled by 0.1. At the usual 1, each block amplifies rounding,
    and ResNet-50's losses in bf16 stray a hundred times as far."""
    run, file = (session.commands.scratch / f"{app.name}{end}" for end in ["", ".safetensors"])
    options = [*app.options(), *session.data.one_batch(app, 1), "--devices", "cpu", "--no-eval"]
    for command in [
        millrace("train", *options, "--max-steps", 0, "--out", run),
        millrace("export", "--from", run, "--to", file),
    ]:
        session.commands.run(f"{app.name} weights", command).check()
    weights = bytearray(file.read_bytes())
    start = 8 + int.from_bytes(weights[:8], "little")
    for name, tensor in json.loads(weights[8:start]).items():
        if name.endswith(".bn3.weight" if app.model == "resnet50" else ".bn2.weight"):
            begin, end = tensor["data_offsets"]
            weights[start + begin : start + end] = struct.pack("<f", 0.1) * tensor["shape"][0]
    file.write_bytes(weights)
    return file


def training(session: Session, timed: App, cards: int) -> list[object]:
    lesson = lesson_for(timed)
    app = replace(timed, share=min(timed.share, lesson.share), size=min(timed.size, lesson.size))
    options = ["train", *app.options(), *session.data.one_batch(app, cards)]
    if app.model.startswith("resnet"):
        options += ["--init", calm_weights(session, app)]
    options += ["--lr", lesson.lr, "--schedule", "constant", *lesson.options.split()]
    options += ["--epochs", 1000, "--no-eval", "--save-every", 1000]
    return [*options, "--out", session.commands.scratch / "run"]


def losses_of_run(session: Session) -> list[Any]:
    lines = (session.commands.scratch / "run" / "steps.jsonl").read_text().splitlines()
    return [step["loss"] for step in map(json.loads, lines) if not step.get("skipped")][:LOSSES]


def forget_run(session: Session) -> None:
    """Or the next would resume it."""
    shutil.rmtree(session.commands.scratch / "run", ignore_errors=True)


@cache
def on_the_cpu(session: Session, app: App, cards: int) -> list[Any]:
    """In fp32, on as many replicas, since each has batch statistics of its own."""
    forget_run(session)
    options = ["--devices", f"cpu:{cards}", "--precision", "fp32", "--max-steps", LOSSES]
    command = millrace(*training(session, app, cards), *options)
    session.commands.run(f"{app.name} on {cards} cpu", command).check()
    return losses_of_run(session)


def compare(session: Session, app: App, route: Route, row: Row) -> None:
    forget_run(session)
    options = [*training(session, app, route.cards), *route.options, *session.precision_of(app)]
    options += ["--devices", devices(route.cards), "--max-steps", LOSSES + SPARE_STEPS]
    ended = session.run_app(row, options, *route.variables)
    config = (session.commands.scratch / "run" / "config.toml").read_text()
    precision = re.findall(r'^precision *= *"(.*)"', config, re.MULTILINE)[0]
    ours = row.facts["losses"] = losses_of_run(session)
    theirs = row.facts["cpu_losses"] = on_the_cpu(session, app, route.cards)
    if len(ours) < LOSSES or None in ours:
        raise Failure(FAILED, f"only {len(ours) - ours.count(None)} steps did not overflow")
    fall, bound = theirs[0] - theirs[-1], lesson_for(app).bound
    gaps = [abs(one - other) / fall for one, other in zip(ours, theirs, strict=True)]
    row.text = f"{ours[0]:.4f} to {ours[-1]:.4f} in {precision}, "
    row.text += f"the CPU {theirs[0]:.4f} to {theirs[-1]:.4f}; "
    row.text += f"at most {max(gaps):.2g} of its fall apart, where {bound:g} is allowed"
    if beyond := [step for step, gap in enumerate(gaps, 1) if not 0 <= gap <= bound]:
        row.status, row.text = FAILED, f"the losses differ from step {beyond[0]} on: {row.text}"
    row.text += ended.fallbacks()


def timed_routes(session: Session) -> list[Route]:
    cards = session.cards()
    return [Route("with graphs")] + [Route(f"on {cards} cards", cards=cards)] * (cards > 1)


def attempt(session: Session, app: App, route: Route) -> None:
    facts = {"path": route.name, "is_timed": route in timed_routes(session)}
    row = Row("agree", f"{app.name} {route.name}", app.name, route.cards, facts=facts)
    session.attempt(row, partial(compare, session, app, route))


def compare_before_timing(session: Session, app: App, cards: int) -> None:
    """Unless `agree` has done it."""
    route = timed_routes(session)[cards > 1]
    earlier = session.results.find("agree", f"{app.name} {route.name}")
    if not earlier or earlier.status == NO_TIME:
        attempt(session, replace(app, dropout=0), route)


def agree(session: Session) -> None:
    others = [
        Route("without graphs", options=("--no-cuda-graphs",)),
        Route("with own kernels", variables=("MILLRACE_OWN_KERNELS=1",)),
    ] + [Route("with NCCL forced", variables=("MILLRACE_FORCE_NCCL=1",))] * (session.cards() == 1)
    for route in timed_routes(session) + others:
        for app in session.apps():
            attempt(session, app, route)
