"""The redundancy-partition SVM ensemble as a scikit-learn estimator."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

from app.core.data.types import Int32Array
from app.core.estimators.base import FeatureAttributes, TrainingSet, WideClassifier
from app.core.estimators.partition.builder import (
    MAX_SHARDS,
    SHARD_ROWS,
    EnsembleFitResult,
    fit_ensemble,
)
from app.core.estimators.partition.params import PartitionParams
from app.core.estimators.partition.predictor import SvmEnsemble
from app.core.estimators.partition.ranking import (
    ExplainedVariance,
    Partition,
    Ranking,
    compute_max_ranking_rows,
)
from app.core.estimators.partition.search import search_hyperparameters
from app.core.estimators.partition.training_rows import TrainingRows
from app.core.numeric.parallel import limit_blas_threads
from widefold.schemas.base import Notice


class RedundancyPartitionClassifier(WideClassifier):
    """An ensemble of RBF support vector machines (SVMs) on disjoint feature subsets.

    Features are ranked by symmetrical uncertainty (SU) with the class, and partitioned by
    repeated redundancy analysis [1]_ [2]_. One SVM is fitted per subset. By default, a pooled SVM
    on all top-ranked features also votes. See ``docs/ensemble.md``.

    ``X`` may be an array, a sparse matrix or a data frame, and may contain NaN. Categorical
    and text columns of a data frame are treated as nominal. ``y`` may have up to 1,000
    classes.

    Parameters
    ----------
    preset : {"adaptive", "paper"}, default="adaptive"
        Supplies a value for each parameter from `discretiser` to `soften_tails` that is None.
        "paper" is the published algorithm. "adaptive" weights features by relevance, adds the
        pooled SVM, and selects hyperparameters by inner cross-validation.
    n_estimators : int, default=20
        The maximum number of feature subsets, from 1 to 200.
    discretiser : {"auto", "mdl", "three_state"}, default=None
        The discretisation for SU. "mdl" is the method of [3]_. "three_state" has cut points half
        a standard deviation either side of the mean. "auto" selects by inner cross-validation.
        None means "auto" (adaptive) or "mdl" (paper).
    relevance_threshold : float, default=0.0
        A feature is relevant if its SU with the class exceeds this value, which is in [0, 1).
    max_relevant : int, default=None
        The maximum number of features to partition. None means 3,000 (adaptive) or 1,000,000
        (paper).
    voters : {"auto", "all"} or int, default=None
        The number of subsets that vote, starting from the first. "auto" selects all, 8, 3 or 1
        by inner cross-validation. None means "auto" (adaptive) or "all" (paper).
    pooled_share : float, default=None
        The vote weight of the pooled SVM, in [0, 1). 0 disables the pooled SVM. None means 0.75
        (adaptive) or 0 (paper).
    feature_weights : {"auto", "relevance", "equal"}, default=None
        The weighting of features in each kernel and of subsets in the vote. None means "auto"
        (adaptive) or "equal" (paper).
    damp_factors : bool or "auto", default=None
        Whether to shrink up to 24 leading principal components before ranking the features.
        Ignored for sparse data. None means "auto" (adaptive) or False (paper).
    search : {"joint", "per_subset"}, default=None
        Whether to tune one `C` and `gamma` for all SVMs, or one pair per subset. None means
        "joint" (adaptive) or "per_subset" (paper).
    C : float or list of float, default=None
        The penalty for a margin violation, or up to 20 values to search. None means
        [1, 4, 16, 64] (adaptive) or 2**-5, 2**-3, ..., 2**15 (paper).
    gamma : float or list of float, default=None
        The coefficient in the kernel ``exp(-gamma * mean((a - b) ** 2))``, or up to 20 values to
        search. None means [0.125, 0.5, 2, 8] (adaptive) or 2**-15, 2**-13, ..., 2**3 (paper).
    inner_folds : int, default=None
        The number of inner cross-validation folds, from 2 to 10. None means 4 (adaptive) or 5
        (paper).
    voting : {"margins", "majority"}, default=None
        "margins" averages the SVMs' margins. "majority" counts one vote per SVM, and breaks ties
        by the mean margin. None means "margins" (adaptive) or "majority" (paper).
    soften_tails : bool, default=None
        Whether to compress scaled values far from the median by a square root. None means True
        (adaptive) or False (paper).
    class_weight : "balanced" or dict, default=None
        Scales `C` per class. "balanced" gives all classes equal total weight. A dict maps labels
        to positive weights, with 1 for an omitted label. None weights all samples equally.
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
        Seeds the inner folds and row subsampling. Pass an int for reproducible results.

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
    subsets_ : list of ndarray
        The input column indices of each subset, in descending order of SU.
    resolved_params_ : PartitionParams
        The parameters after applying the preset and the inner cross-validation.

    See Also
    --------
    BlendedClassifier : A stacked ensemble that includes this classifier.
    StratifiedRandomForestClassifier : A random forest with stratified feature sampling.

    References
    ----------
    .. [1] Y. Piao et al., "A new ensemble method with feature space partitioning for
       high-dimensional data classification", Mathematical Problems in Engineering, 590678, 2015.
    .. [2] L. Yu and H. Liu, "Feature selection for high-dimensional data: a fast
       correlation-based filter solution", ICML, 2003.
    .. [3] U. Fayyad and K. Irani, "Multi-interval discretization of continuous-valued attributes
       for classification learning", IJCAI, 1993.

    Examples
    --------
    >>> from sklearn.datasets import load_wine
    >>> from sklearn.model_selection import train_test_split
    >>> from app.core import RedundancyPartitionClassifier
    >>> X, y = load_wine(return_X_y=True)
    >>> X_train, X_test, y_train, y_test = train_test_split(X, y, random_state=0)
    >>> classifier = RedundancyPartitionClassifier(random_state=0).fit(X_train, y_train)
    >>> classifier.predict(X_test[:3])
    array([0, 2, 1])
    >>> classifier.score(X_test, y_test) > 0.9
    True
    >>> classifier.resolved_params_.discretiser
    'three_state'
    """

    params_type = PartitionParams
    predictor_: SvmEnsemble
    resolved_params_: PartitionParams

    def __init__(
        self,
        *,
        preset: str = "adaptive",
        n_estimators: int = 20,
        discretiser: str | None = None,
        relevance_threshold: float = 0.0,
        max_relevant: int | None = None,
        voters: str | int | None = None,
        pooled_share: float | None = None,
        feature_weights: str | None = None,
        damp_factors: bool | str | None = None,
        search: str | None = None,
        C: float | Sequence[float] | None = None,
        gamma: float | Sequence[float] | None = None,
        inner_folds: int | None = None,
        voting: str | None = None,
        soften_tails: bool | None = None,
        class_weight: str | Mapping[Any, float] | None = None,
        log_transform: bool = False,
        moderate_scales: bool = False,
        nominal: Sequence[int] | None = None,
        n_jobs: int | None = None,
        random_state: int | np.random.RandomState | None = None,
    ) -> None:
        self.preset = preset
        self.n_estimators = n_estimators
        self.discretiser = discretiser
        self.relevance_threshold = relevance_threshold
        self.max_relevant = max_relevant
        self.voters = voters
        self.pooled_share = pooled_share
        self.feature_weights = feature_weights
        self.damp_factors = damp_factors
        self.search = search
        self.C = C
        self.gamma = gamma
        self.inner_folds = inner_folds
        self.voting = voting
        self.soften_tails = soften_tails
        self.class_weight = class_weight
        self.log_transform = log_transform
        self.moderate_scales = moderate_scales
        self.nominal = nominal
        self.n_jobs = n_jobs
        self.random_state = random_state

    @property
    def subsets_(self) -> list[Int32Array]:
        """The input column indices of each subset, in descending order of SU."""
        return [self.preprocessor_.source[columns] for columns in self.partition_.subsets]

    def feature_facts(self) -> FeatureAttributes:
        """Return the fitted statistics of each preprocessed column.

        Returns
        -------
        FeatureAttributes
            ``informativeness`` is the univariate score named by ``summary["measure"]``.
            ``reliance`` is the sensitivity of the margins to the column, normalised to sum to 1.
            ``details`` has the arrays "su", "subset" (from 1, or 0 for none) and
            "represented_by" (the column that made this one redundant in the first pass, or -1).
            ``summary`` has "measure", "discretiser", "n_relevant", "n_voters",
            "n_damped_factors", "pooled_share", "subset_C" and "subset_gamma".
        """
        check_is_fitted(self)
        return self._feature_attributes

    def get_fit_warnings(self) -> list[Notice]:
        """Return the warnings of the last fit.

        Returns
        -------
        list of Notice
            Each has a ``message`` and a ``code``: "no_mdl_cuts", "no_relevant_features",
            "few_subsets" or "rows_sampled".
        """
        check_is_fitted(self)
        return self._fit_warnings

    def _should_soften_tails(self, params: PartitionParams) -> bool:
        return bool(params.apply_preset().soften_tails)

    def _fit_predictor(
        self, training: TrainingSet, params: PartitionParams, seed: int
    ) -> SvmEnsemble:
        params = params.apply_preset()
        rows = TrainingRows.from_training_set(training)
        with limit_blas_threads():
            hyperparameters = search_hyperparameters(rows, params, seed, self.n_jobs)
            rows = rows.apply_damping(hyperparameters.damping)
            shards = rows.split_into_shards(SHARD_ROWS, MAX_SHARDS, seed)
            variance = ExplainedVariance.from_rows(rows, self.n_jobs)
            ranking_rows = rows.subsample_rows(compute_max_ranking_rows(rows.n_features), seed)
            ranking = Ranking.from_rows(
                ranking_rows, hyperparameters.discretizer, variance, params, self.n_jobs
            )
            self.partition_ = ranking.partition_features(ranking_rows, params.n_estimators)
            voting_subsets = self.partition_.subsets[: hyperparameters.n_voters]
            result = fit_ensemble(
                rows, shards, ranking, voting_subsets, hyperparameters, params, seed, self.n_jobs
            )
        selected_params: dict[str, str | float] = {
            "discretiser": ranking.discretizer,
            "voters": len(voting_subsets),
            "feature_weights": "relevance" if hyperparameters.is_weighted else "equal",
            "damp_factors": hyperparameters.damping is not None,
        }
        if params.search == "joint":
            selected_params |= {"C": hyperparameters.cost, "gamma": hyperparameters.gamma}
        self.resolved_params_ = params.model_copy(update=selected_params)
        self._feature_attributes = _build_feature_attributes(
            ranking, variance, self.partition_, result, params
        )
        self._fit_warnings = _collect_warnings(
            params, ranking, result, hyperparameters.n_voters, len(rows)
        )
        return result.predictor


def _build_feature_attributes(
    ranking: Ranking,
    variance: ExplainedVariance,
    partition: Partition,
    result: EnsembleFitResult,
    params: PartitionParams,
) -> FeatureAttributes:
    subset_numbers = np.zeros(len(ranking.su), np.int32)
    for subset_number, columns in enumerate(partition.subsets, 1):
        subset_numbers[columns] = subset_number
    if ranking.discretizer == "three_state" and params.pooled_share:
        measure = "anova"
        informativeness = variance.fractions
    else:
        measure = "su"
        # `mdl` gives most features an SU of 0. ANOVA breaks those ties for panel selection.
        informativeness = ranking.su + 1e-11 * variance.fractions
    return FeatureAttributes(
        informativeness=informativeness,
        reliance=result.reliance,
        details={
            "su": ranking.su,
            "subset": subset_numbers,
            "represented_by": partition.represented_by,
        },
        summary={
            "measure": measure,
            "discretiser": ranking.discretizer,
            "n_relevant": int(np.count_nonzero(ranking.su > params.relevance_threshold)),
            "n_voters": len(result.subset_costs),
            "n_damped_factors": len(result.predictor.factors),
            "pooled_share": params.pooled_share,
            "subset_C": result.subset_costs,
            "subset_gamma": result.subset_gammas,
        },
    )


def _collect_warnings(
    params: PartitionParams,
    ranking: Ranking,
    result: EnsembleFitResult,
    n_requested_voters: int,
    n_rows: int,
) -> list[Notice]:
    n_relevant = len(ranking.relevant_columns)
    n_voters = len(result.subset_costs)
    messages = {}
    if params.discretiser == "mdl" and ranking.discretizer != "mdl":
        messages["no_mdl_cuts"] = (
            "The mdl discretiser found no cut point in any feature, so three_state was used. "
            "No single feature is strongly associated with the class."
        )
    if not (ranking.su > params.relevance_threshold).any():
        messages["no_relevant_features"] = (
            f"No feature has an SU above relevance_threshold ({params.relevance_threshold:g}), so "
            f"the top {n_relevant} features were used. The maximum SU is "
            f"{ranking.su.max(initial=0):.3g}."
        )
    elif params.voters != "auto" and n_voters < n_requested_voters:
        messages["few_subsets"] = (
            f"The {n_relevant:,} relevant features form only {n_voters} of the "
            f"{n_requested_voters} requested subsets, so only those subsets vote."
        )
    if result.n_fitted_rows < n_rows:
        messages["rows_sampled"] = (
            f"The SVMs were fitted on a stratified sample of {result.n_fitted_rows:,} of the "
            f"{n_rows:,} samples. The forest (method srf) uses all samples, and may be more "
            "accurate at this sample size."
        )
    return [Notice(code=code, message=message) for code, message in messages.items()]
