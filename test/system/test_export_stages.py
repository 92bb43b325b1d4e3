"""ml_export of models with stages, JSON paths, tags, parsed text and local times."""

import numpy as np
import pytest

# The column names `fm_0`, `tag` and `level` are also names that exported SQL generates.
CREATE_TABLES = r"""
CREATE TABLE inputs AS
SELECT i AS row_id,
       nullif(sin(i), sin(7)) AS fm_0,
       CASE WHEN i % 31 > 0 THEN date '2021-01-01' + i END AS day,
       timestamptz '2024-03-01 00:00+00' + i * 37 % 601 * interval '7 h 7 min 0.25 s' AS login,
       (ARRAY['north', 'South', 'south', NULL])[i % 4 + 1] AS level,
       CASE WHEN i % 29 > 0
            THEN (ARRAY['O''Hare\', 'c"', 'C"'])[i % 3 + 1] || i * 7 % 100 END AS city,
       i * 11 % 150 AS shop_id,
       CASE WHEN i % 23 > 0
            THEN ARRAY['t' || i % 7, 'it''s ' || i % 5, NULL, 't' || i % 3] END AS tag,
       CASE WHEN i % 19 > 0 THEN ' ' || i * 13 % 101 / 4.0 ELSE '' END AS price,
       to_char(date '2023-01-01' + i * 17 % 400, 'YYYY-MM-DD')
           || (ARRAY['', ' 10:20', 'T23:30:00.5Z', ' 01:00:00+09:30'])[i / 3 % 4 + 1] AS shipped,
       CASE WHEN i % 37 > 0 THEN jsonb_build_object(
           'a''"\', jsonb_build_object('size', i * 3 % 41 / 2.0, 'color', 'c' || i % 6),
           'gift', i % 5 < 2,
           'due', to_char(date '2022-01-01' + i * 29 % 500, 'YYYY-MM-DD'),
           'items', jsonb_build_array(jsonb_build_object('sku', 's' || i % 9),
                                      jsonb_build_object('sku', 's' || i % 4))) END AS document
FROM generate_series(1, 900) i;
CREATE TABLE labelled AS
SELECT t.*, 20 + row_id / 30.0 * (1 + (level IS NULL)::int) + coalesce(fm_0, 0) + shop_id % 7
            + row_id * 7 % 100 % 5 + 3 * (row_id % 7 = 2)::int + 2 * (row_id % 9 = 4)::int
            + extract(hour FROM login AT TIME ZONE 'UTC') / 6 + row_id * 13 % 101 / 30.0
            + row_id * 3 % 41 / 10.0 + 2 * (row_id % 5 < 2)::int AS value
FROM inputs t;
DELETE FROM inputs WHERE row_id % 5 = 3 OR row_id % 2 = 0 AND row_id > 100;
UPDATE inputs SET day = day + 700, city = 'unseen', shop_id = -5, level = ' NORTH'
WHERE row_id % 11 = 0;
UPDATE inputs SET city = upper(city) || ' ', tag = '{{T1,unseen},{t2,t2}}', level = '?'
WHERE row_id % 13 = 0;
UPDATE inputs SET tag = '{}', day = '0044-03-15 BC', fm_0 = 1e-320 WHERE row_id % 17 = 0;
UPDATE inputs SET day = '3000000-02-28', login = NULL, shipped = NULL, shop_id = NULL
WHERE row_id = 19;
UPDATE inputs SET document = (ARRAY[
    '{"a''\"\\": {"size": "x", "color": 1}, "gift": 7, "due": "2023-02-29", "items": []}',
    '{"a''\"\\": {"size": " 12.5", "color": " C1"}, "gift": "yes", "due": 5,
      "items": {"sku": "s4"}}',
    '{"a''\"\\": {"size": 1e400, "color": ["c1"]}, "gift": 1.0,
      "items": [[{"sku": ["s4", null]}]]}',
    '{"a''\"\\": {"size": true, "color": null}, "due": "2024-02-29T23:00Z",
      "items": [{"sku": "?"}]}',
    '[1]', '5', 'null'])[row_id / 7 % 7 + 1]::jsonb WHERE row_id % 7 = 0;
"""
COLUMN_OPTIONS = {"exclude": ["row_id", "value"], "timezone": "CET", "max_categories": 50}
TARGETS = {
    "regression": "value::float8",
    "growth": "exp(value / 10)::float8",
    "binary": "value > 50",
    "multiclass": "width_bucket(value, ARRAY[45, 55])::text",
    "many_classes": "(value::int / 2)::text",
}
FEW_TREES = {"n_estimators": 8}


@pytest.fixture(scope="module")
def extension_db(module_db):
    module_db.execute(CREATE_TABLES)
    return module_db


@pytest.fixture(scope="module")
def plain_db(new_module_database):
    database = new_module_database()
    database.execute(CREATE_TABLES)
    database.execute(
        "SET standard_conforming_strings = off; SET TimeZone = 'America/Lima';"
        "SET DateStyle = 'German, DMY'; SET jit = off"
    )
    return database


