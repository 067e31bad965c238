"""Terminal output. Results go to standard output; progress and warnings go to standard error."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import typer
from rich.cells import cell_len
from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn
from rich.text import Text

from app.cli.errors import escape_control_characters
from app.core.errors import format_names
from app.web.formatting import (
    FORMAT_TITLES,
    format_adaptation,
    format_count,
    format_normalization,
    format_p_value,
    format_percent,
    format_percent_interval,
    get_method_title,
)
from app.web.score_summary import format_headline, format_interpretation, get_scores_by_classifier
from app.web.study_tables import SCORE_TITLES, format_scores, list_study_tables
from widefold.client import ProgressCallback
from widefold.responses import DatasetPreview
from widefold.schemas.base import Notice, Page
from widefold.schemas.equations import Equation
from widefold.schemas.features import FeaturePage
from widefold.schemas.jobs import Job
from widefold.schemas.metrics import CohortEvaluation, Metrics
from widefold.schemas.models import StoredModel
from widefold.schemas.predictions import PredictResponse, SampleStatus

MAX_DISPLAYED_CLASSES = 12
MAX_DISPLAYED_EXCLUDED_COLUMNS = 5
# A longer cell is printed in full, but does not widen its column.
MAX_COLUMN_WIDTH = 60

# For each collection, the column titles and the functions that extract an item's cell values.
COLLECTION_COLUMNS: dict[str, dict[str, Callable[[Any], object]]] = {
    "datasets": {
        "Id": lambda dataset: dataset.id,
        "Name": lambda dataset: dataset.name,
        ">Samples": lambda dataset: f"{dataset.n_samples:,}",
        ">Features": lambda dataset: f"{dataset.n_features:,}",
        "Label": lambda dataset: dataset.label,
    },
    "jobs": {
        "Id": lambda job: job.id,
        "Name": lambda job: job.name,
        "Method": lambda job: job.method,
        "Status": lambda job: job.status,
        "Result": lambda job: job.model_id or job.error or f"{job.progress:.0%}",
    },
    "models": {
        "Id": lambda model: model.id,
        "Name": lambda model: model.name,
        "Method": lambda model: model.method,
        ">Accuracy": lambda model: format_percent(model.score.accuracy),
        ">95% interval": lambda model: format_percent_interval(model.score.accuracy_interval),
        "": lambda model: "confounded with the batch" if model.score.confounded else None,
    },
    "aliases": {"Name": lambda alias: alias.name, "Id": lambda alias: alias.model_id},
}


def print_line(text: str = "", style: str = "", *, stderr: bool = False) -> None:
    """Print `text` in a Rich `style`, without interpreting markup or control characters."""
    console = Console(stderr=stderr)
    styled_text = Text(escape_control_characters(text), style)
    console.print(styled_text, soft_wrap=not console.is_terminal)


def print_warnings(warnings: Iterable[Notice]) -> None:
    for warning in warnings:
        print_line(f"Warning: {warning.message}", "yellow", stderr=True)


def print_table(column_titles: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print aligned columns. A title with the prefix ">" marks a right-aligned column.

    Rich's `Table` is too slow for the row count of a large cohort.
    """
    cell_rows = [[title.removeprefix(">") for title in column_titles]]
    for row in rows:
        cell_rows.append(["" if cell is None else escape_control_characters(cell) for cell in row])
    columns = zip(*cell_rows, strict=True)
    widths = [min(max(map(cell_len, column)), MAX_COLUMN_WIDTH) for column in columns]

    def align_row(cells: Sequence[str]) -> str:
        padded_cells = []
        for title, cell, width in zip(column_titles, cells, widths, strict=True):
            padding = " " * (width - cell_len(cell))
            padded_cells.append(padding + cell if title.startswith(">") else cell + padding)
        return "  ".join(padded_cells).rstrip()

    header_line, *body_lines = map(align_row, cell_rows)
    typer.secho(header_line, bold=True)
    typer.echo("".join(f"{line}\n" for line in body_lines), nl=False)


