"""Writing trees as strings and files."""

from pathlib import Path

from jaxtree.errors import JaxtreeError
from jaxtree.files import Location
from jaxtree.formats import registry, sources, tables
from jaxtree.formats.table_writing import beside, to_text
from jaxtree.trees.forest import Forest, as_forest


def to_strings(forest: Forest, format: str = "sexpr") -> list[str]:
    """One string for each tree, which `parse` reads back as the same tree.

    The format is `sexpr`, `bracket`, `newick` or `iupac`.

    >>> to_strings(Forest.from_arrays([-1, 0, 0], ["a", "b", "c"]), "newick")
    ['(b,c)a;']
    """
    writer = registry.named(format).write
    if writer is None:
        raise JaxtreeError(f"{format} is only read; write one of {', '.join(registry.WRITABLE)}")
    return writer(forest) if len(as_forest(forest, "forest")) else []


def write(forest: Forest, path: Location, format: str | None = None) -> None:
    """Write trees to a file, one a line. If it fails, the old file stays whole.

    A name that ends in `.csv` or `.tsv` gives a table with the columns `id`, `tree` and those of
    `forest.columns`, by default in `sexpr`. A further `.gz`, `.bz2` or `.xz` compresses the file.
    """
    ending = sources.ending(Path(path))
    if separator := tables.SEPARATORS.get(ending):
        trees = to_strings(forest, format or "sexpr")
        own = {"id": forest.ids, "tree": trees}
        text = to_text(beside(own, forest.columns), separator)
    else:
        trees = to_strings(forest, format or registry.name_for(ending, path))
        text = "".join(f"{tree}\n" for tree in trees)
    if any(set("\r\0") & set(label) for label in forest.labels_present()):
        raise JaxtreeError(
            f"{path}: a text file cannot keep a label's carriage return or zero byte"
        )
    sources.write_text(Path(path), text)
