"""Contract tests for every learner: degenerate data, invalid input and resource limits."""

import time

import numpy as np
import psycopg
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from support.learners import load_task_tables

DATA_EXCEPTION = "22000"
INVALID_PARAMETER = "22023"


@pytest.fixture(scope="module")
def db(module_db):
    load_task_tables(module_db)
    return module_db


def build_source(learner, where="true", **expressions):
    """The learner's table, with some columns replaced or added."""
    columns = {name: name for name in ("n", "a", "b", "c", "kind", "y")} | expressions
    select_list = ", ".join(f"{value} AS {name}" for name, value in columns.items())
    return f"(SELECT {select_list} FROM {learner.table} WHERE {where})"


def assert_training_fails(db, learner, source, options, **expected):
    query = f"SELECT {learner.build_aggregate(**options)} FROM {source or learner.table} t"
    return db.fails(query, **expected)


def test_empty_input_returns_null(db, any_learner):
    assert any_learner.train(db, build_source(any_learner, "false")) is None


def test_null_targets_are_skipped_and_counted(db, supervised):
    model = supervised.train(db, build_source(supervised, y="CASE WHEN n >= 40 THEN y END"))
    description = db.one("SELECT ml_describe(%s)", model)
    assert (description["rows"], description["rows_skipped"]) == (200, 40)
    filtered_model = supervised.train(db, build_source(supervised, "n >= 40"))
    assert_allclose(supervised.score(db, model), supervised.score(db, filtered_model), atol=1e-6)
    assert supervised.train(db, build_source(supervised, y="CASE WHEN false THEN y END")) is None


def test_nan_is_treated_as_null(db, any_learner):
    source = build_source(any_learner, c="coalesce(c, 'NaN')")
    expected = any_learner.score(db, any_learner.train(db))
    assert_array_equal(any_learner.score(db, any_learner.train(db, source), source), expected)


def test_missing_option_skips_or_rejects_rows(db, any_learner):
    complete_row_count = db.one(f"SELECT count(*) FROM {any_learner.table} t WHERE t IS NOT NULL")
    description = db.one("SELECT ml_describe(%s)", any_learner.train(db, missing="skip"))
    assert (description["rows"], description["rows_skipped"]) == (
        complete_row_count,
        240 - complete_row_count,
    )
    options = {"missing": "error", "features": ["a", "c"]}
    assert_training_fails(db, any_learner, "", options, message='"c"')


def test_unseen_null_and_extreme_values_give_finite_scores(db, any_learner):
    model = any_learner.train(db)
    for replacements in (
        {"kind": "'never seen'::text"},
        {"a": "NULL::float8", "b": "NULL::int", "c": "NULL::float8", "kind": "NULL::text"},
        {"a": "a * 1e12", "c": "-1e12"},
    ):
        scores = any_learner.score(db, model, build_source(any_learner, "n < 20", **replacements))
        assert np.isfinite(scores).all()
        if any_learner.is_classifier:
            assert_allclose(scores.sum(axis=1), 1)


def test_null_model_or_row_returns_null(db, any_learner):
    model, build_expression = any_learner.train(db), any_learner.build_score_expression
    null_model_result = db.one(
        f"SELECT {build_expression('NULL::bytea')} FROM {any_learner.table} t LIMIT 1"
    )
    null_row_result = db.one(f"SELECT {build_expression(x=f'NULL::{any_learner.table}')}", model)
    assert null_model_result in (None, [None]) and null_row_result in (None, [None])


@pytest.mark.parametrize(
    "replacements",
    [
        {"c": "0.1::float8", "kind": "'same'::text"},
        {"c": "NULL::float8", "kind": "NULL::text"},
        {"c": "2 * a + 1"},
        {"a": "a * 1e-150", "b": "b * 1e150::float8", "c": "c + 1700000000"},
    ],
    ids=["constant", "all NULL", "collinear", "extreme scales"],
)
def test_degenerate_columns_are_supported(db, any_learner, replacements):
    source = build_source(any_learner, **replacements)
    scores = any_learner.score(db, any_learner.train(db, source), source)
    assert np.isfinite(scores).all()
    assert scores.std(axis=0).max() > 0.1


def test_training_on_four_rows_succeeds(db, supervised):
    labels = {"binary": ["f", "f", "t", "t"], "multiclass": ["p", "q", "r", "r"]}
    y = labels.get(supervised.task, [1.5, 2.5, 3.5, 4.5])
    source = f"(SELECT n, n AS a, y FROM unnest(ARRAY{y}) WITH ORDINALITY AS toy (y, n))"
    model = supervised.train(db, source, features=["a"])
    scores = supervised.score(db, model, source)
    assert np.isfinite(scores).all()
    # Five neighbours are all of the rows, and pruning may leave only the root.
    if supervised.algorithm != "knn" and supervised.variant != "pruned":
        assert scores[3, -1] > scores[0, -1]


@pytest.mark.parametrize("rows", ["n = 0", "n < 2", "y = (SELECT y FROM {} WHERE n = 0)"])
def test_insufficient_data_gives_model_or_data_exception(db, any_learner, rows):
    source = build_source(any_learner, rows.format(any_learner.table))
    try:
        model = any_learner.train(db, source)
    except psycopg.Error as error:
        assert error.sqlstate == DATA_EXCEPTION and error.diag.message_hint
        assert any_learner.train(db, source, on_error="null") is None
    else:
        assert np.isfinite(any_learner.score(db, model)).all()


