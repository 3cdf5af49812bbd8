"""A `Posterior` from the samples of the user's own NumPyro model."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
from numpyro import handlers
from numpyro.infer import MCMC

from jaxtree.bayes.alignment import constant_entries, treats_states_alike
from jaxtree.bayes.review import reviewed
from jaxtree.bayes.sites import EXTRA, PLATES, SCORES, described
from jaxtree.errors import JaxtreeError
from jaxtree.models.data import Extra
from jaxtree.models.model import Model
from jaxtree.models.query import Trees, sizes_of
from jaxtree.models.spec import Spec
from jaxtree.packing.batch import Batch
from jaxtree.parts.part import Arrays
from jaxtree.results.posterior import Evidence, Posterior


def posterior_from(
    name: str,
    cls: type[Model] | Spec,
    samples: MCMC | Mapping[str, Any],
    *,
    vocabulary: Iterable[str] | None = None,
    trees: Trees | None = None,
    align_states: bool | None = None,
    group: int | tuple[int, ...] | None = None,
    factor: str | None = None,
) -> Posterior:
    """Wrap the draws that your own sampler or guide made of `sample_model(name, cls, ...)`.

    Args:
        name, cls, vocabulary: As they were given to `sample_model`.
        samples: An `MCMC` that has run, or a dict of draws, which may be grouped by chain.
        trees: The training trees. They choose the best draw for `.model`, which is otherwise the
            last, and give ArviZ its log-likelihoods.
        align_states: Whether to number the states of all draws alike. By default they are, unless
            zeros, a fixed table or evidence of your own tell them apart.
        group: Which of the models to take, if `sample_model` was called inside a `plate`.
        factor: The name of the `factor` of these trees. It is needed only where several were given
            `log_emissions` or `log_transitions`.

    Returns:
        The posterior. If the factor had evidence of your own, so must its queries; but from an
        `MCMC`, a query of `trees` finds each draw's evidence by running your model again.
    """
    spec, labels = described(cls, vocabulary, trees)
    mcmc = samples if isinstance(samples, MCMC) else None
    sites: Any = samples if mcmc is None else mcmc.get_samples(group_by_chain=True)
    draws, leading = _draws(name, spec, sites, group, None if mcmc is None else 2)
    fields: dict[str, Any] = {"num_chains": leading[0] if len(leading) == 2 else 1}
    fields |= {"fitted_to": trees, "diverging": mcmc and mcmc.get_extra_fields().get("diverging")}

    if (site := _factor_with_evidence(sites, factor)) is not None:
        fields["needs_evidence"] = True
        if trees is not None:
            fields["fitted_to"] = _recorded_scores(site, sites, leading, trees)
        if trees is not None and mcmc is not None:
            fields["evidence"] = Evidence(trees, _Replay(mcmc, site))
    elif trees is not None and not spec.observed:
        raise JaxtreeError(
            "the model observes nothing but its log_emissions, and the samples have no record of "
            "them; keep the deterministic sites, or pass the MCMC itself"
        )
    if align_states is None:
        marks = {name: constant_entries(values) for name, values in draws.items()}
        align_states = site is None and bool(spec.observed) and treats_states_alike(spec, marks)
    return reviewed(spec.wrap(draws, labels), align_states, **fields)


def _draws(
    name: str, spec: Spec, sites: Mapping[str, Any], group: Any, num_leading: int | None
) -> tuple[Arrays, tuple[int, ...]]:
    """Each parameter with one axis of draws; and the axes of chains and draws that it had."""
    found = {}
    for parameter, axes in spec.axes.items():
        if (site := f"{name}.{parameter}") not in sites:
            raise JaxtreeError(f"the samples have no site {site}, only {', '.join(sites)}")
        values = np.array(sites[site])
        outer = values.ndim - len(axes.names)
        if num_leading is None:
            plates = sites.get(f"{name}.{PLATES}", 0 if group is None else np.size(group))
            num_leading = outer - int(np.max(plates))
        leading, groups = values.shape[:num_leading], values.shape[num_leading:outer]
        if not 1 <= len(leading) <= 2 or (group is None) != (not groups):
            raise JaxtreeError(
                f"{site} has the shape {values.shape}. It needs axes of draws, or of chains and "
                "draws; and if it was sampled in a plate, choose one of the models by group="
            )
        try:
            chosen = values.reshape(-1, *values.shape[num_leading:])[
                :, *np.ravel(group or 0)[: len(groups)]
            ]
        except IndexError:
            chosen = None
        if chosen is None or chosen.ndim != len(axes.names) + 1:
            raise JaxtreeError(f"group={group} does not choose one of the models {groups}")
        found[parameter] = chosen
    return found, leading


def _factor_with_evidence(sites: Mapping[str, Any], factor: str | None) -> str | None:
    names = [site.removesuffix(f".{SCORES}") for site in sites if site.endswith(f".{SCORES}")]
    if factor is None and len(names) > 1:
        raise JaxtreeError(
            f"say which of the factors {', '.join(names)} is this model's, by factor="
        )
    return next((name for name in names if factor in (None, name)), None)


def _recorded_scores(
    site: str, sites: Mapping[str, Any], leading: tuple[int, ...], trees: Trees
) -> np.ndarray:
    scores = np.asarray(sites[f"{site}.{SCORES}"]).reshape(np.prod(leading), -1)
    room = sizes_of(trees)[0]
    count = int(np.count_nonzero(trees.tree_mask)) if isinstance(trees, Batch) else room
    if scores.shape[1] not in (count, room):
        raise JaxtreeError(
            f"the factor {site!r} scored {scores.shape[1]} trees, but `trees` has {count}; "
            "give the trees of that factor, or name another by factor="
        )
    return scores[:, :count]


@dataclass(frozen=True)
class _Replay:
    """The evidence that a factor was given in one draw, by running the user's model on it."""

    mcmc: MCMC
    site: str

    def __post_init__(self) -> None:
        # As they are now, since an MCMC can run again. ArviZ reads the same two attributes.
        call = self.mcmc.sampler.model, self.mcmc._args, self.mcmc._kwargs
        vars(self).update(_call=call, _samples=jax.device_get(self.mcmc.get_samples()))

    def __call__(self, index: int) -> Extra:
        model, arguments, named = vars(self)["_call"]
        draw = {site: values[index] for site, values in vars(self)["_samples"].items()}
        fixed: Callable = handlers.substitute(handlers.seed(model, 0), draw)
        return handlers.trace(fixed).get_trace(*arguments, **named)[self.site]["infer"][EXTRA]
