"""Whether the trees that hold a fragment have unusual values, under no assumed distribution."""

from collections.abc import Iterable

import numpy as np
from jaxtyping import Bool, Float
from scipy import stats
from scipy.sparse import csr_array
from scipy.special import entr

Values = Float[np.ndarray, " trees"]
Mask = Bool[np.ndarray, " trees"]
PerFragment = Float[np.ndarray, " fragments"]

LEVELS = 128
"""Values are rounded to so many levels, which makes a test's cost independent of their number."""

TILTS = np.geomspace(1e-3, 50, 40)
"""Where Chernoff's bound is tried, per standard deviation of the values."""


def winsorised(values: Values) -> Values:
    """On each side of the median, the furthest twentieth is pulled in: outliers would mask all."""
    median = np.median(values)
    below, above = values[values < median], values[values > median]
    least = np.quantile(below, 0.05, method="lower") if len(below) else median
    most = np.quantile(above, 0.95, method="higher") if len(above) else median
    return np.clip(values, least, most)


def directions(holders: csr_array, values: Values) -> PerFragment:
    """-1 where the values are lower with the fragment, and otherwise 1."""
    return np.where(holders @ (values - values.mean()) < 0, -1, 1)


def evidence(holders: csr_array, values: Values) -> PerFragment:
    """The log-likelihood that a mean for each side gains: Bernoulli's for two values, or normal."""
    sizes, count = np.diff(holders.indptr), len(values)
    if len(np.unique(values)) == 2:

        def entropy(hits: np.ndarray, total: np.ndarray | int) -> np.ndarray:
            return total * (entr(hits / total) + entr(1 - hits / total))

        is_high = 1 * (values == values.max())
        hits, highs = holders @ is_high, is_high.sum()
        return entropy(highs, count) - entropy(hits, sizes) - entropy(highs - hits, count - sizes)
    sums = holders @ ((values - values.mean()) / values.std())
    return -count / 2 * np.log(np.maximum(1 - sums**2 / sizes / (count - sizes), 1e-9))


def p_values(holders: csr_array, values: Values) -> PerFragment:
    """Two-sided, against a random choice of as many trees."""
    sizes, num_trees = np.diff(holders.indptr), len(values)
    if len(np.unique(values)) == 2:  # Fisher's exact test.
        is_high = values == values.max()
        tables, place = np.unique([holders @ (1 * is_high), sizes], axis=1, return_inverse=True)
        hits, null = tables[0], stats.hypergeom(num_trees, is_high.sum(), tables[1])
        return np.minimum(2 * np.minimum(null.cdf(hits), null.sf(hits - 1)), 1)[place]
    bounds = tail_bounds(holders, values, directions(holders, values), [np.ones(num_trees, bool)])
    # No permutation test can go below the chance of one particular choice.
    return np.minimum(
        2 * np.maximum(bounds, stats.hypergeom.pmf(sizes, num_trees, sizes, sizes)), 1
    )


def tail_bounds(
    holders: csr_array, values: Values, signs: np.ndarray, strata: Iterable[Mask]
) -> PerFragment:
    """Chernoff's bound on the chance that a sum of values lies so far out, on the side of `signs`.

    Within each stratum, every tree holds the fragment independently, with its observed frequency.
    The bound comes from the cumulant generating function of the very values, however skewed.
    """
    exponents = np.zeros((holders.shape[0], len(TILTS)))
    if not np.ptp(values) > 0:
        return np.ones(len(exponents))
    values = np.round((values - values.min()) / np.ptp(values) * LEVELS)
    values /= values.std()
    for members in filter(np.any, strata):
        centred = np.where(members, values - values[members].mean(), 0)
        levels, counts = np.unique(centred[members], return_counts=True)
        sizes, place = np.unique(signs * (holders @ (1 * members)), return_inverse=True)
        # A cumulant is a sum of log(1 - share + share * exp(tilt * level)), kept from overflowing.
        for sign in -1, 1:
            steps = sign * np.outer(TILTS, levels)
            peaks = np.maximum(steps, 0)
            absent, present = np.exp(-peaks), np.exp(steps - peaks)
            cumulants = np.zeros((len(sizes), len(TILTS)))
            for row in np.flatnonzero((sign * sizes > 0) & (sign * sizes < counts.sum())):
                share = sign * sizes[row] / counts.sum()
                cumulants[row] = (peaks + np.log((1 - share) * absent + share * present)) @ counts
            exponents += cumulants[place]
        exponents -= np.outer(signs * (holders @ centred), TILTS)
    return np.exp(exponents.min(axis=1, initial=0))


def effect_of(has_it: Mask, values: Values) -> tuple[float, tuple[float, float]]:
    """The difference of the means with and without a fragment, and its 95% interval (Welch's)."""
    groups = values[has_it], values[~has_it]
    effect = float(groups[0].mean() - groups[1].mean())
    if len(ends := np.unique(values)) == 2:
        # Agresti and Caffo's two extra trees keep an interval from having no width.
        groups = np.append(groups[0], ends), np.append(groups[1], ends)
    centre = groups[0].mean() - groups[1].mean()
    variances = np.array([group.var(ddof=1) / len(group) for group in groups])
    if not variances.any():
        return effect, (effect, effect)
    freedom = 1 / np.sum((variances / variances.sum()) ** 2 / [len(group) - 1 for group in groups])
    reach = stats.t.ppf(0.975, freedom) * np.sqrt(variances.sum())
    least, most = np.clip([centre - reach, centre + reach], -np.ptp(values), np.ptp(values))
    return effect, (min(float(least), effect), max(float(most), effect))
