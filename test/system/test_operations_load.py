"""Scoring under retraining, and fits that are cancelled or terminated. `make soak` runs longer."""

import os
import random
import re
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psycopg
import pytest

SOAK_SECONDS = int(os.environ.get("FITMODEL_SOAK_SECONDS", 1))
ISOLATION_LEVELS = ["read committed", "repeatable read", "serializable"]
SERIALIZATION_FAILURE = psycopg.errors.SerializationFailure

# The model predicts x + offset, and its comment holds the offset.
SAVE = """
    SELECT ml_save('m', ml_train_linear(x + {offset}, ARRAY[x]), '{offset}')
    FROM generate_series(1, 5) x"""

# Divides by zero, which makes pgbench fail, unless every row used the snapshot's active model.
CHECK = """
    SELECT 1 / bool_and(abs(ml_predict('m', ARRAY[x]) - x - (
        SELECT coalesce(min(comment::int), -1) FROM ml_models WHERE name = 'm' AND active
    )) < 0.01)::int FROM generate_series(1, 20) x;"""


def change_models(db, isolation, seed, is_running):
    rng, change_count = random.Random(seed), 0
    with db.connect() as writer:
        writer.execute(f"SET default_transaction_isolation = '{isolation}'")
        while is_running():
            version = rng.choice(writer.column("SELECT version FROM ml_models"))
            save = SAVE.format(offset=rng.randrange(10**6))
            activate = f"SELECT ml_activate('m', {version})"
            drop = f"SELECT ml_drop('m', {version})"
            change = rng.choice([save, activate] + [drop, drop] * (version > 1))
            try:
                writer.execute(f"BEGIN; {change}; {rng.choice(['COMMIT', 'COMMIT', 'ROLLBACK'])}")
                change_count += 1
            except psycopg.Error as error:
                # The version may be the active one, or already be dropped.
                is_expected_error = change != save and error.sqlstate in ("42704", "55006")
                assert is_expected_error or isinstance(error, SERIALIZATION_FAILURE), error
                writer.execute("ROLLBACK")
    return change_count


@pytest.mark.parametrize("isolation", ISOLATION_LEVELS)
def test_scoring_uses_snapshot_model_during_concurrent_changes(db, isolation, tmp_path):
    db.execute(SAVE.format(offset=0))
    script = tmp_path / "score.sql"
    script.write_text(f"BEGIN ISOLATION LEVEL {isolation}; {CHECK} {CHECK} COMMIT;")
    command = ["pgbench", "-n", "-M", "prepared", "-c", "3", "-T", str(SOAK_SECONDS), "-f", script]
    pgbench = subprocess.Popen(
        [*command, db.conninfo["dbname"]],
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    with ThreadPoolExecutor() as pool:
        writers = [
            pool.submit(change_models, db, isolation, seed, lambda: pgbench.poll() is None)
            for seed in range(2)
        ]
        output = pgbench.communicate()[0]
    assert pgbench.returncode == 0, output
    transaction_count = int(re.search(r"actually processed: (\d+)", output)[1])
    change_count = sum(writer.result() for writer in writers)
    print(f"\n{isolation}: {transaction_count} scoring transactions, {change_count} changes")
    assert transaction_count > 0 and change_count > 0
    assert db.one("SELECT count(*) FROM ml_models WHERE active") == 1


@pytest.mark.parametrize("isolation", ISOLATION_LEVELS)
def test_concurrent_saves_lose_no_version(db, isolation):
    def save_versions(offsets):
        versions = {}
        with db.connect() as writer:
            writer.execute(f"SET default_transaction_isolation = '{isolation}'")
            while offsets:
                try:
                    versions[writer.one(SAVE.format(offset=offsets[-1]))] = offsets[-1]
                    offsets.pop()
                except SERIALIZATION_FAILURE:
                    assert isolation != "read committed"
        return versions.items()

    with ThreadPoolExecutor() as pool:
        batches = pool.map(save_versions, [list(range(first, 60, 4)) for first in range(4)])
        saved = sorted(pair for batch in batches for pair in batch)
    assert [version for version, _ in saved] == list(range(1, 61))
    assert db.rows("SELECT version, comment::int FROM ml_models ORDER BY 1") == saved
    assert db.column("SELECT version FROM ml_models WHERE active") == [60]


def test_backend_memory_does_not_grow(db):
    db.execute("""
        SET fitmodel.cache_size = '1MB';
        CREATE TABLE t AS SELECT sin(n) a, (n % 9)::text b, cos(n) y FROM generate_series(1, 300) n;
        CREATE PROCEDURE work(rounds int) LANGUAGE plpgsql AS $$ BEGIN
            FOR i IN 1..rounds LOOP
                PERFORM ml_save('m', ml_train_knn(r, 'y'))
                FROM (SELECT a, b, y + random() y FROM t) r;
                PERFORM ml_rmse(y, ml_predict('m', t)) FROM (TABLE t LIMIT 5) t;
                BEGIN
                    PERFORM ml_train_tree(r, 'y') FROM (TABLE t UNION ALL SELECT 'inf', '', 0) r;
                EXCEPTION WHEN data_exception THEN
                    PERFORM ml_drop('m');
                END;
                COMMIT;
            END LOOP;
        END $$""")
    db.execute("CALL work(150)")
    before = db.get_private_megabytes()
    db.execute(f"CALL work({400 * SOAK_SECONDS})")
    assert db.get_private_megabytes() - before < 1


LONG_FITS = {
    "logistic": '{"solver": "gd", "tol": 1e-300, "learning_rate": 1e-9, "max_iter": 1000000}',
    "svm": '{"kernel": "rbf", "c": 1000}',
    "forest": '{"n_estimators": 5000, "max_depth": 8}',
    "boosting": '{"n_estimators": 10000, "learning_rate": 0.001, "early_stopping": false}',
}


@pytest.fixture(scope="module")
def noise_db(module_db):
    module_db.execute("""
        SELECT setseed(0);
        CREATE TABLE noise AS
        SELECT random() a, random() b, random() c, random() d, random() < 0.5 AS y
        FROM generate_series(1, 60000)""")
    return module_db


@pytest.mark.parametrize("algorithm", LONG_FITS)
@pytest.mark.parametrize("signal", ["cancel", "terminate"])
def test_multithreaded_fit_stops_on_cancel_or_terminate(noise_db, algorithm, signal):
    fit = f"SELECT ml_train_{algorithm}(t, 'y', '{LONG_FITS[algorithm]}') FROM noise t"
    with noise_db.connect() as training_session, ThreadPoolExecutor() as pool:
        pid = training_session.connection.info.backend_pid
        training_session.execute("SET fitmodel.threads = 3; SET statement_timeout = '20s'")
        fit_future = pool.submit(training_session.execute, fit)
        time.sleep(0.1)
        while training_session.count_threads() == 1 and not fit_future.done():
            time.sleep(0.001)
        noise_db.execute(f"SELECT pg_{signal}_backend({pid})")
        error = fit_future.exception()
        if signal == "cancel":
            assert "user request" in str(error)
            assert training_session.is_single_threaded()
            assert training_session.one(
                "SELECT ml_train_tree(t, 'y') FROM (TABLE noise LIMIT 99) t"
            )
        else:
            assert "administrator command" in str(error)
            deadline = time.monotonic() + 20
            while Path(f"/proc/{pid}").exists():
                assert time.monotonic() < deadline
                time.sleep(0.001)
    # Had a backend crashed, the server would have ended this session too.
    assert noise_db.one("SELECT count(*) FROM noise") == 60000
