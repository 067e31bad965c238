"""`widefold --help`, `widefold example` and the demo, none of which needs a running server."""

import os
import subprocess
import sys

import psutil
from typer.testing import CliRunner

from app.cli.errors import ExitCode
from app.cli.main import build_cli
from tests.harness import wait_until

HEAVY_MODULES = {"numpy", "pydantic", "httpx", "fastapi", "sqlalchemy", "matplotlib"}


def has_process_with_tmpdir(directory):
    return any(
        (process.info["environ"] or {}).get("TMPDIR") == str(directory)
        for process in psutil.process_iter(["environ"])
    )


def test_help_imports_no_heavy_modules():
    command = [sys.executable, "-X", "importtime", "-m", "app.cli.main", "--help"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    imported_modules = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert "predict" in result.stdout
    assert "typer" in imported_modules
    assert not imported_modules & HEAVY_MODULES


def test_example_does_not_overwrite_existing_file(tmp_path):
    path = tmp_path / "existing.csv"
    path.write_text("user data")
    result = CliRunner().invoke(build_cli(), ["example", str(path)])
    assert result.exit_code == ExitCode.USAGE_ERROR
    assert path.read_text() == "user data"


def test_demo_trains_both_methods_and_cleans_up(tmp_path):
    environment = os.environ | {
        "TMPDIR": str(tmp_path),
        "WIDEFOLD_DATABASE_URL": f"sqlite:///{tmp_path}/user.db",
    }
    command = [sys.executable, "-m", "app.cli.demo"]
    result = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    for expected in ("of samples it had not seen", "Stability", "Predictions for 40 new samples"):
        assert result.stdout.count(expected) == 2
    assert "worst perimeter" in result.stdout
    assert not list(tmp_path.iterdir())
    wait_until(lambda: not has_process_with_tmpdir(tmp_path), timeout=10)
