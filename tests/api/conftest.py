"""Fixtures on the shared server. Tests must not modify or delete `dataset` or `models`."""

from functools import cache

import pytest

from app.core.estimators.registry import METHODS
from tests.api_helpers import train_over_http, upload_dataset

# pytest reruns these fixtures whenever it switches `server` between backends. Caching by client
# uploads and trains once per server.
upload_once = cache(upload_dataset)
train_once = cache(train_over_http)


@pytest.fixture(scope="session")
def client(server):
    return server.client


@pytest.fixture(scope="session")
def dataset(client):
    return upload_once(client)


@pytest.fixture(scope="session")
def models(client, dataset):
    return {method: train_once(client, dataset, method) for method in METHODS}


@pytest.fixture(scope="session")
def model(client, dataset):
    return train_once(client, dataset, "srf")
