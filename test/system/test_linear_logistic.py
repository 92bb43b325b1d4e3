"""Logistic and Poisson regression, against statsmodels, scikit-learn and published results."""

import numpy as np
import pytest
import sklearn
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy.special import expit, softmax
from sklearn.linear_model import LogisticRegression, PoissonRegressor

from support.linear import (
    compute_decisions,
    describe_model,
    get_coefficients,
    get_estimates,
    make_problem,
    train_model,
    train_rows,
)


def assert_statistics_match(db, model, reference):
    expected = np.column_stack(
        [
            reference.params,
            reference.bse,
            reference.tvalues,
            reference.pvalues,
            reference.conf_int(),
        ]
    )
    table = get_coefficients(db, model).iloc[:, 1:].to_numpy()
    assert_allclose(table[:, 0], reference.params, rtol=1e-9)
    assert_allclose(np.delete(table, 3, axis=1), np.delete(expected, 3, axis=1), rtol=1e-6)
    assert_allclose(table[:, 3], reference.pvalues, rtol=1e-4, atol=1e-300)
    description = describe_model(db, model)
    assert_allclose(
        [description["deviance"], description["aic"]],
        [reference.deviance, reference.aic],
        rtol=1e-10,
    )
    assert description["separation"] is False


@pytest.mark.parametrize(
    ("row_count", "weighted", "fit_intercept"),
    [(300, False, True), (300, True, True), (300, True, False), (30_000, False, True)],
)
@pytest.mark.parametrize("is_poisson", [False, True])
def test_statistics_match_statsmodels(db, row_count, weighted, fit_intercept, is_poisson):
    problem = make_problem(row_count, weighted=weighted)
    y = problem.rng.poisson(np.exp(2 + problem.signal)) if is_poisson else problem.sample_labels()
    problem.load(db, y)
    options = {"loss": "poisson"} if is_poisson else {}
    model = train_model(
        db, "linear" if is_poisson else "logistic", fit_intercept=fit_intercept, **options
    )
    family = sm.families.Poisson() if is_poisson else sm.families.Binomial()
    x = problem.design_matrix if fit_intercept else problem.x
    reference = sm.GLM(y, x, family, freq_weights=problem.w).fit(atol=1e-12, tol_criterion="params")
    assert_statistics_match(db, model, reference)
    if fit_intercept:
        assert describe_model(db, model)["null_deviance"] == pytest.approx(reference.null_deviance)
    assert_allclose(db.array("SELECT ml_predict(%s, x) FROM t", model), reference.mu, rtol=1e-9)


@pytest.mark.parametrize("weighted", [False, True])
def test_multinomial_matches_statsmodels(db, weighted):
    problem = make_problem(400, weighted=weighted)
    y = problem.sample_labels(4)
    problem.load(db, y)
    model = train_model(db, "logistic")
    repeated = np.repeat(np.arange(400), problem.w.astype(int))
    reference = sm.MNLogit(y[repeated], problem.design_matrix[repeated]).fit(disp=False, tol=1e-12)
    table = get_coefficients(db, model)
    assert list(table["class"].unique()) == ["1", "2", "3"]
    assert_allclose(table.estimate, reference.params.T.ravel(), rtol=1e-8)
    assert_allclose(table.std_error, reference.bse.T.ravel(), rtol=1e-6)
    assert describe_model(db, model)["aic"] == pytest.approx(reference.aic)
    assert_allclose(
        db.array("SELECT ml_proba(%s, x) FROM t", model), reference.predict(problem.design_matrix)
    )


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("l1_ratio", [0, 0.5, 1])
@pytest.mark.parametrize("class_count", [2, 3])
def test_penalized_fit_matches_sklearn(db, weighted, l1_ratio, class_count):
    problem = make_problem(200, weighted=weighted)
    y = problem.sample_labels(class_count)
    problem.load(db, y)
    model = train_model(db, "logistic", alpha=0.03, l1_ratio=l1_ratio)
    needs_penalty = tuple(map(int, sklearn.__version__.split(".")[:2])) < (1, 8)
    reference = LogisticRegression(
        C=1 / (0.03 * problem.w.sum()),
        l1_ratio=l1_ratio,
        solver="saga",
        tol=1e-11,
        max_iter=10**5,
        random_state=0,
        **({"penalty": "elasticnet"} if needs_penalty else {}),
    ).fit(problem.scaled, y, sample_weight=problem.w)
    slopes = get_estimates(db, model).reshape(-1, 6)[:, 1:] * problem.sd
    assert_allclose(slopes, reference.coef_, atol=1e-7)
    assert ((slopes == 0) == (reference.coef_ == 0)).all()
    assert_allclose(
        db.array("SELECT ml_proba(%s, x) FROM t", model),
        reference.predict_proba(problem.scaled),
        atol=1e-7,
    )


