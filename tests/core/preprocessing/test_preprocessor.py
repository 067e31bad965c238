from dataclasses import asdict, replace

import numpy as np
import pytest
from scipy import sparse

from app.core.data.types import to_dense
from app.core.preprocessing.fitting import MAX_LEVELS, fit_preprocessor
from app.core.preprocessing.preprocessor import Preprocessor

parametrize_options = pytest.mark.parametrize(
    ("log_transform", "soften_tails"), [(False, False), (True, False), (False, True)]
)


def make_values(n_rows=200, n_columns=60, density=1.0, seed=0):
    """Return values with NaN in any column.

    Column 0 is nominal, column 1 is constant, column 2 is all NaN and column 3 has no zeros.
    """
    rng = np.random.default_rng(seed)
    values = rng.normal(3, 5, (n_rows, n_columns))
    values *= rng.random(values.shape) < density
    values[:, 0] = rng.choice(3, n_rows, p=[0.6, 0.3, 0.1])
    values[:, 1] = 7
    values[:, 2] = np.nan
    values[:, 3] = rng.random(n_rows)
    values[rng.random(values.shape) < 0.05 * density] = np.nan
    return values.astype(np.float32)


def encode_with_numpy(values, log_transform):
    nominal_codes = values[:, :1]
    indicators = np.where(np.isnan(nominal_codes), np.nan, nominal_codes == np.arange(3))
    numbers = values[:, 3:].astype(float)
    if log_transform:
        numbers = np.sign(numbers) * np.log2(1 + abs(numbers))
    return np.hstack([indicators, numbers])


def transform_with_numpy(train, test, log_transform, soften_tails):
    train = encode_with_numpy(train, log_transform)
    test = encode_with_numpy(test, log_transform)
    center = np.nanmedian(train, axis=0)
    train = np.nan_to_num(train - center)
    test = np.nan_to_num(test - center)
    if soften_tails:
        spread = abs(train).mean(axis=0) * np.sqrt(np.pi / 2)
        train /= np.sqrt(1 + abs(train) / spread)
        test /= np.sqrt(1 + abs(test) / spread)
    return test / train.std(axis=0)


@parametrize_options
@pytest.mark.parametrize("container", [np.asarray, np.asfortranarray, sparse.csr_array])
@pytest.mark.parametrize(("n_rows", "n_columns", "density"), [(200, 500, 1), (900, 400, 0.02)])
def test_preprocessor_matches_numpy(
    n_rows, n_columns, density, container, log_transform, soften_tails
):
    train = make_values(n_rows, n_columns, density)
    test = make_values(20, n_columns, density, seed=1)
    fit_input = container(train.copy())
    preprocessor, prepared = fit_preprocessor(fit_input, [0], log_transform, soften_tails, n_jobs=3)
    preprocessor.validate(n_columns)
    np.testing.assert_array_equal(to_dense(fit_input), train)
    assert preprocessor.source.tolist() == [0, 0, 0, *range(3, n_columns)]
    assert sparse.issparse(prepared) == (density < 1)
    for actual, rows in ((prepared, train), (preprocessor.transform(container(test)), test)):
        expected = transform_with_numpy(train, rows, log_transform, soften_tails)
        np.testing.assert_allclose(to_dense(actual), expected, rtol=1e-4, atol=1e-4)


@parametrize_options
@pytest.mark.parametrize("density", [1, 0.02])
def test_transform_is_invariant_to_batch_size_and_sparsity(density, log_transform, soften_tails):
    values = make_values(300, 400, density)
    preprocessor, prepared = fit_preprocessor(values, [0], log_transform, soften_tails)
    expected = np.vstack([preprocessor.transform(row[None]) for row in values])
    np.testing.assert_array_equal(to_dense(prepared), expected)
    for batch in (values, sparse.csr_array(values)):
        np.testing.assert_array_equal(to_dense(preprocessor.transform(batch)), expected)


@pytest.mark.parametrize("density", [1, 0.02])
def test_moderated_scales_match_numpy(density):
    values = make_values(900, 400, density)
    values[:, 3:] *= np.geomspace(0.3, 3, 397, dtype=np.float32)
    preprocessor, prepared = fit_preprocessor(values, [0], False, moderate_scales=True)
    encoded = encode_with_numpy(values, False)[:, 3:]
    stds = np.nan_to_num(encoded - np.nanmedian(encoded, axis=0)).std(axis=0)
    factors = (stds / (stds + np.median(stds))).clip(0.05)
    expected = transform_with_numpy(values, values, False, False)
    expected[:, 3:] *= factors / np.sqrt(np.square(factors).mean())
    np.testing.assert_allclose(to_dense(prepared), expected, rtol=1e-4, atol=1e-4)
    np.testing.assert_array_equal(to_dense(prepared), preprocessor.transform(values))


def test_fit_is_invariant_to_n_jobs():
    values = make_values(100, 3000)
    options = {"nominal": [0], "log_transform": True, "soften_tails": True}
    serial, _ = fit_preprocessor(values, **options, n_jobs=1)
    parallel, _ = fit_preprocessor(values, **options, n_jobs=4)
    np.testing.assert_equal(asdict(serial), asdict(parallel))


def test_rare_and_unknown_levels_have_no_indicator():
    frequent_codes = list(range(500, 500 + MAX_LEVELS))
    values = np.float32([*range(1000), *frequent_codes])[:, None]
    preprocessor, _ = fit_preprocessor(values, [0], log_transform=False)
    assert preprocessor.level.tolist() == frequent_codes
    prepared = preprocessor.transform(np.float32([[3], [5000], [501]]))
    assert np.count_nonzero(prepared, axis=1).tolist() == [0, 0, 1]


@pytest.mark.parametrize("factor", [1e-25, 1, 1e30])
def test_output_is_scale_invariant_and_finite(factor):
    values = make_values()[:, 3:]
    options = {"nominal": [], "log_transform": False, "soften_tails": True}
    preprocessor, prepared = fit_preprocessor(values * np.float32(factor), **options)
    _, expected = fit_preprocessor(values, **options)
    np.testing.assert_allclose(prepared, expected, atol=1e-4)
    assert np.isfinite(preprocessor.transform(np.full_like(values, 3e38))).all()


@pytest.mark.parametrize(
    ("attribute", "value", "message"),
    [
        ("source", np.int32([1]), "source' has values from 1"),
        ("source", np.int32([-1]), "source' has values from -1"),
        ("source", np.int64([0]), "source' has dtype int64; expected int32"),
        ("center", np.float32([0, 0]), "centre' has shape"),
        ("center", np.float32([np.nan]), "centre' has values from nan"),
        ("scale", np.float32([0]), "scale' has values from 0"),
        ("compression", np.float32([-1]), "bend' has values from -1"),
        ("level", [np.nan], "level' has type list"),
        ("log_transform", "no", "log_transform' has type str"),
    ],
)
def test_validate_rejects_invalid_field(attribute, value, message):
    preprocessor = Preprocessor.create_minimal()
    preprocessor.validate(1)
    with pytest.raises(ValueError, match=rf"'preprocessor\.{message}"):
        replace(preprocessor, **{attribute: value}).validate(1)
