"""What Citus requires of the aggregates, checked without it through support/mock_citus.c."""

import subprocess
from pathlib import Path

import numpy as np
import pytest

COMBINE_SETTING = "citus.allow_aggregate_worker_combine_on_internal_types"
TRAIN_LINEAR = "'ml_train_linear(record, text)'"
MERGE = "'ml_merge(bytea)'"


def compile_mock(output_directory):
    library = Path(output_directory, "mock_citus.so")
    include_directory = subprocess.check_output(["pg_config", "--includedir-server"], text=True)
    test_directory = Path(__file__).parent
    subprocess.run(
        ["cc", "-shared", "-fPIC", "-D_GNU_SOURCE", "-o", library]
        + ["-I", include_directory.strip(), "-idirafter", test_directory / "../../mk/include"]
        + [test_directory / "support/mock_citus.c"],
        check=True,
    )
    return library


@pytest.fixture(scope="module")
def server(new_server):
    """In group g of table `points`, y = g + 2x exactly."""
    started = new_server()
    library = compile_mock(started.host)
    with started.connect() as db:
        db.execute("CREATE EXTENSION fitmodel")
        db.execute(
            f"""ALTER DATABASE postgres SET session_preload_libraries = '{library}';
            CREATE FUNCTION add_partial_row(internal, regprocedure, record) RETURNS internal
                AS '{library}' LANGUAGE c;
            CREATE FUNCTION serialize_partial(internal) RETURNS bytea
                AS '{library}' LANGUAGE c STRICT;
            CREATE FUNCTION combine_partial(internal, regprocedure, bytea) RETURNS internal
                AS '{library}' LANGUAGE c;
            CREATE FUNCTION finish_combined(internal) RETURNS bytea
                AS '{library}' LANGUAGE c STRICT;
            CREATE AGGREGATE partial_agg(regprocedure, record)
                (SFUNC = add_partial_row, STYPE = internal, FINALFUNC = serialize_partial);
            CREATE AGGREGATE combine_agg(regprocedure, bytea)
                (SFUNC = combine_partial, STYPE = internal, FINALFUNC = finish_combined);
            CREATE TABLE points AS
            SELECT g, x % 2 AS shard, x::float8, g + 2 * x::float8 AS y
            FROM generate_series(1, 20) x, generate_series(1, 300) g;
            CREATE TABLE states AS SELECT g, shard, ml_partial_linear(ROW(x, y), 'f2') AS state
            FROM points GROUP BY g, shard, x::int % 3;
            SELECT ml_save('line', ml_train_linear(y, ARRAY[x])) FROM points"""
        )
    return started


@pytest.fixture
def db(server):
    with server.connect() as session:
        yield session


@pytest.mark.parametrize("disabled_plan", ["enable_hashagg", "enable_sort"])
@pytest.mark.parametrize(
    ("aggregate", "arguments", "table", "finish"),
    [
        (TRAIN_LINEAR, "ROW(x, y), 'f2'::text", "points", ""),
        ("'ml_partial_linear(record, text)'", "ROW(x, y), 'f2'::text", "points", "ml_finish"),
        (MERGE, "state", "states", "ml_finish"),
    ],
    ids=["train", "partial", "merge"],
)
def test_wrapped_aggregates_fit_each_group(db, aggregate, arguments, table, finish, disabled_plan):
    db.execute(f"SET {disabled_plan} = off")
    predictions = db.array(
        f"""WITH partials AS MATERIALIZED (
                SELECT g, partial_agg({aggregate}, ROW({arguments})) AS partial
                FROM {table} GROUP BY g, shard)
            SELECT ml_predict({finish}(combine_agg({aggregate}, partial)), ARRAY[100])
            FROM partials GROUP BY g ORDER BY g"""
    )
    np.testing.assert_allclose(predictions, np.arange(1, 301) + 200)


