"""Kernel SVMs and nearest neighbours."""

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

AUC = "SELECT ml_auc(y, ml_decision(%s, t)) FROM {} t"


def make_normal(rows: int, features: int) -> tuple[np.ndarray, np.ndarray]:
    """Independent normal features, with a noisy ball as the positive class."""
    rng = np.random.default_rng(0)
    x = rng.normal(size=(rows, features))
    return x, (x[:, :3] ** 2).sum(axis=1) + rng.normal(size=rows) < 2.4


def time_onedal_svc(data: Arrays, c: float = 1, scoring: bool = False) -> Timing:
    from sklearn.metrics import roc_auc_score
    from sklearnex.svm import SVC

    fit = measure_best_time(lambda: SVC(C=c).fit(data.x, data.y))
    score = measure_best_time(
        lambda: fit.value.decision_function(data.x_test), repeat=3 if scoring else 1
    )
    timing = score if scoring else fit
    timing.quality = roc_auc_score(data.y_test, score.value)
    return timing


def time_onedal_svr(data: Arrays) -> Timing:
    from sklearnex.svm import SVR

    fit = measure_best_time(lambda: SVR().fit(data.x, data.y))
    fit.quality = fit.value.score(data.x_test, data.y_test)
    return fit


def time_onedal_knn(data: Arrays) -> Timing:
    from sklearnex.neighbors import KNeighborsClassifier

    model = KNeighborsClassifier(n_jobs=-1).fit(data.x, data.y)
    timing = measure_best_time(lambda: model.predict(data.x_test))
    timing.quality = float((timing.value == data.y_test).mean())
    return timing


def build_svm_query(data: Dataset, c: float = 1) -> str:
    options = f'{{"kernel": "rbf", "c": {c}}}'
    return f"SELECT ml_train_svm(y, x, '{options}') FROM {data.array_table}"


def compare_svc_training(bench: Bench, data: Dataset, c: float) -> None:
    timing = bench.time_sql(build_svm_query(data, c), quality=AUC.format(data.test_table))
    label = f"RBF SVM, c {c}; {data.rows} x {data.features}"
    bench.report(
        label, timing, bench.time_peer("oneDAL", time_onedal_svc, data, c=c), min_speedup=2
    )


def time_batch_scoring(bench: Bench, data: Dataset, train: str) -> Timing:
    """Times the batch scoring of the held-out rows by a stored model."""
    bench.execute(f"SELECT ml_save('bench_kernel', ({train}))")
    scored = f"SELECT y, ml_predict_batch('bench_kernel', t) OVER () AS p FROM {data.test_table} t"
    timing = bench.time_sql(f"SELECT ml_accuracy(y, p > 0.5) FROM ({scored}) s")
    bench.execute("SELECT ml_drop('bench_kernel')")
    return timing


@benchmark(Dataset(make_classification_data, 20_000, test_rows=20_000))
def benchmark_svm(bench: Bench, data: Dataset) -> None:
    compare_svc_training(bench, data, c=1)
    timing = time_batch_scoring(bench, data, build_svm_query(data))
    baseline = bench.time_peer("oneDAL", time_onedal_svc, data, scoring=True)
    bench.report("RBF SVM scoring; 20000 rows", timing, baseline, min_speedup=2)


@benchmark(
    Dataset(make_classification_data, 10_000, test_rows=5_000),
    Dataset(make_normal, 10_000, 256, test_rows=5_000),
    Dataset(make_regression_data, 10_000, test_rows=5_000),
)
def benchmark_svm_shapes(
    bench: Bench, narrow: Dataset, wide: Dataset, regression_data: Dataset
) -> None:
    compare_svc_training(bench, narrow, c=30)
    compare_svc_training(bench, wide, c=1)
    r2 = f"SELECT ml_r2(y, ml_predict(%s, t)) FROM {regression_data.test_table} t"
    timing = bench.time_sql(build_svm_query(regression_data), quality=r2)
    baseline = bench.time_peer("oneDAL", time_onedal_svr, regression_data)
    bench.report("RBF SVM regression; 10000 x 28", timing, baseline, min_speedup=2)


def compare_knn_search(bench: Bench, data: Dataset) -> None:
    train = f"""SELECT ml_train_knn(y, x, '{{"standardize": false}}') FROM {data.array_table}"""
    timing = time_batch_scoring(bench, data, train)
    timing.quality = timing.value
    label = f"5-NN; {data.test_rows} against {data.rows} x {data.features}"
    bench.report(label, timing, bench.time_peer("oneDAL", time_onedal_knn, data), min_speedup=2)


@benchmark(Dataset(make_classification_data, 100_000, test_rows=20_000))
def benchmark_knn(bench: Bench, data: Dataset) -> None:
    compare_knn_search(bench, data)


@benchmark(
    Dataset(make_normal, 200_000, 3, test_rows=200_000),
    Dataset(make_normal, 30_000, 256, test_rows=5_000),
)
def benchmark_knn_shapes(bench: Bench, narrow: Dataset, wide: Dataset) -> None:
    compare_knn_search(bench, narrow)
    compare_knn_search(bench, wide)
