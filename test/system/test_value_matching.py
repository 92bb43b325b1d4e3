"""Scoring values whose type or spelling differs from training."""

import json
import unicodedata

import pytest

from test_columns import FULL_TREE


def train_on_categories(db, categories):
    """A linear model that predicts 10 * (index + 1) for each category, and their mean if unseen."""
    return db.one(
        """SELECT ml_train_linear(t, 'y', '{"encode": {"kind": "category"}}') FROM (
           SELECT kind, 10.0 * n AS y FROM unnest(%s::text[]) WITH ORDINALITY u (kind, n),
                                          generate_series(1, 2)) t""",
        categories,
    )


@pytest.mark.parametrize(
    ("categories", "value", "index"),
    [
        (["3.0", "t", "x", "y"], "3.0", 0),
        (["3.0", "t", "x", "y"], "3::real", 0),
        (["3.0", "t", "x", "y"], "' 3.00 '::text", 0),
        (["3.0", "t", "x", "y"], "true", 1),
        (["3.0", "t", "x", "y"], "false", None),
        (["0.10", "7"], "0.1::real", 0),
        (["007", "8"], "7", 0),
        (["007", "07"], "7", None),
        (["3", "3.0"], "3.0", 0),
        (["0x10", "8"], "16", None),
        (["9007199254740993", "1"], "9007199254740992", None),
        (["9007199254740993", "1"], "9007199254740993", 0),
        (["No", "Yes"], "false", 0),
        (["No", "Yes"], "1", 1),
        (["0", "1"], "true", 1),
        (["A", "B", "C", "F"], "0", None),
        (["t", "yes"], "true", None),
        (["basic", "Premium "], "'Basic'::text", 0),
        (["basic", "Premium "], "' basic '::varchar", 0),
        (["basic", "Premium "], "'PREMIUM'::char(9)", 1),
        (["Basic", "basic"], "'basic'::text", 1),
        (["Basic", "basic"], "'BASIC'::text", None),
        (["Basic", "BASIC"], "'basic'::text", None),
        (["été", "x"], "'ÉTÉ'::text", None),
        (["a" * 300, "x"], "repeat('A', 300)", 0),
    ],
    ids=lambda parameter: str(parameter)[:30],
)
def test_category_matches_an_alternative_spelling(db, categories, value, index):
    model = train_on_categories(db, categories)
    expected = 5 * (len(categories) + 1) if index is None else 10 * (index + 1)
    for x in "t", "to_jsonb(t)", "ARRAY[kind::text]" if "::text" in value else "ROW(kind)":
        query = f"SELECT ml_predict(%s, {x}) FROM (SELECT {value} AS kind) t"
        assert db.one(query, model) == pytest.approx(expected)


def test_ordinal_level_matches_case_insensitively(db):
    model = db.one(
        """SELECT ml_train_linear(t, 'y', %s)
           FROM (VALUES ('low', 1.5), ('mid', 2.5), ('high', 3.5)) t (size, y)""",
        {"ordinal": {"size": ["low", "mid", "high"]}},
    )
    assert db.one("SELECT ml_predict(%s, ROW('HIGH '::text))", model) == pytest.approx(3.5)


@pytest.mark.parametrize(
    ("training_label", "evaluation_label"),
    [
        ("initcap((x > 5)::text)", "x > 5"),
        ("CASE WHEN x > 5 THEN 'yes' ELSE 'no' END", "(x > 5)::integer"),
        ("CASE WHEN x > 5 THEN '2.0' ELSE '1.0' END", "1 + (x > 5)::integer"),
        ("x > 5", "' ' || upper((x > 5)::text)"),
    ],
)
def test_evaluate_matches_labels_of_another_type(db, training_label, evaluation_label):
    rows = "(SELECT x, {} AS y FROM generate_series(1, 10) x) t"
    model = db.one(
        f"SELECT ml_train_tree(t, 'y', %s) FROM {rows.format(training_label)}", FULL_TREE
    )
    assert (
        db.one(f"SELECT ml_evaluate(%s, t) FROM {rows.format(evaluation_label)}", model)["accuracy"]
        == 1
    )


