import itertools

import numpy as np
import pytest
from scipy import sparse
from sklearn.datasets import load_breast_cancer, load_diabetes, load_wine

import schuss
from schuss import GDClassifier, GDRegressor, schedules
from schuss.linear.stochastic import passes
from schuss.linear.stochastic.coordinates import Whitened
from schuss.linear.stochastic.shuffling import row_order
from schuss.rules import RULES

SIX = np.arange(1.0, 7.0)[:, None], np.array([13.0, 14, 20, 21, 25, 30])
EXACT = {"tol": 0, "shuffle": False}


def table(rows=23, columns=5):
    random = np.random.RandomState(0)
    X = random.randn(rows, columns)
    return X, X @ random.randn(columns) + 1 + random.randn(rows)


def wide(rows=400, columns=600, density=0.015):
    random = np.random.RandomState(0)
    X = sparse.csr_array(random.rand(rows, columns) * (random.rand(rows, columns) < density))
    return X, X @ random.randn(columns) + 2 + 0.3 * random.randn(rows)


def parameters(model):
    return np.append(model.coef_, model.intercept_)


@pytest.mark.parametrize(
    ("batch_size", "expected"),
    [
        (3, (8.442057929109637, 3.4297534844583804, 0.6027385008151699)),
        (1, (8.427107246505793, 3.475787289431076, 0.6126416881465653)),
    ],
)
def test_the_line_through_six_points(batch_size, expected):
    model = GDRegressor(rule="gd", learning_rate=0.01, max_iter=1000, batch_size=batch_size, **EXACT).fit(
        *SIX
    )
    np.testing.assert_allclose([model.intercept_, model.coef_[0], model.objective_], expected, atol=1e-12)


class Signs(schuss.Rule):
    def step(self, gradient, memory, rate, clock):
        return -rate * gradient / (abs(gradient) + 1.0), memory


