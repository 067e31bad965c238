"""Adapts a trained model to another site: selects the features and the reference samples."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from app.core.artifact.model import Model
from app.core.checks.site import Site
from app.core.data.alignment import align_samples, find_present_columns
from app.core.data.cells import check_no_infinities
from app.core.data.hashing import hash_samples
from app.core.data.types import Matrix, Samples
from app.core.errors import InputError, format_names
from app.core.numeric.parallel import limit_blas_threads
from app.core.training.adaptation_plan import encode_reference_labels
from app.core.training.refitting import refit_model
from app.core.training.site_fitting import ReferenceRows, fit_site
from app.core.training.task_runner import ProgressCallback
from widefold.schemas.base import Notice
from widefold.schemas.models import Adaptation
from widefold.schemas.predictions import AbsentFeatures, PredictOptions

_MIN_MEASURED_RELIANCE = 0.1  # without refitting
_TRAINING_SITE_SCORES = Notice(
    code="training_site_scores",
    message="The scores are from cross-validation at the training site. To score the new site, "
    "evaluate this model on samples that were not used to adapt it.",
)


def adapt_model(
    parent: Model,
    parent_id: str,
    references: Samples,
    class_proportions: Mapping[str, float] | None = None,
    training_samples: Samples | None = None,
    on_progress: ProgressCallback = lambda fraction, stage: None,
    n_jobs: int | None = None,
    absent_features: AbsentFeatures | None = None,
) -> Model:
    """Return a new model for the site of `references`.

    With `class_proportions`, which sum to 1, the labels of `references` are ignored. If the site
    lacks features, the parent's plan is refitted without them on `training_samples`, if given.
    """
    is_present = find_present_columns(references.columns, parent.columns)
    if not is_present.any():
        raise InputError(
            f"The dataset has none of the model's columns: {format_names(parent.columns.names)}. "
            "Use the column names of the training data."
        )
    is_measured = is_present | (absent_features == "zero")
    model = parent
    if not is_measured.all() and training_samples is not None:
        model = refit_model(parent, references.columns, training_samples, on_progress, n_jobs)
    elif not is_measured.all():
        model = _drop_columns(parent, is_measured)
    on_progress(0.99, "adapting")
    options = PredictOptions(absent_features=absent_features)
    values, _ = align_samples(references, model.columns, model.reliance, options)
    check_no_infinities(values, model.columns)
    rows, warnings = _select_reference_rows(model, values, references, class_proportions)
    with limit_blas_threads():
        model = fit_site(model, rows)
    adaptation = Adaptation(
        parent_id=parent_id,
        data_hash=hash_samples(references),
        n_samples=len(rows.ids),
        class_counts=None
        if rows.labels is None
        else Counter(model.classes[label] for label in rows.labels),
        class_proportions=None if class_proportions is None else dict(class_proportions),
        n_absent_features=np.count_nonzero(~is_measured),
    )
    card_warnings = list(dict.fromkeys([*model.card.warnings, *warnings]))
    score_warnings = list(dict.fromkeys([*model.metrics.warnings, _TRAINING_SITE_SCORES]))
    return replace(
        model,
        card=model.card.model_copy(update={"adaptation": adaptation, "warnings": card_warnings}),
        metrics=model.metrics.model_copy(update={"warnings": score_warnings}),
    )


def _drop_columns(parent: Model, is_measured: NDArray[np.bool_]) -> Model:
    """Return a model that takes the measured columns only, and imputes the others."""
    lost_reliance = parent.reliance[~is_measured].sum()
    cause = (
        f"The site does not measure {np.count_nonzero(~is_measured):,} features, with "
        f"{lost_reliance:.0%} of the model's reliance. The model cannot be refitted without them, "
        "because its training dataset is not stored on this server."
    )
    if lost_reliance > 1 - _MIN_MEASURED_RELIANCE:
        raise InputError(f"{cause} Upload that dataset, train again, and adapt the new model.")
    message = f"{cause} They are imputed, so the model may be less accurate than its scores."
    warning = Notice(code="imputed_columns", message=message)
    columns = parent.columns.select(np.flatnonzero(is_measured))
    site = parent.site or Site.create_identity(len(is_measured), len(parent.classes))
    is_site_column = site.is_measured.copy()
    is_site_column[site.is_measured] = is_measured
    is_required = np.array([name in columns.name_to_index for name in parent.features.names])
    return replace(
        parent,
        card=parent.card.model_copy(
            update={"n_features": len(columns.names), "warnings": [*parent.card.warnings, warning]}
        ),
        metrics=parent.metrics.model_copy(update={"warnings": [*parent.metrics.warnings, warning]}),
        features=replace(parent.features, in_panel=is_required),
        columns=columns,
        reliance=parent.reliance[is_measured] / (1 - lost_reliance),
        site=replace(site, is_measured=is_site_column),
    )


def _select_reference_rows(
    model: Model,
    values: Matrix,
    references: Samples,
    class_proportions: Mapping[str, float] | None,
) -> tuple[ReferenceRows, list[Notice]]:
    """Omit excluded classes and samples without signal, with a warning for the latter."""
    findings = model.checks.coverage.check_rows(
        values, model.reliance, sorted(model.columns.levels)
    )
    is_usable = np.ones(len(references.ids), np.bool_)
    is_usable[[row for row, finding in findings.items() if finding.status == "rejected"]] = False
    unusable_ids = [references.ids[row] for row in np.flatnonzero(~is_usable)]
    cause = f"The samples {format_names(unusable_ids)} are blank, constant or mostly missing"
    rows = np.flatnonzero(is_usable)
    if class_proportions is None:
        labeled_rows, all_labels = encode_reference_labels(model.card, references.labels)
        rows, labels = np.intersect1d(rows, labeled_rows), all_labels[is_usable[labeled_rows]]
        counts = np.bincount(labels, minlength=len(model.classes))
        is_sufficient = bool(counts.all())
        proportions = counts / max(len(rows), 1)
    else:
        labels, is_sufficient = None, len(rows) > 0
        proportions = np.array([class_proportions.get(name, 0) for name in model.classes])
    if not is_sufficient:
        raise InputError(f"{cause}, which leaves a class without a sample. Replace them.")
    ids = [references.ids[row] for row in rows]
    warning = Notice(code="unusable_references", message=f"{cause}, so they are not used.")
    return ReferenceRows(values[rows], ids, labels, proportions), [warning] if unusable_ids else []
