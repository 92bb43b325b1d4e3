"""Seeded data, kept on disk for the peers and in tables for SQL."""

import os
import struct
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np


class Arrays(NamedTuple):
    x: np.ndarray
    y: np.ndarray
    x_test: np.ndarray
    y_test: np.ndarray


def make_classification_data(
    rows: int, features: int, seed: int = 0
) -> tuple[np.ndarray, np.ndarray]:
    """Two noisy classes of several clusters each, standardised."""
    from sklearn.datasets import make_classification

    x, y = make_classification(
        n_samples=rows,
        n_features=features,
        n_informative=features // 2,
        n_redundant=features // 7,
        n_clusters_per_class=min(6, 2 ** (features // 2 - 1)),
        flip_y=0.1,
        random_state=seed,
    )
    return (x - x.mean(axis=0)) / x.std(axis=0), y.astype(bool)


def make_regression_data(rows: int, features: int) -> tuple[np.ndarray, np.ndarray]:
    """The same features, with a linear target plus noise."""
    x, _ = make_classification_data(rows, features)
    rng = np.random.default_rng(0)
    return x, x @ rng.normal(size=features) + rng.normal(size=rows)


@dataclass(frozen=True)
class Dataset:
    """Creates three tables. With `groups`, each has a first column `g` that holds row % groups."""

    make: Callable[[int, int], tuple[np.ndarray, np.ndarray]]
    rows: int
    features: int = 28
    test_rows: int = 100_000
    groups: int = 0

    @property
    def table(self) -> str:
        """(y, x1, x2, ...)"""
        kind = self.make.__name__.removeprefix("make_")
        return f"{kind}_{self.rows}_{self.features}_{self.test_rows}_{self.groups}"

    @property
    def array_table(self) -> str:
        """(y, x float8[])"""
        return f"{self.table}_array"

    @property
    def test_table(self) -> str:
        """The held-out rows, shaped as `table`."""
        return f"{self.table}_test"

    @property
    def columns(self) -> list[str]:
        return [f"x{j + 1}" for j in range(self.features)]

    def ensure_file(self, directory: Path) -> Path:
        path = directory / f"{self.table}.npz"
        if not path.exists():
            x, y = self.make(self.rows + self.test_rows, self.features)
            x, n = np.ascontiguousarray(x), self.rows
            directory.mkdir(parents=True, exist_ok=True)
            temporary_path = path.with_suffix(f".{os.getpid()}.npz")
            np.savez(temporary_path, x=x[:n], y=y[:n], x_test=x[n:], y_test=y[n:])
            temporary_path.rename(path)
        return path

    def create_tables(self, connection: Any, directory: Path) -> None:
        if connection.execute("SELECT to_regclass(%s)", [self.table]).fetchone()[0]:
            return
        data = Arrays(**np.load(self.ensure_file(directory)))
        with connection.transaction():
            for table, y, features in (
                (self.table, data.y, dict(zip(self.columns, data.x.T, strict=True))),
                (self.array_table, data.y, {"x": data.x}),
                (self.test_table, data.y_test, dict(zip(self.columns, data.x_test.T, strict=True))),
            ):
                group = {"g": np.arange(len(y)) % self.groups} if self.groups else {}
                copy_columns(connection, table, group | {"y": y} | features)


WIRE_TYPES = {"b": ("boolean", "?"), "i": ("integer", ">i4"), "f": ("float8", ">f8")}
FLOAT8_OID = 701


def copy_columns(connection: Any, table: str, columns: dict[str, np.ndarray]) -> None:
    """Creates a frozen, analysed table by binary COPY. A matrix becomes a float8[] column."""
    definitions = []
    fields: list[tuple[str, Any]] = [(">i2", len(columns))]
    for name, values in columns.items():
        sql_type, wire_type = WIRE_TYPES[values.dtype.kind]
        if values.ndim == 1:
            fields += [(">i4", np.dtype(wire_type).itemsize), (wire_type, values)]
        else:
            sql_type, width = "float8[]", values.shape[1]
            fields += [(">i4", word) for word in (20 + 12 * width, 1, 0, FLOAT8_OID, width, 1)]
            for element in values.T:
                fields += [(">i4", 8), (">f8", element)]
        definitions.append(f"{name} {sql_type}")

    connection.execute(f"CREATE TABLE {table} ({', '.join(definitions)})")
    row_count, block_size = len(columns["y"]), 4096
    layout = np.dtype([(f"f{i}", wire_type) for i, (wire_type, _) in enumerate(fields)])
    with connection.cursor().copy(f"COPY {table} FROM STDIN (FORMAT binary, FREEZE)") as copy:
        copy.write(b"PGCOPY\n\xff\r\n\0" + bytes(8))
        for start in range(0, row_count, block_size):
            records = np.empty(min(block_size, row_count - start), layout)
            for i, (_, value) in enumerate(fields):
                records[f"f{i}"] = value[start : start + block_size] if np.ndim(value) else value
            copy.write(records.tobytes())
        copy.write(struct.pack(">h", -1))
    connection.execute(f"ANALYZE {table}")
