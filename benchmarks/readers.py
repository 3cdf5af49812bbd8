"""From a file to its scores against C, each reader against the usual library, and large files."""

import ast
import gzip
import inspect
import io
import subprocess
import sys
import tempfile
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

import jaxtree as jt
from benchmarks import corpora
from benchmarks.c_model import InC
from benchmarks.harness import data_folder, once, print_table, run_parts, seconds, side_by_side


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


def lxml():
    from lxml import etree

    return "lxml", each(etree.XML)


def selectolax():
    from selectolax.lexbor import LexborHTMLParser

    return "selectolax", each(LexborHTMLParser)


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
    "xml": (phyloxml, lxml),
    "html": (phyloxml, selectolax),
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


def against_libraries():
    header = [
        "format",
        "nodes",
        "jaxtree",
        "time at 10 times the size",
        "library",
        "its speed",
        "ratio",
    ]
    print_table("Thousands of nodes a second", header, map(row, CASES))


def with_lengths(trees):
    lengths = np.random.default_rng(0).exponential(0.1, trees.num_nodes).round(6)
    return replace(trees, node_columns={"branch_length": lengths})


def scored_files():
    """The name of some data, its trees, and the formats to write them in."""
    brackets = ["sexpr", "bracket", "newick"]
    glycans, xml = corpora.n_glycans(), corpora.inex()
    yield "random", corpora.random_trees(10_000), brackets
    yield "N-glycans", glycans, [*brackets, "iupac"]
    yield "INEX 2005", xml, brackets
    yield "SST", corpora.sst(), brackets
    yield "INEX 2005, with lengths", with_lengths(xml), ["newick"]
    for name, file in [
        ("GEBA phylogeny", "GEBA.tree.newick"),
        ("Glottolog", "tree-glottolog-newick.txt.gz"),
    ]:
        yield name, jt.read(data_folder() / "formats/newick" / file, "newick"), ["newick"]


def file_row(name, trees, format, folder):
    path = Path(folder, f"trees.{format}")
    copies = -(-200_000 // trees.num_nodes)
    path.write_text("".join(f"{tree}\n" for tree in jt.to_strings(trees, format)) * copies, "utf-8")
    trees = jt.concatenate([trees] * copies)
    model = corpora.random_model(jt.PSTMM, 10, trees.vocabulary)
    labelled = replace(trees, labels=trees.labels.clip(0))  # The C code knows no missing label.
    in_c, tables = InC(labelled, model.vocabulary), [np.asarray(table) for table in model.tables]
    ways = {
        "C": lambda: in_c.score(tables),
        "read": lambda: jt.read(path).num_nodes,
        "whole": lambda: model.log_prob(jt.read(path)),
    }
    assert jt.read(path) == trees
    np.testing.assert_allclose(model.log_prob(labelled), ways["C"](), rtol=1e-4)
    times = side_by_side(ways, rounds=1, budget=0.15)
    figures = [f"{times[way] / trees.num_nodes * 1e9:.0f}" for way in ways]
    return [f"`{format}`", name, *figures, f"{times['whole'] / times['C']:.1f}"]


def to_scores():
    with tempfile.TemporaryDirectory() as folder:
        rows = [
            file_row(name, trees, format, folder)
            for name, trees, formats in scored_files()
            for format in formats
        ]
    header = ["format", "data", "C, scoring alone", "reading", "reading and scoring", "over C"]
    print_table("Nanoseconds a node", header, sorted(rows, key=lambda row: row[0]))


MEASURE = """
import sys, time
import jaxtree as jt
start = time.perf_counter()
nodes = {}
seconds = time.perf_counter() - start
status = dict(line.split(":") for line in open("/proc/self/status"))
print(nodes, seconds, int(status["VmHWM"].split()[0]) * 1024)
"""


def large_files(sizes=(10**7, 10**8, 10**9)):
    """Each in a new process, so that the peak of memory is its own. Needs Linux."""
    ways = {
        "read": "jt.read(sys.argv[1]).num_nodes",
        "read_pieces": "sum(piece.num_nodes for piece in jt.read_pieces(sys.argv[1]))",
    }
    sample, rows = (data_folder() / "formats/ptb/craft-11597317.tree").read_bytes(), []
    with tempfile.NamedTemporaryFile(suffix=".sexpr") as file:
        for size in sizes:
            while file.tell() < size:
                file.write(sample)
            file.flush()
            for way, code in ways.items():
                command = [sys.executable, "-c", MEASURE.format(code), file.name]
                nodes, time, peak = map(float, subprocess.check_output(command).split())
                figures = f"{size / 1e6:,.0f}", f"{nodes:,.0f}", f"{time:.1f}", f"{peak / 1e6:,.0f}"
                rows.append([f"`{way}`", *figures])
    print_table("A treebank", ["call", "file, MB", "nodes", "seconds", "peak, MB"], sorted(rows))


if __name__ == "__main__":
    run_parts(__doc__, to_scores, against_libraries, large_files)
