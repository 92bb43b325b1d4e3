"""Exported SQL against the scoring functions: extreme values, label matching, name resolution."""

import sys

import numpy as np
import psycopg
import pytest

from support.model_files import (
    CITIES,
    IMPORT,
    assert_predictions,
    build_lightgbm_file,
    build_xgboost_file,
)

SMALL_ENSEMBLE_OPTIONS = {"n_estimators": 4, "min_samples_leaf": 2}
TARGETS = {
    "regression": "(1 + i % 5 + i % 7 / 7.0)::float8",
    "binary": "i % 5 + i % 3 > 2",
    "multiclass": "((i % 5 + i % 2) / 2)::text",
}
MODELS = [
    ("linear", "regression", {}),
    ("linear", "regression", {"alpha": 0.01, "loss": "poisson"}),
    ("linear", "regression", {"alpha": 0.01, "basis": {"x": "spline:3"}}),
    ("linear", "regression", {"alpha": 0.01, "basis": {"x": "poly:3"}}),
    ("pca", None, {}),
    ("tree", "regression", {}),
    ("forest", "regression", SMALL_ENSEMBLE_OPTIONS),
    ("boosting", "regression", SMALL_ENSEMBLE_OPTIONS | {"loss": "poisson"}),
    *(
        (learner, task, options)
        for task in ("binary", "multiclass")
        for learner, options in (
            ("logistic", {"alpha": 0.01}),
            ("svm", {"kernel": "linear"}),
            ("bayes", {"covariance": "naive"}),
            ("bayes", {"covariance": "shared"}),
            ("forest", SMALL_ENSEMBLE_OPTIONS),
            ("boosting", SMALL_ENSEMBLE_OPTIONS),
        )
    ),
]
MAGNITUDES = [5e-324, 1e-310, 1e-200, 1e-160, 0.3, 3e3, 1e120, 1e160, 1e300, sys.float_info.max]
FLOATS = ["NULL", "NaN", 0, *MAGNITUDES, *(-value for value in MAGNITUDES)]


def train_model(db, learner, task, columns, options):
    """Trains on 70 rows of `columns`, a select list over the integer i."""
    target = f", {TARGETS[task]} AS y" if task else ""
    rows = f"(SELECT {columns}{target} FROM generate_series(1, 70) i) t".replace("%", "%%")
    arguments = "t, 'y'" if task else "t"
    return db.one(f"SELECT ml_train_{learner}({arguments}, %s) FROM {rows}", options)


def assert_export_matches(db, model, task, column_type, values, other_columns=""):
    """Compares the export with scoring for each value of x that scoring accepts."""
    calls = [("ml_predict(%s, t)" if task else "ml_transform(%s, t)", {})]
    if task == "multiclass":
        calls = [(f"ml_proba(%s, t, '{label}')", {"class": label}) for label in (0, 2)]
    db.execute(f"DROP TABLE IF EXISTS inputs; CREATE TABLE inputs (id int, x {column_type})")
    for index, value in enumerate(values):
        text = None if value == "NULL" else str(value)
        db.execute(f"INSERT INTO inputs VALUES (%s, %s::text::{column_type})", index, text)
    for call, options in calls:
        expression = db.one("SELECT ml_export(%s, 'sql', %s)", model, options)
        compared_count = 0
        for index, value in enumerate(values):
            row = f"(SELECT x{other_columns} FROM inputs WHERE id = {index}) t"
            try:
                expected = db.array(f"SELECT {call} FROM {row}", model)
            except psycopg.DataError as error:
                assert "overflow" in str(error)
                continue
            if np.isfinite(expected).all():
                actual = db.array(f"SELECT {expression} FROM {row}")
                np.testing.assert_allclose(actual, expected, 1e-9, 1e-12, err_msg=f"x = {value!r}")
                compared_count += 1
        assert compared_count >= min(len(values), 5)


