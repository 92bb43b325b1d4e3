"""The calendar stage: which fields a timestamp gives, their values, and their form per learner."""

import json

import numpy as np
import pytest

DETAIL_QUERY = "SELECT detail FROM ml_features(%s) WHERE column_name = 'at'"
FORCED = {"encode": {"at": "calendar"}}


def create_events(db, step, row_count, target="sin(i)", start="2020-01-01"):
    db.execute(f"""
        CREATE TABLE events AS
        SELECT at, ({target})::float8 AS y
        FROM generate_series(0, {row_count - 1}) i,
             LATERAL (SELECT timestamp '{start}' + i * interval '{step}' AS at) s""")


def train_model(db, algorithm, options=None):
    options = {"task": "regression"} | (options or {})
    return db.one(f"SELECT ml_train_{algorithm}(t, 'y', %s) FROM events t", options)


@pytest.mark.parametrize(
    ("step", "row_count", "expected"),
    [
        ("1 hour", 24, "time"),
        ("1 hour", 72, "time, hour"),
        ("1 day", 300, "time, day of week, day of month"),
        ("1 day", 730, "time, day of week, day of month, month, day of year"),
        ("7 days", 20, "time, day of month"),
        ("1 month", 300, "time, day of week, month"),
    ],
)
def test_a_field_must_vary_and_recur(db, step, row_count, expected):
    create_events(db, step, row_count)
    detail = db.one(DETAIL_QUERY, train_model(db, "tree", {"max_depth": 1}))
    assert (detail or "time") == expected


@pytest.mark.parametrize(
    ("unit", "name"),
    [("hour", "hour"), ("isodow", "day_of_week"), ("day", "day_of_month"), ("month", "month")],
)
def test_fields_equal_those_of_extract_at_any_date(db, unit, name):
    """A tree learns the field from recent dates, and must reproduce it on all others."""
    create_events(db, "7 hours", 3000, f"extract({unit} FROM at)")
    model = train_model(db, "tree", {"min_samples_leaf": 1, "max_depth": 30})
    assert f"{name}(at)" in db.one("SELECT ml_export(%s, 'dot')", model)
    mismatches = db.column(
        f"""SELECT at::text
            FROM unnest('{{4713-01-01 BC, 0002-12-20 BC, 1899-12-20, 1969-12-20, 1999-12-20,
                           294275-12-20}}'::timestamp[]) origin,
                 generate_series(0, 150) i,
                 LATERAL (SELECT origin + i * interval '13 hours' AS at) t
            WHERE abs(ml_predict(%s, t) - extract({unit} FROM at)) > 1e-3""",
        model,
    )
    assert mismatches == []


def test_day_of_year_counts_leap_days(db):
    create_events(db, "1 day", 2200, "(extract(doy FROM at) > 100)::int")
    model = train_model(db, "tree", {"max_depth": 1, "max_bins": 1024})
    assert db.one(
        """SELECT bool_and(round(ml_predict(%s, t)) = (extract(doy FROM at) > 100)::int)
           FROM unnest('{1900, 2000, 2100, 2400, 2404}'::int[]) year, generate_series(0, 365) i,
                LATERAL (SELECT make_date(year, 1, 1) + i AS at) t""",
        model,
    )


@pytest.mark.parametrize("algorithm", ["boosting", "forest", "knn", "svm"])
def test_a_weekly_cycle_continues_far_ahead(db, algorithm):
    create_events(db, "1 day", 280, "(extract(isodow FROM at) > 5)::int")
    saturday, wednesday = db.column(
        """SELECT ml_predict(%s, t)
           FROM (VALUES (date '2050-01-01'), (date '2050-01-05')) t(at)""",
        train_model(db, algorithm),
    )
    assert saturday > 0.75 and wednesday < 0.25


def test_the_weekday_of_a_date_of_birth_is_omitted(db):
    rng = np.random.default_rng(0)
    days = rng.integers(0, 50 * 365, 1000)
    db.load("events", {"at": np.datetime64("1950-01-01", "s") + days * 86400, "y": days / 365})
    for algorithm in ("tree", "knn"):
        assert db.one(DETAIL_QUERY, train_model(db, algorithm)) in (None, "time")
    assert "day of week" in db.one(DETAIL_QUERY, train_model(db, "tree", FORCED))


def test_a_linear_model_gets_categories_only_on_request(db):
    create_events(db, "1 day", 28, "i + 10 * (extract(isodow FROM at) = 7)::int")
    query = "SELECT term, estimate FROM ml_coefficients(%s)"
    assert list(dict(db.rows(query, train_model(db, "linear")))) == ["(intercept)", "at"]
    estimates = dict(db.rows(query, train_model(db, "linear", FORCED)))
    assert estimates["at"] == pytest.approx(1 / 86400)
    assert estimates["day_of_week(at)=7"] == pytest.approx(10)
    assert estimates["day_of_week(at)=3"] == pytest.approx(0, abs=1e-6)


@pytest.mark.parametrize("options", [{"encode": {"at": "number"}}, {"monotone": {"at": 1}}])
def test_number_and_monotone_leave_only_the_time(db, options):
    create_events(db, "1 day", 200, "i / 10.0 + 5 * (extract(isodow FROM at) > 5)::int")
    predictions = db.array(
        """SELECT ml_predict(%s, t) FROM generate_series(0, 250) i,
           LATERAL (SELECT date '2020-01-01' + i AS at) t ORDER BY i""",
        train_model(db, "boosting", options),
    )
    assert len(set(predictions[200:])) == 1
    assert "encode" in options or (np.diff(predictions) >= 0).all()


@pytest.mark.parametrize("algorithm", ["boosting", "knn", "linear"])
def test_tiny_groups_and_null_times(db, algorithm):
    create_events(db, "5 hours", 66)
    db.execute("""
        CREATE TABLE grouped AS
        SELECT CASE WHEN g <> 4 AND (g <> 7 OR y > 0) THEN at END AS at, y + g AS y, y AS x, g
        FROM (SELECT *, floor(sqrt(row_number() OVER (ORDER BY at) - 1))::int AS g
              FROM events) s""")
    predictions = db.array(
        f"""SELECT ml_predict(m, t) FROM grouped t JOIN
            (SELECT g, ml_train_{algorithm}(t, 'y', %s) m FROM grouped t GROUP BY g) s USING (g)""",
        FORCED | {"task": "regression", "exclude": "g"},
    )
    assert len(predictions) == 66 and np.isfinite(predictions).all()


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("calendar.form", [3]),
        ("calendar.features", [1]),
        ("calendar.fields", [32]),
        ("calendar.ranges", [1, 0]),
        ("calendar.seen_values", [1, 0, 1, 1]),
    ],
)
def test_corrupt_fields_are_rejected(db, name, values):
    create_events(db, "1 day", 30)
    model = db.one("SELECT ml_train_tree(t, 'y') FROM (SELECT *, 1 AS x FROM events) t")
    document = json.loads(db.one("SELECT ml_export(%s, 'json')", model))
    (stage,) = next(f for f in document["fields"] if f["name"] == "stages")["values"]
    next(f for f in stage["fields"] if f["name"] == name)["values"] = values
    db.fails("SELECT ml_import('json', %s)", json.dumps(document), state="XX001", detail=name)
