"""Commands that call a server. They run in-process, except in the test of SIGINT."""

import csv
import json
import os
import pty
import signal
import subprocess
import sys
from contextlib import suppress

import pytest
from typer.testing import CliRunner

from app.cli.errors import ExitCode
from app.cli.main import build_cli
from tests.example_data import encode_csv
from tests.harness import reserve_port, wait_until
from tests.status_helpers import MIXED_STATUSES
from tests.web.sample_data import (
    CLASS_NAMES,
    FEATURE_NAMES,
    make_samples,
    write_mixed_samples,
    write_samples,
    write_samples_without_first_feature,
)
from widefold.schemas.normalization import NORMALIZATION_DESCRIPTIONS

FAST_JOB_OPTIONS = ["--method", "srf", "--param", "n_estimators=20"]
SLOW_JOB_OPTIONS = ["--method", "srf", "--param", "n_estimators=10000", "--permutations", "1000"]


class CommandRunner:
    """Runs `widefold` commands in-process against the server at `server_url`."""

    def __init__(self, server_url):
        self._runner = CliRunner(env={"WIDEFOLD_URL": server_url})
        self._app = build_cli()

    def run(self, *arguments, exit_code=0):
        result = self._runner.invoke(self._app, list(map(str, arguments)), catch_exceptions=False)
        assert result.exit_code == exit_code, result.output
        return result

    def run_json(self, *arguments, exit_code=0):
        return json.loads(self.run(*arguments, "--json", exit_code=exit_code).stdout)


@pytest.fixture(scope="module")
def cli(sqlite_server):
    return CommandRunner(sqlite_server.url)


@pytest.fixture(scope="module")
def data_path(tmp_path_factory):
    return write_samples(tmp_path_factory.mktemp("cli") / "[red]データ.csv")


@pytest.fixture(scope="module")
def model(cli, data_path):
    return cli.run_json("train", data_path, "--method", "srf", "--name", "[blink]名前")


def test_train_prints_dataset_and_model_summary(cli, data_path):
    output = cli.run("train", data_path, "--method", "rpe", "--alias", "cli-model").stdout
    for expected in ("[red]データ.csv: 45 samples, 40 features", "Largest class", *CLASS_NAMES):
        assert expected in output
    assert all(name in output for name in FEATURE_NAMES[:6])
    assert cli.run_json("show", "cli-model")["method"] == "rpe"


def test_train_json_contains_metrics_features_and_dataset(model):
    assert model["metrics"]["accuracy"] == model["score"]["accuracy"] > 0.9
    assert {feature["name"] for feature in model["top_features"][:6]} == set(FEATURE_NAMES[:6])
    assert model["dataset"]["reading"]["id_column"] == "id"


def test_train_passes_options_to_job(cli, model):
    trained_model = cli.run_json(
        *("train", model["dataset_id"], "--method", "srf", "--param", "n_estimators=7"),
        *("--max-features", 5, "--folds", 3, "--repeats", 2, "--seed", 9),
        *("--exclude-class", CLASS_NAMES[1], "--merge-class", f"{CLASS_NAMES[2]}=tumour"),
    )
    assert trained_model["classes"] == [CLASS_NAMES[0], "tumour"]
    assert trained_model["params"]["n_estimators"] == 7
    assert trained_model["n_features"] == 5
    assert trained_model["metrics"]["folds"] == 3
    assert trained_model["metrics"]["repeats"] == 2
    assert trained_model["seed"] == 9


def test_merge_class_accepts_equals_sign_in_class_name(cli, model):
    merge_option = ["--merge-class", f"{CLASS_NAMES[0]}=a"]
    trained_model = cli.run_json("train", model["dataset_id"], *FAST_JOB_OPTIONS, *merge_option)
    assert "a" in trained_model["classes"]


@pytest.mark.parametrize("alias", ["two words", "import", "mdl_1", "a" * 101, "line\n"])
def test_train_rejects_invalid_alias_before_upload(cli, data_path, alias):
    dataset_count = cli.run_json("list", "datasets")["total"]
    result = cli.run("train", data_path, "--alias", alias, exit_code=ExitCode.USAGE_ERROR)
    assert "Alias name" in result.stderr
    assert cli.run_json("list", "datasets")["total"] == dataset_count


