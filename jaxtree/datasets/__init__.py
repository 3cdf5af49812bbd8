"""Real trees that ship with the package."""

from importlib.resources import as_file, files

from jaxtree.errors import JaxtreeError
from jaxtree.formats.reading import read
from jaxtree.trees.forest import Forest

__all__ = ["glycans"]


def glycans(kind: str = "N", *, linkages: bool = False) -> Forest:
    """Branched N- or O-glycans from the SugarBase table of glycowork, in random order.

    The columns `glytoucan_id` and `kingdom` (several are joined by `;`) are empty where unknown.
    The data is under the MIT licence; see `NOTICE` beside this module.

    Args:
        kind: `"N"` or `"O"`.
        linkages: Whether a sugar's label includes its bond to the parent.
    """
    if kind not in ("N", "O"):
        raise JaxtreeError(f"kind is 'N' or 'O', not {kind!r}")
    with as_file(files(__name__) / f"{kind.lower()}_glycans.tsv.xz") as path:
        return read(path, "iupac", column="glycan", linkages=linkages)
