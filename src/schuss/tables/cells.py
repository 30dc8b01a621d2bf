"""The columns of a pandas or Polars frame, as numbers or as distinct texts with a code for each row.

Whatever is done to a text, such as parsing it, is then done once however often it occurs.
"""

import decimal
import numbers
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from schuss.jit import kernel, unsigned
from schuss.threads import side_by_side

NUMBER, BOOLEAN, DATE, TIME, CATEGORY, TEXT = KINDS = "number", "boolean", "date", "time", "category", "text"
_WORTH_A_KERNEL = 2**19
"""Rows. A fit of so many loads the compiler anyway, and NumPy counts several times slower, under the GIL."""


class Cells(NamedTuple):
    kind: str
    """One of `KINDS`, which the column's type decides, or else the name of a type that cannot be read."""
    values: pl.Series
    """Dates and times are in days."""
    codes: np.ndarray | None = None
    """Each row's place among the values, unless those are the rows' own."""

    def counts(self) -> np.ndarray | None:
        if self.codes is None:
            return None
        if len(self.codes) <= _WORTH_A_KERNEL:
            return np.bincount(self.codes, minlength=len(self.values))
        _count(self.codes, counts := np.zeros(len(self.values), np.intp))
        return counts

    def as_text(self) -> "Cells":
        if self.codes is not None:
            return self
        values = self.values.fill_nan(None) if self.values.dtype.is_float() else self.values
        if self.kind == DATE:  # days hold no finer part of a second
            found = _factorised(TEXT, (values * 864e5).round().cast(pl.Datetime("ms")))
            return found._replace(values=found.values.str.replace(r"( 00:00:00)?\.000$", ""))
        return _factorised(TEXT, values.cast(pl.Boolean) if self.kind == BOOLEAN else values)


@kernel
def _count(codes: np.ndarray, counts: np.ndarray) -> None:
    for i in range(len(codes)):
        counts[unsigned(codes[i])] += 1


def names_of(frame: Any) -> list[str]:
    return [str(name).strip() for name in frame.columns]


def read(frame: Any, positions: Any) -> list[Cells]:
    def column(j: int) -> Cells:
        return (
            _from_polars(frame[:, j]) if isinstance(frame, pl.DataFrame) else _from_pandas(frame.iloc[:, j])
        )

    return side_by_side(column, len(frame), positions)


def _coded(kind: str, labels: Any, codes: np.ndarray) -> Cells:
    """A code of -1 is a missing value, which becomes the first of the values."""
    gaps = int(codes.min(initial=0) < 0)
    values = pl.concat([pl.Series([None] * gaps, dtype=pl.String), pl.Series(labels).cast(pl.String)])
    narrow = np.min_scalar_type(len(values))
    is_ready = not gaps and codes.itemsize <= 2 * narrow.itemsize
    return Cells(kind, values, codes if is_ready else np.add(codes, gaps, dtype=narrow, casting="unsafe"))


def _factorised(kind: str, cells: pl.Series) -> Cells:
    if isinstance(cells.dtype, pl.Enum):
        labels, codes = cells.dtype.categories, cells.to_physical()
    elif cells.dtype == pl.String:
        labels = cells.unique().drop_nulls()
        codes = cells.cast(pl.Enum(labels)).to_physical()
    else:
        labels, keys = cells.unique().drop_nulls(), cells.to_physical()
        codes = keys.replace_strict(labels.to_physical(), range(len(labels)), return_dtype=pl.Int32)
    return _coded(kind, labels, codes.cast(pl.Int32).fill_null(-1).to_numpy())


def _from_polars(cells: pl.Series) -> Cells:
    kind = cells.dtype
    if kind.is_numeric() or kind in (pl.Boolean, pl.Null):
        return Cells(
            BOOLEAN if kind == pl.Boolean else NUMBER, cells if kind.is_integer() else cells.cast(pl.Float64)
        )
    if kind.is_temporal():
        per_second = {"ms": 1e3, "us": 1e6, "ns": 1e9}[getattr(kind, "time_unit", "ns")]
        seconds = (
            cells.to_physical().cast(pl.Float64) * 86400
            if kind == pl.Date
            else cells.to_physical() / per_second
        )
        return (
            Cells(NUMBER, seconds)
            if kind == pl.Duration
            else Cells(TIME if kind == pl.Time else DATE, seconds / 86400)
        )
    if kind in (pl.String, pl.Categorical, pl.Enum):
        return _factorised(TEXT if kind == pl.String else CATEGORY, cells)
    return Cells(kind.base_type().__name__, pl.Series())


def _from_pandas(cells: Any) -> Cells:
    # Polars's own conversion from pandas needs PyArrow.
    kind = cells.dtype.kind
    if cells.dtype.name == "category":
        cells = cells.cat.remove_unused_categories() if len(cells) < len(cells.cat.categories) else cells
        return _coded(CATEGORY, _texts(cells.cat.categories), cells.array.codes)
    if kind in "iu" and isinstance(cells.dtype, np.dtype):
        return Cells(NUMBER, pl.Series(cells.to_numpy()))
    if kind in "fiub":
        return Cells(
            BOOLEAN if kind == "b" else NUMBER, pl.Series(cells.to_numpy(np.float64, na_value=np.nan))
        )
    cells = cells.dt.tz_convert(None) if getattr(cells.dtype, "tz", None) else cells
    if kind in "mM" and (values := cells.to_numpy()).dtype.kind == kind:
        seconds = (values - values.dtype.type(0, "s")) / np.timedelta64(1, "s")
        return Cells(NUMBER, pl.Series(seconds)) if kind == "m" else Cells(DATE, pl.Series(seconds / 86400))
    if cells.dtype.name in ("str", "string") and cells.dtype.storage == "pyarrow":
        # pandas would make the same call, and then spend a third as long again on widening the codes.
        found = cells.array.__arrow_array__().dictionary_encode().combine_chunks()
        return _coded(TEXT, found.dictionary, found.indices.fill_null(-1).to_numpy())
    try:
        codes, distinct = cells.factorize()
    except (TypeError, NotImplementedError):
        return Cells("lists or other containers", pl.Series())
    types = {*map(type, distinct)} if cells.dtype == object or kind == "c" else {str}
    if all(issubclass(each, (numbers.Real, np.bool_, decimal.Decimal)) for each in types):
        found = pl.Series(np.append(np.array(distinct, np.float64), np.nan)[codes])
        return Cells(BOOLEAN if types and types <= {bool, np.bool_} else NUMBER, found)
    if strange := [each for each in types if issubclass(each, (bytes, tuple, complex))]:
        return Cells(strange[0].__name__, pl.Series())
    return _coded(TEXT, _texts(distinct), codes)


def _texts(labels: Any) -> pl.Series:
    if hasattr(labels, "tz"):  # as a column of dates spells them
        dates = _from_pandas(labels.to_series()).as_text()
        return dates.values.gather(np.asarray(dates.codes))
    values = np.asarray(labels)
    return (
        pl.Series(values)
        if values.dtype.kind in "iub"
        else pl.Series(list(map(str, labels.tolist())), dtype=pl.String)
    )
