"""Multiple-instance learning: arrays in, arrays out.

`smil` and `kernels` need only NumPy. The estimators import scikit-learn, so they load on first use.
"""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from .estimators import BagTransformer, SingleInstanceSVM, SparseMIL

__all__ = ["BagTransformer", "SingleInstanceSVM", "SparseMIL"]


def __getattr__(name: str) -> type:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(".estimators", __name__), name)
