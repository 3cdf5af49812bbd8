"""The fragments that go with a class or a number."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np
from jaxtyping import Bool
from numpy.typing import ArrayLike
from scipy.sparse import csr_array
from scipy.stats import false_discovery_control

from jaxtree.errors import JaxtreeError, check_count
from jaxtree.formats.glycans.glycan import LINKAGE
from jaxtree.kernels.marks import edge_column
from jaxtree.mining.association import (
    Values,
    directions,
    effect_of,
    evidence,
    p_values,
    tail_bounds,
    winsorised,
)
from jaxtree.mining.candidates import Candidates, Form, Nodes
from jaxtree.trees.forest import Forest, as_forest

NATS_A_DETAIL = 2
"""What each label, edge or "terminal" must add to a motif's evidence to be worth saying."""

MAX_CLASSES = 200


@dataclass(frozen=True, eq=False, repr=False)
class Motif:
    """A fragment that goes with the target.

    Attributes:
        effect: The target's mean in the trees that hold it, less that in the others.
        interval: The effect's 95% confidence interval.
        q_value: The false discovery rate at which it is reported.
        support: The number of trees that hold it.
        target_class: The class whose share the effect is a difference of; None for numbers.
    """

    effect: float
    interval: tuple[float, float]
    q_value: float
    support: int
    target_class: Any
    _form: Form
    _names: list[str]
    _edge_column: str | None

    @property
    def _is_glycan(self) -> bool:
        return self._edge_column == LINKAGE

    @property
    def terminal(self) -> bool:
        """Whether the fragment's leaves must be leaves of the tree."""
        return self._form.terminal

    @property
    def tree(self) -> Forest:
        """The fragment. A missing label is a wildcard; a node column has any edge labels."""
        form, names = self._form, iter(self._names)
        labels = [next(names) if code >= 0 else None for code in form.shape.labels]
        named = dict(zip([node for node, _ in form.edges], names, strict=True))
        unknown = "?1-?" if self._is_glycan else ""
        edges = [named.get(node, unknown if node else "") for node in range(len(labels))]
        columns = {self._edge_column: edges} if self._edge_column else {}
        return Forest.from_arrays(form.shape.parents, labels, node_columns=columns)

    @property
    def text(self) -> str:
        """IUPAC for a glycan; otherwise an S-expression, of `edge:label` or `*` for a wildcard."""
        tree = self.tree
        edges = tree.node_columns.get(self._edge_column or "", [""] * tree.num_nodes)
        texts: dict[int, str] = {}
        for node in reversed(range(tree.num_nodes)):
            label, edge = tree.names[node], edges[node]
            below = [texts[child] for child in np.flatnonzero(tree.parents == node).tolist()]
            if self._is_glycan:
                branches = "".join(below[:1] + [f"[{branch}]" for branch in below[1:]])
                texts[node] = branches + label + (f"({edge})" if edge else "")
            else:
                head = (f"{edge}:" if edge else "") + ("*" if label is None else label)
                texts[node] = f"({' '.join([head, *below])})"
        return "terminal " * self.terminal + texts[0]

    def occurs_in(self, trees: Forest) -> Bool[np.ndarray, " trees"]:
        """Whether each of these trees, which may be new ones, holds the fragment."""
        return Nodes(as_forest(trees), self._edge_column).holders(self._form, self._names)

    def __repr__(self) -> str:
        of = "" if self.target_class is None else f" for {self.target_class!r}"
        least, most = self.interval
        return (
            f"{self.text}: effect {self.effect:+.3g}{of} ({least:.3g} to {most:.3g}), "
            f"q = {self.q_value:.1g}, in {self.support:,} trees"
        )


