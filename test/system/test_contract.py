"""Contract tests for every learner: all training and scoring interfaces give equal results."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from support.database import quote
from support.learners import FEATURES, load_task_tables

TREE_ALGORITHMS = ("tree", "forest", "boosting")


@pytest.fixture(scope="module")
def db(module_db):
    load_task_tables(module_db)
    return module_db


def assert_scores_match(learner, actual, expected):
    """Tree models must match exactly, and other models within rounding error."""
    tolerance = 0 if learner.algorithm in TREE_ALGORITHMS else 1e-6
    assert_allclose(actual, expected, rtol=0, atol=tolerance)


def test_holdout_score_exceeds_minimum(db, supervised):
    model = supervised.train(db, f"(SELECT * FROM {supervised.table} WHERE n < 160)")
    query = f"SELECT ml_evaluate(%s, t) FROM {supervised.table} t WHERE n >= 160"
    metric, min_score = {
        "binary": ("auc", 0.8),
        "multiclass": ("accuracy", 0.55),
        "regression": ("r2", 0.55),
    }[supervised.task]
    assert db.one(query, model)[metric] > min_score


def test_describe_and_summary_report_metadata(db, any_learner):
    model = any_learner.train(db)
    description = db.one("SELECT ml_describe(%s)", model)
    assert description["algorithm"] == any_learner.algorithm
    assert description["features"] == FEATURES
    assert (description["rows"], description["rows_skipped"]) == (240, 0)
    assert description["converged"] is True
    assert any_learner.options.items() <= description["options"].items()
    assert any_learner.algorithm in db.one("SELECT ml_summary(%s)", model).lower()


def test_array_input_matches_row_input(db, any_learner):
    learner, array_expression = any_learner, "ARRAY[a, b, c]"
    arguments = (
        "y, " if learner.has_target else ""
    ) + f"{array_expression}, {learner.format_options(features=None)}"
    by_position = db.one(f"SELECT ml_train_{learner.algorithm}({arguments}) FROM {learner.table}")
    by_name = learner.train(db, features=["a", "b", "c"])
    assert db.one("SELECT ml_describe(%s)", by_position)["features"] == ["x1", "x2", "x3"]
    assert_scores_match(
        learner, learner.score(db, by_position, x=array_expression), learner.score(db, by_name)
    )


def test_ml_fit_matches_aggregate(db, supervised):
    learner, name = supervised, f"fit {supervised}"
    call = f"ml_fit(%s, '{learner.table}', 'y', '{learner.algorithm}', {learner.format_options()})"
    (fit,) = db.dicts(f"SELECT * FROM {call}", name)
    assert (fit["version"], fit["algorithm"], fit["rows"]) == (1, learner.algorithm, 240)
    assert ("accuracy" if learner.is_classifier else "rmse") in fit["metrics"]
    assert_scores_match(learner, learner.score(db, name), learner.score(db, learner.train(db)))


def test_all_row_formats_give_equal_scores(db, any_learner):
    learner, name = any_learner, f"forms {any_learner}"
    model = learner.train(db)
    db.execute("SELECT ml_save(%s, %s)", name, model)
    expected = learner.score(db, model)
    assert np.isfinite(expected).all()
    assert_array_equal(learner.score(db, name), expected)
    for x in ("to_jsonb(t)", "to_json(t)", "ROW(a, b, c, kind)"):
        assert_array_equal(learner.score(db, model, x=x), expected, x)
    reordered = f"(SELECT kind::varchar, 'x' AS extra, n, c, b::numeric, a FROM {learner.table})"
    assert_array_equal(learner.score(db, model, reordered), expected)


def test_batch_scoring_matches_scalar_scoring(db, supervised):
    function = "ml_classify" if supervised.is_classifier else "ml_predict"
    model = supervised.train(db)
    query = f"SELECT {function}(%s, t), {function}_batch(%s, t) OVER () FROM {supervised.table} t"
    scalar, batch = zip(*db.rows(query, model, model), strict=True)
    assert scalar == batch


def test_json_export_round_trips(db, any_learner):
    model = any_learner.train(db)
    imported = db.one("SELECT ml_import('json', ml_export(%s, 'json'))", model)
    assert_array_equal(any_learner.score(db, imported), any_learner.score(db, model))


def test_probabilities_sum_to_one_and_agree_with_labels(db, classifier):
    model = classifier.train(db)
    classes = db.one("SELECT ml_classes(%s)", model)
    assert classes == (["false", "true"] if classifier.task == "binary" else ["high", "low", "mid"])
    probabilities = classifier.score(db, model)
    assert probabilities.min() >= 0
    assert_allclose(probabilities.sum(axis=1), 1, rtol=1e-9)

    rows = f"FROM {classifier.table} t ORDER BY n"
    labels = db.column(f"SELECT ml_classify(%s, t) {rows}", model)
    assert labels == [classes[class_index] for class_index in probabilities.argmax(axis=1)]
    second_class_probability = db.array(f"SELECT ml_proba(%s, t, %s) {rows}", model, classes[1])
    assert_array_equal(second_class_probability, probabilities[:, 1])
    if classifier.task == "binary":
        assert_array_equal(
            db.array(f"SELECT ml_predict(%s, t) {rows}", model), second_class_probability
        )
    else:
        assert "ml_classify" in db.fails(f"SELECT ml_predict(%s, t) {rows}", model).message_hint


def test_scores_are_independent_of_row_order_and_threads(db, any_learner):
    learner = any_learner
    expected = learner.score(db, learner.train(db))
    for threads, order in ((1, "n DESC"), (4, "y, b")):
        with db.settings({"fitmodel.threads": threads}):
            model = learner.train(db, f"(SELECT * FROM {learner.table} ORDER BY {order})")
        assert_scores_match(learner, learner.score(db, model), expected)


def test_parallel_plan_matches_serial_plan(db, any_learner):
    zero_costs = dict.fromkeys(["parallel_setup_cost", "parallel_tuple_cost"], 0)
    with db.settings(zero_costs | {"min_parallel_table_scan_size": 0}):
        parallel = any_learner.train(db)
    serial = any_learner.train(db)
    assert_scores_match(any_learner, any_learner.score(db, parallel), any_learner.score(db, serial))


def test_grouped_training_matches_filtered_training(db, any_learner):
    learner = any_learner
    groups = db.rows(f"SELECT n % 2, {learner.build_aggregate()} FROM {learner.table} t GROUP BY 1")
    assert len(groups) == 2
    for group, model in groups:
        single_group_model = learner.train(
            db, f"(SELECT * FROM {learner.table} WHERE n % 2 = {group})"
        )
        assert_scores_match(
            learner, learner.score(db, model), learner.score(db, single_group_model)
        )


def test_zero_weight_rows_are_ignored(db, any_learner):
    learner = any_learner
    zero_weight_rows = (
        f"SELECT n, a * 100, b + 1000, c, 'ghost', y, 0 FROM {learner.table} WHERE n < 50"
    )
    source = f"(SELECT *, 1 AS w FROM {learner.table} UNION ALL {zero_weight_rows})"
    weighted = learner.train(db, source, weight="w")
    assert_scores_match(learner, learner.score(db, weighted), learner.score(db, learner.train(db)))


def test_weight_two_matches_duplicated_row(db, any_learner):
    learner, is_doubled = any_learner, "a > 0 AND b < 60"
    # Leaf sizes and folds count rows, not weight, so these options remove their effect.
    shallow_options = {"max_depth": 2, "min_samples_leaf": 1}
    options = {
        "tree": shallow_options | {"prune": "none"},
        "boosting": shallow_options | {"n_estimators": 3},
    }
    options = options.get(learner.algorithm, {})

    def train_and_score(source, **extra_options):
        return learner.score(db, learner.train(db, source, **options, **extra_options))

    weighted = train_and_score(
        f"(SELECT *, 1 + ({is_doubled})::int AS w FROM {learner.table})", weight="w"
    )
    repeated = train_and_score(
        f"(TABLE {learner.table} UNION ALL SELECT * FROM {learner.table} WHERE {is_doubled})"
    )
    assert not np.array_equal(weighted, train_and_score(learner.table))
    if learner.algorithm in ("forest", "knn") or learner.variant == "sgd":
        # These sample rows or count neighbours, so they agree only on average.
        assert np.abs(weighted - repeated).mean() < 0.25 * repeated.std()
    elif learner.algorithm in ("svm", "boosting"):
        # A duplicate row may be in another calibration fold, or move a bin boundary.
        assert np.abs(weighted - repeated).mean() < 0.05 * repeated.std()
    else:
        assert_allclose(weighted, repeated, atol=1e-5)


def test_special_characters_in_names_do_not_change_scores(db, any_learner):
    learner, table = any_learner, quote(f"Sales 2024 {any_learner}")
    names = ['Unit "Price"', "b; DROP TABLE x", "가격", "select"]
    columns = ", ".join(f"{old} AS {quote(new)}" for old, new in zip("abc", names, strict=False))
    # These keep the order of blue, green and red.
    levels = (
        "CASE kind WHEN 'blue' THEN '<b>' WHEN 'green' THEN 'O''Hare' WHEN 'red' THEN '서울' END"
    )
    query = f"""SELECT n, {columns}, {levels} AS "select", y AS "It's Y" FROM {learner.table}"""
    db.execute(f"CREATE TEMP TABLE shape AS {query}")
    db.execute(f"CREATE TABLE {table} (LIKE shape) PARTITION BY RANGE (n)")
    for partition_index, bounds in enumerate(["(0) TO (100)", "(100) TO (240)"]):
        child = quote(f"{learner} {partition_index}")
        db.execute(f"CREATE TABLE {child} PARTITION OF {table} FOR VALUES FROM {bounds}")
    db.execute(f"INSERT INTO {table} TABLE shape; DROP TABLE shape")

    models = [learner.train(db, table, target="It's Y", features=names)]
    if learner.has_target:
        options = learner.format_options(features=names)
        call = f"ml_fit(%s, %s::regclass, %s, '{learner.algorithm}', {options})"
        models.append(db.one(f"SELECT name FROM {call}", table, table, "It's Y"))
    expected = learner.score(db, learner.train(db))
    for model in models:
        assert db.one("SELECT ml_describe(%s)", model)["features"] == names
        assert_scores_match(learner, learner.score(db, model, table), expected)
        assert_scores_match(learner, learner.score(db, model, table, "to_jsonb(t)"), expected)
