"""Paths and cross-validation, against single fits, scikit-learn and an exhaustive search."""

import itertools
import pickle

import numpy as np
import paths_hunt
import pytest
import scipy.sparse
from sklearn.base import clone
from sklearn.linear_model import ElasticNetCV, lasso_path
from sklearn.model_selection import KFold, TimeSeriesSplit

import schuss
import schuss.losses
from schuss import GDClassifier, GDRegressor
from schuss.linear.paths import proofs, surrogates, walk
from schuss.linear.preconditioners.active_set import ActiveSet


def table(loss, n_rows, n_columns, sparse=False, seed=0):
    r = np.random.default_rng(seed)
    X = r.normal(size=(n_rows, n_columns)) + r.normal(size=(n_rows, 1))
    X *= (r.random(X.shape) < 0.05) * 3 if sparse else 1
    z = X[:, :5] @ [0.6, -0.5, 0.4, -0.3, 0.2]
    X = X * 10 ** r.uniform(-2, 2, n_columns)
    y = {
        "poisson": r.poisson(np.exp(z.clip(-3, 3))),
        "gamma": r.gamma(2, np.exp(z.clip(-3, 3))),
        "tweedie": r.gamma(r.poisson(np.exp(z.clip(-3, 3))), 1.0),
        **dict.fromkeys(["log_loss", "hinge", "squared_hinge"], z + r.logistic(size=n_rows) > 0),
    }.get(loss, z + r.normal(size=n_rows) + 3)
    return scipy.sparse.csr_array(X) if sparse else X, y


def estimator(loss, **settings):
    return (GDClassifier if loss in schuss.losses.CLASSIFICATION else GDRegressor)(loss, **settings)


