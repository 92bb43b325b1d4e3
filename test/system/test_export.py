"""ml_export: SQL on a database without the extension, the JSON round trip, and DOT."""

import json
import re

import numpy as np
import pytest

CREATE_TABLES = r"""
CREATE TYPE size AS ENUM ('small', 'medium', 'large');
CREATE TABLE inputs AS
SELECT i AS row_id,
       CASE WHEN i % 11 = 0 THEN 'NaN' WHEN i % 13 > 0 THEN sin(i) END AS "Unit ""Price",
       (i * 7 % 23 / 10.0)::float4 AS ratio,
       (i * 5 % 19 / 3.0)::numeric(9, 3) AS amount,
       (i * 3 % 17 / 4.0)::money AS fee,
       nullif(i % 5, 4) = 1 AS flag,
       date '2024-01-01' + i * 11 % 300 AS day,
       timestamptz '2024-03-01 00:00+09' + i * 13 % 97 * interval '7 h 0.25 s' AS event_time,
       time '08:00' + i % 29 * interval '17 min' AS time_of_day,
       i % 31 * interval '1 mon 3 d 1.5 s' AS duration,
       (ARRAY['O''Hare', '<b>&amp;', '서울', 'back\slash', 'say "hi"', NULL])[i % 6 + 1] AS 도시,
       (ARRAY['a', 'bb', 'ccc'])[i / 7 % 3 + 1]::char(4) AS score,
       (ARRAY['small', 'medium', 'large', NULL])[i / 3 % 4 + 1]::size AS size,
       9007199254740992 + i / 5 % 3 AS big_code,
       (i / 2 % 3 / 10.0)::float4 AS small_code,
       date '2020-02-28' + i / 11 % 3 AS day_code,
       ARRAY[cos(i), nullif(i % 9, 3)] AS scores
FROM generate_series(1, 500) i;
CREATE TABLE labelled AS
SELECT t.*, (row_id::bigint * row_id * 7919 % 1009) / 100.0 + 3 * coalesce(length(도시), 9) AS value
FROM inputs t;
UPDATE inputs SET 도시 = 'unseen', big_code = 5 WHERE row_id % 17 = 0;
UPDATE inputs SET scores = '[0:1]={0.5,NULL}' WHERE row_id % 19 = 0;
UPDATE inputs SET scores = '{{-0.5},{7}}' WHERE row_id % 23 = 0;
"""
COLUMN_OPTIONS = {
    "exclude": ["row_id", "value"],
    "categorical": ["big_code", "small_code", "day_code"],
    "ordinal": ["size"],
}
TARGETS = {
    "regression": "value::float8",
    "binary": "value > 20",
    "multiclass": r"(ARRAY['it''s', 'a\b', '셋'])[width_bucket(value, ARRAY[16, 24]) + 1]",
}
FEW_TREES = {"n_estimators": 6}


@pytest.fixture(scope="module")
def extension_db(module_db):
    module_db.execute(CREATE_TABLES)
    return module_db


@pytest.fixture(scope="module")
def plain_db(new_module_database):
    database = new_module_database()
    database.execute(CREATE_TABLES)
    database.execute("SET standard_conforming_strings = off; SET TimeZone = 'America/Lima'")
    return database


def train_model(db, learner, target, options):
    rows = f"SELECT *, {TARGETS[target]} AS y FROM labelled"
    return db.one(
        f"SELECT ml_train_{learner}(t, 'y', %s) FROM ({rows}) t", COLUMN_OPTIONS | options
    )


def evaluate_exported_sql(extension_db, plain_db, model, **options):
    sql = extension_db.one("SELECT ml_export(%s, 'sql', %s)", model, options)
    return plain_db.column(f"SELECT {sql} FROM inputs ORDER BY row_id")


