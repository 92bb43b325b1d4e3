"""Roles, grants, row-level security, schemas and encodings."""

import os

import pytest

INSUFFICIENT_PRIVILEGE = "42501"
POINTS = """
    CREATE TABLE points AS
    SELECT n, n % 2 AS tenant, sin(n) AS a, cos(n) AS secret, 3 * sin(n) + 0.5 AS y
    FROM generate_series(1, 100) n
"""
SINGLE_FEATURE_OPTIONS = """'{"features": ["a"]}'"""
SAVE = f"SELECT ml_save('m', ml_train_linear(p, 'y', {SINGLE_FEATURE_OPTIONS})) FROM points p"
SCORE = "SELECT ml_predict('m', ARRAY[2])"
TABLE_READING_QUERIES = [
    "SELECT * FROM ml_fit('other', 'points', 'y', 'linear')",
    "SELECT * FROM ml_cross_validate('points', 'y', 'linear')",
    "SELECT * FROM ml_permutation_importance('m', 'points')",
    "SELECT * FROM ml_partial_dependence('m', 'points', 'a')",
    "SELECT * FROM ml_drift('points', 'points')",
    "SELECT ml_report('m', 'points')",
]


@pytest.fixture
def role(db):
    """A role that may use the test's schema, which contains `points`. Also saves the model m."""
    name = f"analyst_{os.getpid()}"
    db.execute(f"{POINTS}; {SAVE}; CREATE ROLE {name}")
    db.execute(f"GRANT USAGE ON SCHEMA {db.one('SELECT current_schema')} TO {name}")
    yield name
    db.execute(f"ROLLBACK; RESET ROLE; DROP OWNED BY {name}; DROP ROLE {name}")


def test_public_cannot_read_cached_model(db, role):
    db.execute(f"PREPARE score AS {SCORE}")
    assert db.one("EXECUTE score") == pytest.approx(6.5)
    db.execute(f"SET ROLE {role}")
    for query in ("EXECUTE score", SCORE, "SELECT ml_model('m')", "SELECT ml_summary('m')"):
        db.fails(query, state=INSUFFICIENT_PRIVILEGE)


def test_plpgsql_function_rechecks_privileges_after_set_role(db, role):
    db.execute(f"""
        CREATE FUNCTION score() RETURNS float8 LANGUAGE plpgsql
        AS $$ BEGIN RETURN ml_predict('m', ARRAY[2]); END $$;
        BEGIN; SELECT score(); SET ROLE {role}""")
    db.fails("SELECT score()", state=INSUFFICIENT_PRIVILEGE)


def test_select_grant_allows_only_scoring_and_revoke_is_immediate(db, role):
    db.execute(f"GRANT SELECT ON ml_models TO {role}")
    with db.connect() as analyst:
        analyst.execute(f"SET ROLE {role}; PREPARE score AS {SCORE}")
        assert analyst.one("EXECUTE score") == pytest.approx(6.5)
        for call in ("ml_save('m', ml_model('m'))", "ml_activate('m', 1)", "ml_drop('m')"):
            analyst.fails(f"SELECT {call}", state=INSUFFICIENT_PRIVILEGE)
        db.execute(f"REVOKE SELECT ON ml_models FROM {role}")
        analyst.fails("EXECUTE score", state=INSUFFICIENT_PRIVILEGE, hint="SELECT on ml_models")


def test_documented_grants_suffice_and_keep_version_numbers(db, role):
    model = db.one("SELECT ml_model('m')")
    for privileges, statement in [
        ("SELECT, INSERT, UPDATE", "SELECT ml_save('m', ml_model('m'))"),
        ("SELECT, UPDATE", "SELECT ml_activate('m', 1)"),
        ("SELECT, UPDATE, DELETE", "SELECT ml_drop('m', 2)"),
        ("SELECT, INSERT, UPDATE", "SELECT ml_fit('m', 'points', 'y', 'linear')"),
        ("DELETE", "DELETE FROM ml_models"),
    ]:
        db.execute(f"""
            GRANT SELECT ON points TO {role}; GRANT {privileges} ON ml_models TO {role};
            SET ROLE {role}; SET LOCAL row_security = off; {statement};
            RESET ROLE; REVOKE ALL ON ml_models FROM {role}""")
    assert db.one("SELECT ml_save('m', %s)", model) == 4


