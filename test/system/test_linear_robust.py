"""The Huber, absolute and quantile losses."""

import numpy as np
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from sklearn.linear_model import QuantileRegressor

from support.linear import (
    compute_decisions,
    describe_model,
    get_coefficients,
    get_estimates,
    make_problem,
    train_model,
    train_rows,
)


def compute_pinball_loss(residuals, quantile, w=None):
    return np.average(np.maximum(quantile * residuals, (quantile - 1) * residuals), weights=w)


@pytest.mark.parametrize(
    ("loss", "published"),
    [
        ("huber", [-41.0265, 0.8294, 0.9261, -0.1278]),
        ("absolute", [-39.6899, 0.8319, 0.5739, -0.0609]),
    ],
)
def test_stackloss_matches_published_results(db, loss, published):
    db.load_real("stackloss")
    model = train_rows(db, "linear", "stackloss", "stack_loss", loss=loss, exclude=["id"])
    assert_allclose(get_estimates(db, model), published, atol=5e-5)


@pytest.mark.parametrize(
    ("row_count", "weighted"), [(60, False), (301, False), (300, True), (20_000, False)]
)
def test_huber_matches_statsmodels(db, row_count, weighted):
    problem = make_problem(row_count, weighted=weighted)
    y = 1000 + 50 * problem.signal + problem.rng.standard_t(1.5, row_count)
    problem.load(db, y)
    model = train_model(db, "linear", loss="huber")
    repeated = np.repeat(np.arange(row_count), problem.w.astype(int))
    reference = sm.RLM(y[repeated], problem.design_matrix[repeated]).fit(
        conv="coefs", tol=1e-11, maxiter=500
    )
    assert_allclose((get_estimates(db, model) - reference.params) / reference.bse, 0, atol=1e-6)
    assert describe_model(db, model)["huber_scale"] == pytest.approx(reference.scale)
    if not weighted:
        assert_allclose(get_coefficients(db, model).std_error, reference.bse, rtol=1e-6)


def test_huber_converges_on_small_weighted_groups(db):
    rng = np.random.default_rng(0)
    groups = np.repeat(np.arange(300), 8)
    x, y = rng.normal(size=(len(groups), 3)), rng.standard_t(2, len(groups))
    db.load("t", {"g": groups, "x": x, "y": y, "w": rng.choice([1, 2, 5], len(groups))})
    models = db.column("SELECT ml_train_linear(y, x, %s, w) FROM t GROUP BY g", {"loss": "huber"})
    assert all(describe_model(db, model)["converged"] for model in models)


@pytest.mark.parametrize("l1_ratio", [0, 1])
def test_penalised_huber_is_stationary(db, l1_ratio):
    problem = make_problem(weighted=True)
    y = 5 * problem.signal + problem.rng.standard_t(2, 300)
    problem.load(db, y)
    model = train_model(db, "linear", loss="huber", alpha=0.2, l1_ratio=l1_ratio)
    threshold = 1.345 * describe_model(db, model)["huber_scale"]
    clipped = np.clip(compute_decisions(db, model) - y, -threshold, threshold)
    slopes = get_estimates(db, model)[1:] * problem.sd
    gradient = clipped * problem.w @ problem.scaled / problem.w.sum() + 0.2 * (
        np.sign(slopes) if l1_ratio else slopes
    )
    assert (np.abs(gradient) <= 1e-6 + 0.2 * l1_ratio * (slopes == 0)).all()


@pytest.mark.parametrize("loss", ["huber", "absolute"])
def test_extreme_outliers_do_not_change_exact_fit(db, loss):
    x = np.arange(50.0)
    db.load("t", {"x": x, "y": np.where(x % 10 == 3, 1e12, 2 * x + 1)})
    model = train_rows(db, "linear", "t", loss=loss)
    assert describe_model(db, model)["converged"]
    assert_allclose(get_estimates(db, model), [1, 2], rtol=1e-6)


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize(("quantile", "alpha"), [(0.5, 0), (0.9, 0), (0.02, 0), (0.3, 0.04)])
def test_quantiles_match_linear_programming(db, weighted, quantile, alpha):
    problem = make_problem(301, weighted=weighted)
    y = 100 + 5 * problem.signal + problem.rng.standard_t(2, 301)
    problem.load(db, y)
    model = train_model(db, "linear", loss="quantile", quantile=quantile, alpha=alpha, l1_ratio=1)
    reference = QuantileRegressor(quantile=quantile, alpha=alpha, solver="highs").fit(
        problem.scaled, y, problem.w
    )
    assert_allclose(compute_decisions(db, model), reference.predict(problem.scaled), atol=1e-6)
    assert list(get_estimates(db, model)[1:] == 0) == list(reference.coef_ == 0)


@pytest.mark.parametrize("quantile", [0.5, 0.97])
def test_large_quantile_fit_satisfies_optimality_conditions(db, quantile):
    """At the minimum, one row per coefficient has zero residual, and the subgradient is zero."""
    problem = make_problem(30_000, weighted=True)
    y = 5 * problem.signal + problem.rng.exponential(size=30_000)
    problem.load(db, y)
    residuals = y - compute_decisions(
        db, train_model(db, "linear", loss="quantile", quantile=quantile)
    )
    active_rows = np.argsort(np.abs(residuals))[:6]
    assert np.abs(residuals[active_rows]).max() < 1e-7
    subgradients = quantile - (residuals < 0)
    subgradients[active_rows] = 0
    weighted = problem.design_matrix * problem.w[:, None]
    multipliers = np.linalg.solve(weighted[active_rows].T, -weighted.T @ subgradients)
    assert ((multipliers >= quantile - 1) & (multipliers <= quantile)).all()


@pytest.mark.parametrize("tied", [False, True])
def test_categorical_fit_matches_per_level_quantiles(db, tied):
    rng = np.random.default_rng(0)
    level = rng.zipf(1.6, 20_000) % 60
    y = level + (rng.poisson(2, 20_000) if tied else rng.normal(size=20_000))
    frame = db.load("t", {"c": np.char.add("c", level.astype(str)), "y": y.astype(float)})
    model = train_rows(db, "linear", "t", loss="quantile", quantile=0.7)
    level_quantiles = frame.groupby("c").y.transform(lambda v: np.sort(v)[int(0.7 * len(v))])
    fitted = db.array("SELECT ml_predict(%s, t) FROM t", model)
    assert describe_model(db, model)["converged"]
    assert compute_pinball_loss(y - fitted, 0.7) == pytest.approx(
        compute_pinball_loss(y - level_quantiles, 0.7), rel=1e-9
    )
