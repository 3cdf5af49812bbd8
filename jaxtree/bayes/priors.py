"""The Bayesian fitters' default prior, for the user's own NumPyro model."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from jaxtree.bayes.sites import described
from jaxtree.models.model import Model
from jaxtree.models.priors import resolve_priors, summarise
from jaxtree.models.query import Outline, Query, Trees
from jaxtree.models.spec import Spec


def default_prior(
    cls: type[Model] | Spec,
    trees: Trees,
    *,
    num_states: int | None = None,
    vocabulary: Iterable[str] | None = None,
    weights: Any = None,
) -> dict[str, Any]:
    """The prior that the Bayesian fitters use on these trees if they are given none.

    Args:
        cls: The model class, or what its `using` gives.
        trees: The training trees, whose label frequencies and scales the prior follows.
        num_states: The number of hidden states, for a class that has them.
        vocabulary: The labels, as they will be given to `sample_model`; by default the trees'.
        weights: One for each tree.

    Returns:
        For the `prior=` of `sample_model` or of a fitter: a concentration for each table, and a
        NumPyro distribution for each other parameter.
    """
    spec, labels = described(cls, trees.vocabulary if vocabulary is None else vocabulary, trees)  # type: ignore[union-attr]
    spec.shapes(num_states, len(labels))  # refuses a number of states that does not suit the class
    outline = Outline(spec, labels, num_states or 1)
    query = Query(outline, trees, needs_evidence=False)
    summaries = summarise(outline, query.data, np.asarray(query.weights(weights)))
    return resolve_priors(outline, None, list(spec.axes), summaries, {}, False)
