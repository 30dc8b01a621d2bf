import io
import math
import pickle

import numpy as np
import pytest
from matplotlib.figure import Figure
from PIL import Image
from scipy.optimize import rosen, rosen_der

import schuss
from schuss import plot

ROSENBROCK = "(1 - x)^2 + 100 * (y - x^2)^2"


@pytest.fixture(scope="module")
def race():
    return schuss.compare(ROSENBROCK, [-1.2, 1], rules=["gd", "nesterov"])


def holds(ax, points):
    low, high = np.transpose([ax.get_xlim(), ax.get_ylim()])
    return np.all((low <= points) & (points <= high))


@pytest.mark.parametrize("function", [(), (ROSENBROCK,), (rosen,)], ids=["own", "formula", "python"])
def test_contour_shows_every_path_and_the_valley(ax, legend, race, function):
    assert plot.contour(*function, race, resolution=60, ax=ax) is ax
    assert legend(ax) == ["GD", "Nesterov", "start", "end"]
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("x", "y")
    np.testing.assert_array_equal(ax.lines[0].get_xydata(), race["gd"].trace.x)
    assert holds(ax, race["nesterov"].trace.x)
    levels = ax.collections[0].levels
    assert levels[1] < 1 and levels[-1] > 500
    ax.figure.draw_without_rendering()
    assert not ax.get_legend().get_window_extent().overlaps(ax.bbox)


@pytest.mark.parametrize(
    ("function", "label"),
    [("x^2 + y^2", "y"), (rosen, "x[1]"), (lambda a, b: a * b, "b"), (lambda x: x**2, "objective")],
)
def test_a_function_alone(ax, function, label):
    plot.contour(function, bounds=(-1, 2), resolution=20, ax=ax)
    assert (ax.get_xlim(), ax.get_ylabel()) == ((-1, 2), label)


@pytest.mark.parametrize(
    ("formula", "rate", "name"), [("x^2 + y^2", 1.5, "GD (diverged)"), ("x^2 - y^2", 0.4, "GD (unbounded)")]
)
def test_a_runaway_does_not_ruin_the_window(ax, legend, formula, rate, name):
    plot.contour(schuss.minimize(formula, [1, 1], learning_rate=rate, trace=True), resolution=20, ax=ax)
    assert np.abs(ax.axis()).max() < 10
    assert legend(ax)[0] == name


@pytest.mark.parametrize(
    ("function", "x0", "bounds"),
    [
        ("x^2 + y^2", [0, 0], None),
        ("x^2 + y^2", [1, 0], None),
        ("0*x + 0*y", [1, 1], None),
        ("x^2 + y^2", [1, 1], [(-2, 2), (1, 1)]),
        ("(x/1e9 - 1)^2 + (y*1e6 - 1)^2", [2e9, 3e-6], None),
        ("1e9 + (x - 1e6)^2 + y^2", [1e6 + 1, 1], None),
        (lambda x, y: x - math.log(x) + y * y, [5, 1], None),
        ("a^2 + b^2 + c^2", [1, 1, 1], None),
        ("a^2 + b^2 + c^2", [0, 0, 0], None),
        ("(a + 1)^2 + (b + 1)^2 + (c + 1)^2", [1, 2, 3], (0, None)),
    ],
)
def test_awkward_runs_fit_in_both_pictures(ax, function, x0, bounds):
    result = schuss.minimize(function, x0, bounds=bounds, trace=True)
    plot.contour(result, resolution=20, ax=ax)
    assert holds(ax, ax.lines[0].get_xydata())
    plot.surface(result, resolution=12, ax=Figure().add_subplot(projection="3d")).figure.savefig(io.BytesIO())


def test_never_calls_the_function_outside_its_bounds(ax):
    def function(x):
        assert x.min() >= 0
        return np.sum((x - [-1, 1, 2]) ** 2)

    plot.contour(schuss.minimize(function, [3, 3, 1], bounds=(0, 5), trace=True), resolution=20, ax=ax)


def test_one_variable_gives_a_curve(ax):
    plot.surface(schuss.minimize("(t - 1)^2", [3], trace=True), ax=ax)
    t, values = ax.lines[0].get_data()
    np.testing.assert_allclose(values, (t - 1) ** 2)
    assert ax.get_xlabel() == "t"


def test_many_variables_give_the_plane_of_most_movement(ax):
    result = schuss.minimize(rosen, np.zeros(5), jac=rosen_der, trace=True)
    plot.contour(result, resolution=20, ax=ax)
    sizes = np.linalg.svd(result.trace.x - result.x, compute_uv=False)
    np.testing.assert_allclose(np.linalg.norm(ax.lines[0].get_xydata(), axis=0), sizes[:2])


@pytest.mark.parametrize(
    ("formula", "label"), [("x^2 + y^2", "objective"), (ROSENBROCK, "objective (log scale)")]
)
def test_high_walls_get_a_log_scale(formula, label):
    ax = plot.surface(formula, bounds=(-2, 2), ax=Figure().add_subplot(projection="3d"))
    assert ax.get_zlabel() == label


def test_a_race_saves_as_a_gif(race, tmp_path):
    ax = Figure(figsize=(4, 3)).add_subplot()
    animation = plot.animate(race, frames=5, resolution=20, ax=ax)
    animation.save(tmp_path / "race.gif")
    with Image.open(tmp_path / "race.gif") as gif:
        assert gif.n_frames == 5
    np.testing.assert_array_equal(ax.lines[0].get_xydata(), race["gd"].trace.x)


def test_misuse_is_named(ax, race):
    for arguments, message in [
        ([schuss.minimize("x^2", [1])], "trace=True"),
        ([pickle.loads(pickle.dumps(race))], "pickled"),
        ([[]], "no runs"),
        (["x + y + z"], "more than two variables"),
        (["sqrt(-1 - x^2)"], "not finite anywhere"),
    ]:
        with pytest.raises(ValueError, match=message):
            plot.contour(*arguments, ax=ax)
    with pytest.raises(ValueError, match="3d"):
        plot.surface("x*y", ax=ax)
