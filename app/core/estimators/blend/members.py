"""The blend's members, fitted on one training set."""

from dataclasses import replace
from functools import cached_property

import numpy as np

from app.core.data.types import Float64Array, Matrix
from app.core.estimators.base import TrainingSet
from app.core.estimators.blend.kernel_ridge import (
    MAX_SUPPORT_VECTORS,
    LinearRidge,
    fit_linear_models,
    fit_rbf_models,
)
from app.core.estimators.blend.predictor import Blend
from app.core.estimators.blend.screening import screen_features
from app.core.estimators.forest.classifier import StratifiedRandomForestClassifier
from app.core.estimators.forest.params import ForestParams
from app.core.estimators.partition.classifier import RedundancyPartitionClassifier
from app.core.estimators.partition.params import PartitionParams
from app.core.estimators.partition.predictor import SvmEnsemble
from app.core.numeric.ridge import encode_class_targets
from app.core.numeric.splits import sample_stratified_rows

# The member weights before stacking. Every array with a member axis uses this order.
PRIOR_WEIGHTS = {
    "forest": 0.2,
    "ensemble": 0.2,
    "screened_forest": 0.07,
    "linear": 0.32,
    "sparse_linear": 0.07,
    "flat_radial": 0.07,
    "local_radial": 0.07,
}
_FOREST_PARAMS = ForestParams(n_estimators=500)
_SCREENED_FOREST_PARAMS = ForestParams(
    n_estimators=200, sampling="uniform", subspace="sqrt", split="axis"
)
_INNER_FOLD_TREE_DIVISOR = 4


class BlendMembers:
    """Fits every member on `training`.

    For an inner fold, pass the members fitted on all rows as `final_members`. Inner-fold members
    only provide scores for stacking, so they have fewer trees and reuse the hyperparameters of
    the final SVM ensemble.
    """

    def __init__(
        self,
        training: TrainingSet,
        seed: int,
        n_jobs: int | None,
        final_members: "BlendMembers | None" = None,
    ) -> None:
        self._seed = seed
        self._n_jobs = n_jobs
        self._tree_divisor = _INNER_FOLD_TREE_DIVISOR if final_members else 1
        prepared = training.prepared
        labels = training.labels

        self.forest = self._fit_forest(training, _FOREST_PARAMS)

        self.ensemble: RedundancyPartitionClassifier
        self.ensemble_predictor: SvmEnsemble
        if final_members is None:
            self.ensemble = self._fit_ensemble(training, PartitionParams())
            self.ensemble_predictor = self.ensemble.predictor_
        else:
            # A single fold has no test rows, which skips the search and the temperature fit.
            params = final_members.ensemble.resolved_params_.model_copy(update={"inner_folds": 1})
            self.ensemble = self._fit_ensemble(training, params)
            self.ensemble_predictor = replace(
                self.ensemble.predictor_,
                inverse_temperature=final_members.ensemble_predictor.inverse_temperature,
            )

        weights = training.class_weights[labels]
        targets, self.class_priors = encode_class_targets(labels, weights, training.n_classes)
        self.linear, self.sparse_linear = fit_linear_models(prepared, targets, weights)

        self.screened_columns = screen_features(prepared, labels)
        screened = prepared[:, self.screened_columns]
        self._screened_training = replace(training, prepared=screened)
        rows = sample_stratified_rows(labels, MAX_SUPPORT_VECTORS, seed)
        self.rbf = fit_rbf_models(screened[rows], targets[rows], weights[rows])

    @cached_property
    def screened_forest(self) -> StratifiedRandomForestClassifier:
        """The slowest member on large data. It is fitted lazily, as its weight may be 0."""
        return self._fit_forest(self._screened_training, _SCREENED_FOREST_PARAMS)

    def _fit_forest(
        self, training: TrainingSet, params: ForestParams
    ) -> StratifiedRandomForestClassifier:
        params = params.limit_estimator_count(params.n_estimators // self._tree_divisor)
        forest = StratifiedRandomForestClassifier(n_jobs=self._n_jobs)
        return forest.fit_prepared(training, params, self._seed)

    def _fit_ensemble(
        self, training: TrainingSet, params: PartitionParams
    ) -> RedundancyPartitionClassifier:
        ensemble = RedundancyPartitionClassifier(n_jobs=self._n_jobs)
        return ensemble.fit_prepared(training, params, self._seed)

    def compute_scores(self, prepared: Matrix) -> Float64Array:
        """Return scores minus the class priors, with shape (n_rows, n_classes, n_members)."""
        screened = prepared[:, self.screened_columns]
        return np.dstack(
            [
                self.forest.predictor_.predict_votes(prepared) - self.class_priors,
                self.ensemble_predictor.predict_votes(prepared) - self.class_priors,
                self.screened_forest.predictor_.predict_votes(screened) - self.class_priors,
                self.linear.compute_scores(prepared),
                self.sparse_linear.compute_scores(prepared),
                self.rbf.compute_scores(screened).transpose(0, 2, 1),
            ]
        )

    def build_predictor(self, weights: Float64Array) -> Blend:
        """Combine the members that have a nonzero value in `weights`."""
        vote_weights, linear_weights, rbf_weights = np.split(weights.astype(np.float32), [3, 5])
        forest_weight, ensemble_weight, screened_forest_weight = vote_weights
        linear = LinearRidge.from_weighted_sum(self.linear, self.sparse_linear, linear_weights)
        return Blend(
            weights=vote_weights,
            intercepts=self.class_priors * (1 - vote_weights.sum()),
            forest=self.forest.predictor_ if forest_weight else None,
            ensemble=self.ensemble_predictor if ensemble_weight else None,
            linear=linear if linear_weights.any() else None,
            screened_columns=self.screened_columns,
            screened_forest=self.screened_forest.predictor_ if screened_forest_weight else None,
            rbf=self.rbf.apply_weights(rbf_weights) if rbf_weights.any() else None,
        )

    def compute_reliance(self, weights: Float64Array) -> Float64Array:
        """Return the weighted mean of the members' normalized reliance on each column."""
        reliance = np.zeros((len(PRIOR_WEIGHTS), self.linear.coefficients.shape[1]))
        reliance[0] = self.forest.feature_facts().reliance
        reliance[1] = self.ensemble.feature_facts().reliance
        if weights[2]:
            reliance[2, self.screened_columns] = self.screened_forest.feature_facts().reliance
        reliance[3] = np.square(self.linear.coefficients).sum(axis=0)
        reliance[4] = np.square(self.sparse_linear.coefficients).sum(axis=0)
        reliance[5:, self.screened_columns] = 1  # an RBF kernel weights its columns equally
        weighted_sum = weights @ (reliance / reliance.sum(axis=1, keepdims=True).clip(1e-300))
        return np.asarray(weighted_sum / (weighted_sum.sum() or 1))
