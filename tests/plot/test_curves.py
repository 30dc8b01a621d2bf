from types import SimpleNamespace

import numpy as np
import pytest

import schuss
from schuss import plot


@pytest.mark.parametrize(
    ("curve", "scale"),
    [
        ([100, 1, 0.01], "log"),
        ([1, 0.5, 0], "log"),
        ([3, 2.5, 2.4], "linear"),
        ([1, -5, -6], "linear"),
        ([0, 0], "linear"),
        ([np.nan], "linear"),
    ],
)
def test_log_scale_where_it_helps(ax, curve, scale):
    assert plot.loss(curve, ax=ax).get_yscale() == scale


def test_models_are_named_by_their_batches(ax, legend):
    models = [SimpleNamespace(loss_curve_=[3.0, 2.0], batch_size=size) for size in (None, 1, 32, 32)]
    plot.loss(models, minimum=1.5, ax=ax)
    assert legend(ax) == ["batch", "stochastic", "mini-batch of 32 3", "mini-batch of 32 4"]
    assert ax.lines[0].get_xydata().tolist() == [[1, 1.5], [2, 0.5]]


def test_a_diverged_run_does_not_ruin_the_scale(ax, legend):
    runs = {f"_{rate}$": schuss.minimize("x^2", [1], learning_rate=rate, trace=True) for rate in (0.1, 1.5)}
    plot.loss(runs, ax=ax)
    assert 1 < ax.get_ylim()[1] < 100
    assert legend(ax) == [r"_0.1\$", r"_1.5\$ (diverged)"]


def test_rates_find_the_edge_of_stability(ax):
    plot.rates("5e3 * x^2", [1], max_iter=20, ax=ax)
    rates, values = ax.lines[1].get_data()
    stable = rates < 2e-4
    np.testing.assert_allclose(values[stable], 5e3 * (1 - 1e4 * rates[stable]) ** 40, atol=1e-12)
    np.testing.assert_array_equal(ax.lines[2].get_xdata(), rates[~stable])
    assert [text.get_text() for text in ax.texts] == ["too slow", "right", "divergent"]


def test_rates_leave_the_model_alone(ax):
    model = schuss.GDRegressor()
    plot.rates(model, [[1.0], [2.0], [3.0]], [2, 4, 7], rates=[0.01, 10], ax=ax)
    assert ax.lines[2].get_xdata().tolist() == [10]
    assert vars(model) == vars(schuss.GDRegressor())


def test_a_single_epoch_has_whole_ticks(ax):
    plot.loss(SimpleNamespace(loss_curve_=[3.0], batch_size=None), ax=ax)
    assert all(tick == round(tick) for tick in ax.get_xticks())
