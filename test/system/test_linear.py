"""Least squares and its penalties, against statsmodels, scikit-learn and published results."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from sklearn.linear_model import ElasticNet, Ridge

from support.database import read_real_table
from support.linear import (
    compute_decisions,
    describe_model,
    get_coefficients,
    get_estimates,
    make_problem,
    train_model,
    train_rows,
)


def load_mixed_table(db, row_count=200):
    rng = np.random.default_rng(1)
    frame = pd.DataFrame(
        {
            "a": rng.normal(50, 10, row_count),
            "c": rng.choice(["p", "q", "r"], row_count),
            "b": rng.normal(size=row_count),
        }
    )
    frame["y"] = 0.1 * frame.a + (frame.c == "q") - frame.b + rng.normal(size=row_count)
    return db.load("mixed", frame)


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("fit_intercept", [True, False])
def test_statistics_match_statsmodels(db, weighted, fit_intercept):
    problem = make_problem(weighted=weighted)
    y = 3 + problem.signal + problem.rng.normal(size=300)
    problem.load(db, y)
    model = train_model(db, "linear", fit_intercept=fit_intercept)
    x = problem.design_matrix if fit_intercept else problem.x
    reference = sm.WLS(y, x, weights=problem.w).fit()
    expected = np.column_stack(
        [
            reference.params,
            reference.bse,
            reference.tvalues,
            reference.pvalues,
            reference.conf_int(),
        ]
    )
    assert_allclose(get_coefficients(db, model).iloc[:, 1:], expected, rtol=1e-7)
    description = describe_model(db, model)
    names = ["r2", "adjusted_r2", "residual_sd", "f_statistic", "f_p_value", "aic", "rank"]
    # R counts the variance as a parameter in AIC, and statsmodels does not.
    values = [
        reference.rsquared,
        reference.rsquared_adj,
        reference.scale**0.5,
        reference.fvalue,
        reference.f_pvalue,
    ]
    assert_allclose(
        [description[name] for name in names], [*values, reference.aic + 2, x.shape[1]], rtol=1e-8
    )
    for level in (0.95, 0.5):
        bounds = db.rows("SELECT (ml_interval(%s, x, %s)).* FROM t LIMIT 5", model, level)
        interval = reference.get_prediction(x[:5], weights=1.0).conf_int(obs=True, alpha=1 - level)
        assert_allclose(bounds, interval, rtol=1e-9)


def test_categories_and_nulls_are_coded_as_in_r(db):
    frame = load_mixed_table(db)
    db.execute("UPDATE mixed SET b = NULL WHERE a > 60")
    frame["b_is_null"] = 1.0 * (frame.a > 60)
    frame["b"] = frame.b.mask(frame.a > 60, frame.b[frame.a <= 60].mean())
    model = train_rows(db, "linear", "mixed")
    table = get_coefficients(db, model)
    assert list(table.index) == ["(intercept)", "a", "c=q", "c=r", "b", "b is null"]
    reference = smf.ols("y ~ a + c + b + b_is_null", frame).fit()
    order = ["Intercept", "a", "c[T.q]", "c[T.r]", "b", "b_is_null"]
    assert_allclose(table.estimate, reference.params[order], rtol=1e-9)
    assert_allclose(table.std_error, reference.bse[order], rtol=1e-9)
    row = {"a": 70, "c": "r", "b": None}
    interval = reference.get_prediction(pd.DataFrame([row | {"b": frame.b.mean(), "b_is_null": 1}]))
    assert_allclose(
        db.row("SELECT * FROM ml_interval(%s, %s)", model, row), interval.conf_int(obs=True)[0]
    )
    levels = db.array(
        "SELECT ml_predict(%s, jsonb_set(%s, '{c}', to_jsonb(c))) FROM mixed", model, row
    )
    unseen = db.one("SELECT ml_predict(%s, %s)", model, row | {"c": "new"})
    assert unseen == pytest.approx(levels.mean())


def test_first_categorical_column_keeps_all_levels_without_intercept(db):
    frame = load_mixed_table(db)
    table = get_coefficients(db, train_rows(db, "linear", "mixed", fit_intercept=False))
    reference = smf.ols("y ~ 0 + c + a + b", frame).fit()
    assert_allclose(table.estimate[["c=p", "c=q", "c=r", "a", "b"]], reference.params)


@pytest.mark.parametrize(
    ("name", "degree", "digits"),
    [
        ("norris", 1, 11),
        ("longley", 0, 9.9),
        ("filip", 10, 7.5),
        ("wampler1", 5, 8.6),
        ("noint1", 1, 13),
    ],
)
@pytest.mark.parametrize("use_basis", [False, True])
def test_coefficients_match_nist_certified_values(db, name, degree, digits, use_basis):
    db.load_real(f"nist_{name}")
    source, options = f"nist_{name}", {"fit_intercept": name != "noint1"}
    if degree and use_basis:
        options["basis"] = {"x": f"poly:{degree}"}
    elif degree:
        powers = ", ".join(f"x::float8 ^ {k} AS x{k}" for k in range(1, degree + 1))
        source = f"(SELECT y, {powers} FROM {source})"
    table = get_coefficients(db, train_rows(db, "linear", source, **options))
    certified = read_real_table("nist_certified").query("dataset == @name")
    certified = certified[certified.term.str.fullmatch(r"b\d+")]
    assert_allclose(table.estimate, certified.estimate, rtol=10**-digits)
    assert_allclose(table.std_error, certified.std_error, rtol=1e-7, atol=1e-8)


def test_prostate_matches_published_results(db):
    frame = read_real_table("prostate").drop(columns="id")
    features = frame.columns[:8]
    frame[features] = (frame[features] - frame[features].mean()) / frame[features].std()
    db.load("prostate", frame)
    model = train_rows(
        db, "linear", "(SELECT * FROM prostate WHERE train)", "lpsa", exclude=["train"]
    )
    table = get_coefficients(db, model)
    published = [2.465, 0.680, 0.263, -0.141, 0.210, 0.305, -0.288, -0.021, 0.267]
    assert_allclose(table.estimate, published, atol=5e-4)
    assert table.statistic["lcavol"] == pytest.approx(5.37, abs=5e-3)
    error = db.one("SELECT ml_mse(lpsa, ml_predict(%s, p)) FROM prostate p WHERE NOT train", model)
    assert error == pytest.approx(0.521, abs=5e-4)


@pytest.mark.parametrize("parallel", [False, True])
def test_fit_is_accurate_with_large_offsets(db, parallel):
    db.load("points", {"x": 1700000000 + np.arange(10), "y": 2.0 * np.arange(10) + 1})
    costs = ["parallel_setup_cost", "parallel_tuple_cost", "min_parallel_table_scan_size"]
    with db.settings(dict.fromkeys(costs, 0) if parallel else {}):
        model = train_rows(db, "linear", "points")
    assert get_estimates(db, model)[1] == pytest.approx(2, rel=1e-14)
    assert db.one("SELECT ml_predict(%s, ARRAY[1700000010])", model) == pytest.approx(21, rel=1e-14)


@pytest.mark.parametrize("options", [{}, {"loss": "absolute"}, {"loss": "huber"}, {"solver": "gd"}])
def test_tiny_scales_are_fitted_and_collinear_columns_aliased(db, options):
    i = np.arange(1.0, 11)
    db.load("points", {"x": i * 1e-12, "constant": np.full(10, 0.1), "copy": i + 2, "y": 3 * i + 1})
    model = train_rows(db, "linear", "points", **options)
    assert_allclose(get_estimates(db, model), [1, 3e12, np.nan, np.nan], rtol=1e-6)
    assert_allclose(db.array("SELECT ml_predict(%s, p) FROM points p", model), 3 * i + 1, rtol=1e-6)
    assert "Aliased" in db.one("SELECT ml_summary(%s)", model)


def test_weights_are_applied_and_null_targets_skipped(db):
    db.load("a", {"x": [0, 1, 2, 3], "y": [1.0, 2, 5, 100], "w": [1, 3, 1, 0]})
    assert_allclose(get_estimates(db, train_rows(db, "linear", "a", weight="w")), [0.4, 2])
    db.load("b", {"x": [1, 2, 3, None, 4], "y": [3, 5, 7, 9, None]})
    model = train_rows(db, "linear", "b")
    assert get_estimates(db, model)[1] == pytest.approx(2)
    assert (describe_model(db, model)["rows"], describe_model(db, model)["rows_skipped"]) == (4, 1)


def test_statistics_are_null_without_residual_degrees_of_freedom(db):
    db.load("points", {"x": [1, 2], "y": [3.5, 5.5]})
    model = train_rows(db, "linear", "points")
    assert_allclose(get_estimates(db, model), [1.5, 2])
    assert get_coefficients(db, model).iloc[:, 2:].isna().all(axis=None)
    assert db.row("SELECT * FROM ml_interval(%s, ARRAY[1])", model) == (None, None)


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("l1_ratio", [0, 0.5, 1])
@pytest.mark.parametrize("form", ["scaled", "unscaled", "no intercept"])
def test_penalized_fit_matches_sklearn(db, weighted, l1_ratio, form):
    problem = make_problem(columns=8, weighted=weighted)
    problem.x[:] -= 0.99 * problem.x.mean(axis=0)  # for convergence without an intercept
    y = 5 + 2 * problem.signal + problem.rng.normal(size=300)
    problem.load(db, y)
    fit_intercept, sd = form != "no intercept", 1 if form == "unscaled" else problem.sd
    model = train_model(
        db,
        "linear",
        alpha=0.2,
        l1_ratio=l1_ratio,
        standardize=form != "unscaled",
        fit_intercept=fit_intercept,
    )
    reference = (
        ElasticNet(0.2, l1_ratio=l1_ratio, fit_intercept=fit_intercept, tol=1e-12, max_iter=10**5)
        if l1_ratio
        else Ridge(0.2 * problem.w.sum(), fit_intercept=fit_intercept)
    ).fit(problem.x / sd, y, sample_weight=problem.w)
    table = get_coefficients(db, model)
    assert_allclose(table.estimate.iloc[-8:] * sd, reference.coef_, atol=1e-7)
    assert_allclose(compute_decisions(db, model), reference.predict(problem.x / sd), atol=1e-6)
    assert list(table.estimate.iloc[-8:] == 0) == list(reference.coef_ == 0)
    assert table.std_error.isna().all()


def test_penalized_fit_has_no_reference_level(db):
    frame = load_mixed_table(db)
    x = np.column_stack(
        [frame.a / frame.a.std(ddof=0), pd.get_dummies(frame.c), frame.b / frame.b.std(ddof=0)]
    )
    table = get_coefficients(db, train_rows(db, "linear", "mixed", alpha=0.1))
    assert_allclose(table.estimate[["c=p", "c=q", "c=r"]], Ridge(20).fit(x, frame.y).coef_[1:4])


@pytest.mark.parametrize("column_count", [250, 3100])
@pytest.mark.parametrize("l1_ratio", [0, 0.9])
def test_more_columns_than_rows_matches_sklearn(db, column_count, l1_ratio):
    problem = make_problem(rows=40, columns=column_count)
    y = problem.signal + 0.1 * problem.rng.normal(size=40)
    problem.load(db, y)
    model = train_model(db, "linear", alpha=0.1, l1_ratio=l1_ratio)
    reference = (
        ElasticNet(0.1, l1_ratio=l1_ratio, tol=1e-12, max_iter=10**5) if l1_ratio else Ridge(4)
    )
    assert_allclose(
        get_estimates(db, model)[1:] * problem.sd, reference.fit(problem.scaled, y).coef_, atol=1e-6
    )


def test_groups_equal_separate_fits(db):
    load_mixed_table(db)
    fit = """ml_train_linear(m, 'y', '{"alpha": 0.1, "l1_ratio": 0.5, "exclude": ["c"]}')"""
    for level, model in db.rows(f"SELECT c, {fit} FROM mixed m GROUP BY c"):
        single_group_model = db.one(f"SELECT {fit} FROM mixed m WHERE c = %s", level)
        assert_allclose(get_estimates(db, model), get_estimates(db, single_group_model), rtol=1e-12)


def test_window_fit_matches_polyfit(db):
    y = np.random.default_rng(0).normal(size=30).cumsum()
    db.load("series", {"i": np.arange(30), "y": y})
    slopes = db.array(
        """SELECT (SELECT estimate FROM ml_coefficients(m) WHERE term = 'x1')
           FROM (SELECT i, ml_train_linear(y, ARRAY[i]) OVER (ORDER BY i ROWS 9 PRECEDING) AS m
                 FROM series) s WHERE i >= 9 ORDER BY i"""
    )
    assert_allclose(slopes, [np.polyfit(np.arange(10), y[i : i + 10], 1)[0] for i in range(21)])


def test_importance_matches_standard_deviation_of_contributions(db):
    load_mixed_table(db)
    db.execute("UPDATE mixed SET b = NULL, c = NULL WHERE a > 62")
    for options in ({}, {"basis": {"b": "spline:3"}}, {"fit_intercept": False}):
        model = train_rows(db, "linear", "mixed", **options)
        contribution_stats = db.frame(
            """SELECT feature, avg(contribution), stddev_pop(contribution) AS sd
               FROM mixed m, ml_explain(%s, m) WHERE feature <> '(baseline)' GROUP BY 1""",
            model,
        ).set_index("feature")
        importance = db.frame("SELECT * FROM ml_importance(%s)", model).set_index("feature")
        assert_allclose(contribution_stats.avg, 0, atol=1e-12)
        assert_allclose(
            importance.importance[contribution_stats.index],
            contribution_stats.sd / contribution_stats.sd.sum(),
        )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"quantile": 0.9}, '"quantile" does not apply'),
        ({"learning_rate": 0.1}, '"learning_rate" does not apply'),
        ({"solver": "sgd", "batch_size": 8}, '"batch_size" does not apply'),
        ({"l1_ratio": 1}, 'without "alpha"'),
        ({"basis": {"a": "poly:0"}}, 'invalid curve for "a"'),
        ({"basis": {"a": 3}}, 'invalid curve for "a"'),
        ({"basis": {"c": "poly:2"}}, '"c" is categorical'),
    ],
)
def test_incompatible_options_are_rejected(db, options, message):
    load_mixed_table(db, 10)
    db.fails(
        "SELECT ml_train_linear(m, 'y', %s) FROM mixed m", options, state="22023", message=message
    )


def test_invalid_inspection_and_scoring_calls_are_rejected(db):
    load_mixed_table(db, 30)
    ridge, unpenalized = (train_rows(db, "linear", "mixed", alpha=alpha) for alpha in (1, 0))
    db.fails("SELECT ml_interval(%s, m) FROM mixed m", ridge, state="0A000", message="penalty")
    db.fails(
        "SELECT ml_interval(%s, m, 95) FROM mixed m", unpenalized, state="22023", message="level"
    )
    db.fails("SELECT ml_coefficients(%s)", train_rows(db, "tree", "mixed"), state="0A000")
    large_slope_model = db.one(
        "SELECT ml_train_linear(i * 1e10::float8, ARRAY[i]) FROM generate_series(1, 3) i"
    )
    db.fails(
        "SELECT ml_predict(%s, ARRAY[1e308])", large_slope_model, state="22000", message="overflows"
    )
