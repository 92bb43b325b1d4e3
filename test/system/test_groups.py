"""Many groups in one hash aggregate: their rows are buffered, and fits run in batches."""

import psycopg
import pytest

from support.database import PARALLEL

HASHED = {"enable_sort": "off", "work_mem": "64MB", "fitmodel.threads": 3}
SORTED = {"enable_hashagg": "off", "max_parallel_workers_per_gather": 0, "fitmodel.threads": 1}


@pytest.fixture(scope="module")
def stores_db(module_db):
    """600 interleaved groups of 40 rows. Group 300 has 9,000 more, and group 599 one class."""
    module_db.execute(
        """SELECT setseed(0);
           CREATE TABLE stores AS
           SELECT g, a, b, kind, nullif(2 * a + g * coalesce(b, 0) + random(), -1) AS y,
                  CASE WHEN i % 601 > 0 THEN (i / 600 % 2 = 0 OR g = 599)::text END AS label
           FROM (SELECT i, CASE WHEN i < 24000 THEN i % 600 ELSE 300 END AS g, random() AS a,
                        CASE WHEN i % 7 > 0 THEN random() END AS b,
                        chr(97 + (random() * 2)::int + i % 600 % 5) AS kind
                 FROM generate_series(0, 32999) i) s;
           ANALYZE stores"""
    )
    return module_db


def summarize_groups(db, aggregate, settings):
    """Each group's row counts and first output at a fixed point, or NULLs without a model."""
    score = "ml_transform(m, p)" if "pca" in aggregate else "ARRAY[ml_predict(m, p)]"
    query = f"""WITH models AS MATERIALIZED (SELECT g, {aggregate} AS m FROM stores s GROUP BY g)
                SELECT ARRAY[(ml_describe(m) -> 'rows')::float8,
                             (ml_describe(m) -> 'rows_skipped')::float8, ({score})[1]]
                FROM models, (SELECT 0.3 a, 0.6 b, 'c' kind, 0.3 x1, 0.6 x2) p ORDER BY g"""
    with db.settings(settings):
        assert ("HashAggregate" in "".join(db.column(f"EXPLAIN {query}"))) == (settings != SORTED)
        return db.array(query)


COMMON_OPTIONS = '"features": ["a", "b", "kind"], "on_error": "null"'


@pytest.mark.parametrize(
    "aggregate",
    [
        "ml_train_linear(y, ARRAY[a, b], '{}', 1 + a)",
        f"ml_train_linear(s, 'y', '{{{COMMON_OPTIONS}}}')",
        f"""ml_train_linear(s, 'y', (SELECT '{{{COMMON_OPTIONS}, "loss": "huber"}}'::jsonb))""",
        f"""ml_train_logistic(s, 'label', '{{{COMMON_OPTIONS}, "alpha": 0.1}}')""",
        """ml_train_tree(label, ARRAY[a, b], '{"on_error": "null"}')""",
        f"ml_train_bayes(s, 'label', '{{{COMMON_OPTIONS}}}')",
        "ml_train_pca(ARRAY[a, b])",
        "ml_finish(ml_partial_linear(y, ARRAY[a, b]))",
    ],
)
def test_hashed_groups_equal_sorted_groups(stores_db, aggregate):
    expected = summarize_groups(stores_db, aggregate, SORTED)
    assert expected[0, 0] + expected[0, 1] == 40
    small_budget = {"fitmodel.max_memory": "16MB"}
    for extra_settings in ({}, PARALLEL, small_budget, PARALLEL | small_budget):
        actual = summarize_groups(stores_db, aggregate, HASHED | extra_settings)
        assert actual == pytest.approx(expected, rel=1e-6, nan_ok=True)


def test_shared_states_and_grouping_sets_give_consistent_models(stores_db):
    with stores_db.settings(HASHED):
        matches = stores_db.column(
            """SELECT abs(ml_predict(m, ARRAY[1]) - ml_predict(ml_finish(state), ARRAY[1])) < 1e-9
                      AND abs(ml_predict(m, ARRAY[0]) - intercept) < 1e-6
               FROM (SELECT ml_train_linear(y, ARRAY[a]) m, ml_partial_linear(y, ARRAY[a]) state,
                            regr_intercept(y, a) intercept
                     FROM stores GROUP BY GROUPING SETS (g, kind, ())) s"""
        )
    assert matches == [True] * (600 + 7 + 1)


