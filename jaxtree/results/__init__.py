"""What the fitters return."""

from jaxtree.models.model import Model
from jaxtree.results.fit import Fit
from jaxtree.results.posterior import Posterior

Fitted = Model | Fit | Posterior
"""A model, or a result that stands for its `.model`."""
