"""The kernel SVM against LIBSVM (through scikit-learn) and published results."""

import numpy as np
import pytest
from sklearn.calibration import CalibratedClassifierCV
from sklearn.datasets import make_classification
from sklearn.metrics import log_loss
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC, SVR, NuSVC, NuSVR

TRAIN = "SELECT ml_train_svm(t, 'y', %s) FROM t"
RBF = {"kernel": "rbf"}
KERNELS = [
    RBF,
    {"kernel": "rbf", "gamma": 0.7, "standardize": False},
    {"kernel": "rbf", "standardize": False},
    {"kernel": "poly", "degree": 2, "coef0": 1},
    {"kernel": "poly", "gamma": "auto"},
    {"kernel": "sigmoid", "gamma": 0.01, "coef0": -0.5},
]


def make_classification_data(row_count, n_classes=2, feature_count=6, seed=0):
    x, y = make_classification(
        row_count,
        feature_count,
        n_informative=4,
        n_classes=n_classes,
        flip_y=0.1,
        random_state=seed,
    )
    return x * np.linspace(0.5, 2, feature_count) + 1, y


def make_regression_data(row_count):
    x, _ = make_classification_data(row_count)
    return x, 50 + 3 * np.sin(x[:, 0]) + x[:, 1] + np.random.default_rng(0).normal(size=row_count)


def train_model(db, options):
    return db.one(TRAIN, {"exclude": ["i"], "tol": 1e-7} | options)


def compute_scores(db, model, call="ml_decision(%s, t)"):
    return db.array(f"SELECT {call} FROM t ORDER BY i", model)


def fit_reference(reference, x, y, options, weights=None):
    """The fitted estimator, and the features on which it was fitted."""
    if options.get("standardize", True):
        x = StandardScaler().fit(x, sample_weight=weights).transform(x)
    fitmodel_only_options = {"standardize", "weight", "task", "tol"}
    settings = {
        "C" if k == "c" else k: v for k, v in options.items() if k not in fitmodel_only_options
    }
    return reference(tol=1e-7, **settings).fit(x, y, sample_weight=weights), x


@pytest.mark.parametrize("formulation", [{"c": 3}, {"nu": 0.6}], ids=str)
@pytest.mark.parametrize("kernel", KERNELS, ids=str)
def test_binary_classification_matches_libsvm(db, kernel, formulation):
    x, y = make_classification_data(1200)
    db.load_xy("t", x, y, i=range(len(y)))
    model = train_model(db, kernel | formulation)
    reference, z = fit_reference(NuSVC if "nu" in formulation else SVC, x, y, kernel | formulation)
    assert compute_scores(db, model) == pytest.approx(reference.decision_function(z), abs=2e-3)
    description = db.one("SELECT ml_describe(%s)", model)
    assert description["converged"]
    assert description["support_vectors"] == pytest.approx(len(reference.support_), abs=2)


@pytest.mark.parametrize("formulation", [{"c": 2, "epsilon": 0.3}, {"c": 2, "nu": 0.4}], ids=str)
@pytest.mark.parametrize("kernel", KERNELS[::3], ids=str)
def test_regression_matches_libsvm(db, kernel, formulation):
    x, y = make_regression_data(700)
    db.load_xy("t", x, y, i=range(len(y)))
    reference, z = fit_reference(NuSVR if "nu" in formulation else SVR, x, y, kernel | formulation)
    actual = compute_scores(db, train_model(db, kernel | formulation), "ml_predict(%s, t)")
    assert actual == pytest.approx(reference.predict(z), abs=1e-3)


@pytest.mark.parametrize("kernel", ["linear", "rbf"])
@pytest.mark.parametrize(
    ("scale", "options", "notice_count"), [(1, {}, 0), (1e4, {}, 1), (1e4, {"c": 1}, 0)]
)
def test_notice_when_default_c_is_small_for_target_scale(db, kernel, scale, options, notice_count):
    x, y = make_regression_data(100)
    db.load_xy("t", x, y * scale)
    db.one(TRAIN, options | {"kernel": kernel})
    assert sum("nearly constant" in notice.message for notice in db.notices) == notice_count


