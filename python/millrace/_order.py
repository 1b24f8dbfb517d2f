"""A loader's place in its run of epochs, and the state that resumes it."""

import secrets
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from ._arrays import Indices, torch
from ._errors import InputError
from ._sampling import Sampling, launched_ranks
from ._seeds import agreed_seed, has_process_group, seed_without_talking
from ._shares import Ending
from ._sources import Source

_announced: set[object] = set()


@dataclass(frozen=True)
class Batches:
    """This process's, with indices of `Source.dataset`."""

    # The loader's, before the first of them.
    state: dict[str, Any]
    indices: Indices
    # Counts the times that a sample has come before in this epoch. Each time it is augmented anew.
    repeats: Indices
    sizes: Indices
    reached: Indices
    # The samples of the last step, over all ranks and without any that fill it; 0 if it is full.
    remainder: int
    suits_blocks: bool


def _repeats_of(order: Indices) -> Indices:
    repeats = np.zeros_like(order)
    if order.size and np.bincount(order).max() > 1:
        ranked = np.argsort(order, kind="stable")
        repeats[ranked] = np.arange(order.size) - np.searchsorted(order[ranked], order[ranked])
    return repeats


class Order:
    def __init__(self, sampling: Sampling, seed: int | None, generator: Any) -> None:
        self.sampling, self.wanted_seed, self._generator = sampling, seed, generator
        self._seed: int | None = None
        # The ranks had no process group yet, so the seed is one that needs no agreement.
        self._is_provisional = False
        # Of the next pass.
        self.epoch = self._start = 0
        self._sampler_epoch: int | None = None
        # Of the pass after a resumed one, if other passes had run within that.
        self._then = 0
        # Where the latest pass stands, until it has ended.
        self._state: dict[str, Any] | None = None
        # Where it began, while it is no more than a look at one batch.
        self._peek: tuple[int, int] | None = None
        self._follows_peek = False
        self._given = 0

    def _own_seed(self) -> int:
        if self.wanted_seed is not None:
            return self.wanted_seed
        if not torch:
            return secrets.randbits(63)
        device = "cpu" if self._generator is None else self._generator.device
        seed = torch.empty((), dtype=torch.int64, device=device)
        return int(seed.random_(generator=self._generator))

    def settled_seed(self) -> int:
        if self._seed is not None and not (self._is_provisional and has_process_group()):
            return self._seed
        sampling, dealer = self.sampling, self.sampling.dealer()
        kind = f"{len(sampling.dataset)}/{sampling.shuffle}/{dealer.batch_size}"
        self._is_provisional = False
        if dealer.world_size == 1 and (sampling.ranks or launched_ranks()[1] == 1):
            self._seed = self._own_seed()
        elif has_process_group():
            self._seed = agreed_seed("sampler" if sampling.is_per_rank else kind, self._own_seed())
        else:
            self._seed, self._is_provisional = self.wanted_seed, True
            if self._seed is None:
                self._seed = seed_without_talking((kind, dealer.rank, launched_ranks()))
        return self._seed

    def set_epoch(self, epoch: int) -> None:
        if epoch != self.epoch:
            self.epoch, self._start, self._then = epoch, 0, 0
        self._state = self._peek = None
        self.sampling.set_sampler_epoch(epoch)
        self._sampler_epoch = self.sampling.sampler_epoch

    def next_epoch(self) -> int:
        """Call it once before each pass."""
        # A look at one batch must not put its rank an epoch ahead, or lose a loaded position.
        is_costly = self._peek and (self._peek[1] or self.sampling.dealer().world_size > 1)
        if self._peek and is_costly and not self._follows_peek:
            self.epoch, self._start = self._peek
        self._follows_peek, self._peek = self._peek is not None, None
        chosen = self.sampling.sampler_epoch
        if chosen is not None and chosen != self._sampler_epoch:
            self.epoch, self._start, self._sampler_epoch = chosen, 0, chosen
        return self.epoch

    def begin_epoch(self, source: Source | None) -> Batches:
        """Without a source, the indices are those of the loader's own data set."""
        epoch, start, dealer = self.epoch, self._start, self.sampling.dealer()
        state = self._state = self._fresh_state()
        order, share = self.sampling.draw(state["seed"], epoch, start)
        if source:
            order = source.indices_within(order)
        repeats = _repeats_of(order)[share.places]
        if self.sampling.is_per_rank:  # two ranks may have the same sample
            rank, ranks = launched_ranks()
            repeats = repeats * ranks + rank
        step = dealer.batch_size * dealer.world_size if dealer.ending is Ending.FILL else 0
        remainder = (len(order) - start) % step if step else 0
        self._announce()
        self.epoch, self._start, self._given, self._then = max(epoch + 1, self._then), 0, 0, 0
        self._peek = (epoch, start) if source and len(share.sizes) > 1 else None
        return Batches(
            state,
            order[share.places],
            repeats,
            share.sizes,
            share.reached,
            remainder,
            self.sampling.suits_blocks(),
        )

    def _announce(self) -> None:
        """PyTorch's loader would read everything here, which a script may count on."""
        sampling, dealer = self.sampling, self.sampling.dealer()
        is_implicit = not sampling.ranks and sampling.sampler is None and dealer.world_size > 1
        if is_implicit and dealer.rank == 0 and len(sampling.dataset) not in _announced:
            _announced.add(len(sampling.dataset))
            print(
                f"millrace: {dealer.world_size} ranks share out {len(sampling.dataset)} samples, "
                "so add up metrics over the ranks, or pass world_size=1 to read all",
                file=sys.stderr,
            )

    def note_reached(self, batches: Batches, position: int | None) -> None:
        """None once the loop has asked for a batch after the last."""
        reached = {**batches.state, "position": position, "next_epoch": self.epoch}
        self._state = None if position is None else reached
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
            "epoch": self.epoch,
            "position": self._start,
            "next_epoch": max(self.epoch + 1, self._then),
            "sampler_epoch": self.sampling.sampler_epoch,
            "sampler_generator": generator.get_state().tolist() if generator else None,
            **self.sampling.mixing_state(),
            **self._set_up(),
        }

    def state_dict(self) -> dict[str, Any]:
        return dict(self._state or self._fresh_state())

    def _check_fits(self, state: Mapping[str, Any]) -> None:
        own = self._set_up()
        keys = {"version", "seed", "epoch", "position", "next_epoch", *own}
        if not isinstance(state, Mapping) or not keys <= state.keys() or state["version"] != 1:
            raise InputError("this is not the state of a millrace.DataLoader")
        if own["sampler_seed"] not in (None, state["sampler_seed"]):
            raise InputError(
                "this rank's sampler has a generator with another seed than the state's; "
                "save a state on each rank, or use set_epoch instead"
            )
        own |= self.sampling.mixing_state()
        changes = {
            "shuffle_window": "shuffle_window",
            "samples": "size of the data set",
            "shuffle": "shuffle",
            "block_layout": "compression or grouping of the shards",
            "sampler_ranks": "number of ranks that have a sampler each",
        }
        for key, what in changes.items():
            if state["position"] and state.get(key) != own[key]:
                raise InputError(
                    f"the state is from within an epoch, and the {what} has changed from "
                    f"{state.get(key)} to {own[key]}; use set_epoch({state['epoch'] + 1}) instead"
                )

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._check_fits(state)
        self._seed, self.epoch, self._start = state["seed"], state["epoch"], state["position"]
        self._then, self._is_provisional, self._follows_peek = state["next_epoch"], False, False
        if state["sampler_epoch"] is not None:
            self.sampling.set_sampler_epoch(state["sampler_epoch"])
        if state["sampler_generator"] and (generator := self.sampling.sampler_generator):
            generator.set_state(torch.ByteTensor(state["sampler_generator"]))
        self._sampler_epoch = self.sampling.sampler_epoch
        self._state = self._peek = None
