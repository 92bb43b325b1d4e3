"""Large categories and keys: the target stage and the one_hot stage."""

import copy
import json

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.linear_model import Ridge
from sklearn.metrics import roc_auc_score

FEW_ROUNDS = {"n_estimators": 30, "learning_rate": 0.2}
FORCED = {"encode": {"c": "target"}}


def make_labels(codes):
    return [f"v{code}" for code in codes]


def make_effect_rows(row_count, level_count, seed=0):
    """y is the level's standard normal effect plus standard normal noise."""
    rng = np.random.default_rng(seed)
    codes = rng.integers(level_count, size=row_count)
    effect = rng.normal(size=level_count)[codes]
    y = effect + rng.normal(size=row_count)
    return pd.DataFrame({"c": make_labels(codes), "effect": effect, "y": y})


def fit_model(db, algorithm, options, source="t", group_by=None, order_by=None):
    db.execute(
        "SELECT ml_fit('m', %s, 'y', %s, %s, 0, %s, %s)",
        *(source, algorithm, options, group_by, order_by),
    )


def predict_rows(db, function="ml_predict", source="t"):
    return db.array(f"SELECT {function}('m', t) FROM {source} t")


def get_coefficients(db):
    return dict(db.rows("SELECT term, estimate FROM ml_coefficients('m')"))


def get_importance(db):
    return dict(db.rows("SELECT * FROM ml_importance('m')"))


def get_encodings(db):
    rows = db.rows("SELECT column_name, encoding, detail FROM ml_features('m')")
    return {column: (encoding, detail) for column, encoding, detail in rows}


@pytest.mark.parametrize("is_weighted", [False, True])
def test_statistics_are_empirical_bayes_means_and_log_counts(db, is_weighted):
    frame = make_effect_rows(600, 40)
    frame["y"] = (frame.y > 0).astype(float)
    frame["w"] = 1 + is_weighted * (np.arange(600) % 3) * 10.0
    frame.loc[frame.c == "v0", "c"] = None
    db.load("t", frame)
    fit_model(db, "linear", FORCED | {"features": ["c"], "weight": "w", "task": "regression"})

    keys, w = frame.c.fillna("null"), frame.w / frame.w.mean()
    weight, row_count = w.groupby(keys).transform("sum"), w.groupby(keys).transform("size")
    mean, prior = (w * frame.y).groupby(keys).transform("sum") / weight, (w * frame.y).mean()
    within = (w * (frame.y - mean) ** 2).sum() / (600 - 40)
    between = ((w * (mean - prior) ** 2).sum() - 40 * within) / 600
    prior_weight = max(1, within / between)
    smoothed = (weight * mean + prior_weight * prior) / (weight + prior_weight)
    log_count = np.round(2 * np.log2(1 + row_count)) / 2

    slopes = get_coefficients(db)
    mean_slope, count_slope = slopes["target_mean(c)"], slopes["log_count(c)"]
    unseen = db.one("""SELECT ml_predict('m', '{"c": "new"}'::jsonb)""")
    assert unseen == pytest.approx(slopes["(intercept)"] + mean_slope * prior)
    expected = unseen + mean_slope * (smoothed - prior) + count_slope * log_count
    assert_allclose(predict_rows(db), expected, atol=1e-6)


@pytest.mark.parametrize("algorithm", ["boosting", "forest", "tree", "knn", "svm"])
def test_level_effects_are_learned(db, algorithm):
    """With 8 rows a level, the posterior mean's error is 1 / sqrt(9). A constant's is 1."""
    frame = db.load("t", make_effect_rows(800, 100))
    options = {
        "tree": {"max_depth": 3},
        "forest": {"n_estimators": 10, "min_samples_leaf": 20},
        "knn": FORCED,
        "svm": FORCED,
    }
    fit_model(db, algorithm, {"features": ["c"]} | options.get(algorithm, {}))
    assert get_encodings(db)["c"][0] == "target"
    assert np.std(predict_rows(db) - frame.effect) < 0.7


def test_noise_key_scores_chance_and_has_little_importance(db):
    rng = np.random.default_rng(0)
    x = rng.normal(size=8000)
    keys = make_labels(rng.integers(4000, size=8000))
    y, noise = x + rng.normal(size=8000) > 0, rng.random(8000) < 0.5
    db.load("t", {"customer_id": keys, "x": x, "y": y, "noise": noise})
    for encode in {}, {"encode": {"customer_id": "target"}}:
        options = FEW_ROUNDS | encode | {"features": ["customer_id", "x"]}
        auc = db.one(
            "SELECT avg((metrics->>'auc')::float8) "
            "FROM ml_cross_validate('t', 'noise', 'boosting', %s, 2)",
            options,
        )
        assert auc == pytest.approx(0.5, abs=0.025)  # 4 standard errors
        fit_model(db, "boosting", options)
        assert get_importance(db)["customer_id"] < 0.1


