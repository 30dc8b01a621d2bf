"""What every reader provides, and what the user can tell it."""

import codecs
import dataclasses
import io
import unicodedata
from collections.abc import Collection, Iterator, Sequence
from typing import IO

import polars as pl

from schuss.errors import count, unknown

LONGEST_LINE = 2**27


@dataclasses.dataclass(frozen=True)
class Reading:
    """The command's flags for reading a file. None leaves the matter to the file."""

    missing: tuple[str, ...] = ()
    decimal: str | None = None
    day_first: bool | None = None
    separator: str | None = None
    encoding: str = "utf-8"
    header: bool | None = None
    skip: int | None = None
    sheet: str | None = None
    expected: tuple[str, ...] = ()
    """Names that the table should have, which help to find its header."""
    chunk_bytes: int = 2**24

    def __post_init__(self) -> None:
        if self.decimal not in (None, ".", ","):
            raise unknown("--decimal", self.decimal, ["'.'", "','"])
        if self.separator is not None and (len(self.separator.encode()) != 1 or self.separator in '"\r\n'):
            raise ValueError(f"--separator must be one ASCII character or 'tab', not {self.separator!r}")
        if self.skip is not None:
            count("--skip", self.skip, least=0)
        try:
            "".encode(self.encoding)
        except LookupError:
            raise ValueError(f"--encoding {self.encoding!r} is unknown. Try cp1252 or utf-16") from None

    def format_flags(self) -> list[str]:
        """Those of the given flags that only some formats can obey."""
        given = {
            "--separator": self.separator is not None,
            "--encoding": codecs.lookup(self.encoding).name != "utf-8",
            "--header": self.header is True,
            "--no-header": self.header is False,
            "--skip": bool(self.skip),
            "--sheet": self.sheet is not None,
        }
        return [flag for flag, is_given in given.items() if is_given]


class Source:
    """One file's rows."""

    description: str
    flags: tuple[str, ...] = ()
    """The `Reading.format_flags` that this format obeys."""
    names: list[str]
    has_header = True
    decimal: str | None = None
    """The decimal mark that the file's first rows show."""
    usual_decimal: str | None = "."
    """The mark to assume when they show none."""
    notes: Sequence[str] = ()

    def chunks(self, columns: Sequence[int], as_text: Collection[int]) -> Iterator[list[pl.Series]]:
        """Some rows of these columns at a time, as floats or text. Those in ``as_text`` stay text."""
        raise NotImplementedError


def folded(name: str) -> str:
    """A column's name without its case, spaces and underscores."""
    return "".join(unicodedata.normalize("NFKC", name).casefold().replace("_", " ").split())


def text_blocks(stream: IO[bytes], reading: Reading, size: int) -> Iterator[bytes]:
    """The file from its start as UTF-8, in blocks of about ``size`` bytes that end where a row does."""
    stream.seek(0)
    text = io.TextIOWrapper(stream, reading.encoding)
    try:
        while start := text.read(size):
            yield (start + _rest_of_row(text, start)).encode().removeprefix(codecs.BOM_UTF8)
    finally:
        if not stream.closed:
            text.detach()


def _rest_of_row(text: IO[str], start: str) -> str:
    lines = [text.readline(LONGEST_LINE)]
    if len(lines[0]) >= LONGEST_LINE:
        raise ValueError(f"A line is longer than {LONGEST_LINE >> 20} MB")
    # A quoted cell may hold line breaks. A stray quote, as in 5'10", never closes, hence the limit.
    quotes = sum(part.count('"') for part in (start, lines[0]) if '"' in part)
    while quotes % 2 and lines[-1] and len(lines) < 10_000:
        lines.append(text.readline(LONGEST_LINE))
        quotes += lines[-1].count('"')
    return "".join(lines)
