"""Markdown output of benchmark results."""

from collections.abc import Iterable, Sequence
from itertools import chain

from app.core.data.types import Matrix


def print_table(header: Sequence[object], rows: Iterable[Sequence[object]]) -> None:
    """Print a Markdown table. Floats get one decimal place; pass strings for other precisions."""
    for row in chain([header, ["---"] * len(header)], rows):
        cells = (f"{cell:.1f}" if isinstance(cell, float) else str(cell) for cell in row)
        print("|", " | ".join(cells), "|", flush=True)
    print()


def format_shape(values: Matrix) -> str:
    n_rows, n_features = values.shape
    return f"{n_rows:,} x {n_features:,}"
