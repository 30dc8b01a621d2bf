"""Stochastic and mini-batch descent at an automatic rate.

Each epoch runs in rescaled coordinates, anchored at the point where the last one ended. Its move is
combined with earlier epochs' through a secant memory, and cut short if it would raise the objective. The
rate grows after an epoch whose whole move was taken, and falls after any other.
"""

import numpy as np

from schuss.descent.secant import SecantMemory
from schuss.linear.batch.guide import Guide
from schuss.linear.batch.search import search_along
from schuss.linear.objective import Objective, Point
from schuss.linear.options import Options
from schuss.linear.stochastic.anchored import Epoch
from schuss.linear.stochastic.coordinates import Scaled, Whitened
from schuss.linear.stochastic.shuffling import draw_seed, row_order
from schuss.linear.storage.block import Curvature
from schuss.rules import GD

Array = np.ndarray
_LONGEST_WHITENED = 6.0
"""In whitened coordinates, the error falls by e each time that the rates add up to 1. More is only noise."""
_TRIES = 8


class EpochGuide(Guide):
    """Each `step` is one epoch. The batch solver's metric only judges the distance to the minimum."""

    patience = 50

    def __init__(self, objective: Objective, options: Options) -> None:
        super().__init__(objective)
        self._rule, self._batch_size = options.update_rule() or GD(), int(options.batch_size or 1)
        self._seed = draw_seed(options.random_state) if options.shuffle else None
        self._whitens = Whitened.suits(objective)
        self._history = SecantMemory(10, int(np.prod(objective.shape)))
        self._boldness, self._epochs, self._softening = 1.0, 0, 0.1

    def retune(self, objective: Objective) -> None:
        super().retune(objective)
        self._history.clear()

    def restart(self, point: Point) -> bool:
        return False

    def step(self, point: Point, noise: float, thorough: bool) -> Point | None:
        objective = self.objective
        steepest, free = objective.steepest(point), np.tile(objective.scale > 0, objective.outputs)
        if objective.penalty.l1:
            free &= (point.x != 0) | (steepest != 0) | ~objective.penalised
        request = Curvature(objective.loss, point.scorer, self._softening * objective.loss.scalar.straightens)
        kind = Whitened if self._whitens else Scaled
        coordinates = kind(objective, request, free.reshape(objective.shape), self._batch_size)
        epoch = Epoch(objective, point, request, coordinates, self._batch_size)

        def opposite_of_move(gradient: Array) -> Array:
            rate = self._boldness / (epoch.batch_curvature + (1.0 if self._whitens else 0.05))
            rate = min(rate, self._boldness * _LONGEST_WHITENED / epoch.steps) if self._whitens else rate
            self._epochs += 1
            order = row_order(len(epoch.visits), self._seed, self._epochs)
            move = epoch.move(self._rule, rate, gradient.reshape(objective.shape), order)
            return -self.metric.level(move).ravel()

        for _ in range(_TRIES):
            direction = -self._history.solve(steepest, opposite_of_move) * free
            found, lengths = search_along(
                objective, point, direction, noise, 0.1 if thorough else 0.9, tries=12
            )
            length = 0.0 if found is None else lengths[-1]
            self.count_passes(len(lengths) + 4, length or 0.1)
            self._adapt(length)
            if found is not None:
                self._history.add(found.x - point.x, (found.gradient - point.gradient) * free)
                return found
            self._history.clear()
        return None

    def _adapt(self, length: float) -> None:
        whole = length >= 1
        self._boldness = min(self._boldness * (1.3 if whole else 0.7 if length else 0.25), 1.0)
        self._boldness = max(self._boldness, 0.05 if length else 0.0)
        self._softening = min(max(self._softening * (0.3 if whole else 3.0), 1e-6), 1.0)
