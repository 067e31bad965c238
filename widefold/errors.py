"""Exceptions that the client raises."""

from collections.abc import Sequence

from widefold.schemas.jobs import Job


class WidefoldError(Exception):
    """A request failed. `status` is the HTTP status, or None if no widefold server responded.

    For an ambiguous file, `field` is the option to set and `candidates` are its possible values.
    """

    def __init__(
        self,
        detail: str,
        status: int | None = None,
        field: str | None = None,
        candidates: Sequence[str] | None = None,
    ) -> None:
        super().__init__(detail)
        self.status = status
        self.field = field
        self.candidates = list(candidates or [])

    @property
    def is_outage(self) -> bool:
        """Whether the failure is transient, so that the same request may succeed later."""
        return self.status is None or self.status == 429 or self.status >= 500


class JobError(Exception):
    """The job in the attribute `job` finished without a model."""

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        self.job = job

    def __str__(self) -> str:
        job = self.job
        if job.status == "succeeded":
            return f"The model of job {job.id} has been deleted."
        if job.error:
            return f"Job {job.id} failed: {job.error}"
        if job.status == "cancelled":
            return f"Job {job.id} was cancelled."
        return f"Job {job.id} finished with status {job.status!r} and no model."
