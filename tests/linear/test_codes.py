"""Categories as codes, against the same table written out as indicators."""

import functools

import numpy as np
import pandas as pd
import pytest
import scipy.sparse

from schuss import GDClassifier, GDRegressor
from schuss.errors import DataWarning
from schuss.linear import fitting
from schuss.linear.data import CodedMatrix, Predictor, Streamed, in_memory
from schuss.linear.data.codes import Levels
from schuss.linear.data.sparse import compiled_block
from schuss.linear.inference import contrasts, summary
from schuss.linear.options import Options
from schuss.linear.solvers import fixed_effects
from schuss.linear.terms import Terms

close = functools.partial(np.testing.assert_allclose, rtol=1e-10, atol=1e-9)


def table(numeric, sizes, codes):
    """The coded matrix and the dense one. The numeric columns come after the first category."""
    starts = np.cumsum([0, *sizes]) + numeric.shape[1] * (np.arange(len(sizes) + 1) > 0)
    levels = [
        Levels(range(start, start + size), np.arange(size)[::-1], size - 1 - each)
        for start, size, each in zip(starts.tolist(), sizes, codes, strict=False)
    ]
    first, *others = (np.eye(size)[each] for size, each in zip(sizes, codes, strict=True))
    places = np.arange(numeric.shape[1], dtype=np.int32) + sizes[0]
    return CodedMatrix.of(np.asfortranarray(numeric), places, levels), np.hstack([first, numeric, *others])


@pytest.mark.parametrize(
    ("numeric", "sizes"),
    [(0, [2, 3, 5, 8, 30]), (2, [256, 1, 16, 16]), (1, [7, 300, 4]), (3, [1100, 9]), (1, [20] * 10)],
)
def test_a_block_of_codes_has_the_products_of_its_indicators(numeric, sizes):
    rng, rows = np.random.default_rng(0), slice(37, 1337)
    coded, X = table(rng.normal(3, 1, (1400, numeric)), sizes, [rng.integers(k, size=1400) for k in sizes])
    close(coded.tocsr().toarray(), X)
    weight, X = rng.integers(3, size=1400) / 2, X[rows]
    block = compiled_block(in_memory(coded, weight, weight).batch._replace(X=coded), rows)
    weight, width = weight[rows], X.shape[1]
    close(block.host_rows(np.array([5, 0])), X[[5, 0]])
    close(block.moments(weight).variance, np.cov(X.T, aweights=weight, ddof=0).diagonal())
    close(block.occupancy(), [weight @ (X != 0), weight @ np.sqrt(abs(X))])
    close(block.measure(None, precision := rng.random(width)), X**2 @ precision)
    is_numeric = np.isin(np.arange(width), coded.places)
    close(block.indicator_product(precision), (X * ~is_numeric).T * weight @ (X * ~is_numeric) @ precision)
    for center in None, 3.0 * is_numeric, rng.random(width):
        A = np.column_stack([X if center is None else X - center, np.ones(len(X))])
        for outputs in 1, 3:
            parameters, slopes = rng.normal(size=(outputs, width + 1)), rng.normal(size=(outputs, len(X)))
            close(block.product(Predictor(center, parameters)), parameters @ A.T)
            close(block.transposed_product(slopes, center), slopes @ A)
        close(block.gram(weight, center), A.T * weight @ A)
        assert not block.gram(0 * weight, center).any()
        for columns in np.arange(1, width), np.arange(3), coded.places:
            kept = A[:, np.append(columns, -1)]
            close(block.gram(weight, center, columns), kept.T * weight @ kept)


def least_norm(X, y, weight):
    """Least squares, with the shortest standardised coefficients."""
    mean, level = np.average(X, 0, weight), np.average(y, 0, weight)
    spread = np.sqrt(np.average((X - mean) ** 2, 0, weight))
    spread[spread < 1e-12] = np.inf
    root = np.sqrt(weight)
    coef = np.linalg.lstsq((X - mean) / spread * root[:, None], (y - level) * root, 1e-9)[0] / spread
    return coef, level - coef @ mean


