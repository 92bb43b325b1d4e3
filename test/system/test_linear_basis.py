"""Polynomial and spline terms."""

import numpy as np
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy.interpolate import CubicSpline
from sklearn.linear_model import Ridge

from support.linear import get_coefficients, train_rows


def load_nonlinear_table(db, row_count=200):
    rng = np.random.default_rng(0)
    x = rng.gamma(3, 10, row_count)
    return db.load(
        "t",
        {
            "x": x,
            "y": np.sin(x / 15) + rng.normal(0, 0.2, row_count),
            "w": rng.integers(1, 4, row_count),
        },
    )


def predict_at(db, model, x):
    return db.array("SELECT ml_predict(%s, ARRAY[x]) FROM unnest(%s::float8[]) x", model, x)


def test_polynomial_coefficients_refer_to_raw_powers(db):
    frame = load_nonlinear_table(db)
    model = train_rows(db, "linear", "t", features=["x"], basis={"x": "poly:3"})
    powers = np.vander(frame.x, 4, increasing=True)
    reference = sm.OLS(frame.y, powers).fit(method="qr")
    table = get_coefficients(db, model)
    assert list(table.index) == ["(intercept)", "x", "x^2", "x^3"]
    assert_allclose(
        table[["estimate", "std_error"]],
        np.column_stack([reference.params, reference.bse]),
        rtol=1e-7,
    )
    assert_allclose(
        db.rows("SELECT (ml_interval(%s, t)).* FROM t", model),
        reference.get_prediction().conf_int(obs=True),
    )
    ridge = train_rows(db, "linear", "t", features=["x"], basis={"x": "poly:3"}, alpha=0.01)
    scaled = powers[:, 1:] / powers[:, 1:].std(axis=0)
    assert_allclose(
        predict_at(db, ridge, frame.x.to_numpy()), Ridge(2).fit(scaled, frame.y).predict(scaled)
    )


def test_polynomial_is_accurate_with_a_large_offset(db):
    i = np.arange(40.0)
    db.load("t", {"x": 1.7e9 + i, "y": (i - 10) ** 3})
    model = train_rows(db, "linear", "t", basis={"x": "poly:3"})
    assert predict_at(db, model, [1.7e9 + 50])[0] == pytest.approx(40**3, rel=1e-12)


@pytest.mark.parametrize("weighted", [False, True])
def test_splines_are_natural_with_knots_at_quantiles(db, weighted):
    frame = load_nonlinear_table(db)
    options = {"weight": "w"} if weighted else {"exclude": ["w"]}
    model = train_rows(db, "linear", "t", basis={"x": "spline:5"}, **options)
    rows = frame.loc[frame.index.repeat(frame.w)] if weighted else frame
    knots = np.quantile(rows.x, np.linspace(0, 1, 6))
    knot_values = np.linalg.lstsq(
        CubicSpline(knots, np.eye(6), bc_type="natural")(rows.x), rows.y, rcond=None
    )[0]
    table = get_coefficients(db, model)
    assert list(table.index[1:]) == [f"x at {knot:g}" for knot in knots[1:]]
    assert_allclose(table.estimate, [knot_values[0], *(knot_values[1:] - knot_values[0])])
    spline = CubicSpline(knots, knot_values, bc_type="natural")
    grid = np.linspace(knots[0] - 30, knots[-1] + 30, 50)
    clipped = np.clip(grid, knots[0], knots[-1])
    assert_allclose(
        predict_at(db, model, grid), spline(clipped) + spline(clipped, 1) * (grid - clipped)
    )


def test_spline_terms_with_ties_constants_and_nulls(db):
    x = np.array([0.0] * 80 + [*range(1, 21)] + [np.nan] * 5)
    db.load(
        "t",
        {
            "x": x,
            "flag": np.arange(105) % 2,
            "constant": np.ones(105),
            "y": np.nan_to_num(x, nan=-7),
        },
    )
    model = train_rows(
        db, "linear", "t", basis=dict.fromkeys(["x", "flag", "constant"], "spline:2")
    )
    assert list(get_coefficients(db, model).index[1:]) == [
        "x at 10",
        "x at 20",
        "x is null",
        "flag at 1",
        "constant",
    ]
    assert db.one("SELECT max(abs(y - ml_predict(%s, t))) FROM t", model) < 1e-10


@pytest.mark.parametrize("learner", ["linear", "logistic"])
@pytest.mark.parametrize("basis", ["poly:4", "spline:4"])
def test_exported_sql_matches_ml_predict(db, learner, basis):
    load_nonlinear_table(db)
    db.execute("UPDATE t SET x = nullif(x * (w % 3), 0), y = (y > 0.5)::int")
    model = train_rows(db, learner, "t", features=["x"], basis={"x": basis})
    expression = db.one("SELECT ml_export(%s, 'sql')", model)
    source = "(SELECT x FROM t UNION ALL VALUES (-5), (300)) r"
    assert_allclose(
        db.array(f"SELECT {expression} FROM {source}"),
        db.array(f"SELECT ml_predict(%s, r) FROM {source}", model),
        atol=1e-9,
    )
