"""The code that runs in a worker's training process.

The worker imports this module too, so heavy imports are deferred to keep its memory use low.
"""

import math
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, NamedTuple, TypeAlias, TypeVar

from sqlalchemy.orm import configure_mappers

from app.core.training.plan import Plan
from app.models.database import TRANSIENT_DATABASE_ERRORS, Database, get_cached_database
from app.processes.child_loop import send_progress
from app.services.attempts import Attempt, complete_job
from app.services.chunks import open_spooled_file
from app.services.errors import NotFoundError

if TYPE_CHECKING:
    from app.core.artifact.model import Model
    from app.core.training.task_runner import ProgressCallback

Result = TypeVar("Result")
FitFunction: TypeAlias = Callable[["ProgressCallback", int], "Model"]  # the int is `n_jobs`

# Long enough that a database restart or a temporarily full disk does not discard hours of training.
RETRY_TIMEOUT_SECONDS = 600
MAX_RETRY_DELAY_SECONDS = 10


class JobProgress(NamedTuple):
    fraction: float
    stage: str


def preload_training() -> None:
    import app.core.training.adaptation
    import app.services.datasets
    import app.services.registry  # noqa: F401
    from app.core.training.pipeline import warm_up_training

    configure_mappers()
    warm_up_training()


def train_and_store_model(
    database_url: str, attempt: Attempt, thread_count: int | None
) -> dict[str, float]:
    """Load the inputs, train or adapt, store the model, and return each step's seconds."""
    from app.core.artifact.serialization import save_model
    from app.services.registry import add_model

    started_at = time.monotonic()
    database = get_cached_database(database_url)
    load_inputs = _load_adaptation if attempt.parent_id else _load_training
    fit_model = _retry_with_backoff(partial(load_inputs, database, attempt), progress=0.0)
    loaded_at = time.monotonic()
    model = fit_model(_create_progress_callback(), thread_count or -1)
    trained_at = time.monotonic()

    def store_model() -> None:
        with open_spooled_file() as file:
            save_model(model, file)
            complete_job(database, attempt.job_id, partial(add_model, model=model, file=file))

    _retry_with_backoff(store_model, progress=0.99)
    durations = {
        "load": loaded_at - started_at,
        "train": trained_at - loaded_at,
        "store": time.monotonic() - trained_at,
    }
    return {step: round(seconds, 3) for step, seconds in durations.items()}


def _load_training(database: Database, attempt: Attempt) -> FitFunction:
    """Load the inputs of a training job, and return the function that trains on them."""
    from app.core.training.pipeline import train_model
    from app.services.datasets import get_dataset, load_samples

    plan = Plan.model_validate(attempt.plan)
    dataset = get_dataset(database, attempt.dataset_id)
    samples = load_samples(database, attempt.dataset_id)

    def fit_model(on_progress: "ProgressCallback", n_jobs: int) -> "Model":
        model = train_model(samples, plan, on_progress, n_jobs)
        # The dataset's warnings qualify the score, and the model may outlive the dataset.
        warnings = [*dataset.warnings, *model.card.warnings]
        return replace(model, card=model.card.model_copy(update={"warnings": warnings}))

    return fit_model


def _load_adaptation(database: Database, attempt: Attempt) -> FitFunction:
    """Load the inputs of an adaptation job, and return the function that adapts the parent."""
    from app.core.data.alignment import find_present_columns
    from app.core.training.adaptation import adapt_model
    from app.services.datasets import load_cohort, load_samples
    from app.services.registry import get_model, load_stored_model

    assert attempt.parent_id is not None
    parent = load_stored_model(database, attempt.parent_id)
    references = load_cohort(database, attempt.dataset_id, parent.columns)
    training_samples = None
    training_dataset_id = get_model(database, attempt.parent_id).dataset_id
    # Only a site that lacks features can need a refit.
    if training_dataset_id and not find_present_columns(references.columns, parent.columns).all():
        with suppress(NotFoundError):  # a model outlives its dataset
            training_samples = load_samples(database, training_dataset_id)
    return partial(
        adapt_model,
        parent,
        attempt.parent_id,
        references,
        attempt.plan["class_proportions"],
        training_samples,
        absent_features=attempt.plan["absent_features"],
    )


def _create_progress_callback() -> "ProgressCallback":
    """Throttle to one message per percent or stage, since a job may run thousands of small fits."""
    last_sent = None

    def report_progress(fraction: float, stage: str) -> None:
        nonlocal last_sent
        current = (math.ceil(100 * fraction), stage)
        if current != last_sent:
            last_sent = current
            send_progress(JobProgress(float(fraction), stage))

    return report_progress


def _retry_with_backoff(function: Callable[[], Result], progress: float) -> Result:
    """Call `function`, retrying database and I/O errors for up to RETRY_TIMEOUT_SECONDS."""
    start_time = time.monotonic()
    while True:
        try:
            return function()
        except (*TRANSIENT_DATABASE_ERRORS, OSError):
            elapsed = time.monotonic() - start_time
            if elapsed > RETRY_TIMEOUT_SECONDS:
                raise
            send_progress(JobProgress(progress, "waiting for the database or for disk space"))
            time.sleep(min(0.5 + elapsed / 10, MAX_RETRY_DELAY_SECONDS))
