"""The per-sample normalization that a practitioner would choose for the peers, by data type.

It is independent of widefold's. Nothing is fitted, so it is applied before the rows are split.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import TypeAlias

import numpy as np
from scipy.signal import savgol_filter

from benchmarks.datasets import DenseDataset

Transform: TypeAlias = Callable[[np.ndarray], np.ndarray]

MAX_LOG_VALUE = 100  # a study with a larger value is on a linear scale


def divide_rows(values: np.ndarray, divisors: np.ndarray) -> np.ndarray:
    """Divide each row by its divisor. A row whose divisor is 0 is unchanged."""
    return np.asarray(values / np.where(divisors == 0, 1, divisors)[:, None])


def compute_log_cpm(values: np.ndarray) -> np.ndarray:
    """Return log2(1 + counts per million)."""
    return np.asarray(np.log2(1 + 1e6 * divide_rows(values, values.sum(axis=1))))


def compute_log_cpm_if_linear(values: np.ndarray) -> np.ndarray:
    return compute_log_cpm(values) if np.nanmax(values) > MAX_LOG_VALUE else values


def compute_centered_logs(values: np.ndarray) -> np.ndarray:
    """Return median-centered log2 values, with each row's minimum in place of NaN."""
    logs = np.log2(values)
    logs -= np.nanmedian(logs, axis=1, keepdims=True)
    return np.where(np.isnan(logs), np.nanmin(logs, axis=1, keepdims=True), logs)


def compute_snv(values: np.ndarray) -> np.ndarray:
    """Return the standard normal variate: each row has mean 0 and standard deviation 1."""
    centered = values - values.mean(axis=1, keepdims=True)
    return divide_rows(centered, centered.std(axis=1))


# The key is a modern dataset or a cohort family. Those that are not listed stay as published.
PEER_NORMALIZATIONS: dict[str, Transform] = {
    "alzheimer_csf": compute_centered_logs,
    "corn_nir": compute_snv,
    "crc_shotgun": compute_log_cpm,
    "maldi_isolates": lambda values: compute_snv(np.sqrt(values)),
    "metabolomics_crc": compute_log_cpm,
    "microbiome_tumour": compute_log_cpm,
    "mirna_cervical": compute_log_cpm,
    "ms_batches": compute_log_cpm,
    "nir_forages": compute_snv,
    "proteomics_alzheimer": compute_centered_logs,
    "raman_covid": lambda values: compute_snv(savgol_filter(values, 11, 2, deriv=1)),
    "rnaseq_latent_tb": compute_log_cpm,
    "rnaseq_platelets": compute_log_cpm,
    "sc_rna_mixtures": compute_log_cpm,
    "single_cell_pbmc": compute_log_cpm,
    "tb_blood": compute_log_cpm_if_linear,
}


def transform_values(dataset: DenseDataset, transform: Transform) -> DenseDataset:
    """Apply `transform` in float64, and return the dataset with the float32 result."""
    values = transform(dataset.values.astype(np.float64))
    return replace(dataset, values=np.ascontiguousarray(values, np.float32))


def normalize_for_peers(dataset: DenseDataset, name: str) -> DenseDataset:
    """Apply the normalization of the dataset or family `name`, if it has one."""
    transform = PEER_NORMALIZATIONS.get(name)
    return dataset if transform is None else transform_values(dataset, transform)