@pytest.mark.parametrize(("learner", "task", "options"), MODELS)
@pytest.mark.parametrize("column", ["(i % 5 - 2) * 16", "(i % 5 - 2) / 1024.0", "i % 5 + 0.1"])
def test_export_matches_scoring_on_extreme_floats(db, learner, task, options, column):
    """The first two columns have a mean of exactly 0, so centering leaves a tiny input tiny."""
    model = train_model(db, learner, task, f"({column})::float8 AS x", options)
    assert_export_matches(db, model, task, "float8", FLOATS)


@pytest.mark.parametrize(("learner", "task"), [("linear", "regression"), ("logistic", "binary")])
@pytest.mark.parametrize(
    "column", ["(i % 5 + 5) * -1e307", "(i % 5 - 2) * 1e307", "i % 5 * 1e-308"]
)
def test_export_matches_scoring_after_extreme_training_values(db, learner, task, column):
    model = train_model(db, learner, task, f"({column})::float8 AS x", {"alpha": 0.01})
    assert_export_matches(db, model, task, "float8", FLOATS)


def test_spline_overflow_is_not_scored_as_missing(db):
    model = train_model(db, "linear", "regression", "i / 1024.0 AS x", {"basis": {"x": "spline:3"}})
    db.fails("SELECT ml_predict(%s, ARRAY[1.7e308::float8])", model, message="overflows")


def test_exported_log_link_is_accurate_near_overflow(db):
    db.execute("CREATE TABLE t AS SELECT i::float8 AS x, exp(i) AS y FROM generate_series(0, 5) i")
    model = db.one("SELECT ml_train_linear(t, 'y', %s) FROM t", {"loss": "poisson", "alpha": 0})
    expression = db.one("SELECT ml_export(%s, 'sql')", model)
    query = f"SELECT {expression} FROM (VALUES (%s::float8)) t (x)"
    for x in (705, -720):
        assert db.one(query, x) == pytest.approx(np.exp(x), rel=1e-3, abs=0)
    db.fails(query, 720, state="22003")


@pytest.mark.parametrize(("learner", "options"), [("linear", {}), ("tree", {})])
@pytest.mark.parametrize(
    ("column_type", "column", "values"),
    [
        ("boolean", "i % 5 > 1", [True, False]),
        ("bigint", "i % 5", [-(2**63), 2**53 + 1, 2**63 - 1]),
        ("real", "i % 5 - 2", ["1e-45", "-3.4e38", "NaN"]),
        ("numeric", "i % 5 - 2", ["5e-324", "1e300", "NaN"]),
        ("money", "i % 5", ["-92233720368547758.08", "0.01"]),
        ("date", "date '2024-01-01' + i % 5", ["4713-01-01 BC", "2024-01-03", "5874897-12-31"]),
        ("timestamptz", "date '2024-01-01' + i % 5", ["4713-01-01 BC", "294276-12-31 12:00Z"]),
        ("timetz", "time '10:00' + i % 5 * interval '1 h'", ["24:00-15:59", "00:00+15:59"]),
        ("interval", "i % 5 * interval '1 d'", ["178000000 years", "-1 us"]),
    ],
)
def test_export_matches_scoring_on_extreme_values_of_each_type(
    db, learner, options, column_type, column, values
):
    model = train_model(db, learner, "regression", f"({column})::{column_type} AS x", options)
    assert_export_matches(db, model, "regression", column_type, [*values, "NULL"])


