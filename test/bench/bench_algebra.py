"""The matrix routines against BLAS and LAPACK, and the moment accumulator without a baseline."""

from collections.abc import Callable
from typing import Any

import numpy as np

from harness import (
    Arrays,
    Bench,
    Dataset,
    Timing,
    benchmark,
    make_classification_data,
    measure_best_time,
)

ROUTINES = [
    ("product", 1000, 1000),
    ("floats", 1000, 1000),
    ("gram", 4000, 768),
    ("cholesky", 3000, 3000),
    ("cholesky", 1000, 1000),
    ("cholesky", 100, 100),
    ("eigen", 768, 768),
    ("eigen", 10, 768),
    ("eigen", 100, 100),
]


def time_lapack(_: Arrays, routine: str, m: int, n: int) -> Timing:
    from scipy import linalg

    x = np.random.default_rng(0).normal(size=(max(m, 2 * n), n))
    gram, rows, floats = x.T @ x, x[:m], x.astype(np.float32)
    index_range = [n - m, n - 1] if m < n else None
    operations: dict[str, Callable[[], Any]] = {
        "product": lambda: rows @ gram,
        "floats": lambda: floats[:m] @ floats[:n],
        "gram": lambda: rows.T @ rows,
        "cholesky": lambda: linalg.lapack.dpotrf(gram.T),
        "eigen": lambda: linalg.eigh(
            gram,
            subset_by_index=index_range,
            driver="evr" if index_range else "evd",
            check_finite=False,
        ),
    }
    return measure_best_time(operations[routine])


@benchmark(Dataset(make_classification_data, 1000, test_rows=1000))
def benchmark_routines(bench: Bench, unused: Dataset) -> None:
    for routine, m, n in ROUTINES:
        baseline = bench.time_peer("OpenBLAS", time_lapack, unused, routine=routine, m=m, n=n)
        bench.report(f"{routine}, {m} x {n}", bench.time_kernel("algebra", routine, m, n), baseline)


@benchmark()
def benchmark_moments(bench: Bench) -> None:
    for label, arguments in {
        "least squares": ("exact", 28, 1_000_000),
        "least squares, 4 collinear": ("exact", 28, 1_000_000, 4),
        "least squares, 20 levels": ("exact", 28, 1_000_000, 0, 20),
        "least squares, 1000 levels": ("exact", 28, 1_000_000, 0, 1000),
        "covariance": ("covariance", 28, 1_000_000),
        "variances": ("diagonal", 28, 1_000_000),
    }.items():
        bench.report(f"moments of 1M x 28, {label}", bench.time_kernel("moments", *arguments))