@pytest.mark.parametrize(
    ("column", "options", "x"),
    [
        *[
            ("day", {}, x)
            for x in [
                "ROW(20240220)",
                "ROW(20240220::float8)",
                "ROW(true)",
                "ARRAY[20240220]",
                "20240220.0",
                "'[20240220]'::jsonb",
            ]
        ],
        ("day", {"categorical": ["day"]}, "ROW(20240220)"),
        ("ARRAY[day]", {}, "ROW(ARRAY[20240220])"),
    ],
)
def test_number_is_rejected_for_a_date_column(db, column, options, x):
    model = db.one(
        f"""SELECT ml_train_linear(t, 'y', %s) FROM (SELECT {column} AS day, i + 0.5 AS y
            FROM generate_series(0, 30) i, LATERAL (SELECT date '2024-02-01' + i AS day) d) t""",
        options,
    )
    db.fails(f"SELECT ml_predict(%s, {x})", model, state="42804", message="not a number")


def test_date_array_is_rejected_for_a_numeric_array_column(db):
    model = db.one("SELECT ml_train_linear(t, 'y') FROM (SELECT ARRAY[1] AS v, 0.5 AS y) t")
    db.fails("SELECT ml_predict(%s, ROW(ARRAY[current_date]))", model, state="42804")


@pytest.fixture
def linear_db(db):
    """Saves the model 'm', which predicts a + 10 b."""
    db.execute(
        """SELECT ml_save('m', ml_train_linear(t, 'y')) FROM (
           SELECT a, b, a + 10.0 * b AS y
           FROM generate_series(1, 3) a, generate_series(1, 3) b) t"""
    )
    return db


@pytest.mark.parametrize("cast", ["", "::text", "::varchar", "::char(40)"])
@pytest.mark.parametrize("model", ["'m'", "ml_model('m')"])
def test_json_in_a_string_parameter(linear_db, model, cast):
    """psycopg sends a str without a type, and JDBC as varchar."""
    document = json.dumps({"b": 2, "a": 1})
    assert linear_db.one(f"SELECT ml_predict({model}, %s{cast})", document) == pytest.approx(21)
    contribution_query = f"SELECT sum(contribution) FROM ml_explain({model}, %s{cast})"
    assert linear_db.one(contribution_query, document) == pytest.approx(21)


def test_column_added_with_a_default_is_read_in_a_trigger(linear_db):
    linear_db.execute(
        """CREATE TABLE t AS SELECT 1 AS a;
           ALTER TABLE t ADD b float8 DEFAULT 10, ADD score float8;
           CREATE FUNCTION set_score() RETURNS trigger LANGUAGE plpgsql AS
           $$ BEGIN NEW.score := ml_predict('m', OLD); RETURN NEW; END $$;
           CREATE TRIGGER set_score BEFORE UPDATE ON t FOR EACH ROW EXECUTE FUNCTION set_score()"""
    )
    assert linear_db.one("UPDATE t SET a = a RETURNING score") == pytest.approx(101)


def create_reviews(db, body="body"):
    """Creates t (body, y), where y depends on one word, and returns a linear model of it."""
    db.execute(
        f"""CREATE TABLE t AS SELECT {body} AS body, y FROM (
            SELECT format('the café that we went to on day %s was really %s this time', i,
                          (ARRAY['naïve', 'good'])[i % 2 + 1]) AS body, (i % 2)::float8 AS y
            FROM generate_series(1, 120) i) reviews"""
    )
    return db.one("""SELECT ml_train_linear(t, 'y', '{"encode": {"body": "text"}}') FROM t""")


