"""The report's charts. Each `plot_` function returns an SVG image as a data URL.

User-supplied names are not drawn in the charts; the report's HTML displays them.
"""

import io
from base64 import b64encode
from collections.abc import Sequence
from contextlib import AbstractContextManager

import numpy as np
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from app.web.formatting import format_percent
from app.web.score_summary import get_scores_by_classifier
from widefold.schemas.features import FeatureSummary, Subset
from widefold.schemas.metrics import Metrics, PanelPoint, PermutationTest

TEXT_COLOR = "#17202e"
MUTED_TEXT_COLOR = "#586274"
GRID_COLOR = "#e0e4eb"
NEUTRAL_COLOR = "#aeb6c4"
BACKGROUND_COLOR = "#f5f6f9"
ACCENT_COLOR = "#2456c9"
ERROR_COLOR = "#d55e00"
# The colorblind-safe Okabe-Ito palette, darkened. report.css has the same colors as .class-N.
CLASS_COLORS = (
    ACCENT_COLOR,
    ERROR_COLOR,
    "#009e73",
    "#b5539c",
    "#c99700",
    "#3aa0d8",
    "#6b4f2a",
    TEXT_COLOR,
)
PERCENT_TICKS = (0, 0.25, 0.5, 0.75, 1)
PERCENT_TICK_LABELS = tuple(f"{tick:.0%}" for tick in PERCENT_TICKS)
UNIT_AXIS_LIMITS = (-0.02, 1.02)


def use_report_style() -> AbstractContextManager[None]:
    """Return the context to plot in. Text is saved as SVG text, so the browser selects the font."""
    return rc_context(
        {
            "svg.fonttype": "none",
            "svg.hashsalt": "widefold",
            "font.sans-serif": ["Inter", "Segoe UI", "Helvetica", "Arial", "DejaVu Sans"],
            "font.size": 9,
            "text.color": TEXT_COLOR,
            "axes.labelcolor": MUTED_TEXT_COLOR,
            "axes.edgecolor": NEUTRAL_COLOR,
            "axes.spines.top": False,
            "axes.spines.right": False,
            "axes.axisbelow": True,
            "grid.color": GRID_COLOR,
            "xtick.color": MUTED_TEXT_COLOR,
            "ytick.color": MUTED_TEXT_COLOR,
            "xtick.major.size": 0,
            "ytick.major.size": 0,
            "xtick.major.pad": 6,
            "ytick.major.pad": 6,
        }
    )


def plot_baseline_comparison(metrics: Metrics) -> str:
    scores_by_classifier = get_scores_by_classifier(metrics)
    accuracies = [scores.accuracy for scores in scores_by_classifier.values()]
    axes = _create_axes(
        "Accuracy, with the model's 95% interval", "", width=4.6, height=1.8, left=0.25
    )
    bar_colors = [ACCENT_COLOR, NEUTRAL_COLOR, NEUTRAL_COLOR]
    axes.barh(list(scores_by_classifier), accuracies, 0.56, color=bar_colors)
    interval = metrics.intervals.accuracy
    axes.plot(
        [interval.low, interval.high], [0, 0], "|-", color=TEXT_COLOR, linewidth=1.4, clip_on=False
    )
    value_label_x = 1.22
    for row, accuracy in enumerate(accuracies):
        axes.text(value_label_x, row, format_percent(accuracy), ha="right", va="center")
    axes.set_xticks(PERCENT_TICKS, PERCENT_TICK_LABELS)
    axes.set(xlim=(0, value_label_x), ylim=(len(accuracies) - 0.5, -0.5))
    axes.tick_params(axis="y", labelcolor=TEXT_COLOR)
    axes.spines["bottom"].set_visible(False)
    axes.grid(axis="x")
    return _to_data_url(axes)


def plot_roc_curves(metrics: Metrics, class_names: Sequence[str]) -> str:
    axes = _create_unit_square_axes("False positive rate", "True positive rate")
    if len(metrics.classes) > len(CLASS_COLORS):
        # One line with NaN separators renders much faster than one line per class.
        curves = [metrics.roc[name] for name in class_names]
        fp_rates = np.concatenate([[*curve.fp_rate, np.nan] for curve in curves])
        tp_rates = np.concatenate([[*curve.tp_rate, np.nan] for curve in curves])
        axes.plot(fp_rates, tp_rates, color=ACCENT_COLOR, alpha=0.6, linewidth=0.9)
        return _to_data_url(axes)
    for name in class_names:
        curve = metrics.roc[name]
        color = CLASS_COLORS[metrics.classes.index(name)]
        axes.plot(curve.fp_rate, curve.tp_rate, color=color, linewidth=1.8)
    return _to_data_url(axes)


