"""Training trees, forests and boosted models, against LightGBM and oneDAL at the same settings."""

import json
from typing import Any

import numpy as np

from harness import (
    Arrays,
    Bench,
    Dataset,
    Timing,
    benchmark,
    make_classification_data,
    make_regression_data,
    measure_best_time,
)

BOOSTING = {"n_estimators": 100, "max_leaf_nodes": 31, "learning_rate": 0.1, "min_samples_leaf": 20}
LEVEL_COUNTS = (3, 5, 8, 12, 20, 50, 200)
NUMERIC_FEATURE_COUNT = 4
LETTER_CLASS_COUNT = 26
TIME_BUDGET = 1.5  # seconds in which either side may start another run
QUALITY_BY_DTYPE = {
    "b": "ml_auc(y, ml_predict(%s, t))",
    "i": "ml_accuracy(y::text, ml_classify(%s, t))",
    "f": "ml_r2(y, ml_predict(%s, t))",
}


def make_categories(rows: int, features: int) -> tuple[np.ndarray, np.ndarray]:
    """Binary data in which most features are binned by quantile into shuffled category codes."""
    x, y = make_classification_data(rows, features)
    rng = np.random.default_rng(0)
    for j in range(NUMERIC_FEATURE_COUNT, features):
        levels = LEVEL_COUNTS[j % len(LEVEL_COUNTS)]
        edges = np.quantile(x[:, j], np.arange(1, levels) / levels)
        x[:, j] = rng.permutation(levels)[np.searchsorted(edges, x[:, j])]
    return x, y


def make_letters(rows: int, features: int) -> tuple[np.ndarray, np.ndarray]:
    from sklearn.datasets import make_classification

    return tuple(
        make_classification(
            rows,
            features,
            n_informative=features - 4,
            n_classes=LETTER_CLASS_COUNT,
            class_sep=2,
            random_state=0,
        )
    )


def fit_and_evaluate(model: Any, data: Arrays, **arguments: Any) -> Timing:
    from sklearn.metrics import roc_auc_score

    fit = measure_best_time(lambda: model.fit(data.x, data.y, **arguments), budget=TIME_BUDGET)
    if data.y.dtype.kind == "b":
        fit.quality = roc_auc_score(data.y_test, model.predict_proba(data.x_test)[:, 1])
    else:
        fit.quality = model.score(data.x_test, data.y_test)
    return fit


def time_lightgbm(data: Arrays, first_category: int = 0, **options: Any) -> Timing:
    from lightgbm import LGBMClassifier, LGBMRegressor

    learner = LGBMRegressor if data.y.dtype.kind == "f" else LGBMClassifier
    categories = list(range(first_category, data.x.shape[1])) if first_category else "auto"
    return fit_and_evaluate(learner(verbose=-1, **options), data, categorical_feature=categories)


def time_onedal_forest(data: Arrays, **options: Any) -> Timing:
    from sklearnex.ensemble import RandomForestClassifier, RandomForestRegressor

    learner = RandomForestRegressor if data.y.dtype.kind == "f" else RandomForestClassifier
    return fit_and_evaluate(learner(n_estimators=100, n_jobs=-1, random_state=0, **options), data)


def time_aggregate(bench: Bench, data: Dataset, algorithm: str, options: dict[str, Any]) -> Timing:
    """Times the aggregate. The model stays on the server, as the peer's stays in its process."""
    kind = np.load(data.ensure_file(bench.arguments.data))["y_test"].dtype.kind
    text = json.dumps(options | ({"task": "classification"} if kind == "i" else {}))
    bench.execute("CREATE UNLOGGED TABLE IF NOT EXISTS fitted (model bytea)")
    bench.execute("ALTER TABLE fitted ALTER model SET STORAGE EXTERNAL")
    fit = f"ml_train_{algorithm}(y, x, '{text}')"
    query = f"TRUNCATE fitted; INSERT INTO fitted SELECT {fit} FROM {data.array_table}"
    timing = measure_best_time(lambda: bench.execute(query), bench.arguments.repeat, TIME_BUDGET)
    quality = QUALITY_BY_DTYPE[kind] % "(SELECT model FROM fitted)"
    timing.quality = bench.execute(f"SELECT {quality} FROM {data.test_table} t")
    return timing


def compare_boosting(bench: Bench, label: str, data: Dataset) -> None:
    timing = time_aggregate(bench, data, "boosting", BOOSTING)
    bench.report(label, timing, bench.time_peer("LightGBM", time_lightgbm, data), min_speedup=2)


@benchmark(Dataset(make_classification_data, 1_000_000))
def benchmark_tree(bench: Bench, data: Dataset) -> None:
    timing = time_aggregate(bench, data, "tree", {"max_depth": 10, "min_samples_leaf": 20})
    one_tree = {"n_estimators": 1, "max_depth": 10, "num_leaves": 1024}
    baseline = bench.time_peer("LightGBM", time_lightgbm, data, **one_tree)
    bench.report("one tree, depth 10; 1M", timing, baseline, min_speedup=2)


@benchmark(Dataset(make_classification_data, 100_000))
def benchmark_forest(bench: Bench, data: Dataset) -> None:
    timing = time_aggregate(bench, data, "forest", {"min_samples_leaf": 1})
    baseline = bench.time_peer("oneDAL", time_onedal_forest, data)
    bench.report("forest, 100 full trees; 100k", timing, baseline, min_speedup=2)


@benchmark(Dataset(make_letters, 20_000, 16))
def benchmark_letter_forest(bench: Bench, data: Dataset) -> None:
    timing = time_aggregate(bench, data, "forest", {"min_samples_leaf": 1})
    baseline = bench.time_peer("oneDAL", time_onedal_forest, data)
    bench.report("forest, 26 classes; 20k x 16", timing, baseline, min_speedup=2)


@benchmark(Dataset(make_classification_data, 1_000_000))
def benchmark_boosting(bench: Bench, data: Dataset) -> None:
    compare_boosting(bench, "boosting, 100 trees of 31 leaves; 1M", data)


@benchmark(Dataset(make_regression_data, 100_000))
def benchmark_regression_boosting(bench: Bench, data: Dataset) -> None:
    compare_boosting(bench, "boosting, values; 100k", data)


@benchmark(Dataset(make_classification_data, 20_000, 500, test_rows=20_000))
def benchmark_wide_boosting(bench: Bench, data: Dataset) -> None:
    compare_boosting(bench, "boosting, wide; 20k x 500", data)


@benchmark(Dataset(make_letters, 20_000, 16))
def benchmark_letter_boosting(bench: Bench, data: Dataset) -> None:
    compare_boosting(bench, "boosting, 26 classes; 20k x 16", data)


@benchmark(Dataset(make_classification_data, 1000))
def benchmark_small_boosting(bench: Bench, data: Dataset) -> None:
    compare_boosting(bench, "boosting, small; 1,000", data)


@benchmark(Dataset(make_categories, 200_000))
def benchmark_categorical_boosting(bench: Bench, data: Dataset) -> None:
    categorical = {"categorical": data.columns[NUMERIC_FEATURE_COUNT:]}
    timing = time_aggregate(bench, data, "boosting", BOOSTING | categorical)
    baseline = bench.time_peer(
        "LightGBM", time_lightgbm, data, first_category=NUMERIC_FEATURE_COUNT
    )
    bench.report("boosting, 24 of 28 categorical; 200k", timing, baseline, min_speedup=2)
