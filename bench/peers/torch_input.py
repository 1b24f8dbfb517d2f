"""Times DataLoader set-ups alone. Prints a JSON array with an object for each."""

import argparse
import itertools
import json
import time

import torch
from torch_batches import argument_parser, batches, shards_in


def rate_of(given: argparse.Namespace, pipeline: str, workers: int) -> float:
    stream = batches(given, pipeline, workers)

    def take_a_round() -> int:
        """Workers deliver in rotation, so only whole rounds measure their pace."""
        return sum(len(labels) for _, labels in itertools.islice(stream, max(workers, 1)))

    for _ in range(3):
        take_a_round()
    samples, began = 0, time.perf_counter()
    while (seconds := time.perf_counter() - began) < given.seconds:
        samples += take_a_round()
    return samples / seconds


def main() -> None:
    parser = argument_parser(__doc__)
    parser.add_argument("set_ups", nargs="+", metavar="PIPELINE:WORKERS")
    parser.add_argument("--seconds", type=float, required=True)
    given = parser.parse_intermixed_args()
    all_threads = torch.get_num_threads()
    results = []
    for set_up in given.set_ups:
        pipeline, count = set_up.split(":")
        workers = int(count)
        # Spinning OpenMP threads would take the workers' cores.
        torch.set_num_threads(max(all_threads - workers, 1))
        name = f"PyTorch {torch.__version__}, {pipeline}, workers={workers}"
        name += ", webdataset" if shards_in(given.data) else ""
        results.append({"name": name, "rate": rate_of(given, pipeline, workers)})
    print(json.dumps(results))


if __name__ == "__main__":
    main()
