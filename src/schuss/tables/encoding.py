"""How a table's columns become a matrix. The model file holds it, so new rows are encoded as the old were."""

import bisect
import dataclasses
import itertools
import math
from collections.abc import Iterator, Sequence
from functools import cache, cached_property
from typing import Any

import numpy as np
import polars as pl

from schuss.linear.data.codes import CodedMatrix, Levels
from schuss.linear.terms import Terms
from schuss.tables.columns import Boolean, Category, Column, Date, Measure, Number, Pairs
from schuss.tables.formats.source import Reading, folded
from schuss.tables.table import Table
from schuss.threads import side_by_side

_KINDS: dict[str, type[Column]] = {kind.kind: kind for kind in (Number, Boolean, Date, Category, Pairs)}
_SMALL_MATRIX = 2**22
"""Up to this many values a matrix is dense, however many of them are zeros."""


@dataclasses.dataclass(frozen=True)
class Encoding:
    columns: tuple[Column, ...]
    target: str = ""
    missing: tuple[str, ...] = ()
    headerless_width: int = 0
    """How many columns the training file had, if it had no header to name them."""
    footnotes: tuple[str, ...] = ()
    offset: Number | None = None
    """The column that is added to the score."""
    is_exposure: bool = False
    """Whether its logarithm is added instead."""

    @classmethod
    def of_numbers(cls, names: Sequence[Any] | None, width: int, fills: Any = None) -> "Encoding":
        """For a model that was fitted to plain numbers."""
        labels = (
            [f"column{j + 1}" for j in range(width)]
            if names is None
            else [str(name).strip() for name in names]
        )
        columns = tuple(map(Number, labels, [None] * width if fills is None else map(float, fills)))
        return cls(columns, headerless_width=width if names is None else 0)

    def offsets(self, values: np.ndarray) -> np.ndarray:
        """From the numbers in the offset's column."""
        assert self.offset
        if not (np.isfinite(values).all() and (not self.is_exposure or (values > 0).all())):
            raise ValueError(
                f"Column {self.offset.name!r} needs a number{' above 0' * self.is_exposure} in each row"
            )
        return np.log(values) if self.is_exposure else values

    @cached_property
    def feature_names(self) -> list[str]:
        return [name for column in self.columns for name in column.features]

    @cached_property
    def starts(self) -> list[int]:
        return [0, *itertools.accumulate(column.width for column in self.columns)]

    @property
    def width(self) -> int:
        return self.starts[-1]

    def is_sparse(self, rows: int, most_values: int = _SMALL_MATRIX) -> bool:
        if isinstance(self.columns[0], Pairs):
            return True
        return self.width > 2 * len(self.columns) and rows * self.width > min(most_values, _SMALL_MATRIX)

    def matrix(self, values: Sequence[pl.Series], sparse: bool, codes: Sequence[Any] = ()) -> Any:
        """The features of rows whose columns have been `Column.read`: a Fortran-ordered array, or sparse.

        A column with ``codes`` has, for each row, its place among the values.
        """
        codes = codes or [None] * len(values)
        rows = len(values[0] if codes[0] is None else codes[0])
        for column, series, places in zip(self.columns, values, codes, strict=True):
            if isinstance(column, Measure) and column.fill is None and column.unknown(series, places):
                raise ValueError(
                    f"Column {column.name!r} has missing values, which this model cannot fill in"
                )
        if sparse:
            return (
                self._pairs(values[0])
                if isinstance(self.columns[0], Pairs)
                else self._coded(values, codes, rows)
            )
        X = np.zeros((rows, self.width), order="F")

        def fill(column: Column, start: int, series: pl.Series, places: Any) -> None:
            if isinstance(column, Measure) and places is None:
                # Piece by piece, each is copied once.
                np.concatenate([column.entries(piece)[1] for piece in series.get_chunks()], out=X[:, start])
            else:
                positions, entries = (_by_row(each, places) for each in column.entries(series))
                X[np.arange(rows), start + positions] = entries

        side_by_side(fill, rows, self.columns, self.starts[:-1], values, codes)
        return X

    def _coded(self, values: Sequence[pl.Series], codes: Sequence[Any], rows: int) -> Any:
        """As category codes, or as CSR if some row has a level with no feature."""
        measures = [j for j, column in enumerate(self.columns) if isinstance(column, Measure)]
        spans = list(itertools.starmap(range, itertools.pairwise(self.starts)))
        numeric, categories, known = np.empty((rows, len(measures)), order="F"), {}, {}

        def fill(j: int) -> None:
            positions, entries = self.columns[j].entries(values[j])
            if isinstance(self.columns[j], Measure):
                numeric[:, bisect.bisect_left(measures, j)] = _by_row(entries, codes[j])
                return
            levels = (np.arange(len(spans[j])), positions) if codes[j] is None else (positions, codes[j])
            categories[j] = Levels(spans[j], *levels)
            if not entries.all() and not (is_known := _by_row(entries, codes[j])).all():
                known[j] = is_known

        side_by_side(fill, rows, range(len(spans)))
        places = np.array(self.starts, np.int32)[measures]
        X = CodedMatrix.of(numeric, places, [categories[j] for j in sorted(categories)])
        if not known:
            return X
        expanded = X.tocsr()
        for j, is_known in known.items():
            expanded.data[j :: len(self.columns)] = is_known
        return expanded

    def _pairs(self, pairs: pl.Series) -> Any:
        from scipy import sparse

        indices, data = self.columns[0].entries(pairs)
        starts = np.append(0, np.cumsum(pairs.list.len().fill_null(0).to_numpy(), dtype=np.int64))
        X = sparse.csr_matrix((data, indices, starts), (len(pairs), self.width))
        X.eliminate_zeros()
        return X

    def terms(self, names: Sequence[Any] | None = None) -> Terms:
        """``names`` are those of all the table's columns, if some may have been left out."""
        spans = dict.fromkeys((str(name).strip() for name in (() if names is None else names)), range(0))
        spans |= {
            each.name: range(*ends)
            for each, ends in zip(self.columns, itertools.pairwise(self.starts), strict=True)
        }
        categories = [column.name for column in self.columns if isinstance(column, Category)]
        return Terms(self.width, _FeatureNames(self), spans, categories)

    def reading(self, reading: Reading) -> Reading:
        """The user's flags for a new file, with what the training file has taught."""
        names = tuple(column.name for column in self.columns)
        return dataclasses.replace(
            reading,
            missing=(*self.missing, *reading.missing),
            footnotes=(*self.footnotes, *reading.footnotes),
            expected=names,
            expects_comma=any(
                isinstance(column, Number) and column.decimal == "," for column in self.columns
            ),
            every_row=True,
        )

    def read(self, table: Table) -> Iterator[list[pl.Series]]:
        """A new table's clean values, a chunk at a time, with any offset's last.

        After a problem it reads on, to find the rest.
        """
        if not table.has_header:
            table.names = self.names_by_position(len(table.names), table.name)
        columns = [*self.columns, *filter(None, [self.offset])]
        names = list(dict.fromkeys(column.name for column in columns))
        as_text = {column.name for column in columns if isinstance(column, (Boolean, Date, Category))}
        for chunk in table.chunks(names, as_text):
            values = [column.read(chunk, table.reading, table.account.problems) for column in columns]
            if not table.account.problems:
                yield values
        table.account.problems.check()
        used = set(map(folded, names))
        table.account.columns = names
        for name in table.names:
            if folded(name) not in used:
                table.account.left_out["column", name] = "not among the model's features"

    def names_by_position(self, count: int, table: str) -> list[str]:
        """For the columns of a table with no header."""
        used = [column.name for column in self.columns]
        if not self.headerless_width:
            raise ValueError(f"{table} has no header that names the model's columns, such as {used[0]!r}")
        every = (
            [f"column{j + 1}" for j in range(self.headerless_width)]
            if self.headerless_width <= count + 1
            else []
        )
        for names in (every, [name for name in every if name != self.target], used):
            if len(names) == count:
                return names
        raise ValueError(
            f"{table} has {count} columns and no header, but the training file had {self.headerless_width}"
        )

    def to_json(self) -> dict[str, Any]:
        columns = [{"kind": column.kind, **_fields(column)} for column in self.columns]
        return {**_fields(self), "columns": columns, "offset": self.offset and _fields(self.offset)}

    @classmethod
    def from_json(cls, document: Any, width: int | None = None) -> "Encoding":
        try:
            offset = document.get("offset")
            columns = tuple(_KINDS[entry["kind"]](**_checked(entry, "kind")) for entry in document["columns"])
            encoding = cls(
                columns,
                offset=offset and Number(**_checked(offset)),
                **_checked(document, "columns", "offset"),
            )
        except (KeyError, TypeError, AttributeError, OverflowError) as error:
            raise ValueError(f"The model's encoding is damaged: {error}") from None
        is_sound = (
            len({column.name for column in columns}) == len(columns) > 0
            and all(column.width for column in columns)
            and (len(columns) == 1 or not any(isinstance(column, Pairs) for column in columns))
            and all(len({*each.labels}) == each.width for each in columns if isinstance(each, Category))
        )
        if not is_sound:
            raise ValueError("The model's encoding is damaged: its columns are empty or repeated")
        if width not in (None, encoding.width):
            raise ValueError("The model's encoding is damaged: it does not fit the coefficients")
        return encoding


