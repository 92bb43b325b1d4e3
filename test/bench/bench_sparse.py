"""Boosting on mostly-zero array columns, against LightGBM on a CSR matrix."""

from pathlib import Path
from typing import Any

import numpy as np

from bench_trees import BOOSTING, fit_and_evaluate, time_aggregate
from harness import Arrays, Bench, Dataset, Timing, benchmark
from harness.datasets import copy_columns

TERMS_PER_ROW = 19  # draws with replacement, which give about 16 non-zeros
SIGNAL_TERM_COUNT = 400


def make_documents(rows: int, features: int) -> tuple[np.ndarray, np.ndarray]:
    """TF-IDF of Zipf-distributed terms. The class depends on the most frequent ones."""
    rng = np.random.default_rng(0)
    frequencies = 1 / np.arange(4, features + 4)
    lengths = rng.poisson(TERMS_PER_ROW, rows) + 1
    terms = rng.choice(features, lengths.sum(), p=frequencies / frequencies.sum())
    columns = rng.permutation(features)
    x = np.zeros((rows, features), np.float32)
    np.add.at(x, (np.repeat(np.arange(rows), lengths), columns[terms]), 1)
    margin = x[:, columns[:SIGNAL_TERM_COUNT]] @ rng.normal(size=SIGNAL_TERM_COUNT)
    x[:, columns] *= (1 - np.log(frequencies)).astype(np.float32)
    x /= np.linalg.norm(x, axis=1, keepdims=True)
    return x, margin + rng.logistic(size=rows) > np.median(margin)


class ArrayDataset(Dataset):
    """Too wide for one column per feature, so both tables are (y, x real[])."""

    def create_tables(self, connection: Any, directory: Path) -> None:
        if connection.execute("SELECT to_regclass(%s)", [self.array_table]).fetchone()[0]:
            return
        data = Arrays(**np.load(self.ensure_file(directory)))
        with connection.transaction():
            for table, y, x in (
                (self.array_table, data.y, data.x),
                (self.test_table, data.y_test, data.x_test),
            ):
                copy_columns(connection, table, {"y": y, "x": x})
                connection.execute(f"ALTER TABLE {table} ALTER x TYPE real[]")


def time_lightgbm_on_csr(data: Arrays) -> Timing:
    from lightgbm import LGBMClassifier
    from scipy.sparse import csr_matrix

    sparse_data = data._replace(x=csr_matrix(data.x), x_test=csr_matrix(data.x_test))
    return fit_and_evaluate(LGBMClassifier(verbose=-1), sparse_data)


def compare_boosting(bench: Bench, label: str, data: Dataset, min_speedup: float | None) -> None:
    timing = time_aggregate(bench, data, "boosting", BOOSTING)
    baseline = bench.time_peer("LightGBM", time_lightgbm_on_csr, data)
    bench.report(f"boosting, 100 trees; {label}", timing, baseline, min_speedup=min_speedup)


DOCUMENTS = ArrayDataset(make_documents, 4400, 2048, test_rows=10_000)


@benchmark(DOCUMENTS)
def benchmark_boosting(bench: Bench, data: Dataset) -> None:
    compare_boosting(bench, "4,400 x 2,048 sparse", data, min_speedup=2)


@benchmark(DOCUMENTS)
def benchmark_default_fit(bench: Bench, data: Dataset) -> None:
    timing = bench.time_sql(f"SELECT 1 FROM ml_fit('sparse', '{data.array_table}', 'y')")
    timing.quality = bench.execute(
        f"SELECT ml_auc(y, ml_predict('sparse', t)) FROM {data.test_table} t"
    )
    baseline = bench.time_peer("LightGBM", time_lightgbm_on_csr, data)
    bench.report("default ml_fit; 4,400 x 2,048 sparse", timing, baseline, max_slowdown=2)


@benchmark(ArrayDataset(make_documents, 44_000, 2048, test_rows=10_000))
def benchmark_more_rows(bench: Bench, data: Dataset) -> None:
    compare_boosting(bench, "44,000 x 2,048 sparse", data, min_speedup=None)


@benchmark(ArrayDataset(make_documents, 4400, 20_480, test_rows=2000))
def benchmark_more_columns(bench: Bench, data: Dataset) -> None:
    compare_boosting(bench, "4,400 x 20,480 sparse", data, min_speedup=None)