def plot_precision_recall(metrics: Metrics, class_name: str) -> str:
    point, curve = metrics.operating_point, metrics.precision_recall[class_name]
    assert point is not None
    axes = _create_unit_square_axes("Recall", "Precision", (point.prevalence, point.prevalence))
    axes.step(
        [0, *curve.recall], curve.precision[:1] + curve.precision, color=ACCENT_COLOR, linewidth=1.8
    )
    if point.sensitivity is not None and point.positive_predictive_value is not None:
        axes.plot(point.sensitivity, point.positive_predictive_value, "o", color=ERROR_COLOR)
    return _to_data_url(axes)


def plot_calibration(metrics: Metrics) -> str:
    axes = _create_unit_square_axes("Probability of the predicted class", "Observed accuracy")
    confidences = [point.confidence for point in metrics.calibration]
    accuracies = [point.accuracy for point in metrics.calibration]
    counts = np.array([point.count for point in metrics.calibration])
    axes.plot(confidences, accuracies, color=ACCENT_COLOR, linewidth=1, alpha=0.5)
    axes.scatter(
        confidences,
        accuracies,
        s=20 + 160 * counts / counts.max(),
        color=ACCENT_COLOR,
        edgecolors="white",
        zorder=3,
        clip_on=False,
    )
    return _to_data_url(axes)


def plot_confusion_matrix(metrics: Metrics) -> str:
    """Plot a heat map with 1-based class numbers, for a matrix that is too large for a table."""
    counts = np.array(metrics.confusion_matrix)
    row_fractions = counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)
    axes = _create_axes("Predicted class, by number", "True class, by number", height=3.4)
    colormap = LinearSegmentedColormap.from_list(
        "confusion", [ERROR_COLOR, BACKGROUND_COLOR, ACCENT_COLOR]
    )
    # Off-diagonal cells are negative, and the square root keeps small fractions visible.
    signs = 2 * np.eye(len(counts)) - 1
    intensities = np.sqrt(row_fractions) * signs
    axis_end = len(counts) + 0.5
    extent = (0.5, axis_end, axis_end, 0.5)
    axes.imshow(intensities, colormap, vmin=-1, vmax=1, extent=extent, interpolation="none")
    for axis in axes.xaxis, axes.yaxis:
        axis.set_major_locator(MaxNLocator(8, integer=True))
    return _to_data_url(axes)


def plot_informativeness(summary: FeatureSummary) -> str:
    edges = np.array(summary.histogram.edges)
    axes = _create_axes("Informativeness", "Features (log scale)", left=0.21)
    # Logarithms on a linear axis, because Matplotlib's log axis typesets its tick labels slowly.
    log_counts = np.log10(np.maximum(summary.histogram.counts, 0.5))
    baseline = np.log10(0.5)
    axes.stairs(log_counts, edges, baseline=baseline, fill=True, color=NEUTRAL_COLOR)
    highlighted_bars = axes.stairs(
        log_counts, edges, baseline=baseline, fill=True, color=ACCENT_COLOR
    )
    exponents = range(int(log_counts.max()) + 2)
    axes.set_yticks(exponents, _format_powers_of_ten(exponents))
    axes.set_ylim(baseline, max(log_counts.max(), 0) + 0.3)
    axes.xaxis.set_major_locator(MaxNLocator(4))
    axes.xaxis.set_major_formatter("{x:.3g}")
    axes.grid(axis="y")
    if summary.threshold is not None:
        span = axes.axvspan(summary.threshold, max(edges[-1], summary.threshold), visible=False)
        highlighted_bars.set_clip_path(span.get_path(), span.get_transform())
        axes.axvline(summary.threshold, color=TEXT_COLOR, linestyle="--", linewidth=1)
    return _to_data_url(axes)


def plot_subset_sizes(subsets: Sequence[Subset], n_voters: int | None) -> str:
    """Plot the size of each subset, and highlight the first `n_voters`, or all if it is None."""
    axes = _create_axes("Subset", "Features")
    numbers = [subset.number for subset in subsets]
    sizes = [subset.size for subset in subsets]
    colors = [
        ACCENT_COLOR if n_voters is None or number <= n_voters else NEUTRAL_COLOR
        for number in numbers
    ]
    axes.bar(numbers, sizes, 0.75, color=colors)
    axes.set_xlim(0.3, len(subsets) + 0.7)
    axes.xaxis.set_major_locator(MaxNLocator(8, integer=True, min_n_ticks=1))
    axes.yaxis.set_major_locator(MaxNLocator(5, integer=True))
    axes.grid(axis="y")
    return _to_data_url(axes)


