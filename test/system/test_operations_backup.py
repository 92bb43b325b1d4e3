"""Stored models survive dump and restore, pg_upgrade and replication."""

import os
import time

import pytest

from support.server import Server

SETUP_SCRIPT = """
    CREATE TABLE points AS
    SELECT n, sin(n) AS a, (ARRAY['x', 'y', '서울'])[1 + n % 3] AS kind,
           sin(n) + cos(3 * n) > 0 AS y
    FROM generate_series(1, 200) n;
    SELECT ml_save('m', ml_train_logistic(p, 'y'), 'first') FROM points p;
    SELECT ml_fit('m', 'points', 'y', 'tree');
    SELECT ml_save('m', ml_model('m'));
    SELECT ml_activate('m', 1);
    SELECT ml_drop('m', 3);
    CREATE VIEW by_name AS SELECT n, ml_predict('m', p) FROM points p;
    CREATE MATERIALIZED VIEW kept AS SELECT n, ml_predict('m', p) FROM points p;
    CREATE MATERIALIZED VIEW second AS SELECT n, ml_predict(ml_model('m', 2), p) FROM points p;
    CREATE MATERIALIZED VIEW trained AS SELECT ml_train_tree(p, 'y') FROM points p;
"""


def read_relations(db):
    relations = ("ml_models", "by_name", "kept", "second", "trained")
    return [db.rows(f"SELECT * FROM {relation} ORDER BY 1") for relation in relations]


def assert_usable_copy(db, expected):
    assert [sorted(rows) for rows in read_relations(db)] == [sorted(rows) for rows in expected]
    assert db.one("SELECT ml_save('m', ml_model('m', 1))") == 4
    assert db.column("SELECT version FROM ml_models WHERE active") == [4]


@pytest.fixture(scope="module")
def server(new_server):
    server = new_server()
    with server.connect() as admin:
        admin.execute("CREATE ROLE owner LOGIN")
    return server


@pytest.mark.parametrize("user", ["postgres", "owner"])
@pytest.mark.parametrize("archive", ["plain", "custom"])
def test_models_survive_dump_and_restore(server, user, archive):
    source, copy = f"source_{user}_{archive}", f"copy_{user}_{archive}"
    server.run("createdb", "-O", user, source)
    server.run("createdb", "-O", user, copy)
    with server.connect(dbname=source, user=user) as db:
        db.execute("CREATE EXTENSION fitmodel;" + SETUP_SCRIPT)
        expected = read_relations(db)

    server.run("pg_dump", "-U", user, "-F", archive, "-f", "dump", source)
    if archive == "plain":
        server.run("psql", "-X", "-v", "ON_ERROR_STOP=1", "-U", user, "-d", copy, "-f", "dump")
    else:
        server.run("pg_restore", "--exit-on-error", "-U", user, "-d", copy, "dump")
    with server.connect(dbname=copy, user=user) as db:
        assert_usable_copy(db, expected)


def test_grants_survive_a_restore(server):
    server.run("createdb", "granted")
    server.run("createdb", "granted_copy")
    with server.connect(dbname="granted") as db:
        db.execute(f"CREATE EXTENSION fitmodel; {SETUP_SCRIPT}; GRANT SELECT ON ml_models TO owner")
    server.run("pg_dump", "-Fc", "-f", "dump", "granted")
    server.run("pg_restore", "--exit-on-error", "-d", "granted_copy", "dump")
    with server.connect(dbname="granted_copy", user="owner") as db:
        assert db.one("SELECT ml_describe('m')")["rows"] == 200
        db.fails("SELECT ml_drop('m')", state="42501")


