"""Finds the samples of an external cohort that the model was trained on."""

import numpy as np

from app.core.artifact.fingerprints import Fingerprints
from app.core.artifact.labeled_predictions import LabeledPredictions
from app.core.artifact.model import Model
from app.core.data.alignment import align_samples, find_present_columns
from app.core.data.hashing import hash_rows
from app.core.data.types import Columns, Matrix, Samples, to_dense
from app.core.errors import format_names
from app.core.evaluation.near_duplicates import NO_MATCH, find_near_duplicates
from app.core.evaluation.scores import GroundTruth
from widefold.schemas.base import Notice
from widefold.schemas.predictions import DEFAULT_PREDICT_OPTIONS

MAX_LISTED_PAIRS = 200


def get_overlap_warnings(
    model: Model, samples: Samples, rows: list[int], ground_truth: GroundTruth, aligned: Matrix
) -> list[Notice]:
    """Check `rows` of `samples`. `ground_truth` and `aligned` hold only those rows."""
    matches_by_evidence = {
        "Equal values": _match_hashes(model, aligned),
        "Nearly equal values, apart from scale": _match_fingerprints(
            model.fingerprints, samples, rows
        ),
        "Equal id or group": _match_names(model.held_out, ground_truth),
    }
    matched_rows: set[int] = set()
    sentences = []
    for evidence, matches in matches_by_evidence.items():
        pairs = [
            f"{format_names([ground_truth.ids[row]])} = {format_names([model.held_out.ids[match]])}"
            for row, match in matches.items()
            if row not in matched_rows
        ]
        matched_rows.update(matches)
        if pairs:
            omitted_count = len(pairs) - MAX_LISTED_PAIRS
            suffix = f" and {omitted_count:,} more" if omitted_count > 0 else ""
            sentences.append(f"{evidence}: {', '.join(pairs[:MAX_LISTED_PAIRS])}{suffix}.")
    if not matched_rows:
        return []
    message = (
        f"{len(matched_rows):,} of the {len(rows):,} samples match a training sample. If they are "
        "the same samples or subjects, the scores are biased upward. Remove them from the cohort. "
        f"Each pair is cohort id = training id. {' '.join(sentences)}"
    )
    return [Notice(code="cohort_overlaps_training", message=message)]


def _match_hashes(model: Model, aligned: Matrix) -> dict[int, int]:
    train_rows = {value: row for row, value in enumerate(model.row_hashes.tolist())}
    hashes = hash_rows(aligned).tolist()
    return {row: train_rows[value] for row, value in enumerate(hashes) if value in train_rows}


def _match_fingerprints(
    fingerprints: Fingerprints | None, samples: Samples, rows: list[int]
) -> dict[int, int]:
    """Compare the fingerprint columns that are numeric in `samples`, even outside a panel."""
    if fingerprints is None or not fingerprints.names:
        return {}
    columns = samples.columns
    numeric_names = [
        name for index, name in enumerate(columns.names) if index not in columns.levels
    ]
    stored = Columns(fingerprints.names)
    shared = np.flatnonzero(find_present_columns(Columns(numeric_names), stored))
    if not len(shared):
        return {}
    values, _ = align_samples(
        samples, stored.select(shared), np.zeros(len(shared)), DEFAULT_PREDICT_OPTIONS
    )
    matches = find_near_duplicates(fingerprints.values[:, shared], to_dense(values[rows]))
    return {row: match for row, match in enumerate(matches.tolist()) if match != NO_MATCH}


def _match_names(train: LabeledPredictions, cohort: GroundTruth) -> dict[int, int]:
    """Match each cohort row whose id or group names a training sample of the same class."""
    train_rows = {
        (name, train.classes[label]): row
        for names in (train.groups or train.ids, train.ids)
        for row, (name, label) in enumerate(zip(names, train.labels.tolist(), strict=True))
        if not name.isdigit()  # numeric names, such as row numbers, recur in unrelated files
    }
    return {
        row: train_rows[name, cohort.classes[label]]
        for row, label in enumerate(cohort.labels)
        for name in ((cohort.groups or cohort.ids)[row], cohort.ids[row])
        if (name, cohort.classes[label]) in train_rows
    }
