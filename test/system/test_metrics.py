"""The metrics and curves against scikit-learn, with ties, weights, NULLs and one class."""

import warnings

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn import metrics as sk
from sklearn.calibration import calibration_curve

HYPOTHESIS_SETTINGS = settings(max_examples=80, derandomize=True, deadline=None, database=None)

probabilities = st.sampled_from([0.0, 0.25, 0.5, 0.8, 1.0]) | st.floats(1e-6, 1 - 1e-6)
values = st.integers(-3, 3).map(float) | st.floats(-1e4, 1e4).map(lambda v: round(v, 6))
weights = st.sampled_from([0.0, 1.0, 1.0, 2.0]) | st.floats(0.01, 100)


def make_table_strategy(actual, predicted):
    """Generates (rows, weighted); about one value in ten is NULL."""

    def make_nullable(strategy):
        return st.tuples(st.integers(0, 9), strategy).map(lambda t: t[1] if t[0] < 9 else None)

    rows = st.lists(
        st.tuples(make_nullable(actual), make_nullable(predicted), weights), max_size=30
    )
    return st.tuples(rows, st.booleans())


class Sample:
    """The rows in SQL and, as `y`, `p` and `w`, those with no NULL and a positive weight."""

    def __init__(self, db, table, actual_type, predicted_type):
        rows, weighted = table
        self.db = db
        self.arguments = "a, p, w" if weighted else "a, p"
        self.source = (
            f"unnest(%s::{actual_type}[], %s::{predicted_type}[], %s::float8[]) t(a, p, w)"
        )
        self.columns = [[row[i] for row in rows] for i in range(3)]
        non_null_rows = [(a, p, w if weighted else 1.0) for a, p, w in rows if None not in (a, p)]
        self.y, self.p, self.w = (
            np.array([row[i] for row in non_null_rows if row[2]]) for i in range(3)
        )

    def compute_metric(self, name):
        return self.db.one(f"SELECT ml_{name}({self.arguments}) FROM {self.source}", *self.columns)

    def compute_curve(self, name):
        inner = f"SELECT ml_{name}({self.arguments}) FROM {self.source}"
        return self.db.rows(f"SELECT * FROM unnest(({inner}))", *self.columns)

    def compute_reference(self, function, *arguments, **options):
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return function(self.y, *(arguments or [self.p]), sample_weight=self.w, **options)

    def check_metric(self, name, is_defined, function, **options):
        expected = (
            approx(self.compute_reference(function, **options))
            if len(self.y) and is_defined
            else None
        )
        assert self.compute_metric(name) == expected, name


def approx(expected):
    return pytest.approx(expected, rel=1e-9, abs=1e-11)


@HYPOTHESIS_SETTINGS
@given(make_table_strategy(st.booleans(), probabilities))
def test_probability_metrics_match_scikit_learn(module_db, table):
    sample = Sample(module_db, table, "bool", "float8")
    sample.check_metric("auc", len(set(sample.y)) == 2, sk.roc_auc_score)
    sample.check_metric("pr_auc", sample.y.any(), sk.average_precision_score)
    sample.check_metric("log_loss", True, sk.log_loss, labels=[False, True])
    sample.check_metric("brier", True, sk.brier_score_loss, pos_label=True)


@HYPOTHESIS_SETTINGS
@given(make_table_strategy(st.integers(0, 1), values))
def test_margin_metrics_match_scikit_learn(module_db, table):
    sample = Sample(module_db, table, "int", "float8")
    sample.check_metric("auc", len(set(sample.y)) == 2, sk.roc_auc_score)
    if len(set(sample.y)) == 2:
        sample.check_metric("hinge_loss", True, sk.hinge_loss)
    elif len(sample.y):  # scikit-learn treats a single class as negative
        losses = np.maximum(1 - (2 * sample.y - 1) * sample.p, 0)
        assert sample.compute_metric("hinge_loss") == approx(np.average(losses, weights=sample.w))


@HYPOTHESIS_SETTINGS
@given(make_table_strategy(st.booleans(), st.booleans()))
def test_binary_label_metrics_match_scikit_learn(module_db, table):
    sample = Sample(module_db, table, "bool", "bool")
    sample.check_metric("accuracy", True, sk.accuracy_score)
    sample.check_metric("precision", sample.p.any(), sk.precision_score)
    sample.check_metric("recall", sample.y.any(), sk.recall_score)
    sample.check_metric("f1", sample.y.any() or sample.p.any(), sk.f1_score)


