"""Nearest neighbours against scikit-learn, closed-form results and published results."""

import numpy as np
import pytest
from scipy.spatial.distance import cdist
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor
from sklearn.preprocessing import StandardScaler

TRAIN = "SELECT ml_train_knn(t, 'y', %s) FROM t"
UNSTANDARDIZED = {"standardize": False}
METRICS = [
    {"metric": "euclidean"},
    {"metric": "manhattan"},
    {"metric": "minkowski", "p": 1.5},
    {"metric": "minkowski", "p": 4},
    {"metric": "cosine"},
]


def load_tables(db, x, y, queries):
    db.load_xy("t", x, y)
    db.load_xy("q", queries, i=range(len(queries)))


def query_neighbors(db, model, column):
    array_expression = f"ARRAY(SELECT {column}::float8 FROM ml_neighbors(%s, q) ORDER BY rank)"
    return db.array(f"SELECT {array_expression} FROM q ORDER BY i", model)


@pytest.mark.parametrize("feature_count", [3, 21], ids=["tree", "scan"])
@pytest.mark.parametrize("metric", METRICS, ids=str)
def test_neighbors_and_predictions_match_sklearn(db, metric, feature_count):
    rng = np.random.default_rng(feature_count)
    x = rng.normal(size=(2601, feature_count)) * rng.uniform(0.1, 10, feature_count) + 3
    x, queries, y = x[:2500], x[2500:], rng.normal(size=2500)
    load_tables(db, x, y, queries)
    model = db.one(TRAIN, metric | {"n_neighbors": 7, "vote": "distance"})
    assert ("k-d tree" in db.one("SELECT ml_summary(%s)", model)) == (feature_count == 3)
    scale = StandardScaler().fit(x).transform
    reference = KNeighborsRegressor(7, weights="distance", **metric).fit(scale(x), y)
    distances, rows = reference.kneighbors(scale(queries))
    assert query_neighbors(db, model, "distance") == pytest.approx(distances, rel=1e-8)
    assert (query_neighbors(db, model, "target") == y[rows]).all()
    scalar = db.array("SELECT ml_predict(%s, q) FROM q ORDER BY i", model)
    assert scalar == pytest.approx(reference.predict(scale(queries)))
    batch = db.array("SELECT ml_predict_batch(%s, q) OVER () FROM q ORDER BY i", model)
    assert (batch == scalar).all()


@pytest.mark.parametrize("vote", ["uniform", "distance"])
def test_probabilities_match_sklearn(db, vote):
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(400, 5)), rng.choice(["a", "b", "c"], 400)
    queries = np.vstack([rng.normal(size=(50, 5)), x[:5]])
    load_tables(db, x, y, queries)
    model = db.one(TRAIN, UNSTANDARDIZED | {"vote": vote})
    reference = KNeighborsClassifier(weights=vote, algorithm="kd_tree").fit(x, y)
    actual = db.array("SELECT ml_proba(%s, q) FROM q ORDER BY i", model)
    assert actual == pytest.approx(reference.predict_proba(queries))
    labels = db.column("SELECT ml_classify(%s, q) FROM q ORDER BY i", model)
    assert labels == list(reference.predict(queries))


FLOAT32_EDGE_CASES = {
    "offset": lambda x: x + 1.7e9,
    "far clusters": lambda x: x + 1e7 * (np.arange(len(x)) % 3)[:, None],
    "outliers": lambda x: x * np.where(np.arange(len(x)) % 50, 1, 1e60)[:, None],
    "mixed scales": lambda x: x * np.logspace(-9, 9, x.shape[1]),
    "ties": np.sign,
}


