"""Tree models inside NumPyro, and the Bayesian fitters."""

from jaxtree.bayes.draws import posterior_from
from jaxtree.bayes.sites import factor, sample_model, site_values

__all__ = ["factor", "posterior_from", "sample_model", "site_values"]
