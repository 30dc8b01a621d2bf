"""Runs of a named rule: at the user's rate, or at its own pace.

Each goes on until it raises `Stopped`. When its steps have become small it has the point examined, and
again whenever the run has grown by a quarter, so examinations are a small part of the work.
"""

import contextlib
import math
import time
from collections import Counter
from typing import NoReturn

import numpy as np

from schuss.descent.examination import Examiner
from schuss.descent.objective import Objective, Point
from schuss.descent.pace import paced
from schuss.descent.run import Run, Stop, Stopped
from schuss.descent.walkers import CompiledWalker, Walker, is_elementwise
from schuss.rules import Rule
from schuss.schedules import Schedule

LONG_RUN = 2_000
"""Steps, made or sure to be, from which each is compiled: fewer with many variables or a much-used rule."""
VERY_LONG_RUN = 20_000
"""Steps from which the whole loop is compiled, if the gradient can be."""
_BREATH = 0.03
"""Seconds of a stride beyond which it grows no longer, so that Ctrl-C and the progress bar get their turn."""
_RUNS: Counter[type[Rule]] = Counter()


def at_given_rate(
    objective: Objective, point: Point, run: Run, examiner: Examiner, rule: Rule, schedule: Schedule
) -> NoReturn:
    """The textbook rule. An examination can end the run, but never moves x."""
    objective.sharpen()
    watched = run.watched or schedule.adaptive
    device = None if watched else objective.device
    walker = Walker(objective, point.x, rule, device.place if device else np.array)
    fetch, gradient_at = (device.fetch, device.gradient) if device else (np.asarray, objective.gradient)
    gradient = objective.gradient(point.x) if objective.differenced and watched else point.gradient
    _RUNS[type(rule)] += 1
    long_run = LONG_RUN / (1 + len(point.x) / 2_000) / (10 if _RUNS[type(rule)] > 2 else 1)
    stages = {True: VERY_LONG_RUN} if objective.compilable and not watched else {}
    stages |= {} if device else {False: math.ceil(long_run)}
    length = 4
    while True:
        walker = _upgraded(walker, objective, stages, run.steps if examiner.tol else run.max_iter)
        small, value = examiner.tol if examiner.is_due() else -1.0, None
        if watched:
            taken, moved = 1, walker.step(gradient, schedule(run.steps))
        else:
            events = [run.steps + length, run.max_iter, examiner.due, *stages.values()]
            count, began = min(at for at in events if at > run.steps) - run.steps, time.monotonic()
            taken, moved = walker.stride(gradient_at, schedule.rates(run.steps, count), small)
            objective.count_inlined(taken if walker.whole else 0)
            length = min(4 * count, 2**18) if time.monotonic() - began < _BREATH else count
        if not moved < math.inf:
            run.steps += taken - 1
            raise Stopped(Stop.DIVERGED, fetch(walker.before))
        x = fetch(walker.x)
        if watched:
            if rule.looks_ahead:
                value, gradient = objective.value(x), objective.gradient(walker.ahead)
            else:
                value, gradient = objective.evaluate(x)
            schedule = schedule.observe(value)
        run.stepped(x, value, taken)
        if moved <= small and (finding := examiner.examine(objective.at(x))).final:
            raise Stopped(finding.verdict, x)


def _upgraded(walker: Walker, objective: Objective, stages: dict[bool, int], steps: int) -> Walker:
    """The fastest walker that ``steps`` steps are worth.

    ``stages`` says from which step on to compile the whole loop (True) or single steps. Each is tried once.
    """
    for whole in [whole for whole, at in stages.items() if at <= steps]:
        del stages[whole]
        # A user's rule or function can fail to compile in any number of ways, and then runs as it is.
        with contextlib.suppress(Exception):
            if is_elementwise(walker.rule):
                walker = CompiledWalker(walker, objective.inlined() if whole else None)
            if whole:
                stages.clear()
            break
    return walker


def at_own_pace(objective: Objective, point: Point, run: Run, examiner: Examiner, rule: Rule) -> NoReturn:
    """The rule at an automatic rate. It is helped on only from a saddle, or where it can go no further."""
    while True:
        finding = None
        for step in paced(objective.evaluate, point.x, rule, objective.limits):
            before, point = point.x, Point(*step)
            run.stepped(point.x, point.value)
            if run.steps % 4:
                continue
            size = objective.size(point.x)
            if size.max() > objective.horizon:
                raise Stopped(Stop.UNBOUNDED, point.x)
            if examiner.is_due() and (abs(point.x - before) <= examiner.tol * size).all():
                finding = examiner.examine(point)
                if finding.final:
                    raise Stopped(finding.verdict, point.x)
                if finding.verdict is Stop.SADDLE:
                    break
        else:
            finding = examiner.examine(point)
        point = examiner.follow(finding, point)