@pytest.mark.parametrize("learner", ["linear", "tree"])
@pytest.mark.parametrize(
    ("column_type", "levels"),
    [
        ("numeric", [2**53, 2**53 + 1, 10**30, 10**30 + 1, "0.33333333333333333333"]),
        ("bigint", [-(2**63), 0, 2**53, 2**53 + 1, 2**63 - 1]),
        ("real", [0.1, 123456792, 123456800, 1e-45, 3e38]),
        ("float8", [0.3, 0.1 + 0.2, 5e-324, 2.0**60, 1e308]),
        ("smallint", [0, 1, 1, 0, 1]),
    ],
)
def test_export_matches_scoring_on_numeric_categories(db, learner, column_type, levels):
    column = f"('{{{', '.join(map(str, levels))}}}'::{column_type}[])[i % 5 + 1] AS x"
    model = train_model(db, learner, "regression", column, {"categorical": ["x"]})
    nan_values = [] if "int" in column_type else ["NaN"]
    assert_export_matches(db, model, "regression", column_type, [*levels, 7, "NULL", *nan_values])


@pytest.mark.parametrize(
    ("learner", "options"),
    [
        ("linear", {}),
        ("tree", {}),
        ("tree", {"ordinal": {"x": ["Paris", "Évry", "ab", "AB", "AB "]}}),
    ],
)
def test_text_matching_ignores_case_and_surrounding_spaces(db, learner, options):
    column = "(ARRAY['Paris', 'Évry', 'ab', 'AB', 'AB '])[i % 5 + 1] AS x"
    model = train_model(db, learner, "regression", column, options)
    matched_levels = {
        **{level: level for level in ("Paris", "Évry", "ab", "AB", "AB ")},
        "  pARIS ": "Paris",
        "ÉVRY": "Évry",
        "ab  ": "ab",
        "AB  ": "AB",
        **dict.fromkeys(["évry", "Ab", " ab", "Pa ris", ""], "unseen"),
    }
    rows = "unnest(%s::text[]) AS u (x)"
    query = f"SELECT ml_predict(%s, t) FROM (SELECT x FROM {rows}) t"
    expected = db.array(query, model, list(matched_levels.values()))
    expression = db.one("SELECT ml_export(%s, 'sql')", model)
    actual = db.array(f"SELECT {expression} FROM {rows}", list(matched_levels))
    np.testing.assert_allclose(actual, expected, 1e-9)


@pytest.mark.parametrize("learner", ["linear", "tree"])
def test_text_is_matched_among_many_categories(db, learner):
    model = train_model(db, learner, "regression", "'Level ' || i % 35 AS x", {})
    db.execute("CREATE TABLE t AS SELECT 'Level ' || i AS x FROM generate_series(0, 35) i")
    expected = db.array("SELECT ml_predict(%s, t) FROM t", model)
    expression = db.one("SELECT ml_export(%s, 'sql')", model)
    actual = db.array(f"SELECT {expression} FROM (SELECT ' ' || upper(x) AS x FROM t) u")
    np.testing.assert_allclose(actual, expected, 1e-9)


@pytest.mark.parametrize("column_type", ["boolean", "bigint", "real", "numeric"])
def test_imported_indicator_accepts_any_column_type(db, column_type):
    model = db.one(IMPORT, "lightgbm", build_lightgbm_file([CITIES], "[0:1] -1:0:1:2:3"), {})
    rows = f"(SELECT unnest('{{0, 1, NULL}}'::{column_type}[]) AS a, 'Genève' AS c) t"
    assert_predictions(db, model, rows, [10, 11, 10])


def test_imported_category_codes_accept_boolean(db):
    model = db.one(IMPORT, "lightgbm", build_lightgbm_file(None, "[0:1] -1:0:1"), {})
    rows = "(SELECT 0.75 AS a, unnest(ARRAY[false, true, NULL]) AS c) t"
    assert_predictions(db, model, rows, [1, 11, 1])


def test_imported_category_codes_treat_nan_as_missing(db):
    """Missing values go right in all three trees, and unlisted codes go left."""
    text = build_xgboost_file({"offsets": [], "values": []}, [3, 4, 2], default_left=0)
    model = db.one(IMPORT, "xgboost", text, {})
    rows = "(SELECT unnest('{1, 9, NULL, NaN}'::float8[]) AS c) t"
    assert_predictions(db, model, rows, [10, 0, 60, 60])


