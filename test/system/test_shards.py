"""ml_fit on postgres_fdw partitions and on Citus, each over two temporary servers."""

from contextlib import contextmanager

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics as sklearn_metrics
from sklearn.linear_model import LinearRegression, LogisticRegression

from support.cluster import FEATURES, ROWS, start_cluster


@pytest.fixture(scope="module", params=["postgres_fdw", "citus"])
def cluster(request, new_server, module_db):
    with start_cluster(request.param, new_server, module_db) as started:
        yield started


@pytest.mark.parametrize(
    ("algorithm", "target", "options", "scorer"),
    [
        ("linear", "amount", {"weight": "w"}, "ml_predict"),
        ("linear", "amount", {"alpha": 0.1}, "ml_predict"),
        ("linear", "amount", {"alpha": 0.05, "l1_ratio": 1}, "ml_predict"),
        ("linear", "amount", {"loss": "poisson", "missing": "skip"}, "ml_predict"),
        ("logistic", "label", {}, "ml_predict"),
        (
            "logistic",
            "label",
            {"alpha": 0.01, "class_weight": "balanced", "weight": "w"},
            "ml_predict",
        ),
        ("bayes", "label", {}, "ml_predict"),
        ("pca", None, {"n_components": 2}, "ml_transform"),
    ],
)
def test_sharded_model_matches_the_single_server_model(cluster, algorithm, target, options, scorer):
    local = cluster.fit("single", target, algorithm, options)
    sharded = cluster.fit("sharded", target, algorithm, options)
    assert cluster.db.notices == []
    query = f"SELECT {scorer}(%s::text, s) FROM single s"
    np.testing.assert_allclose(
        cluster.db.array(query, "sharded"), cluster.db.array(query, "single"), atol=1e-8, rtol=0
    )
    assert sharded.keys() == local.keys()
    for metric in {"auc", "r2"} & local.keys():
        assert sharded[metric] == pytest.approx(local[metric], abs=0.07)
        assert sharded["test_rows"] == pytest.approx(local["test_rows"], abs=90)


def test_nearly_collinear_columns_are_kept_as_on_one_server(cluster):
    options = {"features": ["b", "almost_b", "town", "twice_b"]}
    for source in ("single", "sharded"):
        cluster.fit(source, "label", "logistic", options, holdout=0)
    assert cluster.get_pull_notices() == []
    query = "SELECT estimate FROM ml_coefficients(%s::text) WHERE term LIKE '%%\\_b'"
    almost_b, twice_b = cluster.db.rows(query, "sharded")
    assert almost_b == pytest.approx(cluster.db.rows(query, "single")[0], rel=1e-5)
    assert almost_b != twice_b == (None,)


def test_ordered_holdout_metrics_match_a_single_server(cluster):
    local = cluster.fit("single", "label", "logistic", order_by="day")
    sharded = cluster.fit("sharded", "label", "logistic", order_by="day")
    assert cluster.get_pull_notices() == []
    assert sharded["test_rows"] == 600
    assert sharded["log_loss"] == pytest.approx(local["log_loss"], abs=1e-8)
    assert sharded["auc"] == pytest.approx(local["auc"], abs=1e-3)


def compute_regression_metrics(actual, predicted, weights):
    def compute_metric(metric):
        return metric(actual, predicted, sample_weight=weights)

    return {
        "r2": compute_metric(sklearn_metrics.r2_score),
        "mse": compute_metric(sklearn_metrics.mean_squared_error),
        "rmse": np.sqrt(compute_metric(sklearn_metrics.mean_squared_error)),
        "mae": compute_metric(sklearn_metrics.mean_absolute_error),
        "mape": compute_metric(sklearn_metrics.mean_absolute_percentage_error),
    }


