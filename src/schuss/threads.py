"""Runs GIL-free work on a pool of threads, with results that do not depend on how many there are."""

import collections
import contextlib
import functools
import os
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

Item = TypeVar("Item")
Outcome = TypeVar("Outcome")


def thread_count(n_jobs: int | None) -> int:
    """How many threads ``n_jobs`` means. Negative numbers count down from all cores, as in joblib."""
    if n_jobs is not None:
        return n_jobs if n_jobs > 0 else max(1, _cores() + 1 + n_jobs)
    worker = sys.modules.get("distributed.worker")
    if worker and hasattr(worker.thread_state, "execution_state"):
        return 1
    # joblib and Dask give each worker process its share of the cores through this variable.
    share = os.environ.get("OMP_NUM_THREADS", "")
    return max(1, min(int(share), _cores())) if share.isdigit() else _cores()


@functools.cache
def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def in_order(function: Callable[[Item], Outcome], items: Sequence[Item], threads: int) -> Iterator[Outcome]:
    """``map(function, items)`` on up to ``threads`` threads.

    The caller's is one of them. Were it to sleep, the system would wake the others on its core.
    """
    pending, outcomes, given = enumerate(items), dict[int, Outcome](), 0

    def help_out() -> None:
        for at, item in pending:
            outcomes[at] = function(item)

    helpers = [_pool(threads - 1).submit(help_out) for _ in range(min(threads, len(items)) - 1)]
    try:
        for at, item in pending:
            outcomes[at] = function(item)
            while given in outcomes:
                yield outcomes.pop(given)
                given += 1
    finally:
        collections.deque(pending, maxlen=0)  # after an error, the helpers find nothing more to do
        for helper in helpers:
            if not helper.cancel():
                helper.result()
    yield from map(outcomes.pop, range(given, len(items)))


@functools.cache
def _pool(threads: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(threads, thread_name_prefix="schuss")


class _SerialBlas(contextlib.AbstractContextManager[None]):
    """Holds BLAS to one thread while any fit is inside.

    BLAS's idle threads spin, which takes cores from our pool, and its sums depend on their number.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._inside = 0

    def __enter__(self) -> None:
        with self._lock:
            if not self._inside:
                self._limit = _blas().limit(limits=1)
            self._inside += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._inside -= 1
            if not self._inside:
                self._limit.restore_original_limits()


@functools.cache
def _blas() -> Any:
    import scipy.linalg  # noqa: F401  (it brings a BLAS of its own)
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas")


serial_blas = _SerialBlas()


def _forget_threads() -> None:
    _pool.cache_clear()
    _cores.cache_clear()
    serial_blas._lock = threading.Lock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_threads)
