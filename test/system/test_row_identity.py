"""Row ids read only stored columns, and natural repeats of coded rows are not replicas."""

import numpy as np
import pytest

STUMP = {"max_depth": 1}


def fit(db, source, options, algorithm="tree"):
    return db.one("SELECT metrics FROM ml_fit('m', %s, 'y', %s, %s)", source, algorithm, options)


def compute_stump_rmse(db, source, features):
    """The stump always splits on `signal`, so the RMSE depends only on the holdout."""
    return pytest.approx(fit(db, source, STUMP | {"features": features})["rmse"], rel=1e-12)


def create_signal_table(db, extra_columns):
    db.execute(
        f"""SELECT setseed(0.3);
        CREATE TABLE t AS SELECT {extra_columns}, i % 2 AS signal, random() AS noise,
            9 * (i % 2) + random() AS y FROM generate_series(1, 1000) i"""
    )


CODED_COLUMNS = {
    "hierarchy": "'r' || z / 10 AS region, 'z' || z AS zone, 's' || s AS size",
    "integer codes": "z / 10 AS region, z, s, s / 2 AS tier",
    "zone attributes": "z, s, sin(z) AS income, cos(z) AS density",
    "cell attributes": "z, s, sin(5 * z + s) AS price, cos(5 * z + s) AS cost",
    "correlated": "z, z + s % 2 AS neighbor, s / 2 AS tier",
    "one code": "'c' || 5 * z + s AS code, sin(5 * z + s) AS price, cos(5 * z + s) AS cost",
}
CELL_DRAWS = {
    "dense": "SELECT floor(random() * 300)::int FROM generate_series(1, 4000)",
    "sparse": "SELECT floor(random() * 300)::int FROM generate_series(1, 900)",
    "balanced": "SELECT i % 300 FROM generate_series(1, 3000) i",
}


@pytest.mark.parametrize("target", ["hashint4(cell) > 0", "hashint4(cell) % 100 / 10.0"])
@pytest.mark.parametrize("draws", CELL_DRAWS)
@pytest.mark.parametrize("columns", CODED_COLUMNS)
def test_dependent_coded_columns_count_as_independent_rows(db, columns, draws, target):
    db.execute(
        f"""SELECT setseed(0.1);
        CREATE TABLE t AS SELECT {CODED_COLUMNS[columns]}, {target} AS y
        FROM (SELECT cell, cell / 5 AS z, cell % 5 AS s FROM ({CELL_DRAWS[draws]}) d (cell)) s"""
    )
    fit(db, "t", STUMP)
    assert any("count as independent" in notice.message for notice in db.notices)


def test_boosting_learns_a_hierarchical_lookup_table(db):
    db.execute(
        f"""SELECT setseed(0.1);
        CREATE TABLE t AS SELECT {CODED_COLUMNS["hierarchy"]}, hashint4(cell) > 0 AS y
        FROM (SELECT cell, cell / 5 AS z, cell % 5 AS s FROM ({CELL_DRAWS["dense"]}) d (cell)) s"""
    )
    assert fit(db, "t", {}, "boosting")["log_loss"] < 0.2


@pytest.mark.parametrize("n_distinct", [400, 30000])
@pytest.mark.parametrize("n_values", [[2, 60, 500, 900], [3, 10**9, 10**9], [2] * 30], ids=str)
def test_joined_rows_remain_replicas(db, n_values, n_distinct):
    rng = np.random.default_rng(0)
    original = np.repeat(np.arange(n_distinct), rng.integers(1, 4, n_distinct))
    x = rng.integers(0, n_values, (n_distinct, len(n_values)))
    db.load_xy("t", x[original], rng.random(n_distinct)[original])
    fit(db, "t", STUMP)
    assert any("held out together" in notice.message for notice in db.notices)


@pytest.mark.parametrize(
    "expression",
    ["1 / (signal - signal)", "label::int", "gen_random_uuid()", "clock_timestamp()", "now()"],
)
@pytest.mark.parametrize(
    "definition",
    [
        "SELECT * FROM inner_view",
        "WITH c AS (SELECT * FROM inner_view) SELECT * FROM (SELECT * FROM c) s",
        "SELECT v.* FROM inner_view v JOIN t USING (label)",
    ],
)
def test_excluded_view_expression_is_not_evaluated(db, expression, definition):
    create_signal_table(db, "'row ' || i AS label")
    db.execute(
        f"""CREATE VIEW inner_view AS SELECT {expression} AS computed, * FROM t;
        CREATE VIEW outer_view AS {definition}"""
    )
    expected = fit(db, "t", STUMP | {"features": ["signal"]})["rmse"]
    assert compute_stump_rmse(db, "inner_view", ["signal"]) == expected
    assert compute_stump_rmse(db, "outer_view", ["signal", "noise"]) == expected


def test_excluded_expression_in_a_union_branch_is_not_evaluated(db):
    create_signal_table(db, "i")
    db.execute(
        """CREATE VIEW v AS SELECT i, signal, y FROM t
        UNION ALL SELECT i / (signal - signal), signal, y + 0.1 FROM t"""
    )
    assert fit(db, "v", STUMP | {"features": ["signal"]})["rmse"] < 0.4


def test_computed_feature_does_not_change_the_holdout(db):
    create_signal_table(db, "i")
    db.execute("CREATE VIEW v AS SELECT hashint4(i) AS computed, * FROM t")
    expected = fit(db, "v", STUMP | {"features": ["signal"]})["rmse"]
    assert compute_stump_rmse(db, "v", ["signal", "computed"]) == expected


@pytest.mark.parametrize("encoding", ["SQL_ASCII", "WIN1252"])
def test_row_ids_accept_text_without_a_utf8_equivalent(new_database, encoding):
    db = new_database(f"ENCODING '{encoding}' LOCALE 'C'")
    db.execute("CREATE EXTENSION fitmodel")
    create_signal_table(
        db, r"E'\xc3\xa9' || i % 300 AS valid, convert_from('\x81', getdatabaseencoding()) AS raw"
    )
    db.execute("UPDATE t SET noise = round(noise), y = round(y::numeric, 1)")
    expected = fit(db, "t", STUMP | {"features": ["signal"]})["rmse"]
    assert compute_stump_rmse(db, "t", ["signal", "valid"]) == expected


@pytest.mark.parametrize(
    "key", ["(1::bigint << 60) + i", "-(1::bigint << 60) - i", "1e30 + i", "1 + i * 1e-25"]
)
def test_primary_key_with_more_digits_than_a_double(db, key):
    create_signal_table(db, f"{key} AS id")
    db.execute("ALTER TABLE t ADD PRIMARY KEY (id); CREATE VIEW v AS SELECT id, signal, y FROM t")
    expected = fit(db, "t", STUMP | {"features": ["signal"]})["rmse"]
    assert compute_stump_rmse(db, "t", ["signal", "noise"]) == expected
    assert compute_stump_rmse(db, "t", ["signal", "id"]) == expected
    assert compute_stump_rmse(db, "v", ["signal"]) == expected
