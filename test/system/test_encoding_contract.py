"""What every learner must hold on a table that needs every stage."""

import json

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

ROW_COUNT = 400
FEATURES = ["x", "kind", "user_id", "created_at", "body", "tags", "settings"]
TYPES = {"tags": "text[]", "settings": "jsonb"}
TARGETS = ["amount", "flag", "grade"]
FEW_TREES = {"n_estimators": 8}
# name: (algorithm, options, targets)
LEARNERS = {
    "linear": ("linear", {}, ["amount"]),
    "logistic": ("logistic", {}, ["flag", "grade"]),
    "bayes": ("bayes", {}, ["flag", "grade"]),
    "svm": ("svm", {}, TARGETS),
    "rbf": ("svm", {"kernel": "rbf"}, TARGETS),
    "knn": ("knn", {}, TARGETS),
    "tree": ("tree", {}, TARGETS),
    "forest": ("forest", FEW_TREES, TARGETS),
    "boosting": ("boosting", FEW_TREES, TARGETS),
}
CASES = [(name, target) for name, (_, _, targets) in LEARNERS.items() for target in targets]
CLASSIFIERS = [name for name in LEARNERS if name != "linear"]


def make_sentences(rng, row_count, word_count=60):
    return [
        " ".join(f"word{w}" for w in ws) for ws in rng.integers(word_count, size=(row_count, 7))
    ]


def make_rows(row_count):
    rng = np.random.default_rng(0)
    x, user = rng.normal(size=row_count), rng.integers(90, size=row_count)
    days, is_urgent = rng.uniform(0, 900, row_count), rng.random(row_count) < 0.4
    tags = rng.integers(12, size=(row_count, 2))
    signal = x + rng.normal(size=90)[user] + days / 300 + 2 * is_urgent + (tags < 3).any(axis=1)
    signal += rng.normal(size=row_count) / 2
    frame = pd.DataFrame(
        {
            "x": x,
            "kind": rng.choice(["red", "green", "blue"], row_count),
            "user_id": [f"u{u}" for u in user],
            "created_at": (pd.Timestamp("2020-01-01") + pd.to_timedelta(days, "D")).round("s"),
            "body": [
                s + " urgent" * int(u)
                for s, u in zip(make_sentences(rng, row_count), is_urgent, strict=True)
            ],
            "tags": [f"{{t{first},t{second}}}" for first, second in tags],
            "settings": [json.dumps({"os": f"os{u % 3}", "size": int(u % 7)}) for u in user],
        }
    ).mask(rng.random((row_count, len(FEATURES))) < 0.04)
    return frame.assign(
        n=np.arange(row_count),
        w=rng.uniform(0.5, 2, row_count),
        amount=np.exp(signal / 4),
        flag=signal > np.median(signal),
        grade=pd.qcut(signal, 3, ["low", "mid", "high"]).astype(str),
    )


@pytest.fixture(scope="module")
def db(module_db):
    module_db.load("t", make_rows(ROW_COUNT), TYPES)
    return module_db


def build_options(name, **options):
    return {"features": FEATURES, "max_categories": 50} | LEARNERS[name][1] | options


def train_model(db, name, target, source="t", **options):
    return db.one(
        f"SELECT ml_train_{LEARNERS[name][0]}(t, '{target}', %s) FROM {source} t",
        build_options(name, **options),
    )


def score_rows(db, model, target, source="t"):
    function = "ml_predict" if target == "amount" else "ml_proba"
    return db.array(f"SELECT {function}(%s, t) FROM {source} t ORDER BY n", model)


@pytest.mark.parametrize(("name", "target"), CASES)
def test_weighted_fit_ignores_row_order_and_thread_count(db, name, target):
    scores = []
    for thread_count, order in (1, "n"), (3, "md5(n::text)"):
        with db.settings({"fitmodel.threads": thread_count}):
            model = train_model(db, name, target, f"(SELECT * FROM t ORDER BY {order})", weight="w")
        scores.append(score_rows(db, model, target))
    assert np.isfinite(scores).all()
    if name in ("tree", "forest", "boosting"):
        assert_array_equal(*scores)
    else:
        assert_allclose(*scores, atol=1e-5)


