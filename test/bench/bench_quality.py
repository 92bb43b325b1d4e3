"""The default fit on the raw tables in FITMODEL_SUITE, against the best of their recorded peers.

The suite supplies the split, the error measure and the peers' results. A table's error ratio is
our error over the best peer's, and a kind's is the geometric mean.
"""

import importlib
import json
import os
import sys
from functools import partial
from pathlib import Path
from statistics import geometric_mean
from typing import Any, NamedTuple

from harness import Bench, Timing, benchmark, measure_best_time

PEERS = ("catboost", "lightgbm", "linear")
MAX_ERROR_RATIOS = {"categorical": 1.03, "text": 1.03, "time": 1.03}
SCORED_ROW_COUNT = 100_000
ROW = "{:<22} {:<12} {:>10} {:>10} {:>7} {:>8} {:>9}  {}"


class TableResult(NamedTuple):
    name: str
    kind: str
    error: float
    cpu_seconds: float


def import_suite(directory: Path) -> Any:
    sys.path += [str(directory), str(Path(__file__).parent.parent / "system")]
    return importlib.import_module("suite")


def load_tables(db: Any, suite: Any, directory: Path, table: Any) -> None:
    """Creates NAME_train, and NAME_test, unless they exist."""
    if db.one("SELECT to_regclass(%s)", f"{table.name}_test") is None:
        train, test = suite.load_split(directory, table)
        db.load(f"{table.name}_train", train)
        db.load(f"{table.name}_test", test)
        db.execute(f"VACUUM ANALYZE {table.name}_train, {table.name}_test")


def build_options(suite: Any, table: Any) -> dict[str, Any]:
    """All that fitmodel is told: the task, numeric codes, and the loss of an exposure table."""
    options: dict[str, Any] = {
        "task": "regression" if table.task == "regression" else "classification"
    }
    if table.categorical_columns:
        options["categorical"] = suite.split_list(table.categorical_columns)
    if table.kind == "exposure":
        options["loss"] = "poisson"
    return options


def get_backend_cpu_seconds(db: Any) -> float:
    status = Path(f"/proc/{db.one('SELECT pg_backend_pid()')}/stat").read_text()
    user_ticks, system_ticks = status.rpartition(")")[2].split()[11:13]
    return (int(user_ticks) + int(system_ticks)) / os.sysconf("SC_CLK_TCK")


def compute_test_error(db: Any, suite: Any, table: Any) -> float:
    if table.task == "regression":
        test = db.frame(
            f"SELECT {table.target} AS actual, ml_predict(%s, t) AS p FROM {table.name}_test t",
            table.name,
        )
        return float(suite.compute_error(table, test.actual, test.p))
    test = db.frame(
        f"SELECT {table.target}::text AS actual, ml_proba(%s, t) AS p FROM {table.name}_test t",
        table.name,
    )
    classes = db.one("SELECT ml_classes(ml_model(%s))", table.name)
    return float(suite.compute_error(table, test.actual, list(test.p), classes))


def fit_table(
    db: Any, suite: Any, table: Any, options: dict[str, Any], algorithm: str = "boosting"
) -> TableResult:
    db.execute("SET fitmodel.threads = 1")
    start = get_backend_cpu_seconds(db)
    db.execute(
        "SELECT FROM ml_fit(%s, %s, %s, %s, %s, holdout => 0, order_by => %s)",
        table.name,
        f"{table.name}_train",
        table.target,
        algorithm,
        json.dumps(options),
        table.order_by or None,
    )
    cpu_seconds = get_backend_cpu_seconds(db) - start
    return TableResult(table.name, table.kind, compute_test_error(db, suite, table), cpu_seconds)


def print_results(directory: Path, results: list[TableResult]) -> None:
    import pandas as pd

    peers = pd.read_csv(directory / "results.csv").query("model in @PEERS")
    best_errors = peers.groupby("name").error.min()
    catboost_seconds = peers.query("model == 'catboost'").set_index("name").cpu_seconds
    ratios = {result.name: result.error / best_errors[result.name] for result in results}
    print(ROW.format("table", "kind", "error", "best peer", "ratio", "CPU s", "CatBoost", ""))
    for name, kind, error, cpu_seconds in results:
        cells = [f"{error:.5g}", f"{best_errors[name]:.5g}", f"{ratios[name]:.3f}"]
        cells += [f"{cpu_seconds:.2f}", catboost_seconds.get(name, "")]
        print(ROW.format(name, kind, *cells, "").rstrip())
    for kind in [*dict.fromkeys(result.kind for result in results), "all"]:
        members = [result for result in results if kind in (result.kind, "all")]
        ratio = geometric_mean(ratios[result.name] for result in members)
        seconds = geometric_mean(max(result.cpu_seconds, 0.01) for result in members)
        status = "MISSED quality" if ratio > MAX_ERROR_RATIOS.get(kind, float("inf")) else ""
        cells = ["", "", f"{ratio:.3f}", f"{seconds:.2f}", "", status]
        print(ROW.format("geometric mean", kind, *cells).rstrip(), flush=True)


