"""Searches of 12 candidates on 5 folds against GridSearchCV, and ml_explain against LightGBM."""

import json
from typing import Any

from harness import (
    Arrays,
    Bench,
    Dataset,
    Timing,
    benchmark,
    make_classification_data,
    measure_best_time,
)

FOLDS = 5
SEARCH_DATA = Dataset(make_classification_data, 20_000, test_rows=10_000)
LARGE_SEARCH_DATA = Dataset(make_classification_data, 100_000)
ALPHAS = [10 ** (-step / 2) for step in range(12)]
NEIGHBORS = [1, 3, 5, 7, 9, 11, 15, 21, 31, 41, 51, 75]
BOOSTING: dict[str, list[float]] = {
    "learning_rate": [0.05, 0.1, 0.2],
    "max_leaf_nodes": [15, 31],
    "n_estimators": [50, 100],
}
LIGHTGBM_DEFAULTS = {"min_samples_leaf": 20, "l2": 0, "subsample": 1, "early_stopping": False}


def time_sklearn_search(data: Arrays, estimator: Any, grid: dict[str, Any]) -> Timing:
    from sklearn.model_selection import GridSearchCV

    search = GridSearchCV(estimator, grid, scoring="roc_auc", cv=FOLDS, n_jobs=2, refit=False)
    timing = measure_best_time(lambda: search.fit(data.x, data.y))
    timing.quality = search.best_score_
    return timing


def time_sklearn_logistic(data: Arrays) -> Timing:
    from sklearn.linear_model import LogisticRegression

    train_rows = len(data.y) * (FOLDS - 1) / FOLDS
    return time_sklearn_search(
        data, LogisticRegression(), {"C": [1 / a / train_rows for a in ALPHAS]}
    )


def time_sklearn_knn(data: Arrays) -> Timing:
    from sklearn.neighbors import KNeighborsClassifier

    return time_sklearn_search(data, KNeighborsClassifier(), {"n_neighbors": NEIGHBORS})


def time_lightgbm_boosting(data: Arrays) -> Timing:
    from lightgbm import LGBMClassifier

    grid = {key.replace("max_leaf_nodes", "num_leaves"): values for key, values in BOOSTING.items()}
    return time_sklearn_search(data, LGBMClassifier(n_jobs=1, verbose=-1), grid)


def time_grid_search(
    bench: Bench, data: Dataset, algorithm: str, grid: Any, options: Any = None
) -> Timing:
    timing = bench.time_sql(
        f"SELECT max(score) FROM ml_grid_search('{data.table}', 'y', %s, %s, %s)",
        algorithm,
        json.dumps(grid),
        json.dumps(options or {}),
    )
    timing.quality = timing.value
    return timing


@benchmark(SEARCH_DATA, LARGE_SEARCH_DATA)
def benchmark_logistic(bench: Bench, *datasets: Dataset) -> None:
    for data in datasets:
        timing = time_grid_search(bench, data, "logistic", {"alpha": ALPHAS})
        baseline = bench.time_peer("GridSearchCV", time_sklearn_logistic, data)
        bench.report(f"logistic search, {data.rows} rows", timing, baseline, min_speedup=3)


@benchmark(SEARCH_DATA)
def benchmark_knn(bench: Bench, data: Dataset) -> None:
    timing = time_grid_search(bench, data, "knn", {"n_neighbors": NEIGHBORS})
    baseline = bench.time_peer("GridSearchCV", time_sklearn_knn, data)
    bench.report(f"kNN search, {data.rows} rows", timing, baseline, min_speedup=3)


@benchmark(SEARCH_DATA)
def benchmark_boosting(bench: Bench, data: Dataset) -> None:
    timing = time_grid_search(bench, data, "boosting", BOOSTING, LIGHTGBM_DEFAULTS)
    baseline = bench.time_peer("GridSearchCV, LightGBM", time_lightgbm_boosting, data)
    bench.report(f"boosting search, {data.rows} rows", timing, baseline, min_speedup=3)


def train_lightgbm(data: Arrays) -> Any:
    from lightgbm import Dataset as LightGBMDataset
    from lightgbm import train

    names = [f"x{j + 1}" for j in range(data.x.shape[1])]
    options = {"objective": "binary", "deterministic": True, "verbose": -1}
    return train(options, LightGBMDataset(data.x, data.y, feature_name=names))


def time_lightgbm_contributions(data: Arrays) -> Timing:
    model = train_lightgbm(data)
    return measure_best_time(lambda: model.predict(data.x_test, pred_contrib=True))


@benchmark(SEARCH_DATA)
def benchmark_explain(bench: Bench, data: Dataset) -> None:
    """Both sides explain the same 100 trees of 31 leaves."""
    import numpy as np

    text = train_lightgbm(
        Arrays(**np.load(data.ensure_file(bench.arguments.data)))
    ).model_to_string()
    bench.execute("SELECT ml_save('explained', ml_import('lightgbm', %s))", text)
    baseline = bench.time_peer("LightGBM pred_contrib", time_lightgbm_contributions, data)
    explain_query = "SELECT * FROM ml_explain('explained', t)"
    for label, rows in [
        ("ml_explain", explain_query),
        ("top three reasons", f"{explain_query} ORDER BY contribution DESC LIMIT 3"),
    ]:
        timing = bench.time_sql(
            f"SELECT sum(contribution) FROM {data.test_table} t, LATERAL ({rows}) e"
        )
        bench.report(f"{label}, {data.test_rows} rows", timing, baseline, min_speedup=2)
