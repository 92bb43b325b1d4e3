"""The overhead of a prediction beyond the model's arithmetic, through each interface."""

import re
import subprocess
import tempfile
from statistics import median

from harness import Bench, Dataset, Timing, benchmark, make_regression_data

REGRESSION_DATA = Dataset(make_regression_data, 1_000_000)


def fit_model(bench: Bench, data: Dataset, algorithm: str, options: str = "{}") -> None:
    fit = "SELECT ml_fit(%s, %s, 'y', %s, %s, 0)"
    bench.execute(fit, algorithm, data.test_table, algorithm, options)


@benchmark(REGRESSION_DATA)
def benchmark_linear(bench: Bench, data: Dataset) -> None:
    fit_model(bench, data, "linear")
    terms = " + ".join(f"{0.1 * (j + 1)}::float8 * {x}" for j, x in enumerate(data.columns))
    formula = bench.time_sql(
        f"SELECT sum(0.5 + {terms}) FROM {data.table}", name="the formula in SQL"
    )
    by_bytea = "(SELECT model FROM ml_models WHERE name = 'linear' AND active)"
    for label, call, table in [
        ("a row, by name", "'linear', t", data.table),
        ("a row, by bytea", f"{by_bytea}, t", data.table),
        ("a stored array", "'linear', x", data.array_table),
    ]:
        timing = bench.time_sql(f"SELECT sum(ml_predict({call})) FROM {table} t")
        bench.report(f"ml_predict, linear, {label}; 1M", timing, formula, min_speedup=1)


@benchmark(REGRESSION_DATA)
def benchmark_json(bench: Bench, data: Dataset) -> None:
    fit_model(bench, data, "linear")
    bench.execute(
        f"CREATE TEMP TABLE documents AS SELECT to_jsonb(t) AS j FROM {data.test_table} t"
    )
    terms = " + ".join(f"0.5 * (j -> '{x}')::float8" for x in data.columns)
    formula = bench.time_sql(f"SELECT sum({terms}) FROM documents", name="the formula in SQL")
    timing = bench.time_sql("SELECT sum(ml_predict('linear', j)) FROM documents")
    bench.report("ml_predict, linear, jsonb; 100k", timing, formula, min_speedup=1)
    bench.execute("DROP TABLE documents")


@benchmark(REGRESSION_DATA)
def benchmark_computed_model(bench: Bench, data: Dataset) -> None:
    """A model of megabytes that the query itself trains must not be compared on every row."""
    train = f"""SELECT ml_train_forest(t, 'y', '{{"n_estimators": 20}}') AS model
                FROM (TABLE {data.test_table} LIMIT 5000) t"""
    bench.execute(f"SELECT ml_save('forest', ({train}))")
    rows = f"{data.test_table} t"
    by_name = bench.time_sql(
        f"SELECT sum(ml_predict('forest', t)), length(({train})) FROM {rows}", name="by name"
    )
    for label, query in {
        "ml_predict, a subquery": f"SELECT sum(ml_predict(({train}), t)) FROM {rows}",
        "ml_predict, a join": f"SELECT sum(ml_predict(model, t)) FROM ({train}) m, {rows}",
        "ml_evaluate, a CTE": f"""WITH m AS MATERIALIZED ({train})
                                  SELECT ml_evaluate(model, t) FROM m, {rows}""",
    }.items():
        bench.report(
            f"computed forest, {label}; 100k", bench.time_sql(query), by_name, max_slowdown=2
        )


@benchmark(REGRESSION_DATA)
def benchmark_interleaved_models(bench: Bench, data: Dataset) -> None:
    """Twelve default forests of 20,000 rows, which together exceed fitmodel.cache_size."""
    bench.execute(
        f"""SELECT count(ml_save('store' || store, (SELECT ml_train_forest(t, 'y')
                FROM (TABLE {data.table} LIMIT 20000 OFFSET 20000 * store) t)))
            FROM generate_series(0, 11) store"""
    )
    rows = f"(SELECT row_number() OVER () AS n, * FROM {data.test_table}) t"
    query = f"SELECT sum(ml_predict('store' || n % 12, t)) FROM {rows}"
    timing = bench.time_sql(query)
    bench.execute("SET fitmodel.cache_size = '2GB'")
    cached = bench.time_sql(query, name="all in the cache")
    bench.report("12 interleaved forests; 100k", timing, cached, max_slowdown=2)
    bench.execute("DELETE FROM ml_models WHERE name ^@ 'store'")


def measure_round_trip(query: str) -> float:
    """The mean time of a prepared statement, with :k a random key."""
    with tempfile.NamedTemporaryFile("w") as script:
        script.write(f"\\set k random(1, 1000)\n{query};\n")
        script.flush()
        command = ["pgbench", "-n", "-M", "prepared", "-t", "3000", "-f", script.name]
        output = subprocess.check_output(command, text=True)
    return 1 / float(re.findall(r"tps = ([\d.]+)", output)[0])


@benchmark(REGRESSION_DATA)
def benchmark_one_row(bench: Bench, data: Dataset) -> None:
    bench.execute(
        f"""DROP TABLE IF EXISTS keyed;
            CREATE TABLE keyed AS SELECT row_number() OVER () AS k, * FROM {data.test_table};
            ALTER TABLE keyed ADD PRIMARY KEY (k); ANALYZE keyed"""
    )
    fit_model(bench, data, "linear")
    fit_model(bench, data, "boosting", '{"n_estimators": 100}')
    array = f"ARRAY[:k{', 0.5' * (data.features - 1)}]::float8[]"
    queries = {"floor": "SELECT y FROM keyed WHERE k = :k"}
    for name in ("linear", "boosting"):
        queries[f"{name}, an array"] = f"SELECT ml_predict('{name}', {array})"
        queries[f"{name}, by key"] = f"SELECT ml_predict('{name}', t) FROM keyed t WHERE k = :k"
    # A round trip depends on how the two processes are scheduled, so the queries are interleaved.
    rounds = [
        {label: measure_round_trip(query) for label, query in queries.items()} for _ in range(9)
    ]
    times = {label: median(round_times[label] for round_times in rounds) for label in queries}
    lookup = Timing(times.pop("floor"), name="SELECT by primary key")
    for label, seconds in times.items():
        bench.report(f"one row per statement, {label}", Timing(seconds), lookup, max_slowdown=1.5)
