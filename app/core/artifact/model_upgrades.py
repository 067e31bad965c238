"""The upgrade steps between the versions of the model file format."""

import numpy as np

from app.core.artifact.archive import Arrays, Manifest
from app.core.artifact.dataclass_codec import decode_dataclass, encode_value
from app.core.artifact.feature_table import FeatureTable
from app.core.checks.coverage import MIN_COLUMNS, CoverageCheck
from app.core.checks.distance import MAX_COLUMNS, ClassDistance
from app.core.checks.profile import ProfileCheck
from app.core.checks.sample_checks import SampleChecks
from app.core.checks.scale import MIN_OUTLIER_COST, ScaleCheck
from app.core.data.types import Float32Array
from app.core.numeric.ranks import compute_row_ranks
from app.core.numeric.scale_statistics import LOG_RATIO, LOG_SPREAD, STATISTIC_COUNT
from app.core.numeric.splits import space_indices, split_folds
from app.core.preprocessing.normalization.normalizer import Normalizer
from app.core.preprocessing.preprocessor import Preprocessor

# Format 1 has no held-out statistics, so its limits are wide enough for any valid sample.
_MIN_OBSERVED_FRACTION = 0.1
_MAX_DISTANCE = 4.0
_MAX_NARROW_DISTANCE = 7.0  # in a few columns, one extreme value dominates the distance
_SIMULATED_ROWS = 40
_MAX_RANKED_COLUMNS = 1024


def upgrade_version_1(manifest: Manifest, arrays: Arrays) -> tuple[Manifest, Arrays]:
    """Add what format 2 stores. The checks are derived from each column's median and spread."""
    encoded = manifest["model"]
    n_columns = len(encoded["columns"]["names"])
    path = "model.preprocessor.censored_value"
    arrays[path] = np.full(len(arrays[encoded["preprocessor"]["source"]]), np.nan, np.float32)
    encoded["preprocessor"]["censored_value"] = path
    preprocessor = decode_dataclass(encoded["preprocessor"], Preprocessor, dict(arrays), {})
    preprocessor.validate(n_columns)
    features = decode_dataclass(encoded["features"], FeatureTable, dict(arrays), {})
    features.validate()
    scale = _derive_scale_check(encoded.pop("scale"), arrays)
    added_fields = {
        "normalizer": Normalizer.create(),
        "checks": _derive_checks(preprocessor, scale, n_columns, len(features.classes)),
        "class_means": _derive_class_means(encoded, preprocessor, features),
    }
    for key, value in added_fields.items():
        encoded[key] = encode_value(value, type(value), f"model.{key}", arrays)
    return manifest, arrays


def _derive_scale_check(encoded: Manifest, arrays: Arrays) -> ScaleCheck:
    """Format 1 has the range of the log ratio. A wide std lets a statistic take any value."""
    magnitudes = np.ascontiguousarray(arrays.pop(encoded["marks"])[:, 0])
    means, stds = np.zeros(STATISTIC_COUNT), np.full(STATISTIC_COUNT, 1e3)
    means[LOG_RATIO] = (encoded["lowest"] + encoded["highest"]) / 2
    stds[LOG_RATIO] = (encoded["highest"] - encoded["lowest"] + 0.1) / 4
    # Where the magnitudes differ widely, a row's spread is theirs plus a little noise.
    spread = np.log2(magnitudes.clip(1e-30)).std() if len(magnitudes) >= 2 * MIN_COLUMNS else 0
    if spread >= 1:
        means[LOG_SPREAD], stds[LOG_SPREAD] = np.log2(spread) + 0.15, 0.3
    return ScaleCheck(arrays.pop(encoded["probes"]), magnitudes, means, stds, MIN_OUTLIER_COST)


def _derive_checks(
    preprocessor: Preprocessor, scale: ScaleCheck, n_columns: int, n_classes: int
) -> SampleChecks:
    numeric = np.flatnonzero(np.isnan(preprocessor.level))
    columns = numeric[space_indices(len(numeric), MAX_COLUMNS)].astype(np.int32)
    ranked = preprocessor.select_columns(numeric[space_indices(len(numeric), _MAX_RANKED_COLUMNS)])
    noise = np.random.RandomState(0).standard_normal((_SIMULATED_ROWS, len(ranked.source)))
    simulated = (ranked.center + noise / ranked.scale).clip(-1e37, 1e37).astype(np.float32)
    folds = split_folds(np.zeros(_SIMULATED_ROWS), None, 2, 0)
    # An all-zero row is plausible in a small panel of features that are usually zero.
    expects_values = np.count_nonzero(preprocessor.center[numeric]) >= 3 or n_columns >= 200
    return SampleChecks(
        coverage=CoverageCheck(
            min_column_fraction=_MIN_OBSERVED_FRACTION,
            min_reliance=0.0,
            expected_reliance=0.0,
            max_absent_reliance=1.0,
            rejects_constant_rows=bool(len(numeric) >= MIN_COLUMNS and expects_values),
        ),
        scale=scale,
        profile=ProfileCheck.fit(ranked.source, compute_row_ranks(simulated), folds),
        distance=ClassDistance(
            columns=columns,
            scales=np.ones(len(columns), np.float32),
            factors=np.empty((0, len(columns)), np.float32),
            centroids=np.zeros((1, len(columns)), np.float32),
        ),
        max_distance=_MAX_DISTANCE if len(columns) >= MIN_COLUMNS else _MAX_NARROW_DISTANCE,
        min_margins=np.zeros(n_classes, np.float32),
        discriminant=None,
        discriminant_weight=0.0,
    )


def _derive_class_means(
    encoded: Manifest, preprocessor: Preprocessor, features: FeatureTable
) -> Float32Array:
    """Approximate the means from each feature's effect size, with its median as the mean.

    Format 1 stores `effect` in total standard deviations, which is the unit of a prepared column.
    """
    table_rows = {name: row for row, name in enumerate(features.names)}
    names = encoded["columns"]["names"]
    rows = np.array([table_rows[names[column]] for column in preprocessor.source], np.intp)
    counts = np.array([encoded["card"]["class_counts"][name] for name in features.classes], float)
    is_highest = np.arange(len(counts))[:, None] == features.high_in[rows]
    effects = features.numbers["effect"][rows] * np.isnan(preprocessor.level)
    return np.asarray(effects * (is_highest - counts @ is_highest / counts.sum()), np.float32)
