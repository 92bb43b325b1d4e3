"""Trees on mostly-zero features, the densify stage, and PCA after other stages."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.decomposition import PCA
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

SPARSE_WIDTH = 80
PADDING_WIDTH = 50  # enough constant non-zero columns for the table not to be mostly zero
OPTIONS = {"min_samples_leaf": 3}


def make_sparse_rows(row_count, class_count=0, seed=0):
    """Few distinct values per column, so that the dense and the sparse bins are both exact."""
    rng = np.random.default_rng(seed)
    densities = np.r_[1, 0.6, 0.3, 0.2, np.geomspace(0.11, 0.002, SPARSE_WIDTH - 4)]
    values = rng.choice([-2, -1, 1, 3], size=(row_count, SPARSE_WIDTH))
    values[:, ::3] = np.abs(values[:, ::3])
    x = np.where(rng.random(values.shape) < densities, values, 0).astype(float)
    y = x @ rng.normal(size=SPARSE_WIDTH) + rng.normal(size=row_count)
    if class_count:
        y = np.searchsorted(np.quantile(y, np.arange(1, class_count) / class_count), y)
    return x, y, rng.uniform(0.5, 2, row_count)


def load_rows(db, table, x, y, w):
    """(id, y, w, kind, x, padding): `x` and `padding` are arrays, and `kind` is a category."""
    db.execute(
        f"CREATE TABLE {table} (id int, y float8, w float8, kind text, x real[], padding real[])"
    )
    padding = "{" + ",".join("1" * PADDING_WIDTH) + "}"
    with db.connection.cursor().copy(f"COPY {table} FROM STDIN") as copy:
        for i, row in enumerate(x):
            elements = "{" + str(row.tolist())[1:-1].replace("nan", "NULL") + "}"
            kind = "abc"[int(y[i] + i % 2) % 3]
            copy.write_row((i, float(y[i]), w[i], kind, elements, padding))


def predict_training_rows(db, algorithm, options, features, source="t"):
    options = options | {"weight": "w", "features": features}
    model = db.one(f"SELECT ml_train_{algorithm}(t, 'y', %s) FROM {source} t", options)
    function = "ml_proba" if options.get("task") == "classification" else "ml_predict"
    return db.array(f"SELECT {function}(%s, t) FROM t ORDER BY id", model)


@pytest.mark.parametrize("class_count", [0, 2, 5])
def test_sparse_tree_matches_scikit_learn(db, class_count):
    x, y, w = make_sparse_rows(600, class_count)
    load_rows(db, "t", x, y, w)
    options = {"min_samples_leaf": 8, "max_depth": 4}
    task = "classification" if class_count else "regression"
    actual = predict_training_rows(db, "tree", options | {"task": task}, ["x"])
    learner = DecisionTreeClassifier if class_count else DecisionTreeRegressor
    reference = learner(random_state=0, **options).fit(x, y, w)
    expected = reference.predict_proba(x) if class_count else reference.predict(x)
    assert_allclose(actual, expected, atol=1e-6)


@pytest.mark.parametrize(
    ("algorithm", "class_count", "options"),
    [
        ("tree", 0, {"min_samples_leaf": 1}),
        ("tree", 4, {"criterion": "entropy"}),
        ("boosting", 0, {"n_estimators": 10, "monotone": {"x[4]": 1, "x[6]": -1}}),
        ("boosting", 2, {"n_estimators": 10}),
        ("boosting", 3, {"n_estimators": 5}),
    ],
)
def test_sparse_bins_give_the_trees_of_dense_bins(db, algorithm, class_count, options):
    x, y, w = make_sparse_rows(500, class_count)
    x[::17, 3] = x[::29, 7] = x[::5, 0] = np.nan
    load_rows(db, "t", x, y, w)
    options = OPTIONS | options | {"task": "classification" if class_count else "regression"}
    sparse = predict_training_rows(db, algorithm, options, ["kind", "x"])
    dense = predict_training_rows(db, algorithm, options, ["kind", "x", "padding"])
    assert_allclose(sparse, dense, atol=1e-5)


@pytest.mark.parametrize("class_count", [0, 4])
def test_sparse_forest_fits_its_rows_in_any_order(db, class_count):
    x, y, w = make_sparse_rows(300, class_count)
    load_rows(db, "t", x, y, w)
    options = {"n_estimators": 3, "bootstrap": False, "max_features": 2, "min_samples_leaf": 1}
    options["task"] = "classification" if class_count else "regression"
    actual = predict_training_rows(db, "forest", options, ["x"])
    _, inverse, counts = np.unique(x, axis=0, return_inverse=True, return_counts=True)
    is_unique = counts[inverse.ravel()] == 1
    expected = np.eye(class_count)[y] if class_count else y
    assert_allclose(actual[is_unique], expected[is_unique], atol=1e-5)
    reversed_rows = "(SELECT * FROM t ORDER BY id DESC)"
    assert_array_equal(actual, predict_training_rows(db, "forest", options, ["x"], reversed_rows))


def load_tags(db):
    """`y` is 10 for the tag "sale" and 20 for NULL. The tags "id0" to "id59" occur once."""
    db.execute(
        """
        CREATE TABLE t AS
        SELECT CASE WHEN i % 10 = 0 THEN 20 WHEN i % 3 = 0 THEN 10 ELSE 0 END::float8 AS y,
               CASE WHEN i % 10 = 0 THEN NULL
                    WHEN i % 3 = 0 THEN ARRAY['sale', 'id' || i]
                    WHEN i % 4 = 1 THEN ARRAY['new', 'id' || i]
                    ELSE '{}' END AS tags,
               date '2024-01-01' + i * 7 % 60 AS day
        FROM generate_series(0, 59) i
        """
    )


def test_tree_splits_on_named_tags_and_separates_null_from_empty(db):
    load_tags(db)
    model = db.one(
        "SELECT ml_train_tree(t, 'y', %s) FROM t", {"features": ["tags"], "min_samples_leaf": 1}
    )
    assert db.one("SELECT max(abs(y - ml_predict(%s, t))) FROM t", model) == 0
    summary = db.one("SELECT ml_summary(%s)", model)
    assert "tags=sale" in summary
    assert "tags is null" in summary


@pytest.mark.parametrize("algorithm", ["tree", "forest"])
def test_only_feature_without_frequent_element_gives_a_constant(db, algorithm):
    db.execute("CREATE TABLE t AS SELECT 7.5::float8 AS y, ARRAY['a', 'b'] AS tags")
    model = db.one(f"SELECT ml_train_{algorithm}(t, 'y', %s) FROM t", {"encode": {"tags": "tags"}})
    assert db.one("SELECT ml_predict(%s, t) FROM t", model) == 7.5


@pytest.mark.parametrize(
    "training",
    [
        """ml_train_pca(t, '{"n_components": 2, "features": ["tags"]}')""",
        """ml_train_linear(t, 'y', '{"pca": 2, "features": ["tags"]}')""",
    ],
)
def test_pca_of_tags_matches_scikit_learn(db, training):
    """The densified elements are not standardized, although the option is true by default."""
    load_tags(db)
    model = db.one(f"SELECT {training} FROM t")
    terms = db.column("SELECT term FROM ml_components(%s) WHERE component = 1", model)
    assert terms == ["tags=new", "tags=sale", "tags is null"]
    x = db.array(
        "SELECT ARRAY[(tags @> '{new}' IS TRUE)::int, (tags @> '{sale}' IS TRUE)::int,"
        " (tags IS NULL)::int] FROM t"
    )
    reference = PCA(2).fit(x)
    components = db.array("SELECT ml_transform(%s, t) FROM t", model)
    assert_allclose(np.abs(components), np.abs(reference.transform(x)), atol=1e-9)
    restored = db.array("SELECT ml_inverse_transform(%s, ml_transform(%s, t)) FROM t", model, model)
    assert_allclose(restored, reference.inverse_transform(reference.transform(x)), atol=1e-9)
    assert "tags=sale" in db.one("SELECT ml_summary(%s)", model)


def test_pca_option_follows_the_calendar_and_densify_stages(db):
    load_tags(db)
    model = db.one("SELECT ml_train_tree(t, 'y', %s) FROM t", {"pca": 3})
    components = db.array("SELECT ml_transform(%s, t) FROM t", model)
    variances = db.column(
        "SELECT max(variance) FROM ml_components(%s) GROUP BY component ORDER BY component", model
    )
    assert_allclose(np.cov(components.T), np.diag(variances), atol=1e-9)
