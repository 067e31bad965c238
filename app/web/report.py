"""Rendering of a model's report: one HTML file with inline styles and charts."""

import math
import re
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined

from app.core.artifact.equation import build_equation, has_equation
from app.core.artifact.model import Model
from app.core.evaluation.chance import is_above_chance
from app.web import charts, formatting, score_summary
from app.web.study_tables import list_study_tables
from widefold.schemas.features import MAX_SIGNIFICANT_Q_VALUE, Feature
from widefold.schemas.metrics import Metrics, SamplePrediction

STYLESHEET_NAMES = ("base.css", "report.css")
MAX_NAME_LENGTH = 60
# Up to this class count, each class has a color, a confusion matrix column and a feature list.
MAX_DETAILED_CLASSES = len(charts.CLASS_COLORS)
MAX_DISPLAYED_FEATURES = 24
MIN_MARKERS_PER_CLASS = 3
MAX_MARKERS_PER_CLASS = 10
MAX_DISPLAYED_SAMPLES = 15
MAX_DISPLAYED_CONFUSIONS = 12
SHADE_LEVEL_COUNT = 5
# A field name in backticks, as in warning messages.
CODE_SPAN_PATTERN = re.compile(r"`([\w. =-]+)`")


class ConfusionEntry(NamedTuple):
    """An off-diagonal cell of the confusion matrix."""

    true_class: str
    predicted_class: str
    error_count: int
    fraction_of_true_class: float


def render_report(
    model: Model, *, model_id: str, name: str | None, dataset_name: str | None
) -> str:
    metrics = model.metrics
    template = _get_template_environment().get_template("report.html")
    with charts.use_report_style():
        return template.render(
            model_id=model_id,
            title=name or formatting.get_method_title(model.card.method),
            dataset_name=dataset_name,
            card=model.card,
            metrics=metrics,
            study_tables=list_study_tables(metrics),
            summary=model.features.summary,
            n_censored_features=np.count_nonzero(~np.isnan(model.preprocessor.censored_value)),
            use_per_class_layout=len(metrics.classes) <= MAX_DETAILED_CLASSES,
            top_features=model.features.page(MAX_DISPLAYED_FEATURES),
            markers_by_class=_select_markers(model),
            equation=build_equation(model) if has_equation(model) else None,
            top_confusions=_find_top_confusions(metrics),
            misclassified_samples=_rank_misclassified_samples(model.held_out),
        )


def _select_markers(model: Model) -> dict[str, list[Feature]]:
    """Return, for each class, the top significant features whose mean is highest in that class.

    A class without a significant feature gets its top MIN_MARKERS_PER_CLASS features.
    """
    features_per_class = MAX_DISPLAYED_FEATURES // len(model.classes)
    limit = min(MAX_MARKERS_PER_CLASS, max(MIN_MARKERS_PER_CLASS, features_per_class))
    markers_by_class = {}
    for label in model.classes:
        candidates = model.features.page(limit, high_in=label)
        significant_features = [
            feature for feature in candidates if feature.q_value <= MAX_SIGNIFICANT_Q_VALUE
        ]
        markers_by_class[label] = significant_features or candidates[:MIN_MARKERS_PER_CLASS]
    return markers_by_class


def _find_top_confusions(metrics: Metrics) -> list[ConfusionEntry]:
    counts = np.array(metrics.confusion_matrix)
    row_totals = counts.sum(axis=1)
    np.fill_diagonal(counts, 0)
    flat_indices = np.argsort(-counts, axis=None, kind="stable")[:MAX_DISPLAYED_CONFUSIONS]
    entries = []
    for row, column in zip(*np.unravel_index(flat_indices, counts.shape), strict=True):
        error_count = counts.item(row, column)
        if error_count:
            fraction = error_count / row_totals[row]
            entries.append(
                ConfusionEntry(metrics.classes[row], metrics.classes[column], error_count, fraction)
            )
    return entries


def _rank_misclassified_samples(predictions: Sequence[SamplePrediction]) -> list[SamplePrediction]:
    """Sort the misclassified samples by descending error rate, then by descending confidence."""
    samples = [sample for sample in predictions if sample.misclassified > 0]
    return sorted(samples, key=lambda sample: (-sample.misclassified, -max(sample.probabilities)))


def _truncate_middle(name: str) -> str:
    """Remove the middle of a long name, because long names often differ only at their ends."""
    if len(name) <= MAX_NAME_LENGTH:
        return name
    half_length = MAX_NAME_LENGTH // 2
    return f"{name[:half_length]}…{name[-half_length:]}"


def _get_shade_class(fraction: float) -> str:
    """Return a class of report.css. The console's Content-Security-Policy forbids inline styles."""
    return f"shade-{math.ceil(SHADE_LEVEL_COUNT * fraction)}"


@cache
def _get_template_environment() -> Environment:
    environment = Environment(
        loader=PackageLoader("app.web"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
    )
    static_directory = Path(__file__).parent / "static"
    stylesheets = [(static_directory / name).read_text("utf-8") for name in STYLESHEET_NAMES]
    environment.globals.update(
        charts=charts,
        score_summary=score_summary,
        get_method_title=formatting.get_method_title,
        is_above_chance=is_above_chance,
        inline_css="".join(stylesheets),
        max_significant_q_value=MAX_SIGNIFICANT_Q_VALUE,
        max_displayed_samples=MAX_DISPLAYED_SAMPLES,
    )
    environment.filters.update(
        format_adaptation=formatting.format_adaptation,
        format_count=formatting.format_count,
        format_integer=formatting.format_integer,
        format_normalization=formatting.format_normalization,
        format_p_value=formatting.format_p_value,
        format_percent=formatting.format_percent,
        format_percent_interval=formatting.format_percent_interval,
        format_score=formatting.format_score,
        get_shade_class=_get_shade_class,
        split_code_spans=CODE_SPAN_PATTERN.split,
        truncate_middle=_truncate_middle,
    )
    return environment