@pytest.mark.parametrize(
    ("learner", "target", "options"),
    [
        ("linear", "regression", {}),
        ("linear", "regression", {"loss": "poisson", "alpha": 0.01}),
        *(("logistic", target, {"alpha": 0.01}) for target in ("binary", "multiclass")),
        ("logistic", "binary", {"alpha": 0.01, "positive": False}),
        *(("tree", target, {"min_samples_leaf": 1}) for target in TARGETS),
        *(("forest", target, FEW_TREES) for target in TARGETS),
        *(("boosting", target, FEW_TREES) for target in TARGETS),
        ("boosting", "regression", FEW_TREES | {"loss": "poisson"}),
    ],
)
def test_exported_sql_matches_the_scoring_functions(
    extension_db, plain_db, learner, target, options
):
    model = train_model(extension_db, learner, target, options)
    from_clause = "FROM inputs t ORDER BY row_id"
    if target == "multiclass":
        labels = extension_db.column(f"SELECT ml_classify(%s, t) {from_clause}", model)
        assert evaluate_exported_sql(extension_db, plain_db, model) == labels
    else:
        expected = extension_db.array(f"SELECT ml_predict(%s, t) {from_clause}", model)
        np.testing.assert_allclose(
            evaluate_exported_sql(extension_db, plain_db, model), expected, 1e-9, 1e-12
        )
    if target != "regression":
        label = extension_db.one("SELECT (ml_classes(%s))[1]", model)
        expected = extension_db.array(
            f"SELECT ml_proba(%s, t, %s::text) {from_clause}", model, label
        )
        actual = evaluate_exported_sql(extension_db, plain_db, model, **{"class": label})
        np.testing.assert_allclose(actual, expected, 1e-9, 1e-12)


def test_sql_of_deep_or_many_trees_runs_with_a_small_stack(db):
    db.execute("CREATE TABLE t AS SELECT i AS x, i % 2 = 0 AS y FROM generate_series(1, 1500) i")
    for learner, options in (
        ("tree", {"max_depth": 1500, "min_samples_leaf": 1}),
        ("boosting", {"n_estimators": 3000, "max_depth": 1}),
    ):
        model = db.one(f"SELECT ml_train_{learner}(t, 'y', %s) FROM t", options)
        sql = db.one("SELECT ml_export(%s, 'sql')", model)
        expected = db.array("SELECT ml_predict(%s, t) FROM t WHERE x < 50 ORDER BY x", model)
        with db.settings({"max_stack_depth": "200kB"}):
            actual = db.array(f"SELECT {sql} FROM t WHERE x < 50 ORDER BY x")
        np.testing.assert_allclose(actual, expected, 1e-9)


def test_exported_sql_handles_extreme_scores(db):
    db.load("t", {"x": [1.0, 2, 3, 4, 5, 6], "y": [False, False, True, False, True, True]})
    sql = db.one("SELECT ml_export(ml_train_logistic(t, 'y'), 'sql') FROM t")
    actual = db.column(f"SELECT {sql} FROM (VALUES (-1e9), (1e9)) t (x)")
    assert actual == pytest.approx([0, 1], abs=1e-300)


@pytest.mark.parametrize(
    ("learner", "target", "options"),
    [
        ("linear", "regression", {}),
        ("logistic", "multiclass", {"alpha": 0.1, "pca": 3}),
        ("svm", "binary", {"kernel": "rbf"}),
        ("knn", "regression", {}),
        ("bayes", "multiclass", {}),
        ("tree", "multiclass", {}),
        ("forest", "regression", FEW_TREES),
        ("boosting", "binary", FEW_TREES),
    ],
)
def test_json_round_trip_preserves_model_bytes(extension_db, learner, target, options):
    model = train_model(extension_db, learner, target, options)
    text = extension_db.one("SELECT ml_export(%s, 'json')", model)
    document = json.loads(text, parse_constant=pytest.fail)
    has_stages = "pca" in options or learner not in ("linear", "bayes")
    assert has_stages == any(field["type"] == "models" for field in document["fields"])
    for json_text in (text, json.dumps(document, sort_keys=True, indent=1)):
        assert extension_db.one("SELECT ml_import('json', %s)", json_text) == model