@pytest.mark.parametrize("weighted", [False, True])
def test_poisson_ridge_matches_sklearn(db, weighted):
    problem = make_problem(weighted=weighted)
    y = problem.rng.poisson(np.exp(2 + problem.signal / 2))
    problem.load(db, y)
    model = train_model(db, "linear", loss="poisson", alpha=2)
    reference = PoissonRegressor(alpha=2, solver="newton-cholesky", tol=1e-12).fit(
        problem.scaled, y, problem.w
    )
    assert_allclose(
        np.exp(compute_decisions(db, model)), reference.predict(problem.scaled), rtol=1e-8
    )


@pytest.mark.parametrize(("column_count", "class_count"), [(300, 2), (3200, 2), (1100, 3)])
@pytest.mark.parametrize("l1_ratio", [0, 1])
def test_wide_fits_are_stationary(db, column_count, class_count, l1_ratio):
    problem = make_problem(rows=50, columns=column_count)
    y = problem.sample_labels(class_count)
    problem.load(db, y)
    table = get_estimates(db, train_model(db, "logistic", alpha=0.02, l1_ratio=l1_ratio)).reshape(
        -1, column_count + 1
    )
    scores = problem.design_matrix @ table.T
    residuals = (
        expit(scores) - y[:, None] if class_count == 2 else softmax(scores, axis=1) - np.eye(3)[y]
    )
    slopes = table[:, 1:] * problem.sd
    gradient = residuals.T @ problem.scaled / 50 + 0.02 * (
        l1_ratio * np.sign(slopes) + (1 - l1_ratio) * slopes
    )
    assert (np.abs(gradient) <= 1e-7 + 0.02 * l1_ratio * (slopes == 0)).all()


def test_fit_converges_to_closed_form_log_odds(db):
    db.load("t", {"x": [0] * 20 + [1] * 20, "y": [True] * 10 + [False] * 15 + [True] * 15})
    table = get_coefficients(db, train_rows(db, "logistic", "t"))
    assert_allclose(table.estimate, [0, np.log(3)], atol=1e-12)
    assert_allclose(
        table.loc["x", ["std_error", "p_value"]].astype(float), [0.683130, 0.10779], rtol=1e-4
    )


def test_separation_is_reported_per_group(db):
    db.load(
        "t",
        {
            "g": [1] * 4 + [2] * 4,
            "x": [1, 2, 3, 4] * 2,
            "y": np.array([0, 0, 1, 1, 0, 1, 0, 1]) == 1,
        },
    )
    separable, overlapping = db.column(
        "SELECT ml_train_logistic(y, ARRAY[x]) FROM t GROUP BY g ORDER BY g"
    )
    assert [(n.severity, "(intercept), x1" in n.message) for n in db.notices] == [("NOTICE", True)]
    assert (
        describe_model(db, separable)["separation"]
        and not describe_model(db, overlapping)["separation"]
    )
    assert get_coefficients(db, separable).p_value.isna().all()
    assert get_coefficients(db, overlapping).p_value.notna().all()
    assert db.one(
        "SELECT bool_and(ml_classify(%s, ARRAY[x], NULL::bool) = y) FROM t WHERE g = 1", separable
    )


@pytest.mark.parametrize("row_count", [300, 20_000])
@pytest.mark.parametrize("marker", ["level", "flag", "count"])
def test_only_diverging_term_is_penalized(db, row_count, marker):
    """The other estimates converge to those of a fit without the separated rows."""
    problem = make_problem(row_count, 2)
    is_poisson, rare = marker == "count", np.arange(row_count) >= row_count - 3
    y = np.where(
        rare, 0, problem.rng.poisson(2, row_count) if is_poisson else problem.sample_labels()
    )
    db.load_xy("t", problem.x, y, c=rare if marker == "flag" else np.where(rare, "rare", "common"))
    model = (
        train_rows(db, "linear", "t", loss="poisson")
        if is_poisson
        else train_rows(db, "logistic", "t")
    )
    assert [n.message.split(": ")[-1] for n in db.notices] == [
        "c" if marker == "flag" else "c=rare"
    ]
    table = get_coefficients(db, model)
    family = sm.families.Poisson() if is_poisson else sm.families.Binomial()
    reference = sm.GLM(y[~rare], problem.design_matrix[~rare], family).fit()
    assert_allclose((table.estimate[:3] - reference.params) / reference.bse, 0, atol=1e-3)
    assert_allclose(table.std_error[:3], reference.bse, rtol=1e-3)
    assert -30 < table.estimate.iloc[3] < -5 and np.isnan(table.std_error.iloc[3])


