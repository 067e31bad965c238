"""Everything that a job derives from held-out rows: metrics, calibration and threshold."""

from dataclasses import dataclass

import numpy as np

from app.core.artifact.labeled_predictions import LabeledPredictions
from app.core.data.types import Float32Array, IndexArray, Samples
from app.core.estimators.calibration import Calibration
from app.core.estimators.registry import METHODS
from app.core.evaluation.chance import add_chance_warning
from app.core.evaluation.metrics import build_labeled_predictions, compute_metrics
from app.core.evaluation.scores import GroundTruth
from app.core.training.batch_analysis import BatchValidator, check_fitted_sample_count
from app.core.training.covariates import score_covariates
from app.core.training.cross_validation import CrossValidationResult, CrossValidator
from app.core.training.labeled_rows import LabeledRows
from app.core.training.operating_point import (
    check_target_support,
    fit_decision_rule,
    predict_test_rows,
)
from app.core.training.permutation import run_permutation_test
from app.core.training.plan import Plan, count_folds, count_units
from app.core.training.task_runner import TaskRunner
from widefold.schemas.metrics import Metrics
from widefold.schemas.operating_point import OperatingPoint


@dataclass(frozen=True)
class PlanEvaluation:
    metrics: Metrics
    held_out: LabeledPredictions
    votes: Float32Array  # of the first repeat
    calibration: Calibration  # for the final model
    top_columns_by_fold: list[IndexArray]


class PlanEvaluator:
    def __init__(
        self,
        plan: Plan,
        samples: Samples,
        data: LabeledRows,
        ground_truth: GroundTruth,
        top_column_count: int,
    ) -> None:
        """`data` and `ground_truth` describe the same rows of `samples`."""
        self._plan = plan
        self._data = data
        self._ground_truth = ground_truth
        self._covariates = samples.covariates
        labels = [ground_truth.classes[label] for label in ground_truth.labels]
        self._n_folds = count_folds(plan.evaluation, count_units(labels, ground_truth.groups))
        needs_inner_votes = bool(plan.operating_point or samples.covariates)
        self._cross_validator = CrossValidator(
            plan, data, self._n_folds, top_column_count, needs_inner_votes
        )
        self._batch_validator = BatchValidator.create(plan, data, samples.batch)

    @property
    def task_count(self) -> int:
        batch_count = self._batch_validator.task_count if self._batch_validator else 0
        return self._cross_validator.task_count + batch_count + self._plan.evaluation.permutations

    def evaluate_plan(self, runner: TaskRunner) -> PlanEvaluation:
        plan, ground_truth = self._plan, self._ground_truth
        cv_result = self._cross_validator.evaluate_folds(runner)
        votes = cv_result.votes[0]
        classifier_type = METHODS[plan.method].classifier_type
        calibration = classifier_type.fit_calibration(votes, ground_truth.labels, plan.is_balanced)
        predictions = predict_test_rows(plan.operating_point, ground_truth, cv_result)
        metrics = compute_metrics(
            ground_truth,
            cv_result.probabilities,
            cv_result.compute_baselines(ground_truth),
            predictions=predictions,
            operating_point=self._fit_operating_point(cv_result, calibration),
            warnings=check_target_support(plan.operating_point, ground_truth),
            extra_fields=self._run_analyses(cv_result, runner),
        )
        metrics = metrics.model_copy(
            update={"warnings": [*check_fitted_sample_count(metrics), *metrics.warnings]}
        )
        held_out = build_labeled_predictions(
            ground_truth,
            cv_result.probabilities,
            predictions,
            cv_result.fold_numbers,
            has_threshold=plan.operating_point is not None,
        )
        return PlanEvaluation(
            add_chance_warning(metrics), held_out, votes, calibration, cv_result.top_columns_by_fold
        )

    def _fit_operating_point(
        self, cv_result: CrossValidationResult, calibration: Calibration
    ) -> OperatingPoint | None:
        """Choose the served threshold, on the scale of the served `calibration`."""
        target = self._plan.operating_point
        if target is None:
            return None
        probabilities = np.stack([calibration.apply(votes) for votes in cv_result.votes])
        rule = fit_decision_rule(target, self._ground_truth, probabilities)
        return OperatingPoint(**dict(target), threshold=rule.threshold)

    def _run_analyses(
        self, cv_result: CrossValidationResult, runner: TaskRunner
    ) -> dict[str, object]:
        """Return the fields of `Metrics` that only a job has."""
        plan, data, ground_truth = self._plan, self._data, self._ground_truth
        validator = self._batch_validator
        return {
            **cv_result.method_metrics,
            "folds": self._n_folds,
            "panel_curve": cv_result.compute_panel_curve(ground_truth),
            "confounded": validator is not None and data.batches is None,
            "batch": validator
            and validator.evaluate_batches(ground_truth, cv_result.probabilities, runner),
            "covariates": score_covariates(
                self._covariates, data.row_indices, ground_truth, cv_result, plan
            ),
            "permutation_test": run_permutation_test(
                plan, data, ground_truth, self._n_folds, cv_result.votes[0], runner
            ),
        }
