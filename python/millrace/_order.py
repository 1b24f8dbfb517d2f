"""A loader's place in its run of epochs, and the state that resumes it."""

import collections
import secrets
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from ._arrays import Indices, torch
from ._errors import InputError
from ._sampling import Sampling, launched_ranks
from ._shares import Ending
from ._sources import Source

# How many loaders of each kind have taken a seed that all ranks agree on.
_alike: collections.Counter[object] = collections.Counter()


@dataclass(frozen=True)
class Batches:
    """This process's, with indices of `Source.dataset`."""

    epoch: int
    indices: Indices
    # Counts the times that a sample has come before in this epoch. Each time it is augmented anew.
    repeats: Indices
    sizes: Indices
    reached: Indices
    # The samples of the last step, over all ranks and without any that fill it; 0 if it is full.
    remainder: int


def _repeats_of(order: Indices) -> Indices:
    repeats = np.zeros_like(order)
    if order.size and np.bincount(order).max() > 1:
        ranked = np.argsort(order, kind="stable")
        repeats[ranked] = np.arange(order.size) - np.searchsorted(order[ranked], order[ranked])
    return repeats


class Order:
    def __init__(self, sampling: Sampling, seed: int | None, generator: Any) -> None:
        self.sampling, self.seed, self._generator = sampling, seed, generator
        # Of the next pass.
        self._epoch = self._start = 0
        self._sampler_epoch: int | None = None
        # Where the latest pass stands, until it has ended.
        self._state: dict[str, Any] | None = None
        # Where it began, while it is no more than a look at one batch.
        self._peek: tuple[int, int] | None = None
        self._follows_peek = self._is_announced = False
        self._given = 0

    def draw_seed(self) -> int:
        if not torch:
            return secrets.randbits(63)
        device = "cpu" if self._generator is None else self._generator.device
        seed = torch.empty((), dtype=torch.int64, device=device)
        return int(seed.random_(generator=self._generator))

    def settled_seed(self) -> int:
        if self.seed is not None:
            return self.seed
        sampling, dealer = self.sampling, self.sampling.dealer()
        if dealer.world_size == 1 and (sampling.ranks or launched_ranks()[1] == 1):
            self.seed = self.draw_seed()
        else:
            # Ranks must agree without talking, and scripts often seed each of them differently.
            # Two equal loaders, as for two views of a sample, must still differ.
            kind = len(sampling.dataset), sampling.shuffle, dealer, launched_ranks()
            self.seed = _alike[kind]
            _alike[kind] += 1
        return self.seed

    def set_epoch(self, epoch: int) -> None:
        if epoch != self._epoch:
            self._epoch, self._start = epoch, 0
        self._state = self._peek = None
        self.sampling.set_sampler_epoch(epoch)
        self._sampler_epoch = self.sampling.sampler_epoch

    def next_epoch(self) -> int:
        """Call it once before each pass."""
        # A script that looks at a batch on rank 0 alone must not put that rank an epoch ahead.
        if self._peek and not self._follows_peek and self.sampling.dealer().world_size > 1:
            self._epoch, self._start = self._peek
        self._follows_peek, self._peek = self._peek is not None, None
        chosen = self.sampling.sampler_epoch
        if chosen is not None and chosen != self._sampler_epoch:
            self._epoch, self._start, self._sampler_epoch = chosen, 0, chosen
        return self._epoch

    def begin_epoch(self, source: Source | None) -> Batches:
        """Without a source, the indices are those of the loader's own data set."""
        epoch, start, dealer = self._epoch, self._start, self.sampling.dealer()
        self._state = self._fresh_state()
        order, share = self.sampling.draw(self.settled_seed(), epoch, start)
        if source:
            order = source.indices_within(order)
        repeats = _repeats_of(order)[share.places]
        if self.sampling.is_per_rank:  # two ranks may have the same sample
            rank, ranks = launched_ranks()
            repeats = repeats * ranks + rank
        step = dealer.batch_size * dealer.world_size if dealer.ending is Ending.FILL else 0
        remainder = (len(order) - start) % step if step else 0
        self._announce(len(share.places))
        self._epoch, self._start, self._given = epoch + 1, 0, 0
        self._peek = (epoch, start) if source and len(share.sizes) > 1 else None
        return Batches(epoch, order[share.places], repeats, share.sizes, share.reached, remainder)

    def _announce(self, samples: int) -> None:
        """PyTorch's loader would read everything here, which a script may count on."""
        sampling, dealer = self.sampling, self.sampling.dealer()
        is_implicit = not sampling.ranks and sampling.sampler is None and dealer.world_size > 1
        if is_implicit and dealer.rank == 0 and not self._is_announced:
            self._is_announced = True
            print(
                f"millrace: each of {dealer.world_size} ranks reads its share, {samples} of "
                f"{len(sampling.dataset)} samples here; pass world_size=1 to read all",
                file=sys.stderr,
            )

    def note_reached(self, epoch: int, position: int | None) -> None:
        """None once the loop has asked for a batch after the last."""
        if self._state and self._state["epoch"] == epoch:
            self._state = None if position is None else {**self._state, "position": position}
            self._given += 1
            self._peek = self._peek if self._given == 1 else None

    def _set_up(self) -> dict[str, Any]:
        generator = self.sampling.sampler_generator
        ranks = launched_ranks()[1] if self.sampling.is_per_rank else 1
        return {
            "samples": len(self.sampling.dataset),
            "shuffle": self.sampling.shuffle,
            "sampler_ranks": ranks,
            "sampler_seed": generator.initial_seed() if generator and ranks > 1 else None,
        }

    def _fresh_state(self) -> dict[str, Any]:
        generator = self.sampling.sampler_generator
        return {
            "version": 1,
            "seed": self.settled_seed(),
            "epoch": self._epoch,
            "position": self._start,
            "sampler_epoch": self.sampling.sampler_epoch,
            "sampler_generator": generator.get_state().tolist() if generator else None,
            **self._set_up(),
        }

    def state_dict(self) -> dict[str, Any]:
        return dict(self._state or self._fresh_state())

    def _check_fits(self, state: Mapping[str, Any]) -> None:
        own = self._set_up()
        if state.get("version") != 1 or not {"seed", "epoch", "position", *own} <= state.keys():
            raise InputError("this is not the state of a millrace.DataLoader")
        if own["sampler_seed"] not in (None, state["sampler_seed"]):
            raise InputError(
                "this rank's sampler has a generator with another seed than the state's; "
                "save a state on each rank, or use set_epoch instead"
            )
        changes = {
            "samples": "size of the data set",
            "shuffle": "shuffle",
            "sampler_ranks": "number of ranks that have a sampler each",
        }
        for key, what in changes.items():
            if state["position"] and state[key] != own[key]:
                raise InputError(
                    f"the state is from within an epoch, and the {what} has changed from "
                    f"{state[key]} to {own[key]}; use set_epoch({state['epoch'] + 1}) instead"
                )

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._check_fits(state)
        self.seed, self._epoch, self._start = state["seed"], state["epoch"], state["position"]
        if state["sampler_epoch"] is not None:
            self.sampling.set_sampler_epoch(state["sampler_epoch"])
        if state["sampler_generator"] and (generator := self.sampling.sampler_generator):
            generator.set_state(torch.ByteTensor(state["sampler_generator"]))
        self._sampler_epoch = self.sampling.sampler_epoch
        self._state = self._peek = None
