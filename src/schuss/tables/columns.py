"""The kinds of column, and how each becomes features.

A column first `read`s a chunk's cells into clean values, and later turns those into `entries` of a matrix.
What it has learned from the training rows is in its fields, which are what the model file holds.
"""

import dataclasses
import datetime
import functools
import re
import unicodedata
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
import polars as pl

from schuss.tables import notation, roles, timeline
from schuss.tables.formats.body import is_sentence
from schuss.tables.formats.source import Reading
from schuss.tables.problems import MOST_STRAYS, Cell, Problems, flag
from schuss.tables.table import Chunk

DECIMALS, DAY_FIRST = (".", ","), (True, False)
"""What each of a cell's two `notation.Readings` stands for."""
_MARK = r"[*#†‡]+|[(\[]\w{1,3}[)\]]|[acdefnprsuz]{1,3}|b[cdefprsuz]{0,2}|[EFPR]"
"""A statistical office's mark after a number. None is a likely magnitude or unit, such as k, bn or g."""
_FEW_VALUES = 12
"""Numbers of so few values, beside cells such as 3+, are categories."""
_MOST_MISTYPED = 5
"""Different cells with digits in them that may be written off as missing. More would bias the column."""
_MOST_CODES = 3
"""At each end of a column, as 97, 98 and 99 are for three reasons to lack an answer."""
_LEAST_HONEST = -99
"""A column's least value is doubted if it repeats and is below this, whatever its digits."""
_FAR_FUTURE = 10
"""Years from now. Plans reach this far, but a later date with two digits for its year is more likely past."""


@dataclasses.dataclass
class Evidence:
    """What a column's cells say for and against each of their two readings."""

    readable: int = 0
    by_reading: tuple[int, int] = (0, 0)
    ambiguous: Cell | None = None
    largest_plain: float = 0.0
    """Of the cells that read the same either way."""

    def add(self, readings: notation.Readings, chunk: Chunk, name: str) -> "Evidence":
        first, second, _ = readings
        self.readable += int((first.is_not_null() | second.is_not_null()).sum())
        self.by_reading = self.by_reading[0] + first.count(), self.by_reading[1] + second.count()
        self.ambiguous = self.ambiguous or next(iter(chunk.find(name, first != second)), None)
        self.largest_plain = max(self.largest_plain, first.filter(first == second).abs().max() or 0.0)  # type: ignore[assignment]
        return self

    def favours(self, choices: tuple[Any, Any]) -> Any:
        first, second = self.by_reading
        return None if first == second else choices[second > first]

    def decimal(self, chunk: Chunk, problems: Problems, otherwise: str | None = None) -> str:
        """The column's decimal mark, from its own cells or else from the rest of its file."""
        if decimal := self.favours(DECIMALS) or chunk.decimal or otherwise:
            return decimal
        # Beside 950, and with no number that has other than three decimals, 1.234 may well be the larger.
        is_beside_hundreds = 10 <= self.largest_plain < 1000
        if self.ambiguous and ("," in self.ambiguous.text or not chunk.assumed_decimal or is_beside_hundreds):
            complaint = "the mark could be a decimal one or separate thousands. Say which mark is decimal: "
            problems.add_cell(complaint + "--decimal . or --decimal ,", self.ambiguous, "")
        return "."

    def day_first(self, problems: Problems) -> bool | None:
        """None if the dates read the same either way."""
        if self.favours(DAY_FIRST) is None and self.ambiguous:
            problems.add_cell(
                "it could be either of two dates. Use --day-first or --month-first", self.ambiguous, ""
            )
            return True
        return self.favours(DAY_FIRST)


@dataclasses.dataclass(frozen=True)
class Column:
    name: str
    kind: ClassVar[str]
    unknown_fate: ClassVar[str] = "unseen in training, given no effect"
    """What becomes of the values that `unknown` counts."""

    @property
    def features(self) -> list[str]:
        return [self.name]

    @property
    def width(self) -> int:
        return 1

    def read(self, chunk: Chunk, reading: Reading, problems: Problems) -> pl.Series:
        """Clean values. Cells that give none are added to the ``problems``."""
        raise NotImplementedError

    def entries(self, values: pl.Series) -> tuple[Any, np.ndarray]:
        """For each entry, which of the column's features it belongs to, and its value."""
        raise NotImplementedError

    def unknown(self, values: pl.Series, codes: np.ndarray | None = None) -> int:
        """How many rows are missing, or were not seen in training. ``codes`` are their places in values."""
        found = self._known(values).is_null()
        return int(
            found.sum() if codes is None or not found.any() else np.count_nonzero(found.to_numpy()[codes])
        )

    def _known(self, values: pl.Series) -> pl.Series:
        return values


