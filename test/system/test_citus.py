"""The aggregates, and models given by name, on a Citus distributed table."""

import pytest

from support.cluster import start_cluster

COMBINE_SETTING = "citus.allow_aggregate_worker_combine_on_internal_types"
ROW_OPTIONS = '"features": ["a", "b", "town"]'
MODEL = "(SELECT model FROM ml_models WHERE name = 'single' AND active)"

# Column `part` is the distribution column; every group has enough rows for any learner.
GROUPINGS = {
    "none": "",
    "distribution": "GROUP BY part ORDER BY part",
    "other": "GROUP BY w ORDER BY w",
}


@pytest.fixture(scope="module")
def cluster(new_server, module_db):
    with start_cluster("citus", new_server, module_db) as started:
        started.fit("single", "label", "logistic")
        started.db.execute(
            """CREATE TABLE local AS
               SELECT *, n / 500 % 6 AS part, label = 'Yes' AS is_positive, n / 3001.0::float8 AS p
               FROM single;
               CREATE TABLE local_states AS
               SELECT part, w,
                      ml_partial_linear(t, 'amount', '{"features": ["a", "town"]}') AS state
               FROM local t GROUP BY part, w, b;
               SET citus.shard_count = 4"""
        )
        for suffix in ("", "_states"):
            started.db.execute(
                f"""CREATE TABLE distributed{suffix} (LIKE local{suffix});
                    SELECT create_distributed_table('distributed{suffix}', 'part');
                    INSERT INTO distributed{suffix} SELECT * FROM local{suffix}"""
            )
        yield started


@pytest.fixture(params=["on", "off"])
def db(request, cluster):
    """A new session, in which the first statement loads the library."""
    with cluster.db.connect(options=f"-c {COMBINE_SETTING}={request.param}") as session:
        yield session


def flatten_values(value):
    if isinstance(value, dict):
        return flatten_values(list(value.items()))
    if isinstance(value, list | tuple):
        return [leaf for item in value for leaf in flatten_values(item)]
    return [value]


def assert_equal_to_local(db, query):
    """`query` reads the table `{table}`."""
    actual = db.rows(query.replace("{table}", "distributed"))
    expected = db.rows(query.replace("{table}", "local"))
    assert expected and (None,) not in expected, query
    assert flatten_values(actual) == pytest.approx(flatten_values(expected), rel=1e-7, abs=1e-9), (
        query
    )


def build_model_select_list(model, algorithm):
    """An expression for the model's metadata, and its output for a row of any of the shapes."""
    row = '{"a": 0.3, "b": 2, "town": "울", "f1": 0.3, "f2": 2, "x1": 0.3, "x2": 2}'
    function = "ml_transform" if algorithm == "pca" else "ml_predict"
    return f"""ml_describe({model}) -> 'rows', ml_describe({model}) -> 'features',
               {function}({model}, '{row}'::jsonb)"""


@pytest.mark.parametrize("grouping", GROUPINGS)
@pytest.mark.parametrize(
    "algorithm", ["linear", "bayes", "pca", "logistic", "svm", "tree", "forest", "boosting", "knn"]
)
def test_training_equals_local_training(db, algorithm, grouping):
    target = "amount" if algorithm == "linear" else "label"
    size_option = '{"n_estimators": 3}' if algorithm in ("forest", "boosting") else "{}"
    if algorithm == "pca":
        argument_lists = [
            f"t, '{{{ROW_OPTIONS}}}'",
            "ROW(p, b)",
            "ROW(p, b), '{}'",
            "ARRAY[p, b]",
            "ARRAY[p, b], '{}', w",
        ]
    else:
        argument_lists = [
            f"t, '{target}', '{{{ROW_OPTIONS}}}'::jsonb || '{size_option}'",
            f"ROW(p, b, {target}), 'f3', '{size_option}'",
            f"{target}, ARRAY[p, b], '{size_option}'",
        ]
    if algorithm in ("linear", "bayes"):
        argument_lists += [
            f"ROW(p, b, {target}), 'f3'",
            f"{target}, ARRAY[p, b]",
            f"{target}, ARRAY[p, b], '{{}}', w",
        ]
    if algorithm == "linear":
        argument_lists += ["""ROW(p, b, amount), 'f3', '{"loss": "poisson"}'"""]
    for arguments in argument_lists:
        models = [f"ml_train_{algorithm}({arguments})"]
        if algorithm in ("linear", "bayes", "pca") and "poisson" not in arguments:
            models.append(f"ml_finish(ml_partial_{algorithm}({arguments}))")
        for model in models:
            select_list = build_model_select_list(model, algorithm)
            assert_equal_to_local(
                db, f"SELECT {select_list} FROM {{table}} t {GROUPINGS[grouping]}"
            )


