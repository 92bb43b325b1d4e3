"""json and jsonb columns: which paths become features, and how they are scored."""

import numpy as np
import pytest

EXACT_TREE = {"max_depth": 30, "min_samples_leaf": 1}


def create_documents(db, document, target="i % 2", row_count=200, sql_type="jsonb"):
    """Creates t (doc, y) from SQL expressions of the row number i."""
    db.execute(
        f"""CREATE TABLE t AS SELECT ({document})::{sql_type} AS doc, ({target})::float8 AS y
            FROM generate_series(1, {row_count}) i"""
    )


def train_linear(db, options=None, source="t"):
    return db.one(f"SELECT ml_train_linear(t, 'y', %s) FROM {source} t", options or {})


def get_terms(db, model):
    return db.column("SELECT term FROM ml_coefficients(%s)", model)[1:]


def get_omitted(db, model):
    query = "SELECT column_name FROM ml_features(%s) WHERE feature_count = 0"
    return db.column(query, model)


def predict_document(db, model, document):
    return db.one("SELECT ml_predict(%s, t) FROM (SELECT %s::jsonb AS doc) t", model, document)


def assert_same_predictions(db, model):
    """Returns the predictions for t, which every form of the row must give."""
    rows = db.rows(
        """SELECT ml_predict(m, t), ml_predict(m, to_jsonb(t)), ml_predict(m, ROW(doc)),
                  ml_predict(m, jsonb_build_array(doc)), ml_predict_batch(m, t) OVER ()
           FROM t, (SELECT %s::bytea) model (m)""",
        model,
    )
    predictions = np.array(rows)
    assert np.abs(predictions - predictions[:, :1]).max() < 1e-12
    return predictions[:, 0]


@pytest.mark.parametrize("sql_type", ["json", "jsonb"])
def test_paths_fit_as_the_columns_that_they_hold(db, sql_type):
    create_documents(
        db,
        """jsonb_build_object('size', jsonb_build_object('cm', i % 7 / 2.0), 'new', i % 5 = 0,
           'color', (ARRAY['red', 'blue', 'green'])[i % 3 + 1], 'a.b', i % 11)""",
        "i % 7 + 3 * (i % 5 = 0)::int + 10 * (i % 3 = 0)::int - i % 11",
        sql_type=sql_type,
    )
    model = train_linear(db)
    coefficients = dict(db.rows("SELECT term, estimate FROM ml_coefficients(%s)", model)[1:])
    assert coefficients == pytest.approx(
        {
            'doc."a.b"': -1,
            "doc.color=green": 0,
            "doc.color=red": 10,
            "doc.new": 3,
            "doc.size.cm": 2,
        },
        abs=1e-9,
    )
    assert assert_same_predictions(db, model) == pytest.approx(db.array("SELECT y FROM t"))


def test_absent_path_and_unusable_value_are_null(db):
    create_documents(db, "jsonb_build_object('a', jsonb_build_object('n', i))", "2 * i")
    model = train_linear(db)
    assert predict_document(db, model, '{"a": {"n": " 7"}, "other": 1}') == pytest.approx(14)
    for value in '"n/a"', '""', "true", "[1]", "{}", "null", "1e400", '"Infinity"':
        assert predict_document(db, model, f'{{"a": {{"n": {value}}}}}') == pytest.approx(201)
    for document in "{}", '{"a": 1}', '[{"a": {"n": 1}}]', "3", "null", None:
        assert predict_document(db, model, document) == pytest.approx(201)
    db.fails("SELECT ml_predict(%s, t) FROM (SELECT 1 AS doc) t", model, state="42804")


@pytest.mark.parametrize(
    ("odd_value", "terms"),
    [
        ("to_jsonb((i % 4)::text)", ["doc.n"]),
        ("CASE WHEN i % 3 = 0 THEN '\"n/a\"' ELSE to_jsonb(i % 4) END", ["doc.n", "doc.n is null"]),
    ],
)
def test_path_of_mostly_numbers_is_a_number(db, odd_value, terms):
    value = f"CASE WHEN i % 2 = 0 THEN to_jsonb(i % 4) ELSE {odd_value} END"
    create_documents(db, f"jsonb_build_object('n', {value})", "i % 4")
    model = train_linear(db)
    assert get_terms(db, model) == terms
    assert_same_predictions(db, model)


def test_integer_ids_are_labels_or_left_out(db):
    create_documents(db, "jsonb_build_object('id', i, 'shop_id', i % 3)", "(i % 3 = 1)::int * 2.5")
    model = train_linear(db)
    assert get_terms(db, model) == ["doc.shop_id=1", "doc.shop_id=2"]
    assert get_omitted(db, model) == ["doc.id"]
    assert_same_predictions(db, model)


def test_path_of_mostly_words_is_a_category(db):
    create_documents(db, """(ARRAY['{"k": 3}', '{"k": "a"}', '{"k": "b"}'])[i % 3 + 1]""", "i % 3")
    model = train_linear(db)
    assert get_terms(db, model) == ["doc.k=a", "doc.k=b"]
    assert predict_document(db, model, '{"k": "3"}') == pytest.approx(0, abs=1e-9)
    assert predict_document(db, model, '{"k": " B"}') == pytest.approx(2)


