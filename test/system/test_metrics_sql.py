"""The metrics as SQL aggregates: argument types, errors, plans, windows and ml_evaluate."""

import numpy as np
import pytest
from sklearn import metrics as sk

SCALARS = {
    "y, p": ["auc", "pr_auc", "log_loss", "brier", "hinge_loss"],
    "y, p > 0.5": ["accuracy", "precision", "recall", "f1"],
    "v, v + p": ["mse", "rmse", "mae", "mape", "r2"],
}
CURVES = {
    "y, p": ["roc_curve", "pr_curve", "calibration", "lift"],
    "label, 'c' || id * 7 % 9": ["confusion", "class_report"],
    "v, v + p": ["residuals"],
}
FORCE_PARALLEL = (
    "SET parallel_setup_cost = 0; SET parallel_tuple_cost = 0;"
    "SET min_parallel_table_scan_size = 0; SET max_parallel_workers_per_gather = 2;"
    "SET parallel_leader_participation = off"
)


def format_calls(metrics, weight="", suffix=""):
    return [
        f"ml_{name}({args}{weight}) {suffix}" for args, names in metrics.items() for name in names
    ]


def approx(expected):
    return pytest.approx(expected, rel=1e-9, abs=1e-12, nan_ok=True)


def assert_close(left, right):
    if isinstance(left, dict):
        assert left.keys() == right.keys()
        assert_close(list(left.values()), [right[key] for key in left])
    elif isinstance(left, list | tuple):
        for a, b in zip(left, right, strict=True):
            assert_close(a, b)
    else:
        assert left == (approx(right) if isinstance(right, float | int) else right)


@pytest.fixture(scope="module")
def db(module_db):
    rng = np.random.default_rng(0)
    row_count = 6000
    x = rng.normal(size=row_count)
    p = np.round(1 / (1 + np.exp(-x)), 2)
    module_db.load(
        "t",
        {
            "id": np.arange(row_count),
            "x": x,
            "y": rng.random(row_count) < p,
            "p": np.where(rng.random(row_count) < 0.05, np.nan, p),
            "v": 10 + x + rng.normal(size=row_count),
            "label": [f"c{k}" for k in np.digitize(x + rng.normal(size=row_count), [-1, 0, 1])],
            "w": np.where(np.arange(row_count) < 300, 1.0, rng.integers(0, 4, row_count)),
        },
    )
    module_db.execute("ANALYZE t")
    return module_db


@pytest.mark.parametrize("weight", ["", ", w"])
@pytest.mark.parametrize("grouping", ["", "GROUP BY w ORDER BY w"])
def test_parallel_plans_match_serial_plans(db, weight, grouping):
    columns = ", ".join(
        f"to_jsonb({call})" for call in format_calls(SCALARS, weight) + format_calls(CURVES, weight)
    )
    query = f"SELECT {columns} FROM t {grouping}"
    with db.connect() as parallel_db:
        parallel_db.execute(FORCE_PARALLEL)
        assert "Partial" in "".join(parallel_db.column(f"EXPLAIN {query}"))
        assert_close(parallel_db.rows(query), db.rows(query))


def test_groups_and_filters_match_where(db):
    columns = ", ".join(format_calls(SCALARS))
    expected = [db.row(f"SELECT {columns} FROM t WHERE id % 3 = {g}") for g in range(3)]
    expected.append(db.row(f"SELECT {columns} FROM t"))
    assert_close(
        db.rows(f"SELECT {columns} FROM t GROUP BY ROLLUP (id % 3) ORDER BY id % 3"), expected
    )
    filtered = ", ".join(format_calls(SCALARS, suffix="FILTER (WHERE id % 3 = 1)"))
    assert_close(db.row(f"SELECT {filtered} FROM t"), expected[1])


def test_no_rows_give_null(db):
    columns = ", ".join(format_calls(SCALARS) + format_calls(CURVES))
    assert set(db.row(f"SELECT {columns} FROM t WHERE id < 0")) == {None}
    assert (
        db.row("SELECT ml_auc(NULL, NULL), ml_mse(1, 'NaN'::float8), ml_mae(1, 2, 0)")
        == (None,) * 3
    )


