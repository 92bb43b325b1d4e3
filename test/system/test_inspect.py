"""Permutation importance, partial dependence, drift, and the split by key."""

import numpy as np
import pytest


@pytest.fixture(scope="module")
def linear_frame(module_db):
    """y = 3a - b + 2 [kind = q], exactly; `noise` has no effect."""
    rng = np.random.default_rng(0)
    a, b, noise = rng.normal(size=(3, 4000))
    kind = rng.choice(list("pqr"), 4000)
    frame = module_db.load(
        "t", {"a": a, "b": b, "noise": noise, "kind": kind, "y": 3 * a - b + 2 * (kind == "q")}
    )
    module_db.one("SELECT ml_save('inspected', ml_train_linear(t, 'y')) FROM t")
    module_db.execute("CREATE VIEW reordered AS SELECT * FROM t ORDER BY b")
    return frame


def test_permutation_importance_is_twice_the_term_variance(module_db, linear_frame):
    query = "SELECT * FROM ml_permutation_importance('inspected', %s, 'mse', max_rows => %s)"
    rows = module_db.rows(query, "t", 4000)
    assert [row[0] for row in rows] == ["a", "b", "kind", "noise"]
    expected = 2 * np.var(
        [3 * linear_frame.a, linear_frame.b, 2 * (linear_frame.kind == "q"), 0 * linear_frame.a],
        axis=1,
    )
    assert [row[1] for row in rows] == pytest.approx(expected, rel=0.03, abs=1e-12)
    assert 0 < rows[0][2] < 0.05 * rows[0][1]

    sampled = module_db.rows(query, "t", 1000)
    assert sampled[0][1] == pytest.approx(expected[0], rel=0.15) and sampled != rows
    with module_db.settings({"fitmodel.threads": 1}):
        assert module_db.rows(query, "reordered", 4000) == rows
        assert module_db.rows(query, "reordered", 1000) == sampled

    r2_decrease = module_db.column(
        "SELECT importance FROM ml_permutation_importance('inspected', 't')"
    )
    assert r2_decrease[0] == pytest.approx(
        rows[0][1] / np.var(linear_frame.y)
    )  # r2 falls as mse rises


def test_partial_dependence_of_a_linear_model(module_db, linear_frame):
    query = "SELECT * FROM ml_partial_dependence(ml_model('inspected'), 't', %s, 5)"
    numbers = module_db.frame(query, "a")
    assert list(numbers.number) == list(np.sort(linear_frame.a)[400::800])
    assert list(numbers.prediction) == pytest.approx(
        linear_frame.y.mean() + 3 * (numbers.number - linear_frame.a.mean())
    )
    baseline = (3 * linear_frame.a - linear_frame.b).mean()
    assert module_db.rows(query, "kind") == [
        (level, None, None, pytest.approx(baseline + effect))
        for level, effect in zip("pqr", [0, 2, 0], strict=True)
    ]


def test_partial_dependence_by_class_with_dates_and_nulls(db):
    db.execute(
        "CREATE TABLE t AS SELECT date '2024-01-01' + nullif(i % 3, 2) AS day, sin(i) AS z,"
        " chr(97 + i % 3) AS y FROM generate_series(1, 90) i"
    )
    model = db.one("SELECT ml_train_tree(t, 'y') FROM t")
    rows = db.rows(
        "SELECT value, class, prediction FROM ml_partial_dependence(%s, 't', 'day')", model
    )
    assert len(rows) == 9
    assert [(value and value[:10], label) for value, label, p in rows if p > 0.99] == [
        ("2024-01-01", "a"),
        ("2024-01-02", "b"),
        (None, "c"),
    ]


def test_inspection_errors(module_db, linear_frame):
    module_db.execute("CREATE VIEW empty_view AS SELECT * FROM t WHERE false")
    module_db.fails("SELECT ml_permutation_importance('inspected', 'empty_view')", state="22000")
    module_db.fails("SELECT ml_partial_dependence('inspected', 't', 'knd')", hint='"kind"')
    module_db.fails(
        "SELECT ml_permutation_importance('inspected', 't', repeats => 0)", state="22023"
    )
    assert module_db.rows("SELECT * FROM ml_permutation_importance(NULL::bytea, 't')") == []


def compute_psi(reference, current):
    p, q = (np.maximum(np.array(c) / np.sum(c), 1e-4) for c in (reference, current))
    return np.sum((q - p) * np.log(q / p))


