"""Time and memory of reading a file, compared with the fastest library's parse-only time.

Requires 3 GB of temporary disk space.
"""

import argparse
import gzip
import multiprocessing
import os
import resource
import sys
import tempfile
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from pathlib import Path

os.environ["POLARS_MAX_THREADS"] = "1"

import numpy as np
import orjson
import pandas as pd
import polars as pl
import psutil
import xlsxwriter
from python_calamine import CalamineWorkbook
from scipy import io as scipy_io
from scipy import sparse
from sklearn.datasets import load_svmlight_file

from app.core.data.types import Float32Array, Matrix
from app.readers.limits import ReadLimits
from app.readers.options import ReadOptions, SourceFile
from app.readers.read import read_dataset, warm_up_readers
from benchmarks.timing import measure_cpu_seconds

ParsersByName = dict[str, Callable[[Path], object]]


@dataclass(frozen=True)
class ReadingCase:
    name: str
    write_file: Callable[[Path], object]
    peer_parsers: ParsersByName


def make_values(n_rows: int, n_features: int) -> Float32Array:
    values = np.random.default_rng(0).integers(0, 160_000, (n_rows, n_features), np.int32)
    return values.astype(np.float32) / np.float32(10_000)


def make_labels(n_rows: int) -> list[str]:
    return [("tumour", "normal")[row % 2] for row in range(n_rows)]


def encode_csv_row(row: Float32Array) -> bytes:
    return orjson.dumps(np.ascontiguousarray(row), option=orjson.OPT_SERIALIZE_NUMPY)[1:-1]


def write_csv(values: Float32Array, path: Path) -> None:
    with path.open("wb") as file:
        file.write(
            ",".join(["id", "label", *(f"g{index}" for index in range(values.shape[1]))]).encode()
        )
        for index, (row, label) in enumerate(zip(values, make_labels(len(values)), strict=True)):
            file.write(f"\nS{index},{label},".encode() + encode_csv_row(row))


def write_transposed_csv(values: Float32Array, path: Path) -> None:
    with path.open("wb") as file:
        file.write(",".join(["gene", *(f"S{index}" for index in range(len(values)))]).encode())
        file.write(
            ",".join(["\nlabel", *(str(index % 2) for index in range(len(values)))]).encode()
        )
        for index, column in enumerate(values.T):
            file.write(f"\ng{index},".encode() + encode_csv_row(column))


def write_gzip(values: Float32Array, path: Path) -> None:
    write_csv(values, path)
    path.write_bytes(gzip.compress(path.read_bytes(), 1))


def write_gct(values: Float32Array, path: Path) -> None:
    n_rows, n_features = values.shape
    header_lines = [
        f"#1.3\n{n_features}\t{n_rows}\t0\t1",
        "\t".join(["id", *(f"S{index}" for index in range(n_rows))]),
        "\t".join(["class", *make_labels(n_rows)]),
    ]
    body = (
        b"g%d\t" % index + encode_csv_row(row).replace(b",", b"\t")
        for index, row in enumerate(values.T)
    )
    path.write_bytes(b"\n".join([*map(str.encode, header_lines), *body]))


def write_arff(values: Float32Array, path: Path) -> None:
    header_lines = [f"@attribute g{index} numeric" for index in range(values.shape[1])]
    header_lines = ["@relation r", *header_lines, "@attribute class {tumour,normal}", "@data"]
    labels = make_labels(len(values))
    body = (
        encode_csv_row(row) + b"," + label.encode()
        for row, label in zip(values, labels, strict=True)
    )
    path.write_bytes(b"\n".join([*map(str.encode, header_lines), *body]))


def write_libsvm(path: Path) -> None:
    matrix = sparse.random_array((20_000, 50_000), density=0.002, format="csr", rng=0)
    pairs = list(map("{}:{:.4f}".format, (matrix.indices + 1).tolist(), matrix.data.tolist()))
    lines = [
        f"{index % 2} {' '.join(pairs[start:stop])}"
        for index, (start, stop) in enumerate(pairwise(matrix.indptr))
    ]
    path.write_text("\n".join(lines))