def compute_classification_metrics(actual, probabilities, weights):
    """`actual` holds class indexes. Of two classes, class 1 is the positive one."""

    def compute_metric(metric, predicted, **options):
        return metric(actual, predicted, sample_weight=weights, **options)

    class_count = probabilities.shape[1]
    labels = probabilities.argmax(axis=1)
    averaging = {"average": "binary" if class_count == 2 else "macro", "zero_division": 0}
    squared_errors = ((probabilities - np.eye(class_count)[actual]) ** 2).sum(axis=1)
    expected = {
        "accuracy": compute_metric(sklearn_metrics.accuracy_score, labels),
        "precision": compute_metric(sklearn_metrics.precision_score, labels, **averaging),
        "recall": compute_metric(sklearn_metrics.recall_score, labels, **averaging),
        "f1": compute_metric(sklearn_metrics.f1_score, labels, **averaging),
        "log_loss": compute_metric(sklearn_metrics.log_loss, probabilities),
        "brier": np.average(squared_errors, weights=weights),
    }
    if class_count == 2:
        scores = probabilities[:, 1]
        expected["brier"] = compute_metric(sklearn_metrics.brier_score_loss, scores)
        expected["auc"] = compute_metric(sklearn_metrics.roc_auc_score, scores)
        expected["pr_auc"] = compute_metric(sklearn_metrics.average_precision_score, scores)
    return expected


@pytest.mark.filterwarnings("ignore:.*line search")  # newton-cg stops at rounding error
@pytest.mark.parametrize("weight", [None, "w"])
@pytest.mark.parametrize(
    ("algorithm", "target", "features"),
    [
        ("linear", "amount", ["a", "b"]),
        ("logistic", "label", ["a", "b"]),
        ("logistic", "town", ["a", "b", "amount"]),
    ],
)
def test_every_holdout_metric_equals_scikit_learn(cluster, algorithm, target, features, weight):
    options = {"features": features, "alpha": 0, "missing": "skip"}
    options |= {"weight": weight} if weight else {}
    actual = cluster.fit("sharded", target, algorithm, options, order_by="day")
    assert cluster.get_pull_notices() == []

    rows = cluster.db.frame("SELECT * FROM single WHERE a IS NOT NULL")
    cutoff = sorted(rows["day"])[int(0.8 * len(rows))]  # the latest 20%, and their ties
    is_test = (rows["day"] >= cutoff).to_numpy()
    x = rows[features].to_numpy(float)
    weights = rows[weight].to_numpy(float) if weight else np.ones(len(rows))
    if algorithm == "linear":
        y = rows[target].to_numpy(float)
        model = LinearRegression().fit(x[~is_test], y[~is_test], weights[~is_test])
        predicted = model.predict(x[is_test])
        expected = compute_regression_metrics(y[is_test], predicted, weights[is_test])
    else:
        y = (
            (rows[target] == "Yes").to_numpy(int)
            if target == "label"
            else pd.factorize(rows[target])[0]
        )
        model = LogisticRegression(C=1e12, solver="newton-cg", tol=1e-7, max_iter=500)
        model.fit(x[~is_test], y[~is_test], weights[~is_test])
        probabilities = model.predict_proba(x[is_test])
        expected = compute_classification_metrics(y[is_test], probabilities, weights[is_test])
    expected |= {"rows": is_test.sum(), "test_rows": is_test.sum(), "train_rows": (~is_test).sum()}

    assert actual.pop("positive", None) == ("Yes" if target == "label" else None)
    assert actual.keys() == expected.keys()
    for name, value in expected.items():
        tolerance = 1e-3 if name in ("auc", "pr_auc") else 1e-6  # these two use a histogram
        assert actual[name] == pytest.approx(value, abs=tolerance), name


def test_group_by_holdout_does_not_split_a_group(cluster):
    metrics = cluster.fit("sharded", "amount", "linear", group_by="day")
    assert cluster.get_pull_notices() == []
    assert metrics["test_rows"] % 30 == 0  # the rows of a day