def test_deleted_version_numbers_survive_a_parallel_restore(server):
    for name in ("numbered", "numbered_copy"):
        server.run("createdb", "-O", "owner", name)
    with server.connect(dbname="numbered") as db:
        db.execute("CREATE EXTENSION fitmodel")
    with server.connect(dbname="numbered", user="owner") as db:
        db.execute("""
            SELECT ml_save(name, ml_train_tree(0.5, ARRAY[0]))
            FROM unnest('{kept,dropped}'::text[]) name, generate_series(1, 4) i GROUP BY name, i;
            SELECT ml_activate('kept', 1); SELECT ml_drop('kept', 4); SELECT ml_drop('dropped')""")
    server.run("pg_dump", "-U", "owner", "-Fc", "-f", "dump", "numbered")
    server.run("pg_restore", "-e", "-j", 2, "-U", "owner", "-d", "numbered_copy", "dump")
    with server.connect(dbname="numbered_copy", user="owner") as db:
        for name in ("kept", "dropped"):
            assert db.one("SELECT ml_save(%s, ml_model('kept'))", name) == 5


def test_partial_dump_includes_expected_objects(server):
    server.run("createdb", "partial")
    with server.connect(dbname="partial") as db:
        db.execute("CREATE EXTENSION fitmodel; CREATE SCHEMA other; CREATE TABLE plain ()")
    markers = ("CREATE EXTENSION", "COPY public.ml_models", "COPY _fitmodel.deleted_versions")
    for options, expected in {
        "--schema=public": [False, True, False],
        "--table=ml_models": [False, True, False],
        "--schema=other": [False, False, False],
        "--table=plain": [False, False, False],
        "--schema=public --extension=fitmodel": [True, True, True],
        "--schema=other --extension=fitmodel": [True, True, True],
        "--table=plain --extension=fitmodel": [True, True, True],
    }.items():
        dump = server.run("pg_dump", *options.split(), "partial")
        assert [marker in dump for marker in markers] == expected, options


def test_models_survive_pg_upgrade(request):
    """From FITMODEL_OLD_BINDIR's version, which `make upgrade-test` sets, or else this one."""
    old, new = Server(os.environ.get("FITMODEL_OLD_BINDIR")), Server()
    for server in (old, new):
        request.addfinalizer(server.remove)
        server.initialize()
    old.start()
    with old.connect() as db:
        db.execute("CREATE EXTENSION fitmodel;" + SETUP_SCRIPT)
        expected = read_relations(db)
    old.stop()

    clusters = ["-b", old.bindir, "-B", new.bindir, "-d", old.data, "-D", new.data]
    try:
        new.run("pg_upgrade", *clusters, "-U", "postgres", "-s", new.host, "--no-sync")
    finally:
        # Logs remain only after a failure, and server.remove() deletes them.
        for log in new.data.glob("pg_upgrade_output.d/*/log/pg_upgrade_dump_*.log"):
            print(log.read_text()[-2000:])
    new.start()
    with new.connect() as db:
        assert_usable_copy(db, expected)


def wait_for_replay(primary, standby):
    primary_lsn = primary.one("SELECT pg_current_wal_lsn()::text")
    deadline = time.monotonic() + 30
    while not standby.one("SELECT pg_last_wal_replay_lsn() >= %s::pg_lsn", primary_lsn):
        assert time.monotonic() < deadline
        time.sleep(0.01)


def test_hot_standby_scores_trains_and_sees_activation(server, new_server):
    with server.connect() as primary:
        primary.execute("CREATE EXTENSION fitmodel;" + SETUP_SCRIPT)
        standby_server = new_server(primary=server)
        with standby_server.connect() as standby:
            wait_for_replay(primary, standby)
            assert read_relations(standby) == read_relations(primary)
            evaluate_query = "SELECT ml_evaluate(ml_model('m'), p) FROM points p"
            train_query = "SELECT ml_train_forest(p, 'y') FROM points p"
            for query in (
                evaluate_query,
                train_query,
                "SELECT * FROM ml_cross_validate('points', 'y', 'tree')",
            ):
                assert standby.rows(query) == primary.rows(query)
            standby.fails("SELECT ml_fit('m', 'points', 'y')", state="25006")

            standby.execute("PREPARE score AS TABLE by_name ORDER BY n")
            assert standby.rows("EXECUTE score") == primary.rows("TABLE kept ORDER BY n")
            primary.execute("SELECT ml_activate('m', 2)")
            wait_for_replay(primary, standby)
            assert standby.rows("EXECUTE score") == primary.rows("TABLE second ORDER BY n")
    assert "terminated by signal" not in standby_server.log.read_text()
