import dataclasses
import pickle

import numpy as np
import pytest

from schuss import schedules as s

EXAMPLES = [
    s.Constant(0.3),
    s.Step(0.3, every=7, factor=0.5),
    s.Exponential(0.3, 0.9),
    s.InverseTime(0.3, decay=0.1, power=0.5),
    s.Cosine(0.3, steps=40, floor=0.01),
    s.WarmUp(s.Exponential(0.3, 0.9), steps=10),
    s.ReduceOnPlateau(0.3),
]
PEERS = {
    "Step": lambda lr, sgd: lr.StepLR(sgd, 7, 0.5),
    "Exponential": lambda lr, sgd: lr.ExponentialLR(sgd, 0.9),
    "InverseTime": lambda lr, sgd: lr.LambdaLR(sgd, lambda t: 1 / np.sqrt(1 + t / 10)),
    "Cosine": lambda lr, sgd: lr.CosineAnnealingLR(sgd, 40, 0.01),
    "WarmUp": lambda lr, sgd: lr.SequentialLR(
        sgd, [lr.LinearLR(sgd, 0.1, total_iters=9), lr.ExponentialLR(sgd, 0.9)], [10]
    ),
    "ReduceOnPlateau": lambda lr, sgd: lr.ReduceLROnPlateau(sgd),
}


@pytest.mark.parametrize("schedule", EXAMPLES[1:], ids=lambda each: type(each).__name__)
def test_follows_torch(schedule):
    torch = pytest.importorskip("torch")
    sgd = torch.optim.SGD([torch.zeros(1, requires_grad=True)], lr=0.3)
    peer = PEERS[type(schedule).__name__](torch.optim.lr_scheduler, sgd)
    for t, objective in enumerate(np.random.RandomState(0).rand(41)):
        assert schedule(t) == pytest.approx(sgd.param_groups[0]["lr"], rel=1e-12)
        sgd.step()
        peer.step(*[objective] * schedule.adaptive)
        schedule = schedule.observe(objective)
    assert schedule(41) < 0.3


@pytest.mark.parametrize(
    "schedule", [*EXAMPLES, s.as_schedule(lambda t: 1 / (t + 1))], ids=lambda each: type(each).__name__
)
@pytest.mark.parametrize(("first", "count"), [(0, 60), (3, 4), (5, 20), (30, 0), (10**12, 2)])
def test_many_rates_are_the_single_ones(schedule, first, count):
    rates = schedule.rates(first, count)
    assert rates.dtype == np.float64
    np.testing.assert_allclose(rates, [schedule(first + i) for i in range(count)], rtol=1e-14)


@pytest.mark.parametrize("schedule", EXAMPLES, ids=lambda each: type(each).__name__)
def test_can_be_rebuilt(schedule):
    schedule = schedule.observe(1.0).observe(2.0)
    settings = {field.name: getattr(schedule, field.name) for field in dataclasses.fields(schedule)}
    assert (
        s.SCHEDULES[type(schedule).__name__](**settings) == pickle.loads(pickle.dumps(schedule)) == schedule
    )


def test_cosine_stays_down():
    assert s.Cosine(1.0, 10, floor=0.1).rates(10, 30).tolist() == [0.1] * 30


def test_a_plateau_below_zero_is_seen_through_a_warm_up():
    schedule = s.WarmUp(s.ReduceOnPlateau(1.0, patience=1, floor=0.05), steps=1)
    rates = [(schedule := schedule.observe(-5.0))(9) for _ in range(7)]
    assert rates == [1.0, 1.0, 0.1, 0.1, 0.05, 0.05, 0.05]


@pytest.mark.parametrize("rate", [0, -1.0, np.nan, np.inf, "fast", "0.1", None, True, [0.1], s.Cosine])
def test_bad_rates_are_refused(rate):
    with pytest.raises(ValueError, match="learning_rate must be"):
        s.as_schedule(rate)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: s.Step(0.1, every=0), "every"),
        (lambda: s.Exponential(0.1, 1.5), "factor"),
        (lambda: s.WarmUp("auto", 5), "auto"),
        (lambda: s.as_schedule(lambda t: 1 - t).rates(0, 5), r"learning_rate\(2\)"),
    ],
)
def test_bad_settings_are_named(make, message):
    with pytest.raises(ValueError, match=message):
        make()
