"""The gradient solvers reach the same minimum as solver "auto", which other tests verify."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from support.linear import (
    compute_decisions,
    describe_model,
    get_estimates,
    make_problem,
    train_model,
    train_rows,
)

SOLVERS = ["gd", "minibatch", "sgd"]


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("order", ["ASC", "DESC"])
def test_solver_converges_on_sorted_unscaled_rows(db, solver, order):
    source = f"(SELECT x, 2 * x + 1 AS y FROM generate_series(1, 1000) x ORDER BY x {order})"
    model = train_rows(db, "linear", source, solver=solver)
    assert_allclose(get_estimates(db, model), [1, 2], rtol=1e-3)
    assert describe_model(db, model)["converged"]


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("penalty", [{}, {"alpha": 0.05, "l1_ratio": 0.8}])
@pytest.mark.parametrize(
    "loss", ["squared", "huber", "poisson", "absolute", "binary", "multinomial"]
)
def test_solver_matches_auto_for_every_loss_and_penalty(db, solver, penalty, loss):
    problem = make_problem(weighted=True)
    learner, options = "linear", penalty | {"loss": loss}
    y = problem.rng.poisson(np.exp(2 + problem.signal / 2)) + problem.rng.random(300)
    if loss in ("binary", "multinomial"):
        learner, options, y = (
            "logistic",
            penalty,
            problem.sample_labels(2 + (loss == "multinomial")),
        )
    problem.load(db, y)
    reference_model, gradient_model = (
        train_model(db, learner, **options),
        train_model(db, learner, solver=solver, **options),
    )
    if loss == "absolute":  # gradient descent smooths this loss at zero
        errors = [
            np.average(np.abs(compute_decisions(db, m) - y), weights=problem.w)
            for m in (reference_model, gradient_model)
        ]
        assert errors[1] == pytest.approx(errors[0], rel=2e-3)
        return
    assert_allclose(
        get_estimates(db, gradient_model), get_estimates(db, reference_model), rtol=1e-3, atol=1e-6
    )
    assert list(get_estimates(db, gradient_model) == 0) == list(
        get_estimates(db, reference_model) == 0
    )


@pytest.mark.parametrize("solver", ["auto", *SOLVERS])
def test_loss_history_decreases_to_final_loss(db, solver):
    problem = make_problem()
    problem.load(db, problem.sample_labels())
    model = train_model(db, "logistic", solver=solver)
    history = db.array("SELECT loss FROM ml_history(%s) ORDER BY iteration", model)
    assert len(history) == describe_model(db, model)["iterations"] > 2
    assert (np.diff(history) <= 1e-14).all()
    assert history[-1] == pytest.approx(
        db.one("SELECT ml_log_loss(y, ml_predict(%s, x)) FROM t", model)
    )


@pytest.mark.parametrize("solver", SOLVERS)
def test_separation_is_reported(db, solver):
    source = "(SELECT x, x > 2 AS y FROM generate_series(1, 4) x)"
    model = train_rows(db, "logistic", source, solver=solver)
    assert "separation" in db.notices[0].message
    assert describe_model(db, model)["separation"]


def test_fixed_learning_rate_matches_plain_gradient_descent(db):
    problem = make_problem()
    problem.load(db, problem.signal)
    model = db.one(
        "SELECT ml_train_linear(y, x, %s) FROM t",
        {"solver": "gd", "learning_rate": 0.1, "max_iter": 7},
    )
    assert [n.severity for n in db.notices] == ["WARNING"]
    assert describe_model(db, model)["converged"] is False
    slopes = np.zeros(5)
    for _ in range(7):
        slopes -= 0.1 * problem.scaled.T @ (problem.scaled @ slopes - problem.signal) / 300
    assert_allclose(get_estimates(db, model)[1:] * problem.sd, slopes)


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("learner", ["linear", "logistic"])
def test_diverging_learning_rate_is_an_error(db, solver, learner):
    problem = make_problem()
    problem.load(db, problem.sample_labels())
    options = {"solver": solver, "learning_rate": 100}
    db.fails(
        f"SELECT ml_train_{learner}(y, x, %s) FROM t",
        options,
        state="22000",
        message="diverged",
        hint="learning_rate",
    )