@contextmanager
def create_sharded_table(cluster, query, shard_key="b", primary_key=None):
    """Table `source` has the rows of `query`, divided by the integer column `shard_key`."""
    db = cluster.db
    db.execute(f"SELECT setseed(0.7); CREATE TABLE source_rows AS {query}")
    try:
        if cluster.engine == "citus":
            constraint = f", PRIMARY KEY ({primary_key})" if primary_key else ""
            db.execute(f"CREATE TABLE source (LIKE source_rows{constraint})")
            db.execute("SELECT create_distributed_table('source', %s)", shard_key)
        else:
            columns = db.one(
                """SELECT string_agg(attname || ' ' || atttypid::regtype, ', ' ORDER BY attnum)
                   FROM pg_attribute WHERE attrelid = 'source_rows'::regclass AND attnum > 0"""
            )
            db.execute(
                f"CREATE TABLE source (LIKE source_rows) PARTITION BY LIST (({shard_key} % 2))"
            )
            for i, shard in enumerate(cluster.shards):
                with shard.connect() as remote:
                    remote.execute(
                        f"DROP TABLE IF EXISTS source{i}; CREATE TABLE source{i} ({columns})"
                    )
                db.execute(
                    f"""CREATE FOREIGN TABLE source{i} PARTITION OF source FOR VALUES IN ({i})
                        SERVER shard{i}"""
                )
        db.execute("INSERT INTO source SELECT * FROM source_rows")
        yield
    finally:
        db.execute("DROP TABLE IF EXISTS source, source_rows")


def fit_source(cluster, algorithm, features):
    metrics = cluster.fit("source", "y", algorithm, {"features": features})
    assert cluster.get_pull_notices() == []
    return metrics


@pytest.mark.parametrize(
    "options",
    [
        {"features": ["b", "twice_b"]},
        {"features": ["twice_b"]},
        {"features": ["b", "twice_b"], "exclude": ["b"]},
    ],
)
def test_holdout_is_independent_of_redundant_features(cluster, options):
    expected = cluster.fit("sharded", "amount", "linear", {"features": ["b"]})
    assert cluster.fit("sharded", "amount", "linear", options) == pytest.approx(expected)
    assert cluster.get_pull_notices() == []


@pytest.mark.parametrize(
    ("expression", "encoding"),
    [("(n * 0.5)::text", "number"), ("array_fill(1, ARRAY[n % 2 + 1])", "tags")],
)
def test_column_that_needs_the_rows_is_pulled(cluster, expression, encoding):
    query = f"SELECT n AS b, {expression} AS c, sin(n) AS y FROM generate_series(1, 200) n"
    with create_sharded_table(cluster, query):
        cluster.fit("source", "y", "linear", {"features": ["b", "c"]}, holdout=0)
        assert '"c" needs all rows' in str(cluster.get_pull_notices())
        assert ("c", encoding) in cluster.db.rows(
            "SELECT column_name, encoding FROM ml_features('source')"
        )


CODED_ROWS = """SELECT b, c, 2 * b AS twice_b, {} AS y
                FROM (SELECT n % 3 AS b, n % 2 AS c FROM generate_series(1, 6000) n) s"""


@pytest.mark.parametrize(
    "target", ["b + c", "b + (random() < 0.3)::int", "greatest(0, b * random() - 0.5)"]
)
def test_coded_rows_get_a_fair_holdout_for_any_features(cluster, target):
    with create_sharded_table(cluster, CODED_ROWS.format(target)):
        expected = fit_source(cluster, "linear", ["b", "c"])
        assert expected["test_rows"] == pytest.approx(1200, abs=120)
        assert fit_source(cluster, "linear", ["b", "c", "twice_b"]) == pytest.approx(expected)


def test_dominant_row_is_divided(cluster):
    query = """SELECT b, b % 7 AS y
               FROM (SELECT greatest(0, n - 3000) AS b FROM generate_series(1, 6000) n) s"""
    with create_sharded_table(cluster, query):
        assert fit_source(cluster, "linear", ["b"])["test_rows"] == pytest.approx(1200, abs=120)


# The holdout has whole sets of replicas if, for every seed, it has a multiple of 5 positive rows.
OVERSAMPLED_ROWS = """SELECT {columns}, y
    FROM (SELECT n AS b, random() AS a, n % 10 = 0 AS y FROM generate_series(1, 3000) n) s,
         generate_series(1, CASE WHEN {is_replicated} THEN 5 ELSE 1 END)"""


