"""Versions of stored models, and ml_fit."""

import pytest


def save_model(db, value):
    return db.one("SELECT ml_save('m', ml_train_tree(%s + 0.5, ARRAY[0]), 'note')", value)


def test_active_version_is_visible_to_all_connections(db):
    assert [save_model(db, version) for version in range(1, 5)] == [1, 2, 3, 4]
    with db.connect() as other_session:
        other_session.execute("PREPARE scoring AS SELECT ml_predict('m', ARRAY[0])")
        assert other_session.one("EXECUTE scoring") == 4.5
        db.execute("SELECT ml_activate('m', 2)")
        db.execute("BEGIN; SELECT ml_activate('m', 3)")
        assert db.one("SELECT ml_predict('m', ARRAY[0])") == 3.5
        assert other_session.one("EXECUTE scoring") == 2.5
        db.execute("ROLLBACK")
        assert db.one("SELECT ml_predict('m', ARRAY[0])") == 2.5
        assert other_session.one("EXECUTE scoring") == 2.5
    assert db.one("SELECT ml_predict(ml_model('m', 1), ARRAY[0])") == 1.5


def test_model_name_can_vary_per_row(db):
    db.execute(
        """SELECT ml_save('m' || i, ml_train_tree(i + 0.5, ARRAY[0]))
           FROM generate_series(0, 9) i GROUP BY i"""
    )
    scores = "SELECT ml_predict('m' || i % 10, ARRAY[0]) FROM generate_series(0, 29) i"
    assert db.column(scores) == [i % 10 + 0.5 for i in range(30)]
    db.execute("SELECT ml_save('m3', ml_model('m4'))")
    assert db.column(scores)[3::10] == [4.5] * 3


def test_drop_removes_inactive_version_or_whole_model(db):
    for version in range(1, 4):
        save_model(db, version)
    db.fails("SELECT ml_drop('m', 3)", state="55006", hint="Activate")
    assert db.one("SELECT ml_drop('m', 1)") == 1
    db.fails("SELECT ml_activate('m', 1)", state="42704", message="version 1")
    assert db.one("SELECT ml_drop('m')") == 2
    for query in ["ml_drop('m')", "ml_model('m')", "ml_predict('m', ARRAY[0])"]:
        db.fails(f"SELECT {query}", state="42704", message='"m"')


def test_null_version_drops_nothing(db):
    save_model(db, 1)
    oldest_inactive = "SELECT min(version) FROM ml_models WHERE name = 'm' AND NOT active"
    assert db.one(f"SELECT ml_drop('m', ({oldest_inactive}))") == 0
    assert db.one("SELECT ml_drop(version => NULL, name => 'm')") == 0
    for version in (0, -1):
        db.fails("SELECT ml_drop('m', %s)", version, state="42704")
    assert save_model(db, 2) == 2
    assert db.one(f"SELECT ml_drop('m', ({oldest_inactive}))") == 1
    assert db.one("SELECT ml_drop(name => 'm')") == 1


@pytest.mark.parametrize(
    "removal",
    [
        "SELECT ml_activate('m', 1); SELECT ml_drop('m', 4)",
        "SELECT ml_activate('m', 1); SELECT ml_drop('m', 4); SELECT ml_drop('m', 2)",
        "SELECT ml_drop('m')",
        "SET session_replication_role = replica; SELECT ml_drop('m')",
        "DELETE FROM ml_models WHERE version > 2",
        "TRUNCATE ml_models",
        "UPDATE ml_models SET name = 'renamed' WHERE name = 'm'",
    ],
)
def test_version_numbers_are_not_reused(db, removal):
    with db.connection.transaction(force_rollback=True):
        assert [save_model(db, version) for version in range(1, 5)] == [1, 2, 3, 4]
        db.execute(removal)
        assert save_model(db, 5) == 5
        assert db.column("SELECT version FROM ml_models WHERE name = 'm' AND active") == [5]
        assert db.one("SELECT ml_save('other', ml_model('m'))") == 1


