"""A block of rows, and the few products of X from which every solver is built.

`schuss.linear.data.compiled` and `schuss.linear.data.sparse` make them with kernels, and
`schuss.linear.data.arrays` with the matrix products of any array library. A *table* has a row for each score
and a column for each row of data, and stays in X's library. Sums over the rows come back as NumPy objects
that add up over blocks.
"""

import math
import operator
from typing import Any

import numpy as np

from schuss.elementwise import namespace, where
from schuss.jit import Struct
from schuss.linear.data import device
from schuss.linear.data.batch import Batch
from schuss.linear.data.statistics import Moments, TargetStatistics
from schuss.linear.data.validation import refuse_non_finite
from schuss.losses import Loss

Array = Any
SWEEP_SUMS = 4
"""A sweep's sums end with the loss, the squared slopes, and the loss's two auxiliary sums."""
_WIDEST_WITH_QUARTILES = 4096
"""Sorting a few rows of a wider table would take as long as a pass over a sparse one."""


class Predictor(Struct):
    """A linear predictor. A row of ``parameters`` has coefficients for ``X - center``, then an intercept."""

    center: Any
    parameters: np.ndarray

    def equals(self, other: "Predictor") -> bool:
        """By value, since a journey to a worker loses an object's identity."""
        return self is other or (
            np.array_equal(self.parameters, other.parameters) and np.array_equal(self.center, other.center)
        )