@contextmanager
def show_progress_bar() -> Iterator[ProgressCallback]:
    """Yield a callback that shows a job's progress, if standard error is a terminal."""
    console = Console(stderr=True)
    with Progress(
        BarColumn(),
        TaskProgressColumn(),
        TimeElapsedColumn(),
        TextColumn("{task.description}", markup=False),
        console=console,
        transient=True,
        disable=not console.is_terminal,
    ) as progress:
        task_id = progress.add_task("", total=1)

        def update_progress(job: Job) -> None:
            description = "waiting for a worker" if job.status == "queued" else job.stage
            progress.update(task_id, completed=job.progress, description=description)

        yield update_progress


def print_dataset(dataset: DatasetPreview) -> None:
    sample_count = format_count(dataset.n_samples, "sample")
    feature_count = format_count(dataset.n_features, "feature")
    print_line(f"{dataset.name}: {sample_count}, {feature_count}", "bold")
    for title, value in _list_dataset_properties(dataset):
        if value:
            print_line(f"  {title:<11}{value}")
    print_warnings(dataset.warnings)


def _list_dataset_properties(dataset: DatasetPreview) -> list[tuple[str, str | None]]:
    reading = dataset.reading
    format_title = FORMAT_TITLES.get(reading["format"], reading["format"])
    grouping = reading["grouping"]
    annotations = reading.get("annotations", [])
    covariate_names = [item["name"] for item in annotations if item["role"] == "covariate"]
    unlabeled_count = reading["n_unlabelled"]
    return [
        ("Read as", f"{format_title}, samples in {reading['orientation']}"),
        ("Sample ids", reading["id_column"]),
        ("Label", dataset.label),
        ("Classes", _format_class_counts(dataset.classes)),
        ("Groups", grouping["explanation"] if grouping else None),
        ("Batch", reading.get("batch")),
        ("Covariates", ", ".join(covariate_names)),
        ("No label", format_count(unlabeled_count, "sample") if unlabeled_count else None),
        *(("Left out", _format_exclusion(exclusion)) for exclusion in reading["left_out"]),
        ("Dataset", dataset.id),
    ]


def _format_class_counts(class_counts: dict[str, int]) -> str:
    entries = [f"{name} ({count:,})" for name, count in class_counts.items()]
    if len(entries) > MAX_DISPLAYED_CLASSES:
        entries[MAX_DISPLAYED_CLASSES:] = ["..."]
    return ", ".join(entries)


def _format_exclusion(exclusion: dict[str, Any]) -> str:
    """Format the JSON form of an `ExcludedColumns`."""
    displayed_names = exclusion["names"][:MAX_DISPLAYED_EXCLUDED_COLUMNS]
    omitted_count = exclusion["count"] - len(displayed_names)
    suffix = f" and {omitted_count:,} more" if omitted_count > 0 else ""
    return f"{format_names(displayed_names)}{suffix}. {exclusion['explanation']}"


def print_scores(metrics: Metrics) -> None:
    print_line(format_headline(metrics), "bold")
    print_line(format_interpretation(metrics))
    print_line()
    rows = [
        [classifier_name, *format_scores(scores)]
        for classifier_name, scores in get_scores_by_classifier(metrics).items()
    ]
    print_table(["", *SCORE_TITLES], rows)
    if metrics.permutation_test:
        print_line(f"Against shuffled labels, p = {metrics.permutation_test.p_value:.3g}.")
    for table in list_study_tables(metrics):
        print_line()
        print_line(table.title, "bold")
        print_line(table.caption)
        print_table(table.column_titles, table.rows)


def print_model(
    model: StoredModel,
    metrics: Metrics,
    top_features: FeaturePage,
    printed_warnings: Sequence[Notice] = (),
) -> None:
    """Print a model's summary, and those of its warnings that are not in `printed_warnings`."""
    print_line(f"{get_method_title(model.method)}, model {model.id}", "bold")
    print_line(f"Normalization: {format_normalization(model.normalization)}.")
    if model.adaptation:
        print_line(format_adaptation(model.adaptation))
    print_scores(metrics)
    print_line()
    print_features(top_features)
    print_warnings(warning for warning in model.warnings if warning not in printed_warnings)


