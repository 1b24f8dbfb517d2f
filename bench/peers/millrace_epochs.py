"""Prints a JSON array of millrace.DataLoader's resident megabytes after each epoch."""

import argparse
import json
import mmap
from pathlib import Path

import millrace
from loader_timing import BATCH_SIZE
from millrace_loader import training_set


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="class folders")
    parser.add_argument("--epochs", type=int, required=True)
    given = parser.parse_args()
    loader = millrace.DataLoader(training_set(given.data), batch_size=BATCH_SIZE, shuffle=True)
    megabytes = []
    for _ in range(given.epochs):
        for _ in loader:
            pass
        pages = int(Path("/proc/self/statm").read_text().split()[1])
        megabytes.append(pages * mmap.PAGESIZE / 1e6)
    print(json.dumps(megabytes))


if __name__ == "__main__":
    main()
