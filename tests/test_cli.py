import csv
import gzip
import io
import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import openpyxl
import pytest

import jaxtree as jt
from jaxtree.cli import fit, inputs, program
from jaxtree.formats import sources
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
def refused(folder, monkeypatch, capsys):
    """Runs a command that must fail in one line, and gives that line."""
    monkeypatch.chdir(folder)

    def refused(command):
        assert program.run(command.split()) in (1, 2)
        out, err = capsys.readouterr()
        assert (out, err.count("\n")) == ("", 1)
        return err

    return refused


@pytest.fixture
def trees(folder):
    return jt.read(folder / "g.csv", "iupac", column="glycan")


def numbers(cells):
    return np.array(cells, np.float32)


def facts(table):
    return dict(zip(table["property"], table["value"], strict=True))


def process(folder, *arguments, **options):
    environment = os.environ | {"PYTHONPATH": str(ROOT)}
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


@pytest.fixture
def small_pieces(monkeypatch):
    monkeypatch.setattr(sources, "BLOCK_SIZE", 1000)
    monkeypatch.setattr(inputs, "PIECE_NODES", 100)


def test_scores_in_pieces_are_those_of_the_whole(run, small_pieces):
    lines = Path("g.iupac").read_text().splitlines()
    lines[::3] = ["Gal(b1-4"] * 27
    lines[1] = lines[-1] = "Hep(a1-3)Kdo"
    Path("holes.iupac").write_text("\n".join(lines))
    assert len(list(jt.read_pieces("holes.iupac", nodes=100, on_error="skip"))) > 2
    whole = jt.read("holes.iupac", on_error="skip")
    table = run("score g.model holes.iupac --on-error skip")
    assert table["id"] == [str(line) for line in range(80) if line % 3]
    expected = jt.load("g.model").model.log_prob(whole)
    np.testing.assert_allclose(numbers(table["log_prob"]), expected, rtol=1e-6)
    *places, total, unseen = run.err.splitlines()
    assert [int(re.search(r"line (\d+)", place)[1]) for place in places] == [*range(1, 60, 3)]
    assert "skipped 27 records" in total
    assert f" 4 of {whole.num_nodes} nodes" in unseen
    printed = run.out
    run("score g.model holes.iupac --on-error skip -o holes.tsv.gz")
    assert gzip.decompress(Path("holes.tsv.gz").read_bytes()).decode() == printed


def test_scores_come_as_they_are_made_but_a_file_is_whole_or_untouched(
    refused, capsys, small_pieces
):
    Path("late.iupac").write_text(Path("g.iupac").read_text() + "Gal(b1-4\n")
    assert program.run(["score", "g.model", "late.iupac"]) == 1
    assert capsys.readouterr().out.count("\n") > 10
    Path("old.tsv").write_text("old")
    assert "line 81" in refused("score g.model late.iupac -o old.tsv")
    assert Path("old.tsv").read_text() == "old"
    assert not list(Path().glob(".*"))


def test_columns_that_come_and_go_stay_in_their_places(run, small_pieces):
    word = "1\tw\tw\tGal\t_\t_\t0\troot\t_\t_\n\n"
    comments = ["# doc = a\n# text = t\n", *["# text = t\n"] * 500, "# late = z\n# text = t\n"]
    Path("s.conllu").write_text("".join(comment + word for comment in comments))
    table = run("score g.model s.conllu")
    assert (table["doc"], table["text"]) == (["a"] + [""] * 501, ["t"] * 502)
    assert "'late' is left out" in run.err
    assert run("score g.model s.conllu --where doc=a")["id"] == ["0"]


def test_a_workbook_is_written_and_read(run, trees):
    table = run(f"score g.model g.csv {TABLE}")
    run(f"score g.model g.csv {TABLE} -o scores.XLSX")
    with Path("scores.XLSX").open("rb") as file:
        header, *rows = openpyxl.load_workbook(file).active.values
    assert list(header) == list(table)
    assert [row[:2] for row in rows] == list(zip(trees.ids, trees.sizes, strict=True))
    np.testing.assert_array_equal(numbers([row[2] for row in rows]), numbers(table["log_prob"]))
    run(f"convert g.csv {TABLE} --to iupac -o g.xlsx")
    assert run("score g.model g.xlsx -f iupac -c tree --sheet jaxtree") == table


@pytest.mark.parametrize("ending", ["csv", "tsv.gz", "xlsx"])
def test_classes_that_look_like_formulas_read_back(run, ending):
    Path("signs.csv").write_text("tree,class\n" + "(a b),+\n(c d),-\n" * 3)
    run(f"convert signs.csv -f sexpr -c tree -o back.{ending}")
    table = run(f"classify signs.csv back.{ending} -f sexpr -c tree -C 1 --decay 1 --accuracy")
    assert table["accuracy"] == ["1.0000"] * 3


