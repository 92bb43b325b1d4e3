"""Linear and logistic regression and the linear SVM, against the fastest peer for each."""

import importlib
import warnings
from typing import Any

import numpy as np

from bench_sparse import DOCUMENTS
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

FLOAT4_OID = 700
CLASSIFICATION_DATA = Dataset(make_classification_data, 1_000_000)
REGRESSION_DATA = Dataset(make_regression_data, 1_000_000)


def make_ten_classes(rows: int, features: int) -> tuple[np.ndarray, np.ndarray]:
    x, _ = make_classification_data(rows, features)
    rng = np.random.default_rng(0)
    scores = x @ rng.normal(scale=0.4, size=(features, 10))
    return x, (scores + rng.gumbel(size=scores.shape)).argmax(axis=1)


def make_embeddings(rows: int, features: int) -> tuple[np.ndarray, np.ndarray]:
    """Correlated columns whose variances fall off as a power, as those of text embeddings do."""
    rng = np.random.default_rng(0)
    latent = rng.normal(size=(rows, features)) * np.arange(1, features + 1) ** -0.5
    x = latent @ np.linalg.qr(rng.normal(size=(features, features)))[0]
    y = latent @ rng.normal(size=features) + rng.logistic(size=rows) > 0
    return ((x - x.mean(axis=0)) / x.std(axis=0)).astype(np.float32).astype(float), y


def make_counts(rows: int, features: int) -> tuple[np.ndarray, np.ndarray]:
    x, y = make_regression_data(rows, features)
    return x, np.random.default_rng(0).poisson(np.exp(1 + 0.5 * y / y.std())).astype(float)


def make_outliers(rows: int, features: int) -> tuple[np.ndarray, np.ndarray]:
    """Independent columns, since statsmodels does not converge on collinear ones."""
    rng = np.random.default_rng(0)
    x = rng.normal(size=(rows, features))
    return x, x @ rng.normal(size=features) + rng.standard_t(3, rows)


def time_estimator(data: Arrays, path: str, use_float32: bool = False, **options: Any) -> Timing:
    """Fits the scikit-learn estimator at `path`. Its quality is AUC, accuracy or R²."""
    from sklearn.metrics import roc_auc_score

    warnings.simplefilter("ignore")
    module, name = path.rsplit(".", 1)
    estimator_class = getattr(importlib.import_module(module), name)
    x = data.x.astype(np.float32) if use_float32 else data.x
    fit = measure_best_time(lambda: estimator_class(**options).fit(x, data.y))
    if data.y.dtype == bool:
        fit.quality = roc_auc_score(data.y_test, fit.value.decision_function(data.x_test))
    else:
        fit.quality = 1 - np.var(data.y_test - fit.value.predict(data.x_test)) / np.var(data.y_test)
        if data.y.dtype.kind == "i":
            fit.quality = fit.value.score(data.x_test, data.y_test)
    return fit


def time_statsmodels(data: Arrays, model: str) -> Timing:
    import statsmodels.api as sm

    x = sm.add_constant(data.x)
    fit = measure_best_time(lambda: getattr(sm, model)(data.y, x).fit())
    errors = data.y_test - sm.add_constant(data.x_test) @ fit.value.params
    fit.quality = 1 - np.mean(errors**2) / np.var(data.y_test)
    return fit


def time_aggregate(bench: Bench, data: Dataset, learner: str, options: str, metric: str) -> Timing:
    predict = "ml_classify" if metric == "accuracy" else "ml_predict"
    return bench.time_sql(
        f"SELECT ml_train_{learner}(y, x, '{options}') FROM {data.array_table}",
        quality=f"SELECT ml_{metric}(y, {predict}(%s, t)) FROM {data.test_table} t",
    )


def time_ml_fit(bench: Bench, data: Dataset, learner: str, options: str) -> Timing:
    return bench.time_sql(
        f"SELECT ml_fit('bench', '{data.table}', 'y', '{learner}', '{options}', 0)"
    )


def time_fastest_logistic_peer(bench: Bench, data: Dataset, **options: Any) -> Timing | None:
    """The faster of scikit-learn and oneDAL."""
    timings = [
        bench.time_peer(
            name, time_estimator, data, path=f"{module}.linear_model.LogisticRegression", **options
        )
        for name, module in (("scikit-learn", "sklearn"), ("oneDAL", "sklearnex"))
    ]
    return min(filter(None, timings), key=lambda timing: timing.seconds, default=None)


@benchmark(CLASSIFICATION_DATA)
def benchmark_logistic(bench: Bench, data: Dataset) -> None:
    peer = bench.time_peer(
        "oneDAL", time_estimator, data, path="sklearnex.linear_model.LogisticRegression"
    )
    bench.report(
        "logistic, array", time_aggregate(bench, data, "logistic", "{}", "auc"), peer, min_speedup=1
    )
    bench.report(
        "logistic, ml_fit", time_ml_fit(bench, data, "logistic", "{}"), peer, min_speedup=1
    )
    solver = bench.time_kernel(
        "linear", "logistic", "", data.ensure_file(bench.arguments.data), data.rows, 28
    )
    bench.report("logistic, solver alone", solver, peer, min_speedup=2)


@benchmark(REGRESSION_DATA)
def benchmark_least_squares(bench: Bench, data: Dataset) -> None:
    scan = bench.time_scan(data)
    for label, options in (
        ("least squares", "{}"),
        ("ridge", '{"alpha": 0.01}'),
        ("lasso", '{"alpha": 0.01, "l1_ratio": 1}'),
    ):
        bench.report(
            f"{label}, array",
            time_aggregate(bench, data, "linear", options, "r2"),
            scan,
            max_slowdown=1.5,
        )
        bench.report(
            f"{label}, ml_fit", time_ml_fit(bench, data, "linear", options), scan, max_slowdown=1.5
        )


