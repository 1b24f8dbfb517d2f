"""Runs clang-tidy with the release build's commands, and remembers clean results by content."""

import functools
import hashlib
import json
import os
import re
import shlex
import subprocess
import tempfile
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path

from lint_batches import batches

SOURCES = {".c", ".cc", ".cpp", ".cxx", ".cu"}
HEADERS = {".h", ".hh", ".hpp", ".cuh", ".inc", ".inl", ".ipp"}
# -H lists the headers that were read. Some of GCC's options mean nothing to Clang.
EXTRA_ARGUMENTS = [
    "-H",
    "-Wno-unknown-warning-option",
    "-Wno-ignored-optimization-argument",
    "-Wno-unused-command-line-argument",
]


@dataclass(frozen=True)
class Unit:
    file: Path
    directory: Path
    arguments: list[str]  # the compiler and its options, without the input and the output


@dataclass(frozen=True)
class Result:
    clean: bool
    inputs: set[Path]


@functools.cache
def digest(file: Path) -> str:
    return hashlib.sha256(file.read_bytes()).hexdigest() if file.is_file() else "missing"


@functools.cache
def resolved(directory: Path, name: str) -> Path:
    return (directory / name).resolve()


def sources_of(root: Path, file: Path) -> list[Path]:
    """The file itself, or those that a unity build has joined in it."""
    if file.parent.name != "Unity":
        return [file]
    names = re.findall(r'#include "(.*)"', file.read_text())
    return [resolved(root, name) for name in names]


def host_units(root: Path, build: Path) -> dict[Path, Unit]:
    """The first command for each file. Kernels have one because tests run them on the host."""
    units: dict[Path, Unit] = {}
    for entry in json.loads((build / "compile_commands.json").read_text()):
        arguments = shlex.split(entry["command"])
        # Clang cannot read GCC's precompiled headers, and they would hide a missing #include.
        for at in [at for at, word in enumerate(arguments) if word.endswith("cmake_pch.hxx")]:
            del arguments[at - 1 : at + 1]
        options = arguments[: arguments.index("-o")]
        for file in sources_of(root, Path(entry["file"]).resolve()):
            units.setdefault(file, Unit(file, Path(entry["directory"]), options))
    return units


def header_unit(header: Path, units: dict[Path, Unit]) -> Unit:
    """A header on its own, with the options of the nearest source of its kind."""

    def nearness(source: Path) -> tuple[bool, int]:
        same_kind = (source.suffix == ".cu") == (header.suffix == ".cuh")
        return same_kind, len(os.path.commonpath([source, header]))

    nearest = units[max(units, key=nearness)]
    return Unit(header, nearest.directory, [*nearest.arguments, "-x", "c++-header"])


def check(tool: Path, root: Path, unit: Unit, *, reports: bool = True) -> Result:
    arguments = [*unit.arguments, *EXTRA_ARGUMENTS, "-c", str(unit.file)]
    key = hashlib.sha256(json.dumps(arguments).encode()).hexdigest()
    record = root / "build/lint/clang-tidy" / f"{key}.json"
    if record.exists():
        digests = {Path(name): value for name, value in json.loads(record.read_text()).items()}
        if all(digest(file) == value for file, value in digests.items()):
            return Result(True, set(digests))

    record.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=record.parent) as name:
        scratch = Path(name)
        entry = {"file": str(unit.file), "directory": str(unit.directory), "arguments": arguments}
        (scratch / "compile_commands.json").write_text(json.dumps([entry]))
        started = scratch.stat().st_mtime_ns
        command = [str(tool), "--quiet", "-p", name, str(unit.file)]
        process = subprocess.run(command, capture_output=True, text=True, check=False)

        included = re.compile(r"^\.+ (.*)\n", re.MULTILINE)
        inputs = {resolved(unit.directory, name) for name in included.findall(process.stderr)}
        inputs.add(unit.file)
        if process.returncode != 0:
            if reports:
                print(process.stdout + included.sub("", process.stderr), end="", flush=True)
            return Result(False, inputs)
        # What was saved during the check may not be what was checked.
        if all(file.stat().st_mtime_ns <= started for file in inputs):
            rules = [folder / ".clang-tidy" for folder in unit.file.parents]
            known = {str(file): digest(file) for file in [*inputs, *rules, tool]}
            (scratch / "record").write_text(json.dumps(known))
            (scratch / "record").replace(record)
        return Result(True, inputs)


def check_together(tool: Path, root: Path, units: list[Unit]) -> list[Result]:
    """Only a file that was checked alone is reported, since files may also just clash."""
    if len(units) == 1:
        return [check(tool, root, units[0])]
    text = "".join(f'#include "{unit.file}"\n' for unit in units)
    joined = root / "build/lint/joined" / f"{hashlib.sha256(text.encode()).hexdigest()}.cpp"
    joined.parent.mkdir(parents=True, exist_ok=True)
    joined.write_text(text)
    result = check(tool, root, replace(units[0], file=joined), reports=False)
    if result.clean:
        return [result]
    half = len(units) // 2
    return check_together(tool, root, units[:half]) + check_together(tool, root, units[half:])


def in_batches(root: Path, units: list[Unit]) -> list[list[Unit]]:
    """By top folder and options, the largest first."""
    kinds: dict[tuple[str, ...], dict[Path, Unit]] = {}
    for unit in units:
        options = [word for word in unit.arguments if not word.startswith(("-O", "-W"))]
        kinds.setdefault((unit.file.relative_to(root).parts[0], *options), {})[unit.file] = unit
    dealt = [[kind[file] for file in batch] for kind in kinds.values() for batch in batches(kind)]
    return sorted(dealt, key=len, reverse=True)


def passes(tool: Path, root: Path, files: Sequence[Path], jobs: int, *, joins: bool) -> bool:
    """Checks every source, then every header that none of them includes."""
    if not files:
        return True
    build = root / "build/release"
    units = host_units(root, build)
    if re.search(r"^MILLRACE_CUDA:\w+=OFF$", (build / "CMakeCache.txt").read_text(), re.MULTILINE):
        needs_cuda = {file for file in files if "cuda" in file.relative_to(root).parts} - set(units)
        for file in sorted(needs_cuda):
            print(f"lint: clang-tidy skips {file.relative_to(root)}, which needs the CUDA toolkit")
        files = [file for file in files if file not in needs_cuda]

    print(f"lint: clang-tidy, {len(files)} file(s)", flush=True)
    with ThreadPoolExecutor(jobs) as pool:
        check_unit = functools.partial(check, tool, root)
        sources = [units[file] for file in files if file in units]
        dealt = in_batches(root, sources) if joins else [[unit] for unit in sources]
        checked = pool.map(functools.partial(check_together, tool, root), dealt)
        results = [result for batch in checked for result in batch]
        rest = sorted(set(files).difference(*(result.inputs for result in results)))
        headers = [header_unit(file, units) for file in rest if file.suffix in HEADERS]
        results += pool.map(check_unit, headers)
    unbuilt = [file for file in rest if file.suffix in SOURCES]
    for file in unbuilt:
        print(f"{file}: error: no target compiles this for the host; add it to a CMakeLists.txt")
    return not unbuilt and all(result.clean for result in results)
