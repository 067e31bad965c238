"""Faithfulness and time of explanations, on held-out samples of real datasets.

Each selection rule names ten features per sample. They are removed (sent as not measured), and
the table shows the mean fall in the log-odds of the predicted label.
"""

import time
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from scipy import special

from app.core.artifact.model import Model
from app.core.data.types import ABSENT, Columns, Float32Array, Matrix, Samples
from app.core.estimators.registry import METHODS
from app.core.numeric.splits import space_indices
from app.core.training.pipeline import train_model
from app.core.training.plan import Plan
from benchmarks.datasets import DenseDataset, load_modern, load_npz, take_rows
from benchmarks.harness import create_parser, is_selected
from benchmarks.reporting import format_shape, print_table

DATASETS = {
    "golub": load_npz,
    "khan": load_npz,
    "microbiome_tumour": load_modern,
    "nir_forages": load_modern,
    "proteomics_alzheimer": load_modern,
    "rnaseq_platelets": load_modern,
}
REMOVED_COUNT = 10
MAX_TEST_ROWS = 15
RULES = ("explain", "generic default", "top reliance", "random")


@dataclass(frozen=True)
class VotesOnlyPredictor:
    """Hides a predictor's `attribute_votes`, so that the generic default is used."""

    predict_votes: Callable[[Matrix], Float32Array]


def train_on_dataset(dataset: DenseDataset, method: str, normalization: str) -> Model:
    n_rows, n_columns = dataset.values.shape
    samples = Samples(
        dataset.values,
        Columns([f"f{index}" for index in range(n_columns)]),
        [f"s{index}" for index in range(n_rows)],
        dataset.labels.tolist(),
    )
    plan = Plan(method=method, normalization=normalization, evaluation={"folds": 3, "repeats": 1})
    return train_model(samples, plan, n_jobs=1)


def compute_log_odds(model: Model, row: Float32Array, label: int) -> float:
    """Return the log-odds before the sample checks, whose thresholds would add jumps."""
    return compute_prepared_log_odds(model, model.row_classifier.prepare_rows(row[None]), label)


def compute_prepared_log_odds(model: Model, prepared: Matrix, label: int) -> float:
    probability = model.row_classifier.score_prepared_rows(prepared).probabilities[0, label]
    return float(special.logit(np.clip(np.float64(probability), 1e-7, 1 - 1e-7)))


def measure_model(model: Model, rows: Float32Array) -> dict[str, float]:
    """Return each rule's mean fall, the times, and the error of the sum of contributions."""
    rng = np.random.default_rng(0)
    generic = replace(model, predictor=VotesOnlyPredictor(model.predictor.predict_votes))
    reference = model.class_means.mean(axis=0, keepdims=True)
    results = defaultdict(list)
    for row, name in zip(rows, model.classify_rows(rows, force=True).labels, strict=True):
        label = model.classes.index(name)
        scores = {"top reliance": model.reliance, "random": rng.random(len(row))}
        for rule, variant in (("explain", model), ("generic default", generic)):
            start = time.process_time()
            scores[rule] = variant.explain_row(row, label)
            results[f"{rule} ms"].append(1000 * (time.process_time() - start))
        log_odds = compute_log_odds(model, row, label)
        for rule, values in scores.items():
            reduced = row.copy()
            reduced[np.argsort(-values)[:REMOVED_COUNT]] = ABSENT
            results[rule].append(log_odds - compute_log_odds(model, reduced, label))
        if model.classify_rows(row[None], force=True).statuses == ["ok"]:
            change = log_odds - compute_prepared_log_odds(model, reference, label)
            results["change"].append(abs(change))
            results["sum error"].append(abs(scores["explain"].sum() - change))
    return {key: float(np.mean(values)) for key, values in results.items()}


def main() -> None:
    args = create_parser(__doc__).parse_args()
    table = []
    for name, load_dataset in DATASETS.items():
        if not is_selected(name, args):
            continue
        dataset = load_dataset(args.data, name)
        is_test = np.arange(len(dataset.labels)) % 4 == 0
        rows = dataset.values[is_test][space_indices(is_test.sum(), MAX_TEST_ROWS)]
        for method in METHODS:
            model = train_on_dataset(take_rows(dataset, ~is_test), method, args.normalization)
            result = measure_model(model, rows)
            falls = [f"{result[rule]:.2f}" for rule in RULES]
            error = f"{result['sum error'] / result['change']:.0%}"
            times = [result["explain ms"], result["generic default ms"]]
            table.append([name, format_shape(dataset.values), method, *falls, error, *times])
    print_table(["Dataset", "Shape", "Method", *RULES, "Sum error", "ms", "Default, ms"], table)


if __name__ == "__main__":
    main()
