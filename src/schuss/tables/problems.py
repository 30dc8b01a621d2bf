"""Gathers what stands in the way of a reading, so that one message tells it all, with the flags to add."""

import dataclasses
import os
import shlex
from collections import Counter
from collections.abc import Collection, Sequence

MOST_STRAYS = 60
"""Different cells of one column that a message lists. With more, the column is not what it was taken for."""
_MOST_DROPS = 100
"""Places at which a message advises leaving lines out. With more, they are rows that were cut up wrongly."""
_MOST_EXAMPLES = 10
"""Lines, or columns with the same fault, that a message names."""


def quoted(text: str) -> str:
    return repr(text[:60])


def listed(names: Sequence[str], most: int = _MOST_EXAMPLES) -> str:
    return ", ".join(map(repr, names[:most])) + ", ..." * (len(names) > most)


def flag(name: str, value: object) -> str:
    """As it is typed in a shell."""
    return f"--{name} {shlex.quote(str(value))}"


@dataclasses.dataclass(frozen=True)
class Cell:
    """A cell that a message is about."""

    column: str
    text: str
    file: str
    row: int
    line: int

    def __str__(self) -> str:
        return f"{quoted(self.text)} in data row {self.row} of {self.file} (line {self.line})"


class Problems:
    def __init__(self, many_files: bool = False) -> None:
        self._many_files = many_files
        self._files: list[str] = []
        self._lines: dict[str, list[str]] = {}
        self._line_counts = Counter[str]()
        self._line_flags: dict[str, None] = {}
        self._cells: dict[tuple[str, str], dict[str, tuple[Cell, str | None]]] = {}

    @classmethod
    def of_columns(cls, columns: Sequence["Problems"]) -> "Problems":
        """Those of the cells, which were gathered for each column apart."""
        whole = cls()
        whole._cells = {key: found for each in columns for key, found in each._cells.items()}
        return whole

    def __bool__(self) -> bool:
        return bool(self._files or self._lines or self._cells)

    def drop(self, file: str, lines: object) -> str:
        """The flag that leaves out these lines of this file."""
        return flag("drop", f"{os.path.basename(file)}:{lines}" if self._many_files else lines)

    def add_file(self, complaint: str) -> None:
        self._files += [complaint] * (complaint not in self._files and len(self._files) < _MOST_EXAMPLES)

    def add_line(self, complaint: str, file: str, line: int, text: str, advice: str) -> None:
        self._line_counts[complaint] += 1
        self._line_flags[advice] = None
        if len(examples := self._lines.setdefault(complaint, [])) < _MOST_EXAMPLES:
            examples.append(f"Line {line} of {file}, {quoted(text)}")

    def add_cell(self, complaint: str, cell: Cell, advice: str | None, sort: str = "") -> None:
        """``advice`` is the flag that settles it: None if there is none, or "" if the complaint says how.

        Of the cells of one ``sort``, only the first is quoted.
        """
        if len(cells := self._cells.setdefault((cell.column, complaint), {})) <= MOST_STRAYS:
            cells.setdefault(sort or cell.text, (cell, advice))

    def check(self, features: Collection[str] = ()) -> None:
        """Raises if there are any. ``features`` are the columns that the user can do without."""
        if not self:
            return
        sentences, by_column = [*self._files], dict[str, list[str | None]]()
        for complaint, examples in self._lines.items():
            more = self._line_counts[complaint] - len(examples)
            sentences.append(f"{'; '.join(examples)}{f' and {more:,} more' * bool(more)}: {complaint}")
        told: dict[tuple[str, frozenset[str]], tuple[str, list[str]]] = {}
        for (column, complaint), found in self._cells.items():
            (first, *others), advice = zip(*found.values(), strict=True)
            is_flood = len(found) > MOST_STRAYS
            rest = "many more" if is_flood else ", ".join(quoted(cell.text) for cell in others)
            sentence = f"Column {column!r} has {first}{f', and {rest}' * bool(rest)}"
            # Columns with the same cells, or the same question, share a sentence.
            key = complaint, frozenset(() if advice == ("",) else found)
            told.setdefault(key, (sentence, []))[1].append(column)
            by_column.setdefault(column, []).extend([None] if is_flood else advice)
        for (complaint, _), (sentence, (_, *alike)) in told.items():
            sentences.append(f"{sentence}{f' (likewise {listed(alike)})' * bool(alike)}: {complaint}")
        is_settled = len(self._line_flags) <= _MOST_DROPS
        flags = [each for each in self._line_flags if is_settled or not each.startswith("--drop")]
        for column, needed in by_column.items():
            if column in features and flag("categorical", column) in needed:
                flags.append(flag("categorical", column))
            elif None in needed and column in features:
                flags.append(flag("ignore", column))
            else:
                is_settled &= None not in needed
                flags += [each for each in needed if each and not each.startswith("--categorical")]
        if typed := " ".join(filter(None, dict.fromkeys(flags))):
            sentences.append(f"{'Mend the file, or' if is_settled else 'For the rest,'} add: {typed}")
        raise ValueError(". ".join(sentences))
