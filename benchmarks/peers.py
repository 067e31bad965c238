"""Baseline ("peer") classifiers. Hyperparameters are tuned on the training rows only."""

import hashlib
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Self

import numpy as np
from scipy.special import softmax
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.cross_decomposition import PLSRegression
from sklearn.decomposition import KernelPCA
from sklearn.ensemble import ExtraTreesClassifier, RandomForestClassifier
from sklearn.exceptions import ConvergenceWarning
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression, enet_path
from sklearn.metrics.pairwise import euclidean_distances
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC
from sklearn.utils.validation import has_fit_parameter

from app.core.numeric.splits import split_folds
from benchmarks.datasets import DenseDataset
from benchmarks.glmnet import predict_glmnet


class TunedSvm(ClassifierMixin, BaseEstimator):
    """An SVM tuned by inner 5-fold accuracy on precomputed kernels; a gamma of None is linear."""

    def __init__(self, gammas: tuple[float | None, ...], costs: tuple[float, ...]) -> None:
        self.gammas = gammas
        self.costs = costs

    def fit(self, values: np.ndarray, labels: np.ndarray, groups: np.ndarray | None) -> Self:
        self.training_values_ = values
        folds = split_folds(labels, groups, 5, 0)
        kernels = {gamma: self._compute_kernel(values, gamma) for gamma in self.gammas}

        def count_correct(candidate: tuple[float | None, float]) -> int:
            gamma, cost = candidate
            kernel = kernels[gamma]
            svm = SVC(kernel="precomputed", C=cost)
            n_correct = 0
            for train, test in folds:
                svm.fit(kernel[np.ix_(train, train)], labels[train])
                predictions = svm.predict(kernel[np.ix_(test, train)])
                n_correct += int(np.sum(predictions == labels[test]))
            return n_correct

        grid = [(gamma, cost) for gamma in self.gammas for cost in self.costs]
        self.gamma_, cost = max(grid, key=count_correct)
        self.svm_ = SVC(kernel="precomputed", C=cost).fit(kernels[self.gamma_], labels)
        return self

    def predict(self, values: np.ndarray) -> np.ndarray:
        return self.svm_.predict(self._compute_kernel(values, self.gamma_))

    def _compute_kernel(self, values: np.ndarray, gamma: float | None) -> np.ndarray:
        n_features = values.shape[1]
        if gamma is None:
            return values @ self.training_values_.T / n_features
        return np.exp(
            -gamma / n_features * euclidean_distances(values, self.training_values_, squared=True)
        )


