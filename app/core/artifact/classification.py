"""Classifies aligned rows: normalization, sample checks, predictor and calibration."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import special

from app.core.checks import reasons
from app.core.checks.reasons import Finding
from app.core.checks.sample_checks import CONFIDENT_PROBABILITY, SampleChecks
from app.core.checks.scale import ScaleCorrection
from app.core.checks.site import Site
from app.core.data.types import Float32Array, Float64Array, Matrix, to_dense
from app.core.estimators.calibration import Calibration
from app.core.estimators.predictor import Predictor
from app.core.numeric.comparisons import find_narrow_margins
from app.core.numeric.mahalanobis import MAX_Z_SCORE
from app.core.preprocessing.normalization.normalizer import Normalizer
from app.core.preprocessing.preprocessor import Preprocessor

# The rest is spread evenly over the classes, so a shifted sample is never confident.
SHIFTED_CONFIDENCE = 0.75
_TYPICAL_DISTANCE = 1
_DISTANCE_RATIO = 1.5  # distances that differ by a smaller factor count as equal
_OUT_OF_RANGE_DISTANCE = MAX_Z_SCORE / np.sqrt(2)  # half of the z-scores are clipped


class RowScores(NamedTuple):
    probabilities: Float32Array
    distances: Float64Array
    is_between_classes: NDArray[np.bool_]


@dataclass(frozen=True)
class CheckedRows:
    probabilities: Float32Array
    findings: dict[int, Finding]  # by row; a row without one has the status "ok"
    corrections: dict[int, ScaleCorrection]  # by row
    # By row, for those whose confidence was reduced: the distance divided by its limit
    relative_distances: dict[int, float]


@dataclass(frozen=True)
class RowClassifier:
    """The result for a row never depends on the other rows."""

    normalizer: Normalizer
    preprocessor: Preprocessor
    predictor: Predictor
    calibration: Calibration
    checks: SampleChecks
    site: Site | None
    reliance: Float64Array
    nominal_columns: list[int]

    def classify_rows(self, values: Matrix) -> CheckedRows:
        findings = self.checks.coverage.check_rows(values, self.reliance, self.nominal_columns)
        n_classes = len(self.checks.min_margins)
        result = CheckedRows(np.empty((values.shape[0], n_classes), np.float32), findings, {}, {})
        start = 0
        for batch in self.preprocessor.split_into_batches(values):
            rows = self.site.convert_rows(batch, self.nominal_columns) if self.site else batch
            self._classify_batch(rows, start, result)
            start += batch.shape[0]
        return result

    def convert_row(self, row: Float32Array, correction: ScaleCorrection | None) -> Float32Array:
        """Return a matrix of the one row that `classify_rows` scored, given its `correction`."""
        rows = row[None]
        if self.site:
            rows = to_dense(self.site.convert_rows(rows, self.nominal_columns))
        return correction.apply(rows, self._input_nominal_columns) if correction else rows

    def prepare_rows(self, rows: Matrix) -> Matrix:
        return self.preprocessor.transform(self.normalizer.transform(rows))

    def score_rows(self, rows: Matrix) -> RowScores:
        return self.score_prepared_rows(self.prepare_rows(rows))

    def score_prepared_rows(self, prepared: Matrix) -> RowScores:
        votes = self.predictor.predict_votes(prepared)
        probabilities = self.calibration.apply(votes)
        if self.site:
            probabilities = self.site.correct_probabilities(probabilities, prepared)
        is_between_classes = find_narrow_margins(
            votes, self.checks.min_margins, probabilities, CONFIDENT_PROBABILITY
        )
        distances = self.checks.distance.compute_distances(prepared)
        return RowScores(probabilities, distances, is_between_classes)

    def find_correction(self, rows: Float32Array) -> ScaleCorrection | None:
        """Return the change of scale that makes `rows` resemble the training rows, if any."""
        scale = self.checks.scale
        if scale.find_outliers(rows).mean() < 0.5:
            return None
        candidates = scale.list_corrections(rows)
        if self.normalizer.is_gain_invariant:
            candidates = [ScaleCorrection(candidate.curve) for candidate in candidates]
        identity = ScaleCorrection()
        if not candidates or candidates[0] == identity:
            return None
        distances = {}
        for correction in (*candidates, identity):
            prepared = self.prepare_rows(correction.apply(rows, self._input_nominal_columns))
            distances[correction] = np.median(self.checks.distance.compute_distances(prepared))
            if distances[correction] <= _TYPICAL_DISTANCE and correction != identity:
                return correction
        # The smallest distance is not the best choice: a correction can collapse a row.
        max_distance = _DISTANCE_RATIO * min(distances[candidate] for candidate in candidates)
        best = next(candidate for candidate in candidates if distances[candidate] <= max_distance)
        limit = max(self.checks.max_distance, distances[identity] / _DISTANCE_RATIO)
        return best if best != identity and distances[best] <= limit else None

    @property
    def _input_nominal_columns(self) -> list[int]:
        """The nominal columns of rows that `Site.convert_rows` has converted."""
        preprocessor = self.preprocessor
        return [*np.unique(preprocessor.source[preprocessor.indicator_columns])]

    def _classify_batch(self, rows: Matrix, start: int, result: CheckedRows) -> None:
        checks = self.checks
        scores = self.score_rows(rows)
        result.probabilities[start : start + rows.shape[0]] = scores.probabilities
        # Lists, because a few NumPy calls take longer than this loop does for one row.
        row_flags = zip(
            [distance > checks.max_distance for distance in scores.distances.tolist()],
            scores.is_between_classes.tolist(),
            checks.profile.find_suspects(rows).tolist(),
            checks.scale.find_outliers(rows).tolist(),
            strict=True,
        )
        for index, flags in enumerate(row_flags):
            if any(flags) or start + index in result.findings:
                row = slice(index, index + 1)
                row_scores = RowScores._make(array[row] for array in scores)
                self._review_row(to_dense(rows[row]), row_scores, start + index, result)

    def _review_row(
        self, row: Float32Array, scores: RowScores, index: int, result: CheckedRows
    ) -> None:
        """Correct a suspect row if possible, and store its probabilities and finding at `index`."""
        checks = self.checks
        finding = result.findings.get(index)
        if finding and finding.status == "rejected":
            return
        if correction := self.find_correction(row):
            result.corrections[index] = correction
            scores = self.score_rows(correction.apply(row, self._input_nominal_columns))
        [probabilities], [distance], [is_between_classes] = scores
        ranks = checks.profile.compute_ranks(row)
        [significance] = checks.profile.patterns.compute_significances(ranks)
        relative_distance = distance / checks.max_distance
        has_fallback = checks.discriminant is not None and significance > 1
        if significance < checks.profile.min_significance:
            finding = reasons.UNRECOGNIZED_PROFILE
        elif relative_distance > 1 and distance > _OUT_OF_RANGE_DISTANCE and not has_fallback:
            finding = reasons.OUT_OF_RANGE
        elif relative_distance > 1:
            finding = finding or reasons.describe_distance(relative_distance)
        elif is_between_classes:
            finding = finding or reasons.BETWEEN_CLASSES
        if finding:
            result.findings[index] = finding
            result.relative_distances[index] = relative_distance
            probabilities = self.reduce_confidence(probabilities, ranks, relative_distance)
        result.probabilities[index] = probabilities

    def compute_mixture_weights(self, relative_distance: float) -> tuple[float, float]:
        """Return the weights of the predictor and of the rank discriminant for a flagged row."""
        predictor_weight = 1 / max(1, relative_distance)
        return predictor_weight, (1 - predictor_weight) * self.checks.discriminant_weight

    def reduce_confidence(
        self, probabilities: Float32Array, ranks: Float32Array, relative_distance: float
    ) -> Float32Array:
        """Mix the predictor, the rank discriminant and even odds. The first fades with distance."""
        checks = self.checks
        predictor_weight, discriminant_weight = self.compute_mixture_weights(relative_distance)
        mixture = predictor_weight * probabilities.astype(np.float64)
        if checks.discriminant:
            [logits] = checks.discriminant.compute_logits(ranks)
            mixture += discriminant_weight * special.softmax(logits)
        mixture *= SHIFTED_CONFIDENCE
        return np.asarray(mixture + (1 - mixture.sum()) / len(mixture), np.float32)
