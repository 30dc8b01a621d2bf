"""``converged_`` and ``gap_`` against outside truth, on every route and under sabotage."""

import dataclasses
import logging

import linear_hunt as hunt
import numpy as np
import oracle
import pandas as pd
import pytest
import scipy.sparse
import scipy.sparse.linalg
import scipy.special
from sklearn import datasets, linear_model
from sklearn.exceptions import ConvergenceWarning

from schuss import GDClassifier, GDRegressor, SeparationWarning
from schuss.linear import fitting
from schuss.linear.certificate import Certificate, Proposal
from schuss.linear.data import CodedMatrix, Streamed, in_memory
from schuss.linear.data.codes import Levels
from schuss.linear.formulation import pose
from schuss.linear.options import Options
from schuss.linear.preconditioners.cholesky import Cholesky

LOSSES = oracle.REGRESSION + oracle.CLASSIFICATION


@pytest.mark.parametrize("seed", hunt.QUICK)
def test_converged_is_a_promise(seed):
    pytest.importorskip(hunt.NEEDS.get(hunt.storage_of(seed), "numpy"))
    outcome = hunt.trial(seed)
    assert not outcome.false_claim, outcome.summary
    assert not outcome.gap_too_low, outcome.summary
    assert not (outcome.at_optimum and outcome.warned), outcome.summary


def table(loss, rows=300, classes=2):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(rows, 4))
    scores = X @ rng.normal(size=(4, classes)) / 2
    if loss in oracle.CLASSIFICATION:
        return X * [1, 10, 100, 0.1] + 3, np.argmax(scores + rng.gumbel(size=scores.shape), axis=1)
    return X * [1, 10, 100, 0.1] + 3, rng.gamma(4, np.exp(scores[:, 0]))


def estimator(loss, **settings):
    if loss in oracle.CLASSIFICATION:
        return GDClassifier(loss, **settings)
    return GDRegressor(loss, delta=2.0, **settings)


class Noise(Proposal):
    def __init__(self, table):
        self.table = table

    def changes(self, block):
        return block, self.table


@pytest.mark.parametrize("l1_ratio", [0, 0.5, 1])
@pytest.mark.parametrize(
    ("loss", "classes"), [*((loss, 2) for loss in LOSSES), ("log_loss", 3), ("hinge", 3)]
)
def test_no_proposal_gives_a_bound_above_the_minimum(loss, classes, l1_ratio):
    X, y = table(loss, classes=classes)
    model = estimator(loss, alpha=0.3, l1_ratio=l1_ratio, fit_intercept=False).fit(X, y)
    problem = pose(in_memory(X, y), model._options(), getattr(model, "classes_", None))
    best, least = problem.pack(np.atleast_2d(model.coef_), 0.0), oracle.optimum(model, X, y)
    rng, bounds = np.random.default_rng(1), []
    for size in np.geomspace(1e-9, 10, 30):
        with np.errstate(all="ignore"):
            point = problem.at(best * (1 + size * rng.normal(size=len(best)) / 100))
            changes = size * rng.normal(size=(problem.outputs, len(y)))
            bounds.append(point.exact - Certificate(0.0).examine(problem, point, Noise(changes)).gap)
    assert max(bounds) <= least * (1 + 1e-12)
    assert loss in ("hinge", "quantile") or max(bounds) > least * (1 - 1e-5)


@pytest.mark.parametrize("alpha", [0, 0.01])
@pytest.mark.parametrize("loss", ["squared_error", "huber", "poisson", "gamma", "log_loss", "squared_hinge"])
def test_a_broken_preconditioner_cannot_make_a_false_claim(loss, alpha, monkeypatch):
    """It is blind to one direction, so every estimate of the gap falls to zero far from the minimum."""
    contract = Cholesky.contract
    monkeypatch.setattr(
        Cholesky, "contract", lambda *given: contract(*given) * (np.arange(len(given[1])) != 1)
    )
    X, y = table(loss)
    with pytest.warns(ConvergenceWarning):
        model = estimator(loss, alpha=alpha, max_iter=200).fit(X, y)
    assert not model.converged_
    assert model.gap_ >= 1 - oracle.optimum(model, X, y) / model.objective_ > 1e-6


