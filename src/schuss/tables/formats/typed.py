"""Tables whose columns have types of their own: Parquet files and data frames."""

from collections.abc import Collection, Iterator, Sequence
from typing import IO, Any

import polars as pl

from schuss.tables import notation
from schuss.tables.formats.grid import HEAD_ROWS
from schuss.tables.formats.source import Reading, Source


class Parquet(Source):
    description = "a Parquet file"
    flags = ("--header",)

    def __init__(self, stream: IO[bytes], reading: Reading) -> None:
        self._stream, self._chunk_bytes = stream, reading.chunk_bytes
        schema = self._scan().collect_schema()
        self.names = schema.names()
        if pl.String in schema.dtypes():
            head = self._scan().select(pl.col(pl.String)).head(HEAD_ROWS).collect()
            self.decimal = reading.decimal or notation.decimal_mark(head.get_columns(), reading.missing)

    def _scan(self) -> pl.LazyFrame:
        self._stream.seek(0)
        return pl.scan_parquet(self._stream)

    def chunks(self, columns: Sequence[int], as_text: Collection[int]) -> Iterator[list[pl.Series]]:
        rows = max(1, self._chunk_bytes // (8 * len(columns)))
        for start in range(0, self._scan().select(pl.len()).collect().item(), rows):
            frame = self._scan().select(pl.nth(columns)).slice(start, rows).collect()
            yield [_floats_or_text(cells, j in as_text) for j, cells in zip(columns, frame, strict=True)]


class Frame(Source):
    """A pandas or Polars data frame."""

    def __init__(self, frame: Any, reading: Reading) -> None:
        self.names = [str(name).strip() for name in frame.columns]
        self.has_header = list(frame.columns) != list(range(len(self.names)))
        self._columns = (
            list(frame) if isinstance(frame, pl.DataFrame) else [cells for _, cells in frame.items()]
        )
        heads = (_from_any(cells.head(HEAD_ROWS)) for cells in self._columns)
        self.decimal = notation.decimal_mark(
            [head for head in heads if head.dtype == pl.String], reading.missing
        )

    def chunks(self, columns: Sequence[int], as_text: Collection[int]) -> Iterator[list[pl.Series]]:
        yield [_floats_or_text(_from_any(self._columns[j]), j in as_text) for j in columns]


def _from_any(cells: Any) -> pl.Series:
    # Polars's own conversion from pandas needs PyArrow.
    if isinstance(cells, pl.Series):
        return cells
    values = cells.to_numpy()
    if values.dtype.kind in "fium":
        return pl.Series(str(cells.name), values, nan_to_null=True)
    text = [None if absent else str(cell) for cell, absent in zip(cells, cells.isna(), strict=True)]
    return pl.Series(str(cells.name), text, pl.String)


def _floats_or_text(cells: pl.Series, as_text: bool) -> pl.Series:
    if cells.dtype.is_nested() or cells.dtype == pl.Object:
        raise ValueError(
            f"Column {cells.name!r} holds {cells.dtype}, not numbers or text. Leave it out with --ignore"
        )
    cells = cells.alias("")
    if cells.dtype == pl.Duration:
        cells = cells.dt.total_microseconds() / 1e6
    return cells.cast(pl.Float64 if cells.dtype.is_numeric() and not as_text else pl.String)
