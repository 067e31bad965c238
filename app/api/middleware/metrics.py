"""Prometheus metrics. With several API processes, a scrape of any one returns the sum of all."""

import os
from collections.abc import Iterator
from contextlib import suppress
from http import HTTPMethod

from prometheus_client import CollectorRegistry, Counter, Histogram, generate_latest
from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.multiprocess import MultiProcessCollector
from sqlalchemy.exc import SQLAlchemyError

from app.models.database import Database
from app.services.jobs import count_jobs_by_status, count_live_workers
from widefold.schemas.predictions import FLAGGED_STATUSES, SampleStatus

BUCKET_SECONDS = (2.5e-4, 5e-4, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1, 2.5, 10, 60)


class PrometheusMetrics:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._registry = CollectorRegistry()
        # In multiprocess mode, MultiProcessCollector reads the values from shared files.
        is_multiprocess = "PROMETHEUS_MULTIPROC_DIR" in os.environ
        registry = None if is_multiprocess else self._registry
        self._request_counter = Counter(
            "widefold_requests",
            "Completed requests.",
            ["method", "route", "status"],
            registry=registry,
        )
        self._duration_histogram = Histogram(
            "widefold_request_seconds",
            "Request duration in seconds.",
            ["route"],
            buckets=BUCKET_SECONDS,
            registry=registry,
        )
        self._row_counter = Counter(
            "widefold_predicted_rows", "Rows sent for prediction.", registry=registry
        )
        flagged_row_counter = Counter(
            "widefold_flagged_rows", "Rows whose status is not ok.", ["status"], registry=registry
        )
        self._flagged_row_counters: dict[SampleStatus, Counter] = {
            status: flagged_row_counter.labels(status) for status in FLAGGED_STATUSES
        }
        self._series_cache: dict[tuple[str, str | None, int], tuple[Counter, Histogram]] = {}
        if is_multiprocess:
            MultiProcessCollector(self._registry)  # type: ignore[no-untyped-call]
        self._registry.register(self)

    def observe_request(
        self, method: str, route: str | None, status: int, duration_seconds: float
    ) -> None:
        key = (method, route, status)
        if key not in self._series_cache:
            # Clients control the method and the path, so unknown values share one label.
            method_label = method if method in HTTPMethod.__members__ else "other"
            route_label = route or "other"
            self._series_cache[key] = (
                self._request_counter.labels(method_label, route_label, status),
                self._duration_histogram.labels(route_label),
            )
        counter, histogram = self._series_cache[key]
        counter.inc()
        histogram.observe(duration_seconds)

    def observe_predictions(self, statuses: list[SampleStatus]) -> None:
        self._row_counter.inc(len(statuses))
        if statuses.count("ok") < len(statuses):
            for status, counter in self._flagged_row_counters.items():
                counter.inc(statuses.count(status))

    def render_metrics(self) -> bytes:
        """Return all metrics in the Prometheus text format."""
        return generate_latest(self._registry)

    def collect(self) -> Iterator[Metric]:
        """Yield the gauges that are read from the database, and so cover all replicas."""
        is_database_up = False
        with suppress(SQLAlchemyError):
            job_gauge = GaugeMetricFamily("widefold_jobs", "Jobs by status.", labels=["status"])
            for status, count in count_jobs_by_status(self._database).items():
                job_gauge.add_metric([status], count)
            yield job_gauge
            worker_count = count_live_workers(self._database)
            yield GaugeMetricFamily("widefold_workers", "Live job workers.", worker_count)
            is_database_up = True
        yield GaugeMetricFamily(
            "widefold_database_up", "1 if the database is reachable.", is_database_up
        )
