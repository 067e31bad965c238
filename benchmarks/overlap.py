"""Recall and false alarms of the search for altered copies of training samples.

Each dataset is split in two. The first part is fingerprinted. A cohort has the other part, whose
matches are false alarms, and up to 50 training samples; the whole cohort is then altered.
"""

from collections.abc import Callable

import numpy as np

from app.core.artifact.fingerprints import Fingerprints
from app.core.data.hashing import hash_rows
from app.core.data.types import Columns, Samples
from app.core.evaluation.near_duplicates import NO_MATCH, find_near_duplicates
from app.core.numeric.splits import space_indices
from benchmarks import datasets
from benchmarks.harness import create_parser, is_selected
from benchmarks.reporting import format_shape, print_table

MAX_COPIES = 50
MAX_HELD_OUT_ROWS = 300


def round_values(values: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Round to three significant digits."""
    units = 10 ** (np.floor(np.log10(abs(values) + 1e-30)) - 2)
    return np.round(values / units) * units


def take_logs(values: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Apply a gain per sample, then a signed logarithm."""
    return np.arcsinh(values * rng.lognormal(0, 0.5, (len(values), 1)))


def clip_values(values: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    return values.clip(*np.nanquantile(values, [0.3, 0.99]))


def edit_values(values: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Replace 2% of the values with another sample's, and blank 3%."""
    draws = rng.random(values.shape)
    return np.where(draws < 0.02, rng.permutation(values), np.where(draws > 0.97, np.nan, values))


def standardize_features(values: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    return (values - np.nanmean(values, axis=0)) / (np.nanstd(values, axis=0) + 1e-30)


ALTERATIONS: dict[str, Callable[[np.ndarray, np.random.Generator], np.ndarray]] = {
    "Rounded": round_values,
    "Gain, log": take_logs,
    "Clipped": clip_values,
    "Edited": edit_values,
    "Edited, log": lambda values, rng: take_logs(edit_values(values, rng), rng),
    "Z-scores": standardize_features,
}


def measure_dataset(dataset: datasets.DenseDataset) -> list[object]:
    """Return the recall of each alteration, and the held-out rows that any of them matched."""
    rng = np.random.default_rng(0)
    n_rows, n_columns = dataset.values.shape
    held_out, train = np.split(rng.permutation(n_rows), [min(n_rows // 3, MAX_HELD_OUT_ROWS)])
    hashes = hash_rows(dataset.values)
    held_out = held_out[~np.isin(hashes[held_out], hashes[train])]  # exact copies are no error
    levels = {column: [] for column in dataset.nominal_columns}
    samples = Samples(dataset.values, Columns(list(map(str, range(n_columns))), levels), [])
    fingerprints = Fingerprints.fit(samples, train, None)
    if not fingerprints.names:
        return [*(["none"] * len(ALTERATIONS)), 0, len(held_out)]
    copies = train[space_indices(len(train), MAX_COPIES)]
    cohort = dataset.values[np.concatenate([copies, held_out])][
        :, list(map(int, fingerprints.names))
    ]
    is_false_alarm = find_near_duplicates(fingerprints.values, cohort[len(copies) :]) != NO_MATCH
    recalls = []
    for alter_values in ALTERATIONS.values():
        altered = alter_values(cohort.astype(np.float64), rng).astype(np.float32)
        copy_matches, matches = np.split(
            find_near_duplicates(fingerprints.values, altered), [len(copies)]
        )
        is_found = (copy_matches != NO_MATCH) & (hashes[train[copy_matches]] == hashes[copies])
        recalls.append(f"{is_found.mean():.0%}")
        is_false_alarm |= matches != NO_MATCH
    return [*recalls, is_false_alarm.sum(), len(held_out)]


def main() -> None:
    args = create_parser(__doc__).parse_args()
    loaders = {
        **dict.fromkeys(datasets.MODERN_DATASETS, datasets.load_modern),
        **dict.fromkeys([*datasets.WIDE_DATASETS, "madelon", "PCMAC"], datasets.load_npz),
        **dict.fromkeys(datasets.UCI_DATASETS, datasets.load_uci),
    }
    selected = (load(args.data, name) for name, load in loaders.items() if is_selected(name, args))
    print_table(
        ["Dataset", "Shape", *ALTERATIONS, "False alarms", "Held out"],
        ([item.name, format_shape(item.values), *measure_dataset(item)] for item in selected),
    )


if __name__ == "__main__":
    main()
