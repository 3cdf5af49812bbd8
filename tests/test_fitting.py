import jax
import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose

import jaxtree as jt
from tests.reference import random_forest, random_model

TRUTH = random_model(jt.PSTMM, 2, seed=3, concentration=0.3)
TREES = TRUTH.sample_labels(jax.random.key(0), random_forest([12] * 150))
START = random_model(jt.PSTMM, 2, seed=1)


def assert_same(first, second, **tolerance):
    for a, b in zip(first.tables, second.tables, strict=True):
        assert_allclose(a, b, **tolerance)


def test_em_is_as_good_as_the_truth_and_reports_its_own_objective():
    fit = jt.fit_em(jt.PSTMM, TREES, num_states=2, prior=1, restarts=4)
    assert fit.converged
    assert (np.diff(fit.history) >= 0).all()
    assert fit.history[-1] == fit.restart_objectives.max() > TRUTH.log_prob(TREES).sum()
    assert_allclose(fit.history[-1], fit.model.log_prob(TREES).sum(), rtol=1e-6)


@pytest.mark.usefixtures("float64")
def test_acceleration_reaches_the_same_optimum_in_fewer_steps():
    fast, plain = (
        jt.fit_em(TRUTH, TREES, prior=1.5, tol=1e-11, accelerate=a) for a in (True, False)
    )
    assert_allclose(fast.history[-1], plain.history[-1], rtol=1e-8)
    assert len(fast.history) < len(plain.history) / 2


def test_one_seed_gives_one_result():
    first, again, other = (jt.fit_em(jt.PSTMM, TREES, num_states=2, seed=s) for s in (0, 0, 1))
    assert_same(first.model, again.model, rtol=0)
    assert first.history[0] != other.history[0]


@pytest.mark.usefixtures("float64")
def test_weights_are_copies_and_order_is_nothing():
    weights = np.arange(len(TREES)) % 3
    copies = TREES[np.repeat(np.arange(len(TREES)), weights)[::-1]]
    weighted, copied = jt.fit_em(START, TREES, weights=weights), jt.fit_em(START, copies)
    assert_same(weighted.model, copied.model, atol=1e-6)


def test_smoothing_and_the_catch_all():
    trees = jt.parse(["(a a b)", "(c)"], "sexpr")
    assert_allclose(
        jt.fit_em(jt.LabelModel, trees[0], prior=2).model.emission, [3 / 6, 2 / 6, 1 / 6], rtol=1e-6
    )
    assert jt.fit_em(jt.LabelModel, trees[0], prior=1).model.vocabulary == ("a", "b")
    smoothed = jt.fit_em(jt.PSTMM, trees[0], num_states=2).model
    assert -np.inf < smoothed.log_prob(trees[1])[0] < np.log(0.1)


def test_unused_states_and_labels_keep_valid_rows():
    trees = jt.parse(["(a b)"], "sexpr")
    fit = jt.fit_em(jt.PSTMM, trees, num_states=6, prior=1, vocabulary=list("abc"))
    assert_allclose(fit.history[-1], 0, atol=1e-5)
    assert_allclose(fit.model.sibling.sum(-1), 1, rtol=1e-6)
    unreachable = START.replace(root=[1, 0], first_child=np.eye(2))
    assert_allclose(jt.fit_em(unreachable, trees, prior=1).model.emission[1], START.emission[1])


@pytest.mark.parametrize("fitter", [jt.fit_em, jt.fit_map])
def test_frozen_tables_and_zeros_survive_restarts(fitter):
    start = START.replace(first_child=[[0.5, 0.5], [0, 1]])
    model = fitter(start, TREES, frozen=["emission"], restarts=3).model
    assert np.array_equal(model.emission, start.emission)
    assert model.first_child[1, 0] == 0
    assert abs(model.sibling - start.sibling).max() > 0.05
    assert (
        fitter(jt.PSTMM, TREES, num_states=2, frozen={"root": [0.25, 0.75]}).model.root[0] == 0.25
    )


@pytest.mark.parametrize(
    "optimizer",
    [None, pytest.param(optax.lbfgs(), marks=pytest.mark.slow)],
    ids=["default", "lbfgs"],
)
@pytest.mark.usefixtures("float64")
def test_map_and_em_agree(optimizer):
    options = {"prior": 2.0, "tol": 1e-11}
    em = jt.fit_em(TRUTH, TREES, **options)
    gradient = jt.fit_map(TRUTH, TREES, optimizer=optimizer, **options)
    assert gradient.converged
    assert_same(gradient.model, em.model, atol=1e-3)
    assert_same(jt.fit_em(gradient.model, TREES, **options).model, gradient.model, atol=1e-3)
    assert_same(
        jt.fit_map(em.model, TREES, optimizer=optimizer, **options).model, em.model, atol=1e-3
    )
    assert_allclose(gradient.history[-1], em.history[-1], rtol=1e-8)


@pytest.mark.parametrize("fitter", [jt.fit_em, jt.fit_map])
def test_running_out_of_steps_is_not_convergence(fitter, capsys):
    with pytest.warns(jt.ConvergenceWarning, match="reached max_iter"):
        fit = fitter(START, TREES, max_iter=2, progress=True)
    assert not fit.converged
    assert len(fit.history) == 3
    assert fitter.__name__ in capsys.readouterr().err


