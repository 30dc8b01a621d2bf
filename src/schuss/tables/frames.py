"""Data frames in Python, encoded by the same columns and rules as files are.

A column's type settles its kind where it can. Text is surveyed as a file's cells are. Learning needs only a
small `Profile` of each column, so a frame may come in parts.
"""

import dataclasses
import functools
import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from schuss.tables import cells, notation, roles
from schuss.tables.cells import Cells
from schuss.tables.columns import Boolean, Category, Column, Date, Measure, Number
from schuss.tables.encoding import Encoding
from schuss.tables.formats.source import Reading
from schuss.tables.problems import Problems, quoted
from schuss.tables.summary import Summary
from schuss.tables.survey import FIRST_NUMBERS, Survey
from schuss.tables.table import Chunk, positions_of
from schuss.threads import side_by_side

_FRAME = "the data frame"
_SURVEYED = 500
"""Each text is surveyed at least once, and as often as it would occur in this many rows."""
_ENOUGH_TO_JUDGE = 1000
"""Rows. In a stream's shorter first batch, a category looks like an identifier or a constant."""
_OF_FILES = (
    r" \(line 0\)|\. (Mend the file, or|For the rest,) add: .*"
    r"|,? (or see|Use|Say which)[^.]*--.*?(?=\. Column|$)"
)
"""The parts of a message that name lines and flags."""
_READING = Reading(every_row=True)


