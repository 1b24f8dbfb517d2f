"""Makes the binaries of a staged Python package safe to load beside anyone else's libraries.

The dynamic loader takes a loaded library for any other of the same name, and prefers a symbol in
the process's global scope, where PyTorch puts its C++ library, to one that a file links against.
So each packed library and each symbol gets a name of its own. RTLD_DEEPBIND would not do: it also
hides a preloaded malloc, and leaves GCC's "unique" symbols shared.
"""

import argparse
import os
import re
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

# What is looked up by name in one file's handle, or is ours alone and is called by plug-ins.
KEPT_SYMBOLS = re.compile(r"millrace|^PyInit_|^mr_alloc_")
# What oneTBB opens by name: its allocator, which is packed, and helpers, which it can do without.
OPENED_BY_TBB = re.compile(rb"lib(?=(tbbmalloc|tbbbind\w*|tcm|irml)\.so\.\d+\0)")
UNWINDER = re.compile(r"_Unwind_|__gcc_personality_|__(de)?register_frame")
# As long as "lib", so that a name can be changed where it lies in a file.
PREFIX = "mr_"


def output_of(*command: str | Path) -> list[str]:
    return subprocess.check_output(command, text=True).splitlines()


@dataclass
class Symbols:
    defined: set[str]
    # What it takes from other files, but for the system's.
    wanted: set[str]
    # The C library unwinds an exiting thread with the system's libgcc_s, and two unwinders do not
    # work together. The packed copy serves only the other files, with arithmetic that is newer.
    unwinds: bool

    @classmethod
    def of(cls, file: Path, nm: Path) -> "Symbols":
        defined, versions = set(), {}
        for line in output_of(nm, "--dynamic", "--format=posix", "--no-sort", file):
            versioned, kind = line.split()[:2]
            name, _, version = versioned.partition("@")
            if kind in "Uwv":
                versions[name] = version
            elif kind != "A":  # the name of a version
                defined.add(name)
        unwinds = any(map(UNWINDER.match, versions))
        system = ("GLIBC_", "GCC_") if unwinds else ("GLIBC_",)
        wanted = {name for name, version in versions.items() if not version.startswith(system)}
        return cls(defined, wanted, unwinds)


def rename_libraries(folder: Path) -> dict[str, str]:
    """Leaves one file for each library, as a wheel holds no links. Maps old names to new ones."""
    aliases: dict[Path, list[str]] = {}
    for file in sorted(folder.iterdir()):
        aliases.setdefault(file.resolve(), []).append(file.name)
    names = {}
    for file, old in aliases.items():
        new = file.rename(folder / (PREFIX + file.name.removeprefix("lib"))).name
        for name in old:
            (folder / name).unlink(missing_ok=True)
            names[name] = new
    return names


def replace_text(file: Path, environment: Path) -> None:
    # Libraries read settings and plug-ins from the folder in which they were installed. That may
    # be a temporary one, which anyone could make again.
    folder = os.fsencode(environment)
    nowhere = b"/nonexistent".ljust(len(folder), b"/")[: len(folder)]
    text = file.read_bytes().replace(folder, nowhere)
    if file.name.startswith(PREFIX + "tbb"):
        text = OPENED_BY_TBB.sub(PREFIX.encode(), text)
        # It looks its allocator's functions up by name. patchelf then makes the hash tables anew.
        text = text.replace(b"scalable_", b"mr_alloc_")
    file.write_bytes(text)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("package", type=Path, help="holds _native*.so and _runtime/")
    parser.add_argument("--environment", type=Path, required=True, help="the libraries' origin")
    parser.add_argument("--nm", type=Path, required=True)
    arguments = parser.parse_args()
    patchelf = Path(sys.executable).with_name("patchelf")
    ours = arguments.package / "_runtime/lib"
    packed = ours / "millrace"

    libraries = rename_libraries(packed)
    files = [
        *packed.iterdir(),
        *ours.glob("*.so"),
        *arguments.package.glob("_native*.so"),
        *arguments.package.glob("_runtime/bin/*"),
    ]
    for file in files:
        replace_text(file, arguments.environment)
    symbols = {file: Symbols.of(file, arguments.nm) for file in files}
    defined = {name for each in symbols.values() for name in each.defined}
    private = {name for name in defined if not KEPT_SYMBOLS.search(name)}

    def isolate(file: Path) -> None:
        folders = [packed] if file.parent == packed else [ours, packed]
        run_path = ":".join(f"$ORIGIN/{os.path.relpath(each, file.parent)}" for each in folders)
        options = ["--force-rpath", "--set-rpath", run_path]
        if file.parent == packed:
            options += ["--set-soname", file.name]
        for needed in output_of(patchelf, "--print-needed", file):
            if needed in libraries and not (needed == "libgcc_s.so.1" and symbols[file].unwinds):
                options += ["--replace-needed", needed, libraries[needed]]
        renamed = (symbols[file].defined | symbols[file].wanted) & private
        with tempfile.NamedTemporaryFile("w") as table:
            # Debuggers read a name with such an ending as a clone of the original.
            table.writelines(f"{name} {name}.mr\n" for name in sorted(renamed))
            table.flush()
            output_of(patchelf, *options, "--rename-dynamic-symbols", table.name, file)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(isolate, files))


if __name__ == "__main__":
    main()