@pytest.mark.parametrize("metric", ["euclidean", "manhattan"])
@pytest.mark.parametrize("case", FLOAT32_EDGE_CASES)
def test_float32_prefilter_keeps_all_nearest_neighbors(db, case, metric):
    x = FLOAT32_EDGE_CASES[case](np.random.default_rng(0).normal(size=(700, 10)))
    load_tables(db, x[:600], np.arange(600.0), x[600:])
    expected = np.sort(cdist(x[600:], x[:600], metric.replace("manhattan", "cityblock")))[:, :5]
    model = db.one(TRAIN, UNSTANDARDIZED | {"metric": metric})
    assert query_neighbors(db, model, "distance") == pytest.approx(expected, rel=1e-12)


@pytest.mark.parametrize("feature_count", [2, 12], ids=["tree", "scan"])
@pytest.mark.parametrize("scale", [1e-200, 1e300])
def test_distances_are_accurate_at_extreme_scales(db, scale, feature_count):
    x = np.random.default_rng(0).normal(size=(320, feature_count))
    load_tables(db, x[:300] * scale, np.arange(300.0), x[300:] * scale)
    expected = np.sort(cdist(x[300:], x[:300]))[:, :5]
    assert query_neighbors(db, db.one(TRAIN, UNSTANDARDIZED), "distance") / scale == pytest.approx(
        expected
    )


def test_distances_are_exact_with_large_offsets(db):
    db.load("t", {"x": 1700000000 + np.array([0, 1, 3]), "y": ["a", "b", "c"]})
    model = db.one(TRAIN, UNSTANDARDIZED | {"n_neighbors": 1})
    assert db.rows("SELECT * FROM ml_neighbors(%s, ARRAY[1700000001.25])", model) == [
        (1, 0.25, "b")
    ]


@pytest.mark.parametrize("feature_count", [2, 9], ids=["tree", "scan"])
def test_ties_do_not_depend_on_the_row_order(db, feature_count):
    rng = np.random.default_rng(0)
    x, y = rng.integers(0, 3, (2000, feature_count)), rng.random(2000) < 0.5
    db.load_xy("t", x, y, w=rng.integers(1, 4, 2000))
    train_query = "SELECT ml_train_knn(t, 'y', %s ORDER BY random()) FROM t"
    assert db.one(train_query, {"weight": "w"}) == db.one(train_query, {"weight": "w"})


def test_weights_multiply_votes(db):
    db.load("t", {"x": [0, 1, 2, 9], "y": [10.0, 20.0, 40.0, 99.5], "w": [1, 3, 0, 4]})
    model = db.one(TRAIN, {"weight": "w", "n_neighbors": 2})
    assert db.one("SELECT ml_predict(%s, ARRAY[1.9])", model) == pytest.approx(17.5)


def test_distances_with_categories_and_nulls(db):
    db.load("t", {"c": ["a", "a", "b", None], "x": [0, 4, None, 8], "y": [1.5, 2.5, 3.5, 4.5]})
    model = db.one(TRAIN, UNSTANDARDIZED | {"n_neighbors": 4})
    query = "SELECT distance ^ 2 FROM ml_neighbors(%s, %s::jsonb) ORDER BY target"
    assert db.column(query, model, {"c": "b", "x": None}) == pytest.approx([18, 2, 0, 18])
    # An unseen category is encoded as the category frequencies (1/2, 1/4, 1/4).
    unseen = db.column(query, model, {"c": "new", "x": 0})
    assert unseen == pytest.approx([0.375, 16.375, 16.875, 64.875])


def test_cosine_distance_to_zero_vector_is_one(db):
    db.load("t", {"a": [0, 2, -1], "b": [0, 0, 0], "y": ["zero", "same", "opposite"]})
    model = db.one(TRAIN, UNSTANDARDIZED | {"metric": "cosine", "n_neighbors": 3})
    actual = db.rows("SELECT target, distance FROM ml_neighbors(%s, ARRAY[5, 0])", model)
    assert actual == [("same", 0), ("zero", 1), ("opposite", 2)]


