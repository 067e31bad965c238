"""The `Client` class, with one method per API operation."""

import json
import os
import time
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, Literal, Self, TypeAlias, get_args
from uuid import uuid4

from httpx import Response

from widefold.connection import ServerConnection, build_path
from widefold.errors import JobError, WidefoldError
from widefold.request_bodies import (
    FilePath,
    InputData,
    OptionalNames,
    encode_json_rows,
    open_multipart_body,
)
from widefold.responses import DatasetPreview, PredictionsCsv, SchemaT, StoredDataset
from widefold.schemas.aliases import Alias
from widefold.schemas.base import Page
from widefold.schemas.equations import Equation
from widefold.schemas.features import FeaturePage
from widefold.schemas.jobs import Job
from widefold.schemas.metrics import CohortEvaluation, Metrics, PredictionPage
from widefold.schemas.models import ModelColumns, StoredModel
from widefold.schemas.predictions import (
    STATUS_COUNTS_HEADER,
    WARNINGS_HEADER,
    AbsentFeatures,
    PredictRequestOptions,
    PredictResponse,
    SampleStatus,
)

CollectionName: TypeAlias = Literal["datasets", "jobs", "models", "aliases"]
ProgressCallback: TypeAlias = Callable[[Job], object]

DEFAULT_URL = "http://127.0.0.1:8000"
MAX_OUTAGE_SECONDS = 60
OUTAGE_RETRY_SECONDS = 1
LONG_POLL_SECONDS = 10
PROGRESS_POLL_SECONDS = 0.25
ACCEPT_CSV_HEADERS = {"Accept": "text/csv"}