@pytest.mark.parametrize(
    "frame, first, last",
    [
        ("ROWS UNBOUNDED PRECEDING", -9999, 0),
        ("ROWS 3 PRECEDING", -3, 0),
        ("ROWS BETWEEN 400 PRECEDING AND 50 FOLLOWING", -400, 50),
        ("ROWS BETWEEN 1 FOLLOWING AND UNBOUNDED FOLLOWING", 1, 9999),
        ("RANGE BETWEEN 20 PRECEDING AND 10 PRECEDING", -20, -10),
    ],
)
def test_window_matches_the_aggregate_of_its_frame(db, frame, first, last):
    metrics = SCALARS | {"y, x": ["auc", "pr_auc"]}
    windowed = ", ".join(format_calls(metrics, ", w", "FILTER (WHERE id % 11 > 0) OVER f"))
    rows = db.rows(f"SELECT {windowed} FROM t WINDOW f AS (ORDER BY id {frame}) ORDER BY id")
    for i in [*range(6), *range(100, 6000, 611), 5998, 5999]:
        where = f"id % 11 > 0 AND id BETWEEN {i + first} AND {i + last}"
        assert_close(
            rows[i],
            db.row(f"SELECT {', '.join(format_calls(metrics, ', w'))} FROM t WHERE {where}"),
        )


def test_curves_in_a_window(db):
    windowed = ", ".join(format_calls(CURVES, suffix="OVER (ORDER BY id ROWS 9 PRECEDING)"))
    running = ", ".join(format_calls(CURVES, suffix="OVER (ORDER BY id)"))
    plain = ", ".join(format_calls(CURVES))
    for columns, first in ((windowed, 20), (running, 0)):
        last = db.rows(f"SELECT {columns} FROM t WHERE id < 30 ORDER BY id")[-1]
        assert last == db.row(f"SELECT {plain} FROM t WHERE id BETWEEN {first} AND 29")


def test_large_values_and_weights_have_no_effect_after_leaving_the_frame(db):
    rows = """(VALUES (1, true, 1e30, 1e20), (2, true, 1, 1), (3, false, 2, 1), (4, true, 3, 1))
        t(i, y, v, w) WINDOW f AS (ORDER BY i ROWS 2 PRECEDING)"""
    query = f"SELECT ml_mae(v, 0) OVER f, ml_pr_auc(y, 0, w) OVER f FROM {rows}"
    assert db.rows(query)[-1] == (2, approx(2 / 3))


@pytest.mark.parametrize("type_name", ["int2", "int4", "int8", "float4", "float8", "numeric(5, 2)"])
def test_every_numeric_type_is_accepted(db, type_name):
    y, s = f"y::{type_name}", f"s::{type_name}"
    query = f"""SELECT ml_auc({y}, {s}, 2::{type_name}), ml_mae({y}, {s}), ml_accuracy({y}, s),
        ml_accuracy({y}, s::text), ml_accuracy(y = 1, {s}), ml_recall({y}, s > 2)
        FROM (VALUES (1, 3), (0, 2), (1, 1), (0, 0)) t(y, s)"""
    assert db.row(query) == (0.75, 1, 0.5, 0.5, 0.5, 0.5)


def test_non_numeric_types_are_accepted(db):
    db.execute("CREATE TYPE size AS ENUM ('small', 'large'); CREATE DOMAIN flag AS bool")
    query = """SELECT ml_accuracy(true, 'true'::text), ml_f1(true::flag, 'true'),
        ml_accuracy('a', 'b'), ml_accuracy('a'::char(3), 'a'::varchar),
        ml_accuracy(3.5, '3.50'::text), ml_accuracy(0.1::real, '0.1'::text),
        ml_mae(2.5::money, 2), ml_mae('1970-01-02'::date, 0)"""
    assert db.row(query) == (1, 1, 0, 1, 1, 1, 0.5, 86400)

    def get_class_order(actual, predicted):
        return db.column(f"SELECT (unnest(ml_class_report({actual}, {predicted}))).class")[:2]

    assert get_class_order("'large'::size", "'small'::text") == ["small", "large"]
    assert get_class_order("10", "'9'::text") == ["9", "10"]
    assert get_class_order("true", "'false'::text") == ["false", "true"]