@dataclasses.dataclass(frozen=True)
class Measure(Column):
    """One feature. A missing value becomes ``fill``, and is refused if there is none."""

    unknown_fate = "missing, filled with the training mean"
    fill: float | None = None
    unit: str = ""

    def entries(self, values: pl.Series) -> tuple[Any, np.ndarray]:
        if values.has_nulls():
            values = values.fill_null(np.nan if self.fill is None else self.fill)
        return 0, values.to_numpy()

    def _refuse(self, chunk: Chunk, where: pl.Series, complaint: str, problems: Problems) -> None:
        """For cells that no flag for reading would put right."""
        for cell in chunk.find(self.name, where):
            problems.add_cell(complaint, cell, None)

    def _strays(
        self, chunk: Chunk, where: pl.Series, values: pl.Series, what: str, problems: Problems
    ) -> None:
        """For cells that are not of the column's kind, each with what a careful analyst would do about it."""
        if not where.any():
            return
        marks = marks_of(chunk.cells[self.name])
        for mark in marks.filter(where).drop_nulls().unique(maintain_order=True).head(MOST_STRAYS):
            (cell,) = chunk.find(self.name, where & marks.eq_missing(mark))
            problems.add_cell(
                "a number with a mark, which may be a footnote's", cell, flag("footnote", mark), mark
            )
        cells = chunk.find(self.name, where & marks.is_null(), MOST_STRAYS + 1)
        mistyped = [cell for cell in cells if re.search(r"\d", cell.text)]
        has_levels = what == "number" and 3 * values.n_unique() <= min(3 * _FEW_VALUES, len(values))
        for cell in cells:
            is_single = (chunk.cells[self.name] == cell.text).sum() == 1
            advice: str | None = flag("missing", cell.text)
            if is_single and is_sentence(cell.text):
                advice = problems.drop(cell.file, cell.line)
            elif cell in mistyped and has_levels and not is_single:
                advice = flag("categorical", self.name)
            elif cell in mistyped and len(mistyped) > _MOST_MISTYPED:
                advice = None
            problems.add_cell(f"not a {what}", cell, advice)


def marks_of(cells: pl.Series) -> pl.Series:
    return cells.str.extract(rf"^\W*\d[\d.,' ]*?\s*({_MARK})\s*$")


def is_mark(unit: str) -> bool:
    return bool(re.fullmatch(_MARK, unit.strip()))


@dataclasses.dataclass(frozen=True)
class Number(Measure):
    kind = "number"
    decimal: str | None = None

    def read(self, chunk: Chunk, reading: Reading, problems: Problems) -> pl.Series:
        values = chunk.cells[self.name]
        if values.dtype == pl.String:
            values = self._parse(chunk, reading, problems)
        elif self.unit == "%":
            self._refuse(
                chunk, values.is_not_nan(), "the column is in '%'. Write the sign after each", problems
            )
        if markers := _numeric_markers(reading.missing):
            values = values.set(values.is_in(markers).fill_null(False), None)
        if not np.isfinite(float(values.sum())):
            for cell in chunk.find(self.name, values.is_infinite(), MOST_STRAYS):
                problems.add_cell("not finite", cell, flag("missing", cell.text))
            values = values.fill_nan(None)
        if self.fill is None and not reading.every_row:
            self._check_codes(chunk, values, reading, problems)
        return values

    def _check_codes(self, chunk: Chunk, values: pl.Series, reading: Reading, problems: Problems) -> None:
        """Doubts the numbers at either end that `roles.is_code` takes for missing values."""
        rest, ends, honest = values, list[Any](), _numeric_markers(reading.not_missing)
        for end in (pl.Series.min, pl.Series.max):
            for _ in range(_MOST_CODES):
                # A sum of codes, as -1998 is of two, is neither round nor nines.
                is_negative = (value := end(rest)) is not None and value < _LEAST_HONEST  # type: ignore[operator]
                if not (roles.may_be_code(value) or (is_negative and (rest == value).sum() > 1)):
                    break
                ends.append(value)
                rest = rest.filter(rest != value)
        others = rest.drop_nulls().unique().to_numpy() if ends else np.zeros(0)
        for value in sorted(ends, key=abs) if len(others) else ():
            is_value, code = values == value, f"{value:.15g}"
            if value in honest or not roles.is_code(value, int(is_value.sum()), len(values), others):
                others = np.append(others, value)
                continue
            complaint = f"far from the rest, as a code for a missing value is (if not, --not-missing {code})"
            problems.add_cell(complaint, chunk.find(self.name, is_value)[0], flag("missing", code))

    def _parse(self, chunk: Chunk, reading: Reading, problems: Problems) -> pl.Series:
        text = notation.measured(chunk.cells[self.name], reading.missing)
        readings = notation.numbers(text)
        decimal = reading.decimal or Evidence().add(readings, chunk, self.name).decimal(
            chunk, problems, self.decimal
        )
        values, other = readings[:2] if decimal == "." else readings[1::-1]
        complaint = f"the column's decimal mark is {decimal!r}. Mend such cells, or see --decimal"
        self._refuse(chunk, values.is_null() & other.is_not_null(), complaint, problems)
        # People leave out a currency's sign here and there, but 5 beside 5k or 5% is in another unit.
        is_optional = self.unit != "%" and (self.fill is not None or is_currency(self.unit))
        is_other = values.is_not_null() & ~readings.units.is_in([self.unit, *[""] * is_optional])
        if is_other.any():
            is_marked = is_other & marks_of(text).is_not_null()
            complaint = (
                f"the column's unit is {repr(self.unit.strip()) if self.unit else 'none'}. Convert such cells"
            )
            self._refuse(chunk, is_other & ~is_marked, complaint, problems)
            is_other = is_marked
        is_stray = text.is_not_null() & values.is_null() & other.is_null()
        self._strays(chunk, is_stray | is_other, values, "number", problems)
        return values


