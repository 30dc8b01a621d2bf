"""The mean loss plus the penalty, as a function of the model.

A model is one flat vector ``x``: for each score, its coefficients and then its intercept. An objective may
be centred, and the intercept is then the score at the centre, which changes the coordinates and nothing else.
"""

import dataclasses
import functools
import math
from typing import Any, NamedTuple

import numpy as np

from schuss.linear.storage import OnDevice, Rows, Scorer
from schuss.linear.storage.block import TALLIES
from schuss.losses import Kinked, Loss
from schuss.penalties import Penalty

EPS = float(np.finfo(float).eps)


class Point(NamedTuple):
    """What one pass over the rows tells of a model."""

    x: np.ndarray
    value: float
    gradient: np.ndarray
    """Of everything but the L1 term."""
    exact: float
    """The objective with any rounded corner of the loss made sharp again."""
    slope_square: float
    tallies: tuple[float, float]
    scorer: Scorer


@dataclasses.dataclass(frozen=True)
class Objective:
    rows: Rows
    loss: Loss
    penalty: Penalty
    outputs: int = 1
    fit_intercept: bool = True
    center: Any = None

    @functools.cached_property
    def shape(self) -> tuple[int, int]:
        return self.outputs, self.rows.n_columns + 1

    @functools.cached_property
    def weight(self) -> float:
        return self.rows.census.target.weight

    def at(self, x: np.ndarray) -> Point:
        scorer = Scorer(self.center, x.reshape(self.shape))
        sums = self.rows.total("sweep", self.loss, scorer)
        sums /= self.weight
        loss, slope_square, *tallies = sums[-TALLIES:].tolist()
        gradient, coef = sums[:-TALLIES], scorer.parameters[:, :-1]
        if self.penalty.l2:
            gradient += self.ridge * x
        if not self.fit_intercept:
            gradient.reshape(self.shape)[:, -1] = 0.0
        penalty = self.penalty.value(coef)
        exact = tallies[0] if isinstance(self.loss.scalar, Kinked) else loss
        return Point(x, loss + penalty, gradient, exact + penalty, slope_square, tuple(tallies), scorer)

    def between(self, start: Point, end: Point, share: float) -> Point:
        """For a quadratic, the point at this share of the way, with no pass."""
        step, change = share * (end.x - start.x), share * (end.gradient - start.gradient)
        x, value = start.x + step, start.value + float(step.dot(start.gradient + 0.5 * change))
        if not 1e-3 * start.value < value < math.inf:  # too many digits have cancelled
            return self.at(x)
        scorer = Scorer(self.center, x.reshape(self.shape))
        slope_square = 2 * max(value - self.penalty.value(scorer.parameters[:, :-1]), 0.0)
        return Point(x, value, start.gradient + change, value, slope_square, start.tallies, scorer)

    def steepest(self, point: Point) -> np.ndarray:
        """The whole gradient; under L1, the least subgradient."""
        if not self.penalty.l1:
            return point.gradient
        return np.where(
            self.penalised, Penalty(self.penalty.l1).steepest(point.x, point.gradient), point.gradient
        )

    def limits(self, x: np.ndarray, steepest: np.ndarray) -> tuple[np.ndarray, np.ndarray] | None:
        """The bounds that an L1 penalty puts on the next step."""
        if not self.penalty.l1:
            return None
        low, high = self.penalty.limits(x, steepest)
        return np.where(self.penalised, low, -np.inf), np.where(self.penalised, high, np.inf)

    @functools.cached_property
    def ridge(self) -> np.ndarray:
        return self.penalty.l2 * self.penalised

    @functools.cached_property
    def penalised(self) -> np.ndarray:
        mask = np.ones(self.shape, bool)
        mask[:, -1] = False
        return mask.ravel()

    def centered(self) -> "Objective":
        """The same objective about the columns' means.

        Where centring costs more than a subtraction, only columns such as timestamps get it.
        """
        survey, center = self.rows.survey, None
        if not (self.penalty.l1 or self.penalty.l2) and survey.underflows():  # a penalty would zero them
            raise ValueError("A column of X holds values too small to square in float64. Rescale it")
        if self.fit_intercept and not (self.rows.sparse or isinstance(self.rows, OnDevice)):
            center = survey.mean
            if survey.quartiles is not None:  # an outlier must not drag the centre away from the other rows
                low, middle, high = survey.quartiles
                center = np.where(abs(center - middle) > 100 * (high - low), middle, center)
        elif self.fit_intercept and (offset := survey.mean**2 > 1e4 * survey.variance).any():
            center = survey.mean * offset
        return dataclasses.replace(self, center=center)

    @functools.cached_property
    def scale(self) -> np.ndarray:
        """The spread of each column, then 1 for the intercept. It is 0 for what cannot help the fit."""
        survey = self.rows.survey
        square = survey.mean**2
        variance = survey.variance * (survey.variance > (2 * EPS) ** 2 * square)
        return np.sqrt(
            np.concatenate([variance, [1.0]] if self.fit_intercept else [variance + square, [0.0]])
        )

    @functools.cached_property
    def inverse_scale(self) -> np.ndarray:
        return (self.scale > 0) / np.maximum(self.scale, 1e-300)

    def pack(self, coef: np.ndarray, intercept: np.ndarray) -> np.ndarray:
        """``x`` for a model in the user's units."""
        parameters = np.empty(self.shape)
        parameters[:, :-1] = coef
        parameters[:, -1] = intercept if self.center is None else intercept + coef @ self.center
        parameters[:, -1] *= self.fit_intercept
        return parameters.ravel()

    def unpack(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The coefficients and intercepts in the user's units."""
        parameters = x.reshape(self.shape)
        coef, intercept = parameters[:, :-1].copy(), parameters[:, -1].copy()
        return coef, intercept if self.center is None else intercept - coef @ self.center

    def constant(self) -> np.ndarray:
        """A model that ignores X."""
        parameters = np.zeros(self.shape)
        if self.fit_intercept and self.outputs == 1:
            parameters[0, -1] = self.loss.link(float(self.rows.census.target.mean))
        return parameters.ravel()

    def score_size(self, point: Point) -> float:
        """About how large the terms are that make up a score."""
        return max(abs(point.scorer.parameters).dot(self._felt_scale).tolist())

    @functools.cached_property
    def _felt_scale(self) -> np.ndarray:
        """The scale without outliers, where the loss of a huge score dies away and its rounding with it."""
        quartiles = self.rows.survey.quartiles
        if quartiles is None or not self.loss.scalar.fades:
            return self.scale
        bulk = np.append(quartiles[2] - quartiles[0] + abs(quartiles[1]) * (self.center is None), 1.0)
        return np.where(bulk > 0, np.minimum(100 * bulk, self.scale), self.scale)

    def noise(self, point: Point) -> float:
        """How far rounding alone may put the value from the truth."""
        blur = 4 * EPS * self.score_size(point)
        if self.loss.scalar.fades:  # coefficients that have run off along a flat direction excuse nothing
            blur = min(blur, 1e-9)
        cancelling = self.loss.cancelling(float(self.rows.census.target.mean))
        return (
            16 * EPS * point.value
            + blur * (math.sqrt(point.slope_square) + blur + cancelling)
            + EPS * cancelling
        )
