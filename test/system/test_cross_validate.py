"""Folds, cross-validation, the learning curve, and the holdout that ml_fit evaluates on."""

import numpy as np
import pytest
from sklearn.decomposition import PCA
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LinearRegression, Ridge
from sklearn.model_selection import LeaveOneGroupOut, TimeSeriesSplit, cross_val_score
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler


def compute_fold_scores(db, call, metric):
    return db.array(f"SELECT (metrics->>'{metric}')::float8 FROM ml_cross_validate({call})")


def make_drifting_data(row_count=243):
    """Columns whose scale grows with time, so that leakage from test rows changes the scores."""
    rng = np.random.default_rng(0)
    x = rng.normal(size=(row_count, 4)) * np.linspace(1, [9, 1, 4, 0.2], row_count)
    y = x @ [1, -2, 0.5, 3] + rng.normal(size=row_count)
    return x, y


@pytest.mark.parametrize(
    ("algorithm", "options", "reference"),
    [
        ("linear", {}, LinearRegression()),
        ("linear", {"pca": 2}, make_pipeline(StandardScaler(), PCA(2), LinearRegression())),
        ("knn", {}, make_pipeline(SimpleImputer(), StandardScaler(), KNeighborsRegressor())),
    ],
)
def test_forward_folds_fit_preprocessing_within_each_fold(db, algorithm, options, reference):
    x, y = make_drifting_data()
    if algorithm == "knn":
        x[::7, 0] = np.nan
    shuffled = np.random.default_rng(1).permutation(len(y))
    db.load_xy("t", x[shuffled], y[shuffled], day=shuffled)
    rows = db.rows(
        "SELECT * FROM ml_cross_validate('t', 'y', %s, %s, order_by => 'day')",
        algorithm,
        options | {"exclude": ["day"]},
    )
    splits = list(TimeSeriesSplit(5).split(x))
    assert [r[:3] for r in rows] == [
        (k + 1, len(train), len(test)) for k, (train, test) in enumerate(splits)
    ]
    assert [r[3]["r2"] for r in rows] == pytest.approx(cross_val_score(reference, x, y, cv=splits))


def test_grouped_folds_with_weights(db):
    x, y = make_drifting_data(200)
    shop = np.arange(200) % 4
    w = 1.0 + np.arange(200) % 3
    db.load_xy("t", x, y, shop=[f"s{s}" for s in shop], w=w)
    actual = compute_fold_scores(
        db, """'t', 'y', 'linear', '{"weight": "w"}', 4, 'r2', 'shop'""", "r2"
    )
    expected = [
        LinearRegression().fit(x[train], y[train], w[train]).score(x[test], y[test], w[test])
        for train, test in LeaveOneGroupOut().split(x, y, shop)
    ]
    assert sorted(actual) == pytest.approx(sorted(expected))


def test_sorted_classes_are_stratified(db):
    # With no signal a tree predicts the first class, which is a third of every balanced fold.
    db.load("t", {"x": [1.0] * 150, "y": list("a" * 50 + "b" * 50 + "c" * 50)})
    rows = db.rows("SELECT * FROM ml_cross_validate('t', 'y', 'tree')")
    assert [r[1:3] for r in rows] == [(120, 30)] * 5
    assert [r[3]["accuracy"] for r in rows] == pytest.approx([1 / 3] * 5)
    assert [r[3]["log_loss"] for r in rows] == pytest.approx([np.log(3)] * 5)


def test_level_only_in_the_test_fold_is_unseen(db):
    db.load("t", {"shop": list("aabbcc"), "kind": list("ppqqrr"), "y": [1.5, 1.5, 3, 3, 9, 9]})
    errors = compute_fold_scores(db, "'t', 'y', 'linear', folds => 3, group_by => 'shop'", "mae")
    assert sorted(errors) == pytest.approx([2.25, 4.5, 6.75])  # from the mean of the other two


@pytest.mark.parametrize("algorithm", ["logistic", "boosting", "knn"])
def test_noise_scores_at_chance(db, algorithm):
    rng = np.random.default_rng(2)
    db.load_xy("t", rng.normal(size=(1500, 10)), rng.random(1500) < 0.5)
    assert compute_fold_scores(db, f"'t', 'y', '{algorithm}'", "auc").mean() == pytest.approx(
        0.5, abs=0.05
    )


def test_repeated_entities_score_at_chance_only_with_group_by(db):
    rng = np.random.default_rng(3)
    entity = np.repeat(np.arange(600), 4)
    x = rng.normal(size=(600, 5))[entity] + rng.normal(scale=0.01, size=(2400, 5))
    db.load_xy("t", x, (rng.random(600) < 0.5)[entity], entity=entity)
    assert compute_fold_scores(db, "'t', 'y', 'knn'", "auc").mean() > 0.8
    grouped = compute_fold_scores(db, "'t', 'y', 'knn', group_by => 'entity'", "auc")
    assert grouped.mean() == pytest.approx(0.5, abs=0.07)
    metrics = db.one("SELECT metrics FROM ml_fit('m', 't', 'y', 'knn', group_by => 'entity')")
    assert metrics["auc"] == pytest.approx(0.5, abs=0.15)
    assert metrics["test_rows"] in (476, 480, 484)  # whole entities of each class


def test_duplicate_rows_score_at_chance_with_a_notice(db):
    rng = np.random.default_rng(3)
    original = np.repeat(np.arange(600), 4)
    db.load_xy("t", rng.normal(size=(600, 5))[original], (rng.random(600) < 0.5)[original])
    assert compute_fold_scores(db, "'t', 'y', 'knn'", "auc").mean() == pytest.approx(0.5, abs=0.07)
    assert any("1800 of the 2400 rows are exact duplicates" in n.message for n in db.notices)


