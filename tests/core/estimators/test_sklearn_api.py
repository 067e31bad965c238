"""The scikit-learn interface of the public estimators."""

import doctest
import inspect

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.utils.estimator_checks import parametrize_with_checks

from app.core import (
    BlendedClassifier,
    RedundancyPartitionClassifier,
    SparseLogisticClassifier,
    StratifiedRandomForestClassifier,
)
from app.core.errors import InputError

FOREST = StratifiedRandomForestClassifier(n_estimators=30)
DEFAULT_ESTIMATORS = [FOREST, RedundancyPartitionClassifier()]
PAPER_ESTIMATORS = [clone(estimator).set_params(preset="paper") for estimator in DEFAULT_ESTIMATORS]
ALL_ESTIMATORS = [*DEFAULT_ESTIMATORS, BlendedClassifier(), SparseLogisticClassifier()]
VALUES = np.random.default_rng(0).normal(size=(60, 8))
TISSUES = np.array(["liver", "lung", "skin"])
TISSUE_CODES = np.arange(60) % 3
LABELS = np.where(TISSUE_CODES == 1, "case", "control")  # not monotonic in the codes


def make_frame(tissue):
    return pd.DataFrame(VALUES, index=range(100, 160)).add_prefix("gene").assign(tissue=tissue)


def fit_estimator(estimator, table, **params):
    return clone(estimator).set_params(random_state=0, **params).fit(table, LABELS)


@parametrize_with_checks([*DEFAULT_ESTIMATORS, *PAPER_ESTIMATORS, SparseLogisticClassifier()])
def test_scikit_learn_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("estimator", DEFAULT_ESTIMATORS)
@pytest.mark.parametrize(
    ("params", "labels", "groups", "message"),
    [
        ({}, ["a"] * 60, None, "only one class"),
        ({}, ["a", "b"] * 30, [1, 2], "one group for each"),
        ({"nominal": [8]}, ["a", "b"] * 30, None, "from 0 to 7"),
        ({"class_weight": {"A": 2}}, ["a", "b"] * 30, None, "has the key 'A'"),
        ({"class_weight": {"a": -1}}, ["a", "b"] * 30, None, "positive"),
    ],
)
def test_fit_rejects_invalid_input(estimator, params, labels, groups, message):
    with pytest.raises(InputError, match=message):
        clone(estimator).set_params(**params).fit(VALUES, labels, groups)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("dtype", [int, float, str])
def test_fit_many_small_classes_without_warning(dtype):
    labels = (np.arange(60) % 40).astype(dtype)
    assert len(clone(FOREST).fit(VALUES, labels).classes_) == 40


@pytest.mark.parametrize("estimator", ALL_ESTIMATORS)
def test_feature_importances_have_one_entry_per_input_column(estimator):
    with pytest.raises(NotFittedError):
        _ = estimator.feature_importances_
    frame = make_frame(TISSUES[TISSUE_CODES]).assign(gene0=1.0)
    importances = fit_estimator(estimator, frame).feature_importances_
    assert importances.shape == (9,)
    assert importances.sum() == pytest.approx(1)
    assert importances[0] == 0
    assert importances.argmax() == 8


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("estimator", ALL_ESTIMATORS)
def test_categorical_frame_equals_nominal_codes(estimator):
    codes = np.column_stack([VALUES, np.where(np.arange(60) == 5, np.nan, TISSUE_CODES)])
    expected = fit_estimator(estimator, codes, nominal=[8]).predict_proba(codes)
    tissues = [None if row == 5 else str(TISSUES[code]) for row, code in enumerate(TISSUE_CODES)]
    polars_frame = pl.DataFrame(VALUES).with_columns(tissue=pl.Series(tissues))
    for frame in (
        make_frame(tissues),
        make_frame(tissues).astype({"tissue": object}),
        make_frame(pd.Categorical(tissues, categories=["skin", "unused", "lung", "liver"])),
        make_frame(pd.Categorical(codes[:, 8])).set_axis(range(9), axis=1),
        polars_frame,
        polars_frame.cast({"tissue": pl.Categorical}),
    ):
        assert np.array_equal(fit_estimator(estimator, frame).predict_proba(frame), expected)


def test_predict_matches_levels_by_value():
    frame = make_frame(pd.Categorical(TISSUES[TISSUE_CODES]))
    forest = fit_estimator(FOREST, frame)
    expected = forest.predict_proba(frame)
    lung_rows = frame[frame.tissue == "lung"].assign(tissue=pd.Categorical(["LUNG"] * 20))
    assert np.array_equal(forest.predict_proba(lung_rows), expected[TISSUE_CODES == 1])
    with pytest.warns(UserWarning, match="feature names"):
        assert np.array_equal(forest.predict_proba(frame.to_numpy()), expected)
    with pytest.raises(ValueError, match="feature names should match"):
        forest.predict(frame.iloc[:, ::-1])
    assert frame.tissue.dtype == "category"


def test_predict_treats_unknown_level_as_missing():
    forest = fit_estimator(FOREST, make_frame(TISSUES[TISSUE_CODES]))
    with pytest.warns(UserWarning, match="'bone' of column 'tissue'"):
        probabilities = forest.predict_proba(make_frame("bone"))
    assert np.array_equal(probabilities, forest.predict_proba(make_frame(None)))


def test_numeric_text_column_stays_numeric():
    for cells in (["1.5", "nan", "2"], [True, 1.5, None]):
        assert fit_estimator(FOREST, make_frame(cells * 20)).categories_ == {}
    with pytest.raises(InputError, match=r"'tissue' mixes numbers with the text '1,5'"):
        fit_estimator(FOREST, make_frame(["1,5", *map(str, range(59))]))


@pytest.mark.parametrize("estimator", ALL_ESTIMATORS)
def test_docstring_lists_every_parameter_and_example_runs(estimator):
    docstring = inspect.getdoc(estimator)
    parameters_section = docstring.partition("Parameters\n---")[2].partition("Attributes\n---")[0]
    documented = {
        line.partition(" : ")[0] for line in parameters_section.splitlines() if " : " in line
    }
    assert documented == set(estimator.get_params())
    example = doctest.DocTestParser().get_doctest(docstring, {}, "example", None, None)
    results = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS).run(example)
    assert results.attempted > 0
    assert results.failed == 0
