"""Text to `Forest` and back: one file a format, listed in `registry`. Nothing here imports JAX."""