@pytest.mark.parametrize(
    ("columns", "is_replicated", "shard_key"),
    [
        ("a, b", "y", "b"),
        ("a, b", "true", "b"),
        ("a, b, row_number() OVER () AS id", "y", "id"),
        ("ARRAY[a] AS a, 0 AS b", "true", "b"),
    ],
    ids=["oversampled", "joined", "distinct ids", "array"],
)
def test_replicas_stay_on_one_side(cluster, columns, is_replicated, shard_key):
    query = OVERSAMPLED_ROWS.format(columns=columns, is_replicated=is_replicated)
    with create_sharded_table(cluster, query, shard_key):
        for seed in range(4):
            # With this weight every prediction is true, so precision is the positive fraction.
            options = {"features": ["a"], "seed": seed, "class_weight": {"true": 1000}}
            metrics = cluster.fit("source", "y", "logistic", options)
            assert cluster.get_pull_notices() == []
            assert metrics["recall"] == 1
            assert round(metrics["precision"] * metrics["test_rows"]) % 5 == 0
            assert metrics["test_rows"] / metrics["train_rows"] == pytest.approx(0.25, abs=0.07)


@pytest.mark.parametrize(
    "query",
    [
        OVERSAMPLED_ROWS.format(columns="a, b, row_number() OVER () AS id", is_replicated="y"),
        OVERSAMPLED_ROWS.format(columns="a, b, b / 7 AS id", is_replicated="y"),
        """SELECT ARRAY[random()] AS a, n % 2 AS b, n % 3 AS id, random() < 0.5 AS y
           FROM generate_series(1, 3000) n""",
    ],
    ids=["distinct ids", "exact replicas", "array"],
)
def test_holdout_is_independent_of_row_order_and_shard_key(cluster, query):
    with create_sharded_table(cluster, query, "b"):
        expected = fit_source(cluster, "logistic", ["a"])
    with create_sharded_table(cluster, query, "id"):
        cluster.db.execute(
            "DELETE FROM source; INSERT INTO source SELECT * FROM source_rows ORDER BY random()"
        )
        assert fit_source(cluster, "logistic", ["a"]) == pytest.approx(expected, abs=1e-4)


def test_citus_holdout_is_independent_of_enum_oids(cluster):
    if cluster.engine != "citus":
        pytest.skip("postgres_fdw does not ship an enum")
    with cluster.shards[0].connect() as remote:
        remote.execute("SELECT lo_create(0)")  # consumes an OID on one shard only
    cluster.db.execute("CREATE TYPE size AS ENUM ('small', 'large')")
    query = """SELECT n AS b, n + 1 AS id, 'small'::size, random() AS y
               FROM generate_series(1, 1000) n"""
    with create_sharded_table(cluster, query, "b"):
        expected = fit_source(cluster, "linear", ["b"])
    with create_sharded_table(cluster, query, "id"):
        assert fit_source(cluster, "linear", ["b"]) == pytest.approx(expected)


def test_holdout_is_independent_of_a_long_text_feature(cluster):
    query = """SELECT n AS b, repeat('x', 1024 + n % 2) AS note, n % 2 AS parity, random() AS y
               FROM generate_series(1, 1000) n"""
    with create_sharded_table(cluster, query):
        expected = fit_source(cluster, "linear", ["parity"])
        assert fit_source(cluster, "linear", ["note"]) == pytest.approx(expected)


def test_unshippable_columns_do_not_prevent_pushdown(cluster):
    query = """SELECT n AS b, n::information_schema.cardinal_number AS domain_value,
                      'x' COLLATE "C" AS c, 'x' COLLATE "POSIX" AS d, point(n, n), random() AS y
               FROM generate_series(1, 1000) n"""
    with create_sharded_table(cluster, query):
        assert fit_source(cluster, "linear", ["b"])["test_rows"] == pytest.approx(200, abs=50)


