"""Data sets that Millrace reads by itself, as the command's --data does."""

import contextlib
import functools
import os
import re
from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, TypeAlias

import numpy as np

from . import _arrays, _native
from ._errors import InputError

PathName = str | os.PathLike[str]
_IGNORED_TARGET = -100


@contextlib.contextmanager
def _flags_as_arguments(names: Iterable[str]) -> Iterator[None]:
    """The library's messages name the command's flags."""
    flags = "|".join(name.replace("_", "-") for name in names)
    try:
        yield
    except InputError as error:
        pattern = rf"(?<![^ (])--({flags})(?![\w/-])"
        message = re.sub(pattern, lambda flag: flag[1].replace("-", "_") + "=", str(error))
        raise InputError(message) from None


if TYPE_CHECKING:
    from torch.utils.data import Dataset

    _Base: TypeAlias = Dataset[tuple[Any, Any]]
else:
    _Base = _arrays.torch.utils.data.Dataset if _arrays.torch else object


class Mixing(NamedTuple):
    """How a loader shuffles an `Images`, or a subset of one."""

    samples: _native.Dataset
    # How many are mixed at a time, and a digest of their blocks. None for a full shuffle.
    window: int | None = None
    layout: str | None = None

    def shuffled(self, seed: int, epoch: int) -> _arrays.Indices:
        return self.samples.shuffled(self.window or len(self.samples), seed, epoch)


class _Opened(_Base):
    def __init__(self, data: _native.Data, split: str) -> None:
        parts = data.parts()
        # As in the command, a test set with no validation set beside it serves as one.
        found = parts.get(split) or (parts.get("test") if split == "val" else None)
        if found is None:
            raise InputError(f"{data.source} has no split {split!r}, only {', '.join(parts)}")
        self._samples = found

    def __len__(self) -> int:
        return len(self._samples)


class Images(_Opened):
    """Labelled images in any layout that `millrace train imagenet --data` takes. The keywords are
    that command's flags. With no transform, a loader gives bytes, as [channels, height, width]."""

    def __init__(
        self,
        path: PathName,
        split: Literal["train", "val", "test"] = "train",
        transform: Callable[[Any], Any] | None = None,
        target_transform: Callable[[Any], Any] | None = None,
        *,
        classes: PathName = "",
        labels: PathName = "",
        label_column: str = "",
        val_labels: PathName = "",
        class_order: Literal["text", "number"] | None = None,
        background: str = "",
        pixel_range: int | None = None,
        encoding: str = "",
        shard_cache: str = "",
        shuffle_window: int | None = None,
    ) -> None:
        options: dict[str, Any] = {
            "classes": classes,
            "labels": labels,
            "label_column": label_column,
            "val_labels": val_labels,
            "class_order": class_order,
            "background": background,
            "pixel_range": pixel_range,
            "encoding": encoding,
            "shard_cache": shard_cache,
        }
        if shuffle_window is not None and shuffle_window < 1:
            raise InputError(f"shuffle_window must be at least 1, not {shuffle_window}")
        if not isinstance(split, str):
            raise TypeError("the second argument is the split; pass a transform as transform=")
        for name in ("classes", "labels", "val_labels"):
            if not isinstance(options[name], str | os.PathLike):
                raise TypeError(f"{name} must be the path of a file")
        if class_order not in (None, "text", "number"):
            raise InputError(f"class_order must be 'text' or 'number', not {class_order!r}")
        with _flags_as_arguments(options):
            data = _native.open_images(path, split != "train", **options)
        super().__init__(data, split)
        options["shuffle_window"] = self._wanted_window = shuffle_window
        self._reopen = functools.partial(Images, path, split, **options)
        self.transform = transform
        self.target_transform = target_transform
        self.classes = data.classes()
        self.class_to_idx = {name: label for label, name in enumerate(self.classes)}
        self.targets = self._samples.labels()

    def __getitem__(self, index: int) -> tuple[Any, Any]:
        index = range(len(self))[index]
        image, label = _arrays.as_image(self._samples.image(index)), int(self.targets[index])
        return (
            self.transform(image) if self.transform else image,
            self.target_transform(label) if self.target_transform else label,
        )

    def _mixing(self, indices: _arrays.Indices | None) -> Mixing:
        samples = self._samples if indices is None else self._samples.subset(indices)
        with _flags_as_arguments(["shard_cache", "shuffle_window"]):
            window, layout = samples.window_and_layout(self._wanted_window or 0)
        return Mixing(samples, window, layout) if window < len(samples) else Mixing(samples)

    def __reduce__(self) -> tuple[Any, ...]:
        return self._reopen, (self.transform, self.target_transform), {"targets": self.targets}


class Tokens(_Opened):
    """Windows of a text or a token file, as `millrace train gpt2 --data` cuts them. A sample is
    `context` ids, and the token after each, which is -100 where a last window is padded."""

    def __init__(
        self,
        path: PathName,
        context: int,
        split: Literal["train", "val"] = "train",
        *,
        tokenizer: PathName = "",
        val_split: float = 0.1,
        encoding: str = "",
        dialogues: bool = False,
        text_field: str = "",
    ) -> None:
        options: dict[str, Any] = {
            "val_split": val_split,
            "tokenizer": tokenizer,
            "encoding": encoding,
            "dialogues": dialogues,
            "text_field": text_field,
        }
        if not os.fspath(path) or not 0 < context < 2**31 or not val_split >= 0:
            raise InputError("Tokens needs a path, a context from 1 on, and a val_split from 0 on")
        with _flags_as_arguments([*options, "context"]):
            data = _native.open_tokens(path, context, *options.values())
        super().__init__(data, split)
        self._reopen = functools.partial(Tokens, path, context, split, **options)
        self._tokenizer = data.tokenizer()
        self.vocab_size = data.vocabulary()

    def __getitem__(self, index: int) -> tuple[Any, Any]:
        ids, targets = (
            one.astype(np.int64) for one in self._samples.tokens(range(len(self))[index])
        )
        targets[targets < 0] = _IGNORED_TARGET
        return _arrays.from_numpy(ids), _arrays.from_numpy(targets)

    def __reduce__(self) -> tuple[Any, ...]:
        return self._reopen, ()

    def encode(self, text: str) -> list[int]:
        return self._own_tokenizer().encode(text)

    def decode(self, ids: Iterable[int]) -> str:
        """Padding is left out."""
        tokens = [int(one) for one in ids if one != _IGNORED_TARGET]
        return self._own_tokenizer().decode(tokens).decode(errors="replace")

    def _own_tokenizer(self) -> _native.Tokenizer:
        if self._tokenizer is None:
            raise InputError("GPT-2's tokenizer could not be fetched; name a copy with tokenizer=")
        return self._tokenizer
