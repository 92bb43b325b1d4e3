"""Untidy values are read alike in any row order, in training and in scoring."""

import pytest

from test_column_inference import assert_same_predictions, get_encodings
from test_json_columns import EXACT_TREE, create_documents

MAX_ERROR = "SELECT max(abs(y - ml_predict(%s, {}))) FROM t"


def assert_exact_fit(db, model):
    for row in "t", "to_jsonb(t)":
        assert db.one(MAX_ERROR.format(row), model) < 1e-9


@pytest.mark.parametrize(
    "documents",
    [
        ['["a", "x"]', '["b", "x"]', '{"0": "a"}', '{"0": "b"}'],
        ["[1.5, 0]", "[2.5, 0]", '{"0": 1.5}', '{"0": 2.5}'],
        ["[1.5]", "[2.5]"] * 49 + ["{}", '{"0": 2.5}'],
    ],
    ids=["tags and keys", "elements and keys", "elements and a rare key"],
)
def test_array_index_and_object_key_are_one_path(db, documents):
    literals = ", ".join(f"'{document}'" for document in documents)
    create_documents(db, f"(ARRAY[{literals}])[mod(i, {len(documents)}) + 1]", "mod(i, 2) + 0.5")
    model = db.one("SELECT ml_train_linear(t, 'y', %s) FROM t", {"alpha": 1e-9})
    assert db.one("SELECT avg(y - ml_predict(%s, t)) FROM t", model) == pytest.approx(0, abs=1e-4)
    assert_exact_fit(db, db.one("SELECT ml_train_tree(t, 'y', %s) FROM t", EXACT_TREE))


@pytest.mark.parametrize("options", [{}, {"missing": "skip"}])
def test_null_elements_of_integer_tags_do_not_depend_on_the_row_order(db, options):
    db.execute(
        """CREATE TABLE t AS SELECT items::int[], y::float8 FROM generate_series(1, 10),
           (VALUES ('{NULL,NULL}', 1.5), (NULL, 1.5), ('{1,NULL}', 2.5), ('{2,3}', 3.5),
                   ('{}', 4.5), ('{4}', 5.5)) v (items, y)"""
    )
    query = "SELECT ml_train_tree(t, 'y', %s ORDER BY y {}) FROM t"
    first, second = (db.one(query.format(order), EXACT_TREE | options) for order in ["ASC", "DESC"])
    assert_same_predictions(db, first, second)
    if not options:
        assert_exact_fit(db, first)
        expression = db.one("SELECT ml_export(%s, 'sql')", first)
        assert db.one(f"SELECT max(abs(y - ({expression}))) FROM t") < 1e-9


def test_multidimensional_array_is_scored_from_json(db):
    db.execute(
        """CREATE TABLE t AS SELECT ARRAY[[1, 2], [3, i]] AS matrix, i * 0.5::float8 AS y
           FROM generate_series(1, 20) i"""
    )
    model = db.one("SELECT ml_train_tree(t, 'y', %s) FROM t", EXACT_TREE)
    assert_exact_fit(db, model)
    row = {"matrix": [[1, 2, 3], [4, 5, 6]]}
    db.fails("SELECT ml_predict(%s, %s)", model, row, message="has 6 values, but the model takes 4")


@pytest.mark.parametrize("expression", ["i + 0.5", "date '2024-01-01' + i"])
def test_unparsable_text_is_null_unless_unseen_values_are_errors(db, expression):
    db.execute(
        f"""CREATE TABLE t AS SELECT ({expression})::text AS c, i::float8 AS y
            FROM generate_series(1, 99) i"""
    )
    model, strict_model = (
        db.one("SELECT ml_train_linear(t, 'y', %s) FROM t", options)
        for options in [{}, {"unseen": "error"}]
    )
    rows = "FROM (VALUES ('n/a'), ('Infinity'), ('0000-00-00'), (NULL)) t (c)"
    for prediction in "ml_predict(m, t)", db.one("SELECT ml_export(%s, 'sql')", model):
        query = f"SELECT {prediction.replace('%', '%%')} {rows}, (SELECT %s::bytea) model (m)"
        assert db.column(query, model) == pytest.approx([50] * 4)
    db.fails(f"SELECT ml_predict(%s, t) {rows}", strict_model, state="42804", message='"n/a"')


