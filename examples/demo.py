"""Fit a 10-state PSTMM to real N-glycans, and tell unseen ones from relabelled copies."""

import time

import jax
import numpy as np

import jaxtree as jt

glycans = jt.datasets.glycans("N")
train, real = glycans[:3000], glycans[3000:]

start = time.perf_counter()
fit = jt.fit_em(jt.PSTMM, train, num_states=10, seed=0)
print(f"Fitted {len(train):,} N-glycans in {time.perf_counter() - start:.1f} s: {fit.stop_reason}.")

# The copies keep each shape and the parent-to-child label frequencies, so only what the model has
# learned beyond those can tell them apart.
pairs = jt.fit_em(jt.LabelPairModel, train).model
relabelled = pairs.sample_labels(jax.random.key(0), real)
real_scores, other_scores = (np.asarray(fit.model.log_prob(trees)) for trees in (real, relabelled))

print("\nHeld-out log-probability\n    real  relabelled  glycan")
for index in np.flatnonzero(real.sizes <= 9)[:8]:
    (text,) = jt.to_strings(real[index], "sexpr")
    print(f"{real_scores[index]:8.2f}{other_scores[index]:12.2f}  {text}")
print(f"{real_scores.mean():8.2f}{other_scores.mean():12.2f}  mean of {len(real):,}")
print(f"\nThe real glycan scores higher in {(real_scores > other_scores).mean():.1%} of the pairs.")
