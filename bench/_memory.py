"""The peak resident memory of a process and all its descendants, on Linux."""

import contextlib
import os
import shutil
import time
from pathlib import Path

from _turns import text_of


def field(process: int, file: str, name: str) -> int:
    """A number from /proc; 0 once the process has ended."""
    with contextlib.suppress(OSError):
        for line in Path(f"/proc/{process}/{file}").read_text().splitlines():
            if line.startswith(f"{name}:"):
                return int(line.split()[1])
    return 0


def family_of(root: int) -> list[int]:
    ids = [int(name) for name in os.listdir("/proc") if name.isdigit()]
    parents = {process: field(process, "status", "PPid") for process in ids}
    family = [root]
    for member in family:
        family += [process for process, parent in parents.items() if parent == member]
    return family


def unshared_kibibytes(process: int) -> int:
    return sum(field(process, "smaps_rollup", name) for name in ("Pss_Anon", "Pss_File"))


def peak_megabytes(command: list[str]) -> float:
    """The larger of two lower bounds: the kernel's high-water mark for the largest process, and
    the sampled sum of proportional set sizes, in which a page that workers share counts once.
    Workers' batches lie in /dev/shm, where no process may have them mapped, so its growth stands
    for their shared memory. Sampling slows the command, so it must not be a timed one."""
    kibibytes, shared_before = [0], shutil.disk_usage("/dev/shm").used

    def watch(root: int) -> None:
        while os.waitid(os.P_PID, root, os.WEXITED | os.WNOHANG | os.WNOWAIT) is None:
            family = family_of(root)
            kibibytes.extend(field(process, "status", "VmHWM") for process in family)
            if len(family) > 1:
                shared = max(shutil.disk_usage("/dev/shm").used - shared_before, 0) // 1024
                kibibytes.append(shared + sum(map(unshared_kibibytes, family)))
            time.sleep(0.05)

    text_of(command, watch)
    return max(kibibytes) * 1024 / 1e6