@pytest.mark.parametrize("extra", ["nothing", "a nested category", "a level's own number", "no weight"])
def test_small_categories_give_the_model_of_least_norm(extra):
    rng, sizes = np.random.default_rng(1), [12, 5, 4]
    codes, x = [rng.integers(k, size=6000) for k in sizes], rng.normal(1e4, 1, (6000, 1))
    codes[2] = codes[0] // 3 if extra == "a nested category" else codes[2]
    x = np.column_stack([x, np.sin(codes[1])]) if extra == "a level's own number" else x
    weight = 1.0 - (codes[0] == 3) * (extra == "no weight")
    (coded, X), y = table(x, sizes, codes), rng.normal(size=6000) + codes[0] + x[:, 0]
    model = fitting.fit(in_memory(coded, y, weight), Options())
    assert model.converged and model.gap < 1e-9
    np.testing.assert_allclose(model.coef[0], least_norm(X, y, weight)[0], atol=1e-8)


def test_a_start_gives_way_to_the_model_of_least_norm():
    rng, sizes = np.random.default_rng(1), [12, 5]
    coded, X = table(rng.normal(size=(6000, 1)), sizes, [rng.integers(k, size=6000) for k in sizes])
    y = rng.normal(size=6000)
    coef, intercept = least_norm(X, y, np.ones(6000))
    shifted = coef + 7.0 * (np.arange(len(coef)) < 12), intercept - 7.0
    model = fitting.fit(in_memory(coded, y), Options(), start=(shifted[0][None], np.array([shifted[1]])))
    np.testing.assert_allclose(model.coef[0], coef, atol=1e-10)


