"""Rows in the chunks of a Dask collection, on a cluster or on Dask's local threads.

A pass is one task for each chunk. The request travels inside the task, so the chunk is the task's only
dependency and the scheduler runs it where the chunk lives. Sums are added in a tree fixed by the chunks'
order, so the model does not depend on the workers, nor on one of them dying and its chunks being made again.
"""

import dataclasses
import functools
import operator
import uuid
from collections.abc import Callable, Sequence
from typing import Any

import dask.base
import dask.threaded
import numpy as np
from dask.core import flatten
from dask.sizeof import sizeof
from dask.task_spec import DataNode, Task, TaskRef

from schuss.linear.storage.block import Curvature, Scorer
from schuss.linear.storage.rows import InMemory, Rows, by_class, in_memory
from schuss.threads import serial_blas, thread_count

FAN_IN = 16
"""The most sums that one task adds up, and the most that come back to the caller."""


class Graph:
    """Dask tasks, with a `TaskRef` standing for each result.

    One plain graph is much cheaper to build and submit than a ``delayed`` object for each chunk.
    """

    def __init__(self, n_jobs: int | None = None, tasks: dict[Any, Any] | None = None) -> None:
        self.n_jobs, self.tasks = n_jobs, dict(tasks or {})
        self._get = dask.base.get_scheduler() or dask.threaded.get
        self.on_cluster = hasattr(getattr(self._get, "__self__", None), "scheduler_info")
        self._token = uuid.uuid4().hex

    def chunks(self, collection: Any) -> list[TaskRef]:
        # Left unoptimised, X and y share the tasks they come from: one read, and one order after a shuffle.
        self.tasks.update(collection.__dask_graph__())
        return [TaskRef(key) for key in flatten(collection.__dask_keys__())]

    def call(self, name: str, function: Callable[..., Any], *arguments: Any) -> TaskRef:
        key = f"schuss_{name}-{self._token}", len(self.tasks)
        self.tasks[key] = Task(key, function, *arguments)
        return TaskRef(key)

    def branch(self) -> "Graph":
        """A copy to add tasks to."""
        return Graph(self.n_jobs, self.tasks)

    def compute(self, results: Sequence[TaskRef]) -> list[Any]:
        settings = {} if self.on_cluster else {"num_workers": thread_count(self.n_jobs)}
        return list(self._get(self.tasks, [each.key for each in results], **settings))

    def persist(self, results: Sequence[TaskRef]) -> "Graph":
        """A graph that holds just these results, for as long as it lives."""
        keys = [each.key for each in results]
        if self.on_cluster:
            held = self._get(self.tasks, keys, sync=False)
        else:
            held = map(DataNode, keys, self.compute(results))
        return Graph(self.n_jobs, dict(zip(keys, held, strict=True)))

    def total(self, terms: Sequence[TaskRef]) -> Any:
        while len(terms) > FAN_IN:
            terms = [self.call("add", _add, *terms[at : at + FAN_IN]) for at in range(0, len(terms), FAN_IN)]
        return _add(*self.compute(terms))


def _add(*terms: Any) -> Any:
    # Not in place: Dask may need a term again.
    with np.errstate(all="ignore"):
        return functools.reduce(operator.add, terms)


class Part:
    """One chunk, checked and cut into blocks. What those memoise stays with it between passes."""

    def __init__(self, X: Any, target: Any, weight: Any, n_jobs: int | None) -> None:
        self.rows: InMemory = in_memory(X, target, weight, n_jobs)
        self._swept: tuple[Any, Any] = None, None

    def total(self, operation: str, arguments: tuple[Any, ...]) -> Any:
        with serial_blas, np.errstate(all="ignore"):
            return self.rows.total(operation, *map(self._recognised, arguments))

    def _recognised(self, argument: Any) -> Any:
        """Blocks know the scores that they hold by the scorer's identity, which a journey loses."""
        if isinstance(argument, Scorer):
            self._swept = _content(argument), argument
        elif isinstance(argument, Curvature) and _content(argument.scorer) == self._swept[0]:
            return dataclasses.replace(argument, scorer=self._swept[1])
        return argument

    def weighted_by_class(self, factors: np.ndarray) -> "Part":
        return Part(*by_class(*self._arrays(), factors), self.rows.n_jobs)

    def _arrays(self) -> tuple[Any, Any, Any]:
        return self.rows.X, self.rows.target, self.rows.weight

    def __reduce__(self) -> tuple[Any, ...]:
        # The blocks are views of X, and pickle would copy each of them.
        return Part, (*self._arrays(), self.rows.n_jobs)


def _content(scorer: Scorer) -> list[Any]:
    return [None if each is None else each.tobytes() for each in (scorer.center, scorer.parameters)]


@sizeof.register(Part)
def _size(part: Part) -> int:
    """Tells the scheduler that a part is too heavy to move."""
    return sum(map(sizeof, part._arrays()))


class _Pair(tuple[Any, Any]):
    """Two sums from one pass."""

    def __add__(self, other: Any) -> Any:
        return _Pair(map(operator.add, self, other))


def _first_look(part: Part) -> _Pair:
    return _Pair((part.total("census", ()), part.total("survey", ())))


class Chunked(Rows):
    """Each of ``parts`` is a `Part` with some rows. Unless ``kept``, every pass computes them afresh."""

    def __init__(self, graph: Graph, parts: list[TaskRef], n_rows: int, sparse: bool, kept: bool) -> None:
        self._graph, self._parts, self._kept = graph.persist(parts) if kept else graph, parts, kept
        self.n_rows, self.sparse = n_rows, sparse
        self.census, self.survey = self._sum("survey", _first_look)
        self.n_columns = len(self.survey.mean)

    def total(self, operation: str, *arguments: Any) -> Any:
        return self._sum(operation, operator.methodcaller("total", operation, arguments))

    def _sum(self, name: str, function: Callable[[Part], Any]) -> Any:
        graph = self._graph.branch()
        return graph.total([graph.call(name, function, part) for part in self._parts])

    def weighted_by_class(self, factors: np.ndarray) -> "Chunked":
        graph = self._graph.branch()
        parts = [graph.call("part", Part.weighted_by_class, part, factors) for part in self._parts]
        return Chunked(graph, parts, self.n_rows, self.sparse, self._kept)
