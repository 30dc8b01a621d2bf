"""What a column learns from the training rows: the mean that fills its gaps, its labels, or its indices."""

import dataclasses
from functools import cached_property

import numpy as np
import polars as pl

from schuss.tables import notation
from schuss.tables.columns import Category, Column, Date, Measure, Number, Pairs, flattened

MOST_LABELS = 10**6
_SENTENCE_WORDS = 4
"""The names of people, places and products mostly have fewer."""


class Summary:
    def __init__(self, column: Column) -> None:
        self.column, self.present, self._missing, self._total = column, 0, 0, 0.0
        self._counts = pl.DataFrame(schema={"label": pl.String, "count": pl.Int64})
        self._indices = pl.Series(dtype=pl.UInt32)

    def add(self, values: pl.Series, counts: np.ndarray | None = None) -> None:
        """Each value stands for one row, or for its count of them."""
        if isinstance(self.column, Pairs):
            self._indices = pl.concat([self._indices, flattened(values)["index"]]).unique()
            return
        if isinstance(self.column, Measure):
            is_missing = values.is_null()
            self._total += float((values if counts is None else values * pl.Series(counts)).sum())
        elif len(self._counts) <= MOST_LABELS:
            vars(self).pop("_keys", None)
            is_missing, labels = values == "", values.alias("label")
            found = labels.value_counts() if counts is None else labels.to_frame().with_columns(count=counts)
            found = pl.concat([self._counts, found.cast({"count": pl.Int64})])
            self._counts = found.group_by("label").sum() if found["label"].n_unique() < len(found) else found
        else:
            return
        missing = int(is_missing.sum() if counts is None else counts @ is_missing.to_numpy())
        self._missing += missing
        self.present += (len(values) if counts is None else int(counts.sum())) - missing

    @property
    def is_empty(self) -> bool:
        return not (self.present or len(self._indices))

    @property
    def distinct(self) -> int:
        return len(self._counts) - bool(self._missing)

    @property
    def singles(self) -> int:
        """How many labels occur once."""
        return int((self._counts["count"] == 1).sum())

    @property
    def width(self) -> int:
        """How many categories there are, once spellings are merged."""
        return self._keys.n_unique()

    @cached_property
    def _keys(self) -> pl.Series:
        return notation.label_keys(self._counts["label"])

    @property
    def are_sentences(self) -> bool:
        spaces = self._counts["label"].str.count_matches(" ", literal=True)
        return (spaces >= _SENTENCE_WORDS - 1).sum() * 2 > self.distinct

    def learn(self, merges: bool = True) -> tuple[Column, list[str]]:
        """The column, ready to encode, and a line for each decision. ``merges`` joins a label's spellings."""
        column, notes = self.column, list[str]()
        if isinstance(column, Pairs):
            return dataclasses.replace(column, indices=tuple(self._indices.sort())), notes
        if isinstance(column, Category):
            return self._learn_labels(column, merges)
        assert isinstance(column, Measure)
        column = dataclasses.replace(column, fill=self._total / self.present)
        if isinstance(column, Date):
            order = {None: "", True: ", day first", False: ", month first"}[column.day_first]
            notes.append(f"read as days since {'midnight' if column.unit == 'time' else '1970-01-01'}{order}")
        if isinstance(column, Number):
            notes += ["any comma read as the decimal mark"] * (column.decimal == ",")
            notes += [f"read as numbers of {column.unit.strip()!r}"] * bool(column.unit)
        if self._missing:
            notes.append(f"{self._missing:,} missing, filled with the mean, {column.fill:.6g}")
        return column, notes

    def _learn_labels(self, column: Category, merges: bool) -> tuple[Column, list[str]]:
        if len(self._counts) > MOST_LABELS:
            raise ValueError(
                f"Column {column.name!r} has over {MOST_LABELS:,} categories. Leave it out with --ignore"
            )
        counts, merged = self._counts, list[str]()
        if merges:
            counts = counts.with_columns(key=self._keys)
        if merges and counts["label"].str.contains(r"[^\x00-\x7f]").any():  # normalising is slow
            counts = counts.with_columns(pl.col("label").str.normalize("NFC"))
        if merges and counts["key"].n_unique() < len(counts):
            spellings = counts.sort("count", "label", descending=[True, False])
            counts = spellings.unique("key", keep="first", maintain_order=True)
            others = spellings.join(counts, "key", maintain_order="left").filter(
                pl.col("label") != pl.col("label_right")
            )
            for label, usual in others.select("label", "label_right").head(1).rows():
                merged.append(
                    f"{len(others):,} other spelling(s) merged, such as {label[:60]!r} as {usual[:60]!r}"
                )
        labels = counts["label"].gather(counts["label"].arg_sort())  # several times quicker than sort
        gaps = f", one of them for {self._missing:,} missing" * bool(self._missing)
        notes = [f"{len(labels):,} categories{gaps}", *merged]
        lettered = labels.filter(labels.str.contains(r"\p{L}")) if merges else labels.clear()
        if len(lettered) and len(alike := lettered.filter(lettered.str.to_lowercase().is_duplicated())):
            notes.append(f"codes such as {alike[0][:60]!r} kept apart from their other letter cases")
        return dataclasses.replace(column, labels=tuple(labels.to_list())), notes