@pytest.mark.parametrize("unit", ["replica", "group"])
def test_rows_of_one_unit_do_not_see_each_other(db, unit):
    """A unit's 3 rows share a noise target. With a leak, the mean's slope would exceed 1."""
    rng = np.random.default_rng(0)
    units = pd.DataFrame({"c": make_labels(rng.integers(300, size=900)), "g": np.arange(900)})
    units["x"], units["y"] = rng.normal(size=(2, 900))
    frame = pd.concat([units] * 3, ignore_index=True)
    if unit == "group":
        frame["x"] = rng.normal(size=len(frame))
    db.load("t", frame)
    group_by = "g" if unit == "group" else None
    fit_model(db, "linear", FORCED | {"features": ["c", "x"]}, group_by=group_by)
    assert abs(get_coefficients(db)["target_mean(c)"]) < 0.3


@pytest.mark.parametrize("group_by", [None, "g"])
def test_rows_see_only_earlier_times(db, group_by):
    """A level's effect changes sign between its two times, so only past rows give a slope < 0."""
    rng = np.random.default_rng(0)
    codes, is_late = np.arange(2000) % 100, np.arange(2000) >= 1500
    y = rng.normal(size=100)[codes] * np.where(is_late, -1, 1) + rng.normal(size=2000) / 10
    db.load("t", {"c": make_labels(codes), "at": is_late * 1, "g": rng.permutation(2000), "y": y})
    fit_model(db, "linear", FORCED | {"features": ["c"]}, group_by=group_by, order_by="at")
    assert get_coefficients(db)["target_mean(c)"] < -0.9


def test_pair_captures_an_interaction_without_marginal_effects(db):
    rng = np.random.default_rng(0)
    a, b = rng.integers(70, size=3000), rng.integers(4, size=3000)
    effects = rng.permuted(np.tile([-1, -1, 1, 1], (70, 1)), axis=1)
    y = effects[a, b] + rng.normal(size=3000)
    db.load("t", {"a": make_labels(a), "b": make_labels(b), "x": rng.random(3000), "y": y})
    fit_model(db, "tree", {"max_depth": 1})
    assert np.std(predict_rows(db) - effects[a, b]) < 0.3
    assert get_importance(db) == pytest.approx({"a": 0.5, "b": 0.5, "x": 0})
    terms = db.rows("SELECT e.* FROM (SELECT * FROM t LIMIT 1) t, ml_explain_terms('m', t) e")
    parts = {feature: value for _, feature, term, value in terms if term == "target_mean(a, b)"}
    assert parts["a"] == parts["b"] != 0
    assert sum(row[3] for row in terms) == pytest.approx(predict_rows(db)[0])


@pytest.mark.parametrize(("class_count", "statistic"), [(5, "target mean"), (20, "most frequent")])
def test_level_determines_one_of_many_classes(db, class_count, statistic):
    codes = np.arange(800) % 80
    x = np.random.default_rng(0).random(800)
    frame = db.load("t", {"c": make_labels(codes), "x": x, "y": make_labels(codes % class_count)})
    fit_model(db, "tree", {})
    assert statistic in get_encodings(db)["c"][1]
    assert db.column("SELECT ml_classify('m', t) FROM t") == list(frame.y)


@pytest.mark.parametrize("loss", ["squared", "absolute"])
def test_outlier_does_not_hide_the_level_effects(db, loss):
    frame = make_effect_rows(1000, 100)
    frame.loc[0, "y"] = 1e12
    db.load("t", frame)
    fit_model(db, "boosting", FEW_ROUNDS | {"features": ["c"], "loss": loss})
    assert "target mean" in get_encodings(db)["c"][1]
    if loss == "absolute":
        assert np.median(np.abs(predict_rows(db) - frame.effect)) < 0.45  # a constant has 0.67


def test_result_is_independent_of_row_order_with_weights(db):
    frame = make_effect_rows(1500, 150)
    frame["d"] = make_labels(np.arange(1500) % 3)
    frame["y"] = frame.y * np.where(frame.d == "v0", -1, 1) > 1
    frame["w"] = np.random.default_rng(1).uniform(0.1, 3, 1500)
    db.load("t", frame)
    db.load("reversed", frame[::-1])
    options = FEW_ROUNDS | {"features": ["c", "d"], "weight": "w", "class_weight": "balanced"}
    fit_model(db, "boosting", options)
    expected = predict_rows(db)
    assert roc_auc_score(frame.y, expected) > 0.75
    fit_model(db, "boosting", options, "reversed")
    assert_array_equal(predict_rows(db), expected)


