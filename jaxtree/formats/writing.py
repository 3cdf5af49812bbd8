"""Writing trees as strings and files."""

from pathlib import Path

from jaxtree.errors import JaxtreeError
from jaxtree.files import Location
from jaxtree.formats import registry, sources, tables
from jaxtree.formats.tables.writing import beside, write_table
from jaxtree.trees.forest import Forest, as_forest


def to_strings(forest: Forest, format: str = "sexpr") -> list[str]:
    """One string for each tree, which `parse` reads back as the same tree.

    Args:
        forest: The trees.
        format: `sexpr`, `bracket`, `newick` or `iupac`.

    Returns:
        The strings, in order.

    >>> to_strings(Forest.from_arrays([-1, 0, 0], ["a", "b", "c"]), "newick")
    ['(b,c)a;']
    """
    writer = registry.named(format).write
    if writer is None:
        raise JaxtreeError(f"{format} is only read; write one of {', '.join(registry.WRITABLE)}")
    return writer(forest) if len(as_forest(forest, "forest")) else []


def write(forest: Forest, path: Location, format: str | None = None) -> None:
    """Write trees to a file, one a line. If it fails, the old file stays whole.

    Args:
        forest: The trees.
        path: A name that ends in `.csv`, `.tsv` or `.xlsx` gives a table with the columns `id`,
            `tree` and those of `forest.columns`. A further `.gz`, `.bz2` or `.xz` compresses text.
        format: The notation. By default the ending tells it, and in a table it is `sexpr`.
    """
    path, ending = Path(path), sources.ending(Path(path))
    is_table = ending in tables.ENDINGS
    format = format or ("sexpr" if is_table else registry.name_for(ending, path))
    trees = to_strings(forest, format)
    if any(set("\r\0") & set(label) for label in forest.labels_present()):
        raise JaxtreeError(
            f"{path}: a text file cannot keep a label's carriage return or zero byte"
        )
    if is_table:
        write_table([beside({"id": forest.ids, "tree": trees}, forest.columns)], path)
        return
    # A .tree file may be a treebank too.
    fitting = (*registry.named(format).endings, ".tree" if format.lower() == "sexpr" else None)
    if ending in (*registry.BY_ENDING, *registry.OTHER_ENDINGS) and ending not in fitting:
        raise JaxtreeError(f"{path}: a file that ends in {ending} cannot hold {format}; rename it")
    sources.write_text(path, "".join(f"{tree}\n" for tree in trees))