def test_a_table_with_a_row_for_each_node(run, refused):
    rows = ["2,1,p,Man,N", "1,,p,GlcNAc,N", "1,,q,GalNAc,O", "3,1,p,Fuc,N", "2,1,q,Gal,O"]
    Path("nodes.csv").write_text("\n".join(["cell,mother,lineage,sugar,kind", *rows]))
    options = "--id-column cell --parent-column mother --tree-column lineage --label-column sugar"
    expected = jt.parse(["(GlcNAc Man Fuc)", "(GalNAc Gal)"])
    run(f"convert nodes.csv {options} --where kind=O")
    assert jt.parse(run.out) == expected[1]
    table = run(f"score g.model nodes.csv {options}")
    assert (table["id"], table["kind"]) == (["p", "q"], ["N", "O"])
    model = jt.load("g.model").model
    np.testing.assert_array_equal(numbers(table["log_prob"]), model.log_prob(expected))
    table = run(f"decode g.model nodes.csv {options}")
    assert (table["cell"], table["label"]) == ([*"12312"], expected.names.tolist())
    Path("nodes.csv").write_text("id,parent\n1,\n2,7\n")
    assert "nodes.csv, line 3: the parent '7'" in refused("info nodes.csv -f nodes")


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


def test_a_saved_classifier_gives_probabilities_and_metrics(run, refused, trees):
    from sklearn import metrics

    run(f"classify g.csv {TABLE} --class-column weight --where class=N --save w.classifier")
    assert run("info w.classifier")["value"][0] == "KernelClassifier"
    classifier, truth = jt.load("w.classifier"), trees.columns["weight"]
    expected, predicted = classifier.predict_proba(trees), classifier.predict(trees)
    table = run(f"predict w.classifier g.csv {TABLE}")
    assert list(table) == ["id", "predicted", "class", "weight", "p(0)", "p(1)", "p(2)"]
    assert table["predicted"] == predicted.tolist()
    np.testing.assert_allclose(np.array(table["p(1)"], float), expected[:, 1], rtol=1e-5)
    judged = run(f"predict w.classifier g.csv {TABLE} --class-column weight --metrics")
    assert judged["metric"] == ["trees", "accuracy", "F1", "MCC", "AUPRC"]
    values = [
        80,
        metrics.accuracy_score(truth, predicted),
        metrics.f1_score(truth, predicted, average="macro"),
        metrics.matthews_corrcoef(truth, predicted),
        metrics.average_precision_score(truth, expected),
    ]
    np.testing.assert_allclose(np.array(judged["value"], float), values, atol=1e-4)
    assert "jaxtree predict" in refused("score w.classifier g.iupac")
    assert "jaxtree score" in refused("predict g.model g.iupac")


def test_regress_by_a_split_column_and_list_motifs(run, refused, trees):
    from jaxtree.sklearn import KernelRegressor

    splits = np.array(["train", "train", "test", "valid"] * 20)
    y = np.bincount(trees.tree_index, trees.names == "Man")
    rows = zip(jt.to_strings(trees, "iupac"), y, splits, strict=True)
    Path("s.csv").write_text(
        "glycan,target,split\n" + "".join(f"{a},{b},{c}\n" for a, b, c in rows)
    )
    train, test = splits == "train", splits == "test"
    expected = KernelRegressor().fit(trees[train], y[train])
    table = run(f"regress s.csv {TABLE} --split-column split")
    found = np.array([table["predicted"], table["std"]], float)
    np.testing.assert_allclose(found, expected.predict(trees[test], return_std=True), atol=1e-4)
    judged = run(f"regress s.csv {TABLE} --split-column split --metrics")
    assert judged["value"][:2] == ["20", f"{expected.score(trees[test], y[test]):.4f}"]
    assert float(run(f"regress s.csv {TABLE} --folds 2 --metrics")["value"][1]) > 0.7
    assert "not a number" in refused(f"regress s.csv {TABLE} --target-column split")

    table = run(f"motifs s.csv {TABLE} --target-column target")
    assert table["motif"] == [motif.text for motif in jt.find_motifs(trees, y)] != []
    assert run(f"motifs g.csv {TABLE}")["class"][0] == "O"
    assert run(f"motifs g.csv {TABLE} --class-column weight")["motif"] == []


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


