"""Principal components and the `pca` option, against scikit-learn and known answers."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.decomposition import PCA
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.linear_model import LinearRegression
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler


def make_correlated_matrix(row_count, column_count, seed=0):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(row_count, column_count)) @ rng.normal(size=(column_count, column_count))
    return x * rng.uniform(0.5, 3, column_count) + rng.normal(size=column_count) * 10


def train_pca(db, **options):
    return db.one("SELECT ml_train_pca(t, %s) FROM t", options)


def get_loadings(db, model):
    rows = db.frame("SELECT * FROM ml_components(%s)", model)
    return rows.loading.to_numpy().reshape(rows.component.max(), -1)


def get_variance_ratios(db, model):
    return db.one("SELECT ml_describe(%s)", model)["explained_variance_ratio"]


def compute_signs(components):
    largest = np.abs(components).argmax(axis=1)
    return np.sign(components[np.arange(len(components)), largest])


@pytest.mark.parametrize("standardize", [True, False])
@pytest.mark.parametrize("whiten", [True, False])
@pytest.mark.parametrize(
    ("row_count", "column_count", "component_count"), [(500, 7, 7), (300, 40, 5), (12, 150, 6)]
)
def test_pca_matches_scikit_learn(
    db, row_count, column_count, component_count, whiten, standardize
):
    x = make_correlated_matrix(row_count, column_count)
    db.load_xy("t", x)
    model = train_pca(db, n_components=component_count, whiten=whiten, standardize=standardize)
    scaler = StandardScaler(with_std=standardize).fit(x)
    reference = PCA(component_count, whiten=whiten, svd_solver="full").fit(scaler.transform(x))
    sign = compute_signs(reference.components_)
    z = reference.transform(scaler.transform(x))

    assert_allclose(get_loadings(db, model), reference.components_ * sign[:, None], atol=1e-9)
    assert_allclose(get_variance_ratios(db, model), reference.explained_variance_ratio_)
    variance_query = (
        "SELECT max(variance) FROM ml_components(%s) GROUP BY component ORDER BY component"
    )
    assert_allclose(db.array(variance_query, model), reference.explained_variance_)
    assert_allclose(db.array("SELECT ml_transform(%s, t) FROM t", model), z * sign, atol=1e-8)
    assert_allclose(
        db.array("SELECT ml_inverse_transform(%s, ml_transform(%s, t)) FROM t", model, model),
        scaler.inverse_transform(reference.inverse_transform(z)),
        atol=1e-8,
    )


def test_wide_matrix_matches_scikit_learn(db):
    x = np.random.default_rng(0).normal(size=(12, 20_000))
    x[11] = x[10]
    db.execute("CREATE TABLE t (x float8[])")
    for row in x:
        db.execute("INSERT INTO t VALUES (%s)", row)
    model = db.one("SELECT ml_train_pca(x, '{\"standardize\": false}') FROM t")
    reference = PCA(svd_solver="full").fit(x)
    assert_allclose(get_variance_ratios(db, model), reference.explained_variance_ratio_, atol=1e-14)
    z = db.array("SELECT ml_transform(%s, x) FROM t", model)
    assert_allclose(np.abs(z), np.abs(reference.transform(x)), atol=1e-8)


@pytest.mark.parametrize("row_count", [30, 100, 300])
def test_merged_states_of_wide_rows_match_a_single_fit(db, row_count):
    """By `row_count`, three states buffer rows until the fit, until the merge, or not at all."""
    part = np.arange(row_count) % 3
    levels = np.array(list("dcbaef"))[part + np.arange(row_count) // 3 % 4]
    db.load_xy("t", make_correlated_matrix(row_count, 70), level=levels, part=part, w=1.0 + part)
    options = {"exclude": "part", "weight": "w"}
    merged = db.one(
        "SELECT ml_finish(ml_merge(state))"
        " FROM (SELECT ml_partial_pca(t, %s) AS state FROM t GROUP BY part) parts",
        options,
    )
    vectors = get_loadings(db, merged)
    assert_allclose(vectors @ vectors.T, np.eye(len(vectors)), atol=1e-10)
    assert_allclose(vectors[:20], get_loadings(db, train_pca(db, **options))[:20], atol=1e-9)


def test_iris_variance_ratios(db):
    db.load_real("iris")
    options = {"exclude": ["id", "species"], "standardize": False}
    model = db.one("SELECT ml_train_pca(i, %s) FROM iris i", options)
    assert_allclose(get_variance_ratios(db, model)[:3], [0.924619, 0.053066, 0.017103], atol=5e-7)


def test_largest_loading_is_positive(db):
    db.load("t", {"a": [-2.0, -1, 1, 2], "b": [-4.0, -2, 2, 4]})
    model = train_pca(db, standardize=False)
    assert_allclose(get_loadings(db, model)[0], [0.447214, 0.894427], atol=5e-7)
    assert get_variance_ratios(db, model) == [pytest.approx(1), 0]


def test_first_of_tied_loadings_is_positive(db):
    for seed in range(8):
        db.execute("DROP TABLE IF EXISTS t")
        db.load_xy("t", make_correlated_matrix(30, 2, seed))
        assert_allclose(get_loadings(db, train_pca(db))[:, 0], np.sqrt(0.5))


@pytest.mark.parametrize("fraction", [0.3, 0.8, 0.99])
def test_fractional_n_components_selects_by_explained_variance(db, fraction):
    x = make_correlated_matrix(200, 12)
    db.load_xy("t", x)
    model = train_pca(db, n_components=fraction, standardize=False)
    assert len(get_variance_ratios(db, model)) == PCA(fraction).fit(x).n_components_


def test_categories_nulls_and_weights_match_expanded_rows(db):
    rng = np.random.default_rng(1)
    frame = pd.DataFrame(make_correlated_matrix(300, 2), columns=["a", "b"])
    frame.loc[::7, "a"] = np.nan
    frame["c"] = rng.choice(np.array(["p", "q", "r", None]), 300, p=[0.5, 0.25, 0.15, 0.1])
    frame["w"] = rng.integers(0, 4, 300)
    db.load("t", frame)
    model = train_pca(db, weight="w", n_components=4)

    repeated = frame.loc[frame.index.repeat(frame.w)]
    numbers = repeated[["a", "b"]].fillna(repeated.a.mean())
    indicators = pd.get_dummies(repeated.c, dummy_na=True).to_numpy(float)
    reference = PCA(4).fit(np.hstack([StandardScaler().fit_transform(numbers), indicators]))
    assert_allclose(
        get_loadings(db, model),
        reference.components_ * compute_signs(reference.components_)[:, None],
        atol=1e-9,
    )
    terms = db.column("SELECT term FROM ml_components(%s) WHERE component = 1", model)
    assert terms == ["a", "b", "c=p", "c=q", "c=r", "c is null"]
    neutral_row = {"a": None, "b": None, "c": "unseen"}
    assert_allclose(db.one("SELECT ml_transform(%s, %s)", model, neutral_row), 0, atol=1e-14)
    assert_allclose(
        db.one("SELECT ml_inverse_transform(%s, ARRAY[0, 0, 0, NULL])", model),
        [*numbers.mean(), *indicators.mean(axis=0)],
    )


def test_exported_sql_matches_ml_transform(db):
    x = make_correlated_matrix(60, 3)
    x[::7, 0] = np.nan
    db.load_xy("t", x, level=np.array(["O'Hare", "b", None])[np.arange(60) % 3])
    model = train_pca(db, n_components=3, whiten=True)
    db.execute("UPDATE t SET level = 'unseen' WHERE x2 > (SELECT avg(x2) FROM t)")
    expression = db.one("SELECT ml_export(%s, 'sql')", model)
    assert_allclose(
        db.array(f"SELECT {expression} FROM t"),
        db.array("SELECT ml_transform(%s, t) FROM t", model),
    )


def test_whitening_leaves_components_without_variance_at_zero(db):
    x = make_correlated_matrix(100, 3)
    db.load_xy("t", np.column_stack([x, x[:, 0] / 3 - x[:, 1], np.full(100, 0.1)]))
    z = db.array("SELECT ml_transform(%s, t) FROM t", train_pca(db, whiten=True))
    assert_allclose(z.std(axis=0, ddof=1), [1, 1, 1, 0, 0])


def test_components_are_accurate_across_column_scales(db):
    x = make_correlated_matrix(400, 5) * [1e-3, 1, 1e9, 1, 1e3] + [0, 0, 1.7e9, 0, 0]
    db.load_xy("t", x)
    order = np.argsort(-x.std(axis=0))
    singular_values = np.linalg.svd((x - x.mean(axis=0))[:, order], compute_uv=False)
    model = train_pca(db, standardize=False)
    assert_allclose(
        get_variance_ratios(db, model), singular_values**2 / (singular_values**2).sum(), rtol=1e-6
    )


def test_one_row_and_constant_columns(db):
    db.load("t", {"a": [3.0], "b": [4.0]})
    model = train_pca(db, whiten=True)
    assert get_variance_ratios(db, model) == [0]
    assert db.one("SELECT ml_transform(%s, t) FROM t", model) == [0]


def test_invalid_arguments_are_rejected(db):
    db.load_xy("t", make_correlated_matrix(20, 3))
    query = "SELECT ml_train_pca(t, %s) FROM t"
    db.fails(query, {"n_components": 4}, state="22000", message="only 3 terms", hint="at most 3")
    db.fails(query, {"n_components": 2.5}, state="22023", message="n_components")
    model = train_pca(db, n_components=2)
    inverse_query = "SELECT ml_inverse_transform(%s, %s::float8[])"
    db.fails(inverse_query, model, "{1,2,3}", state="22023", message="2 components")
    db.fails(inverse_query, model, "{1,Infinity}", state="22000", message="component 2")
    bayes_model = db.one(
        "SELECT ml_train_bayes(x1 > 0, ARRAY[x2], '{\"classes\": [true, false]}') FROM t"
    )
    db.fails("SELECT ml_components(%s)", bayes_model, state="0A000", hint="ml_train_pca")
    db.fails(
        "SELECT ml_train_pca(ARRAY[x1 * 1e200], '{\"standardize\": false}') FROM t",
        state="22000",
        message="too large",
    )
    db.fails(
        "SELECT ml_train_bayes(x1, array_fill(x1, ARRAY[10001]), %s) FROM (SELECT 1 AS x1) t",
        {"covariance": "shared", "classes": [0, 1]},
        state="54000",
        message="10000",
    )


@pytest.mark.parametrize(
    ("learner", "reference"), [("linear", LinearRegression()), ("knn", KNeighborsRegressor())]
)
def test_pca_option_matches_a_scikit_learn_pipeline(db, learner, reference):
    x = make_correlated_matrix(300, 8)
    y = x[:, 0] - x[:, 3] + np.random.default_rng(2).normal(size=300)
    db.load_xy("t", x, y)
    model = db.one(f"SELECT ml_train_{learner}(t, 'y', '{{\"pca\": 3}}') FROM t")
    pipeline = make_pipeline(StandardScaler(), PCA(3), reference).fit(x, y)
    assert_allclose(db.array("SELECT ml_predict(%s, t) FROM t", model), pipeline.predict(x))
    assert_allclose(get_variance_ratios(db, model), pipeline[1].explained_variance_ratio_)
    z = db.array("SELECT ml_transform(%s, t) FROM t", model)
    assert_allclose(np.abs(z), np.abs(pipeline[:2].transform(x)), atol=1e-9)


def test_pca_option_applies_class_weights(db):
    x = make_correlated_matrix(300, 6)
    y = np.where(x[:, 0] + x[:, 1] > np.quantile(x[:, 0] + x[:, 1], 0.7), "high", "low")
    db.load_xy("t", x, y)
    options = {"pca": 2, "covariance": "shared", "class_weight": {"high": 2}}
    model = db.one("SELECT ml_train_bayes(t, 'y', %s) FROM t", options)
    rows = np.repeat(np.arange(300), 1 + (y == "high"))
    reference = make_pipeline(StandardScaler(), PCA(2), LinearDiscriminantAnalysis(solver="lsqr"))
    expected = reference.fit(x[rows], y[rows]).predict_proba(x)
    assert_allclose(db.array("SELECT ml_proba(%s, t) FROM t", model), expected)


def test_pca_option_drops_zero_variance_components(db):
    x = make_correlated_matrix(50, 2)
    db.load_xy("t", np.column_stack([x, x.sum(axis=1)]), x[:, 0])
    model = db.one("SELECT ml_train_linear(t, 'y', '{\"pca\": 3}') FROM t")
    terms = db.column("SELECT term FROM ml_coefficients(%s)", model)
    assert terms == ["(intercept)", "pc1", "pc2"]


def test_forest_on_components_is_independent_of_row_order(db):
    x = make_correlated_matrix(700, 6)
    db.load_xy("t", x, x[:, 0] * x[:, 1])
    query = "SELECT ml_train_forest(t, 'y', %s ORDER BY {}) FROM t"
    options = {"pca": 3, "n_estimators": 5}
    first, second = (db.one(query.format(order), options) for order in ("x1", "x2 DESC"))
    assert db.one("SELECT bool_and(ml_predict(%s, t) = ml_predict(%s, t)) FROM t", first, second)


@pytest.mark.parametrize("component_count", [1, 3, 4])
def test_tied_components_are_independent_of_row_order(db, component_count):
    db.execute(
        "CREATE TABLE t AS SELECT a * 0.1 AS a, b * 0.7 AS b, level FROM generate_series(1, 5) a,"
        " generate_series(1, 7) b, unnest(ARRAY['p', 'q', 'r']) level"
    )
    expected = np.zeros((4, 5))
    expected[:2, :2] = np.eye(2)
    expected[2:, 2:] = [np.array([2, -1, -1]) / np.sqrt(6), np.array([0, 1, -1]) / np.sqrt(2)]
    for salt in "wxyz":
        model = db.one(
            "SELECT ml_train_pca(s, %s) FROM (SELECT * FROM t ORDER BY md5(t::text || %s)) s",
            {"n_components": component_count},
            salt,
        )
        assert_allclose(get_loadings(db, model), expected[:component_count], atol=1e-9)


def test_component_overflow_is_an_error(db):
    model = db.one(
        "SELECT ml_train_pca(ARRAY[i / 99.0, i / 2 / 99.0]) FROM generate_series(1, 9) i"
    )
    query = "SELECT ml_transform(%s, ARRAY[1.7e308, 1.7e308]::float8[])"
    db.fails(query, model, state="22000", message="overflow")