@pytest.mark.parametrize(
    ("rule", "batch_size"), [*((rule, 5) for rule in [*RULES, Signs()]), ("nesterov", 1), ("adam", 1)]
)
def test_kernels_take_the_steps_of_minimize(rule, batch_size):
    X, y = table()
    A, starts = np.column_stack([X, np.ones(len(y))]), itertools.cycle(range(0, len(y), batch_size))
    settings = {"rule": rule, "learning_rate": schedules.InverseTime(0.05, 0.1), "tol": 0}

    def loss_and_gradient(x, A, y):
        residuals, coef = A @ x - y, np.append(x[:-1], 0.0)
        return 0.5 * np.mean(residuals**2) + 0.05 * coef @ coef, A.T @ residuals / len(y) + 0.1 * coef

    # Rows that are all alike make the order irrelevant, so that the function has no state.
    same, target = np.tile(A[0], (len(y), 1)), np.full(len(y), y[0])
    steps = 3 * -(-len(y) // batch_size)
    result = schuss.minimize(
        loss_and_gradient, np.zeros(6), args=(same, target), jac=True, max_iter=steps, **settings
    )
    model = GDRegressor(alpha=0.1, batch_size=batch_size, max_iter=3, shuffle=False, **settings)
    np.testing.assert_allclose(parameters(model.fit(same[:, :-1], target)), result.x, atol=1e-10)

    point = np.zeros(6)
    optimizer = schuss.Optimizer(point, rule=rule, learning_rate=settings["learning_rate"])
    for start in itertools.islice(starts, steps):
        optimizer.step(
            loss_and_gradient(point, A[start : start + batch_size], y[start : start + batch_size])[1]
        )
    if rule != "nesterov":  # the optimizer holds the look-ahead point
        np.testing.assert_allclose(parameters(model.fit(X, y)), point, atol=1e-10)


@pytest.mark.parametrize(
    ("estimator", "settings"),
    [
        (GDRegressor, {"loss": "poisson"}),
        (GDRegressor, {"alpha": 0.3, "l1_ratio": 0.7, "rule": "momentum"}),
        (GDRegressor, {"fit_intercept": False}),
        (GDClassifier, {}),
        (GDClassifier, {"loss": "hinge"}),
    ],
)
def test_one_batch_of_all_rows_is_batch_descent(estimator, settings):
    X, y = table(150)
    y, weight = np.digitize(y, [0, 2]), np.arange(150.0) % 4
    fits = [
        estimator(learning_rate=0.05, max_iter=30, tol=0, batch_size=size, **settings).fit(X, y, weight)
        for size in (None, 1000)
    ]
    np.testing.assert_allclose(parameters(fits[1]), parameters(fits[0]), atol=1e-12)
    np.testing.assert_array_equal(fits[1].coef_ == 0, fits[0].coef_ == 0)


def test_weights_average_one_over_all_rows():
    model = GDRegressor(learning_rate=0.1, batch_size=1, max_iter=1, fit_intercept=False, **EXACT)
    assert model.fit([[1.0], [1.0]], [1.0, 2.0], [10, 30]).coef_[0] == pytest.approx(0.05 + 0.15 * 1.95)


@pytest.mark.parametrize("convert", [np.asfortranarray, np.float32, np.int32, sparse.csr_array])
def test_every_layout_gives_the_same_model(convert):
    X, y = table(2000, 20)
    X = np.round(X)
    model = GDRegressor(learning_rate=0.01, alpha=0.1, batch_size=7, max_iter=2, tol=0, random_state=0)
    np.testing.assert_allclose(parameters(model.fit(convert(X), y)), parameters(model.fit(X, y)), atol=1e-12)


@pytest.mark.parametrize(
    ("rule", "alpha", "batch_size"),
    [("gd", 0.1, 1), ("gd", 0.1, 3), ("gd", 10.0, 1), ("gd", 9.0, 1), ("adagrad", 0.0, 3)],
)
def test_wide_sparse_rows_match_dense_ones(rule, alpha, batch_size):
    X, y = wide()
    model = GDRegressor(rule=rule, learning_rate=0.1, alpha=alpha, batch_size=batch_size, max_iter=2, **EXACT)
    expected = parameters(model.fit(X.toarray(), y))
    np.testing.assert_allclose(parameters(model.fit(X, y)), expected, atol=1e-11)


def test_a_penalty_paid_late_leads_to_the_same_optimum():
    X, y = wide()
    penalty = {"alpha": 0.01, "l1_ratio": 0.2}
    rate = schedules.Cosine(0.03, 400 * 100)
    model = GDRegressor(rule="adam", learning_rate=rate, batch_size=1, max_iter=100, **EXACT, **penalty)
    model.fit(X, y, coef_init=np.ones(600))
    assert model.objective_ < 1.05 * GDRegressor(**penalty).fit(X, y).objective_


@pytest.mark.parametrize("learning_rate", [0.001, "auto"])
def test_the_seed_alone_decides_the_model(learning_rate):
    X, y = table(20_000, 20)
    settings = {"learning_rate": learning_rate, "batch_size": 7, "max_iter": 3, "tol": 0}
    one, two, other = (
        GDRegressor(n_jobs=n_jobs, random_state=seed, **settings).fit(X, y)
        for n_jobs, seed in ((1, 0), (2, 0), (1, 1))
    )
    np.testing.assert_array_equal(one.coef_, two.coef_)
    assert one.loss_curve_ == two.loss_curve_ != other.loss_curve_


def test_returning_to_python_changes_nothing(monkeypatch):
    X, y = wide()
    model = GDRegressor(
        rule="adagrad", learning_rate=lambda t: 1 / (t + 9), batch_size=3, max_iter=2, **EXACT
    )
    expected = parameters(model.fit(X, y))
    monkeypatch.setattr(passes, "VALUES_PER_CALL", 500)
    np.testing.assert_array_equal(parameters(model.fit(X, y)), expected)


def test_a_schedule_observes_each_epoch():
    rates = 0.05, schedules.ReduceOnPlateau(0.05, factor=0.5, patience=2)
    steady, reduced = (
        GDRegressor(learning_rate=rate, batch_size=1, max_iter=200, tol=0, random_state=0).fit(*table())
        for rate in rates
    )
    assert np.ptp(reduced.loss_curve_[-20:]) < 1e-3 * np.ptp(steady.loss_curve_[-20:])


def test_too_high_a_rate_raises():
    X = np.arange(100.0, 1001, 100)[:, None]
    with pytest.raises(schuss.DivergenceError):
        GDRegressor(learning_rate=0.01, batch_size=1).fit(X, 2 * X[:, 0] + 1)


def test_every_order_is_equally_likely():
    orders, counts = np.unique([row_order(4, 7, turn) for turn in range(12_000)], axis=0, return_counts=True)
    assert orders.tolist() == list(map(list, itertools.permutations(range(4))))
    assert abs(counts - 500).max() < 90


def assert_optimal(estimator, X, y, weight=None, *, rule="auto", batch_size=32, **problem):
    model = estimator(rule=rule, batch_size=batch_size, random_state=0, **problem).fit(X, y, weight)
    assert model.converged_
    assert model.objective_ <= (1 + 1e-3) * estimator(**problem).fit(X, y, weight).objective_
    return model


@pytest.mark.parametrize(("rule", "batch_size"), [*((rule, 32) for rule in RULES), ("gd", 1), ("adam", 1)])
def test_every_rule_fits_raw_columns_unaided(rule, batch_size):
    X, y = load_diabetes(return_X_y=True, scaled=False)
    model = GDRegressor(rule=rule, batch_size=batch_size, random_state=0).fit(X, y)
    least = np.linalg.lstsq(np.column_stack([X, np.ones(len(y))]), y)[1][0] / (2 * len(y))
    assert model.converged_ and model.n_iter_ < 15
    assert model.objective_ <= (1 + 1e-3) * least


@pytest.mark.parametrize("loss", ["quantile", "poisson", "huber"])
def test_regression_losses_converge_under_weights(loss):
    X, y = load_diabetes(return_X_y=True, scaled=False)
    assert_optimal(GDRegressor, X, y, np.arange(len(y)) % 3, loss=loss, delta=20.0)


@pytest.mark.parametrize(
    ("load", "problem"),
    [
        (load_breast_cancer, {}),
        (load_breast_cancer, {"loss": "hinge"}),
        (load_breast_cancer, {"l1_ratio": 1.0, "alpha": 0.01}),
        (load_breast_cancer, {"fit_intercept": False}),
        (load_wine, {}),
        (load_wine, {"loss": "squared_hinge", "alpha": 0.01}),
    ],
)
def test_classifiers_converge_on_raw_tables(load, problem):
    model = assert_optimal(GDClassifier, *load(return_X_y=True), **problem)
    assert (model.coef_ == 0).any() == ("l1_ratio" in problem)


@pytest.mark.parametrize("problem", [{"alpha": 1e-3}, {"alpha": 2e-3, "l1_ratio": 0.5}])
@pytest.mark.parametrize("batch_size", [1, 32])
def test_wide_sparse_rows_converge(problem, batch_size):
    assert_optimal(GDRegressor, *wide(), batch_size=batch_size, **problem)


def test_dense_rows_converge_without_whitening(monkeypatch):
    monkeypatch.setattr(Whitened, "suits", lambda objective: False)
    assert_optimal(GDRegressor, *load_diabetes(return_X_y=True, scaled=False))


@pytest.mark.parametrize("batch_size", [1, 2, 32, 10**6])
@pytest.mark.parametrize(("convert", "repeats"), [(np.asarray, 10), (sparse.csr_array, 12_000)])
def test_a_far_intercept_is_found(convert, repeats, batch_size):
    x = np.tile([-1.0, 0, 1], repeats)
    model = GDRegressor(batch_size=batch_size, random_state=0).fit(convert(x[:, None]), 150 + x)
    np.testing.assert_allclose(parameters(model), [1, 150], atol=1e-6)


@pytest.mark.parametrize("batch_size", [1, 2, 3, 32])
@pytest.mark.parametrize("seed", range(3))
def test_the_elastic_net_has_its_known_optimum(batch_size, seed):
    x, slope = np.array([-2.0, 0, 2]), 61 / 35
    least = 4 / 3 * (2 - slope) ** 2 + 0.25 * slope + 0.125 * slope**2
    model = GDRegressor(alpha=0.5, l1_ratio=0.5, batch_size=batch_size, random_state=seed).fit(
        x[:, None], 2 * x
    )
    assert model.converged_
    assert least - 1e-12 <= model.objective_ <= least * (1 + 1e-3)
