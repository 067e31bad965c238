"""Cross-validation in which every step that depends on the data is refitted inside each fold."""

from dataclasses import dataclass, field
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from app.core.data.types import Float32Array, IndexArray, Int32Array
from app.core.estimators.base import IDENTITY_CALIBRATION
from app.core.estimators.calibration import Calibration
from app.core.estimators.registry import METHODS
from app.core.evaluation.baselines import compute_batch_scores, compute_majority_scores
from app.core.evaluation.scores import (
    GroundTruth,
    compute_accuracy_interval,
    compute_row_accuracies,
    compute_scores,
)
from app.core.numeric.splits import Fold
from app.core.training.fitting import (
    FittedPlan,
    compute_held_out_votes,
    fit_panel,
    fit_plan,
    rank_columns,
)
from app.core.training.inner_validation import HeldOutVotes, InnerValidator
from app.core.training.labeled_rows import LabeledRows
from app.core.training.linear_baseline import compute_linear_scores
from app.core.training.plan import Plan
from app.core.training.task_runner import TaskRunner
from widefold.schemas.metrics import Baselines, PanelPoint

Scalar = TypeVar("Scalar", bound=np.generic)

_PANEL_SIZES = (1, 2, 5, 10, 20, 50, 100, 200, 500, 1000)


@dataclass(frozen=True)
class _FoldResult:
    """The output of one fold. Votes and scores have the shape (n_test_rows, n_classes)."""

    votes: Float32Array
    linear_scores: Float32Array
    votes_by_panel_size: dict[int, Float32Array]
    top_columns: IndexArray = field(default_factory=lambda: np.empty(0, np.intp))
    diagnostics: object = None  # from `WideClassifier.compute_fold_diagnostics`
    calibration: Calibration = field(default_factory=Calibration)  # of a self-calibrating method


@dataclass(frozen=True)
class FoldPredictions:
    """The calibrated probabilities of a fold's test rows, and of its inner folds' test rows."""

    train: IndexArray
    test: IndexArray
    probabilities: Float32Array
    inner_rows: IndexArray  # a subset of `train`
    inner_probabilities: Float32Array


@dataclass(frozen=True)
class CrossValidationResult:
    """Votes, scores and probabilities have the shape (n_repeats, n_rows, n_classes)."""

    votes: Float32Array
    probabilities: Float32Array
    folds: list[FoldPredictions]  # of all repeats
    linear_scores: Float32Array
    votes_by_panel_size: dict[int, Float32Array]
    fold_numbers: Int32Array  # repeats x rows, counted from 1
    top_columns_by_fold: list[IndexArray]
    method_metrics: dict[str, object]  # from `WideClassifier.summarize_fold_diagnostics`

    def compute_baselines(self, ground_truth: GroundTruth) -> Baselines:
        return Baselines(
            majority=compute_majority_scores(ground_truth, ground_truth.class_weights),
            linear=compute_scores(ground_truth, self.linear_scores),
            batch=compute_batch_scores(ground_truth),
        )

    def compute_panel_curve(self, ground_truth: GroundTruth) -> list[PanelPoint] | None:
        """Return one point per panel size, or None if the plan requested no panel curve."""
        points = []
        for panel_size, votes in self.votes_by_panel_size.items():
            row_accuracies = compute_row_accuracies(ground_truth.labels, votes)
            point = PanelPoint(
                n_features=panel_size,
                accuracy=np.average(row_accuracies, weights=ground_truth.weights),
                balanced_accuracy=np.average(row_accuracies, weights=ground_truth.balanced_weights),
                interval=compute_accuracy_interval(ground_truth, row_accuracies),
            )
            points.append(point)
        return points or None


