"""CSV, TSV and their kin, a block at a time.

Polars parses each block on all cores, with columns of plain numbers going straight to floats. A block that
holds a surprise is parsed again as text. One with uneven rows, which Polars would pad in silence, goes to
the standard library's reader, where each row can be checked.
"""

import csv
import io
import itertools
import re
from collections.abc import Collection, Iterator, Sequence
from typing import IO, Any

import polars as pl

from schuss.tables.formats.grid import HEAD_ROWS, Grid, columns_of
from schuss.tables.formats.source import LONGEST_LINE, Reading, text_blocks


class Delimited(Grid):
    description = "delimited text"
    flags = (*Grid.flags, "--separator", "--encoding")

    def __init__(self, stream: IO[bytes], reading: Reading) -> None:
        self._stream, self._reading = stream, reading
        csv.field_size_limit(LONGEST_LINE)
        text, wanted = "", HEAD_ROWS + (reading.skip or 0)
        for block in text_blocks(stream, reading, 2**16):
            text += block.decode()
            if text.count("\n") > (wanted if len(text) < 2**20 else wanted - HEAD_ROWS + 10):
                break
        self._separator = reading.separator or _separator(text.split("\n")[reading.skip or 0 :][:50])
        reader = self._reader(text, strict=False)
        head, line_ends = [], [0]
        for row in itertools.islice(reader, wanted):
            head.append(row[:-1] if self._separator == " " and row[-1:] == [""] else row)
            line_ends.append(reader.line_num)
        self.find_table(head, reading)
        self._lines_above = line_ends[self.first_row]
        self._head = [row for row in head[self.first_row :] if len(row) == len(self.names)]
        self.find_decimal(self._head, reading)
        # Semicolons come from the countries that write decimal commas.
        self.usual_decimal = None if self._separator == ";" else "."

    def _reader(self, text: str, strict: bool) -> Any:
        lines = io.StringIO(text, newline="")
        return csv.reader(lines, delimiter=self._separator, skipinitialspace=True, strict=strict)

    def chunks(self, columns: Sequence[int], as_text: Collection[int]) -> Iterator[list[pl.Series]]:
        floats: set[int] = set()
        if (self.decimal or self.usual_decimal) == ".":
            head = columns_of(self._head, len(self.names))
            floats = {j for j in columns if j not in as_text and _all_floats(head[j])}
        lines = 0
        for block in text_blocks(self._stream, self._reading, self._reading.chunk_bytes):
            if lines < self._lines_above:
                *skipped, block = block.split(b"\n", self._lines_above - lines)
                lines += len(skipped)
                if lines < self._lines_above or not block:
                    continue
            cells = self._parse(block, floats)
            if cells is None and floats and (cells := self._parse(block, set())):
                floats = {j for j in floats if _all_floats(cells[j])}
            if cells is None:
                cells = columns_of(list(self._checked_rows(block, lines)), len(self.names))
                lines += block.count(b"\n")
            else:
                lines += len(cells[0])
            yield [cells[j] for j in columns]

    def _parse(self, block: bytes, floats: Collection[int]) -> list[pl.Series] | None:
        """The block's columns, if each line is a whole row and the ``floats`` are floats."""
        if self._separator == " ":
            return None
        schema = {str(j): pl.Float64 if j in floats else pl.String for j in range(len(self.names))}
        try:
            cells = pl.read_csv(
                block, has_header=False, separator=self._separator, schema=schema
            ).get_columns()
        except pl.exceptions.PolarsError:
            return None
        rows, texts = len(cells[0]), [column for column in cells if column.dtype == pl.String]
        if b'"' in block and any(column.str.contains('\n|^ +"').any() for column in texts):
            return None
        if cells[-1].has_nulls():
            quoted = sum(column.str.count_matches(self._separator, literal=True).sum() for column in texts)
            if block.count(self._separator.encode()) - quoted != rows * (len(cells) - 1):
                return None
        return cells

    def _checked_rows(self, block: bytes, lines_above: int) -> Iterator[list[str]]:
        width, text = len(self.names), block.decode()
        # Strict reading catches a quote that never closes, but refuses spaces after a closing one.
        reader = self._reader(re.sub(f'" +(?=[{re.escape(self._separator)}\r\n])', '"', text), strict=True)
        line = lines_above + 1
        try:
            for row in reader:
                filled = [cell for cell in row if cell.strip()]
                if len(row) == width or (len(row) > width and not "".join(row[width:]).strip()):
                    yield row[:width]
                elif filled and not filled[0].startswith(("#", "```")):
                    raise ValueError(
                        f"Line {line} has {len(row)} cell(s) where the table has {width} columns: "
                        f"{self._separator.join(row)[:60]!r}. Mend it, or see --separator and --skip"
                    )
                line = lines_above + reader.line_num + 1
        except csv.Error as error:
            raise ValueError(f"The row on line {line} has a misplaced or unclosed quote ({error})") from None


def _all_floats(cells: pl.Series) -> bool:
    return cells.cast(pl.Float64, strict=False).count() == (cells != "").sum() > 0


def _separator(lines: list[str]) -> str:
    sample = "\n".join(line[:2000] for line in lines).replace("\0", "")
    present = [mark for mark in ",;\t|" if mark in sample]
    if len(present) == 1 or not (present or " " in sample):
        return (*present, ",")[0]
    import clevercsv  # It is slow to import, and most files leave it nothing to choose.

    dialect = clevercsv.Sniffer().sniff(sample, delimiters=present or [" "])
    if dialect is None:
        raise ValueError("Its separator is unclear. Name it with --separator")
    return dialect.delimiter or ","