def test_internal_objects_are_inaccessible_despite_default_privileges(new_database):
    db = new_database()
    db.execute(f"""
        BEGIN; CREATE ROLE outsider;
        ALTER DEFAULT PRIVILEGES GRANT ALL ON SCHEMAS TO outsider;
        ALTER DEFAULT PRIVILEGES GRANT ALL ON TABLES TO PUBLIC, outsider;
        ALTER DEFAULT PRIVILEGES GRANT ALL ON FUNCTIONS TO outsider;
        CREATE EXTENSION fitmodel; REVOKE ALL ON ml_models FROM outsider;
        {POINTS}; {SAVE}; SELECT ml_drop('m'); {SAVE};
        SET ROLE outsider; CREATE TEMP TABLE mine (name text, version int, active boolean)""")
    assert db.rows("TABLE _fitmodel.locks") == []
    for statement in (
        "TABLE _fitmodel.deleted_versions",
        "TABLE _fitmodel.versions",
        "SELECT ml_drop('m', NULL)",
        "SELECT _ml_lock('m')",
        "LOCK _fitmodel.locks",
        "CREATE TABLE _fitmodel.mine ()",
        """CREATE TRIGGER mine BEFORE INSERT ON mine
           FOR EACH ROW EXECUTE FUNCTION _fitmodel.assign_version()""",
    ):
        with db.connection.transaction(force_rollback=True):
            db.fails(statement, state=INSUFFICIENT_PRIVILEGE)
    db.execute("ROLLBACK")


def test_view_grant_suffices_for_scoring(db, role):
    db.execute(f"""
        CREATE VIEW scores AS
        SELECT y, ml_predict((SELECT model FROM ml_models WHERE name = 'm' AND active), p) AS score
        FROM points p;
        GRANT SELECT ON scores TO {role}; SET ROLE {role}""")
    assert db.one("SELECT ml_rmse(y, score) FROM scores") < 1e-9
    db.fails("SELECT model FROM ml_models", state=INSUFFICIENT_PRIVILEGE)
    db.fails("TABLE points", state=INSUFFICIENT_PRIVILEGE)


@pytest.mark.parametrize(
    "query", TABLE_READING_QUERIES, ids=lambda query: query.split("(")[0].split()[-1]
)
def test_source_is_read_with_caller_privileges(db, role, query):
    db.execute(f"GRANT ALL ON ml_models TO {role}; SET ROLE {role}")
    db.fails(query, state=INSUFFICIENT_PRIVILEGE)


def test_column_grants_suffice_for_the_columns_used(db, role):
    db.execute(f"GRANT ALL ON ml_models TO {role}; GRANT SELECT (a, y) ON points TO {role}")
    db.execute(f"SET ROLE {role}")
    assert (
        db.one(f"SELECT rows FROM ml_fit('m', 'points', 'y', 'linear', {SINGLE_FEATURE_OPTIONS})")
        == 100
    )
    assert db.one("SELECT created_by FROM ml_models WHERE active") == role
    db.fails("SELECT ml_fit('m', 'points', 'y', 'linear')", state=INSUFFICIENT_PRIVILEGE)


@pytest.mark.parametrize("algorithm", ["linear", "boosting"])
def test_row_level_security_hides_rows_from_training(db, role, algorithm):
    db.execute(f"""
        UPDATE points SET y = 1000 WHERE tenant = 0;
        ALTER TABLE points ENABLE ROW LEVEL SECURITY;
        CREATE POLICY tenant_rows ON points USING (tenant = 1);
        GRANT ALL ON ml_models, points TO {role}; SET ROLE {role}""")
    assert (
        db.one(
            f"SELECT rows FROM ml_fit('m', 'points', 'y', '{algorithm}', {SINGLE_FEATURE_OPTIONS})"
        )
        == 50
    )
    assert db.one("SELECT max(ml_predict('m', p)) FROM points p") < 4
    folds = f"ml_cross_validate('points', 'y', '{algorithm}')"
    assert db.one(f"SELECT sum(test_rows) FROM {folds}") == 50


