"""The three hidden tree Markov models, which differ in what a later child's state depends on."""

from jaxtyping import Array, Float

from jaxtree.models.model import Model
from jaxtree.parts.axes import table
from jaxtree.parts.tables import Tables


class PSTMM(Model):
    """The sibling-dependent tree Markov model of Ueda, Aoki and Mamitsuka (2004).

    A node's state depends on its parent's and on its next elder sibling's. S³ a node.
    """

    root = table("state")
    first_child = table("parent state")
    sibling = table("parent elder state")
    emission = table("state label")

    @staticmethod
    def sibling_step(log: Tables) -> Float[Array, "parent elder state"]:
        return log.sibling


class PTMM(Model):
    """The tree Markov model in which a node's state depends on its parent's alone. S² a node."""

    root = table("state")
    child = table("parent state")
    emission = table("state label")

    @staticmethod
    def first_child_step(log: Tables) -> Float[Array, "parent state"]:
        return log.child

    @staticmethod
    def sibling_step(log: Tables) -> Float[Array, "parent 1 state"]:
        return log.child[:, None]


class OTMM(Model):
    """The ordered tree Markov model of Hashimoto et al. (2008).

    An eldest child's state depends on its parent's, and any other's on its elder sibling's.
    S² a node.
    """

    root = table("state")
    first_child = table("parent state")
    sibling = table("elder state")
    emission = table("state label")

    @staticmethod
    def sibling_step(log: Tables) -> Float[Array, "1 elder state"]:
        return log.sibling[None]