@pytest.mark.parametrize(
    ("k", "training_error", "test_error"), [(7, 0.145, 0.2245), (15, 0.155, 0.2506)]
)
def test_mixture_error_matches_published_value(db, k, training_error, test_error):
    db.load_real("mixture")
    db.load_real("mixture_grid")
    options = UNSTANDARDIZED | {"n_neighbors": k, "features": ["x1", "x2"]}
    model = db.one("SELECT ml_train_knn(m, 'y', %s) FROM mixture m", options)
    training_error_query = (
        "SELECT avg(((ml_predict(%s, m) > 0.5) <> (y = 1))::int)::float8 FROM mixture m"
    )
    assert db.one(training_error_query, model) == pytest.approx(training_error)
    test_error_query = """
        SELECT sum(marginal * CASE WHEN ml_predict(%s, g) > 0.5 THEN 1 - prob ELSE prob END)
        FROM mixture_grid g"""
    assert db.one(test_error_query, model) == pytest.approx(test_error, abs=1e-4)


def test_neighbors_work_with_pca_and_model_name(db):
    x = np.random.default_rng(0).normal(size=(60, 4))
    load_tables(db, x[:50], np.arange(50.0), x[50:])
    model = db.one(TRAIN, UNSTANDARDIZED | {"pca": 4})  # a rotation, which keeps distances
    expected = np.sort(cdist(x[50:], x[:50]))[:, :5]
    assert query_neighbors(db, model, "distance") == pytest.approx(expected)
    db.execute("SELECT ml_save('knn by name', %s)", model)
    by_name = "SELECT n.distance FROM q, ml_neighbors('knn by name', q) n WHERE i = 0 ORDER BY rank"
    assert db.column(by_name) == pytest.approx(expected[0])


def test_grid_search_scores_match_single_candidate_searches(db):
    rng = np.random.default_rng(0)
    db.load_xy("t", rng.normal(size=(300, 9)), rng.normal(size=300))
    grid = {
        "n_neighbors": [1, 9],
        "metric": ["euclidean", "cosine"],
        "vote": ["uniform", "distance"],
    }
    search = "SELECT options, score FROM ml_grid_search('t', 'y', 'knn', %s)"
    for options, score in db.rows(search, grid):
        assert db.row(search, {key: [options[key]] for key in grid})[1] == score


def test_n_neighbors_exceeding_row_count(db):
    db.load("t", {"x": [1, 2, 3, 4], "y": [True, True, True, False]})
    model = db.one(TRAIN, {})
    assert "all rows are neighbours" in db.notices[0].message
    assert db.one("SELECT ml_predict(%s, ARRAY[4])", model) == 0.75
    db.fails(TRAIN, {"n_neighbors": 5}, state="22000", message="n_neighbors")


def test_invalid_arguments_are_rejected(db):
    db.load("t", {"x": [1, 2, 3, 4], "y": [1.5, 2, 3, 4]})
    db.fails(TRAIN, {"p": 3}, state="22023", message="minkowski")
    linear = db.one("SELECT ml_train_linear(t, 'y') FROM t")
    db.fails("SELECT * FROM ml_neighbors(%s, ARRAY[1])", linear, hint="ml_train_knn")
    assert db.rows("SELECT * FROM ml_neighbors(%s, NULL::int[])", db.one(TRAIN, {})) == []


@pytest.mark.parametrize("options", [{}, {"standardize": True}], ids=str)
def test_cosine_standardizes_an_array_only_on_request(db, options):
    x = np.random.default_rng(0).normal(2, np.arange(1, 11), size=(60, 10))
    db.load("t", {"embedding": x[:50], "y": np.arange(50.0)})
    db.load("q", {"embedding": x[50:], "i": range(10)})
    model = db.one(TRAIN, options | {"metric": "cosine"})
    if options:
        x = StandardScaler().fit(x[:50]).transform(x)
    expected = np.sort(cdist(x[50:], x[:50], "cosine"))[:, :5]
    assert query_neighbors(db, model, "distance") == pytest.approx(expected)


