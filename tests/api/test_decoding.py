"""Decoding of JSON request bodies, with the standard library's `json` as the reference."""

import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import product

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from app.api.codecs.json import decode_predict_request
from app.api.codecs.json_parser import MAX_ARRAY_LENGTH, JsonBody
from app.api.codecs.tensors import decode_inference_request
from app.core.data.cells import to_float32
from app.core.data.types import Columns
from app.core.errors import InputError, LimitError
from app.settings import Settings
from widefold.schemas.predictions import PredictOptions

# A tensor of this shape has more than MAX_ARRAY_LENGTH values.
LARGE_SHAPE = (2**12 + 1, 2**12)
COLUMNS = Columns(["a", "b"])
CELL_STRATEGY = st.none() | st.floats() | st.integers(-(10**30), 10**30)
ROWS_STRATEGY = st.integers(1, 5).flatmap(
    lambda width: st.lists(
        st.lists(CELL_STRATEGY, min_size=width, max_size=width), min_size=1, max_size=4
    )
)


def make_columns(column_count):
    return Columns([f"g{index}" for index in range(column_count)])


def decode_samples(body, columns=COLUMNS, max_rows=9):
    content = body.encode() if isinstance(body, str) else body
    return decode_predict_request(content, columns, max_rows, PredictOptions()).samples


def decode_tensor(data_json, shape):
    tensor = b'{"name":"input","datatype":"FP32","shape":[%d,%d],"data":%b}' % (*shape, data_json)
    content = b'{"inputs":[%b]}' % tensor
    return decode_inference_request(content, {}, make_columns(shape[1]), Settings())[1]


def assert_values_equal(samples, expected_rows):
    expected = to_float32(np.array(expected_rows, np.float64))
    np.testing.assert_array_equal(samples.values, expected, strict=True)


def make_long_array(cell, last_cell):
    return b"[" + (cell + b",") * (LARGE_SHAPE[0] * LARGE_SHAPE[1] - 1) + last_cell + b"]"


@settings(max_examples=200)
@given(ROWS_STRATEGY, st.sampled_from([None, 1, "\t\r"]))
def test_rows_and_tensors_match_reference(rows, indent):
    shape = (len(rows), len(rows[0]))
    body = json.dumps({"rows": rows, "ids": [7] * len(rows)}, indent=indent)
    samples = decode_samples(body, make_columns(shape[1]))
    assert_values_equal(samples, rows)
    assert samples.ids == ["7"] * len(rows)
    for data in (rows, [cell for row in rows for cell in row]):
        assert_values_equal(decode_tensor(json.dumps(data, indent=indent).encode(), shape), rows)


@settings(max_examples=200)
@given(ROWS_STRATEGY, st.lists(st.text(), min_size=5, max_size=5, unique=True), st.booleans())
def test_records_match_reference(rows, names, ensure_ascii):
    records = [dict(zip(names, row, strict=False)) for row in rows]
    indent = 1 if ensure_ascii else None
    body = json.dumps({"records": records}, ensure_ascii=ensure_ascii, indent=indent)
    samples = decode_samples(body)
    assert_values_equal(samples, rows)
    assert samples.columns.names == list(records[0])


@pytest.mark.parametrize(
    "array",
    [
        "[1, -2.5e1, null]",
        "[[1, 0], [NaN, 3]]",
        '[{"a": 1}, {"a": 2}]',
        '["NaN\\\\", NaN, "\\"Infinity", 1e19, 10]',
    ],
)
def test_single_byte_mutation_matches_reference(array):
    def parse_constant(name):
        return None if name == "NaN" else float(name)

    valid_count = 0
    for index, replacement in product(range(1, len(array)), ["", *'[]{},:"\\ -+.e01b\0']):
        content = f'{{"value": {array[:index]}{replacement}{array[index + 1 :]}}}'.encode()
        try:
            expected = json.loads(content, parse_constant=parse_constant)
        except ValueError:
            with pytest.raises(InputError, match="not valid JSON"):
                JsonBody(content)
        else:
            assert JsonBody(content).root.as_dict() == expected
            valid_count += 1
    assert valid_count > len(array)


@pytest.mark.parametrize("cell", ["1NaN", "NaNaN", "-NaN", "1Infinity", "1.5Infinity", "01e999"])
def test_token_rewriting_does_not_accept_invalid_numbers(cell):
    with pytest.raises(InputError, match="not valid JSON"):
        decode_samples(f'{{"rows": [[1, {cell}]]}}')


def test_token_rewriting_preserves_strings():
    names = ['NaN "NaN\\', "Infinity 1e999"]
    body = json.dumps({"columns": names, "rows": [[np.nan, 10**30]], "ids": ["NaN"]})
    samples = decode_samples(body)
    assert (samples.columns.names, samples.ids) == (names, ["NaN"])
    assert_values_equal(samples, [[None, 1e30]])