@pytest.mark.parametrize(
    ("document", "terms"),
    [
        ("to_jsonb(i % 7)", ["doc"]),
        ("jsonb_build_array(i % 7, i % 5)", ["doc.0", "doc.1"]),
        ("jsonb_build_object('at', ARRAY[i % 7, i % 5 / 2.0])", ["doc.at.0", "doc.at.1"]),
    ],
)
def test_top_level_scalar_and_arrays_of_one_length_are_numbers(db, document, terms):
    create_documents(db, document, "3 * (i % 7)")
    model = train_linear(db)
    assert get_terms(db, model) == terms
    assert assert_same_predictions(db, model) == pytest.approx(db.array("SELECT y FROM t"))


@pytest.mark.parametrize(
    "tags",
    [
        "to_jsonb((ARRAY['a', 'b', 'c'])[:i % 3 + 1])",
        "jsonb_build_object('tags', (ARRAY[7, 8, 9])[:i % 3 + 1])",
        """(ARRAY['{"t": "a"}', '{"t": ["a", "b"]}', '{"t": ["c", null, ["b"]]}'])[i % 3 + 1]""",
        """(ARRAY['[{"t": "a"}]', '[{"t": "b"}, {"t": "a"}]', '[{"u": 0.5}]'])[i % 3 + 1]""",
    ],
)
def test_other_arrays_are_tags(db, tags):
    create_documents(db, tags, "i % 3")
    model = db.one("SELECT ml_train_tree(t, 'y', %s) FROM t", EXACT_TREE)
    assert assert_same_predictions(db, model) == pytest.approx(
        db.array("SELECT y FROM t"), abs=1e-9
    )


def test_strings_are_inferred_as_in_a_text_column(db):
    db.execute(
        """CREATE TABLE plain AS
           SELECT (i * 1.5)::text AS "doc.amount",
                  (date '2024-01-01' + i % 90)::text AS "doc.day",
                  format('the order number %s was %s and the customer wrote to us about it', i,
                         (ARRAY['late', 'fine'])[i % 2 + 1]) AS "doc.note",
                  (100 * (i % 2) + i / 10)::float8 AS y
           FROM generate_series(1, 200) i;
           CREATE TABLE t AS
           SELECT jsonb_build_object('amount', "doc.amount", 'day', "doc.day", 'note', "doc.note")
                  AS doc, y FROM plain"""
    )
    expected = db.array("SELECT ml_predict(%s, p) FROM plain p", train_linear(db, source="plain"))
    assert assert_same_predictions(db, train_linear(db)) == pytest.approx(expected)


def test_rare_path_is_left_out_unless_encode_names_it(db):
    create_documents(
        db,
        "jsonb_strip_nulls(jsonb_build_object('zip', i % 3, 'rare', CASE WHEN i < 4 THEN i END))",
    )
    model = train_linear(db)
    assert (get_terms(db, model), get_omitted(db, model)) == (["doc.zip"], ["doc.rare"])
    model = train_linear(db, {"encode": {"doc.rare": "number", "doc.zip": "category"}})
    assert get_terms(db, model) == ["doc.rare", "doc.rare is null", "doc.zip=1", "doc.zip=2"]


def test_documents_keyed_by_ids_keep_the_frequent_paths_in_any_row_order(db):
    ids = "SELECT jsonb_object_agg('id' || 10 * i + j, j) FROM generate_series(0, 9) j"
    late_path = "CASE WHEN i > 900 THEN jsonb_build_object('late', i) ELSE '{}' END"
    create_documents(db, f"({ids}) || jsonb_build_object('n', i) || {late_path}", row_count=1000)
    models = [
        db.one(f"SELECT ml_train_tree(t, 'y') FROM (SELECT * FROM t ORDER BY doc->'n' {order}) t")
        for order in ("ASC", "DESC")
    ]
    assert models[0] == models[1]
    model = train_linear(db)
    assert get_terms(db, model) == ["doc.late", "doc.late is null", "doc.n"]
    assert get_omitted(db, model) == ["doc.*"]


def test_number_of_mostly_null_paths_is_bounded(db):
    create_documents(
        db, "jsonb_build_object('key' || i % 200, i, 'other' || i % 100, i)", row_count=1000
    )
    model = db.one("SELECT ml_train_tree(t, 'y') FROM t")
    query = "SELECT feature_count FROM ml_features(%s) WHERE column_name = 'doc'"
    assert (db.one(query, model), get_omitted(db, model)) == (200, ["doc.*"])


@pytest.mark.parametrize(
    ("document", "state", "message"),
    [
        (
            """repeat('{"a":', 17) || 1 || repeat('}', 17)""",
            "54000",
            '"doc" has JSON objects nested',
        ),
        ("to_jsonb(array_fill(1, ARRAY[100001]))", "54000", "more than 100000 elements"),
        ("'{}'", "22000", ""),
    ],
)
def test_unusable_documents_are_refused(db, document, state, message):
    create_documents(db, document, row_count=2)
    db.fails("SELECT ml_train_linear(t, 'y') FROM t", state=state, message=message)


def test_keys_and_values_are_converted_from_the_database_encoding(new_database):
    db = new_database("ENCODING LATIN1 LOCALE 'C'")
    db.execute("CREATE EXTENSION fitmodel")
    create_documents(db, "jsonb_build_object('clé', (ARRAY['été', 'hiver'])[i % 2 + 1])")
    model = train_linear(db)
    assert get_terms(db, model) == ["doc.clé=été"]
    assert assert_same_predictions(db, model) == pytest.approx(
        db.array("SELECT y FROM t"), abs=1e-9
    )
