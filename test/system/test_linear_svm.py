"""The SVM with a linear kernel, against LIBSVM, LIBLINEAR and the KKT conditions."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import lsq_linear
from sklearn.svm import SVC, SVR, LinearSVC, LinearSVR

from support.linear import (
    compute_decisions,
    describe_model,
    get_estimates,
    make_problem,
    train_model,
    train_rows,
)


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("c", [0.05, 10])
def test_hinge_matches_libsvm(db, weighted, c):
    problem = make_problem(weighted=weighted)
    y = problem.sample_labels()
    problem.load(db, y)
    model = train_model(db, "svm", c=c)
    reference = SVC(kernel="linear", C=c, tol=1e-9).fit(problem.scaled, y, problem.w)
    # LIBSVM keeps its kernel in single precision.
    assert_allclose(
        compute_decisions(db, model), reference.decision_function(problem.scaled), atol=5e-4
    )
    description = describe_model(db, model)
    assert description["margin"] == pytest.approx(1 / np.linalg.norm(reference.coef_), rel=1e-4)
    assert (description["support_vectors"], description["separable"]) == (
        len(reference.support_),
        False,
    )


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("class_count", [2, 4])
def test_squared_hinge_matches_liblinear(db, weighted, class_count):
    problem = make_problem(weighted=weighted)
    y = problem.sample_labels(class_count)
    problem.load(db, y)
    model = train_model(db, "svm", loss="squared_hinge", c=0.1, task="classification")
    # A large constant column makes LIBLINEAR's penalty on the intercept negligible.
    reference = LinearSVC(C=0.1, dual=False, tol=1e-12, intercept_scaling=1000)
    reference.fit(problem.scaled, y, problem.w)
    assert_allclose(
        get_estimates(db, model).reshape(-1, 6)[:, 1:] * problem.sd, reference.coef_, atol=1e-5
    )
    probabilities = db.array("SELECT ml_proba(%s, x) FROM t", model)
    assert list(probabilities.argmax(axis=1)) == list(reference.predict(problem.scaled))
    assert probabilities.max(axis=1).mean() == pytest.approx(
        reference.score(problem.scaled, y), abs=0.06
    )


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("loss", ["hinge", "squared_hinge"])
def test_regression_matches_libsvm_and_liblinear(db, weighted, loss):
    problem = make_problem(weighted=weighted)
    y = 3 * problem.signal + problem.rng.normal(size=300)
    problem.load(db, y)
    model = train_model(db, "svm", loss=loss, c=0.1, epsilon=0.5)
    reference = (
        SVR(kernel="linear", C=0.1, epsilon=0.5, tol=1e-9)
        if loss == "hinge"
        else LinearSVR(
            C=0.1,
            epsilon=0.5,
            loss="squared_epsilon_insensitive",
            dual=False,
            tol=1e-12,
            intercept_scaling=1000,
        )
    ).fit(problem.scaled, y, problem.w)
    assert_allclose(compute_decisions(db, model), reference.predict(problem.scaled), atol=1e-4)


@pytest.mark.parametrize(
    ("row_count", "column_count", "tolerance"), [(25_000, 5, 1e-6), (40, 400, 1e-5)]
)
def test_large_and_wide_tables_meet_the_optimality_conditions(
    db, row_count, column_count, tolerance
):
    problem = make_problem(row_count, column_count)
    y = problem.sample_labels()
    problem.load(db, y)
    model = train_model(db, "svm")
    sign = 2.0 * y - 1
    margins = sign * compute_decisions(db, model)
    signed_rows = np.column_stack([np.ones(row_count), problem.scaled]) * sign[:, None]
    expected = np.append(0, get_estimates(db, model)[1:] * problem.sd) - signed_rows[
        margins < 1 - tolerance
    ].sum(axis=0)
    multipliers = lsq_linear(
        signed_rows[np.abs(margins - 1) <= tolerance].T, expected, (0, 1), method="bvls"
    )
    assert np.abs(multipliers.fun).max() < tolerance


@pytest.mark.parametrize("standardize", [True, False])
@pytest.mark.parametrize("regression", [True, False])
def test_wide_rows_with_categories_match_libsvm(db, standardize, regression):
    rng = np.random.default_rng(0)
    x, level = rng.normal(size=(60, 220)) * rng.uniform(0.5, 2, 220), np.arange(60) % 3
    y = x[:, 0] + level + 3 if regression else x[:, 0] + level > 1.5
    db.load("t", {"y": y, "x": x, "level": level.astype(str)})
    model = train_rows(db, "svm", "t", c=0.005, standardize=standardize)
    design = np.column_stack([x / (x.std(axis=0) if standardize else 1), np.eye(3)[level]])
    reference = (SVR if regression else SVC)(kernel="linear", C=0.005, tol=1e-9).fit(design, y)
    scores = db.array("SELECT ml_decision(%s, t) FROM t", model)
    assert_allclose(scores, design @ reference.coef_[0] + reference.intercept_, atol=1e-5)


def test_multiclass_accuracy_on_letter(db):
    db.load_real("letter", split=True)
    model = train_rows(db, "svm", "letter_train", "letter", loss="squared_hinge")
    assert db.one("SELECT ml_accuracy(letter, ml_classify(%s, t)) FROM letter_test t", model) > 0.69


def test_separable_flag_depends_on_data_not_on_c(db):
    x = np.array([0, 1, 2, 3, 4, 5, 6, 6.01])
    db.load("t", {"x": x, "y": x > 6})
    soft_margin_model = train_rows(db, "svm", "t", c=0.1)
    assert (
        db.one(
            "SELECT count(*) FROM t WHERE ml_classify(%s, t, NULL::bool) <> y", soft_margin_model
        )
        == 1
    )
    assert describe_model(db, soft_margin_model)["separable"] is True
    hard_margin_description = describe_model(
        db, train_rows(db, "svm", "t", c=1e9, standardize=False)
    )
    assert (hard_margin_description["margin"], hard_margin_description["support_vectors"]) == (
        pytest.approx(0.005),
        2,
    )


def test_mixture_error_matches_published_value(db):
    db.load_real("mixture")
    db.load_real("mixture_grid")
    model = train_rows(db, "svm", "mixture", exclude=["id"], c=10000, standardize=False)
    assert db.one(
        "SELECT 1 - ml_accuracy(y, ml_classify(%s, m)) FROM mixture m", model
    ) == pytest.approx(0.270)
    error = db.one(
        """SELECT sum(marginal * CASE WHEN ml_decision(%s, g) > 0 THEN 1 - prob ELSE prob END)
           FROM mixture_grid g""",
        model,
    )
    assert error == pytest.approx(0.288, abs=5e-4)