@pytest.mark.parametrize(
    "call, state, message, hint",
    [
        ("ml_auc('Yes'::text, 0.5)", "42804", "actual values of type text", "churn = 'Yes'"),
        ("ml_auc(true, 'Yes'::text)", "42804", "predicted values of type text", "ml_predict"),
        ("ml_auc(2, 0.5)", "22000", "actual value 2 is not 0 or 1", "label first"),
        ("ml_auc(0.7, true)", "22000", "0.7 is not 0 or 1", "label first"),
        ("ml_log_loss(true, 1.5)", "22000", "1.5 is not a probability", "0 to 1"),
        ("ml_calibration(true, -1)", "22000", "not a probability", "0 to 1"),
        ("ml_accuracy(true, 0.73)", "22000", "0.73 is not a label", "ml_classify"),
        ("ml_accuracy('Yes'::text, 0.73)", "22000", "0.73 is not a label", "ml_classify"),
        ("ml_confusion(0.73, 1)", "22000", "0.73 is not a label", "ml_classify"),
        ("ml_f1(1, 0.73::float8)", "22000", "0.73 is not a label", "> 0.5"),
        ("ml_accuracy('cat'::text, true)", "42804", '"cat" cannot be compared', "same kind"),
        ("ml_accuracy(1, ARRAY[1])", "42804", "integer[]", "one label"),
        ("ml_accuracy(9007199254740993, 9007199254740992)", "22000", "too large", "text"),
        ("ml_mse(point(1, 2), 1)", "42804", "point", "number"),
        ("ml_mse(1, 'Infinity'::float8)", "22000", "not finite", "FILTER"),
        ("ml_mse(1, 1, -1)", "22000", "weight of a row is negative", "at least 0"),
        ("ml_auc(true, 1, NULL)", "22000", "weight of a row is NULL", "at least 0"),
        ("ml_auc(y, p, 1e-200) FROM t", "22000", "weights are too small", "factor"),
        ("ml_confusion(id, id) FROM t", "54000", "1000 distinct labels", "ml_residuals"),
    ],
)
def test_invalid_arguments_are_rejected(db, call, state, message, hint):
    db.fails(f"SELECT {call}", state=state, message=message, hint=hint)


def test_buffered_rows_count_against_max_memory(db):
    with db.connect() as limited_db:
        limited_db.execute("SET fitmodel.max_memory = '1MB'")
        query = "SELECT ml_auc(i % 2, i) FROM generate_series(1, 300000) i"
        limited_db.fails(query, state="53200", message="fitmodel.max_memory")
        assert limited_db.one("SELECT ml_auc(i > 5, i) FROM generate_series(1, 9) i") == 1


def train_model(db, learner, target, where="true"):
    query = f"SELECT ml_train_{learner}(t, '{target}', %s) FROM t WHERE {where}"
    return db.one(query, {"features": ["x"]})


def test_evaluate_binary_classifier(db):
    model = train_model(db, "logistic", "y")
    rows = db.frame("SELECT y, w, ml_predict(%s, t) AS p FROM t", model)
    scores = {
        "auc": sk.roc_auc_score,
        "pr_auc": sk.average_precision_score,
        "log_loss": sk.log_loss,
        "brier": sk.brier_score_loss,
    }
    expected = {
        name: function(rows.y, rows.p, sample_weight=rows.w) for name, function in scores.items()
    }
    for name in ("accuracy", "precision", "recall", "f1"):
        expected[name] = getattr(sk, f"{name}_score")(rows.y, rows.p > 0.5, sample_weight=rows.w)
    expected |= {"rows": (rows.w > 0).sum(), "positive": "true"}
    assert_close(db.one("SELECT ml_evaluate(%s, t, w) FROM t", model), expected)

    db.execute("SELECT ml_save('evaluated', %s)", model)
    assert_close(db.one("SELECT ml_evaluate('evaluated', to_jsonb(t), w) FROM t"), expected)
    running = db.column("SELECT ml_evaluate('evaluated', t, w) OVER (ORDER BY id) FROM t")
    assert_close(running[-1], expected)
    with db.connect() as parallel_db:
        parallel_db.execute(FORCE_PARALLEL)
        query = "SELECT ml_evaluate('evaluated', t, w) FROM t"
        assert "Partial" in "".join(parallel_db.column(f"EXPLAIN {query}"))
        assert_close(parallel_db.one(query), expected)
    assert db.one("SELECT ml_evaluate(NULL::bytea, t) FROM t") is None


