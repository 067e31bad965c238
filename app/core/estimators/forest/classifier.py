"""The stratified random forest as a scikit-learn estimator."""

import math
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.utils.validation import check_is_fitted

from app.core.data.types import Float32Array, Float64Array, Int32Array, Matrix
from app.core.errors import InputError
from app.core.estimators.base import FeatureAttributes, TrainingSet, WideClassifier
from app.core.estimators.forest.builder import ForestBuilder
from app.core.estimators.forest.class_markers import (
    ClassMarkers,
    find_class_markers,
    make_empty_markers,
)
from app.core.estimators.forest.params import ForestParams
from app.core.estimators.forest.predictor import Forest
from app.core.estimators.forest.sampling import FeatureSampler, SeedArray
from app.core.estimators.forest.strata import (
    Strata,
    make_feature_sampler,
    make_feature_samplers,
    stratify_features,
)
from app.core.estimators.forest.strength import (
    StrengthEstimate,
    compute_oob_strength,
    compute_strength_and_correlation,
)
from app.core.numeric.jit import kernel
from app.core.numeric.parallel import limit_blas_threads
from app.core.numeric.splits import sample_stratified_rows
from widefold.schemas.metrics import ForestStrength

_MAX_STRENGTH_ROWS = 2000  # per fold; limits the size of the (rows, trees) matrix of votes
# For threshold="c_s2": the size of each trial forest, and the fractions of strong features to try.
_MAX_TRIAL_TREES = 100
_TRIAL_STRONG_FRACTIONS = (0.5, 0.2, 0.1, 0.05, 0.02, 0.01, 0.005, 0.002)


