"""Which terms a summary reports. Of a category's coefficients, only differences are determined."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from schuss.errors import suggestion
from schuss.linear.problem import Problem
from schuss.linear.terms import Terms

_THOUSANDS, _HUNDREDS = 1000, 100
"""A category with more levels than the first is absorbed, and beside it, any with more than the second."""
_EXACT = 1e-9
"""Relative rounding in the means by which an indicator, and a whole category, is recognised."""


class Contrasts(NamedTuple):
    columns: np.ndarray
    """Those that are reported."""
    references: dict[str, tuple[range, int]]
    """For each category that is reported against a level: its columns, and that level's."""
    absorbed: dict[str, range]
    constant: Any
    """The parameters that together make up a constant: the intercept, or a category that keeps all levels."""

    def recoded(self, parameters: np.ndarray) -> np.ndarray:
        """The same model, a row for each score, with zero at each reference level."""
        parameters = parameters.copy()
        for span, level in self.references.values():
            reference = parameters[:, [level]]
            parameters[:, span] -= reference
            parameters[:, self.constant] += reference
        return parameters


def choose(problem: Problem, terms: Terms, reference: Mapping[str, Any]) -> Contrasts:
    shares, spans = problem.rows.columns.mean, terms.columns or {}
    categories = {name: spans[name] for name in terms.categories}
    if not categories and terms.count > _THOUSANDS:
        categories = {name: span for name, span in _one_hot(problem, terms).items() if len(span) > _HUNDREDS}
    for name in reference:
        if name not in categories:
            raise ValueError(
                f"reference names {name!r}, which is not read as a category.{suggestion(name, categories)}"
            )
    sizes = {name: len(span) for name, span in categories.items() if name not in reference}
    most = _HUNDREDS if max(sizes.values(), default=0) > _THOUSANDS else _THOUSANDS
    absorbed = {name: categories.pop(name) for name, size in sizes.items() if size > most}
    constant: Any = [-1]
    if not (problem.fit_intercept or absorbed) and categories:
        constant = categories.pop(
            next((name for name in categories if name not in reference), next(iter(categories)))
        )
    references = {
        name: (
            span,
            _level(terms, name, span, reference[name]) if name in reference else span[shares[span].argmax()],
        )
        for name, span in categories.items()
    }
    reported = np.ones(terms.count, bool)
    for span in absorbed.values():
        reported[span.start : span.stop] = False
    reported[[level for _, level in references.values()]] = False
    return Contrasts(np.flatnonzero(reported), references, absorbed, constant)


def _level(terms: Terms, name: str, span: range, label: Any) -> int:
    levels = {terms.name(j).removeprefix(f"{name}="): j for j in span}
    if str(label) not in levels:
        raise ValueError(f"The category {name!r} has no level {label!r}.{suggestion(label, levels)}")
    return levels[str(label)]


def _one_hot(problem: Problem, terms: Terms) -> dict[str, range]:
    """Runs of indicator columns whose shares of the rows add up to 1. `absorption` checks them."""
    columns, found, start, total = problem.rows.columns, {}, 0, 0.0
    is_indicator = abs(columns.square_about(None) - columns.mean) <= _EXACT * columns.mean
    for j, (share, counts) in enumerate(zip(columns.mean.tolist(), is_indicator.tolist(), strict=True)):
        total += share
        while counts and total > 1 + _EXACT:
            start, total = start + 1, total - columns.mean[start]
        if counts and total > 1 - _EXACT:
            found[f"{terms.name(start)} to {terms.name(j)}"] = range(start, j + 1)
        if not counts or total > 1 - _EXACT:
            start, total = j + 1, 0.0
    return found
