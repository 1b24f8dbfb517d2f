"""`./run lint`: every linter on the files that git does not ignore, or on those that are named."""

import argparse
import re
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

import clang_tidy

ROOT = Path(__file__).resolve().parents[1]
TOOLS = Path(sys.executable).parent


def project_files() -> list[Path]:
    command = ["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard"]
    listing = subprocess.run(command, cwd=ROOT, stdout=subprocess.PIPE, text=True, check=False)
    if listing.returncode != 0:
        sys.exit("lint: git lists the files to check, so lint needs a clone")
    paths = {ROOT / name for name in listing.stdout.split("\0")}
    return sorted(path for path in paths if path.is_file())


def is_shell(file: Path) -> bool:
    if file.suffix:
        return file.suffix == ".sh"
    with file.open("rb") as stream:
        return re.match(rb"#!.*\b(ba)?sh\b", stream.readline()) is not None


def passes(tool: str, options: Sequence[str], files: Sequence[Path]) -> bool:
    if not files:
        return True
    print(f"lint: {tool}, {len(files)} file(s)", flush=True)
    # mypy's launcher names its interpreter in a first line, which a space in the path breaks.
    name, *verb = tool.split()
    program = [sys.executable, "-m", name] if name == "mypy" else [str(TOOLS / name), *verb]
    names = [str(file.relative_to(ROOT)) for file in files]
    return subprocess.run([*program, *options, *names], cwd=ROOT, check=False).returncode == 0


def main() -> int:
    parser = argparse.ArgumentParser(prog="./run lint", description=__doc__)
    parser.add_argument("--fix", action="store_true", help="format the files, and check no more")
    parser.add_argument("--jobs", type=int, default=1, help="clang-tidy processes at once")
    parser.add_argument("files", nargs="*", type=Path, metavar="FILE", help="files or folders")
    arguments = parser.parse_intermixed_args()

    files = project_files()
    if named := [path.resolve() for path in arguments.files]:
        for path in named:
            if not any(file.is_relative_to(path) for file in files):
                parser.error(f"{path} is no file or folder of the project")
        files = [file for file in files if any(map(file.is_relative_to, named))]
    cpp = [file for file in files if file.suffix in clang_tidy.SOURCES | clang_tidy.HEADERS]
    python = [file for file in files if file.suffix in (".py", ".pyi")]
    typed = [file for file in python if not file.is_relative_to(ROOT / "tests")]

    if arguments.fix:
        steps = [
            ("clang-format", ["-i"], cpp),
            ("ruff check", ["--quiet", "--fix-only"], python),
            ("ruff format", ["--quiet"], python),
        ]
    else:
        steps = [
            ("clang-format", ["--dry-run", "--Werror"], cpp),
            ("ruff check", ["--quiet"], python),
            ("ruff format", ["--quiet", "--diff"], python),
            ("mypy", ["--no-error-summary"], typed),
            ("shellcheck", [], [file for file in files if is_shell(file)]),
        ]
    failed = [tool for tool, options, chosen in steps if not passes(tool, options, chosen)]
    if not arguments.fix and not clang_tidy.passes(
        TOOLS / "clang-tidy", ROOT, cpp, arguments.jobs, joins=not named
    ):
        failed.append("clang-tidy")
    print(f"lint: {', '.join(failed)} failed" if failed else "lint: passed")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
