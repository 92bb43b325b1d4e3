"""Exceeding a documented limit raises an error that states it, in bounded time and memory."""

import pytest

from support.learners import list_learners

ROWS = "SELECT n, sin(n) AS a, cos(3 * n) AS y FROM generate_series(1, {}) n"
NESTED_OPTIONS = """('{"ordinal": ' || repeat('[', 100) || repeat(']', 100) || '}')::jsonb"""
OVERSIZED_OPTIONS = "jsonb_build_object('weight', repeat('w', 2000000))"


def build_over_limit_queries(algorithm):
    target = "" if algorithm == "pca" else "'y', "
    y = "" if algorithm == "pca" else "n % 2, "
    train = f"SELECT ml_train_{algorithm}"
    levels = "SELECT 'k' || n / 2 AS kind, n % 2 AS y FROM generate_series(1, 140000) n"
    as_category = '{"encode": {"kind": "category"}}'
    return {
        "100000": f"{train}({y}array_fill(n, ARRAY[100001])) FROM generate_series(1, 9) n",
        "65000": f"{train}(t, {target}'{as_category}') FROM ({levels}) t",
        "64": f"{train}(t, {target}{NESTED_OPTIONS}) FROM ({ROWS.format(9)}) t",
        "1 MB": f"{train}(t, {target}{OVERSIZED_OPTIONS}) FROM ({ROWS.format(9)}) t",
    }


@pytest.fixture
def limited_db(db):
    db.execute("SET statement_timeout = '20s'; SET fitmodel.max_memory = '400MB'")
    return db


def assert_limit_error(db, query, limit):
    error = db.fails(query)
    assert error.sqlstate in ("54000", "54001", "22000", "22023"), error.message_primary
    assert limit in f"{error.message_primary} {error.message_detail} {error.message_hint}"
    assert error.message_hint


@pytest.mark.parametrize("algorithm", sorted({learner.algorithm for learner in list_learners()}))
def test_feature_level_and_option_limits_are_enforced(limited_db, algorithm):
    for limit, query in build_over_limit_queries(algorithm).items():
        assert_limit_error(limited_db, query, limit)


def test_class_count_limit_is_enforced(limited_db, classifier):
    rows = "(SELECT sin(n) AS a, (n / 2)::text AS y FROM generate_series(1, 2100) n)"
    assert_limit_error(
        limited_db, f"SELECT {classifier.build_aggregate(features=['a'])} FROM {rows} t", "1000"
    )


def test_model_size_limit_is_enforced(limited_db):
    forest = """ml_train_forest(t, 'y', '{"n_estimators": 10000, "min_samples_leaf": 1}')"""
    assert_limit_error(limited_db, f"SELECT {forest} FROM ({ROWS.format(50000)}) t", "256 MB")


@pytest.mark.parametrize("algorithm", ["tree", "forest", "boosting"])
def test_deep_trees_work_with_minimum_stack_depth(limited_db, algorithm):
    """With alternating labels, each split separates only one or two rows."""
    limited_db.execute("SET max_stack_depth = '100kB'")
    options = {"max_depth": 100000, "min_samples_leaf": 1}
    options |= {"n_estimators": 1} if algorithm != "tree" else {}
    rows = "(SELECT n AS a, n %% 2 = 0 AS y FROM generate_series(1, 3000) n)"
    model = limited_db.one(f"SELECT ml_train_{algorithm}(t, 'y', %s) FROM {rows} t", options)
    assert limited_db.one("SELECT ml_describe(%s)", model)["depth"] > 20
    for call in ("ml_summary(%s)", "ml_export(%s, 'dot')", "ml_predict(%s, ARRAY[7])"):
        assert limited_db.one(f"SELECT {call}", model) is not None
    assert limited_db.rows("SELECT * FROM ml_explain(%s, ARRAY[7])", model)


def test_out_of_range_options_are_rejected(limited_db):
    for algorithm, options in [
        ("forest", {"n_estimators": 2**40}),
        ("boosting", {"n_estimators": 2**40}),
        ("tree", {"max_bins": 2**31}),
        ("linear", {"basis": {"a": "poly:1000000"}}),
    ]:
        query = f"SELECT ml_train_{algorithm}(t, 'y', %s) FROM ({ROWS.format(9)}) t"
        limited_db.fails(query, options, state="22023", message=next(iter(options)))


@pytest.mark.parametrize("algorithm", ["logistic", "bayes"])
def test_continuous_target_is_rejected_for_classification(db, algorithm):
    train = f"SELECT ml_classes(ml_train_{algorithm}({{}}, ARRAY[a])) FROM ({ROWS.format(60)}) t"
    db.fails(
        train.format("y"), state="22000", message="60 distinct values", hint="regression learner"
    )
    assert db.one(train.format("n % 3 / 2.0::float8")) == ["0", "0.5", "1"]


@pytest.mark.parametrize("weight", [1e-200, 1e200])
def test_class_weight_overflow_and_underflow_are_rejected(db, weight):
    query = f"SELECT ml_train_knn(n %% 2 = 0, ARRAY[a], %s, %s) FROM ({ROWS.format(30)}) t"
    db.fails(
        query, {"class_weight": {"true": weight}}, weight, state="22000", message="out of range"
    )


def test_boosting_rejects_target_with_tiny_range(db):
    query = f"SELECT ml_train_boosting(y * 1e-200, ARRAY[a]) FROM ({ROWS.format(60)}) t"
    db.fails(query, state="22000", message="varies by less than", hint="Multiply")


def test_hint_is_not_truncated_with_many_unsupported_columns(db):
    points = ", ".join(f"point(n, n) AS point_column_{i}" for i in range(200))
    query = (
        f"SELECT ml_train_linear(t, 'n') FROM (SELECT n, {points} FROM generate_series(1, 9) n) t"
    )
    assert db.fails(query, hint='option "features"').message_hint.endswith("view.")
