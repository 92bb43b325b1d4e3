"""ALTER EXTENSION UPDATE from a released version, and restoring a released version's dump."""

import itertools
import re
from pathlib import Path

import pytest

STORED = Path(__file__).parents[1] / "stored"
USER_OBJECTS = (STORED / "database.sql").read_text()
FUNCTION_GRANTS = """
    REVOKE EXECUTE ON FUNCTION ml_drop(text, integer) FROM PUBLIC;
    GRANT EXECUTE ON FUNCTION ml_drop(text, integer) TO owner"""
CREATE_RELEASED = "CREATE EXTENSION fitmodel VERSION '0.1.0'"
UPDATE = "ALTER EXTENSION fitmodel UPDATE"

database_numbers = itertools.count()


@pytest.fixture(scope="module")
def released_script(module_db):
    """Makes VERSION '0.1.0' installable, with the current library, on the private servers."""
    share_directory = module_db.one("SELECT setting FROM pg_config WHERE name = 'SHAREDIR'")
    script = Path(share_directory, "extension", "fitmodel--0.1.0.sql")
    was_installed = script.exists()
    script.write_bytes((STORED / script.name).read_bytes())
    yield
    if not was_installed:
        script.unlink()


@pytest.fixture(scope="module")
def server(new_server, released_script):
    server = new_server()
    with server.connect() as admin:
        for role in ("owner", "creator", "scorer", "trainer"):
            admin.execute(f"CREATE ROLE {role} LOGIN")
    return server


def create_database(server, owner="owner"):
    name = f"database_{next(database_numbers)}"
    with server.connect() as admin:
        admin.execute(f"CREATE DATABASE {name} OWNER {owner}")
    return name


def execute_as(db, role, statements):
    with db.connect(user=role) as session:
        session.execute(statements)


def populate_database(db, creator, create_extension):
    db.execute(f"GRANT CREATE ON DATABASE {db.conninfo['dbname']} TO creator")
    execute_as(db, creator, create_extension)
    execute_as(db, "owner", USER_OBJECTS)
    db.execute(FUNCTION_GRANTS)


def assert_database_works(db, next_version):
    """Version 2 of `line` is active, and predicts 3x + 12.5 where the data has 3x + 2.5."""
    with db.connect(user="scorer") as scorer:
        assert scorer.one("SELECT score FROM scores WHERE x = 10") == pytest.approx(42.5)
        assert scorer.one("SELECT ml_describe('tree')")["rows"] == 20
        scorer.fails("SELECT ml_activate('line', 1)", state="42501")
    with db.connect(user="trainer") as trainer:
        trainer.execute("SELECT promote_copy(3)")
        assert trainer.one("SELECT score FROM scores WHERE x = 10") == pytest.approx(52.5)
        fit = "SELECT version FROM ml_fit('line', 'points', 'y', 'linear')"
        assert trainer.one(fit) == next_version + 1
        trainer.execute("SELECT ml_activate('line', 2)")
        trainer.fails("SELECT ml_drop('line', 1)", state="42501")
    with db.connect(user="owner") as owner:
        assert owner.one("SELECT ml_predict(model, ARRAY[10]) FROM merged") == pytest.approx(32.5)
        owner.execute("REFRESH MATERIALIZED VIEW errors")
        assert owner.one("TABLE errors") == pytest.approx(10)
        assert owner.rows(
            "SELECT version, active FROM versions WHERE name = 'line' ORDER BY 1"
        ) == [(version, version == 2) for version in range(1, next_version + 2)]


def assert_catalog_is_current(db, next_version):
    with db.connect(user="owner") as owner:
        assert owner.one("SELECT ml_drop('line', NULL)") == 0
        assert owner.one("TABLE drop_obsolete") == 1
        assert owner.one("SELECT ml_save('obsolete', ml_model('line'))") == 2
        assert owner.one("SELECT ml_drop('line', %s)", next_version - 1) == 1
        assert owner.one("SELECT ml_save('line', ml_model('line'))") == next_version


# Every column, so that these also cover what pg_dump does not print. OIDs are replaced by names.
CATALOG_QUERIES = [
    """SELECT p.oid::regprocedure::text, to_jsonb(p) || jsonb_build_object(
           'oid', NULL, 'proacl', ARRAY(SELECT unnest(proacl)::text ORDER BY 1),
           'pronamespace', pronamespace::regnamespace, 'prorettype', prorettype::regtype,
           'proargtypes', proargtypes::regtype[], 'proallargtypes', proallargtypes::regtype[],
           'proargdefaults', pg_get_expr(proargdefaults, 0),
           'prosqlbody', pg_get_function_sqlbody(p.oid)) || coalesce(to_jsonb(a), '{}')
       FROM pg_proc p LEFT JOIN pg_aggregate a ON aggfnoid = p.oid WHERE p.oid >= 16384""",
    """SELECT pg_describe_object(classoid, objoid, objsubid), initprivs::text
       FROM pg_init_privs WHERE privtype = 'e'""",
    """SELECT pg_describe_object(classid, objid, objsubid), NULL
       FROM pg_depend WHERE deptype = 'e'""",
    """SELECT pg_describe_object(classid, objid, objsubid),
              array_agg(concat(deptype, refobjid::regrole) ORDER BY deptype, refobjid)
       FROM pg_shdepend JOIN pg_database d ON dbid = d.oid
       WHERE datname = current_database() AND objsubid = 0 GROUP BY 1""",
    """SELECT extname::text, (extversion, extconfig::regclass[], extcondition)::text
       FROM pg_extension""",
]


