"""Which samples this process gets in an epoch, and how a run is resumed."""

import os
import secrets
import sys
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from . import _native
from ._arrays import Indices, torch
from ._errors import InputError
from ._generators import generators_kept, seed_generators
from ._shares import Dealer, Ending, Share, deal_in_turns, deal_whole
from ._sources import Source, as_indices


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


def launched_ranks() -> tuple[int, int]:
    if torch and torch.distributed.is_available() and torch.distributed.is_initialized():
        return torch.distributed.get_rank(), torch.distributed.get_world_size()
    if "RANK" in os.environ:
        return int(os.environ["RANK"]), int(os.environ.get("WORLD_SIZE", 1))
    return 0, 1


def _repeats_of(order: Indices) -> Indices:
    repeats = np.zeros_like(order)
    if order.size and np.bincount(order).max() > 1:
        ranked = np.argsort(order, kind="stable")
        repeats[ranked] = np.arange(order.size) - np.searchsorted(order[ranked], order[ranked])
    return repeats


@dataclass
class Order:
    dataset: Any
    batch_size: int
    shuffle: bool
    drop_last: bool
    sampler: Any
    batch_sampler: Any
    generator: Any
    seed: int | None
    # This rank and their number, if the user or Accelerate has said so.
    ranks: tuple[int, int] | None
    fills_last_step: bool = False
    # Of the next pass.
    epoch: int = 0
    start: int = 0
    # Where the latest pass stands, until it has ended.
    _state: dict[str, Any] | None = None
    _is_announced: bool = False

    @property
    def _user_sampler(self) -> Any:
        return self.sampler if self.batch_sampler is None else self.batch_sampler

    @property
    def _is_distributed_sampler(self) -> bool:
        return bool(torch) and type(self.sampler) is torch.utils.data.DistributedSampler

    @property
    def _is_per_rank(self) -> bool:
        """Whether a sampler of the user's decides what each rank reads, as in PyTorch."""
        return (
            self._user_sampler is not None and not self.ranks and not self._is_distributed_sampler
        )

    def dealer(self) -> Dealer:
        if self._is_distributed_sampler:
            ranks = self.sampler.rank, self.sampler.num_replicas
        else:
            ranks = (0, 1) if self._is_per_rank else self.ranks or launched_ranks()
        if self.drop_last:
            ending = Ending.DROP
        elif self.fills_last_step and ranks[1] > 1 and not self._is_distributed_sampler:
            ending = Ending.FILL
        else:
            trains = self.shuffle or self.sampler is not None
            ending = Ending.EVEN_OR_REPEAT if trains else Ending.EVEN
        return Dealer(self.batch_size, ending, *ranks)

    def __len__(self) -> int:
        dealer = self.dealer()
        if self.batch_sampler is not None:
            return -(-len(self.batch_sampler) // dealer.world_size)
        if self._is_distributed_sampler:
            dealer = replace(dealer, rank=0, world_size=1)
        return dealer.batches(len(self.dataset if self.sampler is None else self.sampler))

    def draw_seed(self) -> int:
        if torch:
            return int(torch.empty((), dtype=torch.int64).random_(generator=self.generator))
        return secrets.randbits(63)

    def settled_seed(self) -> int:
        if self.seed is None:
            # Ranks must agree without talking, and scripts often seed each of them differently.
            is_alone = self.dealer().world_size == 1 and launched_ranks()[1] == 1
            self.seed = self.draw_seed() if is_alone else 0
        return self.seed

    def set_epoch(self, epoch: int) -> None:
        if epoch != self.epoch:
            self.epoch, self.start = epoch, 0
        self._state = None
        if hasattr(self._user_sampler, "set_epoch"):
            self._user_sampler.set_epoch(epoch)

    def _sample(self) -> tuple[Indices, Share]:
        dealer, seed, sampler = self.dealer(), self.settled_seed(), self._user_sampler
        if sampler is None:
            size = len(self.dataset)
            order = _native.shuffled(size, seed, self.epoch) if self.shuffle else np.arange(size)
            return order, dealer.deal(size, self.start)
        if self._is_distributed_sampler:
            whole = type(sampler)(sampler.dataset, 1, 0, sampler.shuffle, sampler.seed)
            whole.set_epoch(sampler.epoch)
            order = as_indices(whole)
            return order, deal_in_turns(len(order), self.start, dealer, sampler.drop_last)
        with generators_kept():
            salt = launched_ranks()[0] if self._is_per_rank else 0
            seed_generators(hash((seed, self.epoch, salt)) % 2**64)
            drawn = [as_indices(one) for one in sampler] if sampler is self.batch_sampler else None
            order = (
                as_indices(sampler) if drawn is None else np.concatenate([as_indices([]), *drawn])
            )
        if drawn is None:
            return order, dealer.deal(len(order), self.start)
        if not all(map(len, drawn)):
            raise InputError("the batch sampler gave an empty batch")
        return order, deal_whole(as_indices(map(len, drawn)), self.start, dealer)

    def begin_epoch(self, source: Source | None) -> Batches:
        """Without a source, the indices are those of the loader's own data set."""
        sampler_epoch = getattr(self._user_sampler, "epoch", None)
        if self.start and self._state and self._state["sampler_epoch"] != sampler_epoch:
            self.epoch, self.start = self.epoch + 1, 0  # the script has gone on to the next
        self._state = self._fresh_state()
        order, share = self._sample()
        if source:
            order = source.indices_within(order)
        repeats = _repeats_of(order)[share.places]
        if self._is_per_rank:  # two ranks may have the same sample
            rank, ranks = launched_ranks()
            repeats = repeats * ranks + rank
        dealer = self.dealer()
        remainder = (len(order) - self.start) % (dealer.batch_size * dealer.world_size)
        self._announce(dealer, len(share.places))
        batches = Batches(
            self.epoch,
            order[share.places],
            repeats,
            share.sizes,
            share.reached,
            remainder if dealer.ending is Ending.FILL and self.batch_sampler is None else 0,
        )
        self.epoch, self.start = self.epoch + 1, 0
        return batches

    def _announce(self, dealer: Dealer, samples: int) -> None:
        """PyTorch's loader would read everything here, which a script may count on."""
        is_implicit = not self.ranks and self._user_sampler is None and dealer.world_size > 1
        if is_implicit and dealer.rank == 0 and not self._is_announced:
            self._is_announced = True
            print(
                f"millrace: each of {dealer.world_size} ranks reads its share, {samples} of "
                f"{len(self.dataset)} samples here; pass world_size=1 to read all",
                file=sys.stderr,
            )

    def note_reached(self, epoch: int, position: int | None) -> None:
        """None once the loop has asked for a batch after the last."""
        if self._state and self._state["epoch"] == epoch:
            self._state = None if position is None else {**self._state, "position": position}

    def _fresh_state(self) -> dict[str, Any]:
        generator: Any = getattr(self.sampler, "generator", None)
        is_own = torch and isinstance(generator, torch.Generator)
        return {
            "version": 1,
            "seed": self.settled_seed(),
            "epoch": self.epoch,
            "position": self.start,
            "samples": len(self.dataset),
            "shuffle": self.shuffle,
            "sampler_epoch": getattr(self._user_sampler, "epoch", None),
            "sampler_generator": generator.get_state().tolist() if is_own else None,
            "sampler_ranks": launched_ranks()[1] if self._is_per_rank else None,
        }

    def state_dict(self) -> dict[str, Any]:
        return dict(self._state or self._fresh_state())

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        if state.get("version") != 1 or not {"seed", "epoch", "position"} <= state.keys():
            raise InputError("this is not the state of a millrace.DataLoader")
        own = replace(self, seed=0)._fresh_state()
        changes = {"samples": "size of the data set", "shuffle": "shuffle"}
        changes["sampler_ranks"] = "number of ranks that have a sampler each"
        for key, what in changes.items():
            if state["position"] and state[key] != own[key]:
                raise InputError(
                    f"the state is from within an epoch, and the {what} has changed from "
                    f"{state[key]} to {own[key]}; use set_epoch({state['epoch'] + 1}) instead"
                )
        self.seed, self.epoch, self.start = state["seed"], state["epoch"], state["position"]
        if state["sampler_epoch"] is not None and hasattr(self._user_sampler, "set_epoch"):
            self._user_sampler.set_epoch(state["sampler_epoch"])
        if state["sampler_generator"] and own["sampler_generator"]:
            self.sampler.generator.set_state(torch.ByteTensor(state["sampler_generator"]))
        self._state = self._fresh_state()
