"""Problems that only the right preconditioner solves in a reasonable number of steps."""

import gzip
from pathlib import Path

import numpy as np
import oracle
import pytest
import scipy.sparse
import scipy.special
from sklearn.linear_model import LogisticRegression

from schuss import GDClassifier
from schuss.linear.data import in_memory
from schuss.linear.formulation import pose
from schuss.linear.options import Options
from schuss.linear.preconditioners.cholesky import Cholesky
from schuss.linear.preconditioners.hessians import SampledHessian
from schuss.linear.preconditioners.sampling import Curvature

FASHION = Path("/usr/share/datasets/fashion-mnist")


def confusable_classes(rows, columns, classes):
    """Three families of classes, far apart, whose members are hard to tell from one another."""
    rng = np.random.default_rng(0)
    y = rng.integers(classes, size=rows)
    means = 3 * rng.normal(size=(3, columns))[np.arange(classes) % 3]
    means += 0.3 * rng.normal(size=means.shape)
    return 50 * np.maximum(means[y] + rng.normal(size=(rows, columns)) - 1, 0), y


@pytest.mark.parametrize(("rows", "within"), [(100, 1e-12), (60_000, 0.2)])
def test_the_joint_hessian_is_softmaxs(rows, within):
    X, y = confusable_classes(rows, 4, 5)
    problem = pose(in_memory(X, y), Options("log_loss", alpha=0.1, l1_ratio=0.5), np.arange(5))
    point = problem.at(np.random.default_rng(1).normal(size=25) / 200)
    design = np.c_[X, np.ones(rows)]
    p = scipy.special.softmax(design @ point.x.reshape(5, 5).T, axis=1)
    bends = p[:, :, None] * (np.eye(5) - p[:, None])
    true = np.einsum("nkl,ni,nj->kilj", bends, design, design, optimize=True).reshape(25, 25) / rows
    units = np.tile(problem.inverse_scale, 5)
    true = (true + np.diag(problem.penalty.l2)) * units * units[:, None]
    preconditioner = SampledHessian(problem, joint=True)
    hessian = preconditioner.hessians(Curvature(problem.loss, point.predictor))[0]
    assert preconditioner.exact == (rows == 100)
    assert np.linalg.norm(hessian - true) < within * np.linalg.norm(true)


def test_classes_that_are_easily_confused():
    X, y = confusable_classes(1500, 30, 9)
    model = GDClassifier().fit(X, y)
    assert model.converged_
    assert model.objective_ <= oracle.optimum(model, X, y) * (1 + 1e-6)


@pytest.mark.skipif(not FASHION.exists(), reason="needs Debian's dataset-fashion-mnist")
def test_a_slow_softmax_does_not_stop_short():
    """Fashion-MNIST (Xiao, Rasul and Vollgraf, 2017) at half size. The minimum is from Newton's method."""
    images, y = (
        np.frombuffer(gzip.decompress((FASHION / name).read_bytes()), np.uint8, offset=header)
        for name, header in (("train-images-idx3-ubyte.gz", 16), ("train-labels-idx1-ubyte.gz", 8))
    )
    X = images.reshape(-1, 14, 2, 14, 2)[:30_000].mean(axis=(2, 4)).reshape(-1, 196)
    model = GDClassifier(alpha=1 / len(X)).fit(X, y[: len(X)])
    assert model.converged_
    assert model.objective_ == pytest.approx(0.38614223, rel=1e-6)


@pytest.mark.parametrize("classes", [3, 8, 10, 11])
def test_sparse_rows_give_the_dense_gradient_for_many_classes(classes):
    X, y = confusable_classes(3001, 20, classes)
    x = np.random.default_rng(1).normal(size=21 * classes) / 100
    dense, sparse = (
        pose(in_memory(each, y), Options("log_loss"), np.arange(classes)).at(x)
        for each in (X, scipy.sparse.csr_array(X))
    )
    assert sparse.value == pytest.approx(dense.value, rel=1e-12)
    np.testing.assert_allclose(sparse.gradient, dense.gradient, atol=1e-11)


@pytest.mark.parametrize("rank", [1700, 1000])
def test_a_root_found_in_tiles_is_lapacks_for_any_number_of_threads(rank):
    rows = np.random.default_rng(0).normal(size=(rank, 1603))
    matrix = rows.T @ rows
    one, several = Cholesky(matrix.copy(), n_jobs=1), Cholesky(matrix.copy(), n_jobs=3)
    assert np.array_equal(one.upper, several.upper)
    assert matrix @ one.solve(matrix[0]) == pytest.approx(matrix[0], abs=1e-7)
    if rank > len(matrix):
        np.testing.assert_allclose(np.triu(one.upper), np.linalg.cholesky(matrix).T, rtol=0, atol=1e-9)


def test_the_root_of_a_singular_matrix_still_solves_within_its_range():
    factor = np.random.default_rng(0).normal(size=(30, 5))
    matrix = factor @ factor.T
    root = Cholesky(matrix.copy())
    assert root.condition() > 1e10
    np.testing.assert_allclose(matrix @ root.expand(root.contract(matrix[0])), matrix[0], atol=1e-8)


def test_many_classes_share_one_covariance(caplog):
    rng = np.random.default_rng(0)
    y = rng.integers(20, size=3000)
    X = (rng.normal(size=(20, 60))[y] / 3 + rng.normal(size=(3000, 60))) @ rng.normal(size=(60, 60)) + 5
    with caplog.at_level("DEBUG", "schuss.linear.preconditioners"):
        model = GDClassifier(alpha=1e-2).fit(X.astype(np.float32), y, weight := rng.integers(3, size=3000))
    peer = LogisticRegression(alpha=weight.sum() / 100, solver="newton-cg", tol=1e-9, max_iter=1000)
    peer.fit(X.astype(np.float32).astype(float), y, weight)
    assert "Kronecker" in caplog.text and model.converged_ and model.n_iter_ < 100
    np.testing.assert_allclose(model.predict_proba(X), peer.predict_proba(X), atol=2e-3)


@pytest.mark.parametrize("period", [2, 7, 17, 24, 51, 365])
def test_the_sample_for_a_start_meets_every_phase_of_a_period(period):
    phases = np.arange(400_000.0) % period
    counts = in_memory(phases[:, None], phases).on_a_sample(lambda rows: np.bincount(rows.target.astype(int)))
    assert counts == pytest.approx(np.full(period, counts.mean()), rel=0.15)
