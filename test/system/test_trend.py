"""The trend stage: forecasts follow a validated trend, and stay level without one."""

import json

import numpy as np
import pandas as pd
import pytest

DAYS = np.arange(730)
DETAIL_QUERY = "SELECT coalesce(detail, '') FROM ml_features(%s) WHERE column_name = 'day'"


def to_dates(days):
    return np.datetime64("2024-01-01", "s") + np.asarray(days) * 86400


def make_noise(size, seed=0):
    return np.random.default_rng(seed).normal(size=size)


def load_series(db, y, days=DAYS, **columns):
    db.load("past", {"day": to_dates(days), "y": y} | columns)


def train_model(db, algorithm="boosting", options=None):
    options = {"task": "regression"} | (options or {})
    return db.one(f"SELECT ml_train_{algorithm}(t, 'y', %s) FROM past t", options)


def predict_days(db, model, days, store=None):
    return db.array(
        """SELECT ml_predict(%s, t) FROM unnest(%s::int[]) WITH ORDINALITY u(i, n),
           LATERAL (SELECT date '2024-01-01' + i AS day, %s::text AS store) t ORDER BY n""",
        model,
        np.asarray(days),
        store,
    )


def load_stores(db, growth_rates, first_days=(0, 0, 0)):
    """Stores of sizes 100, 200 and 400, which grow by these rates per 730 days."""
    frames = [
        pd.DataFrame({"day": to_dates(DAYS), "store": f"s{k}"})
        .assign(y=100 * 2**k * np.exp(rate * DAYS / 730 + 0.03 * make_noise(730, k)))
        .iloc[first_days[k] :]
        for k, rate in enumerate(growth_rates)
    ]
    db.load("past", pd.concat(frames))


def test_reported_and_future_r2_agree(db):
    days = np.arange(820)
    y = 100 + days / 4 + 30 * np.isin(days % 7, (5, 6)) + 3 * make_noise(820)
    load_series(db, y[:730])
    reported = db.one("SELECT (metrics->'r2')::float8 FROM ml_fit('m', 'past', 'y')")
    errors = predict_days(db, db.one("SELECT ml_model('m')"), days[730:]) - y[730:]
    assert reported > 0.9 and 1 - np.mean(errors**2) / np.var(y[730:]) > 0.9


@pytest.mark.parametrize(
    ("algorithm", "options"),
    [
        ("boosting", {"loss": "absolute"}),
        ("boosting", {"loss": "huber"}),
        ("boosting", {"loss": "quantile", "quantile": 0.7}),
        ("forest", {"n_estimators": 10}),
        ("tree", {}),
        ("knn", {}),
        ("svm", {"loss": "squared_hinge"}),
    ],
)
def test_a_linear_trend_continues(db, algorithm, options):
    load_series(db, DAYS / 2 - 100 + make_noise(730))
    model = train_model(db, algorithm, options)
    assert predict_days(db, model, [800, 1000]) == pytest.approx([300, 400], abs=5)


def test_a_log_link_has_an_offset(db):
    load_series(db, np.random.default_rng(0).poisson(20 * np.exp(DAYS / 730)))
    model = train_model(db, options={"loss": "poisson"})
    assert predict_days(db, model, range(730, 900)).mean() == pytest.approx(
        20 * np.exp(815 / 730), rel=0.05
    )
    assert db.one("SELECT avg(ml_predict(%s, t)) / avg(y) FROM past t", model) == pytest.approx(
        1, abs=0.005
    )


def test_each_series_has_its_own_factor(db):
    rates = (0.4, -0.4, 0.2)
    load_stores(db, rates)
    model = train_model(db, options={"max_features": "all"})
    assert "multiplicative trend by store" in db.one(DETAIL_QUERY, model)
    for k, rate in enumerate(rates):
        forecast = predict_days(db, model, range(880, 920), f"s{k}").mean()
        assert forecast == pytest.approx(100 * 2**k * np.exp(rate * 900 / 730), rel=0.04)
    assert np.isfinite(predict_days(db, model, [900], "unseen")).all()


def test_a_changing_mix_of_series_is_no_trend(db):
    load_stores(db, (0, 0, 0), first_days=(0, 250, 500))
    assert "trend" not in db.one(DETAIL_QUERY, train_model(db, "tree"))


