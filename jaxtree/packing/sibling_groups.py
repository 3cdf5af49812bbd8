"""Runs of siblings, the unit of work of the recursion, and which of them are equal."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Int, UInt64

from jaxtree.trees.topology import depths, fold_below, ranges

PerChain = Int[np.ndarray, " chains"]

# Odd, so that they have inverses modulo 2**64.
_BASE, _MIXER = 0x9E3779B97F4A7C15, 0xD1342543DE82EF95


class Chains(NamedTuple):
    """The children of each node, and each root on its own, in the preorder of the eldest."""

    members: Int[np.ndarray, " nodes"]
    """The nodes, chain after chain, eldest first."""
    below: Int[np.ndarray, " nodes"]
    """For each entry of `members`, the chain of its children, or -1 for a leaf."""
    start: PerChain
    """Where each chain begins in `members`."""
    length: PerChain
    span: PerChain
    """The number of nodes in the chain and under it."""
    above: PerChain
    """The chain that holds the parent, or -1 for a root."""
    height: PerChain
    """The number of chains on the longest way down, this one included."""

    @property
    def is_root(self) -> Bool[np.ndarray, " chains"]:
        return self.above < 0


def find_chains(parents: Int[np.ndarray, " nodes"]) -> Chains:
    """Group the nodes of a forest in preorder by their parent."""
    nodes = np.arange(len(parents))
    eldest_sibling = np.where(parents < 0, nodes, parents + 1)
    is_eldest = eldest_sibling == nodes
    eldest = np.flatnonzero(is_eldest)
    chain = (np.cumsum(is_eldest) - 1)[eldest_sibling]
    members = np.sort(chain << 32 | nodes) & 0xFFFFFFFF
    length = np.bincount(chain)
    start = np.cumsum(length) - length
    parent = parents[eldest]
    below = np.full(len(parents) + 1, -1)
    below[parent] = np.arange(len(eldest))
    above = np.where(parent < 0, -1, chain[parent])
    depth = depths(above)
    return Chains(
        members=members,
        below=below[members],
        start=start,
        length=length,
        span=fold_below(np.add, above, length),
        above=above,
        height=fold_below(np.maximum, above, depth) - depth + 1,
    )


def equal_chains(chains: Chains, labels: Int[np.ndarray, " nodes"]) -> PerChain:
    """For each chain, one chain that stands for all those with the same subtrees under them.

    Hashes propose the classes and a comparison confirms them, so a collision can cost the sharing
    but cannot change a result.
    """
    hashes = _hashes(chains, labels)
    order = np.argsort(hashes)
    hashes = hashes[order]
    firsts = np.flatnonzero(np.append(True, hashes[1:] != hashes[:-1]))
    twin = np.empty_like(order)
    twin[order] = np.repeat(np.minimum.reduceat(order, firsts), np.diff(firsts, append=len(order)))
    return twin if _are_equal(chains, labels, twin) else np.arange(len(twin))


def _hashes(chains: Chains, labels: Int[np.ndarray, " nodes"]) -> UInt64[np.ndarray, " chains"]:
    """A chain is a range of the preorder, and the labels and degrees in that range define it."""
    degrees = np.empty(len(labels), np.int64)
    degrees[chains.members] = np.append(chains.length, 0)[chains.below]
    tokens = (degrees << 32 | labels + 2).view(np.uint64) * np.uint64(_MIXER)
    tokens ^= tokens >> np.uint64(29)

    def powers(base: int) -> UInt64[np.ndarray, " nodes"]:
        return np.cumprod(np.full(len(labels), base, np.uint64))

    prefix = np.append(np.uint64(0), np.cumsum(tokens * powers(_BASE)))
    first = chains.members[chains.start]
    hashes = (prefix[first + chains.span] - prefix[first]) * powers(pow(_BASE, -1, 2**64))[first]
    return hashes + chains.is_root


def _are_equal(chains: Chains, labels: Int[np.ndarray, " nodes"], twin: PerChain) -> bool:
    """Equal members with equal classes under them make equal chains, by induction on height."""
    outline = chains.length * 2 + chains.is_root
    if not np.array_equal(outline, outline[twin]):
        return False
    contents = np.append(twin, -1)[chains.below] << 32 | labels[chains.members] + 1
    return np.array_equal(contents, contents[ranges(chains.start[twin], chains.length)])
