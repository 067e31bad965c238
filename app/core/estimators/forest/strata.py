"""The strong and weak feature strata, and the number of features that a node samples from each."""

import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import NDArray
from scipy import special

from app.core.data.types import Float64Array, Int32Array, Matrix
from app.core.estimators.forest.params import ForestParams
from app.core.estimators.forest.sampling import FeatureSampler, build_sum_tree
from app.core.numeric.feature_measures import MEASURES
from app.core.numeric.significance import get_degrees_of_freedom
from app.core.numeric.univariate import compute_f_ratios

_MIN_STRONG_FEATURES = 5
# The strong stratum is at least this fraction of the discoveries at this false discovery rate.
_RELAXED_FDR_FRACTION = 0.2
_RELAXED_FDR = 0.75
# For threshold="adaptive": the size of the largest strong stratum relative to that of "fdr".
_MAX_STRATUM_SIZE_RATIO = 3
# For subspace="adaptive".
_MIN_STRONG_SAMPLE_SIZE = 3
_MAX_STRONG_LOG_MULTIPLE = 5  # times L = log2(n_features) + 1
_STRONG_TO_WEAK_RATIO = 4
# Lets weighted sampling fill a subspace even if too few features have a nonzero weight.
_MIN_SAMPLING_WEIGHT = 1e-100


@dataclass(frozen=True)
class Strata:
    informativeness: Float64Array  # theta in the paper
    threshold: float  # alpha in the paper
    n_rows: int  # the number of rows from which `informativeness` was computed

    @property
    def is_strong(self) -> NDArray[np.bool_]:
        """The mask of the strong stratum. Section 3.2 of the paper reverses this inequality."""
        return self.informativeness >= self.threshold

    @property
    def n_strong(self) -> int:
        return int(self.is_strong.sum())

    def select_top_features(self, count: int) -> Self:
        """Return a copy whose threshold is the `count`-th largest informativeness."""
        threshold = np.partition(self.informativeness, -count)[-count]
        return replace(self, threshold=float(threshold))


def stratify_features(
    prepared: Matrix, labels: Int32Array, params: ForestParams, n_jobs: int | None
) -> Strata:
    """Score the features and set the threshold. `labels` must contain every class from 0 up.

    For `threshold="c_s2"`, return the mean threshold, which is the first candidate of the search.
    """
    n_rows, n_features = prepared.shape
    if n_features == 0:
        return Strata(np.empty(0), 0.0, n_rows)
    scores = MEASURES[str(params.measure)](prepared, labels, n_jobs)
    # Equation 1.
    informativeness = scores / scores.sum() if scores.any() else np.full(n_features, 1 / n_features)
    if isinstance(params.threshold, float):
        return Strata(informativeness, params.threshold, n_rows)
    mean_threshold = min(1 / n_features, float(informativeness.max()))
    strata = Strata(informativeness, mean_threshold, n_rows)
    if params.threshold not in {"fdr", "adaptive"}:
        return strata
    if params.measure in {"anova", "anova_spread"}:
        f_ratios = scores
    else:
        f_ratios = compute_f_ratios(prepared, labels, n_jobs)
    n_strong = _choose_strong_count(f_ratios, labels, params.false_discovery_rate)
    return strata.select_top_features(n_strong)


def _choose_strong_count(
    f_ratios: Float64Array, labels: Int32Array, false_discovery_rate: float
) -> int:
    """Return the number of discoveries, increased if many features each have a small effect.

    Unlike noise, such a signal yields many discoveries at `_RELAXED_FDR`.
    """
    n_features = len(f_ratios)
    n_strong = count_discoveries(f_ratios, labels, false_discovery_rate)
    if n_strong == 0:
        n_strong = math.isqrt(n_features)
    n_relaxed = count_discoveries(f_ratios, labels, _RELAXED_FDR)
    n_strong = max(n_strong, int(_RELAXED_FDR_FRACTION * n_relaxed))
    return _clip_strong_count(n_strong, n_features)


