"""A CHECK constraint that looks up a model by name could not be restored, so it is rejected."""

import pytest

EXPECTED_ERROR = {"state": "42P17", "message": "cannot look up a model by name", "hint": "trigger"}


@pytest.fixture
def identity_model_db(db):
    """Stores 'm', which predicts its input."""
    db.execute("SELECT ml_save('m', ml_train_linear(i, ARRAY[i])) FROM generate_series(1, 3) i")
    assert db.one("SELECT ml_predict('m', ARRAY[7])") == pytest.approx(7)
    return db


@pytest.mark.parametrize(
    "score",
    ["ml_predict('m', ARRAY[x])", "ml_predict(ml_model('m'), x)", "(ml_interval('m', x)).low"],
)
def test_table_constraint_is_rejected_at_first_use(identity_model_db, score):
    identity_model_db.execute(f"CREATE TABLE t (x float8 CHECK ({score} > 0))")
    identity_model_db.fails("INSERT INTO t VALUES (1)", **EXPECTED_ERROR)
    identity_model_db.execute("CREATE TABLE filled AS SELECT 1::float8 AS x")
    identity_model_db.fails(f"ALTER TABLE filled ADD CHECK ({score} > 0)", **EXPECTED_ERROR)
    # Other statements are not affected by the constraint's existence.
    assert identity_model_db.one(f"INSERT INTO filled SELECT {score} FROM filled RETURNING x") > 0


def test_domain_constraint_is_rejected_at_first_use(identity_model_db):
    identity_model_db.execute(
        "CREATE DOMAIN scored AS float8 CHECK (ml_predict('m', ARRAY[VALUE]) > 0)"
    )
    identity_model_db.fails("SELECT 1::scored", **EXPECTED_ERROR)
    assert identity_model_db.one("SELECT ml_predict('m', ARRAY[7])") == pytest.approx(7)


def test_not_valid_constraint_is_enforced_and_survives_restore(new_server):
    server = new_server()
    with server.connect() as db:
        db.execute(
            """CREATE EXTENSION fitmodel;
               SELECT ml_save('m', ml_train_linear(i, ARRAY[i])) FROM generate_series(1, 3) i;
               CREATE TABLE accounts (x float8);
               ALTER TABLE accounts ADD CONSTRAINT scored CHECK (ml_predict('m', x) > 0) NOT VALID;
               INSERT INTO accounts VALUES (1), (2)"""
        )
        db.fails("INSERT INTO accounts VALUES (-1)", state="23514")
        db.fails("ALTER TABLE accounts VALIDATE CONSTRAINT scored", **EXPECTED_ERROR)
        db.execute("CREATE DATABASE restored")
    server.run("pg_dump", "-Fc", "-f", "dump")
    server.run("pg_restore", "--exit-on-error", "-d", "restored", "dump")
    with server.connect(dbname="restored") as db:
        assert db.column("SELECT x FROM accounts") == [1, 2]


def test_constraint_accepts_constant_model(identity_model_db):
    model = identity_model_db.one("SELECT ml_model('m')").hex()
    identity_model_db.execute(
        rf"CREATE TABLE t (x float8 CHECK (ml_predict('\x{model}'::bytea, x) > 0))"
    )
    assert identity_model_db.one("INSERT INTO t VALUES (1) RETURNING x") == 1
    identity_model_db.fails("INSERT INTO t VALUES (-1)", state="23514")
