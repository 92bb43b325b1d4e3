"""pgvector's types, and other types with a cast to real[]."""

import numpy as np
import pytest

from test_json_columns import EXACT_TREE


@pytest.fixture
def vector_db(db):
    if not db.rows("SELECT FROM pg_available_extensions WHERE name = 'vector'"):
        pytest.skip("pgvector is not installed")
    db.execute("CREATE EXTENSION vector")
    return db


def predict_all_forms(db, model):
    rows = db.array(
        """SELECT ARRAY[ml_predict(m, t), ml_predict(m, to_jsonb(t)), ml_predict(m, x)]
           FROM t, (SELECT %s::bytea) model (m)""",
        model,
    )
    assert (rows == rows[:, :1]).all()
    return rows[:, 0]


@pytest.mark.parametrize("sql_type", ["vector", "halfvec"])
def test_dense_vector_fits_as_its_real_array(vector_db, sql_type):
    db = vector_db
    # The scales include subnormal half-precision numbers.
    x = np.random.default_rng(0).normal(size=(60, 4)) * [1, 1e4, 1e-5, 0]
    db.load("source", {"x": x, "y": x @ [1, 1e-4, 1e5, 0]})
    db.execute(f"CREATE TABLE t AS SELECT x::{sql_type}, y FROM source")
    db.execute("CREATE TABLE arrays AS SELECT x::real[], y FROM t")
    model = db.one("SELECT ml_train_linear(t, 'y') FROM t")
    array_model = db.one("SELECT ml_train_linear(t, 'y') FROM arrays t")
    expected = db.array("SELECT ml_predict(%s, t) FROM arrays t", array_model)
    assert (predict_all_forms(db, model) == expected).all()
    for x in f"ROW('[1,2]'::{sql_type})", """'{"x": "[1,2]"}'::jsonb""":
        db.fails(f"SELECT ml_predict(%s, {x})", model, message="has 2 values")


@pytest.mark.parametrize("dimension", [10, 1_000_000_000])
def test_sparse_vector_keeps_its_values(vector_db, dimension):
    db = vector_db
    db.execute(
        f"""CREATE TABLE t AS
            SELECT format('{{2:%s,{dimension}:%s}}/{dimension}', i % 3 / 10.0, i % 2)::sparsevec
                   AS x, (i % 3 + 10 * (i % 2))::float8 AS y FROM generate_series(1, 120) i"""
    )
    model = db.one("SELECT ml_train_tree(t, 'y', %s) FROM t", EXACT_TREE | {"task": "regression"})
    assert len(model) < 10_000
    assert predict_all_forms(db, model) == pytest.approx(db.array("SELECT y FROM t"), abs=1e-9)
    for text in "{2:1,1:1}/10", "{11:1}/10", "{1:NaN}/10", "{1:1}", "":
        db.fails("SELECT ml_predict(%s, %s)", model, {"x": text}, state="42804")
    db.execute("INSERT INTO t VALUES ('{1:1}/3', 0)")
    db.fails(
        "SELECT ml_train_tree(t, 'y') FROM t", state="22000", message=f"both 3 and {dimension}"
    )


CREATE_CAST = """
    CREATE TYPE vector AS RANGE (subtype = int);
    CREATE FUNCTION convert_bounds(vector) RETURNS real[]
        RETURN ARRAY[lower($1), upper($1)]::real[];
    CREATE CAST (vector AS real[]) WITH FUNCTION convert_bounds(vector);
    CREATE TABLE t AS SELECT vector(i % 5, 10 + i % 7) AS x, i % 2 AS z,
        (i % 5 - i % 7)::float8 AS y FROM generate_series(1, 70) i"""
TERMS = "SELECT term FROM ml_coefficients((SELECT ml_train_linear(t, 'y') FROM t)) OFFSET 1"


def test_type_with_a_cast_is_read_through_it_whatever_its_name(db):
    db.execute(CREATE_CAST)
    assert db.column(TERMS) == ["x[1]", "x[2]", "z"]
    model = db.one("SELECT ml_train_linear(t, 'y') FROM t")
    assert db.one("SELECT max(abs(ml_predict(%s, t) - y)) FROM t", model) < 1e-9


@pytest.mark.parametrize("owned_object", ["TYPE vector", "FUNCTION convert_bounds"])
def test_cast_of_a_less_privileged_role_is_not_run(db, owned_object):
    db.execute(CREATE_CAST)
    with db.connection.transaction(force_rollback=True):
        db.execute(f"CREATE ROLE cast_owner; ALTER {owned_object} OWNER TO cast_owner")
        assert db.column(TERMS) == ["z"]