def test_wrapped_calls_in_one_query_have_separate_states(db):
    row = db.row(
        f"""SELECT ml_predict(combine_agg({TRAIN_LINEAR}, forward), ARRAY[100]),
                   ml_predict(combine_agg({TRAIN_LINEAR}, inverse), ARRAY[201])
            FROM (SELECT partial_agg({TRAIN_LINEAR}, ROW(ROW(x, y), 'f2'::text)) AS forward,
                         partial_agg({TRAIN_LINEAR}, ROW(ROW(x, y), 'f1'::text)) AS inverse
                  FROM points WHERE g = 1 GROUP BY shard) s"""
    )
    assert row == pytest.approx((201, 100))


def test_wrapped_call_uses_constant_memory(db):
    def get_peak_memory_kb(row_count):
        db.one(
            f"""SELECT partial_agg({TRAIN_LINEAR}, ROW(ROW(x, 2.0::float8 * x), 'f2'::text))
                FROM (SELECT generate_series(1, {row_count}) AS x) s"""
        )
        status = Path(f"/proc/{db.connection.info.backend_pid}/status").read_text()
        return int(status.split("VmHWM:")[1].split()[0])

    db.execute("SET fitmodel.max_memory = '16MB'")
    baseline_kb = get_peak_memory_kb(100_000)
    assert get_peak_memory_kb(1_000_000) < baseline_kb + 8_000  # under 10 bytes for each added row


def test_wrapped_call_rejects_varying_target(db):
    db.fails(
        f"SELECT partial_agg({TRAIN_LINEAR}, ROW(ROW(x, y), 'f' || shard + 1)) FROM points",
        state="22023",
        message="target must be the same",
    )


@pytest.mark.parametrize(
    "call",
    [
        """partial_agg('ml_rmse("any", "any")', ROW(y, x))""",
        """partial_agg('ml_auc("any", "any")', ROW(y > 9, x))""",
        """partial_agg('ml_evaluate(text, "any")', ROW('line'::text, points))""",
        """partial_agg('ml_train_linear("any", anyarray)', ROW(y, ARRAY[x]))""",
        """combine_agg('ml_confusion("any", "any")', ''::bytea)""",
    ],
)
def test_wrapped_call_requiring_argument_types_is_rejected(db, call):
    db.fails(f"SELECT {call} FROM points", state="0A000", hint=COMBINE_SETTING)


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ("SELECT ml_rmse(y, x) FROM points", "off"),
        ("SELECT ml_auc(y > 9, x, 1) FROM points GROUP BY g", "off"),
        ("SELECT ml_evaluate('line', ROW(x, y)) FROM points WHERE x < 0", "off"),
        ("SELECT ml_train_linear(y, ARRAY[x]) FROM points", "off"),
        ("SELECT ml_partial_linear(p, 'y') FROM points p", "off"),
        ("SELECT ml_train_pca(ROW(x, y)) FROM points", "off"),
        ("SELECT ml_train_linear(ROW(x, y), 'f2') FROM points", "on"),
        ("SELECT ml_merge(state) FROM states", "on"),
    ],
)
def test_combining_is_disabled_while_an_inexact_call_is_planned(db, query, expected):
    db.execute(query)  # the first statement of the session loads the library
    assert [notice.message for notice in db.notices] == [f"combine {expected}"]
    with db.connection.transaction():
        db.execute(query)
        assert [notice.message for notice in db.notices] == [f"combine {expected}"]
        assert db.one(f"SHOW {COMBINE_SETTING}") == "on"


def test_disabled_combine_setting_stays_disabled(db):
    db.execute("SELECT ml_rmse(y, x) FROM points")
    with db.settings({COMBINE_SETTING: "off"}):
        db.execute("SELECT ml_rmse(y, x) FROM points")
        assert db.one(f"SHOW {COMBINE_SETTING}") == "off"


@pytest.mark.parametrize(
    "query",
    [
        "SELECT ml_predict('line', ARRAY[1])",
        "SELECT ml_model('line', 1)",
        "SELECT ml_evaluate('line', p) FROM points p",
        "SELECT ml_save('other', ml_train_linear(y, ARRAY[x])) FROM points",
        "SELECT ml_drop('line')",
    ],
)
def test_model_name_is_rejected_in_internal_citus_connection(server, query):
    with server.connect(application_name="citus_internal gpid=10000000042") as db:
        db.fails(query, state="0A000", message="Citus shard", hint="FROM ml_models")
