"""Median timings of repeated calls."""

import statistics
import time
import timeit
from collections.abc import Callable
from functools import partial

MAX_RUNS = 7
# No further run starts once the completed runs total this many seconds.
TIME_BUDGET_SECONDS = 1.5


def measure_cpu_seconds(function: Callable[[], object], max_runs: int = MAX_RUNS) -> float:
    """Return the median CPU time of up to `max_runs` calls of `function`."""
    durations: list[float] = []
    while len(durations) < max_runs and sum(durations) < TIME_BUDGET_SECONDS:
        start_time = time.process_time()
        function()
        durations.append(time.process_time() - start_time)
    return statistics.median(durations)


def measure_thread_speedup(function: Callable[..., object]) -> float:
    """Return the median ratio of wall time with `n_jobs=1` to wall time with `n_jobs=2`.

    The two settings alternate, so that changes in machine load affect both.
    """
    speedups: list[float] = []
    deadline = time.perf_counter() + 5 * TIME_BUDGET_SECONDS
    while len(speedups) < 3 * MAX_RUNS and time.perf_counter() < deadline:
        serial_seconds = timeit.timeit(partial(function, n_jobs=1), number=1)
        parallel_seconds = timeit.timeit(partial(function, n_jobs=2), number=1)
        speedups.append(serial_seconds / parallel_seconds)
    return statistics.median(speedups)
