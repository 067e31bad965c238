"""A kernel that the warm-up omits would be compiled during a request, and block the server."""

import gc
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import numpy as np
from numba.core.dispatcher import Dispatcher
from scipy import sparse

from app.core import load_model
from app.core.artifact.warmup import warm_up_prediction

MODEL_PATHS = sorted((Path(__file__).parents[2] / "releases" / "0.2.0").glob("*.widefold"))


def list_kernel_signatures():
    kernels = [value for value in gc.get_objects() if issubclass(type(value), Dispatcher)]
    return {f"{kernel.__name__}{types}" for kernel in kernels for types in kernel.signatures}


def find_signatures_added_by_predictions():
    warm_up_prediction()
    warm_signatures = list_kernel_signatures()
    for path in MODEL_PATHS:
        model = load_model(path)
        values = np.random.default_rng(0).integers(0, 2, (20, len(model.columns.names)))
        values = values.astype(np.float32)
        values[1, 0] = np.nan
        read_only = np.frombuffer(values.tobytes(), np.float32).reshape(values.shape)
        for rows in (values, read_only, np.asfortranarray(values), sparse.csr_array(values)):
            model.classify_rows(rows, force=False)
            model.classify_rows(rows[:1], force=False)
    return list_kernel_signatures() - warm_signatures


def test_predictions_compile_no_kernel_after_warm_up():
    assert MODEL_PATHS
    with ProcessPoolExecutor(1, get_context("spawn")) as executor:
        assert executor.submit(find_signatures_added_by_predictions).result() == set()