@pytest.mark.parametrize("name", CLASSIFIERS)
def test_class_weight_favors_its_class(db, name):
    options = {"max_depth": 2} if name in ("tree", "forest") else {}  # pure leaves ignore weights
    means = []
    for label in "false", "true":
        model = train_model(db, name, "flag", class_weight={label: 5}, **options)
        means.append(db.one("SELECT avg(ml_predict(%s, t)) FROM t", model))
    assert means[0] < means[1]


@pytest.mark.parametrize("name", CLASSIFIERS)
def test_absent_class_has_a_negligible_probability(db, name):
    model = train_model(db, name, "grade", classes=["high", "low", "mid", "none"])
    probabilities = db.array("SELECT ml_proba(%s, t, 'none') FROM t", model)
    assert probabilities.max() < 0.02


@pytest.mark.parametrize("loss", ["squared", "absolute", "huber", "quantile", "poisson"])
@pytest.mark.parametrize("name", ["linear", "boosting"])
def test_every_loss_fits_the_target(db, name, loss):
    model = train_model(db, name, "amount", loss=loss)
    assert db.one("SELECT corr(amount, ml_predict(%s, t)) FROM t", model) > 0.6


@pytest.mark.parametrize(("name", "target"), CASES)
def test_tiny_groups_give_a_finite_model_or_null(db, name, target):
    function = "ARRAY[ml_predict(model, t)]" if target == "amount" else "ml_proba(model, t)"
    encode = {"body": "text", "user_id": "target", "created_at": "calendar"}
    scores = db.column(
        f"""SELECT {function} FROM t, (
            SELECT ml_train_{LEARNERS[name][0]}(t, '{target}', %s) AS model
            FROM t WHERE n < 36 GROUP BY floor(sqrt(n))) models
        WHERE n < 5 AND model IS NOT NULL""",
        build_options(name, on_error="null", encode=encode),
    )
    assert scores and np.isfinite(np.concatenate(scores)).all()


@pytest.mark.parametrize("target", ["amount", "flag"])
@pytest.mark.parametrize(
    ("column", "value"),
    [("x", "step / 4.0 - 2"), ("created_at", "timestamp '2020-01-01' + step * interval '71 days'")],
)
def test_monotone_constraint_holds_through_the_stages(db, target, column, value):
    model = train_model(db, "boosting", target, monotone={column: -1, "settings.size": 1})
    curves = db.array(
        f"""SELECT array_agg(ml_predict(%s, to_jsonb(t) || jsonb_build_object('{column}', {value}))
                             ORDER BY step)
        FROM t, generate_series(0, 16) step WHERE n < 30 GROUP BY n""",
        model,
    )
    assert np.diff(curves).max() <= 0


@pytest.mark.parametrize(
    ("name", "options"),
    [(name, {"pca": 20}) for name in LEARNERS]
    + [("linear", {"basis": {"x": "spline:4"}}), ("logistic", {"basis": {"x": "poly:2"}})],
    ids=str,
)
def test_pca_and_basis_follow_the_other_stages(db, name, options):
    target = "amount" if name == "linear" else "flag"
    model = train_model(db, name, target, **options)
    assert db.one(f"SELECT corr({target}::int, ml_predict(%s, t)) FROM t", model) > 0.3


@pytest.mark.parametrize(
    ("name", "target", "grid"),
    [
        ("boosting", "amount", {"loss": ["squared", "absolute", "poisson"], "seed": [0]}),
        ("boosting", "flag", {"monotone": [{}, {"created_at": -1}], "max_depth": [2, 3]}),
        ("tree", "flag", {"pca": [2, 9], "max_depth": [2, 3]}),
        ("svm", "flag", {"kernel": ["linear", "rbf"], "standardize": [True, False]}),
        ("knn", "flag", {"pca": [3], "standardize": [True, False], "n_neighbors": [3, 9]}),
        ("logistic", "flag", {"alpha": [0.1, 0.01], "basis": [{}, {"x": "poly:2"}]}),
    ],
)
def test_grid_search_scores_like_separate_fits(db, name, target, grid):
    algorithm, options = LEARNERS[name][0], build_options(name)
    metric = "rmse" if target == "amount" else "auc"
    for candidate, score in db.rows(
        "SELECT options, score FROM ml_grid_search('t', %s, %s, %s, %s, 2, %s)",
        *(target, algorithm, grid, options, metric),
    ):
        expected = db.one(
            "SELECT avg((metrics ->> %s)::float8) FROM ml_cross_validate('t', %s, %s, %s, 2)",
            *(metric, target, algorithm, options | candidate),
        )
        assert score == pytest.approx(expected, abs=1e-4), candidate


