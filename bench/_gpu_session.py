"""What the parts of gpu.py share, and how a row gets made whatever goes wrong."""

import argparse
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

from _gpu_apps import APPS, TINY_APPS, App, fitted
from _gpu_commands import FAILED, NO_TIME, OK, Commands, Ended, Failure
from _gpu_data import Data
from _gpu_report import markdown, words
from _gpu_results import Results, Row, write_whole
from _turns import millrace


class Session:
    def __init__(self, given: argparse.Namespace, results: Results, scratch: Path) -> None:
        self.given = given
        self.results = results
        self.commands = Commands(given.out, scratch)
        self.data = Data(self.commands, given.images)
        self.not_ok: list[Row] = []

    def doctor(self) -> dict[str, Any]:
        """Its JSON; empty if it gave none."""
        row = self.results.find("check", "doctor")
        return row.facts if row else {}

    def gpus(self) -> list[str]:
        found = self.doctor().get("devices", [])
        return [device["description"] for device in found if device["name"].startswith("cuda")]

    def cards(self) -> int:
        """Where `doctor` could not open them all, the first may still work."""
        return int(self.given.cards or len(self.gpus()) or 1)

    def apps(self) -> list[App]:
        memory = re.search(r"([\d.]+) GiB", " ".join(self.gpus()))
        gib = float(memory[1]) if memory else 0
        known = TINY_APPS if self.given.tiny else APPS
        return [fitted(app, gib) for app in known if app.name in self.given.apps]

    def machine(self) -> list[str]:
        gpus, doctor = self.gpus(), self.doctor()
        if not gpus:
            return [f"`doctor` described no GPU; the runs try {self.cards()} (see --cards)."]
        lines = [f"{len(gpus)} x {gpus[0]}; {doctor['usable_cores']} cores."]
        lines += [", ".join(" ".join(version) for version in doctor["versions"].items()) + "."]
        if self.given.tiny or "mock" in gpus[0]:
            lines += ["These are not GPU figures: they only show that the benchmark runs."]
        return lines

    def precision_of(self, app: App) -> list[object]:
        """The small apps keep to their fp32."""
        return ["--precision", self.given.precision if app.size else "fp32"]

    def run_app(self, row: Row, options: list[object], *variables: str) -> Ended:
        """Millrace's own time-out comes first, because it names the stage that hangs."""
        patience = self.given.patience
        command = millrace(*options, "--timeout", patience, "--json")
        return self.commands.run(row.name, ["env", *variables, *command], 4 * patience).check()

    def attempt(self, row: Row, fill: Callable[[Row], None]) -> None:
        earlier = self.results.find(row.part, row.name)
        if self.given.resume and earlier and earlier.status == OK:
            return
        self.commands.logs = row.logs
        try:
            fill(row)
        except Failure as failure:
            row.status, row.text = failure.status, str(failure)
        except (OSError, ValueError, LookupError, TypeError, ArithmeticError) as error:
            row.status, row.text = FAILED, f"the benchmark could not go on with it: {error!r}"
        # Running out of time says nothing against what was found before.
        is_news = row.status != NO_TIME or not earlier or earlier.status == NO_TIME
        self.add(row, is_kept=is_news)

    def add(self, row: Row, is_kept: bool = True) -> None:
        if is_kept:
            self.results.put(row)
            write_whole(self.given.out / "report.md", markdown(self.results, self.machine()))
        if row.status != OK:
            self.not_ok.append(row)
        logs = f" [{' '.join(row.logs[-2:])}]" if row.status != OK and row.logs else ""
        print(f"{row.status:7} {row.name}: {words(self.results, row)}{logs}", flush=True)
