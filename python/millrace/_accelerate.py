"""What Accelerate does for the loaders that it wraps, done for one that it leaves as it is."""

import sys
from dataclasses import dataclass
from typing import Any

from ._errors import InputError
from ._order import Order


@dataclass(eq=False)
class ActiveLoader:
    """`gather_for_metrics` and `accumulate` look at this during a pass."""

    remainder: int
    end_of_dataloader: bool = False

    def __post_init__(self) -> None:
        self._state = sys.modules["accelerate.state"].GradientState()
        self._state._add_dataloader(self)

    def end(self) -> None:
        self._state._remove_dataloader(self)


def preparing_accelerator(caller: Any) -> Any:
    """The `Accelerator` whose `prepare_data_loader` is the frame `caller`, or None. Accelerate has
    no hook that would pass it."""
    if caller.f_code.co_name != "prepare_data_loader":
        return None
    owner = caller.f_locals.get("self")
    accelerate = sys.modules.get("accelerate")
    return owner if accelerate and isinstance(owner, accelerate.Accelerator) else None


def follow(accelerator: Any, order: Order) -> None:
    """All ranks call this."""
    sampling = order.sampling
    layout = getattr(accelerator, "parallelism_config", None)
    if sampling.ranks is None:
        if layout is not None and layout.non_data_parallel_size > 1:
            raise InputError("with model parallelism, pass the data-parallel rank and world_size")
        sampling.ranks = accelerator.process_index, accelerator.num_processes
    ranks = sampling.ranks[1]
    sampling.fills_last_step = accelerator.even_batches
    if accelerator.split_batches:
        if sampling.gives_batches or sampling.batch_size % ranks:
            raise InputError(f"split_batches needs a batch_size that {ranks} divides")
        sampling.batch_size //= ranks
    if order.seed is None:
        order.seed = getattr(accelerator.dataloader_config, "data_seed", None)
    if ranks == 1:
        return
    generator = sampling.sampler_generator
    own = [order.draw_seed() if order.seed is None else order.seed]
    own += [generator.get_state()] if generator else []
    order.seed, *state = sys.modules["accelerate.utils"].broadcast_object_list(own)
    if generator:
        generator.set_state(*state)
