"""Grants on ml_models survive dump and restore, whoever created the extension or made them."""

import pytest

import test_upgrade
from test_upgrade import CREATE_RELEASED, UPDATE, create_database, execute_as

released_script, server = test_upgrade.released_script, test_upgrade.server

SAVE = "SELECT ml.ml_save('m', ml.ml_train_tree(1.5, ARRAY[0]))"
GRANTS = """GRANT SELECT ON ml.ml_models TO scorer;
            GRANT SELECT, UPDATE (active) ON ml.ml_models TO trainer"""

parametrize_installation = pytest.mark.parametrize(
    "is_upgraded", [False, True], ids=["fresh", "upgraded"]
)


def install_extension(db, creator, is_upgraded):
    """In a schema that only named roles may use."""
    db.execute(f"""
        GRANT CREATE ON DATABASE {db.conninfo["dbname"]} TO {creator};
        CREATE SCHEMA ml AUTHORIZATION owner;
        GRANT USAGE ON SCHEMA ml TO {creator}, scorer, trainer""")
    create = CREATE_RELEASED if is_upgraded else "CREATE EXTENSION fitmodel"
    execute_as(db, creator, f"{create} SCHEMA ml; {SAVE}")


def copy_database(server, source, restorer, target_owner="owner"):
    target = create_database(server, target_owner)
    server.run("pg_dump", "-U", restorer, "-Fc", "-f", "dump", source)
    server.run("pg_restore", "--exit-on-error", "-U", restorer, "-d", target, "dump")
    return target


def assert_grants_apply(server, name):
    with server.connect(dbname=name, user="scorer") as scorer:
        assert scorer.one("SELECT ml.ml_predict('m', ARRAY[0])") == 1.5
        scorer.fails("SELECT ml.ml_activate('m', 1)", state="42501")
    with server.connect(dbname=name, user="trainer") as trainer:
        trainer.execute("SELECT ml.ml_activate('m', 1)")
        trainer.fails(SAVE, state="42501")


@parametrize_installation
@pytest.mark.parametrize(
    ("creator", "grantor", "restorer", "target_owner"),
    [
        ("creator", "creator", "postgres", "owner"),
        ("postgres", "owner", "postgres", "owner"),
        ("postgres", "owner", "owner", "owner"),
        ("creator", "owner", "owner", "owner"),
        ("owner", "owner", "postgres", "postgres"),
    ],
)
def test_grants_are_restored(server, is_upgraded, creator, grantor, restorer, target_owner):
    source = create_database(server)
    with server.connect(dbname=source) as db:
        install_extension(db, creator, is_upgraded)
        execute_as(db, grantor, GRANTS)
        execute_as(db, creator, UPDATE)
    copy = copy_database(server, source, restorer, target_owner)
    if restorer == "owner":  # A restore by another role than a superuser changes the grantors.
        copy = copy_database(server, copy, restorer, target_owner)
    assert_grants_apply(server, copy)
    with server.connect(dbname=copy) as db:
        execute_as(db, creator, SAVE)
        execute_as(db, grantor, "REVOKE SELECT ON ml.ml_models FROM scorer")
        assert not db.one("SELECT has_table_privilege('scorer', 'ml.ml_models', 'SELECT')")


def test_copy_restored_by_the_owner_moves_to_another_owner(server):
    """The statements are those of docs/catalog.md, for a backup role and for a grant to itself."""
    tables = "ml.ml_models, _fitmodel.deleted_versions"
    source = create_database(server)
    with server.connect(dbname=source) as db:
        install_extension(db, "owner", is_upgraded=False)
        execute_as(db, "owner", f"{GRANTS}; GRANT SELECT ON {tables} TO scorer")
    assert "COPY _fitmodel.deleted_versions" in server.run("pg_dump", "-U", "scorer", source)
    copy = copy_database(server, source, "owner")
    with server.connect(dbname=copy, user="owner") as db:
        db.execute(f"REVOKE ALL ON {tables} FROM CURRENT_USER")
    assert_grants_apply(server, copy_database(server, copy, "postgres", "postgres"))


@pytest.mark.parametrize("installation", ["fresh", "upgraded before drop", "upgraded after drop"])
def test_dump_restores_after_the_creator_is_dropped(server, installation):
    source = create_database(server)
    creator = f"creator_of_{source}"
    with server.connect(dbname=source) as db:
        db.execute(f"CREATE ROLE {creator} LOGIN")
        install_extension(db, creator, installation != "fresh")
        db.execute(GRANTS)
        if installation == "upgraded before drop":
            db.execute(UPDATE)
        db.execute(f"REASSIGN OWNED BY {creator} TO owner; DROP OWNED BY {creator}")
        db.execute(f"DROP ROLE {creator}; {UPDATE}")
    assert_grants_apply(server, copy_database(server, source, "postgres"))


def test_upgrade_merges_grants_of_roles_with_quoted_names(server):
    """The owner has granted both as pg_database_owner and, after a direct grant, as itself."""
    owner, reader = '"o=r/""x"', '"서울=w/"'
    with server.connect() as admin:
        admin.execute(f"CREATE ROLE {owner}; CREATE ROLE {reader}")
    source = create_database(server, owner)
    with server.connect(dbname=source) as db:
        db.execute(f"""
            {CREATE_RELEASED};
            SET ROLE {owner}; GRANT SELECT ON ml_models TO {reader} WITH GRANT OPTION;
            SET ROLE {reader}; GRANT SELECT ON ml_models TO scorer;
            RESET ROLE; GRANT INSERT ON ml_models TO {owner} WITH GRANT OPTION;
            SET ROLE {owner}; GRANT INSERT ON ml_models TO {reader};
            RESET ROLE; {UPDATE}""")
    grant_count_query = """
        SELECT count(*) FROM pg_class, aclexplode(relacl) a WHERE relname = 'ml_models'
        AND a.grantee IN (%s::regrole, 'scorer'::regrole)"""
    for name in (copy_database(server, source, "postgres", "postgres"), source):
        with server.connect(dbname=name) as db:
            assert db.one(grant_count_query, reader) == 3
            db.execute(f"SET ROLE {owner}; REVOKE ALL ON ml_models FROM {reader} CASCADE")
            assert db.one(grant_count_query, reader) == 0
