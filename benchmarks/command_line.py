"""The command line from start to exit, beside starting Python and importing JAX."""

import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import jaxtree as jt
from benchmarks.harness import once, print_table

ROUNDS = 3
BASELINE = "python -c 'import jax'"
COMMANDS = [
    "--help",
    "info train.iupac",
    "fit train.iupac --states 10 -o n.model",
    "score n.model test.iupac",
    "decode n.model test.iupac",
    "patterns n.model test.iupac",
    "kernel test.iupac -o gram.npy",
]


def run_python(folder, cache, *arguments):
    environment = os.environ | {"JAX_COMPILATION_CACHE_DIR": f"{folder}/{cache}"}
    options = {"cwd": folder, "env": environment, "capture_output": True}
    subprocess.run([sys.executable, *arguments], check=True, **options)


def main():
    with tempfile.TemporaryDirectory() as folder:
        glycans = jt.datasets.glycans("N")
        jt.write(glycans[:1000], Path(folder, "train.iupac"))
        jt.write(glycans[1000:2000], Path(folder, "test.iupac"))

        def run(*arguments):
            return once(lambda: run_python(folder, *arguments))

        rows = []
        for number, command in enumerate(COMMANDS):
            arguments = [f"cache{number}", "-m", "jaxtree", *command.split()]
            cold = run(*arguments)
            pairs = [(run(*arguments), run("none", "-c", "import jax")) for _ in range(ROUNDS)]
            warm, baseline = map(statistics.median, zip(*pairs, strict=True))
            times = [f"{value:.2f}" for value in (cold, warm, baseline, warm / baseline)]
            rows.append([f"`{command.split()[0]}`", *times])
    header = ["command", "empty cache", "warm cache", f"`{BASELINE}`", "ratio"]
    print_table("Seconds for 1,000 N-glycans", header, rows)


if __name__ == "__main__":
    main()
