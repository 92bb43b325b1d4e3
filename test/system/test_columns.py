"""How columns, targets and options are read. A fully grown tree reproduces its input."""

from decimal import Decimal

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

FULL_TREE = {"min_samples_leaf": 1, "min_samples_split": 2, "max_depth": 50}


def train_and_describe(db, source, options=None, target="y"):
    query = f"SELECT ml_describe(ml_train_tree(t, %s, %s)) FROM {source} t"
    return db.one(query, target, options or {})


def convert_to_number(db, expression):
    """Returns `expression` as training reads it: the prediction of a tree with that one target."""
    return db.one(
        f"""SELECT ml_predict(ml_train_tree(t, 'y', '{{"task": "regression"}}'), ARRAY[0])
            FROM (SELECT 0 AS x, {expression} AS y) t"""
    )


@pytest.mark.parametrize(
    ("expression", "number"),
    [
        ("7::smallint", 7),
        ("9007199254740992::bigint", 2.0**53),
        ("0.5::real", 0.5),
        ("1e-30::numeric", 1e-30),
        ("'$12.34'::money", 12.34),
        ("true", 1),
        ("date '1970-01-03'", 172800),
        ("timestamp '1969-12-31 23:59:59.5'", -0.5),
        ("timestamptz '1970-01-01 09:00+09'", 0),
        ("time '01:00:01.25'", 3601.25),
        ("interval '1 year 1 month 1 day 1 second'", (365.25 + 31) * 86400 + 1),
        ("3::information_schema.cardinal_number", 3),
    ],
)
def test_types_are_read_as_numbers(db, expression, number):
    db.execute("SET TimeZone = 'Asia/Seoul'; SET DateStyle = 'German'")
    assert convert_to_number(db, expression) == number


@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.integers(-(10**19), 10**19), st.integers(-28, 24))
def test_numeric_rounding_matches_python(module_db, digits, exponent):
    value = Decimal(digits).scaleb(exponent)
    assert convert_to_number(module_db, f"({value})::numeric") == float(value)


def test_long_numerics_and_ties_are_rounded_correctly(db):
    """Each value is a float8 in decimal, or is at or near the midpoint of two adjacent float8s."""
    db.execute("SELECT setseed(0)")
    assert db.one(
        """SELECT bool_and(ml_mae = 0) FROM generate_series(1, 3000) i,
           LATERAL (SELECT (2 ^ 52 * (1 + random() + 0 * i))::bigint AS n, i % 24 AS k) s,
           unnest(ARRAY[(random() * 10 ^ (k - 10))::text::numeric, -(n + 0.5), n + 0.5 + 1e-19,
                        n + 0.5 - 1e-19, n::numeric(40, 8) * 1024 + 512,
                        n / 7.0 / 10 ^ k::numeric]) v,
           LATERAL (SELECT ml_mae(value, value::float8) FROM (SELECT v AS value) input_row) m"""
    )


def test_class_order_follows_the_type(db):
    db.execute(
        "CREATE TYPE size AS ENUM ('small', 'large'); "
        "ALTER TYPE size ADD VALUE 'mid' BEFORE 'large'"
    )
    for labels, type_name, expected in [
        ("'large', 'mid', 'small'", "size", ["small", "mid", "large"]),
        ("'10', '9', '-1.50'", "numeric", ["-1.5", "9", "10"]),
        ("'b', 'a', 'B'", "char(3)", ["B", "a", "b"]),
        (
            "'9007199254740993', '9007199254740992'",
            "bigint",
            ["9007199254740992", "9007199254740993"],
        ),
    ]:
        source = f"(SELECT 1 AS x, unnest(ARRAY[{labels}]::{type_name}[]) AS y)"
        assert train_and_describe(db, source, {"task": "classification"})["classes"] == expected


@pytest.mark.parametrize("order", ["ASC", "DESC"])
def test_null_first_label_is_skipped(db, order):
    rows = "(VALUES (1, NULL), (2, 'a'), (3, 'b'), (4, 'a')) v (x, y)"
    source = f"(SELECT * FROM {rows} ORDER BY x {order})"
    description = train_and_describe(db, source)
    assert (description["classes"], description["rows"], description["rows_skipped"]) == (
        ["a", "b"],
        3,
        1,
    )


