"""How people write missing values, numbers, dates and labels.

``1,234`` and ``01/02/2024`` can each be read in two ways. The functions here return both readings, with null
where a cell has none, and leave the choice to whoever has seen the whole column.
"""

from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple

import polars as pl

BLANKS = (
    *("", "?", "NA", "N/A", "n/a", "NaN", "nan", "NULL", "null", "<NA>", "NaT", "\\N"),
    *("#N/A", "#DIV/0!", "#VALUE!", "#REF!", "#NAME?", "#NUM!", "#NULL!"),
)
"""Missing in any column."""
_NO_NUMBER = r"(?i)^([-–—.*?_]+|n[./]?[ad]\.?|nan|null|none|nil|missing|unknown)$"
"""Missing among numbers and dates, though each could be a category."""

_SPACES = " \t\r\n\0\u00a0\u200b\u202f\u3000\ufeff"
_EXPONENT = "([eE][+-]?[0-9]+)?"
_DECORATED = (
    r"^(?<open>\()?(?<sign>[+-])?(?<currency>\p{Sc})? ?(?<inner>-)?"
    r"(?<digits>[.,]?[0-9](?:[0-9.,' ]*[0-9])?\.?(?:[eE][+-]?[0-9]+)?)(?<tail>-)?"
    r"(?<unit> ?[%‰\p{Sc}]|[\p{L}°]{1,3}| [\p{L}°][\p{L}/^0-9]{0,9})?(?<close>\))?$"
)
_MOMENT = (
    r"^(?<date>[0-9]{4}[-/.][0-9]{1,2}[-/.][0-9]{1,2}|[0-9]{4}[-/][0-9]{2}"
    r"|[0-9]{1,2}[-/.][0-9]{1,2}[-/.][0-9]{4}|[0-9]{1,2}[-/][0-9]{1,2}[-/][0-9]{2}|(?:[0-9]{2}\.){2}[0-9]{2}"
    r"|[0-9]{1,2}[- ][A-Z]{3,9}[- ][0-9]{2,4}|[A-Z]{3,9} [0-9]{1,2},? [0-9]{4})?"
    r"(?:(?:^|T|,? )(?<hour>[01]?[0-9]|2[0-4]):(?<minute>[0-5][0-9])(?::(?<second>[0-6][0-9](?:\.[0-9]+)?))?"
    r" ?(?<half>[AP]M)? ?(?:Z|UTC|GMT|(?<side>[+-])(?<hours>[0-9]{2}):?(?<minutes>[0-9]{2})?)?)?$"
)


class Readings(NamedTuple):
    """Cells read with a decimal point and with a comma, or with the day first and with the month first."""

    first: pl.Series
    second: pl.Series
    units: pl.Series


def spelled(cells: pl.Series, missing: Collection[str]) -> pl.Series:
    """Text without the spaces around it, and null where it is missing."""
    text = cells.cast(pl.String).str.strip_chars(_SPACES)
    return text.set(text.is_in([*BLANKS, *missing]).fill_null(False), None)


def measured(cells: pl.Series, missing: Collection[str]) -> pl.Series:
    """`spelled`, for cells that should hold numbers or dates."""
    text = spelled(cells, missing)
    if text.str.contains(r"[^\x00-\x7f]").any():
        # Normalising alone would turn 10² into 102.
        text = text.str.replace_all("[⁰¹²³⁴-⁹]+", "^$0").str.normalize("NFKC")
        text = text.str.replace_many(["−", "’"], ["-", "'"])
    return text.set(text.str.contains(_NO_NUMBER).fill_null(False), None)


def plain(cells: pl.Series, decimal: str | None, missing: Collection[str]) -> pl.Series:
    """The cells as floats if each is a bare number or missing, and otherwise as they are. This is quick."""
    if cells.dtype != pl.String or decimal is None:
        return cells
    if decimal == "," and cells.str.contains(".", literal=True).any():
        return cells
    text = cells if decimal == "." else cells.str.replace(",", ".", literal=True)
    values = text.cast(pl.Float64, strict=False)
    if not values.is_finite().any() or measured(cells.filter(values.is_null()).unique(), missing).count():
        return cells
    return values


