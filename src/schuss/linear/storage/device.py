"""Rows in another library's array, such as one on a GPU.

X stays where it is, in its own type. It is read a tile of rows at a time, so only a tile is ever widened to
float64. Every copy to the host waits for the device, so a pass makes one: its sums.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np

from schuss.elementwise import namespace
from schuss.linear.storage.block import TALLIES, Array, Block, Scorer
from schuss.linear.storage.survey import Moments
from schuss.losses import Loss


def to_host(array: Array) -> np.ndarray:
    from array_api_compat import is_cupy_array, is_torch_array, to_device

    # Only the newest versions of these two copy to the host through DLPack.
    if is_torch_array(array) or is_cupy_array(array):
        return np.asarray(to_device(array, "cpu"))
    return np.from_dlpack(array, device="cpu")


def to_device(array: np.ndarray, beside: Array) -> Array:
    """A copy of a NumPy array in the library, and on the device, of ``beside``."""
    return namespace(beside).asarray(np.array(array, order="C"), device=beside.device)


def tile_values(X: Array) -> int:
    """A small share of X, but enough values that starting an operation costs less than doing it."""
    return min(max(X.shape[0] * X.shape[1] // 32, 2**17), 2**25)


def tiles(X: Array, center: Array = None) -> Iterator[tuple[slice, Array]]:
    """Runs of rows, in float64 and less the centre, each with its place in X."""
    xp, step = namespace(X), max(1, tile_values(X) // X.shape[1])
    for start in range(0, X.shape[0], step):
        rows = slice(start, min(start + step, X.shape[0]))
        tile = xp.astype(X[rows, :], xp.float64, copy=False)
        yield rows, tile if center is None else tile - center


class DeviceBlock(Block):
    _center: tuple[Any, Array] = None, None

    def _tiles(self, center: Any) -> Iterator[tuple[slice, Array]]:
        if center is not self._center[0]:
            self._center = center, None if center is None else self.to_device(center)
        return tiles(self.X, self._center[1])

    def scores(self, scorer: Scorer) -> Array:
        parameters = self.to_device(scorer.parameters)
        products = [parameters[:, :-1] @ tile.T for _, tile in self._tiles(scorer.center)]
        return self.xp.concat(products, axis=1) + parameters[:, -1:]

    def sweep(self, loss: Loss, scorer: Scorer) -> np.ndarray:
        xp, outputs = self.xp, len(scorer.parameters)
        self._keep(scorer, self.scores(scorer))
        terms = xp.stack(self._terms(loss, self._scored[1]))
        terms = terms if self.weight is None else terms * self.weight
        totals = xp.sum(terms, axis=1)
        products = sum(terms[:outputs, rows] @ tile for rows, tile in self._tiles(scorer.center))
        gradient = xp.reshape(xp.concat([products, totals[:outputs, None]], axis=1), (-1,))
        sums = self.to_host(xp.concat([gradient, totals[outputs:]]))
        return np.pad(sums, (0, scorer.parameters.size + TALLIES - len(sums)))

    def moments(self, weight: Array) -> Moments:
        xp = self.xp
        shift = xp.astype(self.X[self.heaviest(weight), :], xp.float64)
        weight = xp.ones_like(self.target) if weight is None else weight
        sums = squares = 0.0
        for rows, tile in tiles(self.X, shift):
            sums, squares = sums + weight[rows] @ tile, squares + weight[rows] @ (tile * tile)
        shift, sums, squares = self.to_host(xp.stack([shift, sums, squares]))
        return Moments.about(shift, float(xp.sum(weight)), sums, squares)

    def distances(self, center: Any, precision: np.ndarray) -> Array:
        weights = self.to_device(precision)
        return self.xp.concat([(tile * tile) @ weights for _, tile in self._tiles(center)])

    def _take(self, rows: Array) -> Array:
        return self.xp.astype(self.xp.take(self.X, rows, axis=0), self.xp.float64)

    def scaled_rows(self, rows: Array, scale: Array, center: Any) -> Array:
        X = self._take(rows)
        X = X if center is None else X - self.to_device(center)
        return self.xp.concat([X * scale[:, None], scale[:, None]], axis=1)

    def host_rows(self, rows: np.ndarray) -> np.ndarray:
        return self.to_host(self._take(self.to_device(rows)))

    def stack(self, rows: list[Array]) -> Array:
        return self.xp.stack(rows)

    def class_totals(self, n_classes: int) -> np.ndarray:
        xp = self.xp
        weight = xp.ones_like(self.target) if self.weight is None else self.weight
        totals = [xp.sum(xp.where(self.target == k, weight, 0.0)) for k in range(n_classes)]
        return self.to_host(xp.stack(totals))

    def gather_values(self) -> int:
        return tile_values(self.X)

    def to_device(self, array: np.ndarray) -> Array:
        return to_device(array, self.target)

    def to_host(self, array: Array) -> Any:
        return to_host(array)