def test_predict_output_matches_across_text_json_and_csv(cli, model, tmp_path):
    input_path = write_samples(tmp_path / "new.csv", 6, seed=1)
    ids, labels, _ = make_samples(6, seed=1)

    result = cli.run_json("predict", model["id"], input_path)
    assert result["ids"] == ids
    assert result["predictions"] == labels

    lines = cli.run("predict", model["id"], input_path).stdout.splitlines()[1:]
    for line, sample_id, label in zip(lines, ids, labels, strict=True):
        assert line.startswith(f"{sample_id}  {label}")

    output_path = tmp_path / "out.csv"
    cli.run("predict", model["id"], input_path, "-o", output_path)
    rows = csv.DictReader(output_path.read_text().splitlines())
    assert [row["prediction"] for row in rows] == [CLASS_NAMES[0], "'=1+1", CLASS_NAMES[2]] * 2


def test_predict_does_not_overwrite_input_file(cli, model, data_path):
    original_content = data_path.read_bytes()
    cli.run("predict", model["id"], data_path, "-o", data_path, exit_code=ExitCode.USAGE_ERROR)
    assert data_path.read_bytes() == original_content


def test_predict_csv_prints_warnings_to_stderr(cli, model, tmp_path):
    path = write_samples_without_first_feature(tmp_path / "incomplete.csv")
    result = cli.run("predict", model["id"], path, exit_code=ExitCode.REQUEST_REJECTED)
    assert "alert(2)" in result.stderr
    result = cli.run("predict", model["id"], path, "--impute-missing", "-o", "-")
    assert len(result.stdout.splitlines()) == 4
    assert result.stderr.startswith("Warning:")


def test_features_pagination_and_csv(cli, model):
    page = cli.run_json("features", model["id"], "--limit", 2, "--offset", 3)
    assert [feature["rank"] for feature in page["items"]] == [4, 5]
    assert len(cli.run("features", model["id"], "-o", "-").stdout.splitlines()) == 41


