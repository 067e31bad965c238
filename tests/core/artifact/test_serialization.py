import io
import pickle
import subprocess
import sys
import zipfile
from contextlib import suppress
from dataclasses import make_dataclass, replace
from functools import cache
from pathlib import Path

import numpy as np
import pytest

from app.core import load_model, save_model
from app.core.artifact import serialization
from app.core.artifact.archive import read_archive, write_archive
from app.core.artifact.format_versions import FileFormat
from app.core.data.stored_keys import get_stored_fields
from app.core.data.types import Columns, Samples
from app.core.errors import InputError
from app.core.training.adaptation import adapt_model
from app.core.training.pipeline import train_model
from tests.core.simulated_data import (
    METHODS,
    make_plan,
    make_samples,
    with_tissue_column,
)
from tests.releases.record import make_count_frame

SAMPLES = with_tissue_column(make_samples((6, 6, 6), 12, signal=1, replicates=2))
FORMAT_1_PATH = Path(__file__).parents[2] / "releases/0.1.0/srf.widefold"
# Models that are adapted to a site that lacks a column, by normalization
ADAPTED_VARIANTS = ("log", "derivative")
DAMAGED_VARIANTS = (*METHODS, *ADAPTED_VARIANTS, "format 1")
# These do not depend on the method, so they are modified only in the adapted models.
FORMAT_2_KEYS = ("normalizer", "checks", "class_means", "site")


def make_count_samples(n_samples, seed):
    frame = make_count_frame(n_samples, seed)
    labels = frame.pop("label").tolist()
    ids = [f"s{seed}-{row}" for row in range(n_samples)]
    values = np.ascontiguousarray(frame, np.float32)
    return with_tissue_column(
        Samples(values, Columns(list(frame)), ids, ["AB"[label == "case"] for label in labels])
    )


def train_adapted_model(normalization):
    plan = make_plan(params={"n_estimators": 10}, normalization=normalization)
    parent = train_model(make_count_samples(30, seed=1), plan)
    references = make_count_samples(6, seed=2)
    columns = np.delete(np.arange(references.values.shape[1]), 50)
    references = replace(
        references, values=references.values[:, columns], columns=references.columns.select(columns)
    )
    return adapt_model(parent, "parent", references)


@cache
def train_and_save(variant):
    if variant in ADAPTED_VARIANTS:
        model = train_adapted_model(variant)
    else:
        model = train_model(SAMPLES, make_plan(variant, evaluation={"permutations": 1}))
    save_model(model, file := io.BytesIO())
    return model, file.getvalue()


def read_variant(variant):
    content = FORMAT_1_PATH.read_bytes() if variant == "format 1" else train_and_save(variant)[1]
    return read_archive(io.BytesIO(content))


def is_modified_key(variant, key):
    """Return whether the tests of `variant` modify the model's field `key`."""
    if variant in ADAPTED_VARIANTS:
        return key == "normalizer" or (variant == "log" and key in FORMAT_2_KEYS)
    return key not in FORMAT_2_KEYS


def make_test_rows(n_columns):
    """Return rows of several scales, an incomplete row and a blank one, which reach all checks."""
    counts = np.nan_to_num(make_count_frame(2, seed=3).iloc[:, :-1].to_numpy(), nan=1)
    rows = np.vstack([counts, np.log2(1 + counts), np.full(counts.shape, np.nan)])
    rows[-2, ::2] = counts[0, ::2]
    return np.ascontiguousarray(rows[:, :n_columns], np.float32)


def write_archive_to_buffer(manifest, arrays):
    write_archive(file := io.BytesIO(), manifest, arrays)
    return file


def exercise_model(model):
    n_columns = len(model.columns.names)
    values = make_test_rows(n_columns)
    if n_columns == SAMPLES.values.shape[1]:
        values = np.vstack([SAMPLES.values, values])
    result = model.classify_rows(values, force=True)
    assert result.probabilities.sum(axis=1) == pytest.approx(1, abs=1e-4)
    predictions = (
        result.probabilities.tolist(),
        result.reasons,
        model.find_reference_rows(values).tolist(),
    )
    return (
        predictions,
        model.features.page(100),
        list(model.held_out),
        model.card,
        model.metrics,
        model.nbytes,
    )


@pytest.mark.parametrize("variant", [*METHODS, *ADAPTED_VARIANTS])
def test_save_and_load_round_trip(variant):
    model, content = train_and_save(variant)
    loaded = load_model(io.BytesIO(content))
    assert exercise_model(loaded) == exercise_model(model)
    save_model(loaded, saved_again := io.BytesIO())
    assert saved_again.getvalue() == content


def test_adapted_model_has_all_optional_arrays():
    model, _ = train_and_save("log")
    assert model.checks.discriminant is not None
    assert not model.site.is_measured.all()
    assert np.isfinite(model.preprocessor.censored_value).any()
    assert all(array.size for array in read_variant("log")[1].values())


