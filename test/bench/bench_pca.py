"""PCA and the Bayes classifiers, against the scan alone and against their peers."""

from harness import (
    Arrays,
    Bench,
    Dataset,
    Timing,
    benchmark,
    make_classification_data,
    measure_best_time,
)

TALL = Dataset(make_classification_data, 1_000_000)
WIDE = Dataset(make_classification_data, 20_000, 768, test_rows=1000)


def time_onedal_pca(data: Arrays, component_count: int) -> Timing:
    from sklearnex.decomposition import PCA

    return measure_best_time(lambda: PCA(component_count).fit(data.x))


def time_sklearn_pca(data: Arrays, component_count: int) -> Timing:
    from sklearn.decomposition import PCA

    return measure_best_time(lambda: PCA(component_count).fit(data.x))


def time_sklearn_bayes(data: Arrays, covariance: str) -> Timing:
    from sklearn import discriminant_analysis, naive_bayes
    from sklearn.metrics import roc_auc_score

    learner = {
        "naive": naive_bayes.GaussianNB(),
        "shared": discriminant_analysis.LinearDiscriminantAnalysis(solver="lsqr"),
        "separate": discriminant_analysis.QuadraticDiscriminantAnalysis(reg_param=1e-3),
    }[covariance]
    fit = measure_best_time(lambda: learner.fit(data.x, data.y), repeat=2)
    fit.quality = roc_auc_score(data.y_test, fit.value.predict_proba(data.x_test)[:, 1])
    return fit


@benchmark(TALL)
def benchmark_tall(bench: Bench, data: Dataset) -> None:
    scan = bench.time_scan(data)
    timing = bench.time_sql(f"SELECT ml_train_pca(x) FROM {data.array_table}")
    bench.report("PCA, 1M x 28", timing, scan, max_slowdown=1.5)
    by_row = f"""SELECT ml_train_pca(t, '{{"exclude": "y"}}') FROM {data.table} t"""
    bench.report("PCA, 1M x 28, row", bench.time_sql(by_row), scan)
    transform = f"SELECT count(ml_transform(%s, x)) FROM {data.array_table}"
    bench.report("ml_transform, 1M x 28", bench.time_sql(transform, timing.value), scan)


@benchmark(WIDE)
def benchmark_wide(bench: Bench, data: Dataset) -> None:
    scan = bench.time_sql(f"SELECT sum(x[768]) FROM {data.array_table}", name="floor")
    for component_count in (10, 768):
        label = f"PCA, 20k x 768, {component_count} components"
        options = f'{{"n_components": {component_count}, "standardize": false}}'
        timing = bench.time_sql(f"SELECT ml_train_pca(x, '{options}') FROM {data.array_table}")
        bench.report(label, timing, scan)
        for name, peer in (("oneDAL", time_onedal_pca), ("scikit-learn", time_sklearn_pca)):
            bench.report(
                label,
                timing,
                bench.time_peer(name, peer, data, component_count=component_count),
                min_speedup=2,
            )


@benchmark(TALL)
def benchmark_bayes(bench: Bench, data: Dataset) -> None:
    scan = bench.time_scan(data)
    for covariance in ("naive", "shared", "separate"):
        label, options = f"Bayes, {covariance}, 1M x 28", f'{{"covariance": "{covariance}"}}'
        timing = bench.time_sql(
            f"SELECT ml_train_bayes(y, x, '{options}') FROM {data.array_table}",
            quality=f"SELECT ml_auc(y, ml_predict(%s, t)) FROM {data.test_table} t",
        )
        bench.report(label, timing, scan, max_slowdown=1.5)
        peer = bench.time_peer("scikit-learn", time_sklearn_bayes, data, covariance=covariance)
        bench.report(label, timing, peer, min_speedup=2)
        scoring = f"SELECT sum(ml_predict(%s, x)) FROM {data.array_table}"
        bench.report(f"ml_predict, {label}", bench.time_sql(scoring, timing.value), scan)
