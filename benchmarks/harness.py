"""How a job is timed.

Schuss and each peer run in a forked process of their own, which shares the data, and is killed if a run takes
too long. A peer climbs a ladder of tolerances, and is timed on the first rung that is accurate enough.
"""

import contextlib
import dataclasses
import math
import multiprocessing
import os
import signal
import time
import tracemalloc
import warnings
from collections.abc import Callable
from pathlib import Path

SET_UP_SECONDS = 180
HOPELESS = 20
"""A peer is stopped at this many times Schuss's time, and the ratio is then a lower bound."""


@dataclasses.dataclass(frozen=True)
class Stage:
    """What a job may depend on. ``folder`` is deleted, and ``cleanup`` closed, when the job ends."""

    folder: Path
    cleanup: contextlib.ExitStack
    smoke: bool = False
    limit: float = 40.0

    def size(self, count):
        return max(count // 200, min(count, 500)) if self.smoke else count


@dataclasses.dataclass(frozen=True)
class Entry:
    """``prepare()`` is not timed. It returns what is: ``run()``, or with a ladder ``run(tol)``."""

    prepare: Callable
    ladder: tuple = ()
    units: int = 1
    """Steps, epochs or calls in a run. Times are for one."""
    before_fork: Callable = lambda: None
    """Slow set-up that later jobs can share. It must start no threads."""


@dataclasses.dataclass(frozen=True)
class Race:
    """``judge`` gives an answer's objective, which with an ``accuracy`` must be that near the optimum."""

    ours: Entry
    peers: dict[str, Entry]
    judge: Callable | None = None
    accuracy: float | None = None
    reference: Callable | None = None
    """Finds the optimum."""
    weigh: Callable | None = None
    """``weigh(run, answer)`` gives a run's peak memory in bytes."""
    once: bool = False
    absent: tuple = ()
    """Peers that do not support the job."""


@dataclasses.dataclass(frozen=True)
class Job:
    """``build(stage)`` gives the `Race`. ``faster`` is the least ratio of the best peer's time to ours.

    With ``at_most``, the peer is a yardstick, and that is the most ratio of our time to its.
    """

    name: str
    build: Callable
    faster: float | None = None
    at_most: float | None = None
    most_bytes: float | None = None
    remark: str = ""


@dataclasses.dataclass(frozen=True)
class Group:
    name: str
    title: str
    jobs: list[Job]
    mean: float | None = None
    """The target for the geometric mean of the ratios."""
    by_default: bool = True


def repeated(calls, prepare):
    """An `Entry` for a call that is too quick to time alone."""

    def prepare_many():
        call = prepare()

        def run():
            for _ in range(calls - 1):
                call()
            return call()

        return run

    return Entry(prepare_many, units=calls)


def traced_bytes(run, _answer):
    tracemalloc.start()
    run()
    return tracemalloc.get_traced_memory()[1]


def arrives(value, optimum, accuracy):
    return accuracy is None or value <= optimum * (1 + accuracy)


def run_job(job, stage, saved=None, only_ours=False):
    """The job's record. ``saved`` is an earlier one, whose optimum and order of peers save time."""
    race, saved = job.build(stage), saved or {}
    optimum = saved.get("optimum", math.inf)
    if race.reference and optimum == math.inf:
        found = _in_child(lambda send: send({"value": race.reference()}), math.inf)
        if "value" not in found:
            raise RuntimeError(f"No reference optimum: {found['failure']}")
        optimum = found["value"]
    ours = _time(race.ours, race, optimum, math.inf, stage)
    peers = saved.get("peers", {})
    reused = only_ours and not job.at_most
    if not reused:
        order = sorted(race.peers, key=lambda name: peers.get(name, {}).get("seconds", math.inf))
        peers, limit = {}, stage.limit
        if race.accuracy and "seconds" in ours:
            limit = min(limit, max(HOPELESS * ours["seconds"], 3.0))
        for name in order:
            entry = race.peers[name]
            peers[name] = result = _time(entry, race, optimum, math.inf if job.at_most else limit, stage)
            if race.accuracy and "seconds" in result and not stage.smoke:
                limit = min(limit, 1.15 * result["seconds"] * entry.units + 0.05)
    values = [each["value"] for each in (ours, *peers.values()) if math.isfinite(each.get("value", math.nan))]
    return {
        "ours": ours,
        "peers": peers,
        "absent": race.absent,
        "accuracy": race.accuracy,
        "optimum": min([optimum, *values]),
        "saved_peers": reused,
    }


def _time(entry, race, optimum, limit, stage):
    try:
        with warnings.catch_warnings(action="ignore"):
            entry.before_fork()
    except Exception as error:
        return {"failure": _one_line(error)}

    def work(send):
        prepared = entry.prepare()

        def timed(*tol):
            send("start")
            start = time.perf_counter()
            answer = prepared(*tol)
            seconds = time.perf_counter() - start
            send("stop")
            return seconds, answer

        for rung in list(zip(entry.ladder)) or [()]:
            first, answer = timed(*rung)
            result = {"value": float(race.judge(answer))} if race.judge else {}
            send(result)
            if entry is race.ours or arrives(result.get("value"), optimum, race.accuracy):
                break
        else:
            return send({"failure": "never arrives"})
        # A peer on a ladder is warm already. Everyone gets the best of the runs that fit in about a second.
        times = [first] if entry.ladder or race.once else [timed()[0]]
        result.update(first=first, tol=rung[0] if rung else None)
        send({**result, "seconds": times[0] / entry.units})
        while not (race.once or stage.smoke) and len(times) < 7 and (sum(times) < 1.0 or len(times) < 2):
            times.append(timed(*rung)[0])
            send({"seconds": min(times) / entry.units})
        if race.weigh:
            send({"bytes": race.weigh(prepared, answer)})

    result = _in_child(work, limit)
    if "seconds" in result:
        return {name: value for name, value in result.items() if name not in ("failure", "slower_than")}
    return {**result, "slower_than": limit / entry.units} if "slower_than" in result else result


def _in_child(work, limit):
    """Merges the dicts that ``work(send)`` sends. From "start" to "stop" it has ``limit`` seconds."""
    result, message = {}, None
    with forked(work) as inbox:
        while message != "done":
            allowed = limit if message == "start" or limit == math.inf else SET_UP_SECONDS
            if not inbox.poll(min(allowed, 3600)):
                return result | ({"slower_than": limit} if message == "start" else {"failure": "hangs"})
            try:
                message = inbox.recv()
            except EOFError:
                return result | {"failure": "crashes"}
            result.update(message if isinstance(message, dict) else {})
    return result


@contextlib.contextmanager
def forked(work):
    """Starts ``work(send)`` in a child, and gives the pipe that it sends to. Leaving kills the child."""
    context = multiprocessing.get_context("fork")
    inbox, outbox = context.Pipe(duplex=False)
    child = context.Process(target=_child, args=(work, outbox))
    child.start()
    outbox.close()
    try:
        yield inbox
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(child.pid, signal.SIGKILL)
        child.kill()
        child.join()


def _child(work, outbox):
    os.setsid()  # so that whatever it starts can be killed with it
    warnings.simplefilter("ignore")
    for stream in 1, 2:
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream)
    try:
        work(outbox.send)
    except Exception as error:
        outbox.send({"failure": _one_line(error)})
    outbox.send("done")


def _one_line(error):
    return " ".join(f"fails: {type(error).__name__}: {error}".split())[:160]
