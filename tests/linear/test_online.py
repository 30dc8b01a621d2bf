import json
import pickle

import numpy as np
import pytest
from scipy import sparse

import schuss
from schuss import GDClassifier, GDRegressor, schedules

RATES = ["auto", schedules.InverseTime(0.05, 0.01)]


def stream(rows=3000, columns=5, seed=0):
    random = np.random.RandomState(seed)
    X = random.randn(rows, columns)
    return X, X @ np.linspace(-1, 2, columns) + 1 + 0.5 * random.randn(rows)


def feed(model, X, y, size=100, **first):
    for start in range(0, len(y), size):
        model.partial_fit(X[start : start + size], y[start : start + size], **first)
    return model


def everything(model):
    return json.dumps(
        [model.coef_.tolist(), np.ravel(model.intercept_).tolist(), model._model.online.to_json()]
    )


def mean_loss(model, X, y):
    scores = model._linear().scores(X).T.copy()
    return model._model.loss.apply(np.asarray(y, float), scores, scores.copy()).mean()


@pytest.mark.parametrize("rate", RATES)
@pytest.mark.parametrize(
    ("X", "y", "weight", "message"),
    [
        ([[1.0, 2], [3, 4]], [1, 7], None, "7, which is not among the classes"),
        ([[1.0, 2]], ["one"], None, "not among the classes"),
        ([[1.0, 2, 3]], [1], None, "3 features"),
        ([[1.0, 2], [3, np.nan]], [1, 2], None, "NaN"),
        ([[1.0, 1e200]], [1], None, "Rescale"),
        ([[1.0, 2]], [1, 2], None, "1 rows"),
        ([[1.0, 2]], [1], [-1], "negative"),
        ([[1.0, 2]], [1], [np.inf], "infinity"),
    ],
)
def test_a_bad_batch_changes_nothing(rate, X, y, weight, message):
    model = GDClassifier(learning_rate=rate).partial_fit([[0.0, 1], [1, 0]], [1, 1], classes=[0, 1, 2])
    assert model.predict([[0.5, 0.5]]).tolist() == [1]
    before = everything(model)
    with pytest.raises(ValueError, match=message):
        model.partial_fit(np.array(X), np.array(y), sample_weight=weight)
    assert everything(model) == before


def test_a_failed_first_batch_leaves_the_estimator_unfitted():
    for model, y in ((GDRegressor("poisson"), -1.0), (GDRegressor(), np.nan), (GDClassifier(), 1)):
        with pytest.raises(ValueError, match=r"negative|NaN|classes must be passed"):
            model.partial_fit([[1.0]], [y])
        assert vars(model) == model.get_params()


def test_divergence_changes_nothing():
    X, y = stream(200)
    model = GDRegressor(learning_rate=0.05, batch_size=1).partial_fit(X, y)
    before = everything(model)
    with pytest.raises(schuss.DivergenceError):
        model.partial_fit(1e3 * X, y)
    assert everything(model) == before


@pytest.mark.parametrize("rate", RATES)
def test_a_batch_with_no_weight_changes_nothing(rate):
    X, y = stream(50)
    model = GDRegressor(learning_rate=rate).partial_fit(X, y)
    before = everything(model)
    model.partial_fit(X[:0], y[:0]).partial_fit(X, y, np.zeros(50))
    assert everything(model) == before


@pytest.mark.parametrize("settled_by", ["fit", "partial_fit"])
@pytest.mark.parametrize(("of_X", "of_y"), [(1e4, 1), (1, 1e4), (1e4, 1e4)])
def test_one_huge_row_is_soon_forgotten(settled_by, of_X, of_y):
    (X, y), held_out = stream(7001), stream(seed=1)
    model = getattr(GDRegressor(), settled_by)(X[:5000], y[:5000])
    before = model.score(*held_out)
    feed(model.partial_fit(of_X * X[5000:5001], of_y * y[5000:5001]), X[5001:], y[5001:])
    assert model.score(*held_out) > before - 0.01


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"loss": "huber"},
        {"rule": "nesterov", "batch_size": 8, "alpha": 0.1, "l1_ratio": 0.5},
        {"rule": "adam", "learning_rate": schedules.WarmUp(schedules.ReduceOnPlateau(0.1, patience=0), 3)},
    ],
)
def test_a_saved_stream_goes_on_exactly(settings, tmp_path):
    X, y = stream(600)
    model = feed(GDRegressor(random_state=3, **settings), X[:300].astype(np.float32), y[:300], 20)
    schuss.save(model, tmp_path / "model.json")
    twins = schuss.load(tmp_path / "model.json"), pickle.loads(pickle.dumps(model)), model
    assert len({everything(feed(each, X[300:], y[300:], 20)) for each in twins}) == 1


