"""What the kernel classifier and regressor share: their settings, the search, and prediction."""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Int
from numpy.typing import ArrayLike
from sklearn.utils.validation import check_is_fitted

from jaxtree.errors import JaxtreeError, check_count
from jaxtree.kernels.inputs import checked_positive
from jaxtree.kernels.marks import edge_column
from jaxtree.kernels.product import Gram, slices
from jaxtree.sklearn.base import TreeEstimator, Trees
from jaxtree.sklearn.encoding import Encoding
from jaxtree.sklearn.mean_kernel import OUTER_FORMS, GivenKernel, Kernel, MeanKernel, Term
from jaxtree.sklearn.ridge import (
    GRAM_ENTRIES,
    HeldOut,
    PerTree,
    Ridge,
    Targets,
    fit_exact,
    fit_low_rank,
)
from jaxtree.sklearn.search import FIRST_DECAY, Search, sample_size
from jaxtree.sklearn.threads import threads_for
from jaxtree.trees.forest import Forest

KernelChoice = str | Term | Sequence[str | Term] | Callable[[Forest, Forest], ArrayLike] | None

MOST_EXACT_TREES = 2**14
"""Their Gram matrix takes a gigabyte. Past it, the fit has the rank below."""

DEFAULT_RANK = 2**12

MOST_SUBSET_TREE_NODES = 5000
"""The subset tree kernel is quadratic in the nodes, so only a small set has it as a candidate."""


class Plan(NamedTuple):
    """A fit's settings. The first `rank` trees of `order` span it; its Gram matrix may be known."""

    kernel: Kernel
    alpha: float
    order: Int[np.ndarray, " trees"]
    rank: int
    known_gram: Gram | None

    def gram(self, trees: Forest) -> Gram:
        with threads_for(len(trees)):
            return self.kernel.gram(trees) if self.known_gram is None else self.known_gram

    def fit_ridge(
        self, trees: Forest, targets: Targets, weights: PerTree
    ) -> tuple[Ridge, HeldOut, Int[np.ndarray, " basis"]]:
        """The fit, its held-out predictions, and the positions of its basis trees."""
        if self.rank == len(trees):
            with threads_for(self.rank):
                ridge, held_out = fit_exact(self.gram(trees), targets, weights, self.alpha)
            return ridge, held_out, np.arange(self.rank)
        order = self.order
        examples = trees[order], targets[order], weights[order]
        ridge, held_out = fit_low_rank(self.kernel, *examples, self.alpha, self.rank)
        return ridge, held_out._replace(trees=order[held_out.trees]), order[: self.rank]


