"""The evidence of tiny forests by enumeration, with the Dirichlet tables integrated out."""

import itertools
from collections import Counter

import numpy as np
from scipy.special import gammaln, logsumexp

from tests.reference import explanations


def log_evidence(model, trees, alpha):
    """`model` gives the class, the shapes, and the structural zeros."""
    support = {name: np.asarray(table) > 0 for name, table in model.tables._asdict().items()}
    each = [[entries for *_, entries in explanations(model, tree)] for tree in trees]
    terms = []
    for choice in itertools.product(*each):
        used = Counter(itertools.chain(*choice))
        if all(support[name][index] for name, index in used):
            rows = Counter((name, index[:-1]) for name, index in used.elements())
            masses = [(alpha * support[name][row].sum(), n) for (name, row), n in rows.items()]
            above = sum(gammaln(alpha + n) - gammaln(alpha) for n in used.values())
            terms.append(above - sum(gammaln(mass + n) - gammaln(mass) for mass, n in masses))
    return logsumexp(terms)
