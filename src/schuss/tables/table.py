"""A file, a folder of files, standard input or a data frame, as chunks of named columns."""

import contextlib
import dataclasses
import functools
import gzip
import re
import shutil
import sys
import tempfile
import zlib
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import IO, Any

import polars as pl

from schuss.errors import suggestion
from schuss.tables import notation
from schuss.tables.formats.delimited import Delimited
from schuss.tables.formats.grid import Grid
from schuss.tables.formats.source import Reading, Source, folded, text_blocks
from schuss.tables.formats.svmlight import Svmlight, is_svmlight
from schuss.tables.formats.typed import Frame, Parquet

_TABLE_FILE = re.compile(r"(?i).*\.(csv|tsv|tab|parquet|pq|xls[xmb]?|ods|svm|svmlight|libsvm)(\.gz)?")


@dataclasses.dataclass
class Chunk:
    """Some consecutive rows of one file. Each column holds floats, text or svmlight's pairs."""

    cells: dict[str, pl.Series]
    file: str
    rows_above: int
    decimal: str | None
    """The decimal mark that the file shows."""
    assumed_decimal: str | None
    """The mark with which its floats were read."""

    def __len__(self) -> int:
        return len(next(iter(self.cells.values())))

    def first(self, name: str, where: pl.Series) -> "Cell | None":
        """The first cell of a column at which ``where`` holds."""
        if not where.any():
            return None
        row = where.arg_true()[0]
        value = str(self.cells[name][row] or "").strip()
        return Cell(name, value, f"data row {self.rows_above + row + 1} of {self.file}")


@dataclasses.dataclass(frozen=True)
class Cell:
    """A cell that a message is about."""

    column: str
    text: str
    place: str

    def __str__(self) -> str:
        return f"Column {self.column!r} has {self.text[:60]!r} in {self.place}"


class Table:
    """Rows from one or more sources, which have the first one's columns, in any order."""

    def __init__(
        self, files: Mapping[str, Callable[[], AbstractContextManager[Source]]], reading: Reading
    ) -> None:
        self._files, self.reading = files, reading
        self.name = next(iter(files))
        self._opened = contextlib.ExitStack()
        self._first = self._opened.enter_context(files[self.name]())
        self.names, self.has_header, self.notes = self._first.names, self._first.has_header, self._first.notes
        self.is_svmlight, self.is_grid = isinstance(self._first, Svmlight), isinstance(self._first, Grid)

    def find(self, name: str) -> str:
        """The column that a user means by a name, or by a position counted from 1, or from -1 at the end."""
        width = len(self.names)
        if name not in self.names and re.fullmatch("-?[0-9]{1,9}", name) and 0 < abs(int(name)) <= width:
            return self.names[int(name) - (int(name) > 0)]
        return self.names[_positions([name], self.names, self.name)[0]]

    def chunks(self, names: Sequence[str], as_text: Collection[str] = ()) -> Iterator[Chunk]:
        """Reads these columns. Those not in ``as_text`` come as floats wherever they are plainly numbers."""
        unobeyed, last = self.reading.format_flags(), list(self._files)[-1]
        for file, opener in self._files.items():
            with contextlib.nullcontext(self._first) if file == self.name else opener() as source:
                # In a folder of mixed formats, it is enough that one file obeys a flag.
                unobeyed = [flag for flag in unobeyed if flag not in source.flags]
                if unobeyed and file == last:
                    raise ValueError(f"{unobeyed[0]} does not apply to {file}, which is {source.description}")
                if not source.has_header and len(source.names) != len(self.names):
                    raise ValueError(
                        f"{file} has {len(source.names)} columns, but {self.name} has {len(self.names)}"
                    )
                columns = _positions(names, source.names if source.has_header else self.names, file)
                spelled = {j for j, name in zip(columns, names, strict=True) if name in as_text}
                mark, rows = source.decimal or source.usual_decimal, 0
                with _naming(file, self.reading):
                    for found in source.chunks(columns, spelled):
                        cells = {
                            name: column
                            if name in as_text
                            else notation.plain(column, mark, self.reading.missing)
                            for name, column in zip(names, found, strict=True)
                        }
                        if len(found[0]):
                            yield Chunk(cells, file, rows, source.decimal, mark)
                        rows += len(found[0])

    def close(self) -> None:
        self._opened.close()


