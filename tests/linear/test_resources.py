"""Threads and memory."""

import tracemalloc

import numpy as np
import pytest
import scipy.sparse

from schuss import GDClassifier


def large(storage):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(100_000, 100))
    y = X[:, :10].sum(axis=1) > rng.logistic(size=len(X))
    return scipy.sparse.csr_array(X * (X > 0)) if storage == "csr" else X.astype(storage), y


@pytest.mark.parametrize("storage", ["float64", "csr"])
def test_the_model_does_not_depend_on_n_jobs(storage):
    X, y = large(storage)
    first, *others = (GDClassifier(n_jobs=n_jobs).fit(X, y).coef_ for n_jobs in (1, 2, 5))
    for other in others:
        np.testing.assert_array_equal(other, first)


@pytest.mark.parametrize("storage", ["float64", "float32", "csr"])
def test_a_fit_needs_little_memory(storage):
    X, y = large(storage)
    model = GDClassifier(n_jobs=2).fit(X, y)
    tracemalloc.start()
    model.fit(X, y).predict(X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < (X.data.nbytes + X.indices.nbytes if storage == "csr" else X.nbytes) / 4 + 3 * 8 * len(y)
