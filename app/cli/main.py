"""The `widefold` entry point. Commands import heavy modules lazily, so that --help is fast."""

import io
import sys
from collections.abc import Callable
from typing import Annotated

import typer

from app.cli import management_commands, model_commands, training_commands


def start_server(
    host: Annotated[str, typer.Option(help="Address to listen on.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="Port to listen on.")] = 8000,
    workers: Annotated[int, typer.Option(min=1, help="Number of API processes.")] = 1,
    job_workers: Annotated[
        int, typer.Option(min=0, help="Number of training processes; 0 disables training.")
    ] = 1,
) -> None:
    """Migrate the database, serve the API and the console, and run training jobs."""
    from app import server

    server.run_server(host, port, workers, job_workers)


def start_worker() -> None:
    """Run training jobs from the database's queue, without serving the API."""
    from app import server

    server.run_worker()


def run_migrations() -> None:
    """Upgrade the database schema to this release."""
    from app import server

    server.migrate_database()


def build_cli() -> typer.Typer:
    cli = typer.Typer(
        help="Classify wide data: few rows, very many features.",
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
    )
    commands_by_help_panel: dict[str, dict[str, Callable[..., None]]] = {
        "Run the service": {
            "serve": start_server,
            "worker": start_worker,
            "migrate": run_migrations,
        },
        "Train": {
            "example": management_commands.write_example,
            "upload": training_commands.upload_dataset,
            "train": training_commands.train_model,
            "wait": training_commands.wait_for_job,
            "cancel": management_commands.cancel_job,
        },
        "Use a model": {
            "show": model_commands.show_model,
            "features": model_commands.list_features,
            "equation": model_commands.show_equation,
            "report": model_commands.save_report,
            "predict": model_commands.predict_file,
            "evaluate": training_commands.evaluate_model,
            "adapt": training_commands.adapt_model,
        },
        "Manage": {
            "list": management_commands.list_collection,
            "delete": management_commands.delete_resources,
            "alias": management_commands.update_alias,
            "export": model_commands.export_model,
            "import": management_commands.import_model,
        },
    }
    for help_panel, commands in commands_by_help_panel.items():
        for name, function in commands.items():
            cli.command(name, rich_help_panel=help_panel)(function)
    return cli


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        # Feature and class names may contain characters that the stream's encoding lacks.
        sys.stdout.reconfigure(errors="backslashreplace")
    cli = build_cli()
    cli(prog_name="widefold")


if __name__ == "__main__":
    main()