def test_absent_class_is_kept_in_class_list(db, classifier):
    source = build_source(classifier, y="y::text")
    present_classes = db.column(f"SELECT DISTINCT y FROM {source} t")
    model = classifier.train(db, source, classes=[*present_classes, "never"])
    classes = db.one("SELECT ml_classes(%s)", model)
    assert sorted(classes) == sorted([*present_classes, "never"])
    probabilities = classifier.score(db, model)
    assert probabilities[:, classes.index("never")].mean() < 0.02
    assert_allclose(probabilities.sum(axis=1), 1)
    assert_training_fails(
        db,
        classifier,
        source,
        {"classes": [*present_classes[1:], "never"]},
        message=present_classes[0],
    )


def test_positive_option_selects_predicted_class(db, classifier):
    source = build_source(classifier, y="CASE WHEN a + n % 3 > 1 THEN 'left' ELSE 'stayed' END")
    for positive in ("left", "stayed"):
        model = classifier.train(db, source, positive=positive)
        assert db.one("SELECT ml_describe(%s)", model)["positive"] == positive
        assert db.one("SELECT ml_classes(%s)", model) == ["left", "stayed"]
        query = f"SELECT ml_auc(y = %s, ml_predict(%s, t)) FROM {source.replace('%', '%%')} t"
        assert db.one(query, positive, model) > 0.7


def test_class_weight_equals_row_weight(db, classifier):
    label = "true" if classifier.task == "binary" else "mid"
    by_class = classifier.train(db, class_weight={label: 3})
    source = build_source(classifier, w=f"CASE WHEN y = '{label}' THEN 3 ELSE 1 END")
    by_row = classifier.train(db, source, weight="w")
    assert_allclose(classifier.score(db, by_class), classifier.score(db, by_row), atol=1e-6)


def test_on_error_null_affects_only_failing_group(db, any_learner):
    source = build_source(any_learner, a="CASE WHEN n = 7 THEN 'Infinity' ELSE a END")
    assert_training_fails(db, any_learner, source, {}, message='"a"')
    aggregate = any_learner.build_aggregate(on_error="null")
    rows = db.rows(f"SELECT n % 2, {aggregate} IS NULL FROM {source} t GROUP BY 1 ORDER BY 1")
    assert rows == [(0, False), (1, True)]


def test_invalid_input_error_names_option_or_column(db, any_learner):
    learner = any_learner
    assert_training_fails(
        db, learner, "", {"sead": 1}, state=INVALID_PARAMETER, message="sead", hint="seed"
    )
    assert_training_fails(db, learner, "", {"features": ["a", "kin"]}, state="42703", message="kin")
    assert_training_fails(db, learner, build_source(learner, a="point(0, 0)"), {}, state="42804")
    for weight in ("-1", "NULL::int"):
        assert_training_fails(
            db, learner, build_source(learner, w=weight), {"weight": "w"}, message='"w"'
        )

    model, scoring = learner.train(db), f"SELECT {learner.build_score_expression()} FROM"
    db.fails(f"{scoring} (SELECT a, b, c FROM {learner.table}) t", model, message='"kind"')
    db.fails(
        f"{scoring} {build_source(learner, c='''float8 'Infinity' ''')} t", model, message='"c"'
    )
    db.fails(f"SELECT {learner.build_score_expression(x='ARRAY[1, 2]')}", model, message="4")


def test_corrupt_model_is_rejected(db, any_learner):
    model = any_learner.train(db)
    corrupt_models = [b"", model[:10], model[:-8], model + bytes(8)]
    for offset in np.linspace(16, len(model) - 1, 6).astype(int):
        corrupt_models.append(model[:offset] + bytes([model[offset] ^ 1]) + model[offset + 1 :])
    query = f"SELECT {any_learner.build_score_expression()} FROM {any_learner.table} t"
    db.execute(query, model)  # so that the valid model is in the cache
    for corrupt_model in corrupt_models:
        assert db.fails(query, corrupt_model, state="XX001").message_hint


def test_fit_exceeding_memory_budget_is_rejected(db, any_learner):
    wide_source = build_source(any_learner, a="array_fill(a, ARRAY[2000])")
    with db.settings({"fitmodel.max_memory": "128kB"}):
        assert_training_fails(
            db, any_learner, wide_source, {}, state="53200", hint="fitmodel.max_memory"
        )
    assert any_learner.train(db) is not None


def test_backend_is_usable_after_cancellation(db, any_learner):
    start = time.perf_counter()
    expected = any_learner.train(db)
    milliseconds = 1000 * (time.perf_counter() - start)
    # One fit may end before its timeout, so the statement repeats it until the timeout expires.
    fit = f"SELECT {any_learner.build_aggregate()} FROM {any_learner.table} t WHERE n > -repetition"
    repetitions = "(SELECT generate_series(1, 100000) AS repetition) s"
    repeated_fits = f"SELECT count(({fit})) FROM {repetitions}"
    for fraction in (0.2, 0.5, 0.8):
        with pytest.raises(psycopg.errors.QueryCanceled, match="statement timeout"):
            db.one_with_timeout(1 + int(fraction * milliseconds), repeated_fits)
        assert db.is_single_threaded()
    assert any_learner.train(db) == expected
