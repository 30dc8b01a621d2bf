"""The default solver: quasi-Newton steps until they become small, then an examination, until one passes."""

import math
from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np

from schuss.descent import compass
from schuss.descent.compass import FLOOR, GRADIENT, HIGH, LOW, SCALING, START, TRIAL, X
from schuss.descent.curvature import Model
from schuss.descent.examination import Examiner
from schuss.descent.objective import Objective, Point
from schuss.descent.run import Run, Stop, Stopped, horizon

import os

_G = float(os.environ.get("MZG", 0))
_M = int(os.environ.get("MZM", 30))
_P = float(os.environ.get("MZP", 1))
_F = float(os.environ.get("MZF", 1))


def solve(objective: Objective, point: Point, run: Run, examiner: Examiner) -> NoReturn:
    """Goes down from ``point`` until it raises `Stopped`."""
    descent = _Descent(objective, point, run, examiner.reach)
    while True:
        point = descent.go(point)
        finding = examiner.examine(point, descent.scaling)
        point = examiner.follow(finding, point)
        descent.learn(finding.model, finding.point)


class _Descent:
    def __init__(self, objective: Objective, point: Point, run: Run, small: float) -> None:
        n = len(point.x)
        self._objective, self._run = objective, run
        self._vectors = vectors = np.empty((9, n))
        self._pairs = np.empty((max(10, min(2 * n + _M, 50_000 // n)), 2, n + 1))
        self._line = np.empty((3, 3))
        self._states = np.zeros(1, compass.STATE)
        self._state = self._states[0]
        self._state["small"], self._state["first_value"] = small, point.value
        self._state["horizon"] = horizon(point.x)
        vectors[LOW], vectors[HIGH] = objective.limits or (-math.inf, math.inf)
        self.scaling, self.stalled = vectors[SCALING], False
        self._guess_scaling(point)
        self._respond = _ENGINE.begin(self._pairs)

    def _guess_scaling(self, point: Point) -> None:
        """A scaling under which the first step changes x by about its own size."""
        size = self._objective.size(point.x)
        weights = size**_P
        slopes = np.nan_to_num(abs(point.gradient), posinf=0.0)
        steepest = (weights * slopes / np.minimum(size, np.maximum(1, _G * size))).max()
        self.scaling[:] = weights * (_F / steepest if steepest > 1e-300 else 1.0)

    def go(self, point: Point) -> Point:
        """Descends from ``point`` until the steps are small or lead nowhere."""
        objective, vectors, pairs, line, states = (
            self._objective,
            self._vectors,
            self._pairs,
            self._line,
            self._states,
        )
        x, trial, state = vectors[X], vectors[TRIAL], self._state
        trial[:], vectors[FLOOR] = point.x, objective.floor
        state["length"], state["idle"], state["close"] = 0.0, 0, 0
        state["precision"], state["noise"] = 4 * objective.epsilon, objective.rounding(0.0)
        evaluate, stepped, respond = objective.evaluate, self._run.stepped, self._respond
        answer = respond(vectors, pairs, line, states, point.value, point.gradient)
        while answer <= compass.STEPPED:
            value, gradient = evaluate(trial)
            answer = respond(vectors, pairs, line, states, value, gradient)
            if answer != compass.SEARCHING and answer != compass.STALLED and value > -math.inf:
                stepped(x, value)
        if answer == compass.RAN_AWAY:
            raise Stopped(Stop.UNBOUNDED, x)
        self.stalled = answer == compass.STALLED
        return Point(x.copy(), float(line[START, 1]), vectors[GRADIENT].copy())

    def learn(self, model: Model | None, point: Point) -> None:
        """Takes over the curvature that an examination has measured."""
        self._state["small"] *= 0.1
        if model is not None and model.stiffness is not None and len(model.stiffness) <= len(self._pairs):
            count, size = len(model.stiffness), self._objective.size(point.x)
            duals = np.linalg.pinv(model.directions / size).T / size
            self._pairs[:count, 0, :-1] = model.directions
            self._pairs[:count, 1, :-1] = model.stiffness[:, None] * duals
            self._state["added"] = count
        elif self.stalled:
            self._state["added"] = 0
            self._guess_scaling(point)


class _Engine:
    """Chooses between `compass.respond` as Python and compiled: the first short run need not wait."""

    PATIENCE = 300_000

    def __init__(self) -> None:
        self._work = 0
        self._compiled: Callable[..., Any] | None = None

    def begin(self, pairs: np.ndarray) -> Callable[..., Any]:
        if self._work:
            self._work = self.PATIENCE
        return self._compiled or self._respond

    def _respond(self, *arguments: Any) -> Any:
        self._work += arguments[1].size
        if self._work < self.PATIENCE:
            return compass.respond.function(*arguments)
        self._compiled = self._compiled or compass.respond.specialise(*arguments)
        return self._compiled(*arguments)


_ENGINE = _Engine()
