"""Tables whose rows are Dirichlet, in NumPy. A mass of 0 marks a structural zero."""

import math
from typing import Any

import numpy as np
from jaxtyping import Float
from scipy.special import digamma, gammaln

Masses = Float[np.ndarray, "*rows entries"]


def log_dirichlet(rng: np.random.Generator, mass: Masses) -> Float[np.ndarray, "*rows entries"]:
    """The log of one draw of each row."""
    # Gamma(a) is Gamma(a + 1) times U^(1/a), whose log does not underflow however small a is.
    with np.errstate(divide="ignore"):
        logs = np.log(rng.standard_gamma(mass + 1)) - rng.standard_exponential(mass.shape) / mass
    logs -= logs.max(-1, keepdims=True)
    return logs - np.log(np.exp(logs).sum(-1, keepdims=True))


def expected_log(mass: Masses) -> Float[np.ndarray, "*rows entries"]:
    return np.where(mass > 0, digamma(mass) - digamma(mass.sum(-1, keepdims=True)), -np.inf)


def log_volume(mass: Masses) -> float:
    """The log of the normalisers of all the rows."""
    return float(gammaln(mass[mass > 0]).sum() - gammaln(mass.sum(-1)).sum())


def exponentiate(log: np.ndarray, support: Any) -> np.ndarray:
    """In place. A sparse prior's draws underflow, and a zero would make some trees impossible."""
    return np.maximum(np.exp(log, out=log), np.finfo(log.dtype).tiny, out=log, where=support)


def room_for_draws(shape: tuple[int, ...], dtype: Any) -> np.ndarray:
    """Zeros that start at a multiple of 64 bytes, which JAX on a CPU takes without a copy."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    memory = np.zeros(size + 64, np.uint8)
    return memory[-memory.ctypes.data % 64 :][:size].view(dtype).reshape(shape)