@HYPOTHESIS_SETTINGS
@given(make_table_strategy(values, values))
def test_regression_metrics_match_scikit_learn(module_db, table):
    sample = Sample(module_db, table, "float8", "float8")
    sample.check_metric("mse", True, sk.mean_squared_error)
    sample.check_metric("rmse", True, lambda *a, **k: sk.mean_squared_error(*a, **k) ** 0.5)
    sample.check_metric("mae", True, sk.mean_absolute_error)
    sample.check_metric(
        "mape", not ((sample.y == 0) & (sample.p != 0)).any(), sk.mean_absolute_percentage_error
    )
    sample.check_metric("r2", len(set(sample.y)) > 1, sk.r2_score)
    points = [(p, a, a - p) for a, p in zip(sample.y, sample.p, strict=True)]
    assert sample.compute_curve("residuals") == sorted(
        points, key=lambda point: (point[2], point[0])
    )


@HYPOTHESIS_SETTINGS
@given(
    make_table_strategy(
        st.sampled_from(["a", "B", "", "서울"]), st.sampled_from(["a", "B", "c", "서울"])
    )
)
def test_multiclass_metrics_match_scikit_learn(module_db, table):
    sample = Sample(module_db, table, "text", "text")
    sample.check_metric("accuracy", True, sk.accuracy_score)
    if not len(sample.y):
        assert (
            sample.compute_metric("confusion") is None
            and sample.compute_metric("class_report") is None
        )
        return
    labels = sorted({*sample.y, *sample.p})
    matrix = sample.compute_reference(sk.confusion_matrix, labels=labels)
    assert sample.compute_curve("confusion") == [
        (a, p, approx(matrix[i, j])) for i, a in enumerate(labels) for j, p in enumerate(labels)
    ]

    *classes, macro, weighted = sample.compute_curve("class_report")
    precision, recall, f1, support = sample.compute_reference(
        sk.precision_recall_fscore_support, labels=labels
    )
    assert classes == [
        (
            label,
            approx(precision[i]) if label in list(sample.p) else None,
            approx(recall[i]) if label in list(sample.y) else None,
            approx(f1[i]),
            approx(support[i]),
        )
        for i, label in enumerate(labels)
    ]
    for row, average in ((macro, "macro"), (weighted, "weighted")):
        scores = sample.compute_reference(sk.precision_recall_fscore_support, average=average)[:3]
        assert row == (f"({average} average)", *map(approx, scores), approx(sample.w.sum()))


@HYPOTHESIS_SETTINGS
@given(make_table_strategy(st.booleans(), probabilities))
def test_roc_and_pr_curves_match_scikit_learn(module_db, table):
    sample = Sample(module_db, table, "bool", "float8")
    roc, pr = (
        np.array(sample.compute_curve("roc_curve")),
        np.array(sample.compute_curve("pr_curve")),
    )
    if len(set(sample.y)) == 2:
        fpr, tpr, thresholds = sample.compute_reference(sk.roc_curve, drop_intermediate=False)
        area = np.cumsum([0, *(np.diff(fpr) * (tpr[1:] + tpr[:-1]) / 2)])
        assert roc == approx(np.column_stack([[np.inf, *thresholds[1:]], fpr, tpr, area]))
    else:
        assert len(roc) == 0
    if sample.y.any():
        precision, recall, thresholds = sample.compute_reference(sk.precision_recall_curve)
        assert pr[:, :3] == approx(np.column_stack([thresholds, recall[:-1], precision[:-1]])[::-1])
        assert pr[:, 3] == approx(np.cumsum((-np.diff(recall) * precision[:-1])[::-1]))
    else:
        assert len(pr) == 0 and sample.compute_metric("lift") is None


