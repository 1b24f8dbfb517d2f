"""Which samples this process gets in an epoch, by the loader's arguments and the launcher."""

import itertools
import os
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from . import _native
from ._arrays import Indices, torch
from ._datasets import Images, Mixing
from ._errors import InputError
from ._generators import generators_kept, seed_generators
from ._seeds import first_word, has_process_group
from ._shares import Dealer, Ending, Share, deal_in_turns, deal_whole
from ._sources import as_indices, within_subsets

_MOST_DRAWN = 2**28


def launched_ranks() -> tuple[int, int]:
    if has_process_group():
        return torch.distributed.get_rank(), torch.distributed.get_world_size()
    if "RANK" in os.environ:
        return int(os.environ["RANK"]), int(os.environ.get("WORLD_SIZE", 1))
    return 0, 1


@dataclass
class Sampling:
    dataset: Any
    # 0 for a batch sampler that states none.
    batch_size: int
    shuffle: bool
    drop_last: bool
    # The user's, if there is one.
    sampler: Any
    gives_batches: bool
    # This rank and their number, if the user or Accelerate has said so.
    ranks: tuple[int, int] | None
    fills_last_step: bool = False

    @property
    def _is_distributed_sampler(self) -> bool:
        return bool(torch) and type(self.sampler) is torch.utils.data.DistributedSampler

    @property
    def is_per_rank(self) -> bool:
        """Whether a sampler of the user's decides what each rank reads, as in PyTorch."""
        return self.sampler is not None and not self.ranks and not self._is_distributed_sampler

    @property
    def samplers(self) -> list[Any]:
        """With the one within a batch sampler."""
        inner = getattr(self.sampler, "sampler", None) if self.gives_batches else None
        return [one for one in (self.sampler, inner) if one is not None]

    @property
    def sampler_epoch(self) -> int | None:
        epochs = (getattr(one, "epoch", None) for one in self.samplers if hasattr(one, "set_epoch"))
        return next((int(one) for one in epochs if isinstance(one, int | np.integer)), None)

    @property
    def sampler_generator(self) -> Any:
        found = (getattr(one, "generator", None) for one in self.samplers)
        return next((one for one in found if torch and isinstance(one, torch.Generator)), None)

    def set_sampler_epoch(self, epoch: int) -> None:
        for sampler in self.samplers:
            if hasattr(sampler, "set_epoch"):
                sampler.set_epoch(epoch)

    def dealer(self) -> Dealer:
        if self._is_distributed_sampler:
            ranks = self.sampler.rank, self.sampler.num_replicas
        else:
            ranks = (0, 1) if self.is_per_rank else self.ranks or launched_ranks()
        if self.drop_last:
            ending = Ending.DROP
        elif self.fills_last_step and ranks[1] > 1 and not self._is_distributed_sampler:
            ending = Ending.FILL
        else:
            trains = self.shuffle or self.sampler is not None
            ending = Ending.EVEN_OR_REPEAT if trains else Ending.EVEN
        return Dealer(self.batch_size, ending, *ranks)

    def batches(self) -> int:
        dealer = self.dealer()
        if self.gives_batches:
            steps, rest = divmod(len(self.sampler), dealer.world_size)
            return steps + (rest > 0 and not self.drop_last)
        if self._is_distributed_sampler:
            dealer = replace(dealer, rank=0, world_size=1)
        return dealer.batches(len(self.dataset if self.sampler is None else self.sampler))

    def _mixing(self) -> Mixing | None:
        """None unless the data set is an `Images`. It goes through all samples."""
        images, indices = within_subsets(self.dataset)
        return images._mixing(indices) if type(images) is Images else None

    @property
    def _shuffles(self) -> bool:
        """Whether the loader chooses a random order."""
        return self.sampler.shuffle if self._is_distributed_sampler else self.shuffle

    def mixing_state(self) -> dict[str, Any]:
        """What a shuffled order of shards depends on, beside the seed."""
        mixing = self._mixing() if self._shuffles else None
        _, window, layout = mixing or (None, None, None)
        return {"shuffle_window": window, "block_layout": layout}

    def _require_one_order(self, mixing: Mixing, seed: int) -> None:
        """Ranks take their shares of one order, which each works out for itself."""
        own = f"{mixing.window or len(self.dataset)} over the blocks {mixing.layout}"
        first = first_word(f"window/{len(self.dataset)}/{seed}", own)
        if first != own:
            raise InputError(
                f"this rank's shuffle window is {own}, and another's {first}, so samples would be "
                "repeated and left out; give all ranks the same shards and shuffle_window="
            )

    def suits_blocks(self) -> bool:
        """Whether fetching a block for one of its samples pays, in this order."""
        if self.sampler is None or self._is_distributed_sampler:
            return True
        inner = self.samplers[-1]
        if torch and type(inner) is torch.utils.data.SequentialSampler:
            return True
        mixing = self._mixing()
        return mixing is not None and not mixing.samples.exceeds_cache()

    def draw(self, seed: int, epoch: int, start: int) -> tuple[Indices, Share]:
        """The order of all ranks, and this one's places in it from `start` on."""
        dealer, sampler = self.dealer(), self.sampler
        mixing = self._mixing() if self._shuffles else None
        if mixing and dealer.world_size > 1 and has_process_group():
            self._require_one_order(mixing, sampler.seed if self._is_distributed_sampler else seed)
        if sampler is None:
            size = len(self.dataset)
            if mixing:
                order = mixing.shuffled(seed, epoch)
            else:
                order = _native.shuffled(size, seed, epoch) if self.shuffle else np.arange(size)
            return order, dealer.deal(size, start)
        if self._is_distributed_sampler:
            whole = type(sampler)(sampler.dataset, 1, 0, sampler.shuffle, sampler.seed)
            whole.set_epoch(sampler.epoch)
            # Its own order would need all shards at once.
            if mixing and mixing.window and sampler.dataset is self.dataset:
                order = mixing.shuffled(sampler.seed, sampler.epoch)
            else:
                order = as_indices(whole)
            return order, deal_in_turns(len(order), start, dealer, sampler.drop_last)
        with generators_kept():
            seed_generators(hash((seed, epoch, launched_ranks()[0] * self.is_per_rank)) % 2**64)
            drawn = self._all_drawn()
        if not self.gives_batches:
            return as_indices(drawn), dealer.deal(len(drawn), start)
        batches = [as_indices(batch) for batch in drawn]
        order, sizes = np.concatenate([as_indices([]), *batches]), as_indices(map(len, batches))
        if not sizes.all():
            raise InputError("the batch sampler gave an empty batch")
        is_even = (sizes[:-1] == self.batch_size).all() and (sizes[-1:] <= self.batch_size).all()
        if is_even and dealer.ending is Ending.FILL:
            return order, dealer.deal(len(order), start)
        return order, deal_whole(sizes, start, dealer)

    def _all_drawn(self) -> list[Any]:
        most = (10 * len(self.dataset) + 2**20) // (max(self.batch_size, 1) ** self.gives_batches)
        try:
            stated = len(self.sampler)
        except (TypeError, NotImplementedError):
            stated = 0
        most = max(most, stated) if stated < _MOST_DRAWN else most
        drawn = list(itertools.islice(self.sampler, most + 1))
        if len(drawn) > most:
            raise InputError(
                f"the sampler {type(self.sampler).__name__} has not ended after {most} draws; "
                "give it an end, and loop over the loader again for more"
            )
        return drawn
