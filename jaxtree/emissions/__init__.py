"""What a node shows besides its label: one family for each node column that a model observes.

Give them to `using`: `jt.PTMM.using(observations={"lifetime": jt.emissions.Gamma()})`.
"""

from jaxtree.emissions.categorical import Bernoulli, Categorical, KnownState
from jaxtree.emissions.family import Emission
from jaxtree.emissions.gamma import Gamma
from jaxtree.emissions.normal import LogNormal, Normal
from jaxtree.emissions.poisson import Poisson
from jaxtree.emissions.wrappers import FromNumPyro, Function

__all__ = [
    "Bernoulli",
    "Categorical",
    "Emission",
    "FromNumPyro",
    "Function",
    "Gamma",
    "KnownState",
    "LogNormal",
    "Normal",
    "Poisson",
]
