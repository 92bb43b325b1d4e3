"""Every split obeys group_by, order_by and replicated rows, and ignores the feature list."""

import math

import numpy as np
import pytest
from sklearn.metrics import log_loss, roc_auc_score

COIN_LOG_LOSS = math.log(2)
INNER_SPLITS = [
    ("boosting", {}),
    ("boosting", {"pca": 3}),
    ("tree", {"prune": "cv"}),
    ("tree", {"prune": "holdout"}),
    ("svm", {"kernel": "rbf", "gamma": 5, "c": 10}),
]


def fit(db, source, algorithm="boosting", options=None, arguments="", target="y"):
    query = f"SELECT metrics FROM ml_fit('m', %s, %s, %s, %s {arguments})"
    return db.one(query, source, target, algorithm, options or {})


def predict(db, source):
    """The targets and the predictions of the last model."""
    return np.array(db.rows(f"SELECT y::int, ml_predict('m', t) FROM {source} t")).T


def create_customers(db):
    """500 customers with 10 visits each, and 5,000 new ones. The best log loss is 0.63."""
    db.execute(
        """SELECT setseed(0.1);
        CREATE TABLE customers AS
        SELECT cust, a, random() b, random() c, random() < 0.2 + 0.6 * a AS y
        FROM (SELECT cust, random() a FROM generate_series(1, 5500) cust) s;
        CREATE TABLE visits AS SELECT customers.*, random() AS visit
        FROM customers, generate_series(1, 10) WHERE cust <= 500;
        CREATE TABLE unseen AS SELECT *, random() AS visit FROM customers WHERE cust > 500"""
    )


@pytest.mark.parametrize("key", ["group_by", "order_by"])
@pytest.mark.parametrize(("algorithm", "options"), INNER_SPLITS, ids=str)
def test_inner_splits_obey_the_keys(db, algorithm, options, key):
    create_customers(db)
    fit(db, "visits", algorithm, options | {"exclude": ["cust"]}, f", 0, {key} => 'cust'")
    # An overfitted SVM or tree can do no better than to predict the base rate.
    assert log_loss(*predict(db, "unseen")) < COIN_LOG_LOSS + (algorithm != "boosting") * 0.02


def test_inner_splits_obey_group_by_inside_cross_validation(db):
    create_customers(db)
    losses = db.column(
        """SELECT metrics->'log_loss'
        FROM ml_cross_validate('visits', 'y', 'boosting', folds => 3, group_by => 'cust')"""
    )
    assert np.mean(losses) < COIN_LOG_LOSS + 0.02


def test_large_table_stops_early_by_group(db):
    db.execute(
        """SELECT setseed(0.2);
        CREATE TABLE t AS SELECT cust, a, b, y, random() AS visit
        FROM (SELECT cust, random() a, random() b, random() < 0.5 AS y
              FROM generate_series(1, 2000) cust) s, generate_series(1, 50)"""
    )
    fit(db, "t", arguments=", 0, group_by => 'cust'")
    assert db.one("SELECT ml_describe('m')")["validation_loss"] > COIN_LOG_LOSS - 0.02


@pytest.mark.parametrize(("algorithm", "options"), INNER_SPLITS, ids=str)
def test_inner_splits_ignore_a_constant_key(db, algorithm, options):
    create_customers(db)
    db.execute("CREATE TABLE t AS SELECT a, b, c, y, 1 AS k FROM customers WHERE cust <= 200")
    fit(db, "t", algorithm, options, ", 0, group_by => 'k', order_by => 'k'")
    assert np.isfinite(predict(db, "t")).all()


@pytest.mark.parametrize("key", ["group_by", "order_by"])
def test_forest_omits_a_leaked_out_of_bag_score(db, key):
    create_customers(db)
    fit(db, "visits", "forest", {"n_estimators": 5}, f", 0, {key} => 'cust'")
    assert "oob_score" not in db.one("SELECT ml_describe('m')")


def test_ml_fit_and_the_aggregate_fit_the_same_model(db):
    create_customers(db)
    options = {"exclude": ["cust"]}
    db.execute("CREATE TABLE t AS SELECT * FROM customers WHERE cust <= 300")
    fit(db, "t", options=options)
    model = db.one("SELECT ml_train_boosting(t, 'y', %s) FROM t", options)
    assert db.one("SELECT bool_and(ml_predict(%s, t) = ml_predict('m', t)) FROM t", model)


