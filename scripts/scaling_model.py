"""Prints the scaling model of docs/internals/benchmarks.md. Nothing in it is measured."""

import math
from dataclasses import dataclass

GPUS_A_HOST = 8
BYTES_A_SECOND_IN_HOST = 300e9
SHARE_OF_LINK_SPEED = 0.8
LINK_GIGABITS = (100, 3200)
BUCKET_BYTES = 16 << 20
SHARE_OF_BACKWARD = 2 / 3


@dataclass(frozen=True)
class Work:
    name: str
    gradient_bytes: float
    last_bucket_bytes: float
    step_seconds: float


WORKS = (
    Work("ResNet-50", 4 * 25_557_032, 1 << 20, 0.032),
    Work("GPT-2", 4 * 124_439_808, 4 * 50_257 * 768, 0.066),
)


def ring_bytes(size: float, members: int) -> float:
    return 2 * size * (members - 1) / members


def all_reduce_seconds(size: float, calls: int, hosts: int, gigabits: int) -> float:
    within = ring_bytes(size, GPUS_A_HOST) / BYTES_A_SECOND_IN_HOST
    between = ring_bytes(size, hosts) / (SHARE_OF_LINK_SPEED * gigabits * 1e9 / 8)
    return within + between + calls * 20e-6 * (1 + math.log2(hosts))


def cell(work: Work, hosts: int, gigabits: int) -> str:
    calls = math.ceil(work.gradient_bytes / BUCKET_BYTES)
    whole = all_reduce_seconds(work.gradient_bytes, calls, hosts, gigabits)
    last = all_reduce_seconds(work.last_bucket_bytes, 1, hosts, gigabits)
    exposed = last + max(whole - last - SHARE_OF_BACKWARD * work.step_seconds, 0)
    busy = work.step_seconds / (work.step_seconds + exposed)
    return f"{whole * 1e3:.1f} ms, {1 - exposed / whole:.0%} hidden: **{busy:.0%}**"


def main() -> None:
    heads = ["GPUs"]
    for work in WORKS:
        heads += [f"{work.name}: MB a host", *(f"{speed:,} Gb/s" for speed in LINK_GIGABITS)]
    print(f"| {' | '.join(heads)} |\n|{'---|' * len(heads)}")
    for gpus in (8, 16, 64, 256, 1024):
        hosts = gpus // GPUS_A_HOST
        row = [f"{gpus:,}"]
        for work in WORKS:
            row.append(f"{ring_bytes(work.gradient_bytes, hosts) / 1e6:.0f}")
            row += [cell(work, hosts, speed) for speed in LINK_GIGABITS]
        print(f"| {' | '.join(row)} |")


if __name__ == "__main__":
    main()
