"""Commands that upload a dataset, and train, adapt or evaluate a model with it."""

import re
import shlex
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from app.cli.model_commands import print_model_summary
from app.cli.options import (
    DataFileArgument,
    DatasetOptions,
    DataSourceArgument,
    JobArgument,
    ModelArgument,
    SampleHandlingOptions,
    ServerOptions,
    TrainingOptions,
    parse_class_proportions,
    wrap_command,
)

if TYPE_CHECKING:
    from widefold.responses import StoredDataset
    from widefold.schemas.jobs import Job

DATASET_ID_PATTERN = re.compile(r"data_[0-9a-f]+")
# The default model name is the dataset name plus the method, and must fit the API's length limit.
MAX_NAME_PREFIX_LENGTH = 180

AliasOption = Annotated[str | None, typer.Option(help="Point this alias at the new model.")]
WaitOption = Annotated[bool, typer.Option(help="Wait for the model. Ctrl+C cancels the job.")]


@wrap_command
def upload_dataset(
    file: DataFileArgument,
    dataset_options: DatasetOptions,
    server: ServerOptions,
    name: Annotated[str | None, typer.Option(help="Dataset name. Default: the file name.")] = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Parse the file without storing it.")
    ] = False,
) -> None:
    """Store a file as a dataset, and show how it was parsed."""
    from app.cli import display

    send_file = server.client.preview if dry_run else server.client.upload
    options = {"name": name, **dataset_options.to_form_fields()}
    dataset = send_file(file, **options)
    server.print_result(dataset, lambda: display.print_dataset(dataset))


@wrap_command
def train_model(
    source: DataSourceArgument,
    dataset_options: DatasetOptions,
    training_options: TrainingOptions,
    server: ServerOptions,
    alias: AliasOption = None,
    wait: WaitOption = True,
) -> None:
    """Upload a file, cross-validate a method on it, and train a model."""
    if alias:
        _validate_alias_option(alias, wait)
    plan = training_options.to_plan()
    with _open_dataset(source, dataset_options, server) as dataset:
        method = training_options.method or "auto"
        plan.setdefault("name", f"{dataset.name[:MAX_NAME_PREFIX_LENGTH]} ({method})")
        job = server.client.submit(dataset.id, **plan)
    _follow_job(job, dataset, server, alias, wait)


@wrap_command
def adapt_model(
    model: ModelArgument,
    source: DataSourceArgument,
    dataset_options: DatasetOptions,
    server: ServerOptions,
    class_proportion: Annotated[
        list[str] | None,
        typer.Option(
            metavar="CLASS=FRACTION", help="A class's fraction of an unlabelled cohort. Repeatable."
        ),
    ] = None,
    absent_features: Annotated[
        Literal["zero"] | None,
        typer.Option(help="Set features that the file lacks to zero. Default: not measured."),
    ] = None,
    name: Annotated[
        str | None, typer.Option(help="Model name. Default: named after the dataset.")
    ] = None,
    alias: AliasOption = None,
    wait: WaitOption = True,
) -> None:
    """Make a new model for another site, from reference samples of that site."""
    from app.cli import display

    if alias:
        _validate_alias_option(alias, wait)
    proportions = parse_class_proportions(class_proportion)
    parent_id = server.client.model(model).id
    with _open_dataset(source, dataset_options, server) as dataset:
        name = name or f"{dataset.name[:MAX_NAME_PREFIX_LENGTH]} (adapted)"
        job = server.client.submit_adaptation(
            parent_id, dataset.id, proportions, absent_features=absent_features, name=name
        )
    if not server.as_json:
        display.print_warnings(job.warnings)
    _follow_job(job, dataset, server, alias, wait)


@wrap_command
def wait_for_job(job: JobArgument, server: ServerOptions) -> None:
    """Wait for a job to finish, and show its model."""
    model_id = _wait_for_model_id(job, server)
    print_model_summary(model_id, server)


@wrap_command
def evaluate_model(
    model: ModelArgument,
    source: DataSourceArgument,
    dataset_options: DatasetOptions,
    handling_options: SampleHandlingOptions,
    server: ServerOptions,
) -> None:
    """Evaluate a model on a labelled external cohort."""
    from app.cli import display

    model_id = server.client.model(model).id
    with _open_dataset(source, dataset_options, server) as dataset:
        evaluation = server.client.evaluate(model_id, dataset.id, **asdict(handling_options))
    result = {**dict(evaluation), "dataset": dataset}
    server.print_result(result, lambda: display.print_evaluation(evaluation))


def _follow_job(
    job: "Job", dataset: "StoredDataset", server: ServerOptions, alias: str | None, wait: bool
) -> None:
    """Wait for a new job, print its model and point `alias` at it; or only print the job."""
    from app.cli import display

    if not wait:
        message = f"Started. Follow it with: widefold wait {job.id}"
        server.print_result(job, lambda: display.print_line(message))
        return
    try:
        model_id = _wait_for_model_id(job.id, server)
    except KeyboardInterrupt:
        job = server.client.cancel(job.id)
        display.print_line(f"Job {job.id}: {job.status}.", stderr=True)
        raise
    print_model_summary(model_id, server, dataset)
    if alias:
        server.client.set_alias(alias, model_id)
    if not server.as_json:
        model_argument = shlex.quote(alias or model_id)
        display.print_line()
        display.print_line(f"Next: widefold report {model_argument}", "dim", stderr=True)
        display.print_line(f"      widefold predict {model_argument} FILE", "dim", stderr=True)


def _validate_alias_option(alias: str, wait: bool) -> None:
    """Reject an unusable --alias before training; the server would reject it only afterwards."""
    from widefold.schemas.aliases import validate_alias_name

    if not wait:
        raise typer.BadParameter(
            "An alias requires a trained model. Remove --no-wait.", param_hint="--alias"
        )
    try:
        validate_alias_name(alias)
    except ValueError as error:
        raise typer.BadParameter(str(error), param_hint="--alias") from None


@contextmanager
def _open_dataset(
    source: str, dataset_options: DatasetOptions, server: ServerOptions
) -> Iterator["StoredDataset"]:
    """Yield the dataset for `source`, which is a dataset id or the path of a file to upload.

    An uploaded file's dataset is deleted if the server rejects a request in the `with` block.
    """
    from app.cli import display
    from widefold import WidefoldError

    options = dataset_options.to_form_fields()
    is_dataset_id = bool(DATASET_ID_PATTERN.fullmatch(source)) and not Path(source).exists()
    if is_dataset_id and options:
        raise typer.BadParameter(
            f"Parsing options do not apply to the stored dataset {source}. Remove them, or pass "
            "the file instead of the id."
        )
    if is_dataset_id:
        dataset = server.client.dataset(source)
    else:
        dataset = server.client.upload(source, **options)
    if not server.as_json:
        display.print_dataset(dataset)
        display.print_line()
    try:
        yield dataset
    except WidefoldError as error:
        if not (is_dataset_id or error.is_outage):
            server.client.delete("datasets", dataset.id)
        raise


def _wait_for_model_id(job_id: str, server: ServerOptions) -> str:
    from app.cli import display

    with display.show_progress_bar() as update_progress:
        return server.client.wait(job_id, update_progress).id