@pytest.mark.parametrize("kernel", ["linear", "rbf"])
def test_notice_when_targets_are_within_epsilon(db, kernel):
    x, y = make_regression_data(100)
    db.load_xy("t", x, y / 1000)
    db.one(TRAIN, {"kernel": kernel})
    assert sum("prediction is constant" in notice.message for notice in db.notices) == 1


def test_nu_svm_with_linear_kernel_matches_libsvm(db):
    x, y = make_classification_data(500)
    db.load_xy("t", x, y, i=range(len(y)))
    options = {"kernel": "linear", "nu": 0.8}
    reference, z = fit_reference(NuSVC, x, y, options)
    assert compute_scores(db, train_model(db, options)) == pytest.approx(
        reference.decision_function(z), abs=1e-3
    )


@pytest.mark.parametrize("formulation", [{}, {"nu": 0.5}], ids=str)
def test_multiclass_classification_matches_libsvm(db, formulation):
    x, y = make_classification_data(900, n_classes=4)
    db.load_xy("t", x, y, i=range(len(y)))
    options = RBF | formulation | {"task": "classification"}
    model = train_model(db, options)
    reference, z = fit_reference(NuSVC if formulation else SVC, x, y, options)
    actual = np.column_stack(
        [compute_scores(db, model, f"ml_decision(%s, t, '{k}')") for k in range(4)]
    )
    assert actual == pytest.approx(reference.decision_function(z), abs=1e-3)
    probabilities = compute_scores(db, model, "ml_proba(%s, t)")
    assert probabilities.sum(axis=1) == pytest.approx(1)
    assert (probabilities.argmax(axis=1) == actual.argmax(axis=1)).all()


@pytest.mark.parametrize("is_regression", [False, True])
def test_weights_scale_c(db, is_regression):
    x, y = make_regression_data(400) if is_regression else make_classification_data(400)
    w = np.random.default_rng(1).uniform(0.1, 4, len(y))
    db.load_xy("t", x, y, i=range(len(y)), w=w)
    options = RBF | {"gamma": 0.2, "weight": "w"}
    reference, z = fit_reference(SVR if is_regression else SVC, x, y, options, w)
    expected = reference.predict(z) if is_regression else reference.decision_function(z)
    assert compute_scores(db, train_model(db, options)) == pytest.approx(expected, abs=1e-4)


def test_squared_hinge_matches_hard_margin_with_kernel_ridge(db):
    x, y = make_classification_data(500)
    db.load_xy("t", x, y, i=range(len(y)))
    options = RBF | {"gamma": 0.1, "c": 2, "loss": "squared_hinge", "standardize": False}
    kernel = rbf_kernel(x, gamma=0.1)
    reference = SVC(kernel="precomputed", C=1e9, tol=1e-7).fit(kernel + np.eye(len(y)) / 4, y)
    assert compute_scores(db, train_model(db, options)) == pytest.approx(
        reference.decision_function(kernel), abs=1e-4
    )


@pytest.mark.parametrize(("feature_count", "tol"), [(6, 1e-4), (100, 1e-4), (100, 1e-7)])
def test_model_is_independent_of_cache_size_and_threads(db, feature_count, tol):
    """The looser tolerance lets the kernel be computed in float32."""
    x, y = make_classification_data(2100, feature_count=feature_count)
    db.load_xy("t", x, y, i=range(len(y)))
    options = RBF | {"c": 5, "tol": tol}
    model = train_model(db, options)
    with db.settings({"fitmodel.max_memory": "16MB", "fitmodel.threads": 1}):
        assert train_model(db, options) == model
    reference, z = fit_reference(SVC, x, y, options)
    assert compute_scores(db, model) == pytest.approx(
        reference.decision_function(z), abs=tol * 5 + 1e-4
    )
    extreme_input_query = (
        f"SELECT ml_predict(%s, array_fill(-1e308::float8, '{{{feature_count}}}'))"
    )
    assert 0 < db.one(extreme_input_query, model) < 1
    batch = compute_scores(db, model, "ml_predict_batch(%s, t) OVER ()")
    assert (batch == compute_scores(db, model, "ml_predict(%s, t)")).all()


