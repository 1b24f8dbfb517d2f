"""The global generators that users' Python code draws from."""

import contextlib
import random
from collections.abc import Iterator

import numpy as np

from ._arrays import torch


def seed_generators(key: int) -> None:
    random.seed(key)
    # Both of these take 32 bits. Equal seeds would give them the same numbers.
    np.random.seed(key >> 32)
    if torch:
        torch.default_generator.manual_seed(key & 0xFFFFFFFF)


@contextlib.contextmanager
def generators_kept() -> Iterator[None]:
    """So that the script's own draws, such as dropout's, do not depend on the loader's."""
    states = random.getstate(), np.random.get_state(), torch.get_rng_state() if torch else None
    try:
        yield
    finally:
        random.setstate(states[0])
        np.random.set_state(states[1])
        if torch:
            torch.set_rng_state(states[2])
