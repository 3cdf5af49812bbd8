"""Finding, ranking and pruning the fragments that a model has learned."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Int
from scipy.special import kl_div

from jaxtree.errors import JaxtreeError, check_count, check_fraction
from jaxtree.formats.writing import to_strings
from jaxtree.mining.background import LabelPairs
from jaxtree.mining.shapes import number_rows, placements, shapes
from jaxtree.models.model import model_of
from jaxtree.models.query import Trees
from jaxtree.packing.batch import unpacked
from jaxtree.results import Fitted
from jaxtree.trees.forest import Forest, as_forest

_LEAST_COUNT = 3
_LEAST_AGREEMENT = 0.25


@dataclass(frozen=True, eq=False, repr=False)
class Pattern:
    """A fragment that occurs more often than parent-to-child label frequencies explain.

    Attributes:
        tree: The fragment. A missing label is a wildcard, and siblings are adjacent.
        nodes: For each occurrence, the node of the forest at each node of `tree`.
        trees: The trees in which it occurs.
        expected: The number of occurrences that the background expects.
        enrichment: The evidence against the background, in nats: `n log(n / expected) - n +
            expected`, where n counts occurrences with different top nodes.
        states: The states that its nodes are most often decoded to; -1 for a wildcard.
    """

    tree: Forest
    nodes: Int[np.ndarray, "occurrences size"]
    trees: Int[np.ndarray, " support"]
    expected: float
    enrichment: float
    states: Int[np.ndarray, " size"]

    @property
    def support(self) -> int:
        """The number of trees in which it occurs."""
        return len(self.trees)

    def occurs_in(self, trees: Forest) -> Bool[np.ndarray, " trees"]:
        """Whether each of these trees, which may be new ones, holds the fragment."""
        (placed,), is_labelled = placements(self.tree, as_forest(trees)), self.tree.labels >= 0
        matches = (trees.names[placed[:, is_labelled]] == self.tree.names[is_labelled]).all(1)
        return np.isin(np.arange(len(trees)), trees.tree_index[placed[matches, 0]])

    @property
    def text(self) -> str:
        """The fragment as an S-expression, with `*` for a wildcard."""
        names = ["*" if name is None else name for name in self.tree.names]
        return to_strings(Forest.from_arrays(self.tree.parents, names), "sexpr")[0]

    def __repr__(self) -> str:
        where = ", ".join(map(str, self.trees[:4])) + ", ..." * (self.support > 4)
        return (
            f"{self.text}: enrichment {self.enrichment:.0f}, {len(self.nodes) / self.expected:.1f} "
            f"times the background, in {self.support} trees ({where})"
        )


class _Candidate(NamedTuple):
    enrichment: float
    threshold: float
    expected: float
    shape: Forest
    nodes: Int[np.ndarray, "occurrences size"]


def find_patterns(
    model: Fitted, trees: Trees, top: int = 10, *, significance: float = 0.01
) -> list[Pattern]:
    """The `top` most enriched fragments that the model has learned, best first.

    A fragment counts as learned if Viterbi gives a quarter of its occurrences the same states. It
    is reported only if significant, after correcting for every fragment that could have been found,
    and only if it stays so without the occurrences that share two nodes with a better pattern's.
    """
    check_count("top", top)
    check_fraction("significance", significance)
    forest = unpacked(trees)
    states, scores = map(np.asarray, model_of(model).viterbi(forest))
    if (impossible := np.flatnonzero(scores == -np.inf)).size:
        raise JaxtreeError(f"{forest.describe(impossible[0])} is impossible under this model")

    patterns: list[Pattern] = []
    taken = np.array([np.iinfo(np.int64).max])
    for found in sorted(_candidates(forest, significance), key=lambda each: -each.enrichment):
        is_labelled = found.shape.labels >= 0
        labelled = found.nodes[:, is_labelled]
        pairs = np.stack([a << 32 | b for a, b in itertools.combinations(labelled.T, 2)])
        is_new = (taken[np.searchsorted(taken, pairs)] != pairs).all(0)
        if _enrichment(len(np.unique(found.nodes[is_new, 0])), found.expected) < found.threshold:
            continue
        assignment = number_rows(states[labelled])
        usual = np.flatnonzero(assignment == np.bincount(assignment).argmax())
        if len(usual) < _LEAST_AGREEMENT * len(assignment):
            continue
        example = found.nodes[usual[0]]
        names = [forest.vocabulary[code] for code in forest.labels[example]]
        pattern = Pattern(
            tree=Forest.from_arrays(found.shape.parents, np.where(is_labelled, names, None)),  # type: ignore[call-overload]
            nodes=found.nodes,
            trees=np.unique(forest.tree_index[found.nodes[:, 0]]),
            expected=found.expected,
            enrichment=found.enrichment,
            states=np.where(is_labelled, states[example], -1),
        )
        patterns.append(pattern)
        if len(patterns) == top:
            break
        taken = np.union1d(taken, pairs)
    return patterns


def _candidates(trees: Forest, significance: float) -> Iterator[_Candidate]:
    """The significant fragments of every shape."""
    background, num_labels = LabelPairs(trees), max(len(trees.labels_present()), 1)
    for shape, placed in zip(shapes(), placements(shapes(), trees), strict=True):
        is_labelled = shape.labels >= 0
        placed = placed[(trees.labels[placed[:, is_labelled]] >= 0).all(1)]
        fragment = number_rows(background.codes[placed[:, is_labelled]])
        # Occurrences under one node overlap, and so are not independent evidence.
        counts = np.bincount(np.unique(fragment << 32 | placed[:, 0]) >> 32)
        if not (common := np.flatnonzero(counts >= _LEAST_COUNT)).size:
            continue
        order, sizes = np.argsort(fragment, kind="stable"), np.bincount(fragment)
        starts = np.cumsum(sizes) - sizes
        examples = background.codes[placed[order[starts[common]]]]
        expected = background.expected(shape, placed[:, 0], examples)
        enrichment = _enrichment(counts[common], expected)
        # exp(-enrichment) bounds the chance of so high a count (Chernoff), for Bonferroni's rule.
        threshold = np.log(len(shapes()) / significance) + is_labelled.sum() * np.log(num_labels)
        for index in np.flatnonzero(enrichment >= threshold):
            rows = order[starts[common[index]] :][: sizes[common[index]]]
            scores = float(enrichment[index]), threshold, float(expected[index])
            yield _Candidate(*scores, shape, placed[rows])


def _enrichment(count: np.ndarray | int, expected: np.ndarray | float) -> np.ndarray:
    return np.where(count > expected, kl_div(count, expected), 0)
