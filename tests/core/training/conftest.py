from functools import cache

import pytest

from app.core.training.pipeline import train_model
from tests.core.simulated_data import make_plan, make_samples, with_tissue_column


@pytest.fixture(scope="session")
def get_nominal_model():
    """Return a function that trains each method once, on one thread, with a nominal column."""

    @cache
    def train_method(method):
        return train_model(with_tissue_column(make_samples()), make_plan(method), n_jobs=1)

    return train_method
