"""What every benchmark needs: a clock, a C compiler and a table."""

import argparse
import ctypes
import os
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

import jax


def data_folder():
    if "JAXTREE_DATA" not in os.environ:
        raise SystemExit("set JAXTREE_DATA to the folder of public data sets (see docs/data.md)")
    return Path(os.environ["JAXTREE_DATA"])


def timed(function, *arguments, **options):
    """The result of one call and its seconds, waiting for JAX to finish."""
    start = time.perf_counter()
    result = jax.block_until_ready(function(*arguments, **options))
    return result, time.perf_counter() - start


def once(function):
    return timed(function)[1]


def seconds(function, budget=0.5):
    """The median time of warm calls: at least three, and as many as fit in the budget."""
    # Lets the threads of whatever ran before stop spinning.
    time.sleep(0.05)
    # After the pause, it takes the system a while to spread threads over the cores again.
    warm = time.perf_counter() + 0.1
    while once(function) and time.perf_counter() < warm:
        pass
    times = []
    while len(times) < 3 or sum(times) < budget:
        times.append(once(function))
    return statistics.median(times)


def side_by_side(functions, rounds=5, budget=0.1):
    """The best of several medians for each named function. They take turns, so noise hits all."""
    turns = [{name: seconds(f, budget) for name, f in functions.items()} for _ in range(rounds)]
    return {name: min(turn[name] for turn in turns) for name in functions}


def run_parts(description, *parts):
    """Run the functions that `--only` names, or all of them."""
    by_name = {part.__name__: part for part in parts}
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--only", nargs="+", choices=by_name, default=by_name)
    for name in parser.parse_args().only:
        by_name[name]()


def build(source, *flags):
    """Compile a file of `baseline/` with OpenMP, for this processor, and load it."""
    path = Path(__file__).parent / "baseline" / source
    with tempfile.TemporaryDirectory() as folder:
        compiled, library = f"{folder}/baseline.o", f"{folder}/baseline.so"
        options = ["-O3", "-march=native", "-fopenmp", "-fPIC", *flags]
        subprocess.run(["cc", *options, "-c", path, "-o", compiled], check=True)
        # Linking with -ffast-math would change the arithmetic of the whole process.
        subprocess.run(["cc", "-shared", "-fopenmp", compiled, "-o", library, "-lm"], check=True)
        return ctypes.CDLL(library)


def print_table(title, header, rows):
    """Print Markdown, ready for the docs."""
    print(f"\n{title}\n")
    for row in [header, ["---"] * len(header), *rows]:
        print("| " + " | ".join(map(str, row)) + " |", flush=True)
