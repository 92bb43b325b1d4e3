"""Linear models on sparse terms and on packed arrays, against scikit-learn and arithmetic."""

from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn import linear_model, svm

from support.linear import describe_model, get_coefficients, get_estimates, train_model, train_rows

ROW_COUNT, TAG_COUNT = 600, 240
TERMS = ["x", "color=blue", "color=red", *(f"tags=t{j}" for j in range(TAG_COUNT))]
TARGETS = ("amount", "count", "flag", "label")


class TagTable(NamedTuple):
    frame: pd.DataFrame
    matrix: np.ndarray  # the columns of TERMS; x is standardized with the weights


@pytest.fixture(scope="module")
def table(module_db) -> TagTable:
    """Creates a view (y, x, color, tags, w) for each of TARGETS."""
    rng = np.random.default_rng(0)
    has_tag = rng.random((ROW_COUNT, TAG_COUNT)) < 0.03
    w = rng.integers(1, 4, ROW_COUNT).astype(float)
    x = rng.normal(size=ROW_COUNT)
    x -= np.average(x, weights=w)
    x /= np.sqrt(np.average(x**2, weights=w))
    is_red = rng.random(ROW_COUNT) < 0.4
    matrix = np.column_stack([x, ~is_red, is_red, has_tag])
    scores = matrix @ rng.normal(size=(len(TERMS), 3))
    columns = {
        "x": x,
        "color": np.where(is_red, "red", "blue"),
        "tags": [[f"t{j}" for j in np.flatnonzero(row)] for row in has_tag],
        "w": w,
        "amount": scores[:, 0] + rng.normal(size=ROW_COUNT),
        "count": rng.poisson(np.exp(0.3 * scores[:, 0])).astype(float),
        "flag": scores[:, 1] + rng.logistic(size=ROW_COUNT) > 0,
        "label": np.array(["a", "b", "c"])[(scores + rng.gumbel(size=scores.shape)).argmax(axis=1)],
    }
    frame = module_db.load("tagged", pd.DataFrame(columns), {"tags": "text[]"})
    for target in TARGETS:
        module_db.execute(
            f"CREATE VIEW {target} AS SELECT {target} AS y, x, color, tags, w FROM tagged"
        )
    return TagTable(frame, matrix)


def train_tags(db, learner: str, target: str, **options) -> bytes:
    model = train_rows(db, learner, target, weight="w", **options)
    assert not [notice for notice in db.notices if notice.severity == "WARNING"]
    return model


def get_term_estimates(db, model: bytes) -> np.ndarray:
    """Classes by TERMS, with 0 for the terms that are not listed."""
    groups = get_coefficients(db, model).groupby("class", dropna=False)
    return np.array([group.estimate.reindex(TERMS, fill_value=0) for _, group in groups])


def create_peer(name: str, weight: float):
    """The estimator with `alpha` 0.01, or `c` 1, for rows whose weights sum to `weight`."""
    logistic = {"C": 100 / weight, "tol": 1e-5, "solver": "newton-cg"}
    return {
        "ridge": linear_model.Ridge(0.01 * weight),
        "lasso": linear_model.Lasso(0.01, tol=1e-9),
        "poisson": linear_model.PoissonRegressor(alpha=0.01, tol=1e-9, max_iter=1000),
        "logistic": linear_model.LogisticRegression(**logistic),
        "svc": svm.SVC(kernel="linear", tol=1e-6),
        "svr": svm.SVR(kernel="linear", tol=1e-6, C=0.1),
        "median": svm.SVR(kernel="linear", tol=1e-6, C=100 / weight, epsilon=0),
    }[name]


@pytest.mark.parametrize(
    ("learner", "target", "options", "peer"),
    [
        ("linear", "amount", {"alpha": 0.01}, "ridge"),
        ("linear", "amount", {"alpha": 0.01, "solver": "gd"}, "ridge"),
        ("linear", "amount", {"alpha": 0.01, "l1_ratio": 1}, "lasso"),
        ("linear", "count", {"alpha": 0.01, "loss": "poisson"}, "poisson"),
        ("linear", "amount", {"alpha": 0.01, "loss": "absolute", "tol": 1e-6}, "median"),
        ("logistic", "flag", {"alpha": 0.01}, "logistic"),
        ("logistic", "label", {"alpha": 0.01}, "logistic"),
        ("svm", "flag", {"tol": 1e-6}, "svc"),
        ("svm", "amount", {"c": 0.1, "tol": 1e-6}, "svr"),
    ],
)
def test_weighted_fit_matches_scikit_learn(module_db, table, learner, target, options, peer):
    model = train_tags(module_db, learner, target, **options)
    w = table.frame.w.to_numpy()
    expected = create_peer(peer, w.sum()).fit(table.matrix, table.frame[target], sample_weight=w)
    actual = get_term_estimates(module_db, model)
    assert_allclose(actual[:, 3:], np.atleast_2d(expected.coef_)[:, 3:], atol=1e-3)
    if peer == "lasso":
        assert ((actual[0, 3:] == 0) == (expected.coef_[3:] == 0)).all()
    assert get_coefficients(module_db, model).std_error.isna().all()


