"""Runs the fits of a training job on its threads and reports progress."""

from collections.abc import Callable, Sequence
from threading import Lock
from typing import TypeAlias, TypeVar

from app.core.data.types import Matrix
from app.core.numeric.parallel import map_in_threads

ProgressCallback: TypeAlias = Callable[[float, str], None]  # completed fraction, stage
Item = TypeVar("Item")
Result = TypeVar("Result")

# Each concurrent fit holds copies of the matrix, so fits on a larger matrix run sequentially.
_MAX_CONCURRENT_FIT_CELLS = 2**22


class TaskRunner:
    def __init__(
        self, values: Matrix, task_count: int, n_jobs: int | None, on_progress: ProgressCallback
    ) -> None:
        """Initialize with the `task_count` of all stages, so that progress never decreases."""
        self._allows_concurrent_fits = values.size <= _MAX_CONCURRENT_FIT_CELLS
        self._task_count = task_count
        self._completed_count = 0
        self._n_jobs = n_jobs
        self._on_progress = on_progress
        self._lock = Lock()

    def run_tasks(
        self, stage: str, task: Callable[[Item, int | None], Result], items: Sequence[Item]
    ) -> list[Result]:
        """Call `task(item, n_jobs)` for each item, and return the results in order."""
        is_concurrent = self._allows_concurrent_fits and len(items) > 1
        outer_n_jobs = self._n_jobs if is_concurrent else 1
        inner_n_jobs = 1 if is_concurrent else self._n_jobs

        def run_task(item: Item) -> Result:
            self._report_progress(stage, increment=0)
            result = task(item, inner_n_jobs)
            self._report_progress(stage, increment=1)
            return result

        return map_in_threads(run_task, items, outer_n_jobs)

    def _report_progress(self, stage: str, increment: int) -> None:
        with self._lock:
            self._completed_count += increment
            # The fraction stays below 1, because the job continues after its last task.
            self._on_progress(self._completed_count / (self._task_count + 1), stage)
