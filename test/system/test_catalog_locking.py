"""Concurrent changes to one model name are serialized."""

import random
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import psycopg
import pytest

SAVE = "SELECT ml_save('m', ml_train_tree(1.5, ARRAY[0]))"
ACTIVE_VERSIONS = "SELECT version FROM ml_models WHERE active"


@pytest.fixture
def catalog(new_database):
    db = new_database()
    db.execute("CREATE EXTENSION fitmodel")
    return db


@pytest.fixture
def sessions(catalog):
    with ExitStack() as stack:
        yield [
            stack.enter_context(catalog.connect(options="-c lock_timeout=20s")) for _ in range(4)
        ]


@pytest.fixture
def pool(sessions):
    with ThreadPoolExecutor() as executor:
        yield executor


def wait_until_blocked(db, session, future, wait_event=None):
    """Also returns if the statement has finished."""
    is_blocked = """SELECT wait_event_type = 'Lock' AND wait_event = coalesce(%s, wait_event)
                    FROM pg_stat_activity WHERE pid = %s"""
    deadline = time.monotonic() + 20
    while not future.done() and not db.one(
        is_blocked, wait_event, session.connection.info.backend_pid
    ):
        assert time.monotonic() < deadline
        time.sleep(0.005)


def test_waiting_for_an_activation_causes_no_deadlock(catalog, sessions, pool):
    """A policy pauses the second session after its wait, when it first reads version 2."""
    first, second, third, _ = sessions
    catalog.execute(f"""
        {SAVE}; {SAVE}; SELECT ml_activate('m', 1); SELECT pg_advisory_lock(1);
        ALTER TABLE ml_models ENABLE ROW LEVEL SECURITY;
        CREATE POLICY pause ON ml_models USING (
            CASE WHEN version = 2 AND active THEN pg_advisory_xact_lock_shared(1) IS NOT NULL
                 ELSE true END)""")
    first.execute("BEGIN; SELECT ml_activate('m', 2)")
    second.execute("SET ROLE pg_database_owner")
    paused = pool.submit(second.execute, "SELECT ml_activate('m', 1)")
    wait_until_blocked(catalog, second, paused)
    first.execute("COMMIT")
    wait_until_blocked(catalog, second, paused, "advisory")
    latest = pool.submit(third.execute, "SELECT ml_activate('m', 1)")
    wait_until_blocked(catalog, third, latest)
    catalog.execute("SELECT pg_advisory_unlock(1)")
    assert (paused.exception(), latest.exception()) == (None, None)
    assert catalog.column(ACTIVE_VERSIONS) == [1]


def test_drop_concurrent_with_first_save_reports_missing_model(catalog, sessions, pool):
    """A trigger pauses ml_drop after its DELETE has found no row."""
    drop_session, save_session, *_ = sessions
    catalog.execute("""
        CREATE FUNCTION pause() RETURNS trigger LANGUAGE plpgsql
        AS 'BEGIN PERFORM pg_advisory_xact_lock(1); RETURN NULL; END';
        CREATE TRIGGER pause AFTER DELETE ON ml_models EXECUTE FUNCTION pause();
        SELECT pg_advisory_lock(1)""")
    drop_future = pool.submit(drop_session.execute, "SELECT ml_drop('m')")
    wait_until_blocked(catalog, drop_session, drop_future)
    save_future = pool.submit(save_session.one, SAVE)
    wait_until_blocked(catalog, save_session, save_future)
    catalog.execute("SELECT pg_advisory_unlock(1)")
    assert drop_future.exception().sqlstate == "42704"
    assert save_future.result() == 1


@pytest.mark.parametrize(
    ("isolation", "state"), [("read committed", "23505"), ("repeatable read", "40001")]
)
def test_concurrent_updates_cannot_activate_two_versions(catalog, sessions, pool, isolation, state):
    first, second, *_ = sessions
    catalog.execute(f"{SAVE}; {SAVE}; UPDATE ml_models SET active = false")
    activate = "UPDATE ml_models SET active = true WHERE version = {}"
    first.execute(f"BEGIN; {activate.format(1)}")
    second.execute(f"SET default_transaction_isolation = '{isolation}'")
    later = pool.submit(second.execute, activate.format(2))
    wait_until_blocked(catalog, second, later)
    first.execute("COMMIT")
    assert later.exception().sqlstate == state
    assert catalog.column(ACTIVE_VERSIONS) == [1]


def test_stale_snapshot_cannot_reuse_a_dropped_version(catalog, sessions):
    stale = sessions[0]
    stale.execute("BEGIN ISOLATION LEVEL REPEATABLE READ; TABLE ml_models")
    catalog.execute(f"{SAVE}; SELECT ml_drop('m')")
    stale.fails(SAVE, state="40001")
    stale.execute("ROLLBACK")
    assert stale.one(SAVE) == 2


def test_different_names_do_not_block_each_other(sessions):
    first, second, *_ = sessions
    first.execute(f"BEGIN; {SAVE}")
    assert second.one(SAVE.replace("'m'", "'other'")) == 1


def test_random_changes_fail_only_for_missing_or_active_versions(catalog, sessions, pool):
    catalog.execute("CREATE TABLE points AS SELECT x, 2.5 * x AS y FROM generate_series(1, 9) x")
    fit = "SELECT version FROM ml_fit('m', 'points', 'y', 'linear', holdout => 0)"
    saved_versions = []

    def run_changes(seed):
        generator, session, sqlstate_counts = random.Random(seed), sessions[seed], Counter()
        for _ in range(400):
            version = max(saved_versions, default=1) - generator.randrange(3)
            activate, drop = (
                f"SELECT ml_activate('m', {version})",
                f"SELECT ml_drop('m', {version})",
            )
            change = generator.choice([fit, fit, activate, activate, drop, "SELECT ml_drop('m')"])
            try:
                result = session.one(change)
                if change == fit:
                    saved_versions.append(result)
            except psycopg.Error as error:
                assert change != fit, error
                sqlstate_counts[error.sqlstate] += 1
        return sqlstate_counts

    sqlstate_counts = sum(pool.map(run_changes, range(len(sessions))), Counter())
    assert sqlstate_counts.keys() == {"42704", "55006"}
    assert sorted(saved_versions) == list(range(1, len(saved_versions) + 1))
    assert len(catalog.column(ACTIVE_VERSIONS)) == min(1, len(catalog.rows("TABLE ml_models")))
