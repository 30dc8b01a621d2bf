"""Tests, intervals, deviance and AIC for a fitted model, by the conventions of statsmodels."""

import dataclasses
import itertools
import math
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from schuss.errors import unknown
from schuss.linear.certificate import Slopes, rounding
from schuss.linear.data import Block, Predictor, Rows
from schuss.linear.data.device import to_host
from schuss.linear.fitting import numerics
from schuss.linear.formulation import pose
from schuss.linear.inference import contrasts
from schuss.linear.inference.covariance import Covariance, RowWeights
from schuss.linear.model import LinearModel
from schuss.linear.options import Options
from schuss.linear.problem import Problem
from schuss.linear.terms import Terms
from schuss.losses import Kinked, Loss, OneVersusRest
from schuss.text import aligned, safe

Array = np.ndarray
_MOST_TERMS = 8192
"""Their covariance takes 537 MB."""
_OFF_THE_OPTIMUM = 0.1
"""Standard errors. A model further from these rows' optimum was not fitted to them, or not finished."""
_MOST_LEVELS, _FIRST_LEVELS = 60, 5
"""Of a category with more levels, the table prints only the first few."""


@dataclasses.dataclass(frozen=True, repr=False)
class Summary:
    """Each array has a row for each of ``terms``. A collinear or separated term has NaN for its error."""

    terms: list[str]
    coef: Array
    stderr: Array
    statistic: Array
    """The coefficient over its standard error."""
    pvalue: Array
    interval: Array
    """The two ends of the 95% confidence interval."""
    covariance: Array
    marks: dict[str, str]
    """"collinear" or "separated", by term."""
    deviance: float
    aic: float
    dispersion: float
    rows: float
    df_residual: float
    notes: list[str]

    def lines(self) -> Iterator[str]:
        columns = self.coef, self.stderr, self.statistic, self.pvalue, *self.interval.T
        table: list[list[Any]] = [["term", "coef", "stderr", "coef/stderr", "p-value", "2.5%", "97.5%", ""]]
        rows = zip(self.terms, np.transpose(columns).tolist(), strict=True)
        for name, group in itertools.groupby(rows, lambda row: row[0].partition("=")[0]):
            levels = list(group)
            shown = levels if len(levels) <= _MOST_LEVELS else levels[:_FIRST_LEVELS]
            for term, (coef, error, ratio, chance, *ends) in shown:
                known = [error, f"{ratio:.2f}", "<1e-16" if chance < 1e-16 else f"{chance:.3g}", *ends, ""]
                table.append([term, coef, *([""] * 5 + [self.marks[term]] if term in self.marks else known)])
            if len(levels) > len(shown):
                table.append([f"... {len(levels) - len(shown):,} more of {name}", *[""] * 7])
        yield from aligned(table)
        yield ""
        figures = {"deviance": self.deviance, "AIC": self.aic, "dispersion": self.dispersion}
        known = [f"{name} {value:.8g}" for name, value in figures.items() if not math.isnan(value)]
        yield "; ".join(
            [f"{self.rows:,.0f} rows, {self.df_residual:,.0f} residual degrees of freedom", *known]
        )
        yield from map(safe, self.notes)

    def __repr__(self) -> str:
        return "\n".join(self.lines())


def check(loss: Loss, options: Options, alpha: float, cov: str = "classical", weights: str = "auto") -> None:
    """Raises, before any rows are read, if there can be no summary."""
    if cov not in ("classical", "robust"):
        raise unknown("cov", cov, ["classical", "robust"])
    if weights not in ("auto", "frequency", "precision"):
        raise unknown("weights", weights, ["auto", "frequency", "precision"])
    if isinstance(loss.scalar, Kinked) or isinstance(loss, OneVersusRest):
        raise ValueError(
            f"Standard errors need one smooth loss, which {options.loss} is not."
            " Refit on resampled rows (a bootstrap)"
        )
    if alpha:
        raise ValueError(
            "A penalised fit has no p-values or standard errors: the penalty biases each coefficient "
            "toward zero, so tests and intervals would mislead. Fit again with alpha=0. If the penalty chose"
            " the columns, do that on other rows"
        )


