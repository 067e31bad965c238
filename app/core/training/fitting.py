"""Fits a plan on a set of rows: the step that the final model and every fold have in common."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from app.core.data.types import Float32Array, Float64Array, IndexArray, Matrix
from app.core.estimators.base import WideClassifier
from app.core.estimators.registry import METHODS
from app.core.numeric.splits import Fold
from app.core.preprocessing.normalization.fitting import fit_normalizer, resolve_method
from app.core.preprocessing.normalization.selection import Selection
from app.core.training.labeled_rows import LabeledRows
from app.core.training.panel_normalization import normalize_panel_rows
from app.core.training.panel_selection import order_panel_columns
from app.core.training.plan import Plan, RestrictedPlan


@dataclass(frozen=True)
class FittedClassifier:
    classifier: WideClassifier
    train: LabeledRows  # as the classifier saw them: with their normalizer and equalized depths


@dataclass(frozen=True)
class FittedPlan:
    """The classifiers of one fit. Without a panel, both are the same object."""

    full: FittedClassifier  # fitted on all columns; ranks them
    final: FittedClassifier  # fitted on the panel; predicts
    panel: IndexArray | None
    n_classes: int

    def normalize_panel(self, values: Matrix) -> Matrix:
        """Convert rows with all columns to the input of the final classifier."""
        return self.final.train.normalizer.transform(
            values if self.panel is None else values[:, self.panel]
        )

    def predict_votes(self, values: Matrix) -> Float32Array:
        """Predict from all columns. A class that was absent from the training rows gets 0."""
        classifier = self.final.classifier
        votes = np.zeros((values.shape[0], self.n_classes), np.float32)
        votes[:, classifier.classes_] = classifier.preprocessor_.predict_in_batches(
            classifier.predictor_.predict_votes, self.normalize_panel(values)
        )
        return votes


def fit_plan(plan: Plan, train: LabeledRows, n_jobs: int | None) -> FittedPlan:
    full = fit_full_classifier(plan, train, n_jobs)
    return fit_panel(plan, full, plan.params.max_features, n_jobs)


def fit_full_classifier(plan: Plan, train: LabeledRows, n_jobs: int | None) -> FittedClassifier:
    train = train.select_rows(train.find_balanced_rows(plan.seed))
    method, is_count_data, log_base = _resolve_normalization(plan, train)
    if is_count_data:
        train = train.equalize_depths(plan.seed, log_base)
    normalizer = fit_normalizer(method, train.sample_raw_rows(), train.nominal_columns)
    return _fit_classifier(plan, train.normalize(normalizer), n_jobs)


def fit_panel(
    plan: Plan, full: FittedClassifier, panel_size: int | None, n_jobs: int | None
) -> FittedPlan:
    """Refit on at most `panel_size` columns, selected on the rows of `full`."""
    train = full.train
    if panel_size is None or panel_size >= train.n_columns:
        return FittedPlan(full, full, None, train.n_classes)
    columns = rank_panel_columns(plan, full, panel_size)
    if isinstance(plan, RestrictedPlan):
        columns = order_panel_columns(plan, train, columns[plan.column_ranks], panel_size)
    panel = np.sort(columns[:panel_size])
    panel_train = normalize_panel_rows(plan.normalization, train, panel, panel_size)
    return FittedPlan(full, _fit_classifier(plan, panel_train, n_jobs), panel, train.n_classes)


def compute_held_out_votes(
    plan: Plan, data: LabeledRows, fold: Fold, n_jobs: int | None
) -> Float32Array:
    """Fit on the training rows of `fold` and return the votes for its test rows."""
    train_indices, test_indices = fold
    train = data.select_rows(train_indices)
    test = data.select_rows(test_indices)
    if train.has_one_class:
        return np.tile(train.compute_class_priors(), (test.n_rows, 1))
    return fit_plan(plan, train, n_jobs).predict_votes(test.to_matrix())


def select_compared_rows(plan: Plan, data: LabeledRows, full: FittedClassifier) -> LabeledRows:
    """Return the rows for the feature statistics, including those that `full` was not fitted on."""
    if full.train.n_rows == data.n_rows:
        return full.train
    _, is_count_data, log_base = _resolve_normalization(plan, data)
    if is_count_data:
        data = data.equalize_batch_depths(plan.seed, log_base)
    return data.normalize(full.train.normalizer)


def rank_columns(classifier: WideClassifier) -> tuple[IndexArray, Float64Array]:
    """Return the input columns by descending informativeness, and their scores in that order.

    A nominal column has the score of its best level. Constant columns rank last.
    """
    scores = np.full(classifier.n_features_in_, -1.0)
    informativeness = classifier.feature_facts().informativeness.astype(np.float64)
    np.maximum.at(scores, classifier.preprocessor_.source, informativeness)
    ranked_columns = np.argsort(-scores, kind="stable")
    return ranked_columns, np.maximum(scores[ranked_columns], 0)


def rank_panel_columns(plan: Plan, full: FittedClassifier, panel_size: int) -> IndexArray:
    """Return all input columns: the panel in its order of selection, then by informativeness."""
    ranked_columns, _ = rank_columns(full.classifier)
    return order_panel_columns(plan, full.train, ranked_columns, panel_size)


def _resolve_normalization(plan: Plan, rows: LabeledRows) -> Selection:
    is_published = plan.normalization == "auto" and plan.params.is_published_method()
    name = "none" if is_published else plan.normalization
    return resolve_method(name, rows.sample_raw_rows(), rows.nominal_columns)


def _fit_classifier(plan: Plan, train: LabeledRows, n_jobs: int | None) -> FittedClassifier:
    create_classifier: Callable[..., WideClassifier] = METHODS[plan.method].classifier_type
    classifier = create_classifier(
        **plan.params.model_dump(exclude={"max_features"}),
        moderate_scales=train.normalizer.method != "none" and not plan.params.is_published_method(),
        nominal=train.nominal_columns,
        n_jobs=n_jobs,
        random_state=plan.seed,
    )
    return FittedClassifier(classifier.fit(train.to_matrix(), train.labels, train.groups), train)