def test_group_error_is_raised_only_when_the_group_is_fetched(stores_db):
    query = """SELECT g, ml_train_logistic(label = 'true', ARRAY[a]) FROM stores GROUP BY g"""
    with stores_db.settings(HASHED):
        order = stores_db.column("SELECT g FROM stores GROUP BY g")
        assert len(stores_db.rows(f"{query} LIMIT {order.index(599)}")) == order.index(599)
    with stores_db.settings(HASHED), stores_db.connection.transaction(force_rollback=True):
        stores_db.fails(query, state="22000", message="only one class", hint="on_error")
    assert stores_db.is_single_threaded()


def test_batched_fits_can_be_cancelled(stores_db):
    with stores_db.connect() as db:
        db.execute("SET enable_sort = off; SET fitmodel.threads = 3")
        forest_query = (
            """SELECT ml_train_forest(y, ARRAY[a], '{"n_estimators": 9000}') FROM stores"""
        )
        with pytest.raises(psycopg.errors.QueryCanceled):
            db.one_with_timeout(150, f"{forest_query} GROUP BY g")
        assert db.is_single_threaded()


@pytest.mark.parametrize("parallel", [False, True])
@pytest.mark.parametrize("arguments", ["y, ARRAY[x]", """t, 'y', '{"features": ["x", "c"]}'"""])
def test_interleaved_groups_receive_only_their_rows(db, arguments, parallel):
    db.execute(
        """CREATE TABLE t AS SELECT i % 1500 AS g, i / 1500 AS x, chr(97 + i / 1500 % 2) AS c,
                  (i % 1500 * (i / 1500))::float8 AS y
                      FROM generate_series(0, 14999) i; ANALYZE t"""
    )
    with db.settings({"enable_sort": "off"} | (PARALLEL if parallel else {})):
        mismatch_count = db.one(
            f"""SELECT count(*) FILTER (WHERE abs(estimate - g) > 1e-8
                                       OR ml_describe(m) -> 'rows' <> '10')
                FROM (SELECT g, ml_train_linear({arguments}) AS m
                    FROM t GROUP BY g) s, ml_coefficients(m)
                WHERE term IN ('x', 'x1') HAVING count(*) = 1500"""
        )
    assert mismatch_count == 0


def test_rescan_can_discard_groups_with_buffered_rows(db):
    db.execute(
        """CREATE TABLE t AS SELECT i % 3000 AS g, i::float8 AS x FROM generate_series(1, 9050) i;
           ANALYZE t; SET enable_sort = off; SET work_mem = '64MB'"""
    )
    assert db.one(
        """SELECT bool_and((m IS NULL) = (g % 2 <> k % 2)) FROM generate_series(1, 6) k, LATERAL (
           SELECT g, ml_train_linear(2 * x, ARRAY[x]) FILTER (WHERE g % 2 = k % 2) AS m
           FROM t WHERE x > k GROUP BY g LIMIT 1) l"""
    )


def test_hash_aggregate_defers_groups_that_exceed_the_budget(db):
    with db.settings({"fitmodel.max_memory": "8MB", "enable_sort": "off", "work_mem": "64MB"}):
        assert 6000 == db.one(
            """SELECT count(m) FROM (SELECT ml_train_linear(2.0 * i, ARRAY[i]) AS m
               FROM generate_series(0, 17999) i GROUP BY i % 6000) s"""
        )


def test_spilled_models_are_unchanged_after_a_rescan(stores_db):
    forest_query = (
        "SELECT g, ml_train_forest(y, ARRAY[a]) AS m FROM stores WHERE g < 280 GROUP BY g"
    )
    checksums = "sum(length(m)), md5(string_agg(md5(m), '' ORDER BY g))"
    with stores_db.settings(SORTED):
        expected = stores_db.row(f"SELECT {checksums} FROM ({forest_query}) f")
    assert expected[0] > 10 * 2**20
    rescan_query = f"""SELECT {checksums} FROM generate_series(1, 2) k
                       LEFT JOIN ({forest_query}) f ON g + k > 0 GROUP BY k"""
    with stores_db.settings(HASHED | {"fitmodel.max_memory": "8MB", "enable_material": "off"}):
        assert "HashAggregate" in "".join(stores_db.column(f"EXPLAIN {rescan_query}"))
        assert stores_db.rows(rescan_query) == [expected] * 2
        stores_db.execute(f"DECLARE c CURSOR FOR SELECT length(m) FROM ({forest_query}) f")
        stores_db.execute("SAVEPOINT s; MOVE 200 c; RELEASE s; CLOSE c")
        assert not stores_db.notices