def open_table(path: Path, reading: Reading) -> contextlib.closing[Table]:
    """A context manager for a file, a folder of files or, as ``-``, standard input."""
    paths = _folder(path) if str(path) != "-" and path.is_dir() else [path]
    names = ["standard input" if str(path) == "-" else str(path) for path in paths]
    files = {
        name: functools.partial(_open, path, name, reading) for name, path in zip(names, paths, strict=True)
    }
    return contextlib.closing(Table(files, reading))


def frame_table(frame: Any, reading: Reading) -> Table:
    """A pandas or Polars data frame."""
    return Table({"the data frame": lambda: contextlib.nullcontext(Frame(frame, reading))}, reading)


def _folder(folder: Path) -> list[Path]:
    paths = [path for path in folder.iterdir() if not path.name.startswith((".", "_", "~$"))]
    if inner := next((path for path in paths if path.is_dir()), None):
        raise ValueError(f"{folder} holds the folder {inner.name!r}, but only a folder of files can be read")
    if not paths:
        raise ValueError(f"{folder} holds no files")
    tables = [path for path in paths if _TABLE_FILE.fullmatch(path.name)] or paths
    # Padding the numbers puts part-2 before part-10.
    return sorted(
        tables, key=lambda path: (re.sub(r"\d+", lambda found: found[0].zfill(20), path.name), path)
    )


@contextlib.contextmanager
def _open(path: Path, name: str, reading: Reading) -> Iterator[Source]:
    with contextlib.ExitStack() as opened:
        stream: IO[bytes] = sys.stdin.buffer if str(path) == "-" else opened.enter_context(path.open("rb"))
        if str(path) == "-" or not stream.seekable():
            pipe, stream = stream, opened.enter_context(tempfile.TemporaryFile())
            shutil.copyfileobj(pipe, stream)
        with _naming(name, reading):
            if _start(stream).startswith(b"\x1f\x8b"):
                stream = opened.enter_context(gzip.open(stream))  # type: ignore[arg-type]
            source = _reader(stream, reading)(stream, reading)
        yield source


def _start(stream: IO[bytes]) -> bytes:
    stream.seek(0)
    start = stream.read(4)
    stream.seek(0)
    return start


def _reader(stream: IO[bytes], reading: Reading) -> Callable[[IO[bytes], Reading], Source]:
    start = _start(stream)
    if not start:
        raise ValueError("It is empty")
    if start == b"PAR1":
        return Parquet
    if start in (b"PK\x03\x04", b"\xd0\xcf\x11\xe0"):
        from schuss.tables.formats.workbook import Workbook

        return Workbook
    text = next(text_blocks(stream, reading, 2**16), b"").decode()
    return Svmlight if reading.separator is None and is_svmlight(text) else Delimited


@contextlib.contextmanager
def _naming(file: str, reading: Reading) -> Iterator[None]:
    """Puts the file's name in a reader's errors."""
    try:
        yield
    except UnicodeError:
        raise ValueError(
            f"{file} is not {reading.encoding} text. Say what it is, as in --encoding cp1252 or utf-16"
        ) from None
    except (EOFError, zlib.error, gzip.BadGzipFile, pl.exceptions.PolarsError) as error:
        raise ValueError(f"{file} is damaged or cut short ({str(error).splitlines()[0]})") from None
    except ValueError as error:
        raise ValueError(f"{file}: {error}") from None


def _positions(wanted: Sequence[str], names: Sequence[str], file: str) -> list[int]:
    exact, asked = {name: j for j, name in enumerate(names)}, set(wanted)
    loose: dict[str, list[int]] = {}
    for j, name in enumerate(names):
        if name not in asked:
            loose.setdefault(folded(name), []).append(j)
    positions = []
    for name in wanted:
        found = [exact[name]] if name in exact else loose.pop(folded(name), [])
        if len(found) != 1:
            listed = ", ".join(repr(name[:40]) for name in names[:12]) + ", ..." * (len(names) > 12)
            raise ValueError(
                f"{file} has no column {name!r}.{suggestion(name, names) or f' It has {listed}'}"
            )
        positions += found
    return positions
