"""A trained model with its metrics and feature table, and the predict pipeline."""

from dataclasses import dataclass, fields, is_dataclass, replace
from functools import cached_property
from numbers import Integral
from typing import Annotated, Any
from warnings import warn

import numpy as np
from numpy.typing import NDArray

from app.core.artifact.classification import RowClassifier
from app.core.artifact.explanation import (
    FeatureContribution,
    compute_contributions,
    list_contributions,
)
from app.core.artifact.feature_table import FeatureTable
from app.core.artifact.fingerprints import Fingerprints
from app.core.artifact.labeled_predictions import LabeledPredictions
from app.core.artifact.status_summary import describe_samples
from app.core.checks.reasons import describe_corrections
from app.core.checks.sample_checks import SampleChecks
from app.core.checks.site import Site
from app.core.data.alignment import align_samples
from app.core.data.cells import check_no_infinities, make_row_ids, table_to_samples
from app.core.data.hashing import hash_rows
from app.core.data.stored_keys import StoredAs
from app.core.data.types import Columns, Float32Array, Float64Array, Matrix, Samples, to_dense
from app.core.errors import InputError
from app.core.estimators.calibration import Calibration
from app.core.estimators.predictor import Predictor
from app.core.numeric.comparisons import are_rows_regular
from app.core.preprocessing.normalization.normalizer import Normalizer
from app.core.preprocessing.preprocessor import Preprocessor
from widefold.schemas.base import Notice
from widefold.schemas.metrics import Metrics
from widefold.schemas.models import ModelCard
from widefold.schemas.predictions import (
    DEFAULT_PREDICT_OPTIONS,
    EXPLAIN_VALUES,
    FLAGGED_STATUSES,
    MAX_EXPLAIN,
    AbsentFeatures,
    PredictOptions,
    SampleStatus,
)

_STRING_OVERHEAD_BYTES = 70  # of a str object and its list entry


@dataclass(frozen=True)
class PredictionResult:
    classes: list[str]
    labels: list[str | None]  # None for a rejected sample, unless `force` is set
    probabilities: Float32Array  # samples x classes; NaN where the label is None
    statuses: list[SampleStatus]
    reasons: list[Notice | None]  # None where the status is "ok"
    warnings: list[Notice]
    aligned_values: Matrix  # the input, in the model's column order
    # Only with `explain`. An entry is None where the label is None.
    explanations: list[list[FeatureContribution] | None] | None = None
    explanation_length: int = 0  # `explain`, or the number of columns if that is smaller


