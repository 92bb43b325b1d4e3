"""Multinomial logistic regression on many classes that are separable, or nearly so."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import softmax

from support.linear import describe_model, get_coefficients, train_rows

SEPARATION_RIDGE = 1e-4  # on the total loss and the standardized coefficients


def make_intervals(class_count, row_count, widths):
    """Class k is uniform on [k, k + widths[k])."""
    y = np.arange(row_count) % class_count
    offsets = np.random.default_rng(0).random(row_count) * np.broadcast_to(widths, class_count)[y]
    return (y + offsets)[:, None], y


def make_clusters(class_count, row_count, feature_count):
    generator = np.random.default_rng(0)
    y = np.arange(row_count) % class_count
    centers = generator.normal(scale=3, size=(class_count, feature_count))
    return centers[y] + generator.random((row_count, feature_count)), y


def get_coefficient_matrix(db, model, column):
    """A column of ml_coefficients(), as (terms, classes after the reference)."""
    table = get_coefficients(db, model).reset_index()
    table["class"] = table["class"].astype(int)
    matrix = table.pivot(index="term", columns="class", values=column)
    return matrix.loc[table.term.unique(), 1:].to_numpy()


def compute_probabilities(design, estimates):
    return softmax(np.column_stack([np.zeros(len(design)), design @ estimates]), axis=1)


@pytest.mark.parametrize(
    ("x", "y"),
    [make_intervals(100, 10_000, 0.9), make_clusters(100, 3000, 6)],
    ids=["intervals", "clusters"],
)
def test_complete_separation_converges_within_max_iter(db, x, y):
    """max_iter bounds the search for separation as well as the fit with SEPARATION_RIDGE."""
    db.load_xy("t", x, y)
    model = train_rows(db, "logistic", "t", alpha=0, max_iter=55)
    description = describe_model(db, model)
    assert description["converged"] and description["separation"]
    assert np.isnan(get_coefficient_matrix(db, model, "std_error")).all()

    # At the minimum, the gradient of the loss cancels that of the ridge.
    estimates = get_coefficient_matrix(db, model, "estimate")
    probabilities = compute_probabilities(np.column_stack([np.ones(len(x)), x]), estimates)
    residuals = (np.eye(100)[y] - probabilities)[:, 1:]
    standardized = (x - x.mean(axis=0)) / x.std(axis=0)
    ridge_gradient = SEPARATION_RIDGE * estimates[1:] * x.std(axis=0)[:, None]
    assert_allclose(standardized.T @ residuals, ridge_gradient, atol=1e-7)
    assert_allclose(residuals.sum(axis=0), 0, atol=1e-7)


def test_separation_of_all_but_two_classes_converges(db):
    widths = np.where(np.arange(60) == 7, 1.5, 0.9)
    db.load_xy("t", *make_intervals(60, 3000, widths))
    description = describe_model(db, train_rows(db, "logistic", "t", max_iter=150))
    assert description["converged"] and description["separation"]


def test_standard_errors_when_each_row_has_few_likely_classes(db):
    """Most class pairs have no weight in a row, and the errors are still the inverse Hessian's."""
    class_count, row_count = 40, 4000
    x, y = make_intervals(class_count, row_count, 1.5)
    generator = np.random.default_rng(1)
    flag, weights = generator.random(row_count) < 0.5, generator.integers(1, 4, row_count)
    db.load_xy("t", x, y, kind=np.where(flag, "b", "a"), w=weights)
    model = train_rows(db, "logistic", "t", weight="w")
    assert not describe_model(db, model)["separation"]

    estimates = get_coefficient_matrix(db, model, "estimate")
    terms = get_coefficients(db, model).index.unique()
    columns = {"(intercept)": 1, "x1": x[:, 0], "kind=a": ~flag, "kind=b": flag}
    design = np.column_stack([np.broadcast_to(columns[term], row_count) for term in terms])
    p = compute_probabilities(design, estimates)[:, 1:]
    covariances = p[:, :, None] * (np.eye(class_count - 1) - p[:, None, :])
    hessian = np.einsum("r,ri,rj,rkl->ikjl", weights, design, design, covariances, optimize=True)
    expected = np.sqrt(np.diag(np.linalg.inv(hessian.reshape(estimates.size, -1))))
    assert_allclose(get_coefficient_matrix(db, model, "std_error").ravel(), expected, rtol=1e-5)