@pytest.mark.parametrize("id_column", ["", "row_number() OVER () AS id,"])
def test_oversampled_rows_do_not_leak(db, id_column):
    """P(y) = 0.15 a^2, so the best AUC is 0.76. Held-out AUC has a standard error of 0.045."""
    db.execute(
        f"""SELECT setseed(0.7);
        CREATE TABLE population AS SELECT i, a, b, c, d, random() < 0.15 * a^2 AS y
        FROM (SELECT i, random() a, random() b, random() c, random() d
              FROM generate_series(1, 13000) i) s;
        CREATE TABLE t AS SELECT {id_column} a, b, c, d, y
        FROM population, generate_series(1, CASE WHEN y THEN 3 ELSE 1 END) WHERE i <= 3000;
        CREATE VIEW unseen AS SELECT * FROM population WHERE i > 3000"""
    )
    options = {"features": ["a", "b", "c", "d"]}
    assert fit(db, "t", options=options)["auc"] == pytest.approx(0.72, abs=0.1)
    assert roc_auc_score(*predict(db, "unseen")) == pytest.approx(0.72, abs=0.04)
    scores = db.column(
        "SELECT metrics->'auc' FROM ml_cross_validate('t', 'y', 'knn', %s)",
        options | {"n_neighbors": 1},
    )
    assert np.mean(scores) < 0.6  # a leak would give each test replica its original: over 0.9


@pytest.mark.parametrize(("n_columns", "n_values"), [(2, 10**9), (7, 6), (20, 2)])
def test_join_multiplied_rows_score_at_chance(db, n_columns, n_values):
    rng = np.random.default_rng(0)
    original = np.repeat(np.arange(1500), rng.integers(1, 6, 1500))
    x = rng.integers(0, n_values, (1500, n_columns))[original]
    db.load_xy("t", x, (rng.random(1500) < 0.5)[original], id=np.arange(len(original)))
    scores = db.column(
        "SELECT metrics->'auc' FROM ml_cross_validate('t', 'y', 'tree', %s)",
        {"exclude": ["id"], "min_samples_leaf": 1},
    )
    assert np.mean(scores) == pytest.approx(0.5, abs=0.06)


@pytest.mark.parametrize("n_values", [3, 6])
@pytest.mark.parametrize("noise", [0, 0.2])
def test_coded_rows_that_repeat_naturally_validate_well(db, n_values, noise):
    """Each cell has a random class. A model can learn it only from other rows of that cell."""
    rng = np.random.default_rng(1)
    x = rng.integers(0, n_values, (6000, 3))
    cell_classes = rng.random((n_values,) * 3) < 0.5
    db.load_xy("t", x, cell_classes[tuple(x.T)] ^ (rng.random(6000) < noise))
    assert fit(db, "t")["accuracy"] == pytest.approx(1 - noise, abs=0.04)
    assert fit(db, "t", "tree", {"prune": "cv"})["accuracy"] == pytest.approx(1 - noise, abs=0.04)


def test_correlated_coded_columns_count_as_independent(db):
    """Half of these rows repeat, by chance, and equal features seldom have different letters."""
    columns = [name for name in db.load_real("letter") if name not in ("letter", "train")]
    fit(db, "letter", "tree", {"features": columns[-6:], "max_depth": 1}, target="letter")
    assert any("count as independent" in notice.message for notice in db.notices)


