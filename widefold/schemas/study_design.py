"""The results that depend on a dataset's batch and covariates."""

from pydantic import Field

from widefold.schemas.base import Record
from widefold.schemas.scores import Estimate, Intervals, Scores


class BatchScores(Record):
    """The scores of one batch's samples, each with the same weight."""

    name: str = Field(description="Empty for the samples that have no value.")
    class_counts: dict[str, int]
    cross_validation: Scores = Field(description="From the job's folds, which mix the batches.")
    left_out: Scores = Field(description="From a model that was trained on other batches only.")


class LeaveOneBatchOut(Scores):
    """Scores for batches that the model has not seen, weighted like the main scores."""

    intervals: Intervals


class BatchAnalysis(Record):
    name: str = Field(description="The batch annotation.")
    n_fitted_samples: int = Field(
        description="Number of samples in the final fit, after balancing the batches' classes."
    )
    unweighted: Scores = Field(description="The same predictions, with equal sample weights.")
    leave_one_batch_out: LeaveOneBatchOut
    per_batch: list[BatchScores]


class Gain(Record):
    accuracy: Estimate
    balanced_accuracy: Estimate
    auc: Estimate | None


class CovariateAnalysis(Record):
    """Three classifiers on the same folds. The served model uses only the measurements."""

    names: list[str]
    covariates: Scores = Field(description="A logistic regression on the covariates alone.")
    measurements: Scores = Field(description="The model, which does not use the covariates.")
    both: Scores = Field(description="A logistic regression on the covariates and the model.")
    gain: Gain = Field(description="`both` minus `covariates`: what the measurements add.")
