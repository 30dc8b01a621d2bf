"""What the commands print and write: results on standard output, everything else on standard error."""

import contextlib
import json
import math
import operator
import os
import sys
import unicodedata
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import IO, Any

from schuss.errors import unknown
from schuss.tables import atomic

_PICTURE_SUFFIXES = (".png", ".svg", ".pdf", ".jpg", ".jpeg", ".webp", ".eps", ".tif", ".tiff")
_TEXT_DIRECTIONS = frozenset(map(chr, [*range(0x202A, 0x202F), *range(0x2066, 0x206A)]))


def safe(text: object) -> str:
    r"""The text on one line, with every character that a terminal would act on written as an escape.

    >>> print(safe("[bold] \x1b[31mred\n"))
    [bold] \x1b[31mred\n
    """
    return "".join(
        ascii(letter)[1:-1]
        if letter in _TEXT_DIRECTIONS or unicodedata.category(letter) in ("Cc", "Cs", "Zl", "Zp")
        else letter
        for letter in str(text)
    )


def say(line: object = "") -> None:
    """Prints a line of the result."""
    _print(safe(line), sys.stdout)


def note(line: object) -> None:
    """Prints a line that is not part of the result."""
    _print(safe(line), sys.stderr)


def _print(text: str, stream: IO[str]) -> None:
    try:
        print(text, file=stream, flush=True)
    except BrokenPipeError:
        # A reader that has seen enough, such as head, must not cost the user the files still to be written.
        with Path(os.devnull).open("wb") as nowhere:
            os.dup2(nowhere.fileno(), stream.fileno())


def print_table(rows: Sequence[Sequence[object]]) -> None:
    """Prints rows in columns: the first aligned left, the others right. Floats get six digits."""
    cells = [[f"{cell:.6g}" if isinstance(cell, float) else safe(cell) for cell in row] for row in rows]
    widths = [max(map(_width, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        gaps = [" " * (width - _width(cell)) for cell, width in zip(row, widths, strict=True)]
        padded = [row[0] + gaps[0], *map(operator.add, gaps[1:], row[1:])]
        _print("  ".join(padded).rstrip(), sys.stdout)


def _width(text: str) -> int:
    """The places that it takes in a terminal: two for each Chinese, Japanese or Korean letter."""
    return len(text) + sum(unicodedata.east_asian_width(letter) in "WF" for letter in text)


def print_json(value: Any) -> None:
    """Prints strictly valid JSON: arrays become lists, and NaN and infinity become null."""
    _print(json.dumps(_plain(value), allow_nan=False), sys.stdout)


def _plain(value: Any) -> Any:
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, Mapping):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, (list, tuple)):
        return [_plain(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def check_picture(path: Path) -> None:
    """Raises before the work what `figure` would raise after it."""
    if path.suffix.lower() not in _PICTURE_SUFFIXES:
        raise unknown("The picture's extension", path.suffix, _PICTURE_SUFFIXES)
    atomic.check_writable(path)


@contextlib.contextmanager
def figure(path: Path, size: tuple[float, float] = (6.4, 4.8)) -> Iterator[Any]:
    """A Matplotlib figure of ``size`` inches that needs no screen, saved to ``path`` when the block ends."""
    from matplotlib.figure import Figure

    check_picture(path)
    drawing = Figure(figsize=size, layout="constrained")
    yield drawing
    with atomic.replacing(path) as temporary:
        drawing.savefig(temporary, dpi=150, bbox_inches="tight")