def test_multiclass_lasso_satisfies_optimality_conditions(module_db, table):
    model = train_tags(module_db, "logistic", "label", alpha=0.003, l1_ratio=1)
    coefficients = get_term_estimates(module_db, model).T
    intercepts = get_coefficients(module_db, model).estimate["(intercept)"].to_numpy()
    odds = np.exp(table.matrix @ coefficients + intercepts)
    residuals = odds / odds.sum(axis=1, keepdims=True) - pd.get_dummies(table.frame.label).values
    w = table.frame.w.to_numpy()
    gradient = table.matrix.T @ (residuals * w[:, None]) / w.sum()
    is_active = coefficients != 0
    assert_allclose(gradient[is_active], -0.003 * np.sign(coefficients[is_active]), atol=1e-4)
    assert np.abs(gradient).max() < 0.0031


def test_basis_beside_sparse_terms(module_db, table):
    model = train_tags(module_db, "linear", "amount", alpha=0, basis={"x": "poly:2"})
    matrix = np.column_stack([table.matrix, table.matrix[:, 0] ** 2])
    expected = linear_model.LinearRegression().fit(matrix, table.frame.amount, table.frame.w)
    actual = module_db.array("SELECT ml_predict(%s, t) FROM amount t ORDER BY x", model)
    assert_allclose(actual, expected.predict(matrix)[table.frame.x.argsort()], atol=1e-3)
    estimates = get_coefficients(module_db, model).estimate
    assert estimates["x^2"] == pytest.approx(expected.coef_[-1], abs=1e-3)


def test_explanation_and_importance_follow_from_coefficients(module_db, table):
    model = train_tags(module_db, "linear", "amount", alpha=0.01)
    estimates = get_term_estimates(module_db, model)[0]
    parts = {"x": slice(0, 1), "color": slice(1, 3), "tags": slice(3, None)}
    contributions = {name: table.matrix[:, part] @ estimates[part] for name, part in parts.items()}
    explanation = module_db.frame(
        "SELECT e.* FROM (SELECT * FROM amount LIMIT 1) t, ml_explain(%s, t) e", model
    ).set_index("feature")
    assert explanation.contribution["tags"] == pytest.approx(contributions["tags"][0])
    sds = {k: np.sqrt(np.cov(v, aweights=table.frame.w, ddof=0)) for k, v in contributions.items()}
    importance = dict(module_db.rows("SELECT * FROM ml_importance(%s)", model))
    assert importance == pytest.approx({k: sd / sum(sds.values()) for k, sd in sds.items()})


def test_summary_lists_largest_sparse_terms(module_db, table):
    model = train_tags(module_db, "linear", "amount", alpha=0.01)
    summary = module_db.one("SELECT ml_summary(%s)", model)
    largest = TERMS[3 + np.abs(get_term_estimates(module_db, model)[0, 3:]).argmax()]
    assert summary.count("tags=") == 40
    assert f"{largest} " in summary
    assert f"and {TAG_COUNT - 40} more" in summary


@pytest.mark.parametrize(
    ("query", "state"),
    [
        ("""ml_train_linear(t, 'y', '{"solver": "sgd"}')""", "0A000"),
        ("""ml_train_linear(t, 'y', '{"basis": {"tags": "poly:2"}}')""", "22023"),
    ],
)
def test_refusal_names_sparse_column(module_db, table, query, state):
    module_db.fails(f"SELECT {query} FROM amount t", state=state, message='"tags"')