class Block:
    first = 0
    """The position of its first row among the rows in main memory."""
    centres_freely = False
    """Whether subtracting a centre adds nothing to the cost of a pass."""
    remembers = True
    """Whether it keeps vectors, such as its scores, that a pass could make again."""
    draw: tuple[Any, list[Array]] = None, []
    """The latest sample of its rows, with that sample's weights, which a dual point needs again."""

    def __init__(self, batch: Batch) -> None:
        self.batch = batch
        self.X, self.target, self.weight, self.offset, self.group = batch
        self.n_rows, self.n_columns = self.X.shape
        self.xp = namespace(self.target)
        self._scores: dict[str, tuple[Predictor, Array]] = {}
        self._distances: tuple[Any, Array] = None, None

    # What each kind of block does in its own way.

    def product(self, predictor: Predictor) -> Array:
        """The table of ``[X - center, 1] @ parameters``."""
        raise NotImplementedError

    def transposed_product(self, table: Array, center: Any) -> np.ndarray:
        """``table @ [X - center, 1]``."""
        raise NotImplementedError

    def sweep(self, loss: Loss, predictor: Predictor) -> np.ndarray:
        """The weighted sums of the loss's gradient, flattened, then the `SWEEP_SUMS`. Keeps the scores."""
        raise NotImplementedError

    def moments(self, weight: Array) -> Moments:
        """The columns' means and variances under these weights."""
        raise NotImplementedError

    def occupancy(self) -> np.ndarray:
        """For each column, the weight of the rows where it is not zero; then its weighted roots."""
        xp, weight = self.xp, self.weighted(self.xp.ones_like(self.target))
        sums = (
            self.stack([weight[rows] @ xp.astype(tile != 0.0, xp.float64), weight[rows] @ xp.sqrt(abs(tile))])
            for rows, tile in device.tiles(self.X)
        )
        return device.to_host(sum(sums))

    def measure(self, center: Any, precision: np.ndarray) -> Array:
        """Each row's squared distance from the centre, with the columns weighted by ``precision``."""
        raise NotImplementedError

    def scaled_rows(self, rows: Array, scale: Array, center: Any) -> Array:
        """``[row - center, 1] * scale`` for the chosen rows."""
        raise NotImplementedError

    def each_row(self, formula: Any, scores: Array, table: Array = None) -> tuple[Array, float]:
        """Runs ``formula.apply(target, scores, table, scratch)``, which changes the row's part of ``table``.

        Returns that table, which starts as anything if none is given, and the weighted sum of the results.
        """
        raise NotImplementedError

    def elementwise(self, formula: Any, first: Array, second: Array) -> Array:
        """``formula.at(position, first, second)`` for each row."""
        raise NotImplementedError

    def like(self, batch: Batch) -> "Block":
        """A block of the same kind."""
        return type(self)(batch)

    def on_host(self) -> Batch:
        """The rows as NumPy and SciPy hold them."""
        return self.batch

    def size(self) -> int:
        """How many values a pass reads."""
        return self.n_rows * self.n_columns

    def tile_values(self) -> int:
        """How many values of chosen rows to copy at a time."""
        return device.tile_values(self.target if self.xp is np else self.X)

    # What they share.

    def scores(self, predictor: Predictor, slot: str = "latest") -> Array:
        """The table of scores, with the offset. Each ``slot`` keeps one, to spare a pass."""
        if not self.remembers:
            return self.with_offset(self.product(predictor))
        known = self._known_scores(predictor)
        self._scores[slot] = predictor, self.with_offset(self.product(predictor)) if known is None else known
        return self._scores[slot][1]

    def _known_scores(self, predictor: Predictor) -> Array:
        return next((table for kept, table in self._scores.values() if kept.equals(predictor)), None)

    def with_offset(self, products: Array) -> Array:
        """The scores. A row of no weight scores 0, so that it cannot overflow the loss."""
        scores = products if self.offset is None else products + self.offset
        return scores if self.weight is None else where(self.weight > 0.0, scores, 0.0)

    def own(self, table: Array) -> Array:
        """A view of this block's part of a vector or table that is for all the rows in main memory."""
        return table[..., self.first : self.first + self.n_rows]

    def subset(self, rows: Array) -> "Block":
        """A block with a copy of some rows."""
        return self.like(self.batch.take(rows))

    def support(self, vector: Array) -> Array:
        """The rows where it is not zero, which NumPy finds several times sooner in a mask."""
        return self.xp.nonzero(vector != 0.0)[0]

    def weighted(self, table: Array) -> Array:
        return table if self.weight is None else table * self.weight

    def stack(self, vectors: list[Array]) -> Array:
        if self.xp is np:  # several times quicker than np.stack, which counts on a small table
            return np.array(vectors) if len(vectors) > 1 else vectors[0][None]
        return self.xp.stack(vectors)

    def distances(self, center: Any, precision: np.ndarray) -> Array:
        """`measure`, kept for as long as the precision stays the same."""
        if not np.array_equal(precision, self._distances[0]):
            self._distances = precision, self.measure(center, precision)
        return self._distances[1]

    def gram(self, weight: Array, center: Any, columns: Any = None, basis: Any = None) -> np.ndarray:
        """The weighted sum of the outer products of ``[(row - center)[columns], 1] @ basis``."""
        rows = self.support(weight)
        weight = self.xp.take(weight, rows)
        if columns is None:
            return self._gram(rows, weight, center, basis)
        batch = self.batch
        if 0 < rows.shape[0] < self.n_rows // 4:
            batch, rows = batch.take(rows), self.xp.arange(rows.shape[0], device=rows.device)
        part = self.like(batch.with_columns(columns))
        return part._gram(rows, weight, None if center is None else center[columns], basis)

    def _gram(self, rows: Array, weight: Array, center: Any, basis: Any) -> np.ndarray:
        width = self.n_columns + 1 if basis is None else basis.shape[1]
        root, total = self.xp.sqrt(weight), None
        # BLAS needs a tile of several times its width, or else of some hundreds of rows, to run at speed.
        step = max(min(4 * width, self.n_rows // 8), 512, self.tile_values() // (self.n_columns + 1))
        for start in range(0, rows.shape[0], step):
            run = slice(start, min(start + step, rows.shape[0]))
            tile = self.scaled_rows(rows[run], root[run], center)
            tile = tile if basis is None else tile @ device.to_device(basis, tile)
            total = tile.T @ tile if total is None else operator.iadd(total, tile.T @ tile)
        return np.zeros((width, width)) if total is None else device.to_host(total)

    def heaviest(self, weight: Array) -> int:
        """The row to take sums about. They are then zero for a constant, and keep a timestamp's digits."""
        return 0 if weight is None else int(self.xp.argmax(weight))

    def vector_moments(self, values: Array) -> Moments:
        shift = float(values[self.heaviest(self.weight)])
        apart, total = values - shift, float(self.n_rows if self.weight is None else self.xp.sum(self.weight))
        weighted = self.weighted(apart)
        return Moments.about(shift, total, float(self.xp.sum(weighted)), float(weighted @ apart))

    def host_rows(self, rows: np.ndarray) -> np.ndarray:
        """A few rows, as a dense float64 array."""
        X = self.subset(rows).on_host().X
        return (X if isinstance(X, np.ndarray) else X.toarray()).astype(np.float64, copy=False)


def unstack(table: Array) -> list[Array]:
    return [table[k, ...] for k in range(table.shape[0])]


def sweep(block: Block, loss: Loss, predictor: Predictor) -> np.ndarray:
    return block.sweep(loss, predictor)


def occupancy(block: Block) -> np.ndarray:
    return block.occupancy()


def class_totals(block: Block, n_classes: int) -> np.ndarray:
    """The total weight of each class."""
    xp = block.xp
    if xp is np:
        return np.bincount(block.target.astype(np.intp), block.weight, n_classes).astype(float)
    members = (xp.astype(block.target == k, xp.float64) for k in range(n_classes))
    return device.to_host(xp.stack([xp.sum(block.weighted(each)) for each in members]))


def target_statistics(block: Block) -> TargetStatistics:
    """This is also the check that the vectors are finite."""
    xp, target, weight = block.xp, block.target, block.weight
    moments = block.vector_moments(target)
    if not math.isfinite(moments.weight):
        raise ValueError("sample_weight contains NaN or infinity")
    if not math.isfinite(moments.variance):
        raise ValueError("y contains NaN, infinity or values too large to square in float64. Drop such rows")
    offsets = None if block.offset is None else (float(xp.min(block.offset)), float(xp.max(block.offset)))
    if offsets and not math.isfinite(sum(offsets)):
        raise ValueError("offset contains NaN or infinity")
    least_weight = 1.0 if weight is None else float(xp.min(weight))
    used = block.n_rows if least_weight > 0 else int(xp.count_nonzero(weight))
    return TargetStatistics(
        moments,
        float(xp.min(target)),
        least_weight,
        block.size(),
        offsets,
        used,
        getattr(block.X, "coding", None),
    )


def column_statistics(block: Block) -> Moments:
    """This is also the check that X is finite."""
    columns = block.moments(block.weight)
    if not math.isfinite(columns.variance.sum()):
        refuse_non_finite(block.X.tocsr() if hasattr(block.X, "tocsr") else block.X)
    if block.n_columns > _WIDEST_WITH_QUARTILES:
        return columns
    few = block.host_rows(np.arange(0, 11 * block.n_rows, block.n_rows) // 11)
    few.sort(axis=0)
    return Moments(columns.weight, columns.mean, columns.variance, few[2::3])  # the 3rd, 6th and 9th of 11
