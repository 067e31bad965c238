"""Records a database and model files as this release writes them, for later releases to open.

    python -m tests.releases.record [OUTPUT_DIRECTORY]

Run it once for each release. The default directory is named after the installed version. The
directory of a published release must never change.
"""

import gzip
import json
import sqlite3
import sys
from contextlib import closing
from importlib.metadata import version
from pathlib import Path

import numpy as np
import pandas as pd

from app.core.estimators.registry import METHODS
from tests.api_helpers import (
    FAST_PLAN,
    request_json,
    submit_job,
    train_over_http,
    upload_dataset,
    wait_for_job,
)
from tests.harness import ServerProcess

RESPONSE_FIELDS = ("classes", "predictions", "probabilities", "statuses")
RESULT_PATHS = ("metrics", "features?limit=3", "held-out?limit=3", "columns")


def make_frame(n_samples, seed):
    """Return three overlapping classes, with a missing value and a nominal column."""
    rng, class_indices = np.random.default_rng(seed), np.arange(n_samples) % 3
    values = rng.normal(8, 1, (n_samples, 20))
    values[:, :6] += 1.5 * (np.arange(6) // 2 == class_indices[:, None])
    values[1, 0] = np.nan
    frame = pd.DataFrame(values.round(2)).add_prefix("gene ")
    sites = np.array(["left", "right", "both"])[(class_indices + (rng.random(n_samples) < 0.4)) % 3]
    return frame.assign(site=sites, label=np.array(["007", "normal", "腫瘍"])[class_indices])


def make_count_frame(n_samples, seed, is_other_site=False):
    """Return wide counts of varying depth. The first three columns are censored in one class."""
    rng, class_indices = np.random.default_rng(seed), np.arange(n_samples) % 2
    means, site_gains = np.random.default_rng(0).lognormal([[4], [0]], [[1.5], [0.5]], (2, 120))
    means = means * np.where((np.arange(120) < 15) & (class_indices[:, None] == 1), 4, 1)
    means *= rng.uniform(0.5, 2, (n_samples, 1)) * (site_gains if is_other_site else 1)
    counts = rng.poisson(means * rng.gamma(20, 1 / 20, means.shape)).astype(float)
    counts[class_indices == 0, :3] = np.nan
    frame = pd.DataFrame(counts).add_prefix("transcript ")
    return frame.assign(label=np.array(["control", "case"])[class_indices])


def upload_frame(client, frame):
    return upload_dataset(client, frame.to_csv(index=False).encode(), label="label")


def convert_to_records(frame):
    return json.loads(frame.drop(columns="label").to_json(orient="records"))


def train_count_models(client):
    """Return the ids of a normalized model and of a model that is adapted from it."""
    dataset = upload_frame(client, make_count_frame(40, seed=1))
    parent = train_over_http(client, dataset, **FAST_PLAN)
    body = {"dataset_id": upload_frame(client, make_count_frame(8, seed=2, is_other_site=True))}
    job = request_json(client, "POST", f"/v1/models/{parent}/adaptations", json=body)
    return {"normalized": parent, "adapted": wait_for_job(client, job["id"])["model_id"]}


def train_study_model(client):
    """Return the id of a model with a batch, a covariate and an operating point."""
    frame = make_count_frame(40, seed=5).assign(plate=[1] * 20 + [2] * 20, age=range(30, 70))
    content = frame.to_csv(index=False).encode()
    dataset = upload_dataset(client, content, label="label", batch="plate", covariates="age")
    operating_point = {"positive_class": "case", "specificity": 0.9}
    return train_over_http(client, dataset, **FAST_PLAN, operating_point=operating_point)


def make_count_records():
    """Return samples of both sites, and a sample without signal."""
    frames = [make_count_frame(4, seed=3), make_count_frame(4, seed=4, is_other_site=True)]
    records = convert_to_records(pd.concat(frames))
    return [*records, dict.fromkeys(records[0], 0)]


def populate_database(client):
    """Return the id of the training dataset and the model id of each method."""
    dataset, cohort = (
        upload_frame(client, make_frame(n_samples, seed)) for seed, n_samples in enumerate((45, 12))
    )
    models = {}
    for method in METHODS:
        plan = FAST_PLAN if method == FAST_PLAN["method"] else {"method": method}
        models[method] = model = wait_for_job(client, submit_job(client, dataset, plan))["model_id"]
        request_json(client, "PUT", "/v1/aliases/live", json={"model_id": model})
    request_json(client, "POST", "/v1/models/live/evaluations", json={"dataset_id": cohort})
    return dataset, models


def record_model(client, model, records):
    response = request_json(
        client, "POST", f"/v1/models/{model}/predict", json={"records": records}
    )
    return {
        "id": model,
        "records": records,
        "answer": {name: response[name] for name in RESPONSE_FIELDS},
        "results": {
            path: request_json(client, "GET", f"/v1/models/{model}/{path}") for path in RESULT_PATHS
        },
    }


def record_release(directory):
    directory.mkdir(exist_ok=True)
    records = convert_to_records(make_frame(6, seed=2))
    with ServerProcess() as server:
        client = server.client
        dataset, models = populate_database(client)
        count_models = train_count_models(client) | {"study": train_study_model(client)}
        records_by_name = dict.fromkeys(models, records) | dict.fromkeys(
            count_models, make_count_records()
        )
        models |= count_models
        server.stop()
        server.args = ["--job-workers", "0"]
        server.start()
        request_json(client, "POST", f"/v1/jobs/{submit_job(client, dataset)}/cancel")
        collections = ("datasets", "jobs", "models", "aliases", "models/live/evaluations")
        recorded = {
            "lists": {
                path: request_json(client, "GET", f"/v1/{path}")["items"] for path in collections
            },
            "models": {
                name: record_model(client, model, records_by_name[name])
                for name, model in models.items()
            },
            "queued_job": submit_job(client, dataset),
        }
        for name, model in models.items():
            exported = client.get(f"/v1/models/{model}/export").raise_for_status()
            (directory / f"{name}.widefold").write_bytes(exported.content)
        server.stop()
        with closing(sqlite3.connect(server.directory / "widefold.db")) as database:
            database.execute("VACUUM INTO ?", [str(copy := server.directory / "copy.db")])
        (directory / "widefold.db.gz").write_bytes(gzip.compress(copy.read_bytes(), mtime=0))
    (directory / "recorded.json").write_text(json.dumps(recorded) + "\n")


if __name__ == "__main__":
    default_directory = Path(__file__).parent / version("widefold")
    record_release(Path(sys.argv[1]) if len(sys.argv) > 1 else default_directory)
