"""Commands that use a trained model."""

from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from app.cli.errors import ExitCode
from app.cli.options import (
    DataFileArgument,
    LayoutOptions,
    ModelArgument,
    OffsetOption,
    SampleHandlingOptions,
    ServerOptions,
    wrap_command,
)

if TYPE_CHECKING:
    from app.cli.local_prediction import LocalPredictor
    from widefold import Client
    from widefold.responses import StoredDataset

SUMMARY_FEATURE_COUNT = 10
DEFAULT_FEATURE_LIMIT = 20
MODEL_FILE_SUFFIX = ".widefold"

CsvOutputOption = Annotated[
    Path | None,
    typer.Option("--output", "-o", dir_okay=False, help="Write CSV here; - is standard output."),
]
FileOutputOption = Annotated[
    Path | None,
    typer.Option("--output", "-o", dir_okay=False, help="Output path. Default: named after MODEL."),
]


def print_model_summary(
    model: str, server: ServerOptions, dataset: "StoredDataset | None" = None
) -> None:
    """Fetch and print a model's scores and top features.

    `dataset` is added to the JSON output. Its warnings, already printed, are not repeated.
    """
    from app.cli import display

    stored_model = server.client.model(model)
    metrics = server.client.metrics(stored_model.id)
    top_features = server.client.features(
        stored_model.id, limit=SUMMARY_FEATURE_COUNT, in_panel=True
    )
    result = {**dict(stored_model), "metrics": metrics, "top_features": top_features.items}
    if dataset:
        result["dataset"] = dataset
    printed_warnings = dataset.warnings if dataset else []
    server.print_result(
        result, lambda: display.print_model(stored_model, metrics, top_features, printed_warnings)
    )


@wrap_command
def show_model(model: ModelArgument, server: ServerOptions) -> None:
    """Show a model's scores, its baselines and its top features."""
    print_model_summary(model, server)


@wrap_command
def predict_file(
    model: Annotated[
        str, typer.Argument(metavar="MODEL", help="A model id, an alias or a .widefold file.")
    ],
    file: DataFileArgument,
    layout_options: LayoutOptions,
    handling_options: SampleHandlingOptions,
    server: ServerOptions,
    output: CsvOutputOption = None,
    explain: Annotated[
        int | None,
        typer.Option(metavar="N", help="List the N features that moved each prediction most."),
    ] = None,
) -> None:
    """Predict the class of each sample in a file. Exits with 7 if any sample is rejected."""
    from app.cli import display
    from widefold.schemas.predictions import count_statuses

    if output and any(_is_same_file(output, path) for path in (file, Path(model))):
        raise typer.BadParameter(
            f"{output} is the input file. Choose another path.", param_hint="--output"
        )
    predictor = _select_predictor(model, server)
    options = layout_options.to_form_fields() | asdict(handling_options)
    if explain is not None:
        options["explain"] = explain
    if output is None:
        result = predictor.predict(model, file, **options)
        fields = result.model_dump(exclude_unset=True)
        server.print_result(fields, lambda: display.print_predictions(result))
        status_counts = count_statuses(result.statuses)
    else:
        csv_result = predictor.predict_csv(model, file, **options)
        display.print_warnings(csv_result.warnings)
        _write_output(csv_result.content, output, server)
        status_counts = csv_result.status_counts
    if not server.as_json and (status_counts.get("shifted") or status_counts.get("rejected")):
        display.print_line(display.format_status_counts(status_counts), "yellow", stderr=True)
    if status_counts.get("rejected"):
        raise typer.Exit(ExitCode.SAMPLES_REJECTED)


@wrap_command
def list_features(
    model: ModelArgument,
    server: ServerOptions,
    limit: Annotated[
        int | None,
        typer.Option(help=f"Number of features. Default: {DEFAULT_FEATURE_LIMIT}, or all as CSV."),
    ] = None,
    offset: OffsetOption = 0,
    in_panel: Annotated[bool, typer.Option("--in-panel", help="List only the panel.")] = False,
    output: CsvOutputOption = None,
) -> None:
    """List a model's features by rank."""
    from app.cli import display

    query = {"offset": offset}
    if in_panel:
        query["in_panel"] = True
    if limit is not None:
        query["limit"] = limit
    if output:
        _write_output(server.client.features_csv(model, **query), output, server)
        return
    query.setdefault("limit", DEFAULT_FEATURE_LIMIT)
    page = server.client.features(model, **query)
    server.print_result(page, lambda: display.print_features(page))


@wrap_command
def show_equation(model: ModelArgument, server: ServerOptions) -> None:
    """Show the equation of a logistic model."""
    from app.cli import display

    equation = server.client.equation(model)
    server.print_result(equation, lambda: display.print_equation(equation))


@wrap_command
def save_report(
    model: ModelArgument, server: ServerOptions, output: FileOutputOption = None
) -> None:
    """Save a model's report as one HTML file."""
    html = server.client.report(model)
    _write_output(html.encode(), output or Path(f"{model}.html"), server)


@wrap_command
def export_model(
    model: ModelArgument, server: ServerOptions, output: FileOutputOption = None
) -> None:
    """Save a model as one file, for another server or for Python."""
    content = server.client.export_model(model)
    _write_output(content, output or Path(f"{model}{MODEL_FILE_SUFFIX}"), server)


def _select_predictor(model: str, server: ServerOptions) -> "Client | LocalPredictor":
    """Return the client, unless `model` is a path. An id or an alias contains no slash."""
    if "/" in model or (model.endswith(MODEL_FILE_SUFFIX) and Path(model).is_file()):
        from app.cli.local_prediction import LocalPredictor

        return LocalPredictor()
    return server.client


def _is_same_file(first: Path, second: Path) -> bool:
    return first.exists() and second.exists() and first.samefile(second)


def _write_output(content: bytes, path: Path, server: ServerOptions) -> None:
    from app.cli import display

    if path == Path("-"):
        typer.echo(content, nl=False)
        return
    path.write_bytes(content)
    server.print_result({"path": str(path)}, lambda: display.print_line(f"Wrote {path}"))
