"""The method `auto` as a scikit-learn estimator."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils.validation import check_is_fitted

from app.core.data.types import Float32Array, Float64Array, IndexArray, Int32Array, Matrix
from app.core.estimators.base import FeatureAttributes, TrainingSet, WideClassifier
from app.core.estimators.blend.members import PRIOR_WEIGHTS, BlendMembers
from app.core.estimators.blend.params import BlendParams
from app.core.estimators.blend.predictor import Blend, convert_scores_to_votes
from app.core.estimators.blend.stacking import fit_member_weights
from app.core.estimators.calibration import Calibration
from app.core.numeric.parallel import limit_blas_threads
from app.core.numeric.splits import Fold, sample_stratified_rows, split_folds

# With this many rows or more, three inner folds are as accurate as five.
_MIN_ROWS_FOR_THREE_FOLDS = 300
# Only as many folds are run as are needed to hold out this many rows.
_TARGET_TEST_ROWS = 600
_MAX_TEST_ROWS_PER_FOLD = 5000
_MAX_SCORES_PER_FOLD = 500_000  # n_test_rows * n_classes


class BlendedClassifier(WideClassifier):
    """A stacked ensemble of forests, support vector machines and ridge regression models.

    Seven members are fitted, and their scores are combined with non-negative weights from inner
    cross-validation [1]_. Probabilities are calibrated on the same inner folds. This is the
    method ``auto``; see ``docs/auto.md``.

    ``X`` may be an array, a sparse matrix or a data frame, and may contain NaN. Categorical
    and text columns of a data frame are treated as nominal. ``y`` may have up to 1,000
    classes.

    Parameters
    ----------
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
        Seeds the members and the inner folds. Pass an int for reproducible results.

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
    calibration_ : Calibration
        The map from the blend's votes to probabilities.
    resolved_params_ : BlendParams
        The validated parameters.

    See Also
    --------
    RedundancyPartitionClassifier : The member "ensemble".
    StratifiedRandomForestClassifier : The members "forest" and "screened_forest".

    Notes
    -----
    This estimator has no ``max_features`` parameter. That name is a field of the training job,
    where it sets the panel size for any method.

    References
    ----------
    .. [1] L. Breiman, "Stacked regressions", Machine Learning 24, 49-64, 1996.

    Examples
    --------
    >>> from sklearn.datasets import load_wine
    >>> from sklearn.model_selection import train_test_split
    >>> from app.core import BlendedClassifier
    >>> X, y = load_wine(return_X_y=True)
    >>> X_train, X_test, y_train, y_test = train_test_split(X, y, random_state=0)
    >>> classifier = BlendedClassifier(random_state=0).fit(X_train, y_train)
    >>> classifier.predict(X_test[:3])
    array([0, 2, 1])
    >>> classifier.score(X_test, y_test) > 0.9
    True
    >>> list(classifier.feature_facts().summary["member_weights"])[:3]
    ['forest', 'ensemble', 'screened_forest']
    """

    params_type = BlendParams
    predictor_: Blend
    resolved_params_: BlendParams

    def __init__(
        self,
        *,
        class_weight: str | Mapping[Any, float] | None = None,
        log_transform: bool = False,
        moderate_scales: bool = False,
        nominal: Sequence[int] | None = None,
        n_jobs: int | None = None,
        random_state: int | np.random.RandomState | None = None,
    ) -> None:
        self.class_weight = class_weight
        self.log_transform = log_transform
        self.moderate_scales = moderate_scales
        self.nominal = nominal
        self.n_jobs = n_jobs
        self.random_state = random_state

    def predict_proba(self, X: ArrayLike) -> Float32Array:
        """Predict calibrated class probabilities.

        Parameters
        ----------
        X : {array-like, sparse matrix, data frame} of shape (n_samples, n_features)
            The samples, with the same columns as in `fit`.

        Returns
        -------
        ndarray of shape (n_samples, n_classes)
            The probabilities, with columns in the order of `classes_`.
        """
        votes = super().predict_proba(X)
        return self.calibration_.apply(votes)

    def get_calibration(self) -> Calibration:
        """Return the calibration that `predict_proba` applies.

        Returns
        -------
        Calibration
            The map from votes to probabilities, fitted on the inner folds' test rows.
        """
        check_is_fitted(self)
        return self.calibration_

    def feature_facts(self) -> FeatureAttributes:
        """Return the fitted statistics of each preprocessed column.

        Returns
        -------
        FeatureAttributes
            ``informativeness`` is the forest's. ``reliance`` is the weighted mean of the members'
            reliance. ``details`` has the arrays of both the forest and the SVM ensemble.
            ``summary`` has the forest's keys, "member_weights" (by member name, summing to 1)
            and "n_screened".
        """
        check_is_fitted(self)
        return self._feature_attributes

    def _should_soften_tails(self, params: BlendParams) -> bool:
        return True

    def _fit_predictor(self, training: TrainingSet, params: BlendParams, seed: int) -> Blend:
        folds = _split_inner_folds(training, seed)
        # The empty first elements allow for a training set with no usable fold.
        test_rows = np.concatenate([np.empty(0, np.intp), *(test for _, test in folds)])
        fold_scores = [np.empty((0, training.n_classes, len(PRIOR_WEIGHTS)))]
        test_labels = training.labels[test_rows]
        test_groups = test_rows if training.groups is None else training.groups[test_rows]
        group_ids = np.unique(test_groups, return_inverse=True)[1]
        prior_weights = np.array(list(PRIOR_WEIGHTS.values()))
        with limit_blas_threads():
            members = BlendMembers(training, seed, self.n_jobs)
            for fold in folds:
                fold_scores.append(self._score_inner_fold(members, training, fold, seed))
            scores = np.concatenate(fold_scores)
            weights = fit_member_weights(
                scores, test_labels, training.class_weights, group_ids, prior_weights
            )
        votes = convert_scores_to_votes(scores @ weights + members.class_priors)
        self.calibration_ = Calibration.fit(votes, test_labels, params.class_weight == "balanced")
        self.resolved_params_ = params
        self._feature_attributes = _build_feature_attributes(members, weights)
        return members.build_predictor(weights)

    def _score_inner_fold(
        self, final_members: BlendMembers, training: TrainingSet, fold: Fold, seed: int
    ) -> Float64Array:
        """Refit the members on the training rows of `fold`, and score its test rows."""
        train, test = fold
        fold_training, fold_classes = _select_training_rows(training, train)
        fold_members = BlendMembers(fold_training, seed, self.n_jobs, final_members)
        del fold_training  # free the copy of the training rows before copying the test rows
        scores = np.zeros((len(test), training.n_classes, len(PRIOR_WEIGHTS)))
        scores[:, fold_classes] = fold_members.compute_scores(training.prepared[test])
        return scores


def _split_inner_folds(training: TrainingSet, seed: int) -> list[Fold]:
    """Return the folds for stacking. Each has at least two classes in its training rows."""
    labels = training.labels
    n_folds = 5 if len(labels) < _MIN_ROWS_FOR_THREE_FOLDS else 3
    folds = split_folds(labels, training.groups, n_folds, seed)
    usable_folds = [(train, test) for train, test in folds if np.ptp(labels[train])]
    max_folds = 1 + _TARGET_TEST_ROWS * len(folds) // len(labels)
    max_test_rows = min(_MAX_TEST_ROWS_PER_FOLD, _MAX_SCORES_PER_FOLD // training.n_classes)
    return [
        (train, test[sample_stratified_rows(labels[test], max_test_rows, seed)])
        for train, test in usable_folds[:max_folds]
    ]


def _select_training_rows(
    training: TrainingSet, rows: IndexArray
) -> tuple[TrainingSet, Int32Array]:
    """Copy `rows` with consecutive labels, and return the original label of each class."""
    classes, labels = np.unique(training.labels[rows], return_inverse=True)
    prepared: Matrix
    if isinstance(training.prepared, np.ndarray):
        # Preserve column-major order, or each member would make a column-major copy.
        prepared = training.prepared.T.take(rows, axis=1).T
    else:
        prepared = training.prepared[rows]
    selected = TrainingSet(
        prepared=prepared,
        labels=labels.astype(np.int32),
        class_weights=training.class_weights[classes],
        groups=None if training.groups is None else training.groups[rows],
    )
    return selected, classes


def _build_feature_attributes(members: BlendMembers, weights: Float64Array) -> FeatureAttributes:
    forest_attributes = members.forest.feature_facts()
    ensemble_attributes = members.ensemble.feature_facts()
    weight_fractions = (weights / weights.sum()).tolist()
    return FeatureAttributes(
        informativeness=forest_attributes.informativeness,
        reliance=members.compute_reliance(weights),
        details=forest_attributes.details | ensemble_attributes.details,
        summary={
            **forest_attributes.summary,
            "member_weights": dict(zip(PRIOR_WEIGHTS, weight_fractions, strict=True)),
            "n_screened": len(members.screened_columns),
        },
    )
