"""Temporary files and memory are released when the allocating call or statement ends."""

from pathlib import Path

import pytest

SOURCE_CALLS = ["ml_report('m', 'wide')", "ml_plot_boundary('m', 'wide', 'x[1]', 'x[2]')"]


@pytest.fixture
def wide_db(db):
    """Creates the view `wide`, with 8 MB of rows, and a linear model trained on it."""
    db.execute(
        """CREATE VIEW wide AS SELECT i::float8 AS y, array_fill(i::float8, '{50}') AS x
           FROM generate_series(1, 20000) i;
           SELECT ml_save('m', ml_train_linear(t, 'y')) FROM (SELECT * FROM wide LIMIT 100) t"""
    )
    return db


def create_page_function(db, call):
    db.execute(
        f"""CREATE FUNCTION render_page() RETURNS text LANGUAGE plpgsql
            AS $$BEGIN RETURN {call}; END$$"""
    )


@pytest.mark.parametrize("call", SOURCE_CALLS)
def test_spilling_in_plpgsql_does_not_write_to_a_table_file(wide_db, call):
    create_page_function(wide_db, call)
    wide_db.execute("CREATE TABLE unrelated_table AS SELECT i FROM generate_series(1, 10000) i")
    wide_db.execute("VACUUM FREEZE unrelated_table")
    wide_db.execute("CHECKPOINT")
    data_directory = wide_db.one("SHOW data_directory")
    path = Path(data_directory, wide_db.one("SELECT pg_relation_filepath('unrelated_table')"))
    content = path.read_bytes()
    with wide_db.connect() as db:
        db.execute("SET fitmodel.max_memory = '10MB'; BEGIN READ ONLY")
        first_page = db.one("SELECT render_page()")
        assert db.one("SELECT count(*) FROM unrelated_table") == 10000
        assert db.one("SELECT render_page()") == first_page
    assert path.read_bytes() == content


@pytest.mark.parametrize("should_fail", [False, True])
@pytest.mark.parametrize("call", SOURCE_CALLS)
def test_row_memory_is_released_when_the_call_ends(wide_db, call, should_fail):
    create_page_function(wide_db, call)
    wide_db.execute("SET fitmodel.max_memory = '10MB'; BEGIN")
    if should_fail:
        wide_db.execute("SAVEPOINT attempt; SET temp_file_limit = 0")
        wide_db.fails("SELECT render_page()", state="53400")
        wide_db.execute("ROLLBACK TO attempt")
    else:
        wide_db.execute("SELECT render_page()")
    wide_db.execute("SET fitmodel.max_memory = '1MB'")
    assert wide_db.one("SELECT ml_auc(i > 500, i) FROM generate_series(1, 1000) i") == 1


@pytest.mark.parametrize("savepoint_command", ["RELEASE step", "ROLLBACK TO step"])
def test_cursor_that_outlives_its_savepoint_leaks_no_file(wide_db, savepoint_command):
    wide_db.execute(
        """SET fitmodel.max_memory = '10MB'; BEGIN;
           DECLARE fit CURSOR FOR SELECT rows FROM ml_fit('m', 'wide', 'y', 'linear');
           SAVEPOINT step"""
    )
    assert wide_db.one("FETCH fit") == 20000
    wide_db.execute(f"{savepoint_command}; CLOSE fit; COMMIT")
    assert wide_db.notices == []


@pytest.fixture
def initial_megabytes(db):
    db.execute("SET enable_sort = off; SET max_parallel_workers_per_gather = 0")
    db.execute("CREATE TABLE t AS SELECT i, sin(i) AS a FROM generate_series(1, 200000) i")
    return db.get_private_megabytes()


def test_idle_backend_releases_the_memory_of_groups(db, initial_megabytes):
    aggregate = "ml_train_linear(a, ARRAY[i], jsonb_build_object('seed', i % 15000))"
    query = (
        f"SELECT count(model) FROM (SELECT {aggregate} AS model FROM t GROUP BY i % 15000) models"
    )
    assert db.one(query) == 15000
    assert db.get_private_megabytes() - initial_megabytes < 25


def test_idle_backend_releases_the_memory_of_a_cancelled_fit(db, initial_megabytes):
    # Loading a text search dictionary allocates a long-lived heap block above the groups' memory.
    cancel_condition = (
        "to_tsvector('english', a::text) > '' AND pg_cancel_backend(pg_backend_pid())"
    )
    db.fails(
        f"""SELECT ml_train_forest(a, array_fill(a, '{{100}}')) FROM t
            WHERE CASE WHEN i = 200000 THEN {cancel_condition} ELSE true END GROUP BY i % 2000""",
        state="57014",
    )
    assert db.get_private_megabytes() - initial_megabytes < 25
