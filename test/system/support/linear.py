"""Seeded data sets and query helpers for the tests of linear models."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from support.database import Database


class Problem(NamedTuple):
    x: np.ndarray
    signal: np.ndarray  # a linear function of x, with SD near 1
    w: np.ndarray  # all 1 unless weighted
    rng: np.random.Generator

    @property
    def scaled(self) -> np.ndarray:
        """The standardized columns, to which the penalty applies."""
        return (self.x - np.average(self.x, axis=0, weights=self.w)) / self.sd

    @property
    def sd(self) -> np.ndarray:
        mean = np.average(self.x, axis=0, weights=self.w)
        return np.sqrt(np.average((self.x - mean) ** 2, axis=0, weights=self.w))

    @property
    def design_matrix(self) -> np.ndarray:
        return np.column_stack([np.ones(len(self.x)), self.x])

    def sample_labels(self, class_count: int = 2) -> np.ndarray:
        scores = self.scaled @ self.rng.normal(scale=0.6, size=(self.x.shape[1], class_count))
        return (scores + self.rng.gumbel(size=scores.shape)).argmax(axis=1)

    def load(self, db: Database, y: np.ndarray) -> None:
        """Creates the table t (y, x float8[], w)."""
        db.load("t", {"y": y, "x": self.x, "w": self.w})


def make_problem(
    rows: int = 300, columns: int = 5, weighted: bool = False, seed: int = 0
) -> Problem:
    """Correlated columns with unequal scales and offsets."""
    rng = np.random.default_rng(seed)
    z = rng.normal(size=(rows, columns)) + 0.7 * rng.normal(size=(rows, 1))
    signal = z @ (rng.normal(size=columns) * (np.arange(columns) % 3 < 2))
    x = z * 10 ** rng.uniform(-1, 2, columns) + rng.normal(scale=20, size=columns)
    w = rng.integers(1, 5, rows).astype(float) if weighted else np.ones(rows)
    return Problem(x, signal / signal.std(), w, rng)


def train_model(db: Database, learner: str, **options: Any) -> bytes:
    """Fits the table that Problem.load() created, and checks that it converged."""
    model = db.one(f"SELECT ml_train_{learner}(y, x, %s, w) FROM t", options)
    assert not [notice for notice in db.notices if notice.severity == "WARNING"]
    return model


def train_rows(db: Database, learner: str, source: str, target: str = "y", **options: Any) -> bytes:
    return db.one(f"SELECT ml_train_{learner}(r, %s::text, %s) FROM {source} r", target, options)


def get_coefficients(db: Database, model: bytes) -> pd.DataFrame:
    """Indexed by term, with NaN for NULL."""
    frame = db.frame("SELECT * FROM ml_coefficients(%s)", model).set_index("term")
    return frame.astype({column: float for column in frame.columns if column != "class"})


def get_estimates(db: Database, model: bytes) -> np.ndarray:
    return db.array("SELECT estimate FROM ml_coefficients(%s)", model)


def describe_model(db: Database, model: bytes) -> dict[str, Any]:
    return db.one("SELECT ml_describe(%s)", model)


def compute_decisions(db: Database, model: bytes) -> np.ndarray:
    return db.array("SELECT ml_decision(%s, x) FROM t", model)