@HYPOTHESIS_SETTINGS
@given(st.lists(st.tuples(st.booleans(), probabilities, st.integers(1, 3)), min_size=1))
def test_calibration_and_lift_treat_weights_as_repeated_rows(module_db, rows):
    sample = Sample(module_db, (rows, True), "bool", "float8")
    y, p = np.repeat(sample.y, sample.w), np.repeat(sample.p, sample.w)
    low, high, predicted, observed, count = np.array(sample.compute_curve("calibration")).T
    assert np.array([observed, predicted]) == approx(
        np.array(calibration_curve(y, p, n_bins=10, pos_label=True))
    )
    assert (low <= predicted + 1e-12).all() and (predicted <= high + 1e-12).all()
    assert count.sum() == len(y)

    if y.any():
        cutoffs = np.unique(p)[::-1]
        fractions = [0, *((p >= cutoff).mean() for cutoff in cutoffs)]
        gains = [0, *(y[p >= cutoff].sum() / y.sum() for cutoff in cutoffs)]
        fraction, threshold, gain, lift = np.array(sample.compute_curve("lift")).T
        assert fraction == approx(np.arange(1, 101) / 100)
        assert gain == approx(np.interp(fraction, fractions, gains)) and lift == approx(
            gain / fraction
        )
        assert list(threshold) == list(np.sort(p)[::-1][(np.arange(1, 101) * len(p) - 1) // 100])


@pytest.mark.parametrize("order", ["s", "s DESC", "y", "y DESC"])
def test_auc_with_tied_scores(module_db, order):
    rows = f"(VALUES (1, .8), (0, .8), (1, .4), (0, .4), (0, .1)) t(y, s) ORDER BY {order}"
    query = f"SELECT ml_auc(y, s), ml_auc(y, 7), ml_auc(true, s) FROM (SELECT * FROM {rows}) t"
    assert module_db.row(query) == (approx(2 / 3), 0.5, None)


@pytest.mark.parametrize("scale", [1e-300, 1e-200, 1e-91, 1e90, 1e200, 1e300])
def test_squares_neither_overflow_nor_underflow(module_db, scale):
    rows = "FROM (VALUES (1, 2), (3, 1), (8, 8), (400, 397)) t(a, p), CAST(%s AS float8) s"
    rmse, r2 = module_db.row(f"SELECT ml_rmse(a * s, p * s), ml_r2(a * s, p * s) {rows}", scale)
    assert rmse / scale == approx(np.sqrt(14 / 4))
    assert r2 == approx(1 - 14 / (4 * np.var([1, 3, 8, 400])))


def test_exactly_predicted_large_value_does_not_mask_other_errors(module_db):
    rows = "FROM (VALUES (1e200::float8, 1e200::float8), (5, 2)) t(a, p)"
    assert module_db.row(f"SELECT ml_mse(a, p), ml_r2(a, p) {rows}") == (4.5, 1)


@pytest.mark.parametrize(
    "call", ["mse(0, a)", "mae(0, a)", "r2(a, 0)", "rmse(a, -a)", "accuracy(1, 1, abs(a))"]
)
def test_float8_overflow_is_an_error(module_db, call):
    query = f"SELECT ml_{call} FROM unnest('{{1e308,-1e308}}'::float8[]) a"
    module_db.fails(query, state="22003", message=f"ml_{call.split('(')[0]} overflows")


def test_r2_with_a_large_offset(module_db):
    query = "SELECT ml_r2(1e15 + i, 1e15 + i + 1) FROM generate_series(0, 9) i"
    assert module_db.one(query) == approx(1 - 10 / 82.5)


@pytest.mark.parametrize("decimals", [12, 3])
def test_long_curves_are_downsampled_to_exact_points(db, decimals):
    rng = np.random.default_rng(0)
    y = rng.random(20_000) < 0.1
    score = np.round(rng.normal(size=len(y)) + y, decimals)
    score[:3000] = 0.5
    db.load("t", {"y": y, "s": score})

    roc = np.array(db.rows("SELECT (unnest(ml_roc_curve(y, s))).* FROM t"))
    fpr, tpr, thresholds = sk.roc_curve(y, score, drop_intermediate=False)
    is_retained = np.isin(thresholds, roc[:, 0]) | (np.arange(len(fpr)) == 0)
    assert 300 < len(roc) <= 1000
    assert roc[:, 1:3] == approx(np.column_stack([fpr, tpr])[is_retained])
    assert list(roc[-1, 1:]) == [1, 1, approx(sk.auc(fpr, tpr))]
    assert sk.auc(roc[:, 1], roc[:, 2]) == pytest.approx(sk.auc(fpr, tpr), abs=1e-4)
    assert db.one("SELECT cardinality(ml_pr_curve(y, s)) FROM t") == len(roc) - 1

    residuals = db.array("SELECT (unnest(ml_residuals(y, s))).residual FROM t")
    assert 990 < len(residuals) <= 1000
    assert (residuals[0], residuals[-1]) == ((y - score).min(), (y - score).max())
    quartiles = np.quantile(y - score, [0.25, 0.5, 0.75])
    assert np.quantile(residuals, [0.25, 0.5, 0.75]) == pytest.approx(quartiles, abs=0.01)