@pytest.mark.parametrize("id_role", ["primary key", "excluded", "absent"])
def test_holdout_does_not_depend_on_a_redundant_feature(db, id_role):
    """phone_service is a function of multiple_lines, and a shallow tree uses neither."""
    columns = list(db.load_real("telco_churn").columns)
    if id_role == "primary key":
        db.execute("ALTER TABLE telco_churn ADD PRIMARY KEY (customer_id)")
    if id_role == "absent":
        db.execute("ALTER TABLE telco_churn DROP customer_id")
        columns.remove("customer_id")
    ids = [name for name in columns if name == "customer_id"]
    kept = [name for name in columns if name != "phone_service"]
    db.execute(
        f"""CREATE VIEW narrow_view AS SELECT {", ".join(kept)} FROM telco_churn;
        CREATE TABLE narrow_table AS SELECT * FROM narrow_view ORDER BY random()"""
    )

    def measure(source, **options):
        options |= {"max_depth": 2}
        query = "SELECT metrics FROM ml_cross_validate(%s, 'churn', 'tree', %s, 2)"
        folds = db.column(query, source, options)
        return [m["log_loss"] for m in [fit(db, source, "tree", options, target="churn"), *folds]]

    expected = pytest.approx(measure("telco_churn", exclude=ids), rel=1e-12)
    features = [name for name in kept if name not in ("customer_id", "churn")]
    assert measure("telco_churn", exclude=[*ids, "phone_service"]) == expected
    assert measure("telco_churn", features=features) == expected
    assert measure("narrow_view", exclude=ids) == expected
    assert measure("narrow_table", exclude=ids) == expected


def test_holdout_does_not_depend_on_how_columns_are_read(db):
    """The stump splits on `signal`. No column is unique, so all of them identify the rows."""
    db.execute(
        """SELECT setseed(0.4);
        CREATE TABLE t AS SELECT signal, 9 * signal + random() AS y,
            repeat(md5((i % 50)::text), 1 + i % 2 * 1000) AS note,
            floor(random() * 40)::int AS code, point(i, i) AS unsupported, ARRAY[random()] AS vector
        FROM (SELECT i, floor(random() * 2) AS signal FROM generate_series(1, 2000) i) s;
        UPDATE t SET y = round(y::numeric, 1)"""
    )
    stump = {"max_depth": 1, "features": ["signal"]}
    expected = pytest.approx(fit(db, "t", "tree", stump)["rmse"], rel=1e-12)
    for options in [
        {"features": ["signal", "note"]},
        {"features": ["code", "signal", "vector"]},
        {"features": ["code", "signal"], "categorical": ["code"]},
    ]:
        assert fit(db, "t", "tree", stump | options)["rmse"] == expected


def test_holdout_does_not_depend_on_threads_or_budget(db):
    db.execute(
        """CREATE TABLE t AS SELECT i % 7 AS a, i % 11 AS b, i % 13 AS c, (i % 17)::text AS unused,
            (i % 7 + i % 19)::float8 AS y, i % 23 AS d FROM generate_series(1, 300000) i"""
    )
    options = {"exclude": ["unused"]}
    expected = fit(db, "t", "linear", options)["rmse"]
    with db.settings({"fitmodel.threads": 1, "fitmodel.max_memory": "20MB"}):
        assert fit(db, "t", "linear", options)["rmse"] == pytest.approx(expected, rel=1e-10)


def test_an_empty_subsample_does_not_train_on_validation_rows(db):
    """With 0.1% of 200 rows, most samples are empty. Noise must still stop boosting early."""
    random = np.random.default_rng(0)
    db.load_xy("noise", random.normal(size=(200, 5)), random.normal(size=200))
    fit(db, "noise", options={"subsample": 0.001, "learning_rate": 0.3}, arguments=", 0")
    y, predicted = np.array(db.rows("SELECT y, ml_predict('m', t) FROM noise t")).T
    assert np.mean((y - predicted) ** 2) > 0.5 * np.var(y)


def create_time_series(db, n_rows, target):
    """`past` has n_rows rows and `future` 1% more. Level 'new' of p appears in the last twelfth."""
    db.execute(
        f"""SELECT setseed(0.1);
        CREATE TABLE series AS SELECT ts, a, p, {target} + 0.2 * random() AS y
        FROM (SELECT ts, random() a, CASE WHEN ts > {n_rows * 11 // 12} AND ts % 3 = 0
                     THEN 'new' ELSE 'p' || ts % 4 END p
              FROM generate_series(1, {n_rows * 101 // 100}) ts) s;
        CREATE TABLE past AS SELECT * FROM series WHERE ts <= {n_rows};
        CREATE TABLE future AS SELECT * FROM series WHERE ts > {n_rows}"""
    )


def compute_future_rmse(db):
    return db.one("SELECT ml_rmse(y, ml_predict('m', future)) FROM future")


