"""The model file: a JSON manifest and plain arrays, validated on loading."""

from os import PathLike
from pathlib import Path
from typing import IO, TypeAlias

import numpy as np

from app.core.artifact.archive import Arrays, read_archive, write_archive
from app.core.artifact.dataclass_codec import decode_dataclass, encode_value
from app.core.artifact.format_versions import FileFormat
from app.core.artifact.model import Model
from app.core.artifact.model_upgrades import upgrade_version_1
from app.core.data.validation import validate_array, validate_array_layout
from app.core.errors import InputError
from app.core.estimators.predictor import Predictor
from app.core.estimators.registry import METHODS

FileOrPath: TypeAlias = IO[bytes] | str | PathLike[str]

MODEL_FORMAT_ID = "widefold-model"
MODEL_FORMAT = FileFormat("model", version=2, upgrade_steps={1: upgrade_version_1})
_MAX_RELIANCE = 1.001  # allows for rounding


def save_model(model: Model, file: FileOrPath) -> None:
    """Write a model file.

    Parameters
    ----------
    model : Model
        A model that `load_model` returned.
    file : path or binary file object
        The destination. Equal models give identical bytes.
    """
    if isinstance(file, str | PathLike):
        with Path(file).open("wb") as stream:
            return save_model(model, stream)
    arrays: Arrays = {}
    manifest = {
        "format": MODEL_FORMAT_ID,
        "version": MODEL_FORMAT.version,
        "model": encode_value(model, Model, "model", arrays),
    }
    return write_archive(file, manifest, arrays)


def load_model(file: FileOrPath) -> Model:
    """Read a model file of any released format version. No code in the file is executed.

    Parameters
    ----------
    file : path or binary file object
        A file that `widefold export` or `save_model` wrote.

    Returns
    -------
    Model
        It has `predict`, `predict_proba`, `classes`, `columns`, `metrics` and `features`.

    Raises
    ------
    InputError
        If the file is damaged or has a newer format version.
    """
    if isinstance(file, str | PathLike):
        with Path(file).open("rb") as stream:
            return load_model(stream)
    manifest, arrays = read_archive(file)
    if manifest.get("format") != MODEL_FORMAT_ID:
        raise InputError("The file is not a widefold model. Pass a file that `export` wrote.")
    try:
        manifest, arrays = MODEL_FORMAT.upgrade(manifest.get("version"), manifest, arrays)
        encoded = manifest["model"]
        predictor_type = METHODS[encoded["card"]["method"]].predictor_type
        model: Model = decode_dataclass(encoded, Model, arrays, {Predictor: predictor_type})
        _validate_model(model)
    except InputError:
        raise
    except (ValueError, TypeError, LookupError, AttributeError, OverflowError) as error:
        raise InputError(
            f"The model file is damaged. {_describe_load_error(error)} Export the model again."
        ) from error
    return model


def _validate_model(model: Model) -> None:
    _validate_classes(model)
    n_columns, n_samples = len(model.columns.names), model.metrics.n_samples
    if not 0 < n_columns == len(set(model.columns.names)) == model.card.n_features:
        raise ValueError("'columns.names' must hold 'card.n_features' distinct names.")
    if not all(0 <= index < n_columns for index in model.columns.levels):
        raise ValueError("'columns.levels' has a column index out of range.")
    sample_counts = len(model.held_out), model.card.n_samples, sum(model.card.class_counts.values())
    if set(sample_counts) != {n_samples}:
        raise ValueError("'card', 'metrics' and 'held_out' have different sample counts.")
    validate_array("reliance", model.reliance, np.float64, (n_columns,), 0, _MAX_RELIANCE)
    validate_array_layout("row_hashes", model.row_hashes, np.uint64, (n_samples,))
    if model.fingerprints:
        model.fingerprints.validate(n_samples)
    model.features.validate()
    model.held_out.validate()
    model.calibration.validate()
    _validate_pipeline(model)


def _validate_pipeline(model: Model) -> None:
    n_columns, n_classes = len(model.columns.names), len(model.classes)
    n_features = len(model.preprocessor.source)
    if model.site:
        model.site.validate(n_columns, n_features, n_classes)
        n_columns = len(model.site.is_measured)
    model.normalizer.validate(n_columns)
    if model.normalizer.method != model.card.normalization:
        raise ValueError("'normalizer.method' differs from 'card.normalization'.")
    model.preprocessor.validate(n_columns)
    model.predictor.validate(n_features, n_classes)
    model.checks.validate(n_columns, n_features, n_classes)
    validate_array("class_means", model.class_means, np.float32, (n_classes, n_features))


def _validate_classes(model: Model) -> None:
    classes, metrics = model.classes, model.metrics
    n_classes = len(classes)
    if not 2 <= n_classes == len(set(classes)):
        raise ValueError("'card.classes' must hold at least two distinct classes.")
    if not (
        classes == metrics.classes == model.features.classes == model.held_out.classes
        and set(classes) == set(model.card.class_counts) == set(metrics.per_class)
        and set(classes) >= set(metrics.roc)
    ):
        raise ValueError("'card', 'metrics', 'features' and 'held_out' have different classes.")
    if np.shape(metrics.confusion_matrix) != (n_classes, n_classes):
        raise ValueError(f"'metrics.confusion_matrix' is not {n_classes} x {n_classes}.")
    if any(len(curve.fp_rate) != len(curve.tp_rate) for curve in metrics.roc.values()):
        raise ValueError("'metrics.roc' has 'fp_rate' and 'tp_rate' of different lengths.")


def _describe_load_error(error: Exception) -> str:
    """Return a validator's message. Library errors may quote the file, so they are not shown."""
    if type(error) is ValueError:
        return str(error)[:200]
    return "A field is missing or has the wrong type."
