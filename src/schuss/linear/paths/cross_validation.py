"""Chooses a penalty by cross-validation. A fold is a set of weights on the same rows, so X is not copied."""

import dataclasses
import functools
import itertools
from numbers import Integral
from typing import Any

import numpy as np

from schuss.elementwise import floor, namespace, where
from schuss.linear.certificate import Slopes
from schuss.linear.data import Batch, Block, InMemory, Predictor, Rows
from schuss.linear.model import Path
from schuss.linear.options import Options
from schuss.linear.paths import gram, grid
from schuss.linear.paths.walk import Solution, collect, tolerance, walk
from schuss.linear.preconditioners.sampling import GOLDEN_RATIO
from schuss.linear.problem import Problem
from schuss.linear.terms import Terms
from schuss.progress import Progress

_EVEN_ENOUGH = 100
"""Rows in a fold. Fewer are dealt by rank, so that the folds' sizes differ by at most one."""
_FOLD_TOL = 1e-4
"""A fold's model is only scored, and its held-out loss varies far more than this from fold to fold."""
_RIDGE_STRIDE = 3
"""Held-out loss is smooth in a ridge, so about three strengths a decade find its minimum."""
_PAST_THE_BEST, _PAST_THE_BEST_RIDGE = 8, 4
"""Penalties between two looks at whether to stop. A ridge's lie further apart, and the slackest cost most."""
_CLEARLY_WORSE, _LEVEL = 0.02, 1e-4
"""The search ends when the loss has risen that many times running, by the first share in all. Past the usual
grid it also ends when so many penalties have gained less than the second."""


def cross_validate(problem: Problem, options: Options, terms: Terms) -> Path:
    """The path on all the rows, with held-out losses, as far as it can hold the best penalty."""
    problem, tol = problem.centered(), tolerance(problem, options)
    at_null, null = grid.null_model(problem, tol, options.tunes_delta)
    stride, step = (1, _PAST_THE_BEST) if problem.has_l1 else (_RIDGE_STRIDE, _PAST_THE_BEST_RIDGE)
    alphas = grid.strengths(at_null, null, 2 * grid.LENGTH)[::stride]
    # Models with thresholds of their own are compared under one.
    judge = dataclasses.replace(problem, loss=at_null.loss.unsmoothed)
    splits = _splits(problem.rows, options)
    training = [dataclasses.replace(problem, rows=rows) for rows, _ in splits]
    held_out = [dataclasses.replace(judge, rows=rows) for _, rows in splits]
    if not all(each.weight for each in (*training, *held_out)):
        raise ValueError(
            f"{problem.rows.targets.used_rows} row(s) are too few for cv={options.cv!r}: a fold is empty"
        )

    tests: list[Any] = held_out
    sums: list[Any] = [None] * (len(splits) + 1)
    if gram.suits(problem):
        tests = [gram.Quadratic.of(each, null.x) for each in held_out]
        if isinstance(options.cv, Integral):  # the folds share the rows out, so one Gram matrix serves
            sums = [
                gram.Quadratic.total([each for each in tests if each is not own]) for own in (None, *tests)
            ]
    whole = walk(problem, null, alphas, options, tol, sums[0])
    walks = [
        walk(each, null if own else each.at(null.x), alphas, options, max(tol, _FOLD_TOL), own)
        for each, own in zip(training, sums[1:], strict=True)
    ]

    shares = np.array([each.weight for each in held_out])
    losses, found = np.zeros((0, len(walks))), list[Solution]()
    with Progress(options.progress, unit="alpha") as progress:
        while len(found) < len(alphas) and not _is_over(losses @ shares, step, stride):
            found += itertools.islice(whole, step)
            models = (np.array([each.x for each in itertools.islice(fold, step)]) for fold in walks)
            losses = np.vstack([losses, np.transpose(list(map(_mean_losses, tests, models)))])
            progress.update(len(found), found[-1].value)
    path = collect(problem, options, terms, alphas[: len(found)], found)
    return dataclasses.replace(path, held_out=losses, held_out_mean=losses @ shares / shares.sum())


