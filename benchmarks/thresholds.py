"""Operating points and the gain over covariates, measured on simulated studies."""

import argparse
from dataclasses import replace

import numpy as np

from app.core.data.types import Annotation
from app.core.evaluation.cohort import evaluate_cohort
from app.core.training.pipeline import train_model
from app.core.training.plan import Plan
from benchmarks.intervals import N_TEST_SUBJECTS, SimulatedStudy
from benchmarks.reporting import print_table

TARGETS = (("specificity", 0.95), ("sensitivity", 0.9))
SUBJECT_COUNTS = (60, 200)
# The class effect on the measurements, and the weight of the covariate in ten of them.
COVARIATE_DESIGNS = {"noise": (0, 0), "reflect the covariate": (0, 0.7), "independent": (0.6, 0)}


def measure_rates(method: str, n_subjects: int, name: str, rate: float, seed: int) -> list[float]:
    """Return the reported rate, and the rate on new samples."""
    study, rng = SimulatedStudy("", n_subjects, 0.6), np.random.default_rng(seed)
    plan = Plan(method=method, operating_point={"positive_class": "1", name: rate})
    model = train_model(study.draw_samples(rng, n_subjects, 1), plan)
    cohort_metrics, _ = evaluate_cohort(model, study.draw_samples(rng, N_TEST_SUBJECTS, 1))
    return [getattr(metrics.operating_point, name) for metrics in (model.metrics, cohort_metrics)]


def measure_gain(method: str, n_subjects: int, design: str, seed: int) -> list[float]:
    """Return the gain in AUC, and whether its interval is above and below 0."""
    effect_size, weight = COVARIATE_DESIGNS[design]
    rng = np.random.default_rng(seed)
    samples = SimulatedStudy("", n_subjects, effect_size).draw_samples(rng, n_subjects, 1)
    ages = rng.normal(np.array(samples.labels, float))
    values = samples.values + weight * np.outer(ages, np.arange(samples.values.shape[1]) < 10)
    age = Annotation("age", "covariate", [str(age) for age in ages], is_numeric=True)
    samples = replace(samples, values=values.astype(np.float32), annotations=[age])
    analysis = train_model(samples, Plan(method=method)).metrics.covariates
    assert analysis is not None
    gain = analysis.gain.auc
    assert gain is not None
    return [gain.value, gain.interval.low > 0, gain.interval.high < 0]


def format_means(results: list[list[float]]) -> list[str]:
    return [f"{mean:.3f}" for mean in np.mean(results, axis=0)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--method", default="srf")
    parser.add_argument("--runs", type=int, default=40, help="number of simulations per row")
    args = parser.parse_args()
    method, seeds = args.method, range(args.runs)
    print_table(
        ["target", "samples", "reported", "on new samples"],
        (
            [
                f"{name} {rate}",
                count,
                *format_means([measure_rates(method, count, name, rate, seed) for seed in seeds]),
            ]
            for name, rate in TARGETS
            for count in SUBJECT_COUNTS
        ),
    )
    print_table(
        ["measurements", "samples", "gain in AUC", "interval above 0", "below 0"],
        (
            [design, count, *format_means([measure_gain(method, count, design, s) for s in seeds])]
            for design in COVARIATE_DESIGNS
            for count in SUBJECT_COUNTS
        ),
    )


if __name__ == "__main__":
    main()
