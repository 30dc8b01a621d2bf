"""Gradients from differences of values, which never step outside the bounds.

While x is still moving fast, one value for each variable is enough. After that it takes two, and each
variable's step is fitted to the curvature and noise that the function shows.
"""

import math
from typing import Any

import numpy as np

from schuss.descent.objective import DOUBLE, Objective
from schuss.jit import Struct


class Differenced(Objective):
    """The values of ``source``, with a gradient made from them."""

    differenced = True

    def __init__(self, source: Objective, start: np.ndarray) -> None:
        super().__init__(start, source.limits)
        self._source, self.compilable = source, source.compilable
        self._low, self._high = source.limits or np.broadcast_to([[-math.inf], [math.inf]], (2, len(start)))
        self._central = False
        self._last = np.full(len(start), math.inf)
        self._steps = np.full(len(start), DOUBLE ** (1 / 3))
        """Those of central differences, relative to the size of each variable."""

    def value(self, x: np.ndarray) -> float:
        return self._source.value(x)

    def evaluate(self, x: np.ndarray) -> tuple[float, np.ndarray]:
        value, size = self.value(x), self.size(x)
        if not math.isfinite(value):
            return value, np.full(len(x), math.nan)
        self.epsilon = max(self.epsilon, self._source.epsilon)
        self._central |= self.epsilon > DOUBLE or bool((abs(x - self._last) < 1e-4 * size).all())
        self._last, scratch = x.copy(), x.copy()
        slope = self._central_slope if self._central else self._forward_slope
        return value, np.array([slope(scratch, i, value, each) for i, each in enumerate(size.tolist())])

    def inlined(self) -> Any:
        bounds = np.array([self._low, self._high])
        return _CompiledDifferences(self._source.inlined(), self._steps.copy(), self.floor, bounds)

    def count_inlined(self, gradients: int) -> None:
        self._source.values += 2 * len(self.floor) * gradients

    def spacing(self, size: np.ndarray) -> np.ndarray:
        return np.maximum(self._steps, 1e-6) * size

    def resolution(self) -> float:
        return float(self._steps.min())

    def sharpen(self) -> None:
        self._central = True

    def _forward_slope(self, x: np.ndarray, i: int, value: float, size: float) -> float:
        step = DOUBLE**0.5 * size
        step, change = self._change(x, i, step if x[i] + step <= self._high[i] else -step, value)
        if abs(change) > 1e3 * self.rounding(value) and math.isfinite(change):
            return change / step
        return self._central_slope(x, i, value, size)

    def _central_slope(self, x: np.ndarray, i: int, value: float, size: float) -> float:
        noise, slope, step = self.rounding(value), math.nan, self._steps[i] * size
        for _ in range(4):
            found, curvature = self._parabola(x, i, value, step)
            if not math.isfinite(found):
                step /= 100
                continue
            # The step at which the errors of noise and of the third derivative, as guessed, are equal.
            change = max(abs(curvature) * size * size, abs(found) * size, noise * (size / step) ** 2, 1e-300)
            slope, fitted = found, min(max((noise / change) ** (1 / 3), self.epsilon**0.5), 0.03)
            self._steps[i], settled = fitted, 0.1 < fitted * size / step < 10
            step = fitted * size
            if settled:
                break
        return slope

    def _parabola(self, x: np.ndarray, i: int, value: float, step: float) -> tuple[float, float]:
        """The slope and curvature from two more values: on both sides if there is room, else on one."""
        below, above = x[i] - self._low[i], self._high[i] - x[i]
        offsets = step, -step
        if min(below, above) < step:
            step = math.copysign(min(step, max(below, above) / 2), above - below)
            offsets = step, 2 * step
        (a, change_a), (b, change_b) = (self._change(x, i, offset, value) for offset in offsets)
        if a == 0 or b == 0 or a == b:
            return change_b / b if b else 0.0, 0.0
        half_curvature = (change_a / a - change_b / b) / (a - b)
        return change_a / a - half_curvature * a, 2 * half_curvature

    def _change(self, x: np.ndarray, i: int, offset: float, value: float) -> tuple[float, float]:
        """The move that was really made, after rounding and bounds, and the change in value."""
        centre = x[i]
        x[i] = moved = min(max(centre + offset, self._low[i]), self._high[i])
        change = self.value(x) - value if moved != centre else 0.0
        x[i] = centre
        return moved - centre, change


class _CompiledDifferences(Struct):
    """Central differences inside a kernel, with the steps as they were last fitted."""

    function: Any
    steps: np.ndarray
    floor: np.ndarray
    bounds: np.ndarray

    def evaluate(self, x: Any, gradient: Any) -> None:
        for i in range(len(x)):
            step = self.steps[i] * max(abs(x[i]), self.floor[i])
            below, above = x.copy(), x.copy()
            below[i], above[i] = max(x[i] - step, self.bounds[0, i]), min(x[i] + step, self.bounds[1, i])
            span = above[i] - below[i]
            gradient[i] = (self.function.call(above) - self.function.call(below)) / span if span else 0.0
