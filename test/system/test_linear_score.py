"""The linear_score stage and its ridge solver, against scikit-learn and known signals."""

import json

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse import csr_matrix
from sklearn.linear_model import LogisticRegression, PoissonRegressor, Ridge
from sklearn.metrics import log_loss, mean_poisson_deviance, mean_squared_error
from threadpoolctl import threadpool_limits

ROW_COUNT = 2400
TRAINING_ROW_COUNT = 1600
WORDS = np.array([first + second for first in "bcdfghjklmnp" for second in "aeiouyrstw"])
CLASS_COUNT = 18  # more than one group of SIMD lanes
TRAINING_ROWS = f"id < {TRAINING_ROW_COUNT}"
AS_TEXT = {"encode": {"body": "text"}}
LOSSES = {"value": {}, "count": {"loss": "poisson"}, "flag": {}, "label": {}}


@pytest.fixture(scope="module")
def database(module_db):
    return module_db


@pytest.fixture(scope="module")
def rows(database):
    """Each target is linear in the words of `body`, which are also `tags` and the array `x`."""
    rng = np.random.default_rng(0)
    indexes = np.argsort(rng.random((ROW_COUNT, len(WORDS))))[:, :8]
    x = np.zeros((ROW_COUNT, 128))
    np.put_along_axis(x, indexes, 1, axis=1)
    scores = x @ rng.normal(size=(128, CLASS_COUNT))
    amount = rng.normal(size=ROW_COUNT)
    frame = pd.DataFrame(
        {
            "id": np.arange(ROW_COUNT),
            "body": [" ".join(words) for words in WORDS[indexes]],
            "tags": WORDS[indexes].tolist(),
            "x": x.tolist(),
            "amount": amount,
            "account": [f"a{key}" for key in rng.integers(0, 400, ROW_COUNT)],
            "w": rng.uniform(0.5, 2, ROW_COUNT),
            "value": 1000 + scores[:, 0] + rng.normal(size=ROW_COUNT),
            "count": rng.poisson(3 * np.exp(scores[:, 0] / 4)).astype(float),
            "flag": scores[:, 0] + rng.logistic(size=ROW_COUNT) > 1,
            "label": [f"c{k:02}" for k in (scores + rng.gumbel(size=scores.shape)).argmax(axis=1)],
            "mixed": scores[:, 0] + 2 * np.sign(amount) + rng.normal(size=ROW_COUNT),
            "noise": rng.random(ROW_COUNT) < 0.5,
        }
    )
    return database.load("samples", frame, {"tags": "text[]"})


def train(db, features, target, source=None, algorithm="boosting", **options):
    source = source or f"SELECT * FROM samples WHERE {TRAINING_ROWS}"
    options = {"features": features} | (AS_TEXT if "body" in features else {}) | options
    return db.one(f"SELECT ml_train_{algorithm}(t, %s, %s) FROM ({source}) t", target, options)


def predict(db, model, function="ml_predict"):
    return db.array(
        f"SELECT {function}(%b, t) FROM samples t WHERE NOT {TRAINING_ROWS} ORDER BY id", model
    )


def compute_test_loss(rows, target, predictions):
    actual = rows[target][TRAINING_ROW_COUNT:]
    losses = {"flag": log_loss, "label": log_loss, "count": mean_poisson_deviance}
    return losses.get(target, mean_squared_error)(actual, predictions)


def compute_peer_loss(rows, target):
    """The test loss of scikit-learn's exact solution, at the better of two penalties."""
    x, losses = csr_matrix(rows.x.tolist()), []
    for penalty in (0.3, 1):
        model = {
            "value": Ridge(penalty),
            "count": PoissonRegressor(alpha=10 * penalty / TRAINING_ROW_COUNT),
        }.get(target, LogisticRegression(C=1 / penalty, tol=1e-3))
        with threadpool_limits(1):
            model.fit(x[:TRAINING_ROW_COUNT], rows[target][:TRAINING_ROW_COUNT])
        function = getattr(model, "predict_proba", model.predict)
        losses.append(compute_test_loss(rows, target, function(x[TRAINING_ROW_COUNT:])))
    return min(losses)


@pytest.mark.parametrize("target", LOSSES)
def test_loss_is_near_that_of_tuned_exact_solution(database, rows, target):
    model = train(database, ["tags"], target, **LOSSES[target])
    predictions = predict(database, model, "ml_proba" if target == "label" else "ml_predict")
    assert compute_test_loss(rows, target, predictions) < 1.05 * compute_peer_loss(rows, target)


def test_wide_array_has_linear_score_unless_round_count_is_fixed(database, rows):
    predictions = predict(database, train(database, ["x"], "value"))
    assert compute_test_loss(rows, "value", predictions) < 1.05 * compute_peer_loss(rows, "value")
    assert b"linear_score" not in train(database, ["x"], "value", n_estimators=2)


