"""Writes small XGBoost and LightGBM models into `corpus_directory`, as seeds for fuzz_import."""

import sys
from pathlib import Path

import lightgbm
import numpy as np
import pandas as pd
import xgboost


def write_seeds(corpus_directory: Path) -> None:
    rng = np.random.default_rng(0)
    number, level = rng.normal(size=200), rng.integers(6, size=200)
    signal = number + 2 * (level % 2)
    x = pd.DataFrame(
        {
            "a": np.where(rng.random(200) < 0.1, np.nan, number),
            "kind": pd.Categorical.from_codes(level, list("pqrstu")),
        }
    )
    common_options = {"n_estimators": 2, "max_depth": 2, "n_jobs": 1}
    targets = {
        "regression": signal,
        "binary": signal > 1,
        "multiclass": np.digitize(signal, [0, 2]),
    }
    for name, y in targets.items():
        task = "Regressor" if name == "regression" else "Classifier"
        estimator = getattr(xgboost, f"XGB{task}")(enable_categorical=True, **common_options).fit(
            x, y
        )
        estimator.get_booster().save_model(corpus_directory / f"xgboost-{name}.json")
        estimator = getattr(lightgbm, f"LGBM{task}")(
            min_data_per_group=5, verbose=-1, **common_options
        )
        estimator.fit(x, y).booster_.save_model(corpus_directory / f"lightgbm-{name}.txt")


if __name__ == "__main__":
    write_seeds(Path(sys.argv[1]))
