"""Commands that list, delete, cancel, alias and import resources, and write the example."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from app.cli.options import JobArgument, OffsetOption, ServerOptions, wrap_command

if TYPE_CHECKING:
    from widefold.client import CollectionName

COLLECTIONS_BY_RESOURCE_TYPE: "dict[str, CollectionName]" = {
    "dataset": "datasets",
    "job": "jobs",
    "model": "models",
    "alias": "aliases",
}


@wrap_command
def list_collection(
    collection: Annotated[Literal["datasets", "jobs", "models", "aliases"], typer.Argument()],
    server: ServerOptions,
    dataset: Annotated[str | None, typer.Option(help="Filter by this dataset id.")] = None,
    limit: Annotated[int, typer.Option(help="Maximum number of items.")] = 50,
    offset: OffsetOption = 0,
) -> None:
    """List datasets, jobs, models or aliases, newest first."""
    from app.cli import display

    if dataset and collection not in ("jobs", "models"):
        raise typer.BadParameter(
            f"This filter applies to jobs and models, not to {collection}.", param_hint="--dataset"
        )
    filters = {"dataset_id": dataset} if dataset else {}
    fetch_page = getattr(server.client, collection)
    page = fetch_page(limit=limit, offset=offset, **filters)
    server.print_result(page, lambda: display.print_collection(collection, page))


@wrap_command
def delete_resources(
    resource_type: Annotated[Literal["dataset", "job", "model", "alias"], typer.Argument()],
    ids: Annotated[list[str], typer.Argument(help="One or more ids or alias names.")],
    server: ServerOptions,
) -> None:
    """Delete datasets, jobs, models or aliases permanently."""
    from app.cli import display

    for resource_id in ids:
        server.client.delete(COLLECTIONS_BY_RESOURCE_TYPE[resource_type], resource_id)
        if not server.as_json:
            display.print_line(f"Deleted {resource_type} {resource_id}")
    server.print_result({"deleted": ids}, lambda: None)


@wrap_command
def cancel_job(job: JobArgument, server: ServerOptions) -> None:
    """Cancel a job."""
    from app.cli import display

    updated_job = server.client.cancel(job)
    message = f"Job {updated_job.id}: {updated_job.status}."
    server.print_result(updated_job, lambda: display.print_line(message))


@wrap_command
def update_alias(
    name: Annotated[str, typer.Argument(help="The alias, which callers use as a model id.")],
    server: ServerOptions,
    model: Annotated[str | None, typer.Argument(help="A model id or another alias.")] = None,
    rollback: Annotated[
        bool, typer.Option("--rollback", help="Restore the alias's previous model.")
    ] = False,
) -> None:
    """Point an alias at a model, or roll it back."""
    from app.cli import display

    if bool(model) == rollback:
        raise typer.BadParameter("Specify exactly one of MODEL and --rollback.")
    alias = server.client.set_alias(name, model) if model else server.client.roll_back(name)
    message = f"{alias.name} now points to {alias.model_id}"
    server.print_result(alias, lambda: display.print_line(message))


@wrap_command
def import_model(
    file: Annotated[Path, typer.Argument(exists=True, dir_okay=False, help="An exported model.")],
    server: ServerOptions,
    name: Annotated[str | None, typer.Option(help="A name for the model.")] = None,
) -> None:
    """Store a model that a server exported."""
    from app.cli import display

    model = server.client.import_model(file, name)
    server.print_result(model, lambda: display.print_line(f"Imported as {model.id}"))


@wrap_command
def write_example(
    file: Annotated[Path, typer.Argument(dir_okay=False, help="Output path of the training data.")],
    new: Annotated[
        Path | None, typer.Option(dir_okay=False, help="Also write new samples to predict here.")
    ] = None,
) -> None:
    """Write an example dataset: 30 measurements of breast tumours and 1,970 noise features."""
    from app.cli import display
    from app.web.example import generate_example

    example = generate_example()
    for path, content in ((file, example.training_csv), (new, example.test_csv)):
        if path is None:
            continue
        if path.exists() and path.read_bytes() != content:
            raise typer.BadParameter(f"{path} exists with different content. Choose another path.")
        path.write_bytes(content)
        display.print_line(f"Wrote {path}")
