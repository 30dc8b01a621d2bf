"""Rows in main memory, rows on a device, and rows loaded a part at a time."""

import functools
import itertools
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from schuss.elementwise import namespace
from schuss.linear.storage import door
from schuss.linear.storage.block import Block
from schuss.linear.storage.compiled import DenseBlock, SparseBlock
from schuss.linear.storage.device import DeviceBlock
from schuss.linear.storage.small import SmallBlock
from schuss.linear.storage.survey import Census, Moments
from schuss.threads import in_order, thread_count

SMALL = 2**15
"""Up to this many values, array operations are as quick as kernels, and need no compiler."""
_BLOCK_VALUES = 2**18
_MOST_BLOCKS = 32


class Rows:
    """A table, as a solver sees it."""

    n_rows: int
    n_columns: int
    sparse: bool = False

    def total(self, operation: str, *arguments: Any) -> Any:
        """The sum, in a fixed order, of what the `Block` method of this name returns for each block."""
        raise NotImplementedError

    def weighted_by_class(self, factors: np.ndarray) -> "Rows":
        """The same rows, with each weight multiplied by the factor of the row's class."""
        raise NotImplementedError

    @functools.cached_property
    def census(self) -> Census:
        return self.total("census")

    @functools.cached_property
    def survey(self) -> Moments:
        return self.total("survey")


class InMemory(Rows):
    """Rows in one array in main memory, cut into blocks for threads.

    The cuts depend on the data alone, and sums are taken in order, so the result is the same for any number
    of threads.
    """

    def __init__(self, X: Any, target: Any, weight: Any, n_jobs: int | None) -> None:
        self.X, self.target, self.weight, self.n_jobs = X, target, weight, n_jobs
        self.n_rows, self.n_columns = X.shape
        self.blocks: list[Block]
        self.sparse = door.is_sparse(X)
        if not self.sparse and X.size <= SMALL:
            self.blocks = [SmallBlock(X, target, weight)]
            return
        kind = SparseBlock if self.sparse else DenseBlock
        self.blocks = [
            kind(X, first, last, target[first:last], None if weight is None else weight[first:last])
            for first, last in itertools.pairwise(self._cuts())
        ]

    def _cuts(self) -> list[int]:
        # A block's sums are as long as a row, and its Gram matrix as that squared: keep well above both.
        values = self.X.nnz if self.sparse else self.X.size
        least = 6 * self.n_columns * (1 if self.sparse or self.n_rows < self.n_columns else self.n_columns)
        worth_threads = values * (4 if self.sparse else 1) // _BLOCK_VALUES
        count = min(max(values // max(least, 4 * _BLOCK_VALUES), 2), worth_threads, _MOST_BLOCKS)
        shares = np.linspace(0, 1, 2 ** (max(count, 1).bit_length() - 1) + 1)[1:-1]
        inner = np.searchsorted(self.X.indptr, shares * values) if self.sparse else shares * self.n_rows
        return sorted({0, *map(int, inner), self.n_rows})

    def total(self, operation: str, *arguments: Any) -> Any:
        def run(block: Block) -> Any:
            with np.errstate(all="ignore"):  # a thread does not inherit the caller's
                return getattr(block, operation)(*arguments)

        if len(self.blocks) == 1:
            return getattr(self.blocks[0], operation)(*arguments)
        return functools.reduce(operator.iadd, self.map(run, self.blocks))

    def map(self, function: Callable[[Any], Any], items: Sequence[Any]) -> Iterator[Any]:
        return in_order(function, items, thread_count(self.n_jobs))

    def weighted_by_class(self, factors: np.ndarray) -> "InMemory":
        return InMemory(*by_class(self.X, self.target, self.weight, factors), self.n_jobs)

    def subset(self, rows: Any) -> "InMemory":
        """A copy of some rows."""
        weight = None if self.weight is None else np.ascontiguousarray(self.weight[rows])
        X = self.X[rows] if self.sparse else np.ascontiguousarray(self.X[rows])
        return InMemory(X, np.ascontiguousarray(self.target[rows]), weight, self.n_jobs)

    def with_columns(self, columns: np.ndarray) -> "InMemory":
        """A copy of some columns."""
        X = (
            self.X[:, columns]
            if self.sparse or not self.X.flags.c_contiguous
            else self.X.take(columns, axis=1)
        )
        return InMemory(X, self.target, self.weight, self.n_jobs)


def by_class(X: Any, target: Any, weight: Any, factors: np.ndarray) -> tuple[Any, Any, Any]:
    xp = namespace(target)
    of_rows = xp.take(xp.asarray(factors, device=target.device), xp.astype(target, xp.int64))
    return X, target, of_rows if weight is None else of_rows * weight


def in_memory(X: Any, target: Any, weight: Any = None, n_jobs: int | None = None) -> InMemory:
    """Rows from a NumPy array or a sparse matrix. Classes are the targets 0, 1, 2, ..."""
    X = door.matrix(X)
    if door.is_sparse(X) and X.shape[0] * X.shape[1] <= SMALL:
        X = X.toarray()
    target = np.ascontiguousarray(target, np.float64)
    weight = None if weight is None else np.ascontiguousarray(weight, np.float64)
    door.check_lengths(X, target, weight)
    if not X.shape[0]:
        raise ValueError("X has no rows")
    return InMemory(X, target, weight, n_jobs)


class OnDevice(Rows):
    """Rows in another library's array. ``target`` and ``weight`` are float64 vectors beside it."""

    def __init__(self, X: Any, target: Any, weight: Any) -> None:
        door.check_lengths(X, target, weight)
        self._block = DeviceBlock(X, target, weight)
        self.n_rows, self.n_columns = X.shape

    def total(self, operation: str, *arguments: Any) -> Any:
        return getattr(self._block, operation)(*arguments)

    def weighted_by_class(self, factors: np.ndarray) -> "OnDevice":
        return OnDevice(*by_class(self._block.X, self._block.target, self._block.weight, factors))


class Streamed(Rows):
    """Rows that do not fit in memory. Each part is a function that loads ``(X, target, weight)``."""

    def __init__(
        self, parts: Sequence[Callable[[], tuple[Any, Any, Any]]], n_jobs: int | None = None
    ) -> None:
        self._n_jobs, self.n_rows = n_jobs, 0
        first_look = [(part, *found) for part in parts if (found := self._look(*part()))]
        if not first_look:
            raise ValueError("X has no rows")
        self._parts: Sequence[Callable[[], tuple[Any, Any, Any]]]
        self._parts, censuses, surveys = zip(*first_look, strict=True)
        self.census, self.survey = (functools.reduce(operator.add, each) for each in (censuses, surveys))

    def _look(self, X: Any, target: Any, weight: Any) -> tuple[Census, Moments] | None:
        if not X.shape[0]:
            return None
        self.n_rows, self.n_columns, self.sparse = self.n_rows + X.shape[0], X.shape[1], door.is_sparse(X)
        rows = in_memory(X, target, weight, self._n_jobs)
        with np.errstate(all="ignore"):
            return rows.census, rows.survey

    def total(self, operation: str, *arguments: Any) -> Any:
        sums = (in_memory(*part(), self._n_jobs).total(operation, *arguments) for part in self._parts)
        return functools.reduce(operator.iadd, sums)

    def weighted_by_class(self, factors: np.ndarray) -> "Streamed":
        def load(part: Callable[[], tuple[Any, Any, Any]]) -> tuple[Any, Any, Any]:
            return by_class(*part(), factors)

        return Streamed([functools.partial(load, part) for part in self._parts], self._n_jobs)
