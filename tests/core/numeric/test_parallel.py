import threading

import pytest
import scipy.linalg  # noqa: F401  (loads SciPy's BLAS library, as the estimators do)
from threadpoolctl import threadpool_info, threadpool_limits

from app.core.numeric.parallel import limit_blas_threads, map_in_threads


def get_blas_thread_counts():
    return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}


def test_map_in_threads_is_concurrent_and_preserves_order():
    barrier = threading.Barrier(3, timeout=30)

    def compute_square(item):
        barrier.wait()
        return item**2

    assert map_in_threads(compute_square, range(9), 3) == [item**2 for item in range(9)]
    assert map_in_threads(compute_square, [], 3) == []


@pytest.mark.parametrize("raises_in_caller", [True, False])
def test_map_in_threads_propagates_exception_from_any_thread(raises_in_caller):
    barrier = threading.Barrier(2, timeout=30)
    calling_thread = threading.current_thread()

    def process_item(_):
        barrier.wait()
        if (threading.current_thread() is calling_thread) == raises_in_caller:
            raise IndexError("raised by process_item")

    with pytest.raises(IndexError, match="raised by process_item"):
        map_in_threads(process_item, range(2), 2)


def test_blas_limit_persists_until_last_context_exits():
    first_context = limit_blas_threads()
    second_context = limit_blas_threads()
    with threadpool_limits(2):
        first_context.__enter__()
        second_context.__enter__()
        first_context.__exit__(None, None, None)
        assert get_blas_thread_counts() == {1}
        second_context.__exit__(None, None, None)
        assert get_blas_thread_counts() == {2}
