"""Transitions that depend on the edge above a node: on its label, or on its length.

Give one to `using`: `jt.PTMM.using(transitions=jt.transitions.ContinuousTime("length"))`.
"""

from jaxtree.transitions.by_category import ByCategory
from jaxtree.transitions.continuous_time import ContinuousTime

__all__ = ["ByCategory", "ContinuousTime"]
