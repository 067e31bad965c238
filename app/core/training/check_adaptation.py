"""Adapts a model's sample checks to the reference samples of another site."""

from dataclasses import replace

import numpy as np

from app.core.artifact.model import Model
from app.core.checks.profile import ProfileCheck, compute_significance_limit
from app.core.checks.rank_model import RankPatterns
from app.core.checks.sample_checks import SampleChecks
from app.core.checks.site import Site
from app.core.data.types import Float32Array, Float64Array, Matrix
from app.core.numeric.comparisons import compute_margins
from app.core.training.check_fitting import compute_distance_limit


def adapt_distance_limits(
    model: Model, site: Site, prepared: Matrix, votes: Float32Array
) -> SampleChecks:
    """Widen the limits to cover the site's samples and the error of the offsets."""
    checks, n_rows = model.checks, len(votes)
    distance = checks.distance
    is_measured = site.is_measured[model.preprocessor.source[distance.columns]]
    distance = replace(
        distance, factors=distance.factors * is_measured, centroids=distance.centroids * is_measured
    )
    # The offsets move the reference samples toward the classes, and other samples away.
    site_limit = compute_distance_limit(distance.compute_distances(prepared)) * np.sqrt(
        (n_rows + 1) / max(n_rows - 1, 1)
    )
    min_margins = checks.min_margins.copy()
    np.minimum.at(min_margins, votes.argmax(axis=1), compute_margins(votes))
    return replace(
        checks,
        distance=distance,
        max_distance=float(max(checks.max_distance * np.sqrt(1 + 1 / n_rows), site_limit)),
        min_margins=min_margins,
    )


def adapt_rank_models(
    checks: SampleChecks, rows: Matrix, proportions: Float64Array
) -> SampleChecks:
    """Add the site's mean ranks to the patterns, and center the discriminant on them."""
    ranks = checks.profile.compute_ranks(rows)
    mean_ranks = _compute_mean_ranks(ranks)
    profile = replace(
        checks.profile,
        patterns=_extend_patterns(checks.profile.patterns, mean_ranks),
        min_significance=_adapt_significance_limit(checks.profile, ranks),
    )
    checks = replace(checks, profile=profile)
    if (discriminant := checks.discriminant) is None:
        return checks
    class_means = discriminant.class_means + mean_ranks - proportions @ discriminant.class_means
    return replace(
        checks, discriminant=replace(discriminant, class_means=class_means.astype(np.float32))
    )


def _adapt_significance_limit(profile: ProfileCheck, ranks: Float32Array) -> float:
    """Lower the limit until each half of the site's rows passes with the other half's mean.

    A site whose values are centered per feature has no profile, even if the training site has.
    """
    if len(ranks) < 2:
        return profile.min_significance
    even_ranks, odd_ranks = ranks[::2], ranks[1::2]
    significances = [
        _extend_patterns(profile.patterns, _compute_mean_ranks(train)).compute_significances(test)
        for train, test in ((even_ranks, odd_ranks), (odd_ranks, even_ranks))
    ]
    return min(profile.min_significance, compute_significance_limit(np.concatenate(significances)))


def _compute_mean_ranks(ranks: Float32Array) -> Float32Array:
    return np.asarray(np.nan_to_num(ranks, nan=0.5).mean(axis=0))


def _extend_patterns(patterns: RankPatterns, mean_ranks: Float32Array) -> RankPatterns:
    return RankPatterns.from_vectors(np.vstack([patterns.basis, mean_ranks]))
