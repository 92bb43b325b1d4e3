"""Partial training states, parallel aggregation, and spilling beyond the memory budget."""

import numpy as np
import pytest

from support.database import PARALLEL


@pytest.fixture(scope="module")
def days_db(module_db):
    """Each day has levels that the others lack, and the array is NULL throughout the first."""
    module_db.execute(
        """SELECT setseed(0);
           CREATE TABLE days AS
           SELECT day, a, town, v, 2 * coalesce(a, 1) + length(town) + random() AS y,
                  CASE WHEN random() < 0.5 THEN 'k' || day ELSE 'k' END AS label
           FROM (SELECT i / 1000 AS day, CASE WHEN i % 9 > 0 THEN random() END AS a,
                        repeat('t', 1 + i / 1000 + i % 3) AS town,
                        CASE WHEN i >= 1000 THEN ARRAY[random(), random()] END AS v
                 FROM generate_series(0, 3999) i) s"""
    )
    return module_db


@pytest.mark.parametrize(
    ("learner", "arguments", "score_function"),
    [
        ("linear", """'y', '{"exclude": ["label"]}'""", "ml_predict"),
        ("linear", """'y', '{"exclude": ["label"], "alpha": 0.01, "l1_ratio": 1}'""", "ml_predict"),
        ("bayes", """'label', '{"features": ["a", "town", "y"]}'""", "ml_proba"),
        ("pca", """'{"features": ["a", "town", "y"], "n_components": 2}'""", "ml_transform"),
    ],
)
def test_merged_states_match_single_fit(days_db, learner, arguments, score_function):
    single_fit = days_db.one(f"SELECT ml_train_{learner}(d, {arguments}) FROM days d")
    merged = days_db.one(
        f"""SELECT ml_finish(ml_merge(state ORDER BY day DESC)) FROM
            (SELECT day, ml_partial_{learner}(d, {arguments}) AS state
                FROM days d GROUP BY day) s"""
    )
    query = f"SELECT {score_function}(%s, d) FROM days d"
    np.testing.assert_allclose(
        days_db.array(query, merged), days_db.array(query, single_fit), atol=1e-8
    )
    assert days_db.one("SELECT ml_describe(%s)", merged)["rows"] == 4000


def test_state_size_is_independent_of_row_count(db):
    query = (
        "SELECT length(ml_partial_linear(random(), ARRAY[random()])) FROM generate_series(1, %s)"
    )
    assert db.one(query, 1000) == db.one(query, 50000)


def test_states_are_validated(days_db):
    state = days_db.one("SELECT ml_partial_linear(y, ARRAY[a]) FROM days")
    other = days_db.one("SELECT ml_partial_linear(y, ARRAY[a, a]) FROM days")
    merge = "SELECT ml_merge(s) FROM unnest(ARRAY[%s, %s]) s"
    days_db.fails(merge, state, other, state="22023", message="different columns")
    dates = days_db.one("SELECT ml_partial_linear(y, ARRAY[current_date]) FROM days")
    days_db.fails(merge, state, dates, state="22023", message="different columns")
    days_db.fails("SELECT ml_finish(%s)", state[:-9] + b"?" + state[-8:], state="XX001")
    days_db.fails("SELECT ml_finish(ml_finish(%s))", state, message="not a fitmodel training state")
    days_db.fails(
        """SELECT ml_partial_linear(y, ARRAY[a], '{"loss": "huber"}') FROM days""", state="0A000"
    )


@pytest.mark.parametrize("loss", ["squared", "huber"])
def test_parallel_fit_matches_serial_fit(days_db, loss):
    """The planner cannot see options that come from a subquery, so workers pass rows too."""
    query = "SELECT ml_train_linear(d, 'y', (SELECT %s::jsonb)) FROM days d"
    options = {"loss": loss, "exclude": ["day"]}
    serial = days_db.one(query, options)
    with days_db.settings(PARALLEL):
        assert "Partial Aggregate" in "".join(days_db.column(f"EXPLAIN {query}", options))
        parallel = days_db.one(query, options)
    score = "SELECT ml_predict(%s, d) FROM days d"
    np.testing.assert_allclose(
        days_db.array(score, parallel), days_db.array(score, serial), atol=1e-6
    )


