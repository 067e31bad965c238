"""Detects a batch that determines the class, so that the two effects cannot be separated."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

from app.core.errors import InputError, format_names
from widefold.schemas.base import Notice

# A class with fewer units that can be compared within a batch has no usable training set.
_MIN_COMPARABLE_UNITS = 5
_MAX_LISTED_BATCHES = 12
_MAX_LISTED_CLASSES = 8


@dataclass(frozen=True)
class CrossTable:
    """The class counts of each batch, in samples and in independent units."""

    batch_name: str
    sample_counts: dict[str, Counter[str]]
    unit_counts: list[Counter[str]]

    @classmethod
    def from_samples(
        cls,
        batch_name: str,
        batches: Sequence[str],
        labels: Sequence[str],
        groups: Sequence[str] | None,
    ) -> Self:
        sample_counts: dict[str, Counter[str]] = defaultdict(Counter)
        unit_counts: dict[str, Counter[str]] = defaultdict(Counter)
        units = Counter(zip(batches, labels, groups or range(len(labels)), strict=True))
        for (batch, label, _), count in units.items():
            sample_counts[batch][label] += count
            unit_counts[batch][label] += 1
        return cls(batch_name, dict(sorted(sample_counts.items())), list(unit_counts.values()))

    @cached_property
    def class_counts(self) -> Counter[str]:
        """The unit count of each class."""
        totals: Counter[str] = Counter()
        for counts in self.unit_counts:
            totals.update(counts)
        return totals

    @cached_property
    def confounded_classes(self) -> list[str]:
        """The classes that cannot be compared with the others within batches."""
        comparable_counts: Counter[str] = Counter()
        for counts in self.unit_counts:
            comparable_counts.update(_count_comparable_units(counts))
        pooled_counts = _count_comparable_units(self.class_counts)
        scarce_classes = [
            name
            for name, pooled_count in pooled_counts.items()
            if comparable_counts[name] < min(_MIN_COMPARABLE_UNITS, pooled_count / 2)
        ]
        return sorted(scarce_classes or self.class_counts.keys() - self._find_linked_classes())

    def format_counts(self) -> str:
        classes = sorted(self.class_counts)[:_MAX_LISTED_CLASSES]
        has_more_classes = len(self.class_counts) > len(classes)
        rows = [
            f"{format_names([batch]) if batch else 'no value'}: "
            + ", ".join(
                f"{counts[name]:,} {format_names([name])}"
                for name in (sorted(counts)[:_MAX_LISTED_CLASSES] if has_more_classes else classes)
            )
            for batch, counts in list(self.sample_counts.items())[:_MAX_LISTED_BATCHES]
        ]
        if len(self.sample_counts) > len(rows):
            rows.append(f"and {len(self.sample_counts) - len(rows):,} more batches")
        return "; ".join(rows)

    def _find_linked_classes(self) -> set[str]:
        """Return the classes that a chain of shared batches links to the largest class."""
        linked: set[str] = set()
        added = {max(self.class_counts, key=self.class_counts.__getitem__)}
        while added:
            linked |= added
            shared = (counts for counts in self.unit_counts if not added.isdisjoint(counts))
            added = set().union(*shared) - linked
        return linked


def check_confounding(table: CrossTable, allow_confounding: bool) -> list[Notice]:
    """Raise InputError if the batch determines the class and that is not allowed."""
    batch_name = format_names([table.batch_name])
    if not table.confounded_classes:
        return _check_absent_classes(table)
    cause = f"The batch {batch_name} determines the class ({table.format_counts()})"
    if allow_confounding:
        message = (
            f"{cause}. The model and its scores may reflect the batch instead of the class, and "
            "are no evidence that the classes differ. It was trained because `allow_confounding` "
            "is set."
        )
        return [Notice(code="confounded", message=message)]
    raise InputError(
        f"{cause}, so a difference between batches cannot be distinguished from an effect of "
        f"{format_names(table.confounded_classes)}. Add samples so that the classes share batches, "
        f"or use `exclude_classes`. If {batch_name} is not a batch, upload the dataset with "
        "`batch` set to none. To train anyway, set `allow_confounding`."
    )


def _check_absent_classes(table: CrossTable) -> list[Notice]:
    """Warn if a batch with several classes lacks others, which no weighting can correct."""
    if all(len(counts) in (1, len(table.class_counts)) for counts in table.unit_counts):
        return []
    message = (
        f"Some batches of {format_names([table.batch_name])} lack a class "
        f"({table.format_counts()}). The model can learn which classes a batch lacks, so the "
        "chance level is the score of the batch alone."
    )
    return [Notice(code="incomplete_batches", message=message)]


def _count_comparable_units(counts: Counter[str]) -> dict[str, int]:
    """Count the units of each class that can be paired with a unit of another class."""
    total = counts.total()
    return {name: min(count, total - count) for name, count in counts.items()}