class _FeatureNames(Sequence[str]):
    """A column's are made on first use, which for a large category seldom comes."""

    def __init__(self, encoding: Encoding) -> None:
        self._starts, self._of_column = encoding.starts, cache(lambda at: encoding.columns[at].features)

    def __len__(self) -> int:
        return self._starts[-1]

    def __getitem__(self, j: Any) -> Any:
        at = bisect.bisect(self._starts, j) - 1
        return self._of_column(at)[j - self._starts[at]]


def _by_row(values: Any, codes: np.ndarray | None) -> Any:
    return values if codes is None or not np.ndim(values) else values.take(codes)


def _fields(record: Any) -> dict[str, Any]:
    values = {field.name: getattr(record, field.name) for field in dataclasses.fields(record)}
    return {name: list(value) if isinstance(value, tuple) else value for name, value in values.items()}


def _is_list(value: Any, kind: type) -> bool:
    return isinstance(value, list) and all(type(item) is kind for item in value)


_CHECKS = {
    **dict.fromkeys(["name", "target", "unit"], lambda value: isinstance(value, str)),
    **dict.fromkeys(["labels", "missing", "footnotes"], lambda value: _is_list(value, str)),
    "indices": lambda value: (
        _is_list(value, int) and all(a < b for a, b in itertools.pairwise([-1, *value, 2**32]))
    ),
    "fill": lambda value: value is None or (type(value) in (int, float) and math.isfinite(value)),
    "decimal": lambda value: value in (None, ".", ","),
    "day_first": lambda value: value is None or isinstance(value, bool),
    "latest_year": lambda value: value is None or (type(value) is int and 1100 <= value <= 9999),
    "is_exposure": lambda value: isinstance(value, bool),
    "headerless_width": lambda value: type(value) is int and value >= 0,
}


def _checked(entry: dict[str, Any], *skipped: str) -> dict[str, Any]:
    fields = {name: value for name, value in entry.items() if name not in skipped}
    for name, value in fields.items():
        if not _CHECKS[name](value):
            raise TypeError(f"{name!r} cannot be {value!r:.60}")
    return {name: tuple(value) if isinstance(value, list) else value for name, value in fields.items()}
