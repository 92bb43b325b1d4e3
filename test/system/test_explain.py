"""ml_explain: sums, exact Shapley values, and the approximation for other models."""

from itertools import combinations
from math import comb

import numpy as np
import pytest


@pytest.fixture(scope="module")
def mixed_type_tables(module_db):
    module_db.execute(
        """CREATE TABLE t AS SELECT i, sin(i) AS a, nullif(i % 7, 3) AS "b ""2""\",
           (ARRAY['O''Hare', '서울', NULL])[1 + i % 3] AS port, ARRAY[cos(i), sin(2 * i)] AS v,
           sin(i) + cos(i) + i % 3 + sin(i * i) AS amount FROM generate_series(1, 300) i"""
    )
    for name, target in [
        ("regression", "amount"),
        ("binary", "amount > 1"),
        ("multiclass", "chr(97 + width_bucket(amount, 0, 2, 1))"),
    ]:
        module_db.execute(
            f'''CREATE VIEW t_{name} AS SELECT a, "b ""2""", port, v, {target} AS y FROM t'''
        )


MODELS = [
    ("linear", {"basis": {"a": "spline:4"}}, ["regression"]),
    ("logistic", {"alpha": 0.01}, ["binary", "multiclass"]),
    ("logistic", {"pca": 3}, ["binary", "multiclass"]),
    ("svm", {}, ["binary"]),
    ("svm", {"kernel": "rbf"}, ["regression", "binary", "multiclass"]),
    ("tree", {}, ["regression", "binary", "multiclass"]),
    ("forest", {"n_estimators": 5}, ["regression", "binary", "multiclass"]),
    ("boosting", {"n_estimators": 10}, ["regression", "binary", "multiclass"]),
    ("boosting", {"n_estimators": 10, "pca": 3}, ["binary"]),
    ("knn", {}, ["regression", "binary", "multiclass"]),
    ("bayes", {}, ["binary", "multiclass"]),
]


@pytest.mark.parametrize(
    ("algorithm", "options", "task"),
    [(a, options, task) for a, options, tasks in MODELS for task in tasks],
)
def test_contributions_sum_to_the_score(module_db, mixed_type_tables, algorithm, options, task):
    model = module_db.one(f"SELECT ml_train_{algorithm}(t, 'y', %s) FROM t_{task} t", options)
    if task == "regression":
        score = "ml_predict(m, t)"
    elif algorithm in ("tree", "forest", "knn"):
        score = "ml_proba(m, t, class)"
    else:
        score = "ml_decision(m, t, class)" if task == "multiclass" else "ml_decision(m, t)"
    rows = module_db.rows(
        f"SELECT class, sum(contribution), min({score}), array_agg(feature ORDER BY feature)"
        " FROM (SELECT %s::bytea AS m) m, t, ml_explain(m, t) WHERE i <= 21 GROUP BY i, class",
        model,
    )
    classes = {"regression": {None}, "binary": {"true"}, "multiclass": {"a", "b", "c"}}[task]
    assert {row[0] for row in rows} == classes and len(rows) == 21 * len(classes)
    for _, total, expected, features in rows:
        assert total == pytest.approx(expected, abs=1e-6)
        assert set(features) == {"(baseline)", "a", 'b "2"', "port", "v"} and len(features) == 5


def test_linear_model_contributions_match_expected_rows(db):
    db.load("t", {"a": [0, 2, 0, 2], "kind": list("ppqq"), "y": [1.5, 3.5, 11.5, 13.5]})
    db.one("SELECT ml_save('plain', ml_train_linear(t, 'y')) FROM t")
    query = "SELECT * FROM ml_explain('plain', %s)"
    assert db.rows(query, {"a": 4, "kind": "p"}) == [
        (None, "kind", "p", pytest.approx(-5)),
        (None, "a", "4", pytest.approx(3)),
        (None, "(baseline)", None, pytest.approx(7.5)),
    ]
    rows = db.rows(query, {"a": None, "kind": "new"})
    assert {row[1]: row[2:] for row in rows[:2]} == {
        "a": (None, pytest.approx(0)),
        "kind": ("(unseen)", pytest.approx(0)),
    }
    assert db.rows("SELECT * FROM ml_explain('plain', NULL::jsonb)") == []
    assert db.rows("SELECT * FROM ml_explain(NULL::bytea, ARRAY[1])") == []
    db.fails("SELECT ml_explain(ml_train_pca(t), '{}'::jsonb) FROM (SELECT a, y FROM t) t")


def test_array_column_value_lists_its_elements(db):
    db.load("t", {"v": np.eye(3), "y": [0.5, 1, 2]})
    model = db.one("SELECT ml_train_knn(t, 'y', %s) FROM t", {"n_neighbors": 1})
    rows = db.rows("SELECT feature, value FROM ml_explain(%s, %s)", model, {"v": [1.5, None, 0]})
    assert rows == [("v", "{1.5,NULL,0}"), ("(baseline)", None)]


def compute_shapley_values(db, model, row, baseline):
    """Applies the Shapley formula to the model's score for every coalition of features."""
    feature_count = len(row)
    coalitions = [
        frozenset(s)
        for k in range(feature_count + 1)
        for s in combinations(range(feature_count), k)
    ]
    rows = np.array(
        [[row[j] if j in s else baseline[j] for j in range(feature_count)] for s in coalitions]
    )
    db.load("coalitions", {"k": np.arange(len(coalitions)), "x": rows})
    scores = db.column("SELECT ml_decision(%s, x) FROM coalitions ORDER BY k", model)
    coalition_scores = dict(zip(coalitions, scores, strict=True))
    return [
        sum(
            (coalition_scores[s | {j}] - coalition_scores[s])
            / feature_count
            / comb(feature_count - 1, len(s))
            for s in coalitions
            if j not in s
        )
        for j in range(feature_count)
    ]


@pytest.mark.parametrize(
    ("feature_count", "options", "tolerance"),
    [
        (6, {"kernel": "rbf"}, 1e-5),  # every coalition is scored
        (11, {"kernel": "poly", "degree": 2}, 1e-5),  # antithetic sampling is exact here
        (11, {"kernel": "rbf"}, 0.03),
    ],
)
def test_kernel_svm_contributions_match_baseline_shapley_values(
    db, feature_count, options, tolerance
):
    x = np.random.default_rng(0).normal(1, 2, size=(300, feature_count))
    db.load("t", {"x": x, "y": x[:, 0] * x[:, 1] + x[:, 2] > 2})
    model = db.one("SELECT ml_train_svm(y, x, %s) FROM t", options)
    actual = dict(db.rows("SELECT feature, contribution FROM ml_explain(%s, %s)", model, x[0]))
    expected = compute_shapley_values(db, model, x[0], x.mean(axis=0))
    assert [actual[f"x{j + 1}"] for j in range(feature_count)] == pytest.approx(
        expected, abs=tolerance
    )


def test_model_can_vary_per_row(db):
    db.execute(
        "CREATE TABLE t AS SELECT g, x, g * x + 0.5 AS y"
        " FROM generate_series(1, 3) g, generate_series(-2, 2) x"
    )
    rows = db.rows(
        "SELECT g * x, contribution FROM t"
        " JOIN (SELECT g, ml_train_linear(y, ARRAY[x]) AS m FROM t GROUP BY g) m USING (g),"
        " ml_explain(m, ARRAY[x]) WHERE feature = 'x1' ORDER BY x, g"
    )
    expected, actual = np.array(rows).T
    assert actual == pytest.approx(expected, abs=1e-9)
