"""Writing trees as strings and files."""

from jaxtree.errors import JaxtreeError
from jaxtree.formats import registry
from jaxtree.trees.forest import Forest


def to_strings(forest: Forest, format: str = "sexpr") -> list[str]:
    """One string for each tree, which `parse` reads back as the same tree."""
    if not isinstance(forest, Forest):
        raise JaxtreeError(f"expected a Forest, not a {type(forest).__name__}")
    writer = registry.named(format).write
    if writer is None:
        writable = [name for name, notation in registry.FORMATS.items() if notation.write]
        raise JaxtreeError(f"{format} is only read; write one of {', '.join(writable)}")
    return writer(forest) if len(forest) else []
