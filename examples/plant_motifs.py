"""Which motifs tell plant glycans from animal ones, and how sure is that?

Motifs are mined from half of the glycans and counted in the other half, so that the intervals owe
nothing to the search.
"""

import argparse

import numpy as np

import jaxtree as jt

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("table", help="SweetNet's table of glycans and species; see docs/data.md")
rows = jt.read(parser.parse_args().table, "iupac", column="target", on_error="skip")
print(rows)

# A glycan has a row for each species, and without bonds many are the same tree: keep each once.
texts, rng, halves = jt.to_strings(rows, "sexpr"), np.random.default_rng(0), {}
distinct = np.unique(texts, return_inverse=True)[1]
mined_from = rng.random(distinct.max() + 1) < 0.5
for kingdom in ("Plantae", "Animalia"):
    own = np.flatnonzero(rows.columns["kingdom"] == kingdom)
    own = own[np.unique(distinct[own], return_index=True)[1]]
    halves[kingdom] = rows[own[mined_from[distinct[own]]]], rows[own[~mined_from[distinct[own]]]]

motifs = {}
for train, _ in halves.values():
    model = jt.fit_em(jt.PSTMM, train, num_states=10).model
    motifs |= {pattern.text: pattern for pattern in jt.find_patterns(model, train, top=8)}

results = []
for text, pattern in motifs.items():
    found = [pattern.occurs_in(test) for _, test in halves.values()]
    plant, animal = (100 * rng.beta(1 + f.sum(), 1 + (~f).sum(), 10_000) for f in found)
    results.append((np.quantile(plant - animal, [0.5, 0.025, 0.975]), plant, animal, text))

print(f"{len(found[0])} plant and {len(found[1])} animal glycans held out")
print("plant %  animal %  difference (95% interval)  motif")
for (gap, low, high), plant, animal, text in sorted(results, key=lambda row: -row[0][0]):
    print(f"{plant.mean():7.1f} {animal.mean():9.1f} {gap:11.1f} ({low:5.1f}, {high:5.1f})  {text}")
