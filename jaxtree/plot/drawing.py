"""Where the boxes of a tree go, in inches: the root on the left, and a row for each leaf."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection, PolyCollection

from jaxtree.errors import JaxtreeError
from jaxtree.plot.figures import shown
from jaxtree.trees.forest import Forest
from jaxtree.trees.topology import depths, fold_below

MAX_NODES = 1000
FONT_SIZE, LETTER = 9, 0.0755
ROW, BOX, GAP = 0.32, 0.22, 0.26
PLAIN = (0.93, 0.93, 0.93, 1.0)

PerNode = Float[np.ndarray, " nodes"]


class Boxes(NamedTuple):
    """A tree's layout. `y` grows downwards, so the eldest child is on top."""

    parents: np.ndarray
    texts: list[str]
    left: PerNode
    width: PerNode
    middle: PerNode
    stem: PerNode

    @classmethod
    def of(cls, tree: Forest, missing: str = "") -> "Boxes":
        """Lay out a forest of one tree. `missing` stands for a missing label."""
        if not isinstance(tree, Forest) or len(tree) != 1:
            raise JaxtreeError("draw a Forest of one tree, such as trees[0]")
        if tree.num_nodes > MAX_NODES:
            raise JaxtreeError(
                f"the tree has {tree.num_nodes:,} nodes; a picture has room for {MAX_NODES:,}"
            )
        texts = [missing if name is None else shown(name) for name in tree.names]
        width = np.array([max(len(text), 2) for text in texts]) * LETTER + 0.14
        depth = depths(tree.parents)
        columns = np.zeros(depth.max() + 1)
        np.maximum.at(columns, depth, width + GAP)
        ends = np.cumsum(columns)
        is_leaf = np.diff(depth, append=0) <= 0
        first: np.ndarray = np.cumsum(is_leaf) - is_leaf
        middle = (first + fold_below(np.maximum, tree.parents, first) + 1) / 2 * ROW
        left = (ends - columns)[depth]
        return cls(tree.parents, texts, left, width, middle, left - GAP / 2)

    @property
    def size(self) -> tuple[float, float]:
        """The width and the height."""
        return (self.left + self.width).max(), self.middle.max() + ROW / 2

    def moved(self, right: float, down: float) -> "Boxes":
        """The same layout somewhere else."""
        return self._replace(
            left=self.left + right, stem=self.stem + right, middle=self.middle + down
        )

    def draw(self, axes: Axes, colors: Float[np.ndarray, "nodes 4"] | None = None) -> None:
        """Draw the edges, and each label in its box."""
        left, right, middle, stem = self.left, self.left + self.width, self.middle, self.stem
        edges = [
            [
                (right[up], middle[up]),
                (stem[i], middle[up]),
                (stem[i], middle[i]),
                (left[i], middle[i]),
            ]
            for i, up in enumerate(self.parents)
            if up >= 0
        ]
        axes.add_collection(LineCollection(edges, colors="0.55", linewidths=0.9, zorder=0))
        fills = np.tile(PLAIN, (len(left), 1)) if colors is None else colors
        _rectangles(axes, left, right, middle - BOX / 2, middle + BOX / 2, fills, "0.45")
        is_dark = fills[:, :3] @ [0.3, 0.59, 0.11] < 0.5
        for text, x, y, dark in zip(self.texts, (left + right) / 2, middle, is_dark, strict=True):
            axes.text(
                x,
                y,
                text,
                ha="center",
                va="center_baseline",
                color="white" if dark else "black",
                family="monospace",
                size=FONT_SIZE,
                parse_math=False,
            )

    def underline(
        self,
        axes: Axes,
        shares: Float[np.ndarray, "nodes parts"],
        colors: Float[np.ndarray, "parts 4"],
    ) -> None:
        """Draw a bar under each box, divided by the node's shares."""
        nodes, parts = np.nonzero(shares > 1e-3)
        right = self.left[nodes] + self.width[nodes] * np.cumsum(shares, axis=1)[nodes, parts]
        left = right - self.width[nodes] * shares[nodes, parts]
        top = self.middle[nodes] + BOX / 2 - 0.02
        _rectangles(axes, left, right, top, top + 0.08, colors[parts], "none")


def _rectangles(
    axes: Axes,
    left: PerNode,
    right: PerNode,
    top: PerNode,
    bottom: PerNode,
    fills: np.ndarray,
    outline: str,
) -> None:
    corners = np.array([(left, top), (right, top), (right, bottom), (left, bottom)])
    shapes = list(corners.transpose(2, 0, 1))
    axes.add_collection(
        PolyCollection(shapes, facecolors=fills, edgecolors=outline, linewidths=0.6)
    )
