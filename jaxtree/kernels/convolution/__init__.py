"""Convolution kernels, which sum a recursion over pairs of subtrees."""
