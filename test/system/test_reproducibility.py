"""A model depends on the set of rows, and not on their order, the threads, the memory budget or the
instruction set. These cases have computed inputs, or rows with equal content hashes."""

import pytest
from numpy.testing import assert_allclose, assert_array_equal

INSTRUCTION_SETS = ["baseline", "avx2", "avx512"]
DISCONTINUOUS_LEARNERS = {
    "tree": {},
    "forest": {"n_estimators": 3},
    "boosting": {"n_estimators": 5, "subsample": 0.5},
    "knn": {},
}


@pytest.fixture(scope="module")
def db(module_db):
    columns = ", ".join(f"sin(i * {j}.7) + sin(i * 0.3) AS x{j}" for j in range(1, 41))
    module_db.execute(
        f"""CREATE TABLE continuous AS SELECT *, x1 * x2 + x3 AS y
            FROM (SELECT {columns} FROM generate_series(1, 20000) i) s"""
    )
    # A grid with correlated axes: many rows tie, or lie halfway between others.
    module_db.execute(
        """CREATE TABLE grid AS SELECT a + b AS x1, b + c AS x2, c + a AS x3,
                  sin(a * 1.3 + b * b + c * 7.1) AS y
           FROM generate_series(1, 9) a, generate_series(1, 9) b, generate_series(1, 9) c"""
    )
    # Four distinct (x1, y), so 16 bits of a weight's hash collide about 30 times.
    module_db.execute(
        """SELECT setseed(0.5);
           CREATE TABLE weighted AS SELECT i % 2 + 0.5::float8 AS x1, i % 3 = 0 AS y, random() AS w
           FROM generate_series(1, 4000) i"""
    )
    module_db.execute(
        """CREATE TABLE distinct_weighted AS
           SELECT x1, x2, y > 1 AS y, 1.1 + sin(x4 * 9) AS w FROM continuous LIMIT 3000"""
    )
    return module_db


def train_model(db, algorithm, options, table, order="", settings=None):
    source = f"(SELECT * FROM {table} ORDER BY {order})" if order else table
    with db.settings(settings or {}):
        return db.one(f"SELECT ml_train_{algorithm}(t, 'y', %s) FROM {source} t", options)


def predict_rows(db, model, source, settings=None):
    with db.settings(settings or {}):
        return db.array(f"SELECT ml_predict(%s, t) FROM {source} t", model)


@pytest.mark.parametrize("algorithm", DISCONTINUOUS_LEARNERS)
def test_pca_model_is_independent_of_order_threads_and_instruction_set(db, algorithm):
    options = DISCONTINUOUS_LEARNERS[algorithm] | {"pca": 3}
    source = "(SELECT * FROM continuous LIMIT 5000) s"
    models = {
        train_model(db, algorithm, options, source, order, settings)
        for order, settings in [
            ("x1", {"fitmodel.instruction_set": "baseline", "fitmodel.threads": 1}),
            ("x2", {"fitmodel.instruction_set": "avx2", "fitmodel.threads": 3}),
            ("y DESC", {"fitmodel.instruction_set": "avx512", "fitmodel.threads": 4}),
        ]
    }
    assert len(models) == 1


@pytest.mark.parametrize("algorithm", DISCONTINUOUS_LEARNERS)
def test_pca_model_is_the_same_in_memory_and_spilled(db, algorithm):
    options = DISCONTINUOUS_LEARNERS[algorithm] | {"pca": 3}
    if algorithm in ("tree", "forest"):
        options["max_depth"] = 8
    expected = train_model(db, algorithm, options, "continuous")
    # The rows take 6.5 MB.
    with db.settings({"fitmodel.max_memory": "6MB", "fitmodel.threads": 2}):
        db.execute("SELECT ml_fit('spilled', 'continuous', 'y', %s, %s, 0)", algorithm, options)
    assert db.one("SELECT ml_model('spilled') = %s", expected)


def test_pca_of_more_features_than_rows_is_independent_of_instruction_set(db):
    source = """(SELECT sin(i) AS y, ARRAY(SELECT sin(i * j * 1.1) FROM generate_series(1, 400) j) x
                 FROM generate_series(1, 300) i) s"""
    models = {
        train_model(
            db, "tree", {"pca": 5}, source, order, {"fitmodel.instruction_set": instruction_set}
        )
        for order, instruction_set in zip(["y", "x", "y DESC"], INSTRUCTION_SETS, strict=True)
    }
    assert len(models) == 1