def test_returned_models_use_one_temporary_file_until_the_aggregate_ends(stores_db):
    """Each model is smaller than the file's write buffer."""
    forest_query = """SELECT g, ml_train_forest(y, ARRAY[a], '{"n_estimators": 4}') AS m
                 FROM stores WHERE g < 280 GROUP BY g"""
    rescan_query = f"""SELECT max(length(m)), md5(string_agg(md5(m), '' ORDER BY g))
                FROM generate_series(1, 2) k LEFT JOIN ({forest_query}) f ON g + k > 0 GROUP BY k"""
    file_count_query = (
        "SELECT count(*) FROM pg_ls_tmpdir() WHERE name ^@ ('pgsql_tmp' || %s || '.')"
    )
    pid = str(stores_db.connection.info.backend_pid)
    with stores_db.settings(SORTED):
        expected = stores_db.rows(rescan_query)
    assert expected[0][0] < 8192
    with stores_db.settings(HASHED | {"fitmodel.max_memory": "8MB", "enable_material": "off"}):
        assert stores_db.rows(rescan_query) == expected
        stores_db.execute(
            f"DECLARE c CURSOR FOR SELECT length(m) FROM ({forest_query}) f; MOVE 270 c"
        )
        assert stores_db.one(file_count_query, pid) == 1
        stores_db.execute("CLOSE c")
        assert stores_db.one(file_count_query, pid) == 0
        stores_db.execute("SAVEPOINT s; SET temp_file_limit = 0")
        stores_db.fails(f"SELECT count(m) FROM ({forest_query}) f", message="temp_file_limit")
        stores_db.execute("ROLLBACK TO s")
        assert stores_db.one(file_count_query, pid) == 0


@pytest.mark.parametrize("settings", [HASHED, SORTED], ids=["hashed", "sorted"])
@pytest.mark.parametrize("binary_group", [0, 299])
@pytest.mark.parametrize("options", [{}, {"on_error": "null"}])
def test_groups_with_different_inferred_tasks_are_rejected(db, settings, binary_group, options):
    db.execute(
        f"""CREATE TABLE t AS SELECT g, x, CASE WHEN g = {binary_group} THEN 1 ELSE 1.5 END
                * sign(x - 20.5) AS y FROM generate_series(0, 299) g, generate_series(1, 40) x"""
    )
    query = """SELECT ml_predict(ml_train_tree(y, ARRAY[x],
                                 %s || jsonb_build_object('seed', mod(g, 2))), 1)
               FROM t GROUP BY g"""
    with db.settings(settings):
        assert sorted(db.column(query, options | {"task": "regression"})) == [-1.5] * 299 + [-1]
        db.fails(query, options, state="22023", message='option "task"', hint="regression")


def test_groups_with_different_targets_infer_tasks_separately(db):
    assert db.column(
        """SELECT ml_describe(ml_train_tree(t, target)) ->> 'task'
           FROM (SELECT x, x % 2 AS flag, x + 0.5 AS amount FROM generate_series(1, 40) x) t,
                unnest('{amount,flag}'::text[]) target GROUP BY target ORDER BY target"""
    ) == ["regression", "classification"]


def test_partitions_with_different_inferred_tasks_are_rejected(db):
    db.execute(
        """CREATE TABLE t (g integer, x integer, y float8) PARTITION BY LIST (g);
           CREATE TABLE t1 PARTITION OF t FOR VALUES IN (1);
           CREATE TABLE t2 PARTITION OF t FOR VALUES IN (2);
           INSERT INTO t SELECT g, x, g * sign(x - 20.5)
           FROM generate_series(1, 2) g, generate_series(1, 40) x;
           SET enable_partitionwise_aggregate = on"""
    )
    query = "SELECT ml_train_tree(y, ARRAY[x]) FROM t GROUP BY g"
    assert "".join(db.column(f"EXPLAIN {query}")).count("Aggregate") == 2
    db.fails(query, state="22023", message='option "task"')
    # Each aggregate call infers its task separately.
    query = """SELECT ml_train_tree(y, ARRAY[x]) FILTER (WHERE g = 1),
                      ml_train_tree(y, ARRAY[x]) FILTER (WHERE g = 2) FROM t"""
    tasks = [db.one("SELECT ml_describe(%s) ->> 'task'", model) for model in db.row(query)]
    assert tasks == ["classification", "regression"]
