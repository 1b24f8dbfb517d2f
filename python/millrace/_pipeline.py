"""Decides, for one epoch, what the graph does and what is left to Python."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from . import _arrays, _native
from ._datasets import Images
from ._python_stage import PythonStage
from ._sources import Source, source_of
from ._steps import Operand, is_native_kind, known_name, step_for
from ._transform_plan import LEVELS, TransformPlan, plan_transform

_COLLATING = {"collate_fn": "Do the work of collate_fn, such as MixUp, on the batch in the loop"}
_RELABELLING = {"target_transform": "Do the work of target_transform on the batch in the loop"}
_RELABELLING_BY_TYPE = {"the labels": "Make the labels whole numbers"}
_USE_KNOWN_SET = "Use an ImageFolder or millrace.Images as it is, so that it runs natively"


@dataclass
class Pipeline:
    source: Source
    # None for tokens, and for samples that Python fetches.
    plan: TransformPlan | None = None
    python: PythonStage | None = None
    # Each sample's, if they are plain numbers.
    labels: Any = None

    @property
    def stacks_natively(self) -> bool:
        return self.python is None or self.python.gives_labels

    def configure(self, options: _native.EpochOptions, leaves_bytes: bool) -> None:
        """With `leaves_bytes`, a GPU applies the table."""
        source, plan = self.source, self.plan
        # Small chunks spread dear samples over the threads, and large ones suit cheap samples.
        options.chunk_size = 64 if source.files is None else 4
        if source.native is None:
            return
        if plan is None:
            if self.python is None:
                options.read_tokens(source.native)
            return
        options.read_images(source.native, plan.steps)
        if not self.stacks_natively:
            return
        values = plan.ramp[:, 0]
        options.stack(plan.channels, b"" if leaves_bytes else _arrays.bytes_of(values[:, :LEVELS]))
        for column, erasure in enumerate(plan.erasures, LEVELS):
            value = b"" if erasure.is_noise else _arrays.bytes_of(values[:, column].clone())
            options.erase(erasure.probability, erasure.area, erasure.ratio, value)


def _name_of(code: Any) -> str:
    return str(getattr(code, "__name__", type(code).__name__))


def _reason_for(plan: TransformPlan) -> dict[str, str]:
    name, parts = _name_of(plan.unknown), getattr(plan.unknown, "transforms", None)
    if known_name(parts) == "Compose":
        cure = f"If {name} only calls its Compose, pass that as the transform"
    elif plan.gives_tensors and step_for(plan.unknown, Operand(plan.channels)):
        cure = f"Move {name} before the conversion to tensors, where it runs natively"
    elif is_native_kind(plan.unknown):
        cure = f"Give {name} only arguments that run natively (docs/reference/python.md)"
    else:
        cure = f"Make the transform {name} faster, or move it behind those that run natively"
    return {f"the transform {name}": cure}


def _plain_numbers(labels: Any) -> Any:
    """As collating would give them; None for labels of another kind."""
    if isinstance(labels, list) and set(map(type, labels)) <= {int}:
        return np.array(labels, np.int64)
    array = np.asarray(labels) if hasattr(labels, "__array__") else None
    return array if array is not None and array.dtype.kind in "iuf" else None


def _for_images(source: Source, collate_fn: Callable[[list[Any]], Any] | None) -> Pipeline:
    dataset = source.dataset
    plan = plan_transform(dataset.transform, source.channels)
    rest, relabel, labels = plan.rest, dataset.target_transform, source.labels
    if type(dataset) is Images and not collate_fn:
        rest = [
            *rest,
            lambda image: _arrays.channels_first(image) if _arrays.is_image(image) else image,
        ]
        if not plan.gives_tensors:
            plan.add_conversion()

    def label(index: int, _: Any = None) -> Any:
        return labels[index] if relabel is None else relabel(labels[index])

    def sample(index: int, pixels: Any) -> Any:
        image = _arrays.as_image(pixels)
        for transform in rest:
            image = transform(image)
        return image, label(index)

    reasons = {} if plan.unknown is None else _reason_for(plan)
    reasons |= _COLLATING if collate_fn else {}
    reasons |= {} if relabel is None else _RELABELLING
    collate = collate_fn or _arrays.default_collate
    if plan.unknown is not None or collate_fn or not plan.gives_tensors:
        return Pipeline(source, plan, PythonStage(reasons, source, sample, collate))
    if relabel is None and (numbers := _plain_numbers(labels)) is not None:
        return Pipeline(source, plan, labels=numbers)
    stage = PythonStage(reasons or _RELABELLING_BY_TYPE, source, label, collate, gives_labels=True)
    return Pipeline(source, plan, stage)


def pipeline_for(dataset: Any, collate_fn: Callable[[list[Any]], Any] | None) -> Pipeline:
    if _arrays.torch and collate_fn is _arrays.torch.utils.data.default_collate:
        collate_fn = None
    source = source_of(dataset)
    if source.channels:
        return _for_images(source, collate_fn)
    if source.native is not None and not collate_fn:
        return Pipeline(source)
    inner = source.dataset
    stage = PythonStage(
        {f"the data set {_name_of(inner)}": _USE_KNOWN_SET}
        if source.native is None
        else _COLLATING,
        source,
        lambda index, _: inner[index],
        collate_fn or _arrays.default_collate,
        getattr(inner, "__getitems__", None),
    )
    return Pipeline(source, python=stage)