def test_report_default_output_path(cli, model, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    cli.run("report", model["id"])
    assert model["data_hash"] in (tmp_path / f"{model['id']}.html").read_text()


def test_export_import_round_trip(cli, model, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    export_path = cli.run_json("export", model["id"])["path"]
    assert cli.run_json("import", export_path)["score"] == model["score"]


def test_evaluate_external_cohort(cli, model, tmp_path):
    cohort_path = write_samples(tmp_path / "cohort.csv", 12, seed=2)
    assert "Right on 100.0%" in cli.run("evaluate", model["id"], cohort_path).stdout


def test_evaluate_one_class_cohort_agrees_with_chance_warning(cli, model, tmp_path):
    _, _, values = make_samples(90, seed=3)
    rows = [[CLASS_NAMES[0], *row] for row in values[::3].tolist()]
    cohort_path = tmp_path / "one_class.csv"
    cohort_path.write_bytes(encode_csv([["label", *FEATURE_NAMES], *rows]))

    evaluation = cli.run_json("evaluate", model["id"], cohort_path, "--label", "label")
    assert evaluation["accuracy"] == 1
    messages = {warning["code"]: warning["message"] for warning in evaluation["warnings"]}

    result = cli.run("evaluate", model["id"], evaluation["dataset_id"])
    assert messages["not_above_chance"] in result.stderr
    assert "Not clearly better than guessing: right on 100.0%" in result.stdout
    assert "All of these samples belong to one class" in result.stdout
    assert "That beats" not in result.stdout


def test_list_alias_and_delete(cli, model, data_path):
    dataset_id = cli.run_json("upload", data_path)["id"]
    job_id = cli.run_json("train", dataset_id, *FAST_JOB_OPTIONS, "--no-wait")["id"]
    new_model_id = cli.run_json("wait", job_id)["id"]
    assert "[blink]名前" in cli.run("list", "models", "--dataset", model["dataset_id"]).stdout
    assert new_model_id in cli.run("list", "jobs", "--dataset", dataset_id).stdout

    alias = "cli-reassigned"
    cli.run("alias", alias, model["id"])
    cli.run("alias", alias, new_model_id)
    result = cli.run("delete", "model", new_model_id, exit_code=ExitCode.REQUEST_REJECTED)
    assert alias in result.stderr
    assert cli.run_json("alias", alias, "--rollback")["model_id"] == model["id"]

    for resource_type, collection, resource_id in (
        ("alias", "aliases", alias),
        ("model", "models", new_model_id),
        ("job", "jobs", job_id),
        ("dataset", "datasets", dataset_id),
    ):
        assert resource_id in cli.run("list", collection).stdout
        cli.run("delete", resource_type, resource_id)
        assert resource_id not in cli.run("list", collection).stdout
        cli.run("delete", resource_type, resource_id, exit_code=ExitCode.NOT_FOUND)


def test_dry_run_and_rejected_plan_store_no_dataset(cli, data_path):
    dataset_count = cli.run_json("list", "datasets")["total"]
    assert "45 samples" in cli.run("upload", data_path, "--dry-run").stdout
    result = cli.run(
        "train", data_path, "--param", "tress=5", "--json", exit_code=ExitCode.REQUEST_REJECTED
    )
    assert result.stdout == ""
    assert "tress" in json.loads(result.stderr)["detail"]
    assert cli.run_json("list", "datasets")["total"] == dataset_count


def test_ambiguous_label_error_suggests_option(cli, tmp_path):
    _, _, values = make_samples(12)
    rows = [["ab"[index % 2], "xyz"[index % 3], *row] for index, row in enumerate(values.tolist())]
    path = tmp_path / "two_labels.csv"
    path.write_bytes(encode_csv([["eye colour", "hair colour", *FEATURE_NAMES], *rows]))
    result = cli.run("train", path, exit_code=ExitCode.REQUEST_REJECTED)
    assert "--label 'eye colour'" in result.stderr


def test_output_escapes_control_characters(cli, tmp_path):
    _, labels, values = make_samples()
    rows = [[f"a\x1b[2J\u202e{label}", *row] for label, row in zip(labels, values, strict=True)]
    path = tmp_path / "escapes.csv"
    path.write_bytes(encode_csv([["label", "b\x1b]0;title\x07c", *FEATURE_NAMES[1:]], *rows]))
    output = cli.run("train", path, *FAST_JOB_OPTIONS).output
    assert "a\\x1b[2J" in output
    assert not set(output) & set("\x1b\x07\u202e")
    assert "b\\x1b]0;title\\x07" in output


def test_exit_code_for_usage_errors(cli, model, tmp_path):
    cli.run("train", tmp_path / "missing.csv", exit_code=ExitCode.USAGE_ERROR)
    cli.run("train", model["dataset_id"], "--param", "nonsense", exit_code=ExitCode.USAGE_ERROR)


def test_exit_code_for_unknown_model(cli):
    cli.run("show", "../jobs", exit_code=ExitCode.NOT_FOUND)


def test_exit_code_for_unreachable_server(cli):
    unused_url = f"http://127.0.0.1:{reserve_port()}"
    result = cli.run("list", "jobs", "--url", unused_url, exit_code=ExitCode.SERVER_UNAVAILABLE)
    assert "widefold serve" in result.stderr


def test_exit_code_for_cancelled_job(cli, model):
    job_id = cli.run_json("train", model["dataset_id"], *SLOW_JOB_OPTIONS, "--no-wait")["id"]
    cli.run("cancel", job_id)
    assert "cancelled" in cli.run("wait", job_id, exit_code=ExitCode.JOB_FAILED).stderr


def test_train_shows_progress_on_terminal_and_cancels_on_sigint(cli, sqlite_server, model):
    controller_fd, terminal_fd = pty.openpty()
    arguments = ["train", model["dataset_id"], *SLOW_JOB_OPTIONS, "--url", sqlite_server.url]
    process = subprocess.Popen(
        [sys.executable, "-m", "app.cli.main", *arguments],
        stdout=terminal_fd,
        stderr=terminal_fd,
        env=os.environ | {"TERM": "xterm"},
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    os.close(terminal_fd)
    with os.fdopen(controller_fd, "rb", buffering=0) as terminal_output:
        wait_until(lambda: "━" in terminal_output.read(4096).decode(errors="ignore"), interval=0)
        process.send_signal(signal.SIGINT)
        with suppress(OSError):  # A read raises EIO once the process has closed the terminal.
            terminal_output.read()
    assert process.wait(30) == 130
    [job] = cli.run_json("list", "jobs", "--limit", 1)["items"]
    assert job["status"] == "cancelled"


@pytest.fixture(scope="module")
def model_path(cli, model, tmp_path_factory):
    path = tmp_path_factory.mktemp("export") / "model.widefold"
    cli.run("export", model["id"], "-o", path)
    return path


@pytest.mark.parametrize("is_local", [False, True])
def test_predict_writes_all_results_and_exits_7_if_rejected(
    cli, model, model_path, tmp_path, is_local
):
    input_path = write_mixed_samples(tmp_path / "new.csv")
    arguments = ["predict", model_path if is_local else model["id"], input_path]
    result = cli.run_json(*arguments, exit_code=7)
    assert (result["statuses"], result["predictions"][1]) == (MIXED_STATUSES, None)
    assert None not in cli.run_json(*arguments, "--force", exit_code=7)["predictions"]
    text_result = cli.run(*arguments, exit_code=7)
    assert f"rejected  {result['reasons'][1]['message']}" in text_result.stdout
    assert "1 ok, 1 shifted, 2 rejected" in text_result.stderr
    cli.run(*arguments, "-o", tmp_path / "out.csv", exit_code=7)
    rows = csv.DictReader((tmp_path / "out.csv").read_text().splitlines())
    assert [row["status"] for row in rows] == MIXED_STATUSES


@pytest.mark.parametrize("options", [["--impute-missing"], ["--absent-features", "zero"]])
def test_model_file_predicts_like_server(cli, model, model_path, tmp_path, options):
    input_path = write_samples_without_first_feature(tmp_path / "new.csv")
    results = []
    for reference in (model["id"], model_path):
        arguments = ["predict", reference, input_path, "--read", "delimiter=comma"]
        assert " ".join(options) in cli.run(*arguments, exit_code=ExitCode.REQUEST_REJECTED).stderr
        results.append(cli.run_json(*arguments, *options) | {"model_id": None})
    assert results[0] == results[1]


def test_predict_explains_with_server_and_model_file(cli, model, model_path, tmp_path):
    input_path = write_samples(tmp_path / "new.csv", 2, seed=2)
    results = []
    for reference in (model["id"], model_path):
        arguments = ["predict", reference, input_path]
        assert "explanations" not in cli.run_json(*arguments)
        results.append(cli.run_json(*arguments, "--explain", 2)["explanations"])
        [item, _] = results[-1][0]
        assert f"{item['contribution']:+.3g}" in cli.run(*arguments, "--explain", 2).stdout
        assert "contribution_2" in cli.run(*arguments, "--explain", 2, "-o", "-").stdout
        assert "`explain`" in cli.run(*arguments, "--explain", 0, exit_code=3).stderr
    assert results[0] == results[1]


def test_model_file_errors_have_exit_codes(cli, model_path, data_path, tmp_path):
    for arguments, exit_code, message in (
        ([tmp_path / "missing.widefold", data_path], 2, "No such file"),
        ([model_path, data_path, "-o", model_path], 2, "--output"),
        ([data_path, data_path], 3, "file"),
        ([model_path, data_path, "--read", "delimiter=x"], 3, "`delimiter`"),
        ([model_path, data_path, "--read", "colour=x"], 3, "'colour' is not a parsing field"),
    ):
        assert message in cli.run("predict", *arguments, exit_code=exit_code).stderr


def test_evaluate_prints_status_counts(cli, model, tmp_path):
    arguments = ["evaluate", model["id"], write_mixed_samples(tmp_path / "cohort.csv")]
    result = cli.run(*arguments)
    assert "1 ok, 1 shifted, 2 rejected" in result.stdout
    assert "random guess" in result.stderr
    evaluation = cli.run_json(*arguments, "--force", "--absent-features", "zero")
    assert evaluation["options"].items() >= {"force": True, "absent_features": "zero"}.items()


def test_adapt_prints_parent_and_sets_alias(cli, model, tmp_path):
    arguments = ["adapt", model["id"], write_samples(tmp_path / "site.csv", 3, seed=2)]
    result = cli.run(*arguments, "--alias", "cli-site")
    assert f"Adapted from model {model['id']}" in result.stdout
    assert (result.stdout + result.stderr).count("training site") == 1
    assert cli.run_json("show", "cli-site")["parent_id"] == model["id"]
    proportions = [f"--class-proportion={name}=0.5" for name in CLASS_NAMES[:2]]
    job = cli.run_json(*arguments, *proportions, "--absent-features", "zero", "--no-wait")
    assert job["absent_features"] == "zero"
    assert job["class_proportions"] == dict(zip(CLASS_NAMES, [0.5, 0.5, 0], strict=True))
    cli.run(*arguments, "--class-proportion", "a=nan", exit_code=ExitCode.USAGE_ERROR)
    cli.run(*arguments, "--class-proportion", "a=1", exit_code=ExitCode.REQUEST_REJECTED)


def test_train_passes_and_prints_normalization(cli, model):
    arguments = ["train", model["dataset_id"], *FAST_JOB_OPTIONS, "--normalization"]
    job = cli.run_json(*arguments, "none", "--no-wait")
    assert job["normalization"] == "none"
    assert f"none ({NORMALIZATION_DESCRIPTIONS['none']})" in cli.run("wait", job["id"]).stdout
    assert "'auto'" in cli.run(*arguments, "unknown", exit_code=ExitCode.REQUEST_REJECTED).stderr
