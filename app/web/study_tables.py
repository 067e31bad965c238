"""The tables of batches, covariates and the operating point, for the report and the terminal."""

from typing import NamedTuple

from app.core.errors import format_names
from app.web.formatting import format_percent, format_percent_interval, format_score
from widefold.schemas.metrics import Metrics, OperatingPointScores
from widefold.schemas.scores import Estimate, Scores
from widefold.schemas.study_design import BatchAnalysis, CovariateAnalysis

MAX_DISPLAYED_BATCHES = 30
_MAX_DISPLAYED_CLASSES = 4
_SCORE_TITLES = (">Accuracy", ">Balanced", ">AUC")


class StudyTable(NamedTuple):
    title: str
    caption: str
    column_titles: list[str]  # the prefix ">" marks a numeric column
    rows: list[list[str]]


def list_study_tables(metrics: Metrics) -> list[StudyTable]:
    tables = []
    if metrics.operating_point:
        tables.append(_build_operating_point_table(metrics.operating_point, metrics))
    if metrics.batch:
        tables.append(_build_batch_summary_table(metrics.batch, metrics))
        tables.append(_build_per_batch_table(metrics.batch))
    if metrics.covariates:
        tables.append(_build_covariate_table(metrics.covariates))
    return tables


def format_scores(scores: Scores) -> list[str]:
    return [
        format_percent(scores.accuracy),
        format_percent(scores.balanced_accuracy),
        format_score(scores.auc),
    ]


def _build_operating_point_table(point: OperatingPointScores, metrics: Metrics) -> StudyTable:
    caption = (
        f"{format_names([point.positive_class])} is predicted at a probability of at least "
        f"{point.threshold:.4g}, for a target {point.target.rate_name} of "
        f"{format_percent(point.target.rate)}. "
    )
    if metrics.source == "cross_validation":
        caption += "Each fold chose its own threshold. "
    caption += f"The predictive values assume a prevalence of {format_percent(point.prevalence)}."
    rows = [
        [
            name.replace("_", " ").capitalize(),
            format_percent(getattr(point, name)),
            format_percent_interval(interval) if interval else "n/a",
        ]
        for name, interval in point.intervals
    ]
    return StudyTable("Operating point", caption, ["Rate", ">Value", ">95% interval"], rows)


def _build_batch_summary_table(analysis: BatchAnalysis, metrics: Metrics) -> StudyTable:
    name = format_names([analysis.name])
    scores_by_title: dict[str, Scores] = {"Cross-validation": metrics}
    if metrics.confounded:
        caption = f"{name} determines the class, so the batch alone can explain these scores."
    else:
        caption = (
            f"Samples are weighted so that every batch of {name} has the same class proportions. "
            "Without the weights, the batch alone can raise a score."
        )
        scores_by_title["Cross-validation, without weights"] = analysis.unweighted
    scores_by_title["Leave one batch out"] = analysis.leave_one_batch_out
    rows = [[title, *format_scores(scores)] for title, scores in scores_by_title.items()]
    return StudyTable("Batches", caption, ["Validation", *_SCORE_TITLES], rows)


def _build_per_batch_table(analysis: BatchAnalysis) -> StudyTable:
    caption = "“Left out” is the score of a model that was trained on the other batches."
    if len(analysis.per_batch) > MAX_DISPLAYED_BATCHES:
        caption += f" These are the first {MAX_DISPLAYED_BATCHES} of {len(analysis.per_batch):,}."
    rows = [
        [
            batch.name or "(no value)",
            _format_class_counts(batch.class_counts),
            *format_scores(batch.cross_validation)[1:],
            *format_scores(batch.left_out)[1:],
        ]
        for batch in analysis.per_batch[:MAX_DISPLAYED_BATCHES]
    ]
    titles = ["Batch", "Samples", ">Balanced", ">AUC", ">Balanced, left out", ">AUC, left out"]
    return StudyTable("Batch by batch", caption, titles, rows)


def _format_class_counts(class_counts: dict[str, int]) -> str:
    if len(class_counts) > _MAX_DISPLAYED_CLASSES:
        return f"{sum(class_counts.values()):,} in {len(class_counts):,} classes"
    return ", ".join(f"{count:,} {name}" for name, count in class_counts.items())


def _build_covariate_table(analysis: CovariateAnalysis) -> StudyTable:
    gain = analysis.gain
    is_significant = (gain.auc or gain.balanced_accuracy).interval.low > 0
    caption = (
        f"On the same folds, the measurements {'add' if is_significant else 'do not clearly add'} "
        f"to {format_names(analysis.names)}. The served model uses only the measurements."
    )
    rows = [
        ["Covariates alone", *format_scores(analysis.covariates)],
        ["Measurements alone", *format_scores(analysis.measurements)],
        ["Both", *format_scores(analysis.both)],
        [
            "Gain of both over covariates",
            _format_gain(gain.accuracy, "+.1%"),
            _format_gain(gain.balanced_accuracy, "+.1%"),
            _format_gain(gain.auc, "+.3f"),
        ],
    ]
    return StudyTable("Covariates", caption, ["Inputs", *_SCORE_TITLES], rows)


def _format_gain(gain: Estimate | None, number_format: str) -> str:
    if gain is None:
        return "n/a"
    value, low, high = (
        format(number, number_format)
        for number in (gain.value, gain.interval.low, gain.interval.high)
    )
    return f"{value} ({low} to {high})"