@pytest.mark.parametrize("rate", RATES)
def test_a_damaged_state_is_refused(rate, tmp_path):
    path = tmp_path / "model.json"
    schuss.save(GDRegressor(rule="adam", learning_rate=rate).partial_fit(*stream(20)), path)
    text = path.read_text()
    for name in json.loads(text)["online"]["run"]:
        for damage in ([1.0], "text", float("nan")):
            document = json.loads(text)
            document["online"]["run"][name] = damage
            path.write_text(json.dumps(document))
            with pytest.raises(ValueError, match="damaged"):
                schuss.load(path)


@pytest.mark.parametrize(("batch_size", "size"), [(None, 60), (5, 20)])
def test_a_given_rate_is_the_rule_of_fit(batch_size, size):
    X, y = stream(60)
    settings = {"rule": "nesterov", "learning_rate": RATES[1], "batch_size": batch_size, "shuffle": False}
    model = GDRegressor(alpha=0.1, **settings)
    for _ in range(3):
        feed(model, X, y, size)
    expected = GDRegressor(alpha=0.1, max_iter=3, tol=0, **settings).fit(X, y)
    np.testing.assert_allclose(model.coef_, expected.coef_, atol=1e-12)


def test_weights_average_one_over_the_rows_so_far():
    model = GDRegressor(learning_rate=0.1, fit_intercept=False).partial_fit([[1.0]], [1.0], [10])
    assert model.partial_fit([[1.0]], [2.0], [30]).coef_[0] == pytest.approx(0.1 + 0.15 * 1.9)


TARGETS = {
    "squared_error": lambda y: 1e9 + 1e6 * y,
    "huber": lambda y: 1e-7 * y,
    "quantile": lambda y: 1e4 * y,
    "poisson": lambda y: np.random.RandomState(0).poisson(1e3 * np.exp(y / 3)),
    "gamma": lambda y: 1e-5 * np.exp(y / 3),
    "log_loss": lambda y: np.digitize(y + 2 * np.sin(1e3 * y), [0, 2]),
    "hinge": lambda y: y + 2 * np.sin(1e3 * y) > 0,
    "squared_hinge": lambda y: np.digitize(y + 2 * np.sin(1e3 * y), [0, 2]),
}


@pytest.mark.parametrize("loss", TARGETS)
def test_one_pass_over_raw_columns_nears_the_optimum(loss):
    X, y = stream(20_000)
    X, y = X * [1e-6, 1, 1e3, 1e6, 1] + [0, 0, 0, 0, 1e9], TARGETS[loss](y)
    classifies = loss in ("log_loss", "hinge", "squared_hinge")
    estimator, first = (GDClassifier, {"classes": np.unique(y)}) if classifies else (GDRegressor, {})
    model, best = feed(estimator(loss, alpha=0.0), X, y, **first), estimator(loss, alpha=0.0).fit(X, y)
    if loss == "huber":
        assert model.delta_ == pytest.approx(best.delta_, rel=0.1)
        best = estimator(loss, delta=model.delta_).fit(X, y)
    assert mean_loss(model, X, y) < 1.02 * mean_loss(best, X, y)


@pytest.mark.parametrize(("rule", "batch_size"), [("gd", 1), ("nesterov", 32), ("adam", 1), ("adadelta", 8)])
def test_named_rules_need_no_rate(rule, batch_size):
    X, y = stream(20_000)
    model = feed(GDRegressor(rule=rule, batch_size=batch_size), 1e3 * X + 1e5, y, 320)
    np.testing.assert_allclose(1e3 * model.coef_, np.linspace(-1, 2, 5), atol=0.04)


