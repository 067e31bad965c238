"""Batches, covariates and operating points, from a file through the command line and the client."""

from io import BytesIO

import numpy as np
import pytest

from app.cli.errors import ExitCode
from app.core.artifact.serialization import load_model
from tests.cli.test_commands import FAST_JOB_OPTIONS, CommandRunner
from tests.core.simulated_data import make_study_frame
from widefold import Client, WidefoldError

FAST_PLAN = {"method": "srf", "params": {"n_estimators": 50}}


@pytest.fixture(scope="module")
def cli(sqlite_server):
    return CommandRunner(sqlite_server.url)


@pytest.fixture
def client(server):
    with Client(server.url) as client:
        yield client


def test_train_prints_operating_point_batches_and_covariates(cli, tmp_path):
    make_study_frame([[45, 15], [15, 45]]).to_csv(tmp_path / "study.csv", index=False)
    options = ["--covariate", "age", "--positive-class", "B", "--specificity", "0.9"]
    output = cli.run("train", tmp_path / "study.csv", *FAST_JOB_OPTIONS, *options).stdout
    for expected in (
        "Batch      site",
        "Covariates age",
        "for a target specificity of 90.0%",
        "Leave one batch out",
        "45 A, 15 B",
        "Gain of both over covariates",
    ):
        assert expected in output


def test_incomplete_operating_point_is_a_usage_error(cli):
    result = cli.run("train", "data_1", "--specificity", "0.9", exit_code=ExitCode.USAGE_ERROR)
    assert "--positive-class" in result.stderr


def test_confounded_model_is_marked_in_show_and_list(cli, tmp_path):
    make_study_frame([[20, 0], [0, 20]]).to_csv(tmp_path / "study.csv", index=False)
    arguments = ["train", tmp_path / "study.csv", "--label", "label", *FAST_JOB_OPTIONS]
    assert (
        "'site 0': 20 'A', 0 'B'" in cli.run(*arguments, exit_code=ExitCode.REQUEST_REJECTED).stderr
    )
    model = cli.run_json(*arguments, "--allow-confounding")
    assert "Confounded with the training batch" in cli.run("show", model["id"]).stdout
    assert "confounded" in cli.run("list", "models", "--dataset", model["dataset_id"]).stdout


def test_confounded_job_is_refused_at_submission(client):
    frame = make_study_frame([[20, 0], [0, 20]])
    dataset = client.upload(frame, label="label")
    with pytest.raises(WidefoldError, match="determines the class") as error:
        client.submit(dataset.id)
    assert (error.value.status, client.jobs(dataset_id=dataset.id).total) == (422, 0)
    unbatched = client.upload(frame, label="label", batch="none")
    assert not client.train(unbatched.id, **FAST_PLAN).confounded


def test_threshold_holds_in_the_server_the_export_and_a_refit(client):
    dataset = client.upload(
        make_study_frame([[45, 15], [15, 45]]), label="label", covariates=["age"]
    )
    target = {"positive_class": "B", "specificity": 0.95}
    model = client.train(dataset.id, **FAST_PLAN, operating_point=target)
    assert (model.batch, model.covariates) == ("site", ["age"])
    cohort = make_study_frame([[40, 40], [40, 40]], seed=1)
    result = client.predict(model.id, cohort)
    positives = np.array(result.probabilities)[:, 1]
    expected = np.where(positives >= model.operating_point.threshold, "B", "A").tolist()
    assert result.predictions == expected != np.where(positives > 0.5, "B", "A").tolist()
    exported = load_model(BytesIO(client.export_model(model.id)))
    assert exported.predict_table(cohort).labels == expected
    assert exported.fingerprints is None

    references = client.upload(cohort.drop(columns="gene59"), label="label")
    adapted = client.adapt(model.id, references.id)
    assert (adapted.n_features, adapted.batch) == (59, "site")
    assert adapted.operating_point.specificity == 0.95


def test_equation_lists_the_coefficients(cli, tmp_path):
    make_study_frame([[30, 30]]).to_csv(tmp_path / "study.csv", index=False)
    options = ["--label", "label", "--method", "logistic", "--max-features", "3"]
    model_id = cli.run_json("train", tmp_path / "study.csv", *options)["id"]
    term = cli.run_json("equation", model_id)["terms"][0]
    lines = [line.split() for line in cli.run("equation", model_id).stdout.splitlines()]
    assert [term["name"], "0", f"{term['coefficients']['B']:.7g}"] in [line[:3] for line in lines]


def test_panel_model_lists_its_panel(cli, tmp_path):
    make_study_frame([[30, 30]]).to_csv(tmp_path / "study.csv", index=False)
    options = ["--label", "label", *FAST_JOB_OPTIONS, "--max-features", "4"]
    model = cli.run_json("train", tmp_path / "study.csv", *options)
    names = [feature["name"] for feature in model["top_features"]]
    assert [feature["in_panel"] for feature in model["top_features"]] == [True] * 4
    assert cli.run_json("features", model["id"], "--in-panel")["total"] == 4
    lines = cli.run("features", model["id"], "--in-panel", "--offset", "1", "-o", "-").stdout
    assert [line.split(",")[0] for line in lines.splitlines()[1:]] == names[1:]
