"""From a table to the rows of a fit.

The file is parsed once. Its chunks then pass through three spools: as cells, while each column's kind is
decided; as clean values, while the columns learn from the training rows; and as matrices.
"""

import contextlib
import dataclasses
import itertools
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from schuss.progress import Progress
from schuss.tables.columns import Category, Column, Number, Pairs
from schuss.tables.encoding import Encoding
from schuss.tables.formats.grid import UNNAMED
from schuss.tables.formats.svmlight import LABEL
from schuss.tables.spool import Budget, Spool
from schuss.tables.summary import Summary
from schuss.tables.survey import Survey
from schuss.tables.table import Chunk, Table
from schuss.tables.target import Target

_TOTAL = re.compile(r"(?i)\s*((grand )?totals?|sum|average|mean):?\s*")
_GOLDEN_RATIO = (5**0.5 - 1) / 2


@dataclasses.dataclass(frozen=True)
class Request:
    """What the user asked to be fitted. Columns are named as the user typed them."""

    target: str | None
    features: Sequence[str] = ()
    ignore: Sequence[str] = ()
    categorical: Sequence[str] = ()
    weight: str | None = None
    classify: bool | None = None
    holdout: float = 0.0
    seed: int | None = None
    progress: bool | str = "auto"


class Part(NamedTuple):
    X: Any
    target: np.ndarray
    weight: np.ndarray | None


