"""The maximum delay between the expiry of statement_timeout and the end of a fit."""

import time
from contextlib import suppress

from harness import Bench, Dataset, Timing, benchmark, make_classification_data

LATENCY_LIMIT = Timing(0.1, name="the promise")
TIMEOUTS = (0.1, 0.2, 0.3, 0.45, 0.7, 1.0)
FITS = {
    "linear": '{"loss": "absolute"}',
    "logistic": '{"alpha": 0.0001, "l1_ratio": 1}',
    "svm": '{"kernel": "rbf"}',
    "tree": '{"prune": "cv"}',
    "forest": "{}",
    "boosting": "{}",
    "knn": '{"pca": 10}',
    "bayes": '{"covariance": "separate"}',
}


def measure_max_delay(bench: Bench, query: str) -> Timing:
    import psycopg

    max_delay = 0.0
    for timeout in TIMEOUTS:
        bench.execute(f"SET statement_timeout = {round(1000 * timeout)}")
        start = time.perf_counter()
        with suppress(psycopg.errors.QueryCanceled):
            bench.execute(query)
        max_delay = max(max_delay, time.perf_counter() - start - timeout)
    return Timing(max_delay)


@benchmark(Dataset(make_classification_data, 1_000_000))
def benchmark_fits(bench: Bench, data: Dataset) -> None:
    for algorithm, options in FITS.items():
        query = f"SELECT ml_train_{algorithm}(y::int, x, '{options}') IS NULL"
        delay = measure_max_delay(bench, f"{query} FROM {data.array_table}")
        bench.report(f"cancelling {algorithm} {options}", delay, LATENCY_LIMIT, max_slowdown=1)
