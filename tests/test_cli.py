import csv
import io
import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import jaxtree as jt
from jaxtree.cli import fit, inputs, program
from jaxtree.formats.registry import FORMATS

ROOT = Path(__file__).parent.parent
TABLE = "-f iupac -c glycan"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """40 N- and 40 O-glycans in g.csv and g.iupac, and a model of them."""
    folder = tmp_path_factory.mktemp("cli")
    trees = jt.concatenate([jt.datasets.glycans(kind)[:40] for kind in "NO"])
    rows = [
        f"g{i},{text},{'NO'[i // 40]},{i % 3}\n"
        for i, text in enumerate(jt.to_strings(trees, "iupac"))
    ]
    (folder / "g.csv").write_text("id,glycan,class,weight\n" + "".join(rows))
    jt.write(trees, folder / "g.iupac")
    jt.save(jt.fit_em(jt.PSTMM, trees, num_states=3), folder / "g.model")
    return folder


@pytest.fixture
def run(folder, monkeypatch, capsys):
    """Runs a command that must succeed, and gives its table by column."""
    monkeypatch.chdir(folder)

    def run(command):
        status = program.run(command.split())
        run.out, run.err = capsys.readouterr()
        assert status == 0, run.err
        rows = csv.reader(io.StringIO(run.out), delimiter="\t")
        return {name: cells for name, *cells in zip(*rows, strict=True)}

    return run


@pytest.fixture
def trees(folder):
    return jt.read(folder / "g.csv", "iupac", column="glycan")


def numbers(cells):
    return np.array(cells, np.float32)


def facts(table):
    return dict(zip(table["property"], table["value"], strict=True))


def process(folder, *arguments, **options):
    environment = os.environ | {"PYTHONPATH": str(ROOT), "XDG_CACHE_HOME": str(folder / "cache")}
    environment.pop("JAX_COMPILATION_CACHE_DIR", None)
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return subprocess.Popen(
        [sys.executable, *arguments], cwd=folder, env=environment, **pipes | options
    )


def test_fit_and_score_give_what_the_library_gives(run, trees):
    summary = run(f"fit g.csv {TABLE} --states 3 --seed 4 --weights Weight --prior 1.5 -o w.model")
    assert run.err == ""
    weights = np.arange(80) % 3
    model = jt.fit_em(jt.PSTMM, trees, num_states=3, seed=4, weights=weights, prior=1.5).model
    assert facts(summary).items() >= {"model": "PSTMM", "states": "3", "trees": "80"}.items()
    table = run(f"score w.model g.csv {TABLE} --background g.model")
    assert list(table) == ["id", "nodes", "log_prob", "log_odds", "class", "weight"]
    assert table["id"] == trees.ids.tolist()
    np.testing.assert_array_equal(numbers(table["log_prob"]), model.log_prob(trees))
    odds = model.log_odds(trees, jt.load("g.model").model)
    np.testing.assert_allclose(numbers(table["log_odds"]), odds, atol=1e-5)


@pytest.mark.parametrize("name", fit.MODELS)
def test_every_model_is_fitted(run, name):
    options = "--components 2" if name in ("lm", "lpm") else "--states 2"
    run(f"fit g.iupac --model {name} {options} --labels-of g.model -o m.model")
    assert fit.MODELS[name] in facts(run("info m.model"))["model"]


@pytest.mark.parametrize("fitter", fit.FITTERS[1:])
def test_every_fitter_is_run_and_its_result_scores(run, trees, fitter):
    options = "--samples 10 --warmup 10 --chains 1" if fitter in ("nuts", "gibbs") else ""
    options = "--steps 20 --samples 10" if fitter == "svi" else options
    run(f"fit g.iupac --model lm --fitter {fitter} {options} -o f.model")
    result = jt.load("f.model")
    assert isinstance(result, jt.Fit if fitter == "map" else jt.Posterior)
    expected = (result.model if fitter == "map" else result).log_prob(trees)
    np.testing.assert_array_equal(numbers(run("score f.model g.iupac")["log_prob"]), expected)


def test_a_model_with_linkages_reads_its_glycans_with_them(run):
    run("fit g.iupac --model lm --linkages -o l.model")
    assert run("score l.model g.iupac") == run("score l.model g.iupac --linkages")
    assert run.err == ""
    run("score g.model g.iupac --linkages")
    assert "a label that the model has not seen" in run.err