def summarise(
    rows: Rows,
    model: LinearModel,
    options: Options,
    terms: Terms,
    cov: str = "classical",
    clusters: int = 0,
    reference: Mapping[str, Any] | None = None,
    weights: str = "auto",
) -> Summary:
    """For the rows that were fitted. If there are ``clusters``, each row's ``group`` is one of them."""
    check(model.loss, options, model.alpha, cov, weights)
    with numerics(rows):
        plain = dataclasses.replace(options, alpha=0.0, penalty_factor=None)
        problem = dataclasses.replace(pose(rows, plain, model.classes, terms), loss=model.loss).centered()
        chosen = contrasts.choose(problem, terms, reference or {})
        if not model.loss.likelihood:  # there is no information matrix, only the sandwich
            cov = "robust"
        return _summarise(problem, model, terms, chosen, "clustered" if clusters else cov, clusters, weights)


def _summarise(
    problem: Problem,
    model: LinearModel,
    terms: Terms,
    chosen: contrasts.Contrasts,
    cov: str,
    clusters: int,
    weights: str,
) -> Summary:
    from scipy.special import stdtr, stdtrit

    loss, x = problem.loss, problem.pack(model.coef, model.intercept)
    point, notes = problem.at(x), list[str]()
    found, rank = _covariance(
        problem, point.predictor, chosen, "expected" if cov == "classical" else "observed"
    )
    pearson, fractions, weighted, *present = problem.rows.total(
        _totals, loss, point.predictor, clusters
    ).tolist()
    copies = weights == "frequency" or (weights == "auto" and not fractions)
    if weighted:
        notes.append("Weights count as copies of rows." if copies else "Weights are the rows' precisions.")
    count = problem.weight if copies else problem.rows.targets.used_rows
    freedom, noise = count - rank, rounding(problem, point)
    per_freedom = 1 / freedom if freedom > 0 else math.nan
    dispersion = (pearson * per_freedom if loss.dispersed else 1.0) if loss.likelihood else math.nan
    variance = point.slope_square if math.isnan(dispersion) else dispersion
    if not found.decrement() <= 0.5 * _OFF_THE_OPTIMUM**2 * variance / problem.weight + noise:
        raise ValueError(
            "The model is not at the optimum for these rows. Give summary the X, y, weights and offset"
            " that were fitted, after a fit that converged at the default tol"
        )

    tails = freedom if loss.quadratic else math.inf
    if cov == "classical":
        matrix = dispersion * found.classical()
    elif cov == "robust":
        matrix = count * per_freedom * found.robust(copies)
    else:
        if (groups := np.count_nonzero(present)) < 2:
            raise ValueError("Clustered errors need at least two clusters")
        matrix = groups / (groups - 1) * (count - 1) * per_freedom * found.clustered(clusters)
        tails, cov = groups - 1.0 if loss.quadratic else tails, f"clustered in {groups:,} groups"
    test = "normal" if math.isinf(tails) else f"t with {tails:,.0f} degrees of freedom"
    notes.insert(0, f"Standard errors: {cov}{' (HC1)' * (cov == 'robust')}. Tests: {test}.")
    if chosen.references:
        notes.append(
            f"Reference levels: {', '.join(terms.name(level) for _, level in chosen.references.values())}."
        )
    if chosen.absorbed:
        sizes = (f"{name} ({len(span):,} levels)" for name, span in chosen.absorbed.items())
        notes.append(f"Absorbed, with the intercept: {', '.join(sizes)}.")

    names, coef, places = _terms(problem, model, terms, chosen)
    is_separated, is_collinear = found.unbounded & loss.asymptotic, found.unbounded | found.collinear
    reasons = np.select([is_separated, is_collinear], ["separated", "collinear"], "").ravel()[places]
    matrix, is_marked = matrix[np.ix_(places, places)], reasons != ""
    matrix[is_marked] = matrix[:, is_marked] = np.nan
    stderr = np.sqrt(abs(matrix.diagonal()))
    interval = coef[:, None] + np.outer(stderr, [-1, 1]) * stdtrit(tails, 0.975)
    deviance = aic = math.nan
    if loss.likelihood:
        deviance = 2 * problem.weight * point.loss
        spread = deviance / count if loss.quadratic else dispersion
        aic = (
            float(np.divide(deviance, spread))
            - 2 * problem.rows.total(_saturated, loss, spread, copies)
            + 2 * rank
        )
    marks = {name: str(reason) for name, reason in zip(names, reasons, strict=True) if reason}
    tests = coef / stderr, 2 * stdtr(tails, -abs(coef / stderr))
    return Summary(
        names, coef, stderr, *tests, interval, matrix, marks, deviance, aic, dispersion, count, freedom, notes
    )


