"""The memory budget may fail a search with 53200, but never changes its result."""

import psycopg
import pytest

OUT_OF_MEMORY = "53200"
FOREST_GRID = """SELECT * FROM ml_grid_search('samples', 'y', 'forest',
    '{"max_depth": [1, 30]}', '{"n_estimators": 8}', folds => 2)"""
SEARCHES = {
    "grid_search": FOREST_GRID,
    "cross_validate": """SELECT * FROM ml_cross_validate('samples', 'y', 'forest',
        '{"n_estimators": 8}', folds => 2)""",
    "learning_curve": """SELECT * FROM ml_learning_curve('samples', 'y', 'forest',
        '{"n_estimators": 8}', folds => 2, points => 2)""",
    "select_features": """SELECT * FROM ml_select_features('samples', 'y', 'forest',
        '{"n_estimators": 8}', folds => 2)""",
    "compare": "SELECT * FROM ml_compare('few_samples', 'y', folds => 2)",
    "auto": "SELECT algorithm, metrics FROM ml_fit('model', 'few_samples', 'y', 'auto')",
}


@pytest.fixture(scope="module")
def db(module_db):
    module_db.execute(
        """CREATE TABLE samples AS SELECT a, b, sin(6 * a) * b + sin(i * 3.3) / 10 AS y
           FROM generate_series(1, 12000) i, sin(i * 1.7) a, sin(i * 2.9) b"""
    )
    module_db.execute("CREATE TABLE few_samples AS SELECT * FROM samples LIMIT 100")
    return module_db


def run_search(db, query, budget_kb, thread_count):
    """The rows of `query`, or None if it fails with 53200."""
    try:
        with db.settings({"fitmodel.max_memory": budget_kb, "fitmodel.threads": thread_count}):
            return db.rows(query)
    except psycopg.Error as error:
        assert error.sqlstate == OUT_OF_MEMORY
        assert "fitmodel.max_memory" in error.diag.message_hint
        return None


@pytest.mark.parametrize("search", SEARCHES)
def test_result_is_independent_of_budget_and_threads(db, search):
    query = SEARCHES[search]
    expected = db.rows(query)
    budget_kb = 128
    while (single_threaded := run_search(db, query, budget_kb, 1)) is None:
        assert run_search(db, query, budget_kb, 4) in (None, expected)
        budget_kb = budget_kb * 5 // 4
    assert budget_kb > 128, "no budget was exceeded"
    assert single_threaded == expected
    # The margin covers the task contexts of the steps outside the trials.
    assert run_search(db, query, budget_kb + 64, 8) == expected


def test_grid_search_fails_if_one_candidate_exceeds_budget(db):
    query = "SELECT * FROM ml_grid_search('samples', 'y', 'forest', %s, %s, folds => 2)"
    options = {"n_estimators": 100}
    with db.settings({"fitmodel.max_memory": "6MB"}):
        (shallow,) = db.dicts(query, {"max_depth": [1]}, options)
        assert shallow["error"] is None
        db.fails(query, {"max_depth": [1, 30]}, options, state=OUT_OF_MEMORY, hint="max_memory")