@pytest.mark.parametrize(
    ("learner", "target", "options"),
    [
        ("linear", "amount", {}),
        ("linear", "count", {"loss": "poisson"}),
        ("linear", "amount", {"loss": "huber"}),
        ("linear", "amount", {"loss": "quantile", "quantile": 0.8}),
        ("logistic", "flag", {}),
        ("logistic", "label", {}),
    ],
)
def test_default_penalty_is_reported(module_db, table, learner, target, options):
    model = train_tags(module_db, learner, target, **options)
    description = describe_model(module_db, model)
    assert description["alpha"] == description["options"]["alpha"]
    assert 1e-5 < description["alpha"] < 0.1
    refitted = train_tags(module_db, learner, target, alpha=description["alpha"], **options)
    assert_allclose(*(get_term_estimates(module_db, m) for m in (model, refitted)), atol=1e-3)


def test_multiclass_svm_is_one_against_the_rest(module_db, table):
    model = train_tags(module_db, "svm", "label", tol=1e-6)
    for label, actual in zip("abc", get_term_estimates(module_db, model), strict=True):
        expected = create_peer("svc", 1).fit(
            table.matrix, table.frame.label == label, table.frame.w
        )
        assert_allclose(actual[3:], expected.coef_[0, 3:], atol=1e-3)


def test_wide_multiclass_fit_gets_default_penalty(db):
    """The class means are 6 SDs apart, so the Bayes error is near 2%."""
    rng = np.random.default_rng(0)
    y = np.arange(1200) % 20
    x = rng.normal(size=(1200, 60))
    x[np.arange(1200), y] += 6 / np.sqrt(2)
    db.load("t", {"y": y, "x": 100 + x * np.arange(1, 61), "is_test": np.arange(1200) >= 900})
    model = db.one("SELECT ml_train_logistic(y, x) FROM t WHERE NOT is_test")
    assert "1159 coefficients are too many for 900 rows" in db.notices[0].message
    assert get_coefficients(db, model).std_error.isna().all()
    query = "SELECT avg((ml_classify(%s, x) = y::text)::int) FROM t WHERE is_test"
    assert db.one(query, model) > 0.93


def test_spilled_sparse_fit_matches_in_memory_fit(db):
    tags = ", ".join(f"'t' || i * {j} % 97" for j in range(1, 25))
    db.execute(
        f"""CREATE TABLE t AS SELECT sin(i % 97) + sin(i) > 0 AS y, ARRAY[{tags}] AS tags
            FROM generate_series(1, 50000) i"""
    )
    fits, options = [], {"alpha": 0.01, "tol": 1e-6}
    for budget in ("1GB", "12MB"):
        with db.settings({"fitmodel.max_memory": budget}):
            db.execute("SELECT ml_fit('m', 't', 'y', 'logistic', %s, 0)", options)
            fits.append(get_estimates(db, db.one("SELECT ml_model('m')")))
    assert_allclose(*fits, atol=1e-4)


@pytest.mark.parametrize(
    ("row_count", "nonzero_percent", "class_count"), [(4500, 10, 2), (4500, 10, 3), (19000, 100, 2)]
)
def test_packed_array_matches_scikit_learn(db, row_count, nonzero_percent, class_count):
    """The store packs mostly-zero blocks as CSR, and after the first eight, floats as float32."""
    cell = "(i * i * {0} + i + {0}) % 10007 % 100 * ((i * i + i * {0}) % 9973 % 100 < {1})::int"
    cells = ", ".join(cell.format(j, nonzero_percent) for j in range(1, 36))
    db.execute(
        f"""CREATE TABLE t AS
            SELECT (x[1] / 40 + i % 7 / 6)::int % {class_count} AS y, x::real[], 1 + i % 3 AS w
            FROM generate_series(1, {row_count}::bigint) i, LATERAL (SELECT ARRAY[{cells}] x) s"""
    )
    i, j = np.ogrid[1 : row_count + 1, 1:36]
    x = (i * i * j + i + j) % 10007 % 100 * ((i * i + i * j) % 9973 % 100 < nonzero_percent)
    y, w = (x[:, 0] // 40 + i[:, 0] % 7 // 6) % class_count, 1 + i[:, 0] % 3
    sd = np.sqrt(np.cov(x.T, aweights=w, ddof=0).diagonal())
    scaled = (x - np.average(x, axis=0, weights=w)) / sd
    peer = create_peer("logistic", w.sum()).set_params(tol=1e-9)
    expected = peer.fit(scaled, y, sample_weight=w).coef_
    actual = get_estimates(db, train_model(db, "logistic", alpha=0.01)).reshape(len(expected), -1)
    assert_allclose(actual[:, 1:] * sd, expected, atol=1e-5)
