"""Tables larger than the memory budget, and tables on postgres_fdw shards."""

import re
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import psycopg

from harness import Bench, Timing, benchmark, measure_best_time

COLUMNS = [f"x{j + 1}" for j in range(28)]
FIT = "SELECT ml_fit(%s, %s, 'y', %s, %s, 0)"


def build_rows_query(row_count: int) -> str:
    features = ", ".join(f"random() AS {x}" for x in COLUMNS)
    return f"""SELECT x1 + x2 - x3 + 2 * x4 * x5 + 2 * random() > 2 AS y, *
               FROM (SELECT {features} FROM (SELECT generate_series(1, {row_count})) g) s"""


def make_table(bench: Bench, row_count: int) -> str:
    table = f"scale_{row_count}"
    if not bench.execute("SELECT to_regclass(%s)", table):
        bench.execute(
            f"SELECT setseed(0); CREATE UNLOGGED TABLE {table} AS {build_rows_query(row_count)}"
        )
        bench.execute(f"VACUUM (FREEZE, ANALYZE) {table}")
    return table


@contextmanager
def sample_private_memory(bench: Bench) -> Iterator[list[int]]:
    """Samples the backend's anonymous resident memory, in kB, every 5 ms."""
    status = Path(f"/proc/{bench.connection.info.backend_pid}/status")
    samples: list[int] = []
    done = threading.Event()

    def record_samples() -> None:
        while not done.wait(0.005):
            samples.append(int(re.findall(r"RssAnon:\s*(\d+)", status.read_text())[0]))

    sampler_thread = threading.Thread(target=record_samples)
    sampler_thread.start()
    try:
        yield samples
    finally:
        done.set()
        sampler_thread.join()


def fit_with_budget(
    bench: Bench, table: str, algorithm: str, budget: str, options: str = "{}"
) -> str:
    """Reports the time and peak memory of a new backend, and returns the model's name."""
    name = f"{algorithm} in {budget}"
    with psycopg.connect(autocommit=True) as connection:
        new_session = Bench(connection, bench.arguments)
        new_session.execute(f"SET fitmodel.max_memory = '{budget}'")
        with sample_private_memory(new_session) as samples:
            timing = measure_best_time(
                lambda: new_session.execute(FIT, name, table, algorithm, options), 1
            )
    bench.report(f"{name}; {table}; peak {max(samples) // 1024} MB", timing)
    return name


def compare_memory_budgets(bench: Bench, row_count: int) -> None:
    table = make_table(bench, row_count)
    bench.execute(f"SELECT count(*) FROM {table}")  # into the operating system's cache, if it fits
    fit_with_budget(bench, table, "linear", "256MB")
    names = [fit_with_budget(bench, table, "logistic", budget) for budget in ("256MB", "10GB")]
    max_difference = bench.execute(
        """SELECT max(abs(a.estimate - b.estimate))
           FROM ml_coefficients(%s::text) a JOIN ml_coefficients(%s::text) b USING (term)""",
        *names,
    )
    print(f"  the two logistic fits' coefficients differ by at most {max_difference:.1e}")
    fit_with_budget(
        bench, table, "boosting", "1500MB", '{"n_estimators": 100, "max_leaf_nodes": 31}'
    )


@benchmark()
def benchmark_rows_2m(bench: Bench) -> None:
    compare_memory_budgets(bench, 2_000_000)


@benchmark()
def benchmark_rows_20m(bench: Bench) -> None:
    compare_memory_budgets(bench, 20_000_000)


@contextmanager
def create_fdw_table(bench: Bench, row_count: int) -> Iterator[None]:
    """Creates the table `sharded`, partitioned over two temporary servers."""
    sys.path.append(str(Path(__file__).parents[1] / "system"))
    from support.server import Server

    definition = f"(y boolean, {', '.join(f'{x} float8' for x in COLUMNS)})"
    with ExitStack() as stack:
        bench.execute("CREATE EXTENSION postgres_fdw")
        stack.callback(bench.execute, "DROP EXTENSION postgres_fdw CASCADE; DROP TABLE sharded")
        bench.execute(f"CREATE TABLE sharded {definition} PARTITION BY LIST ((x28 < 0.5))")
        for side in ("true", "false"):
            shard = Server()
            stack.callback(shard.remove)
            shard.initialize()
            shard.start(shared_buffers="1GB")
            with shard.connect() as remote:
                remote.execute(
                    f"""CREATE EXTENSION fitmodel; CREATE UNLOGGED TABLE part AS
                        SELECT * FROM ({build_rows_query(row_count)}) r
                        WHERE (x28 < 0.5) = {side}"""
                )
                remote.execute("VACUUM (FREEZE) part")
            bench.execute(
                f"""CREATE SERVER s_{side} FOREIGN DATA WRAPPER postgres_fdw OPTIONS (
                        host '{shard.host}', dbname 'postgres', extensions 'fitmodel',
                        async_capable 'true', fetch_size '10000');
                    CREATE USER MAPPING FOR CURRENT_USER SERVER s_{side} OPTIONS (user 'postgres');
                    CREATE FOREIGN TABLE p_{side} PARTITION OF sharded FOR VALUES IN ({side})
                        SERVER s_{side} OPTIONS (table_name 'part')"""
            )
        yield


@benchmark()
def benchmark_shards(bench: Bench) -> None:
    with create_fdw_table(bench, 1_000_000):
        transfer: Timing = bench.time_sql(
            "SELECT count(s) FROM sharded s", name="only pulling the rows"
        )
        for algorithm in ("linear", "logistic"):
            timing = bench.time_sql(FIT, "sharded", "sharded", algorithm, "{}")
            bench.report(
                f"{algorithm} on two postgres_fdw shards; 1M", timing, transfer, min_speedup=2
            )