def describe_objects(server, db):
    """Maps each object to its definition. --binary-upgrade prints the extension's members too."""
    dump = server.run("pg_dump", "--binary-upgrade", "--schema-only", db.conninfo["dbname"])
    contains_oid_or_key = re.compile(
        r"binary_upgrade_(set_next|create_empty)|relfrozenxid|^WHERE oid = '\d|^\\(un)?restrict"
    )
    definitions = {}
    for entry in dump.split("\n-- Name: ")[1:]:
        title, *lines = [x for x in entry.splitlines() if not contains_oid_or_key.search(x)]
        definitions[title] = sorted(lines) if "Type: ACL" in title else lines
    for index, query in enumerate(CATALOG_QUERIES):
        definitions |= {(index, name): value for name, value in db.rows(query)}
    return definitions


@pytest.mark.parametrize(
    ("creator", "updater"),
    [("postgres", "postgres"), ("owner", "owner"), ("creator", "creator"), ("creator", "postgres")],
)
def test_upgraded_database_works_and_equals_fresh_install(server, creator, updater):
    with (
        server.connect(dbname=create_database(server)) as upgraded,
        server.connect(dbname=create_database(server)) as fresh,
    ):
        populate_database(upgraded, creator, CREATE_RELEASED)
        assert_database_works(upgraded, next_version=4)
        execute_as(upgraded, updater, UPDATE)
        assert_database_works(upgraded, next_version=6)
        assert_catalog_is_current(upgraded, next_version=8)

        populate_database(fresh, creator, "CREATE EXTENSION fitmodel")
        actual, expected = describe_objects(server, upgraded), describe_objects(server, fresh)
    assert any("Type: TRIGGER" in key for key in expected)
    assert actual.keys() == expected.keys()
    for key, definition in expected.items():
        assert actual[key] == definition, f"the upgrade script must change {key}"


def test_owner_can_revoke_grants_made_before_the_upgrade(server):
    with server.connect(dbname=create_database(server)) as db:
        populate_database(db, "postgres", CREATE_RELEASED)
        db.execute(UPDATE)
        assert_catalog_is_current(db, next_version=4)
        execute_as(db, "owner", "REVOKE ALL ON ml_models FROM scorer, trainer")
        for role in ("scorer", "trainer"):
            check = "SELECT has_any_column_privilege(%s, 'ml_models', 'SELECT, INSERT, UPDATE')"
            assert not db.one(check, role)


def test_upgrade_does_not_restore_revoked_privileges(server):
    with server.connect(dbname=create_database(server)) as db:
        db.execute(f"{CREATE_RELEASED}; REVOKE ALL ON ml_models FROM pg_database_owner; {UPDATE}")
        for table in ("ml_models", "_fitmodel.deleted_versions"):
            assert not db.one("SELECT has_table_privilege('owner', %s, 'SELECT, INSERT')", table)


@pytest.mark.parametrize("statement", ["CREATE EXTENSION fitmodel", f"{CREATE_RELEASED}; {UPDATE}"])
def test_scripts_leave_search_path_unchanged(server, statement):
    with server.connect(dbname=create_database(server)) as db:
        db.execute(f"SET search_path = public, other; BEGIN; {statement}")
        assert db.one("SHOW search_path") == "public, other"
        db.execute("COMMIT")
        assert db.one("SHOW search_path") == "public, other"


def test_released_dump_restores(server):
    name = create_database(server)
    dump = Path(server.host, "released.sql")
    dump.write_bytes((STORED / "0.1.0-dump.sql").read_bytes())
    dump.chmod(0o644)
    server.run("psql", "-X", "-v", "ON_ERROR_STOP=1", "-d", name, "-f", dump)
    with server.connect(dbname=name) as db:
        assert_database_works(db, next_version=4)
        assert_catalog_is_current(db, next_version=6)
        revoke = "SET ROLE pg_database_owner; REVOKE SELECT ON ml_models FROM scorer"
        execute_as(db, "owner", revoke)
        assert not db.one("SELECT has_table_privilege('scorer', 'ml_models', 'SELECT')")


def test_every_released_function_keeps_its_signature(server):
    """After GRANT ON ALL FUNCTIONS, a dump names each one, the internal ones too."""
    signatures = []
    for create_extension in CREATE_RELEASED, "CREATE EXTENSION fitmodel":
        with server.connect(dbname=create_database(server)) as db:
            db.execute(create_extension)
            signatures.append(set(db.column("SELECT oid::regprocedure::text FROM pg_proc")))
    released, current = signatures
    assert released < current


@pytest.mark.parametrize("script", ["CREATE EXTENSION fitmodel", f"{CREATE_RELEASED}; {UPDATE}"])
def test_scripts_run_with_quote_all_identifiers(server, script):
    with server.connect(dbname=create_database(server)) as db:
        db.execute(f"SET quote_all_identifiers = on; {script}")
        assert db.one("SELECT to_regprocedure('ml_predict(text, text)') IS NOT NULL")
