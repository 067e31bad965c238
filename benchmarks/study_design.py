"""How often an upload finds true subjects and batches, and how often it finds false ones."""

import argparse
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from sklearn.metrics import adjusted_rand_score

from app.core.data.types import Annotation, Columns, Samples
from app.readers.metadata.design.detection import detect_design
from app.readers.options import ReadOptions
from benchmarks.datasets import (
    COHORT_FAMILIES,
    MODERN_DATASETS,
    WIDE_DATASETS,
    DenseDataset,
    load_family,
    load_npz,
    read_npz,
    take_rows,
)
from benchmarks.reporting import print_table

RANDOM_PARTITION_COUNT = 10
TRIAL_COUNT = 10
SITE_SIZE = 40
MAX_ROWS = 200


def detect(
    dataset: DenseDataset, column: np.ndarray | None = None, ids: Sequence[str] | None = None
) -> Samples:
    """Run the detection with `column` as an annotation whose name reveals nothing."""
    sample_ids = list(ids or map(str, range(len(dataset.labels))))
    annotations = [] if column is None else [Annotation("x", "unused", list(map(str, column)))]
    labels = list(map(str, dataset.labels))
    samples = Samples(dataset.values, Columns([]), sample_ids, labels, None, annotations)
    return detect_design(samples, {"id": sample_ids}, ReadOptions())[0]


def has_column_role(samples: Samples) -> bool:
    return samples.annotations[0].role != "unused"


def is_grouped_by_order(dataset: DenseDataset) -> bool:
    return any(annotation.role == "subject" for annotation in detect(dataset).annotations)


def shuffle_rows(dataset: DenseDataset) -> tuple[DenseDataset, np.ndarray]:
    rows = np.random.default_rng(0).permutation(len(dataset.labels))
    return take_rows(dataset, rows), rows


def pool_studies(name: str, studies: list[DenseDataset]) -> tuple[DenseDataset, np.ndarray]:
    """Return the concatenated `studies`, and each row's study index."""
    pooled = replace(
        studies[0],
        name=name,
        values=np.vstack([study.values for study in studies]),
        labels=np.concatenate([study.labels for study in studies]),
        groups=None,
        ids=None,
    )
    return pooled, np.repeat(np.arange(len(studies)), [len(study.labels) for study in studies])


def measure_subjects(dataset: DenseDataset) -> list[object]:
    """Score the groups found from a column, from the published ids and from the order alone."""
    assert dataset.groups is not None
    assert dataset.ids is not None
    shuffled, rows = shuffle_rows(dataset)
    results = [
        (detect(shuffled, dataset.groups[rows]), dataset.groups[rows]),
        (detect(shuffled, ids=_hide_order(dataset.ids[rows].tolist())), dataset.groups[rows]),
        (detect(dataset), dataset.groups),
    ]
    scores = [adjusted_rand_score(groups, found.groups or found.ids) for found, groups in results]
    return [dataset.name, len(set(dataset.groups)), *(f"{score:.2f}" for score in scores)]


def _hide_order(ids: list[str]) -> list[str] | None:
    """Return None for serial numbers, which would only restore the order of the file."""
    return None if all(name.removeprefix("GSM").isdigit() for name in ids) else ids


def count_confounded_detections(studies: list[DenseDataset]) -> int:
    """Count the trials in which two studies with random 85/15 labels give a batch."""
    rng = np.random.default_rng(0)
    detection_count = 0
    for _ in range(TRIAL_COUNT):
        sites = []
        for index, fraction in zip(rng.permutation(len(studies)), (0.85, 0.15), strict=False):
            site = take_rows(
                studies[index], rng.permutation(len(studies[index].labels))[:SITE_SIZE]
            )
            size = len(site.labels)
            sites.append(replace(site, labels=rng.permutation(size) < fraction * size))
        detection_count += detect(*pool_studies("", sites)).batch is not None
    return detection_count


def count_false_detections(dataset: DenseDataset, level_size: int) -> int:
    """Count the random partitions with levels of `level_size` that get a role."""
    rng = np.random.default_rng(0)
    shuffled = take_rows(dataset, rng.permutation(len(dataset.labels))[:MAX_ROWS])
    return sum(
        has_column_role(detect(shuffled, rng.permutation(len(shuffled.labels)) // level_size))
        for _ in range(RANDOM_PARTITION_COUNT)
    )


def iter_single_studies(directory: Path) -> Iterator[DenseDataset]:
    yield from (load_npz(directory, name) for name in WIDE_DATASETS)
    yield from (read_npz(directory / "modern" / f"{name}.npz") for name in MODERN_DATASETS)
    yield from map(read_npz, sorted((directory / "cohorts").glob("*/*.npz")))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the data directory")
    directory = parser.parse_args().data

    subject_rows = []
    false_counts = np.zeros(2, int)
    study_count = 0
    grouped_by_order = []
    for dataset in iter_single_studies(directory):
        study_count += 1
        half_size = (min(len(dataset.labels), MAX_ROWS) + 1) // 2
        false_counts += [count_false_detections(dataset, size) for size in (2, half_size)]
        if dataset.groups is not None and len(set(dataset.groups)) < len(dataset.groups):
            subject_rows.append(measure_subjects(dataset))
        elif is_grouped_by_order(dataset):
            grouped_by_order.append(dataset.name)
    print("Adjusted Rand index of the detected and the published subjects:\n")
    print_table(["Study", "Subjects", "From a column", "From ids", "From order"], subject_rows)
    print(
        f"Of {study_count * RANDOM_PARTITION_COUNT} random partitions of each kind in "
        f"{study_count} studies, {false_counts[0]} pairings and {false_counts[1]} halvings "
        "got a role.\n"
        f"Grouped by order without published subjects: {grouped_by_order}\n"
    )

    batch_rows = []
    for family in COHORT_FAMILIES:
        studies = load_family(directory, family)
        pooled, study_indices = pool_studies(family, studies)
        shuffled, rows = shuffle_rows(pooled)
        role = detect(shuffled, study_indices[rows]).annotations[0].role
        batch_rows.append([family, len(studies), role, count_confounded_detections(studies)])
    print_table(["Family", "Studies", "Role", f"85/15 batches in {TRIAL_COUNT}"], batch_rows)


if __name__ == "__main__":
    main()