@pytest.mark.parametrize(
    ("sql_type", "expression"),
    [
        ("bigint", "9007199254740992 + i"),
        ("numeric", "i / 8.0"),
        ("text", "nullif(repeat('é', i - 1), 'é')"),
        ("uuid", "md5(i::text)"),
        ("date", "'2024-02-01'::date + i"),
        ("timestamptz", "'2024-02-01 00:00+00'::timestamptz + i * interval '12 hours'"),
        ("interval", "i * interval '7 hours'"),
        ("inet", "'10.0.0.' || i"),
    ],
)
def test_keys_round_trip(db, sql_type, expression):
    db.execute("SET timezone = 'Asia/Tokyo'")
    db.execute(f"""CREATE TABLE t AS SELECT ({expression})::{sql_type} AS id, i AS x, sin(i) AS y
                   FROM generate_series(1, 40) i""")
    model = db.one(TRAIN, {"key": "id", "missing": "error", "timezone": "Europe/Paris"})
    assert db.one("SELECT ml_describe(%s) -> 'features'", model) == ["x"]
    assert 40 == db.one(
        f"""SELECT count(*) FROM t, ml_neighbors(%s, ARRAY[x], NULL::{sql_type}) n
            WHERE n.rank = 1 AND n.key IS NOT DISTINCT FROM t.id""",
        model,
    )


def test_keys_pass_through_ml_fit_stages_and_subsets(db):
    db.execute("""CREATE TABLE t AS
                  SELECT i AS id, 'order number ' || i || ' has not arrived yet' AS body, i % 3 AS y
                  FROM generate_series(1, 200) i;
                  ALTER TABLE t ADD PRIMARY KEY (id)""")
    options = {"key": "id", "class_weight": {"0": 0}}
    db.execute("SELECT ml_fit('similar', 't', 'y', 'knn', %s)", options)
    query = """SELECT count(*) FROM t, ml_neighbors('similar', t, NULL::int) n
               WHERE n.rank = 1 AND n.key = t.id"""
    assert db.one(query) == db.one("SELECT count(*) FROM t WHERE y > 0")


def test_keys_of_equal_rows_do_not_depend_on_the_row_order(db):
    db.execute("""CREATE TABLE t AS SELECT i AS id, i % 5 AS x, i % 2 = 0 AS y, 1 + i % 3 AS w
                  FROM generate_series(1, 300) i""")
    train_query = "SELECT ml_train_knn(t, 'y', %s ORDER BY random()) FROM t"
    options = {"key": "id", "weight": "w"}
    model = db.one(train_query, options)
    assert model == db.one(train_query, options)
    assert db.one(
        """SELECT bool_and(key %% 5 = x AND (key %% 2 = 0) = target::boolean)
           FROM t, ml_neighbors(%s, t, NULL::int)""",
        model,
    )


def test_invalid_uses_of_a_key(db):
    db.load("t", {"id": list("abcde"), "x": range(5), "y": np.arange(5) / 3})
    db.fails(TRAIN, {"key": "absent"}, state="42703")
    db.fails(TRAIN, {"key": "y"}, state="22023", message="the target or a feature")
    db.fails(TRAIN, {"key": "id", "features": ["id", "x"]}, state="22023")
    query = "SELECT * FROM ml_neighbors(%s, %s::float8[], NULL::int)"
    db.fails(query, db.one(TRAIN, {"features": ["x"]}), [1], state="22023", hint='"key"')
    db.fails(query, db.one(TRAIN, {"key": "id"}), [1], state="22P02")
    assert db.rows(query, db.one(TRAIN, {"key": "id"}), None) == []


def test_neighbor_targets_include_the_trend(db):
    db.execute("""CREATE TABLE t AS SELECT '2020-01-01'::date + i AS day, 3 * i + sin(i) AS y
                  FROM generate_series(1, 400) i""")
    model, row = db.one(TRAIN, {}), {"day": "2021-06-01"}
    mean = db.one("SELECT avg(target::float8) FROM ml_neighbors(%s, %s::jsonb)", model, row)
    assert mean == pytest.approx(db.one("SELECT ml_predict(%s, %s::jsonb)", model, row))
