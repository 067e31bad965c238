"""Files for an adaptation: one sample of each class, or a cohort without labels."""

import numpy as np
import pytest

from app.core.data.types import Columns
from app.readers.read import orient_unlabeled_samples
from tests.readers.helpers import (
    GENES,
    SAMPLE_IDS,
    assert_matches_reference,
    drop_column,
    get_warning_codes,
    make_column_table,
    make_row_table,
)

IDS = ["S1", "S2"]
COUNTS = [[0, 17, 3, 250, 3], [1, 4, 3, 9, 0]]
GENE_ROWS = [[gene, *cells] for gene, *cells in zip(GENES, *COUNTS, strict=True)]


@pytest.mark.parametrize("labels", [["tumour", "normal"], ["1", "0"]])
@pytest.mark.parametrize("label_name", ["label", "diagnosis"])
@pytest.mark.parametrize("layout", ["rows", "columns", "sample sheet"])
def test_one_sample_per_class_is_read(read_table, layout, label_name, labels):
    if layout == "rows":
        rows = [[IDS[row], labels[row], *COUNTS[row]] for row in range(2)]
        table = read_table([["id", label_name, *GENES], *rows])
    elif layout == "columns":
        table = read_table([["gene", *IDS], [label_name, *labels], *GENE_ROWS])
    else:
        sheet = [["sample", label_name, "site"], [IDS[1], labels[1], "B"], [IDS[0], labels[0], "B"]]
        table = read_table([["", *IDS], *GENE_ROWS], sheet)
    samples = table.samples
    assert (samples.ids, samples.labels, samples.columns) == (IDS, labels, Columns(GENES))
    assert samples.values.tolist() == COUNTS


def test_distinct_labels_beside_repeated_values_are_ambiguous(get_read_error):
    rows = [["S1", "a", "F", 0.5], ["S2", "b", "F", 1.5], ["S3", "c", "M", 2.5]]
    error = get_read_error([["id", "diagnosis", "sex", "g"], *rows])
    assert (error.field, list(error.candidates)) == ("label", ["diagnosis", "sex"])


@pytest.mark.parametrize("options", [{}, {"label": "none"}])
def test_unlabeled_cohort_is_read_in_either_orientation(read_table, options):
    table = read_table([["", *IDS], *GENE_ROWS], **options)
    assert (table.samples.ids, table.samples.labels) == (IDS, None)
    assert get_warning_codes(table) == ["no_labels"]
    assert_matches_reference(read_table(make_column_table(), **options), labels=None)


def test_unlabeled_cohort_is_oriented_by_model_features(read_table):
    rows = drop_column(make_row_table(), 1)
    expected = read_table(rows, orientation="rows").samples
    for orientation in ("rows", "columns"):
        samples = read_table(rows, orientation=orientation).samples
        samples = orient_unlabeled_samples(samples, Columns(GENES))
        assert (samples.ids, samples.columns.names) == (SAMPLE_IDS, GENES)
        np.testing.assert_array_equal(samples.values, expected.values)
