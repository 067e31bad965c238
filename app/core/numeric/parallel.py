"""Thread pools, cache-sized blocks and the BLAS thread limit."""

import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import cache
from typing import TypeVar

from joblib import effective_n_jobs
from threadpoolctl import ThreadpoolController

Item = TypeVar("Item")
Result = TypeVar("Result")

_MAX_BLOCK_CELLS = 2**16  # float32 values that fit in one core's cache
_MIN_BLOCK_COLUMNS = 16  # float32 values in one cache line


def get_thread_count(n_jobs: int | None) -> int:
    """Resolve a scikit-learn `n_jobs` to a thread count within the container's CPU quota."""
    return int(effective_n_jobs(n_jobs))


def map_in_threads(
    function: Callable[[Item], Result], items: Iterable[Item], n_jobs: int | None
) -> list[Result]:
    """Apply `function` on `n_jobs` threads and return the results in the order of `items`."""
    pending = deque(enumerate(items))
    results: dict[int, Result] = {}

    def process_items() -> None:
        try:
            while True:
                try:
                    index, item = pending.popleft()
                except IndexError:
                    return
                results[index] = function(item)
        finally:
            pending.clear()  # after an exception, the other threads start no further item

    extra_thread_count = min(get_thread_count(n_jobs), len(pending)) - 1
    if extra_thread_count < 1:
        process_items()
    else:
        # The calling thread also processes items: waking it for each result would take longer
        # than a small item does.
        with ThreadPoolExecutor(extra_thread_count) as pool:
            futures = [pool.submit(process_items) for _ in range(extra_thread_count)]
            process_items()
        for future in futures:
            future.result()
    return [results[index] for index in range(len(results))]


def split_into_blocks(n_rows: int, n_columns: int) -> list[slice]:
    """Split the columns of a float32 matrix into cache-sized slices."""
    step = max(_MIN_BLOCK_COLUMNS, _MAX_BLOCK_CELLS // max(n_rows, 1))
    return [slice(start, min(start + step, n_columns)) for start in range(0, n_columns, step)]


@cache
def _get_blas_controller() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")


class _BlasThreadLimit:
    """A reference-counted limit of one BLAS thread.

    The limit applies to the whole process, so only the last context to exit may remove it.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._reference_count = 0
        self._exit_stack = ExitStack()

    @contextmanager
    def __call__(self) -> Iterator[None]:
        with self._lock:
            if not self._reference_count:
                self._exit_stack.enter_context(_get_blas_controller().limit(limits=1))
            self._reference_count += 1
        try:
            yield
        finally:
            with self._lock:
                self._reference_count -= 1
                if not self._reference_count:
                    self._exit_stack.close()


# BLAS threads would compete with those of `map_in_threads`, and their count changes the rounding
# of sums.
limit_blas_threads = _BlasThreadLimit()
