"""Upload, train and predict on a temporary server: `python -m app.cli.demo`."""

import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from rich.console import Console

from app.cli import display
from app.web.example import generate_example
from widefold import Client

DEMO_METHODS = ("srf", "rpe")
MAX_DISPLAYED_FEATURES = 5
MAX_DISPLAYED_PREDICTIONS = 5
POLL_INTERVAL_SECONDS = 0.1
SHUTDOWN_TIMEOUT_SECONDS = 30


def main() -> None:
    # Exit by exception, so that the context managers stop the server and delete its data.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))
    with tempfile.TemporaryDirectory(prefix="widefold-demo-") as directory_name:
        directory = Path(directory_name)
        with _run_temporary_server(directory) as client:
            _run_demo(client, directory)
    display.print_line(
        "The demo server was stopped and its data deleted. `make run` starts a persistent server."
    )


def _run_demo(client: Client, directory: Path) -> None:
    example = generate_example()
    training_path = directory / "tumours.csv"
    training_path.write_bytes(example.training_csv)
    test_path = directory / "new.csv"
    test_path.write_bytes(example.test_csv)

    _print_heading("Upload: 30 measurements of breast tumours and 1,970 noise features")
    dataset = client.upload(training_path, label="diagnosis")
    display.print_dataset(dataset)

    jobs = [client.submit(dataset.id, method=method) for method in DEMO_METHODS]
    for job in jobs:
        _print_heading(f"Train {job.method} in the background, with cross-validation")
        with display.show_progress_bar() as update_progress:
            model = client.wait(job.id, update_progress)
        top_features = client.features(model.id, limit=MAX_DISPLAYED_FEATURES)
        display.print_model(model, client.metrics(model.id), top_features)
        _predict_test_samples(client, model.id, test_path)
    display.print_line()


def _predict_test_samples(client: Client, model_id: str, test_path: Path) -> None:
    result = client.predict(model_id, test_path)
    data_lines = test_path.read_text().splitlines()[1:]
    true_labels = [line.split(",")[1] for line in data_lines]
    confidences = display.format_confidences(result)
    rows = list(zip(result.ids, result.predictions, confidences, true_labels, strict=True))
    correct_count = sum(predicted == true_label for _, predicted, _, true_label in rows)
    display.print_line()
    display.print_line(
        f"Predictions for {len(rows)} new samples: {correct_count} are correct.", "bold"
    )
    display.print_table(
        ["Sample", "Predicted", ">Probability", "Diagnosis"], rows[:MAX_DISPLAYED_PREDICTIONS]
    )


def _print_heading(title: str) -> None:
    display.print_line()
    display.print_line(f"== {title}", "bold blue")


@contextmanager
def _run_temporary_server(data_directory: Path) -> Iterator[Client]:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    # Inherited WIDEFOLD_ settings could select a production database.
    environment = {
        name: value for name, value in os.environ.items() if "WIDEFOLD_" not in name.upper()
    }
    environment["WIDEFOLD_DATA_DIR"] = str(data_directory)
    command = [sys.executable, "-m", "app.cli.main", "serve", "--port", str(port)]
    log_path = data_directory / "server.log"
    with log_path.open("wb") as log_file, Client(f"http://127.0.0.1:{port}") as client:
        process = subprocess.Popen(command, env=environment, stdout=log_file, stderr=log_file)
        try:
            display.print_line(f"Starting a server at {client.url}")
            _wait_until_ready(client, process, log_path)
            yield client
        finally:
            process.terminate()
            try:
                process.wait(SHUTDOWN_TIMEOUT_SECONDS)
            finally:
                process.kill()


def _wait_until_ready(client: Client, process: subprocess.Popen[bytes], log_path: Path) -> None:
    with Console(stderr=True).status("The first start compiles the kernels."):
        while not client.is_ready():
            if process.poll() is not None:
                sys.exit(f"The server did not start:\n{log_path.read_text(errors='replace')}")
            time.sleep(POLL_INTERVAL_SECONDS)


if __name__ == "__main__":
    main()