class TunedElasticNet(ClassifierMixin, BaseEstimator):
    """Elastic net (`l1_ratio=0.5`) on one-hot labels; `alpha` is tuned by inner 3-fold accuracy."""

    PENALTIES = np.geomspace(0.3, 0.01, 6)

    def fit(self, values: np.ndarray, labels: np.ndarray, groups: np.ndarray | None) -> Self:
        self.classes_, codes = np.unique(labels, return_inverse=True)
        correct_counts = np.zeros(len(self.PENALTIES))
        for train, test in split_folds(codes, groups, 3, 0):
            weights, intercepts = self._fit_path(values[train], codes[train], self.PENALTIES)
            predictions = (values[test] @ weights + intercepts).argmax(axis=2)
            correct_counts += (predictions == codes[test]).sum(axis=1)
        weights, intercepts = self._fit_path(
            values, codes, self.PENALTIES[: correct_counts.argmax() + 1]
        )
        self.weights_ = weights[-1]
        self.intercepts_ = intercepts[-1]
        return self

    def predict(self, values: np.ndarray) -> np.ndarray:
        return self.classes_[(values @ self.weights_ + self.intercepts_).argmax(axis=1)]

    def _fit_path(
        self, values: np.ndarray, codes: np.ndarray, penalties: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        feature_means = values.mean(axis=0)
        centered = np.asfortranarray(values - feature_means)
        targets = np.eye(len(self.classes_), dtype=values.dtype)[codes]
        priors = targets.mean(axis=0)
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            paths = [
                enet_path(centered, target, alphas=penalties, tol=1e-2, precompute=False)[1]
                for target in (targets - priors).T
            ]
        weights = np.transpose(paths)
        return weights, (priors - feature_means @ weights)[:, None]


class TunedPlsDa(ClassifierMixin, BaseEstimator):
    """PLS regression on one-hot labels; the component count is tuned by inner 5-fold accuracy."""

    MAX_COMPONENTS = 30

    def fit(self, values: np.ndarray, labels: np.ndarray, groups: np.ndarray | None) -> Self:
        # PLS is invariant to rotation, so all principal components give the same fit, faster.
        self.rotation_ = KernelPCA()
        scores = self.rotation_.fit_transform(values.astype(np.float64))
        self.classes_, codes = np.unique(labels, return_inverse=True)
        targets = np.eye(len(self.classes_))[codes]
        folds = split_folds(codes, groups, 5, 0)
        max_components = min(self.MAX_COMPONENTS, *(len(train) - 1 for train, _ in folds))
        correct_counts = np.zeros(max_components)
        for train, test in folds:
            pls = self._fit_pls(scores[train], targets[train], max_components)
            # The components are nested, so one fit gives the prediction for every count.
            terms = pls.transform(scores[test])[:, None, :] * pls.y_loadings_
            predictions = (terms.cumsum(axis=2) + pls.intercept_[:, None]).argmax(axis=1)
            correct_counts += (predictions == codes[test, None]).sum(axis=0)
        self.pls_ = self._fit_pls(scores, targets, int(correct_counts.argmax()) + 1)
        return self

    def predict_proba(self, values: np.ndarray) -> np.ndarray:
        """Return the softmax of the predicted one-hot labels, which is not calibrated."""
        scores = self.rotation_.transform(values.astype(np.float64))
        return softmax(self.pls_.predict(scores), axis=1)

    def _fit_pls(self, scores: np.ndarray, targets: np.ndarray, count: int) -> PLSRegression:
        with warnings.catch_warnings(action="ignore"):  # the residual can vanish before `count`
            return PLSRegression(count, scale=False).fit(scores, targets)


class Glmnet(ClassifierMixin, BaseEstimator):
    """R's `cv.glmnet`. `fit` only stores the rows: R fits and predicts in one call."""

    def fit(self, values: np.ndarray, labels: np.ndarray, groups: np.ndarray | None) -> Self:
        self.training_data_ = (values, labels, groups)
        return self

    def predict_proba(self, values: np.ndarray) -> np.ndarray:
        return predict_glmnet(*self.training_data_, values)


def make_lightgbm(n_rows: int, n_features: int) -> BaseEstimator:
    """Use LightGBM's defaults, with smaller leaves for few rows and subsampling for wide data."""
    from lightgbm import LGBMClassifier

    return LGBMClassifier(
        min_child_samples=int(np.clip(n_rows // 20, 3, 20)),
        colsample_bytree=min(1, 1000 / n_features),
        max_bin=31,
        force_col_wise=True,
        n_jobs=1,
        verbose=-1,
    )


# Each factory takes the row count and the feature count of the training data.
PEER_FACTORIES: dict[str, Callable[[int, int], BaseEstimator]] = {
    "forest": lambda *_: RandomForestClassifier(500, random_state=0),
    "linear SVM": lambda *_: TunedSvm((None,), (100, 10, 1, 0.1)),
    "RBF SVM": lambda *_: TunedSvm((0.1, 0.5, 2), (100, 10, 1)),
    "elastic net": lambda *_: TunedElasticNet(),
    "LightGBM": make_lightgbm,
    "extra trees": lambda *_: ExtraTreesClassifier(500, random_state=0),
    "L2 logistic": lambda *_: LogisticRegression(max_iter=1000),
    "PLS-DA": lambda *_: TunedPlsDa(),
    "glmnet": lambda *_: Glmnet(),
}
GENERAL_PEERS = ("forest", "linear SVM", "RBF SVM", "elastic net", "LightGBM", "extra trees")
OMICS_PEERS = ("forest", "L2 logistic", "PLS-DA", "glmnet")  # of the modern and cohort suites


def predict_peer(
    name: str, train_set: DenseDataset, test_values: np.ndarray, cache_directory: Path | None
) -> np.ndarray:
    """Fit a peer, and return its probabilities of the sorted classes, or else one-hot labels.

    The cache key covers the data but not the peer's settings: delete its files if those change.
    """
    if cache_directory is None:
        return _fit_and_predict(name, train_set, test_values)
    digest = hashlib.sha256()
    for array in (train_set.values, train_set.labels, train_set.groups, test_values):
        digest.update(b"" if array is None else array.tobytes())
    cache_path = cache_directory / f"{name}-{train_set.name}-{digest.hexdigest()[:16]}.npy"
    if not cache_path.exists():
        cache_directory.mkdir(parents=True, exist_ok=True)
        np.save(cache_path, _fit_and_predict(name, train_set, test_values))
    return np.asarray(np.load(cache_path))


def _fit_and_predict(name: str, train_set: DenseDataset, test_values: np.ndarray) -> np.ndarray:
    peer = PEER_FACTORIES[name](*train_set.values.shape)
    has_missing = np.isnan(train_set.values).any() or np.isnan(test_values).any()
    imputer = SimpleImputer(strategy="median") if has_missing else "passthrough"
    pipeline = Pipeline([("impute", imputer), ("scale", StandardScaler()), ("peer", peer)])
    fit_params = {"peer__groups": train_set.groups} if has_fit_parameter(peer, "groups") else {}
    pipeline.fit(train_set.values, train_set.labels, **fit_params)
    if hasattr(peer, "predict_proba"):
        return np.asarray(pipeline.predict_proba(test_values))
    return np.asarray(pipeline.predict(test_values)[:, None] == np.unique(train_set.labels))