def print_features(page: FeaturePage) -> None:
    rows = [
        [
            feature.rank,
            feature.name,
            feature.high_in,
            format_p_value(feature.q_value),
            format_percent(feature.reliance),
            format_percent(feature.stability, decimals=0),
        ]
        for feature in page.items
    ]
    print_table([">Rank", "Feature", "High in", ">q-value", ">Reliance", ">Stability"], rows)


def print_equation(equation: Equation) -> None:
    print_line("logit = intercept + sum of coefficient * x; the probabilities are its softmax.")
    normalization = equation.normalization
    print_line(
        f"x is the value v after the normalization {normalization.method}: {normalization.formula}"
    )
    if equation.log_transform:
        print_line("It is then replaced by sign(x) log2(1 + |x|).")
    rows = [["(intercept)", *(f"{value:.7g}" for value in equation.intercepts.values()), None]]
    for term in equation.terms:
        name = term.name if term.level is None else f"{term.name} = {term.level}"
        numbers = (*term.coefficients.values(), term.missing_value)
        rows.append([name, *(f"{number:.7g}" for number in numbers)])
    print_table(["Term", *(f">{name}" for name in equation.intercepts), ">x if blank"], rows)
    if normalization.references:
        print_line("--json also has the constants of the normalization.", "dim", stderr=True)


def print_predictions(result: PredictResponse) -> None:
    """Print one line per sample, with a column of reasons if any sample has one."""
    column_titles = ["Sample", "Predicted", ">Probability", "Status"]
    rows: list[list[str | None]] = [
        list(cells)
        for cells in zip(
            result.ids, result.predictions, format_confidences(result), result.statuses, strict=True
        )
    ]
    if any(result.reasons):
        column_titles.append("Reason")
        for row, reason in zip(rows, result.reasons, strict=True):
            row.append(reason.message if reason else None)
    print_table(column_titles, rows)
    if result.explanations and any(result.explanations):
        print_line()
        print_explanations(result)
    print_warnings(result.warnings)


def print_explanations(result: PredictResponse) -> None:
    print_line("A positive contribution, in log-odds, is toward the predicted class.")
    samples = zip(result.ids, result.predictions, result.explanations or [], strict=True)
    rows = (
        [
            sample_id,
            label,
            item.name,
            "missing" if item.value is None else item.value,
            f"{item.contribution:+.3g}",
        ]
        for sample_id, label, items in samples
        for item in items or []
    )
    print_table(["Sample", "Predicted", "Feature", ">Value", ">Contribution"], rows)


def format_confidences(result: PredictResponse) -> list[str | None]:
    """Format the probability of each predicted class. A rejected sample has none."""
    return [
        format_percent(probabilities[result.classes.index(label)])
        if label and probabilities
        else None
        for label, probabilities in zip(result.predictions, result.probabilities, strict=True)
    ]


def format_status_counts(status_counts: Mapping[SampleStatus, int]) -> str:
    counts = ", ".join(f"{count:,} {status}" for status, count in status_counts.items())
    return f"Samples: {counts}."


def print_evaluation(evaluation: CohortEvaluation) -> None:
    if evaluation.status_counts:
        print_line(format_status_counts(evaluation.status_counts))
    print_scores(evaluation)
    print_warnings(evaluation.warnings)


def print_collection(collection: str, page: Page[Any]) -> None:
    columns = COLLECTION_COLUMNS[collection]
    if page.items:
        rows = ([get_cell(item) for get_cell in columns.values()] for item in page.items)
        print_table(list(columns), rows)
    if page.total > len(page.items):
        message = f"{len(page.items):,} of {page.total:,}; see --limit and --offset."
        print_line(message, "dim", stderr=True)
    elif not page.items:
        print_line(
            f"No {collection} yet. To get started, see `widefold train --help`.", stderr=True
        )
