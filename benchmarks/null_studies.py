"""Null studies: real measurements with random labels, in designs that inflate a naive score.

Each study is written as a CSV file and read and trained with default settings, so the subjects and
batches have to be detected. The same designs with the true labels show that a signal is kept.
"""

import argparse
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path

import numpy as np
import polars as pl

from app.core.data.types import Samples
from app.core.numeric.splits import space_indices
from app.core.training.pipeline import train_model
from app.core.training.plan import Plan
from app.readers.limits import ReadLimits
from app.readers.options import ReadOptions, SourceFile
from app.readers.read import read_dataset
from benchmarks.datasets import DenseDataset, load_family, read_npz, take_rows
from benchmarks.harness import map_in_processes
from benchmarks.reporting import print_table
from widefold.schemas.metrics import Metrics

MAX_FEATURES = 2000
MAX_SAMPLES = 100
MAX_SUBJECTS = 48
DEPTH_FRACTION = 0.3
MAJORITY_FRACTION = 0.85


@dataclass(frozen=True)
class Study:
    values: np.ndarray
    labels: np.ndarray  # 0 or 1
    ids: list[str]
    sites: np.ndarray | None = None


@cache
def load_source(data_directory: Path, name: str) -> list[DenseDataset]:
    """Load a modern set, or two studies of a family, with two classes and at most 2,000 features.

    `name` is a set, or has the form family:study,study. Half of the classes become class 1.
    """
    family, _, study_names = name.partition(":")
    if study_names:
        studies = {study.name: study for study in load_family(data_directory, family)}
        datasets = [studies[study_name] for study_name in study_names.split(",")]
    else:
        datasets = [read_npz(data_directory / "modern" / f"{name}.npz")]
    classes = np.unique(datasets[0].labels)
    columns = space_indices(datasets[0].values.shape[1], MAX_FEATURES)
    return [
        replace(
            dataset,
            values=dataset.values[:, columns],
            labels=(classes.searchsorted(dataset.labels) % 2),
        )
        for dataset in datasets
    ]


def list_subject_rows(dataset: DenseDataset, rng: np.random.Generator) -> list[np.ndarray]:
    """Return each subject's rows, both in random order."""
    rows = rng.permutation(len(dataset.labels))
    groups = rows if dataset.groups is None else dataset.groups[rows]
    return [rows[groups == group] for group in rng.permutation(np.unique(groups))]


def draw_labels(labels: np.ndarray, is_null: bool, rng: np.random.Generator) -> np.ndarray:
    return rng.permutation(len(labels)) % 2 if is_null else labels


def number_samples(count: int) -> list[str]:
    return [f"S{number}" for number in range(count)]


def draw_depth_study(sources: list[DenseDataset], is_null: bool, rng: np.random.Generator) -> Study:
    """One class is thinned to 30% of its reads."""
    rows = [rows[0] for rows in list_subject_rows(sources[0], rng)[:MAX_SAMPLES]]
    dataset = take_rows(sources[0], np.array(rows))
    labels = draw_labels(dataset.labels, is_null, rng)
    fractions = np.where(labels, DEPTH_FRACTION, 1)[:, None]
    values = rng.binomial(dataset.values.round().astype(np.int64), fractions)
    return Study(values, labels, number_samples(len(rows)))


def draw_site_study(sources: list[DenseDataset], is_null: bool, rng: np.random.Generator) -> Study:
    """Each of two sites has 85% of its samples in one class."""
    values, labels = [], []
    for site, dataset in enumerate(sources):
        site_labels = dataset.labels
        if is_null:
            quantiles = (rng.permutation(len(site_labels)) + 0.5) / len(site_labels)
            site_labels = np.where(quantiles < MAJORITY_FRACTION, site, 1 - site)
        majority = rng.permutation(np.flatnonzero(site_labels == site))[:MAX_SAMPLES]
        minority_count = round(len(majority) * (1 / MAJORITY_FRACTION - 1))
        minority = rng.permutation(np.flatnonzero(site_labels != site))[:minority_count]
        rows = np.concatenate([majority, minority])
        values.append(dataset.values[rows])
        labels.append(site_labels[rows])
    sites = np.repeat(["north", "south"], [len(part) for part in labels])
    order = rng.permutation(len(sites))
    return Study(
        np.vstack(values)[order], np.hstack(labels)[order], number_samples(len(sites)), sites[order]
    )


