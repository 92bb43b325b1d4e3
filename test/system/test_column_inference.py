"""What a column is read as, by its type, its name, its values and the option "encode"."""

import unicodedata
from datetime import UTC, datetime

import pytest

from support.database import PARALLEL

FULL_TREE = {"min_samples_leaf": 1, "min_samples_split": 2, "max_depth": 50}


def format_word(expression):
    """SQL for a word of letters that is a function of an integer."""
    return f"translate(({expression})::text, '0123456789', 'bcdfghaeio')"


def format_words(count, seed="i"):
    words = (format_word(f"mod(({seed}) * {2 * k + 1}, {997 - k})") for k in range(count))
    return " || ' ' || ".join(words)


def format_characters(first_code, count):
    return " || ".join(f"chr({first_code} + mod(i * {k + 1}, {83 - k}))" for k in range(count))


def get_encodings(db, model):
    return dict(db.rows("SELECT column_name, encoding FROM ml_features(%s)", model))


def train_on_column(db, name, expression, options=None, row_count=400):
    """A shallow tree on one column, and on a number that keeps the table usable."""
    return db.one(
        f"""SELECT ml_train_tree(t, 'y', %s) FROM (SELECT {expression} AS "{name}", i AS x,
            i * 0.5 AS y FROM generate_series(1, {row_count}) i) t""",
        {"max_depth": 2} | (options or {}),
    )


def assert_same_predictions(db, first, second, source="t"):
    query = f"SELECT max(abs(ml_predict(%s, r) - ml_predict(%s, r))) FROM {source} r"
    assert db.one(query, first, second) < 1e-7


CATEGORICAL = ("category", "target")
LEFT_OUT = ("left out",)


@pytest.mark.parametrize(
    ("name", "expression", "expected"),
    [
        ("message", format_words(9, "greatest(i, 2)"), ("text",)),
        ("title", f"CASE WHEN i > 250 THEN {format_words(3)} ELSE '' END", ("text",)),
        ("chinese", format_characters(0x4E00, 12), ("text",)),
        ("japanese", format_characters(0x3041, 12), ("text",)),
        ("korean", format_characters(0xAC00, 12), ("text",)),
        ("korean_name", format_characters(0xAC00, 3), LEFT_OUT),
        ("job_title", format_words(4, "mod(i, 60)"), CATEGORICAL),
        ("industry", format_words(7, "mod(i, 15)"), CATEGORICAL),
        ("artist", format_words(2, "mod(i, 250)"), CATEGORICAL),
        ("price", "' ' || i * 1.5", ("number",)),
        ("quantity", "mod(i, 21)::text", ("number",)),
        ("grade", "mod(i, 20)::text", CATEGORICAL),
        ("zip", "lpad(mod(i, 120)::text, 3, '0')", CATEGORICAL),
        ("hexadecimal", "'0x' || mod(i, 50)", CATEGORICAL),
        ("day", "(date '2024-01-01' + i)::text", ("number", "calendar")),
        ("invalid_day", "'2023-02-' || 10 + mod(i, 20)", CATEGORICAL),
        ("store_id", "mod(i, 50)", CATEGORICAL),
        ("store_id", "mod(i, 50)::text", CATEGORICAL),
        ("customerId", "mod(i, 50)", CATEGORICAL),
        ("paid", "mod(i, 50)", ("number",)),
        ("ID", "i", LEFT_OUT),
        ("order_id", "greatest(i, 30)", LEFT_OUT),
        ("token", "md5(i::text)::uuid", LEFT_OUT),
        ("token", "md5(mod(i, 50)::text)::uuid", CATEGORICAL),
        ("contact", "greatest(i, 30) || '@example.com'", LEFT_OUT),
        ("code", "'n' || greatest(i, 30)", CATEGORICAL),
        ("code", "'n' || greatest(i, 10)", LEFT_OUT),
        ("location", "point(i, i)", LEFT_OUT),
        ("vector", "NULL::float8[]", LEFT_OUT),
        ("items", "ARRAY[i, 2]", ("number",)),
        ("items", "array_fill(mod(i, 7), ARRAY[mod(i, 3)])", ("tags",)),
    ],
    ids=lambda value: value if isinstance(value, str) and value.isidentifier() else "",
)
def test_encoding_is_inferred(module_db, name, expression, expected):
    assert get_encodings(module_db, train_on_column(module_db, name, expression))[name] in expected


