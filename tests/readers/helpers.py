"""A reference dataset of 12 samples and 5 genes, with table builders and assertions."""

import csv
import io

import numpy as np
import xlsxwriter
from scipy import sparse

SAMPLE_IDS = [f"S{number}" for number in (3, 11, 7, 2, 19, 5, 13, 17, 23, 29, 31, 37)]
LABELS = ["tumour", "normal", "normal", "tumour"] * 3
GENES = ["TP53", "BRCA1", "MYC", "EGFR", "KRAS"]
VALUES = np.random.default_rng(0).normal(0, 900, (12, 5)).round(2)


def make_row_table(ids=SAMPLE_IDS, labels=LABELS):
    """Return the reference dataset with one row per sample."""
    body = [
        [sample_id, label, *row]
        for sample_id, label, row in zip(ids, labels, VALUES.tolist(), strict=True)
    ]
    return [["id", "label", *GENES], *body]


def make_column_table(first_header="gene", ids=SAMPLE_IDS):
    """Return the reference dataset, unlabeled, with one column per sample."""
    body = [[gene, *row] for gene, row in zip(GENES, VALUES.T.tolist(), strict=True)]
    return [[first_header, *ids], *body]


def make_sample_sheet(ids=SAMPLE_IDS):
    """Return a sample sheet sorted by id, so that its order differs from the data file's."""
    return [["sample", "condition"], *map(list, sorted(zip(ids, LABELS, strict=True)))]


def insert_column(rows, name, cells, index=None):
    """Return a copy of `rows` with a new column at `index` (default: last)."""
    if index is None:
        index = len(rows[0])
    column = [name, *cells]
    return [[*row[:index], cell, *row[index:]] for row, cell in zip(rows, column, strict=True)]


def drop_column(rows, index):
    return [row[:index] + row[index + 1 :] for row in rows]


def make_random_table(ids, labels, n_features=6):
    values = np.random.default_rng(1).normal(size=(len(ids), n_features)).round(4).tolist()
    body = [
        [sample_id, label, *row] for sample_id, label, row in zip(ids, labels, values, strict=True)
    ]
    return [["id", "label", *(f"f{index}" for index in range(n_features))], *body]


def to_csv(rows, delimiter=",", **options):
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter, **{"lineterminator": "\n"} | options).writerows(rows)
    return text.getvalue()


def to_xlsx(**sheets):
    file = io.BytesIO()
    with xlsxwriter.Workbook(file, {"in_memory": True}) as workbook:
        for name, rows in sheets.items():
            sheet = workbook.add_worksheet(name)
            for index, row in enumerate(rows):
                sheet.write_row(index, 0, row)
    return file.getvalue()


def save_to_bytes(save, *args, **options):
    """Call `save(file, *args, **options)` on an in-memory file and return its content."""
    file = io.BytesIO()
    save(file, *args, **options)
    return file.getvalue()


def get_dense_values(samples):
    return samples.values.toarray() if sparse.issparse(samples.values) else samples.values


def assert_matches_reference(table, ids=SAMPLE_IDS, names=GENES, labels=LABELS):
    samples = table.samples
    assert (samples.columns.names, samples.ids, samples.labels) == (names, ids, labels)
    assert get_dense_values(samples).dtype == np.float32
    np.testing.assert_array_equal(get_dense_values(samples), VALUES.astype(np.float32))


def make_row_numbers(count=12):
    """Return "1" to `count`, the ids that the reader assigns when a file has none."""
    return [str(number) for number in range(1, count + 1)]


def make_default_names(count=5, first=1):
    """Return "V1", "V2", ..., the feature names that the reader assigns when a file has none."""
    return [f"V{number}" for number in range(first, first + count)]


def get_warning_codes(table):
    return [warning.code for warning in table.warnings]


def get_exclusions(table):
    """Map each exclusion reason to the names of the excluded rows and columns."""
    return {entry.reason: entry.names for entry in table.reading.left_out}