@pytest.fixture
def splits(run):
    """The test rows have their classes the other way round, so only a leak predicts them."""
    rows = ["(a b),x,train,en", "(c d),y,train,en"] * 4 + ["(a b),y,test,en", "(c d),x,test,en"]
    rows += ["(a b),x,test,de"]
    Path("all.csv").write_text("\n".join(["tree,class,split,lang", *rows]))
    shutil.copy("all.csv", "copy.csv")
    return "-f sexpr -c tree -C 10 --decay 1"


@pytest.mark.parametrize("files", ["all.csv", "all.csv ./all.csv", "all.csv copy.csv"])
def test_a_column_splits_training_from_test_trees(run, splits, files):
    command = f"classify {files} {splits} --where lang=en --where split=train"
    table = run(f"{command} --test-where Split=test")
    assert (table["id"], table["predicted"], run.err) == (["8", "9"], ["x", "y"], "")
    assert run(f"{command} --test-where split=test --accuracy")["accuracy"] == ["0.0000"] * 3


def test_held_out_trees_are_not_learned_from(run, splits):
    Path("three.csv").write_text("tree,class\n" + "(a b),x\n(c d),y\n(e f),z\n" * 4)
    table = run(f"classify three.csv {splits} --test-where class=z")
    assert table["id"] == ["2", "5", "8", "11"]
    assert "z" not in table["predicted"]


def test_training_accuracy_does_not_pass_for_test_accuracy(run, refused, splits):
    for test in ("all.csv", "copy.csv"):
        assert "--test-where" in refused(f"classify all.csv {test} {splits} --where split=train")
        run(f"classify all.csv {test} {splits} --accuracy")
        assert "the test trees are the training trees" in run.err


def test_classes_that_were_not_learned_are_reported(run, refused, splits):
    Path("other.csv").write_text("tree,class\n(a b),X\n(c d),Y\n")
    assert "disjoint: 'x', 'y' against 'X', 'Y'" in refused(
        f"classify all.csv other.csv {splits} --accuracy"
    )
    run(f"classify all.csv other.csv {splits}")
    assert "disjoint" in run.err
    Path("other.csv").write_text("tree,class\n(a b),x\n(c d),Y\n")
    assert run(f"classify all.csv other.csv {splits} --accuracy")["accuracy"][-1] == "0.5000"
    assert "1 test trees have a class that no training tree has, such as 'Y'" in run.err
    Path("other.csv").write_text("tree,class\n(a b),\n")
    assert (run(f"classify all.csv other.csv {splits}")["predicted"], run.err) == (["x"], "")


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


@pytest.mark.parametrize("output", ["tre", "tree", "tree --to sexpr", "trees", "contree", "psd"])
def test_an_ending_tells_the_format_both_ways(run, trees, output):
    run(f"convert g.iupac -o t.{output}")
    run(f"convert t.{output.split()[0]}")
    assert jt.parse(run.out) == trees


def test_an_ending_that_promises_nothing_gets_tsv(run):
    run("score g.model g.iupac -o scores.out")
    run("score g.model g.iupac")
    assert Path("scores.out").read_text() == run.out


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
def test_a_mistake_is_one_line(refused, command, cause):
    assert cause in refused(command)
    assert not Path("m").exists()


@pytest.fixture
def linked(refused, folder, tmp_path, monkeypatch):
    """A folder of trees, a model, and every kind of second name for them."""
    monkeypatch.chdir(tmp_path)
    Path("d/deep").mkdir(parents=True)
    for name in ("d/a", "d/deep/b", "outside", "t.sexpr", "t.png"):
        Path(name).write_text("(a b)\n")
    shutil.copy(folder / "g.model", "model")
    for link, target in {"d/out": "../outside", "soft": "d/a", "e": "d", "later": "new"}.items():
        Path(link).symlink_to(target)
    for link, target in {"hard": "d/deep/b", "hard.png": "d/a", "twin": "model"}.items():
        Path(link).hardlink_to(target)
    return lambda: {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    "command",
    [
        "fit d -o d/a",
        "fit d -o e/deep/b",
        "fit e -o d/deep/../a",
        "fit d -o soft",
        "fit d -o hard",
        "fit d -o outside",
        "fit hard -o d/deep/b",
        "fit d -o m --checkpoint d/a",
        "fit d -o m --plot hard.png",
        "fit d --labels-of model -o twin",
        "fit d -o new --checkpoint later",
        "fit d -o twin --checkpoint model",
        "score model d -o twin",
        "score absent d --background model -o twin",
        "decode model d -o soft",
        "patterns model t.png --plot t.png",
        "kernel t.sexpr d --plot hard.png",
        "classify t.sexpr d -o hard",
        "info d --plot hard.png",
        "convert d -o d/a",
    ],
)
def test_no_output_replaces_an_input_or_another_output(refused, linked, command):
    before = linked()
    assert "is already an" in refused(f"{command} -f sexpr")
    assert linked() == before


