"""Tree models inside your own NumPyro models."""

from jaxtree.bayes.from_samples import posterior_from
from jaxtree.bayes.sites import factor, sample_model, site_values

__all__ = ["factor", "posterior_from", "sample_model", "site_values"]