class KernelEstimator(TreeEstimator):
    """A linear function of a tree's kernel with some of the training trees."""

    kernel: KernelChoice
    decay: float | None
    outer: str | None
    gamma: float | None
    alpha: float | None
    edge_labels: str | bool
    ends: bool | None
    vectors: str | bool
    max_length: int | None
    mismatches: int
    leaves: bool
    rank: int | None
    seed: int

    def __getstate__(self) -> dict[str, Any]:
        # What was cached is larger than the rest, and is made again when needed.
        state = super().__getstate__().items()
        return {name: value for name, value in state if not name.startswith("_cached")}

    def _plan(self, trees: Forest, targets: Targets, weights: PerTree, alpha: float | None) -> Plan:
        """Choose what the user left out."""
        kernel, free = self._first_kernel(trees, has_alpha=alpha is not None)
        rank = len(trees) if len(trees) <= MOST_EXACT_TREES else DEFAULT_RANK
        if self.rank is not None:
            rank = min(check_count("rank", self.rank), len(trees))
        order = np.random.default_rng(self.seed).permutation(len(trees))
        if alpha is not None:
            alpha = checked_positive("alpha", alpha)
            if not free:
                return Plan(kernel, alpha, order, rank, None)
        sample = np.sort(order[: sample_size(len(trees))])
        search = Search(kernel, trees[sample], targets[sample], weights[sample])
        with threads_for(len(sample)):
            best = search.best(alpha, free)
            gram = search.gram(best.kernel) if len(sample) == len(trees) else None
        return Plan(*best, order, rank, gram)

    def _keep(self, plan: Plan, basis: Forest) -> None:
        """Record a fit that has succeeded."""
        for name in [name for name in vars(self) if name.startswith("_cached")]:
            delattr(self, name)
        kernel = self._fitted_kernel = plan.kernel
        self.support_trees_ = basis
        self.best_params_: dict[str, Any] = {"kernel": self.kernel, "alpha": plan.alpha}
        if isinstance(kernel, MeanKernel):
            self.support_trees_ = kernel.encoding.stripped(basis)
            self.best_params_ |= {
                "kernel": [dict(term) for term in kernel.terms],
                "decay": kernel.decay,
                "outer": kernel.outer,
                "gamma": kernel.gamma if kernel.outer == "gaussian" else None,
                "edge_labels": kernel.encoding.edge_labels or False,
                "ends": kernel.encoding.ends,
            }

    @cached_property
    def _cached_against(self) -> Callable[[Forest], Gram]:
        return self._fitted_kernel.against(self.support_trees_)

    def _apply(self, function: Callable[[Gram], np.ndarray], X: Trees) -> np.ndarray:
        """A function of the kernel with the support trees, taken in blocks of new trees."""
        check_is_fitted(self)
        if not len(trees := self._forest(X)):
            raise JaxtreeError("X has no trees")
        blocks = slices(len(trees), GRAM_ENTRIES // len(self.support_trees_))
        return np.concatenate([function(self._cached_against(trees[rows])) for rows in blocks])

    def _first_kernel(self, trees: Forest, has_alpha: bool) -> tuple[Kernel, set[str]]:
        """The kernel that the search starts from, and the fields that it may change."""
        unset = {"max_length": None, "mismatches": 0, "leaves": False}
        options = {key: getattr(self, key) for key in unset if getattr(self, key) != unset[key]}
        if callable(self.kernel):
            named = {name for name in ["decay", "outer", "gamma", "ends"] if getattr(self, name)}
            if foreign := named | options.keys():
                raise JaxtreeError(f"a kernel given as a function cannot take {min(foreign)}")
            return GivenKernel(self.kernel), set()

        is_named = self.kernel is not None or bool(options)
        terms = (
            _named_terms("subpath" if self.kernel is None else self.kernel, options)
            if is_named
            else self._terms(trees)
        )
        unused = [name for name in self._vectors(trees, is_named) if name not in _columns(terms)]
        terms += [{"kernel": "subpath", "vectors": name} for name in unused]
        has_decay = self.decay is not None or all("decay" in term for term in terms)
        is_plain = is_named and has_decay and has_alpha
        outer = self.outer or (
            "gaussian" if self.gamma is not None else "linear" if is_plain else None
        )
        if outer not in (*OUTER_FORMS, None):
            raise JaxtreeError(f"outer must be one of {', '.join(OUTER_FORMS)}, not {outer!r}")
        if self.gamma is not None and outer != "gaussian":
            raise JaxtreeError(f"gamma is the Gaussian's width, but outer is {outer!r}")
        is_free = {
            "terms": not is_named,
            "decay": not has_decay,
            "outer": outer is None,
            "gamma": self.gamma is None and outer in (None, "gaussian"),
        }
        ends = not is_plain if self.ends is None else self.ends
        kernel = MeanKernel(
            Encoding.of(trees, self.edge_labels, ends, _columns(terms)),
            terms,
            FIRST_DECAY if self.decay is None else checked_positive("decay", self.decay),
            outer or "tanimoto",
            1.0 if self.gamma is None else checked_positive("gamma", self.gamma),
        )
        return kernel, {name for name in is_free if is_free[name]}

    def _terms(self, trees: Forest) -> list[Term]:
        """The candidates: counts of paths, the presence of sibling paths, and whole productions."""
        terms: list[Term] = [
            {"kernel": "subpath"},
            {"kernel": "sibling_path", "presence": True, "max_length": 8},
        ]
        has_edges = edge_column(trees, self.edge_labels) is not None
        if trees.num_nodes * (1 + has_edges) <= MOST_SUBSET_TREE_NODES:
            # One decay, since each further one would cost as much as the rest of the search.
            terms.append({"kernel": "subset_tree", "leaves": True, "decay": self.decay or 0.7})
        return terms

    def _vectors(self, trees: Forest, is_named: bool) -> list[str]:
        if isinstance(self.vectors, str):
            return [self.vectors]
        columns = trees.node_columns.items() if self.vectors and not is_named else []
        return [name for name, values in columns if values.ndim == 2 and values.dtype.kind == "f"]


def _columns(terms: list[Term]) -> list[str]:
    return [term["vectors"] for term in terms if "vectors" in term]


def _named_terms(kernel: Any, options: dict[str, Any]) -> list[Term]:
    terms = []
    for each in kernel if isinstance(kernel, list | tuple) and kernel else [kernel]:
        term = {"kernel": each} if isinstance(each, str) else each
        if not isinstance(term, Mapping) or not isinstance(term.get("kernel"), str):
            raise JaxtreeError(
                f'a kernel is a name, or a dict such as {{"kernel": "subpath"}}, not {each!r}'
            )
        # With the function's own default, this kernel would be `ordered_tree` again.
        defaults = {"gap_decay": 0.6} if term["kernel"] == "partial_tree" else {}
        terms.append({"kernel": term["kernel"], **defaults, **options, **term})
    return terms
