"""One seed for all ranks. A collective would hang if only some of them used the loader."""

import collections
import contextlib
import datetime
from typing import Any

from ._arrays import torch

_PATIENCE = datetime.timedelta(seconds=30)
# Two equal loaders, as for two views of a sample or for two epochs, must not get one seed.
_alike: collections.Counter[object] = collections.Counter()


def has_process_group() -> bool:
    return bool(torch and torch.distributed.is_available() and torch.distributed.is_initialized())


def seed_without_talking(kind: object) -> int:
    _alike[kind] += 1
    return _alike[kind] - 1


def _store() -> Any:
    return torch.distributed.distributed_c10d._get_default_store()


def first_word(topic: str, own: str) -> str:
    """What the first rank to speak of it has said. It does not wait."""
    return str(_store().compare_set(f"millrace/{topic}", "", own).decode())


def agreed_seed(kind: str, own: int) -> int:
    """Rank 0's for the same loader, through the process group's store. If that rank is very late,
    it takes the seed of the first that stops waiting."""
    topic = f"seed/{kind}/{seed_without_talking(kind)}"
    if torch.distributed.get_rank() > 0:
        with contextlib.suppress(RuntimeError):
            _store().wait([f"millrace/{topic}"], _PATIENCE)
    return int(first_word(topic, str(own)))