@pytest.mark.parametrize("grouping", GROUPINGS)
def test_merging_equals_local_merging(db, grouping):
    select_list = build_model_select_list("ml_finish(ml_merge(state))", "linear")
    assert_equal_to_local(db, f"SELECT {select_list} FROM {{table}}_states {GROUPINGS[grouping]}")


def test_many_groups_equal_local_groups(db):
    model = "ml_train_linear(ROW(p, amount), 'f2')"
    query = (
        f"SELECT ml_predict({model}, ARRAY[0.5]) FROM {{table}} GROUP BY n % 300 ORDER BY n % 300"
    )
    assert_equal_to_local(db, query)


@pytest.mark.parametrize("grouping", GROUPINGS)
def test_metrics_equal_local_metrics(db, grouping):
    metrics_by_arguments = {
        "is_positive, p": "auc pr_auc log_loss brier roc_curve pr_curve calibration lift",
        "is_positive, p - 0.5": "hinge_loss",
        "is_positive, p > 0.3": "precision recall f1",
        "label, 'Yes'": "accuracy confusion class_report",
        "amount, p": "mse rmse mae mape r2 residuals",
        f"{MODEL}, t": "evaluate",
    }
    declared = db.column(
        """SELECT DISTINCT substr(proname, 4) FROM pg_proc JOIN pg_aggregate ON aggfnoid = oid
           WHERE aggtransfn::text ~ '_ml_metric_add'"""
    )
    assert sorted(declared) == sorted(" ".join(metrics_by_arguments.values()).split())
    for arguments, names in metrics_by_arguments.items():
        for name in names.split():
            for weight in ("", ", w"):
                call = f"to_jsonb(ml_{name}({arguments}{weight}))"
                assert_equal_to_local(db, f"SELECT {call} FROM {{table}} t {GROUPINGS[grouping]}")


@pytest.mark.parametrize(
    "query",
    [
        "SELECT count(*), avg(b), ml_rmse(amount, p) FILTER (WHERE n > 9) FROM {table}",
        "SELECT w FROM {table} GROUP BY w HAVING ml_auc(is_positive, p) > 0 ORDER BY ml_mae(b, p)",
        "SELECT max(rmse) FROM (SELECT ml_rmse(amount, p) AS rmse FROM {table} GROUP BY w) s",
        "SELECT ml_rmse(amount, p) FROM (SELECT * FROM {table} UNION ALL SELECT * FROM {table}) s",
        "SELECT ml_rmse(s.amount, t.p) FROM {table} s LEFT JOIN {table} t USING (part, n)",
        "SELECT ml_evaluate('single', t) FROM {table} t",
        """SELECT ml_evaluate((SELECT ml_train_linear(ROW(b, amount), 'f2') FROM local),
                              ROW(b, amount)) FROM {table}""",
        "SELECT ml_rmse(amount, p), ml_train_linear(ROW(p, b), 'f2') FROM {table} WHERE n < 0",
    ],
)
def test_other_query_forms_equal_local_results(db, query):
    assert_equal_to_local(db, query)