def is_currency(unit: str) -> bool:
    return bool(unit) and unicodedata.category(unit[-1]) == "Sc"


@functools.cache
def _numeric_markers(missing: tuple[str, ...]) -> list[float]:
    """So that ``--missing -200`` covers -200.0 and -200,0."""
    return pl.Series(missing, dtype=pl.String).cast(pl.Float64, strict=False).drop_nulls().to_list()


@dataclasses.dataclass(frozen=True)
class Boolean(Measure):
    """A data frame's column of that type, as 0 and 1."""

    kind = "boolean"

    def read(self, chunk: Chunk, reading: Reading, problems: Problems) -> pl.Series:
        text = notation.measured(chunk.cells[self.name], reading.missing).str.to_lowercase()
        values = text.replace({"true": "1", "false": "0"}).cast(pl.Float64, strict=False)
        self._refuse(
            chunk,
            text.is_not_null() & ~values.is_in([0.0, 1.0]).fill_null(False),
            "neither true nor false",
            problems,
        )
        return values


@dataclasses.dataclass(frozen=True)
class Date(Measure):
    """Days since 1970, or since midnight if ``unit`` is "time". After "date" may come a `timeline.Layout`."""

    kind = "date"
    day_first: bool | None = None
    latest_year: int | None = None

    def read(self, chunk: Chunk, reading: Reading, problems: Problems) -> pl.Series:
        text = notation.measured(chunk.cells[self.name], reading.missing)
        latest_year = reading.latest_year or self.latest_year
        readings = notation.dates(text, latest_year or notation.LATEST_YEAR)
        kind, *layout = self.unit.split(" ")
        if layout:
            # A later file may have ISO's dates instead.
            days = timeline.Layout(layout[0], tuple(layout[1:])).days(text)
            days = readings.first.zip_with(text.str.contains(r"^\d{4}-\d\d-\d\d[ T\d:.]*$"), days)
            readings = notation.Readings(days, days, pl.repeat(kind, len(days), eager=True))
        day_first = self.day_first if reading.day_first is None else reading.day_first
        if day_first is None:
            day_first = Evidence().add(readings, chunk, self.name).day_first(problems)
        values, other = readings[1::-1] if day_first is False else readings[:2]
        is_swapped = values.is_null() & other.is_not_null()
        complaint = (
            f"the column's dates have the {'day' if day_first else 'month'} first. "
            "Mend such cells, or see --day-first and --month-first"
        )
        self._refuse(chunk, is_swapped, complaint, problems)
        is_stray = text.is_not_null() & ~is_swapped & (values.is_null() | (readings.units != kind))
        self._strays(chunk, is_stray, values, kind, problems)
        if latest_year is None:
            self._check_century(chunk, text, values, problems)
        return values

    def _check_century(self, chunk: Chunk, text: pl.Series, days: pl.Series, problems: Problems) -> None:
        """Doubts a year of two digits that lands far ahead, unless the training dates are near."""
        year, days_in_year = datetime.date.today().year, 365.25
        horizon = max((year + _FAR_FUTURE - 1970) * days_in_year, (self.fill or -np.inf) + 50 * days_in_year)
        if (is_ahead := days > horizon).any():
            first, second, _ = notation.dates(text, year)
            complaint = (
                "its century is unclear. Name the last year that the dates may have; if they are all past, "
            )
            for cell in chunk.find(self.name, is_ahead & (first.fill_null(second) < horizon)):
                problems.add_cell(complaint + "that is this one", cell, flag("latest-year", year))


