"""Cuts an epoch's order into each rank's batches. It knows places, and not their samples."""

import enum
from dataclasses import dataclass

import numpy as np

from ._arrays import Indices


class Ending(enum.Enum):
    """What becomes of a last step that the samples do not fill."""

    DROP = enum.auto()
    # It is shared out evenly, with the step before if a rank would get nothing.
    EVEN = enum.auto()
    # The same, but where even that leaves a rank without a sample, the first ones come again.
    EVEN_OR_REPEAT = enum.auto()
    # The first samples fill it, as Accelerate's `gather_for_metrics` expects.
    FILL = enum.auto()


@dataclass(frozen=True)
class Share:
    places: Indices
    sizes: Indices
    # How far all ranks together have come after each batch.
    reached: Indices


@dataclass(frozen=True)
class Dealer:
    batch_size: int
    ending: Ending
    rank: int = 0
    world_size: int = 1

    def _steps(self, count: int) -> tuple[int, list[int]]:
        """The number of full steps, and the samples in each step after them."""
        step = self.batch_size * self.world_size
        full, rest = divmod(count, step)
        if rest == 0 or self.ending is Ending.DROP:
            return full, []
        if self.ending is Ending.FILL:
            return full + 1, []
        if rest >= self.world_size:
            return full, [rest]
        if full > 0 and self.batch_size > 1:
            return full - 1, [(step + rest + 1) // 2, (step + rest) // 2]
        if self.ending is Ending.EVEN_OR_REPEAT:
            return full, [self.world_size]
        return full, [rest] if self.rank < rest else []

    def batches(self, count: int) -> int:
        full, others = self._steps(count)
        return full + len(others)

    def deal(self, count: int, start: int) -> Share:
        full, others = self._steps(count - start)
        steps = np.array([self.batch_size * self.world_size] * full + others, np.int64)
        ends = start + np.cumsum(steps)
        each, spare = np.divmod(steps, self.world_size)
        sizes = each + (self.rank < spare)
        firsts = ends - steps + each * self.rank + np.minimum(self.rank, spare)
        return Share(_runs(firsts, sizes) % max(count, 1), sizes, np.minimum(ends, count))


def _runs(firsts: Indices, sizes: Indices) -> Indices:
    """`sizes[i]` places from each `firsts[i]` on."""
    places: Indices = np.repeat(firsts - (np.cumsum(sizes) - sizes), sizes) + np.arange(sizes.sum())
    return places


def deal_in_turns(count: int, start: int, dealer: Dealer, drops: bool) -> Share:
    """As PyTorch's `DistributedSampler`, which drops or repeats samples to make shares equal."""
    ranks = dealer.world_size
    each = (count - start) // ranks if drops else -((start - count) // ranks)
    own = Dealer(dealer.batch_size, dealer.ending).deal(each, 0)
    places = (start + own.places * ranks + dealer.rank) % max(count, 1)
    return Share(places, own.sizes, np.minimum(start + own.reached * ranks, count))


def deal_whole(sizes: Indices, start: int, dealer: Dealer) -> Share:
    """A batch sampler's batches, in turns. The first ones fill a last step that is not dropped."""
    ends = np.cumsum(sizes)
    steps = np.arange(np.searchsorted(ends, start, "right"), len(sizes), dealer.world_size)
    if dealer.ending is Ending.DROP:
        steps = steps[steps + dealer.world_size <= len(sizes)]
    own = (steps + dealer.rank) % max(len(sizes), 1)
    reached = ends[np.minimum(steps + dealer.world_size, len(sizes)) - 1]
    return Share(_runs((ends - sizes)[own], sizes[own]), sizes[own], reached)
