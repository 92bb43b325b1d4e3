"""The metrics against their equivalents in plain SQL."""

import numpy as np

from harness import Bench, Dataset, benchmark

RANK_AUC = """
    SELECT (sum(score_rank) FILTER (WHERE y) - count(*) FILTER (WHERE y)
            * (count(*) FILTER (WHERE y) + 1) / 2.0)
           / count(*) FILTER (WHERE y) / count(*) FILTER (WHERE NOT y)
    FROM (SELECT y, rank() OVER (ORDER BY x1) AS score_rank FROM {table}) ranked"""


def make_scores(rows: int, features: int) -> tuple[np.ndarray, np.ndarray]:
    """Probabilities, and labels drawn from the first."""
    rng = np.random.default_rng(0)
    scores = 1 / (1 + np.exp(1 - 1.5 * rng.normal(size=(rows, features))))
    return scores, rng.random(rows) < scores[:, 0]


SCORES = Dataset(make_scores, 1_000_000, features=1, groups=10_000)


@benchmark(SCORES)
def benchmark_auc(bench: Bench, data: Dataset) -> None:
    timing = bench.time_sql(f"SELECT ml_auc(y, x1) FROM {data.table}", quality="SELECT %s")
    ranked = bench.time_sql(
        RANK_AUC.format(table=data.table), name="rank() OVER", quality="SELECT %s::float8"
    )
    bench.report("ml_auc, 1M rows", timing, ranked, min_speedup=8)


@benchmark(SCORES)
def benchmark_against_the_scan(bench: Bench, data: Dataset) -> None:
    scan = bench.time_sql(f"SELECT sum(x1) FROM {data.table}", name="floor")
    for call in (
        "ml_auc(y, x1, g)",
        "ml_pr_auc(y, x1)",
        "ml_roc_curve(y, x1)",
        "ml_log_loss(y, x1)",
        "ml_f1(y, x1 > 0.5)",
        "ml_confusion(y, x1 > 0.5)",
        "ml_r2(g, x1)",
        "ml_residuals(g, x1)",
    ):
        bench.report(f"{call}, 1M rows", bench.time_sql(f"SELECT {call} FROM {data.table}"), scan)
    grouped = bench.time_sql(f"SELECT ml_auc(y, x1) FROM {data.table} GROUP BY g")
    bench.report("ml_auc, 10,000 groups", grouped, bench.time_scan(data))


@benchmark(SCORES)
def benchmark_windows(bench: Bench, data: Dataset) -> None:
    def build_query(call: str, frame: str) -> str:
        return f"SELECT avg(m) FROM (SELECT {call} OVER ({frame}) AS m FROM {data.test_table}) t"

    running_sum = bench.time_sql(
        build_query("sum(x1)", "ROWS UNBOUNDED PRECEDING"), name="running sum"
    )
    for name, frame in (("running", "UNBOUNDED"), ("sliding", "10000")):
        for metric in ("ml_auc", "ml_pr_auc", "ml_log_loss"):
            timing = bench.time_sql(build_query(f"{metric}(y, x1)", f"ROWS {frame} PRECEDING"))
            bench.report(f"{name} {metric}, 100k rows", timing, running_sum)