@pytest.mark.parametrize("trouble", ["late column", "tiny at first", "first row huge", "change of model"])
def test_an_awkward_start_does_no_lasting_harm(trouble):
    X, y = stream(8000)
    if trouble == "first row huge":
        X[0], y[0] = 1e4 * X[0], 1e4 * y[0]
    elif trouble == "change of model":
        y[:3000] *= -1
    else:
        y[:3000] -= 2 * X[:3000, -1]
        X[:3000, -1] *= 0 if trouble == "late column" else 1e-9
    model = feed(GDRegressor(shuffle=False), X, y)
    np.testing.assert_allclose(model.coef_, np.linspace(-1, 2, 5), atol=0.1)


def test_the_size_of_calls_does_not_matter_without_shuffling():
    X, y = stream(300)
    X[0], y[0] = 0, np.median(y)
    one, many = (feed(GDRegressor(shuffle=False).partial_fit(X[:1], y[:1]), X, y, size) for size in (1, 300))
    np.testing.assert_array_equal(one.coef_, many.coef_)


@pytest.mark.parametrize("columns", [20, 400])
def test_sparse_rows_near_the_penalised_optimum(columns):
    random = np.random.RandomState(0)
    X = sparse.random_array((30_000, columns), density=8 / columns, format="csr", rng=0)
    y = X @ random.randn(columns) + 150 + random.randn(30_000)
    model, best = feed(GDRegressor(alpha=0.003), X, y, 1000), GDRegressor(alpha=0.003).fit(X, y)
    assert mean_loss(model, X, y) + 0.0015 * model.coef_ @ model.coef_ < 1.03 * best.objective_


def test_l1_gives_the_optimum_s_zeros():
    X, y = stream(20_000, 7)
    penalty = {"alpha": 0.7, "l1_ratio": 1.0}
    model, best = feed(GDRegressor(**penalty), X, y), GDRegressor(**penalty).fit(X, y)
    np.testing.assert_array_equal(model.coef_ == 0, best.coef_ == 0)
    np.testing.assert_allclose(model.coef_, best.coef_, atol=0.05)


@pytest.mark.parametrize("class_weight", ["balanced", {"rare": 5}])
def test_class_weights_shift_the_model_as_in_fit(class_weight):
    X, y = stream(20_000)
    y = np.where(y + 3 * np.sin(1e3 * y) > 5, "rare", "usual")
    model = feed(GDClassifier(class_weight=class_weight), X, y, classes=["usual", "rare"])
    best = GDClassifier(class_weight=class_weight).fit(X, y)
    np.testing.assert_allclose(model.intercept_, best.intercept_, atol=0.2)


def test_a_stream_goes_on_from_fit_and_from_edits():
    X, y = stream()
    model = GDRegressor().fit(X, y)
    fitted = model.coef_
    assert 0 < abs(feed(model, X[:20], y[:20], 1).coef_ - fitted).max() < 0.02
    model.coef_[0] = 50.0
    assert model.partial_fit(X[:1], y[:1]).coef_[0] == pytest.approx(50, abs=0.5)


def test_changed_parameters_take_effect():
    model = GDRegressor(learning_rate=0.1, fit_intercept=False).partial_fit([[1.0]], [1.0])
    assert model.set_params(learning_rate=0.5).partial_fit([[1.0]], [1.0]).coef_[0] == pytest.approx(0.55)
    assert model.set_params(rule="adam").partial_fit([[1.0]], [1.0]).coef_[0] == pytest.approx(1.05)


@pytest.mark.parametrize("rate", RATES)
def test_nothing_grows_and_earlier_coefficients_stay(rate):
    X, y = stream()
    model = feed(GDRegressor(learning_rate=rate), X[:100], y[:100], 10)
    size, earlier, values = len(pickle.dumps(model)), model.coef_, model.coef_.tolist()
    assert len(pickle.dumps(feed(model, X, y, 10))) < size + 20
    assert earlier.tolist() == values != model.coef_.tolist()
