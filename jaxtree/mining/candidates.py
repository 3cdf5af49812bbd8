"""Every fragment that could be a motif, with the trees that hold it."""

import re
from collections.abc import Iterator
from itertools import product
from typing import Literal, NamedTuple

import numpy as np
from jaxtyping import Bool, Int
from scipy.sparse import csr_array, vstack

from jaxtree.errors import JaxtreeError
from jaxtree.formats.glycans.glycan import LINKAGE
from jaxtree.kernels.marks import edge_codes
from jaxtree.mining.shapes import motif_shapes, number_rows, placements
from jaxtree.trees.forest import Forest
from jaxtree.trees.vocabulary import Vocabulary

Placed = Int[np.ndarray, "placements size"]
Detail = Literal["any", "anomer", "exact"]

LEAST_TREES = 3
"""A motif is in at least so many trees, and absent from as many."""

MOST_BONDS = 12
"""More than a sugar has carbons. Every choice among a sugar's children is tried."""

_BOND_IN_LABEL = re.compile(r"\([ab?]?[0-9?/]+-[0-9?/]+\)\Z")


class Form(NamedTuple):
    """A shape, and what a fragment of it says besides its labels.

    Attributes:
        shape: A missing label is a wildcard.
        inner, top: How much it says of its own edges, and of the edge above its top node.
        terminal: Whether its leaves are leaves of the tree.
    """

    shape: Forest
    inner: Detail
    top: Detail
    terminal: bool

    @property
    def labelled(self) -> Int[np.ndarray, " labelled"]:
        return np.flatnonzero(self.shape.labels >= 0)

    @property
    def edges(self) -> list[tuple[int, Detail]]:
        """The nodes of whose edge it says something, and how much."""
        details = [(0, self.top), *((node, self.inner) for node in self.labelled.tolist() if node)]
        return [(node, detail) for node, detail in details if detail != "any"]

    @property
    def size(self) -> int:
        """The number of things that it says."""
        return len(self.labelled) + len(self.edges) + self.terminal


