import numpy as np
import pytest
from scipy.optimize import rosen_der

import schuss
from schuss.rules import as_rule

PEERS = [
    (schuss.GD(), "SGD", {}),
    (schuss.Momentum(), "SGD", {"momentum": 0.9}),
    (schuss.Nesterov(), "SGD", {"momentum": 0.9, "nesterov": True}),
    (schuss.Nesterov(0.3), "SGD", {"momentum": 0.3, "nesterov": True}),
    (schuss.Adagrad(), "Adagrad", {}),
    (schuss.Adadelta(), "Adadelta", {}),
    (schuss.Adadelta(0.5, 1e-3), "Adadelta", {"rho": 0.5, "eps": 1e-3}),
    (schuss.RMSprop(), "RMSprop", {}),
    (schuss.RMSprop(0.5, 1e-3), "RMSprop", {"alpha": 0.5, "eps": 1e-3}),
    *[
        (rule(), name, {})
        for rule, name in [(schuss.Adam, "Adam"), (schuss.AdaMax, "Adamax"), (schuss.Nadam, "NAdam")]
    ],
    (schuss.Adam(0.5, 0.8, 1e-3), "Adam", {"betas": (0.5, 0.8), "eps": 1e-3}),
    (schuss.AdaMax(0.5, 0.8, 1e-3), "Adamax", {"betas": (0.5, 0.8), "eps": 1e-3}),
    (schuss.Nadam(0.5, 0.8, 1e-3), "NAdam", {"betas": (0.5, 0.8), "eps": 1e-3}),
]
START, RATE = [-1.2, 1.0, 0.5], 5e-4


@pytest.fixture
def torch():
    torch = pytest.importorskip("torch")
    default = torch.get_default_dtype()
    torch.set_default_dtype(torch.float64)  # NAdam keeps its product of momenta in the default type
    yield torch
    torch.set_default_dtype(default)


@pytest.mark.parametrize(("rule", "name", "settings"), PEERS, ids=[repr(row[0]) for row in PEERS])
def test_follows_torch_step_for_step(torch, rule, name, settings):
    ours, theirs = np.array(START), torch.tensor(START, requires_grad=True)
    optimizer, peer = (
        schuss.Optimizer(ours, rule, RATE),
        getattr(torch.optim, name)([theirs], RATE, **settings),
    )
    for _ in range(200):
        optimizer.step(rosen_der(ours))
        theirs.grad = torch.tensor(rosen_der(theirs.detach().numpy()))
        peer.step()
        np.testing.assert_allclose(ours, theirs.detach(), rtol=0, atol=1e-10)
    assert np.abs(ours - START).max() > 1e-4


@pytest.mark.parametrize(
    ("rule", "gradient", "move"), [("adam", 1e-8, 0.5), (schuss.RMSprop(rho=0.9), 1e-4, 3.1613)]
)
def test_eps_is_added_outside_the_root(rule, gradient, move):
    x = np.zeros(1)
    schuss.Optimizer(x, rule, 1.0).step([gradient])
    assert -x[0] == pytest.approx(move, abs=5e-5)


@pytest.mark.parametrize(
    ("rule", "rate", "path"),
    [("nesterov", 0.1, [1, 0.9, 0.729]), ("momentum", schuss.schedules.Step(0.1, every=1), [1, 0.9, 0.801])],
)
def test_the_rate_is_inside_the_velocity(rule, rate, path):
    result = schuss.minimize("x**2 / 2", [1.0], rule=rule, learning_rate=rate, max_iter=2, tol=0, trace=True)
    np.testing.assert_allclose(result.trace.x[:, 0], path, rtol=1e-14)


def test_rules_are_distinct_immutable_values():
    assert schuss.GD()
    assert schuss.Momentum() != schuss.Nesterov() == as_rule("NESTEROV", rate_is_given=True)
    with pytest.raises(AttributeError):
        schuss.Adam().beta1 = 0.5


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: schuss.Momentum(1.0), "momentum must be"),
        (lambda: as_rule("adma", True), "Did you mean 'adam"),
    ],
)
def test_bad_settings_are_named(make, message):
    with pytest.raises(ValueError, match=message):
        make()
