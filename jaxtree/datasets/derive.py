"""Derives the shipped glycans from glycowork 1.11.0.

pip install glycowork==1.11.0
python -m jaxtree.datasets.derive
"""

import json
import lzma
from hashlib import sha256
from importlib.metadata import distribution
from pathlib import Path

import numpy as np

from jaxtree.files import atomic_write
from jaxtree.formats.reading import parse

SOURCE = "glycowork/glycan_data/v12_sugarbase.json.xz"
MOST = 4000


def table(glycans: list[dict], kind: str) -> str:
    """Up to `MOST` glycans of a kind that are trees with a pair of siblings, as TSV."""
    rows = [row for row in glycans if row["glycan_type"] == kind]
    # Ordering by a hash draws the same sample with any version of any library.
    rows.sort(key=lambda row: sha256(row["glycan"].encode()).digest())
    trees = parse([row["glycan"] for row in rows], "iupac", on_error="skip")
    is_later_child = (trees.parents >= 0) & (trees.parents != np.arange(trees.num_nodes) - 1)
    branched = trees.ids[np.unique(trees.tree_index[is_later_child])][:MOST]
    lines = ["glycan\tglytoucan_id\tkingdom\n"]
    for row in (rows[int(position)] for position in branched):
        kingdoms = ";".join(sorted(set(row["Kingdom"] or [])))
        lines.append(f"{row['glycan']}\t{row['glytoucan_id'] or ''}\t{kingdoms}\n")
    return "".join(lines)


def sugarbase() -> list[dict]:
    """The rows of the table in the installed glycowork."""
    source = Path(str(distribution("glycowork").locate_file(SOURCE)))
    data = json.loads(lzma.decompress(source.read_bytes()))
    return [
        {name: cell["value"] for name, cell in zip(data["columns"], row, strict=True)}
        for row in data["data"]
    ]


def main() -> None:
    """Write both files beside this script."""
    rows = sugarbase()
    for kind in "NO":
        with atomic_write(Path(__file__).with_name(f"{kind.lower()}_glycans.tsv.xz")) as file:
            file.write(lzma.compress(table(rows, kind).encode()))


if __name__ == "__main__":
    main()
