"""The estimators' base class: input validation, labels, preprocessing and class weights."""

from abc import ABCMeta, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import check_random_state
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from app.core.data.labels import check_class_limit
from app.core.data.sklearn_input import VALIDATION_OPTIONS, to_matrix
from app.core.data.types import Float32Array, Float64Array, Int32Array, Matrix
from app.core.errors import InputError, format_names
from app.core.estimators.calibration import Calibration
from app.core.estimators.categorical import encode_categories, find_categories
from app.core.estimators.params import CommonParams
from app.core.estimators.predictor import Predictor
from app.core.preprocessing.fitting import fit_preprocessor
from widefold.schemas.base import Notice

IDENTITY_CALIBRATION = Calibration(floor=1e-6)


@dataclass(frozen=True)
class TrainingSet:
    """Preprocessed training rows with their encoded labels."""

    prepared: Matrix
    labels: Int32Array  # 0 .. n_classes - 1
    class_weights: Float64Array
    groups: NDArray[Any] | None  # inner validation must not split these

    @property
    def n_classes(self) -> int:
        return len(self.class_weights)


@dataclass(frozen=True)
class FeatureAttributes:
    """A fitted method's statistics, with one entry per preprocessed column."""

    informativeness: Float64Array
    reliance: Float64Array  # importance in the predictor; sums to 1, or 0 if no column is used
    details: dict[str, NDArray[Any]]  # method-specific statistics
    summary: dict[str, Any]  # JSON values that describe the whole fit