def find_motifs(
    trees: Forest,
    target: ArrayLike,
    top: int = 10,
    *,
    significance: float = 0.05,
    edge_labels: str | bool = True,
) -> list[Motif]:
    """The fragments whose presence best explains a target. docs/motifs.md has the method.

    Args:
        trees: The trees.
        target: A truth value, a number, or the name of a class for each tree.
        top: The most motifs to give.
        significance: The highest false discovery rate to report.
        edge_labels: The node column that labels the edge above each node, or False. True means a
            glycan's "linkage" or a treebank's "deprel", if the trees have one.

    Returns:
        The significant motifs that no better one explains, best first.

    >>> import jaxtree as jt
    >>> trees = jt.parse(["Neu5Ac(a2-6)Gal", "Neu5Ac(a2-3)Gal", "Gal(a1-3)Gal"] * 10, "iupac")
    >>> find_motifs(trees, [True, False, False] * 10)[0].text
    'Neu5Ac(a2-6)'
    """
    check_count("top", top)
    if not 0 < significance <= 1:
        raise JaxtreeError(f"significance must be above 0 and at most 1, not {significance}")
    targets = _targets(as_forest(trees), target)
    nodes = Nodes(trees, edge_column(trees, edge_labels))
    holders, forms, codes = Candidates.of(nodes)
    if not forms:
        return []
    clipped = [winsorised(values) for values in targets.values()]
    chances = np.stack([p_values(holders, values) for values in clipped])
    q_values = false_discovery_control(chances.ravel()).reshape(chances.shape)

    found, costs = [], NATS_A_DETAIL * np.array([form.size for form in forms])
    for (name, values), scores, rates in zip(targets.items(), clipped, q_values, strict=True):
        merits = evidence(holders, scores) - costs
        # Among several classes, what is rare in one is common in another, and is listed there.
        is_wanted = (rates <= significance) & (
            (directions(holders, scores) > 0) | (len(targets) == 1)
        )
        order = np.argsort(-merits, kind="stable")
        step = significance / chances.size if significance < 1 else 1
        for row in islice(_unexplained(holders, scores, order[is_wanted[order]], step), top):
            has_it = holders[[row]].toarray()[0]
            facts = *effect_of(has_it, values), float(rates[row]), int(has_it.sum()), name
            fragment = forms[row], nodes.spell(forms[row], codes[row]), nodes.column
            found.append((merits[row], Motif(*facts, *fragment)))
    return [motif for _, motif in sorted(found, key=lambda pair: -pair[0])[:top]]


def _unexplained(
    holders: csr_array, values: Values, rows: np.ndarray, step: float
) -> Iterator[int]:
    """The first of `rows`, then the first that is still significant given it, and so on.

    The k-th needs a p-value of `k * step`, as in Benjamini and Hochberg's rule. Trees that hold an
    earlier motif are compared among themselves, since a signal is noisier where it is high.
    """
    known = np.ones((len(values), 1))
    while len(rows):
        yield rows[0]
        known, rows = np.c_[known, holders[rows[:1]].toarray()[0]], rows[1:]
        residuals = np.round((values - known @ np.linalg.lstsq(known, values)[0]) / values.std(), 9)
        is_covered, rest = known[:, 1:].any(axis=1), holders[rows]
        bounds = tail_bounds(rest, residuals, directions(rest, values), [is_covered, ~is_covered])
        rows = rows[(2 * bounds <= known.shape[1] * step) & (bounds < 1)]


def _targets(trees: Forest, target: Any) -> dict[Any, Values]:
    """The numbers to explain: the target itself, or for each class whether a tree is of it."""
    given = np.asarray(target, None if hasattr(target, "dtype") else object)
    if given.shape != trees.shape:
        raise JaxtreeError(
            f"there are {len(trees):,} trees, but target has the shape {given.shape}"
        )
    is_class = [isinstance(value, str) for value in given.tolist()]
    if any(is_class):
        _refuse(trees, ~np.array(is_class), "the name of a class, as others are")
        names, classes = np.unique(given.astype(str), return_inverse=True)
        if len(names) > MAX_CLASSES:
            raise JaxtreeError(
                f"target has {len(names):,} classes, past the limit of {MAX_CLASSES}; "
                "if it holds numbers as text, convert them"
            )
        chosen = list(enumerate(names.tolist()))[len(names) == 2 :]
        targets = {name: 1.0 * (classes == code) for code, name in chosen}
    else:
        try:
            targets = {None: given.astype(float)}
        except (TypeError, ValueError) as error:
            raise JaxtreeError(
                f"target must hold truth values, numbers or strings: {error}"
            ) from None
        _refuse(trees, ~np.isfinite(targets[None]), "a finite number")
    if not len(trees) or not all(np.ptp(values) for values in targets.values()):
        raise JaxtreeError("target must hold at least two different values")
    return targets


def _refuse(trees: Forest, is_wrong: np.ndarray, wanted: str) -> None:
    if is_wrong.any():
        raise JaxtreeError(
            f"the target of {trees.describe(int(is_wrong.argmax()))} is not {wanted}"
        )