@dataclass(frozen=True, eq=False, repr=False)
class Model:
    card: Annotated[ModelCard, StoredAs("card")]
    metrics: Annotated[Metrics, StoredAs("metrics")]
    held_out: Annotated[LabeledPredictions, StoredAs("held_out")]
    features: Annotated[FeatureTable, StoredAs("features")]
    columns: Annotated[Columns, StoredAs("columns")]  # required for prediction
    reliance: Annotated[Float64Array, StoredAs("reliance")]  # per column
    row_hashes: Annotated[NDArray[np.uint64], StoredAs("row_hashes")]  # of the training rows
    normalizer: Annotated[Normalizer, StoredAs("normalizer")]
    preprocessor: Annotated[Preprocessor, StoredAs("preprocessor")]
    predictor: Annotated[Predictor, StoredAs("voter")]
    calibration: Annotated[Calibration, StoredAs("calibration")]
    checks: Annotated[SampleChecks, StoredAs("checks")]
    # classes x prepared columns; adaptation moves a site's samples to these means
    class_means: Annotated[Float32Array, StoredAs("class_means")]
    site: Annotated[Site | None, StoredAs("site")] = None  # of an adapted model
    fingerprints: Annotated[Fingerprints | None, StoredAs("fingerprints")] = None

    @property
    def classes(self) -> list[str]:
        return self.card.classes

    @cached_property
    def nbytes(self) -> int:
        """Approximate memory use, for the model cache."""
        return _estimate_bytes(self)

    @cached_property
    def row_classifier(self) -> RowClassifier:
        return RowClassifier(
            self.normalizer,
            self.preprocessor,
            self.predictor,
            self.calibration,
            self.checks,
            self.site,
            self.reliance,
            sorted(self.columns.levels),
        )

    def predict_samples(
        self, samples: Samples, options: PredictOptions = DEFAULT_PREDICT_OPTIONS
    ) -> PredictionResult:
        """Run the predict pipeline, which every interface calls.

        It matches names, then normalizes, checks and classifies each sample.
        """
        values, warnings = align_samples(samples, self.columns, self.reliance, options)
        if not are_rows_regular(values):
            check_no_infinities(values, self.columns)
        result = self.classify_rows(values, options.force)
        return replace(result, warnings=warnings + result.warnings) if warnings else result

    def classify_rows(self, values: Matrix, force: bool) -> PredictionResult:
        """Check and classify finite rows that are aligned to `columns`."""
        if values.shape[1] != len(self.columns.names):
            raise InputError(
                f"The rows have {values.shape[1]:,} values; the model expects "
                f"{len(self.columns.names):,}. Pass all values in order, or name the columns."
            )
        checked = self.row_classifier.classify_rows(values)
        classes, probabilities = self.classes, checked.probabilities
        labels: list[str | None] = [classes[i] for i in probabilities.argmax(axis=1).tolist()]
        statuses: list[SampleStatus] = ["ok"] * len(labels)
        reasons: list[Notice | None] = [None] * len(labels)
        for row, finding in checked.findings.items():
            statuses[row], reasons[row] = finding
            if finding.status == "rejected" and not force:
                labels[row], probabilities[row] = None, np.nan
        warnings = []
        if checked.corrections:
            formulas = [correction.formula for correction in checked.corrections.values()]
            warnings.append(describe_corrections(formulas))
        return PredictionResult(classes, labels, probabilities, statuses, reasons, warnings, values)

    def add_explanations(self, result: PredictionResult, count: int) -> PredictionResult:
        """Return `result` with the `count` largest contributions to each of its labels."""
        explanations: list[list[FeatureContribution] | None] = [None] * len(result.labels)
        for index, label in enumerate(result.labels):
            if label is not None:
                [row] = to_dense(result.aligned_values[index : index + 1])
                contributions = self.explain_row(row, self.classes.index(label))
                explanations[index] = list_contributions(contributions, row, self.columns, count)
        length = min(count, len(self.columns.names))
        return replace(result, explanations=explanations, explanation_length=length)

    def explain_row(self, row: Float32Array, label: int) -> Float32Array:
        """Return the contribution of each column of an aligned row to the class index `label`."""
        # The median sample would belong to the largest class, and leave it nothing to explain.
        reference = self.class_means.mean(axis=0)
        return compute_contributions(self.row_classifier, reference, row, label)

    def find_reference_rows(self, aligned_values: Matrix) -> NDArray[np.bool_]:
        """Return whether each row was used to adapt this model or one of its ancestors."""
        if self.site is None:
            return np.zeros(aligned_values.shape[0], np.bool_)
        return np.isin(hash_rows(aligned_values), self.site.reference_hashes)

    def predict_proba(
        self,
        table: Any,
        impute_missing: bool = False,
        *,
        absent_features: AbsentFeatures | None = None,
        force: bool = False,
    ) -> Float32Array:
        """Predict class probabilities, and warn about shifted and rejected samples.

        Parameters
        ----------
        table : data frame, array-like or sparse matrix of shape (n_samples, n_features)
            A data frame is matched by column name. An array is in the order of `columns.names`.
        impute_missing : bool, default=False
            Impute the columns that a data frame lacks, with a warning, instead of raising.
        absent_features : {"zero"} or None, default=None
            Set the numeric columns that a data frame lacks to zero, instead of raising.
        force : bool, default=False
            Classify rejected samples too.

        Returns
        -------
        ndarray of shape (n_samples, n_classes)
            Calibrated probabilities, in the order of `classes`. A rejected sample has NaNs.
        """
        result = self.predict_table(
            table, impute_missing, absent_features=absent_features, force=force
        )
        _emit_warnings(result)
        return result.probabilities

    def predict(
        self,
        table: Any,
        impute_missing: bool = False,
        *,
        absent_features: AbsentFeatures | None = None,
        force: bool = False,
    ) -> NDArray[np.str_ | np.object_]:
        """Predict class labels. The parameters and the warnings are those of `predict_proba`.

        Returns
        -------
        ndarray of shape (n_samples,)
            The class with the largest probability. A rejected sample has None, and the dtype
            is then object.
        """
        result = self.predict_table(
            table, impute_missing, absent_features=absent_features, force=force
        )
        _emit_warnings(result)
        return np.array(result.labels, np.object_ if None in result.labels else np.str_)

    def predict_table(
        self,
        table: Any,
        impute_missing: bool = False,
        *,
        absent_features: AbsentFeatures | None = None,
        force: bool = False,
        explain: int | None = None,
    ) -> PredictionResult:
        """Predict with each sample's status. The other parameters are those of `predict_proba`.

        Parameters
        ----------
        explain : int or None, default=None
            List this many features per sample: those that moved its prediction most.

        Returns
        -------
        PredictionResult
            It has `labels`, `probabilities`, `statuses`, `reasons`, `warnings` and
            `explanations`. No Python warning is emitted.
        """
        if explain is not None and not (
            isinstance(explain, Integral) and 1 <= explain <= MAX_EXPLAIN
        ):
            raise InputError(f"`explain` is {explain!r}; expected {EXPLAIN_VALUES}.")
        options = PredictOptions(
            impute_missing=impute_missing, absent_features=absent_features, force=force
        )
        result = self.predict_samples(table_to_samples(table, self.columns), options)
        return self.add_explanations(result, explain) if explain else result

    def __repr__(self) -> str:
        card = self.card
        return f"<Model {card.method}: {card.n_features:,} features, {len(card.classes)} classes>"


def _emit_warnings(result: PredictionResult) -> None:
    for notice in result.warnings:
        warn(notice.message, stacklevel=3)
    for status in FLAGGED_STATUSES:
        if status in result.statuses:
            row_numbers = make_row_ids(len(result.statuses))
            summary = describe_samples(status, row_numbers, result.statuses, result.reasons)
            warn(f"{summary} `predict_table` returns each sample's status.", stacklevel=3)


def _estimate_bytes(value: Any) -> int:
    if isinstance(value, np.ndarray):
        return value.nbytes
    if is_dataclass(value):
        return sum(_estimate_bytes(getattr(value, field.name)) for field in fields(value))
    if isinstance(value, dict | tuple):
        return sum(map(_estimate_bytes, value.values() if isinstance(value, dict) else value))
    if isinstance(value, list) and value and isinstance(value[0], str):
        return _STRING_OVERHEAD_BYTES * len(value) + sum(map(len, value))
    return 0