def test_gap_is_a_bound_short_of_the_minimum_and_unknown_where_nothing_was_proved():
    X, y = datasets.load_breast_cancer(return_X_y=True)
    least = GDClassifier().fit(X, y).objective_
    with pytest.warns(ConvergenceWarning):
        model = GDClassifier(rule="adam", batch_size=32, max_iter=2, random_state=0).fit(X, y)
    assert model.gap_ == pytest.approx(1 - least / model.objective_, rel=1e-3)
    assert np.isnan(GDClassifier(tol=0, max_iter=3).fit(X, y).gap_)


def test_each_epoch_is_logged(caplog):
    with caplog.at_level(logging.INFO, "schuss"):
        model = GDClassifier().fit(*datasets.load_wine(return_X_y=True))
    assert [each.args[1] for each in caplog.records[:-1]] == model.loss_curve_
    assert caplog.records[-2].args[2] == model.gap_


def one_hot(*categories):
    parts = [scipy.sparse.eye_array(codes.max() + 1, format="csr")[codes] for codes in categories]
    return scipy.sparse.hstack(parts, "csr")


def within(values, groups):
    return values - (np.bincount(groups, values) / np.maximum(np.bincount(groups), 1))[groups]


@pytest.mark.parametrize(("levels", "dense"), [(1000, False), (5000, False), (1000, True)])
def test_two_timestamps_beside_a_large_category(levels, dense):
    rng = np.random.default_rng(0)
    level, start = rng.integers(levels, size=30_000), 1.6e9 + rng.uniform(0, 3e7, 30_000)
    end = start + rng.exponential(0.3, 30_000)
    y = rng.normal(size=levels)[level] + (end - start) / 0.3 + 0.3 * rng.normal(size=30_000)
    X = scipy.sparse.hstack([one_hot(level), start[:, None], end[:, None]], "csr")
    model = GDRegressor().fit(X.toarray() if dense else X, y)
    others = np.column_stack([within((start - 1.6e9) / 1e7, level), within(end - start, level)])
    assert model.converged_
    assert model.objective_ == pytest.approx(
        np.linalg.lstsq(others, within(y, level))[1][0] / 60_000, rel=1e-6
    )


