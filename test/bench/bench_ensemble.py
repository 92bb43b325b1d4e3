"""Scoring and explaining boosted trees. fitmodel and the peer use identical trees."""

import json
from pathlib import Path
from tempfile import TemporaryDirectory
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

LARGE_DATASET = Dataset(make_classification_data, 1_000_000)
SMALL_DATASET = Dataset(make_classification_data, 10_000)
TRAINING_ROWS = 50_000
MODEL_DIRECTORY = Path(__file__).parents[2] / "build"  # where the peers' processes find the trees
LEAFWISE = {"max_leaves": 31, "max_depth": 0, "grow_policy": "lossguide"}
DEPTH_SIX = {"max_depth": 6}


def load_arrays(bench: Bench, data: Dataset) -> Arrays:
    return Arrays(**np.load(data.ensure_file(bench.arguments.data)))


def ensure_xgboost_file(
    bench: Bench, data: Dataset, name: str, tree_parameters: dict[str, Any]
) -> Path:
    path = MODEL_DIRECTORY / f"{data.table}-{name}.json"
    if not path.exists():
        import xgboost

        x, y, _, _ = load_arrays(bench, data)
        rows = xgboost.DMatrix(x[:TRAINING_ROWS], y[:TRAINING_ROWS])
        parameters = {"objective": "binary:logistic", "eta": 0.1, **tree_parameters}
        xgboost.train(parameters, rows, 100).save_model(path)
    return path


def time_xgboost_predict(data: Arrays, model: str) -> Timing:
    import xgboost

    booster = xgboost.Booster(model_file=MODEL_DIRECTORY / model)
    return measure_best_time(lambda: booster.inplace_predict(data.x))


def time_onedal_predict(data: Arrays, model: str) -> Timing:
    import daal4py

    learner = json.loads((MODEL_DIRECTORY / model).read_text())["learner"]
    trees = learner["gradient_booster"]["model"]["trees"]
    builder = daal4py.gbt_reg_model_builder(n_features=data.x.shape[1], n_iterations=len(trees))
    for tree in trees:
        tree_id = builder.create_tree(len(tree["left_children"]))
        pending: list[tuple[int, dict[str, int]]] = [(0, {})]
        for node, parent_arguments in pending:
            value, cover = tree["split_conditions"][node], tree["sum_hessian"][node]
            if tree["left_children"][node] < 0:
                builder.add_leaf(tree_id, value, cover, **parent_arguments)
                continue
            split = builder.add_split(
                tree_id, tree["split_indices"][node], value, 0, cover, **parent_arguments
            )
            for side, children in enumerate((tree["left_children"], tree["right_children"])):
                pending.append((children[node], {"parent_id": split, "position": side}))
    onedal_model = builder.model(base_score=0)
    x = data.x.astype(np.float32)  # its faster type; the conversion is not counted
    return measure_best_time(
        lambda: daal4py.gbt_regression_prediction(fptype="float").compute(x, onedal_model)
    )


def train_lightgbm(data: Arrays) -> Any:
    import lightgbm

    parameters = {"objective": "binary", "verbose": -1, "deterministic": True}
    return lightgbm.train(parameters, lightgbm.Dataset(data.x, data.y), 100)


def time_lightgbm_contributions(data: Arrays) -> Timing:
    booster = train_lightgbm(data)
    return measure_best_time(lambda: booster.predict(data.x, pred_contrib=True))


def import_model(bench: Bench, library: str, text: str) -> None:
    bench.execute("SELECT ml_save('ensemble', ml_import(%s, %s))", library, text)


def time_ensemble_kernel(bench: Bench, x: np.ndarray, mode: str) -> Timing:
    with TemporaryDirectory() as directory:
        model, rows = Path(directory, "model"), Path(directory, "rows")
        model.write_bytes(bench.execute("SELECT ml_model('ensemble')"))
        x.tofile(rows)
        return bench.time_kernel("ensemble", model, rows, mode)


@benchmark(LARGE_DATASET)
def benchmark_predict(bench: Bench, data: Dataset) -> None:
    path = ensure_xgboost_file(bench, data, "leafwise", LEAFWISE)
    import_model(bench, "xgboost", path.read_text())
    baseline = bench.time_peer("XGBoost", time_xgboost_predict, data, model=path.name)
    for label, scores, min_speedup in (
        ("ml_predict, row", f"ml_predict('ensemble', t) FROM {data.table} t", 2),
        ("ml_predict, array", f"ml_predict('ensemble', x) FROM {data.array_table}", 2),
        ("batch, row", f"ml_predict_batch('ensemble', t) OVER () FROM {data.table} t", None),
        ("batch, array", f"ml_predict_batch('ensemble', x) OVER () FROM {data.array_table}", None),
    ):
        timing = bench.time_sql(f"SELECT sum(p) FROM (SELECT {scores}) AS scores (p)")
        bench.report(f"100 trees of 31 leaves: {label}", timing, baseline, min_speedup=min_speedup)


@benchmark(LARGE_DATASET)
def benchmark_kernel(bench: Bench, data: Dataset) -> None:
    path = ensure_xgboost_file(bench, data, "depth6", DEPTH_SIX)
    import_model(bench, "xgboost", path.read_text())
    x = load_arrays(bench, data).x
    baseline = bench.time_peer("oneDAL", time_onedal_predict, data, model=path.name)
    bench.report(
        "100 trees of depth 6: kernel",
        time_ensemble_kernel(bench, x, "blocks"),
        baseline,
        min_speedup=2,
    )
    bench.report(
        "  100,000 single rows, one thread", time_ensemble_kernel(bench, x[:100_000], "rows")
    )
    bench.report("  1,000 rows, loading it for each", time_ensemble_kernel(bench, x[:1000], "load"))


@benchmark(SMALL_DATASET)
def benchmark_explain(bench: Bench, data: Dataset) -> None:
    import_model(bench, "lightgbm", train_lightgbm(load_arrays(bench, data)).model_to_string())
    timing = bench.time_sql(
        f"SELECT sum(contribution) FROM {data.table} t, ml_explain('ensemble', t)"
    )
    baseline = bench.time_peer("LightGBM", time_lightgbm_contributions, data)
    bench.report("ml_explain, 100 trees of 31 leaves", timing, baseline, min_speedup=2)


def time_sklearn_forest_predict(data: Arrays) -> Timing:
    from sklearn.ensemble import RandomForestClassifier

    forest = RandomForestClassifier(n_jobs=-1, random_state=0).fit(data.x, data.y)
    return measure_best_time(lambda: forest.predict_proba(data.x_test))


@benchmark(SMALL_DATASET)
def benchmark_forest(bench: Bench, data: Dataset) -> None:
    bench.execute(f"SELECT ml_save('ensemble', ml_train_forest(y, x)) FROM {data.array_table}")
    baseline = bench.time_peer("scikit-learn", time_sklearn_forest_predict, data)
    for function, window in (("ml_predict", ""), ("ml_predict_batch", "OVER ()")):
        scores = f"SELECT {function}('ensemble', t) {window} FROM {data.test_table} t"
        timing = bench.time_sql(f"SELECT sum(p) FROM ({scores}) AS scores (p)")
        bench.report(f"100 full trees, 100,000 rows: {function}", timing, baseline)
