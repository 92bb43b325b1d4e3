"""Grid search, stepwise selection, ml_compare and `auto`."""

import json

import numpy as np
import psycopg
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, TimeSeriesSplit
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

EXCLUDE_DAY = {"exclude": "day"}


@pytest.fixture(scope="module")
def table(module_db):
    """y depends on x1 and x3 alone."""
    rng = np.random.default_rng(0)
    x = rng.normal(size=(600, 5))
    y = 3 * x[:, 0] - 2 * x[:, 2] + rng.logistic(size=600) > 0
    module_db.load_xy("t", x, y, day=np.arange(600))
    return x, y


def test_knn_grid_equals_grid_search_cv(module_db, table):
    rows = module_db.dicts(
        "SELECT * FROM ml_grid_search('t', 'y', 'knn', %s, %s, order_by => 'day')",
        {"n_neighbors": [25, 1, 7], "metric": ["euclidean", "manhattan"]},
        EXCLUDE_DAY,
    )
    reference = GridSearchCV(
        make_pipeline(StandardScaler(), KNeighborsClassifier()),
        {
            "kneighborsclassifier__n_neighbors": [25, 1, 7],
            "kneighborsclassifier__metric": ["euclidean", "manhattan"],
        },
        scoring="roc_auc",
        cv=TimeSeriesSplit(5),
        return_train_score=True,
    )
    results = reference.fit(*table).cv_results_
    assert [row["rank"] for row in rows] == [1, 2, 3, 4, 5, 6]
    for row, i in zip(rows, np.argsort(-results["mean_test_score"]), strict=True):
        assert row["options"] == EXCLUDE_DAY | {
            key.split("__")[1]: value for key, value in results["params"][i].items()
        }
        assert row["score"] == pytest.approx(results["mean_test_score"][i])
        assert row["score_sd"] == pytest.approx(results["std_test_score"][i] * np.sqrt(5 / 4))
        assert row["train_score"] == pytest.approx(results["mean_train_score"][i])


def test_warm_starts_match_scikit_learn_and_losses_rank_ascending(module_db, table):
    x, y = table
    rows = module_db.rows(
        "SELECT options->'alpha', score FROM ml_grid_search('t', 'y', 'logistic', %s, %s,"
        " metric => 'brier', order_by => 'day')",
        {"alpha": [0.1, 0.001, 1]},
        EXCLUDE_DAY,
    )
    assert [alpha for alpha, _ in rows] == [0.001, 0.1, 1]
    for alpha, score in rows:
        errors = []
        for train, test in TimeSeriesSplit(5).split(x):
            reference = LogisticRegression(C=1 / alpha / len(train), tol=1e-10)
            fitted = make_pipeline(StandardScaler(), reference).fit(x[train], y[train])
            errors.append(np.mean((fitted.predict_proba(x[test])[:, 1] - y[test]) ** 2))
        assert score == pytest.approx(np.mean(errors), rel=1e-4)


@pytest.mark.parametrize(
    ("algorithm", "grid"),
    [
        ("boosting", {"n_estimators": [5, 20], "max_bins": [8, 64], "subsample": [0.5, 1]}),
        ("forest", {"n_estimators": [5, 12], "min_samples_leaf": [1, 10]}),
        ("tree", {"ccp_alpha": [0, 0.01], "max_depth": [2, 8]}),
        ("svm", {"kernel": ["linear", "rbf"], "c": [0.1, 3]}),
        ("knn", {"n_neighbors": [3, 9], "standardize": [True, False], "pca": [None, 2]}),
        ("logistic", {"alpha": [0.01, 0.1], "l1_ratio": [0, 1], "fit_intercept": [True, False]}),
        ("logistic", {"alpha": [0.01, 0.1], "basis": [None, {"x1": "poly:2"}]}),
        ("logistic", {"alpha": [0.01, 0.1], "class_weight": [None, {"true": 3}]}),
    ],
)
def test_grid_scores_match_separate_cross_validation(module_db, table, algorithm, grid):
    rows = module_db.rows(
        "SELECT g.score, (SELECT avg((metrics->>'brier')::float8)"
        "                 FROM ml_cross_validate('t', 'y', %s, g.options))"
        " FROM ml_grid_search('t', 'y', %s, %s, metric => 'brier') g",
        algorithm,
        algorithm,
        grid,
    )
    assert len(rows) == np.prod([len(values) for values in grid.values()])
    grid_scores, separate_scores = np.array(rows, dtype=float).T
    assert grid_scores == pytest.approx(separate_scores, rel=1e-3 if algorithm == "svm" else 1e-5)


