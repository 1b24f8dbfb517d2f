"""The virtual environment for the peers that conda-forge lacks."""

import os
import re
import sys
import sysconfig
from pathlib import Path

from _turns import peer, text_of

ROOT = Path(__file__).resolve().parents[1]
REQUIREMENTS = ROOT / "scripts" / "environments" / "loaders.txt"
PREFIX = ROOT / ".deps" / "loaders"
PYTHON = str(PREFIX / "bin" / "python")
FFMPEG = Path(sysconfig.get_path("platlib", vars={"platbase": PREFIX})) / "av.libs"


def requirement(package: str) -> str:
    lines = REQUIREMENTS.read_text().splitlines()
    return next(line for line in lines if re.split("[<>=]", line)[0] == package)


def name_ffmpeg_plainly() -> None:
    """A wheel's libraries have a hash in their names, and SPDL asks for them without it."""
    for library in list(FFMPEG.glob("lib*")):
        if parts := re.match(r"(lib(?:av|sw)[a-z]+)-\w+(\.so\.\d+)", library.name):
            link = FFMPEG / "".join(parts.groups())
            link.unlink(missing_ok=True)
            link.symlink_to(library.name)


def install(packages: tuple[str, ...]) -> None:
    """One peer's packages, so that its failure, a RuntimeError, leaves the others usable."""
    wanted = [requirement(package) for package in packages]
    stamp, state = PREFIX / f"{packages[0]}.installed", "\n".join([sys.version, PYTHON, *wanted])
    if stamp.is_file() and stamp.read_text() == state:
        return
    if os.environ.get("MILLRACE_OFFLINE", "").lower() not in ("", "0", "false", "no", "off"):
        raise RuntimeError(f"MILLRACE_OFFLINE forbids installing {' and '.join(packages)}")
    print(f"Installing {' and '.join(packages)} into {PREFIX}", flush=True)
    text_of([sys.executable, "-m", "venv", "--system-site-packages", str(PREFIX)])
    text_of([PYTHON, "-m", "pip", "install", *wanted])
    name_ffmpeg_plainly()
    stamp.write_text(state)


def pypi_peer(script: str, *arguments: object) -> list[str]:
    # A wheel would load the system's libstdc++, which may be too old for conda's packages.
    preload = f"LD_PRELOAD={Path(sys.base_prefix) / 'lib' / 'libstdc++.so.6'}"
    return ["env", preload, f"LD_LIBRARY_PATH={FFMPEG}", PYTHON, *peer(script, *arguments)[1:]]