def _covariance(
    problem: Problem, predictor: Predictor, chosen: contrasts.Contrasts, kind: str
) -> tuple[Covariance, int]:
    """With the number of parameters that the data determine."""
    columns = chosen.columns
    if len(columns) * problem.outputs > _MOST_TERMS:
        raise ValueError(
            f"A summary takes up to {_MOST_TERMS:,} terms, not {len(columns) * problem.outputs:,}. Pass large"
            " categories as columns of a data frame, so that they can be absorbed"
        )
    if not chosen.absorbed:
        found = Covariance(problem, predictor.parameters.ravel(), columns, kind)
        return found, found.rank
    if problem.outputs > 1 or not len(columns):
        raise ValueError(
            "Beside a category with thousands of levels, a summary needs other terms, and at most two classes"
        )
    from schuss.linear.inference import absorption

    informed = (
        problem.rows
        if problem.loss.quadratic
        else problem.rows.map(RowWeights(problem.loss, predictor, kind))
    )
    rows, rank = absorption.absorb(problem, informed, predictor, list(chosen.absorbed.values()), columns)
    part = dataclasses.replace(problem, fit_intercept=False).on(rows)
    error = np.append(absorption.ERROR * problem.scale[columns], 0.0)
    found = Covariance(part, np.zeros(len(columns) + 1), np.arange(len(columns)), kind, error)
    return found, found.rank + rank


def _terms(
    problem: Problem, model: LinearModel, terms: Terms, chosen: contrasts.Contrasts
) -> tuple[list[str], Array, Array]:
    """Their names, with the intercept first, their coefficients, and their places in the covariance."""
    width = len(chosen.columns) + 1
    order = np.arange(-(problem.fit_intercept and not chosen.absorbed), width - 1) % width
    parameters = chosen.recoded(np.column_stack([model.coef, model.intercept]))[
        :, np.append(chosen.columns, -1)
    ]
    names = ["(intercept)", *map(terms.name, chosen.columns)][width - len(order) :]
    if problem.outputs > 1:
        assert model.classes is not None
        parameters, (first, *others) = parameters[1:] - parameters[0], model.classes.tolist()
        names = [f"{label} against {first}: {name}" for label in others for name in names]
    return names, parameters[:, order].ravel(), (order + width * np.arange(len(parameters))[:, None]).ravel()


def _totals(block: Block, loss: Loss, predictor: Predictor, clusters: int) -> Array:
    """Pearson's statistic; how many weights are fractions, and how many not 1; each cluster's weight."""
    scores, pearson = block.scores(predictor), 0.0
    weight = to_host(block.weighted(block.xp.ones_like(block.target)))
    if loss.likelihood and loss.dispersed:
        slopes = block.each_row(Slopes(loss), scores)[0][0, :]
        scaled = slopes if loss.quadratic else slopes / loss.information(scores[0, :])
        pearson = to_host(block.weighted(scaled)) @ to_host(slopes)
    counts = [0, 0] if block.weight is None else [np.count_nonzero(weight % 1), np.count_nonzero(weight != 1)]
    sizes: Any = np.bincount(to_host(block.group).astype(np.intp), weight, clusters) if clusters else []
    return np.concatenate([[pearson], counts, sizes])


def _saturated(block: Block, loss: Loss, dispersion: float, copies: bool) -> float:
    target, weight = to_host(block.target), to_host(block.weighted(block.xp.ones_like(block.target)))
    if copies:
        return float(weight @ loss.saturated(target, dispersion))
    return float(loss.saturated(target[weight > 0], dispersion / weight[weight > 0]).sum())
