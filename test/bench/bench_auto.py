"""`auto` on the real tables in FITMODEL_DATA, against the best peer's quality at its defaults."""

import os
import sys
from pathlib import Path

from harness import Bench, Timing, benchmark, measure_best_time

# The target, the metric, and the best test score among LightGBM 4.7, XGBoost 3.4 and
# scikit-learn 1.9's forest and linear model.
TABLES = {
    "adult": ("income", "auc", 0.9274),
    "telco_churn": ("churn", "auc", 0.8370),
    "spam": ("spam", "auc", 0.9880),
    "letter": ("letter", "accuracy", 0.9667),
    "california_housing": ("median_house_value", "r2", 0.8212),
    "ames": ("sale_price", "r2", 0.9411),
}
TIME_LIMIT_SECONDS = 60


def fit_table(bench: Bench, table: str) -> None:
    sys.path.append(str(Path(__file__).parent.parent / "system"))
    from support.database import Database

    target, metric, best_peer_score = TABLES[table]
    if not bench.execute("SELECT to_regclass(%s)", f"{table}_train"):
        with Database() as db:
            db.load_real(table, split=True)
    query = f"SELECT algorithm FROM ml_fit('auto', '{table}_train', %s, 'auto')"
    timing = measure_best_time(lambda: bench.execute(query, target), repeat=1)
    timing.quality = bench.execute(f"SELECT ml_evaluate('auto', t) FROM {table}_test t")[metric]
    goal = Timing(TIME_LIMIT_SECONDS, best_peer_score, name="a minute; the best peer")
    bench.report(f"auto on {table}: {timing.value}", timing, goal, max_slowdown=1)


@benchmark()
def benchmark_real_tables(bench: Bench) -> None:
    if not os.environ.get("FITMODEL_DATA"):
        print("auto: skipped, since FITMODEL_DATA is unset")
        return
    for table in TABLES:
        fit_table(bench, table)
