"""Millrace's input pipeline and verdict, for any PyTorch script.

loader = millrace.DataLoader(dataset, batch_size=256, shuffle=True)
"""

import importlib
from typing import TYPE_CHECKING, Any

from ._errors import Error, InputError

__all__ = ["Cure", "DataLoader", "Error", "Images", "InputError", "Tokens", "Verdict", "transforms"]

if TYPE_CHECKING:
    from . import transforms
    from ._datasets import Images, Tokens
    from ._loader import DataLoader
    from ._verdict import Cure, Verdict
else:
    _HOMES = {
        "Cure": "_verdict",
        "DataLoader": "_loader",
        "Images": "_datasets",
        "Tokens": "_datasets",
        "Verdict": "_verdict",
    }

    # On demand, so that the `millrace` command does not wait for PyTorch.
    def __getattr__(name: str) -> Any:
        if name == "transforms":
            return importlib.import_module(".transforms", __name__)
        if name not in _HOMES:
            raise AttributeError(f"module 'millrace' has no attribute {name!r}")
        return getattr(importlib.import_module(f".{_HOMES[name]}", __name__), name)

    def __dir__() -> list[str]:
        return __all__