@pytest.mark.parametrize("kind", ["embedding", "series", "few_relevant"])
def test_dense_array_has_linear_score_only_if_unordered_and_diffuse(db, kind):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(400, 128))
    x = x.cumsum(axis=1) if kind == "series" else x
    db.load("vectors", {"x": x, "y": x[:, :3].sum(axis=1) if kind == "few_relevant" else x.sum(1)})
    options = {"early_stopping": True, "n_estimators": 2}
    model = db.one("SELECT ml_train_boosting(t, 'y', %s) FROM vectors t", options)
    assert (b"linear_score" in model) == (kind == "embedding")


def test_text_alone_grows_no_trees_unless_round_count_is_fixed(database, rows):
    for options, expected in (({}, 0), ({"n_estimators": 3}, 3)):
        model = train(database, ["body"], "flag", **options)
        assert database.one("SELECT ml_describe(%b)", model)["rounds"] == expected
        assert database.rows("SELECT * FROM ml_importance(%b)", model) == [("body", 1)]


@pytest.mark.parametrize("target", ["mixed", "label"])
def test_result_is_independent_of_order_threads_and_instruction_set(database, rows, target):
    results = []
    for order, threads, instruction_set in (("id", 1, "baseline"), ("w", 2, "avx512")):
        source = f"SELECT * FROM samples WHERE id < 600 ORDER BY {order}"
        settings = {"fitmodel.threads": threads, "fitmodel.instruction_set": instruction_set}
        with database.settings(settings):
            model = train(database, ["body", "amount"], target, source, weight="w", n_estimators=2)
        results.append(predict(database, model, "ml_proba" if target == "label" else "ml_predict"))
    assert_array_equal(*results)


def test_noise_target_is_not_fitted(database, rows):
    model = train(database, ["body", "account", "amount"], "noise")
    assert b"linear_score" not in model
    assert np.abs(predict(database, train(database, ["body"], "noise")) - 0.5).mean() < 0.05


@pytest.mark.parametrize(
    ("algorithm", "options"),
    [("forest", {"n_estimators": 20}), ("boosting", {"loss": "huber"})],
)
def test_scores_as_features_explain_most_variance(database, rows, algorithm, options):
    model = train(database, ["body", "amount"], "mixed", algorithm=algorithm, **options)
    assert compute_test_loss(rows, "mixed", predict(database, model)) < 0.3 * rows.mixed.var()


def test_quantile_loss_keeps_its_coverage(database, rows):
    model = train(database, ["body"], "value", loss="quantile", quantile=0.8)
    coverage = np.mean(rows.value[TRAINING_ROW_COUNT:] <= predict(database, model))
    assert coverage == pytest.approx(0.8, abs=0.06)


def test_monotone_constraint_holds_against_the_data(database, rows):
    model = train(database, ["body", "amount"], "mixed", monotone={"amount": -1})
    predictions = database.array(
        "SELECT ml_predict(%b, jsonb_build_object('body', 'ba ce', 'amount', a)) "
        "FROM generate_series(-3, 3) a ORDER BY a",
        model,
    )
    assert np.all(np.diff(predictions) <= 0)


def test_weights_select_the_rows_that_count(database, rows):
    source = """SELECT body, value, 1 AS w FROM samples WHERE id < 1600
                UNION ALL SELECT body || ' !', 2000 - value, 1e-4 FROM samples WHERE id < 1600"""
    predictions = predict(database, train(database, ["body"], "value", source, weight="w"))
    assert compute_test_loss(rows, "value", predictions) < 0.3 * rows.value.var()


def test_explanation_sums_to_score_and_importance_includes_initial_score(database, rows):
    model = train(database, ["body", "amount"], "mixed")
    for row in ({"body": "ba ce di", "amount": 1}, {"body": None, "amount": None}):
        arguments = (model, json.dumps(row))
        total = database.one("SELECT sum(contribution) FROM ml_explain(%b, %s::jsonb)", *arguments)
        assert_allclose(total, database.one("SELECT ml_predict(%b, %s::jsonb)", *arguments))
    terms = database.column(
        """SELECT term FROM ml_explain_terms(%b, '{"body": "ba ce di", "amount": 1}'::jsonb)""",
        model,
    )
    assert {"ba", "ce", "di"} <= set(terms)
    # The words have a variance of about 8, and the sign of `amount` one of 4.
    importance = dict(database.rows("SELECT * FROM ml_importance(%b)", model))
    assert importance["body"] == pytest.approx(2 / 3, abs=0.15)


@pytest.mark.parametrize("target", ["value", "flag", "label"])
def test_tiny_groups_give_finite_predictions(database, rows, target):
    """Groups of 1 to 23 rows, of which some have only NULL texts."""
    expression = "(ml_proba(model, t))[1]" if target == "label" else "ml_predict(model, t)"
    predictions = database.array(
        f"""SELECT {expression}
            FROM (SELECT ml_train_boosting(t, %s, %s) AS model
                  FROM (SELECT CASE WHEN id > 8 THEN body END AS body, amount, {target},
                               floor(sqrt(id)) AS g FROM samples WHERE id < 144) t GROUP BY g) m,
                 samples t WHERE id = 0""",
        target,
        {"features": ["body", "amount"], "on_error": "null"} | AS_TEXT,
    )
    assert np.isfinite(predictions).sum() >= 10
