"""The object through which a benchmark times SQL, peers and C kernels, and reports."""

import json
import os
import subprocess
import sys
from argparse import Namespace
from collections.abc import Callable
from pathlib import Path
from typing import Any, Protocol

from harness.datasets import Dataset
from harness.timing import Timing, measure_best_time


class TableSource(Protocol):
    def create_tables(self, connection: Any, directory: Path) -> None: ...


BenchmarkFunction = Callable[..., None]
BENCHMARKS: dict[str, tuple[BenchmarkFunction, tuple[TableSource, ...]]] = {}
HEADER = ("job", "ours", "against", "time", "ratio", "goal", "quality", "theirs", "")
ROW = "{:<52} {:>9}  {:<24} {:>9} {:>7} {:>8} {:>8} {:>8}  {}"
QUALITY_TOLERANCE = 0.002


def benchmark(
    *datasets: TableSource, name: str = ""
) -> Callable[[BenchmarkFunction], BenchmarkFunction]:
    """Registers benchmark_X(bench, *datasets) as `name`, by default FAMILY.X.

    The tables of `datasets` are created before it runs.
    """

    def register_function(function: BenchmarkFunction) -> BenchmarkFunction:
        family = function.__module__.removeprefix("bench_")
        key = name or f"{family}.{function.__name__.removeprefix('benchmark_')}"
        BENCHMARKS[key] = (function, datasets)
        return function

    return register_function


def format_seconds(seconds: float) -> str:
    if seconds < 1e-3:
        return f"{seconds * 1e6:.1f} us"
    return f"{seconds * 1e3:.1f} ms" if seconds < 1 else f"{seconds:.2f} s"


def time_program(command: list[Any], environment: dict[str, str] | None = None) -> Timing:
    """Runs a program that times itself, and whose last line is SECONDS [QUALITY]."""
    output = subprocess.check_output(
        [str(argument) for argument in command], env=environment, text=True
    )
    seconds, *quality = map(float, output.splitlines()[-1].split())
    return Timing(seconds, quality[0] if quality else None, output)


class Bench:
    def __init__(self, connection: Any, arguments: Namespace) -> None:
        self.connection = connection
        self.arguments = arguments

    def execute(self, query: str, *parameters: Any) -> Any:
        """Runs a statement, and returns the first value of its result, if it has one."""
        cursor = self.connection.execute(query, parameters or None)
        row = cursor.fetchone() if cursor.description else None
        return row[0] if row else None

    def time_sql(
        self, query: str, *parameters: Any, name: str = "SQL", quality: str = ""
    ) -> Timing:
        """Times a whole statement. `quality` is a query whose %s is that statement's value."""
        timing = measure_best_time(lambda: self.execute(query, *parameters), self.arguments.repeat)
        timing.name = name
        if quality:
            timing.quality = self.execute(quality, timing.value)
        return timing

    def time_scan(self, data: Dataset) -> Timing:
        """Times the built-in sum() of the table's last column, by group if it has groups."""
        query = f"SELECT sum({data.columns[-1]}) FROM {data.table}"
        return self.time_sql(query + (" GROUP BY g" if data.groups else ""), name="floor")

    def time_peer(
        self, name: str, function: Callable[..., Timing], data: Dataset, **options: Any
    ) -> Timing | None:
        """Runs function(Arrays, **options) in a subprocess.

        Uses the oneDAL interpreter if `name` starts with "oneDAL".
        With --side=ours, returns the cached result of an earlier run, or None.
        """
        file = str(data.ensure_file(self.arguments.data))
        call = [function.__module__, function.__name__, file, json.dumps(options)]
        key = "-".join([*call[:2], data.table, *(f"{k}={v}" for k, v in options.items())])
        cache_path = self.arguments.data / f"{key}.json"
        if self.arguments.side == "ours":
            if not cache_path.exists():
                return None
            seconds, quality = json.loads(cache_path.read_text())
            return Timing(seconds, quality, name=f"{name} (earlier)")

        python = self.arguments.onedal if name.startswith("oneDAL") else sys.executable
        # If set, these variables restrict OpenBLAS to slow kernels.
        excluded_variables = ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE")
        environment = {
            key: value for key, value in os.environ.items() if key not in excluded_variables
        }
        environment["PYTHONPATH"] = str(Path(__file__).parent.parent)
        timing = time_program([python, "-m", "harness.peer", *call], environment)
        timing.name = name
        cache_path.write_text(json.dumps([timing.seconds, timing.quality]))
        return timing

    def time_kernel(self, name: str, *arguments: Any) -> Timing:
        """Runs the program built from kernel_NAME.c, whose last line is SECONDS [QUALITY]."""
        timing = time_program([self.arguments.programs / f"kernel_{name}", *arguments])
        timing.name = name
        return timing

    def report(
        self,
        label: str,
        timing: Timing,
        baseline: Timing | None = None,
        min_speedup: float | None = None,
        max_slowdown: float | None = None,
    ) -> None:
        """Prints a row. The goal is `min_speedup` or `max_slowdown` relative to `baseline`."""
        cells = [label, format_seconds(timing.seconds), "", "", "", ""]
        missed_goals = []
        if baseline:
            if max_slowdown:
                ratio, goal = timing.seconds / baseline.seconds, f"<= {max_slowdown:g}x"
            else:
                ratio = baseline.seconds / timing.seconds
                goal = f">= {min_speedup:g}x" if min_speedup else ""
            cells[2:] = [baseline.name, format_seconds(baseline.seconds), f"{ratio:.2f}x", goal]
            if (max_slowdown and ratio > max_slowdown) or (min_speedup and ratio < min_speedup):
                missed_goals.append("speed")
            if timing.quality is not None and baseline.quality is not None:
                if timing.quality < baseline.quality - QUALITY_TOLERANCE:
                    missed_goals.append("quality")
        for side in (timing, baseline):
            cells.append(f"{side.quality:.4f}" if side and side.quality is not None else "")
        status = f"MISSED {' and '.join(missed_goals)}" if missed_goals else ""
        print(ROW.format(*cells, status).rstrip(), flush=True)
