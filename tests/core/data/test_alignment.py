from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from app.core.data.alignment import align_samples
from app.core.data.cells import check_no_infinities
from app.core.data.name_matching import match_levels
from app.core.data.types import ABSENT, Columns, Samples, to_dense
from app.core.errors import InputError, LimitError
from app.core.training.pipeline import train_model
from tests.core.simulated_data import (
    compute_probabilities,
    get_warning_codes,
    make_plan,
    make_samples,
    with_tissue_column,
)
from widefold.schemas.predictions import PredictOptions

SAMPLES = with_tissue_column(make_samples((20, 20, 20), 20, signal=2))


@pytest.fixture(scope="module")
def model():
    return train_model(SAMPLES, make_plan())


@pytest.fixture
def frame():
    frame = pd.DataFrame(SAMPLES.values, columns=SAMPLES.columns.names)
    return frame.assign(tissue=np.array(["Liver", "Lung", "7"])[frame.tissue.astype(int)])


def test_frame_matches_by_name_and_level(model, frame):
    expected = compute_probabilities(model, SAMPLES.values)
    retyped = frame.tissue.map({"Liver": " LIVER", "Lung": "lung", "7": 7.0})
    shuffled = frame.assign(note="extra", tissue=retyped, gene3=frame.gene3.astype(str))
    for table in (frame, shuffled.iloc[:, ::-1], frame.to_numpy().tolist()):
        assert np.array_equal(model.predict_proba(table), expected)


def test_sparse_alignment_equals_dense(model):
    columns = Columns(SAMPLES.columns.names[:0:-1], {0: ["Lung", "Liver", "Skin"]})
    values = SAMPLES.values[:, :0:-1]
    options = PredictOptions(impute_missing=True)
    dense, warnings = align_samples(
        Samples(values, columns, SAMPLES.ids), model.columns, model.reliance, options
    )
    assert get_warning_codes(warnings) == ["imputed_columns", "unknown_levels"]
    assert set(dense[:20, -1]) == {1}
    sparse_samples = Samples(sparse.csr_array(values), columns, SAMPLES.ids)
    aligned, _ = align_samples(sparse_samples, model.columns, model.reliance, options)
    assert np.array_equal(aligned.toarray(), dense, equal_nan=True)


