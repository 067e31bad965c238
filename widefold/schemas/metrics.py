"""Evaluation metrics. Every rate is a fraction between 0 and 1."""

from datetime import datetime
from typing import Literal

from pydantic import Field

from widefold.schemas.base import Notice, Page, Record
from widefold.schemas.operating_point import OperatingPointTarget
from widefold.schemas.predictions import DEFAULT_PREDICT_OPTIONS, PredictOptions, SampleStatus
from widefold.schemas.scores import Interval, Intervals, Scores
from widefold.schemas.study_design import BatchAnalysis, CovariateAnalysis


class ClassScores(Record):
    """One-vs-rest scores of one class. A rate with a zero denominator is null."""

    support: int = Field(description="Number of samples of this class.")
    tp_rate: float | None
    fp_rate: float | None
    precision: float | None
    recall: float | None = Field(description="The same as `tp_rate`.")
    f_measure: float | None
    roc_area: float | None
    recall_interval: Interval | None
    specificity: float | None = Field(None, description="1 - `fp_rate`.")
    negative_predictive_value: float | None = None
    average_precision: float | None = Field(None, description="Area under `precision_recall`.")


class OperatingPointIntervals(Record):
    sensitivity: Interval | None
    specificity: Interval | None
    positive_predictive_value: Interval | None
    negative_predictive_value: Interval | None


class OperatingPointScores(Record):
    """The rates that were reached. In cross-validation each fold chose its own threshold."""

    target: OperatingPointTarget
    positive_class: str
    threshold: float = Field(description="The threshold of the served model.")
    prevalence: float = Field(description="The predictive values hold only at this prevalence.")
    sensitivity: float | None
    specificity: float | None
    positive_predictive_value: float | None
    negative_predictive_value: float | None
    intervals: OperatingPointIntervals


class RocCurve(Record):
    """The one-vs-rest ROC curve of one class, from (0, 0) to (1, 1)."""

    fp_rate: list[float]
    tp_rate: list[float]


class PrecisionRecallCurve(Record):
    """The one-vs-rest precision of one class, by ascending recall."""

    recall: list[float]
    precision: list[float]


class CalibrationPoint(Record):
    """A bin of predictions by confidence. If calibrated, `accuracy` is near `confidence`."""

    confidence: float = Field(description="Mean probability of the predicted label.")
    accuracy: float
    count: int


class Baselines(Record):
    """Baseline classifiers, trained and scored on the same folds."""

    majority: Scores = Field(description="Always predicts the most frequent training class.")
    linear: Scores | None = Field(None, description="Ridge classifier on standardised features.")
    batch: Scores | None = Field(
        None, description="The highest scores that knowledge of the batch alone can reach."
    )


class PermutationTest(Record):
    """Cross-validation repeated on permuted labels."""

    permutations: int
    statistic: Literal["balanced_accuracy"] = "balanced_accuracy"
    observed: float = Field(description="The statistic for the true labels, in the first repeat.")
    null_scores: list[float] = Field(description="The statistic for each permutation.")
    p_value: float = Field(
        description="(1 + number of `null_scores` >= `observed`) / (1 + `permutations`)."
    )


class PanelPoint(Record):
    """Scores with a panel of `n_features` features, which is selected inside each fold."""

    n_features: int
    accuracy: float
    balanced_accuracy: float
    interval: Interval = Field(description="Confidence interval of the accuracy.")


class ForestStrength(Record):
    """Breiman's strength and correlation, from the trees' votes on held-out samples."""

    strength: float
    correlation: float | None
    c_s2: float | None = Field(description="Correlation / strength squared; lower is better.")


class Metrics(Scores):
    """Scores on samples that were not used for fitting, averaged over the repeats."""

    log_loss: float = Field(description="Mean of -ln(predicted probability of the true class).")
    brier_score: float | None = Field(None, description="Mean squared error of the probabilities.")
    calibration_slope: float | None = Field(
        None, description="1 is ideal, and a lower value is overconfident; null if not estimable."
    )
    source: Literal["cross_validation", "cohort"]
    n_samples: int = Field(description="Number of evaluated samples.")
    n_groups: int | None = Field(
        None, description="Number of groups; null if samples are not grouped."
    )
    folds: int | None = None
    repeats: int = 1
    classes: list[str]
    intervals: Intervals
    confusion_matrix: list[list[int]] = Field(
        description="Rows are true classes and columns predicted ones, in the order of "
        "`classes`, summed over the repeats."
    )
    per_class: dict[str, ClassScores]
    roc: dict[str, RocCurve]
    precision_recall: dict[str, PrecisionRecallCurve] = Field({})
    calibration: list[CalibrationPoint]
    baselines: Baselines
    operating_point: OperatingPointScores | None = None
    batch: BatchAnalysis | None = Field(
        None, description="If set, the scores are weighted by batch, unless `confounded`."
    )
    confounded: bool = Field(False, description="Whether the training batch determines the class.")
    covariates: CovariateAnalysis | None = None
    permutation_test: PermutationTest | None = None
    panel_curve: list[PanelPoint] | None = None
    forest: ForestStrength | None = Field(None, description="For the method `srf`.")
    warnings: list[Notice] = Field([])


class SamplePrediction(Record):
    """The prediction for one sample by models that were trained without it."""

    id: str
    group: str | None = None
    label: str = Field(description="The true class.")
    predicted: str = Field(description="The most probable class, or the operating point's class.")
    probabilities: list[float] = Field(
        description="In the order of the metrics' `classes`, averaged over the repeats."
    )
    misclassified: float = Field(description="Fraction of repeats in which it was misclassified.")
    folds: list[int] = Field([], description="The 1-based number of its test fold in each repeat.")


class CohortPrediction(SamplePrediction):
    """The prediction for one sample of an external cohort."""

    predicted: str | None = Field(  # type: ignore[assignment]
        description="The predicted class; null for a rejected sample."
    )
    probabilities: list[float] | None = Field(  # type: ignore[assignment]
        description="In the order of the metrics' `classes`; null for a rejected sample."
    )
    misclassified: float = Field(
        description="0 or 1; for a rejected sample, the error rate of a random guess."
    )
    status: SampleStatus | None = Field(None, description="Null if release 0.1.0 stored it.")
    reason: Notice | None = Field(None, description="The cause of a status other than `ok`.")


class CohortMetrics(Metrics):
    """Scores on an external cohort. A sample without a prediction counts as a random guess.

    `confusion_matrix`, `roc` and `calibration` cover only the samples that have a prediction.
    """

    status_counts: dict[SampleStatus, int] | None = Field(
        None, description="Number of samples with each status; null if release 0.1.0 stored it."
    )
    options: PredictOptions = DEFAULT_PREDICT_OPTIONS


class CohortEvaluation(CohortMetrics):
    id: str
    created_at: datetime
    model_id: str
    dataset_id: str


class PredictionPage(Page[SamplePrediction]):
    classes: list[str] = Field(description="Class order of each item's `probabilities`.")


class CohortPredictionPage(Page[CohortPrediction]):
    classes: list[str] = Field(description="Class order of each item's `probabilities`.")