class Profile(NamedTuple):
    """What learning needs of a column: ``values`` that occur ``counts`` times, and a ``sample`` to survey."""

    kind: str
    values: pl.Series
    counts: np.ndarray
    sample: pl.Series
    as_labels: Any = None
    """For numbers whose name says that they may be codes, their profile as text."""

    @classmethod
    def of(cls, column: Cells, name: str = "") -> "Profile":
        if (counts := column.counts()) is not None:
            values, counts = column.values.filter(counts > 0), counts[counts > 0]
            repeats = -(-counts * min(_SURVEYED, counts.sum()) // max(counts.sum(), 1))
            return cls(column.kind, values, counts, values.gather(np.repeat(np.arange(len(counts)), repeats)))
        present = numbers = column.values.cast(pl.Float64).to_numpy()
        if np.isnan(total := numbers.sum()):
            total = (present := numbers[~np.isnan(numbers)]).sum()
        ends = [present.min(), present.max()] * (len(present) > FIRST_NUMBERS) if len(present) else []
        mean = total / len(present) if np.isfinite(total) and len(present) else 0.0
        counts = np.array([len(present), len(numbers) - len(present)])
        sample = pl.Series(np.append(present[:FIRST_NUMBERS], ends))
        as_labels = (
            cls.of(column.as_text()) if column.kind == cells.NUMBER and roles.names_key(name) else None
        )
        return cls(column.kind, pl.Series([float(mean), None]), counts, sample, as_labels)


def profile(frame: Any) -> list[Profile]:
    return list(map(Profile.of, cells.read(frame, range(frame.shape[1])), cells.names_of(frame)))


def encode_first(frame: Any, streams: bool = False) -> tuple[Encoding, Any, list[str]]:
    """The encoding that a frame teaches, its features, and a line for each thing that the user must know."""
    names, columns = cells.names_of(frame), cells.read(frame, range(frame.shape[1]))
    encoding, notes = learn(
        names,
        [side_by_side(Profile.of, len(frame), columns, names)],
        streams and len(frame) < _ENOUGH_TO_JUDGE,
    )
    by_name = dict(zip(names, columns, strict=True))
    X, _ = _encode(encoding, [by_name[each.name] for each in encoding.columns], len(frame))
    return encoding, X, notes


def learn(
    names: Sequence[str], parts: Sequence[list[Profile]], keeps_all: bool = False
) -> tuple[Encoding, list[str]]:
    if len(set(names)) < len(names):
        raise ValueError(f"X has two columns named {next(name for name in names if names.count(name) > 1)!r}")
    by_column = list(zip(*parts, strict=True))
    are_numbers = all(each.kind in (cells.NUMBER, cells.BOOLEAN) for part in parts for each in part)
    columns, notes = [], list[str]()
    rows, found = sum(part[0].counts.sum() for part in parts if part), [Problems() for _ in names]
    learn_one = functools.partial(_learn_column, keeps_all or are_numbers)
    for name, (column, reasons) in zip(
        names, side_by_side(learn_one, rows, names, by_column, found), strict=True
    ):
        columns += [column] * (column is not None)
        if line := re.sub(r" \(--[^)]*\)", "", "; ".join(reasons)):
            notes.append(f"{name}: {line}" if column else f"Left out {name!r}: {line}")
    _check(Problems.of_columns(found), knows_rows=False)
    if not columns:
        raise ValueError(f"X has no column to fit. {'. '.join(notes)}")
    return Encoding(tuple(filter(None, columns))), notes


def _learn_column(
    insists: bool, name: str, profiles: Sequence[Profile], problems: Problems
) -> tuple[Column | None, list[str]]:
    if strange := [each.kind for each in profiles if each.kind not in cells.KINDS]:
        return None, [f"{strange[0]}, which is neither numbers nor text"]
    filled = [each for each in profiles if each.sample.count()]
    kinds, reasons = {each.kind for each in filled}, list[str]()
    if len(kinds) > 1:
        raise ValueError(
            f"Column {name!r} holds {' in one part and '.join(sorted(kinds))} in another. Give it one type"
        )
    kind = kinds.pop() if kinds else cells.TEXT
    column: Column | None
    if kind in (cells.DATE, cells.TIME):
        column = Date(name, unit=kind)
    elif kind == cells.CATEGORY:  # a declared level is neither a blank nor another's spelling
        column = Category(name, labels=notation.BLANKS)
    elif kind == cells.BOOLEAN or (kind == cells.TEXT and _are_words(filled)):
        column = Boolean(name) if kind == cells.BOOLEAN else Category(name)
    else:
        survey = Survey(
            name, _READING, told=roles.CATEGORY if _are_codes(filled) else None, is_insisted=insists
        )
        for each in filled:
            survey.add(_chunk(name, each.sample), int(each.counts[0]) if kind == cells.NUMBER else None)
        column, reasons = survey.column(problems), survey.notes
    if column is None:
        return None, reasons
    if kind == cells.NUMBER and isinstance(column, Category):
        profiles = [each.as_labels or each for each in profiles]
    elif kind == cells.NUMBER:  # in a file, 20240331 may be a date
        column, reasons = Number(name), []
    summary = Summary(column)
    for each in profiles:
        summary.add(_clean(column, Cells(each.kind, each.values), Problems()), each.counts)
    if summary.is_empty:
        return None, ["no values"]
    if (
        kind != cells.CATEGORY
        and isinstance(column, Category)
        and not insists
        and (rule := roles.first_to_hold(roles.CATEGORIES, summary))
    ):
        return None, [rule.reason.replace("(--features keeps it)", '(the type "category" keeps it)')]
    column, decisions = summary.learn(merges=kind != cells.CATEGORY)
    return column, [
        *reasons * (kind == cells.NUMBER),
        *(each for each in decisions if re.search("missing|merged", each)),
    ]


def _are_words(profiles: Sequence[Profile]) -> bool:
    """Whether no text is anything like a number, a date or NA, which spares a survey."""
    return not any(
        each.values.str.contains(r"^\W*(\d|NA\W*$)|\d{4}|\W\d\d?\W+\d|-\d\d$").any() for each in profiles
    )


def _are_codes(profiles: Sequence[Profile]) -> bool:
    """Whether all the texts are digits, and repeat. Numbers would hardly have been made text."""
    texts = [each.values.drop_nulls() for each in profiles if each.kind == cells.TEXT]
    if not texts or not all(each.str.contains("^[0-9]+$").all() for each in texts):
        return False
    return 2 * pl.concat(texts).n_unique() <= sum(each.counts.sum() for each in profiles)


def encode(encoding: Encoding, frame: Any, sparse: bool | None = None) -> tuple[Any, list[str]]:
    """A later frame's features, and a line for each column with gaps or unseen levels."""
    return _encode(encoding, _columns(encoding, frame), len(frame), sparse)


def column(frame: Any, name: str) -> np.ndarray:
    """One column of numbers, by a name in the model."""
    (found,) = cells.read(frame, positions_of([name], cells.names_of(frame), {}, _FRAME))
    problems = Problems()
    values = _clean(Number(name), found, problems).to_numpy()
    _check(problems)
    return values if found.codes is None else values[found.codes]


def with_new_levels(encoding: Encoding, frame: Any) -> tuple[Encoding, np.ndarray]:
    """An encoding that knows this frame's levels too, and the features before which those are inserted."""
    columns, places = list(encoding.columns), list[int]()
    for at, (column, found) in enumerate(zip(columns, _columns(encoding, frame), strict=True)):
        if isinstance(column, Category):
            seen = _clean(column, Cells(cells.TEXT, Profile.of(found.as_text()).values), Problems())
            if len(unseen := seen.filter(column.positions(seen).is_null())):
                (summary := Summary(column)).add(unseen)
                labels = summary.learn()[0].labels  # type: ignore[attr-defined]
                columns[at] = dataclasses.replace(column, labels=column.labels + labels)
                places += [encoding.starts[at + 1]] * len(labels)
    wider = dataclasses.replace(encoding, columns=tuple(columns)) if places else encoding
    return wider, np.array(places, int)


def _columns(encoding: Encoding, frame: Any) -> list[Cells]:
    names, wanted = cells.names_of(frame), [column.name for column in encoding.columns]
    if list(frame.columns) == list(range(len(names))) and not set(wanted) <= set(names):
        names = encoding.names_by_position(len(names), _FRAME)
    found = cells.read(frame, positions_of(wanted, names, {}, _FRAME))
    for name, each in zip(wanted, found, strict=True):
        if each.kind not in cells.KINDS:
            raise ValueError(f"Column {name!r} holds {each.kind}, not numbers or text")
    return found


def _is_typed(column: Column, found: Cells) -> bool:
    """Whether the cells' own numbers are the column's."""
    if isinstance(column, Date):
        return column.unit.startswith(found.kind) or not found.values.count()
    return isinstance(column, Measure) and found.values.dtype != pl.String


def _encode(
    encoding: Encoding, columns: list[Cells], rows: int, sparse: bool | None = None
) -> tuple[Any, list[str]]:
    problems, reading = Problems(), encoding.reading(_READING)
    columns = [
        each if _is_typed(column, each) else each.as_text()
        for column, each in zip(encoding.columns, columns, strict=True)
    ]
    pairs = list(zip(encoding.columns, columns, strict=True))

    def clean(column: Column, each: Cells) -> pl.Series:
        exact = column.exact_positions(each.values) if isinstance(column, Category) else None
        return _clean(column, each, problems, reading) if exact is None else exact

    values = side_by_side(clean, rows, encoding.columns, columns)
    if problems:  # read every row, so that the message names the right ones
        problems = Problems()
        for column, each in pairs:
            _clean(
                column,
                each if each.codes is None else Cells(each.kind, each.values.gather(each.codes)),
                problems,
                reading,
            )
        _check(problems)
    codes = [each.codes for each in columns]
    placed = [
        column.positions(each) if isinstance(column, Category) else each
        for column, each in zip(encoding.columns, values, strict=True)
    ]
    X = encoding.matrix(placed, encoding.is_sparse(rows) if sparse is None else sparse, codes)
    return X, list(_unknown(encoding.columns, values, placed, codes))


def _unknown(
    columns: Sequence[Column], texts: list[pl.Series], values: list[pl.Series], codes: list[Any]
) -> Iterator[str]:
    for column, text, each, rows in zip(columns, texts, values, codes, strict=True):
        if count := column.unknown(each, rows):
            first = rows[each.is_null().to_numpy()[rows].argmax()] if isinstance(column, Category) else None
            example = "" if first is None else f", such as {quoted(text[int(first)] or '(missing)')}"
            yield f"{column.name}: {count:,} {column.unknown_fate}{example}"


def _clean(column: Column, found: Cells, problems: Problems, reading: Reading = _READING) -> pl.Series:
    if found.values.dtype == pl.String or isinstance(column, Category):
        return column.read(_chunk(column.name, found.values.cast(pl.String)), reading, problems)
    numbers = Number(column.name, unit=column.unit) if isinstance(column, Number) else Number(column.name)
    return numbers.read(_chunk(column.name, found.values.cast(pl.Float64)), reading, problems)


def _chunk(name: str, values: pl.Series) -> Chunk:
    return Chunk({name: values}, _FRAME, 0, np.broadcast_to(0, len(values)), None, ".")


def _check(problems: Problems, knows_rows: bool = True) -> None:
    """Raises the message that a file would get, without its lines and flags."""
    try:
        problems.check()
    except ValueError as error:
        message = re.sub(_OF_FILES, "", str(error))
        message = message if knows_rows else re.sub(r"data row \d+ of ", "", message)
        raise ValueError(
            f'{message}. Convert the column to numbers, dates or the type "category", with gaps as missing'
            " values"
        ) from None