@pytest.mark.parametrize("as_indicators", [False, True])
def test_only_single_class_rare_levels_are_penalized(db, as_indicators):
    problem = make_problem(20_000, 2)
    y = problem.rng.random(20_000) < expit(2 * problem.signal - 1)
    level = np.zeros(20_000, int)
    level[problem.rng.choice(20_000, 60, replace=False)] = np.arange(60) % 20 + 1
    rare = {f"is{k}": level == k for k in range(1, 21)} if as_indicators else {"c": level}
    db.load_xy("t", problem.x, y, **rare)
    model = train_rows(db, "logistic", "t", categorical=[] if as_indicators else ["c"])
    assert describe_model(db, model)["converged"]
    is_single_class = [len(set(y[level == k])) == 1 for k in range(1, 21)]
    assert list(get_coefficients(db, model).std_error.isna()) == [False] * 3 + is_single_class


@pytest.mark.parametrize("seed", range(4))
def test_nearly_collinear_columns_converge(db, seed):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(12, 1)) + 1e-4 * rng.normal(size=(12, 10))
    db.load("t", {"y": np.arange(12) % 2, "x": x, "w": np.ones(12)})
    assert describe_model(db, train_model(db, "logistic"))["separation"]
    train_model(db, "linear", alpha=1e-8, l1_ratio=1)
    train_model(db, "linear", loss="huber")


def test_strong_signal_is_not_reported_as_separation(db):
    x = np.linspace(-1, 1, 2000)
    y = x > 0
    y[[998, 1001]] = True, False
    db.load("t", {"x": x, "y": y})
    model = train_rows(db, "logistic", "t")
    slope = get_coefficients(db, model).loc["x"]
    p = expit(slope.estimate * x)
    assert abs(x @ (p - y)) < 1e-12
    assert slope.std_error == pytest.approx((x**2 @ (p * (1 - p))) ** -0.5, rel=1e-6)


def test_collinear_columns_are_aliased(db):
    problem = make_problem(columns=2)
    y = problem.sample_labels()
    side = np.where(problem.x[:, 0] > np.median(problem.x[:, 0]), "high", "low")
    db.load_xy(
        "t", problem.x, y, side=side, total=problem.x.sum(axis=1), again=side, one=["a"] * 300
    )
    table = get_coefficients(db, train_rows(db, "logistic", "t"))
    assert list(table.index[table.estimate.isna()]) == ["total", "again=low", "one=a"]
    reference = sm.Logit(y, np.column_stack([problem.design_matrix, side == "low"])).fit(disp=False)
    assert_allclose(table.std_error.dropna(), reference.bse, rtol=1e-6)


@pytest.mark.parametrize("alpha", [0, 0.1])
@pytest.mark.parametrize("classes", [["a", "b", "z"], ["0", "a", "b"]])
def test_class_without_rows_has_low_probability(db, alpha, classes):
    db.load("t", {"x": [1, 2, 3, 4, 5, 6], "y": list("abaabb")})
    model = train_rows(db, "logistic", "t", classes=classes, alpha=alpha)
    assert not [n for n in db.notices if n.severity == "WARNING"]
    assert (
        db.one("SELECT max(ml_proba(%s, t, %s)) FROM t", model, max(classes, key="ab0z".index))
        < 1e-3
    )


def test_negative_counts_are_rejected(db):
    db.load("t", {"x": [1, 2, 3], "y": [1.0, -1, 2]})
    db.fails(
        """SELECT ml_train_linear(t, 'y', '{"loss": "poisson"}') FROM t""",
        state="22000",
        message='"y" is negative',
    )


def test_saheart_matches_published_results(db):
    db.load_real("saheart")
    table = get_coefficients(
        db, train_rows(db, "logistic", "saheart", "chd", exclude=["id", "adiposity", "typea"])
    )
    assert_allclose(
        table.estimate, [-4.130, 0.006, 0.080, 0.185, 0.939, -0.035, 0.001, 0.043], atol=5.1e-4
    )
    terms = ["(intercept)", "tobacco", "ldl", "famhist=Present", "age"]
    assert_allclose(table.std_error[terms], [0.964, 0.026, 0.057, 0.225, 0.010], atol=5e-4)


@pytest.mark.parametrize(
    ("name", "target", "positive", "min_auc"),
    [("adult", "income", ">50K", 0.904), ("telco_churn", "churn", "Yes", 0.835)],
)
def test_auc_on_real_datasets_without_preprocessing(db, name, target, positive, min_auc):
    db.load_real(name, split=True)
    model = train_rows(db, "logistic", f"{name}_train", target)
    assert describe_model(db, model)["converged"]
    assert (
        db.one(
            f"SELECT ml_auc({target} = %s, ml_predict(%s, t)) FROM {name}_test t", positive, model
        )
        >= min_auc
    )