SHADOWING_OBJECTS = """
CREATE DOMAIN day AS date;
CREATE DOMAIN code AS numeric;
CREATE TABLE samples AS
SELECT ARRAY[i % 5, i % 3]::float8[] AS x, (date '2024-01-01' + i % 7)::day AS d,
       (i % 4 * 4e15)::code AS k, (i % 3)::text AS s, (i % 5 + i % 2) / 2 AS y
FROM generate_series(1, 70) i;
DO $$
DECLARE
    signature text;
    operator text[];
BEGIN
    FOREACH signature IN ARRAY ARRAY[
        'array_ndims(float8[]) RETURNS int', 'array_lower(float8[], int) RETURNS int',
        'unnest(float8[]) RETURNS float8', 'date_part(text, day) RETURNS float8'
    ] LOOP
        EXECUTE format('CREATE FUNCTION %s LANGUAGE plpgsql AS %L', signature,
                       'BEGIN RAISE ''captured''; END');
    END LOOP;
    FOREACH operator SLICE 1 IN ARRAY ARRAY[
        ['/', 'int', 'float8'], ['/', 'float8', 'int'], ['+', 'int', 'float8'],
        ['-', 'int', 'float8'], ['^', 'float8', 'int'], ['>', 'float8', 'int'],
        ['<', 'day', 'day'], ['=', 'code', 'code'], ['+', 'code', 'real']
    ] LOOP
        EXECUTE format('CREATE OR REPLACE FUNCTION capture(%s, %s) RETURNS float8 '
                       'LANGUAGE plpgsql AS %L', operator[2], operator[3],
                       'BEGIN RAISE ''captured''; END');
        EXECUTE format('CREATE OPERATOR %s (LEFTARG = %s, RIGHTARG = %s, FUNCTION = capture)',
                       VARIADIC operator);
    END LOOP;
END $$;
"""


@pytest.mark.parametrize("learner", ["logistic", "bayes", "forest"])
@pytest.mark.parametrize("target", ["y", "least(y, 1)"])
def test_user_objects_do_not_capture_names(db, learner, target):
    db.execute(SHADOWING_OBJECTS)
    options = {"categorical": ["k"]} | {
        "logistic": {"alpha": 0.1},
        "forest": SMALL_ENSEMBLE_OPTIONS,
    }.get(learner, {})
    rows = f"(SELECT x, d, k, s, {target}::text AS y FROM samples) t"
    model = db.one(f"SELECT ml_train_{learner}(t, 'y', %s) FROM {rows}", options)
    expected = db.array("SELECT ml_proba(%s, t, '0') FROM samples t", model)
    expression = db.one("SELECT ml_export(%s, 'sql', %s)", model, {"class": 0})
    # A temporary table's row type shadows even a type in pg_catalog.
    db.execute("CREATE TEMP TABLE float8 (); CREATE TEMP TABLE text ()")
    actual = db.array(f"SELECT {expression} FROM samples")
    db.execute("DISCARD TEMP")
    np.testing.assert_allclose(actual, expected, 1e-9, 1e-12)


@pytest.mark.parametrize("learner", ["logistic", "bayes", "boosting"])
def test_expression_is_valid_in_a_generated_column(db, learner):
    columns = "i % 5 / 2.0 AS x, (i % 3)::text AS s, date '2024-01-01' + i % 7 AS d"
    model = train_model(db, learner, "binary", columns, {})
    expression = db.one("SELECT ml_export(%s, 'sql')", model)
    db.execute(
        "CREATE TABLE t (x numeric, s text, d date, "
        f"p float8 GENERATED ALWAYS AS ({expression}) STORED);"
        "INSERT INTO t VALUES (1.5, '2', '2024-01-04')"
    )
    actual, expected = db.row("SELECT p, ml_predict(%s, t) FROM t", model)
    assert actual == pytest.approx(expected, rel=1e-9)