def test_few_distinct_rows_are_not_treated_as_duplicates(db):
    db.execute(
        "CREATE TABLE t AS SELECT i % 2 = 0 AS x, (i % 2 = 0) = (i % 20 < 16) AS y"
        " FROM generate_series(1, 4000) i"
    )
    assert compute_fold_scores(db, "'t', 'y', 'tree'", "accuracy").mean() == pytest.approx(0.8)
    assert not db.notices
    metrics = db.one("SELECT metrics FROM ml_fit('m', 't', 'y', 'tree')")
    assert metrics["accuracy"] == pytest.approx(0.8, abs=0.04)


@pytest.mark.parametrize("keys", ["", ", group_by => 'g'", ", order_by => 'g'"])
def test_scores_are_independent_of_row_order_threads_and_memory(db, keys):
    db.execute(
        "CREATE TABLE t AS SELECT i, i % 97 AS g, sin(i) AS a, cos(3 * i) AS b,"
        " chr(97 + i % 5) AS c, sin(i) + sin(i::float8 * i) > 0 AS y"
        " FROM generate_series(1, 60000) i"
    )
    db.execute("CREATE VIEW reversed AS SELECT * FROM t ORDER BY i DESC")
    query = f"""SELECT * FROM ml_cross_validate(%s, 'y', 'tree', '{{"max_depth": 4}}', 3 {keys})"""
    expected = [r[3]["auc"] for r in db.rows(query, "t")]
    for source, settings in [
        ("reversed", {}),
        ("t", {"fitmodel.threads": 1}),
        ("t", {"fitmodel.max_memory": "20MB"}),
    ]:
        with db.settings(settings):
            assert [r[3]["auc"] for r in db.rows(query, source)] == expected


def test_holdout_with_order_by_is_the_latest_rows(db):
    x, y = make_drifting_data(200)
    db.load_xy("t", x, y, day=np.arange(200) // 2)
    rows, metrics = db.row(
        "SELECT rows, metrics FROM ml_fit('m', 't', 'y', 'linear', %s, 0.3, order_by => 'day')",
        {"exclude": "day"},
    )
    assert (rows, metrics["train_rows"], metrics["test_rows"]) == (200, 140, 60)
    expected = LinearRegression().fit(x[:140], y[:140]).score(x[140:], y[140:])
    assert metrics["r2"] == pytest.approx(expected)


def test_infeasible_holdout_is_skipped(db):
    x, y = make_drifting_data(40)
    db.load_xy("t", x, y, shop=["only"] * 40)
    assert not db.one("SELECT metrics FROM ml_fit('m', 't', 'y', 'linear', group_by => 'shop')")
    assert any("not evaluated" in n.message for n in db.notices)
    db.fails("SELECT ml_fit('m', 't', 'y', 'linear', holdout => 1)", state="22023")


def test_group_is_held_out_when_groups_have_different_rarest_classes(db):
    db.load(
        "t",
        {"x": np.arange(40), "shop": list("p" * 20 + "q" * 20), "y": list("aabbb" * 4 + "b" * 20)},
    )
    metrics = db.one("SELECT metrics FROM ml_fit('m', 't', 'y', 'tree', group_by => 'shop')")
    assert metrics["test_rows"] == 20


def test_learning_curve_ends_at_the_cross_validated_score(db):
    x, y = make_drifting_data(250)
    db.load_xy("t", x, y, day=np.arange(250))
    curve = db.rows("SELECT * FROM ml_learning_curve('t', 'y', 'knn', points => 4)")
    assert [r[0] for r in curve] == [50, 100, 150, 200]
    assert curve[-1][2] == pytest.approx(compute_fold_scores(db, "'t', 'y', 'knn'", "r2").mean())
    assert curve[0][2] < curve[-1][2] < curve[-1][1]

    (_, train_score, test_score), *_ = db.rows(
        "SELECT * FROM ml_learning_curve('t', 'y', 'linear', %s, order_by => 'day', points => 1)",
        {"exclude": "day", "alpha": 0.1},
    )
    scores = []
    for a, b in TimeSeriesSplit(5).split(x):
        reference = make_pipeline(StandardScaler(), Ridge(0.1 * len(a))).fit(x[a], y[a])
        scores.append([reference.score(x[a], y[a]), reference.score(x[b], y[b])])
    assert [train_score, test_score] == pytest.approx(np.mean(scores, axis=0))


@pytest.mark.parametrize(
    ("arguments", "state", "message"),
    [
        ("'linear', folds => 10", "22000", "10 folds need at least 10 rows, but there are 5"),
        ("'linear', folds => 1", "22023", "folds"),
        ("'linear', folds => NULL", "22004", "folds"),
        ("'linear', metric => 'auc'", "22023", "auc"),
        ("'linear', group_by => 'g'", "22000", "at least 5 groups, but group_by gives 2"),
        ("'linear', order_by => 'g'", "22000", "6 distinct values of order_by"),
        ("'linear', order_by => 'nullable'", "22000", "NULL"),
        ("'linear', group_by => 'no_such_column'", "42703", "no_such_column"),
        ("'pca'", "22023", "predicts nothing"),
        ("'auto'", "22023", "ml_fit"),
    ],
)
def test_invalid_arguments_are_rejected(db, arguments, state, message):
    db.load("t", {"g": [1, 1, 2, 2, 2], "nullable": [1, 2, None, 4, 5], "y": [0.5, 1, 2, 3, 5]})
    db.fails(f"SELECT ml_cross_validate('t', 'y', {arguments})", state=state, message=message)