def test_spam_error_matches_published_values(db):
    features = db.load_real("spam", split=True).columns[1:-2]
    logs = ", ".join(f"ln({name} + 0.1) AS {name}" for name in features)
    errors = []
    for columns, options in (
        ("*", {}),
        (f"spam, {logs}", {"basis": dict.fromkeys(features, "spline:4"), "alpha": 0.003}),
    ):
        model = train_rows(db, "logistic", f"(SELECT {columns} FROM spam_train)", "spam", **options)
        error = "1 - ml_accuracy(spam, ml_classify(%s, t))"
        errors.append(db.one(f"SELECT {error} FROM (SELECT {columns} FROM spam_test) t", model))
    assert errors[0] == pytest.approx(0.076, abs=0.002)
    assert errors[1] == pytest.approx(0.055, abs=0.005)


def load_years(db, row_count, degree, sample_target):
    """Loads powers of 16 calendar years and two collinear columns. Returns centred x, and y."""
    rng = np.random.default_rng(degree)
    year = rng.integers(2005, 2021, row_count).astype(float)
    shop = rng.integers(0, 3, row_count)
    centred = np.vander((year - 2012) / 8, degree + 1, increasing=True)
    y = sample_target(rng, 2 * centred[:, -1] - centred[:, 1] + 0.3 * shop)
    powers = {f"year{power}": year**power for power in range(1, degree + 1)}
    shops = np.array(["a", "b", "c"])[shop]
    db.load("t", {"y": y, "shop": shops, "age": 2030 - year} | powers | {"twice": 2 * year**degree})
    return np.column_stack([centred, shop == 1, shop == 2]), y


@pytest.mark.parametrize("row_count", [2000, 40_000])
@pytest.mark.parametrize("degree", [3, 4])
@pytest.mark.parametrize("loss", ["logistic", "multinomial", "poisson", "huber", "quantile"])
def test_raw_year_powers_match_centered_fit(db, row_count, degree, loss):
    sample_target = {
        "logistic": lambda rng, f: (rng.logistic(f) > 0).astype(int),
        "multinomial": lambda rng, f: np.digitize(rng.logistic(f), [-0.5, 0.5]),
        "poisson": lambda rng, f: rng.poisson(np.exp(f)),
    }.get(loss, lambda rng, f: rng.normal(f))
    x, y = load_years(db, row_count, degree, sample_target)
    reference = {
        "logistic": lambda: sm.Logit(y, x).fit(disp=False),
        "multinomial": lambda: sm.MNLogit(y, x).fit(disp=False),
        "poisson": lambda: sm.GLM(y, x, sm.families.Poisson()).fit(),
        "huber": lambda: sm.RLM(y, x, sm.robust.norms.HuberT()).fit(),
        "quantile": lambda: sm.QuantReg(y, x).fit(p_tol=1e-9, max_iter=5000),
    }[loss]()
    if loss in ("logistic", "multinomial"):
        model = train_rows(db, "logistic", "t")
    else:
        model = train_rows(db, "linear", "t", loss=loss)
    assert db.notices == []
    table = get_coefficients(db, model)
    assert table.loc[["year1", "twice"], "estimate"].isna().all()
    # Centring changes the highest power's coefficient only by the scale.
    highest = table.loc[[f"year{degree}"]].dropna(subset="estimate")
    tolerance = 1e-2 if loss == "quantile" else 1e-4
    assert_allclose(highest["estimate"] * 8**degree, reference.params[degree], rtol=tolerance)
    if loss != "quantile":
        assert_allclose(highest["std_error"] * 8**degree, reference.bse[degree], rtol=1e-3)
    if loss != "multinomial":
        fitted = db.array("SELECT ml_predict(%s, t) FROM t", model)
        assert_allclose(fitted, reference.predict(x), rtol=tolerance, atol=tolerance)


@pytest.mark.parametrize("seed", range(8))
def test_rank_with_year_as_category_and_powers(db, seed):
    """With a constant and two powers, only 13 indicators of the 16 years are independent."""
    rng = np.random.default_rng(seed)
    year = rng.integers(2005, 2021, 12_000)
    columns = {"cube": year**3.0, "year": year, "level": np.char.add("y", year.astype(str))}
    db.load("t", {"y": rng.poisson(3, len(year))} | columns)
    assert describe_model(db, train_rows(db, "linear", "t", loss="poisson"))["rank"] == 16
