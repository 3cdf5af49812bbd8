"""Whether chains agree, and how to weigh them if they do not."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from numpyro.diagnostics import effective_sample_size, gelman_rubin, split_gelman_rubin
from scipy.special import logsumexp, softmax

from jaxtree.models.model import Model

WORST_R_HAT = 1.1
FEWEST_EFFECTIVE = 10  # for each chain
_SHORTEST = 100  # in a shorter chain, the worst of many entries is poor by chance
_NEGLIGIBLE = 1e-3  # a probability
_SUSPECTS = 32  # the entries with the highest R-hat, of which the effective draws are counted
_VALUES_AT_ONCE = 2**22
_TREES_STACKED = 4096

Chains = Float[np.ndarray, "chains draws quantities"]


class Fault(NamedTuple):
    """`has_modes` if each chain has settled, but not where the others have."""

    quantity: str
    r_hat: float
    effective: float
    has_modes: bool

    def __str__(self) -> str:
        return (
            f"{self.quantity} has an R-hat of {self.r_hat:.2f} and "
            f"{self.effective:.0f} effective draws"
        )


def diagnose(
    draws: Model, totals: Float[np.ndarray, " draws"] | None, num_chains: int
) -> Fault | None:
    """What is wrong with the log-likelihood, or with the worst entry of any aligned parameter."""
    found: list[Fault] = []
    if totals is not None and len(totals) >= 4 * num_chains:
        found += _faults(["the log-likelihood"], totals.reshape(num_chains, -1, 1))
    for name, values in draws.parameters.items():
        if len(values) >= _SHORTEST * num_chains:
            chains = values.reshape(num_chains, len(values) // num_chains, -1)
            entries = _suspects(chains, draws.spec.axes[name].is_table)
            places = (list(map(int, np.unravel_index(e, values.shape[1:]))) for e in entries)
            found += _faults([f"{name}{place}" for place in places], chains[..., entries])
    return max(found, key=lambda fault: (fault.has_modes, fault.r_hat), default=None)


def stacking_weights(
    scores: Float[np.ndarray, "draws trees"], weights: Float[np.ndarray, " trees"], num_chains: int
) -> Float[np.ndarray, " chains"]:
    """The mixture of the chains that best predicts each tree when it is left out.

    This is stacking (Yao, Vehtari and Gelman 2022), by truncated importance sampling, and with one
    imagined tree for each chain, so that none is dropped.
    """
    trees = np.flatnonzero(weights > 0)
    trees = trees[:: -(-len(trees) // _TREES_STACKED)]
    chains = scores[:, trees].astype(np.float64).reshape(num_chains, -1, len(trees))
    ratios = -chains * np.minimum(weights[trees], 1)
    ratios = np.minimum(ratios, logsumexp(ratios, 1, keepdims=True) - np.log(chains.shape[1]) / 2)
    left_out = softmax(logsumexp(ratios + chains, 1) - logsumexp(ratios, 1), 0)
    mixture = np.full(num_chains, 1 / num_chains)
    for _ in range(1000):  # EM
        counts = mixture * (left_out @ (weights[trees] / (mixture @ left_out))) + 1
        mixture = counts / counts.sum()
    return mixture


def _suspects(chains: Chains, is_table: bool) -> np.ndarray:
    entries = np.flatnonzero((chains.mean((0, 1)) > _NEGLIGIBLE) | (not is_table))
    pieces = np.array_split(entries, len(entries) * chains[..., 0].size // _VALUES_AT_ONCE + 1)
    r_hats = np.concatenate([_r_hat(chains[..., piece]) for piece in pieces])
    return entries[np.argsort(r_hats)[-_SUSPECTS:]]


def _r_hat(chains: Chains) -> np.ndarray:
    with np.errstate(divide="ignore", invalid="ignore"):
        r_hats = split_gelman_rubin(chains.astype(np.float64))
    return np.where(np.ptp(chains, (0, 1)) > 0, np.nan_to_num(r_hats), 1)


def _faults(names: list[str], chains: Chains) -> list[Fault]:
    found, is_long = [], chains.shape[1] >= _SHORTEST
    for name, r_hat, own in zip(names, _r_hat(chains), np.moveaxis(chains, 2, 0), strict=True):
        if not np.ptp(own) > 0:
            continue
        with np.errstate(divide="ignore", invalid="ignore"):
            effective = float(effective_sample_size(own := own.astype(np.float64)))
            differ = is_long and len(own) > 1 and gelman_rubin(own) > WORST_R_HAT
        if r_hat > WORST_R_HAT or (is_long and 0 < effective < FEWEST_EFFECTIVE * len(own)):
            is_settled = np.median(_r_hat(own.T[None])) <= WORST_R_HAT
            found.append(Fault(name, r_hat, effective, bool(differ and is_settled)))
    return found
