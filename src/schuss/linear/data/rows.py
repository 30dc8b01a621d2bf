"""Rows in main memory, rows on a device, and rows loaded a part at a time."""

import copy
import functools
import itertools
import operator
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from schuss.elementwise import namespace
from schuss.linear.data import validation
from schuss.linear.data.arrays import MODEST, SMALL, ArrayBlock
from schuss.linear.data.batch import Batch, joined
from schuss.linear.data.block import Block, column_statistics, target_statistics
from schuss.linear.data.codes import CodedMatrix
from schuss.linear.data.compiled import WORTH_BLAS, DenseBlock, SingleBlock, SmallBlock
from schuss.linear.data.sparse import compiled_block
from schuss.linear.data.statistics import Moments, Sums, TargetStatistics
from schuss.threads import in_order, thread_count

STRIDE = 16 + (5**0.5 - 1) / 2
"""A sample has one row in about 17. The golden ratio keeps it out of step with any period of the rows."""
_WORTH_A_THREAD = 2**18
"""Dense values. Handing a smaller block to another thread takes longer than reading it."""
_MOST_BLOCKS = 32
"""Enough to keep a large machine's threads busy. More would only make more sums to add."""
_WORTH_COLLECTING = 2**22
"""A selection of up to this many values (32 MB) is brought into main memory, where passes cost least."""


class Rows:
    """A table, as a solver sees it. Subclasses give `total` and `map`."""

    n_rows: int
    n_columns: int
    sparse: bool = False
    n_jobs: int | None = 1

    @property
    def centres_freely(self) -> bool:
        """Whether subtracting a centre adds nothing to the cost of a pass."""
        return not self.sparse

    def total(self, operation: Callable[..., Any], *arguments: Any) -> Any:
        """The sum of ``operation(block, *arguments)`` over the blocks, in a fixed order."""
        raise NotImplementedError

    def map(self, function: Callable[[Batch], Batch]) -> "Rows":
        """The rows that ``function`` makes of these, one for each, in the same place."""
        raise NotImplementedError

    def collected(self) -> "InMemory":
        return in_memory(*joined(self.total(_on_host)))

    def with_columns(self, columns: np.ndarray) -> "Rows":
        if self.n_rows * len(columns) <= _WORTH_COLLECTING:
            return in_memory(*joined(self.total(_on_host, columns)))
        return self.map(functools.partial(Batch.with_columns, columns=columns))

    def on_a_sample(self, operation: Callable[..., Any], *arguments: Any) -> Any:
        """``operation(rows, *arguments)`` for some rows in main memory, where they live. None if none are."""
        return None

    def in_own_precision(self, outputs: int) -> "Rows | None":
        """The same rows under quicker, rougher products with this many scores, if there are such."""
        return None

    @cached_property
    def targets(self) -> TargetStatistics:
        return self.total(target_statistics)

    @cached_property
    def columns(self) -> Moments:
        return self.total(column_statistics)


def block_of(batch: Batch) -> Block:
    """One block of the kind that suits these rows."""
    if isinstance(batch.X, np.ndarray):
        return ArrayBlock(batch, keeps_copy=True) if batch.X.size <= MODEST else compiled_block(batch)
    return compiled_block(batch) if hasattr(batch.X, "tocsr") else ArrayBlock(batch)


def _array_block(batch: Batch, rows: slice) -> Block:
    block = ArrayBlock(batch.take(rows))
    block.first = rows.start
    return block


def _on_host(block: Block, columns: Any = None) -> list[Batch]:
    return [(block if columns is None else block.like(block.batch.with_columns(columns))).on_host()]


def statistics(block: Block) -> Sums:
    """`Rows.targets` and `Rows.columns`, for storage where a pass is expensive."""
    return Sums((target_statistics(block), column_statistics(block)))