def _clip_strong_count(n_strong: float, n_features: int) -> int:
    count = min(int(n_strong), n_features // 2)
    return min(max(count, _MIN_STRONG_FEATURES), n_features)


def count_discoveries(
    f_ratios: Float64Array, labels: Int32Array, false_discovery_rate: float
) -> int:
    """Apply Benjamini-Hochberg, computing a few critical values instead of every p-value."""
    degrees_of_freedom = get_degrees_of_freedom(labels)
    sorted_ratios = np.sort(f_ratios)
    n_features = len(f_ratios)
    n_discoveries = n_features
    while n_discoveries > 0:
        significance_level = false_discovery_rate * n_discoveries / n_features
        critical_value = special.fdtri(*degrees_of_freedom, 1 - significance_level)
        n_significant = n_features - int(sorted_ratios.searchsorted(critical_value))
        if n_significant >= n_discoveries:
            break
        n_discoveries = n_significant
    return n_discoveries


def make_feature_samplers(strata: Strata, params: ForestParams) -> list[FeatureSampler]:
    """Return one sampler for all trees or, for `threshold="adaptive"`, one per fifth of them.

    No single threshold suits all data: a few dominant features are rarely sampled from thousands
    of discoveries, and a weak signal needs more features than were discovered. The trees with a
    suitable threshold agree with each other, so they decide the vote.
    """
    sampler = make_feature_sampler(strata, params)
    n_features = len(strata.informativeness)
    if params.threshold != "adaptive" or params.strata == "recomputed" or n_features == 0:
        return [sampler]
    n_strong = strata.n_strong
    squares = strata.informativeness**2
    # The effective number of features: the participation ratio of the squared informativeness.
    min_count = min(squares.sum() ** 2 / (squares @ squares), n_strong)
    max_count = n_strong if params.strata == "strong_only" else n_strong * _MAX_STRATUM_SIZE_RATIO
    samplers = [sampler, sampler]
    for count in (max_count, math.sqrt(min_count * n_strong), min_count):
        resized_strata = strata.select_top_features(_clip_strong_count(count, n_features))
        samplers.append(make_feature_sampler(resized_strata, params))
    return samplers


def make_feature_sampler(strata: Strata, params: ForestParams) -> FeatureSampler:
    is_strong = strata.is_strong
    strong_features = np.flatnonzero(is_strong)
    weak_features = np.flatnonzero(~is_strong)
    features = np.concatenate([strong_features, weak_features]).astype(np.int32)
    n_strong = len(strong_features)
    strong_size, weak_size = _compute_sample_sizes(
        n_strong, len(weak_features), strata.n_rows, params
    )
    is_strong_only = params.strata == "strong_only" and n_strong > 0
    sum_tree = np.empty(0)
    if params.sampling == "stratified" and not is_strong_only:
        return FeatureSampler(features, n_strong, strong_size, weak_size, sum_tree)

    # All candidates form a single stratum.
    n_candidates = len(features)
    weights = strata.informativeness
    subspace_size = strong_size + weak_size
    if is_strong_only:
        n_candidates = n_strong
        weights = weights * is_strong
        subspace_size = min(subspace_size, n_strong)
    if params.sampling == "weighted":
        sum_tree = build_sum_tree(weights + _MIN_SAMPLING_WEIGHT)
    return FeatureSampler(features, n_candidates, subspace_size, 0, sum_tree)


def _compute_sample_sizes(
    n_strong: int, n_weak: int, n_rows: int, params: ForestParams
) -> tuple[int, int]:
    """Return the numbers of strong and weak features in a subspace."""
    n_features = n_strong + n_weak
    log_size = math.ceil(math.log2(max(n_features, 1)) + 1)  # L in the paper
    if params.subspace == "adaptive":
        stratum_size = n_strong if n_strong > 0 else n_weak
        strong_size = max(_MIN_STRONG_SAMPLE_SIZE, stratum_size // 2)
        strong_size = min(strong_size, _MAX_STRONG_LOG_MULTIPLE * log_size)
        if n_strong > 0:
            # With many rows per feature, weak features are cheap and may matter in deeper nodes.
            min_weak_size = min(log_size, n_rows // (2 * n_features))
            weak_size = max(1, strong_size // _STRONG_TO_WEAK_RATIO, min_weak_size)
        else:
            weak_size = strong_size
    else:
        size = min(_resolve_subspace_size(params.subspace, n_features, log_size), n_features)
        proportional_size = round(size * n_strong / max(n_features, 1))
        # The paper requires at least one feature from each stratum.
        max_strong_size = size - 1 if n_weak > 0 else size
        strong_size = max(1, min(proportional_size, max_strong_size))
        weak_size = max(1, size - min(strong_size, n_strong))
    return min(strong_size, n_strong), min(weak_size, n_weak)


def _resolve_subspace_size(subspace: str | float | None, n_features: int, log_size: int) -> int:
    if isinstance(subspace, int):
        return subspace
    if isinstance(subspace, float):
        return max(1, round(subspace * n_features))
    if subspace == "sqrt":
        return round(math.sqrt(n_features))
    if subspace == "log2":
        return log_size
    return int(str(subspace).removesuffix("L")) * log_size