def test_evaluate_multiclass_with_an_unseen_class(db):
    model = train_model(db, "logistic", "label", "label <> 'c3'")
    rows = db.frame(
        "SELECT label, ml_classify(%s, t) AS predicted, ml_proba(%s, t) FROM t", model, model
    )
    probabilities = np.column_stack([np.stack(rows.ml_proba), np.zeros(len(rows))])
    one_hot = np.eye(4)[rows.label.str[1].astype(int)]
    precision, recall, f1, _ = sk.precision_recall_fscore_support(
        rows.label, rows.predicted, average="macro", zero_division=0
    )
    expected = {
        "rows": len(rows),
        "rows_unseen": (rows.label == "c3").sum(),
        "accuracy": sk.accuracy_score(rows.label, rows.predicted),
        "precision": precision,
        "recall": recall,
        "f1": f1,
        "log_loss": sk.log_loss(rows.label, probabilities),
        "brier": ((one_hot - probabilities) ** 2).sum(axis=1).mean(),
    }
    with db.connect() as parallel_db:
        parallel_db.execute(FORCE_PARALLEL)
        for connection in (db, parallel_db):
            assert_close(connection.one("SELECT ml_evaluate(%s, t) FROM t", model), expected)


def test_evaluate_a_model_for_each_group(db):
    db.execute(
        "CREATE TABLE per_label AS SELECT label, ml_train_linear(t, 'v', %s) AS model "
        "FROM t GROUP BY label",
        {"features": ["x"]},
    )
    names = ["r2", "rmse", "mse", "mae", "mape"]
    metric_calls = ", ".join(f"ml_{name}(v, ml_predict(model, t))" for name in names)
    actual, *expected = db.row(
        f"SELECT ml_evaluate(model, t), {metric_calls} FROM t JOIN per_label USING (label)"
    )
    assert_close(actual, dict(zip(names, expected, strict=True)) | {"rows": 6000})


@pytest.mark.parametrize("weight", ["w", "w / 7 + (id = 50)::int * 1e18"])
@pytest.mark.parametrize(
    "learner, target", [("logistic", "y"), ("logistic", "label"), ("linear", "v")]
)
def test_evaluate_in_a_sliding_frame(db, learner, target, weight):
    model = train_model(db, learner, target, "label <> 'c3'")
    call = f"ml_evaluate(%s, t, {weight})"
    frame = "OVER (ORDER BY id ROWS 7 PRECEDING)"
    actual = db.column(f"SELECT {call} {frame} FROM t WHERE id < 400 ORDER BY id", model)
    groups = "t JOIN generate_series(0, 399) last ON id BETWEEN last - 7 AND last"
    expected = db.column(f"SELECT {call} FROM {groups} GROUP BY last ORDER BY last", model)
    # In frames that contain the 1e18 weight, R2 depends on the summation order.
    assert_close(actual[:50] + actual[58:], expected[:50] + expected[58:])


def test_evaluate_errors(db):
    classifier, regressor = train_model(db, "logistic", "y"), train_model(db, "linear", "v")
    query = "SELECT ml_evaluate(CASE WHEN id < 9 THEN %s ELSE %s END, t) FROM t"
    db.fails(query, classifier, regressor, state="22000", message="differ in their task")
    db.fails("SELECT ml_evaluate(%s, s) FROM (SELECT x FROM t) s", classifier, message='"y"')
    query = "SELECT ml_evaluate((SELECT ml_train_pca(ARRAY[x, v]) FROM t), ARRAY[x, v]) FROM t"
    db.fails(query, state="22023", message="without a target")
