"""Finds the table in the first rows of a text file or a sheet: below any titles, with or without a header."""

import itertools
import re
from collections import Counter
from collections.abc import Callable, Sequence

import polars as pl

from schuss.tables import notation
from schuss.tables.formats.source import Reading, Source, folded

HEAD_ROWS = 200
UNNAMED = "unnamed"

_FIGURES = re.compile(r"[\W_]*\d[\d\W]*([eET][\d\W]+Z?)?")
_YEAR = re.compile(r"(1[89]|20)\d\d(-\d\d){0,2}")

Row = Sequence[str]


class Grid(Source):
    """A source whose header has to be looked for."""

    flags: tuple[str, ...] = ("--skip", "--header", "--no-header")
    first_row: int
    """Where the data start."""

    def find_table(self, head: Sequence[Row], reading: Reading) -> None:
        head = [[cell.strip() for cell in row] for row in head]
        top = _below_titles(head, reading) if reading.skip is None else reading.skip
        rows = [row for row in head[top:] if any(row)]
        if not rows:
            raise ValueError("There is no table in it")
        self.has_header = _is_header(rows, reading) if reading.header is None else reading.header
        top = head.index(rows[0], top)
        self.first_row = top + self.has_header
        names = rows[0] if self.has_header else [f"column{j + 1}" for j in range(len(rows[0]))]
        self.names = _distinct(names)
        titles = [next(filter(None, row)) for row in head[:top] if any(row)]
        self.notes = [f"Skipped {len(titles)} row(s) above the table: {titles[0][:60]!r}"] if titles else []
        if not self.has_header:
            self.notes.append(
                f"No header found, so the columns are column1 to column{len(names)} (see --header)"
            )

    def find_decimal(self, head: Sequence[Row], reading: Reading) -> None:
        self.decimal = reading.decimal or notation.decimal_mark(columns_of(head), reading.missing)


def columns_of(rows: Sequence[Row], width: int = 0) -> list[pl.Series]:
    """Rows of text as at least ``width`` columns."""
    columns = itertools.zip_longest(*rows, [""] * width, fillvalue="")
    return [pl.Series(column[:-1], dtype=pl.String) for column in columns]


def _filled(row: Row) -> int:
    return sum(map(bool, row))


def _below_titles(head: Sequence[Row], reading: Reading) -> int:
    counts = sorted(filter(None, map(_filled, head)))
    usual = counts[len(counts) // 2] if counts else 0
    for top, row in enumerate(head):
        if not any(row):
            continue
        below = [other for other in head[top + 1 :] if any(other)]
        is_comment = row[0].startswith(("#", "sep=")) and all(len(row) != len(other) for other in below[-3:])
        if below and (
            is_comment or (_filled(row) * 2 <= usual and not _FIGURES.fullmatch(next(filter(None, row))))
        ):
            continue
        # Group names stand above a fuller row of names.
        if (
            len(below) > 1
            and len(set(below[0]) - {""}) > len(set(row) - {""})
            and _heads_numbers(below, reading, all)
        ):
            continue
        return top
    return len(head)


def _heads_numbers(
    rows: Sequence[Row], reading: Reading, how_many: Callable[[list[bool]], bool]
) -> bool | None:
    """Whether the first row has words above the columns of numbers. None if there are no such columns."""
    skipped = {*notation.BLANKS, *reading.missing}
    words = []
    for name, *cells in itertools.zip_longest(*rows[:30], fillvalue=""):
        figures = [bool(_FIGURES.fullmatch(cell)) for cell in cells if cell not in skipped]
        if sum(figures) * 2 > len(figures):
            words.append(
                name not in skipped
                and name not in cells
                and not _FIGURES.fullmatch(name)
                and bool(re.search(r"\w", name))
            )
    return how_many(words) if words else None


def _is_header(rows: Sequence[Row], reading: Reading) -> bool:
    first = rows[0]
    named = {
        folded(name) for name in reading.expected if _YEAR.fullmatch(name) or not _FIGURES.fullmatch(name)
    }
    if named & set(map(folded, first)) or (len(first) > 2 and first == list(map(str, range(len(first))))):
        return True
    if reading.expected and all(re.fullmatch(r"column\d+", name) for name in reading.expected):
        return False
    words = _heads_numbers(rows, reading, any)
    if words is not None:
        return words
    repeats = any(name and name in cells for name, *cells in itertools.zip_longest(*rows))
    return not repeats and not any(map(_FIGURES.fullmatch, first))


def _distinct(names: Row) -> list[str]:
    seen: Counter[str] = Counter()
    distinct, given = [], set(names)
    for j, name in enumerate(names):
        name = base = name or f"{UNNAMED}{j + 1}"
        while seen[name] or (name != names[j] and name in given):
            seen[base] += 1
            name = f"{base}_{seen[base]}"
        seen[name] += 1
        distinct.append(name)
    return distinct
