"""From a sampler's draws to a `Posterior`: the best draw, aligned states, and diagnostics."""

import warnings
from dataclasses import replace
from typing import Any

import jax
import numpy as np
from numpyro.diagnostics import split_gelman_rubin

from jaxtree.bayes.alignment import align
from jaxtree.errors import ConvergenceWarning
from jaxtree.models.model import Model
from jaxtree.results.posterior import Posterior

_WORST_R_HAT = 1.1


def reviewed(draws: Model, align_states: bool, **fields: Any) -> Posterior:
    """The posterior with these `fields`. The `draws` are NumPy arrays, which may be changed."""

    def warn(message: str) -> None:
        warnings.warn(message, ConvergenceWarning, stacklevel=4)

    posterior = Posterior(_draw(draws, -1), draws, **fields)
    if posterior.diverging is not None and (count := int(np.sum(posterior.diverging))):
        warn(f"{count} of {posterior.num_draws} draws diverged; raise target_accept_prob")
    if (scores := posterior.log_likelihood) is not None:
        weights = np.ones(scores.shape[1]) if posterior.weights is None else posterior.weights
        totals = np.array([np.where(weights > 0, row, 0) @ weights for row in scores])
        posterior = replace(posterior, model=_draw(draws, int(totals.argmax())))
        chains = totals.reshape(posterior.num_chains, -1)
        if (
            chains.shape[1] >= 4
            and np.ptp(chains)
            and (r_hat := split_gelman_rubin(chains)) > _WORST_R_HAT
        ):
            warn(
                f"the log-likelihood has an R-hat of {r_hat:.2f}: the chains have not mixed, or "
                "sit in different modes; run them longer, or start them all from one fit"
            )
    if align_states:
        align(draws.spec, draws.parameters, jax.device_get(posterior.model.parameters))
    return replace(posterior, draws=jax.device_put(draws))


def _draw(draws: Model, index: int) -> Model:
    return jax.tree.map(lambda values: values[index], draws).replace()