def test_exact_signatures_are_combined_on_the_workers(cluster):
    def is_combined(query):
        return "partial_agg" in "".join(cluster.db.column(f"EXPLAIN VERBOSE {query}"))

    assert not is_combined("SELECT ml_rmse(amount, p) FROM distributed")
    with cluster.db.connection.transaction():
        assert not is_combined("SELECT ml_rmse(amount, p) FROM distributed")
        assert cluster.db.one(f"SHOW {COMBINE_SETTING}") == "on"
        assert is_combined("SELECT ml_merge(state) FROM distributed_states")
        assert is_combined("SELECT ml_train_linear(ROW(p, amount), 'f2') FROM distributed")


@pytest.mark.parametrize("grouping", GROUPINGS)
def test_subquery_row_keeps_column_names_or_is_rejected(db, grouping):
    def build_query(clause):
        return f"""SELECT ml_describe(ml_train_pca(s)) -> 'features'
                   FROM (SELECT p, part, w FROM {{table}} {clause}) s {GROUPINGS[grouping]}"""

    db.fails(build_query("").replace("{table}", "distributed"), state="0A000", hint="OFFSET 0")
    assert_equal_to_local(db, build_query("OFFSET 0"))
    assert_equal_to_local(db, build_query("WHERE part = 2"))


@pytest.fixture(scope="module")
def worker_models(cluster):
    """Stores another model under the name `single` on each worker."""
    model = cluster.db.one(
        "SELECT ml_train_logistic(t, 'label', '{\"features\": [\"b\"]}') FROM single t"
    )
    for shard in cluster.shards:
        with shard.connect() as remote:
            remote.execute("SELECT ml_save('single', %s)", model)


@pytest.mark.parametrize(
    "query",
    [
        "SELECT sum(ml_predict('single', t)) FROM distributed t",
        "SELECT ml_classify('single', t) FROM distributed t WHERE part = 1",
        "SELECT ml_predict(ml_model('single'), t) FROM distributed t",
        "SELECT ml_predict_batch('single', t) OVER (PARTITION BY part) FROM distributed t",
        "SELECT ml_evaluate('single', t) FROM distributed t GROUP BY part",
        "SELECT ml_describe('single') FROM distributed",
        "SELECT ml_save('part', ml_train_linear(b, ARRAY[p])) FROM distributed GROUP BY part",
        "SELECT ml_activate('single', 1) FROM distributed WHERE n = 1",
        "SELECT ml_drop('single') FROM distributed WHERE n = 1",
    ],
)
def test_model_name_is_rejected_on_worker(cluster, worker_models, query):
    cluster.db.fails(query, state="0A000", message="Citus shard", hint="FROM ml_models")


def test_grouped_models_are_saved_on_coordinator_from_materialized_cte(cluster):
    cluster.db.execute(
        """WITH trained AS MATERIALIZED (
               SELECT part, ml_train_linear(b, ARRAY[p]) AS model FROM distributed GROUP BY part)
           SELECT ml_save('part ' || part, model) FROM trained"""
    )
    assert cluster.db.one("SELECT count(*) FROM ml_models WHERE name LIKE 'part _'") == 6


def test_model_name_is_accepted_on_shards_of_originating_node(new_server, cluster):
    server = new_server(shared_preload_libraries="citus", ssl="off")
    with server.connect() as db:
        db.execute("ALTER SYSTEM SET citus.node_conninfo = 'sslmode=disable'")
        db.execute("SELECT pg_reload_conf()")
        db.execute("CREATE EXTENSION citus; CREATE EXTENSION fitmodel")
        db.execute("SELECT citus_set_coordinator_host(%s, %s)", server.host, server.port)
        db.execute(
            "SELECT citus_set_node_property(%s, %s, 'shouldhaveshards', true)",
            server.host,
            server.port,
        )
        db.execute(
            "CREATE TABLE line AS SELECT x, 2.0::float8 * x AS y FROM generate_series(1, 100) x"
        )
        db.execute("SELECT ml_save('line', ml_train_linear(t, 'y')) FROM line t")
        db.execute("SELECT create_distributed_table('line', 'x', shard_count => 2)")
        assert db.one("SELECT sum(ml_predict('line', t)) FROM line t") == pytest.approx(10100)
