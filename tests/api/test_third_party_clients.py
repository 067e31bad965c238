"""Tests with third-party clients.

Their dependency pins conflict with widefold's, so `make install-clients` installs them in a
separate virtual environment.
"""

import json
import os
import subprocess
from pathlib import Path

import numpy as np
import pytest

from tests.api_helpers import parse_response, predict_json, train_over_http, upload_dataset
from tests.example_data import make_rows
from tests.harness import ServerProcess

TEST_DIRECTORY = Path(__file__).parent


@pytest.fixture
def clients_bin_directory():
    directory = TEST_DIRECTORY.parents[1] / ".venv-clients" / "bin"
    if not directory.exists():
        skip_or_fail = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
        skip_or_fail("run `make install-clients` first")
    return directory


def run_command(*command, **options):
    result = subprocess.run(command, capture_output=True, text=True, timeout=900, **options)
    assert result.returncode == 0, result.stdout[-8000:] + result.stderr[-4000:]
    return result.stdout


def test_tritonclient_and_kserve_match_json_predictions(clients_bin_directory, server, model):
    rows, labels = make_rows(5, seed=1)
    probabilities = predict_json(server.client, model, rows=rows)["probabilities"]
    rows.append([0] * len(rows[0]))
    expected = {
        "labels": [*labels, ""],
        "probabilities": np.float32([*probabilities, [0, 0, 0]]).tolist(),
        "statuses": ["ok"] * 5 + ["rejected"],
    }
    script = TEST_DIRECTORY / "protocol_clients.py"
    results = json.loads(
        run_command(
            clients_bin_directory / "python", script, server.url, model, input=json.dumps(rows)
        )
    )
    assert results == [expected] * 8


@pytest.mark.slow
def test_schemathesis_finds_no_server_error(clients_bin_directory, database_url, tmp_path):
    # Schemathesis deletes resources and queues jobs, so it cannot use the shared server.
    with ServerProcess(database_url) as server:
        dataset = upload_dataset(server.client)
        model = train_over_http(server.client, dataset)
        parse_response(server.client.put("/v1/aliases/fuzz-target", json={"model_id": model}))
        # Half of the requests use existing ids, so that they do not all end in a 404.
        (tmp_path / "schemathesis.toml").write_text(
            f'[dictionaries.ids]\nvalues = ["{model}", "{dataset}", "fuzz-target"]\n[parameters]\n'
            + "".join(
                f'"{name}" = {{ dictionary = "ids", probability = 0.5 }}\n'
                for name in ("path.id", "path.name", "body.dataset_id", "body.model_id")
            )
            + '"query.wait" = 0\n'
        )
        options = [
            "--checks=not_a_server_error,response_schema_conformance,status_code_conformance",
            "--phases=examples,coverage,fuzzing",
            f"--max-examples={os.environ.get('WIDEFOLD_TEST_EXAMPLES', '15')}",
            "--seed=0",
        ]
        run_command(
            clients_bin_directory / "schemathesis",
            "run",
            f"{server.url}/openapi.json",
            *options,
            cwd=tmp_path,
        )
        assert all(
            line["status"] < 500
            for line in server.get_log_events("request")
            if "health" not in str(line["route"])
        )