def test_load_model_imports_no_server_dependency(tmp_path):
    model = train_and_save("auto")[0]
    save_model(model, tmp_path / "model.widefold")
    row = [*SAMPLES.values[0, :-1].tolist(), "Liver"]
    script = (
        "import sys; from app.core import load_model; "
        f"print(load_model(sys.argv[1]).predict_proba([{row}]).tolist(), "
        "{'fastapi', 'sqlalchemy', 'sklearn'} & set(sys.modules))"
    )
    output = subprocess.check_output([sys.executable, "-c", script, tmp_path / "model.widefold"])
    assert output.decode().strip() == f"{model.predict_proba([row]).tolist()} set()"


def test_load_model_rejects_damaged_file():
    content = train_and_save("srf")[1]
    offset = content.index(b'"held_out"')
    flipped = content[:offset] + b"'" + content[offset + 1 :]
    for damaged in (b"", b"id,label\n", content[:-100], content[: len(content) // 2], flipped):
        with pytest.raises(InputError, match="damaged"):
            load_model(io.BytesIO(damaged))


def test_load_model_never_unpickles(tmp_path):
    class FileCreator:
        def __reduce__(self):
            return (tmp_path / "created").touch, ()

    file = io.BytesIO(train_and_save("srf")[1])
    with zipfile.ZipFile(file, "a") as archive, archive.open("more.npy", "w") as member:
        np.save(member, np.array([FileCreator()]))
    for modified in (file, io.BytesIO(pickle.dumps(FileCreator()))):
        with pytest.raises(InputError):
            load_model(modified)
    assert not (tmp_path / "created").exists()


def test_load_model_rejects_newer_format_version():
    manifest, arrays = read_archive(io.BytesIO(train_and_save("srf")[1]))
    manifest["version"] += 1
    with pytest.raises(InputError, match="Upgrade"):
        load_model(write_archive_to_buffer(manifest, arrays))


@pytest.mark.parametrize("variant", DAMAGED_VARIANTS)
@pytest.mark.filterwarnings("ignore:overflow encountered in cast")
def test_modified_array_is_rejected_or_safe(variant):
    manifest, arrays = read_variant(variant)
    for name, array in arrays.items():
        if not is_modified_key(variant, name.split(".")[1]):
            continue
        with pytest.raises(InputError):
            load_model(write_archive_to_buffer(manifest, arrays | {name: array.astype(np.float16)}))
        extreme_values = [np.nan, 3e38, -1] if array.dtype.kind == "f" else [2**31 - 1, -(2**31), 0]
        constant_arrays = [
            np.full(array.shape, value).astype(array.dtype) for value in extreme_values
        ]
        for modified in (
            array[:-1],
            array[:0],
            array[None],
            array.ravel()[:1].sum(),
            *constant_arrays,
        ):
            with suppress(InputError):
                exercise_model(
                    load_model(
                        write_archive_to_buffer(manifest, arrays | {name: np.asarray(modified)})
                    )
                )


def walk_manifest(node, depth):
    for key in list(node if isinstance(node, dict) else range(len(node))[:1]):
        yield node, key
        if depth and isinstance(node[key], dict | list):
            yield from walk_manifest(node[key], depth - 1)


def walk_modified_fields(variant, manifest):
    yield from walk_manifest(manifest, 0)
    for key, value in manifest["model"].items():
        if is_modified_key(variant, key):
            yield manifest["model"], key
            if isinstance(value, dict):
                yield from walk_manifest(value, 2 if key in FORMAT_2_KEYS else 0)


@pytest.mark.parametrize("variant", DAMAGED_VARIANTS)
def test_modified_manifest_is_rejected_or_safe(variant):
    manifest, arrays = read_variant(variant)
    rejection_count = 0
    for node, key in walk_modified_fields(variant, manifest):
        original = node[key]
        for node[key] in (None, -1, 1e300, [], "model.reliance"):
            try:
                exercise_model(load_model(write_archive_to_buffer(manifest, arrays)))
            except InputError:
                rejection_count += 1
        node[key] = original
    assert rejection_count > (30 if variant == "derivative" else 200)


def test_load_model_applies_upgrade_steps(monkeypatch):
    model, content = train_and_save("srf")
    manifest, arrays = read_archive(io.BytesIO(content))
    manifest |= {"version": 1, "old_key": manifest.pop("model")}
    upgrade_steps = {1: lambda manifest, arrays: ({"model": manifest["old_key"]}, arrays)}
    monkeypatch.setattr(serialization, "MODEL_FORMAT", FileFormat("model", 2, upgrade_steps))
    loaded = load_model(write_archive_to_buffer(manifest, arrays))
    assert exercise_model(loaded) == exercise_model(model)


def test_stored_field_requires_explicit_key():
    with pytest.raises(TypeError, match=r"Example\.weights has no StoredAs"):
        get_stored_fields(make_dataclass("Example", [("weights", list[float])]))
