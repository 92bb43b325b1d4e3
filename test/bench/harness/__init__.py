"""The API of the bench_*.py modules. It must import without psycopg, which the peers lack."""

from harness.bench import Bench, benchmark
from harness.datasets import Arrays, Dataset, make_classification_data, make_regression_data
from harness.timing import Timing, measure_best_time

__all__ = [
    "Arrays",
    "Bench",
    "Dataset",
    "Timing",
    "benchmark",
    "make_classification_data",
    "make_regression_data",
    "measure_best_time",
]
