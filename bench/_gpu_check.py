"""The part `check`: `doctor`, and the device suite in as many processes as its failures take."""

import re
import time
from collections import Counter
from functools import partial
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

from _gpu_apps import devices
from _gpu_commands import CRASHED, FAILED, HUNG, NO_TIME, OK, Failure
from _gpu_results import Row
from _gpu_session import Session
from _turns import millrace

SKIPPED = "skipped"


def doctor(session: Session, row: Row) -> None:
    ended = session.commands.run("doctor", millrace("doctor", "--json"), 2 * session.given.patience)
    row.facts = found = ended.json()
    ops = [(device["name"], op) for device in found["devices"] for op in device["ops"]]
    wrong = [f"{op['op']} in {op['type']} on {name}" for name, op in ops if op["problem"]]
    problems = [f"{len(wrong)} of {len(ops)} ops fail: {', '.join(wrong)}"] if wrong else []
    problems += [f"the first says {op['problem']}" for _, op in ops if op["problem"]][:1]
    problems += filter(None, [found["all_reduce"]["problem"], found["cuda_unavailable"]])
    if problems:
        raise Failure(FAILED, "; ".join(problems + found["advice"]))
    ended.check()
    row.text = "; ".join([f"{len(ops)} ops agree with the CPU's", *found["advice"]])


class Progress:
    """Follows the XML file that Catch2 writes as it goes, up to the first case that fails."""

    def __init__(self, file: Path, patience: float) -> None:
        file.write_bytes(b"")
        self.file, self.read = file, 0
        self.parser: Any = ElementTree.XMLPullParser(["start", "end"])
        self.patience = patience
        self.sound: dict[str, str] = {}
        self.case: str | None = None  # running, or failed
        self.heard, self.heard_at = 0, time.monotonic()
        self.failure: Failure | None = None

    def follow(self) -> None:
        try:
            self.read_on()
        except ElementTree.ParseError as error:
            # A signal, such as the one that ends the suite at a failure, has Catch2 write its last
            # words into the middle of an element.
            self.failure = self.failure or Failure(FAILED, f"its report breaks off: {error}")

    def read_on(self) -> None:
        with self.file.open("rb") as file:
            file.seek(self.read)
            self.parser.feed(file.read())
            self.read = file.tell()
        for event, element in self.parser.read_events():
            if self.failure or element.tag != "TestCase":
                continue
            self.case = element.get("name")
            if event == "start":
                continue
            result = element.find("OverallResult")
            if result.get("success") == "true":
                self.sound[element.get("name")] = OK if result.get("skips") == "0" else SKIPPED
                self.case = None
            else:
                self.failure = failure_in(element)

    def should_stop(self, log_bytes: int) -> bool:
        """The log gets a line for each shape and type of a case."""
        self.follow()
        if log_bytes > self.heard:
            self.heard, self.heard_at = log_bytes, time.monotonic()
        if not self.failure and time.monotonic() > self.heard_at + self.patience:
            self.failure = Failure(HUNG, f"killed after {self.patience:g} s of silence")
        return self.failure is not None


def failure_in(case: ElementTree.Element) -> Failure:
    for tag in ["FatalErrorCondition", "Exception", "Failure", "Expression"]:
        if (found := case.find(f".//{tag}")) is not None:
            place = f"{Path(found.get('filename', '')).name}:{found.get('line')}"
            said = " ".join(" ".join(found.itertext()).split())[:300]
            return Failure(CRASHED if tag == "FatalErrorCondition" else FAILED, f"{place}: {said}")
    return Failure(FAILED, "see the log")


def suite_program() -> Path:
    return Path(millrace()[0]).with_name("millrace_device_tests")


def list_cases(session: Session, tags: str) -> list[str]:
    """Those that have one of `tags`, within --cases."""
    file = session.commands.scratch / "cases.xml"
    listing = ["--list-tests", "--order", "decl", "--reporter", f"xml::out={file}"]
    session.commands.run("cases", [str(suite_program()), *session.given.cases, *listing]).check()
    cases = ElementTree.parse(file).findall("TestCase")
    if not cases:
        raise Failure(FAILED, "no case matches --cases")
    return [c.findtext("Name", "") for c in cases if re.search(tags, c.findtext("Tags", ""))]


def run_until_failure(session: Session, name: str, variable: str, cases: list[str]) -> Progress:
    names = session.commands.scratch / "cases.txt"
    escaped = [re.sub(r'[\\,"\[\]]', r"\\\g<0>", case) for case in cases]
    names.write_text("".join(f'"{case}"\n' for case in escaped), encoding="utf-8")
    progress = Progress(session.commands.scratch / "suite.xml", 2 * session.given.patience)
    command = ["env", f"MILLRACE_TEST_DEVICES={devices(session.cards())}", *variable.split()]
    command += [str(suite_program()), "--input-file", str(names), "--order", "decl"]
    command += ["--durations", "yes", "--reporter", "console"]
    command += ["--reporter", f"xml::out={progress.file}"]
    ended = session.commands.run(name, command, should_stop=progress.should_stop)
    progress.follow()
    # Catch2 exits with 4 when it has skipped every case.
    if not progress.failure and ended.code != 4:
        progress.failure = ended.failure()
    return progress


def suite(session: Session, variable: str, tags: str, row: Row) -> None:
    """A CUDA error can last for the process, so the cases after a failure get a new one."""
    results, earlier = session.results, session.results.find(row.part, row.name)
    cases = list_cases(session, tags)
    kept = earlier.facts if earlier and session.given.resume else {}
    row.facts = outcomes = {case: kept[case] for case in cases if kept.get(case) in (OK, SKIPPED)}
    while left := [case for case in cases if case not in outcomes]:
        if time.monotonic() >= session.commands.deadline:
            break
        progress = run_until_failure(session, row.name, variable, left)
        outcomes.update(progress.sound)
        mended = [f"{row.name}: {case}" for case in progress.sound]
        results.rows = [each for each in results.rows if each.name not in mended]
        failure = progress.failure
        if not failure or failure.status == NO_TIME:
            break
        if progress.case is None:
            raise Failure(failure.status, f"outside any case, after {len(outcomes)}: {failure}")
        outcomes[progress.case] = failure.status
        name = f"{row.name}: {progress.case}"
        session.add(
            Row("check", name, status=failure.status, text=str(failure), logs=row.logs[-1:])
        )
    counts = Counter(outcomes.get(case, "not run") for case in cases)
    row.text = ", ".join([f"{len(cases)} cases", *(f"{n} {word}" for word, n in counts.items())])
    if counts.keys() - {OK, SKIPPED}:
        row.status = FAILED if counts.keys() & {FAILED, HUNG, CRASHED} else NO_TIME


def check(session: Session) -> None:
    paths = [("", "", "")]
    if session.cards() == 1:
        paths += [(" with NCCL forced", "MILLRACE_FORCE_NCCL=1", "collectives|streams")]
    paths += [(" with own kernels", "MILLRACE_OWN_KERNELS=1", "")]
    for path, variable, tags in paths:
        name = " ".join([f"suite{path}", *session.given.cases])
        session.attempt(Row("check", name), partial(suite, session, variable, tags))
