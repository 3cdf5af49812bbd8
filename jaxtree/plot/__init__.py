"""Pictures of trees, models and results. They need the `plot` extra; see docs/pictures.md.

Each function returns a matplotlib `Figure`, and leaves pyplot's state alone. They load on first
use, so that `from jaxtree import *` works without matplotlib.
"""

from typing import Any

import lazy_loader

_load, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)


def __getattr__(name: str) -> Any:
    try:
        return _load(name)
    except ModuleNotFoundError as error:
        raise ImportError("pictures need matplotlib: pip install 'jaxtree[plot]'") from error