@pytest.mark.parametrize("algorithm", ["boosting", "linear", "knn"])
def test_tiny_groups_are_fitted(db, algorithm):
    """Group g has g rows with the target g, and its category is NULL in every third group."""
    db.execute(
        "CREATE TABLE t AS SELECT g, CASE WHEN g % 3 > 0 THEN 'v' || i % 2 END AS c, "
        "i::float8 AS x, g::float8 AS y FROM generate_series(1, 7) g, generate_series(1, g) i"
    )
    rows = db.array(
        f"""SELECT ml_predict(ml_train_{algorithm}(t, 'y', %s), '{{"c": "v1", "x": 1}}'::jsonb)
            FROM t GROUP BY g ORDER BY g""",
        FORCED | {"features": ["c", "x"], "task": "regression"},
    )
    assert_allclose(rows, np.arange(1, 8))


@pytest.mark.parametrize(
    ("algorithm", "level_count", "options", "expected"),
    [
        ("tree", 32, {}, "category"),
        ("tree", 40, {}, "category"),  # 25 rows a level
        ("tree", 60, {}, "target"),
        ("tree", 100, {"encode": {"c": "category"}}, "category"),
        ("tree", 5, FORCED, "target"),
        ("tree", 20, {"max_categories": 10}, "target"),
        ("linear", 100, {}, "category"),
        ("linear", 100, {"max_categories": 10}, "category"),
    ],
)
def test_choice_of_encoding(db, algorithm, level_count, options, expected):
    db.load("t", make_effect_rows(1000, level_count))
    fit_model(db, algorithm, options | {"features": ["c"]})
    assert get_encodings(db)["c"][0] == expected


def test_one_hot_pools_rare_and_unseen_values(db):
    frame = make_effect_rows(300, 150)
    frame.loc[:9, "c"] = None
    db.load("t", frame)
    fit_model(db, "linear", {"features": ["c"], "max_categories": 10, "alpha": 0.01})
    is_rare = frame.groupby("c").c.transform("size") == 1
    terms = pd.get_dummies(frame.c.mask(is_rare, "other").fillna("null"), dtype=float)
    expected = Ridge(alpha=0.01 * 300).fit(terms, frame.y).predict(terms)
    assert_allclose(predict_rows(db), expected, atol=1e-3)
    unseen = db.one("""SELECT ml_predict('m', '{"c": "new"}'::jsonb)""")
    assert_allclose(predict_rows(db)[is_rare], unseen)


def test_pca_reads_a_category_beyond_max_categories(db):
    db.load("t", make_effect_rows(300, 150)[["c", "y"]])
    components = db.one(
        """SELECT ml_transform(ml_train_pca(t, %s), '{"c": "v1", "y": 0}'::jsonb) FROM t""",
        {"n_components": 2, "max_categories": 10},
    )
    assert np.isfinite(components).all()


def get_values(document, name):
    return next(field for field in document["fields"] if field["name"] == name)["values"]


@pytest.mark.parametrize(
    ("algorithm", "kind", "corruptions"),
    [
        (
            "tree",
            "target",
            [
                ("tables", 0, 2),  # the input is a number
                ("tables", 0, -1),
                ("tables", 1, 99),
                ("tables", 2, 2),  # a most frequent class in a regression
                ("tables", 4, 1),  # fewer cells than codes
                ("range", 0, -1e308),
                ("values", 0, 2),
                ("starts", 0, -1),
                ("starts", -1, 1000000),
                ("second_codes", 0, -1),
                ("second_codes", 1, 0),
            ],
        ),
        ("linear", "one_hot", [("inputs", 0, 2), ("inputs", 0, 1), ("inputs", 0, 99)]),
    ],
)
def test_corrupt_stage_fields_are_rejected(db, algorithm, kind, corruptions):
    a, b = np.arange(400) % 20, np.arange(400) // 100
    db.load("t", {"a": make_labels(a), "b": make_labels(b), "x": np.arange(400), "y": a * b / 7})
    fit_model(db, algorithm, {"max_categories": 10})
    original = json.loads(db.one("SELECT ml_export('m', 'json')"))
    db.execute("SELECT ml_import('json', %s)", json.dumps(original))
    for name, index, value in corruptions:
        document = copy.deepcopy(original)
        (stage,) = (s for s in get_values(document, "stages") if get_values(s, "kind") == [kind])
        get_values(stage, name)[index] = value
        db.fails("SELECT ml_import('json', %s)", json.dumps(document), state="XX001")