class CrossValidator:
    def __init__(
        self,
        plan: Plan,
        data: LabeledRows,
        n_folds: int,
        top_column_count: int,
        needs_inner_votes: bool,
    ) -> None:
        """Split `data` into folds. Each will report its `top_column_count` best columns.

        With `needs_inner_votes`, each fold also predicts its own training rows by inner folds.
        """
        self._plan = plan
        self._data = data
        self._top_column_count = top_column_count
        self._panel_sizes = _list_panel_sizes(plan, data.n_columns)
        self._folds_by_repeat = [
            data.split_folds(n_folds, plan.seed + repeat)
            for repeat in range(plan.evaluation.repeats)
        ]
        self._folds = [fold for folds in self._folds_by_repeat for fold in folds]
        # With a panel, a method's built-in calibration would be overconfident: the panel was
        # selected on the rows that the method's inner folds hold out.
        self._is_self_calibrated = (
            plan.params.is_self_calibrating() and plan.params.max_features is None
        )
        self._inner_validator = None
        if needs_inner_votes or not self._is_self_calibrated:
            self._inner_validator = InnerValidator(
                plan, data, self._folds_by_repeat, is_calibration_only=not needs_inner_votes
            )

    @property
    def task_count(self) -> int:
        if self._inner_validator is None:
            return len(self._folds)
        return len(self._folds) + self._inner_validator.task_count

    def evaluate_folds(self, runner: TaskRunner) -> CrossValidationResult:
        results = runner.run_tasks("cross-validating", self._evaluate_fold, self._folds)
        if self._inner_validator is None:
            no_rows = np.empty(0, np.intp)
            inner_votes = [HeldOutVotes(no_rows, result.votes[no_rows]) for result in results]
        else:
            inner_votes = self._inner_validator.predict_inner_folds(runner)
        folds = list(map(self._calibrate_fold, self._folds, results, inner_votes))
        fold_numbers = [
            np.full(len(test), fold_number, np.int32)
            for folds in self._folds_by_repeat
            for fold_number, (_, test) in enumerate(folds, 1)
        ]
        return CrossValidationResult(
            votes=self._merge_folds([result.votes for result in results]),
            probabilities=self._merge_folds([fold.probabilities for fold in folds]),
            folds=folds,
            linear_scores=self._merge_folds([result.linear_scores for result in results]),
            votes_by_panel_size={
                size: self._merge_folds([result.votes_by_panel_size[size] for result in results])
                for size in self._panel_sizes
            },
            fold_numbers=self._merge_folds(fold_numbers),
            top_columns_by_fold=[result.top_columns for result in results],
            method_metrics=self._summarize_diagnostics(results),
        )

    def _evaluate_fold(self, fold: Fold, n_jobs: int | None) -> _FoldResult:
        plan = self._plan
        train_indices, test_indices = fold
        train = self._data.select_rows(train_indices)
        test = self._data.select_rows(test_indices)
        if train.has_one_class:
            votes = compute_held_out_votes(plan, self._data, fold, n_jobs)
            return _FoldResult(votes, votes, dict.fromkeys(self._panel_sizes, votes))
        fitted_plan = fit_plan(plan, train, n_jobs)
        full = fitted_plan.full
        final_classifier = fitted_plan.final.classifier
        test_values = test.to_matrix()
        return _FoldResult(
            votes=fitted_plan.predict_votes(test_values),
            linear_scores=compute_linear_scores(
                full.train, test, full.classifier.preprocessor_, plan.is_balanced
            ),
            votes_by_panel_size={
                size: fit_panel(plan, full, size, n_jobs).predict_votes(test_values)
                for size in self._panel_sizes
            },
            top_columns=self._list_top_columns(fitted_plan),
            diagnostics=final_classifier.compute_fold_diagnostics(
                fitted_plan.normalize_panel(test_values), test.labels, test.n_classes
            ),
            calibration=final_classifier.get_calibration() or IDENTITY_CALIBRATION,
        )

    def _list_top_columns(self, fitted_plan: FittedPlan) -> IndexArray:
        """Return the columns that count toward `stability`: the panel, or the top-ranked ones."""
        if fitted_plan.panel is not None:
            return fitted_plan.panel
        ranked_columns, informativeness = rank_columns(fitted_plan.full.classifier)
        is_informative = informativeness[: self._top_column_count] > 0
        return ranked_columns[: self._top_column_count][is_informative]

    def _calibrate_fold(
        self, fold: Fold, result: _FoldResult, inner: HeldOutVotes
    ) -> FoldPredictions:
        calibration = result.calibration
        if not self._is_self_calibrated:
            inner_labels = self._data.labels[inner.row_indices]
            classifier_type = METHODS[self._plan.method].classifier_type
            calibration = classifier_type.fit_calibration(
                inner.votes, inner_labels, self._plan.is_balanced
            )
        return FoldPredictions(
            *fold,
            probabilities=calibration.apply(result.votes),
            inner_rows=inner.row_indices,
            inner_probabilities=calibration.apply(inner.votes),
        )

    def _summarize_diagnostics(self, results: list[_FoldResult]) -> dict[str, object]:
        diagnostics = [result.diagnostics for result in results if result.diagnostics is not None]
        if not diagnostics:
            return {}
        return METHODS[self._plan.method].classifier_type.summarize_fold_diagnostics(diagnostics)

    def _merge_folds(self, arrays_by_fold: list[NDArray[Scalar]]) -> NDArray[Scalar]:
        return merge_folds(arrays_by_fold, [test for _, test in self._folds])


def merge_folds(
    arrays_by_fold: list[NDArray[Scalar]], test_sets: list[IndexArray]
) -> NDArray[Scalar]:
    """Merge arrays of test rows into one of shape (n_repeats, n_rows, ...), in row order."""
    test_rows = np.concatenate(test_sets)
    test_rows = test_rows.reshape(-1, test_rows.max() + 1)
    stacked = np.concatenate(arrays_by_fold).reshape(*test_rows.shape, *arrays_by_fold[0].shape[1:])
    return stacked[np.arange(len(test_rows))[:, None], test_rows.argsort(axis=1)]


def _list_panel_sizes(plan: Plan, n_columns: int) -> list[int]:
    if not plan.evaluation.panel_curve:
        return []
    return [*(size for size in _PANEL_SIZES if size < n_columns), n_columns]
