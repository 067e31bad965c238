"""Builds the feature table from the method's scores, the class comparison and the folds."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from app.core.artifact.equation import unscale_coefficients
from app.core.artifact.feature_table import NO_INDEX, FeatureCoefficients, FeatureTable
from app.core.data.types import Columns, Float64Array, IndexArray, Int32Array
from app.core.estimators.linear_terms import LinearPredictor
from app.core.numeric.significance import compute_q_values
from app.core.training.class_comparison import ComparedRows, compare_classes
from app.core.training.fitting import FittedPlan, rank_columns
from app.core.training.labeled_rows import LabeledRows
from app.core.training.optional_columns import add_optional_columns
from app.core.training.substitutes import find_substitutes
from app.core.training.table_layout import FeatureTableLayout
from widefold.schemas.features import (
    MAX_SIGNIFICANT_Q_VALUE,
    STATISTICS_VERSION,
    SUBSTITUTED_MARKER_COUNT,
    FeatureSummary,
    Histogram,
)

_HISTOGRAM_BIN_COUNT = 40
_MAX_DEFAULT_STABILITY_TOP = 50


def compute_stability_top(n_columns: int, max_features: int | None) -> int:
    """Return how many top-ranked columns of each fold count toward `stability`."""
    default_count = min(_MAX_DEFAULT_STABILITY_TOP, max(1, n_columns // 10))
    return min(max_features or default_count, n_columns)


def build_feature_table(
    fitted_plan: FittedPlan,
    rows: LabeledRows,
    columns: Columns,
    classes: list[str],
    top_columns_by_fold: list[IndexArray],
    stability_top: int,
) -> FeatureTable:
    """Build the table. The classes are compared in `rows`, which have the full fit's normalizer.

    `top_columns_by_fold` has at most `stability_top` columns per fold.
    """
    classifier = fitted_plan.full.classifier
    preprocessor = classifier.preprocessor_
    attributes = classifier.feature_facts()
    ranked_columns, informativeness = rank_columns(classifier)
    n_columns = len(ranked_columns)
    compared_rows = ComparedRows.select(rows, preprocessor)
    # Of two levels, the rarer is described: many classes may tie in the rate of the other.
    is_usual_level = (compared_rows.level_counts == 2) & (preprocessor.center == 1)
    layout = FeatureTableLayout.from_ranking(
        ranked_columns,
        preprocessor.source,
        np.where(is_usual_level, -1, attributes.informativeness),
    )
    comparison = compare_classes(compared_rows)
    q_values = np.ones(n_columns)
    q_values[layout.nonconstant_rows] = compute_q_values(
        comparison.p_values[layout.described_columns]
    )
    panel_rows = layout.input_column_rows
    if fitted_plan.panel is not None:
        panel_rows = panel_rows[fitted_plan.panel]
    reliance = np.zeros(n_columns)
    reliance[panel_rows] = fitted_plan.final.classifier.feature_importances_
    top_rows = layout.input_column_rows[np.concatenate(top_columns_by_fold)]
    numbers: dict[str, Float64Array] = {
        "informativeness": informativeness,
        "reliance": reliance,
        "stability": np.bincount(top_rows, minlength=n_columns) / len(top_columns_by_fold),
        "effect": layout.build_column(comparison.effect_sizes, 0, np.float64),
        "p_value": layout.build_column(comparison.p_values, 1, np.float64),
        "q_value": q_values,
    }
    level_codes = layout.build_column(preprocessor.level, np.nan, np.float64)
    constant_count = n_columns - len(layout.described_columns)
    summary = _build_summary(numbers, attributes.summary, constant_count, stability_top)
    table = FeatureTable(
        summary=summary.model_copy(update={"within_batches": rows.batches is not None}),
        names=[columns.names[column] for column in ranked_columns.tolist()],
        classes=classes,
        levels={
            row: columns.levels[ranked_columns[row]][int(level_codes[row])]
            for row in np.flatnonzero(~np.isnan(level_codes)).tolist()
        },
        numbers=numbers,
        high_in=layout.build_column(comparison.top_labels, NO_INDEX, np.int32),
        in_panel=np.isin(np.arange(n_columns), panel_rows),
        by_detection=layout.build_column(comparison.by_detection, False, np.bool_),
        coefficients=_build_coefficients(fitted_plan, panel_rows, level_codes),
    )
    table = _add_substitutes(table, compared_rows, comparison.effect_sizes, layout)
    return add_optional_columns(table, attributes.details, layout)


def _build_coefficients(
    fitted_plan: FittedPlan, panel_rows: Int32Array, level_codes: Float64Array
) -> FeatureCoefficients | None:
    """Return the coefficients of a linear model; of a nominal column, those of the row's level."""
    classifier = fitted_plan.final.classifier
    if not isinstance(classifier.predictor_, LinearPredictor):
        return None
    terms = classifier.predictor_.get_linear_terms()
    rows = panel_rows[classifier.preprocessor_.source[terms.columns]]
    levels = classifier.preprocessor_.level[terms.columns]
    is_described = np.isnan(levels) | (levels == level_codes[rows])
    values = unscale_coefficients(terms, classifier.preprocessor_).T
    return FeatureCoefficients(rows[is_described], np.ascontiguousarray(values[is_described]))


def _add_substitutes(
    table: FeatureTable, rows: ComparedRows, effect_sizes: Float64Array, layout: FeatureTableLayout
) -> FeatureTable:
    """Find substitutes for the significant features with the highest rank or reliance."""
    columns, table_rows = layout.described_columns, layout.nonconstant_rows
    is_candidate = table.numbers["q_value"][table_rows] <= MAX_SIGNIFICANT_Q_VALUE
    is_candidate &= rows.level_counts[columns] <= 2  # one level does not represent the others
    reliance = table.numbers["reliance"]
    most_used_rows = np.argsort(-reliance, kind="stable")[:SUBSTITUTED_MARKER_COUNT]
    is_marker = (table_rows < SUBSTITUTED_MARKER_COUNT) | np.isin(table_rows, most_used_rows)
    markers = columns[is_candidate & is_marker]
    pairs = layout.prepared_column_rows[
        find_substitutes(rows, effect_sizes, markers, columns[is_candidate])
    ]
    if not len(pairs):
        return table
    best_markers = np.full(table.total, table.total, np.int32)
    np.minimum.at(best_markers, pairs[:, 1], pairs[:, 0])
    represented_by = np.where(best_markers < np.arange(table.total), best_markers, NO_INDEX)
    return replace(table, substitute_pairs=pairs, represented_by=represented_by)


def _build_summary(
    numbers: Mapping[str, Float64Array],
    method_summary: Mapping[str, object],
    constant_count: int,
    stability_top: int,
) -> FeatureSummary:
    informativeness = numbers["informativeness"]
    histogram_range = (0, informativeness.max() or 1)
    counts, edges = np.histogram(informativeness, _HISTOGRAM_BIN_COUNT, histogram_range)
    return FeatureSummary(
        n_features=len(informativeness),
        n_constant=constant_count,
        n_used=np.count_nonzero(numbers["reliance"]),
        n_significant=np.count_nonzero(numbers["q_value"] <= MAX_SIGNIFICANT_Q_VALUE),
        stability_top=stability_top,
        statistics_version=STATISTICS_VERSION,
        histogram=Histogram(edges=edges.tolist(), counts=counts.tolist()),
        measure=method_summary.get("measure"),
        threshold=method_summary.get("threshold"),
        details={
            key: value
            for key, value in method_summary.items()
            if key not in FeatureSummary.model_fields
        },
    )
