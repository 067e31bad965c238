import pytest

from app.core.errors import InputError, LimitError
from app.core.training.pipeline import train_model
from app.core.training.plan import validate_plan
from tests.core.simulated_data import METHODS, make_plan, make_samples


def make_labels(n_classes):
    return [f"class{index}" for index in range(n_classes)] * 5


@pytest.mark.parametrize(
    ("class_counts", "plan_fields", "message"),
    [
        ((9, 9), {"exclude_classes": ["B"]}, "Only one class, 'A'"),
        ((9, 9), {"exclude_classes": ["Z"]}, "'Z', which the dataset does not have"),
        ((9, 9), {"merge_classes": {"A": " "}}, "maps 'A' to a blank name"),
        ((9, 9, 9), {"merge_classes": {"A": "B", "B": "C"}}, "both an old and a new name"),
        ((9, 3), {"evaluation": {"folds": 5}}, "Set evaluation.folds to 3"),
        ((9, 9, 1), {"evaluation": {"folds": 5}}, "Omit evaluation.folds"),
        ((9, 1), {}, "two classes of at least two samples"),
    ],
)
def test_train_model_rejects_invalid_plan(class_counts, plan_fields, message):
    with pytest.raises(InputError, match=message):
        train_model(make_samples(class_counts), make_plan(**plan_fields))


@pytest.mark.parametrize("method", METHODS)
def test_validate_plan_accepts_1000_classes(method):
    assert validate_plan(make_plan(method), make_labels(1000), None, n_features=10) == []


@pytest.mark.parametrize("method", METHODS)
def test_validate_plan_rejects_1001_classes(method):
    with pytest.raises(LimitError, match="1,001 classes; the limit is 1,000"):
        validate_plan(make_plan(method), make_labels(1001), None, n_features=10)


def test_class_limit_applies_after_exclusion():
    training_plan = make_plan(exclude_classes=["class0"])
    assert validate_plan(training_plan, make_labels(1001), None, n_features=10) == []