def numbers(text: pl.Series) -> Readings:
    """Reads `measured` text such as ``1 234,5``, ``+13%``, ``($5.00)`` and ``39 mm``."""
    part = pl.col
    parts = text.str.extract_groups(_DECORATED).struct.unnest()
    minuses = pl.sum_horizontal(part("sign").eq_missing("-"), part("open", "inner", "tail").is_not_null())
    sound = (part("open").is_null() == part("close").is_null()) & (minuses <= 1)

    def reading(decimal: str, group: str) -> pl.Expr:
        thousands = (
            f"[1-9][0-9]{{0,2}}([{group}' ][0-9]{{3}})+|[1-9][0-9]?([{group}][0-9]{{2}})+[{group}][0-9]{{3}}"
        )
        valid = part("digits").str.contains(f"^([0-9]*|{thousands})([{decimal}][0-9]*)?{_EXPONENT}$")
        bare = part("digits").str.replace_many([group, "'", " ", decimal], ["", "", "", "."])
        return pl.when(sound & valid).then(bare.cast(pl.Float64, strict=False) * (1.0 - 2.0 * minuses))

    # Symbols stand with or without a space, but letters that touch the digits may be a code: 3G, 1st.
    unit = pl.concat_str("currency", part("unit").str.replace(r"^ ([%‰\p{Sc}])", "$1"), ignore_nulls=True)
    return Readings(*parts.select(point=reading(".", ","), comma=reading(",", "."), unit=unit))


def dates(text: pl.Series) -> Readings:
    """Reads `measured` dates and times as days since 1970 (in UTC, given an offset), or since midnight."""
    part = pl.col
    parts = text.str.to_uppercase().str.extract_groups(_MOMENT).struct.unnest()
    hour, minute, second, hours, minutes = (
        part(name).cast(pl.Float64).fill_null(0) for name in ("hour", "minute", "second", "hours", "minutes")
    )
    hour = pl.when(part("half").is_null()).then(hour).otherwise(hour % 12 + 12 * (part("half") == "PM"))
    offset = (hours * 60 + minutes) * (1 - 2 * part("side").eq_missing("-").cast(pl.Float64))
    time = ((hour * 60 + minute - offset) * 60 + second) / 86400
    date = part("date").str.replace_all("[-/., ]+", "-").str.replace("^([0-9]{4}-[0-9]+)$", "${1}-01")

    def reading(order: str) -> pl.Expr:
        patterns = [f"{start}-{year}" for start in (order, "%d-%B", "%B-%d") for year in ("%y", "%Y")]
        iso = pl.when(date.str.contains("^[0-9]{4}")).then(date.str.to_date("%Y-%m-%d", strict=False))
        day = iso.otherwise(pl.coalesce(date.str.to_date(pattern, strict=False) for pattern in patterns))
        return (
            pl.when(date.is_null() & part("hour").is_not_null()).then(0).otherwise(day.cast(pl.Int32)) + time
        )

    unit = pl.when(date.is_null()).then(pl.lit("time")).otherwise(pl.lit("date"))
    return Readings(*parts.select(day=reading("%d-%m"), month=reading("%m-%d"), unit=unit))


def decimal_mark(columns: Sequence[pl.Series], missing: Collection[str]) -> str | None:
    """The decimal mark on which these columns of text agree, if their numbers show one."""
    if not columns:
        return None
    text = measured(pl.concat(columns), missing)
    point, comma, _ = numbers(text)
    column = pl.Series(range(len(columns))).repeat_by(pl.Series(map(len, columns))).explode().drop_nulls()
    cells = pl.DataFrame({"column": column, "point": point.is_not_null(), "comma": comma.is_not_null()})
    fits = cells.filter(text.is_not_null()).group_by("column").agg(pl.all().all())
    shown = fits.filter(pl.col("point") != pl.col("comma"))["point"].unique().to_list()
    return None if len(shown) != 1 else "." if shown[0] else ","


def label_keys(labels: pl.Series) -> pl.Series:
    """What the spellings of one label share. Short codes keep their case: Aa and AA are different genotypes.

    >>> label_keys(pl.Series(["Biscoe.", "BISCOE", "Yes", "Aa", "7.0"])).to_list()
    ['biscoe', 'biscoe', 'yes', 'Aa', '7']
    """
    text = (
        pl.first().str.normalize("NFKC").str.replace_all(r"\s+", " ").str.replace(r"^(-?[0-9]+)\.0+$", "$1")
    )
    word = text.str.to_lowercase().str.strip_suffix(".")
    is_word = word.str.contains(r"\p{L}{4}|^(yes|no|on|off)$")
    return labels.to_frame("label").select(pl.when(is_word).then(word).otherwise(text)).to_series()


def per_distinct(cells: pl.Series, function: Callable[[pl.Series], pl.Series]) -> pl.Series:
    """``function(cells)``, worked out once for each distinct cell."""
    distinct = cells.unique()
    results = function(distinct)
    return cells.replace_strict(distinct, results, return_dtype=results.dtype) if len(cells) else results