class WideClassifier(ClassifierMixin, BaseEstimator, metaclass=ABCMeta):
    """The scikit-learn interface of every method.

    Subclasses take every field of `params_type`, `moderate_scales`, `nominal`, `n_jobs` and
    `random_state`.
    """

    params_type: ClassVar[type[CommonParams]]

    @abstractmethod
    def _fit_predictor(self, training: TrainingSet, params: Any, seed: int) -> Predictor:
        """Fit, and set `resolved_params_`: the parameters with every default filled in."""

    @abstractmethod
    def feature_facts(self) -> FeatureAttributes:
        """Return the fitted statistics of each preprocessed column."""

    def get_fit_warnings(self) -> list[Notice]:
        """Return the warnings of the last fit."""
        return []

    def get_calibration(self) -> Calibration | None:
        """Return the calibration that `predict_proba` applies to the predictor's votes, if any."""
        return None

    @classmethod
    def fit_calibration(
        cls, votes: Float32Array, labels: Int32Array, balanced: bool
    ) -> Calibration:
        """Fit a job's calibration on held-out `votes`."""
        return Calibration.fit(votes, labels, balanced)

    def absorb_calibration(
        self, votes: Float32Array, calibration: Calibration
    ) -> tuple[Float32Array, Calibration]:
        """Move a result of `fit_calibration` into `predictor_`, if the method can.

        Return `votes` as the predictor would now give them, and the calibration that remains.
        """
        return votes, calibration

    def compute_fold_diagnostics(self, values: Matrix, labels: Int32Array, n_classes: int) -> Any:
        """Return method-specific statistics of one fold's test rows, or None.

        `labels` are indices among `n_classes` classes, of which the fit may have lacked some.
        """
        return None

    @classmethod
    def summarize_fold_diagnostics(cls, diagnostics: list[Any]) -> dict[str, Any]:
        """Combine the folds' diagnostics into fields of `Metrics`."""
        return {}

    def _should_soften_tails(self, params: Any) -> bool:
        """Whether preprocessing compresses each column's extreme values."""
        return False

    def fit(self, X: ArrayLike | Matrix, y: ArrayLike, groups: ArrayLike | None = None) -> Self:
        """Fit the preprocessing and the classifier.

        Parameters
        ----------
        X : {array-like, sparse matrix, data frame} of shape (n_samples, n_features)
            Training samples. NaN is a missing value. The categorical and text columns of a pandas
            or Polars data frame are nominal features.
        y : array-like of shape (n_samples,)
            Class labels.
        groups : array-like of shape (n_samples,), default=None
            Group labels, such as subject ids. Inner cross-validation never splits a group.

        Returns
        -------
        self : object
            The fitted estimator.
        """
        params = self._validate_method_params()
        nominal = [] if self.nominal is None else list(self.nominal)
        self.categories_ = find_categories(X, nominal)
        nominal += [index for index in self.categories_ if index not in nominal]
        X = encode_categories(X, self.categories_)
        values, targets = validate_data(self, X, y, **VALIDATION_OPTIONS)
        self.classes_, indices, counts = np.unique(targets, return_inverse=True, return_counts=True)
        labels = indices.astype(np.int32)
        if targets.dtype.kind not in "biuU":
            # Repeated, or scikit-learn warns that many small classes look like a regression target.
            check_classification_targets(self.classes_.repeat(2))
        if len(counts) < 2:
            raise InputError("y has only one class. Pass samples of at least two classes.")
        check_class_limit(len(counts))
        self.class_weight_ = _compute_class_weights(self.class_weight, self.classes_, counts)
        if groups is not None and np.shape(groups) != labels.shape:
            raise InputError(
                f"`groups` has shape {np.shape(groups)}; expected one group for each of the "
                f"{len(labels):,} samples."
            )
        self.preprocessor_, prepared = fit_preprocessor(
            to_matrix(values),
            nominal,
            params.log_transform,
            self._should_soften_tails(params),
            self.n_jobs,
            None if params.is_published_method() else labels,
            self.moderate_scales,
        )
        del X, values  # a fold's copy of its rows is freed here
        training = TrainingSet(
            prepared=prepared,
            labels=labels,
            class_weights=self.class_weight_,
            groups=None if groups is None else np.asarray(groups),
        )
        seed = int(check_random_state(self.random_state).randint(2**31 - 1))
        return self.fit_prepared(training, params, seed)

    def fit_prepared(self, training: TrainingSet, params: CommonParams, seed: int) -> Self:
        """Fit on rows that are already preprocessed, as a member of another estimator."""
        self.predictor_ = self._fit_predictor(training, params, seed)
        return self

    def predict_proba(self, X: ArrayLike) -> Float32Array:
        """Predict class probabilities.

        Parameters
        ----------
        X : {array-like, sparse matrix, data frame} of shape (n_samples, n_features)
            Samples with the columns of the training data. A level that `fit` did not see is
            treated as a missing value, with a warning.

        Returns
        -------
        ndarray of shape (n_samples, n_classes)
            The probabilities, in the order of `classes_`.
        """
        values = self._validate_rows(X)
        return self.preprocessor_.predict_in_batches(self.predictor_.predict_votes, values)

    def predict(self, X: ArrayLike) -> NDArray[Any]:
        """Predict class labels.

        Parameters
        ----------
        X : {array-like, sparse matrix, data frame} of shape (n_samples, n_features)
            Samples with the columns of the training data.

        Returns
        -------
        ndarray of shape (n_samples,)
            The class with the largest probability.
        """
        class_indices = self.predict_proba(X).argmax(axis=1)
        return np.asarray(self.classes_[class_indices])

    @property
    def feature_importances_(self) -> Float64Array:
        """The reliance on each input column, of shape (n_features_in_,).

        The values sum to 1, or to 0 if the model uses no feature. A nominal column has the sum
        over its levels, and a constant column has 0.
        """
        check_is_fitted(self)
        reliance = self.feature_facts().reliance
        importances = np.bincount(self.preprocessor_.source, reliance, self.n_features_in_)
        return importances.astype(np.float64)

    def prepare(self, X: ArrayLike) -> Matrix:
        """Validate and preprocess rows, as the predictor expects them."""
        values = self._validate_rows(X)
        return self.preprocessor_.transform(values)

    def _validate_method_params(self) -> CommonParams:
        names = self.params_type.model_fields
        arguments = {name: _to_python_scalar(getattr(self, name)) for name in names}
        if isinstance(self.class_weight, Mapping):  # not in the schema: only Python callers pass it
            arguments["class_weight"] = None
        return self.params_type(**arguments)

    def _validate_rows(self, X: ArrayLike) -> Matrix:
        check_is_fitted(self)
        if self.categories_:
            validate_data(self, X, reset=False, skip_check_array=True)  # names and column count
            X = encode_categories(X, self.categories_)
        return to_matrix(validate_data(self, X, reset=False, **VALIDATION_OPTIONS))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = True
        return tags


def _compute_class_weights(
    class_weight: Any, classes: NDArray[Any], counts: NDArray[np.intp]
) -> Float64Array:
    """Scale to a mean row weight of 1. A class that a mapping omits has weight 1."""
    if not isinstance(class_weight, Mapping):
        return np.asarray(counts.mean() / counts) if class_weight else np.ones(len(counts))
    weights = np.array([class_weight.get(label, 1) for label in classes.tolist()], np.float64)
    unknown = set(class_weight) - set(classes.tolist())
    # A fold may lack a class, so unknown keys are an error only if a class has no weight.
    if unknown and not set(class_weight) >= set(classes.tolist()):
        raise InputError(
            f"`class_weight` has the key {format_names(list(unknown))}, which is not in y."
        )
    if not (np.isfinite(weights) & (weights > 0)).all():
        raise InputError("`class_weight` must give each class a positive number.")
    return np.asarray(weights / np.average(weights, weights=counts))


def _to_python_scalar(value: Any) -> Any:
    """Convert a NumPy scalar, as parameter grids often hold, for pydantic."""
    return value.item() if isinstance(value, np.generic) else value