def test_decode(run, trees):
    table, model = run(f"decode g.model g.csv {TABLE}"), jt.load("g.model").model
    states = np.asarray(model.viterbi(trees)[0])
    assert table["label"] == trees.names.tolist()
    assert table["state"] == list(map(str, states))
    assert table["parent"][-trees.sizes[-1] :] == list(map(str, trees[-1].parents))
    np.testing.assert_array_equal(numbers(table["surprise"]), model.surprise(trees))
    chosen = np.take_along_axis(np.asarray(model.posterior(trees)), states[:, None], 1)
    np.testing.assert_array_equal(numbers(table["probability"]), chosen[:, 0])


def test_patterns(run, trees):
    table = run("patterns g.model g.iupac --top 3")
    found = jt.find_patterns(jt.load("g.model").model, trees, top=3)
    assert jt.parse(table["pattern"]).map_labels({"*": None}) == jt.concatenate(
        p.tree for p in found
    )
    np.testing.assert_allclose(numbers(table["support"]), [p.support for p in found])


def test_kernel(run, trees):
    run("kernel g.iupac -o gram.npy")
    np.testing.assert_array_equal(np.load("gram.npy"), jt.kernels.subpath(trees))
    table = run(f"kernel g.csv g.csv {TABLE} --kernel subset_tree --decay .4 --normalize --leaves")
    expected = jt.kernels.subset_tree(trees, decay=0.4, normalize=True, leaves=True)
    np.testing.assert_allclose(numbers(table["g7"]), expected[:, 7], rtol=1e-5)


def test_classify(run, trees):
    from jaxtree.sklearn import KernelClassifier

    table = run(f"classify g.csv g.csv {TABLE} --class-column weight -C 3 --decay 0.9")
    classifier = KernelClassifier(C=3, decay=0.9).fit(trees, trees.columns["weight"])
    assert table["predicted"] == classifier.predict(trees).tolist()
    table = run(f"classify g.csv {TABLE} --method markov --states 3 --folds 2 --accuracy")
    assert (table["class"], table["trees"]) == (["N", "O", "(all)"], ["40", "40", "80"])
    assert float(table["accuracy"][-1]) > 0.9
    # The weights say nothing about the trees, so only a leak between folds could predict them.
    table = run(f"classify g.csv {TABLE} --class-column weight -C 1000 --accuracy")
    assert float(table["accuracy"][-1]) < 0.55


def test_info_and_skipped_records(run):
    Path("bad.mrg").write_text("(a b (c a))\n(d))\n(a)\n")
    described = facts(run("info bad.mrg --on-error skip"))
    assert (
        described.items()
        >= {"trees": "2", "nodes": "5", "largest depth": "2", "skipped": "1"}.items()
    )
    assert run.err.startswith("jaxtree: warning: skipped bad.mrg, line 2")
    assert run("info bad.mrg --skipped")["place"] == ["bad.mrg, line 2"]
    assert run("info bad.mrg --on-error skip --labels") == {"label": [*"abc"], "nodes": [*"311"]}


def test_convert(run, trees):
    run(f"convert g.csv {TABLE} --where class=O -o o.nwk.gz")
    assert jt.read("o.nwk.gz") == trees[40:]
    run("convert g.iupac --to bracket")
    assert jt.parse(run.out, "bracket") == trees
    run("glycans O")
    assert jt.parse(run.out, "iupac") == jt.datasets.glycans("O")


def test_no_cell_runs_as_a_formula(run):
    Path("f.tsv").write_text("id\ttree\t=head\n=1+1\t(@a -b -1)\t+x\n")
    table = run("decode g.model f.tsv -f sexpr -c tree")
    assert (table["id"][0], table["label"]) == ("'=1+1", ["'@a", "'-b", "-1"])
    assert run("score g.model f.tsv -f sexpr -c tree")["'=head"] == ["'+x"]