class StratifiedRandomForestClassifier(WideClassifier):
    """A random forest of oblique trees with stratified feature sampling.

    The features are divided by informativeness into a strong and a weak stratum. Each node
    samples a subspace from both and splits on a ridge-regularized linear discriminant [1]_.

    `X` may be an array, a sparse matrix or a data frame, and may contain NaN. The estimator
    imputes, one-hot encodes and scales it, and drops constant columns. Below, "features" are the
    columns after this preprocessing, N is their number, and L = log2(N) + 1.

    Parameters
    ----------
    preset : {"adaptive", "paper"}, default="adaptive"
        Supplies `measure`, `threshold`, `subspace`, `split`, `multiclass` and `soften_tails` where
        they are None. "paper" is the algorithm of [1]_. "adaptive" is much more accurate when few
        features are informative.

    n_estimators : int, default=500
        The number of trees, at most 10,000.

    measure : {"anova_spread", "anova", "lda", "chi2"}, default=None
        The informativeness score of a feature.

        - "anova_spread" (adaptive preset): the F ratio, increased for a difference in spread or a
          difference masked by outliers.
        - "anova": the F ratio.
        - "lda" (paper preset): the weight in a linear discriminant on all features.
        - "chi2": the chi-squared statistic of the discretized values.

    threshold : {"adaptive", "fdr", "mean", "c_s2"} or float, default=None
        The minimum informativeness of a strong feature. Informativeness sums to 1.

        - "adaptive" (adaptive preset): "fdr", with a smaller or larger strong stratum for three
          fifths of the trees.
        - "fdr": as many features as pass the Benjamini-Hochberg procedure, and more if many have
          a weak signal.
        - "mean" (paper preset): the mean informativeness.
        - "c_s2": the threshold that minimizes the out-of-bag correlation over squared strength.
        - A float in (0, 1]: that value.

    false_discovery_rate : float, default=0.05
        The Benjamini-Hochberg level of the "fdr" and "adaptive" thresholds, in (0, 1).

    subspace : {"adaptive", "log2", "sqrt"}, str, int or float, default=None
        The number of features sampled at each node. Except for "adaptive", it is allocated in
        proportion to the stratum sizes.

        - "adaptive" (adaptive preset): half of the strong stratum, limited to between 3 and 5L,
          and about a quarter as many weak features. With more than two classes, up to 12 marker
          features of one class in the node are added.
        - "log2" (paper preset): L. A string such as "10L" is a multiple of L.
        - "sqrt": the square root of N.
        - An int is a count, and a float in (0, 1] is a fraction of N.

    strata : {"precomputed", "recomputed", "strong_only"}, default="precomputed"
        Whether to stratify the features once, at every node (much slower), or once and then
        sample only strong features.

    sampling : {"stratified", "uniform", "weighted"}, default="stratified"
        Whether to sample a subspace from each stratum separately, from all features with equal
        probability, or in proportion to informativeness.

    split : {"mixed", "oblique", "axis"}, default=None
        The split type.

        - "mixed" (adaptive preset): a discriminant with small weights pruned and a threshold that
          avoids dividing a class, unless a single feature or the marker features of one class
          give a clearly higher Gini gain.
        - "oblique" (paper preset): a linear discriminant.
        - "axis": the best single feature by Gini impurity.

    multiclass : {"random_groups", "leading"}, default=None
        Whether a node with more than two classes separates two random groups of classes (adaptive
        preset) or uses the leading discriminant direction (paper preset).

    soften_tails : bool, default=None
        Whether to compress scaled values far from the median by a square root, so that outliers
        cannot dominate a discriminant. True in the adaptive preset and False in the paper preset.

    ridge : float, default=0.05
        The ridge penalty of each discriminant, relative to the median eigenvalue of the
        covariance matrix, in [1e-4, 1e4].

    n_min : int, default=1
        The minimum number of samples required to split a node.

    max_depth : int, default=None
        The maximum depth of a tree. None means no limit.

    class_weight : "balanced" or dict, default=None
        The class weights, which set the number of rows of each class in a bootstrap sample.
        "balanced" gives every class the same total weight. A dict maps labels to positive
        weights; an omitted class has weight 1.

    log_transform : bool, default=False
        Whether to replace each value x by sign(x) log2(1 + abs(x)) before scaling.

    moderate_scales : bool, default=False
        Whether to add the median standard deviation to each feature's own before scaling, so
        that features that barely vary count less. Set it only if all features have one unit.

    nominal : sequence of int, default=None
        The indices of the columns of `X` that hold numeric category codes. The categorical and
        text columns of a data frame are nominal automatically.

    n_jobs : int, default=None
        The number of threads for `fit`. None means 1 and -1 means all processors. The fitted
        forest does not depend on it.

    random_state : int, RandomState instance or None, default=None
        Controls the bootstrap samples, the subspaces and the random choices within a split. Pass
        an int for reproducible results.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The class labels, in the column order of `predict_proba`.

    n_features_in_ : int
        The number of columns of `X` in `fit`.

    feature_names_in_ : ndarray of shape (n_features_in_,)
        The column names of `X` in `fit`. Defined only if they are all strings.

    feature_importances_ : ndarray of shape (n_features_in_,)
        The impurity-based importances: the `reliance` of `feature_facts`, summed per column of `X`.

    categories_ : dict of int to list of str
        The levels of each categorical or text column of a data frame, by column index.

    class_weight_ : ndarray of shape (n_classes,)
        The class weights, scaled so that their mean over the training rows is 1.

    n_samples_fit_ : int
        The number of rows of `X` in `fit`.

    resolved_params_ : ForestParams
        The parameters, with the values of the preset filled in.

    preprocessor_ : Preprocessor
        The fitted imputation, encoding and scaling.

    strata_ : Strata
        The informativeness of each feature and the threshold of the strong stratum.

    predictor_ : Forest
        The trees, as flat arrays.

    gains_ : ndarray of shape (n_splits,)
        The decrease in Gini impurity at each split, weighted by its sample count.

    seeds_ : ndarray of shape (n_estimators,)
        The random seed of each tree.

    References
    ----------
    .. [1] Y. Ye, Q. Wu, J. Z. Huang, M. K. Ng and X. Li, "Stratified sampling for feature subspace
       selection in random forests for high dimensional data", Pattern Recognition 46, 769-787,
       2013.

    Examples
    --------
    >>> from sklearn.datasets import load_wine
    >>> from app.core import StratifiedRandomForestClassifier
    >>> X, y = load_wine(return_X_y=True)
    >>> forest = StratifiedRandomForestClassifier(n_estimators=100, random_state=0).fit(X, y)
    >>> forest.predict(X[[0, 100, 170]])
    array([0, 1, 2])
    >>> forest.predict_proba(X[:2]).shape
    (2, 3)
    >>> forest.feature_facts().summary["measure"]
    'anova_spread'
    """

    params_type = ForestParams
    predictor_: Forest

    def __init__(
        self,
        preset: str = "adaptive",
        n_estimators: int = 500,
        *,
        measure: str | None = None,
        threshold: str | float | None = None,
        false_discovery_rate: float = 0.05,
        subspace: str | float | None = None,
        strata: str = "precomputed",
        sampling: str = "stratified",
        split: str | None = None,
        multiclass: str | None = None,
        soften_tails: bool | None = None,
        ridge: float = 0.05,
        n_min: int = 1,
        max_depth: int | None = None,
        class_weight: str | Mapping[Any, float] | None = None,
        log_transform: bool = False,
        moderate_scales: bool = False,
        nominal: Sequence[int] | None = None,
        n_jobs: int | None = None,
        random_state: int | None = None,
    ) -> None:
        self.preset = preset
        self.n_estimators = n_estimators
        self.measure = measure
        self.threshold = threshold
        self.false_discovery_rate = false_discovery_rate
        self.subspace = subspace
        self.strata = strata
        self.sampling = sampling
        self.split = split
        self.multiclass = multiclass
        self.soften_tails = soften_tails
        self.ridge = ridge
        self.n_min = n_min
        self.max_depth = max_depth
        self.class_weight = class_weight
        self.log_transform = log_transform
        self.moderate_scales = moderate_scales
        self.nominal = nominal
        self.n_jobs = n_jobs
        self.random_state = random_state

    def _should_soften_tails(self, params: ForestParams) -> bool:
        return bool(params.apply_preset().soften_tails)

    def _fit_predictor(self, training: TrainingSet, params: ForestParams, seed: int) -> Forest:
        params = params.apply_preset()
        seeds = np.random.PCG64(seed).random_raw(params.n_estimators)
        with limit_blas_threads():
            strata = stratify_features(training.prepared, training.labels, params, self.n_jobs)
            builder = ForestBuilder(
                prepared=training.prepared,
                labels=training.labels,
                class_weights=training.class_weights,
                markers=_select_markers(training, strata, params, self.n_jobs),
                params=params,
                n_jobs=self.n_jobs,
            )
            if params.threshold == "c_s2":
                strata = _minimize_c_s2(strata, builder, seeds[:_MAX_TRIAL_TREES])
            make_node_sampler = None
            if params.strata == "recomputed":
                make_node_sampler = partial(_make_node_sampler, builder, strata.n_strong)
            samplers = make_feature_samplers(strata, params)
            forest, gains = builder.build_forest(seeds, samplers, make_node_sampler)
        self.resolved_params_ = params
        self.strata_ = strata
        self.seeds_ = seeds
        self.gains_ = gains
        self.n_samples_fit_ = len(training.labels)
        return forest

    def feature_facts(self) -> FeatureAttributes:
        """Return the informativeness, stratum and reliance of each preprocessed feature.

        Returns
        -------
        attributes : FeatureAttributes
            An object with these attributes:

            - `informativeness`: the scores of `measure`, normalized to sum to 1.
            - `reliance`: the impurity decrease of each split, divided among its features in
              proportion to their squared weights. It sums to 1, or to 0 if there is no split.
            - `details`: a dict whose "stratum" array holds "strong" or "weak" for each feature.
            - `summary`: a dict of "measure", "threshold", "n_strong", "n_weak" and
              "subspace_size".
        """
        check_is_fitted(self)
        forest = self.predictor_
        strata = self.strata_
        reliance = np.zeros_like(strata.informativeness)
        _accumulate_gains(self.gains_, forest.offsets, forest.features, forest.weights, reliance)
        if reliance.any():
            reliance /= reliance.sum()
        return FeatureAttributes(
            informativeness=strata.informativeness,
            reliance=reliance,
            details={"stratum": np.where(strata.is_strong, "strong", "weak")},
            summary={
                "measure": self.resolved_params_.measure,
                "threshold": strata.threshold,
                "n_strong": strata.n_strong,
                "n_weak": len(reliance) - strata.n_strong,
                "subspace_size": make_feature_sampler(strata, self.resolved_params_).subspace_size,
            },
        )

    def compute_fold_diagnostics(
        self, values: Matrix, labels: Int32Array, n_classes: int
    ) -> StrengthEstimate:
        """Estimate strength and correlation on the test rows of a cross-validation fold.

        Parameters
        ----------
        values : {ndarray, sparse array} of shape (n_samples, n_features_in_)
            The test rows. A stratified sample of 2,000 is used if there are more.

        labels : ndarray of shape (n_samples,)
            The class index of each row. The forest must have been fitted on class indices too.

        n_classes : int
            The number of classes in the dataset, including any that the training rows lack.

        Returns
        -------
        estimate : StrengthEstimate
            The `strength`, `correlation` and `c_s2` of the fold.
        """
        rows = sample_stratified_rows(labels, _MAX_STRENGTH_ROWS, 0)
        prepared = self.preprocessor_.transform(values[rows])
        votes = self.classes_[self.predictor_.predict_per_tree(prepared)]
        return compute_strength_and_correlation(votes, labels[rows], n_classes)

    @classmethod
    def summarize_fold_diagnostics(
        cls, diagnostics: list[StrengthEstimate]
    ) -> dict[str, ForestStrength]:
        """Average the strength and correlation over the cross-validation folds.

        Parameters
        ----------
        diagnostics : list of StrengthEstimate
            The result of `compute_fold_diagnostics` for each fold.

        Returns
        -------
        fields : dict
            The "forest" field of the model's metrics.
        """
        strength = np.mean([estimate.strength for estimate in diagnostics])
        correlation = np.mean([estimate.correlation for estimate in diagnostics])
        c_s2 = correlation / strength**2 if strength > 0 else None
        return {"forest": ForestStrength(strength=strength, correlation=correlation, c_s2=c_s2)}

    def out_of_bag_strength(self, X: ArrayLike, y: ArrayLike) -> StrengthEstimate:
        """Estimate Breiman's strength and correlation from out-of-bag votes, as in the paper.

        The estimate is optimistic, because the strata were computed on all training rows.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples_fit_, n_features_in_)
            The rows that were passed to `fit`, in the same order.

        y : array-like of shape (n_samples_fit_,)
            The labels that were passed to `fit`.

        Returns
        -------
        estimate : StrengthEstimate
            The `strength`, the `correlation`, and `c_s2`: correlation over squared strength, or
            None if the strength is not positive.

        Raises
        ------
        InputError
            If the length of `X` or `y` is not `n_samples_fit_`.
        """
        prepared = self.prepare(X)
        n_rows = prepared.shape[0]
        n_labels = np.size(y)
        if not n_rows == n_labels == self.n_samples_fit_:
            raise InputError(
                f"`X` has {n_rows:,} rows and `y` has {n_labels:,} labels; expected "
                f"{self.n_samples_fit_:,} of each. Pass the training rows and labels, in the same "
                "order as in `fit`."
            )
        labels = np.searchsorted(self.classes_, np.ravel(y)).astype(np.int32)
        return compute_oob_strength(
            self.predictor_, self.seeds_, prepared, labels, self.class_weight_
        )


