"""Naive Bayes, LDA and QDA, against scikit-learn and closed-form results."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.special import softmax
from scipy.stats import multivariate_normal
from sklearn.covariance import shrunk_covariance
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis, QuadraticDiscriminantAnalysis
from sklearn.naive_bayes import CategoricalNB, GaussianNB
from sklearn.preprocessing import StandardScaler

COVARIANCES = ["naive", "shared", "separate"]


def make_blobs(row_count=400, column_count=5, class_count=3):
    rng = np.random.default_rng(0)
    y = rng.choice(class_count, row_count, p=rng.dirichlet(np.full(class_count, 20)))
    mixing_matrices = (
        np.eye(column_count) + rng.normal(size=(class_count, column_count, column_count)) / 4
    )
    x = np.einsum("ij,ijk->ik", rng.normal(size=(row_count, column_count)), mixing_matrices[y])
    x += rng.normal(size=(class_count, column_count))[y]
    return x * rng.uniform(0.1, 10, column_count) + 50, y


def train_model(db, **options):
    return db.one("SELECT ml_train_bayes(t, 'y', %s) FROM t", options)


def predict_probabilities(db, model):
    return db.array("SELECT ml_proba(%s, t) FROM t", model)


def compute_qda_probabilities(x, y, shrinkage=0.0):
    scores = []
    for k in np.unique(y):
        covariance = shrunk_covariance(np.cov(x[y == k].T, bias=True), shrinkage)
        density = multivariate_normal(x[y == k].mean(axis=0), covariance)
        scores.append(density.logpdf(x) + np.log(np.mean(y == k)))
    return softmax(np.transpose(scores), axis=1)


@pytest.mark.parametrize("class_count", [2, 4])
def test_naive_bayes_matches_sklearn(db, class_count):
    x, y = make_blobs(class_count=class_count)
    w = np.random.default_rng(1).uniform(0.2, 3, len(y))
    db.load_xy("t", x, y, w=w)
    reference = GaussianNB(var_smoothing=0).fit(x, y, sample_weight=w)
    model = train_model(db, weight="w")
    assert_allclose(predict_probabilities(db, model), reference.predict_proba(x), atol=1e-8)
    joint = reference.predict_joint_log_proba(x)
    if class_count == 2:
        decisions = db.array("SELECT ml_decision(%s, t) FROM t", model)
        assert_allclose(decisions, joint[:, 1] - joint[:, 0], atol=1e-6)
    else:
        assert_allclose(db.array("SELECT ml_decision(%s, t, '2') FROM t", model), joint[:, 2])


def test_naive_bayes_combines_numeric_and_categorical_likelihoods(db):
    x, y = make_blobs()
    codes = (y[:, None] + np.random.default_rng(2).integers(0, 3, (len(y), 2))) % 4
    names = np.array(["a", "b", "c", None])
    db.load_xy("t", x, y, first=names[codes[:, 0]], second=names[codes[:, 1]])
    joint = GaussianNB(var_smoothing=0).fit(x, y).predict_joint_log_proba(x)
    joint += CategoricalNB(fit_prior=False).fit(codes, y).predict_joint_log_proba(codes)
    assert_allclose(predict_probabilities(db, train_model(db)), softmax(joint, axis=1), atol=1e-8)


@pytest.mark.parametrize("class_count", [2, 4])
@pytest.mark.parametrize("shrinkage", [0, 0.3, 1])
def test_lda_matches_sklearn(db, class_count, shrinkage):
    x, y = make_blobs(class_count=class_count)
    db.load_xy("t", x, y)
    for standardize in (True, False):
        scaled = StandardScaler(with_std=standardize).fit_transform(x)
        reference = LinearDiscriminantAnalysis(solver="lsqr", shrinkage=shrinkage).fit(scaled, y)
        model = train_model(db, covariance="shared", shrinkage=shrinkage, standardize=standardize)
        assert_allclose(
            predict_probabilities(db, model), reference.predict_proba(scaled), atol=1e-10
        )


@pytest.mark.parametrize("shrinkage", [0, 0.3])
def test_qda_matches_normal_density_ratio(db, shrinkage):
    x, y = make_blobs()
    db.load_xy("t", x, y)
    actual = predict_probabilities(db, train_model(db, covariance="separate", shrinkage=shrinkage))
    scaled = StandardScaler().fit_transform(x)
    assert_allclose(actual, compute_qda_probabilities(scaled, y, shrinkage), atol=1e-10)
    if shrinkage == 0:
        # Older releases of scikit-learn divide by n - 1.
        reference = QuadraticDiscriminantAnalysis().fit(x, y)
        assert_allclose(actual, reference.predict_proba(x), atol=0.01)


@pytest.mark.parametrize("covariance", ["shared", "separate"])
def test_collinear_and_constant_columns_do_not_change_probabilities(db, covariance):
    x, y = make_blobs()
    db.load_xy("t", x, y, total=x[:, 0] / 3 + x[:, 1], constant=np.full(len(y), 0.1))
    model = train_model(db, covariance=covariance)
    assert not db.notices
    reduced_model = train_model(db, covariance=covariance, exclude=["total", "constant"])
    assert_allclose(
        predict_probabilities(db, model), predict_probabilities(db, reduced_model), atol=1e-9
    )


def test_lda_matches_sklearn_on_one_hot_and_imputed_columns(db):
    x, y = make_blobs()
    x[::9, 0] = np.nan
    level = np.array(list("abcd"))[(y + np.random.default_rng(3).integers(0, 3, len(y))) % 4]
    db.load_xy("t", x, y, level=level)
    dummies = pd.get_dummies(level, drop_first=True).to_numpy(float)
    design = np.hstack([np.where(np.isnan(x), np.nanmean(x, axis=0), x), dummies])
    reference = LinearDiscriminantAnalysis(solver="lsqr").fit(design, y)
    assert_allclose(
        predict_probabilities(db, train_model(db, covariance="shared")),
        reference.predict_proba(design),
        atol=1e-9,
    )


def test_qda_pools_covariance_of_categorical_columns_only(db):
    x, y = make_blobs()
    codes = (y + np.random.default_rng(3).integers(0, 3, len(y))) % 4  # each class lacks a level
    x[:, 0] += 5 * codes
    db.load_xy("t", x, y, level=np.array(list("abcd"))[codes])
    levels = np.eye(4)[codes, 1:]
    slopes = np.linalg.lstsq(np.hstack([levels, np.eye(3)[y]]), x, rcond=None)[0][:3]
    lda = LinearDiscriminantAnalysis(solver="lsqr").fit(levels, y)
    joint = lda.predict_proba(levels) * compute_qda_probabilities(x - levels @ slopes, y)
    joint /= lda.priors_
    actual = predict_probabilities(db, train_model(db, covariance="separate"))
    assert_allclose(actual, joint / joint.sum(axis=1, keepdims=True), atol=1e-9)


@pytest.mark.parametrize("covariance", COVARIANCES)
def test_rare_indicator_has_little_effect_on_other_rows(db, covariance):
    x, y = make_blobs(column_count=2, class_count=2)
    flag = np.full(len(y), False, dtype=object)
    flag[np.flatnonzero(y)[:2]] = True
    flag[-5:] = None
    db.load_xy("t", x, y, flag=flag)
    actual = predict_probabilities(db, train_model(db, covariance=covariance))
    without_flag = predict_probabilities(db, train_model(db, covariance=covariance, exclude="flag"))
    assert_allclose(actual[~flag.astype(bool)], without_flag[~flag.astype(bool)], atol=0.05)


def test_qda_outperforms_majority_class_with_rare_categories(db):
    db.load_real("adult", split=True)
    query = "SELECT ml_train_bayes(a, 'income', %s) FROM adult_train a"
    model = db.one(query, {"covariance": "separate"})
    actual, majority_accuracy = db.row(
        "SELECT ml_accuracy(income, ml_classify(%s, a)), ml_accuracy(income, '<=50K'::text)"
        " FROM adult_test a",
        model,
    )
    assert actual > majority_accuracy + 0.03


@pytest.mark.parametrize("covariance", COVARIANCES)
def test_probabilities_are_invariant_to_offset_and_scale(db, covariance):
    x, y = make_blobs()
    x = np.round(x * 64) / 64
    db.load_xy("t", x, y)
    expected = predict_probabilities(db, train_model(db, covariance=covariance))
    db.execute("UPDATE t SET x1 = x1 + 1.7e9, x2 = x2 * 1e200, x3 = x3 * 1e-200")
    actual = predict_probabilities(db, train_model(db, covariance=covariance))
    assert_allclose(np.sort(actual, axis=0), np.sort(expected, axis=0), atol=1e-6)


@pytest.mark.parametrize("covariance", COVARIANCES)
def test_perfectly_separating_column_is_supported(db, covariance):
    db.load("t", {"flag": [0.0, 0, 0, 1, 1, 1], "noise": [1.0, 2, 4, 2, 3, 1], "y": list("aaabbb")})
    model = train_model(db, covariance=covariance)
    assert db.column("SELECT ml_classify(%s, t) FROM t", model) == list("aaabbb")
    extreme_probabilities = db.one("SELECT ml_proba(%s, ARRAY[1e308, -1e308])", model)
    assert sum(extreme_probabilities) == pytest.approx(1)


def test_singular_class_covariance_is_regularized_with_notice(db):
    x, y = make_blobs(class_count=2)
    y[0] = 7
    db.load_xy("t", x, y)
    model = train_model(db, covariance="separate")
    assert any("class 7 is singular" in notice.message for notice in db.notices)
    actual = predict_probabilities(db, model)[1:, :2]
    expected = compute_qda_probabilities(x[1:], y[1:])
    assert_allclose(actual / actual.sum(axis=1, keepdims=True), expected, atol=1e-9)


@pytest.mark.parametrize("covariance", ["shared", "separate"])
def test_shrinkage_is_automatic_with_more_columns_than_rows(db, covariance):
    rng = np.random.default_rng(4)
    y = np.arange(240) % 2
    x = rng.normal(size=(240, 80)) + 0.6 * y[:, None]
    db.load_xy("t", x[:40], y[:40])
    db.load_xy("later", x[40:], y[40:])
    model = train_model(db, covariance=covariance)
    assert db.one("SELECT ml_describe(%s)", model)["options"]["shrinkage"] > 0.5
    assert db.one("SELECT ml_accuracy(y, ml_classify(%s, l)) FROM later l", model) > 0.9


@pytest.mark.parametrize("covariance", COVARIANCES)
def test_class_without_rows_has_zero_probability(db, covariance):
    x, y = make_blobs()
    db.load_xy("t", x, y + 1)
    actual = predict_probabilities(db, train_model(db, covariance=covariance, classes=[0, 1, 2, 3]))
    assert actual[:, 0].max() < 1e-14
    assert_allclose(
        actual[:, 1:], predict_probabilities(db, train_model(db, covariance=covariance)), atol=1e-12
    )


@pytest.mark.parametrize("covariance", COVARIANCES)
def test_contributions_are_shapley_values(db, covariance):
    x, y = make_blobs(column_count=1, class_count=2)
    level = np.array(list("abc"))[(y + np.random.default_rng(5).integers(0, 5, len(y))) % 3]
    db.load_xy("t", x, y, level=level)
    model = train_model(db, covariance=covariance)

    def compute_decision(number, name):
        return db.one("SELECT ml_decision(%s, %s)", model, {"x1": number, "level": name})

    neither, both = compute_decision(None, "unseen"), compute_decision(55, "b")
    number = (compute_decision(55, "unseen") - neither + both - compute_decision(None, "b")) / 2
    rows = db.rows(
        "SELECT feature, contribution FROM ml_explain(%s, %s)", model, {"x1": 55, "level": "b"}
    )
    expected = {"(baseline)": neither, "x1": number, "level": both - neither - number}
    assert dict(rows) == pytest.approx(expected)


@pytest.mark.parametrize("covariance", ["naive", "shared"])
def test_importance_matches_class_mean_differences(db, covariance):
    y = np.arange(20000) % 2
    x = np.random.default_rng(6).normal(size=(len(y), 2)) + np.outer(y, [1, 3])
    db.load_xy("t", x, y)
    importance = dict(
        db.rows("SELECT * FROM ml_importance(%s)", train_model(db, covariance=covariance))
    )
    # Importance is the mean difference d in naive Bayes, and SD(d x) = d sqrt(1 + d^2 / 4) in LDA.
    mean_differences = np.array([1, 3])
    effect_sizes = (
        mean_differences
        if covariance == "naive"
        else mean_differences * np.sqrt(1 + mean_differences**2 / 4)
    )
    assert importance["x2"] == pytest.approx(effect_sizes[1] / effect_sizes.sum(), abs=0.02)


@pytest.mark.parametrize("class_count", [2, 3])
@pytest.mark.parametrize("covariance", ["naive", "shared"])
def test_exported_sql_matches_probabilities(db, covariance, class_count):
    x, y = make_blobs(class_count=class_count)
    x[::7, 0] = np.nan
    db.load_xy("t", x, y, level=np.array(["O'Hare", "b", None])[(y + (x[:, 1] > 50)) % 3])
    model = train_model(db, covariance=covariance)
    db.execute("UPDATE t SET level = 'unseen' WHERE x3 > 51")
    expression = db.one("SELECT ml_export(%s, 'sql', %s)", model, {"class": 1})
    assert_allclose(db.array(f"SELECT {expression} FROM t"), predict_probabilities(db, model)[:, 1])


def test_summary_lists_priors_and_class_statistics(db):
    db.load("t", {"size": [1.0, 3, 10, 14], "hue": list("rrrg"), "y": ["no", "no", "yes", "yes"]})
    lines = db.one("SELECT ml_summary(%s)", train_model(db)).splitlines()
    assert [line.split() for line in lines[-4:]] == [
        ["(prior)", "0.5000", "0.5000"],
        ["size", "2", "(1)", "12", "(2)"],
        ["hue=g", "0.2500", "0.5000"],
        ["hue=r", "0.7500", "0.5000"],
    ]


@pytest.mark.parametrize("covariance", COVARIANCES)
def test_accuracy_on_penguins(db, covariance):
    db.load_real("penguins", split=True)
    query = "SELECT ml_train_bayes(p, 'species', %s) FROM penguins_train p"
    model = db.one(query, {"covariance": covariance})
    assert (
        db.one("SELECT ml_accuracy(species, ml_classify(%s, p)) FROM penguins_test p", model) > 0.95
    )
