"""Runs gpu.py's commands, each within a time limit, and keeps all that they print."""

import contextlib
import json
import math
import os
import re
import shlex
import signal
import subprocess
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

OK, FAILED, HUNG, CRASHED, NO_TIME = "ok", "FAILED", "HUNG", "CRASHED", "no time"


class Failure(Exception):
    def __init__(self, status: str, cause: str) -> None:
        super().__init__(cause)
        self.status = status


@dataclass
class Ended:
    code: int | None  # None if it was stopped
    text: str  # standard output and error
    why_stopped: Failure | None = None

    def failure(self) -> Failure | None:
        if self.code is None:
            return self.why_stopped
        if self.code == 0:
            return None
        lines = self.text.strip().splitlines() or [f"exit status {self.code}"]
        errors = [line for line in lines if re.match(r"millrace: |.*\wError: ", line)]
        cause = (errors or lines)[-1].removeprefix("millrace: ")
        if self.code < 0:
            return Failure(CRASHED, f"{signal.strsignal(-self.code)}, after: {cause}")
        return Failure(HUNG if "no progress" in cause else FAILED, cause)

    def check(self) -> "Ended":
        if failure := self.failure():
            raise failure
        return self

    def json(self) -> Any:
        """The last object that starts a line, since libraries print too."""
        starts = [match.start() for match in re.finditer(r'^\{\s*"', self.text, re.MULTILINE)]
        if not starts:
            raise self.failure() or Failure(FAILED, "it printed no JSON")
        return json.JSONDecoder().raw_decode(self.text, starts[-1])[0]

    def fallbacks(self) -> str:
        """What Millrace said of slower paths that it took, to go at the end of a row."""
        said = re.findall(r"^(?:warning: )?cuda:\d.*", self.text, re.MULTILINE)
        more = f" (and {len(said) - 1} more such notices)" if len(said) > 1 else ""
        return f"; {said[0]}{more}" if said else ""


def stop(process: subprocess.Popen[bytes]) -> None:
    """torchrun passes SIGTERM on to its ranks. A process within the driver may outlast SIGKILL."""
    for how in [signal.SIGTERM, signal.SIGKILL]:
        with contextlib.suppress(ProcessLookupError, subprocess.TimeoutExpired):
            os.killpg(process.pid, how)
            process.wait(2)


class Commands:
    def __init__(self, out: Path, scratch: Path) -> None:
        self.folder = out / "logs"
        self.folder.mkdir(parents=True, exist_ok=True)
        self.scratch = scratch
        self.deadline = math.inf
        self.logs: list[str] = []

    def run(
        self,
        name: str,
        command: list[str],
        seconds: float = math.inf,
        should_stop: Callable[[int], bool] = lambda _: False,
    ) -> Ended:
        """It counts as hung after `seconds`. `should_stop` is told the log's size, often."""
        began = time.monotonic()
        if began >= self.deadline:
            raise Failure(NO_TIME, "not started; add --resume to the same command")
        words = "-".join(re.findall(r"[a-z0-9]+", name.lower()))
        log = self.folder / f"{len(list(self.folder.iterdir())) + 1:03}-{words}.log"
        self.logs.append(log.name)
        header = f"$ {shlex.join(command)}\n"
        why_stopped = None
        with log.open("ab", buffering=0) as file:
            file.write(os.fsencode(header))
            process = subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stdout=file,
                stderr=file,
                env=os.environ | {"TMPDIR": str(self.scratch), "PYTHONUNBUFFERED": "1"},
                start_new_session=True,
            )
            try:
                while process.poll() is None and not why_stopped and not should_stop(file.tell()):
                    time.sleep(0.02)
                    if time.monotonic() > began + seconds:
                        why_stopped = Failure(HUNG, f"killed after {seconds:g} s")
                    elif time.monotonic() > self.deadline:
                        why_stopped = Failure(NO_TIME, "killed when the part's time was over")
            finally:
                if (code := process.poll()) is None:
                    stop(process)
            text = log.read_bytes()[len(os.fsencode(header)) :].decode(errors="replace")
            ending = "stopped" if code is None else f"exit status {code}"
            file.write(f"\n[{ending} after {time.monotonic() - began:.1f} s]\n".encode())
        return Ended(code, text, why_stopped)
