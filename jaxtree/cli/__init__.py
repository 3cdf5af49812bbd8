"""The `jaxtree` command. Commands load the library when they run, so help does not wait for it."""

from jaxtree.cli.program import main

__all__ = ["main"]