@pytest.mark.parametrize("n_classes", [2, 3, 8])
@pytest.mark.parametrize("c", [1, 100])
def test_holdout_log_loss_is_close_to_platt_scaling(db, c, n_classes):
    x, y = make_classification_data(3000, n_classes)
    db.load_xy("t", x[:1000], y[:1000])
    db.load_xy("fresh", x[1000:], i=range(2000))
    options = RBF | {"c": c, "standardize": False, "task": "classification"}
    actual = db.array("SELECT ml_proba(%s, f) FROM fresh f ORDER BY i", db.one(TRAIN, options))
    reference = SVC(C=c, random_state=0).fit(x[:1000], y[:1000])
    platt = CalibratedClassifierCV(reference, ensemble=False).fit(x[:1000], y[:1000])
    assert log_loss(y[1000:], actual) < 1.04 * log_loss(y[1000:], platt.predict_proba(x[1000:]))


def test_nu_learns_xor(db):
    x = np.random.default_rng(0).normal(size=(2300, 2))
    y = (x[:, 0] > 0) ^ (x[:, 1] > 0)
    db.load_xy("t", x[:300], y[:300])
    db.load_xy("fresh", x[300:], y[300:])
    model = db.one(TRAIN, RBF | {"nu": 0.2})
    assert db.one("SELECT ml_accuracy(y, ml_predict(%s, f) > 0.5) FROM fresh f", model) > 0.93


def test_mixture_error_matches_published_value(db):
    db.load_real("mixture")
    db.load_real("mixture_grid")
    options = RBF | {"gamma": 1, "standardize": False, "features": ["x1", "x2"]}
    model = db.one("SELECT ml_train_svm(m, 'y', %s) FROM mixture m", options)
    training_error_query = (
        "SELECT avg(((ml_predict(%s, m) > 0.5) <> (y = 1))::int)::float8 FROM mixture m"
    )
    assert db.one(training_error_query, model) == pytest.approx(0.160)
    test_error_query = """
        SELECT sum(marginal * CASE WHEN ml_predict(%s, g) > 0.5 THEN 1 - prob ELSE prob END)
        FROM mixture_grid g"""
    assert db.one(test_error_query, model) == pytest.approx(0.218, abs=5e-4)


def test_rbf_distances_are_accurate_with_large_offsets(db):
    base_points, y = make_classification_data(200)
    x = base_points + 1e9 * (np.arange(200) % 2)[:, None]
    db.load_xy("t", x, y, i=range(200))
    kernel = np.exp(-0.1 * ((x[:, None] - x[None]) ** 2).sum(axis=2))
    expected = SVC(kernel="precomputed", tol=1e-7).fit(kernel, y).decision_function(kernel)
    model = train_model(db, RBF | {"gamma": 0.1, "standardize": False})
    assert compute_scores(db, model) == pytest.approx(expected, abs=1e-4)
    assert 0 < db.one("SELECT ml_predict(%s, array_fill(1e308::float8, '{6}'))", model) < 1


