"""Startup errors, and the checks of the container files that need no Docker engine."""

import json
import re
import socket
import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from sqlalchemy import make_url

from tests.api_helpers import submit_job, upload_dataset, wait_for_job
from tests.harness import (
    WIDEFOLD_COMMAND,
    ServerProcess,
    WorkerProcess,
    build_environment,
    wait_until,
)

ROOT = Path(__file__).parents[1]
COMPOSE_TEXT = (ROOT / "docker-compose.yml").read_text()


def get_startup_error(data_dir, *arguments, **settings):
    """Run a widefold command that must fail at startup, and return its one-line error."""
    env = build_environment(**{"data_dir": data_dir} | settings)
    result = subprocess.run(
        [*WIDEFOLD_COMMAND, *arguments], env=env, capture_output=True, text=True, timeout=300
    )
    [line] = result.stderr.splitlines()
    assert result.returncode == 1
    assert "secret" not in line
    return line


@pytest.mark.parametrize("host", ["0.0.0.0", "::", ""])
def test_non_loopback_host_requires_keys(tmp_path, host):
    assert "Set WIDEFOLD_API_KEYS" in get_startup_error(
        tmp_path, "serve", "--host", host, "--port", "0"
    )


def test_startup_error_names_port_in_use(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = str(listener.getsockname()[1])
        assert f"{port}: Address already in use" in get_startup_error(
            tmp_path, "serve", "--port", port
        )


def test_startup_error_names_invalid_settings(tmp_path):
    line = get_startup_error(
        tmp_path, "worker", job_seconds="soon", database_url="mysql://me:secret@/x"
    )
    assert "WIDEFOLD_JOB_SECONDS" in line
    assert "WIDEFOLD_DATABASE_URL: Expected postgresql://" in line


def test_startup_error_names_unusable_data_dir(tmp_path):
    (tmp_path / "widefold.db").write_text("gene,label\n" * 100)
    assert "not a database. Check WIDEFOLD_DATA_DIR" in get_startup_error(tmp_path, "migrate")
    assert "Check WIDEFOLD_DATA_DIR" in get_startup_error(tmp_path / "widefold.db", "migrate")


def test_startup_error_names_postgres_failure(tmp_path, postgres):
    url = make_url(postgres.get_url("missing")).set(password="secret")
    with socket.socket() as non_listening_socket:
        non_listening_socket.bind(("127.0.0.1", 0))
        down_url = url.set(port=non_listening_socket.getsockname()[1])
        for invalid_url, cause in ((url, "does not exist"), (down_url, "refused")):
            url_text = invalid_url.render_as_string(hide_password=False)
            assert cause in get_startup_error(tmp_path, "migrate", database_url=url_text)


@pytest.mark.slow
def test_logs_and_command_lines_omit_secrets(postgres):
    url = postgres.create_database().replace("widefold@", "widefold:secret-password@")
    settings = {"api_keys": "secret-key", "log_level": "debug", "job_second": 1}
    with ServerProcess(url, **settings) as server:
        job_id = submit_job(server.client, upload_dataset(server.client))
        assert wait_for_job(server.client, job_id)["model_id"]
        postgres.stop()
        try:
            assert server.client.get("/v1/jobs").status_code == 503
            wait_until(lambda: server.get_log_events("heartbeat failed"))
        finally:
            postgres.start()
        assert not any(
            "secret-" in " ".join(process.cmdline()) for process in server.get_descendants()
        )
        assert server.stop() == 0
        assert "secret-" not in server.log
        assert "Did you mean WIDEFOLD_JOB_SECONDS?" in server.log
        assert all(json.loads(line)["level"] for line in server.log.splitlines())


@pytest.mark.parametrize("secret", ["POSTGRES_PASSWORD", "WIDEFOLD_API_KEYS"])
def test_compose_has_no_default_secret(secret):
    assert set(re.findall(rf"\$\{{{secret}(..)", COMPOSE_TEXT)) == {":?"}


def test_compose_worker_is_scalable_and_has_heartbeat_check():
    services = yaml.safe_load(COMPOSE_TEXT)["services"]
    assert not {"ports", "container_name"} & set(services["worker"])
    assert "ports" not in services["postgres"]
    for name in ("api", "worker"):
        condition = services[name]["depends_on"]["migrate"]["condition"]
        assert condition == "service_completed_successfully"
    with WorkerProcess() as worker:
        health_check = services["worker"]["healthcheck"]["test"][1].replace(
            "/tmp", str(worker.directory)
        )
        assert subprocess.run(health_check, shell=True).returncode == 0
        worker.stop()
        assert subprocess.run(health_check, shell=True).returncode == 1


def test_dockerfile_sources_exist_and_match_dockerignore():
    dockerfile = (ROOT / "Dockerfile").read_text()
    copied_paths = {
        source
        for line in re.findall(r"^COPY (?!--from)(.+)", dockerfile, re.MULTILINE)
        for source in line.split()[:-1]
    }
    assert copied_paths == set(
        re.findall(r"^!(.+)", (ROOT / ".dockerignore").read_text(), re.MULTILINE)
    )
    assert all((ROOT / source).exists() for source in copied_paths)


def test_dockerfile_warm_up_command_runs():
    dockerfile = (ROOT / "Dockerfile").read_text().replace("\\\n", "")
    [program] = re.findall(r'^RUN python -c "(.+)"', dockerfile, re.MULTILINE)
    assert subprocess.run([sys.executable, "-c", program], cwd=ROOT).returncode == 0
