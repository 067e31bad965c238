"""Benchmark datasets, from a data directory with benchmarks/, files/, modern/ and cohorts/."""

import zlib
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Generic, TypeAlias, TypeVar

import numpy as np
from sklearn.datasets import load_breast_cancer, load_digits, make_classification

from app.core.data.types import Float32Array, Matrix, to_dense
from app.core.numeric.splits import sample_stratified_rows
from app.readers.limits import ReadLimits
from app.readers.options import ReadOptions, SourceFile
from app.readers.read import read_dataset

GENE_DATASETS = ("alon", "shipp", "pomeroy", "singh", "golub", "khan")
WIDE_DATASETS = (
    *GENE_DATASETS,
    "arcene",
    "warpAR10P",
    "warpPIE10P",
    "orlraws10P",
    "pixraw10P",
    "ORL",
)
NOISE_PADDED_DATASETS = ("diabetes", "ionosphere", "sonar", "vehicle", "glass")
UCI_DATASETS = (*NOISE_PADDED_DATASETS, "credit.g", "ecoli", "soybean")
TIMING_DATASETS = ("alon", "singh", "warpPIE10P", "orlraws10P", "ORL", "arcene", "PCMAC")
MODERN_DATASETS = (
    "maldi_isolates",
    "metabolomics_crc",
    "methylation_hnscc",
    "microbiome_tumour",
    "mirna_cervical",
    "nir_forages",
    "proteomics_alzheimer",
    "raman_covid",
    "rnaseq_asthma",
    "rnaseq_latent_tb",
    "rnaseq_platelets",
    "single_cell_pbmc",
    "snp_mouse_coat",
)
COHORT_FAMILIES = (
    "alzheimer_csf",
    "bladder_batches",
    "breast_er",
    "corn_nir",
    "crc_shotgun",
    "ms_batches",
    "sc_rna_mixtures",
    "stemcells",
    "tb_blood",
)
MAX_MODERN_ROWS = 700
MIN_MODERN_CLASS_ROWS = 10

MatrixT_co = TypeVar("MatrixT_co", bound=Matrix, covariant=True)


@dataclass(frozen=True)
class BenchmarkDataset(Generic[MatrixT_co]):
    name: str
    values: MatrixT_co
    labels: np.ndarray
    nominal_columns: tuple[int, ...] = ()  # indices of the columns that contain level codes
    groups: np.ndarray | None = None
    feature_names: list[str] | None = None
    ids: np.ndarray | None = None


DenseDataset: TypeAlias = BenchmarkDataset[Float32Array]


def read_npz(path: Path) -> DenseDataset:
    with np.load(path) as archive:
        return BenchmarkDataset(
            path.stem,
            np.ascontiguousarray(archive["X"], np.float32),
            archive["y"],
            groups=archive.get("groups"),
            feature_names=archive["feature_names"].tolist() if "feature_names" in archive else None,
            ids=archive.get("ids"),
        )


def load_npz(data_directory: Path, name: str) -> DenseDataset:
    return read_npz(data_directory / "benchmarks" / f"{name}.npz")


def load_modern(data_directory: Path, name: str) -> DenseDataset:
    """Load a seeded, stratified subsample, without the classes that are too small in it.

    Rows are sampled rather than groups, which keeps as many independent groups as possible.
    """
    dataset = read_npz(data_directory / "modern" / f"{name}.npz")
    codes = np.unique(dataset.labels, return_inverse=True)[1].astype(np.int32)
    rows = sample_stratified_rows(codes, MAX_MODERN_ROWS, 0)
    return take_rows(dataset, rows[np.bincount(codes[rows])[codes[rows]] >= MIN_MODERN_CLASS_ROWS])


def load_family(data_directory: Path, family: str) -> list[DenseDataset]:
    """Load the studies of `family`, largest first, with the features that all of them have."""
    paths = (data_directory / "cohorts" / family).iterdir()
    studies = [read_npz(path) for path in sorted(paths) if path.suffix == ".npz"]
    column_indices = [
        {name: index for index, name in enumerate(study.feature_names or [])} for study in studies
    ]
    names = [name for name in column_indices[0] if all(name in other for other in column_indices)]
    aligned_studies = [
        replace(
            study,
            values=study.values.take([indices[name] for name in names], axis=1),
            feature_names=names,
        )
        for study, indices in zip(studies, column_indices, strict=True)
    ]
    return sorted(aligned_studies, key=lambda study: -len(study.labels))


def load_file(
    data_directory: Path,
    name: str,
    file_name: str,
    labels_file_name: str | None = None,
    **options: str,
) -> DenseDataset:
    """Load `file_name` with the service's reader; `options` are `ReadOptions` fields."""
    directory = data_directory / "files"
    data_file = SourceFile(directory / file_name, file_name)
    labels_file = None
    if labels_file_name is not None:
        labels_file = SourceFile(directory / labels_file_name, labels_file_name)
    samples = read_dataset(data_file, labels_file, ReadOptions(**options), ReadLimits()).samples
    return BenchmarkDataset(
        name,
        to_dense(samples.values),
        np.array(samples.labels),
        nominal_columns=tuple(samples.columns.levels),
        groups=None if samples.groups is None else np.array(samples.groups),
        feature_names=samples.columns.names,
    )


