import numpy as np
import pytest
from scipy import sparse

from app.core import SparseLogisticClassifier
from app.core.training.pipeline import train_model
from tests.core.simulated_data import compute_probabilities, make_plan, make_samples

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


def fit_classifier(samples, groups=None, **params):
    classifier = SparseLogisticClassifier(random_state=0, **params)
    return classifier.fit(samples.values, samples.labels, groups)


@pytest.mark.parametrize("counts", [(40, 40), (30, 30, 30)])
def test_selects_planted_features(counts):
    classifier = fit_classifier(make_samples(counts, 2000, signal=2), l1_ratio=1)
    test = make_samples(counts, 2000, signal=2, seed=1)
    assert classifier.score(test.values, test.labels) > 0.9
    assert classifier.feature_importances_[: 3 * len(counts)].sum() > 0.7
    assert np.count_nonzero(classifier.feature_importances_) < 100


def test_fit_does_not_depend_on_thread_count():
    samples = make_samples((20, 20, 20), 300)
    serial, threaded = (fit_classifier(samples, n_jobs=count) for count in (1, 3))
    assert np.array_equal(
        serial.predict_proba(samples.values), threaded.predict_proba(samples.values)
    )


def test_groups_keep_replicates_from_lowering_the_penalty():
    samples = make_samples((15, 15), 300, signal=0, replicates=4)
    grouped, ungrouped = fit_classifier(samples, samples.groups), fit_classifier(samples)
    assert grouped.penalty_ > 10 * ungrouped.penalty_


def test_balanced_weights_raise_recall_of_small_class():
    train, test = (make_samples((180, 20), signal=0.6, seed=seed) for seed in (0, 1))
    plain, balanced = (
        np.mean(fit_classifier(train, class_weight=weight).predict(test.values[180:]) == "B")
        for weight in (None, "balanced")
    )
    assert balanced > plain + 0.2


def test_sparse_counts_stay_sparse():
    rng = np.random.default_rng(0)
    labels = np.arange(300) % 2
    rates = np.full((300, 1000), 0.01)
    rates[labels == 1, :10] = 0.4
    counts = sparse.csr_array(rng.poisson(rates).astype(np.float32))
    classifier = SparseLogisticClassifier(random_state=0).fit(counts[:200], labels[:200])
    assert sparse.issparse(classifier.prepare(counts))
    assert classifier.score(counts[200:], labels[200:]) > 0.85


def test_constant_features_give_class_priors():
    classifier = SparseLogisticClassifier().fit(np.ones((8, 3)), list("aaaaaabb"))
    assert classifier.predict_proba(np.ones((1, 3)))[0] == pytest.approx([0.75, 0.25], abs=0.01)


@pytest.mark.parametrize("signal", [0, 1.5])
def test_small_panel_is_used(signal):
    samples = make_samples(n_features=500, signal=signal)
    plan = make_plan("logistic", {"max_features": 5}, normalization="none")
    assert train_model(samples, plan).features.summary.n_used == 5


def test_panel_of_noise_is_not_confident():
    plan = make_plan("logistic", {"max_features": 10}, normalization="none")
    model = train_model(make_samples(n_features=1000, signal=0), plan)
    test = make_samples(n_features=1000, signal=0, seed=1)
    panel = [test.columns.name_to_index[name] for name in model.columns.names]
    assert compute_probabilities(model, test.values[:, panel]).max(axis=1).mean() < 0.7