def _select_markers(
    training: TrainingSet, strata: Strata, params: ForestParams, n_jobs: int | None
) -> ClassMarkers:
    """Find class markers if the parameters use them.

    With two classes or recomputed strata, the strong stratum already consists of the markers.
    """
    if (
        training.n_classes > 2
        and params.subspace == "adaptive"
        and params.sampling == "stratified"
        and params.strata == "precomputed"
    ):
        return find_class_markers(training.prepared, training.labels, strata.is_strong, n_jobs)
    return make_empty_markers(training.n_classes)


def _minimize_c_s2(strata: Strata, builder: ForestBuilder, seeds: SeedArray) -> Strata:
    """Return the strata whose trial forest has the lowest out-of-bag c/s2 (section 3.3.1).

    All trial forests use `seeds`, and therefore the same bootstrap samples.
    """

    def compute_c_s2(candidate: Strata) -> float:
        forest, _ = builder.build_forest(seeds, [make_feature_sampler(candidate, builder.params)])
        estimate = compute_oob_strength(
            forest, seeds, builder.prepared, builder.labels, builder.class_weights
        )
        return math.inf if estimate.c_s2 is None else estimate.c_s2

    n_features = len(strata.informativeness)
    counts = {math.ceil(fraction * n_features) for fraction in _TRIAL_STRONG_FRACTIONS} - {0}
    candidates = [strata.select_top_features(count) for count in sorted(counts, reverse=True)]
    return min([strata, *candidates], key=compute_c_s2)