@pytest.mark.parametrize(("row_count", "tolerance"), [(2000, 1e-12), (30000, 0.02)])
def test_drift_of_numbers_uses_the_reference_deciles(db, row_count, tolerance):
    rng = np.random.default_rng(1)
    reference, current = rng.normal(size=row_count), rng.normal(0.5, 1.2, size=3000)
    db.load("a", {"x": reference, "day": 1.7e9 + reference})
    db.load("b", {"x": current, "day": 1.7e9 + current})
    db.execute("CREATE VIEW sorted AS SELECT * FROM a ORDER BY x")
    edges = np.sort(reference)[row_count // 10 - 1 :: row_count // 10][:9]
    expected = compute_psi(*(np.bincount(np.searchsorted(edges, v)) for v in (reference, current)))
    actual = db.column("SELECT psi FROM ml_drift('a', 'b')")
    assert actual == pytest.approx([expected] * 2, rel=tolerance)
    assert db.column("SELECT psi FROM ml_drift('sorted', 'b')") == actual
    assert db.column("SELECT psi FROM ml_drift('a', 'sorted')") == [0, 0]


def test_drift_of_mixed_columns(db):
    db.execute(
        """CREATE TABLE "Sales 2024" AS SELECT md5(i::text) AS code, i % 50 = 0 AS flag,
           (ARRAY['O''Hare', '서울'])[1 + i % 2] AS "Air ""port""\", 1 AS nulls, 5 AS constant,
           '{}'::jsonb AS doc, 1 AS changed, 1 AS dropped FROM generate_series(1, 1000) i"""
    )
    db.execute(
        """CREATE TABLE recent AS SELECT md5((-i)::text) AS code, i % 5 = 0 AS flag,
           (ARRAY['O''Hare', '서울', '서울', '<b>'])[1 + i % 4]::varchar AS "Air ""port""\",
           nullif(1, i % 2) AS nulls, 5.0 AS constant, '{}'::jsonb AS doc, 'one' AS changed
           FROM generate_series(1, 200) i"""
    )
    rows = db.rows("""SELECT * FROM ml_drift('"Sales 2024"', 'recent')""")
    assert rows[:3] == [
        ("nulls", pytest.approx(compute_psi([1, 0], [1, 1])), None),
        ('Air "port"', pytest.approx(compute_psi([1, 1, 0], [1, 2, 1])), None),
        ("flag", pytest.approx(compute_psi([49, 1], [4, 1])), None),
    ]
    assert rows[3:] == [
        ("code", 0, None),
        ("constant", 0, None),
        ("doc", None, "type jsonb is neither a number nor a category"),
        ("changed", None, "its type changed from integer to text"),
    ]
    db.execute("DELETE FROM recent")
    assert set(db.column("""SELECT psi FROM ml_drift('recent', '"Sales 2024"')""")) == {None}
    db.fails("SELECT ml_drift('recent', 'pg_am')", state="42703", message="no column in common")


def test_new_levels_count_as_drift_unless_the_reference_has_a_long_tail(db):
    for name, prefix, first in [("a", "c", 1), ("b", "z", 30001)]:
        db.execute(
            f"CREATE TABLE {name} AS SELECT '{prefix}' || i % 6000 AS sku, md5(i::text) AS token"
            f" FROM generate_series({first}, {first} + 29999) i"
        )
    query = "SELECT feature, psi FROM ml_drift('a', %s)"
    assert db.rows(query, "b") == [
        ("sku", pytest.approx(compute_psi([1, 0], [0, 1]))),
        ("token", 0),
    ]
    assert db.rows(query, "a") == [("sku", 0), ("token", 0)]


def compute_is_test(text, fraction, seed=0):
    """The documented formula."""
    mask = 2**64 - 1
    z = 0xCBF29CE484222325
    for byte in text.rstrip(" ").encode().lower():
        z = (z ^ byte) * 0x100000001B3 & mask
    z = z + (seed + 1) * 0x9E3779B97F4A7C15 & mask
    z = (z ^ z >> 30) * 0xBF58476D1CE4E5B9 & mask
    z = (z ^ z >> 27) * 0x94D049BB133111EB & mask
    return ((z ^ z >> 31) >> 11) / 2**53 < fraction


@pytest.mark.parametrize(
    "key",
    ["i::int2", "i", "i::int8", "i::numeric(9, 2)", "i::float8", "i::text", "i::char(9)"],
)
def test_equal_keys_of_any_type_get_the_same_split(db, key):
    actual = db.column(f"SELECT ml_is_test({key}, 0.3, 7) FROM generate_series(-50, 200) i")
    assert actual == [compute_is_test(str(i), 0.3, 7) for i in range(-50, 201)]


@pytest.mark.parametrize("type_name", ["int8", "numeric", "numeric(30, 1)"])
def test_keys_past_float_precision_stay_distinct(db, type_name):
    keys = range(2**62, 2**62 + 100)
    actual = db.column(f"SELECT ml_is_test(k::{type_name}, 0.5) FROM unnest(%s) k", list(keys))
    assert actual == [compute_is_test(str(k), 0.5) for k in keys]


def test_split_is_independent_of_the_encoding(new_database):
    db = new_database("ENCODING 'LATIN1' LOCALE 'C'")
    db.execute("CREATE EXTENSION fitmodel")
    actual = db.column("SELECT ml_is_test('Zoë' || i, 0.5) FROM generate_series(1, 99) i")
    assert actual == [compute_is_test(f"Zoë{i}", 0.5) for i in range(1, 100)]
    assert db.one("SELECT ml_is_test('Zoë', 0.5)") == compute_is_test("Zoë", 0.5)


def test_splits_are_nested_and_seeds_are_independent(db):
    fraction, nested, overlap = db.row(
        "SELECT avg(ml_is_test(i, 0.2)::int), bool_and(ml_is_test(i, 0.1) <= ml_is_test(i, 0.2)),"
        " avg((ml_is_test(i, 0.5, 1) AND ml_is_test(i, 0.5, 2))::int)"
        " FROM generate_series(1, 1e5) i"
    )
    assert nested and [float(fraction), float(overlap)] == pytest.approx([0.2, 0.25], abs=0.005)
    edge_cases = db.row("SELECT ml_is_test(1, 0), ml_is_test(1, 1), ml_is_test(NULL::int, 1)")
    assert edge_cases == (False, True, None)
    db.fails("SELECT ml_is_test(1, 20)", state="22023")
    db.fails("SELECT ml_is_test(point(1, 2), 0.2)", state="42804")


def test_sampling_works_with_one_row_per_class(db):
    db.execute("CREATE TABLE s AS SELECT i::float8 x, 'c' || i y FROM generate_series(1, 40) i")
    model = "(SELECT ml_train_knn(s, 'y') FROM s)"
    rows = db.rows(f"SELECT * FROM ml_permutation_importance({model}, 's', max_rows => 10)")
    assert [row[0] for row in rows] == ["x"]
