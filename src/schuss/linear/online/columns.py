"""What a stream has shown of each column, and which columns the present batch holds."""

import math
from typing import Any

import numpy as np

from schuss.elementwise import maximum, minimum, where
from schuss.jit import Struct, unsigned

Array = np.ndarray
_REACH = 16.0
"""A value further from the centre than this many of its column's units counts as this far.

One that is as many times further again is wild: a mistake, or the start of a new scale.
"""


class Columns(Struct):
    """Running statistics, with an entry for each column."""

    center: Array
    drift: Array
    """The sum of deviations from the centre since it last moved."""
    sizes: Array
    squares: Array
    """Sums of the deviations' sizes and squares. Their ratio is the unit, which zeros do not dilute."""
    unit: Array
    clipped: Array
    """The present row's deviations."""

    def observe(self, layout: Any, i: int, emphasis: float, centres: float) -> int:
        """Takes in a row, and counts its wild values."""
        wild = 0
        for at in layout.span(i):
            j, value = layout.entry(i, 0, at)
            reach = where(self.unit[j] > 0.0, _REACH * self.unit[j], math.inf)
            deviation = minimum(maximum(value - self.center[j], -reach), reach)
            sizes = self.sizes[j] + emphasis * abs(deviation)
            squares = self.squares[j] + emphasis * deviation * deviation
            self.sizes[j], self.squares[j], self.unit[j] = sizes, squares, squares / (sizes + 1e-300)
            self.drift[j] += centres * deviation
            self.clipped[j] = deviation
            wild += self.is_wild(j, value)
        return wild

    def is_wild(self, j: int, value: float) -> bool:
        return abs(value - self.center[j]) > _REACH * abs(self.clipped[j])

    def former_share(self, j: int) -> float:
        """After a wild value, the column's former unit as a share of its new one."""
        return min(abs(self.clipped[j]) / (_REACH * self.unit[j]), 1.0)


class Everything(Struct):
    """The columns that a batch of dense rows holds."""

    def note(self, layout: Any, i: int, size: int, step: float) -> int:
        return layout.values.shape[2]

    def column(self, place: int) -> tuple[int, float]:
        """A column, and the number of steps since it last moved."""
        return unsigned(place), 1.0


class Touched(Struct):
    """The columns that a batch of sparse rows holds."""

    moved_in: Array
    listed: Array
    owed: Array

    def note(self, layout: Any, i: int, size: int, step: float) -> int:
        for at in layout.span(i):
            j = layout.entry(i, 0, at)[0]
            if self.moved_in[j] != step:
                self.listed[size], self.owed[size] = j, max(step - self.moved_in[j], 1.0)
                self.moved_in[j] = step
                size += 1
        return size

    def column(self, place: int) -> tuple[int, float]:
        return unsigned(self.listed[place]), self.owed[place]