def _make_node_sampler(builder: ForestBuilder, n_strong: int, rows: Int32Array) -> FeatureSampler:
    """Recompute the strata on the `rows` of one node (section 3.3.3).

    For `threshold="c_s2"`, the search is not repeated: the top `n_strong` features are strong.
    """
    _, labels = np.unique(builder.labels[rows], return_inverse=True)
    params = builder.params
    strata = stratify_features(builder.prepared[rows], labels.astype(np.int32), params, n_jobs=1)
    if params.threshold == "c_s2" and n_strong > 0:
        strata = strata.select_top_features(n_strong)
    return make_feature_sampler(strata, params)


@kernel(allocates=False)
def _accumulate_gains(
    gains: Float64Array,
    offsets: NDArray[np.int64],
    features: Int32Array,
    weights: Float32Array,
    reliance: Float64Array,
) -> None:
    """Add the gain of each split to `reliance`, in proportion to its squared `weights`."""
    for split in range(len(gains)):
        entries = range(offsets[split], offsets[split + 1])
        gain = max(gains[split], 0)
        squared_norm = 0.0
        for entry in entries:
            squared_norm += np.float64(weights[entry]) ** 2
        for entry in entries:
            reliance[features[entry]] += gain * np.float64(weights[entry]) ** 2 / squared_norm