@dataclasses.dataclass(frozen=True)
class Category(Column):
    """A feature for each label. The empty label stands for a missing value; an unseen one has no feature."""

    kind = "category"
    labels: tuple[str, ...] = ()

    @property
    def features(self) -> list[str]:
        return [f"{self.name}={label or '(missing)'}" for label in self.labels]

    @property
    def width(self) -> int:
        return len(self.labels)

    def read(self, chunk: Chunk, reading: Reading, problems: Problems) -> pl.Series:
        return notation.spelled(chunk.cells[self.name], reading.missing, self.labels).fill_null("")

    @cached_property
    def keys(self) -> pl.Series:
        return notation.label_keys(self._labels)

    def positions(self, values: pl.Series) -> pl.Series:
        """Where each value is among the labels, or null. Positions are returned as they are."""
        if values.dtype.is_integer():
            return values
        found = _look_up(values, self._labels)
        others = (found.is_null() & (values != "")).arg_true()
        if not len(others):
            return found
        return found.scatter(others, notation.per_distinct(values.gather(others), self._loose_positions))

    def exact_positions(self, distinct: pl.Series) -> pl.Series | None:
        """If each text is spelled as a label is, which spares it being read."""
        if len(distinct) == self.width and distinct.gather(order := distinct.arg_sort()).equals(self._labels):
            positions = np.empty(self.width, np.int32)  # as in the training rows, and sooner than by a join
            positions[order.to_numpy()] = np.arange(self.width)
            return pl.Series(positions)
        found = _look_up(distinct, self._labels)
        return None if found.has_nulls() else found

    @cached_property
    def _labels(self) -> pl.Series:
        return pl.Series(self.labels, dtype=pl.String)

    def _loose_positions(self, distinct: pl.Series) -> pl.Series:
        """In another spelling, or without the leading zeros that a code loses when it is read as a number."""
        keys = notation.label_keys(distinct)
        bare, known = (each.str.replace("^0+([0-9]+)$", "$1") for each in (keys, self.keys))
        exact, known = (each.set(each.is_duplicated(), None) for each in (self.keys, known))
        return _look_up(keys, exact).fill_null(_look_up(bare, known))

    def entries(self, values: pl.Series) -> tuple[Any, np.ndarray]:
        positions = self.positions(values)
        return positions.fill_null(0).to_numpy(), positions.is_not_null().to_numpy()

    _known = positions


def _look_up(values: pl.Series, labels: pl.Series) -> pl.Series:
    places = labels.to_frame("label").with_row_index()
    return (
        values.to_frame("label").join(places, "label", "left", maintain_order="left")["index"].cast(pl.Int32)
    )


@dataclasses.dataclass(frozen=True)
class Pairs(Column):
    """An svmlight file's pairs: a feature for each index that the training rows use, named by that index."""

    kind = "pairs"
    indices: tuple[int, ...] = ()

    @property
    def features(self) -> list[str]:
        return list(map(str, self.indices))

    @property
    def width(self) -> int:
        return len(self.indices)

    def read(self, chunk: Chunk, reading: Reading, problems: Problems) -> pl.Series:
        if chunk.cells[self.name].dtype != pl.List:
            raise ValueError(f"The model was fitted to an svmlight file, and {chunk.file} is not one")
        return chunk.cells[self.name]

    @cached_property
    def _sorted(self) -> np.ndarray:
        return np.array(self.indices, np.uint32)

    def entries(self, values: pl.Series) -> tuple[Any, np.ndarray]:
        index, value = (field.to_numpy() for field in flattened(values))
        positions = np.searchsorted(self._sorted, index).clip(max=self.width - 1)
        return positions, np.where(self._sorted[positions] == index, value, 0.0)

    def unknown(self, values: pl.Series, codes: np.ndarray | None = None) -> int:
        return int(np.isin(flattened(values)["index"].to_numpy(), self._sorted, invert=True).sum())


def flattened(pairs: pl.Series) -> pl.DataFrame:
    """The ``index`` and ``value`` of all the rows' pairs."""
    return pairs.explode().drop_nulls().struct.unnest()
