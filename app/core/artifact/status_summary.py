"""Summaries of sample statuses, for the outputs that have no reason per sample."""

from collections.abc import Iterable, Sequence

from app.core.errors import format_names
from widefold.schemas.base import Notice
from widefold.schemas.predictions import SampleStatus


def describe_samples(
    status: SampleStatus,
    ids: Sequence[str],
    statuses: Sequence[SampleStatus],
    reasons: Sequence[Notice | None],
) -> str:
    """Count and name the samples that have `status`, and give their reasons."""
    rows = [row for row, sample_status in enumerate(statuses) if sample_status == status]
    return (
        f"{len(rows):,} of the {len(ids):,} samples {'is' if len(rows) == 1 else 'are'} {status}: "
        f"{format_names([ids[row] for row in rows])}. {join_reasons(reasons[row] for row in rows)}"
    )


def join_reasons(reasons: Iterable[Notice | None]) -> str:
    """Join the first message of each reason code, so that the length is bounded."""
    messages: dict[str, str] = {}
    for reason in filter(None, reasons):
        messages.setdefault(reason.code, reason.message)
    return " ".join(messages.values())
