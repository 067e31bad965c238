"""The training pipeline: from labeled samples and a plan to an evaluated, calibrated model."""

from functools import partial

import numpy as np
from scipy import sparse

from app.core.artifact.fingerprints import Fingerprints
from app.core.artifact.model import Model
from app.core.artifact.warmup import warm_up_prediction
from app.core.data.hashing import hash_rows
from app.core.data.labels import apply_class_mapping, encode_labels
from app.core.data.types import Columns, Samples
from app.core.errors import InputError
from app.core.estimators.registry import METHODS
from app.core.evaluation.scores import GroundTruth
from app.core.numeric.parallel import limit_blas_threads
from app.core.training.check_fitting import fit_sample_checks
from app.core.training.confounding import CrossTable
from app.core.training.feature_statistics import (
    build_feature_table,
    compute_stability_top,
)
from app.core.training.fitting import fit_plan, select_compared_rows
from app.core.training.labeled_rows import LabeledRows
from app.core.training.model_card import build_model_card
from app.core.training.plan import EvaluationPlan, Plan, validate_plan
from app.core.training.plan_evaluation import PlanEvaluator
from app.core.training.task_runner import ProgressCallback, TaskRunner


def train_model(
    samples: Samples,
    plan: Plan,
    on_progress: ProgressCallback = lambda fraction, stage: None,
    n_jobs: int | None = None,
) -> Model:
    """Cross-validate `plan` on `samples`, then fit the final model on all of them.

    `on_progress` receives the completed fraction and the stage. It is called from any thread,
    but never concurrently.
    """
    n_columns = len(samples.columns.names)
    warnings = validate_plan(plan, samples.labels, samples.groups, n_columns, samples.batch)
    data, ground_truth = build_training_data(samples, plan)
    stability_top = compute_stability_top(n_columns, plan.params.max_features)
    evaluator = PlanEvaluator(plan, samples, data, ground_truth, stability_top)
    task_count = evaluator.task_count + 1  # 1 for the final fit
    runner = TaskRunner(samples.values, task_count, n_jobs, on_progress)
    with limit_blas_threads():
        evaluation = evaluator.evaluate_plan(runner)
        # The final fit runs last, so that it is not held in memory during the folds' fits.
        [fitted_plan] = runner.run_tasks("fitting", partial(fit_plan, plan), [data])
        if not len(fitted_plan.full.classifier.preprocessor_.source):
            method = fitted_plan.full.train.normalizer.method
            remedy = "" if method == "none" else f", or set `normalization` (now {method}) to none"
            raise InputError(
                f"All {n_columns:,} features are constant or missing in the training rows, so no "
                f"model can be fitted. Check how the file was read{remedy}."
            )
        # This may rescale the predictor's coefficients, which the feature table lists.
        votes, calibration = fitted_plan.final.classifier.absorb_calibration(
            evaluation.votes, evaluation.calibration
        )
        features = build_feature_table(
            fitted_plan,
            select_compared_rows(plan, data, fitted_plan.full),
            samples.columns,
            ground_truth.classes,
            evaluation.top_columns_by_fold,
            stability_top,
        )
        panel = fitted_plan.panel
        panel_values = (data if panel is None else data.select_columns(panel)).to_raw_matrix()
        fitted_rows = data.find_balanced_rows(plan.seed)
        checks, class_means = fit_sample_checks(
            fitted_plan.final,
            panel_values[fitted_rows] if len(fitted_rows) < data.n_rows else panel_values,
            votes[fitted_rows],
            calibration,
        )
    classifier = fitted_plan.final.classifier
    warnings += classifier.get_fit_warnings() + evaluation.metrics.warnings
    metrics = evaluation.metrics.model_copy(update={"warnings": warnings})
    return Model(
        card=build_model_card(samples, plan, fitted_plan, metrics),
        metrics=metrics,
        held_out=evaluation.held_out,
        features=features,
        columns=samples.columns if panel is None else samples.columns.select(panel),
        reliance=classifier.feature_importances_,
        row_hashes=hash_rows(panel_values),
        fingerprints=Fingerprints.fit(samples, data.row_indices, panel),
        normalizer=fitted_plan.final.train.normalizer,
        preprocessor=classifier.preprocessor_,
        predictor=classifier.predictor_,
        calibration=calibration,
        checks=checks,
        class_means=class_means,
    )


def warm_up_training() -> None:
    """Compile, or load from the cache, the kernels that default plans need."""
    warm_up_prediction()
    rng = np.random.default_rng(0)
    values = rng.random((24, 40), np.float32)
    values[:, :4] += np.arange(24)[:, None] % 3
    values[0, 0] = np.nan
    names = [str(number) for number in range(40)]
    for matrix in (values, sparse.csr_array(values)):
        samples = Samples(matrix, Columns(names), ids=names[:24], labels=names[:3] * 8)
        for method in (name for name, entry in METHODS.items() if entry.has_training_kernels):
            model = train_model(samples, Plan(method=method, evaluation=EvaluationPlan(folds=2)))
            model.classify_rows(matrix, force=False)


def build_training_data(samples: Samples, plan: Plan) -> tuple[LabeledRows, GroundTruth]:
    """Apply the plan's class merges and exclusions, and encode labels, groups and batches."""
    rows, labels = apply_class_mapping(
        samples.labels or [], plan.exclude_classes, plan.merge_classes
    )
    classes = sorted(set(labels))
    groups = None if samples.groups is None else [samples.groups[row] for row in rows]
    batches = None
    if samples.batch:
        row_batches = [samples.batch.values[row] for row in rows]
        table = CrossTable.from_samples(samples.batch.name, row_batches, labels, groups)
        if len(table.sample_counts) > 1 and not table.confounded_classes:
            batches = encode_labels(row_batches, list(table.sample_counts)).astype(np.intp)
    ground_truth = GroundTruth(
        ids=[samples.ids[row] for row in rows],
        classes=classes,
        labels=encode_labels(labels, classes),
        groups=groups,
        is_cross_validated=True,
        batches=batches,
    )
    data = LabeledRows(
        values=samples.values,
        nominal_columns=sorted(samples.columns.levels),
        row_indices=np.array(rows),
        labels=ground_truth.labels,
        groups=None if samples.groups is None else ground_truth.unit_indices.astype(np.intp),
        n_classes=len(classes),
        batches=batches,
    )
    return data, ground_truth
