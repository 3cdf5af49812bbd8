"""References for tiny forests, by enumeration: the evidence, and both variational fits."""

import itertools
from collections import Counter

import numpy as np
from scipy import optimize, stats
from scipy.special import digamma, gammaln, log_expit, logsumexp, softmax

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


def rows_of(tables):
    """All the rows in one array, for a model whose every row has two entries."""
    return np.concatenate([np.reshape(table, (-1, 2)) for table in tables]).astype(float)


def uses(model, tree):
    """`[explanations, rows, 2]`: how often each way to generate the tree uses each entry."""
    found = []
    for *_, entries in explanations(model, tree):
        counts = {name: np.zeros(table.shape) for name, table in model.tables._asdict().items()}
        for name, index in entries:
            counts[name][index] += 1
        found.append(rows_of(counts.values()))
    return np.array(found)


def mean_field(model, trees, prior):
    """Yield the Dirichlet rows of each step of variational Bayes from `model`, and their bound."""
    each, log = [uses(model, tree) for tree in trees], np.log(rows_of(model.tables))
    while True:
        mass = prior + sum(np.tensordot(softmax(np.tensordot(u, log)), u, 1) for u in each)
        log = digamma(mass) - digamma(mass.sum(1, keepdims=True))
        entropy = sum(stats.dirichlet(row).entropy() for row in mass)
        log_prior = ((prior - 1) * log - gammaln(prior)).sum() + gammaln(prior.sum(1)).sum()
        yield mass, sum(logsumexp(np.tensordot(u, log)) for u in each) + log_prior + entropy


def best_normal_bound(model, trees, alpha):
    """The bound of independent normals u, where a row's log-odds are 3 sinh(u / 3), at its
    optimum near `model`; and the mean of each row there."""
    each, rows = [uses(model, tree) for tree in trees], rows_of(model.tables)
    noise = stats.norm.ppf(stats.qmc.Sobol(len(rows), seed=0).random(512))

    def bound_and_mean(guide):
        centre, log_spread = guide.reshape(2, -1)
        u = centre + np.exp(log_spread) * noise
        log = log_expit(3 * np.sinh(u / 3)[..., None] * [1, -1])
        likelihood = sum(np.log(np.exp(np.einsum("nrk,erk->ne", log, t)).sum(1)) for t in each)
        prior = alpha * log.sum(2) + gammaln(2 * alpha) - 2 * gammaln(alpha)
        entropy = (log_spread + np.log(2 * np.pi * np.e) / 2).sum()
        joint = likelihood + (prior + np.log(np.cosh(u / 3))).sum(1)
        return joint.mean() + entropy, np.exp(log).mean(0)

    start = np.append(np.log(rows[:, 0] / rows[:, 1]), np.zeros(len(rows)))
    return bound_and_mean(optimize.minimize(lambda x: -bound_and_mean(x)[0], start, tol=1e-3).x)
