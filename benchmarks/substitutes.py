"""The held-out error of a marker panel, before and after its markers are swapped."""

import numpy as np
from sklearn.linear_model import LogisticRegression

from app.core.data.types import to_dense
from app.core.numeric.splits import Fold, split_folds
from app.core.training.plan import Plan
from benchmarks.datasets import SUITE_LOADERS, DenseDataset, take_rows
from benchmarks.default_path import run_training_job
from benchmarks.harness import create_parser, is_selected
from benchmarks.reporting import print_table

PANEL_SIZE = 3
SEARCHED_FEATURES = 100
PLAN = Plan(method="srf", params={"n_estimators": 50}, evaluation={"folds": 2})


def score_fold(dataset: DenseDataset, fold: Fold) -> list[float] | None:
    """Return the errors of the top markers with substitutes, of those, and of random features."""
    train, test = fold
    model = run_training_job(take_rows(dataset, train), PLAN)
    markers = [item for item in model.features.page(SEARCHED_FEATURES) if item.substitutes]
    if not markers:
        return None
    markers = markers[:PANEL_SIZE]
    source_names = [model.columns.names[column] for column in model.preprocessor.source]
    panels = [
        [marker.name for marker in markers],
        [marker.substitutes[-1] for marker in markers],  # the least correlated one
        np.random.default_rng(0).choice(source_names, len(markers)),
    ]
    prepared = to_dense(model.row_classifier.prepare_rows(dataset.values))
    errors = []
    for panel in panels:
        values = prepared[:, [source_names.index(name) for name in panel]]
        classifier = LogisticRegression(max_iter=1000).fit(values[train], dataset.labels[train])
        errors.append(100 * (1 - classifier.score(values[test], dataset.labels[test])))
    return errors


def main() -> None:
    args = create_parser(__doc__).parse_args()
    rows = []
    for suite_name in ("wide", "modern"):
        for dataset in SUITE_LOADERS[suite_name](args.data):
            if not is_selected(dataset.name, args):
                continue
            folds = split_folds(dataset.labels, dataset.groups, 5, 0)
            errors = [result for fold in folds if (result := score_fold(dataset, fold))]
            if errors:
                rows.append([dataset.name, *np.mean(errors, axis=0).tolist()])
    means = np.mean([row[1:] for row in rows], axis=0).tolist()
    print_table(["Error", "markers", "substitutes", "random"], [*rows, ["**mean**", *means]])


if __name__ == "__main__":
    main()
