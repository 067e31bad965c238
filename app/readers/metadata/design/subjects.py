"""Selection of the partition whose levels are subjects: many small levels of similar samples."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from app.core.data.types import IndexArray, Samples
from app.readers.metadata.design.partition import Partition, combine_codes, is_nested
from app.readers.metadata.design.similarity import Similarity, SimilarityTest
from app.readers.table.grid import BoolArray

_MIN_EXCESS = 0.08
_MIN_SUBJECTS_PER_CLASS = 3
_MAX_SMALL_SIZE = 3


@dataclass(frozen=True, eq=False)
class Subjects:
    partition: Partition
    # One level per subject. A sample without a key is a subject of its own.
    codes: IndexArray
    similarity: Similarity
    # Whether the name of the column or the form of the ids suffices, whatever the data shows.
    is_declared: bool


@dataclass(frozen=True)
class _Levels:
    """The sizes and classes of the levels of a partition."""

    codes: IndexArray
    class_codes: IndexArray

    @cached_property
    def sizes(self) -> IndexArray:
        return np.bincount(self.codes)

    @cached_property
    def repeated_count(self) -> int:
        return int((self.sizes > 1).sum())

    @cached_property
    def typical_size(self) -> float:
        """The size of the largest levels, not counting a few exceptions."""
        sizes = self.sizes[self.codes]
        return float(np.quantile(sizes[sizes > 1], 0.9, method="lower"))

    @cached_property
    def has_one_class_each(self) -> bool:
        extra_class_count = combine_codes(self.codes, self.class_codes).max() - self.codes.max()
        return bool(extra_class_count <= self.repeated_count // 10)

    @property
    def subdivides_classes(self) -> bool:
        """Whether each class consists of several levels, however large."""
        class_count = len(np.unique(self.class_codes[self.sizes[self.codes] > 1]))
        is_complete = (self.sizes == 1).sum() <= 0.1 * len(self.codes)
        has_enough = self.repeated_count >= _MIN_SUBJECTS_PER_CLASS * class_count
        return has_enough and is_complete and self.has_one_class_each

    def are_many(self, size_multiple: int) -> bool:
        """Return whether the number of levels is at least `size_multiple` times their size."""
        count = len(self.sizes) if self.typical_size <= _MAX_SMALL_SIZE else self.repeated_count
        return count >= max(3, size_multiple * self.typical_size)


def make_subject_test(samples: Samples) -> SimilarityTest:
    return SimilarityTest(samples, ("shapes", "details"), _MIN_EXCESS)


def find_subjects(partitions: Iterable[Partition], test: SimilarityTest) -> Subjects | None:
    """Return the best supported subjects, or None.

    A needless group costs little and a missed one inflates the score, so a name or the form of the
    ids is sufficient, and the coarser of two nested partitions is preferred.
    """
    candidates = [
        subjects for partition in partitions if (subjects := _test_partition(partition, test))
    ]
    if not candidates:
        return None
    best = max(
        candidates,
        key=lambda item: (item.partition.named_role == "subject", item.similarity.z_score),
    )
    for candidate in sorted(candidates, key=lambda item: -item.codes.max()):
        if candidate.codes.max() >= best.codes.max() or not is_nested(best.codes, candidate.codes):
            continue
        if best.partition.named_role == "subject" and candidate.partition.named_role != "subject":
            continue
        if candidate.is_declared or test.measure(candidate.codes, best.codes).is_sufficient:
            best = candidate
    return best


def _test_partition(partition: Partition, test: SimilarityTest) -> Subjects | None:
    is_ungrouped = _find_ungrouped_samples(partition, test.class_codes)
    row_codes = len(is_ungrouped) + np.arange(len(is_ungrouped))
    codes = np.unique(np.where(is_ungrouped, row_codes, partition.codes), return_inverse=True)[1]
    levels = _Levels(codes, test.class_codes)
    if not levels.repeated_count:
        return None
    is_declared = _is_declared(partition, levels)
    if not is_declared and not _has_subject_sizes(partition, levels):
        return None
    similarity = test.measure(codes)
    if not is_declared and not similarity.is_sufficient:
        return None
    keys = ["" if flag else key for key, flag in zip(partition.keys, is_ungrouped, strict=True)]
    return Subjects(replace(partition, keys=keys), codes, similarity, is_declared)


def _find_ungrouped_samples(partition: Partition, class_codes: IndexArray) -> BoolArray:
    """Find the missing keys, and the keys that most of a class shares, which are class names."""
    cells = combine_codes(partition.codes, class_codes)
    cell_sizes = np.bincount(cells)[cells]
    is_class_name = (cell_sizes > 1) & (3 * cell_sizes > 2 * np.bincount(class_codes)[class_codes])
    codes = partition.codes[is_class_name]
    if "" in partition.keys:
        codes = np.append(codes, partition.codes[partition.keys.index("")])
    return np.isin(partition.codes, codes)


def _is_declared(partition: Partition, levels: _Levels) -> bool:
    if partition.named_role is not None:
        return partition.named_role == "subject" and len(levels.sizes) > 2
    # Replicate numbers restart for each subject, unlike serial numbers after a site name.
    if partition.suffix_count is None or partition.suffix_count > 2 * levels.sizes.max():
        return False
    repeated_keys = {partition.keys[row] for row in np.flatnonzero(levels.sizes[levels.codes] > 1)}
    is_numbered = all(any(map(str.isdigit, key)) for key in repeated_keys)
    if levels.has_one_class_each:
        is_plausible = levels.repeated_count > 1 or levels.typical_size <= _MAX_SMALL_SIZE
        return (is_numbered and is_plausible) or levels.subdivides_classes
    return is_numbered and levels.are_many(1)


def _has_subject_sizes(partition: Partition, levels: _Levels) -> bool:
    # In a column of measurements, a few samples share a value by coincidence.
    if partition.source == "column" and 2 * (levels.sizes == 1).sum() > len(levels.codes):
        return False
    if partition.named_role == "batch":
        # A column such as `study_id` may number the patients.
        return levels.typical_size <= _MAX_SMALL_SIZE and levels.are_many(5)
    if partition.named_role == "biological":
        return levels.are_many(4)
    return levels.are_many(2) or levels.subdivides_classes
