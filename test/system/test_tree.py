"""The single tree: its splits, limits and pruning, against scikit-learn and arithmetic."""

import itertools

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.stats import chi2_contingency
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

TRAIN_TREE = "SELECT ml_train_tree(t, 'y', %s) FROM t"
FULL_TREE = {"min_samples_leaf": 1}


def make_random_rows(row_count, class_count=0, seed=0):
    """Values that scikit-learn's float32 holds exactly, and weights that leave no split tied."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(row_count, 4)).astype(np.float32).astype(float)
    y = x[:, 0] * x[:, 1] + np.abs(x[:, 2]) + rng.normal(size=row_count) / 2
    if class_count:
        y = np.searchsorted(np.quantile(y, np.arange(1, class_count) / class_count), y)
    return x, y, rng.uniform(0.5, 2, row_count)


def fit_model_and_reference(db, class_count, options, row_count=600):
    x, y, w = make_random_rows(row_count, class_count)
    db.load_xy("t", x, y, w=w)
    task = "classification" if class_count else "regression"
    model = db.one(TRAIN_TREE, options | {"weight": "w", "task": task})
    learner = DecisionTreeClassifier if class_count else DecisionTreeRegressor
    return model, learner(random_state=0, **options).fit(x, y, w), (x, y, w)


def describe_model(db, model):
    return db.one("SELECT ml_describe(%s)", model)


def predict_rows(db, model, source="t"):
    return db.array(f"SELECT ml_predict(%s, t) FROM {source} t", model)


@pytest.mark.parametrize(
    ("class_count", "options"),
    [
        (0, {"min_samples_leaf": 10}),
        (0, {"max_depth": 4, "min_samples_split": 60}),
        (0, {"max_leaf_nodes": 12}),
        (0, {"min_impurity_decrease": 0.01, "min_samples_leaf": 5}),
        (0, {"ccp_alpha": 0.01, "min_samples_leaf": 5}),
        (2, {"min_samples_leaf": 15}),
        (2, {"max_leaf_nodes": 10, "criterion": "entropy"}),
        (2, {"min_impurity_decrease": 0.005, "min_samples_leaf": 10}),
        (5, {"min_samples_leaf": 15}),
        (5, {"max_leaf_nodes": 15}),
        (5, {"min_impurity_decrease": 0.02, "min_samples_leaf": 10, "criterion": "entropy"}),
        (3, {"ccp_alpha": 0.006, "min_samples_leaf": 10}),
    ],
    ids=str,
)
def test_tree_matches_scikit_learn(db, class_count, options):
    model, reference, _ = fit_model_and_reference(db, class_count, options)
    x_test = make_random_rows(500, seed=1)[0]
    db.load_xy("test_rows", x_test)
    actual = db.array(
        f"SELECT ml_{'proba' if class_count else 'predict'}(%s, f) FROM test_rows f", model
    )
    assert_allclose(
        actual,
        reference.predict_proba(x_test) if class_count else reference.predict(x_test),
        atol=1e-12,
    )
    description = describe_model(db, model)
    assert (description["leaves"], description["depth"]) == (
        reference.get_n_leaves(),
        reference.get_depth(),
    )
    importance = dict(db.rows("SELECT * FROM ml_importance(%s)", model))
    assert_allclose(
        [importance[f"x{j}"] for j in "1234"], reference.feature_importances_, atol=1e-9
    )


@pytest.mark.parametrize(
    ("class_count", "criterion"), [(0, "squared_error"), (2, "gini"), (3, "entropy")]
)
def test_pruning_path_matches_scikit_learn(db, class_count, criterion):
    model, reference, rows = fit_model_and_reference(
        db, class_count, {"min_samples_leaf": 8, "criterion": criterion}
    )
    expected = reference.cost_complexity_pruning_path(*rows)
    path = db.frame("SELECT * FROM ml_pruning_path(%s) ORDER BY leaves DESC", model)
    # Rounding can make scikit-learn split a pure node, for no gain.
    has_gain = np.append(True, expected.ccp_alphas[1:] > 1e-12)
    assert_allclose(path.alpha, expected.ccp_alphas[has_gain], atol=1e-12)
    assert_allclose(path.error, expected.impurities[has_gain], atol=1e-12)


@pytest.mark.parametrize("prune", ["cv", "holdout"])
@pytest.mark.parametrize("is_classification", [False, True])
def test_pruning_finds_the_three_steps(db, prune, is_classification):
    rng = np.random.default_rng(0)
    x = rng.random((1500, 3))
    step = np.digitize(x[:, 0], [0.3, 0.7])
    y = (
        rng.random(1500) < 0.1 + 0.4 * step
        if is_classification
        else step + rng.normal(size=1500) / 2
    )
    db.load_xy("t", x, y)
    model = db.one(TRAIN_TREE, {"prune": prune})
    description = describe_model(db, model)
    assert 3 <= description["leaves"] <= 5
    refitted = db.one(TRAIN_TREE, {"ccp_alpha": description["ccp_alpha"]})
    assert np.array_equal(predict_rows(db, refitted), predict_rows(db, model))


def test_pruning_reduces_noise_to_one_leaf(db):
    rng = np.random.default_rng(0)
    db.load_xy("t", rng.random((500, 3)), rng.normal(size=500))
    assert describe_model(db, db.one(TRAIN_TREE, {"prune": "cv"}))["leaves"] == 1


@pytest.mark.parametrize(
    "pair",
    [(0, 1e-9), (1700000000, 1700000001), (1e308, 1.7e308), (1, 1 + 2**-52), (-1e308, 1e308)],
)
@pytest.mark.parametrize("learner", ["tree", "boosting"])
def test_close_values_are_split(db, pair, learner):
    db.load("t", {"x": np.array(pair, dtype=float), "y": [False, True]})
    model = db.one(f"SELECT ml_train_{learner}(t, 'y') FROM t")
    assert db.column("SELECT ml_classify(%s, t, NULL::bool) FROM t ORDER BY x", model) == [0, 1]


@pytest.mark.parametrize("row_count", [40, 3000])
def test_deep_tree_has_one_leaf_per_row(db, row_count):
    db.execute(f"CREATE TABLE t AS SELECT x, mod(x, 2) AS y FROM generate_series(1, {row_count}) x")
    model = db.one(TRAIN_TREE, FULL_TREE | {"max_depth": row_count + 10})
    assert describe_model(db, model)["leaves"] == row_count
    assert db.one("SELECT bool_and(ml_predict(%s, t) = y) FROM t", model)


def test_xor_is_learned_despite_zero_gain_at_the_root(db):
    db.load("t", {"a": [0, 0, 1, 1], "b": [0, 1, 0, 1], "y": [0, 1, 1, 0]})
    assert list(predict_rows(db, db.one(TRAIN_TREE, {}))) == [0, 1, 1, 0]


@pytest.mark.parametrize(("offset", "outlier"), [(0, 1e30), (1e15, 0.5), (0, 1e-30)])
def test_extreme_target_does_not_reduce_the_precision_of_others(db, offset, outlier):
    y = np.append(offset + np.repeat([0.125, 0.25, 0.75], 100), outlier)
    db.load("t", {"x": np.arange(301), "y": y})
    model = db.one(TRAIN_TREE, FULL_TREE)
    assert describe_model(db, model)["leaves"] == 4
    assert np.array_equal(predict_rows(db, model), y)


@pytest.mark.parametrize("null_group", [0, 1, 2])
def test_null_follows_the_best_branch(db, null_group):
    y = [0.5, 0.5, 0.5, 1.5, 1.5] + [null_group * 10 if null_group == 2 else null_group + 0.5] * 2
    db.load("t", {"x": [1, 2, 3, 4, 5, np.nan, np.nan], "y": np.array(y, dtype=float)})
    model = db.one(TRAIN_TREE, FULL_TREE)
    assert describe_model(db, model)["leaves"] == (3 if null_group == 2 else 2)
    assert list(predict_rows(db, model)) == y
    assert db.one("SELECT ml_predict(%s, ARRAY[1e300])", model) == 1.5


def test_unseen_values_follow_the_child_with_more_weight(db):
    db.load("t", {"x": [1, 2, 3], "kind": list("abc"), "w": [5, 1, 1], "y": [0.5, 7.5, 7.5]})
    for feature, value in ("x", None), ("kind", "new"), ("kind", None):
        model = db.one(TRAIN_TREE, {"features": [feature], "weight": "w"})
        assert db.one("SELECT ml_predict(%s, %s)", model, {feature: value}) == 0.5


def test_categorical_split_is_the_best_of_all_subsets(db):
    rng = np.random.default_rng(0)
    levels = [*"abcdefg", None]
    codes = rng.integers(len(levels), size=400)
    y = rng.normal(size=len(levels))[codes] + rng.normal(size=400)
    db.load("t", {"kind": pd.Series(levels)[codes].to_numpy(), "y": y})
    subsets = itertools.chain(*(itertools.combinations(range(8), size) for size in range(1, 5)))
    masks = [np.isin(codes, subset) for subset in subsets]
    min_error = min(y[s].var() * s.sum() + y[~s].var() * (~s).sum() for s in masks)
    errors = predict_rows(db, db.one(TRAIN_TREE, {"max_depth": 1})) - y
    assert errors @ errors == pytest.approx(min_error)


@pytest.mark.parametrize("class_count", [2, 4])
def test_hundreds_of_levels_take_one_split_per_class(db, class_count):
    codes = np.arange(1800) % 600
    labels = np.random.default_rng(0).choice(list("abcd"[:class_count]), 600)[codes]
    db.load("t", {"kind": [f"level {code}" for code in codes], "y": labels})
    model = db.one(TRAIN_TREE, FULL_TREE | {"encode": {"kind": "category"}})
    assert describe_model(db, model)["leaves"] == class_count
    assert db.one("SELECT bool_and(ml_classify(%s, t) = y) FROM t", model)


def test_misclassification_criterion_minimizes_the_error_count(db):
    x, y, _ = make_random_rows(200, class_count=3)
    db.load_xy("t", x, y.astype(str))
    masks = [x[:, j] <= value for j in range(4) for value in x[:, j]]
    max_correct = max(
        sum(np.bincount(y[s], minlength=1).max() for s in (mask, ~mask)) for mask in masks
    )
    model = db.one(TRAIN_TREE, {"criterion": "misclassification", "max_depth": 1})
    assert db.one("SELECT count(*) FROM t WHERE ml_classify(%s, t) = y", model) == max_correct


@pytest.mark.parametrize("counts", [[[20, 10], [12, 18]], [[20, 10, 5], [12, 18, 9]]])
def test_chi_square_splits_only_under_its_p_value(db, counts):
    cells = [(x, f"c{y}") for (x, y), count in np.ndenumerate(counts) for _ in range(count)]
    db.load("t", pd.DataFrame(cells, columns=["x", "y"]))
    p_value = chi2_contingency(counts, correction=False)[1]
    for factor, leaves in (1.001, 2), (0.999, 1):
        model = db.one(TRAIN_TREE, {"criterion": "chi_square", "max_p_value": p_value * factor})
        assert describe_model(db, model)["leaves"] == leaves


@pytest.mark.parametrize("class_count", [0, 3])
def test_integer_weights_match_repeated_rows(db, class_count):
    x, y, w = make_random_rows(200, class_count)
    db.load_xy("t", x, y.astype(str) if class_count else y, w=np.ceil(w))
    model = db.one(TRAIN_TREE, {"weight": "w", "max_depth": 4})
    repeated = "(SELECT t.* FROM t, generate_series(1, w::int))"
    repeated_model = db.one(f"{TRAIN_TREE[:-1]}{repeated} t", {"exclude": ["w"], "max_depth": 4})
    query = f"SELECT ml_{'proba' if class_count else 'predict'}(%s, t) FROM t"
    assert_allclose(db.array(query, model), db.array(query, repeated_model), atol=1e-12)


@pytest.mark.parametrize(("row_count", "max_error_count"), [(50000, 0), (50001, 50001 // 255)])
def test_splits_are_exact_up_to_50000_rows(db, row_count, max_error_count):
    db.execute(f"CREATE TABLE t AS SELECT x, x > 12345 AS y FROM generate_series(1, {row_count}) x")
    model = db.one(TRAIN_TREE, {"max_depth": 1})
    assert describe_model(db, model)["options"]["max_bins"] == (255 if max_error_count else 50000)
    assert (
        db.one("SELECT count(*) FROM t WHERE (ml_predict(%s, t) > 0.5) <> y", model)
        <= max_error_count
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"criterion": "gini", "max_p_value": 0.1}, "max_p_value"),
        ({"prune": "cv", "ccp_alpha": 0.1}, "ccp_alpha"),
        ({"prune_folds": 3}, "prune_folds"),
        ({"prune": "cv", "validation_fraction": 0.5}, "validation_fraction"),
        ({"max_depth": 0}, "max_depth"),
    ],
)
def test_conflicting_options_are_rejected(db, options, message):
    db.load("t", {"x": [1, 2], "y": [False, True]})
    db.fails(TRAIN_TREE, options, state="22023", message=message)


def test_target_whose_square_overflows_is_rejected(db):
    db.load("t", {"x": [1, 2], "y": [0.5, 1e200]})
    db.fails(TRAIN_TREE, {}, state="22000", message='target "y"', hint="logarithm")


def test_adult_with_defaults(db):
    db.load_real("adult", split=True)
    model = db.one("SELECT ml_train_tree(t, 'income') FROM adult_train t")
    query = "SELECT ml_auc(income = '>50K', ml_predict(%s, t)) FROM adult_test t"
    assert db.one(query, model) >= 0.89


@pytest.mark.parametrize(
    ("algorithm", "options", "published_error"),
    [
        ("tree", {}, 0.093),
        ("tree", {"prune": "cv"}, 0.093),
        ("forest", {}, 0.049),
        ("boosting", {}, 0.045),
    ],
    ids=str,
)
def test_spam_error_is_within_half_a_point_of_the_published_rate(
    db, algorithm, options, published_error
):
    db.load_real("spam", split=True)
    model = db.one(f"SELECT ml_train_{algorithm}(t, 'spam', %s) FROM spam_train t", options)
    query = "SELECT ml_accuracy(spam::text, ml_classify(%s, t)) FROM spam_test t"
    assert 1 - db.one(query, model) <= published_error + 0.005