@pytest.mark.parametrize(
    ("labels", "positive", "expects_notice"),
    [
        ("'YES', 'no'", "YES", False),
        ("-1, 1", "1", False),
        ("0.0, 1.0", "1", False),
        ("'b', 'a'", "b", True),
    ],
)
def test_positive_class_is_inferred(db, labels, positive, expects_notice):
    assert (
        train_and_describe(db, f"(SELECT 1 AS x, unnest(ARRAY[{labels}]) AS y)")["positive"]
        == positive
    )
    assert bool(db.notices) == expects_notice


def test_task_is_inferred_from_the_target(db):
    def make_source(y):
        return f"(SELECT i AS x, {y} AS y FROM generate_series(1, 60) i)"

    assert train_and_describe(db, make_source("i / 3"))["task"] == "regression"  # 21 values
    assert train_and_describe(db, make_source("mod(i, 3)::float8"))["task"] == "regression"
    db.fails(f"SELECT ml_train_tree(t, 'y') FROM {make_source('mod(i, 20)')} t", hint='"task"')


def test_features_set_the_order_and_may_name_an_identifier(db):
    source = "(SELECT 1 AS store_id, 2 AS a, 3 AS b, 0.5 AS y)"
    assert train_and_describe(db, source, {"features": ["b", "store_id"]})["features"] == [
        "b",
        "store_id",
    ]


@pytest.mark.parametrize("order", ["ASC", "DESC"])
def test_array_columns_may_start_with_null(db, order):
    db.execute(
        """CREATE TABLE t AS SELECT i, CASE WHEN i > 40 THEN ARRAY[0, i % 2, NULL] END AS v,
           chr(97 + i % 3) AS c, (CASE WHEN i > 40 THEN i % 2 ELSE 5 END) + i % 3 * 0.25 AS y
           FROM generate_series(1, 80) i"""
    )
    query = f"SELECT ml_train_tree(s, 'y', %s) FROM (SELECT v, c, y FROM t ORDER BY i {order}) s"
    model = db.one(query, FULL_TREE)
    assert db.one("SELECT ml_describe(%s)", model)["features"] == ["v[1]", "v[2]", "v[3]", "c"]
    assert db.one("SELECT max(abs(ml_predict(%s, t) - y)) FROM t", model) < 1e-9


def test_ordinal_columns_split_by_rank(db):
    db.execute("CREATE TYPE size AS ENUM ('S', 'M', 'L', 'XL')")
    rows = "(VALUES ('S'::{}, 1.0), ('M', 1.0), ('L', 2.0)) t (size, y)"
    for type_name, ordinal in [("size", ["size"]), ("text", {"size": ["S", "M", "L", "XL"]})]:
        query = f"SELECT ml_train_tree(t, 'y', %s) FROM {rows.format(type_name)}"
        model = db.one(query, FULL_TREE | {"ordinal": ordinal})
        assert db.one("""SELECT ml_predict(%s, '{"size": "XL"}')""", model) == 2
    db.fails(query, {"ordinal": {"size": ["S", "M"]}}, message='"L"')
    db.fails(query, {"ordinal": ["size"]}, message="levels")


def test_dropped_and_added_columns_are_read_correctly(db):
    db.execute(
        """CREATE TABLE t AS SELECT 1.5::float8 AS dropped, i::float8 AS a, (i * i)::float8 AS y
           FROM generate_series(1, 30) i;
           ALTER TABLE t ADD b float8; INSERT INTO t VALUES (0, 1, 7, 3)"""
    )
    for change in ["ADD c float8 DEFAULT 2", "DROP dropped"]:
        db.execute(f"ALTER TABLE t {change}")
        db.execute("SELECT ml_fit('m', 't', 'y', 'tree', %s, 0)", FULL_TREE)
        model = db.one("SELECT ml_train_tree(t, 'y', %s) FROM t", FULL_TREE)
        for model_argument in ["m", model]:
            assert db.one("SELECT max(abs(ml_predict(%s, t) - y)) FROM t", model_argument) < 1e-9