def write_xlsx(values: Float32Array, path: Path) -> None:
    with xlsxwriter.Workbook(path) as workbook:
        sheet = workbook.add_worksheet()
        sheet.write_row(0, 0, ["label", *(f"g{index}" for index in range(values.shape[1]))])
        for index, (row, label) in enumerate(
            zip(values.tolist(), make_labels(len(values)), strict=True)
        ):
            sheet.write_row(index + 1, 0, [label, *row])


def write_parquet(values: Float32Array, path: Path) -> None:
    frame = pl.DataFrame(values, orient="row")
    frame.with_columns(label=pl.Series(make_labels(len(values)))).write_parquet(path)


def write_npz(values: Float32Array, path: Path) -> None:
    with path.open("wb") as file:
        np.savez(file, X=values, y=make_labels(len(values)))


def write_matlab(values: Float32Array, path: Path) -> None:
    variables = {"X": values.astype(float), "Y": np.arange(len(values)) % 2}
    scipy_io.savemat(path, variables, appendmat=False, do_compression=True)


def make_text_parsers(
    numeric_columns: range,
    skip_rows: int = 1,
    separator: str = ",",
    use_polars: bool = True,
    is_gzipped: bool = False,
) -> ParsersByName:
    """Create parsers that are given the layout and return only `numeric_columns`."""

    def parse_with_numpy(path: Path) -> np.ndarray:
        with gzip.open(path, "rt") if is_gzipped else path.open() as file:
            return np.loadtxt(
                file, np.float32, delimiter=separator, skiprows=skip_rows, usecols=numeric_columns
            )

    def parse_with_polars(path: Path) -> np.ndarray:
        frame = pl.read_csv(path, has_header=False, skip_rows=skip_rows, separator=separator)
        return frame[:, numeric_columns.start : numeric_columns.stop].to_numpy()

    parsers: ParsersByName = {"numpy.loadtxt": parse_with_numpy}
    if use_polars:
        parsers["polars"] = parse_with_polars
    return parsers


def make_synthetic_case(
    name: str,
    write_values: Callable[[Float32Array, Path], None],
    n_rows: int,
    n_features: int,
    peer_parsers: ParsersByName,
) -> ReadingCase:
    return ReadingCase(
        f"{name}, {n_rows:,} x {n_features:,}",
        lambda path: write_values(make_values(n_rows, n_features), path),
        peer_parsers,
    )


