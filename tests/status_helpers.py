"""Rows with a known sample status, for the tests of the interfaces."""

import numpy as np

MIXED_STATUSES = ["ok", "rejected", "shifted", "rejected"]


def make_shifted_row(row):
    """Return a copy of a valid `row` that a model classifies with the status `shifted`.

    Its first four values are missing, which are about half of the informative features.
    """
    return [None] * 4 + row[4:]


def make_mixed_rows(rows):
    """Return rows with MIXED_STATUSES: a valid, an all-zero, a shifted and a blank one."""
    first_row, second_row = np.asarray(rows)[:2].tolist()
    column_count = len(first_row)
    return [first_row, [0.0] * column_count, make_shifted_row(second_row), [None] * column_count]
