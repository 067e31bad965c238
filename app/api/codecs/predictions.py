"""Encoding of predictions as JSON and as CSV rows."""

from collections.abc import Iterable, Iterator, Sequence

import orjson

from app.api.codecs.csv import make_probability_header
from app.core.artifact.explanation import FeatureContribution
from app.core.artifact.model import PredictionResult
from widefold.schemas.base import Notice
from widefold.schemas.metrics import SamplePrediction
from widefold.schemas.predictions import SampleStatus

STATUS_HEADER = ("status", "reason", "model_id")
EXPLANATION_HEADER = ("feature", "value", "contribution")
LABELED_FIELDS = [name for name in SamplePrediction.model_fields if name != "probabilities"]


def encode_prediction_json(result: PredictionResult, model_id: str, ids: list[str]) -> bytes:
    """Encode a `PredictResponse` without constructing one, which is slower than the prediction."""
    probabilities: object = result.probabilities
    if None in result.labels:
        rows = zip(result.labels, result.probabilities, strict=True)
        probabilities = [None if label is None else row for label, row in rows]
    content = {
        "model_id": model_id,
        "classes": result.classes,
        "predictions": result.labels,
        "probabilities": probabilities,
        "statuses": result.statuses,
        "reasons": result.reasons,
        "ids": ids,
        "warnings": result.warnings,
    }
    if result.explanations is not None:
        content["explanations"] = result.explanations
    return orjson.dumps(content, default=Notice.model_dump, option=orjson.OPT_SERIALIZE_NUMPY)


def make_prediction_table(
    result: PredictionResult, model_id: str, ids: list[str]
) -> tuple[list[str], Iterator[Sequence[object]]]:
    """Return the CSV header and rows. A rejected sample has blank prediction cells."""
    header = ["id", "prediction", *make_probability_header(result.classes), *STATUS_HEADER]
    explanations = result.explanations
    item_count = result.explanation_length
    header += [f"{name}_{rank}" for rank in range(1, item_count + 1) for name in EXPLANATION_HEADER]

    def make_row(row: int) -> list[object]:
        label = result.labels[row]
        probabilities: Iterable[object] = (
            [None] * len(result.classes) if label is None else result.probabilities[row]
        )
        status_cells = make_status_cells(result.statuses[row], result.reasons[row], model_id)
        explanation_cells = _make_explanation_cells(
            explanations[row] if explanations else None, item_count
        )
        return [ids[row], label, *probabilities, *status_cells, *explanation_cells]

    return header, map(make_row, range(len(ids)))


def _make_explanation_cells(items: list[FeatureContribution] | None, count: int) -> list[object]:
    if items is None:
        return [None] * (count * len(EXPLANATION_HEADER))
    return [cell for item in items for cell in (item.name, item.value, item.contribution)]


def make_labeled_header(classes: Sequence[str]) -> list[str]:
    """Return the CSV header for predictions of samples whose class is known."""
    return [*LABELED_FIELDS, *make_probability_header(classes)]


def make_labeled_row(prediction: SamplePrediction, class_count: int) -> list[object]:
    probabilities: Iterable[object] = prediction.probabilities or [None] * class_count
    return [*(getattr(prediction, name) for name in LABELED_FIELDS), *probabilities]


def make_status_cells(
    status: SampleStatus | None, reason: Notice | None, model_id: str
) -> list[str | None]:
    """Return the cells under STATUS_HEADER."""
    return [status, reason.message if reason else None, model_id]
