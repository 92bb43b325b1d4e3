"""The default fit on a text column and on embeddings, against scikit-learn's linear models."""

import csv
import os
from pathlib import Path
from typing import Any

import numpy as np

from bench_sparse import ArrayDataset
from harness import Arrays, Bench, Dataset, Timing, benchmark, measure_best_time

CLASS_COUNT = 77
MIN_BANKING77_ACCURACY = 0.89


def read_banking77(rows: int, features: int) -> tuple[np.ndarray, np.ndarray]:
    """The messages and intents, with the training split first."""
    with Path(os.environ["FITMODEL_DATA"], "banking77.csv").open(newline="") as file:
        records = sorted(csv.DictReader(file), key=lambda record: record["train"] != "True")
    assert (len(records), 1) == (rows, features)
    messages = np.array([record["message"] for record in records])
    return messages, np.array([record["intent"] for record in records])


def make_class_embeddings(rows: int, features: int) -> tuple[np.ndarray, np.ndarray]:
    """Unit vectors around a center per class, whose variances fall off as a power."""
    rng = np.random.default_rng(0)
    y = rng.integers(0, CLASS_COUNT, rows)
    latent = 0.25 * rng.normal(size=(CLASS_COUNT, features))[y] + rng.normal(size=(rows, features))
    rotation = np.linalg.qr(rng.normal(size=(features, features)))[0]
    x = latent * np.arange(5, features + 5) ** -0.5 @ rotation
    return (x / np.linalg.norm(x, axis=1, keepdims=True)).astype(np.float32), y


class TextDataset(Dataset):
    """Both tables are (y text, x text)."""

    def create_tables(self, connection: Any, directory: Path) -> None:
        if connection.execute("SELECT to_regclass(%s)", [self.table]).fetchone()[0]:
            return
        data = Arrays(**np.load(self.ensure_file(directory)))
        for table, y, x in (
            (self.table, data.y, data.x),
            (self.test_table, data.y_test, data.x_test),
        ):
            connection.execute(
                f"CREATE TABLE {table} AS SELECT * FROM unnest(%s::text[], %s::text[]) t(y, x)",
                [y.tolist(), x.tolist()],
            )


def time_classifier(model: Any, data: Arrays) -> Timing:
    timing = measure_best_time(lambda: model.fit(data.x, data.y))
    timing.quality = model.score(data.x_test, data.y_test)
    return timing


def time_tfidf_and_linear_svc(data: Arrays) -> Timing:
    from sklearn.feature_extraction.text import TfidfVectorizer
    from sklearn.pipeline import make_pipeline
    from sklearn.svm import LinearSVC

    vectorizer = TfidfVectorizer(ngram_range=(1, 2), sublinear_tf=True)
    return time_classifier(make_pipeline(vectorizer, LinearSVC()), data)


def time_tuned_logistic_regression(data: Arrays) -> Timing:
    """Chooses among three penalties on one validation split, and refits."""
    from sklearn.linear_model import LogisticRegression
    from sklearn.model_selection import GridSearchCV, ShuffleSplit

    split = ShuffleSplit(1, test_size=0.2, random_state=0)
    search = GridSearchCV(LogisticRegression(max_iter=300), {"C": [1, 10, 100]}, cv=split)
    return time_classifier(search, data)


def time_default_fit(bench: Bench, table: str, test_table: str) -> Timing:
    timing = bench.time_sql(
        f"SELECT 1 FROM ml_fit('classifier', '{table}', 'y', "
        """options => '{"task": "classification"}', holdout => 0)"""
    )
    timing.quality = bench.execute(
        "SELECT avg((ml_classify('classifier', t)::text = y::text)::int)::float8 "
        f"FROM {test_table} t"
    )
    return timing


@benchmark()
def benchmark_banking77(bench: Bench) -> None:
    if not os.environ.get("FITMODEL_DATA"):
        print("banking77: skipped, since FITMODEL_DATA is unset")
        return
    data = TextDataset(read_banking77, 10_003, 1, test_rows=3080)
    data.create_tables(bench.connection, bench.arguments.data)
    timing = time_default_fit(bench, data.table, data.test_table)
    baseline = bench.time_peer("TF-IDF, LinearSVC", time_tfidf_and_linear_svc, data)
    bench.report("default ml_fit; banking77 text", timing, baseline, min_speedup=2)
    if (timing.quality or 0) < MIN_BANKING77_ACCURACY:
        print(f"banking77: MISSED quality, since the accuracy is below {MIN_BANKING77_ACCURACY}")


@benchmark(ArrayDataset(make_class_embeddings, 10_000, 384, test_rows=10_000))
def benchmark_embeddings(bench: Bench, data: Dataset) -> None:
    timing = time_default_fit(bench, data.array_table, data.test_table)
    baseline = bench.time_peer("tuned logistic", time_tuned_logistic_regression, data)
    bench.report("default ml_fit; 10,000 x 384, 77 classes", timing, baseline)
