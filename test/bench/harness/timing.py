"""Wall-clock timing of a function."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any


@dataclass
class Timing:
    seconds: float
    quality: float | None = None  # a test-set metric; higher is better
    value: Any = None  # the timed function's return value
    name: str = ""


def measure_best_time(function: Callable[[], Any], repeat: int = 5, budget: float = 3.0) -> Timing:
    """The best of `repeat` runs, or of as many as start within `budget` seconds."""
    times: list[float] = []
    while len(times) < repeat and sum(times) < budget:
        start = time.perf_counter()
        value = function()
        times.append(time.perf_counter() - start)
    return Timing(min(times), value=value)