def panel(movers, rows=6000):
    """Two sets of firms that no worker links, and a number that each worker keeps."""
    rng = np.random.default_rng(2)
    worker = np.arange(rows) // 8
    firm = worker % 2 * 20 + np.where(
        rng.random(rows) < movers, rng.integers(20, size=rows), worker // 2 % 20
    )
    x = np.column_stack([rng.normal(size=rows) + firm / 9, 1e3 + np.sin(worker)])
    y = x[:, 0] + np.cos(worker) + np.sqrt(firm) + rng.normal(size=rows)
    return *table(x, [rows // 8, 40, 3], [worker, firm, np.arange(rows) % 3]), y, rng


@pytest.mark.parametrize("movers", [1.0, 0.02])
def test_large_categories_give_the_least_squares_fit(movers, monkeypatch):
    coded, X, y, rng = panel(movers)
    weight, offset = rng.integers(4, size=len(y)) / 2, rng.normal(1e5, 1, len(y))
    starts, start = [], fixed_effects.start
    monkeypatch.setattr(fixed_effects, "start", lambda problem: starts.append(start(problem)) or starts[0])
    model = fitting.fit(in_memory(coded, y + offset, weight, offset), Options())
    coef, intercept = least_norm(X, y, weight)
    assert model.converged and len(starts) == 1
    np.testing.assert_allclose(
        model.scores(coded)[weight > 0, 0], (X @ coef + intercept)[weight > 0], atol=1e-6
    )
    if movers == 1:
        np.testing.assert_allclose(starts[0][:-1], model.coef[0], atol=0.05)
        np.testing.assert_allclose(
            (X - X[0]) @ starts[0][:-1] * weight, (X - X[0]) @ coef * weight, atol=1e-6
        )


@pytest.mark.parametrize("apart", [1e-4, 1e-8, 1e-11])
@pytest.mark.parametrize("max_iter", [1, None])
def test_nearly_equal_columns_beside_large_categories_hide_no_gain(apart, max_iter):
    rng, sizes = np.random.default_rng(6), [750, 40]
    codes, (x, z, noise) = [rng.permutation(6000) % each for each in sizes], rng.normal(size=(3, 6000))
    coded, X = table(np.column_stack([x, x + apart * z]), sizes, codes)
    X[:, 751], y = (X[:, 751] - x) / apart, x + 0.005 * z + noise
    model = fitting.fit(in_memory(coded, y), Options(max_iter=max_iter))
    coef, intercept = least_norm(X, y, np.ones(6000))
    assert model.converged or max_iter
    assert not model.converged or model.objective < (1 + 1e-6) * np.mean((X @ coef + intercept - y) ** 2) / 2


@pytest.mark.parametrize("target", [np.zeros, np.ones, np.arange])
def test_large_categories_fit_a_target_with_no_noise(target):
    coded, *_ = panel(1.0)
    y = target(6000) // 8 + 2.0
    model = fitting.fit(in_memory(coded, y), Options())
    assert model.converged
    np.testing.assert_allclose(model.scores(coded)[:, 0], y, atol=1e-8)


@pytest.mark.parametrize("sizes", [[750], [750, 8], [600, 300]])
@pytest.mark.parametrize("noise", [0.0, 1.0])
def test_large_categories_alone_beside_a_large_offset(sizes, noise):
    rng = np.random.default_rng(5)
    coded, X = table(np.empty((6000, 0)), sizes, [rng.permutation(6000) % each for each in sizes])
    offset, y = np.full(6000, 1e7 / 3), 0.1 + noise * rng.normal(size=6000)
    model = fitting.fit(in_memory(coded, y + offset, None, offset), Options())
    assert model.converged
    np.testing.assert_allclose(model.coef[0], least_norm(X, y, np.ones(6000))[0], atol=1e-7)


@pytest.mark.parametrize("streamed", [False, True])
@pytest.mark.parametrize("absorbed", [1, 2, 3])
def test_rows_of_no_weight_link_no_levels(absorbed, streamed, monkeypatch):
    monkeypatch.setattr(contrasts, "_THOUSANDS", 100)
    monkeypatch.setattr(contrasts, "_HUNDREDS", {1: 100, 2: 10, 3: 2}[absorbed])
    rng, worker = np.random.default_rng(3), np.arange(3000) // 10
    weight = 1.0 * (np.arange(3000) % 7 > 0)
    firm = (worker + (weight == 0)) % 2 * 10 + rng.integers(10, size=3000)
    coded, X = table(rng.normal(size=(3000, 1)), [300, 20, 3], [worker, firm, rng.integers(3, size=3000)])
    y, spans = rng.normal(size=3000), dict(zip("abc", coded.coding.categories, strict=True))
    parts = [lambda run=run: (coded[run], y[run], weight[run]) for run in (slice(1234), slice(1234, None))]
    rows = Streamed(parts) if streamed else in_memory(coded, y, weight)
    terms = Terms(X.shape[1], None, spans | {"x": range(300, 301)}, "abc")
    found = summary.summarise(rows, fitting.fit(rows, Options()), Options(), terms)
    X, y = X[weight > 0], y[weight > 0]
    coef, _, rank, _ = np.linalg.lstsq(X, y)
    variance = np.sum((y - X @ coef) ** 2) / (len(y) - rank) * np.linalg.pinv(X.T @ X, 1e-10)[300, 300]
    assert found.df_residual == len(y) - rank
    assert found.stderr[0] == pytest.approx(variance**0.5, rel=1e-7)


@pytest.mark.parametrize(
    "model", [GDRegressor("poisson"), GDRegressor(fit_intercept=False), GDClassifier(), GDClassifier(alpha=0)]
)
def test_a_long_frame_gives_the_model_of_its_indicators(model):
    rng, rows, sizes = np.random.default_rng(4), 70_000, {"a": 3, "b": 50, "c": 7, "d": 9}
    codes = {name: rng.integers(size, size=rows) for name, size in sizes.items()}
    frame = pd.DataFrame(codes).map(lambda code: f"level {code:02}")
    frame["c"] = pd.Categorical(frame.c, ["never", *sorted({*frame.c}, reverse=True)])
    X = scipy.sparse.hstack(
        [scipy.sparse.eye_array(sizes[name]).tocsr()[codes[name]] for name in sizes], "csr"
    )
    y = np.minimum(rng.poisson(np.exp(X @ rng.normal(0, 0.2, X.shape[1]))), 2)
    coef, objective = model.fit(X, y).coef_, model.objective_
    scores = model.decision_function if isinstance(model, GDClassifier) else model.predict
    assert model.fit(frame, y).objective_ == pytest.approx(objective, rel=1e-6)
    if not model.alpha_:  # only such fits are polished
        np.testing.assert_allclose(model.coef_, coef, atol=1e-6)
    assert model.converged_
    X = X @ scipy.sparse.diags_array(1.0 * (np.arange(X.shape[1]) != model.terms_.index("d=level 04")))
    with pytest.warns(DataWarning, match="d: .* unseen"):
        found = scores(frame.assign(d=frame.d.replace("level 04", "new")))
    close(found, scores(X))