@benchmark()
def benchmark_suite(bench: Bench) -> None:
    if not os.environ.get("FITMODEL_SUITE"):
        print("quality: skipped, since FITMODEL_SUITE is unset")
        return
    directory = Path(os.environ["FITMODEL_SUITE"])
    suite = import_suite(directory)
    from support.database import Database

    results = []
    with Database() as db:
        for table in suite.read_index(directory).itertuples():
            load_tables(db, suite, directory, table)
            results.append(fit_table(db, suite, table, build_options(suite, table)))
    print_results(directory, results)


def prepare_peer_matrix(frame: Any, categorical_codes: list[str]) -> tuple[Any, list[int]]:
    """Numbers, calendar fields and category codes, as LightGBM reads them fastest."""
    import numpy as np

    columns, categorical_indexes = [], []
    for name, values in frame.items():
        if values.dtype.kind == "M":
            parts = ("month", "day", "dayofweek", "dayofyear", "hour")
            columns += [values.astype("int64"), *(getattr(values.dt, part) for part in parts)]
        elif values.dtype.kind not in "ifb" or name in categorical_codes:
            categorical_indexes.append(len(columns))
            columns.append(values.astype("category").cat.codes + 1)
        else:
            columns.append(values)
    return np.column_stack(columns).astype(float), categorical_indexes


def time_tfidf_transform(suite: Any, directory: Path, table: Any) -> float:
    """The seconds that scikit-learn needs for the text columns of as many rows."""
    import numpy as np
    from sklearn.feature_extraction.text import TfidfVectorizer

    train = suite.load_split(directory, table)[0]
    seconds = 0.0
    for column in suite.split_list(table.text_columns):
        texts = train[column].fillna("").to_numpy(object)
        vectorizer = TfidfVectorizer(ngram_range=(1, 2), min_df=2, sublinear_tf=True).fit(texts)
        transform = partial(vectorizer.transform, np.resize(texts, SCORED_ROW_COUNT))
        seconds += measure_best_time(transform, repeat=1).seconds
    return seconds


def time_lightgbm_scoring(suite: Any, directory: Path, table: Any, round_count: int) -> Timing:
    """Scores the training rows, repeated. Prose counts as a category, so it costs nothing."""
    import numpy as np
    from lightgbm import LGBMClassifier, LGBMRegressor

    train = suite.load_split(directory, table)[0]
    x, categorical_indexes = prepare_peer_matrix(
        train.drop(columns=table.target), suite.split_list(table.categorical_columns)
    )
    model_class = LGBMRegressor if table.task == "regression" else LGBMClassifier
    model = model_class(n_estimators=round_count, verbose=-1)
    booster = model.fit(x, train[table.target], categorical_feature=categorical_indexes).booster_
    rows = np.resize(x, (SCORED_ROW_COUNT, x.shape[1]))
    timing = measure_best_time(lambda: booster.predict(rows), repeat=2)
    timing.name = "LightGBM"
    return timing


@benchmark(name="scoring.encodings")
def benchmark_encoded_scoring(bench: Bench) -> None:
    if not os.environ.get("FITMODEL_SUITE"):
        print("scoring.encodings: skipped, since FITMODEL_SUITE is unset")
        return
    directory = Path(os.environ["FITMODEL_SUITE"])
    suite = import_suite(directory)
    from support.database import Database

    for table in suite.read_index(directory).itertuples():
        with Database() as db:
            load_tables(db, suite, directory, table)
            fit_table(db, suite, table, build_options(suite, table))
        name = table.name
        round_count = int(bench.execute("SELECT ml_describe(%s) ->> 'rounds'", name))
        bench.execute(
            f"DROP TABLE IF EXISTS scored; CREATE TABLE scored AS SELECT t.* "
            f"FROM generate_series(1, {SCORED_ROW_COUNT}), {name}_train t LIMIT {SCORED_ROW_COUNT}"
        )
        bench.execute("VACUUM ANALYZE scored")
        function = "ml_classify" if table.task == "multiclass" else "ml_predict"
        timing = bench.time_sql(f"SELECT count({function}('{name}', t)) FROM scored t")
        peer = time_lightgbm_scoring(suite, directory, table, round_count) if round_count else None
        bench.report(f"{function}; {name}, {round_count} rounds", timing, peer, min_speedup=2)
        if table.text_columns:
            seconds = time_tfidf_transform(suite, directory, table) + (peer.seconds if peer else 0)
            peer = Timing(seconds, name="TF-IDF and LightGBM")
            bench.report("the same, if the peer reads the text too", timing, peer, min_speedup=2)