def plot_panel_curve(points: Sequence[PanelPoint], model_accuracy: float) -> str:
    axes = _create_axes("Features in the panel (log scale)", "Accuracy")
    log_sizes = np.log10([point.n_features for point in points])
    lower_bounds = [point.interval.low for point in points]
    upper_bounds = [point.interval.high for point in points]
    axes.fill_between(
        log_sizes, lower_bounds, upper_bounds, color=ACCENT_COLOR, alpha=0.12, linewidth=0
    )
    axes.axhline(model_accuracy, color=MUTED_TEXT_COLOR, linestyle="--", linewidth=1)
    accuracies = [point.accuracy for point in points]
    axes.plot(log_sizes, accuracies, "o-", color=ACCENT_COLOR, markersize=4.5, clip_on=False)
    exponents = range(int(log_sizes.max()) + 1)
    axes.set_xticks(exponents, _format_powers_of_ten(exponents))
    axes.set_ylim(top=min(1.005, axes.get_ylim()[1]))
    axes.yaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
    axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    axes.grid(axis="y")
    return _to_data_url(axes)


def plot_permutation_test(permutation_test: PermutationTest) -> str:
    axes = _create_axes("Balanced accuracy", "Shuffles")
    counts, edges = np.histogram(permutation_test.null_scores, bins=40, range=(0, 1))
    axes.stairs(counts, edges, fill=True, color=NEUTRAL_COLOR)
    axes.axvline(permutation_test.observed, color=ACCENT_COLOR, linewidth=2)
    axes.set_xticks(PERCENT_TICKS, PERCENT_TICK_LABELS)
    axes.set_xlim(UNIT_AXIS_LIMITS)
    axes.yaxis.set_major_locator(MaxNLocator(5, integer=True))
    axes.grid(axis="y")
    return _to_data_url(axes)


def _create_axes(
    x_label: str, y_label: str, *, width: float = 3.7, height: float = 2.8, left: float = 0.17
) -> Axes:
    """Create a figure of `width` x `height` inches, with the fraction `left` as its left margin."""
    # Margins and label positions are fixed, because automatic layout measures every text twice.
    right = 0.955
    bottom = 0.52 / height
    top_margin = 0.12 / height
    figure = Figure(figsize=(width, height))
    axes = figure.add_axes((left, bottom, right - left, 1 - bottom - top_margin))
    figure.text((left + right) / 2, 0.06 / height, x_label, ha="center", color=MUTED_TEXT_COLOR)
    figure.text(0.01, 0.5 + bottom / 2, y_label, va="center", rotation=90, color=MUTED_TEXT_COLOR)
    axes.set_title("", y=1)
    axes.xaxis.set_label_coords(0, 0)
    axes.yaxis.set_label_coords(0, 0)
    return axes


def _create_unit_square_axes(
    x_label: str, y_label: str, reference_ends: tuple[float, float] = (0, 1)
) -> Axes:
    """Create axes from 0% to 100% in both directions, with a dashed reference line."""
    axes = _create_axes(x_label, y_label)
    axes.set(xlim=UNIT_AXIS_LIMITS, ylim=UNIT_AXIS_LIMITS)
    axes.set_xticks(PERCENT_TICKS, PERCENT_TICK_LABELS)
    axes.set_yticks(PERCENT_TICKS, PERCENT_TICK_LABELS)
    axes.grid()
    axes.plot([0, 1], reference_ends, color=MUTED_TEXT_COLOR, linestyle="--", linewidth=0.8)
    return axes


def _format_powers_of_ten(exponents: range) -> list[str]:
    return [f"{10**exponent:,}" for exponent in exponents]


def _to_data_url(axes: Axes) -> str:
    figure = axes.get_figure(root=True)
    assert figure is not None
    buffer = io.BytesIO()
    empty_metadata = dict.fromkeys(["Creator", "Date", "Format", "Type"])
    figure.savefig(buffer, format="svg", metadata=empty_metadata)
    return f"data:image/svg+xml;base64,{b64encode(buffer.getvalue()).decode()}"