def test_failed_candidate_returns_a_row_with_its_error(module_db, table):
    rows = module_db.rows(
        "SELECT score, error FROM ml_grid_search('t', 'y', 'logistic', %s::jsonb)",
        '[{"alpha": [-1, 0.1]}, {"basis": {"no_such_column": "poly:2"}}]',
    )
    assert rows[0][0] > 0.9 and rows[0][1] is None
    assert [score for score, _ in rows[1:]] == [None, None]
    assert "alpha" in rows[1][1] and "no_such_column" in rows[2][1]


def test_large_grid_is_sampled_by_the_seed(module_db, table):
    query = (
        "SELECT options - 'seed' FROM ml_grid_search('t', 'y', 'tree', %s, %s, max_candidates => 7)"
    )
    grid = {"max_depth": list(range(1, 30)), "min_samples_leaf": list(range(1, 30))}
    sampled = module_db.column(query, grid, {})
    assert "7 of the grid's 841" in module_db.notices[0].message
    assert len({str(options) for options in sampled}) == 7
    assert (
        module_db.column(query, grid, {}) == sampled != module_db.column(query, grid, {"seed": 1})
    )


@pytest.mark.parametrize(
    ("grid", "message"),
    [
        ('{"max_dept": [1, 2]}', "max_dept"),
        ('{"max_depth": []}', "no values"),
        ('{"exclude": ["x1", "x2"]}', "cannot vary"),
        ("[1]", "must be an object"),
        ("[]", "must be an object"),
    ],
)
def test_invalid_grids_are_rejected(module_db, table, grid, message):
    query = f"SELECT ml_grid_search('t', 'y', 'tree', '{grid}')"
    module_db.fails(query, state="22023", message=message)


@pytest.mark.parametrize("method", ["forward", "backward"])
def test_stepwise_selection_finds_the_informative_columns(module_db, table, method):
    rows = module_db.rows(
        "SELECT * FROM ml_select_features('t', 'y', 'logistic', %s,"
        " order_by => 'day', method => %s)",
        EXCLUDE_DAY | {"basis": {"x5": "poly:2"}},
        method,
    )
    assert [row[0] for row in rows] == [1, 2, 3, 4, 5]
    best_first = rows if method == "forward" else rows[::-1]
    assert [row[1] for row in best_first[:2]] == ["x1", "x3"]
    assert [row[3] for row in best_first] == [True, True, False, False, False]
    assert best_first[1][2] == pytest.approx(
        module_db.one(
            "SELECT avg((metrics->>'auc')::float8)"
            " FROM ml_cross_validate('t', 'y', 'logistic', %s, order_by => 'day')",
            {"features": ["x1", "x3"]},
        )
    )


def test_array_is_selected_as_a_unit_and_unselected_columns_are_listed(db):
    rng = np.random.default_rng(1)
    x = rng.normal(size=(200, 5))
    db.load("t", {"a": x[:, 0], "v": x[:, 1:4], "b": x[:, 4], "y": x[:, 1:].sum(axis=1)})
    rows = db.rows(
        "SELECT step, feature, selected"
        " FROM ml_select_features('t', 'y', 'linear', max_features => 2)"
    )
    assert rows == [(1, "v", True), (2, "b", True), (None, "a", False)]


def test_compare_ranks_a_linear_learner_first_on_linear_data(module_db, table):
    rows = module_db.dicts(
        "SELECT * FROM ml_compare('t', 'y', %s, metric => 'log_loss')", EXCLUDE_DAY
    )
    assert {"logistic", "boosting", "forest", "svm", "knn"} <= {row["algorithm"] for row in rows}
    assert rows[0]["algorithm"] in ("logistic", "bayes", "svm")
    assert [row["score"] for row in rows] == sorted(row["score"] for row in rows)
    for row in rows:
        assert row["score"] == pytest.approx(
            module_db.one(
                "SELECT avg((metrics->>'log_loss')::float8)"
                " FROM ml_cross_validate('t', 'y', %s, %s)",
                row["algorithm"],
                row["options"],
            ),
            rel=1e-3,
        )


