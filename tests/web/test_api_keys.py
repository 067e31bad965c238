"""The command line and the client against a server that requires an API key."""

import pytest
from typer.testing import CliRunner

from app.cli.errors import ExitCode
from app.cli.main import build_cli
from tests.web.sample_data import FEATURE_NAMES, make_samples
from widefold import Client, WidefoldError


def test_cli_reads_api_key_from_environment(authenticated_server):
    def list_jobs(api_key):
        environment = {"WIDEFOLD_URL": authenticated_server.url, "WIDEFOLD_KEY": api_key}
        return CliRunner().invoke(build_cli(), ["list", "jobs"], env=environment)

    assert list_jobs(authenticated_server.api_key).exit_code == 0
    for api_key in ("", "wrong", "鍵", authenticated_server.predict_key):
        assert list_jobs(api_key).exit_code == ExitCode.ACCESS_DENIED
    assert "WIDEFOLD_KEY" in list_jobs("").stderr


def test_predict_key_allows_only_prediction_of_small_and_large_arrays(authenticated_server):
    _, labels, values = make_samples()
    with Client(authenticated_server.url, authenticated_server.api_key) as admin_client:
        dataset = admin_client.upload(values, labels, feature_names=FEATURE_NAMES)
        model = admin_client.train(dataset.id, method="srf", params={"n_estimators": 20})
    with Client(authenticated_server.url, authenticated_server.predict_key) as predict_client:
        for repeat_count in (1, 60):
            rows = values.repeat(repeat_count, axis=0)
            assert predict_client.predict(model.id, rows).predictions[::repeat_count] == labels
        with pytest.raises(WidefoldError, match="only predict"):
            predict_client.models()