def test_version_overflow_is_an_error(db):
    save_model(db, 1)
    db.execute("UPDATE ml_models SET version = 2147483647 WHERE name = 'm'")
    db.fails("SELECT ml_save('m', ml_model('m'))", state="2200H", hint="another name")
    assert db.one("SELECT ml_predict('m', ARRAY[0])") == 1.5


def test_direct_dml_cannot_add_second_active_version(db):
    for version in range(1, 4):
        save_model(db, version)
    insert_copy = """INSERT INTO ml_models (name, version, active, model)
              SELECT {}, {}, true, model FROM ml_models WHERE name = 'm' AND {}"""
    for statement in (
        "UPDATE ml_models SET active = true WHERE name = 'm' AND version = 1",
        "UPDATE ml_models SET name = 'new', active = true WHERE name = 'm'",
        insert_copy.format("name", 9, "active"),
        insert_copy.format("'new'", "version", "true"),
    ):
        assert db.fails(statement, state="23505").constraint_name == "ml_models_active"
    db.execute(insert_copy.format("name", "version", "active") + " ON CONFLICT DO NOTHING")
    db.execute("UPDATE ml_models SET version = 7, active = true WHERE name = 'm' AND active")
    assert db.column("SELECT version FROM ml_models WHERE name = 'm' AND active") == [7]


@pytest.mark.parametrize("statistics", ["absent", "one row"])
def test_saves_in_one_statement_have_linear_cost(new_database, statistics):
    """Dead index entries and HOT chains cannot be pruned in the transaction that created them."""
    db = new_database()
    db.execute("CREATE EXTENSION fitmodel")
    save_model(db, 1)
    if statistics == "one row":
        db.execute("ANALYZE ml_models")
    entries_read = """SELECT sum(pg_stat_get_xact_tuples_returned(oid)) FROM pg_class
                      WHERE oid >= 16384"""

    def count_blocks_and_tuples(name, save_count):
        with db.connection.transaction():
            before = db.one(entries_read)
            (query_plan,) = db.one(f"""
                EXPLAIN (ANALYZE, BUFFERS, FORMAT JSON)
                SELECT ml_save('{name}', model)
                FROM ml_model('m') model, generate_series(1, {save_count})""")
            return query_plan["Plan"]["Shared Hit Blocks"], db.one(entries_read) - before

    small, large = count_blocks_and_tuples("small", 500), count_blocks_and_tuples("large", 5000)
    # Linear is 10 times, and quadratic 100 times. The indexes grow a level deeper.
    assert 0 < large[0] < 20 * small[0]
    assert 0 < large[1] < 20 * small[1]
    assert db.column("SELECT version FROM ml_models WHERE name = 'large' AND active") == [5000]


def test_save_rejects_invalid_model_or_name(db):
    db.fails("SELECT ml_save('m', NULL)", state="22004")
    db.fails("SELECT ml_save('m', 'text')", state="XX001")
    db.fails("SELECT ml_save('', ml_train_tree(0.5, ARRAY[0]))", state="22023")


@pytest.fixture
def sales(db):
    db.execute(
        '''CREATE TABLE "Sales 2024" (n int PRIMARY KEY, "Unit ""Price""" float8, town text, y text)
               PARTITION BY HASH (n);
           CREATE TABLE p0 PARTITION OF "Sales 2024" FOR VALUES WITH (MODULUS 2, REMAINDER 0);
           CREATE TABLE p1 (y text, town text, "Unit ""Price""" float8, n int NOT NULL);
           ALTER TABLE "Sales 2024" ATTACH PARTITION p1 FOR VALUES WITH (MODULUS 2, REMAINDER 1);
           INSERT INTO "Sales 2024"
           SELECT i, i % 10, (ARRAY['O''Hare', '<b>', '서울'])[i % 3 + 1],
                  CASE WHEN i % 3 = 2 AND i % 10 > 4 THEN 'yes' ELSE 'no' END
           FROM generate_series(1, 900) i'''
    )
    return db