def draw_repeated_study(
    id_format: str,
    sample_count: int,
    sources: list[DenseDataset],
    is_null: bool,
    rng: np.random.Generator,
) -> Study:
    """Each subject has `sample_count` samples, which only their ids relate."""
    dataset = sources[0]
    subjects = [rows for rows in list_subject_rows(dataset, rng) if len(rows) >= sample_count]
    rows = np.array([rows[:sample_count] for rows in subjects[:MAX_SUBJECTS]])
    labels = draw_labels(dataset.labels[rows[:, 0]], is_null, rng).repeat(sample_count)
    ids = [
        id_format.format(subject=7001 + subject, sample=sample + 1)
        for subject, sample in np.ndindex(rows.shape)
    ]
    return Study(
        dataset.values[rows.ravel()], labels if is_null else dataset.labels[rows.ravel()], ids
    )


DrawStudy = Callable[[list[DenseDataset], bool, np.random.Generator], Study]
DESIGNS: dict[str, tuple[DrawStudy, tuple[str, ...]]] = {
    "depth": (draw_depth_study, ("microbiome_tumour", "mirna_cervical", "rnaseq_platelets")),
    "site": (
        draw_site_study,
        (
            "alzheimer_csf:berlin,sweden",
            "breast_er:expo,vdx",
            "crc_shotgun:YuJ_2015,ZellerG_2014",
        ),
    ),
    "repeated subjects": (
        partial(draw_repeated_study, "T{sample}_{subject}", 2),
        ("microbiome_tumour", "maldi_isolates", "snp_mouse_coat"),
    ),
    "replicates": (
        partial(draw_repeated_study, "S{subject}-{sample}", 3),
        ("maldi_isolates", "raman_covid", "ms_batches:batch1"),
    ),
}


def upload_study(study: Study) -> Samples:
    columns = {"id": study.ids, "label": np.array(["control", "case"])[study.labels]}
    if study.sites is not None:
        columns["origin"] = study.sites
    table = pl.DataFrame(columns).hstack(pl.DataFrame(study.values).fill_nan(None))
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory) / "study.csv"
        table.write_csv(path)
        options = ReadOptions(label="label")
        return read_dataset(SourceFile(path, path.name), None, options, ReadLimits()).samples


def score_study(
    args: argparse.Namespace, design: str, source: str, is_null: bool, is_naive: bool, seed: int
) -> Metrics:
    """If `is_naive`, train without normalization, groups and batches."""
    draw_study, _ = DESIGNS[design]
    rng = np.random.default_rng(seed)
    samples = upload_study(draw_study(load_source(args.data, source), is_null, rng))
    plan = Plan(method=args.method, normalization="none" if is_naive else "auto", seed=seed)
    if is_naive:
        samples = replace(samples, groups=None, annotations=())
    return train_model(samples, plan, n_jobs=1).metrics


def summarize_runs(results: list[Metrics]) -> list[str]:
    """Return the mean balanced accuracy, and how many intervals are above and below 0.5."""
    cells = [f"{np.mean([metrics.balanced_accuracy for metrics in results]):.2f}"]
    for name in ("balanced_accuracy", "auc"):
        intervals = [getattr(metrics.intervals, name) for metrics in results]
        above_count = sum(interval.low > 0.5 for interval in intervals)
        below_count = sum(interval.high < 0.5 for interval in intervals)
        cells.append(f"{above_count} / {below_count} of {len(results)}")
    return cells


def compute_rows(args: argparse.Namespace) -> Iterator[list[str]]:
    for design in args.designs:
        for source in DESIGNS[design][1]:
            null, naive, signal = (
                summarize_runs(
                    map_in_processes(
                        partial(score_study, args, design, source, is_null, is_naive),
                        range(run_count),
                        args.processes,
                    )
                )
                for is_null, is_naive, run_count in (
                    (True, False, args.runs),
                    (True, True, args.comparison_runs),
                    (False, False, args.comparison_runs),
                )
            )
            yield [design, source, naive[0], *null, *signal]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the data directory")
    parser.add_argument("--method", default="auto")
    parser.add_argument("--designs", nargs="+", choices=DESIGNS, default=list(DESIGNS))
    parser.add_argument("--runs", type=int, default=20, help="null studies per source")
    parser.add_argument(
        "--comparison-runs", type=int, default=5, help="naive and true-label studies per source"
    )
    parser.add_argument("--processes", type=int, default=1, help="single-threaded worker processes")
    interval_titles = ["its interval above / below 0.5", "AUC interval"]
    print_table(
        ["design", "source", "naive null", "null", *interval_titles, "signal", *interval_titles],
        compute_rows(parser.parse_args()),
    )


if __name__ == "__main__":
    main()