@pytest.mark.parametrize(
    "level",
    [0 * DAYS, 30 * (DAYS > 365), 30 * (DAYS > 690), np.cumsum(make_noise(730, 1))],
    ids=["noise", "old shift", "recent shift", "random walk"],
)
def test_no_trend_is_invented(db, level):
    load_series(db, 100 + level + make_noise(730))
    assert "trend" not in db.one(DETAIL_QUERY, train_model(db, "tree"))


def test_a_date_of_birth_has_no_trend_unless_it_orders_the_rows(db):
    days = np.random.default_rng(0).integers(-60 * 365, -20 * 365, 500)
    load_series(db, -days / 365 + make_noise(500), days)
    assert "trend" not in db.one(DETAIL_QUERY, train_model(db, "tree"))
    db.execute("SELECT ml_fit('m', 'past', 'y', 'tree', order_by => 'day', holdout => 0)")
    assert "trend" in db.one(DETAIL_QUERY, db.one("SELECT ml_model('m')"))


def test_outliers_and_sentinel_dates_do_not_change_the_slope(db):
    y, days = DAYS / 2 + make_noise(730), DAYS.copy()
    y[[100, 400, 650]] = 99999
    days[5] = -45000
    load_series(db, y, days)
    model = train_model(db, options={"loss": "absolute"})
    assert np.median(predict_days(db, model, range(880, 921))) == pytest.approx(450, abs=10)


def test_a_trend_ends_after_one_training_range(db):
    load_series(db, DAYS / 2 - 100 + make_noise(730))
    forecasts = predict_days(db, train_model(db), [1458, 5000, 10**8])
    assert forecasts == pytest.approx([1458 / 2 - 100] * 3, abs=15)


def test_a_positive_target_stays_positive(db):
    load_series(db, 400 - DAYS / 2 + make_noise(730))
    assert (predict_days(db, train_model(db), [750, 900, 5000]) > 0).all()


def test_explanations_and_importance_credit_the_time(db):
    load_stores(db, (0.5, 0.5, 0.5))
    db.execute("UPDATE past SET y = y / 10 / 2 ^ right(store, 1)::int")
    model = train_model(db)
    assert db.one("SELECT importance FROM ml_importance(%s) WHERE feature = 'day'", model) > 0.9
    row = "(SELECT date '2026-06-01' AS day, 's1' AS store) t"
    terms = dict(
        db.rows(
            f"""SELECT term, sum(contribution) FROM {row}, ml_explain_terms(%s, t) GROUP BY 1""",
            model,
        )
    )
    prediction = db.one(f"SELECT ml_predict(%s, t) FROM {row}", model)
    assert sum(terms.values()) == pytest.approx(prediction)
    assert terms["trend(day)"] == pytest.approx(prediction - 10 * np.exp(0.25), abs=0.3)


def test_the_row_order_and_threads_do_not_matter(db):
    load_stores(db, (0.4, -0.4, 0.2))
    query = """
        SELECT array_agg(ml_predict(m, p) ORDER BY day, store) FROM past p,
        (SELECT ml_train_boosting(t, 'y', '{{"weight": "w", "n_estimators": 10}}') m
         FROM (SELECT *, 1 + sin(y) / 2 AS w FROM past ORDER BY {}) t) s"""
    with db.settings({"fitmodel.threads": 1}):
        expected = db.one(query.format("y"))
    assert db.one(query.format("day DESC")) == expected


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("trend.feature", [1]),
        ("trend.form", [3]),
        ("trend.range", [1, 1]),
        ("trend.series", [0]),
        ("trend.slopes", [1]),
        ("trend.slopes", [1e300, 0]),
        ("trend.variance_fraction", [2]),
    ],
)
def test_corrupt_fields_are_rejected(db, name, values):
    load_series(db, DAYS[:50] + 0.5, DAYS[:50], x=np.ones(50))
    document = json.loads(db.one("SELECT ml_export(%s, 'json')", train_model(db, "tree")))
    stage = next(f for f in document["fields"] if f["name"] == "stages")["values"][0]
    next(f for f in stage["fields"] if f["name"] == name)["values"] = values
    db.fails("SELECT ml_import('json', %s)", json.dumps(document), state="XX001", detail=name)