@benchmark(Dataset(make_regression_data, 1_000_000, 5, groups=10_000))
def benchmark_grouped(bench: Bench, data: Dataset) -> None:
    models = f"SELECT ml_train_linear(y, x) m FROM {data.array_table} GROUP BY g"
    timing = bench.time_sql(f"SELECT count(m) FROM ({models}) t")
    bench.report("10,000 grouped regressions", timing, bench.time_scan(data), max_slowdown=2.5)


@benchmark(CLASSIFICATION_DATA)
def benchmark_svm(bench: Bench, data: Dataset) -> None:
    peer = bench.time_peer(
        "LIBLINEAR", time_estimator, data, path="sklearn.svm.LinearSVC", dual=False
    )
    timing = time_aggregate(bench, data, "svm", '{"loss": "squared_hinge"}', "auc")
    bench.report("linear SVM, squared hinge", timing, peer, min_speedup=10)
    bench.report("linear SVM, hinge", time_aggregate(bench, data, "svm", "{}", "auc"))


@benchmark(Dataset(make_ten_classes, 200_000))
def benchmark_multinomial(bench: Bench, data: Dataset) -> None:
    peer = time_fastest_logistic_peer(bench, data)
    timing = time_aggregate(bench, data, "logistic", f'{{"alpha": {1 / data.rows}}}', "accuracy")
    bench.report("multinomial, 10 classes, ridge", timing, peer, min_speedup=2)
    timing = time_aggregate(bench, data, "logistic", "{}", "accuracy")
    bench.report("multinomial, 10 classes, with statistics", timing, peer)


@benchmark(Dataset(make_outliers, 100_000))
def benchmark_robust(bench: Bench, data: Dataset) -> None:
    for loss, model in (("quantile", "QuantReg"), ("huber", "RLM")):
        timing = time_aggregate(bench, data, "linear", f'{{"loss": "{loss}"}}', "r2")
        peer = bench.time_peer("statsmodels", time_statsmodels, data, model=model)
        bench.report(f"{loss} regression", timing, peer, min_speedup=2)


@benchmark(Dataset(make_counts, 1_000_000))
def benchmark_poisson(bench: Bench, data: Dataset) -> None:
    path = "sklearn.linear_model.PoissonRegressor"
    peer = bench.time_peer("scikit-learn", time_estimator, data, path=path, alpha=0)
    timing = time_aggregate(bench, data, "linear", '{"loss": "poisson"}', "r2")
    bench.report("Poisson regression", timing, peer, min_speedup=2)


def load_embeddings(bench: Bench, data: Dataset) -> None:
    """Creates (y, x real[]), with STORAGE EXTERNAL, since these arrays do not compress."""
    arrays = np.load(data.ensure_file(bench.arguments.data))
    tables = ((data.array_table, "x", "y"), (data.test_table, "x_test", "y_test"))
    for table, x, y in tables:
        if bench.execute("SELECT to_regclass(%s)", table):
            continue
        bench.execute(f"CREATE TABLE {table} (y boolean, x real[])")
        bench.execute(f"ALTER TABLE {table} ALTER x SET STORAGE EXTERNAL")
        words = np.full((len(arrays[y]), 5 + 2 * data.features), 4, ">i4")
        words[:, :5] = 1, 0, FLOAT4_OID, data.features, 1
        words[:, 6::2] = arrays[x].astype(">f4").view(">i4")
        with bench.connection.cursor().copy(f"COPY {table} FROM STDIN (FORMAT binary)") as copy:
            copy.set_types(["boolean", "bytea"])
            for label, array in zip(arrays[y].tolist(), words, strict=True):
                copy.write_row((label, array.tobytes()))


@benchmark()
def benchmark_embeddings(bench: Bench) -> None:
    data = Dataset(make_embeddings, 100_000, 768, test_rows=5_000)
    with bench.connection.transaction():
        load_embeddings(bench, data)
    timing = bench.time_sql(
        f"""SELECT ml_train_logistic(y, x, '{{"alpha": 1e-5}}') FROM {data.array_table}""",
        quality=f"SELECT ml_auc(y, ml_predict(%s, x)) FROM {data.test_table}",
    )
    peer = time_fastest_logistic_peer(bench, data, use_float32=True)
    bench.report("logistic, 768 real[] embeddings", timing, peer, min_speedup=2)
    timing = time_aggregate(bench, data, "logistic", "{}", "auc")
    bench.report("the same without alpha, with standard errors", timing, peer)
    bench.report(
        "reading those embeddings", bench.time_sql(f"SELECT sum(x[768]) FROM {data.array_table}")
    )


def time_logistic_on_csr(data: Arrays, c: float) -> Timing:
    """The columns are divided by their SDs beforehand, so that the penalty is the same as ours."""
    from scipy.sparse import csr_matrix

    sd = np.where(data.x.any(axis=0), data.x.std(axis=0), 1)
    scaled = data._replace(x=csr_matrix(data.x / sd), x_test=csr_matrix(data.x_test / sd))
    return time_estimator(scaled, "sklearn.linear_model.LogisticRegression", C=c)


@benchmark(DOCUMENTS)
def benchmark_sparse_logistic(bench: Bench, data: Dataset) -> None:
    timing = time_aggregate(bench, data, "logistic", '{"alpha": 0.1}', "auc")
    peer = bench.time_peer("scikit-learn", time_logistic_on_csr, data, c=10 / data.rows)
    bench.report("logistic, 4,400 x 2,048 sparse", timing, peer)