@pytest.mark.parametrize(
    "command",
    [
        "fit g.iupac --states 3 -o p.model",
        f"decode g.model g.csv {TABLE} --tree g5 --color posterior",
        "patterns g.model g.iupac",
        f"kernel g.csv {TABLE} --class-column class",
        f"classify g.csv {TABLE}",
        f"classify g.csv {TABLE} --method markov --states 3 --folds 2",
        "info g.model",
        "info g.iupac",
    ],
)
def test_plots(run, command, tmp_path):
    run(f"{command} --plot {tmp_path}/p.png")
    assert (tmp_path / "p.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("frobnicate", "No such command"),
        ("fit g.iupac", "--output"),
        ("fit none.txt -o m", "none.txt: cannot read"),
        ("fit g.csv -f iupac -o m", "name the column"),
        ("fit g.iupac -f sexpr -o m", "g.iupac, line 1"),
        ("fit g.iupac -o none/m", "folder none is missing"),
        ("fit g.iupac -o ./g.iupac", "already an input"),
        ("fit g.iupac --states 0 -o m", "--states"),
        ("fit g.iupac --states 9999 -o m", "limits"),
        ("fit g.iupac --model lm --states 2 -o m", "has no states"),
        ("fit g.iupac --chains 2 -o m", "does not take --chains"),
        ("fit g.iupac --prior 0.5 -o m", "prior"),
        ("fit g.iupac -o m --plot p.txt", "end the name"),
        (f"fit g.csv {TABLE} --weights class -o m", "not a number"),
        (f"fit g.csv {TABLE} --where class=X -o m", "no trees that match"),
        ("score g.iupac g.model", "not a jaxtree model"),
        ("score g.model g.csv -f iupac -c glycan --no-header", "position"),
        ("decode g.model g.iupac --plot p.png --tree x", "no tree has the id"),
        ("kernel g.iupac --decay -1", "decay"),
        ("kernel g.iupac --leaves", "no option 'leaves'"),
        ("classify g.iupac", "no column 'class'"),
        (f"classify g.csv {TABLE} --folds 50", "too few for 50 folds"),
        (f"classify g.csv {TABLE} --states 2", "--method markov"),
    ],
)
def test_a_mistake_is_one_line(folder, monkeypatch, capsys, command, cause):
    monkeypatch.chdir(folder)
    assert program.run(command.split()) in (1, 2)
    out, err = capsys.readouterr()
    assert (out, err.count("\n")) == ("", 1)
    assert cause in err
    assert not Path("m").exists()


def test_help_has_examples_and_every_format(capsys):
    for name in program.jaxtree.commands:
        assert program.run([name, "--help"]) == 0
        assert f"  jaxtree {name} " in capsys.readouterr().out.partition("Example")[2]
    assert inputs.FORMATS.replace(" or", ",").split(", ") == list(FORMATS)


def test_help_loads_neither_jax_nor_numpy(folder):
    out, imports = process(folder, "-X", "importtime", "-m", "jaxtree", "--help").communicate()
    loaded = {line.split()[-1] for line in imports.decode().splitlines()}
    assert b"Examples" in out
    assert loaded & {"click", "jax", "numpy"} == {"click"}


@pytest.mark.parametrize(
    ("module", "command", "extra"),
    [
        ("matplotlib", "info g.iupac --plot p.png", "plot"),
        ("sklearn", f"classify g.csv {TABLE}", "sklearn"),
    ],
)
def test_a_missing_extra_is_named(folder, module, command, extra):
    code = f"import sys; sys.modules['{module}'] = None; from jaxtree.cli import main; main()"
    _, err = process(folder, "-c", code, *command.split()).communicate()
    assert f"jaxtree[{extra}]".encode() in err
    assert err.count(b"\n") == 1


@pytest.mark.skipif(sys.platform != "linux", reason="the cache folder is set the XDG way")
def test_scoring_from_a_pipe_is_quiet_and_keeps_compiled_code(folder):
    arguments = ["-m", "jaxtree", "score", "g.model", "-", "-f", "iupac"]
    out, err = process(folder, *arguments, stdin=subprocess.PIPE).communicate(b"Gal(b1-3)GalNAc\n")
    assert (out.count(b"\n"), err) == (2, b"")
    assert any((folder / "cache/jaxtree").iterdir())


def test_a_closed_pipe_and_ctrl_c_are_clean(folder):
    # The output is more than a pipe holds, so the command is still running after its first line.
    for stop, status in [
        (lambda p: p.stdout.close(), 141),
        (lambda p: p.send_signal(signal.SIGINT), 130),
    ]:
        with process(folder, "-m", "jaxtree", "glycans") as running:
            running.stdout.readline()
            stop(running)
            assert (running.stderr.read(), running.wait()) == (b"", status)
