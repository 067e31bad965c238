"""Refits a model on the training columns that another site measures."""

import math
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray
from scipy import special

from app.core.artifact.model import Model
from app.core.data.alignment import find_present_columns
from app.core.data.types import Columns, IndexArray, Samples
from app.core.numeric.parallel import limit_blas_threads
from app.core.preprocessing.normalization.fitting import resolve_method
from app.core.training.fitting import fit_full_classifier, rank_panel_columns
from app.core.training.labeled_rows import LabeledRows
from app.core.training.panel_normalization import select_panel_method
from app.core.training.pipeline import build_training_data, train_model
from app.core.training.plan import EvaluationPlan, Plan, RestrictedPlan
from app.core.training.task_runner import ProgressCallback
from widefold.schemas.base import Notice
from widefold.schemas.models import ModelCard

_ENRICHMENT_SIGNIFICANCE_LEVEL = 0.01
_MIN_RANGE_COLUMNS = 50
_SELECTED_FEATURES = Notice(
    code="selected_features",
    message="The site's features rank higher in the training data than chance explains, so they "
    "may have been selected on it. To keep the scores unbiased, each fold used the features with "
    "the same ranks in its own training rows.",
)


def refit_model(
    parent: Model,
    site_columns: Columns,
    training: Samples,
    on_progress: ProgressCallback,
    n_jobs: int | None,
) -> Model:
    """Train the parent's plan on the columns of `training` that are in `site_columns`.

    A site's assay is often designed from the parent's panel or feature table. Its columns were
    then selected on all training rows, and cross-validating them would be optimistic. In that
    case each fold selects a panel and ranks the other columns itself, and uses the columns with
    the same ranks.
    """
    card = parent.card
    is_measured = find_present_columns(site_columns, training.columns)
    columns = np.flatnonzero(is_measured)
    plan = _restrict_plan(parent, training, is_measured, n_jobs)
    if plan is None:
        plan = _restore_plan(card)
        training = replace(
            training, values=training.values[:, columns], columns=training.columns.select(columns)
        )
    model = train_model(training, plan, on_progress, n_jobs)
    # The parent's card also has the warnings of the dataset.
    dataset_warnings = [notice for notice in card.warnings if notice not in parent.metrics.warnings]
    selection_warnings = [_SELECTED_FEATURES] if isinstance(plan, RestrictedPlan) else []
    score_warnings = [*model.metrics.warnings, *selection_warnings]
    return replace(
        model,
        card=model.card.model_copy(update={"warnings": dataset_warnings + score_warnings}),
        metrics=model.metrics.model_copy(update={"warnings": score_warnings}),
    )


def _restrict_plan(
    parent: Model, training: Samples, is_measured: NDArray[np.bool_], n_jobs: int | None
) -> Plan | None:
    """Return a plan that repeats the selection of the measured columns, if they were selected."""
    card = parent.card
    columns = np.flatnonzero(is_measured)
    if _is_spectral_range(card, columns):
        return None
    is_panel = (card.params.get("max_features") or math.inf) < card.n_dataset_features
    panel_size = card.params["max_features"] if is_panel else len(columns)
    plan = _restore_plan(card)
    data, _ = build_training_data(training, plan)
    plan = plan.model_copy(
        update={
            "params": plan.params.model_copy(update={"max_features": panel_size}),
            "normalization": "auto" if _is_auto_normalized(card, data) else plan.normalization,
        }
    )
    with limit_blas_threads():
        ranked_columns = rank_panel_columns(
            plan, fit_full_classifier(plan, data, n_jobs), panel_size
        )
    # The parent's own panel counts as top-ranked even if this fit does not reproduce it.
    is_in_panel = find_present_columns(parent.columns, training.columns) & is_panel
    parent_order = ranked_columns[np.argsort(~is_in_panel[ranked_columns], kind="stable")]
    if not _is_enriched(np.flatnonzero(is_measured[parent_order]), len(is_measured)):
        return None
    ranks = np.flatnonzero(is_measured[ranked_columns])
    return RestrictedPlan(**dict(plan), column_ranks=ranks.tolist())


def _is_auto_normalized(card: ModelCard, data: LabeledRows) -> bool:
    """Whether "auto" gives the card's normalization, which for a panel is that of its columns."""
    method = resolve_method("auto", data.sample_raw_rows(), data.nominal_columns).method
    return select_panel_method("auto", method, card.n_features) == card.normalization


def _restore_plan(card: ModelCard) -> Plan:
    # Whether a row can be standardized or differentiated depends on which columns remain.
    is_column_dependent = card.normalization in ("snv", "derivative")
    return Plan(
        method=card.method,
        params=card.params,
        normalization="auto" if is_column_dependent else card.normalization,
        evaluation=EvaluationPlan(repeats=card.evaluation.repeats),
        seed=card.seed,
        exclude_classes=card.exclude_classes,
        merge_classes=card.merge_classes,
        allow_confounding=card.confounded,
        operating_point=card.operating_point and card.operating_point.target,
    )


def _is_enriched(ranks: IndexArray, n_columns: int) -> bool:
    """Whether more of the ascending `ranks` are among the top 1, 2, 4, ... than by chance."""
    cutoffs = 2 ** np.arange(n_columns.bit_length())
    p_values = special.bdtrc(ranks.searchsorted(cutoffs) - 1, cutoffs, len(ranks) / n_columns)
    return bool(p_values.min() < _ENRICHMENT_SIGNIFICANCE_LEVEL)


def _is_spectral_range(card: ModelCard, columns: IndexArray) -> bool:
    """Whether `columns` are an instrument's range, whose ranks are similar without selection."""
    is_spectrum = card.normalization == "derivative" and len(columns) >= _MIN_RANGE_COLUMNS
    return is_spectrum and not np.diff(columns, 2).any()
