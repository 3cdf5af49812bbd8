"""Each reader beside the usual Python library for its format, from the same text in memory.

python -m benchmarks.readers [FORMAT ...]
"""

import ast
import gzip
import inspect
import io
import sys
from functools import partial

import jaxtree as jt
from benchmarks.harness import data_folder, once, print_table, seconds


def text(name):
    path = data_folder() / name
    return (gzip.decompress if path.suffix == ".gz" else bytes)(path.read_bytes()).decode()


def lines(name, count=None):
    return text(name).splitlines()[:count]


def each(function):
    return lambda records: [function(record) for record in records]


def nltk():
    from nltk import Tree

    return "NLTK", each(Tree.fromstring)


def apted():
    from apted.helpers import Tree

    return "apted", each(Tree.from_text)


def biopython():
    from Bio import Phylo

    return "Biopython", lambda records: list(Phylo.parse(io.StringIO("\n".join(records)), "newick"))


def conllu():
    from conllu import parse_tree

    return "conllu", lambda records: parse_tree("\n\n".join(records))


def glycowork(convert):
    from glycowork.motif import graph, processing

    def forget():
        for module in (graph, processing):
            for function in vars(module).values():
                if callable(function) and hasattr(function, "cache_clear"):
                    function.cache_clear()

    def read(records):
        # It remembers whole strings, so a second call would only time the look-up.
        forget()
        strings = processing.canonicalize_iupac(records) if convert else records
        return [graph.glycan_to_nxGraph(string) for string in strings]

    return "glycowork", read


def lxml(kind):
    from lxml import etree

    return "lxml", each(etree.XML if kind == "xml" else etree.HTML)


def glycoshape(column):
    rows = lines("formats/wurcs/glycoshape_notations.tsv.gz")
    return [row.split("\t")[column] for row in rows]


def glycomedb():
    paths = sorted((data_folder() / "formats/glycoct/glycomedb").glob("*.txt"))
    return [record for path in paths if "REP" not in (record := path.read_text())]


def kegg():
    records = text("formats/kcf/20171212_errorKCF") + text("formats/kcf/KCFSample")
    return [record.strip() + "\n///" for record in records.split("///") if record.strip()]


def phyloxml():
    return [text("formats/xml/phyloxml-apaf.xml").partition("?>")[2].strip()] * 20


def sentiment():
    return lines("sst/dev.txt")


def phylogenies():
    names = ["APG_Angiosperms", "hiv1", "bird_orders", "dendropy-test-trees-n12-x2"]
    return [line for name in names for line in lines(f"formats/newick/{name}.newick")] * 5


def sentences():
    return text("ud-pud/en_pud-ud-test.conllu.gz").strip().split("\n\n")


CASES = {
    "sexpr": (sentiment, nltk),
    "bracket": (lambda: lines("formats/bracket/join_test_data_129.txt"), apted),
    "newick": (phylogenies, biopython),
    "conllu": (sentences, conllu),
    "iupac": (lambda: glycoshape(1), partial(glycowork, False)),
    "wurcs": (lambda: glycoshape(0), partial(glycowork, True)),
    "glycoct": (glycomedb, partial(glycowork, True)),
    "kcf": (kegg, partial(glycowork, True)),
    "xml": (phyloxml, partial(lxml, "xml")),
    "html": (phyloxml, partial(lxml, "html")),
    "python": (lambda: [inspect.getsource(inspect)], lambda: ("ast", each(ast.parse))),
    "inex": (lambda: lines("inex2005/inex05.test.elastic.tree.gz", 1000), None),
    "treeminer": (lambda: lines("cslogs/us2430.asc.gz", 3000), None),
    "svmlight": (lambda: lines("glycan-leukemia/trees") * 4, None),
}


def row(format):
    load, rival = CASES[format]
    records = load()
    read = partial(jt.parse, format=format)
    nodes = read(records).num_nodes
    ours = seconds(lambda: read(records).num_nodes, budget=0.3)
    larger = min(once(lambda: read(records * 10).num_nodes) for _ in range(2))
    cells = [f"`{format}`", f"{nodes:,}", f"{nodes / ours / 1e3:,.0f}", f"{larger / ours:.1f}"]
    if rival is None:
        return [*cells, "none", "", ""]
    name, other = rival()
    theirs = seconds(lambda: len(other(records)), budget=0.3)
    return [*cells, name, f"{nodes / theirs / 1e3:,.0f}", f"{theirs / ours:.2f}"]


def main():
    header = [
        "format",
        "nodes",
        "jaxtree",
        "time at 10 times the size",
        "library",
        "its speed",
        "ratio",
    ]
    print_table("Thousands of nodes a second", header, map(row, sys.argv[1:] or CASES))


if __name__ == "__main__":
    main()
