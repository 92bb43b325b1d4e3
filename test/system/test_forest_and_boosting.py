"""Training forests and boosted models, against scikit-learn, LightGBM and arithmetic."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.datasets import make_classification, make_friedman1
from sklearn.ensemble import (
    HistGradientBoostingClassifier,
    HistGradientBoostingRegressor,
    RandomForestClassifier,
    RandomForestRegressor,
)
from sklearn.metrics import log_loss, mean_pinball_loss, mean_poisson_deviance, mean_squared_error

TRAIN_FOREST = "SELECT ml_train_forest(t, 'y', %s) FROM t"
TRAIN_BOOSTING = "SELECT ml_train_boosting(t, 'y', %s) FROM t"


def describe_model(db, model):
    return db.one("SELECT ml_describe(%s)", model)


def predict_rows(db, model, source="t", function="ml_predict"):
    return db.array(f"SELECT {function}(%s, t) FROM {source} t", model)


def make_discrete_rows(row_count=1500):
    """Each column has 40 distinct values, so every library assigns one bin per value."""
    rng = np.random.default_rng(0)
    x = rng.integers(40, size=(row_count, 4)).astype(float)
    signal = np.sin(x[:, 0] / 5) + x[:, 1] * x[:, 2] / 800
    return x, signal, rng


@pytest.mark.parametrize("class_count", [0, 2, 4])
def test_out_of_bag_score_is_close_to_scikit_learn(db, class_count):
    if class_count:
        x, y = make_classification(1500, 10, n_informative=6, n_classes=class_count, random_state=0)
    else:
        x, y = make_friedman1(1500, noise=1, random_state=0)
    learner = RandomForestClassifier if class_count else RandomForestRegressor
    reference = learner(50, max_features=3, oob_score=True, random_state=0).fit(x, y)
    db.load_xy("t", x, y.astype(str) if class_count else y)
    model = db.one(TRAIN_FOREST, {"n_estimators": 50, "max_features": 3})
    assert describe_model(db, model)["oob_score"] == pytest.approx(reference.oob_score_, abs=0.02)


def test_forest_without_sampling_matches_a_single_tree(db):
    x, signal, rng = make_discrete_rows()
    db.load_xy("t", x, signal + rng.normal(size=len(x)))
    tree = db.one("SELECT ml_train_tree(t, 'y', %s) FROM t", {"max_depth": 6})
    options = {"max_depth": 6, "n_estimators": 2, "bootstrap": False, "max_features": 1.0}
    forest = db.one(TRAIN_FOREST, options)
    assert_allclose(predict_rows(db, forest), predict_rows(db, tree), atol=1e-12)
    assert "oob_score" not in describe_model(db, forest)


@pytest.mark.parametrize(
    ("max_features", "root_feature_count"), [(1, 3), (1.0, 1), (0.4, 3), (None, 3)]
)
def test_max_features_1_is_one_feature_and_1_point_0_is_all(db, max_features, root_feature_count):
    x, _, _ = make_discrete_rows(200)
    db.load_xy("t", x[:, :3], x[:, 0] > 20)
    model = db.one(TRAIN_FOREST, {"max_features": max_features, "max_depth": 1})
    assert (
        db.one("SELECT count(DISTINCT feature) FROM ml_tree_nodes(%s)", model) == root_feature_count
    )
    resolved = describe_model(db, model)["options"]
    assert repr(resolved["max_features"]) == repr(max_features or 1)
    assert np.array_equal(predict_rows(db, db.one(TRAIN_FOREST, resolved)), predict_rows(db, model))


def test_grid_distinguishes_max_features_1_from_1_point_0(db):
    x, _, _ = make_discrete_rows(200)
    db.load_xy("t", x, x[:, 0] + 0.5)
    grid = {"max_features": [1, 1.0], "max_depth": [1], "n_estimators": [10]}
    query = "SELECT options ->> 'max_features' FROM ml_grid_search('t', 'y', 'forest', %s)"
    assert db.column(query, grid) == ["1.0", "1"]


@pytest.mark.parametrize(
    ("bootstrap", "distinct_fraction"), [(True, 1 - np.exp(-0.5)), (False, 0.5)]
)
def test_subsample_sets_the_rows_of_a_tree(db, bootstrap, distinct_fraction):
    db.load("t", {"x": np.arange(4000), "y": np.arange(4000) + 0.5})
    options = {"n_estimators": 5, "subsample": 0.5, "bootstrap": bootstrap, "max_bins": 4000}
    leaves = describe_model(db, db.one(TRAIN_FOREST, options))["leaves"]
    assert leaves / 5 == pytest.approx(4000 * distinct_fraction, rel=0.02)


@pytest.mark.parametrize(
    ("query", "options"), [(TRAIN_FOREST, {}), (TRAIN_BOOSTING, {"subsample": 0.5})]
)
def test_identical_rows_are_sampled_independently(db, query, options):
    db.load(
        "t", {"x": np.repeat([0, 1], 2000), "y": np.repeat([1, 0, 1, 0], [200, 1800, 1400, 600])}
    )
    model = db.one(query, options)
    assert_allclose(
        predict_rows(db, model, "(SELECT generate_series(0, 1) x)"), [0.1, 0.7], atol=0.02
    )


@pytest.mark.parametrize("query", [TRAIN_FOREST, TRAIN_BOOSTING])
def test_seed_changes_the_row_sample(db, query):
    x, signal, _ = make_discrete_rows(300)
    db.load_xy("t", x, signal)
    options = {"n_estimators": 5, "subsample": 0.5}
    first, second = (predict_rows(db, db.one(query, options | {"seed": seed})) for seed in (1, 2))
    assert not np.array_equal(first, second)


def test_oversized_forest_is_rejected_early(db):
    db.load_xy("t", *make_friedman1(3000, random_state=0))
    options = {"n_estimators": 50000, "min_samples_leaf": 1}
    with db.settings({"statement_timeout": "20s"}):
        db.fails(TRAIN_FOREST, options, state="54000", message="256 MB", hint="min_samples_leaf")


@pytest.mark.parametrize("kind", ["squared", "poisson", "classes"])
def test_boosting_matches_scikit_learn(db, kind):
    x, signal, rng = make_discrete_rows()
    w = rng.uniform(0.5, 2, len(x))
    common_options = {"max_leaf_nodes": 8, "min_samples_leaf": 20, "learning_rate": 0.2}
    reference_options = common_options | {"max_iter": 10, "l2_regularization": 3}
    options = common_options | {"n_estimators": 10, "l2": 3, "weight": "w"}
    if kind == "classes":
        y = signal + rng.normal(size=len(x)) > 0.5
        expected = (
            HistGradientBoostingClassifier(**reference_options).fit(x, y, w).predict_proba(x)[:, 1]
        )
        loss = log_loss
    else:
        y = rng.poisson(np.exp(signal)) + 0.5
        y /= np.average(y, weights=w)  # the Poisson loss's l2 is relative to the mean count
        reference = HistGradientBoostingRegressor(
            loss=kind.replace("squared", "squared_error"), **reference_options
        )
        expected = reference.fit(x, y, w).predict(x)
        options["loss"] = kind
        loss = mean_poisson_deviance if kind == "poisson" else mean_squared_error
    db.load_xy("t", x, y, w=w)
    model = db.one(TRAIN_BOOSTING, options)
    assert_allclose(predict_rows(db, model), expected, rtol=1e-5)
    history = db.column("SELECT loss FROM ml_history(%s) ORDER BY iteration", model)
    assert len(history) == 10
    assert history[-1] == pytest.approx(loss(y, expected, sample_weight=w), rel=1e-5)


def test_multiclass_boosting_matches_lightgbm(db):
    lightgbm = pytest.importorskip("lightgbm")
    x, signal, rng = make_discrete_rows()
    y = np.digitize(signal + rng.normal(size=len(x)), [0, 0.7, 1.4])
    db.load_xy("t", x, y.astype(str))
    options = {"n_estimators": 5, "learning_rate": 0.2, "max_depth": 2, "min_samples_leaf": 1}
    reference = lightgbm.LGBMClassifier(
        n_estimators=5,
        learning_rate=0.2,
        max_depth=2,
        min_child_samples=1,
        reg_lambda=2,
        n_jobs=1,
        verbose=-1,
    )
    actual = predict_rows(db, db.one(TRAIN_BOOSTING, options | {"l2": 2}), function="ml_proba")
    assert_allclose(actual, reference.fit(x, y).predict_proba(x), atol=1e-5)


@pytest.mark.parametrize("quantile", [0.1, 0.9])
def test_quantile_loss_gives_the_requested_coverage(db, quantile):
    x, signal, rng = make_discrete_rows(4000)
    y = signal + rng.normal(size=len(x)) * (0.5 + x[:, 3] / 40)
    db.load_xy("t", x[:2000], y[:2000])
    db.load_xy("test_rows", x[2000:])
    predicted = predict_rows(
        db, db.one(TRAIN_BOOSTING, {"loss": "quantile", "quantile": quantile}), "test_rows"
    )
    assert np.mean(y[2000:] <= predicted) == pytest.approx(quantile, abs=0.07)
    reference = HistGradientBoostingRegressor(loss="quantile", quantile=quantile).fit(
        x[:2000], y[:2000]
    )
    actual_loss, reference_loss = (
        mean_pinball_loss(y[2000:], p, alpha=quantile)
        for p in (predicted, reference.predict(x[2000:]))
    )
    assert actual_loss <= reference_loss * 1.02


@pytest.mark.parametrize(
    ("weights", "median"), [([1, 1, 1, 1], 3), ([1, 1, 1, 4], 90), ([2, 1, 1, 1], 2)]
)
def test_absolute_loss_predicts_the_weighted_median(db, weights, median):
    db.load("t", {"x": [0] * 4, "w": weights, "y": [1.0, 2.0, 4.0, 90.0]})
    assert_allclose(
        predict_rows(db, db.one(TRAIN_BOOSTING, {"loss": "absolute", "weight": "w"})), median
    )


@pytest.mark.parametrize("loss", ["absolute", "huber"])
def test_robust_losses_ignore_outliers(db, loss):
    x, signal, rng = make_discrete_rows()
    db.load_xy("t", x, signal + rng.normal(size=len(x)) / 10 + 1e4 * (rng.random(len(x)) < 0.03))
    assert np.abs(predict_rows(db, db.one(TRAIN_BOOSTING, {"loss": loss})) - signal).mean() < 0.1


@pytest.mark.parametrize(
    ("target_scale", "weight_scale"), [(2.0**-200, 1), (2.0**200, 1), (1, 2.0**-60)]
)
def test_predictions_are_invariant_to_target_and_weight_scale(db, target_scale, weight_scale):
    x, signal, _ = make_discrete_rows(300)
    db.load_xy("t", x, signal * target_scale, w=np.full(len(x), float(weight_scale)))
    scaled = (
        predict_rows(db, db.one(TRAIN_BOOSTING, {"n_estimators": 30, "weight": "w"})) / target_scale
    )
    db.execute("UPDATE t SET y = y / %s, w = 1", target_scale)
    assert_allclose(
        scaled,
        predict_rows(db, db.one(TRAIN_BOOSTING, {"n_estimators": 30, "weight": "w"})),
        atol=1e-6,
    )


@pytest.mark.parametrize(
    ("row_count", "loss", "large_weight"),
    [(9000, "squared", 1e9), (1000, None, 9e9), (1000, "absolute", 1e7), (1000, "poisson", 1e7)],
)
def test_one_large_weight_does_not_degrade_other_predictions(db, row_count, loss, large_weight):
    i = np.arange(row_count)
    y = (i % 8 % 3 == 1) ^ (i > row_count / 2)
    weights = np.where(i == 0, large_weight, 1)
    db.load("t", {"x": i, "kind": (i % 8).astype(str), "w": weights, "y": y * 1.5 if loss else y})
    options = {"weight": "w", "loss": loss} | ({"n_estimators": 60} if row_count > 1000 else {})
    predicted = predict_rows(db, db.one(TRAIN_BOOSTING, options))
    assert np.abs(predicted / (1.5 if loss else 1) - y).mean() < 0.05


@pytest.mark.parametrize("learner", ["tree", "forest", "boosting"])
def test_weight_ratio_beyond_the_precision_of_sums(db, learner):
    """Rows of weight 1 are fitted with 100 rows of weight 1e15, and rejected with only 5."""
    i = np.arange(1000)
    db.load("t", {"x": i // 5, "w": np.where(i < 100, 1e15, 1), "y": i // 50 + 0.5})
    query = f"SELECT ml_train_{learner}(t, 'y', %s) FROM t"
    options = {"weight": "w"} | ({} if learner == "tree" else {"n_estimators": 60})
    assert np.abs(predict_rows(db, db.one(query, options)) - (i // 50 + 0.5)).mean() < 0.05
    db.execute("UPDATE t SET w = 1 WHERE x > 0")
    db.fails(query, options, state="22000", message='weights in "w" are too uneven', hint="Cap")


def test_many_rare_levels_are_learned(db):
    rng = np.random.default_rng(0)
    level, effects = rng.integers(900, size=5000), rng.normal(size=900)
    labels = [f"v{code}" for code in level]
    db.load("t", {"level": labels, "y": effects[level] + rng.normal(size=5000) / 10})
    assert np.std(predict_rows(db, db.one(TRAIN_BOOSTING, {})) - effects[level]) < 0.1


@pytest.mark.parametrize("column_count", [2, 3])
def test_boosting_learns_a_balanced_xor(db, column_count):
    x = np.arange(400)[:, None] >> np.arange(column_count) & 1
    db.load_xy("t", x, x.sum(axis=1) % 2 == 1)
    assert_allclose(predict_rows(db, db.one(TRAIN_BOOSTING, {})), x.sum(axis=1) % 2, atol=0.05)


@pytest.mark.parametrize("quantile", [0.1, 0.9])
def test_quantile_loss_fits_a_noiseless_step_function(db, quantile):
    x = np.arange(1000) // 5
    db.load("t", {"x": x, "y": x // 20 * 10.5})
    model = db.one(TRAIN_BOOSTING, {"loss": "quantile", "quantile": quantile})
    assert_allclose(predict_rows(db, model), x // 20 * 10.5, atol=0.5)


@pytest.mark.parametrize("loss", ["squared", "absolute", "huber", "poisson", None])
def test_monotone_constraints_hold(db, loss):
    x, signal, rng = make_discrete_rows(800)
    y = rng.poisson(np.exp(signal + x[:, 0] / 20 - x[:, 3] / 20)) + 0.5
    x[rng.random(len(x)) < 0.05, 0] = np.nan
    db.load_xy("t", x, y if loss else y > 2)
    model = db.one(
        TRAIN_BOOSTING, {"n_estimators": 30, "loss": loss, "monotone": {"x1": 1, "x4": -1}}
    )
    grid = """SELECT ml_predict(%s, ARRAY[a, b, 39 - b, d]) FROM generate_series(0, 39, 13) b,
              generate_series(0, 39) a, generate_series(0, 39) d ORDER BY b, a, d"""
    surface = db.array(grid, model).reshape(4, 40, 40)
    assert np.diff(surface, axis=1).min() >= 0 < np.diff(surface, axis=1).max()
    assert np.diff(surface, axis=2).max() <= 0 > np.diff(surface, axis=2).min()


@pytest.mark.parametrize("row_count", [2000, 100000])
def test_early_stopping_prevents_overfitting_noise(db, row_count):
    rng = np.random.default_rng(0)
    db.execute("SELECT setseed(0)")
    columns = "random() a, random() b, random() < 0.3 y"
    db.execute(f"CREATE TABLE t AS SELECT {columns} FROM generate_series(1, {row_count})")
    model = db.one(TRAIN_BOOSTING, {})
    description = describe_model(db, model)
    assert description["rounds"] < 40
    assert description["validation_loss"] == pytest.approx(
        -0.3 * np.log(0.3) - 0.7 * np.log(0.7), abs=0.02
    )
    db.load("test_rows", {"a": rng.random(500), "b": rng.random(500)})
    assert predict_rows(db, model, "test_rows").std() < 0.02
    # The last tree, at least, is fitted to every row.
    row_count_query = "SELECT max(rows) FROM ml_tree_nodes(%s, %s)"
    assert db.one(row_count_query, model, description["rounds"]) == row_count


@pytest.mark.parametrize("positive_rate", [0.5, 0.002])
def test_large_table_matches_scikit_learn_under_any_memory_limit(db, positive_rate):
    """Gradients are quantized and packed, except in blocks with large rare-class gradients."""
    x, signal, rng = make_discrete_rows(60000)
    y = rng.random(len(x)) < positive_rate * (1 + signal) / 3
    db.load_xy("base", x, y)
    zeros = ", ".join(f"0::float8 z{j}" for j in range(40))
    db.execute(f"CREATE VIEW t AS SELECT *, {zeros} FROM base")
    common_options = {"max_leaf_nodes": 4, "min_samples_leaf": 2000, "learning_rate": 0.1}
    options = common_options | {"n_estimators": 3, "l2": 1}
    model = db.one(TRAIN_BOOSTING, options)
    reference = HistGradientBoostingClassifier(
        max_iter=3, l2_regularization=1, early_stopping=False, **common_options
    ).fit(x, y)
    assert_allclose(predict_rows(db, model), reference.predict_proba(x)[:, 1], rtol=1e-3)
    with db.settings({"fitmodel.max_memory": "20MB"}):
        db.execute("SELECT ml_fit('spilled', 't', 'y', options => %s, holdout => 0)", options)
        assert np.array_equal(predict_rows(db, "spilled"), predict_rows(db, model))
        db.execute("SELECT ml_drop('spilled')")


@pytest.mark.parametrize(
    ("loss", "outlier"), [("absolute", 1e9), ("huber", 1e9), ("quantile", 1e25)]
)
def test_outlier_does_not_stop_a_robust_loss_early(db, loss, outlier):
    i = np.arange(1, 2001)
    y = np.where(i % 500 == 0, outlier, i / 20)
    db.load("t", {"x": i / 2000, "y": y})
    model = db.one(TRAIN_BOOSTING, {"loss": loss})
    predicted = predict_rows(db, model)
    assert_allclose(predicted[[399, 1799]], [20, 90], atol=1)
    final_loss = db.one("SELECT loss FROM ml_history(%s) ORDER BY iteration DESC LIMIT 1", model)
    assert final_loss == pytest.approx(
        np.abs(y - predicted).mean() / (2 if loss == "quantile" else 1)
    )


def test_duplicate_rows_do_not_leak_into_validation(db):
    rng = np.random.default_rng(0)
    db.load_xy("t", np.tile(rng.random((600, 3)), (4, 1)), np.tile(rng.random(600) < 0.5, 4))
    assert describe_model(db, db.one(TRAIN_BOOSTING, {}))["rounds"] < 40
    assert describe_model(db, db.one(TRAIN_FOREST, {}))["oob_score"] < 0.6
    pruned = db.one("SELECT ml_train_tree(t, 'y', %s) FROM t", {"prune": "cv"})
    assert describe_model(db, pruned)["leaves"] < 10


@pytest.mark.parametrize("query", [TRAIN_BOOSTING, TRAIN_FOREST])
def test_rare_event_rate_is_preserved_for_repeated_features(db, query):
    stores = np.random.default_rng(0).random((200, 3))
    i = np.arange(8000)
    is_high_risk = i % 200 < 5
    db.load_xy("t", stores[i % 200], is_high_risk & (i // 200 % 10 == 0))
    assert predict_rows(db, db.one(query, {}))[is_high_risk].mean() == pytest.approx(0.1, abs=0.03)


def test_repeated_feature_target_pairs_are_learned(db):
    item = np.arange(3000) % 150
    price = np.random.default_rng(0).normal(size=150)[item]
    db.load("t", {"item": item, "y": price})
    assert np.std(predict_rows(db, db.one(TRAIN_BOOSTING, {})) - price) < 0.1


def test_n_estimators_is_exact_unless_early_stopping_is_set(db):
    rng = np.random.default_rng(0)
    db.load_xy("t", rng.random((400, 2)), rng.normal(size=400))
    assert describe_model(db, db.one(TRAIN_BOOSTING, {"n_estimators": 150}))["rounds"] == 150
    stopped = db.one(TRAIN_BOOSTING, {"n_estimators": 150, "early_stopping": True})
    assert describe_model(db, stopped)["rounds"] < 30


@pytest.mark.parametrize(
    ("target", "options", "state", "message"),
    [
        ("x * 1.5", {"quantile": 0.9}, "22023", '"quantile"'),
        ("x - 2.5", {"loss": "poisson"}, "22000", "negative"),
        ("x * 0.0", {"loss": "poisson"}, "22000", "always 0"),
        ("x * 1.5", {"monotone": {"kind": 1}}, "22023", 'category "kind"'),
        ("x * 1.5", {"monotone": {"x": 2}}, "22023", "direction"),
        ("x * 1.5", {"monotone": {"z": 1}}, None, '"z"'),
        ("x::text", {"monotone": {"x": 1}}, "22023", "more than two classes"),
        ("x * 1.5", {"max_features": 1.5}, "22023", "max_features"),
    ],
)
def test_invalid_boosting_options_are_rejected(db, target, options, state, message):
    db.execute(
        f"CREATE TABLE t AS SELECT x, 'a'::text kind, {target} y FROM generate_series(1, 3) x"
    )
    db.fails(TRAIN_BOOSTING, options, state=state, message=message)


@pytest.mark.parametrize(
    ("table", "target", "metric", "boosting_score", "forest_score"),
    [
        ("adult", "income", "auc", 0.9274, 0.8996),
        ("telco_churn", "churn", "auc", 0.8310, 0.8119),
        ("spam", "spam", "auc", 0.9880, 0.9844),
        ("letter", "letter", "accuracy", 0.9667, 0.9633),
        ("california_housing", "median_house_value", "r2", 0.8212, 0.8142),
        ("ames", "sale_price", "r2", 0.9411, 0.9257),
    ],
)
def test_defaults_match_reference_scores_on_real_tables(
    db, table, target, metric, boosting_score, forest_score
):
    db.load_real(table, split=True)
    for algorithm, reference in ("boosting", boosting_score), ("forest", forest_score):
        model = db.one(f"SELECT ml_train_{algorithm}(t, %s) FROM {table}_train t", target)
        scores = db.one(f"SELECT ml_evaluate(%s, t) FROM {table}_test t", model)
        assert scores[metric] >= reference - 0.002, algorithm
