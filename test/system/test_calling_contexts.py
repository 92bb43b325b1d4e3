"""Every public function gives plain SQL's result in every calling context, while settings change
between calls, and leaves no thread, temporary file or changed relation file behind."""

import hashlib
import os
import random
import re
from pathlib import Path

import pytest

from support.calls import CALLS, PROBE_COUNT, SPILL_BUDGETS, SPILLING_CALLS, create_objects

SEED = os.environ.get("FITMODEL_SEED", "0")
SETTINGS = {
    "fitmodel.max_memory": SPILL_BUDGETS,
    "fitmodel.threads": ["1", "3"],
    "fitmodel.instruction_set": ["baseline", "avx2", "avx512"],
    "fitmodel.cache_size": ["0", "256MB"],
    "TimeZone": ["UTC", "Asia/Seoul"],
    "DateStyle": ["ISO, MDY", "German, DMY"],
}
PROBES = range(1, PROBE_COUNT + 1)


@pytest.fixture(scope="module")
def database(new_module_database):
    db = new_module_database()
    db.execute("CREATE EXTENSION fitmodel")
    create_objects(db)
    return db


def run_plain(db, call):
    for n in PROBES:
        yield db.one(f"SELECT {call} FROM probes p WHERE p.n = {n}")


def create_function(db, body):
    db.execute(f"CREATE FUNCTION evaluate(p probes) RETURNS text LANGUAGE plpgsql AS $f${body}$f$")


def run_plpgsql_expression(db, call):
    create_function(db, f"BEGIN RETURN {call}; END")
    yield from run_plain(db, "evaluate(p)")


def run_exception_block(db, call):
    create_function(
        db,
        f"""DECLARE result text; BEGIN
            FOR divisor IN 0..1 LOOP
                BEGIN
                    result := {call};
                    PERFORM 1 / divisor FROM second_unrelated_table LIMIT 1;
                EXCEPTION WHEN division_by_zero THEN result := NULL;
                END;
            END LOOP;
            RETURN result;
        END""",
    )
    yield from run_plain(db, "evaluate(p)")


def run_trigger(db, call):
    db.execute(
        f"""CREATE FUNCTION on_update() RETURNS trigger LANGUAGE plpgsql AS $f$
            DECLARE p ALIAS FOR OLD;
            BEGIN NEW.kind := {call}; RETURN NEW; END $f$;
            CREATE TRIGGER on_update BEFORE UPDATE ON probes
            FOR EACH ROW EXECUTE FUNCTION on_update()"""
    )
    for n in PROBES:
        yield db.one(f"UPDATE probes SET n = n WHERE n = {n} RETURNING kind")


def run_in_savepoints(db, results):
    """Fetches each result in a separate savepoint, and rolls every other one back."""
    for n in PROBES:
        db.execute("SAVEPOINT step")
        result = next(results)
        db.execute("ROLLBACK TO step; RELEASE step" if n % 2 else "RELEASE step")
        yield result


def run_savepoint(db, call):
    create_function(db, f"BEGIN RETURN {call}; END")
    yield from run_in_savepoints(db, run_plain(db, "evaluate(p)"))


def run_cursor(db, call):
    db.execute(f"DECLARE results CURSOR FOR SELECT {call} FROM probes p")
    yield from run_in_savepoints(db, (db.one("FETCH results") for _ in PROBES))
    db.execute("CLOSE results")


def run_prepared_statement(db, call):
    db.execute("SET plan_cache_mode = force_generic_plan")
    db.execute(f"PREPARE evaluate (integer) AS SELECT {call} FROM probes p WHERE p.n = $1")
    for n in PROBES:
        yield db.one(f"EXECUTE evaluate({n})")


CONTEXTS = [
    run_plpgsql_expression,
    run_exception_block,
    run_trigger,
    run_savepoint,
    run_cursor,
    run_prepared_statement,
]


def apply_settings(db, settings):
    db.execute("; ".join(f"SET {name} = '{value}'" for name, value in settings.items()))


def count_temporary_files(db):
    pattern = f"pgsql_tmp{db.connection.info.backend_pid}.%"
    return db.one("SELECT count(*) FROM pg_ls_tmpdir() WHERE name LIKE %s", pattern)


def hash_relation_files(db):
    paths = db.column(
        """SELECT current_setting('data_directory') || '/' || pg_relation_filepath(relation)
           FROM unnest('{unrelated_table,second_unrelated_table,source,sample}'::regclass[])
               AS relation"""
    )
    return {path: hashlib.sha1(Path(path).read_bytes()).hexdigest() for path in paths}


def compute_expected(database, call, schedule):
    """Each result comes from a new connection, which has nothing cached."""
    for n, settings in zip(PROBES, schedule, strict=True):
        with database.connect() as db:
            apply_settings(db, settings)
            yield db.one(f"SELECT {call} FROM probes p WHERE p.n = {n}")


@pytest.mark.parametrize("name", CALLS)
def test_result_matches_plain_sql_in_every_context(database, name):
    generator = random.Random(f"{SEED} {name}")
    schedule = [{key: generator.choice(values) for key, values in SETTINGS.items()} for _ in PROBES]
    call = f"md5(({CALLS[name]})::text)"
    file_hashes = hash_relation_files(database)
    expected = list(compute_expected(database, call, schedule))
    assert None not in expected

    for run_context in CONTEXTS:
        with database.connect() as db, db.connection.transaction(force_rollback=True):
            results = run_context(db, call)
            for settings, expected_result in zip(schedule, expected, strict=True):
                apply_settings(db, settings)
                assert next(results) == expected_result, (run_context.__name__, settings)
                assert db.is_single_threaded()
                # An open cursor's aggregate keeps its groups for a rescan.
                assert count_temporary_files(db) == 0 or (name, run_context) == (
                    "grouped",
                    run_cursor,
                )
                # This opens a file, which reuses any descriptor that the call left dangling.
                assert db.one("SELECT note FROM unrelated_table LIMIT 1") == "kept"
            assert list(results) == []
    assert hash_relation_files(database) == file_hashes


@pytest.mark.parametrize("budget", SPILL_BUDGETS)
@pytest.mark.parametrize("name", [*SPILLING_CALLS, "grouped"])
def test_memory_budget_forces_spilling(database, name, budget):
    with database.connect() as db:
        apply_settings(db, {"fitmodel.max_memory": budget, "temp_file_limit": 0})
        db.fails(f"SELECT {CALLS[name]} FROM probes p", state="53400")


def test_every_public_function_is_called(database):
    public = database.column(r"SELECT DISTINCT proname FROM pg_proc WHERE proname LIKE 'ml\_%'")
    assert set(re.findall(r"\b(ml_\w+)\(", " ".join(CALLS.values()))) == set(public)
