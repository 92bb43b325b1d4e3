"""A connection with the queries, table loading and assertions that tests need."""

import os
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import psycopg
import pytest
from psycopg.rows import dict_row
from psycopg.types.json import Jsonb

# Settings under which the workers of a parallel plan read even a small table.
PARALLEL = {
    "parallel_setup_cost": 0,
    "parallel_tuple_cost": 0,
    "min_parallel_table_scan_size": 0,
    "parallel_leader_participation": "off",
}


class Notice(NamedTuple):
    severity: str
    message: str
    detail: str
    hint: str


def quote(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def read_real_table(name: str) -> pd.DataFrame:
    """The named CSV file in FITMODEL_DATA. Skips the test when that is unset."""
    directory = os.environ.get("FITMODEL_DATA")
    if not directory:
        pytest.skip("FITMODEL_DATA is unset")
    path = Path(directory, f"{name}.csv")
    frame = pd.read_csv(path, keep_default_na=False, na_values=[""], float_precision="round_trip")
    for column in frame.select_dtypes(exclude=["number", "bool"]):
        if frame[column].dropna().astype(str).str.fullmatch(r"\d{4}-\d\d-\d\d").all():
            frame[column] = pd.to_datetime(frame[column]).dt.date
    return frame


SQL_TYPES = {
    "boolean": "boolean",
    "integer": "bigint",
    "floating": "float8",
    "mixed-integer-float": "float8",
    "decimal": "numeric",
    "date": "date",
    "datetime": "timestamp",
    "datetime64": "timestamp",
    "bytes": "bytea",
    "mixed": "float8[]",
}


def adapt_value(value: Any) -> Any:
    if isinstance(value, dict):
        return Jsonb(value)
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    return value


class Database:
    """An autocommit connection. Parameters fill %s: a dict as jsonb, a numpy array as an array."""

    def __init__(self, **conninfo: Any) -> None:
        self.conninfo = conninfo
        self.connection = psycopg.connect(autocommit=True, prepare_threshold=None, **conninfo)
        self.notices: list[Notice] = []  # those of the latest statement
        self.connection.add_notice_handler(self._record_notice)

    def _record_notice(self, notice: psycopg.errors.Diagnostic) -> None:
        fields = (
            notice.severity_nonlocalized,
            notice.message_primary,
            notice.message_detail,
            notice.message_hint,
        )
        self.notices.append(Notice(*(field or "" for field in fields)))

    def __enter__(self) -> "Database":
        return self

    def __exit__(self, *_: object) -> None:
        self.connection.close()

    def connect(self, **overrides: Any) -> "Database":
        """Another connection to the same database and schema; use it in a `with`."""
        return Database(**(self.conninfo | overrides))

    def execute(self, query: str, *parameters: Any) -> psycopg.Cursor:
        self.notices = []
        return self.connection.execute(query, [adapt_value(p) for p in parameters] or None)

    def rows(self, query: str, *parameters: Any) -> list[tuple]:
        return self.execute(query, *parameters).fetchall()

    def row(self, query: str, *parameters: Any) -> tuple:
        (row,) = self.rows(query, *parameters)
        return row

    def one(self, query: str, *parameters: Any) -> Any:
        """The only value of the only row."""
        (value,) = self.row(query, *parameters)
        return value

    def column(self, query: str, *parameters: Any) -> list:
        return [value for (value,) in self.rows(query, *parameters)]

    def array(self, query: str, *parameters: Any) -> np.ndarray:
        """One column of numbers or of arrays, as floats; NULL is NaN."""
        return np.array(self.column(query, *parameters), dtype=float)

    def dicts(self, query: str, *parameters: Any) -> list[dict[str, Any]]:
        cursor: Any = self.execute(query, *parameters)
        cursor.row_factory = dict_row
        return cursor.fetchall()

    def frame(self, query: str, *parameters: Any) -> pd.DataFrame:
        return pd.DataFrame(self.dicts(query, *parameters))

    @contextmanager
    def settings(self, values: Mapping[str, object]) -> Iterator[None]:
        """Opens a transaction with `values` applied as SET LOCAL."""
        with self.connection.transaction():
            for name, value in values.items():
                self.execute("SELECT set_config(%s, %s, true)", name, str(value))
            yield

    def one_with_timeout(self, milliseconds: int, query: str) -> Any:
        """As `one`, under a statement_timeout. Both statements are sent in one message, so that a
        very short timeout cannot cancel a separate COMMIT or RESET."""
        cursor = self.execute(f"SET LOCAL statement_timeout = {milliseconds}; {query}")
        cursor.nextset()
        ((value,),) = cursor.fetchall()
        return value

    def count_threads(self) -> int:
        return len(os.listdir(f"/proc/{self.connection.info.backend_pid}/task"))

    def get_private_megabytes(self) -> float:
        """The backend's resident anonymous memory. Skips the test under ASan."""
        if "SERVER_PRELOAD" in os.environ:
            pytest.skip("ASan quarantines freed memory")
        self.execute("SELECT")  # an error is sent before its transaction is cleaned up
        status = Path(f"/proc/{self.connection.info.backend_pid}/status").read_text()
        return int(status.split("RssAnon:")[1].split()[0]) / 1024

    def is_single_threaded(self) -> bool:
        """Polls for up to 5 s, because /proc still lists a thread briefly after it is joined."""
        deadline = time.monotonic() + 5
        while self.count_threads() > 1 and time.monotonic() < deadline:
            time.sleep(0.001)
        return self.count_threads() == 1

    def fails(
        self,
        query: str,
        *parameters: Any,
        state: str | None = None,
        message: str = "",
        detail: str = "",
        hint: str = "",
    ) -> psycopg.errors.Diagnostic:
        """Asserts an error with this SQLSTATE (never an internal one) and these substrings."""
        with pytest.raises(psycopg.Error) as exception_info:
            self.execute(query, *parameters)
        error = exception_info.value.diag
        failure_message = f"{error.sqlstate}: {exception_info.value}"
        assert error.sqlstate not in (None, "XX000"), failure_message
        assert state in (None, error.sqlstate), failure_message
        assert message in (error.message_primary or ""), failure_message
        assert detail in (error.message_detail or ""), failure_message
        assert hint in (error.message_hint or ""), failure_message
        return error

    def load(
        self,
        table: str,
        data: pd.DataFrame | Mapping[str, Sequence | np.ndarray],
        types: Mapping[str, str] | None = None,
    ) -> pd.DataFrame:
        """Creates a table from named columns. NaN and None are NULL; a matrix is a float8[]."""
        if not isinstance(data, pd.DataFrame):
            data = pd.DataFrame(
                {k: adapt_value(v) if np.ndim(v) == 2 else v for k, v in data.items()}
            )
        inferred = {c: SQL_TYPES.get(pd.api.types.infer_dtype(data[c]), "text") for c in data}
        columns = ", ".join(f"{quote(c)} {t}" for c, t in {**inferred, **(types or {})}.items())
        self.execute(f"CREATE TABLE {quote(table)} ({columns})")
        cells = data.astype(object).where(data.notna(), None)
        with self.connection.cursor().copy(f"COPY {quote(table)} FROM STDIN") as copy:
            for row in cells.itertuples(index=False, name=None):
                copy.write_row([adapt_value(value) for value in row])
        return data

    def load_xy(
        self, table: str, x: np.ndarray, y: Any = None, **extra_columns: Any
    ) -> pd.DataFrame:
        """Creates a table (x1, x2, ..., y, and any further columns) from a matrix."""
        columns = {f"x{j + 1}": x[:, j] for j in range(x.shape[1])}
        return self.load(table, columns | ({} if y is None else {"y": y}) | extra_columns)

    def load_real(self, name: str, split: bool = False) -> pd.DataFrame:
        """Loads the data set `name` from FITMODEL_DATA into a table of that name.

        With `split`, also creates the views NAME_train and NAME_test, which exclude the
        identifier, and returns the frame with a boolean `train` column. If the data set has no
        such column, every fifth row is a test row.
        """
        frame = read_real_table(name)
        if not split:
            return self.load(name, frame)
        if "train" not in frame:
            frame["train"] = np.arange(len(frame)) % 5 != 4
        self.load(name, frame)
        excluded_columns = {"id", "customer_id", "pid", "instant", "train"}
        columns = ", ".join(quote(c) for c in frame if c not in excluded_columns)
        self.execute(f"CREATE VIEW {name}_train AS SELECT {columns} FROM {name} WHERE train")
        self.execute(f"CREATE VIEW {name}_test AS SELECT {columns} FROM {name} WHERE NOT train")
        return frame
