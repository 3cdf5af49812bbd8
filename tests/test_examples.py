"""Each example, in its quick mode if it has one, shows what it is meant to show."""

import re
import runpy
import sys
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parent.parent / "examples"

pytestmark = pytest.mark.filterwarnings("ignore::jaxtree.ConvergenceWarning")


@pytest.fixture
def run(monkeypatch, capsys):
    def run(name, *arguments):
        monkeypatch.syspath_prepend(EXAMPLES)
        monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
        runpy.run_path(str(EXAMPLES / f"{name}.py"), run_name="__main__")
        return capsys.readouterr().out

    return run


def numbers(pattern, output):
    """The numbers that stand where the pattern has `#`."""
    return [float(text) for text in re.findall(pattern.replace("#", r"(-?[\d.]+)"), output)]


def test_demo(run):
    assert numbers("higher in #%", run("demo"))[0] > 90


def test_synthetic_patterns(run):
    output = run("synthetic_patterns", "--quick")
    assert numbers(r"defaults, log-odds \| #", output)[0] > 85
    assert numbers(r"\| MLPM \| #", output)[0] < 70


@pytest.mark.slow
def test_glycan_table(run, tmp_path):
    output = run("glycan_table", "--quick", "--grouped", "--untied", "--plot", tmp_path / "roc.png")
    assert numbers(r"defaults, log-odds \| #", output)[0] > 95
    assert (tmp_path / "roc.png").exists()


@pytest.mark.slow
def test_mine_glycans(run):
    assert "(GlcNAc (Man (Man) (Man)))" in run("mine_glycans", "--quick")


def test_plant_motifs(run, data):
    output = run("plant_motifs", data / "glycan-taxonomy/glyco_targets_species_seq_all_V3.csv.gz")
    assert any("Xyl" in line for line in output.splitlines()[3:6])
    assert numbers(r"\( *#,", output)[0] > 0


def test_surprising_code(run, tmp_path):
    usual = "def f(x):\n    y = x + 1\n    return y\n"
    (tmp_path / "known.py").write_text(usual * 30)
    (tmp_path / "new.py").write_text(usual + usual.replace("+", "@"))
    output = run("surprising_code", tmp_path / "known.py", tmp_path / "new.py")
    assert output.splitlines()[1].endswith("new.py:5  MatMult in BinOp")


def test_kernel_comparison(run, monkeypatch):
    monkeypatch.delenv("JAXTREE_DATA", raising=False)
    subpath, subtree, ordered_tree = numbers("#%", run("kernel_comparison", "--quick"))
    # The two kinds differ in their cores, which whole subtrees see only together with all the rest.
    assert min(subpath, ordered_tree) > max(subtree, 90)


@pytest.mark.slow
def test_gaussian_process(run):
    output = run("gaussian_process", "--quick")
    assert 0 < numbers("between # and", output)[0] < numbers(r"between \S+ and #\b", output)[0]
    assert numbers("#%", output)[0] >= 80


@pytest.mark.slow
def test_sibling_rule(run):
    by_em, by_nuts = numbers("(?:EM|NUTS): +#", run("sibling_rule", "--quick"))
    assert by_em - 1 < by_nuts < 0


@pytest.mark.slow
def test_gaussian_emissions(run):
    output = run("gaussian_emissions", "--quick")
    assert numbers(r"and 2: \[#", output) == pytest.approx([-1], abs=0.1)
    assert numbers("0.7: #", output) == pytest.approx([0.7], abs=0.1)


@pytest.mark.slow
def test_hierarchical_prior(run):
    output = run("hierarchical_prior", "--quick")
    assert numbers("closeness: #", output)[0] > 0
    assert -15 < numbers(r"# +\S+  Plantae", output)[0] < 0


@pytest.mark.slow
def test_treebank_comparison(run, data):
    output = run("treebank_comparison", data / "ud-pud/en_pud-ud-test.conllu.gz", "--quick")
    assert numbers("OTMM +# ", output) == [0]


@pytest.mark.slow
def test_cell_lineages(run, data):
    output = run("cell_lineages", data / "cell-lineages/mcf10a.tsv.gz")
    assert numbers("log-likelihood #", output) == pytest.approx([-6124.0, -5411.7, -5260.2], abs=5)


def test_tagging(run, data):
    ours, baseline = numbers(": #", run("tagging", data / "ud-pud/en_pud-ud-test.conllu.gz"))
    assert ours > max(baseline, 0.81)


def test_ancestral_states(run):
    assert numbers("restored: #%", run("ancestral_states"))[0] > 85


@pytest.mark.slow
def test_neural_emissions(run):
    assert numbers("numbering: #%", run("neural_emissions"))[0] > 85