@pytest.mark.parametrize("to_matrix", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize(
    ("options", "numeric_fill", "warning_code"),
    [
        ({"impute_missing": True}, ABSENT, "imputed_columns"),
        ({"absent_features": "zero"}, 0, "zero_filled_columns"),
        ({"absent_features": "zero", "impute_missing": True}, 0, "zero_filled_columns"),
    ],
)
def test_missing_columns_are_filled_bit_exactly(to_matrix, options, numeric_fill, warning_code):
    expected = Columns(["a", "numeric", "b", "nominal", "other"], {3: ["x", "y"]})
    samples = Samples(to_matrix(np.float32([[np.nan, 2]])), Columns(["b", "a"]), ["1"])
    aligned, warnings = align_samples(samples, expected, np.zeros(5), PredictOptions(**options))
    assert type(aligned) is type(samples.values)
    expected_row = np.array([2, numeric_fill, np.nan, ABSENT, numeric_fill], np.float32)
    assert to_dense(aligned).tobytes() == expected_row.tobytes()
    assert get_warning_codes(warnings) == [warning_code]


def test_fill_limit_counts_only_stored_cells():
    expected = Columns([f"g{index}" for index in range(20_000)])
    dense = Samples(np.ones((10_000, 1), np.float32), Columns(["g0"]), ["s"] * 10_000)
    arguments = expected, np.zeros(20_000), PredictOptions(absent_features="zero")
    aligned, _ = align_samples(replace(dense, values=sparse.csr_array(dense.values)), *arguments)
    assert aligned.nnz == 10_000
    with pytest.raises(LimitError, match="Send fewer samples"):
        align_samples(dense, *arguments)


def test_zero_fill_equals_explicit_zeros(model, frame):
    with pytest.raises(InputError, match=r"`impute_missing`.*`absent_features`"):
        model.predict(frame.drop(columns="gene15"))
    filled = model.predict_table(frame.drop(columns="gene15"), absent_features="zero")
    explicit = model.predict_table(frame.assign(gene15=0))
    assert np.array_equal(filled.probabilities, explicit.probabilities, equal_nan=True)
    with pytest.raises(InputError, match="Use the column names"):
        model.predict(frame.add_prefix("x"), absent_features="zero")


def test_rejected_sample_has_no_label_and_warns(model, frame):
    frame = frame.iloc[:2].astype(object)
    frame.iloc[1] = None
    result = model.predict_table(frame)
    assert result.statuses == ["ok", "rejected"]
    with pytest.warns(UserWarning, match="1 of the 2 samples is rejected: '2'") as caught:
        assert model.predict(frame).tolist() == ["A", None]
    assert caught[-1].filename == __file__
    assert result.reasons[1].message in str(caught[-1].message)
    with pytest.warns(UserWarning, match="rejected"):
        assert np.isnan(model.predict_proba(frame)).all(axis=1).tolist() == [False, True]
    with pytest.warns(UserWarning, match="rejected"):
        assert model.predict(frame, force=True)[1] in model.classes


def test_frame_names_match_in_any_letter_case(model, frame):
    assert np.array_equal(
        model.predict_proba(frame.rename(columns=str.upper)), model.predict_proba(frame)
    )
    ambiguous = frame.rename(columns={"gene1": "GENE1"}).assign(Gene1=0)
    with pytest.raises(InputError, match="'gene1' is given twice"):
        model.predict(ambiguous)


@pytest.mark.parametrize(
    ("names", "model_names", "expected"),
    [
        (["tp53", "extra"], ["TP53"], ["TP53", "extra"]),
        (["Cd4", "CD4"], ["CD4"], ["Cd4", "CD4"]),
        (["cd4"], ["CD4", "Cd4"], ["cd4"]),
        (["cd4+", "cd4-"], ["CD4-", "CD4+"], ["CD4+", "CD4-"]),
        (["HLA.A", "X1007_s_at"], ["HLA-A", "1007_s_at"], ["HLA-A", "1007_s_at"]),
        (["CD4.", "A/B"], ["CD4+", "A-B"], ["CD4.", "A/B"]),
    ],
)
def test_match_feature_names(names, model_names, expected):
    matcher = Columns(model_names).name_matcher
    assert [matcher.match_spellings(names) for _ in range(2)] == [expected, expected]
    assert matcher.match_spellings(model_names) == model_names


def test_sparse_infinity_error_names_row_and_column():
    values = sparse.csr_array(np.array([[0, 0], [1, 0], [0, -np.inf]], np.float32))
    with pytest.raises(InputError, match="Row 3, column 'b' is infinite"):
        check_no_infinities(values, Columns(["a", "b"]))


def test_match_levels_ignores_ambiguous_spellings():
    levels = ["aa", "AA", "Bb", "1", "01", "2"]
    values = ["AA", "Aa", "BB", "01", "1.0", "2.0", "c"]
    assert match_levels(values, levels) == [1, None, 2, 4, None, 5, None]


def test_missing_columns_are_ranked_by_reliance(model, frame):
    with pytest.raises(InputError, match=r"2 of the model's 20 columns .* 'gene4', 'gene15'"):
        model.predict(frame.drop(columns=["gene15", "gene4"]))
    with pytest.warns(UserWarning, match="much worse"):
        model.predict(frame.iloc[:, 6:], impute_missing=True)
    with pytest.warns(UserWarning, match=r"not measured, and imputed\.$"):
        imputed = model.predict_proba(frame.drop(columns="gene15"), impute_missing=True)
    assert np.array_equal(imputed, model.predict_proba(frame.assign(gene15=None)))


@pytest.mark.parametrize(
    ("corrupt_frame", "message"),
    [
        (
            lambda frame: frame.assign(gene2=["1", "high"] * 30),
            "Row 2, column 'gene2' has the value 'high'",
        ),
        (
            lambda frame: frame.assign(gene2=[1, 1, np.inf] * 20),
            "Row 3, column 'gene2' is infinite",
        ),
        (lambda frame: pd.concat([frame, frame.gene1], axis=1), "'gene1' is given twice"),
        (lambda frame: frame.add_prefix("x"), "Use the column names of the training data"),
        (lambda frame: frame.to_numpy()[:, 1:], "expects rows of 20 values"),
    ],
)
def test_predict_rejects_invalid_frame(model, frame, corrupt_frame, message):
    with pytest.raises(InputError, match=message):
        model.predict(corrupt_frame(frame))
