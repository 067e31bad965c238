from itertools import count

import pytest

from app.core.errors import InputError
from app.readers.limits import ReadLimits
from app.readers.options import ReadOptions, SourceFile
from app.readers.read import read_cohort, read_dataset
from tests.readers.helpers import to_csv


@pytest.fixture(scope="session")
def write_source_file(tmp_path_factory):
    """Write bytes, text or rows to a file without an extension, so only content sets the format."""
    directory = tmp_path_factory.mktemp("files")
    file_numbers = count()

    def write_content(content):
        if isinstance(content, list):
            content = to_csv(content)
        if isinstance(content, str):
            content = content.encode()
        path = directory / str(next(file_numbers))
        path.write_bytes(content)
        return SourceFile(path, "upload")

    return write_content


@pytest.fixture(scope="session")
def read_table(write_source_file):
    """Read `content`, and optionally a `labels` file, as a training dataset."""

    def read_content(content, labels=None, limits=None, **options):
        data_file = write_source_file(content)
        labels_file = write_source_file(labels) if labels else None
        read_limits = ReadLimits(**limits) if limits else ReadLimits()
        return read_dataset(data_file, labels_file, ReadOptions(**options), read_limits)

    return read_content


@pytest.fixture(scope="session")
def read_samples(write_source_file):
    """Read `content` as prediction input for a model with `model_columns`."""

    def read_content(content, model_columns, **options):
        data_file = write_source_file(content)
        return read_cohort(data_file, ReadOptions(**options), ReadLimits(), model_columns).samples

    return read_content


@pytest.fixture(scope="session")
def get_read_error(read_table):
    """Assert that `read_table` raises InputError and return the error."""

    def capture_error(*args, **options):
        with pytest.raises(InputError) as exc_info:
            read_table(*args, **options)
        return exc_info.value

    return capture_error