@pytest.mark.parametrize(
    "expression",
    ["'store' || i / 2000", "CASE WHEN i > 90000 THEN 'store' || mod(i, 50) END"],
    ids=["sorted", "NULL in the first rows"],
)
def test_single_pass_aggregate_keeps_the_rows_of_an_unsettled_category(db, expression):
    db.execute("SET fitmodel.max_memory = '32MB'")
    row_count = db.one(
        f"""SELECT ml_describe(ml_train_bayes(t, 'y', '{{"max_categories": 40}}')) -> 'rows' FROM (
            SELECT {expression} AS store, mod(i, 7) AS x, mod(i, 3) = 0 AS y
            FROM generate_series(1, 92000) i) t"""
    )
    assert row_count == 92000


def test_options_that_need_a_number_read_a_key_as_one(db):
    db.execute(
        """CREATE TABLE t AS SELECT mod(i, 10) AS tier_id, mod(i, 10) ^ 2 + 0.5 AS y
           FROM generate_series(1, 100) i"""
    )
    model = db.one("SELECT ml_train_linear(t, 'y', %s) FROM t", {"basis": {"tier_id": "poly:2"}})
    assert_exact_fit(db, model)
    model = db.one("SELECT ml_train_boosting(t, 'y', %s) FROM t", {"monotone": {"tier_id": 1}})
    assert get_encodings(db, model) == {"tier_id": "number"}

    query = "SELECT * FROM ml_select_features('t', 'y', 'tree', %s, folds => 2)"
    for options, expected_count in ({}, 1), ({"categorical": ["tier_id"]}, 0):
        db.execute(query, options)
        assert sum("categories: tier_id" in n.message for n in db.notices) == expected_count


def test_json_paths_in_options(db):
    create_documents(db, "jsonb_build_object('size', i)", "i * 0.5", row_count=20)
    query = "SELECT ml_train_tree(t, 'y', %s) FROM (SELECT *, 1 AS x FROM t) t"
    db.fails(query, {"exclude": ["doc.size"]}, state="42703", message="is a JSON path", hint="#-")
    model = db.one(query, {"exclude": ["doc"], "encode": {"doc.size": "category"}})
    assert get_encodings(db, model) == {"x": "number"}


def test_json_that_jsonb_rejects_names_its_column(db):
    query = "SELECT ml_train_tree(t, 'y') FROM (SELECT %s::text::json AS doc, 1.5 AS y) t"
    model = db.one(query, '{"a": 1}')
    document = r'{"a": "\u0000"}'
    assert 'column "doc"' in db.fails(query, document).context
    query = "SELECT ml_predict(%s, t) FROM (SELECT %s::text::json AS doc) t"
    assert 'column "doc"' in db.fails(query, model, document).context


@pytest.mark.parametrize("value", ["(i % 50 + 0.5)::text", "(date '2024-01-01' + i % 50)::text"])
def test_missing_markers_in_parsed_text_are_null(db, value):
    db.execute(
        f"""CREATE TABLE clean AS SELECT CASE WHEN i > 5 THEN {value} END AS x, sin(i) AS y, i
            FROM generate_series(1, 200) i;
            CREATE TABLE t AS
            SELECT coalesce(x, (ARRAY['N/A', ' null ', '-', 'None', ''])[i]) AS x, y FROM clean"""
    )
    clean_model = db.one("SELECT ml_train_tree(c, 'y') FROM (SELECT x, y FROM clean) c")
    model = db.one("SELECT ml_train_tree(t, 'y') FROM t")
    assert model == clean_model