class Client:
    """A client for one widefold server.

    `url` and `key` default to WIDEFOLD_URL and WIDEFOLD_KEY; `timeout` is in seconds. In the
    methods, `model` is a model id or an alias, `options` are the API's parsing fields, such as
    `label` and `group`, and `plan` holds the fields of a job, such as `method`, `params`
    and `normalization`.
    """

    def __init__(self, url: str | None = None, key: str | None = None, timeout: float = 1800):
        self.url = url or os.environ.get("WIDEFOLD_URL") or DEFAULT_URL
        api_key = key or os.environ.get("WIDEFOLD_KEY", "")
        self._connection = ServerConnection(self.url, api_key.strip(), timeout)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Close the HTTP connections."""
        self._connection.close()

    def is_ready(self) -> bool:
        """Return whether the server is running and has compiled its kernels."""
        try:
            return self._connection.send_request("GET", "/health/ready", retries=0).is_success
        except WidefoldError:
            return False

    def upload(
        self,
        data: InputData,
        labels: InputData = None,
        *,
        feature_names: OptionalNames = None,
        ids: OptionalNames = None,
        **options: Any,
    ) -> StoredDataset:
        """Store a file, data frame or array. `labels` is a sample sheet, or one label per row."""
        headers = _create_idempotency_headers()
        with open_multipart_body(data, options, labels, feature_names, ids) as body:
            return self._send_post(StoredDataset, "datasets", headers=headers, **body)

    def preview(
        self,
        data: InputData,
        labels: InputData = None,
        *,
        feature_names: OptionalNames = None,
        ids: OptionalNames = None,
        **options: Any,
    ) -> DatasetPreview:
        """Parse `data` as `upload` would, without storing it."""
        options["dry_run"] = True
        with open_multipart_body(data, options, labels, feature_names, ids) as body:
            return self._send_post(DatasetPreview, "datasets", **body)

    def submit(self, dataset_id: str, **plan: Any) -> Job:
        """Queue a training job and return it without waiting."""
        body = {"dataset_id": dataset_id, **plan}
        return self._send_post(Job, "jobs", json=body, headers=_create_idempotency_headers())

    def wait(self, job_id: str, on_progress: ProgressCallback | None = None) -> StoredModel:
        """Wait for a job and return its model, or raise JobError if it finishes without one.

        `on_progress` is called with the job after each poll. A server outage of up to
        MAX_OUTAGE_SECONDS, such as a restart, is tolerated.
        """
        poll_seconds = PROGRESS_POLL_SECONDS if on_progress else LONG_POLL_SECONDS
        job = self.job(job_id)
        last_response_time = time.monotonic()
        while not _is_job_finished(job):
            if on_progress:
                on_progress(job)
            try:
                job = self.job(job_id, wait=poll_seconds)
                last_response_time = time.monotonic()
            except WidefoldError as error:
                outage_seconds = time.monotonic() - last_response_time
                if not error.is_outage or outage_seconds > MAX_OUTAGE_SECONDS:
                    raise
                time.sleep(OUTAGE_RETRY_SECONDS)
        if job.model_id is None:
            raise JobError(job)
        return self.model(job.model_id)

    def train(
        self, dataset_id: str, on_progress: ProgressCallback | None = None, **plan: Any
    ) -> StoredModel:
        """Submit a training job, wait for it and return its model."""
        job = self.submit(dataset_id, **plan)
        return self.wait(job.id, on_progress)

    def submit_adaptation(
        self,
        model: str,
        dataset_id: str,
        class_proportions: Mapping[str, float] | None = None,
        *,
        absent_features: AbsentFeatures | None = None,
        name: str | None = None,
    ) -> Job:
        """Queue the job of `adapt` and return it without waiting."""
        proportions = None
        if class_proportions is not None:  # It may be a pandas Series, with NumPy values.
            proportions = {str(label): float(value) for label, value in class_proportions.items()}
        body = {
            "dataset_id": dataset_id,
            "class_proportions": proportions,
            "absent_features": absent_features,
            "name": name,
        }
        headers = _create_idempotency_headers()
        return self._send_post(Job, "models", model, "adaptations", json=body, headers=headers)

    def adapt(
        self,
        model: str,
        dataset_id: str,
        class_proportions: Mapping[str, float] | None = None,
        *,
        absent_features: AbsentFeatures | None = None,
        name: str | None = None,
        on_progress: ProgressCallback | None = None,
    ) -> StoredModel:
        """Adapt `model` to the site of a stored dataset, and return the new model.

        The dataset needs a labelled sample of each class, unless `class_proportions` states the
        fraction of each class in it. With `absent_features="zero"`, the features that the dataset
        lacks are zeros; by default, the site does not measure them.
        """
        job = self.submit_adaptation(
            model, dataset_id, class_proportions, absent_features=absent_features, name=name
        )
        return self.wait(job.id, on_progress)

    def cancel(self, job_id: str) -> Job:
        """Cancel a job and return its new state."""
        return self._send_post(Job, "jobs", job_id, "cancel")

    def predict(self, model: str, data: InputData, **options: Any) -> PredictResponse:
        """Predict the class of each sample in `data`.

        The features of a file or data frame are matched by name. The columns of an array are in
        the order of `feature_names`, by default `columns(model)`. `impute_missing=True` imputes
        features that `data` lacks, and `absent_features="zero"` sets them to zero. A rejected
        sample has the prediction None, unless `force=True`. `explain=N` adds `explanations`: per
        sample, the N features that moved its prediction most.
        """
        response = self._send_predict_request(model, data, {}, **options)
        return self._connection.parse_response(PredictResponse, response)

    def predict_csv(self, model: str, data: InputData, **options: Any) -> PredictionsCsv:
        """Predict as `predict` does, and return CSV in which spreadsheet formulas are escaped."""
        response = self._send_predict_request(model, data, ACCEPT_CSV_HEADERS, **options)
        status_counts = json.loads(response.headers.get(STATUS_COUNTS_HEADER, "{}"))
        return PredictionsCsv(
            content=response.content,
            warnings=json.loads(response.headers.get(WARNINGS_HEADER, "[]")),
            # A newer server may count further statuses.
            status_counts={name: status_counts.get(name, 0) for name in get_args(SampleStatus)},
        )

    def evaluate(self, model: str, dataset_id: str, **options: Any) -> CohortEvaluation:
        """Evaluate the model on a stored external cohort.

        `options` are `impute_missing`, `absent_features` and `force`, as in `predict`.
        """
        body = {"dataset_id": dataset_id, **options}
        return self._send_post(
            CohortEvaluation, "models", model, "evaluations", json=body, retries=0
        )

    def dataset(self, dataset_id: str) -> StoredDataset:
        """Return a stored dataset."""
        return self._get_resource(StoredDataset, "datasets", dataset_id)

    def job(self, job_id: str, wait: float = 0) -> Job:
        """Return a job, after waiting up to `wait` seconds for it to finish."""
        return self._get_resource(Job, "jobs", job_id, wait=wait)

    def model(self, model: str) -> StoredModel:
        """Return a model's metadata and score summary."""
        return self._get_resource(StoredModel, "models", model)

    def metrics(self, model: str) -> Metrics:
        """Return a model's cross-validation metrics."""
        return self._get_resource(Metrics, "models", model, "metrics")

    def held_out(self, model: str, **pagination: int) -> PredictionPage:
        """Return a page of out-of-fold predictions, selected by `limit` and `offset`."""
        return self._get_resource(PredictionPage, "models", model, "held-out", **pagination)

    def features(self, model: str, **query: int) -> FeaturePage:
        """Return a page of features in rank order, selected by `limit`, `offset` and `in_panel`."""
        return self._get_resource(FeaturePage, "models", model, "features", **query)

    def features_csv(self, model: str, **query: int) -> bytes:
        """Return the feature table as CSV, by default with all features."""
        path = build_path("models", model, "features")
        response = self._connection.send_request(
            "GET", path, headers=ACCEPT_CSV_HEADERS, params=query
        )
        return response.content

    def columns(self, model: str) -> list[str]:
        """Return the feature names that the model requires, in the column order of an array."""
        return self._get_resource(ModelColumns, "models", model, "columns").names

    def equation(self, model: str) -> Equation:
        """Return the intercepts, coefficients and normalization of a `logistic` model."""
        return self._get_resource(Equation, "models", model, "equation")

    def report(self, model: str) -> str:
        """Return the model's report as a self-contained HTML page."""
        return self._connection.send_request("GET", build_path("models", model, "report")).text

    def export_model(self, model: str) -> bytes:
        """Return the contents of the model file."""
        return self._connection.send_request("GET", build_path("models", model, "export")).content

    def import_model(self, path: FilePath, name: str | None = None) -> StoredModel:
        """Store the exported model file at `path`."""
        with open_multipart_body(path, {"name": name}) as body:
            return self._send_post(StoredModel, "models", "import", retries=0, **body)

    def set_alias(self, name: str, model: str) -> Alias:
        """Create the alias `name`, or reassign it to `model`."""
        path = build_path("aliases", name)
        return self._connection.request_json(Alias, "PUT", path, json={"model_id": model})

    def roll_back(self, name: str) -> Alias:
        """Reassign the alias `name` to its previous model."""
        return self._send_post(Alias, "aliases", name, "rollback", retries=0)

    def datasets(self, **query: Any) -> Page[StoredDataset]:
        """Return a page of datasets. `query` holds `limit`, `offset` and the API's filters."""
        return self._get_resource(Page[StoredDataset], "datasets", **query)

    def jobs(self, **query: Any) -> Page[Job]:
        """Return a page of jobs. `query` holds `limit`, `offset` and the API's filters."""
        return self._get_resource(Page[Job], "jobs", **query)

    def models(self, **query: Any) -> Page[StoredModel]:
        """Return a page of models. `query` holds `limit`, `offset` and the API's filters."""
        return self._get_resource(Page[StoredModel], "models", **query)

    def aliases(self, **query: Any) -> Page[Alias]:
        """Return a page of aliases. `query` holds `limit`, `offset` and the API's filters."""
        return self._get_resource(Page[Alias], "aliases", **query)

    def delete(self, collection: CollectionName, member: str) -> None:
        """Delete the resource of `collection` whose id or alias name is `member`."""
        self._connection.send_request("DELETE", build_path(collection, member))

    def _get_resource(self, schema: type[SchemaT], *segments: str, **query: Any) -> SchemaT:
        return self._connection.request_json(schema, "GET", build_path(*segments), params=query)

    def _send_post(self, schema: type[SchemaT], *segments: str, **request_options: Any) -> SchemaT:
        path = build_path(*segments)
        return self._connection.request_json(schema, "POST", path, **request_options)

    def _send_predict_request(
        self,
        model: str,
        data: InputData,
        headers: dict[str, str],
        feature_names: OptionalNames = None,
        ids: OptionalNames = None,
        **options: Any,
    ) -> Response:
        path = build_path("models", model, "predict")
        predict_options = {
            name: options.pop(name, None) for name in PredictRequestOptions.model_fields
        }
        query = {
            name: value
            for name, value in predict_options.items()
            if value is not None and value is not False
        }
        send_request = partial(self._connection.send_request, "POST", path, params=query)
        # Parsing options exist only as fields of a multipart request.
        json_body = None if options else encode_json_rows(data, feature_names, ids)
        if json_body is not None:
            json_headers = headers | {"Content-Type": "application/json"}
            return send_request(content=json_body, headers=json_headers)
        with open_multipart_body(data, options, None, feature_names, ids) as body:
            return send_request(headers=headers, **body)


def _create_idempotency_headers() -> dict[str, str]:
    """Return a new Idempotency-Key header, with which a retry cannot create a duplicate."""
    return {"Idempotency-Key": uuid4().hex}


def _is_job_finished(job: Job) -> bool:
    # `finished_at` classifies a status that a newer server has added.
    return job.status in ("succeeded", "failed", "cancelled") or job.finished_at is not None
