"""Decoding of `records`: one JSON object per sample, keyed by feature name."""

from collections import Counter
from collections.abc import Iterator
from itertools import compress

import numpy as np
import orjson
from simdjson import Array, Object

from app.api.codecs.column_cache import parse_columns
from app.api.codecs.json_parser import JsonBody
from app.api.codecs.rows import convert_cells
from app.core.data.alignment import (
    check_filled_cell_count,
    get_zero_fill_mask,
    make_fill_warning,
    select_feature_names,
)
from app.core.data.types import ABSENT, Columns, Samples
from app.core.errors import InputError, format_names
from widefold.schemas.base import Notice
from widefold.schemas.predictions import PredictOptions


def decode_records(
    body: JsonBody, array: Array, expected: Columns, sample_ids: list[str], options: PredictOptions
) -> tuple[Samples, list[Notice]]:
    """Return the samples and any warnings. A record has the same result alone or in a batch."""
    records = _get_records(body, array)
    record_keys = _get_record_keys(records)
    if options.absent_features or any(keys is not record_keys[0] for keys in record_keys):
        return _merge_records(records, record_keys, expected, sample_ids, options)
    # Records with identical keys are rows with `columns`, which the predict pipeline matches.
    columns = parse_columns(record_keys[0])
    samples = convert_cells(
        lambda: (list(record.values()) for record in records), columns, sample_ids
    )
    return samples, []


def _get_records(body: JsonBody, array: Array) -> list[Object]:
    records = []
    for record_number, record in enumerate(array, 1):
        if not isinstance(record, Object):
            raise InputError(
                f"Record {record_number} is not an object. Send each as {{name: value}}."
            )
        body.check_length(record)
        records.append(record)
    return records


def _get_record_keys(records: list[Object]) -> list[bytes]:
    """Return each record's keys as a JSON array. Equal arrays are the same object."""
    interned: dict[bytes, bytes] = {}
    serialized_keys = (orjson.dumps(list(record)) for record in records)
    return [interned.setdefault(keys, keys) for keys in serialized_keys]


def _merge_records(
    records: list[Object],
    record_keys: list[bytes],
    expected: Columns,
    sample_ids: list[str],
    options: PredictOptions,
) -> tuple[Samples, list[Notice]]:
    """Match each record's keys separately, then merge the records into common columns."""
    min_feature_count = _get_min_feature_count(expected, options)
    matched_names: dict[bytes, list[str]] = {}
    feature_counts: Counter[str] = Counter()
    for record, keys in zip(records, record_keys, strict=True):
        if keys in matched_names:
            continue
        matched_names[keys] = expected.name_matcher.match_spellings(list(record))
        features = select_feature_names(matched_names[keys], expected)
        if len(features) < min_feature_count:
            # The predict pipeline rejects these columns, as it would for this record alone.
            values = np.broadcast_to(np.float32(np.nan), (len(records), len(features)))
            return Samples(values, Columns(features), sample_ids), []
        feature_counts.update(features)

    # If no record has a feature, all are zeros. The predict pipeline requires at least one column.
    names = [name for name in expected.names if name in feature_counts] or expected.names[:1]
    partial_names = [name for name in names if feature_counts[name] < len(matched_names)]
    check_filled_cell_count(len(records) * len(partial_names) - sum(map(len, records)))
    indices = np.array([expected.name_to_index[name] for name in names])
    is_zero_filled = get_zero_fill_mask(indices, expected, options)
    defaults = [0 if is_zero else None for is_zero in is_zero_filled.tolist()]

    def iterate_rows() -> Iterator[list[object]]:
        for record, keys in zip(records, record_keys, strict=True):
            cells = dict(zip(matched_names[keys], record.values(), strict=True))
            yield list(map(cells.get, names, defaults))

    samples = convert_cells(iterate_rows, Columns(names), sample_ids)
    if not partial_names:
        return samples, []
    # A missing key was converted as null, but unlike null it is no evidence about the class.
    imputed_names = set(partial_names).difference(compress(names, is_zero_filled))
    _mark_absent_cells(samples, imputed_names, record_keys, matched_names)
    cause = f"Some records lack the model's columns {format_names(partial_names)}."
    return samples, [make_fill_warning(cause, options)]


def _get_min_feature_count(expected: Columns, options: PredictOptions) -> int:
    """Return how many of the model's features a record must list."""
    if options.absent_features:
        return 0
    return 1 if options.impute_missing else len(expected.names)


def _mark_absent_cells(
    samples: Samples,
    imputed_names: set[str],
    record_keys: list[bytes],
    matched_names: dict[bytes, list[str]],
) -> None:
    """Write `ABSENT`, in place, to each cell of `imputed_names` whose record lacks that key."""
    name_to_index = samples.columns.name_to_index
    for row, keys in enumerate(record_keys):
        absent_names = imputed_names.difference(matched_names[keys])
        if absent_names:
            samples.values[row, [name_to_index[name] for name in absent_names]] = ABSENT
