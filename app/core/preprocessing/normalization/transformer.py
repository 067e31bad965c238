"""Per-sample normalization as a scikit-learn transformer."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, OneToOneFeatureMixin, TransformerMixin
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_consistent_length, check_is_fitted, validate_data

from app.core.data.sklearn_input import VALIDATION_OPTIONS, to_matrix
from app.core.data.types import Matrix
from app.core.data.validation import validate_nominal_columns
from app.core.errors import InputError, format_names
from app.core.preprocessing.normalization.depth import equalize_depths
from app.core.preprocessing.normalization.fitting import fit_normalizer, resolve_method
from widefold.schemas.normalization import NORMALIZATION_DESCRIPTIONS


class SampleNormalizer(OneToOneFeatureMixin, TransformerMixin, BaseEstimator):
    """Normalize each sample by itself, as a training job does. See ``docs/new-samples.md``.

    Missing values stay missing. "none" and "log" keep a sparse matrix sparse.

    Parameters
    ----------
    method : {"auto", "none", "log", "snv", "derivative", "rank"}, default="auto"
        "auto" chooses from the training data, and leaves tables of unrelated units unchanged.
    nominal : sequence of int, default=None
        The indices of columns that hold numeric category codes. They are left unchanged.
    random_state : int or RandomState instance, default=None
        Seeds the subsampling of counts in `fit_transform`.

    Attributes
    ----------
    method_ : str
        The resolved method.
    n_features_in_ : int
        The number of features seen during `fit`.
    feature_names_in_ : ndarray of shape (n_features_in_,)
        The feature names seen during `fit`. Defined only if ``X`` has string column names.

    Notes
    -----
    For counts whose depth differs by class, ``fit_transform(X, y)`` is not
    ``fit(X, y).transform(X)``. It first subsamples the deeper classes, so that the next step of a
    pipeline cannot learn the depth.

    Examples
    --------
    >>> import numpy as np
    >>> from app.core import SampleNormalizer
    >>> rng = np.random.default_rng(0)
    >>> counts = rng.poisson(rng.lognormal(2, 1, 200), (30, 200))
    >>> normalizer = SampleNormalizer().fit(counts)
    >>> normalizer.method_
    'log'
    >>> np.allclose(normalizer.transform(counts), normalizer.transform(10 * counts))
    True
    """

    def __init__(
        self,
        method: str = "auto",
        *,
        nominal: Sequence[int] | None = None,
        random_state: int | np.random.RandomState | None = None,
    ) -> None:
        self.method = method
        self.nominal = nominal
        self.random_state = random_state

    def fit(self, X: ArrayLike | Matrix, y: ArrayLike | None = None) -> Self:
        """Choose the method, and fit its reference statistics.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            Training samples. NaN is a missing value.
        y : array-like of shape (n_samples,), default=None
            Class labels. They are used only to equalize the depth of counts.

        Returns
        -------
        self : object
            The fitted transformer.
        """
        self._fit_rows(X, y)
        return self

    def fit_transform(self, X: ArrayLike | Matrix, y: ArrayLike | None = None) -> Matrix:
        """Fit, and return the normalized training samples. The parameters are those of `fit`."""
        values = self._fit_rows(X, y)
        return self._normalizer.transform(values)

    def transform(self, X: ArrayLike | Matrix) -> Matrix:
        """Normalize samples.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            Samples with the columns of the training data.

        Returns
        -------
        {ndarray, sparse matrix} of shape (n_samples, n_features)
            The float32 result. A row's result does not depend on the other rows.
        """
        check_is_fitted(self)
        return self._normalizer.transform(self._validate_rows(X, reset=False))

    def _fit_rows(self, X: ArrayLike | Matrix, y: ArrayLike | None) -> Matrix:
        """Fit, and return the rows that the fit used."""
        methods = ["auto", *NORMALIZATION_DESCRIPTIONS]
        if self.method not in methods:
            raise InputError(
                f"`method` is {self.method!r}; expected one of {format_names(methods)}."
            )
        values = self._validate_rows(X, reset=True)
        nominal = [] if self.nominal is None else list(self.nominal)
        validate_nominal_columns(nominal, values.shape[1])
        self.method_, is_count_data, log_base = resolve_method(self.method, values, nominal)
        if is_count_data and y is not None:
            check_consistent_length(values, y)
            labels = np.unique(np.ravel(y), return_inverse=True)[1]
            seed = check_random_state(self.random_state).randint(2**31 - 1)
            values = equalize_depths(values, labels, nominal, seed, log_base)
        self._normalizer = fit_normalizer(self.method_, values, nominal)
        return values

    def _validate_rows(self, X: ArrayLike | Matrix, reset: bool) -> Matrix:
        return to_matrix(validate_data(self, X, reset=reset, **VALIDATION_OPTIONS))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = True
        tags.transformer_tags.preserves_dtype = ["float32"]
        return tags