def test_identity_columns_count_toward_the_argument_limit(cluster):
    names = [f"x{i}" for i in range(110)]
    columns = ", ".join(f"random() AS {name}" for name in names)
    query = f"SELECT n AS b, random() AS y, {columns} FROM generate_series(1, 300) n"
    with create_sharded_table(cluster, query):
        fit_source(cluster, "linear", names[:96])
        cluster.fit("source", "y", "linear", {"features": names[:97]}, holdout=0)
        assert cluster.get_pull_notices() == []
        cluster.fit("source", "y", "linear", {"features": names[:97]})
        assert len(cluster.get_pull_notices()) == (cluster.engine == "postgres_fdw")


def test_citus_holdout_hashes_the_primary_key_and_obeys_column_privileges(cluster):
    if cluster.engine != "citus":
        pytest.skip("a foreign table has no primary key, and pushdown needs SELECT on the table")
    db = cluster.db
    query = """SELECT n AS b, random() AS a, random() AS secret, random() AS y
               FROM generate_series(1, 1000) n"""
    with create_sharded_table(cluster, query, primary_key="b"):
        expected = fit_source(cluster, "linear", ["a"])
        db.execute("UPDATE source SET secret = 0")
        assert fit_source(cluster, "linear", ["a"]) == pytest.approx(expected)
        db.execute("CREATE ROLE reader LOGIN")
        try:
            db.execute("GRANT ALL ON ml_models TO reader; GRANT SELECT (a, y) ON source TO reader")
            db.execute("SET ROLE reader")
            assert fit_source(cluster, "linear", ["a"])["test_rows"] == pytest.approx(200, abs=50)
        finally:
            db.execute("RESET ROLE; REVOKE ALL ON ml_models FROM reader")


def test_non_distributed_learners_pull_rows_with_a_notice(cluster):
    cluster.fit("single", "label", "tree")
    cluster.fit("sharded", "label", "tree")
    assert "tree" in cluster.get_pull_notices()[0]
    assert cluster.db.one(
        "SELECT bool_and(ml_predict('single', s) = ml_predict('sharded', s)) FROM single s"
    )


@pytest.mark.parametrize(("algorithm", "target"), [("linear", "amount"), ("logistic", "label")])
def test_bytes_sent_are_independent_of_the_row_count(cluster, algorithm, target):
    def measure_fit_bytes():
        for relay in cluster.relays:
            relay.sizes.clear()
        cluster.fit("sharded", target, algorithm)
        return sum(sum(relay.sizes) for relay in cluster.relays)

    with cluster.db.connection.transaction(force_rollback=True):
        small_table_bytes = measure_fit_bytes()
        cluster.db.execute(f"INSERT INTO sharded {ROWS.format(27000)}")
        large_table_bytes = measure_fit_bytes()
    print(
        f"{cluster.engine}, {algorithm}: {small_table_bytes} bytes for 3,000 rows,"
        f" {large_table_bytes} for 30,000"
    )
    assert 0 < large_table_bytes < 1.15 * small_table_bytes  # the iteration count may differ by one


def test_fit_sees_uncommitted_rows_of_its_transaction(cluster):
    with cluster.db.connection.transaction(force_rollback=True):
        cluster.db.execute(f"INSERT INTO sharded {ROWS.format(500)}")
        cluster.fit("sharded", "label", "logistic")
        assert cluster.get_pull_notices() == []
        assert cluster.db.one("SELECT ml_describe('sharded')")["rows"] == 3500


def test_scoring_runs_on_the_shards(cluster):
    db = cluster.db
    cluster.fit("sharded", "label", "logistic")
    expected = db.one("SELECT sum(ml_predict('sharded', s)) FROM single s")
    if cluster.engine == "citus":
        query = """SELECT sum(ml_predict((SELECT model FROM ml_models
            WHERE name = 'sharded' AND active), s))
                   FROM sharded s"""
        assert (
            "Output: sum(" in "".join(db.column(f"EXPLAIN VERBOSE {query}")).split("Node: host")[-1]
        )
    else:
        for i, shard in enumerate(cluster.shards):
            with shard.connect() as remote:
                remote.execute(
                    "SELECT ml_save('sharded', %s)", db.one("SELECT ml_model('sharded')")
                )
                remote.execute(
                    f"CREATE VIEW scores{i} AS SELECT n, ml_predict('sharded', p) AS p "
                    f"FROM part{i} p"
                )
            db.execute(f"CREATE FOREIGN TABLE scores{i} (n int, p float8) SERVER shard{i}")
        query = "SELECT (SELECT sum(p) FROM scores0) + (SELECT sum(p) FROM scores1)"
    assert db.one(query) == pytest.approx(expected)