def train_model(db, learner, target, options):
    rows = f"SELECT *, {TARGETS[target]} AS y FROM labelled"
    return db.one(
        f"SELECT ml_train_{learner}(t, 'y', %s) FROM ({rows}) t", COLUMN_OPTIONS | options
    )


def assert_sql_matches(extension_db, plain_db, model, call, **options):
    sql = extension_db.one("SELECT ml_export(%s, 'sql', %s)", model, options)
    actual = plain_db.column(f"SELECT {sql} FROM inputs ORDER BY row_id")
    expected = extension_db.column(f"SELECT {call} FROM inputs t ORDER BY row_id", model)
    if isinstance(expected[0], str):
        assert actual == expected
    else:
        np.testing.assert_allclose(actual, expected, 1e-9, 1e-12)


@pytest.mark.parametrize(
    ("learner", "target", "options"),
    [
        ("tree", "regression", {"min_samples_leaf": 1}),
        ("tree", "many_classes", {"min_samples_leaf": 1}),
        ("forest", "growth", FEW_TREES),
        ("forest", "binary", FEW_TREES),
        *(("boosting", target, FEW_TREES) for target in ("regression", "binary", "multiclass")),
        ("boosting", "growth", FEW_TREES | {"loss": "poisson"}),
        ("linear", "regression", {"alpha": 0.01}),
        ("linear", "regression", {"alpha": 0.01, "encode": {"day": "calendar", "city": "target"}}),
        ("linear", "regression", {"alpha": 0.01, "basis": {"price": "poly:2"}}),
        ("logistic", "multiclass", {"alpha": 0.01}),
        ("svm", "binary", {"kernel": "linear"}),
        ("bayes", "multiclass", {}),
        ("bayes", "binary", {"covariance": "shared"}),
    ],
)
def test_sql_and_json_match_the_scoring_functions(extension_db, plain_db, learner, target, options):
    model = train_model(extension_db, learner, target, options)
    assert extension_db.one("SELECT ml_import('json', ml_export(%s, 'json'))", model) == model
    if target == "multiclass":
        assert_sql_matches(extension_db, plain_db, model, "ml_classify(%s, t)")
    if target.endswith(("multiclass", "classes")):
        label = extension_db.one("SELECT (ml_classes(%s))[2]", model)
        call = f"ml_proba(%s, t, '{label}'::text)"
        assert_sql_matches(extension_db, plain_db, model, call, **{"class": label})
    else:
        assert_sql_matches(extension_db, plain_db, model, "ml_predict(%s, t)")


@pytest.mark.parametrize(
    "columns",
    [
        "date '2020-01-01' + i AS day, (i / 10.0 - 40 + sin(i * i))::float8 AS y",
        "ARRAY['a' || i % 50, 'b' || i % 31] AS tags, ((i % 50 + i % 31 / 2) / 22)::text AS y",
        "ARRAY(SELECT sin(i * k) FROM generate_series(1, 1100) k) AS wide,"
        " ARRAY['t' || i % 3] AS labels, sin(i) + sin(2 * i) AS y",
    ],
    ids=["additive_trend", "multiclass_linear_score", "more_definitions_than_one_subquery"],
)
def test_sql_of_other_stage_forms(db, columns):
    db.execute(f"CREATE TABLE t AS SELECT {columns} FROM generate_series(1, 400) i; SET jit = off")
    model = db.one("SELECT ml_train_boosting(t, 'y', %s) FROM t", {"n_estimators": 3})
    options = {"class": "1"} if "tags" in columns else {}
    call = "ml_proba(%s, t, '1'::text)" if options else "ml_predict(%s, t)"
    sql = db.one("SELECT ml_export(%s, 'sql', %s)", model, options)
    assert "trend" in db.one("SELECT ml_export(%s, 'json')", model) or "AS addend" in sql
    expected = db.array(f"SELECT {call} FROM t LIMIT 20", model)
    np.testing.assert_allclose(db.column(f"SELECT {sql} FROM t LIMIT 20"), expected, 1e-9, 1e-12)


def test_sql_rejects_unseen_values_of_a_column_without_a_split(db):
    db.execute(
        "CREATE TABLE t AS SELECT i::float8 AS x, 'c' || i % 2 AS color, (i > 50)::int::float8 AS y"
        " FROM generate_series(1, 100) i"
    )
    sql = db.one("SELECT ml_export(ml_train_tree(t, 'y', %s), 'sql') FROM t", {"unseen": "error"})
    query = f"SELECT {sql} FROM (VALUES (99::float8, {{}}::text)) t (x, color)"
    assert db.one(query.replace("{}::", "' C1'::")) == db.one(query.replace("{}::", "NULL::")) == 1
    db.fails(query.replace("{}::", "'red'::"), state="22P02", message="has the unseen value red")


def test_sql_of_a_text_column_is_refused_by_name(db):
    db.execute(
        "CREATE TABLE t AS SELECT 'the parcel ' || i % 9 || ' is late' AS body, i % 9 * 1.5 AS y"
        " FROM generate_series(1, 100) i"
    )
    query = "SELECT ml_export(ml_train_linear(t, 'y', %s), 'sql') FROM t"
    db.fails(query, {"encode": {"body": "text"}}, state="0A000", message='text column "body"')