@pytest.mark.parametrize("algorithm", DISCONTINUOUS_LEARNERS)
@pytest.mark.parametrize("component_count", [1, 3])
def test_pca_scores_on_discrete_columns_are_independent_of_instruction_set(
    db, algorithm, component_count
):
    options = DISCONTINUOUS_LEARNERS[algorithm] | {"pca": component_count}
    model = train_model(db, algorithm, options, "grid")
    queries = """(SELECT * FROM generate_series(2, 18) x1, generate_series(2, 18) x2,
                  generate_series(2, 18) x3)"""
    results = []
    for instruction_set in INSTRUCTION_SETS:
        with db.connect() as session:
            settings = {"fitmodel.instruction_set": instruction_set}
            results.append(predict_rows(session, model, queries, settings))
    for result in results[1:]:
        assert_array_equal(result, results[0])


def test_tree_does_not_split_rows_whose_component_differs_by_rounding(db):
    """By symmetry pc1 is proportional to x1 + x2 + x3, so a full tree predicts its group means."""
    options = {"pca": 1, "min_samples_leaf": 1, "max_depth": 30, "prune": "none"}
    model = train_model(db, "tree", options, "grid")
    query = "SELECT ml_predict(%s, t), avg(y) OVER (PARTITION BY x1 + x2 + x3) FROM grid t"
    actual, expected = zip(*db.rows(query, model), strict=True)
    assert_allclose(actual, expected, atol=1e-12)


ROW_SAMPLING_LEARNERS = {
    "forest": ("forest", {"n_estimators": 5}),
    "boosting": ("boosting", {"n_estimators": 5, "subsample": 0.5}),
    "early_stopping": ("boosting", {}),
    "pruned_tree": ("tree", {"prune": "cv"}),
    "knn": ("knn", {}),
    "kernel_svm": ("svm", {"kernel": "rbf"}),
    "pca": ("forest", {"n_estimators": 5, "pca": 1}),
}


@pytest.mark.parametrize("learner", ROW_SAMPLING_LEARNERS)
def test_model_is_order_independent_when_rows_differ_only_in_weight(db, learner):
    algorithm, options = ROW_SAMPLING_LEARNERS[learner]
    options = options | {"weight": "w"}
    models = {train_model(db, algorithm, options, "weighted", order) for order in ("w", "w DESC")}
    assert len(models) == 1


@pytest.mark.parametrize("learner", ROW_SAMPLING_LEARNERS)
def test_balanced_class_weights_are_order_independent(db, learner):
    algorithm, options = ROW_SAMPLING_LEARNERS[learner]
    options = options | {"weight": "w", "class_weight": "balanced"}
    orders = ("w", "w DESC", "x1")
    assert (
        len({train_model(db, algorithm, options, "distinct_weighted", order) for order in orders})
        == 1
    )


@pytest.mark.parametrize("scale", [1e-90, 1, 1e90])
def test_balanced_class_weights_equalize_the_class_totals(db, scale):
    source = f"(SELECT 0 AS x1, y, w * {scale} AS w FROM distinct_weighted) s"
    model = train_model(db, "tree", {"weight": "w", "class_weight": "balanced"}, source, "w")
    assert db.one("SELECT ml_predict(%s, ARRAY[0])", model) == pytest.approx(0.5, abs=1e-12)


@pytest.mark.parametrize(
    ("table", "options"),
    [
        ("weighted", {}),
        ("(SELECT x1, y, w / 3 AS w FROM distinct_weighted) s", {"basis": {"x1": "spline:9"}}),
    ],
    ids=["equal_rows", "weighted_knots"],
)
def test_sgd_on_weighted_rows_is_order_independent(db, table, options):
    """One epoch is far from convergence, so a different row order would change the result."""
    options = options | {"weight": "w", "solver": "sgd", "max_iter": 1, "alpha": 0.01}
    queries = "(SELECT generate_series(-2, 2) AS x1)"
    first, *others = (
        predict_rows(db, train_model(db, "logistic", options, table, order), queries)
        for order in ("w", "w DESC", "x1, w")
    )
    for other in others:
        assert_allclose(other, first, rtol=1e-9)


def test_cross_validation_is_order_independent_when_rows_differ_only_in_weight(db):
    db.execute("CREATE TABLE reordered AS SELECT * FROM weighted ORDER BY w")
    query = """SELECT (metrics->>'log_loss')::float8
               FROM ml_cross_validate(%s, 'y', 'forest', '{"weight": "w", "n_estimators": 5}')"""
    assert_allclose(db.array(query, "reordered"), db.array(query, "weighted"), rtol=1e-12)


def test_sampled_residuals_are_order_independent_when_rows_differ_only_in_weight(db):
    query = """SELECT ml_residuals(y, 0::float8, w ORDER BY {})::text
               FROM (SELECT (i % 400)::float8 AS y, 1 + (i / 400) ^ 3 AS w
                     FROM generate_series(0, 1599) i) s"""
    assert db.one(query.format("w")) == db.one(query.format("w DESC"))
