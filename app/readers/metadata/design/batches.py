"""Selection of the partition whose levels are batches: a few large levels of similar samples."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from app.core.data.types import IndexArray, Samples
from app.core.errors import format_names
from app.core.numeric.levels import cross_tabulate
from app.readers.findings import ReadFindings
from app.readers.metadata.design.partition import (
    Partition,
    combine_codes,
    is_nested,
    measure_association,
)
from app.readers.metadata.design.similarity import MIN_Z_SCORE, Similarity, SimilarityTest

MAX_LEVELS = 1000
# Sex and tumour subtypes give an excess similarity near 0.03, and most sites 0.1 or more.
_MIN_EXCESS = 0.1
# Confounding makes a missed batch costly and the test weak, so less evidence suffices.
_MIN_CONFOUNDED_EXCESS = 0.04
_MIN_CONFOUNDED_Z_SCORE = 2.5
_MIN_WARNING_ASSOCIATION = 0.25
_MAX_UNNAMED_LEVELS = 50
_MIN_SIZE = 3
_MAX_SMALL_LEVELS = 10
_MIN_UNNAMED_MEAN_SIZE = 5
_MAX_UNNAMED_MISSING_FRACTION = 0.2
# The Goodman-Kruskal lambda from which a partition is considered to determine the class.
_MIN_ERROR_REDUCTION = 0.9


class Batches(NamedTuple):
    partition: Partition
    similarity: Similarity
    # The squared Cramér's V with the class, or 0 if it is not significant.
    association: float
    determines_class: bool

    @property
    def is_supported_by_data(self) -> bool:
        if not self.association:
            return self.similarity.is_sufficient
        z_score, excess, _ = self.similarity
        return z_score >= _MIN_CONFOUNDED_Z_SCORE and excess >= _MIN_CONFOUNDED_EXCESS

    @property
    def confounding(self) -> float:
        """An index of how much of a score the batch alone could earn."""
        if self.determines_class:
            return 1 + self.association
        return self.association * max(self.similarity.excess, _MIN_CONFOUNDED_EXCESS)


def make_batch_test(samples: Samples) -> SimilarityTest:
    return SimilarityTest(samples, ("levels", "shapes"), _MIN_EXCESS)


def find_batches(
    partitions: Iterable[Partition],
    groups: IndexArray | None,
    classes: list[str],
    test: SimilarityTest,
) -> tuple[Batches | None, ReadFindings]:
    """Return the batches that confound the classes most, or None."""
    candidates = [
        _test_partition(partition, groups, test)
        for partition in partitions
        if _has_batch_sizes(partition) and not _repeats_class_names(partition, classes)
        # A column with one level per group is another name of the subjects.
        if groups is None or not is_nested(partition.codes, groups)
    ]
    accepted = [candidate for candidate in candidates if _is_batch(candidate)]
    if not accepted:
        return None, _warn_about_undecidable_columns(candidates)
    # An id token often repeats a column in part, and the column is what the user knows.
    columns = [item for item in accepted if item.partition.source == "column" and item.confounding]
    best = max(
        columns or accepted,
        key=lambda item: (
            item.confounding,
            item.partition.named_role == "batch",
            item.similarity.z_score,
        ),
    )
    message = (
        f"{format_names([best.partition.name])} is treated as the batch. {describe_evidence(best)} "
        "To override this, set `batch` to another column or to none."
    )
    other_names = [
        candidate.partition.name
        for candidate in accepted
        if candidate is not best and candidate.partition.source == "column"
    ]
    if other_names:
        message += (
            f" Other candidates, which confound the classes no more: {format_names(other_names)}."
        )
    return best, ReadFindings.from_warning("batch_detected", message)


def describe_evidence(batches: Batches) -> str:
    if batches.determines_class:
        return "Its name indicates a batch, and it is confounded with the class."
    if batches.association and not batches.is_supported_by_data:
        return "Its name indicates a batch, and the class proportions differ between its levels."
    evidence = (
        "Samples that share a level are more similar than other samples of their class "
        f"(z = {batches.similarity.z_score:.1f})"
    )
    if batches.association:
        evidence += ", and the class proportions differ between its levels"
    return f"{evidence}."


def _has_batch_sizes(partition: Partition) -> bool:
    sample_count = len(partition.keys)
    level_count = partition.codes.max() + 1
    missing_count = partition.keys.count("")
    if level_count - bool(missing_count) < 2 or partition.named_role in ("subject", "biological"):
        return False
    if partition.named_role == "batch":
        # Many levels of the minimum size are subjects, as in a column called `study_id`.
        min_mean_size = _MIN_SIZE if level_count <= _MAX_SMALL_LEVELS else _MIN_SIZE + 1
        return bool(level_count <= min(MAX_LEVELS, sample_count / min_mean_size))
    if partition.source == "ids" and np.bincount(partition.codes).min() < _MIN_SIZE:
        return False  # The ids have several formats, so the token has no single meaning.
    return bool(
        level_count <= min(_MAX_UNNAMED_LEVELS, sample_count / _MIN_UNNAMED_MEAN_SIZE)
        and missing_count <= _MAX_UNNAMED_MISSING_FRACTION * sample_count
    )


def _repeats_class_names(partition: Partition, classes: list[str]) -> bool:
    """Return whether each level contains a class name, as a `cohort` of cases and controls does."""
    names = [name.casefold() for name in classes if len(name) > 2 and not name.isdigit()]
    return all(any(name in key.casefold() for name in names) for key in set(partition.keys))


def _test_partition(
    partition: Partition, groups: IndexArray | None, test: SimilarityTest
) -> Batches:
    codes, class_codes = partition.codes, test.class_codes
    similarity = test.measure(codes, groups)
    if groups is not None:  # Replicates would overstate the significance of the association.
        cells = combine_codes(combine_codes(groups, codes), class_codes)
        rows = np.unique(cells, return_index=True)[1]
        codes, class_codes = codes[rows], class_codes[rows]
    table = cross_tabulate(codes, class_codes, class_codes.max() + 1)
    return Batches(partition, similarity, measure_association(table), _determines_class(table))


def _determines_class(table: IndexArray) -> bool:
    """Return whether the level nearly predicts the class, or separates some classes entirely."""
    if table.shape[1] < 2:
        return False
    errors = table.sum() - table.max(axis=1).sum()
    baseline_errors = table.sum() - table.sum(axis=0).max()
    is_present = sparse.csr_array(table > 0, dtype=np.intp)
    component_count, _ = connected_components(is_present.T @ is_present, directed=False)
    return bool(errors <= (1 - _MIN_ERROR_REDUCTION) * baseline_errors or component_count > 1)


def _is_batch(candidate: Batches) -> bool:
    partition = candidate.partition
    if partition.named_role == "batch":
        return candidate.confounding > 0 or candidate.similarity.z_score >= MIN_Z_SCORE
    # A partition that determines the class may be a subtype, and a batch would block training.
    if candidate.determines_class or not candidate.is_supported_by_data:
        return False
    # An id token may be a visit or a tissue, so it is a batch only where it could bias the score.
    return partition.source == "column" or candidate.association > 0


def _warn_about_undecidable_columns(candidates: list[Batches]) -> ReadFindings:
    names = [
        candidate.partition.name
        for candidate in candidates
        if candidate.determines_class or candidate.association >= _MIN_WARNING_ASSOCIATION
        if candidate.partition.source == "column"
    ]
    if not names:
        return ReadFindings()
    return ReadFindings.from_warning(
        "possible_batch",
        f"The class is confounded with {format_names(names)}. If such a column is a site, study or "
        "run, set `batch` to it: the score may measure the batch instead of the class. If it "
        "describes the biology, nothing needs to change.",
    )
