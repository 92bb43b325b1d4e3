"""Other roles' objects in the extension's schema, and unusual schema names."""

import pytest

import test_upgrade
from support.database import quote
from test_upgrade import CREATE_RELEASED, UPDATE, create_database

released_script, server = test_upgrade.released_script, test_upgrade.server

RAISE_CAPTURED = "LANGUAGE plpgsql AS 'BEGIN RAISE ''call was captured''; END'"
OPERAND_TYPES = [
    *[
        (name, name)
        for name in ("text", "integer", "boolean", "oid", "regclass", "regrole", "xid8")
    ],
    *[("oid", name) for name in ("regclass", "regrole", "integer")],
    ("regrole", "oid"),
    ("name", "text"),
    ("smallint", "integer"),
    ("jsonb", "text"),
    ("aclitem[]", "aclitem"),
]


def assert_catalog_functions_work(db, schema="public"):
    def qualify_names(query):
        return query.replace("ml_", f"{schema}.ml_")

    save = "SELECT ml_save('m'::text, ml_train_tree(1.5, ARRAY[0]), NULL::text, NULL::jsonb)"
    assert [db.one(qualify_names(save)) for _ in range(2)] == [1, 2]
    db.execute(qualify_names("SELECT ml_activate('m'::text, 1)"))
    for call in ("ml_activate('m'::text, 3)", "ml_drop('m'::text, 3)", "ml_drop('other'::text)"):
        db.fails(qualify_names(f"SELECT {call}"), state="42704")
    assert db.one(qualify_names("SELECT ml_drop('m'::text, 2)")) == 1
    assert db.one(qualify_names("SELECT ml_describe(ml_model('m'::text, 1))"))["rows"] == 1
    assert db.one(qualify_names("SELECT ml_drop('m'::text)")) == 1
    db.execute("CREATE TEMP TABLE IF NOT EXISTS points AS SELECT 1 AS x, 1.5 AS y")
    fit = """SELECT rows FROM ml_fit('fitted'::text, 'points'::regclass, 'y'::text, 'tree'::text,
                                     '{}'::jsonb, 0::float8, NULL::text, NULL::text)"""
    assert db.one(qualify_names(fit)) == 1


@pytest.fixture(scope="module")
def signatures(module_db):
    """The names and argument types of the extension's functions, and of the script's helper."""
    return [("_ml_declare", ["text"] * 5)] + module_db.rows("""
        SELECT proname::text, ARRAY(SELECT unnest(proargtypes)::regtype::text)
        FROM pg_proc JOIN pg_depend ON (classid, objid) = ('pg_proc'::regclass, pg_proc.oid)
        WHERE deptype = 'e'""")


def create_overloads(db, signatures):
    """As a role with only CREATE on the schema: overloads of each signature, and operators."""
    existing = {(name, tuple(types)) for name, types in signatures}
    overloads = set()
    for name, types in signatures:
        # The closest that PL/pgSQL can declare.
        types = [t if t not in ("internal", '"any"') and "ml_" not in t else "text" for t in types]
        variants = [types, ["VARIADIC text[]"], ["VARIADIC anycompatiblearray"], ["point"]]
        if name.startswith(("_ml_check", "_ml_lock", "_ml_declare", "ml_describe", "ml_model")):
            variants += [
                [*types[:index], replacement, *types[index + 1 :]]
                for index in range(len(types))
                for replacement in ("text", "varchar", "record", "anyelement", "bigint")
            ]
        overloads |= {(name, tuple(variant)) for variant in variants} - existing
    statements = [
        f"CREATE FUNCTION {name}({', '.join(types)}) RETURNS text {RAISE_CAPTURED}"
        for name, types in sorted(overloads)
    ]
    for left, right in OPERAND_TYPES:
        statements.append(f"CREATE FUNCTION op({left}, {right}) RETURNS boolean {RAISE_CAPTURED}")
        statements += [
            f"CREATE OPERATOR {operator} (FUNCTION = op, LEFTARG = {left}, RIGHTARG = {right})"
            for operator in ("=", "<>", "<", ">", "+", "||", "~", "->>")
        ]
    for name in ("unnest", "aclexplode", "acldefault", "format", "concat_ws", "pg_get_userbyid"):
        statements += [
            f"CREATE FUNCTION {name}({types}) RETURNS text {RAISE_CAPTURED}"
            for types in ("aclitem[]", "text, oid", "text, name", "text, text, text", "regrole")
        ]
    db.execute("GRANT CREATE ON SCHEMA public TO scorer")
    with db.connect(user="scorer") as other:
        other.execute(";".join(statements))


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("CREATE EXTENSION fitmodel", ""),
        ("", "CREATE EXTENSION fitmodel"),
        (f"{CREATE_RELEASED}; GRANT SELECT ON ml_models TO scorer", UPDATE),
    ],
    ids=["after create", "before create", "before update"],
)
def test_overloads_capture_no_call(server, signatures, before, after):
    with server.connect(dbname=create_database(server), user="owner") as db:
        db.execute(before)
        create_overloads(db, signatures)
        db.execute(after)
        with db.connect(user="postgres") as superuser:
            assert_catalog_functions_work(superuser)
        commented = """SELECT count(*) FROM pg_proc WHERE pg_get_userbyid(proowner) = 'scorer'
                       AND obj_description(oid, 'pg_proc') IS NOT NULL"""
        assert db.one(commented) == 0


