"""Prediction with a model file, without a server."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from app.api.codecs.csv import encode_csv_chunks
from app.api.codecs.predictions import encode_prediction_json, make_prediction_table
from app.core.artifact.model import PredictionResult
from app.core.artifact.serialization import load_model
from app.core.errors import InputError, format_names
from app.readers.errors import AmbiguousFileError
from app.readers.options import REPEATABLE_READ_OPTIONS, ReadOptions, SourceFile
from app.readers.read import read_cohort
from app.services.prediction import PredictionRequest, predict_request
from app.settings import Settings
from widefold.errors import WidefoldError
from widefold.responses import PredictionsCsv
from widefold.schemas.predictions import PredictRequestOptions, PredictResponse, count_statuses

INVALID_INPUT_STATUS = 422


class LocalPredictor:
    """The predict methods of `Client`, with the path of a model file as `model`."""

    def predict(self, model: str, data: Path, **options: Any) -> PredictResponse:
        result, ids = _predict_file(Path(model), data, options)
        return PredictResponse.model_validate_json(
            encode_prediction_json(result, _get_model_id(model), ids)
        )

    def predict_csv(self, model: str, data: Path, **options: Any) -> PredictionsCsv:
        result, ids = _predict_file(Path(model), data, options)
        chunks = encode_csv_chunks(*make_prediction_table(result, _get_model_id(model), ids))
        return PredictionsCsv(
            content="".join(chunks).encode(),
            warnings=result.warnings,
            status_counts=count_statuses(result.statuses),
        )


def _get_model_id(model: str) -> str:
    """Return the file name, because a model file contains no id."""
    return Path(model).name.encode(errors="replace").decode()


def _predict_file(
    model_path: Path, data_path: Path, fields: dict[str, Any]
) -> tuple[PredictionResult, list[str]]:
    with _convert_input_errors():
        options = PredictRequestOptions.model_validate(fields)
        read_options = _parse_read_options(fields)
        model = load_model(model_path)
        source = SourceFile(data_path, data_path.name)
        cohort = read_cohort(source, read_options, Settings(), model.columns)
        request = PredictionRequest(cohort.samples, options, cohort.warnings)
        return predict_request(model, request), cohort.samples.ids


def _parse_read_options(fields: dict[str, Any]) -> ReadOptions:
    """Validate form fields as the server does: a repeated scalar field takes its last value."""
    known_names = {*ReadOptions.model_fields, *PredictRequestOptions.model_fields}
    if unknown_names := sorted(fields.keys() - known_names):
        raise InputError(
            f"{format_names(unknown_names)} is not a parsing field. Use one of "
            f"{format_names(list(ReadOptions.model_fields), len(ReadOptions.model_fields))}."
        )
    scalar_fields = {
        name: values[-1]
        for name, values in fields.items()
        if isinstance(values, list) and name not in REPEATABLE_READ_OPTIONS
    }
    return ReadOptions.model_validate(fields | scalar_fields)


@contextmanager
def _convert_input_errors() -> Iterator[None]:
    """Raise the error that the client would, so that the output and the exit code are the same."""
    try:
        yield
    except AmbiguousFileError as error:
        raise WidefoldError(
            str(error), INVALID_INPUT_STATUS, error.field, error.candidates
        ) from error
    except InputError as error:
        raise WidefoldError(str(error), INVALID_INPUT_STATUS) from error
    except ValidationError as error:
        field_error = error.errors()[0]
        detail = f"`{'.'.join(map(str, field_error['loc']))}`: {field_error['msg']}."
        raise WidefoldError(detail, INVALID_INPUT_STATUS) from error