def iter_cases(data_directory: Path) -> Iterator[ReadingCase]:

    singh = np.load(data_directory / "benchmarks" / "singh.npz")["X"]
    yield ReadingCase(
        "CSV, singh, 102 x 12,600", partial(write_csv, singh), make_text_parsers(range(2, 12_602))
    )
    for n_rows, n_features in ((100, 50_000), (50_000, 100), (1_000, 250_000)):
        # polars needs minutes for 250,000 columns.
        peer_parsers = make_text_parsers(range(2, n_features + 2), use_polars=n_features < 100_000)
        yield make_synthetic_case("CSV", write_csv, n_rows, n_features, peer_parsers)
    yield make_synthetic_case(
        "CSV, samples in columns",
        write_transposed_csv,
        100,
        50_000,
        make_text_parsers(range(1, 101)),
    )
    yield make_synthetic_case(
        "CSV, gzip", write_gzip, 100, 50_000, make_text_parsers(range(2, 50_002), is_gzipped=True)
    )
    yield make_synthetic_case(
        "GCT", write_gct, 100, 50_000, make_text_parsers(range(1, 101), 4, "\t")
    )
    geo_path = data_directory / "files" / "GSE14520-GPL571_series_matrix.txt.gz"
    read_geo_frame = partial(
        pl.read_csv, separator="\t", comment_prefix="!", encoding="utf8-lossy", skip_lines=26
    )
    yield ReadingCase(
        "GEO, gzip, 43 x 22,268",
        lambda path: path.write_bytes(geo_path.read_bytes()),
        {
            "pandas": partial(pd.read_csv, sep="\t", comment="!", compression="gzip"),
            "polars": lambda path: read_geo_frame(path).drop("ID_REF").to_numpy(),
        },
    )
    yield make_synthetic_case(
        "ARFF", write_arff, 100, 50_000, make_text_parsers(range(50_000), 50_003)
    )
    yield ReadingCase("LIBSVM, 20,000 x 50,000", write_libsvm, {"scikit-learn": load_svmlight_file})
    yield make_synthetic_case("xlsx", write_xlsx, 100, 5_000, {"calamine": read_workbook})
    for shape in ((100, 20_000), (50_000, 100)):
        peer_parsers = {
            "polars": lambda path: pl.read_parquet(path).drop("label").to_numpy(order="c")
        }
        yield make_synthetic_case("Parquet", write_parquet, *shape, peer_parsers)
    for shape in ((100, 50_000), (1_000, 250_000)):
        yield make_synthetic_case(
            "npz", write_npz, *shape, {"numpy.load": lambda path: np.load(path)["X"]}
        )
    yield make_synthetic_case("MATLAB", write_matlab, 100, 50_000, {"scipy": scipy_io.loadmat})


def read_workbook(path: Path) -> object:
    with path.open("rb") as file:
        workbook = CalamineWorkbook.from_filelike(file)
        return workbook.get_sheet_by_index(0, load_merged_cells=False).to_python()


def read_matrix(path: Path) -> Matrix:
    return read_dataset(
        SourceFile(path, path.name), None, ReadOptions(), ReadLimits()
    ).samples.values


def time_parser(parse_file: Callable[[Path], object], path: Path) -> float:
    return measure_cpu_seconds(partial(parse_file, path), max_runs=5)


def measure_memory(path: Path) -> tuple[int, int]:
    """Return the increase in peak RSS and the matrix size, in bytes. Call it in a new process."""
    warm_up_readers()
    baseline_bytes = psutil.Process().memory_info().rss
    values = read_matrix(path)
    # ru_maxrss is in bytes on macOS and in KiB on Linux.
    bytes_per_unit = 1 if sys.platform == "darwin" else 1024
    peak_bytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * bytes_per_unit
    matrix_bytes = values.nbytes if isinstance(values, np.ndarray) else 8 * values.nnz
    return peak_bytes - baseline_bytes, matrix_bytes


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the data directory")
    parser.add_argument(
        "filters", nargs="*", help="run only cases whose name contains one of these"
    )
    args = parser.parse_args()
    warm_up_readers()
    print("| File | MB | widefold, s | Parse-only time, s | Ratio | Peak memory, MB | x matrix |")
    print("|---|---|---|---|---|---|---|")
    pool = ProcessPoolExecutor(1, multiprocessing.get_context("forkserver"), max_tasks_per_child=1)
    with pool, tempfile.TemporaryDirectory() as directory:
        path = Path(directory) / "data"
        for case in iter_cases(args.data):
            if args.filters and not any(substring in case.name for substring in args.filters):
                continue
            case.write_file(path)
            seconds = time_parser(read_matrix, path)
            peer_seconds, peer_name = min(
                (time_parser(parse_file, path), name)
                for name, parse_file in case.peer_parsers.items()
            )
            peak_bytes, matrix_bytes = pool.submit(measure_memory, path).result()
            cells = [
                case.name,
                f"{path.stat().st_size / 1e6:,.0f}",
                f"{seconds:.3f}",
                f"{peer_seconds:.3f} ({peer_name})",
                f"{seconds / peer_seconds:.2f}",
                f"{peak_bytes / 1e6:,.0f}",
                f"{peak_bytes / matrix_bytes:.1f}",
            ]
            print("|", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main()