def test_array_form_accepts_column_options(db):
    query = """SELECT ml_describe(ml_train_tree(i * 0.5, ARRAY[i, i %% 3, 7], %s, 2))
               FROM generate_series(1, 9) i"""
    assert db.one(query, {"features": ["x3", "x2"], "categorical": "x2"})["features"] == [
        "x3",
        "x2",
    ]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        ("i * 0.5, array_fill(1, ARRAY[i])", "1 and 2 elements"),
        ("i * 0.5, ARRAY['a']", "array of numbers"),
        ("i * 0.5, ARRAY[1], '{}', -i", "negative"),
        ("i * 0.5, ARRAY[1], '{}', NULL", "NULL"),
        ("'infinity'::float8, ARRAY[1]", '"y" has an infinite'),
        ("i * 0.5, ARRAY[1], jsonb_build_object('seed', i)", "same for all rows"),
        ("i * 0.5, ARRAY[1], '[]'", "JSON object"),
        ("i * 0.5, ARRAY[1], jsonb_build_object('exclude', repeat('x', 2000000))", "1 MB"),
        ("ROW(i, i), 'y'", '"y"'),
        ('i::text, ARRAY[1], \'{"task": "regression"}\'', "must be a number"),
    ],
)
def test_invalid_arguments_are_rejected(db, call, message):
    error = db.fails(f"SELECT ml_train_tree({call}) FROM generate_series(1, 3) i", message=message)
    assert error.message_hint


def test_invalid_option_hint_suggests_the_nearest_spelling(db):
    query = "SELECT ml_train_tree(0.5, ARRAY[1], %s)"
    db.fails(query, {"max_dept": 3}, state="22023", hint='Did you mean "max_depth"')
    db.fails(query, {"missing": "skipp"}, message='"missing"', hint='Did you mean "skip"')
    db.fails(query, {"max_categories": 0}, hint="at least 1")
    db.fails(query, {"standardize": True}, message="no option")


def test_rescan_finalizes_the_same_groups_again(db):
    db.execute("SET enable_sort = off; SET enable_material = off; SET enable_memoize = off")
    sums = db.column(
        """SELECT (SELECT sum(ml_predict(m, ARRAY[k])) FROM (
               SELECT ml_train_tree(i % 2 + 0.5, ARRAY[0]) AS m
               FROM generate_series(1, 8) i GROUP BY i % 2 OFFSET 0) g)
           FROM generate_series(1, 3) k"""
    )
    assert sums == [2, 2, 2]


def test_union_branches_with_different_typmods_are_accepted(db):
    db.execute(
        """CREATE TABLE a AS SELECT 1::numeric(6, 2) AS x, 0.5 AS y;
           CREATE TABLE b AS SELECT 2::numeric(8, 2) AS x, 1.5 AS y"""
    )
    assert train_and_describe(db, "(SELECT * FROM a UNION ALL SELECT * FROM b)")["rows"] == 2


@pytest.mark.parametrize("levels", ["true, false", "0.1::real, 0.2::real"])
def test_array_elements_are_formatted_identically_in_training_and_scoring(db, levels):
    rows = f"unnest(ARRAY[{levels}], ARRAY[1.5, 2.5]) u (x, y)"
    options = FULL_TREE | {"categorical": "x1"}
    model = db.one(f"SELECT ml_train_tree(y, ARRAY[x], %s) FROM {rows}", options)
    assert db.column(f"SELECT ml_predict(%s, ARRAY[x]) FROM {rows}", model) == [1.5, 2.5]


def test_options_from_a_column_may_not_vary_in_a_group(db):
    query = """SELECT ml_train_tree(t, 'y', jsonb_build_object('seed', x))
               FROM (SELECT i AS x, 0.5 AS y FROM generate_series(1, 9) i OFFSET 0) t"""
    db.fails(query, message="same for all rows")


def test_on_error_returns_null_for_a_missing_label_or_an_empty_array(db):
    assert db.column(
        """SELECT ml_train_tree(y, x, '{"on_error": "null", "positive": "a"}') IS NULL
           FROM (VALUES (1, 'a', ARRAY[1]), (1, 'b', '{2}'), (2, 'b', '{1}'), (2, 'c', '{2}'),
                        (3, 'a', '{}')) v (g, y, x) GROUP BY g ORDER BY g"""
    ) == [False, True, True]
