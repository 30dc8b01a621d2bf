"""The arrays of torch, JAX and the array API standard."""

import numpy as np
import pytest

from schuss import minimize
from schuss.functions.arrays import to_numpy
from schuss.rules import RULES


@pytest.fixture(params=["torch-float32", "torch-float64", "jax.numpy-float32", "array_api_strict-float64"])
def array(request):
    library, dtype = request.param.split("-")
    xp = pytest.importorskip(library)
    # This library's second device refuses to be read by NumPy, as a GPU does.
    place = {"device": xp.Device("device1")} if library == "array_api_strict" else {}
    return lambda values: xp.asarray(values, dtype=getattr(xp, dtype), **place)


def valley(x):
    return (1 - x[0]) ** 2 + 10 * (x[1] - x[0] ** 2) ** 2


def alike(array, other):
    return (type(array), array.dtype, array.device) == (type(other), other.dtype, other.device)


def test_the_function_and_the_result_keep_the_array_type(array):
    start = array([-1.2, 1.0])

    def checked(x):
        assert x.dtype == start.dtype
        return valley(x)

    result = minimize(checked, start)
    assert result.success
    assert alike(result.x, start)
    assert alike(result.jac, start)
    np.testing.assert_allclose(to_numpy(result.x), [1, 1], rtol=1e-5)
    np.testing.assert_allclose(to_numpy(start), [-1.2, 1])


@pytest.mark.parametrize("rule", RULES)
def test_textbook_steps_on_the_device(array, rule):
    settings = {"jac": lambda x: 2 * x, "rule": rule, "learning_rate": 0.1, "max_iter": 5, "bounds": (0.4, 3)}
    result = minimize(lambda x: x[0] ** 2 + x[1] ** 2, array([0.5, 2.0]), **settings)
    assert alike(result.x, array([1.0]))
    np.testing.assert_allclose(
        to_numpy(result.x), minimize(lambda x: x @ x, [0.5, 2], **settings).x, rtol=1e-5
    )


@pytest.mark.parametrize("settings", [{}, {"rule": "nesterov", "learning_rate": 0.05, "max_iter": 60}])
def test_torch_fits_a_matrix_on_batches(settings):
    torch = pytest.importorskip("torch")
    rows = torch.randn(50, 3, generator=torch.Generator().manual_seed(0))
    truth = torch.arange(1.0, 7.0).reshape(3, 2)
    result = minimize(
        lambda weights, inputs, targets: ((inputs @ weights - targets) ** 2).mean(),
        torch.zeros(3, 2, requires_grad=True),
        data=(rows, rows @ truth),
        batch_size=10,
        random_state=0,
        **settings,
    )
    assert result.njev > 0
    np.testing.assert_allclose(result.x, truth, rtol=1e-4)


def test_a_broken_torch_graph_is_named():
    torch = pytest.importorskip("torch")
    with pytest.raises(ValueError, match="cannot differentiate"):
        minimize(lambda x: valley(x).item(), torch.zeros(2))