@pytest.mark.parametrize(
    ("options", "is_partial"),
    [({"alpha": 1}, True), ({"loss": "poisson"}, False), ({"pca": 1}, False), ({"oops": 1}, True)],
)
def test_partial_aggregate_is_planned_only_for_fixed_size_states(days_db, options, is_partial):
    with days_db.settings(PARALLEL):
        plan = days_db.column("EXPLAIN SELECT ml_train_linear(y, ARRAY[a], %s) FROM days", options)
    assert ("Partial Aggregate" in "".join(plan)) == is_partial


@pytest.mark.parametrize("loss", ["squared", "huber"])
def test_window_fit_matches_fit_of_its_frame(db, loss):
    db.execute(
        """CREATE TABLE t AS SELECT i, chr(122 - i % 3) AS c, i + i % 3 * 5 + sin(i) AS y
           FROM generate_series(1, 30) i"""
    )
    running, direct = db.row(
        """SELECT (SELECT ml_predict(ml_train_linear(t, 'y', %s) OVER (ORDER BY i), t)
                   FROM t ORDER BY i DESC LIMIT 1),
                  ml_predict((SELECT ml_train_linear(t, 'y', %s) FROM t), t) FROM t WHERE i = 30""",
        *[{"loss": loss}] * 2,
    )
    assert running == pytest.approx(direct, abs=1e-6)


@pytest.fixture(scope="module")
def large_db(module_db):
    """24 MB as float8, for a budget of 16 MB."""
    numbers = ", ".join(f"random() AS x{j}" for j in range(26))
    module_db.execute(
        f"""SELECT setseed(0);
            CREATE TABLE large AS
            SELECT *, x0 + x1 + (kind = 'q')::int * 0.3 + random() > 1.5 AS y,
                   floor(3 * x0 + 2 * random()) AS amount
            FROM (SELECT {numbers}, chr(122 - i % 11) AS kind, nullif(i % 7, 0) AS nullable
                  FROM generate_series(1, 100000) i) s"""
    )
    return module_db


@pytest.mark.parametrize(
    ("algorithm", "target", "options"),
    [
        ("logistic", "y", {}),
        ("linear", "amount", {"loss": "poisson"}),
        ("linear", "amount", {"loss": "huber"}),
        ("svm", "y", {"loss": "squared_hinge"}),
        ("tree", "y", {"max_depth": 6}),
        ("forest", "y", {"n_estimators": 2, "max_depth": 6}),
        ("boosting", "y", {"n_estimators": 5}),
    ],
)
def test_spilled_fit_matches_in_memory_fit(large_db, algorithm, target, options):
    options = options | {"exclude": ["amount" if target == "y" else "y"]}
    fit = "SELECT ml_fit(%s, 'large', %s, %s, %s, 0)"
    large_db.execute(fit, "in_memory", target, algorithm, options)
    with large_db.settings({"fitmodel.max_memory": "16MB"}):
        large_db.execute(fit, "spilled", target, algorithm, options)
    assert large_db.notices == []
    max_difference_query = (
        "SELECT max(abs(ml_predict('in_memory', l) - ml_predict('spilled', l))) FROM large l"
    )
    assert large_db.one(max_difference_query) < 1e-8


def test_aggregate_exceeding_budget_suggests_ml_fit(large_db):
    with large_db.settings({"fitmodel.max_memory": "16MB"}):
        large_db.fails(
            "SELECT ml_train_logistic(l, 'y') FROM large l", state="53200", hint="ml_fit"
        )


def test_volatile_view_is_read_once(large_db):
    large_db.execute(
        "CREATE SEQUENCE reads; CREATE VIEW counted AS SELECT * FROM large "
        "WHERE nextval('reads') > 0"
    )
    with large_db.settings({"fitmodel.max_memory": "16MB"}):
        metrics = large_db.one("SELECT metrics FROM ml_fit('m', 'counted', 'y', 'logistic')")
    assert metrics["test_rows"] == pytest.approx(20000, abs=200)
    assert large_db.one("SELECT currval('reads')") == 100000


def test_temporary_files_are_limited_and_removed(large_db):
    with large_db.settings({"fitmodel.max_memory": "16MB", "temp_file_limit": "2MB"}):
        large_db.fails("SELECT ml_fit('m', 'large', 'y', 'logistic')", message="temp_file_limit")
    assert large_db.rows("SELECT * FROM pg_ls_tmpdir()") == []