@pytest.mark.parametrize(
    ("expression", "encoding"),
    [
        ("lpad(i::text, 4, '0')", "number"),
        ("mod(i, 30)", "category"),
        ("(i * 1.5)::text", "category"),
        ("mod(i, 30)", "target"),
        (format_words(2, "mod(i, 5)"), "text"),
        ("date '2024-01-01' + i", "number"),
        ("(date '2024-01-01' + i)::text", "calendar"),
        ("ARRAY[mod(i, 5), 7]", "tags"),
    ],
    ids=lambda value: value if value.isidentifier() else "",
)
def test_encode_overrides_the_inference(module_db, expression, encoding):
    model = train_on_column(module_db, "c", expression, {"encode": {"c": encoding}})
    assert get_encodings(module_db, model)["c"] == encoding


@pytest.mark.parametrize(
    ("options", "state", "message", "hint"),
    [
        ({"encode": {"code": "txt"}}, "22023", '"txt"', 'Did you mean "text"'),
        ({"encode": {"code": 1}}, "22023", '"code"', "calendar"),
        ({"encode": {"cde": "text"}}, "42703", '"cde"', 'Did you mean "code"'),
        ({"encode": {"y": "number"}}, "22023", "target", "task"),
        ({"encode": {"x": "calendar"}}, "42804", '"x"', "to_timestamp"),
        ({"encode": {"code": "tags"}}, "42804", '"code"', "string_to_array"),
        ({"encode": {"code": "number"}}, "22000", '"n1"', "NULL"),
        ({"encode": {"location": "number"}}, "42804", "point", "Cast"),
        ({"encode": {"j.colr": "category"}}, "42703", '"j.colr"', 'Did you mean "j.color"'),
        ({"encode": {"j.color": "json"}}, "42804", '"j.color"', "category"),
        ({"encode": {"x": "number"}, "categorical": "x"}, "22023", "both", "one"),
        ({"features": ["location"]}, "42804", "point", "Cast"),
        ({"features": ["code"]}, "22000", '"code"', "encode"),
        ({"exclude": ["x", "j"]}, "22000", "no features", "encode"),
        ({"timezone": "Mars/Olympus"}, "22023", "Mars/Olympus", ""),
    ],
)
def test_unreadable_columns_are_rejected(module_db, options, state, message, hint):
    query = """SELECT ml_train_tree(t, 'y', %s) FROM (SELECT i AS x, 'n' || i AS code, i * 0.5 AS y,
               point(i, i) AS location, jsonb_build_object('color', chr(97 + mod(i, 3))) AS j
               FROM generate_series(1, 200) i) t"""
    module_db.fails(query, options, state=state, message=message, hint=hint)


def test_limits_are_enforced(db):
    source = "(SELECT {} AS c, i * 0.5 AS y FROM generate_series(1, {}) i)"
    query = f"SELECT ml_train_tree(t, 'y', %s) FROM {source} t"
    for options in [{}, {"encode": {"c": "text"}}]:
        db.fails(query.format("repeat('a', 1048577)", 1), options, state="54000", message='"c"')
    db.fails(query.format("i", 65001), {"encode": {"c": "category"}}, state="54000", hint="target")


def test_text_is_parsed_like_a_cast(db):
    values = ["2024-02-29", " 1969-12-31 23:59:59.5", "2024-07-01T12:00:00Z", "0001-03-01 00:01"]
    values += ["2024-07-01 12:00:00.1234567+09:30", "9999-12-31T23:00:00-0800", "", None]
    db.execute("SET TimeZone = 'UTC'")
    for texts, type_name in [(values, "timestamptz"), (["87.20", "-1e3 ", ".5", " "], "float8")]:
        rows = "unnest(%s::text[]) WITH ORDINALITY u (c, n)"
        cast = f"nullif(trim(c), '')::{type_name}"
        train = (
            f"SELECT ml_train_linear(t, 'y') FROM (SELECT {{}} AS c, n * 0.5 AS y FROM {rows}) t"
        )
        parsed, typed = (db.one(train.format(column), texts) for column in ["c", cast])
        query = "SELECT estimate FROM ml_coefficients(%s)"
        assert db.column(query, parsed) == pytest.approx(db.column(query, typed), rel=1e-13)


