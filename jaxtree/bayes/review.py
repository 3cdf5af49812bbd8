"""From a sampler's draws to a `Posterior`: the best draw, aligned states, and diagnostics."""

import warnings
from dataclasses import replace
from typing import Any

import jax
import numpy as np

from jaxtree.bayes.alignment import align
from jaxtree.bayes.diagnostics import diagnose, stacking_weights
from jaxtree.errors import ConvergenceWarning
from jaxtree.models.model import Model
from jaxtree.results.posterior import Posterior


def reviewed(draws: Model, align_states: bool, **fields: Any) -> Posterior:
    """The posterior with these `fields`. The `draws` are NumPy arrays, which may be changed."""

    def warn(message: str) -> None:
        warnings.warn(message, ConvergenceWarning, stacklevel=4)

    posterior, totals = Posterior(_draw(draws, -1), draws, **fields), None
    if posterior.diverging is not None and (count := int(np.sum(posterior.diverging))):
        warn(f"{count} of {posterior.num_draws} draws diverged; raise target_accept_prob")
    if (scores := posterior.log_likelihood) is not None:
        weights = np.ones(scores.shape[1]) if posterior.weights is None else posterior.weights
        totals = np.array([np.where(weights > 0, row, 0) @ weights for row in scores])
        posterior = replace(posterior, model=_draw(draws, int(totals.argmax())))
    if align_states:
        align(draws.spec, draws.parameters, jax.device_get(posterior.model.parameters))

    if (fault := diagnose(draws, totals, posterior.num_chains)) is None:
        pass
    elif not fault.has_modes:
        warn(f"{fault}: the chains have not mixed; raise num_warmup and num_samples")
    else:
        stacked = ""
        if scores is not None:
            found = stacking_weights(scores, weights, posterior.num_chains)
            posterior = replace(posterior, chain_weights=found)
            stacked = f"Queries weigh the chains by stacking, {found.round(2).tolist()}. "
        warn(
            f"{fault}: the chains sit in different modes. {stacked}More chains would improve "
            "predictions. To interpret the states, use fewer of them or more trees, or read each "
            "chain apart; starting all from one fit only hides the other modes"
        )
    return replace(posterior, draws=jax.device_put(draws))


def _draw(draws: Model, index: int) -> Model:
    return jax.tree.map(lambda values: values[index], draws).replace()
