"""A linear model's objective in plain NumPy. It judges every answer, and shares no code with Schuss."""

import dataclasses
from typing import Any

import numpy as np
import scipy.sparse
import scipy.sparse.linalg
from scipy import special

CLASSIFICATION = ("log_loss", "hinge", "squared_hinge")


@dataclasses.dataclass(frozen=True)
class Problem:
    """An answer is ``(coef, intercept)``. Weights have a mean of 1, and the quantile is the median."""

    X: Any
    y: np.ndarray
    loss: str
    alpha: float
    l1_ratio: float = 0.0
    delta: float | None = None
    weight: np.ndarray | None = None

    @property
    def sparse(self):
        return scipy.sparse.issparse(self.X)

    @property
    def outputs(self):
        return int(self.y.max()) + 1 if self.loss in CLASSIFICATION and self.y.max() > 1 else 1

    @property
    def kind(self):
        return "softmax" if self.outputs > 1 else self.loss

    @property
    def l1(self):
        return self.alpha * self.l1_ratio

    @property
    def l2(self):
        return self.alpha - self.l1

    def sample(self):
        """A small, easy problem of the same kind and types, to warm up on."""
        X = np.random.default_rng(0).normal(size=(300, 5)).astype(self.X.dtype)
        y = (np.argsort(np.argsort(X[:, 0] + np.roll(X[:, 1], 1))) * max(self.outputs, 2) // 300).astype(
            float
        )
        return dataclasses.replace(
            self,
            X=scipy.sparse.csr_matrix(X) if self.sparse else X,
            y=y if self.loss in CLASSIFICATION else y + 1,
            weight=None if self.weight is None else self.weight[:300],
            alpha=self.alpha and 0.01,
        )

    def _terms(self, scores):
        """Each row's loss and, where Newton's method needs them, its first two derivatives."""
        y = self.y[:, None]
        error, sign = scores - y, 2 * y - 1
        match self.kind:
            case "softmax":
                logs, right = special.log_softmax(scores, axis=1), y == np.arange(self.outputs)
                return -logs * right, np.exp(logs) - right, np.exp(logs)
            case "log_loss":
                chance = special.expit(scores)
                return np.logaddexp(0, -sign * scores), chance - y, chance * (1 - chance)
            case "squared_error":
                return error**2 / 2, error, np.ones_like(error)
            case "poisson":
                return special.kl_div(y, np.exp(scores)), np.exp(scores) - y, np.exp(scores)
            case "gamma":
                ratio = y * np.exp(-scores)
                return ratio - np.log(ratio) - 1, 1 - ratio, ratio
            case "huber":
                inside = 1.0 * (abs(error) < self.delta)
                return special.huber(self.delta, error), np.clip(error, -self.delta, self.delta), inside
            case "squared_hinge":
                lack = np.maximum(1 - sign * scores, 0)
                return lack**2, -2 * sign * lack, 2.0 * (lack > 0)
            case "hinge":
                return np.maximum(1 - sign * scores, 0), None, None
            case "quantile":
                return abs(error) / 2, None, None

    def _parameters(self, answer):
        """A column for each score, with the intercept last."""
        coef, intercept = (np.asarray(part, float).reshape(self.outputs, -1) for part in answer)
        return np.hstack([coef, intercept]).T

    def _scores(self, parameters):
        return self.X @ parameters[:-1] + parameters[-1]

    def _value(self, parameters):
        coef = parameters[:-1]
        losses = self._terms(self._scores(parameters))[0].sum(axis=1)
        return (
            np.average(losses, weights=self.weight)
            + self.l1 * abs(coef).sum()
            + self.l2 / 2 * (coef**2).sum()
        )

    def objective(self, answer):
        return self._value(self._parameters(answer))

    def polished(self, answer):
        """The least objective that Newton's method finds from an answer. It leaves a kinked problem alone."""
        parameters = self._parameters(answer)
        value = self._value(parameters)
        for _ in range(0 if self.l1 or self.loss in ("hinge", "quantile") else 10):
            step, before = self._newton_step(parameters), value
            for length in 1.0, 0.5, 0.1:
                if (trial := self._value(parameters - length * step)) < value:
                    parameters, value = parameters - length * step, trial
                    break
            if before - value < 1e-10 * value:
                break
        return value

    def _newton_step(self, parameters):
        X, (_, slopes, bends) = self.X, self._terms(self._scores(parameters))
        share = (np.ones(len(self.y)) if self.weight is None else self.weight)[:, None] / len(self.y)
        ridge = np.append(np.full(X.shape[1], self.l2), 0.0)[:, None]

        def pull_back(terms):
            return np.vstack([X.T @ (share * terms), (share * terms).sum(axis=0)])

        gradient = pull_back(slopes) + ridge * parameters
        if not self.sparse and self.outputs == 1 and X.shape[1] <= 1000:
            rows = np.sqrt(share * bends) * np.column_stack([X, np.ones(len(X))])
            hessian = rows.T @ rows + np.diagflat(ridge)
            units = (hessian.diagonal()[:, None] + 1e-300) ** -0.5
            return units * np.linalg.lstsq(hessian * units * units.T, units * gradient, rcond=1e-14)[0]

        def times_hessian(flat):
            vector = flat.reshape(parameters.shape)
            terms = bends * self._scores(vector)
            if self.outputs > 1:
                terms -= bends * terms.sum(axis=1, keepdims=True)
            return (pull_back(terms) + ridge * vector).ravel()

        squares = X.power(2) if self.sparse else X**2
        diagonal = np.vstack([squares.T @ (share * bends), (share * bends).sum(axis=0)]) + ridge + 1e-300
        hessian = scipy.sparse.linalg.LinearOperator((gradient.size,) * 2, times_hessian, dtype=float)
        inverse = scipy.sparse.diags_array(1 / diagonal.ravel())
        step = scipy.sparse.linalg.cg(hessian, gradient.ravel(), rtol=1e-3, maxiter=60, M=inverse)[0]
        return step.reshape(parameters.shape)
