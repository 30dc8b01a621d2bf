"""Excel and OpenDocument workbooks. A sheet has at most a million rows, and is read whole."""

import datetime
import re
import zipfile
from collections.abc import Collection, Iterator, Sequence
from typing import IO, Any

import polars as pl
from python_calamine import CalamineError, CalamineSheet, CalamineWorkbook, SheetVisibleEnum

from schuss.errors import unknown
from schuss.tables.formats.grid import HEAD_ROWS, Grid, columns_of
from schuss.tables.formats.source import Reading, folded

_MOST_BYTES, _MOST_CELLS = 2 * 10**9, 10**8
_SPAN = f"over {_MOST_CELLS:,} cells, the limit"
_SPAN_ADVICE = "Delete stray cells far from the table, or save it as CSV"


class Workbook(Grid):
    description = "a workbook"
    flags = (*Grid.flags, "--sheet")

    def __init__(self, stream: IO[bytes], reading: Reading) -> None:
        try:
            _check_unpacked_size(stream)
            book = CalamineWorkbook.from_filelike(stream)
            name = _choose_sheet(book, reading)
            self._rows = _sheet(book, name).to_python(skip_empty_area=reading.skip is None)
        except (CalamineError, zipfile.BadZipFile) as error:
            # Calamine refuses as many cells itself, but then calls an ods file one of unknown format.
            raise ValueError(
                f"It is not a readable workbook, or a sheet spans {_SPAN} ({error}). {_SPAN_ADVICE}"
            ) from None
        head = self._rows[: HEAD_ROWS + (reading.skip or 0)]
        self.find_table([[_text(cell, ".") for cell in row] for row in head], reading)
        typed_as_text = [[cell if isinstance(cell, str) else "" for cell in row] for row in head]
        self.find_decimal(typed_as_text[self.first_row :], reading)
        if len(book.sheet_names) > 1 and reading.sheet is None:
            self.notes = [f"Read the sheet {name!r} (see --sheet)", *self.notes]

    def chunks(self, columns: Sequence[int], as_text: Collection[int]) -> Iterator[list[pl.Series]]:
        rows = [[_text(row[j], self.decimal or ".") for j in columns] for row in self._rows[self.first_row :]]
        yield columns_of(rows, len(columns))


def _check_unpacked_size(stream: IO[bytes]) -> None:
    if zipfile.is_zipfile(stream):
        with zipfile.ZipFile(stream) as archive:
            parts = [part for part in archive.infolist() if part.filename.endswith((".xml", ".bin"))]
        if sum(part.file_size for part in parts) > _MOST_BYTES:
            raise ValueError(f"It unpacks to over {_MOST_BYTES / 1e9:g} GB, the limit. Save it as CSV")
    stream.seek(0)


def _sheet(book: CalamineWorkbook, name: str) -> CalamineSheet:
    """Its rows may be held as a rectangle from A1, so one stray cell is enough to fill the memory."""
    sheet = book.get_sheet_by_name(name, load_merged_cells=False)
    last_row, last_column = sheet.end or (0, 0)
    if (last_row + 1) * (last_column + 1) > _MOST_CELLS:
        raise ValueError(f"The sheet {name!r} spans {_SPAN}. {_SPAN_ADVICE}")
    return sheet


def _choose_sheet(book: CalamineWorkbook, reading: Reading) -> str:
    """The sheet that was asked for, or the first that shows the expected names, or the first with a table."""
    if reading.sheet is not None:
        if reading.sheet not in book.sheet_names:
            raise unknown("--sheet", reading.sheet, book.sheet_names)
        return reading.sheet
    expected, fallbacks = set(map(folded, reading.expected)), []
    for sheet in book.sheets_metadata:
        if sheet.visible == SheetVisibleEnum.Visible:
            head = _sheet(book, sheet.name).to_python(nrows=HEAD_ROWS)
            if expected and any(expected <= {folded(_text(cell, ".")) for cell in row} for row in head):
                return sheet.name
            if len(head) > 1 and len(head[0]) > 1:
                fallbacks.append(sheet.name)
    return (*fallbacks, *book.sheet_names)[0]


def _text(cell: Any, decimal: str) -> str:
    if isinstance(cell, datetime.timedelta):
        cell = cell.total_seconds()
    if not isinstance(cell, float):
        return str(cell)
    # A fourth decimal keeps 1.234 from looking like a thousand and more.
    return re.sub(r"\.\d{3}$", r"\g<0>0", repr(cell).removesuffix(".0")).replace(".", decimal)
