"""Checks that a sample's high and low features resemble those of the training samples."""

from dataclasses import dataclass
from typing import Annotated, Self

import numpy as np
from numpy.typing import NDArray

from app.core.checks.rank_model import RankPatterns
from app.core.data.stored_keys import StoredAs
from app.core.data.types import Float32Array, Float64Array, Int32Array, Matrix
from app.core.data.validation import validate_array
from app.core.numeric.comparisons import count_ordered_pairs
from app.core.numeric.gather import take_dense_columns
from app.core.numeric.ranks import compute_row_ranks
from app.core.numeric.splits import Fold

_MAX_PAIRS = 64
_SUSPECT_FRACTION = 0.02  # of the training rows


@dataclass(frozen=True)
class ProfileCheck:
    """Ranking a row is slow, so `find_suspects` first compares a few pairs of its columns."""

    columns: Annotated[Int32Array, StoredAs("columns")]  # the numeric columns that are ranked
    # Columns that are usually high, followed by as many that are usually low
    pair_columns: Annotated[Int32Array, StoredAs("pair_columns")]
    min_ordered_pairs: Annotated[int, StoredAs("min_ordered_pairs")]
    patterns: Annotated[RankPatterns, StoredAs("patterns")]
    min_significance: Annotated[float, StoredAs("min_significance")]  # 0 without a profile

    @classmethod
    def fit(cls, columns: Int32Array, ranks: Float32Array, folds: list[Fold]) -> Self:
        """Fit on the `ranks` of `columns`. The limit is set from the test rows of `folds`."""
        order = ranks.mean(axis=0).argsort(kind="stable")
        pair_count = min(_MAX_PAIRS, len(order) // 2)
        pair_indices = np.concatenate([order[::-1][:pair_count], order[:pair_count]])
        ordered_counts = count_ordered_pairs(ranks.take(pair_indices, axis=1))
        significances = np.concatenate(
            [[]]
            + [
                RankPatterns.fit(ranks[train]).compute_significances(ranks[test])
                for train, test in folds
            ]
        )
        min_significance = compute_significance_limit(significances)
        return cls(
            columns=columns,
            pair_columns=columns[pair_indices],
            min_ordered_pairs=int(np.quantile(ordered_counts, _SUSPECT_FRACTION))
            if min_significance
            else 0,
            patterns=RankPatterns.fit(ranks),
            min_significance=min_significance,
        )

    def find_suspects(self, values: Matrix) -> NDArray[np.bool_]:
        cells = take_dense_columns(values, self.pair_columns)
        return count_ordered_pairs(cells) < self.min_ordered_pairs

    def compute_ranks(self, values: Matrix) -> Float32Array:
        return compute_row_ranks(take_dense_columns(values, self.columns))

    def validate(self, n_columns: int) -> None:
        """Raise ValueError unless the arrays are safe to use on `n_columns` input columns."""
        indices = (np.int32, (None,), 0, n_columns - 1)
        [count] = validate_array("profile.columns", self.columns, *indices)
        if validate_array("profile.pair_columns", self.pair_columns, *indices)[0] % 2:
            raise ValueError("Array 'profile.pair_columns' has an odd length.")
        self.patterns.validate(count)


def compute_significance_limit(significances: Float64Array) -> float:
    """Return a limit that valid, held-out rows pass, or 0 if they do not share a profile."""
    if not len(significances) or np.median(significances) <= 1:
        return 0.0
    return min(1.0, float(np.quantile(significances, 0.01)) / 2)
