"""The flags for reading a table, which ``fit`` and ``predict`` share."""

import signal
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

if TYPE_CHECKING:
    from schuss.tables.formats.source import Reading

Table = Annotated[
    Path,
    Argument(
        help="CSV, TSV, Parquet, xlsx or svmlight, gzipped or not; a folder of them; or - for standard input."
    ),
]
Missing = Annotated[
    list[str] | None, Option(metavar="TEXT", help="A further marker of missing values. Repeatable.")
]
Decimal = Annotated[
    str | None, Option(metavar=".|,", help="The decimal mark, where the file leaves it unclear.")
]
DayFirst = Annotated[
    bool | None, Option("--day-first/--month-first", help="How to read dates such as 01/02/2024.")
]
Separator = Annotated[str | None, Option(metavar="CHAR", help="What separates cells: a character, or tab.")]
TextEncoding = Annotated[str, Option(metavar="NAME", help="The text's encoding, such as cp1252 or utf-16.")]
Header = Annotated[
    bool | None, Option("--header/--no-header", help="Whether the first row names the columns.")
]
Skip = Annotated[int | None, Option(help="How many rows stand above the table.")]
Sheet = Annotated[str | None, Option(metavar="NAME", help="Which sheet of a workbook to read.")]
Memory = Annotated[
    str | None,
    Option(metavar="SIZE", help="Such as 1GB; larger data are streamed. By default, half the machine's."),
]


def reading(missing: list[str] | None, separator: str | None, **flags: Any) -> "Reading":
    from schuss.tables.formats.source import Reading

    # Importing Polars adds a second handler of Ctrl-C, and the second exception would cut the clean-up short.
    signal.signal(signal.SIGINT, signal.getsignal(signal.SIGINT) or signal.default_int_handler)
    markers = tuple(marker.strip() for marker in missing or ())
    return Reading(markers, separator="\t" if separator in ("tab", r"\t") else separator, **flags)


def check_output(path: Path | None, *inputs: Path) -> None:
    """Refuses, before the work, an output that cannot be written or that would replace an input."""
    from schuss.tables import atomic

    if path is not None:
        atomic.check_writable(path)
        if path.is_file() and any(each.exists() and path.samefile(each) for each in inputs):
            raise ValueError(f"{path} is an input of this command. Write to another file")
