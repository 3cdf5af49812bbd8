"""The recursion: arrays in, arrays out. It knows nothing of labels, files or fitters."""

from jaxtree.inference.smoother import (
    TreePosterior,
    tree_log_likelihood,
    tree_posterior_mode,
    tree_posterior_sample,
    tree_smoother,
)

__all__ = [
    "TreePosterior",
    "tree_log_likelihood",
    "tree_posterior_mode",
    "tree_posterior_sample",
    "tree_smoother",
]