@pytest.mark.parametrize("signal", ["a", "0"])
@pytest.mark.parametrize(
    ("algorithm", "options"),
    [("boosting", {}), ("boosting", {"loss": "poisson"}), ("tree", {"prune": "holdout"})],
    ids=str,
)
def test_model_learns_a_level_that_only_validation_rows_have(db, algorithm, options, signal):
    create_time_series(db, 12000, f"{signal} + 10 * (p = 'new')::int")
    fit(db, "past", algorithm, options, ", 0, order_by => 'ts'")
    assert compute_future_rmse(db) < 0.3


@pytest.mark.parametrize("loss", ["squared", "absolute", "huber", "poisson"])
def test_boosting_is_not_stopped_by_group_offsets(db, loss):
    db.execute(
        """SELECT setseed(0.1);
        CREATE TABLE t AS SELECT g, a, 2 + g + 2 * sin(6 * a) AS y, 1 + random() AS w
        FROM (SELECT i % 3 g, random() a FROM generate_series(1, 1500) i) s"""
    )
    fit(db, "t", options={"loss": loss, "weight": "w"}, arguments=", 0, group_by => 'g'")
    assert db.one("SELECT ml_rmse(y, ml_predict('m', t)) FROM t") < 0.95  # the offsets give 0.82


@pytest.mark.parametrize(
    ("algorithm", "options"), [("boosting", {}), ("tree", {"prune": "holdout"})], ids=str
)
def test_large_table_is_refitted_on_the_latest_rows(db, algorithm, options):
    create_time_series(db, 120000, "a + ts / 10000.0")
    fit(db, "past", algorithm, options, ", 0, order_by => 'ts'")
    assert compute_future_rmse(db) < 0.2


@pytest.mark.parametrize(
    ("key", "value", "target"),
    [
        ("order_by", "(i > 5)::int", "noise + a > 1"),
        ("group_by", "CASE WHEN i <= 6 THEN i ELSE 0 END", "noise + a > 1"),
        ("group_by", "CASE WHEN y THEN -1 ELSE i % 20 END", "a + 0.1 * noise > 0.95"),
        ("order_by", "i", "i > 1860 AND a > 0.5"),
    ],
    ids=["small first period", "dominant group", "positives in one group", "late positives"],
)
@pytest.mark.parametrize(("algorithm", "options"), INNER_SPLITS[:1] + INNER_SPLITS[2:], ids=str)
def test_inner_splits_ignore_a_key_without_usable_folds(db, algorithm, options, key, value, target):
    db.execute(
        f"""SELECT setseed(0.1);
        CREATE TABLE both_sets AS SELECT *, {value} AS k
        FROM (SELECT i, a, copy, {target} AS y
              FROM (SELECT i, copy, random() a, random() noise
                    FROM generate_series(1, 2000) i, generate_series(1, 2) copy) s) s;
        CREATE TABLE t AS SELECT * FROM both_sets WHERE copy = 1;
        CREATE TABLE unseen AS SELECT * FROM both_sets WHERE copy = 2"""
    )
    options = options | {"features": ["i", "a"]}
    fit(db, "t", algorithm, options, ", 0")
    loss_without_key = log_loss(*predict(db, "unseen"))
    fit(db, "t", algorithm, options, f", 0, {key} => 'k'")
    assert log_loss(*predict(db, "unseen")) < loss_without_key + 0.05


@pytest.mark.parametrize(
    ("n_rows", "holdout", "null_step"), [(400, 0, 40), (400, 0, 1), (25, 0.2, 5)]
)
@pytest.mark.parametrize(("algorithm", "options"), INNER_SPLITS, ids=str)
def test_inner_splits_accept_null_times(db, algorithm, options, n_rows, holdout, null_step):
    db.execute(
        f"""SELECT setseed(0.1);
        CREATE TABLE t AS SELECT random() a, random() b, random() c, random() < 0.5 AS y,
            CASE WHEN i % {null_step} > 0 THEN i END ts FROM generate_series(1, {n_rows}) i"""
    )
    fit(db, "t", algorithm, options | {"exclude": ["ts"]}, f", {holdout}, order_by => 'ts'")
    assert np.isfinite(predict(db, "t")).all()
