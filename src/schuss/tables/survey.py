"""Decides what a column holds, from all of its cells.

A column that is mostly numbers or dates is never taken for categories: a cell that does not fit is an error.
"""

import unicodedata

import polars as pl

from schuss.tables import notation
from schuss.tables.columns import Category, Column, Date, Evidence, Number, Pairs, not_a
from schuss.tables.formats.source import Reading
from schuss.tables.table import Cell, Chunk

_SAMPLE = 50


class Survey:
    """What one column's cells have shown so far, in constant memory."""

    def __init__(self, name: str, reading: Reading) -> None:
        self.name, self._reading = name, reading
        self._has_pairs = self._has_labels = False
        self._floats, self._float_decimals = 0, set[str | None]()
        self._texts, self._file = 0, Chunk({}, "", 0, None, ".")
        self._numbers, self._dates = Evidence(), Evidence()
        self._no_number: Cell | None = None
        self._no_date: Cell | None = None
        self._units: dict[str, Cell | None] = {}
        self._date_unit = "date"
        self._distinct_numbers, self._distinct_words = set[str](), set[str]()

    def add(self, chunk: Chunk) -> None:
        cells = chunk.cells[self.name]
        if cells.dtype == pl.List:
            self._has_pairs = True
        elif cells.dtype == pl.String:
            self._file = Chunk({}, chunk.file, 0, chunk.decimal, chunk.assumed_decimal)
            self._add_text(cells, chunk)
        elif cells.count():
            self._floats += cells.count()
            self._float_decimals.add(chunk.assumed_decimal)

    def _add_text(self, cells: pl.Series, chunk: Chunk) -> None:
        missing = self._reading.missing
        self._has_labels = self._has_labels or bool(notation.spelled(cells, missing).count())
        text = notation.measured(cells, missing)
        self._texts += text.count()
        no_number = no_date = text.is_not_null()
        if text.str.contains("[0-9]").any():
            numbers = notation.numbers(text)
            self._numbers.add(numbers, chunk, self.name)
            is_number = numbers.first.is_not_null() | numbers.second.is_not_null()
            no_number = no_number & ~is_number
            _sample(self._distinct_numbers, text.filter(is_number))
            for unit in numbers.units.filter(is_number).unique(maintain_order=True).head(_SAMPLE):
                if unit not in self._units and len(self._units) < _SAMPLE:
                    self._units[unit] = chunk.first(self.name, is_number & (numbers.units == unit))
            if no_number.any():
                dates = notation.dates(text)
                self._dates.add(dates, chunk, self.name)
                is_date = dates.first.is_not_null() | dates.second.is_not_null()
                no_date = no_date & ~is_date
                self._date_unit = str(dates.units.filter(is_date).first() or self._date_unit)
        _sample(self._distinct_words, text.filter(no_number))
        self._no_number = self._no_number or chunk.first(self.name, no_number)
        self._no_date = self._no_date or chunk.first(self.name, no_date)

    def column(self, categorical: bool) -> Column | None:
        """The column's kind, or None if it is empty."""
        cells, numbers = self._texts + self._floats, self._numbers.readable + self._floats
        flag = f" or use --categorical {self.name!r}"
        if self._has_pairs:
            return Pairs(self.name)
        if categorical or not cells:
            return Category(self.name) if self._has_labels else None
        if self._dates.readable * 2 >= cells:
            if self._no_date:
                raise not_a(self._date_unit, self._no_date, flag)
            given = self._reading.day_first
            return Date(
                self.name, unit=self._date_unit, day_first=self._dates.day_first() if given is None else given
            )
        is_varied = len(self._distinct_numbers) > max(len(self._distinct_words), 3)
        if (numbers * 2 < cells and not is_varied) or self._are_codes():
            return Category(self.name)
        if self._no_number:
            raise not_a("number", self._no_number, flag)
        decimal = self._reading.decimal or self._numbers.decimal(self._file) if self._texts else None
        return Number(
            self.name,
            unit=self._unit(flag),
            decimal=decimal or ("," if "," in self._float_decimals else None),
        )

    def _are_codes(self) -> bool:
        """Whether the cells are like 1st, 2nd, 3rd or 3G, 4G, and not like 5kg."""
        if self._floats or not all(unit[:1].isalpha() for unit in self._units):
            return False
        return len(self._distinct_numbers) <= (5 if len(self._units) == 1 else 12)

    def _unit(self, flag: str) -> str:
        units = [*[""] * bool(self._floats), *self._units]
        named = [unit for unit in units if unit]
        # People leave out a currency's sign here and there, but 5 beside 5k or 5% is in another unit.
        is_money = len(named) == 1 and unicodedata.category(named[0][-1]) == "Sc"
        if len(set(units)) > 1 and not is_money:
            raise ValueError(
                f"{self._units[named[-1]]}, but others have another unit or none. Mend them{flag}"
            )
        return named[0] if named else ""

    def was_misread(self, column: Column | None) -> bool:
        """Whether cells that came as floats mean something else, so that their text is needed again."""
        if isinstance(column, Number):
            return bool(self._texts and self._float_decimals - {column.decimal})
        return bool(self._floats)


def _sample(seen: set[str], text: pl.Series) -> None:
    if len(seen) < _SAMPLE:
        seen.update(text.unique().head(_SAMPLE - len(seen)))