@pytest.mark.parametrize("columns", [550, 4090, 4100, 16_000])
def test_workers_and_poorly_linked_firms(columns):
    rng, firms = np.random.default_rng(0), columns // 11
    worker = np.arange(10 * firms).repeat(5)
    moves = (rng.random(len(worker)) < 0.05) * rng.integers(-3, 4, len(worker))
    firm = np.clip(worker // 10 + moves, 0, firms - 1)
    y = rng.normal(size=10 * firms)[worker] + rng.normal(size=firms)[firm] + rng.normal(size=len(worker))
    model = GDRegressor().fit(one_hot(worker, firm), y)
    left = one_hot(firm) - one_hot(worker) @ (one_hot(worker).T @ one_hot(firm)) / 5
    effects = np.linalg.lstsq((left.T @ left).toarray(), left.T @ y)[0]
    optimum = np.mean((within(y, worker) - left @ effects) ** 2) / 2
    assert model.converged_ and model.gap_ <= 1e-6
    # How many steps then polish at rounding level depends on the processor.
    assert [model.loss_curve_[:8][-1], model.objective_] == pytest.approx([optimum] * 2, rel=1e-9)


def test_large_categories_get_the_least_standardised_norm():
    rng = np.random.default_rng(0)
    X = one_hot(rng.integers(700, size=6000), rng.integers(2, size=6000), rng.integers(30, size=6000))
    X = X[:, X.sum(axis=0) > 0]
    y, dense = X @ rng.normal(size=X.shape[1]) + rng.normal(size=6000), X.toarray()
    standardised = (dense - dense.mean(axis=0)) / dense.std(axis=0)
    expected = np.linalg.lstsq(standardised, y - y.mean(), rcond=1e-10)[0] / dense.std(axis=0)
    np.testing.assert_allclose(GDRegressor().fit(X, y).coef_, expected, atol=1e-5)


@pytest.mark.parametrize("storage", ["memory", "streamed", "dask", "device"])
def test_a_wide_lasso_is_as_quick_wherever_the_rows_are(storage):
    pytest.importorskip(hunt.NEEDS.get(storage, "numpy"))
    rng = np.random.default_rng(0)
    X = rng.normal(size=(60, 5000))
    X, y = X * 10 ** rng.uniform(-2, 2, 5000), X[:, :5].sum(axis=1) + rng.normal(size=60)
    model = hunt.fitted({"loss": "squared_error", "alpha": 0.01, "l1_ratio": 1.0}, X, y, None, storage)
    used = np.flatnonzero(model.coef_)
    pull = X.T @ (y - X @ model.coef_ - model.intercept_) / 60
    assert model.converged_ and model.n_iter_ < 25
    np.testing.assert_allclose(pull[used], 0.01 * np.sign(model.coef_[used]), rtol=1e-6)
    assert abs(pull).max() < 0.01 * (1 + 1e-6)


@pytest.mark.parametrize("alpha", [2e-6, 1.5e-5])
def test_a_weak_l1_penalty_on_short_documents(alpha):
    """Words that occur only together give equal columns, so the minimum is not unique."""
    rng = np.random.default_rng(0)
    chances = 1 / np.arange(1, 6001)
    words = rng.choice(6000, 12 * 1500, p=chances / chances.sum())
    X = scipy.sparse.csr_matrix((np.ones(len(words)), (np.arange(len(words)) // 12, words)), (1500, 6000))
    X = scipy.sparse.csr_matrix(X.multiply(1 / scipy.sparse.linalg.norm(X, axis=1)[:, None]))
    y = 3 * X @ rng.normal(size=6000) > rng.logistic(size=1500)
    model = GDClassifier(alpha=alpha, l1_ratio=1.0).fit(X, y)
    pull = X.T @ (y - scipy.special.expit(model.decision_function(X))) / 1500
    assert model.converged_
    assert abs(pull).max() < alpha * (1 + 1e-2)
    assert pull @ model.coef_[0] == pytest.approx(alpha * abs(model.coef_).sum(), rel=1e-3)


@pytest.mark.parametrize(
    ("model", "y", "means"),
    [(GDClassifier(alpha=0), [0, 1, 1, 1], [0.5, 1]), (GDRegressor("poisson"), [2, 4, 0, 0], [3, 0])],
)
def test_a_coefficient_with_no_finite_optimum_is_named(model, y, means, repeats):
    X = pd.DataFrame({"dose": np.tile([0.0, 0, 1, 1], repeats)})
    with pytest.warns(SeparationWarning, match="no finite optimum .* column 'dose'"):
        model.fit(X, np.tile(y, repeats))
    predicted = model.predict_proba(X)[:, 1] if hasattr(model, "classes_") else model.predict(X)
    assert model.converged_
    np.testing.assert_allclose(predicted[[0, 2]], means, rtol=1e-6, atol=1e-9)


@pytest.mark.parametrize("storage", ["memory", "sparse", "dask"])
@pytest.mark.parametrize(
    ("kind", "named"),
    [
        ("level", "column 5 "),
        ("many levels", "column 5 "),
        ("difference", "columns 0, 1 "),
        ("class", "column 5 "),
    ],
)
def test_only_the_separating_columns_are_named(kind, named, storage):
    pytest.importorskip(hunt.NEEDS.get(storage, "numpy"))
    rng, levels = np.random.default_rng(0), 400 if kind == "many levels" else 6
    level, X = rng.integers(levels, size=20_000), rng.normal(size=(20_000, 3))
    y = rng.integers(3, size=20_000) if kind == "class" else rng.poisson(np.exp(X[:, 2] / 2))
    if kind == "difference":
        X[:, 1] = X[:, 0] + (y == 0) * (level == 2) * rng.uniform(1, 2, 20_000)
    else:
        y[level == 2] = y[level == 2] % 2 if kind == "class" else 0
    settings = {"loss": "log_loss" if kind == "class" else "poisson", "alpha": 0.0}
    with pytest.warns(SeparationWarning, match=named.strip() + ", which"):
        assert hunt.fitted(settings, np.hstack([X, np.eye(levels)[level]]), y, None, storage).converged_


def test_rows_that_are_merely_far_out_raise_no_warning(recwarn):
    rng = np.random.default_rng(0)
    X = np.column_stack([rng.standard_cauchy(5000), np.eye(4)[rng.integers(4, size=5000)]])
    assert GDClassifier(alpha=0).fit(X, 2 * X[:, 0] > rng.logistic(size=5000)).converged_
    assert not recwarn


def test_unpenalised_coefficients_are_exact_enough_to_publish():
    rng = np.random.default_rng(0)
    factors = [np.minimum(rng.geometric(0.35, 680_000), levels) - 1 for levels in (6, 11, 22)]
    X = scipy.sparse.hstack([one_hot(each)[:, 1:] for each in factors], "csr")
    y = rng.poisson(0.1 * np.exp(X @ rng.normal(0, 0.2, X.shape[1])))
    model, A = GDRegressor("poisson").fit(X, y), scipy.sparse.hstack([X, np.ones((len(y), 1))], "csr")
    exact = ours = np.append(model.coef_, model.intercept_)
    for _ in range(3):
        mean = np.exp(A @ exact)
        covariance = np.linalg.inv((A.T @ A.multiply(mean[:, None])).toarray())
        exact = exact + covariance @ (A.T @ (y - mean))
    assert (abs(ours - exact) < 1e-3 * np.sqrt(covariance.diagonal())).all()
    np.testing.assert_allclose(ours, exact, rtol=1e-5)


@pytest.mark.parametrize("rows", [300, 20_000], ids=["arrays", "kernels"])
@pytest.mark.parametrize("settings", [{}, {"batch_size": 64}, {"rule": "adam"}], ids=str)
def test_an_offset_is_exposure(rows, settings):
    (X, y), exposure = table("poisson", rows), np.random.default_rng(1).uniform(0.1, 30, rows)
    counts, options = np.round(y * exposure), Options("poisson", tol=1e-9, random_state=0, **settings)
    model = fitting.fit(in_memory(X, counts, None, np.log(exposure)), options)
    peer = linear_model.PoissonRegressor(alpha=0, solver="newton-cholesky", tol=1e-12)
    assert model.converged
    np.testing.assert_allclose(model.coef[0], peer.fit(X, counts / exposure, exposure).coef_, rtol=1e-3)


@pytest.mark.parametrize("l1_ratio", [0, 1])
@pytest.mark.parametrize(("rows", "columns"), [(300, 5), (8000, 20), (50, 3000)])
def test_a_penalty_for_each_column_is_a_change_of_units(rows, columns, l1_ratio):
    rng = np.random.default_rng(0)
    X, factor = rng.normal(size=(rows, columns)), 10 ** rng.uniform(-1, 1, columns)
    y, options = X[:, :3].sum(axis=1) + rng.normal(size=rows), Options(alpha=0.1, l1_ratio=l1_ratio)
    model = fitting.fit(in_memory(X, y), dataclasses.replace(options, penalty_factor=factor))
    rescaled = GDRegressor(alpha=0.1, l1_ratio=l1_ratio).fit(X / (factor if l1_ratio else factor**0.5), y)
    assert model.converged
    assert model.objective == pytest.approx(rescaled.objective_, rel=1e-6)


@pytest.mark.parametrize("l1_ratio", [0, 1])
def test_a_column_can_be_left_free(l1_ratio):
    X, y = table("squared_error")
    options = Options(alpha=1e12, l1_ratio=l1_ratio, penalty_factor=[0, 1, 1, 1])
    model = fitting.fit(in_memory(X, y), options)
    assert model.converged
    assert model.coef[0, 0] == pytest.approx(np.polyfit(X[:, 0], y, 1)[0], rel=1e-6)


@pytest.mark.parametrize("streamed", [False, True])
@pytest.mark.parametrize(
    ("settings", "classes"),
    [({}, None), ({"alpha": 1e-3, "l1_ratio": 1.0}, None), ({"loss": "log_loss"}, np.arange(3))],
)
def test_category_codes_give_the_one_hot_model(settings, classes, streamed):
    rng = np.random.default_rng(0)
    numeric, codes = (
        rng.normal(size=(9000, 2)) + np.array([0, 1e6]),
        rng.integers([300, 7, 4], size=(9000, 3)),
    )
    spans = range(2, 302), range(302, 309), range(309, 313)
    levels = [Levels(span, np.arange(len(span)), each) for span, each in zip(spans, codes.T, strict=True)]
    coded = CodedMatrix.of(numeric, np.arange(2, dtype=np.int32), levels)
    assert coded.codes.shape[1] == 2
    plain = scipy.sparse.hstack([numeric, one_hot(*codes.T)])
    y = np.digitize(numeric[:, 0] + np.sin(codes).sum(axis=1) + rng.normal(size=9000), [-1, 1])
    parts = [lambda run=run: (coded[run], y[run]) for run in (slice(4000), slice(4000, None))]
    model = fitting.fit(Streamed(parts) if streamed else in_memory(coded, y), Options(**settings), classes)
    expected = fitting.fit(in_memory(plain, y), Options(**settings), classes)
    assert model.converged
    assert model.objective == pytest.approx(expected.objective, rel=1e-6)
