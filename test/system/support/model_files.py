"""Builds minimal XGBoost and LightGBM model files with known predictions."""

import itertools
import json
from typing import Any

from support.database import Database

IMPORT = "SELECT ml_import(%s, %s, %s)"
CITIES = ["Berlin", "Genève", "Madrid", "Paris"]


def build_xgboost_file(encoding: Any, version: Any, default_left: Any = 1) -> str:
    """Returns a model that predicts 10 times the code of `c`, from 0 to 3."""
    trees = [
        {
            "left_children": [1, -1, -1],
            "right_children": [2, -1, -1],
            "split_indices": [0, 0, 0],
            "split_conditions": [0.0, 0.0, 10.0 * code],
            "default_left": [default_left, 0, 0],
            "sum_hessian": [4.0, 3.0, 1.0],
            "loss_changes": [1.0, 0.0, 0.0],
            "categories_nodes": [0],
            "categories": [code],
            "categories_segments": [0],
            "categories_sizes": [1],
        }
        for code in (1, 2, 3)
    ]
    model = {"trees": trees, "tree_info": [0, 0, 0], "cats": {"enc": [encoding]}}
    learner = {
        "feature_names": ["c"],
        "feature_types": ["c"],
        "gradient_booster": {"name": "gbtree", "model": model},
        "learner_model_param": {"base_score": "[0E0]", "num_feature": "1"},
        "objective": {"name": "reg:squarederror"},
    }
    return json.dumps({"learner": learner, "version": version}, indent=1)


def encode_labels(
    labels: Any, key: Any = "values", count_characters: Any = False
) -> dict[str, Any]:
    """Encodes labels as XGBoost does. Versions 3.1 to 3.3 count characters."""
    lengths = [len(label if count_characters else label.encode()) for label in labels]
    data = "".join(labels).encode()[: sum(lengths)]
    values = [byte - 256 if byte > 127 and key == "values" else byte for byte in data]
    return {"offsets": [0, *itertools.accumulate(lengths)], key: values}


def build_lightgbm_file(
    labels: Any, feature_infos: str = "[0.5:9] -1:0:1:2:3", objective: str = "regression"
) -> str:
    """Returns a model whose score is 1 if a > 0.5, plus 10 if the code of `c` is 1."""
    trees = "".join(
        f"Tree={index}\nnum_leaves=2\nnum_cat={index}\nsplit_feature={index}\nsplit_gain=1\n"
        f"left_child=-1\nright_child=-2\nleaf_count=5 5\ninternal_count=10\n{fields}\n\n"
        for index, fields in enumerate(
            [
                "threshold=0.5\ndecision_type=2\nleaf_value=0 1",
                "threshold=0\ndecision_type=1\nleaf_value=10 0\n"
                "cat_boundaries=0 1\ncat_threshold=2",
            ]
        )
    )
    return (
        f"tree\nversion=v4\nnum_tree_per_iteration=1\nmax_feature_idx=1\nobjective={objective}\n"
        f"feature_names=a c\nfeature_infos={feature_infos}\n\n{trees}end of trees\n\nparameters:\n"
        f"[categorical_feature: 1]\nend of parameters\n\npandas_categorical:{json.dumps(labels)}\n"
    )


def assert_predictions(db: Database, model: bytes, rows: str, expected: Any) -> None:
    """Checks ml_predict and the exported SQL on `rows`, a FROM item with the alias t."""
    assert db.column(f"SELECT ml_predict(%s, t) FROM {rows}", model) == expected
    expression = db.one("SELECT ml_export(%s, 'sql')", model)
    assert db.column(f"SELECT {expression} FROM {rows}") == expected
