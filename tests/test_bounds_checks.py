"""Kernels check no bounds, so here each one runs with Numba's checks on, at sizes that leave a remainder.

Numba reads that setting once, so the test runs this file as a script.
"""

import importlib
import os
import pkgutil
import subprocess
import sys
import warnings
from unittest import mock

import numba
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from sklearn.exceptions import ConvergenceWarning

import schuss
from schuss import GDClassifier, GDRegressor, jit
from schuss.descent.loops import LONG_RUN, VERY_LONG_RUN
from schuss.jit import compiler
from schuss.linear import fitting
from schuss.linear.data import CodedMatrix, in_memory
from schuss.linear.data.codes import Levels
from schuss.linear.options import Options
from schuss.tables import cells


def sparse_rows(n_rows, n_columns, density):
    """The first, the last and every seventh row are empty, and the last column is not."""
    X = scipy.sparse.random_array((n_rows, n_columns), density=density, format="lil", rng=0)
    X[1, -1] = 1.0
    X[::7] = X[-1] = 0.0
    return X.tocsr()


def fit_linear_models():
    tall, wide = sparse_rows(20_011, 37, 0.1), sparse_rows(4_101, 4_099, 0.002)
    dense = tall.toarray()
    y = tall @ np.linspace(-1, 1, 37) + np.random.RandomState(0).randn(len(dense))
    labels = np.digitize(y, [-0.5, 0.5])
    for X in (dense, np.asfortranarray(dense), tall):
        GDClassifier(max_iter=3).fit(X, labels).predict(X)
        GDClassifier(batch_size=7, learning_rate=0.01, max_iter=1, random_state=0).fit(X, labels)
    for X in (dense, tall):
        GDClassifier(batch_size=1, learning_rate=0.01, max_iter=1, random_state=0).fit(X, labels)
    for X in (dense[:1_003], wide[:1_003]):
        GDClassifier().partial_fit(X, labels[:1_003], classes=[0, 1, 2])
    for rule, size in (("gd", 1), ("adam", 7)):
        model = GDClassifier(rule=rule, batch_size=size, learning_rate=0.01, max_iter=1, random_state=0)
        model.fit(wide, labels[:4_101])
    GDClassifier(alpha=1e-3, l1_ratio=1.0, max_iter=3).fit(dense, labels)
    GDClassifier("hinge", max_iter=3).fit(wide, labels[:4_101])
    uneven = wide[:1_003] @ scipy.sparse.diags_array(np.geomspace(1, 100, 4_099))
    GDClassifier(max_iter=1).fit(uneven, labels[:1_003])
    spans = range(3, 6), range(6, 11), range(11, 300)
    levels = [Levels(each, np.arange(len(each)), np.arange(len(y)) % len(each)) for each in spans]
    coded = CodedMatrix.of(dense[:, :3].copy(), np.arange(3, dtype=np.int32), levels)
    fitting.fit(in_memory(coded, y, None, y / 2), Options(alpha=0.1, standardize=True))
    GDRegressor(l1_ratio=1.0).path(dense, y)
    GDRegressor(l1_ratio=0.5).path(wide[:1_003], y[:1_003])
    GDClassifier(alpha=0.0).fit(dense, labels > 0)
    GDRegressor(batch_size=7, max_iter=2, random_state=0).fit(dense[:203], y[:203])


def fit_fixed_effects():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"x": rng.normal(size=6_007), "worker": pd.Categorical(np.arange(6_007) // 5)})
    X["firm"], y = pd.Categorical(rng.integers(103, size=len(X))), rng.normal(size=len(X))
    GDRegressor().fit(X, y).summary(X, y)
    cells.read(pd.DataFrame({"a": pd.Categorical(np.arange(600_001) % 7)}), [0])[0].counts()


def minimise_functions():
    start = np.linspace(-1, 2, 11)
    for _ in range(3):
        schuss.minimize(lambda x: np.cosh(x - start[::-1]).sum(), start, bounds=[(-1, 2)] * 11)
        schuss.curve_fit("a * exp(b*x) + c", start, np.exp(2 * start), bounds={"b": (0, 1.5)})
    schuss.minimize("cosh(x - 1) + (x * y - 3)^2", [0.5, 2])
    schuss.minimize(lambda x: (x @ x, 2 * x), np.linspace(1, 2, 101), jac=True)
    for function, steps in [
        (lambda x: x @ x, LONG_RUN),
        ("x^2 + y^2 + z^2", VERY_LONG_RUN),
        (numba.njit(lambda x: (x * x).sum()), VERY_LONG_RUN),
    ]:
        schuss.minimize(function, start[:3], rule="momentum", learning_rate=1e-6, max_iter=2 * steps, tol=0)
    parameters = np.ones((3, 7), np.float32, order="F")
    schuss.Optimizer(parameters, clip_norm=1.0).step(np.ones((3, 7)))


def kernels():
    for found in pkgutil.walk_packages(schuss.__path__, "schuss."):
        if found.name == "schuss.__main__":
            continue
        try:
            module = importlib.import_module(found.name)
        except ModuleNotFoundError as error:
            if error.name != "dask":
                raise
            continue
        yield from (
            (f"{found.name}.{name}", each)
            for name, each in vars(module).items()
            if isinstance(each, jit.Kernel)
        )


def main():
    with pytest.raises(IndexError):
        jit.kernel(lambda array: array[3])(np.zeros(4)[:3])
    warnings.simplefilter("ignore", ConvergenceWarning)
    with mock.patch.object(compiler, "build", wraps=compiler.build) as build:
        fit_linear_models()
        fit_fixed_effects()
        minimise_functions()
    built = {(function, options["_nrt"]) for (function, _, options), _ in build.call_args_list}
    ran = {name: (each.function, each._options["_nrt"]) in built for name, each in kernels()}
    assert ran
    assert all(ran.values()), f"Never compiled: {[name for name in ran if not ran[name]]}"


def test_every_kernel_stays_within_its_arrays():
    subprocess.run([sys.executable, __file__], env=os.environ | {"NUMBA_BOUNDSCHECK": "1"}, check=True)


if __name__ == "__main__":
    main()
