"""The runs in a picture, however they were handed over, and their names."""

from collections import Counter
from collections.abc import Mapping
from numbers import Real
from typing import Any

import numpy as np

from schuss.rules import RULES, Rule


def named(runs: Any) -> dict[str, Any]:
    """One result, model or curve, or a list or dict of them, as a dict by the names that a legend shows."""
    if isinstance(runs, Mapping) and "fun" not in runs:
        pairs = [(_rule_name(key) if key in RULES else str(key), run) for key, run in runs.items()]
    else:
        is_many = isinstance(runs, (list, tuple)) and not (runs and isinstance(runs[0], Real))
        pairs = [(_describe(run), run) for run in (runs if is_many else [runs])]
    if not pairs:
        raise ValueError("There are no runs to draw.")
    repeats = Counter(name for name, _ in pairs)
    return {f"{name} {i}" if repeats[name] > 1 else name: run for i, (name, run) in enumerate(pairs, 1)}


def trace_of(result: Any) -> Any:
    trace = getattr(result, "trace", None)
    if trace is None:
        raise ValueError("Only a result with a trace can be drawn: call minimize with trace=True.")
    return trace


def escape(run: Any) -> str:
    """How a run ran away: "diverged", "unbounded", or "" if it did not."""
    if isinstance(run, Mapping) and run.get("reason") in ("diverged", "unbounded"):
        return run["reason"]
    values = curve(run)[1]
    if isinstance(run, Mapping) and not run.get("success") and values[-1] < -1e6 * max(abs(values[0]), 1.0):
        return "unbounded"
    return "" if values[-1] <= values[0] + 100 * (abs(values[0]) or 1.0) else "diverged"


def label(name: str, escape: str) -> str:
    return f"{name} ({escape})" if escape else name


def curve(run: Any) -> tuple[np.ndarray, np.ndarray, str]:
    """A run's times, its objective at each, and the unit of time."""
    if isinstance(run, Mapping):
        first, values, unit = 0, trace_of(run).fun, "step"
    elif hasattr(run, "loss_curve_"):
        first, values, unit = 1, run.loss_curve_, "epoch"
    elif hasattr(run, "predict"):
        raise ValueError(f"This {type(run).__name__} has no loss_curve_ to draw. Has it been fitted?")
    else:
        first, values, unit = 0, run, "step"
    values = np.asarray(values, dtype=float)
    if values.ndim != 1:
        raise ValueError(f"A loss curve is a sequence of numbers, not an array of shape {values.shape}.")
    values = values if len(values) else np.array([np.nan])
    return first + np.arange(len(values)), values, unit


def _describe(run: Any) -> str:
    if isinstance(run, Mapping):
        return str(trace_of(run).rule)
    if not hasattr(run, "predict") and not hasattr(run, "loss_curve_"):
        return "run"
    size, rule, rate = (getattr(run, name, None) for name in ("batch_size", "rule", "learning_rate"))
    parts = ["batch" if size is None else "stochastic" if size == 1 else f"mini-batch of {size}"]
    if rule not in (None, "auto"):
        parts.append(_rule_name(rule))
    if isinstance(rate, Real):
        parts.append(f"rate {rate:g}")
    return ", ".join(parts)


def _rule_name(rule: Any) -> str:
    if isinstance(rule, Rule):
        return type(rule).__name__
    return getattr(RULES.get(str(rule).lower(), rule), "__name__", str(rule))
