"""The subpath kernel, on a suffix array. The plural leaves `kernels.subpath` to the function."""