def test_records_with_different_key_order_are_matched_by_name():
    samples = decode_samples('{"records": [{"a": 1, "b": 2}, {"b": 4, "a": 3}]}')
    assert samples.values.tolist() == [[1, 2], [3, 4]]


@pytest.mark.parametrize("rows", ["[]", "[[]]", "[[1,000]]", "[[1],[2,3,4]]", "[[[1,2]]]", '["1"]'])
def test_malformed_rows_are_rejected(rows):
    with pytest.raises(InputError):
        decode_samples(f'{{"rows": {rows}}}')


@pytest.mark.parametrize("row_count", [1, 2000])
def test_subnormal_and_halfway_values_are_rounded_correctly(row_count):
    rows = [[1e-40, 1 + 2**-24]] * row_count
    assert_values_equal(decode_samples(json.dumps({"rows": rows}), max_rows=row_count), rows)


def test_fields_are_not_confused_with_similar_keys():
    tensor = {"name": "input", "datatype": "FP32", "shape": [1, 2], "data": [3, 4]}
    content = json.dumps({"parameters": {"data": [1, 2]}, "inputs": [tensor]}).encode()
    _, samples = decode_inference_request(content, {}, COLUMNS, Settings())
    assert samples.values.tolist() == [[3, 4]]
    with pytest.raises(InputError, match="unknown field '\"rows'"):
        decode_samples(json.dumps({'"rows': [[1, 2]], "rows": [[3, 4]]}))


def test_null_fields_are_treated_as_absent():
    samples = decode_samples('{"rows": [[1, 2]], "records": null, "ids": null, "other": null}')
    assert samples.values.tolist() == [[1, 2]]


@pytest.mark.parametrize("cell", ["1", "null", "NaN", '"1"', "[1]", "1e999"])
def test_errors_are_independent_of_cell_type(cell):
    with pytest.raises(InputError, match="'rows' is given twice"):
        decode_samples(f'{{"rows": [[{cell}, 2]], "rows": [[3, 4]]}}')
    with pytest.raises(InputError, match="'a' is given twice"):
        decode_samples(f'{{"records": [{{"a": 1, "b": 2}}, {{"a": {cell}, "b": 2, "a": 3}}]}}')
    with pytest.raises(LimitError, match="2 rows"):
        decode_samples(f'{{"rows": [[{cell}, 2], [3]]}}', max_rows=1)
    samples = decode_samples(f'{{"records": [{{"a": {cell}, "a": 3}}]}}')
    assert samples.columns.names == ["a", "a"]  # The predict pipeline rejects the duplicate.


def test_syntax_error_location_refers_to_original_body():
    with pytest.raises(InputError, match=r"column 22 \(char 21\)"):
        decode_samples('{"rows": [[NaN, 2]], ids}')


@pytest.mark.parametrize(("last_cell", "expected"), [(b"7", 7), (b"null", np.nan)])
def test_flat_tensor_longer_than_simdjson_length_limit(last_cell, expected):
    samples = decode_tensor(make_long_array(b"1", last_cell), LARGE_SHAPE)
    assert samples.values.shape == LARGE_SHAPE
    assert samples.values.size > MAX_ARRAY_LENGTH
    np.testing.assert_equal(samples.values[-1, -2:], [1, expected])


@pytest.mark.parametrize(
    ("template", "error_type", "expected_message"),
    [
        (b'{"rows":[[1]],"columns":%b}', LimitError, "`columns`"),
        (b'{"records":[%b]}', InputError, "Record 1"),
        (b'{"records":[{"a":%b}]}', LimitError, "more than 16,777,215 values"),
        (b'{"rows":[[1,%b]]}', LimitError, "more than 16,777,215 values"),
        (b'{"other":%b}', LimitError, "more than 16,777,215 values"),
    ],
)
def test_misplaced_long_array_is_rejected(template, error_type, expected_message):
    with pytest.raises(error_type, match=expected_message):
        decode_samples(template % make_long_array(b"1", b"1"))


@pytest.mark.parametrize("sample_id", ["x", "[", "\\u005b", '\\"[', "\\\\"])
def test_nested_array_is_not_flattened(sample_id):
    samples = decode_samples(f'{{"ids": ["{sample_id}"], "rows": [[1, [2]]]}}')
    assert samples.columns.levels == {1: ["[2]"]}


def test_deeply_nested_cell_does_not_raise_recursion_error():
    with suppress(InputError):  # Whether the recursion limit is reached depends on the interpreter.
        decode_samples(b'{"rows": [[1, %b%b]]}' % (b"[" * 1010, b"]" * 1010))


def test_concurrent_decoding_is_thread_safe():
    def decode_constant_rows(value):
        rows = [[value, None]] * 500
        assert_values_equal(decode_samples(json.dumps({"rows": rows}), max_rows=500), rows)

    with ThreadPoolExecutor(4) as executor:
        list(executor.map(decode_constant_rows, range(40)))