def check_against_fits(model, X, y, path, **vectors):
    assert path.converged.all()
    for k in (0, len(path.alphas) // 2, -1):
        single = (
            clone(model).set_params(alpha=path.alphas[k], standardize=True, tol=None).fit(X, y, **vectors)
        )
        assert path.objectives[k] * (1 - path.gaps[k]) <= single.objective_ * (1 + 1e-12)
        assert path.objectives[k] == pytest.approx(single.objective_, rel=2 * single._options().tolerance)


SMOOTH = ["squared_error", "poisson", "gamma", "tweedie", "log_loss"]


@pytest.mark.parametrize("l1_ratio", [0.0, 0.5, 1.0])
@pytest.mark.parametrize("shape", [(400, 12), (50, 300), (300, 600, True)], ids=str)
@pytest.mark.parametrize("loss", SMOOTH)
def test_each_point_is_the_fit_at_its_alpha(loss, shape, l1_ratio):
    X, y = table(loss, *shape)
    model = estimator(loss, l1_ratio=l1_ratio)
    path = model.path(X, y)
    assert len(path.alphas) == 100 and not hasattr(model, "coef_")
    if l1_ratio:
        assert not path.coefs[0].any() and path.coefs[1].any()
    check_against_fits(model, X, y, path)


@pytest.mark.parametrize("l1_ratio", [0.0, 1.0])
@pytest.mark.parametrize("loss", ["huber", "quantile", "hinge", "squared_hinge", "softmax"])
def test_the_other_losses(loss, l1_ratio):
    X, y = table(loss, 150, 6)
    model = estimator(loss.replace("softmax", "log_loss"), l1_ratio=l1_ratio)
    y = np.digitize(y, [2.5, 3.5]) if loss == "softmax" else y
    path = model.path(X, y)
    assert not l1_ratio or not path.coefs[0].any()
    if loss != "huber":  # whose threshold, and so objective, is settled only to the root of tol
        check_against_fits(model, X, y, path)
    chosen = model.set_params(alpha="cv", cv=2).fit(X, y)
    assert chosen.converged_ and chosen.path_.held_out_mean.min() < 0.95 * chosen.path_.held_out_mean[0]


@pytest.mark.parametrize("fit_intercept", [True, False])
@pytest.mark.parametrize("shape", [(400, 12), (50, 300), (300, 600, True)], ids=str)
@pytest.mark.parametrize("loss", ["squared_error", "poisson"])
@pytest.mark.parametrize("free", [0, 2])
def test_weights_offsets_and_free_columns(loss, shape, fit_intercept, free):
    (X, y), r = table(loss, *shape), np.random.default_rng(1)
    vectors = {"sample_weight": r.integers(0, 3, shape[0]), "offset": r.normal(size=shape[0]) / 3}
    factors = np.append(np.zeros(free), r.uniform(0.5, 2, shape[1] - free))
    model = GDRegressor(loss, l1_ratio=1.0, fit_intercept=fit_intercept, penalty_factor=factors)
    path = model.path(X, y, **vectors)
    assert np.count_nonzero(path.coefs[0]) == free
    check_against_fits(model, X, y, path, **vectors)


@pytest.mark.parametrize("l1_ratio", [0.5, 1.0])
@pytest.mark.parametrize("loss", ["squared_error", "log_loss"])
@pytest.mark.parametrize("gram", [True, False])
def test_the_quick_routes_prove_their_own_points(loss, gram, l1_ratio, monkeypatch):
    monkeypatch.setattr("schuss.linear.paths.newton.prefers_gram", lambda *_: gram)
    X, y = table(loss, 300, 600, sparse=True)
    model = estimator(loss, l1_ratio=l1_ratio)
    with monkeypatch.context() as patch:
        patch.setattr(walk, "_solved", None)
        path = model.path(X, y)
    check_against_fits(model, X, y, path)


@pytest.mark.parametrize("shape", [(400, 12), (50, 300)], ids=str)
def test_a_faulty_solver_cannot_get_a_point_proved(shape, monkeypatch):
    minimise = ActiveSet.minimise
    monkeypatch.setattr(ActiveSet, "minimise", lambda self, g, l1, l2, x: minimise(self, g, 1.2 * l1, l2, x))
    for loss in ("squared_error", "log_loss"):
        X, y = table(loss, *shape)
        with monkeypatch.context() as patch:
            patch.setattr(
                walk, "_solved", lambda problem, x, *_: walk.Solution(x, 1.0, 1.0, False, problem.loss)
            )
            with pytest.warns(UserWarning, match="not known to be within tol"):
                assert not estimator(loss, l1_ratio=1.0).path(X, y).converged[5:50].any()


def test_an_exact_fit_is_not_proved_by_a_gram_matrix(monkeypatch):
    X, _ = table("squared_error", 200, 5)
    y, found = X @ (1 / X.std(axis=0)), []
    monkeypatch.setattr(
        "schuss.linear.paths.gram.gaps_from_sums",
        lambda *sums: found.append(proofs.gaps_from_sums(*sums)) or found[-1],
    )
    path = GDRegressor(l1_ratio=1.0).path(X, y, [1e-2, 1e-12])
    assert found[0][1][0] < 1e-6 < found[0][1][1] and path.converged.all()


@pytest.mark.parametrize("seed", [*filter(paths_hunt.suits, range(30))])
def test_awkward_problems_against_the_oracle(seed):
    assert paths_hunt.run(seed) == (100, 0)


def test_given_alphas_keep_their_order_and_the_columns_units():
    X, y = table("squared_error", 100, 8)
    alphas = np.array([0.01, 1.0, 0.0, 0.1])
    path = GDRegressor(l1_ratio=1.0).path(X, y, alphas)
    theirs = lasso_path(X - X.mean(axis=0), y - y.mean(), alphas=[1, 0.1, 0.01], tol=1e-14, max_iter=10**5)[1]
    np.testing.assert_allclose(path.coefs[[1, 3, 0]], theirs.T, atol=1e-8)
    np.testing.assert_allclose(path.coefs[2], GDRegressor().fit(X, y).coef_, rtol=1e-8)
    np.testing.assert_allclose(path.intercepts, y.mean() - path.coefs @ X.mean(axis=0))
    for bad in ([], [-1.0], [np.nan], 0.1):
        with pytest.raises(ValueError, match="alphas must"):
            GDRegressor().path(X, y, bad)


@pytest.mark.parametrize("seed", range(20))
def test_the_active_set_method_meets_the_optimality_conditions(seed):
    r = np.random.default_rng(seed)
    A = r.normal(size=(r.choice([8, 60]), 30)) * 10 ** r.uniform(-3, 3, 30)
    A[:, 1], A[:, 2] = A[:, 0], A[:, 3] + A[:, 4]
    hessian, linear, x = A.T @ A, A.T @ r.normal(size=len(A)), np.zeros(30)
    solver, gradient, units = ActiveSet(hessian), linear.copy(), np.linalg.norm(A, axis=0)
    for alpha in 10 ** r.uniform(-3, 0, 6):
        l1, l2 = alpha * units * (np.arange(30) != 9), alpha * units**2 * (seed % 2)
        solver.minimise(gradient, l1, l2, x)
        slope = linear + hessian @ x + l2 * x
        assert (np.where(x, abs(slope + l1 * np.sign(x)), abs(slope) - l1) < 1e-8 * units).all()


def test_anderson_weights_cancel_the_residuals():
    np.testing.assert_allclose(surrogates.anderson_weights(np.array([[2.0, 0], [-1, 0]])), [1 / 3, 2 / 3])


@pytest.mark.parametrize("cv", [KFold(4), TimeSeriesSplit(3), list(KFold(3).split(range(60)))], ids=type)
@pytest.mark.parametrize("n_columns", [8, 100])
def test_held_out_losses_are_scikit_learn_s(cv, n_columns):
    X, y = table("squared_error", 60, n_columns)
    X = X / X.std(axis=0)
    model = GDRegressor(alpha="cv", l1_ratio=0.7, standardize=False, cv=cv).fit(X, y)
    theirs = ElasticNetCV(l1_ratio=0.7, alphas=model.path_.alphas, cv=cv, tol=1e-10, max_iter=10**5).fit(X, y)
    np.testing.assert_allclose(2 * model.path_.held_out, theirs.mse_path_, rtol=1e-5)
    assert model.alpha_ == pytest.approx(theirs.alpha_) and model.converged_
    np.testing.assert_allclose(model.coef_, theirs.coef_, atol=1e-6)


@pytest.mark.parametrize(
    ("loss", "l1_ratio"), [*itertools.product(["squared_error", "log_loss"], [0.0, 1.0])]
)
@pytest.mark.parametrize("n_columns", [30, 400])
def test_the_chosen_penalty_is_near_the_best_in_hindsight_on_sorted_rows(loss, l1_ratio, n_columns):
    X, y = table(loss, 6000, n_columns)
    train = np.argsort(y[:600])
    model = estimator(loss, alpha="cv", l1_ratio=l1_ratio).fit(X[train], y[train])
    path, scalar = model.path(X[train], y[train]), model._model.loss

    def held_out(coef, intercept):
        return scalar.evaluate(y[600:] * 1.0, X[600:] @ coef.ravel() + intercept)[0].mean()

    assert held_out(model.coef_, model.intercept_) < 1.02 * min(map(held_out, path.coefs, path.intercepts))


def test_one_gram_matrix_gives_each_fold_s_losses(monkeypatch):
    X, y = table("squared_error", 300, 8)
    shared = GDRegressor(alpha="cv", l1_ratio=1.0).fit(X, y).path_
    monkeypatch.setattr("schuss.linear.paths.gram.suits", lambda problem: False)
    np.testing.assert_allclose(
        GDRegressor(alpha="cv", l1_ratio=1.0).fit(X, y).path_.held_out, shared.held_out
    )


def test_the_search_goes_past_the_grid_when_there_is_little_noise():
    X, _ = table("squared_error", 60, 200)
    y = X[:, :3] @ (1 / X[:, :3].std(axis=0))
    assert GDRegressor(alpha="cv", l1_ratio=1.0).fit(X[:50], y[:50]).score(X[50:], y[50:]) > 1 - 1e-6


def test_rare_classes_few_rows_and_streams():
    X, y = table("log_loss", 40, 5)
    assert GDClassifier(alpha="cv").fit(X, np.append(y[1:], 2)).converged_
    with pytest.raises(ValueError, match="too few for cv=5"):
        GDRegressor(alpha="cv").fit(X[:3], X[:3, 0])
    with pytest.raises(ValueError, match="use fit"):
        GDRegressor(alpha="cv").partial_fit(X, y)


@pytest.mark.parametrize("loss", ["squared_error", "log_loss"])
@pytest.mark.parametrize("home", ["dask.array", "array_api_strict"])
def test_rows_that_live_elsewhere(loss, home):
    X, y = table(loss, 300, 6)
    xp, model = pytest.importorskip(home), estimator(loss, l1_ratio=1.0)
    there = xp.from_array(X, (100, 6)) if home == "dask.array" else xp.asarray(X)
    np.testing.assert_allclose(
        model.path(there, y, [0.1, 0.01]).coefs, model.path(X, y, [0.1, 0.01]).coefs, atol=1e-4
    )
    model.set_params(alpha="cv", l1_ratio=0.0, cv=2)
    assert model.fit(there, y).score(X, y) == pytest.approx(clone(model).fit(X, y).score(X, y), abs=0.02)


def test_the_path_is_stored_and_drawn(tmp_path):
    from matplotlib.figure import Figure

    X, y = table("log_loss", 100, 12)
    model = GDClassifier(alpha="cv", l1_ratio=1.0, cv=KFold(3)).fit(X, y)
    schuss.save(model, tmp_path / "m.json")
    for twin in (schuss.load(tmp_path / "m.json"), pickle.loads(pickle.dumps(model))):
        assert twin.alpha_ == model.alpha_ and twin.alpha == "cv"
        for name, value in vars(model.path_).items():
            np.testing.assert_array_equal(getattr(twin.path_, name), value)
    ax = schuss.plot.path(model, ax=Figure().subplots())
    np.testing.assert_array_equal(ax.child_axes[0].lines[0].get_ydata(), model.path_.held_out_mean[::-1])
    assert len(schuss.plot.path(model.path(X, y), ax=Figure().subplots()).lines) == 12
    assert not hasattr(model.set_params(alpha=0.1).fit(X, y), "path_")
