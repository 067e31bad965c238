import math

import pytest

from app.core.errors import InputError
from app.core.training.adaptation_plan import (
    encode_reference_labels,
    normalize_class_proportions,
    validate_adaptation,
)
from tests.core.simulated_data import get_warning_codes
from widefold.schemas.models import ModelCard

CARD = ModelCard.model_construct(
    classes=["normal", "tumour"], exclude_classes=["QC"], merge_classes={"metastasis": "tumour"}
)


def test_labels_follow_model_spelling_merges_and_exclusions():
    labels = ["Metastasis", "qc", "NORMAL"]
    rows, label_indices = encode_reference_labels(CARD, labels)
    assert (rows, label_indices.tolist()) == ([0, 2], [1, 0])
    assert get_warning_codes(validate_adaptation(CARD, labels, None)) == ["excluded_classes"]


@pytest.mark.parametrize(
    ("proportions", "expected"),
    [
        ({"tumour": 75, "Normal": 25}, [0.25, 0.75]),
        ({"normal": 0.33, "tumour": 0.33, "metastasis": 0.33}, [1 / 3, 2 / 3]),
        ({"normal": 1}, [1, 0]),
    ],
)
def test_proportions_are_normalized_in_class_order(proportions, expected):
    normalized = normalize_class_proportions(CARD, proportions)
    assert list(normalized) == CARD.classes
    assert list(normalized.values()) == pytest.approx(expected)


def test_proportions_override_labels():
    assert validate_adaptation(CARD, None, {"normal": 1}) == []
    warnings = validate_adaptation(CARD, ["unknown"], {"normal": 1})
    assert get_warning_codes(warnings) == ["labels_ignored"]


@pytest.mark.parametrize(
    ("labels", "proportions", "message"),
    [
        (None, None, "has no labels"),
        (["normal", "tumour", "other"], None, "has the class 'other'"),
        (["normal", "QC"], None, "no sample of class 'tumour'"),
        (None, {}, "sums to 0"),
        (None, {"normal": 3, "tumour": 4}, "sums to 7"),
        (None, {"normal": 1e308, "tumour": 1e308}, "sums to inf"),
        (None, {"normal": 0.5, "QC": 0.5}, "names 'QC'"),
        (None, {"normal": 1.5, "tumour": -0.5}, "-0.5 for 'tumour'"),
        (None, {"normal": math.nan}, "nan for 'normal'"),
    ],
)
def test_invalid_adaptation_is_rejected(labels, proportions, message):
    with pytest.raises(InputError, match=message):
        validate_adaptation(CARD, labels, proportions)