def _is_over(losses: np.ndarray, step: int, stride: int) -> bool:
    if len(losses) <= step:
        return False
    recent = losses[-step - 1 :]
    if len(losses) * stride >= grid.LENGTH:
        return not recent[1:].min() < (1 - _LEVEL) * losses[:-step].min()
    return bool((recent[1:] > recent[:-1]).all() and recent[-1] > (1 + _CLEARLY_WORSE) * losses.min())


def _mean_losses(test: Problem | gram.Quadratic, models: np.ndarray) -> np.ndarray:
    if isinstance(test, gram.Quadratic):
        return test.at(models)[0]
    parameters = models.reshape(-1, test.shape[1])
    columns, center = (
        np.flatnonzero(parameters[:, :-1].any(axis=0) | (np.arange(test.shape[1] - 1) == 0)),
        test.center,
    )
    predictor = Predictor(
        None if center is None else center[columns], parameters.take(np.append(columns, -1), axis=1)
    )
    losses = test.rows.total(_total_losses, test.loss, predictor, columns, test.outputs)
    return np.nan_to_num(losses / test.weight, nan=np.inf, posinf=np.inf)


def _total_losses(
    block: Block, loss: Any, predictor: Predictor, columns: np.ndarray, outputs: int
) -> np.ndarray:
    """For several models on some columns. Only the rows that are held out are read."""
    rows = block.support(block.weight)
    if not rows.shape[0]:
        return np.zeros(len(predictor.parameters) // outputs)
    batch = block.batch.take(rows)
    part = block.like(batch if len(columns) == block.n_columns else batch.with_columns(columns))
    table = part.with_offset(part.product(predictor))
    tables = (table[k : k + outputs, :] for k in range(0, table.shape[0], outputs))
    return np.array([part.each_row(Slopes(loss), scores)[1] for scores in tables])


def _splits(rows: Rows, options: Options) -> list[tuple[Rows, Rows]]:
    """For each fold, the rows weighted for training and for testing."""
    cv: Any = options.cv
    if isinstance(cv, Integral):
        rows = rows.map(functools.partial(_dealt, int(cv), options.classifies and isinstance(rows, InMemory)))
        sides = [[functools.partial(_side, fold, side) for side in (False, True)] for fold in range(cv)]
        return [(rows.map(training), rows.map(test)) for training, test in sides]
    if not isinstance(rows, InMemory):
        raise ValueError("A splitter as cv needs the rows in main memory. Give a number of folds")
    positions, splits = np.arange(rows.n_rows), list[Any]()
    for split in cv.split(positions[:, None], rows.target) if hasattr(cv, "split") else cv:
        counts = (np.bincount(positions[side], minlength=rows.n_rows) * 1.0 for side in split)
        splits.append(tuple(rows.map(functools.partial(_times, each)) for each in counts))
    if not splits:
        raise ValueError("cv gives no splits")
    return splits


def _dealt(folds: int, by_class: bool, batch: Batch) -> Batch:
    """Multiples of the golden ratio spread evenly over the folds, in any run or period of the rows."""
    xp = namespace(batch.target)
    turns = xp.arange(batch.target.shape[0], dtype=xp.float64, device=batch.target.device) * GOLDEN_RATIO
    if xp is not np:
        return batch._replace(group=floor(folds * (turns - floor(turns))))
    is_used, group, dealt = batch.weight is None or batch.weight > 0, np.full(len(turns), -1.0), 0
    labels = batch.target * by_class
    for label in range(int(labels.max()) + 1):
        rows = np.flatnonzero((labels == label) & is_used)
        places, parts = turns[: len(rows)] % 1, min(folds, len(rows))
        if len(rows) < _EVEN_ENOUGH * folds:
            places = (np.argsort(np.argsort(places)) + 0.5) / len(rows)
        if parts > 1:  # a class of one row is never held out, or it could not be learnt
            group[rows], dealt = (dealt + np.floor(parts * places)) % folds, dealt + parts
    return batch._replace(group=group)


def _side(fold: int, is_held_out: bool, batch: Batch) -> Batch:
    return _times(where((batch.group == fold) == is_held_out, 0.0 * batch.group + 1.0, 0.0), batch)


def _times(factors: Any, batch: Batch) -> Batch:
    return batch._replace(weight=factors if batch.weight is None else factors * batch.weight)