class Nodes:
    """What a fragment can say of each node of a forest, as codes. -1 matches nothing."""

    def __init__(self, trees: Forest, column: str | None) -> None:
        self.column, self.is_glycan = column, column == LINKAGE
        if self.is_glycan:  # With `linkages=True`, the labels hold the bonds too.
            trees = trees.map_labels(lambda label: _BOND_IN_LABEL.sub("", label))
            if (arity := np.bincount(trees.parents + 1)[1:]).max(initial=0) > MOST_BONDS:
                tree = trees.describe(trees.tree_index[arity.argmax()])
                raise JaxtreeError(f"{tree} has a sugar with {arity.max():,} children")
        self.trees, self.tree_index = trees, trees.tree_index
        self.is_leaf = np.roll(trees.parents, -1) != np.arange(trees.num_nodes)
        codes, names = edge_codes(trees, column)
        texts: dict[Detail, list[str | None]] = {"exact": [*names]}
        if self.is_glycan:
            texts["exact"] = [None if {*"?/"} & {*bond} else bond for bond in names]
            texts["anomer"] = [f"{bond[:2]}-?" if bond[0] in "ab" else None for bond in names]
        self.edge_names = {
            key: Vocabulary(sorted(set(filter(None, each)))) for key, each in texts.items()
        }
        self.edges = {key: self.edge_names[key].codes([*texts[key], None])[codes] for key in texts}

    def placements(self, shapes: Forest) -> Iterator[Placed]:
        # A sugar's children are told apart by their bonds, so they need not be adjacent.
        return placements(shapes, self.trees, adjacent=not self.is_glycan)

    def read(
        self, form: Form, placed: Placed
    ) -> tuple[Placed, Int[np.ndarray, "placements codes"]]:
        """The placements that the form fits, and the codes of their labels and then their edges."""
        if form.terminal:
            placed = placed[
                self.is_leaf[placed[:, np.setdiff1d(form.labelled, form.shape.parents)]].all(1)
            ]
        edges = [self.edges[detail][placed[:, node]] for node, detail in form.edges]
        codes = np.column_stack([self.trees.labels[placed[:, form.labelled]], *edges])
        is_known = (codes >= 0).all(axis=1)
        return placed[is_known], codes[is_known]

    def spell(self, form: Form, codes: Int[np.ndarray, " codes"]) -> list[str]:
        """The names of a row of `read`."""
        return [names[code] for names, code in zip(self._names(form), codes, strict=True)]

    def holders(self, form: Form, names: list[str]) -> Bool[np.ndarray, " trees"]:
        """Which trees hold the fragment that `spell` gave, perhaps for other trees."""
        placed, codes = self.read(form, next(self.placements(form.shape)))
        pairs = zip(self._names(form), names, strict=True)
        wanted = [known.index(name) if name in known else -1 for known, name in pairs]
        found = self.tree_index[placed[(codes == wanted).all(axis=1), 0]]
        return np.bincount(found, minlength=len(self.trees)) > 0

    def forms(self, shape: Forest) -> Iterator[Form]:
        if (shape.labels < 0).all():  # An edge alone, whatever node it leads to.
            return iter([Form(shape, "any", "exact", False)] if self.column else [])
        edges: list[tuple[Detail, Detail]] = []
        is_path = len(set(shape.parents)) == shape.num_nodes
        if is_path or not self.is_glycan:  # Without its bonds, a branched glycan has no order.
            edges.append(("any", "any"))
        if self.column is not None and shape.num_nodes > 1:
            edges.append(("exact", "any"))
        if self.column is not None and shape.labels[0] >= 0:
            edges += [("exact", detail) for detail in reversed(self.edges)]
        return (Form(shape, *pair, terminal) for pair, terminal in product(edges, [False, True]))

    def _names(self, form: Form) -> list[Vocabulary]:
        labels = [self.trees.vocabulary] * len(form.labelled)
        return labels + [self.edge_names[detail] for _, detail in form.edges]


class Candidates(NamedTuple):
    """Fragments, of which no two are in just the same trees.

    Attributes:
        holders: 1 where a tree holds a fragment, `[fragments, trees]`.
        forms, codes: Each fragment's form, and its row of `Nodes.read`.
    """

    holders: csr_array
    forms: list[Form]
    codes: list[np.ndarray]

    @classmethod
    def of(cls, nodes: Nodes) -> "Candidates":
        shapes, num_trees = motif_shapes(), len(nodes.trees)
        if nodes.is_glycan:  # IUPAC has no wildcard for a sugar.
            shapes = shapes[np.bincount(shapes.tree_index, shapes.labels < 0) == 0]
        blocks, forms, rows = [], [], []
        for shape, everywhere in zip(shapes, nodes.placements(shapes), strict=True):
            for form in nodes.forms(shape):
                placed, codes = nodes.read(form, everywhere)
                fragment = number_rows(codes)
                size = fragment.max(initial=-1) + 1, num_trees
                where = fragment, nodes.tree_index[placed[:, 0]]
                holders = csr_array((np.ones(len(placed), bool), where), shape=size)
                support, examples = np.diff(holders.indptr), np.empty(size[0], int)
                kept = np.flatnonzero(np.minimum(support, num_trees - support) >= LEAST_TREES)
                examples[fragment] = np.arange(len(fragment))
                blocks.append(holders[kept])
                forms += [form] * len(kept)
                rows += list(codes[examples[kept]])

        # Of fragments in the same trees, the simplest stays. Equal sums of random keys find them.
        holders, order = vstack(blocks), np.argsort([form.size for form in forms], kind="stable")
        keys = holders @ np.random.default_rng(0).integers(2**64, size=num_trees, dtype=np.uint64)
        kept = order[np.sort(np.unique(keys[order], return_index=True)[1])]
        return cls(holders[kept], [forms[each] for each in kept], [rows[each] for each in kept])