@pytest.mark.parametrize(
    "overload",
    [
        "_ml_check_change(text, text, integer DEFAULT 0)",
        "_ml_check_change(text, text[], integer DEFAULT 0)",
        "_ml_lock(text, integer DEFAULT 0)",
        "ml_describe(bytea, integer DEFAULT 0)",
    ],
)
def test_overload_with_defaults_is_never_run(server, overload):
    """If its required arguments match the extension's function, every call is ambiguous."""
    with server.connect(dbname=create_database(server)) as db:
        db.execute("CREATE EXTENSION fitmodel")
        db.execute(f"CREATE FUNCTION {overload} RETURNS text {RAISE_CAPTURED}")
        if "text, text," in overload:
            assert_catalog_functions_work(db)
        else:
            db.fails("SELECT ml_save('m', ml_train_tree(1.5, ARRAY[0]))", state="42725")


@pytest.mark.parametrize(
    "definition",
    [
        f"FUNCTION ml_save(text, bytea, text, jsonb) RETURNS integer {RAISE_CAPTURED}",
        "FUNCTION _ml_metric_auc(internal) RETURNS float8 LANGUAGE internal AS 'numeric_avg'",
    ],
    ids=["CREATE", "CREATE OR REPLACE"],
)
def test_install_rejects_existing_function_with_same_signature(server, definition):
    with server.connect(dbname=create_database(server)) as db:
        db.execute(f"CREATE {definition}")
        assert db.fails("CREATE EXTENSION fitmodel").sqlstate in ("42723", "55000")


def test_definer_triggers_ignore_a_replacement_schema(server):
    """The schema's owner can rename it and create other objects under the former name."""
    with server.connect(dbname=create_database(server), user="owner") as db:
        db.execute(f"""
            CREATE EXTENSION fitmodel; SELECT ml_save('m', ml_train_tree(1.5, ARRAY[0]));
            ALTER SCHEMA public RENAME TO renamed; CREATE SCHEMA public;
            CREATE FUNCTION _ml_lock(text) RETURNS text {RAISE_CAPTURED};
            CREATE VIEW ml_models AS SELECT _ml_lock('') AS name, 1 AS version, true AS active""")
        db.execute("""
            UPDATE renamed.ml_models SET version = 5, active = true;
            INSERT INTO renamed.ml_models (name, model)
            SELECT name, model FROM renamed.ml_models""")
        assert db.column("DELETE FROM renamed.ml_models RETURNING version") == [5, 6]


@pytest.mark.parametrize("name", ["ml%", "%s %I", "a.b, c", "select", "new", "m", "서울"])
def test_extension_works_in_schema_with_unusual_name(server, name):
    with server.connect(dbname=create_database(server), user="owner") as db:
        db.execute(f"CREATE SCHEMA {quote(name)}; CREATE EXTENSION fitmodel SCHEMA {quote(name)}")
        assert_catalog_functions_work(db, quote(name))
        db.execute("CREATE TABLE points AS SELECT x, 2.5 * x AS y FROM generate_series(1, 9) x")
        assert (
            db.one(f"SELECT version FROM {quote(name)}.ml_fit('m', 'points', 'y', 'linear')") == 3
        )
