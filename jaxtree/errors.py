"""What jaxtree raises and warns with."""

from numbers import Integral
from typing import Any


class JaxtreeError(ValueError):
    """A fault in the user's input. The message names the place and the cause."""


class ConvergenceWarning(UserWarning):
    """A fit stopped before it settled, or a sampler's diagnostics are poor."""


def check_count(name: str, value: Any, least: int = 1) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise JaxtreeError(f"{name} must be an integer of at least {least}, not {value!r}")
    return int(value)


def check_fraction(name: str, value: float) -> None:
    if not 0 < value < 1:
        raise JaxtreeError(f"{name} must lie between 0 and 1, not {value}")
