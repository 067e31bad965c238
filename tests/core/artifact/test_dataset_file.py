"""The stored form of a dataset, and its hash."""

import hashlib
import io
from dataclasses import replace

import numpy as np

from app.core.artifact.archive import write_archive
from app.core.artifact.dataset_file import read_samples, save_samples
from app.core.data.hashing import hash_samples
from app.core.data.types import Annotation, Columns, Samples

VALUES = np.array([[0, 1.5], [1, 2.5]], np.float32)
SAMPLES = Samples(VALUES, Columns(["a", "b"], {0: ["f", "m"]}), ["s", "t"], ["x", "y"], ["g", "g"])
ANNOTATIONS = (
    Annotation("site", "batch", ["north", ""]),
    Annotation("age", "covariate", ["61.5", "70"], is_numeric=True),
    Annotation("donor", "subject", ["d", "d"]),
    Annotation("note", "unused", ["", "late"]),
)


def assert_equal_samples(actual, expected):
    np.testing.assert_array_equal(actual.values, expected.values)
    assert replace(actual, values=None) == replace(expected, values=None)


def test_annotations_survive_round_trip():
    file = io.BytesIO()
    samples = replace(SAMPLES, annotations=ANNOTATIONS)
    save_samples(samples, file)
    assert_equal_samples(read_samples(file), samples)


def test_version_1_opens_without_annotations():
    manifest = {
        "format": 1,
        "names": ["a", "b"],
        "levels": [[0, ["f", "m"]]],
        "ids": ["s", "t"],
        "labels": ["x", "y"],
        "groups": ["g", "g"],
    }
    file = io.BytesIO()
    write_archive(file, manifest, {"values": VALUES})
    assert_equal_samples(read_samples(file), SAMPLES)


def test_hash_without_batch_and_covariates_is_that_of_version_1():
    header = b'[[2,2],["a","b"],[[0,["f","m"]]],["x","y"],["g","g"]]'
    expected = hashlib.sha256(header + VALUES.tobytes()).hexdigest()
    assert hash_samples(replace(SAMPLES, annotations=ANNOTATIONS[2:])) == expected


def test_hash_covers_batch_and_covariates():
    site, age = ANNOTATIONS[:2]
    variants = [
        [],
        [site],
        [replace(site, values=["north", "south"])],
        [replace(site, role="covariate")],
        [site, age],
        [site, replace(age, is_numeric=False)],
    ]
    hashes = {hash_samples(replace(SAMPLES, annotations=variant)) for variant in variants}
    assert len(hashes) == len(variants)