def test_rows_are_pulled_when_pushdown_is_unavailable(cluster):
    if cluster.engine == "citus":
        pytest.skip("Citus needs no option")
    db = cluster.db
    with db.connection.transaction(force_rollback=True):
        db.execute("ALTER SERVER shard1 OPTIONS (DROP extensions)")
        cluster.fit("sharded", "label", "logistic")
        assert "extensions" in cluster.get_pull_notices()[0]
    with db.connection.transaction(force_rollback=True):
        db.execute(
            """CREATE ROLE analyst; GRANT ALL ON sharded, part0, part1, ml_models TO analyst;
               CREATE USER MAPPING FOR analyst SERVER shard0
                   OPTIONS (user 'postgres', password_required 'false');
               CREATE USER MAPPING FOR analyst SERVER shard1
                   OPTIONS (user 'postgres', password_required 'false');
               ALTER TABLE sharded ENABLE ROW LEVEL SECURITY;
               CREATE POLICY early ON sharded USING (n <= 1000); SET LOCAL ROLE analyst"""
        )
        cluster.fit("sharded", "label", "logistic")
        assert "row-level security" in cluster.get_pull_notices()[0]
        assert db.one("SELECT ml_describe('sharded')")["rows"] == 1000


@pytest.mark.parametrize("use_remote_estimate", ["false", "true"])
@pytest.mark.parametrize("analyzed_rows", [0, 1])
def test_statistics_of_a_small_partition_do_not_prevent_pushdown(
    cluster, analyzed_rows, use_remote_estimate
):
    if cluster.engine == "citus":
        pytest.skip("Citus does not decide by cost")
    db = cluster.db
    with db.connection.transaction(force_rollback=True):
        db.execute(
            f"""ALTER SERVER shard1 OPTIONS (use_remote_estimate '{use_remote_estimate}');
                TRUNCATE part1; INSERT INTO sharded SELECT * FROM single WHERE n <= {analyzed_rows};
                ANALYZE part0, part1"""
        )
        cluster.fit("sharded", "amount", "linear")
        assert cluster.get_pull_notices() == []
        assert db.one("SELECT ml_describe('sharded')")["rows"] == 1500 + analyzed_rows

        db.execute("INSERT INTO sharded SELECT * FROM single WHERE n % 2 = 1")  # stale statistics
        cluster.relays[1].sizes.clear()
        cluster.fit("sharded", "amount", "linear")
        assert cluster.get_pull_notices() == []
        assert 0 < sum(cluster.relays[1].sizes) < 55_000  # the rows take over 60 kB


@pytest.mark.parametrize("node", ["coordinator", "shard"])
def test_another_roles_overloads_of_the_shard_aggregates_are_not_called(cluster, node):
    """Each overload matches the call at least as well as the extension's, and fails if called."""
    signatures = [
        "_ml_shard(bytea, float8, int, text, int)",
        "_ml_shard_row(bytea, anyelement)",
    ]
    server = cluster.coordinator if node == "coordinator" else cluster.shards[0]
    with server.connect(options="-c citus.enable_ddl_propagation=off") as db:
        db.execute("CREATE ROLE other; GRANT CREATE ON SCHEMA public TO other; SET ROLE other")
        try:
            for signature in signatures:
                db.execute(
                    f"""CREATE FUNCTION public.{signature} RETURNS bytea LANGUAGE plpgsql
                        AS $$ BEGIN RAISE 'overload called by %', current_user; END $$"""
                )
            cluster.fit("sharded", "amount", "linear", holdout=0)
            assert cluster.get_pull_notices() == []
            assert cluster.db.one("SELECT ml_describe('sharded')")["rows"] == 3000
        finally:
            db.execute("RESET ROLE; DROP OWNED BY other; DROP ROLE other")