def test_missing_option_applies_to_blank_numbers(db):
    query = """SELECT ml_describe(ml_train_tree(t, 'y', %s))
               FROM (VALUES ('1.5', 1.5), ('', 2.5), ('2', 3.5)) t (c, y)"""
    description = db.one(query, {"missing": "skip"})
    assert (description["rows"], description["rows_skipped"]) == (2, 1)
    db.fails(query, {"missing": "error"}, message='"c"')


def test_canonically_equivalent_labels_are_one_level(db):
    labels = [unicodedata.normalize(form, "Café") for form in ["NFC", "NFD"]] + ["tea"]
    rows = "unnest(%s::text[], ARRAY[1.5, 2.5, 7]) t (c, y)"
    model = db.one(f"SELECT ml_train_tree(t, 'y', %s) FROM {rows}", FULL_TREE, labels)
    assert db.column(f"SELECT ml_predict(%s, t) FROM {rows}", model, labels) == [2, 2, 7]


def test_timezone_gives_local_wall_clock_time(db):
    instants = [datetime(2024, month, 1, 12, tzinfo=UTC) for month in (1, 4, 7, 12)]
    rows = """(SELECT c, extract(epoch FROM c AT TIME ZONE 'Europe/Paris')::float8 / 3600 AS y
               FROM unnest(%s::timestamptz[]) c) t"""
    model = db.one(
        f"SELECT ml_train_linear(t, 'y', %s) FROM {rows}", {"timezone": "Europe/Paris"}, instants
    )
    assert db.one(f"SELECT max(abs(ml_predict(%s, t) - y)) FROM {rows}", model, instants) < 1e-6


def test_json_paths_follow_the_same_rules(db):
    expression = """jsonb_build_object('user_id', mod(i, 9), 'order_id', i, 'price', i || '.5',
                                       'size', mod(i, 4), 'weight', i)"""
    model = train_on_column(db, "j", expression, {"encode": {"j.size": "category"}})
    assert get_encodings(db, model) == {
        "j": "json",
        "j.user_id": "target",
        "j.order_id": "left out",
        "j.price": "number",
        "j.size": "category",
        "j.weight": "number",
        "x": "number",
    }


def test_many_levels_are_sorted_by_their_bytes(db):
    query = """SELECT ml_train_bayes(t, 'y', %s)::bytea
               FROM (SELECT 'common prefix ' || i * 7 AS c, mod(i, 2) = 0 AS y
                     FROM generate_series(1, 5000) i) t"""
    labels = sorted(f"common prefix {i * 7}" for i in range(1, 5001))
    assert "\0".join(labels).encode() in bytes(db.one(query, {"encode": {"c": "category"}}))


def test_unseen_option_is_stored(db):
    model = train_on_column(db, "c", "chr(97 + mod(i, 3))", {"unseen": "error"})
    db.fails("""SELECT ml_predict(%s, '{"c": "z", "x": 1}')""", model, message='"z"')


def test_fit_and_aggregate_recognize_the_same_keys(db):
    db.execute(
        """CREATE TABLE shop (number int PRIMARY KEY);
           INSERT INTO shop SELECT generate_series(0, 4);
           CREATE TABLE t (id serial PRIMARY KEY, shop int REFERENCES shop, y float8);
           INSERT INTO t (shop, y) SELECT i % 5, sin(i % 5) FROM generate_series(1, 50) i;
           CREATE VIEW v AS SELECT * FROM t"""
    )
    for source in ["t", "v"]:
        db.execute("SELECT ml_fit('m', %s, 'y', 'linear', holdout => 0)", source)
        for model in ["m", db.one(f"SELECT ml_train_linear(r, 'y') FROM {source} r")]:
            assert get_encodings(db, model) == {"id": "left out", "shop": "category"}
    model = db.one("""SELECT ml_train_linear(t, 'y', '{"features": "shop"}') FROM t""")
    assert get_encodings(db, model) == {"shop": "number"}