@pytest.mark.parametrize("body", ["body", "to_tsvector('simple', body)"])
def test_prose_scores_alike_in_every_form(db, body):
    rows = db.rows(
        """SELECT y, ml_predict(m, t), ml_predict(m, to_jsonb(t)), ml_predict(m, ROW(body)),
                  ml_predict(m, ARRAY[body]), ml_predict(m, body), ml_predict_batch(m, t) OVER ()
           FROM t, (SELECT %s::bytea) model (m)""",
        create_reviews(db, body),
    )
    for y, prediction, *others in rows:
        assert prediction == pytest.approx(y, abs=0.2)
        assert others == pytest.approx([prediction] * len(others), abs=1e-12)


def test_strings_and_labels_are_normalized_to_nfc(db):
    model = create_reviews(db)
    for text in "naïve café", "é" * 1500 + " naïve", "x" + "\u0301" * 3000 + " naïve":
        composed, decomposed = (unicodedata.normalize(form, text) for form in ("NFC", "NFD"))
        query = "SELECT ml_predict(%s, %s::text)"
        assert db.one(query, model, composed) == db.one(query, model, decomposed)
    model = train_on_categories(db, ["한글", "x", "y"])
    row = {"kind": unicodedata.normalize("NFD", "한글")}
    assert db.one("SELECT ml_predict(%s, %s)", model, row) == pytest.approx(10)


def test_invalid_bytes_in_prose_are_an_error(db, new_database):
    model = create_reviews(db)
    ascii_db = new_database("ENCODING SQL_ASCII LOCALE 'C'")
    ascii_db.execute("CREATE EXTENSION fitmodel")
    ascii_db.fails(r"SELECT ml_predict(%s, ROW(E'caf\xf0'::text))", model, state="22021")


def test_blank_text_is_null_for_a_parsed_column(db):
    model = db.one(
        """SELECT ml_train_linear(t, 'y') FROM (
           SELECT (i + 0.5)::text AS amount, i::float8 AS y FROM generate_series(1, 99) i) t"""
    )
    for amount, expected in (" 7.5 ", 7), ("", 50), ("  ", 50), ("n/a", 50):
        prediction = db.one("SELECT ml_predict(%s, %s)", model, {"amount": amount})
        assert prediction == pytest.approx(expected)


def test_unseen_category_is_an_error_on_request(db):
    model = db.one(
        """SELECT ml_train_linear(t, 'y', '{"unseen": "error"}')
           FROM (VALUES ('a', 1.5), ('a', 1.5), ('b', 2.5), ('b', 2.5)) t (kind, y)"""
    )
    query = "SELECT ml_predict(%s, %s)"
    assert db.one(query, model, {"kind": " A"}) == pytest.approx(1.5)
    assert db.one(query, model, {"kind": None}) == pytest.approx(2)
    message = 'column "kind" has the unseen value "c"'
    db.fails(query, model, {"kind": "c"}, state="22000", message=message)


def test_timestamps_are_scored_as_local_times(db):
    model = db.one(
        """SELECT ml_train_linear(t, 'y', '{"timezone": "America/New_York"}') FROM (
           SELECT at, extract(epoch FROM timezone('America/New_York', at))::float8 / 3600 AS y
           FROM generate_series(timestamptz '2024-01-01Z', '2024-12-01Z', '100 hours') at) t"""
    )
    expected = db.one("SELECT extract(epoch FROM timestamp '2024-07-01 08:00')::float8 / 3600")
    for at in (
        "timestamptz '2024-07-01 12:00Z'",
        "timestamp '2024-07-01 08:00'",
        "text '2024-07-01T14:00+02:00'",
        "text '2024-07-01 08:00'",
    ):
        query = f"SELECT ml_predict(%s, t), ml_predict(%s, to_jsonb(t)) FROM (SELECT {at} AS at) t"
        assert db.row(query, model, model) == pytest.approx((expected, expected), abs=1e-4)