@pytest.fixture(scope="module")
def named_models(cluster):
    """The model `line` is y = x on the coordinator, and y = -x on the shard."""
    if cluster.engine == "citus":
        pytest.skip("test_citus.py covers names")
    save = """SELECT ml_save('line', ml_train_linear(t, 'y'))
              FROM (SELECT x::float8, {} * x::float8 AS y FROM generate_series(1, 50) x) t"""
    create = """CREATE TABLE local_inputs AS
                SELECT n, 'line' AS name, jsonb_build_object('x', n, 'y', n) AS x,
                       jsonb_build_object('x', n, 'y', n)::text AS json_text
                FROM generate_series(1, 50) n"""
    with cluster.shards[0].connect() as remote:
        remote.execute(f"{save.format(-1)}; {create}")
    cluster.db.execute(
        f"""{save.format(1)}; {create};
            CREATE FOREIGN TABLE remote_inputs (n int, name text, x jsonb, json_text text)
                SERVER shard0 OPTIONS (table_name 'local_inputs', use_remote_estimate 'true')"""
    )
    for table in ("local_inputs", "remote_inputs"):
        cluster.db.execute(
            f"""CREATE TABLE {table}_parent (LIKE {table}) PARTITION BY LIST (name);
                ALTER TABLE {table}_parent ATTACH PARTITION {table} FOR VALUES IN ('line')"""
        )
    return cluster.db


@pytest.mark.parametrize(
    "query",
    [
        "SELECT ml_evaluate(name, x) FROM {}",
        "SELECT ml_evaluate('line', json_text) FROM {}",
        "SELECT ml_evaluate(name, x, 2) FROM {} GROUP BY name ORDER BY 1",
        "SELECT name FROM {} GROUP BY name HAVING ml_evaluate(name, x) -> 'mae' < '0.5'",
        "SELECT ml_evaluate(a.name, b.x) FROM {0} a JOIN {0} b USING (n)",
        "SELECT ml_evaluate(name, x) FROM {}_parent GROUP BY name",
        "SELECT count(*) FROM {} WHERE ml_predict(name, x) > 0",
    ],
)
def test_model_name_refers_to_the_local_model_under_postgres_fdw(named_models, query):
    with named_models.settings({"enable_partitionwise_aggregate": "on"}):
        expected = named_models.rows(query.format("local_inputs"))
        assert expected not in ([], [(0,)], [(None,)])
        assert named_models.rows(query.format("remote_inputs")) == expected


def test_model_passed_as_bytes_is_evaluated_on_the_shard(named_models):
    query = "SELECT ml_evaluate((SELECT ml_model('line')), x) FROM remote_inputs"
    assert "Aggregate on" in "".join(named_models.column(f"EXPLAIN {query}"))
    assert named_models.one(query)["mae"] == pytest.approx(0, abs=1e-9)


def assert_error_names_shard(cluster, index):
    error = cluster.db.fails(
        "SELECT ml_fit('failed', 'sharded', 'label', 'logistic', %s)", FEATURES
    )
    assert cluster.get_shard_name(index) in f"{error.message_primary} {error.context}"
    assert cluster.db.rows("SELECT FROM ml_models WHERE name = 'failed'") == []


def test_error_names_a_shard_without_the_extension(cluster):
    with cluster.shards[1].connect(options="-c citus.enable_ddl_propagation=off") as remote:
        remote.execute("DROP EXTENSION fitmodel CASCADE")
        assert_error_names_shard(cluster, 1)
        remote.execute("CREATE EXTENSION fitmodel")


def test_error_names_a_stopped_shard(cluster):
    cluster.fit("sharded", "label", "logistic")
    cluster.shards[0].stop("immediate")
    cluster.db.execute("SET citus.node_connection_timeout = '1s'")
    assert_error_names_shard(cluster, 0)
