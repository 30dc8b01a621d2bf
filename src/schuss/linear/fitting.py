"""One fit: following a descent, and saying how it ended."""

import contextlib
import dataclasses
import itertools
import math

import numpy as np

from schuss.linear.descents import AtGivenRate, Automatic, Descent, Epoch, Start
from schuss.linear.model import LinearModel
from schuss.linear.objective import Objective
from schuss.linear.options import Options
from schuss.linear.problem import hold_out, pose
from schuss.linear.storage import InMemory, Rows
from schuss.penalties import Penalty
from schuss.progress import Progress
from schuss.threads import serial_blas


def fit(rows: Rows, options: Options, classes: np.ndarray | None = None, start: Start = None) -> LinearModel:
    """The model that ``options`` describe. A classifier's targets are positions in ``classes``."""
    if options.batch_size and not isinstance(rows, InMemory):
        raise ValueError(
            "batch_size needs the rows in main memory. Streamed files, Dask and GPUs are fitted by batch"
            " descent: leave batch_size unset"
        )
    too_small_for_threads = rows.n_rows * rows.n_columns <= 4096
    with contextlib.nullcontext() if too_small_for_threads else serial_blas, np.errstate(all="ignore"):
        held_out = None
        if options.early_stopping:
            rows, held_out = hold_out(rows, options)
        objective = pose(rows, options, classes)
        descent = (Automatic if options.schedule() is None else AtGivenRate)(objective, options, start)
        return _follow(descent, options, held_out, classes)


def _follow(
    descent: Descent, options: Options, held_out: Rows | None, classes: np.ndarray | None
) -> LinearModel:
    limit, tol = options.max_iter or descent.usual_epochs, options.tolerance
    curve: list[float] = []
    validation = _Validation(held_out, options) if held_out else None
    message = ""
    with Progress(options.progress, options.max_iter, "epoch") as progress:
        for x, value in itertools.islice(descent, limit):
            curve.append(value)
            progress.update(len(curve), value)
            if options.stop_at is not None and value <= options.stop_at:
                message = f"The objective fell to stop_at={options.stop_at:g}."
            elif validation and validation.has_stalled(descent.objective, x, value):
                message = f"The held-out loss had not improved for {options.n_iter_no_change} epochs."
                x, value = validation.best
            if message:
                break
    descent.check(curve)

    converged = bool(tol) and not message and descent.reached_optimum(x, value)
    warning = ""
    if converged:
        message = f"The objective is within tol={tol:g} of its minimum."
    elif not (tol or message):
        message = f"Ran the {len(curve)} epochs that were asked for."
    elif not message:
        message = warning = _advice(descent, options, len(curve) == limit, len(curve))
    objective = descent.objective
    loss = objective.loss if options.tunes_delta else options.make_loss(max(objective.outputs, 2))
    held_out_curve = validation.curve if validation else []
    return LinearModel(
        loss, *objective.unpack(x), classes, curve, held_out_curve, value, converged, warning, message
    )


def _advice(descent: Descent, options: Options, ran_out: bool, epochs: int) -> str:
    if descent.separable:
        return (
            "The classes are separable, so with alpha=0 no optimum exists: the coefficients could grow for"
            " ever. Set alpha above 0."
        )
    remedies = ["raise max_iter"] if ran_out else ["raise tol"]
    if options.schedule() is not None:
        remedies.append('set learning_rate="auto"')
    elif options.batch_size or options.update_rule():
        remedies.append("leave rule and batch_size at their defaults")
    else:
        remedies.append("raise alpha")
    ending = "After" if ran_out else "The descent stalled, and after"
    return (
        f"{ending} {epochs} epochs the objective is not known to be within tol={options.tolerance:g} of its"
        f" minimum: {', or '.join(remedies)}."
    )


class _Validation:
    """The loss on held-out rows, and the model that did best there."""

    best: Epoch

    def __init__(self, rows: Rows, options: Options) -> None:
        rows.survey  # noqa: B018  (it checks that they are finite)
        self._rows, self._options, self._idle = rows, options, 0
        self.curve: list[float] = []

    def has_stalled(self, objective: Objective, x: np.ndarray, value: float) -> bool:
        record = min(self.curve, default=math.inf)
        self.curve.append(dataclasses.replace(objective, rows=self._rows, penalty=Penalty()).at(x).exact)
        if not self.curve[-1] >= record:
            self.best = x, value
        self._idle = 0 if self.curve[-1] < record * (1 - self._options.tolerance) else self._idle + 1
        return self._idle >= self._options.n_iter_no_change