def make_noise_rows(row_count, seed):
    """y depends on x alone, with a minimum log loss of 0.6. The other columns are noise."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=row_count)
    return pd.DataFrame(
        {
            "x": x,
            "user_id": [f"u{u}" for u in rng.integers(row_count, size=row_count)],
            "body": make_sentences(rng, row_count, 500),
            "y": x + rng.logistic(size=row_count) > 0,
        }
    )


@pytest.mark.parametrize(
    ("algorithm", "column", "is_oversampled"),
    [("boosting", "user_id", False), ("boosting", "body", True), ("logistic", "user_id", True)],
)
def test_replicas_do_not_leak_through_a_noise_column(db, algorithm, column, is_oversampled):
    rows = make_noise_rows(1200, 0)
    copies = rows[rows.y] if is_oversampled else rows
    db.execute("DROP TABLE IF EXISTS replicated, fresh")
    db.load("replicated", pd.concat([rows, copies, copies]))
    db.load("fresh", make_noise_rows(1200, 1))
    losses = []
    for features in ["x"], ["x", column]:
        options = {"features": features, "max_categories": 100, "encode": {"body": "text"}}
        if column != "body" or len(features) == 1:
            del options["encode"]
        query = "SELECT metrics FROM ml_fit('m', 'replicated', 'y', %s, %s)"
        holdout = db.one(query, algorithm, options)
        fresh = db.one("SELECT ml_evaluate('m', fresh) FROM fresh")
        assert holdout["auc"] < 0.82  # that of x is 0.74
        losses.append(fresh["log_loss"])
    assert losses[1] < losses[0] + 0.03


def test_linear_score_covers_all_rows_with_group_by_and_order_by(db):
    """Trees would count x twice if most training rows had no initial score."""
    rows = make_noise_rows(1500, 0)
    db.load("visits", rows.assign(shop=np.arange(1500) % 100, day=np.arange(1500) // 7))
    db.load("later_visits", make_noise_rows(1500, 1))
    options = {"features": ["x", "body"]}
    db.execute("SELECT ml_fit('m', 'visits', 'y', 'boosting', %s, 0, 'shop', 'day')", options)
    assert db.one("SELECT ml_evaluate('m', v) FROM later_visits v")["log_loss"] < 0.64


def test_compare_leaves_the_penalty_of_sparse_terms_to_the_learner(db):
    query = "SELECT algorithm, options, score FROM ml_compare('t', 'flag', %s, 2, 'auc')"
    rows = db.rows(query, {"features": ["body"]})
    options, score = next(row[1:] for row in rows if row[0] == "logistic")
    assert "alpha" not in options and score > 0.65


@pytest.mark.parametrize("covariance", ["shared", "separate"])
def test_discriminant_analysis_reads_the_collinear_scores_of_many_classes(db, covariance):
    rng = np.random.default_rng(0)
    labels = rng.integers(20, size=1000)
    bodies = [f"{s} topic{k}" for s, k in zip(make_sentences(rng, 1000), labels, strict=True)]
    db.load(covariance, {"body": bodies, "y": [f"c{k}" for k in labels]})
    query = "SELECT metrics FROM ml_fit('m', %s, 'y', 'bayes', %s)"
    assert db.one(query, covariance, {"covariance": covariance})["accuracy"] > 0.95


def test_trees_split_on_a_category_without_a_marginal_effect(db):
    """Each level has 12 rows and a slope of 2 or -2, so all its means are equal."""
    levels = np.repeat(np.arange(100), 12)
    x = np.tile([-1.0, 1.0], 600) * np.random.default_rng(0).uniform(0.5, 1.5, 1200)
    db.load("slopes", {"c": [f"v{k}" for k in levels], "x": x, "y": x * (levels % 2 * 4 - 2)})
    assert db.one("SELECT metrics FROM ml_fit('m', 'slopes', 'y')")["r2"] > 0.8
