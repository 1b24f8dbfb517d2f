"""pip's way in (PEP 517): a wheel comes from `./run wheel`, which installs the toolchain first.

Metadata and source archives need no build, and are left to scikit-build-core.
"""

import os
import subprocess
import sys
from pathlib import Path
from typing import NoReturn

from scikit_build_core.build import (  # type: ignore[import-not-found]
    build_sdist,
    prepare_metadata_for_build_wheel,
)

__all__ = ["build_editable", "build_sdist", "build_wheel", "prepare_metadata_for_build_wheel"]

ROOT = Path(__file__).resolve().parents[2]


def build_wheel(
    wheel_directory: str, config_settings: object = None, metadata_directory: str | None = None
) -> str:
    # pip isolates this interpreter through these, which would break conda's and the toolchain's.
    variables = {name: text for name, text in os.environ.items() if not name.startswith("PYTHON")}
    # Through bash, since an unpacked ZIP archive has no executable files.
    command = ["bash", str(ROOT / "run"), "wheel", "--local", wheel_directory]
    built = subprocess.run(command, env=variables, stdout=subprocess.PIPE, check=False)
    if built.returncode != 0:
        sys.exit("millrace: `./run wheel` failed, for the reason above")
    return Path(os.fsdecode(built.stdout.rstrip())).name


def build_editable(
    wheel_directory: str, config_settings: object = None, metadata_directory: str | None = None
) -> NoReturn:
    sys.exit(
        "millrace: there is no editable install; leave out -e. To work on the package, run "
        "`./run build millrace_python`, and put build/release/python on PYTHONPATH "
        "(Python 3.12 or later)"
    )