def load_coffee(data_directory: Path) -> DenseDataset:
    return load_file(data_directory, "coffee", "coffee_classification.csv", label="Coffee Type")


def load_uci(data_directory: Path, name: str) -> DenseDataset:
    return load_file(data_directory, name, f"{name}.arff", grouping="off")


def pad_with_noise(dataset: DenseDataset, n_features: int = 1000) -> DenseDataset:
    """Append uniform noise columns up to `n_features`, seeded by the dataset's name."""
    rng = np.random.default_rng(zlib.crc32(dataset.name.encode()))
    n_rows, n_original_features = dataset.values.shape
    noise = rng.random((n_rows, n_features - n_original_features), np.float32)
    return replace(dataset, values=np.hstack([dataset.values, noise]), feature_names=None)


def take_rows(dataset: DenseDataset, rows: slice | np.ndarray) -> DenseDataset:
    return replace(
        dataset,
        values=dataset.values[rows],
        labels=dataset.labels[rows],
        groups=None if dataset.groups is None else dataset.groups[rows],
        ids=None if dataset.ids is None else dataset.ids[rows],
    )


def take_first_rows(dataset: DenseDataset, n_rows: int) -> DenseDataset:
    return take_rows(dataset, slice(n_rows))


def load_wide_suite(data_directory: Path) -> list[DenseDataset]:
    return [load_npz(data_directory, name) for name in WIDE_DATASETS]


def load_modern_suite(data_directory: Path) -> list[DenseDataset]:
    return [load_modern(data_directory, name) for name in MODERN_DATASETS]


def load_noise_suite(data_directory: Path) -> list[DenseDataset]:
    padded = [pad_with_noise(load_uci(data_directory, name)) for name in NOISE_PADDED_DATASETS]
    return [*padded, take_first_rows(load_npz(data_directory, "madelon"), 1000)]


def load_holdout_suite(data_directory: Path) -> list[DenseDataset]:
    """Load the datasets that must not be used to tune defaults.

    Every learner receives nominal columns as numeric level codes.
    """
    coread_files = ("COREAD_CMS13_gex.csv", "COREAD_CMS13_subtypes.csv")
    gastric = load_file(data_directory, "gastric NMR", "GastricCancer_NMR.xlsx", label="Class")
    narrow_datasets = [
        _make_dataset("breast cancer", *load_breast_cancer(return_X_y=True)),
        _make_dataset("digits", *load_digits(return_X_y=True)),
        load_uci(data_directory, "credit.g"),
        load_uci(data_directory, "ecoli"),
    ]
    return [
        load_file(data_directory, "COREAD", *coread_files, label="cms_label"),
        take_rows(gastric, gastric.labels != "QC"),
        load_coffee(data_directory),
        load_file(data_directory, "cortex by mouse", "Data_Cortex_Nuclear.csv", label="class"),
        take_first_rows(load_file(data_directory, "dna", "dna.scale"), 600),
        take_rows(load_npz(data_directory, "PCMAC"), slice(None, None, 4)),
        *(pad_with_noise(take_first_rows(dataset, 500)) for dataset in narrow_datasets),
    ]


def load_shapes_suite(data_directory: Path) -> list[DenseDataset]:
    """Load shapes that the papers do not cover: tall, many classes, imbalanced and sparse text."""
    many_classes = {"n_classes": 100, "n_clusters_per_class": 1, "class_sep": 2}
    return [
        _simulate_dataset("tall", 6000, 50, n_informative=15, n_classes=3),
        _simulate_dataset("100 classes", 1000, 500, n_informative=40, **many_classes),
        _simulate_dataset(
            "7% in one class", 1000, 1000, n_informative=10, n_redundant=10, weights=[0.93]
        ),
        load_file(data_directory, "languages", "langid.collection.test.vector.ig0.arff"),
    ]


def _simulate_dataset(name: str, n_rows: int, n_features: int, **params: object) -> DenseDataset:
    return _make_dataset(name, *make_classification(n_rows, n_features, random_state=0, **params))


def _make_dataset(name: str, values: np.ndarray, labels: np.ndarray) -> DenseDataset:
    return BenchmarkDataset(name, values.astype(np.float32), labels)


SUITE_LOADERS: dict[str, Callable[[Path], list[DenseDataset]]] = {
    "wide": load_wide_suite,
    "noise": load_noise_suite,
    "unseen": load_holdout_suite,
    "shapes": load_shapes_suite,
    "modern": load_modern_suite,
}
