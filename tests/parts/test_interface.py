"""Sharing, bad input, sampling, the command line and pictures, for models with parts."""

from dataclasses import replace

import jax
import numpy as np
import numpyro.distributions as dist
import pytest
from numpy.testing import assert_allclose

import jaxtree as jt
from jaxtree import emissions, transitions
from jaxtree.cli import program
from tests.parts.cases import SPECS, forest, random_model
from tests.parts.test_references import WHOLE

KEY = jax.random.key(0)


def chain(**columns):
    return jt.Forest.from_arrays([-1, -1, 1], [None] * 3, ids=["p", "q"], node_columns=columns)


def test_discrete_columns_and_shape_keep_the_sharing():
    model, trees = random_model(SPECS["discrete"]), forest([30] * 2)
    batch = model.pack(trees[np.arange(400) % 2])
    assert np.count_nonzero(batch.shared.code) <= 58 < 11_600 <= len(batch.unshared.code)


@pytest.mark.parametrize(
    ("family", "values", "message"),
    [
        (emissions.Gamma(), [1, 2, -1], r"'x' of node 2 \(node 1 of tree 1 \(id 'q'\)\) is -1"),
        (emissions.LogNormal(), [1, 0, 1], "node 1 .* is 0"),
        (emissions.Poisson(), [1, 2.5, 1], "node 1 .* is 2.5"),
        (emissions.Normal(), [np.inf, 2, 1], "node 0 .* is inf"),
        (emissions.Normal(), ["1", "2", "high"], "node 2 .* is 'high'"),
        (emissions.Bernoulli(), [0, 2, 1], "node 1 .* must be one of 0, 1"),
        (emissions.Categorical(["a"]), ["a", "b", "a"], "node 1 .* is 'b'"),
        (emissions.KnownState(), [0, 1, 2], "node 2 .* must be one of 0, 1"),
        (emissions.FromNumPyro(dist.Beta), [0.5, 1.5, 0.5], "node 1 .* is 1.5"),
        (emissions.Gamma(censored="y"), [1, 2, 3], "no node column 'y', only 'x'"),
        (emissions.Gamma(censored="x"), [1, 2, 1], "node 1 .* must be 0 or 1"),
        (emissions.Gamma(), np.ones((3, 2)), "holds vectors"),
    ],
)
def test_a_bad_value_names_its_node(family, values, message):
    with pytest.raises(jt.JaxtreeError, match=message):
        jt.fit_em(jt.PTMM.using(observations={"x": family}), chain(x=values), num_states=2)


def test_a_bad_value_under_jit_spoils_its_own_tree_alone():
    spec = jt.PTMM.using(observations={"x": emissions.Poisson()})
    model = spec([1], [[1]], observations={"x": {"rate": [2]}})
    scores = jax.jit(model.log_prob)(jt.pack(chain(x=[0, 1, -1])))
    assert_allclose(scores[:2], [-2, np.nan], rtol=1e-6)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: jt.PTMM.using(observations={"x": emissions.Normal}), "a family such as"),
        (lambda: jt.LabelModel.using(transitions=transitions.ByCategory("e")), "no states"),
        (lambda: jt.PSTMM.using(transitions=transitions.ContinuousTime("t")).axes, "for the PTMM"),
        (lambda: jt.PTMM.using(observations={"x": emissions.Categorical()}).axes, "not known"),
        (lambda: emissions.FromNumPyro(dist.BinomialProbs), "total_count .* `fixed`"),
        (lambda: emissions.FromNumPyro(dist.Pareto).support, "depends on a parameter"),
        (lambda: WHOLE.replace(has_children=[0.5, 1.5]), r"has_children\[1\] is 1.5"),
        (lambda: random_model(SPECS["stepped"]).replace(rates=np.eye(2)), "rows sum to 0"),
        (lambda: random_model(SPECS["stepped"]).sample(KEY, 3), "shape=True"),
        (lambda: WHOLE.replace(has_children=[1, 1]).sample(KEY, 2, max_nodes=500), "max_nodes=500"),
        (lambda: WHOLE.log_odds(chain(), jt.LabelModel([1, 0], ["a", "b"])), "the same things"),
    ],
)
def test_bad_descriptions(call, message):
    with pytest.raises(jt.JaxtreeError, match=message):
        call()


def test_a_function_is_not_loaded_from_a_file(tmp_path):
    jt.save(random_model(SPECS["stepped"]), tmp_path / "model")
    with pytest.raises(jt.JaxtreeError, match="function network, and a file holds no code"):
        jt.load(tmp_path / "model")


def test_unseen_categories_score_low_and_a_set_of_all_is_missing():
    spec = jt.PTMM.using(observations={"x": emissions.Categorical()})
    model = jt.fit_em(spec, chain(x=["a", "b", "a"]), num_states=1).model
    names = model.observations["x"].categories
    assert names == ("a", "b", "<unknown>")
    chances = np.asarray(model.observations["x"].probs[0])
    scores = model.log_prob(chain(x=np.fromiter([{"a", "y", "z"}, set(names), {"b"}], object)))
    assert_allclose(np.exp(scores), [chances[0] + chances[2], chances[1]], rtol=1e-6)


def test_sampled_labels_do_not_keep_the_old_nodes_bonds():
    glycans = jt.datasets.glycans("O")[:20]
    model = jt.fit_em(jt.LabelModel, glycans).model
    assert "linkage" in glycans.node_columns
    assert not model.sample_labels(KEY, glycans).node_columns
    assert set(model.sample(KEY, glycans).node_columns) == {"state"}


def test_the_command_line_fits_scores_and_samples(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    rows = "id,parent,hours,seen,fate\n1,,10,1,died\n2,1,20,1,split\n3,1,,,split\n4,,30,1,split\n"
    (tmp_path / "cells.csv").write_text(rows)
    parts = "--observe hours=normal --uncensored hours=seen --observe fate=categorical --shape"
    for command in [
        f"fit cells.csv -f nodes --model ptmm --states 1 --prior 1 {parts} -o m",
        "sample m -n 5 -o new.tsv",
        "score m new.tsv --tree-column id --id-column node",
        "decode m cells.csv -f nodes",
        "info m --plot m.png",
    ]:
        assert program.run(command.split()) == 0, capsys.readouterr().err
    model = jt.load("m").model
    assert_allclose([*model.observations["hours"].loc, *model.has_children], [20, 0.25], rtol=1e-5)
    assert program.run(["fit", "cells.csv", "-f", "nodes", "--observe", "x=t", "-o", "m"]) == 2


def test_the_picture_shows_every_parameter():
    model = random_model(replace(SPECS["discrete"], observations=SPECS["conjugate"].observations))
    figure = jt.plot.tables(model)
    titles = [band.get_suptitle().partition("[")[0] for band in figure.subfigs]
    titles += [axes.get_title("left") for axes in figure.subfigs[-1].axes]
    assert set(filter(None, titles)) == set(model.parameters)
    bars = next(axes for axes in figure.subfigs[-1].axes if axes.get_title("left") == "real.loc")
    assert_allclose([bar.get_height() for bar in bars.patches], model.observations["real"].loc)
