"""Scheduling of the predict pipeline on the event loop or in a thread."""

import asyncio
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import cache
from typing import TypeVar, TypeVarTuple

from app.core.artifact.model import Model, PredictionResult
from app.core.data.types import Samples
from app.core.errors import InputError
from widefold.schemas.base import Notice
from widefold.schemas.predictions import PredictRequestOptions

Arguments = TypeVarTuple("Arguments")
Result = TypeVar("Result")

MAX_INLINE_ROWS = 8
MAX_INLINE_NAMES = 10_000  # to match against the model's
MAX_EXPLAINED_ROWS = 2000
MAX_EXPLANATION_ITEMS = 100_000
EXPLANATION_THREAD_COUNT = 2


@dataclass(frozen=True)
class PredictionRequest:
    samples: Samples
    options: PredictRequestOptions
    warnings: Sequence[Notice] = ()  # from decoding the samples


async def run_prediction(model: Model, request: PredictionRequest) -> PredictionResult:
    if request.options.explain:
        _check_explanation_size(request)  # before it waits for a thread
        loop = asyncio.get_running_loop()
        return await loop.run_in_executor(
            _get_explanation_executor(), predict_request, model, request
        )
    columns = request.samples.columns
    is_fast_to_match = (
        columns.names is model.columns.names or len(columns.names) <= MAX_INLINE_NAMES
    )
    is_inline = is_fast_to_match and len(request.samples.ids) <= MAX_INLINE_ROWS
    return await run_inline_or_in_thread(is_inline, predict_request, model, request)


async def run_inline_or_in_thread(
    is_inline: bool, function: Callable[[*Arguments], Result], *args: *Arguments
) -> Result:
    """Call `function` on the event loop if `is_inline`, or else in a thread.

    A short call takes less time than a thread switch; a long one must not block the event loop.
    """
    return function(*args) if is_inline else await asyncio.to_thread(function, *args)


def predict_request(model: Model, request: PredictionRequest) -> PredictionResult:
    result = model.predict_samples(request.samples, request.options)
    if request.options.explain:
        result = model.add_explanations(result, request.options.explain)
    if not request.warnings:
        return result
    return replace(result, warnings=[*request.warnings, *result.warnings])


def _check_explanation_size(request: PredictionRequest) -> None:
    row_count, explain = len(request.samples.ids), request.options.explain or 0
    if row_count > MAX_EXPLAINED_ROWS or row_count * explain > MAX_EXPLANATION_ITEMS:
        raise InputError(
            f"`explain` is {explain:,} for {row_count:,} samples. A request explains at most "
            f"{MAX_EXPLAINED_ROWS:,} samples, and samples times `explain` must be at most "
            f"{MAX_EXPLANATION_ITEMS:,}. Send fewer samples, or lower `explain`."
        )


@cache
def _get_explanation_executor() -> ThreadPoolExecutor:
    """Explanations can take seconds, so they must not occupy the threads of other requests."""
    return ThreadPoolExecutor(EXPLANATION_THREAD_COUNT, thread_name_prefix="explain")