@pytest.mark.parametrize("rate", [1e-12, 30.0])
def test_an_optimizer_that_gets_nowhere_has_not_converged(rate):
    optimizer = optax.sgd(rate)
    with pytest.warns(jt.ConvergenceWarning, match="stalled"):
        assert not jt.fit_map(jt.LabelModel, TREES, optimizer=optimizer).converged


def test_the_default_optimizer_moves_at_its_first_step():
    with pytest.warns(jt.ConvergenceWarning):
        history = jt.fit_map(START, TREES, max_iter=2).history
    assert history[0] < history[1] < history[2]


def test_a_result_stands_for_its_model():
    fit = jt.fit_em(START, TREES)
    posterior = jt.fit_vb(fit, TREES, num_samples=3)
    for result in (fit, posterior):
        for call in [
            lambda given: jt.fit_em(given, TREES).history,
            lambda given: jt.bayes.site_values("m", given)["m.root.logits"],
            lambda given: len(jt.find_patterns(given, TREES[:5])),
            lambda given: jt.kernels.fisher(given, TREES[:2]),
        ]:
            assert np.array_equal(call(result), call(result.model))
    odds = posterior.log_prob(TREES) - fit.model.log_prob(TREES)
    assert_allclose(posterior.log_odds(TREES, fit), odds, atol=1e-6)
    assert_allclose(fit.model.log_odds(TREES, posterior), -odds, atol=1e-6)


@pytest.mark.filterwarnings("ignore:invalid value")
def test_a_falling_objective_is_not_convergence():
    class Inverted(jt.PSTMM):
        @staticmethod
        def sibling_step(log):
            return jax.nn.log_softmax(-3 * log.sibling)

    with pytest.warns(jt.ConvergenceWarning, match="the objective fell"):
        fit = jt.fit_em(Inverted(*START.tables, START.vocabulary), TREES, prior=1)
    assert not fit.converged
    assert jt.fit_map(fit, TREES, prior=1).converged


def test_a_batch_fits_as_its_forest():
    batch = jt.pack(TREES, START.vocabulary)
    assert_same(jt.fit_em(START, batch).model, jt.fit_em(START, TREES).model, rtol=0)


def test_selection_finds_that_one_state_is_too_few():
    chosen = jt.select_states(jt.PSTMM, TREES, [1, 2], folds=3)
    assert chosen.model.num_states == 2
    assert chosen.bic[1] < chosen.bic[0]
    assert chosen.held_out[1] < chosen.model.log_prob(TREES).mean()
    one_state = jt.fit_em(jt.LabelModel, TREES[:100]).model
    given = jt.select_states(jt.PSTMM, TREES[:100], [1], held_out=TREES[100:])
    assert_allclose(given.held_out[0], one_state.log_prob(TREES[100:]).mean(), rtol=1e-5)
    assert_allclose(
        given.bic[0], 3 * np.log(100) - 2 * one_state.log_prob(TREES[:100]).sum(), rtol=1e-5
    )


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        (jt.PSTMM, {}, "num_states must be an integer"),
        (jt.PSTMM, {"num_states": 5000}, "the limits are"),
        (jt.LabelModel, {"num_states": 3}, "no hidden states"),
        (jt.Mixture, {}, "Mixture.of"),
        (START, {"num_states": 3}, "the model has 2"),
        (START, {"vocabulary": list("abcd")}, "not the starting model's"),
        (START, {"prior": 0.5}, "no maximum"),
        (START, {"prior": -1}, "must be positive"),
        (START, {"prior": {"roots": 2}}, "prior names 'roots'"),
        (START, {"prior": {"root": [2, 2, 2]}}, r"prior for root has the shape \(3,\)"),
        (START, {"weights": [1, 2]}, "one for each tree"),
        (START, {"weights": np.zeros(150)}, "nothing to fit"),
        (START, {"frozen": "emissions"}, "cannot freeze 'emissions'"),
        (jt.PSTMM, {"num_states": 2, "frozen": ["root"]}, "frozen tables need values"),
        (START, {"tol": None}, "tol must be a number"),
        (START, {"restarts": 0}, "restarts must be"),
        (START.replace(emission=[[1, 0, 0]] * 2), {}, r"tree \d+ is impossible"),
    ],
)
def test_bad_options(model, options, message):
    with pytest.raises(jt.JaxtreeError, match=message):
        jt.fit_em(model, TREES, **options)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: jt.fit_map(START, TREES, optimizer=optax.adam), "like optax.adam"),
        (lambda: jt.fit_nuts(START, TREES, target_accept_prob=80), "between 0 and 1"),
        (lambda: jt.fit_nuts(START, TREES, max_tree_depth=0), "max_tree_depth must be"),
        (lambda: jt.fit_gibbs(START, TREES, weights=np.full(150, 1e12)), "past fit_gibbs's limit"),
        (lambda: jt.select_states(jt.PSTMM, TREES, 3), "must list the numbers"),
        (lambda: jt.select_states(jt.PSTMM, TREES, [2], checkpoint="c"), "takes no checkpoint"),
        (lambda: START.log_odds(TREES, "background"), "expected a model or a fit"),
    ],
)
def test_bad_options_of_one_function(call, message):
    with pytest.raises(jt.JaxtreeError, match=message):
        call()