@pytest.mark.parametrize("gamma", ["scale", 1])
def test_unscaled_polynomial_fit_terminates(db, gamma):
    db.load("t", {"a": [3.0, 4.0], "b": [1e6, 1e6], "y": [False, True]})
    db.execute("SET statement_timeout = '5s'")
    model = db.one(TRAIN, {"kernel": "poly", "gamma": gamma, "standardize": False})
    warned = "WARNING" in [notice.severity for notice in db.notices]
    assert db.one("SELECT ml_describe(%s)", model)["converged"] != warned
    if not warned:
        assert db.column("SELECT ml_classify(%s, t) FROM t ORDER BY a", model) == ["false", "true"]


def test_long_fit_can_be_cancelled(db):
    db.execute("""CREATE TABLE t AS SELECT sin(i) AS a, sin(i * 1.7) AS b, hashint4(i) > 0 AS y
                  FROM generate_series(1, 30000) i""")
    db.execute("SET statement_timeout = '300ms'")
    db.fails(TRAIN, RBF | {"c": 1e6, "gamma": 30}, state="57014")


def test_max_iter_reports_no_convergence(db):
    db.load_xy("t", *make_classification_data(500))
    model = db.one(TRAIN, RBF | {"max_iter": 10})
    assert "WARNING" in [notice.severity for notice in db.notices]
    description = db.one("SELECT ml_describe(%s)", model)
    assert (description["converged"], description["iterations"]) == (False, 10)


@pytest.mark.parametrize("labels", [["a", "z"], ["a", "b", "z"]])
def test_class_without_rows_has_low_probability(db, labels):
    x, y = make_classification_data(200)
    db.load_xy("t", x, np.array(labels)[y % (len(labels) - 1)])
    model = db.one(TRAIN, RBF | {"classes": labels})
    assert db.one("SELECT max(ml_proba(%s, t, 'z')) FROM t", model) < 0.01


@pytest.mark.parametrize(
    ("options", "state", "message"),
    [
        ({"gamma": 1}, "22023", "linear kernel"),
        (RBF | {"degree": 2}, "22023", "rbf kernel"),
        (RBF | {"coef0": 2}, "22023", "rbf kernel"),
        (RBF | {"epsilon": 1}, "22023", "classification"),
        (RBF | {"nu": 0.1, "c": 1}, "22023", '"c"'),
        (RBF | {"nu": 0.1, "loss": "squared_hinge"}, "22023", '"nu"'),
        (RBF | {"nu": 0.9}, "22000", "infeasible"),
        ({"nu": 0.01}, "22000", "no margin"),
        ({"kernel": "poly", "degree": 100, "gamma": 1e6}, "22000", "out of range"),
    ],
)
def test_invalid_options_are_rejected(db, options, state, message):
    x, _ = make_classification_data(200)
    db.load_xy("t", x, np.arange(200) % 5 == 0)
    db.fails(TRAIN, options, state=state, message=message)


@pytest.mark.parametrize("formulation", [{}, {"nu": 1}], ids=str)
def test_model_exceeding_size_limit_is_rejected_early(db, formulation):
    query = """SELECT ml_train_svm((i %% 1000)::text, ARRAY[sin(i)], %s)
               FROM generate_series(1, 40000) i"""
    db.fails(query, RBF | formulation, state="54000", message="size limit", hint="sample")


def test_fit_exceeding_memory_budget_is_rejected_early(db):
    db.execute("""CREATE TABLE t AS SELECT 'a' || i % 900 AS a, sin(i) AS b, i % 2 = 0 AS y
                  FROM generate_series(1, 20000) i""")
    with db.settings({"fitmodel.max_memory": "50MB"}):
        options = RBF | {"encode": {"a": "category"}}
        db.fails(TRAIN, options, state="53200", message="kernel svm", hint="max_memory")


def test_summary_lists_kernel_and_support_vectors(db):
    db.load("t", {"x": [0.0, 1.0], "y": ["no", "yes"]})
    summary = db.one("SELECT ml_summary(%s)", db.one(TRAIN, {"kernel": "poly", "gamma": 2}))
    assert "poly, degree 3, gamma 2, coef0 0" in summary
    assert "1 of class yes" in summary
