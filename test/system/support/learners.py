"""Every learner on every task that it supports, and a mixed-type table for each task."""

import functools
import json
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
import psycopg

from support.database import Database

FEATURES = ["a", "b", "c", "kind"]

# Options that select a separate code path. Each learner is also tested with its defaults.
VARIANTS: dict[str, dict[str, dict[str, Any]]] = {
    "linear": {
        "lasso": {"alpha": 0.01, "l1_ratio": 1},
        "huber": {"loss": "huber"},
        "sgd": {"solver": "sgd"},
    },
    "logistic": {"elastic": {"alpha": 0.01, "l1_ratio": 0.5}, "pca": {"pca": 1}},
    "svm": {"rbf": {"kernel": "rbf"}},
    "tree": {"pruned": {"prune": "cv"}},
    "bayes": {"lda": {"covariance": "shared"}, "qda": {"covariance": "separate"}},
}


def quote_literal(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


@dataclass(frozen=True)
class Learner:
    algorithm: str
    task: str  # binary, multiclass, regression or transformation
    variant: str = ""
    options: dict[str, Any] = field(default_factory=dict)

    def __str__(self) -> str:
        return "-".join(filter(None, [self.algorithm, self.variant, self.task]))

    @property
    def table(self) -> str:
        return f"{self.task}_rows"

    @property
    def is_classifier(self) -> bool:
        return self.task in ("binary", "multiclass")

    @property
    def has_target(self) -> bool:
        return self.task != "transformation"

    def format_options(self, **options: Any) -> str:
        """The options as an SQL literal; a value of None removes that option."""
        merged = {"features": FEATURES} | self.options | options
        return (
            quote_literal(json.dumps({k: v for k, v in merged.items() if v is not None}))
            + "::jsonb"
        )

    def build_aggregate(self, target: str = "y", **options: Any) -> str:
        """The training call on a row named t."""
        target_argument = f"{quote_literal(target)}, " if self.has_target else ""
        return f"ml_train_{self.algorithm}(t, {target_argument}{self.format_options(**options)})"

    def train(self, db: Database, source: str = "", **options: Any) -> bytes:
        return db.one(f"SELECT {self.build_aggregate(**options)} FROM {source or self.table} t")

    def build_score_expression(self, model: str = "%s", x: str = "t") -> str:
        """A float8[] expression: the prediction, class probabilities or components for `x`."""
        if self.task == "regression":
            return f"ARRAY[ml_predict({model}, {x})]"
        return f"{'ml_proba' if self.is_classifier else 'ml_transform'}({model}, {x})"

    def score(self, db: Database, model: bytes | str, source: str = "", x: str = "t") -> np.ndarray:
        query = (
            f"SELECT {self.build_score_expression(x=x)} FROM {source or self.table} t ORDER BY n"
        )
        return db.array(query, model)


def list_tasks(db: Database, algorithm: str) -> list[str]:
    if not db.one("SELECT 'task' IN (SELECT name FROM ml_options(%s))", algorithm):
        return ["transformation"]
    tasks = []
    for task, names in ("classification", ["binary", "multiclass"]), ("regression", ["regression"]):
        try:
            db.execute(f"SELECT ml_train_{algorithm}(1, ARRAY[1], %s)", {"task": task})
        except psycopg.Error as error:
            if 'option "task" cannot be' in str(error):
                continue
        tasks += names
    return tasks


@functools.cache
def list_learners() -> list[Learner]:
    """Queries ml_options(), so that the contract tests cover a new learner automatically."""
    default_variant: dict[str, dict[str, Any]] = {"": {}}
    with Database() as db:
        return [
            Learner(algorithm, task, variant, options)
            for algorithm in db.column("SELECT DISTINCT algorithm FROM ml_options() ORDER BY 1")
            for variant, options in (default_variant | VARIANTS.get(algorithm, {})).items()
            for task in list_tasks(db, algorithm)
        ]


def make_rows(task: str, row_count: int) -> pd.DataFrame:
    """(n, a, b, c, kind, y): c and kind have NULLs, and y depends on all four features."""
    rng = np.random.default_rng(0)
    a = rng.normal(size=row_count)
    b = np.round(50 + 20 * (0.7 * a + 0.7 * rng.normal(size=row_count))).astype(int)
    c = rng.exponential(size=row_count)
    kind = rng.integers(3, size=row_count)
    signal = 2 * a + (b - 50) / 20 - c / 2 + kind / 2 + rng.normal(size=row_count)
    targets = {
        "binary": signal > 0,
        "multiclass": np.array(["low", "mid", "high"])[np.digitize(signal, [-1.5, 1.5])],
    }
    return pd.DataFrame(
        {
            "n": np.arange(row_count),
            "a": a,
            "b": b,
            "c": np.where(rng.random(row_count) < 0.1, np.nan, c),
            "kind": pd.Series(np.array(["red", "green", "blue"])[kind]).mask(
                rng.random(row_count) < 0.1
            ),
            "y": targets.get(task, signal),
        }
    )


def load_task_tables(db: Database, row_count: int = 240) -> None:
    for task in ("binary", "multiclass", "regression", "transformation"):
        db.load(f"{task}_rows", make_rows(task, row_count))
