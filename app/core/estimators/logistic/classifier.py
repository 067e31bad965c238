"""The method `logistic` as a scikit-learn estimator."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

from app.core.data.types import Float32Array, Int32Array
from app.core.estimators.base import (
    IDENTITY_CALIBRATION,
    FeatureAttributes,
    TrainingSet,
    WideClassifier,
)
from app.core.estimators.blend.kernel_ridge import LinearRidge
from app.core.estimators.calibration import Calibration
from app.core.estimators.logistic.params import LogisticParams
from app.core.estimators.logistic.predictor import LogisticModel
from app.core.estimators.logistic.solver import ElasticNetSolver, to_design
from app.core.estimators.logistic.tuning import fit_logit_scale, select_penalty
from app.core.numeric.parallel import limit_blas_threads

_MIN_GRADIENT = 1e-7  # a smaller one is rounding error
_MIN_VOTE = 1e-30  # keeps the logarithm finite


class SparseLogisticClassifier(WideClassifier):
    """Logistic regression with an elastic-net penalty [1]_, multinomial for over two classes.

    Inner cross-validation selects the strength of the penalty, and one factor for all logits
    that calibrates the probabilities. This is the method ``logistic``; see ``docs/logistic.md``.

    ``X`` may be an array, a sparse matrix or a data frame, and may contain NaN. Categorical
    and text columns of a data frame are treated as nominal.

    Parameters
    ----------
    l1_ratio : float, default=0.5
        The L1 fraction of the penalty, from 0.01 to 1. 1 is the lasso, which selects the fewest
        features.
    class_weight : "balanced" or dict, default=None
        "balanced" gives all classes equal total weight. A dict maps labels to positive weights,
        with 1 for an omitted label. None weights all samples equally.
    log_transform : bool, default=False
        Whether to replace each value x by ``sign(x) * log2(1 + abs(x))`` before scaling.
    moderate_scales : bool, default=False
        Whether to add the median standard deviation to each feature's own before scaling, so
        that features that barely vary count less. Set it only if all features have one unit.
    nominal : sequence of int, default=None
        The indices of columns that hold numeric category codes.
    n_jobs : int, default=None
        The number of threads. None means 1, and -1 means all processors. The fitted model does
        not depend on it.
    random_state : int or RandomState instance, default=None
        Seeds the inner folds. Pass an int for reproducible results.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The class labels.
    categories_ : dict of int to list of str
        The levels of each categorical or text column of a data frame, by column index.
    class_weight_ : ndarray of shape (n_classes,)
        The weight of each class, scaled so that the mean sample weight is 1.
    n_features_in_ : int
        The number of features seen during `fit`.
    feature_names_in_ : ndarray of shape (n_features_in_,)
        The feature names seen during `fit`. Defined only if ``X`` has string column names.
    feature_importances_ : ndarray of shape (n_features_in_,)
        The reliance of `feature_facts`, summed per input column.
    penalty_ : float
        The selected strength of the penalty, relative to the mean log loss.
    resolved_params_ : LogisticParams
        The validated parameters.

    References
    ----------
    .. [1] H. Zou and T. Hastie, "Regularization and variable selection via the elastic net",
       Journal of the Royal Statistical Society B 67, 301-320, 2005.

    Examples
    --------
    >>> from sklearn.datasets import load_wine
    >>> from sklearn.model_selection import train_test_split
    >>> from app.core import SparseLogisticClassifier
    >>> X, y = load_wine(return_X_y=True)
    >>> X_train, X_test, y_train, y_test = train_test_split(X, y, random_state=0)
    >>> classifier = SparseLogisticClassifier(random_state=0).fit(X_train, y_train)
    >>> classifier.predict(X_test[:3])
    array([0, 2, 1])
    >>> classifier.score(X_test, y_test) > 0.9
    True
    """

    params_type = LogisticParams
    predictor_: LogisticModel
    resolved_params_: LogisticParams

    def __init__(
        self,
        *,
        l1_ratio: float = 0.5,
        class_weight: str | Mapping[Any, float] | None = None,
        log_transform: bool = False,
        moderate_scales: bool = False,
        nominal: Sequence[int] | None = None,
        n_jobs: int | None = None,
        random_state: int | np.random.RandomState | None = None,
    ) -> None:
        self.l1_ratio = l1_ratio
        self.class_weight = class_weight
        self.log_transform = log_transform
        self.moderate_scales = moderate_scales
        self.nominal = nominal
        self.n_jobs = n_jobs
        self.random_state = random_state

    def feature_facts(self) -> FeatureAttributes:
        """Return the fitted statistics of each preprocessed column.

        Returns
        -------
        FeatureAttributes
            ``informativeness`` is 1 plus the norm of the standardized coefficients for a selected
            column. For any other it is the gradient as a fraction of the one that would select
            it. ``reliance`` is proportional to that norm. ``summary`` has "penalty".
        """
        check_is_fitted(self)
        return self._feature_attributes

    @classmethod
    def fit_calibration(
        cls, votes: Float32Array, labels: Int32Array, balanced: bool
    ) -> Calibration:
        """Fit a power without a floor, which is equivalent to a factor for all logits."""
        class_counts = np.bincount(labels, minlength=votes.shape[1]).clip(1)
        class_weights = 1 / class_counts if balanced else np.ones(len(class_counts))
        logits = np.log(votes.astype(np.float64) + _MIN_VOTE)
        return Calibration(_MIN_VOTE, fit_logit_scale(logits, labels, class_weights))

    def absorb_calibration(
        self, votes: Float32Array, calibration: Calibration
    ) -> tuple[Float32Array, Calibration]:
        """Scale the coefficients, so that they alone determine the probabilities."""
        self.predictor_ = self.predictor_.scale_logits(calibration.power)
        return calibration.apply(votes), IDENTITY_CALIBRATION

    def _fit_predictor(
        self, training: TrainingSet, params: LogisticParams, seed: int
    ) -> LogisticModel:
        design = to_design(training.prepared)
        row_weights = training.class_weights[training.labels]
        solver = ElasticNetSolver(design, training.labels, row_weights, params.l1_ratio)
        with limit_blas_threads():
            max_gradient = float(np.abs(solver.compute_gradients()).max(initial=_MIN_GRADIENT))
            penalties, logit_scale = select_penalty(
                design, training, max_gradient / params.l1_ratio, params.l1_ratio, seed, self.n_jobs
            )
            for penalty in penalties.tolist():
                solver.solve(penalty)
            self.penalty_ = float(penalties[-1])
            self._feature_attributes = _build_feature_attributes(solver, self.penalty_, params)
        self.resolved_params_ = params
        columns, coefficients = solver.get_coefficients()
        linear = LinearRidge(coefficients, solver.intercepts.astype(np.float32))
        return LogisticModel(columns.astype(np.int32), linear).scale_logits(logit_scale)


def _build_feature_attributes(
    solver: ElasticNetSolver, penalty: float, params: LogisticParams
) -> FeatureAttributes:
    gradients = np.abs(solver.compute_gradients()).max(axis=0).astype(np.float64)
    informativeness = np.minimum(gradients / (penalty * params.l1_ratio), 1)
    columns, coefficients = solver.get_coefficients()
    norms = np.zeros(len(gradients))
    norms[columns] = np.linalg.norm(coefficients, axis=0)
    informativeness[columns] = 1 + norms[columns]
    return FeatureAttributes(
        informativeness=informativeness,
        reliance=norms / (norms.sum() or 1),
        details={},
        summary={"measure": "coefficient", "penalty": penalty},
    )
