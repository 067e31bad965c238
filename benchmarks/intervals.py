"""Coverage of the reported 95% confidence intervals, measured on simulated studies."""

import argparse
from dataclasses import dataclass

import numpy as np

from app.core.data.labels import encode_labels
from app.core.data.types import Columns, Samples
from app.core.evaluation.scores import GroundTruth, compute_scores
from app.core.training.pipeline import train_model
from app.core.training.plan import Plan
from benchmarks.reporting import print_table

SCORE_NAMES = ("accuracy", "balanced_accuracy", "auc")
N_FEATURES = 100
N_TEST_SUBJECTS = 2000
FEATURE_COLUMNS = Columns([f"f{index}" for index in range(N_FEATURES)])


@dataclass(frozen=True)
class SimulatedStudy:
    name: str
    n_subjects: int
    effect_size: float  # mean shift of ten features per class, in standard deviations
    class_fractions: tuple[float, ...] = (0.5, 0.5)
    max_replicates: int = 1
    n_repeats: int = 1

    def draw_samples(
        self, rng: np.random.Generator, n_subjects: int, max_replicates: int
    ) -> Samples:
        quantiles = (np.arange(n_subjects) + 0.5) / n_subjects
        classes = np.searchsorted(np.cumsum(self.class_fractions), quantiles)
        replicate_counts = rng.integers(1, max_replicates + 1, n_subjects)
        subjects = np.repeat(np.arange(n_subjects), replicate_counts)
        subject_means = rng.normal(0, 0.9, (n_subjects, N_FEATURES))
        is_shifted = (np.arange(N_FEATURES) // 10 == classes[:, None]) & (classes[:, None] > 0)
        subject_means[is_shifted] += self.effect_size
        values = subject_means[subjects] + rng.normal(0, 0.44, (len(subjects), N_FEATURES))
        ids = [str(index) for index in range(len(subjects))]
        labels = classes[subjects].astype(str).tolist()
        groups = subjects.astype(str).tolist() if max_replicates > 1 else None
        return Samples(values.astype(np.float32), FEATURE_COLUMNS, ids, labels, groups)


STUDIES = (
    SimulatedStudy("30 samples, no signal", 30, 0),
    SimulatedStudy("30 samples", 30, 0.8),
    SimulatedStudy("100 samples, no signal", 100, 0),
    SimulatedStudy("100 samples, weak signal", 100, 0.4),
    SimulatedStudy("100 samples, strong signal", 100, 1.2),
    SimulatedStudy("60 samples, 5 repeats", 60, 0.6, n_repeats=5),
    SimulatedStudy("100 samples, 15% in one class", 100, 0.8, (0.85, 0.15)),
    SimulatedStudy("80 samples, 4 classes", 80, 1, (0.25,) * 4),
    SimulatedStudy("24 groups of 1 to 8", 24, 0.9, max_replicates=8),
    SimulatedStudy("40 groups of 1 to 4, 3 repeats", 40, 0.6, max_replicates=4, n_repeats=3),
)


def check_intervals(study: SimulatedStudy, seed: int) -> list[tuple[bool, bool]]:
    """Return (below interval, above interval) for each score on an independent test set."""
    rng = np.random.default_rng(seed)
    plan = Plan(method="srf", params={"n_estimators": 100}, evaluation={"repeats": study.n_repeats})
    model = train_model(study.draw_samples(rng, study.n_subjects, study.max_replicates), plan)
    test = study.draw_samples(rng, N_TEST_SUBJECTS, 1)
    assert test.labels is not None
    ground_truth = GroundTruth(
        test.ids, model.classes, encode_labels(test.labels, model.classes), None
    )
    probabilities = model.classify_rows(test.values, force=True).probabilities
    test_scores = compute_scores(ground_truth, probabilities[None])
    results = []
    for name in SCORE_NAMES:
        score = getattr(test_scores, name)
        interval = getattr(model.metrics.intervals, name)
        results.append((score < interval.low, score > interval.high))
    return results


def compute_coverage_row(study: SimulatedStudy, n_runs: int) -> list[str]:
    rates = 100 * np.mean([check_intervals(study, seed) for seed in range(n_runs)], axis=0)
    return [study.name, *(f"{100 - below - above:.0f} ({below:.0f})" for below, above in rates)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=100, help="number of simulations per study")
    args = parser.parse_args()
    rows = (compute_coverage_row(study, args.runs) for study in STUDIES)
    print_table(["% covered (% too high)", *SCORE_NAMES], rows)


if __name__ == "__main__":
    main()
