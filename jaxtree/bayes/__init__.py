"""Tree models inside your own NumPyro models."""

from jaxtree.bayes.from_samples import posterior_from
from jaxtree.bayes.priors import default_prior
from jaxtree.bayes.sites import factor, sample_model, site_values

__all__ = ["default_prior", "factor", "posterior_from", "sample_model", "site_values"]