class InMemory(Rows):
    """Rows in one array in main memory, cut into blocks for threads.

    The cuts depend on the data alone, and sums are taken in order, so the result is the same for any number
    of threads. For the same reason, whether kernels read them never depends on which are already compiled:
    a dense table of up to ``uncompiled`` values is read by matrix products.
    """

    def __init__(self, batch: Batch, n_jobs: int | None, uncompiled: int = SMALL) -> None:
        self.batch, self.n_jobs, self._uncompiled = batch, n_jobs, uncompiled
        self.X, self.target, self.weight, self.offset, _ = batch
        self.n_rows, self.n_columns = self.X.shape
        self.sparse = not isinstance(self.X, np.ndarray)
        self.blocks: list[Block]
        if not self.sparse and self.X.size <= min(MODEST, uncompiled):
            self.blocks = [ArrayBlock(batch, keeps_copy=True)]
        else:
            make = compiled_block if self.sparse or self.X.size > uncompiled else _array_block
            self.blocks = [make(batch, slice(*ends)) for ends in itertools.pairwise(self._cuts())]

    @property
    def centres_freely(self) -> bool:
        return self.blocks[0].centres_freely

    def _cuts(self) -> list[int]:
        # A block's sums are as long as a row, and its Gram matrix as that squared: keep well above both.
        values = self.X.size
        least = 6 * self.n_columns * (1 if self.sparse or self.n_rows < self.n_columns else self.n_columns)
        worth_threads = values * (4 if self.sparse else 1) // _WORTH_A_THREAD
        count = min(max(values // max(least, 4 * _WORTH_A_THREAD), 2), worth_threads, _MOST_BLOCKS)
        shares = np.linspace(0, 1, 2 ** (max(count, 1).bit_length() - 1) + 1)[1:-1]
        compressed = validation.is_sparse(self.X)
        inner = np.searchsorted(self.X.indptr, shares * values) if compressed else shares * self.n_rows
        return sorted({0, *map(int, inner), self.n_rows})

    def total(self, operation: Callable[..., Any], *arguments: Any) -> Any:
        def run(block: Block) -> Any:
            with np.errstate(all="ignore"):  # a thread does not inherit the caller's
                return operation(block, *arguments)

        if len(self.blocks) == 1:
            return operation(self.blocks[0], *arguments)
        return functools.reduce(operator.iadd, self.in_parallel(run, self.blocks))

    def in_parallel(self, function: Callable[[Any], Any], items: Sequence[Any]) -> Iterator[Any]:
        return in_order(function, items, thread_count(self.n_jobs))

    def map(self, function: Callable[[Batch], Batch]) -> "InMemory":
        return InMemory(function(self.batch), self.n_jobs, self._uncompiled)

    def collected(self) -> "InMemory":
        return self

    def with_columns(self, columns: np.ndarray) -> "InMemory":
        return self.map(functools.partial(Batch.with_columns, columns=columns))

    def on_a_sample(self, operation: Callable[..., Any], *arguments: Any) -> Any:
        return operation(
            self.subset(np.arange(STRIDE / 2, self.n_rows - 1, STRIDE).astype(np.intp)), *arguments
        )

    def in_own_precision(self, outputs: int) -> "InMemory | None":
        dense = [each for each in self.blocks if isinstance(each, DenseBlock)]
        if not dense or self.X.dtype != np.float32 or outputs < WORTH_BLAS:
            return None
        rows = copy.copy(self)
        rows.blocks = [SingleBlock(each.batch, each.layout) for each in dense]
        return rows

    def for_many_steps(self) -> "InMemory":
        """The same rows, for a job that needs kernels anyway, and reads a small table hundreds of times."""
        rows, most = copy.copy(self), MODEST if self.n_rows < self.n_columns else SMALL
        if not self.sparse and self.X.size <= most:
            rows.blocks = [SmallBlock(self.batch)]
        return rows

    def subset(self, rows: np.ndarray) -> "InMemory":
        """A copy of some rows."""
        return self.map(lambda batch: batch.take(rows))


def in_memory(
    X: Any,
    target: Any,
    weight: Any = None,
    offset: Any = None,
    group: Any = None,
    *,
    n_jobs: int | None = None,
) -> InMemory:
    """Rows from a NumPy array, a sparse matrix or a `CodedMatrix`. Classes are the targets 0, 1, 2, ..."""
    X = X if isinstance(X, CodedMatrix) else validation.matrix(X)
    if not isinstance(X, np.ndarray) and X.shape[0] * X.shape[1] <= SMALL:
        X = X.tocsr().toarray()
    vectors = (
        None if each is None else np.ascontiguousarray(each, float)
        for each in (target, weight, offset, group)
    )
    batch = Batch(X, *vectors)
    validation.check_lengths(*batch)
    if not X.shape[0]:
        raise ValueError("X has no rows")
    return InMemory(batch, n_jobs)


class OnDevice(Rows):
    """Rows in another library's array."""

    def __init__(self, batch: Batch, own_precision: bool = False) -> None:
        validation.check_lengths(*batch)
        self.n_rows, self.n_columns = batch.X.shape
        self._block = ArrayBlock(batch, own_precision, keeps_copy=self.n_rows * self.n_columns <= SMALL)

    @property
    def centres_freely(self) -> bool:
        return False

    def total(self, operation: Callable[..., Any], *arguments: Any) -> Any:
        return operation(self._block, *arguments)

    def map(self, function: Callable[[Batch], Batch]) -> "OnDevice":
        return OnDevice(function(self._block.batch))

    def in_own_precision(self, outputs: int) -> "OnDevice | None":
        X = self._block.X
        if X.dtype != namespace(X).float32 or self._block.size() <= SMALL:
            return None
        rows = OnDevice(self._block.batch, own_precision=True)
        rows.targets, rows.columns = self.targets, self.columns
        return rows


class Streamed(Rows):
    """Rows that do not fit in memory. Each part is a function that loads the fields of a `Batch`."""

    def __init__(self, parts: Sequence[Callable[[], Sequence[Any]]], n_jobs: int | None = None) -> None:
        self.n_jobs, self.n_rows = n_jobs, 0
        found = [(part, sums) for part in parts if (sums := self._look(*part()))]
        if not found:
            raise ValueError("X has no rows")
        self._parts = [part for part, _ in found]
        self.targets, self.columns = functools.reduce(operator.add, (sums for _, sums in found))

    def _look(self, X: Any, *vectors: Any) -> Sums | None:
        if not X.shape[0]:
            return None
        self.n_rows, self.n_columns = self.n_rows + X.shape[0], X.shape[1]
        self.sparse = not isinstance(X, np.ndarray)
        with np.errstate(all="ignore"):
            return in_memory(X, *vectors, n_jobs=self.n_jobs).total(statistics)

    def total(self, operation: Callable[..., Any], *arguments: Any) -> Any:
        sums = (in_memory(*part(), n_jobs=self.n_jobs).total(operation, *arguments) for part in self._parts)
        return functools.reduce(operator.iadd, sums)

    def on_a_sample(self, operation: Callable[..., Any], *arguments: Any) -> Any:
        part = self._parts[(len(self._parts) - 1) // 2]
        return operation(in_memory(*part(), n_jobs=self.n_jobs), *arguments)

    def map(self, function: Callable[[Batch], Batch]) -> "Streamed":
        def load(part: Callable[[], Sequence[Any]]) -> Batch:
            return function(in_memory(*part()).batch)

        return Streamed([functools.partial(load, part) for part in self._parts], self.n_jobs)