def test_fit_evaluates_trains_and_saves(sales):
    (fit,) = sales.dicts("""SELECT * FROM ml_fit('m', '"Sales 2024"', 'y', 'tree')""")
    assert '"n" (it is the primary key)' in sales.notices[0].message
    assert (fit["name"], fit["version"], fit["algorithm"], fit["rows"]) == ("m", 1, "tree", 900)
    assert (fit["metrics"]["auc"], fit["metrics"]["positive"]) == (1, "yes")
    assert sales.one("SELECT metrics FROM ml_models WHERE name = 'm'") == fit["metrics"]
    assert sales.one("SELECT ml_describe('m')")["features"] == ['Unit "Price"', "town"]
    assert sales.one("""SELECT bool_and(ml_classify('m', s) = y) FROM "Sales 2024" s""")


def test_fit_rejects_invalid_arguments_and_empty_source(sales):
    fit = """SELECT ml_fit('m', '"Sales 2024"', {})"""
    sales.fails(fit.format("'y', 'tre'"), hint='Did you mean "tree"')
    sales.fails(fit.format("'y', holdout => 1"), message="holdout")
    sales.fails(fit.format("NULL"), message="target")
    sales.fails(fit.format("'y', group_by => 'nope'"), state="42703")
    sales.execute("SET default_transaction_read_only = on")
    sales.fails(fit.format("'y'"), state="25006", hint="primary")
    sales.execute("RESET default_transaction_read_only")
    sales.execute("TRUNCATE p0, p1")
    sales.fails(fit.format("'y'"), message="no usable rows")
    for name in ("", "m" * 1001):
        sales.fails("SELECT ml_fit(%s, 'p0', 'y')", name, message="name of 1 to 1000 bytes")


def test_column_grant_suffices_and_hint_names_missing_grant(db):
    save_model(db, 1)
    with db.connection.transaction(force_rollback=True):
        db.execute(
            """CREATE ROLE promoter; GRANT SELECT, UPDATE (active) ON ml_models TO promoter;
               SET LOCAL ROLE promoter; SELECT ml_activate('m', 1)"""
        )
        grant = "GRANT SELECT, INSERT, UPDATE ON ml_models TO promoter"
        db.fails("SELECT ml_fit('m', 'ml_models', 'active')", state="42501", hint=grant)


def test_saving_many_names_holds_bounded_lock_count(db):
    model = db.one("SELECT ml_train_tree(0.5, ARRAY[0])")
    with db.connection.transaction():
        db.execute("SELECT ml_save('m' || i, %s) FROM generate_series(1, 200) i", model)
        assert db.one("SELECT count(*) FROM pg_locks WHERE pid = pg_backend_pid()") < 20


def test_catalog_row_security_applies_to_every_call(db):
    save_model(db, 1)
    with db.connection.transaction(force_rollback=True):
        db.execute(
            """CREATE ROLE tenant; GRANT ALL ON ml_models TO tenant;
               ALTER TABLE ml_models ENABLE ROW LEVEL SECURITY;
               CREATE POLICY tenant_rows ON ml_models FOR SELECT
                   USING (comment = current_setting('app.tenant'));
               SET LOCAL ROLE tenant; SET LOCAL app.tenant = 'note'"""
        )
        with db.connection.transaction(force_rollback=True):
            db.fails("SELECT ml_activate('m', 1)", state="42501")
        db.fails(
            """SELECT set_config('app.tenant', t, true), ml_predict('m', ARRAY[length(t)])
               FROM unnest('{note,other}'::text[]) t""",
            state="42704",
        )


@pytest.mark.parametrize(
    ("change", "state"),
    [
        ("RENAME TO old_models", "42P01"),
        ("DROP model", "42703"),
        ("ALTER model DROP NOT NULL; UPDATE ml_models SET model = NULL", "42704"),
        ("ALTER model TYPE boolean USING true", "42846"),
    ],
)
def test_altered_catalog_raises_standard_sql_errors(db, change, state):
    save_model(db, 1)
    assert db.one("SELECT ml_predict('m', ARRAY[0])") == 1.5
    with db.connection.transaction(force_rollback=True):
        db.execute(f"ALTER TABLE ml_models {change}")
        db.fails("SELECT ml_predict('m', ARRAY[0])", state=state)
    assert db.one("SELECT ml_predict('m', ARRAY[0])") == 1.5