def test_auto_fits_a_nonlinear_boundary_and_stores_its_options(db):
    x = np.random.default_rng(2).normal(size=(300, 3))
    db.load_xy("t", x, x[:, 0] * x[:, 1] > 0)
    (fit,) = db.dicts("SELECT * FROM ml_fit('m', 't', 'y', 'auto')")
    assert fit["metrics"]["auc"] > 0.95 and fit["rows"] == 300
    stored = db.one("SELECT ml_describe('m')")
    assert stored["algorithm"] == fit["algorithm"] != "logistic"
    assert fit["metrics"]["options"].items() <= stored["options"].items()
    with db.settings({"fitmodel.threads": 1}):
        assert db.one("SELECT metrics FROM ml_fit('m', 't', 'y', 'auto')") == fit["metrics"]


def test_auto_reports_chance_on_noise(db):
    """On tables this small, the best candidate's cross-validated score averages about 0.6."""
    rng = np.random.default_rng(3)
    scores = []
    for i in range(16):
        db.load_xy(f"t{i}", rng.normal(size=(120, 4)), rng.random(120) < 0.5)
        scores.append(
            db.one(f"SELECT metrics FROM ml_fit('m', 't{i}', 'y', 'auto', holdout => 0.5)")
        )
    assert np.mean([s["auc"] for s in scores]) == pytest.approx(0.5, abs=0.05)


@pytest.mark.parametrize("target", ["x > 2", "x * 1.5", "chr(96 + x)"])
def test_auto_accepts_a_four_row_table(db, target):
    db.execute(f"CREATE TABLE t AS SELECT x, {target} AS y FROM generate_series(1, 4) x")
    assert db.one("SELECT rows FROM ml_fit('m', 't', 'y', 'auto')") == 4


def test_auto_fails_when_the_metric_is_undefined_for_every_learner(db):
    db.execute("CREATE TABLE t AS SELECT x, 1.5 AS y FROM generate_series(1, 40) x")
    db.fails("SELECT ml_fit('m', 't', 'y', 'auto')", message="r2 is undefined", hint="Name an")


def test_compare_passes_the_shared_options_to_every_learner(db):
    db.execute(
        """CREATE TABLE "Sales 2024" AS SELECT sin(i) AS "Unit ""Price""\",
           ARRAY[cos(i), i % 4] AS v,
           (ARRAY['O''Hare', '<b>', '서울'])[1 + i % 3] AS port, 1 + i % 2 AS w, i % 11 AS shop,
           i / 11 AS day, sin(i) + cos(i * i) > 0 AS y FROM generate_series(1, 220) i"""
    )
    options = {"weight": "w", "class_weight": "balanced", "pca": 4}
    rows = db.dicts(
        "SELECT * FROM ml_compare(%s, 'y', %s, 3, group_by => 'shop', order_by => 'day')",
        '"Sales 2024"',
        options | {"standardize": True},
    )
    assert len(rows) == 7
    assert all(not row["error"] and options.items() <= row["options"].items() for row in rows)


def test_selection_and_inspection_work_in_a_read_only_transaction(module_db, table):
    model = module_db.one("SELECT ml_train_logistic(t, 'y') FROM t")
    module_db.one("SELECT ml_save('read_only', %s)", model)
    with module_db.settings({"transaction_read_only": "on"}):
        for call in [
            "ml_cross_validate('t', 'y', 'tree')",
            """ml_grid_search('t', 'y', 'tree', '{"max_depth": [1, 2]}')""",
            "ml_select_features('t', 'y', 'bayes')",
            "ml_learning_curve('t', 'y', 'tree')",
            "ml_compare('t', 'y', folds => 2)",
            "ml_permutation_importance('read_only', 't')",
            "ml_partial_dependence('read_only', 't', 'x1')",
            "ml_drift('t', 't')",
            "t, ml_explain('read_only', t) WHERE ml_is_test(day, 0.1)",
        ]:
            assert module_db.one(f"SELECT count(*) FROM {call}") > 1


def test_cancelled_search_leaves_no_threads(module_db, table):
    grid = json.dumps({"n_estimators": [5000], "seed": list(range(100))})
    with pytest.raises(psycopg.errors.QueryCanceled):
        module_db.one_with_timeout(100, f"SELECT ml_grid_search('t', 'y', 'forest', '{grid}')")
    assert module_db.is_single_threaded()