def test_a_redirected_stream_is_a_file_like_any_other(refused, linked, monkeypatch):
    for stream, mode, command in [("stdin", "r", "- -o soft"), ("stdout", "a", "d")]:
        with Path("d/a").open(mode) as file, monkeypatch.context() as patch:
            patch.setattr(sys, stream, file)
            assert "is already an input" in refused(f"convert {command} -f sexpr")
    assert Path("d/a").read_text() == "(a b)\n"


def test_an_output_inside_an_input_folder(run, refused, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("a.py").write_text("x = 1\n")
    for _ in range(2):  # only .py files are read, so the first output is no input
        run("convert . -o all.txt")
        assert run.err == ""
    Path("a.py").unlink()
    run("convert . -f sexpr -o more.txt")
    assert "more.txt is inside ." in run.err
    assert "is already an input" in refused("convert . -f sexpr -o more.txt")


@pytest.mark.parametrize(
    "command",
    [
        *(f"score g.model g.iupac -o x{e}" for e in [".xls", ".JSON", ".npy", ".html", ".zip"]),
        *(f"score g.model g.iupac -o x{e}" for e in [".xlsx.gz", ".parquet.gz", ".csv.zst"]),
        *(f"fit g.iupac -o x{e}" for e in [".csv", ".xlsx", ".iupac", ".png", ".model.gz"]),
        "fit g.iupac -o m --checkpoint x.json",
        "kernel g.iupac -o x.npy.gz",
        "convert g.iupac -o x.json",
        "convert g.iupac --to newick -o x.iupac",
        "convert g.iupac --to newick -o x.nex",
        "glycans -o x.nwk",
    ],
)
def test_no_ending_gets_another_formats_bytes(refused, command):
    assert refused(command).startswith("jaxtree: error: x.")
    assert not list(Path().glob("x.*"))


def test_help_has_examples_and_every_format(capsys):
    for name in program.jaxtree.commands:
        assert program.run([name, "--help"]) == 0
        assert f"  jaxtree {name} " in capsys.readouterr().out.partition("Example")[2]
    assert inputs.FORMATS.replace(" or", ",").split(", ") == [*FORMATS, "nodes"]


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
def test_scoring_from_a_pipe_is_quiet_and_keeps_compiled_code(folder, monkeypatch):
    monkeypatch.delenv("JAX_COMPILATION_CACHE_DIR", raising=False)
    monkeypatch.setenv("XDG_CACHE_HOME", str(folder / "cache"))
    arguments = ["-m", "jaxtree", "score", "g.model", "-", "-f", "iupac"]
    out, err = process(folder, *arguments, stdin=subprocess.PIPE).communicate(b"Gal(b1-3)GalNAc\n")
    assert (out.count(b"\n"), err) == (2, b"")
    assert any((folder / "cache/jaxtree").glob("*-cache"))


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


@pytest.mark.skipif(sys.platform != "linux", reason="needs a shell and /dev/full")
@pytest.mark.parametrize(
    ("command", "status", "message"),
    [
        ("info - -f sexpr <&-", 1, "standard input: cannot read"),
        ("info g.iupac >&-", 1, "standard output: cannot write"),
        ("info g.iupac >/dev/full", 1, "standard output: cannot write"),
        ("--help >&-", 1, "Bad file descriptor"),
        ("info none 2>&-", 1, None),
        ("2>/dev/full", 2, None),
        ("convert half.sexpr --on-error skip -o kept.sexpr <&- >&- 2>&-", 0, None),
        ("convert half.sexpr --on-error skip -o kept.sexpr 2>/dev/full", 0, None),
    ],
)
def test_a_closed_stream_gives_no_traceback(folder, command, status, message):
    (folder / "half.sexpr").write_text("(a b)\n(c))\n")
    (folder / "kept.sexpr").unlink(missing_ok=True)
    line = f"{shlex.quote(sys.executable)} -m jaxtree {command}"
    environment = os.environ | {"PYTHONPATH": str(ROOT)}
    done = subprocess.run(line, shell=True, cwd=folder, env=environment, capture_output=True)
    assert (done.returncode, done.stdout) == (status, b"")
    lines = done.stderr.decode().splitlines()
    assert [message in line for line in lines] == [True] * bool(message)
    assert status or jt.read(folder / "kept.sexpr") == jt.parse("(a b)")


def test_xla_running_out_of_memory_is_one_line(refused, monkeypatch):
    monkeypatch.setattr(jt, "load", lambda _: jnp.ones(2**57).block_until_ready())
    assert "out of memory" in refused("score g.model g.iupac")
