import re
import runpy
import sys
from pathlib import Path


def run_quickly(name, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", [name, "--quick"])
    runpy.run_path(str(Path(__file__).parents[2] / "examples" / name), run_name="__main__")
    return capsys.readouterr().out


def percentages(output):
    return [float(number) for number in re.findall(r"(\d+\.\d)%", output)]


def test_kernel_comparison(monkeypatch, capsys):
    monkeypatch.delenv("JAXTREE_DATA", raising=False)
    output = run_quickly("kernel_comparison.py", monkeypatch, capsys)
    subpath, subtree, ordered_tree = percentages(output)
    # The two kinds differ in their cores, which whole subtrees see only together with all the rest.
    assert min(subpath, ordered_tree) > max(subtree, 90)


def test_gaussian_process(monkeypatch, capsys):
    output = run_quickly("gaussian_process.py", monkeypatch, capsys)
    low, high = map(float, re.search(r"between ([\d.]+) and ([\d.]+)", output).groups())
    assert 0 < low < high
    assert percentages(output)[0] >= 80
