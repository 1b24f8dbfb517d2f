"""What Accelerate does for the loaders that it wraps, done for one that it leaves as it is."""

import sys
from dataclasses import dataclass
from typing import Any

from ._errors import InputError
from ._order import Order
from ._samplers import BatchesOf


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


class AcceleratesLoader:
    """What Accelerate asks of a loader. It has no hook that says who asks, so that is read from
    the caller's frame."""

    dataset: Any
    device: Any
    batch_sampler: Any
    _order: Order
    _is_accelerated = False
    use_stateful_dataloader = False
    # For `skip_first_batches`.
    rng_types = synchronized_generator = torch_device_mesh = None
    _non_blocking = False

    @property
    def _is_accelerate_prepared(self) -> bool:
        """`Accelerator.prepare` leaves a loader that says yes as it is."""
        caller = sys._getframe(1)
        is_preparing = caller.f_code.co_name == "prepare_data_loader"
        accelerator = caller.f_locals.get("self") if is_preparing else None
        if accelerator is not None and not self._is_accelerated:
            _follow(accelerator, self._order)
            places = caller.f_locals.get("device_placement")
            if self.device is None and (accelerator.device_placement if places is None else places):
                self.device = accelerator.device
            self.use_stateful_dataloader = accelerator.use_stateful_dataloader
            vars(self)["batch_sampler"] = BatchesOf(self._order)
            self._is_accelerated = True
        return self._is_accelerated

    @_is_accelerate_prepared.setter
    def _is_accelerate_prepared(self, value: bool) -> None:
        """Accelerate sets it after asking."""

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """`skip_first_batches` builds a loader from this one's parts, which places batches and
        gathers metrics rightly only if it takes this one for its own."""
        if self._is_accelerated and sys._getframe(1).f_code.co_name == "skip_first_batches":
            shard: type = sys.modules["accelerate.data_loader"].DataLoaderShard
            return shard
        return type(self)

    @property
    def iteration(self) -> int:
        return self._order.epoch

    @property
    def _drop_last(self) -> bool:
        return self._order.sampling.drop_last

    @property
    def total_batch_size(self) -> int:
        return self._order.sampling.batch_size * self._order.sampling.dealer().world_size

    @property
    def total_dataset_length(self) -> int:
        return len(self.dataset)


def _follow(accelerator: Any, order: Order) -> None:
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
    if order.wanted_seed is None:
        order.wanted_seed = getattr(accelerator.dataloader_config, "data_seed", None)
    if ranks > 1 and (generator := sampling.sampler_generator):
        utils = sys.modules["accelerate.utils"]
        generator.set_state(*utils.broadcast_object_list([generator.get_state()]))
