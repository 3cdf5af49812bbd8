"""The motifs that a PSTMM learns from the shipped N- and O-glycans."""

import argparse

import jaxtree as jt

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--quick", action="store_true", help="300 glycans of each kind")
count = 300 if parser.parse_args().quick else None

for kind in "NO":
    trees = jt.datasets.glycans(kind)[:count]
    model = jt.fit_em(jt.PSTMM, trees, num_states=10).model
    print(f"{len(trees)} {kind}-glycans; * is any sugar")
    for pattern in jt.find_patterns(model, trees, top=5):
        print(" ", pattern)