class Dataset(contextlib.ExitStack):
    """A context manager. ``training`` and ``held_out`` hold a function for each `Part`, which loads it."""

    def __init__(self, table: Table, request: Request, budget: Budget, report: Callable[[str], None]) -> None:
        super().__init__()
        self._table, self._request, self._budget, self._report = table, request, budget, report
        with contextlib.ExitStack() as on_failure:
            on_failure.callback(self.close)
            self._choose_columns()
            cells, kinds = self._survey()
            self.target = Target(self._target, kinds[self._target])
            spools, summaries = self._clean(cells, kinds)
            self._learn(summaries)
            self.training, self.held_out = (
                self._encode(spool, rows) for spool, rows in zip(spools, self.rows, strict=True)
            )
            on_failure.pop_all()

    def _spool(self) -> Spool[Any]:
        return self.enter_context(contextlib.closing(Spool(self._budget.held)))

    def _choose_columns(self) -> None:
        table, request = self._table, self._request
        if table.is_svmlight and (request.features or request.ignore or request.weight):
            raise ValueError("An svmlight file has no columns for --features, --ignore or --weight to name")
        if request.target is None and not table.is_svmlight:
            raise ValueError(f"Name the column to predict, as in --target {table.names[-1]!r}")
        self._target = table.find(LABEL if request.target is None else request.target)
        self._weight = None if request.weight is None else table.find(request.weight)
        self._categorical = set(map(table.find, request.categorical))
        chosen = list(dict.fromkeys(map(table.find, request.features)))
        if self._target in (*chosen, self._weight):
            raise ValueError(f"The target {self._target!r} cannot also be a feature or the weight")
        excluded = {self._target, *map(table.find, request.ignore), *([] if chosen else [self._weight])}
        self._features = [name for name in chosen or table.names if name not in excluded]
        self._insisted = {*chosen, *self._categorical}

    def _survey(self) -> tuple[Spool[Chunk], dict[str, Column | None]]:
        names = list(dict.fromkeys([*self._features, self._target, *filter(None, [self._weight])]))
        as_text, totals = set(self._categorical), dict[str, str]()
        while True:
            spool, rows = self._spool(), 0
            surveys = [Survey(name, self._table.reading) for name in names]
            with Progress(self._request.progress, unit="row") as progress:
                for chunk in _without_totals(self._table, names, as_text, totals):
                    for survey in surveys:
                        survey.add(chunk)
                    spool.append(chunk, _size(chunk.cells.values()))
                    progress.update(rows := rows + len(chunk))
            if not rows:
                raise ValueError(f"{self._table.name} has no rows of data")
            kinds = {survey.name: survey.column(survey.name in self._categorical) for survey in surveys}
            misread = {survey.name for survey in surveys if survey.was_misread(kinds[survey.name])}
            if misread <= as_text:
                break
            as_text |= misread
            spool.close()
        for file, label in totals.items():
            self._report(f"Left out the row {label!r} at the end of {file}")
        return spool, kinds

    def _clean(
        self, cells: Spool[Chunk], kinds: dict[str, Column | None]
    ) -> tuple[list[Spool[Any]], dict[str, Summary]]:
        """Spools of training and held-out rows, each a dict of clean values by column."""
        columns = [column for column in kinds.values() if column]
        if self._weight and not isinstance(kinds[self._weight], Number):
            raise ValueError(f"The weights in {self._weight!r} must be numbers")
        summaries = {name: Summary(column) for name in self._features if (column := kinds[name])}
        # The survey has seen every cell, so its choice of decimal mark stands for every chunk.
        readings = {mark: dataclasses.replace(self._table.reading, decimal=mark) for mark in (None, ".", ",")}
        spools, self.rows, dropped = [self._spool(), self._spool()], [0, 0], 0
        phase = np.random.RandomState(self._request.seed or 0).rand() if self._request.holdout else 0.0
        for chunk in cells.drain():
            values = {
                each.name: each.read(chunk, readings[getattr(each, "decimal", None)]) for each in columns
            }
            present = self.target.is_present(values[self._target])
            if self._weight:
                _check_weights(chunk, self._weight, values[self._weight], present)
            values = _select(values, present)
            kept = len(values[self._target])
            dropped += len(chunk) - kept
            sides = [values]
            if self._request.holdout:
                # Multiples of the golden ratio spread evenly over the rows, however they are sorted.
                held = pl.Series(
                    (phase + (sum(self.rows) + np.arange(kept)) * _GOLDEN_RATIO) % 1 < self._request.holdout
                )
                sides = [_select(values, ~held), _select(values, held)]
            self.target.add(sides[0][self._target])
            for name, summary in summaries.items():
                summary.add(sides[0][name])
            for index, side in enumerate(sides):
                if rows := len(side[self._target]):
                    spools[index].append(side, _size(side.values()))
                    self.rows[index] += rows
        if dropped:
            self._report(f"Dropped {dropped:,} row(s) with no {self._target!r}")
        if not sum(self.rows):
            raise ValueError(f"The target {self._target!r} has no values")
        if self._request.holdout and not all(self.rows):
            raise ValueError(f"{sum(self.rows)} row(s) are too few for --holdout {self._request.holdout:g}")
        return spools, summaries

    def _learn(self, summaries: dict[str, Summary]) -> None:
        columns = []
        for name in self._features:
            summary, is_free = summaries.get(name), name not in self._insisted
            if summary is None or summary.is_empty:
                if not is_free:
                    raise ValueError(f"Column {name!r} has no values in the rows to be fitted")
                notes = [] if name.startswith(UNNAMED) else ["left out, since it has no values"]
            elif is_free and (summary.is_identifier or name == f"{UNNAMED}1"):
                notes = ["left out, since it looks like an identifier (--features or --categorical keeps it)"]
            else:
                column, notes = summary.learn()
                if is_free and isinstance(column, Category) and column.width == 1:
                    notes = ["left out, since it has only one category"]
                else:
                    columns.append(column)
            self._tell(name, notes)
        if not columns:
            raise ValueError(f"{self._table.name} has no column to predict {self._target!r} from")
        self._tell(self._target, self.target.settle(self._request.classify))
        width = 0 if self._table.has_header else len(self._table.names)
        self.encoding = Encoding(tuple(columns), self._target, self._table.reading.missing, width)

    def _tell(self, name: str, notes: list[str]) -> None:
        if notes:
            self._report(f"{name}: {'; '.join(notes)}")

    def _encode(self, values: Spool[dict[str, pl.Series]], rows: int) -> list[Callable[[], Part]]:
        encoding, parts = self.encoding, self._spool()
        sparse = encoding.is_sparse(rows, self._budget.held // 8)
        if isinstance(encoding.columns[0], Pairs):
            size = 3 * values.size
        else:
            size = rows * (12 * len(encoding.columns) if sparse else 8 * encoding.width)
        fits = size <= self._budget.held and not values.on_disk
        for chunk in [_joined(list(values.drain()))] if rows and fits else values.drain():
            X = encoding.matrix([chunk[column.name] for column in encoding.columns], sparse)
            weight = chunk[self._weight].to_numpy() if self._weight else None
            part = Part(X, self.target.encode(chunk[self._target]), weight)
            # Parts that will not all fit go straight to disk.
            parts.append(part, 0 if fits else self._budget.held + 1)
        return list(parts.loaders)


def _without_totals(
    table: Table, names: list[str], as_text: set[str], totals: dict[str, str]
) -> Iterator[Chunk]:
    """The table's chunks, less a row of totals that ends a file. Those go into ``totals``."""
    if not table.is_grid:
        yield from table.chunks(names, as_text)
        return
    first = table.names[0]
    chunks = table.chunks(list(dict.fromkeys([*names, first])), as_text)
    for chunk, following in itertools.pairwise(itertools.chain(chunks, [None])):
        assert chunk is not None
        labels = chunk.cells[first]
        if (following is None or following.file != chunk.file) and labels.dtype == pl.String:
            last = str(labels.filter(labels != "").last())
            if _TOTAL.fullmatch(last) and (labels == last).sum() == 1 and len(chunk) + chunk.rows_above > 1:
                totals[chunk.file] = last
                chunk.cells = _select(chunk.cells, labels.ne_missing(last))
        yield chunk


def _check_weights(chunk: Chunk, name: str, weights: pl.Series, present: pl.Series) -> None:
    if cell := chunk.first(name, present & (weights < 0).fill_null(True)):
        raise ValueError(f"{cell}, but a weight must be a number that is not negative")


def _select(values: dict[str, pl.Series], rows: pl.Series) -> dict[str, pl.Series]:
    return values if rows.all() else {name: series.filter(rows) for name, series in values.items()}


def _joined(chunks: list[dict[str, pl.Series]]) -> dict[str, pl.Series]:
    return {name: pl.concat([chunk[name] for chunk in chunks], rechunk=False) for name in chunks[0]}


def _size(columns: Iterable[pl.Series]) -> float:
    # Polars's estimate leaves out the 16 bytes that point to each text.
    return sum(each.estimated_size() + 16 * len(each) * (each.dtype == pl.String) for each in columns)