def test_json_round_trip_preserves_every_value(extension_db):
    document = json.loads(
        extension_db.one(
            "SELECT ml_export(%s, 'json')", train_model(extension_db, "tree", "binary", {})
        )
    )
    document["fields"] += [
        {"name": "a", "type": "f64", "values": ["NaN", "-NaN", "-Infinity", "-0", 5e-324, 1.7e308]},
        {"name": "b", "type": "f32", "values": ["Infinity", float(np.float32(0.1))]},
        {"name": "c", "type": "i64", "values": [str(2**63 - 1), str(-(2**63)), 2**53 - 1]},
        {"name": "d", "type": "u8", "values": [0, 255]},
        {"name": "e", "type": "texts", "values": ["", "\n\x01", "서울"]},
    ]
    reexported = extension_db.one(
        "SELECT ml_export(ml_import('json', %s), 'json')", json.dumps(document)
    )
    assert json.loads(reexported) == document


def test_json_is_validated(extension_db):
    text = extension_db.one(
        "SELECT ml_export(%s, 'json')", train_model(extension_db, "tree", "binary", {})
    )
    import_query = "SELECT ml_import('json', %s)"
    extension_db.fails(
        import_query, text.replace('"splits"', '"other"'), state="XX001", detail='"splits"'
    )
    extension_db.fails(
        import_query, text.replace('"i32"', '"i16"'), state="22023", message='"type"'
    )
    extension_db.fails(import_query, text.replace('"version": 1', '"version": 3'), state="0A000")
    extension_db.fails(import_query, '{"learner": {}}', state="22023", hint="xgboost")
    extension_db.fails(import_query, text[:-9], state="22P02")


def test_dot_escapes_edge_labels(extension_db):
    rows = "SELECT 도시, ascii(도시)::float8 ^ 0.5 AS y FROM labelled"
    model = extension_db.one(f"SELECT ml_train_tree(t, 'y') FROM ({rows}) t")
    dot = extension_db.one("SELECT ml_export(%s, 'dot')", model)
    edges = re.findall(r'^  (\d+) -> (\d+) \[label="((?:[^"\\]|\\.)*)"\];$', dot, re.MULTILINE)
    parsed_edges = [
        (int(parent), int(child), re.sub(r"\\(.)", r"\1", label).replace("&amp;", "&"))
        for parent, child, label in edges
    ]
    nodes_query = (
        "SELECT parent, node, condition FROM ml_tree_nodes(%s) WHERE node > 1 ORDER BY node"
    )
    assert parsed_edges == extension_db.rows(nodes_query, model)
    assert all(
        f"도시 = {level}" in {label.removesuffix(" or null") for _, _, label in parsed_edges}
        for level in ("<b>&amp;", "back\\slash", 'say "hi"')
    )


def test_invalid_arguments_are_rejected(extension_db):
    tree, knn = (
        train_model(extension_db, "tree", "regression", {}),
        train_model(extension_db, "knn", "regression", {}),
    )
    export_query = "SELECT ml_export(%s, %s, %s)"
    extension_db.fails(export_query, tree, "sqll", {}, state="22023", hint='Did you mean "sql"')
    extension_db.fails(export_query, tree, "dot", {"tree": 2}, state="22023", message="no tree 2")
    extension_db.fails(export_query, tree, "sql", {"class": "a"}, state="22023", message='"class"')
    extension_db.fails(export_query, tree, None, {}, state="22004", message="format")
    for format_name in ("sql", "dot"):
        extension_db.fails(export_query, knn, format_name, {}, state="0A000", message="knn")
    assert extension_db.row("SELECT ml_export(NULL::bytea, 'sql'), ml_import('json', NULL)") == (
        None,
        None,
    )


def test_sql_over_the_size_limit_is_rejected_with_a_hint(db):
    # 100 classes each list 1,000 levels of over 400 bytes: 40 MB.
    model = db.one(
        "SELECT ml_train_bayes(r, 'y') FROM (SELECT i / 20 AS y, repeat('a', 400) || mod(i, 1000)"
        " AS level FROM generate_series(0, 1999) i) r"
    )
    db.fails("SELECT ml_export(%s, 'sql')", model, state="54000", message="32 MB", hint="levels")