@pytest.mark.parametrize("base", [0, 2**60])
def test_integer_arrays_become_tags_in_any_row_order(db, base):
    db.execute(
        f"""CREATE TABLE t AS SELECT i, i % 2 + 0.5 AS y, CASE WHEN i < 300 THEN
              ARRAY[{base}::bigint + i % 2, 5]
              WHEN i < 390 THEN ARRAY[{base}::bigint + i % 2] END AS v
            FROM generate_series(1, 400) i"""
    )
    query = "SELECT ml_train_tree(s, 'y') FROM (SELECT v, y FROM t ORDER BY i {}) s"
    models = [db.one(query.format(order)) for order in ["ASC", "DESC"]]
    assert models[0] == models[1]
    error = "SELECT max(abs(ml_predict(%s, t) - y)) FROM t WHERE v IS NOT NULL"
    assert db.one(error, models[0]) < 0.01


@pytest.fixture
def raw_table(db):
    db.execute(
        f"""CREATE TABLE t AS SELECT i AS id, (i * 0.25)::text AS price, {format_words(6)} AS body,
              jsonb_build_object('size', i % 9, 'color', chr(97 + i % 3)) AS attributes,
              array_fill(i % 4, ARRAY[CASE WHEN i > 590 THEN 2 ELSE 1 END]) AS items,
              i * 0.5 + i % 9 + sin(i) AS y
            FROM generate_series(1, 600) i; ANALYZE t"""
    )


def test_single_pass_aggregate_reads_a_raw_table(db, raw_table):
    db.execute("SELECT ml_fit('m', 't', 'y', 'linear', holdout => 0)")
    query = "SELECT ml_train_linear(t, 'y') FROM t"
    assert get_encodings(db, "m") == {
        "id": "left out",
        "price": "number",
        "body": "text",
        "attributes": "json",
        "attributes.color": "category",
        "attributes.size": "number",
        "items": "tags",
    }
    assert_same_predictions(db, "m", db.one(query))
    with db.settings(PARALLEL):
        assert "Partial Aggregate" in str(db.column(f"EXPLAIN {query}"))
        model = db.one(query)
    assert_same_predictions(db, "m", model)


def test_groups_and_windows_read_a_raw_table(db, raw_table):
    call = """ml_train_linear(t, 'y', '{"exclude": ["body", "items"]}')"""
    expected = db.one(f"SELECT {call} FROM t WHERE id IN (1, 301)")
    db.execute("SET enable_sort = off")
    grouped = db.rows(f"SELECT mod(id, 300), {call} FROM t GROUP BY 1")
    assert_same_predictions(db, expected, dict(grouped)[1])
    windows = db.column(f"SELECT {call} OVER (ORDER BY id) FROM t WHERE id > 570")
    assert_same_predictions(db, db.one(f"SELECT {call} FROM t WHERE id > 570"), windows[-1])


def test_column_that_changes_after_accumulation_began(db):
    db.execute(
        """CREATE VIEW v AS SELECT CASE WHEN i > 90000 THEN i ELSE i % 2 END::text AS c, 1 AS x,
           (i % 7)::float8 AS y FROM generate_series(1, 92000) i"""
    )
    db.execute("SET fitmodel.max_memory = '16MB'")
    db.fails("SELECT ml_train_linear(v, 'y') FROM v", state="22000", message='"c"', hint="encode")
    db.execute("SELECT ml_fit('m', 'v', 'y', 'linear', holdout => 0)")
    model = db.one("""SELECT ml_train_linear(v, 'y', '{"encode": {"c": "number"}}') FROM v""")
    assert get_encodings(db, "m") == get_encodings(db, model) == {"c": "number", "x": "number"}


@pytest.mark.parametrize("column", ["price", "body", "attributes", "items"])
def test_state_refuses_a_column_that_needs_the_rows(db, raw_table, column):
    query = "SELECT ml_partial_linear(t, 'y', %s) FROM t"
    db.fails(query, {"features": column}, state="0A000", message=f'"{column}"')


def test_states_of_small_groups_keep_keys_as_categories(db):
    db.execute(
        """CREATE TABLE t AS SELECT i % 3 AS store_id, i / 3 AS day, sin(i % 3) AS y
           FROM generate_series(0, 29) i"""
    )
    model = db.one(
        """SELECT ml_finish(ml_merge(state)) FROM (
           SELECT ml_partial_linear(t, 'y', '{"exclude": "day"}') AS state FROM t GROUP BY day) s"""
    )
    assert db.one("SELECT max(abs(ml_predict(%s, t) - y)) FROM t", model) < 1e-9