def test_any_schema_works_under_any_search_path(new_database):
    db = new_database()
    db.execute(f'CREATE SCHEMA "My ML"; CREATE EXTENSION fitmodel SCHEMA "My ML"; {POINTS}')
    # A user-defined table, operators and functions that shadow those that the extension uses.
    db.execute("""
        CREATE TEMP TABLE ml_models (LIKE "My ML".ml_models);
        CREATE SCHEMA mine;
        CREATE FUNCTION mine.never(text, text) RETURNS boolean LANGUAGE sql RETURN false;
        CREATE FUNCTION mine.never(int, int) RETURNS boolean LANGUAGE sql RETURN false;
        CREATE FUNCTION mine.zero(int, int) RETURNS int LANGUAGE sql RETURN 0;
        CREATE OPERATOR mine.= (FUNCTION = mine.never, LEFTARG = text, RIGHTARG = text);
        CREATE OPERATOR mine.= (FUNCTION = mine.never, LEFTARG = int, RIGHTARG = int);
        CREATE OPERATOR mine.+ (FUNCTION = mine.zero, LEFTARG = int, RIGHTARG = int);
        CREATE AGGREGATE mine.max(int) (SFUNC = mine.zero, STYPE = int, INITCOND = 0);
        SET search_path = mine, pg_catalog""")

    def qualify_names(query):
        return query.replace("ml_", '"My ML".ml_').replace("points", "public.points")

    assert [db.one(qualify_names(SAVE)) for _ in range(3)] == [1, 2, 3]
    db.execute(qualify_names("SELECT ml_activate('m', 1); SELECT ml_drop('m', 2)"))
    assert db.one(qualify_names(SCORE)) == pytest.approx(6.5)
    for query in TABLE_READING_QUERIES:
        assert db.rows(qualify_names(query))
    assert db.rows(qualify_names("SELECT * FROM ml_coefficients('m')"))
    assert db.rows(qualify_names("SELECT * FROM ml_explain('m', ARRAY[2])"))
    stored = db.rows(qualify_names("SELECT name, version, active FROM ml_models"))
    assert sorted(stored) == [("m", 1, True), ("m", 3, False), ("other", 1, True)]
    assert db.rows("TABLE pg_temp.ml_models") == []


def test_install_calls_no_user_defined_function(new_database):
    """The script runs as a superuser, and an exact overload takes precedence over VARIADIC."""
    db = new_database()
    variadic = "SELECT DISTINCT proname FROM pg_proc WHERE provariadic <> 0 AND prokind = 'f'"
    db.execute(
        ";".join(
            f"""CREATE FUNCTION public."{name}"({", ".join(["text"] * count)}) RETURNS text
                LANGUAGE plpgsql AS 'BEGIN RAISE ''{name} was captured''; END'"""
            for name in db.column(variadic)
            for count in range(1, 12)
        )
    )
    db.execute(f"CREATE EXTENSION fitmodel; {POINTS}")
    assert db.one(SAVE) == 1


def test_extension_can_be_recreated_in_one_session(new_database):
    db = new_database()
    db.execute(f"{POINTS}; CREATE SCHEMA other; SET search_path = public, other")
    for schema in ("public", "other"):
        db.execute(f"CREATE EXTENSION fitmodel SCHEMA {schema}")
        db.fails(SCORE, message='"m"')
        assert db.one(SAVE) == 1
        assert db.one(SCORE) == pytest.approx(6.5)
        db.execute("DROP EXTENSION fitmodel")


@pytest.mark.parametrize(
    ("encoding", "word", "other"),
    [("LATIN1", "Zürich", "Genève"), ("EUC_KR", "서울", "부산"), ("SQL_ASCII", "Zürich", "서울")],
)
def test_models_are_portable_between_encodings(db, new_database, encoding, word, other):
    table = f"""
        CREATE TABLE towns AS
        SELECT CASE WHEN n % 2 = 0 THEN '{word}' ELSE '{other}' END AS "{word}", n AS a,
               CASE WHEN n % 2 = 0 THEN '{other}!' ELSE '{word}!' END AS "{other}"
        FROM generate_series(1, 40) n"""
    train = f"""SELECT ml_train_tree(t, '{other}', '{{"features": ["{word}"]}}') FROM towns t"""
    db.execute(table)
    model = db.one(train)

    created = new_database(f"ENCODING {encoding} LOCALE 'C'")
    with created.connect(client_encoding="UTF8") as local:
        local.execute(f"CREATE EXTENSION fitmodel; {table}")
        assert local.one(train) == model
        for x in ("t", "to_jsonb(t)"):
            all_correct_query = (
                f"""SELECT bool_and(ml_classify(%s, {x}) = "{other}") FROM towns t"""
            )
            assert local.one(all_correct_query, model)
        for call in ("ml_describe(%s)", "ml_classes(%s)", "ml_summary(%s)", "ml_export(%s, 'sql')"):
            assert local.one(f"SELECT {call}", model) == db.one(f"SELECT {call}", model)
        local.fails("SELECT ml_classify(%s, '{}'::jsonb)", model, message=word)
        assert local.one(f"SELECT name FROM ml_fit('{word}', 'towns', '{other}', 'tree')") == word


def test_label_unrepresentable_in_server_encoding_is_an_error(db, new_database):
    model = db.one(
        """SELECT ml_train_tree(t, 'y') FROM (VALUES (1, '서울'), (2, '부산')) t (a, y)"""
    )
    latin1_db = new_database("ENCODING LATIN1 LOCALE 'C'")
    latin1_db.execute("CREATE EXTENSION fitmodel")
    assert latin1_db.one("SELECT ml_predict(%s, ARRAY[1])", model) == 1
    latin1_db.fails("SELECT ml_classify(%s, ARRAY[1])", model, state="22P05")
