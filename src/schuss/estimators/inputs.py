"""What users pass as X, y and weights, as the arrays that `schuss.linear` takes.

Plain numeric arrays skip scikit-learn's checks, which cost more than a small fit. Whether X is finite comes
out of the first sum over it, and a sparse matrix is checked by whatever reads it.
"""

import math
import sys
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_array, column_or_1d, validate_data

from schuss.errors import DataWarning
from schuss.linear.data import validation
from schuss.linear.terms import Terms
from schuss.text import safe

COLUMN_FACTS = ("n_features_in_", "feature_names_in_", "_encoding", "_fills")
_PACKAGE = str(Path(__file__).parent.parent)


class Vectors(NamedTuple):
    """What comes with X, a value for each row, under the names that messages use."""

    y: Any
    sample_weight: Any = None
    offset: Any = None
    clusters: Any = None


def is_plain(X: Any) -> bool:
    return type(X) is np.ndarray and X.ndim == 2 and X.dtype.kind in "fiub" and X.shape[1] > 0


def is_frame(X: Any) -> bool:
    return hasattr(X, "columns") and (hasattr(X, "iloc") or hasattr(X, "to_series"))


def holds_numbers(frame: Any) -> bool:
    """Whether all its columns are of numeric or boolean types."""
    return all(
        kind.kind in "fiubc" if hasattr(kind, "kind") else kind.is_numeric() or str(kind) == "Boolean"
        for kind in set(frame.dtypes)
    )


def warn(message: str, kind: type[Warning]) -> None:
    """From the first caller outside this package."""
    level, frame = 2, sys._getframe(1)
    while frame.f_back and frame.f_code.co_filename.startswith(_PACKAGE):
        level, frame = level + 1, frame.f_back
    warnings.warn(message, kind, stacklevel=level)


def report(notes: list[str]) -> None:
    if notes:
        warn(". ".join(map(safe, notes)), DataWarning)


def check_order(X: Any, vectors: Vectors) -> None:
    """Warns of a pandas vector that has X's index in another order, since rows are matched by position."""
    for name, vector in zip(vectors._fields, vectors, strict=True) if hasattr(X, "reindex") else ():
        if not hasattr(vector, "reindex") or X.index.equals(vector.index) or len(vector) != len(X):
            continue
        if X.index.to_flat_index().symmetric_difference(vector.index.to_flat_index(), sort=False).empty:
            message = f"{name} has the index of X in another order, and rows are matched by position"
            warn(f"{message}. Pass {name}.loc[X.index], or an array if the order is meant", DataWarning)


def names_in(X: Any) -> dict[str, Any]:
    """What scikit-learn records of X's columns."""
    validate_data(blank := BaseEstimator(), X, skip_check_array=True)
    return vars(blank)


def first_features(estimator: Any, X: Any, streams: bool = False) -> tuple[Any, dict[str, Any]]:
    """X, and what a fit will record of its columns. The estimator is left as it is."""
    if is_plain(X) and len(X):
        return X, {"n_features_in_": X.shape[1]}
    if hasattr(X, "collect_schema") and not hasattr(X, "to_series"):
        raise ValueError("X is a lazy frame. Pass X.collect()")
    facts = names_in(X)
    if not is_frame(X) or holds_numbers(X) or not len(X):
        array = _converted(estimator, X, least_rows=1)
        facts["n_features_in_"] = array.shape[1]
        if not is_frame(X):
            return array, facts
        if not np.isnan(means := _means(array)).any():
            return array, facts | {"_fills": means}
    from schuss.tables import frames

    encoding, X, notes = frames.encode_first(X, streams)
    report(notes)
    return X, facts | {"_encoding": encoding}


def _means(array: Any) -> np.ndarray:
    with np.errstate(all="ignore"):
        return np.asarray(array.mean(axis=0, dtype=np.float64)).ravel()


def later_features(estimator: Any, X: Any, least_rows: int = 1) -> Any:
    """X, checked against the columns that were fitted, and encoded as they were."""
    facts = vars(estimator)
    if (
        is_plain(X)
        and X.shape[1] == facts["n_features_in_"]
        and len(X) >= least_rows
        and "feature_names_in_" not in facts
        and "_encoding" not in facts
    ):
        return X
    if encoding := estimator._encoding:
        if is_frame(X):
            return encoded(encoding, X)
        if np.shape(X)[1:] != (encoding.width,):
            raise ValueError(
                "The model was fitted to a table, so X must be a data frame"
                f" with such columns as {encoding.columns[0].name!r}"
            )
        return _converted(estimator, X, least_rows)
    if getattr(X, "ndim", 2) != 2:
        _converted(estimator, X, least_rows)  # it says how to reshape
    converted = X if hasattr(X, "shape") else _converted(estimator, X, least_rows)
    validate_data(estimator, converted, reset=False, skip_check_array=True)
    if not is_frame(X) or estimator._fills is None or not len(X):
        return _converted(estimator, converted, least_rows)
    return filled(estimator._fills, X)


def filled(fills: Any, frame: Any) -> Any:
    """The rows for a model of plain numbers with these means."""
    if holds_numbers(frame) and not np.isnan(_means(array := _converted(None, frame, 1))).any():
        return array
    from schuss.tables.encoding import Encoding

    return encoded(Encoding.of_numbers(frame.columns, len(fills), fills), frame)


def encoded(encoding: Any, frame: Any) -> Any:
    from schuss.tables import frames

    X, notes = frames.encode(encoding, frame)
    report(notes)
    return X


def terms_of(facts: Mapping[str, Any]) -> Terms:
    names = facts.get("feature_names_in_")
    if encoding := facts.get("_encoding"):
        # The names of a model from ``schuss fit`` are those of its features.
        return encoding.terms(None if encoding.target else names)
    return Terms(facts["n_features_in_"], names)


def offsets(encoding: Any, X: Any, offset: Any, n_rows: int) -> np.ndarray | None:
    """Those that were given, or else those in the column that ``schuss fit`` was told of."""
    if offset is None and encoding and encoding.offset and is_frame(X):
        from schuss.tables import frames

        return encoding.offsets(frames.column(X, encoding.offset.name))
    return weights(offset, n_rows, "offset")


def _converted(estimator: Any, X: Any, least_rows: int) -> Any:
    if np.ma.is_masked(X):
        raise ValueError("X has masked values. Fill in or drop them first")
    if (
        validation.is_sparse(X)
        and X.ndim == 2
        and X.dtype.kind != "c"
        and X.shape[1]
        and X.shape[0] >= least_rows
    ):
        return X
    array = check_array(
        X,
        accept_sparse=True,
        ensure_all_finite=False,
        ensure_min_samples=least_rows,
        estimator=estimator,
        input_name="X",
    )
    return numbers("X", array) if array.dtype.kind in "OmM" else array


def vector(estimator: Any, y: Any) -> np.ndarray:
    """y as one column, of its own type."""
    if type(y) is np.ndarray and y.ndim == 1 and y.dtype.kind != "c":
        return y
    if y is None:
        raise ValueError(f"{type(estimator).__name__} requires y to be passed, but the target y is None")
    if np.ma.is_masked(y):
        raise ValueError("y has masked values. Drop those rows first")
    if hasattr(getattr(y, "dtype", None), "numpy_dtype") and y.dtype.kind in "biu" and not y.isna().any():
        y = y.astype(y.dtype.numpy_dtype)  # scikit-learn would make floats of a nullable type
    return column_or_1d(y, warn=True)


def numbers(name: str, values: Any) -> np.ndarray:
    try:
        if (found := np.asarray(values)).dtype.kind not in "mM":
            return found.astype(np.float64, copy=False)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must hold only numbers: {error}") from None
    # As numbers they would be in their type's own unit, and a missing one would be -9e18.
    raise ValueError(f"{name} holds dates or durations. Convert them to numbers, such as days or seconds")


def weights(values: Any, n_rows: int, name: str = "sample_weight") -> np.ndarray | None:
    """An optional number for each row, or one for all."""
    if values is None:
        return None
    found = numbers(name, values)
    return found if found.ndim else np.full(n_rows, found)


def _column(labels: Any) -> np.ndarray:
    values = np.asarray(labels)
    if values.dtype.kind != "O":
        return values
    return np.array([None if each is None or each != each else str(each) for each in values], object)


def group_codes(labels: Any) -> tuple[np.ndarray, int]:
    """Each row's cluster, counted from 0, and how many there are."""
    if not hasattr(labels, "factorize"):
        import polars as pl

        labels = labels if isinstance(labels, pl.Series) else pl.Series(_column(labels), nan_to_null=True)
        codes = labels.rank("dense").cast(pl.Int64).fill_null(0).to_numpy() - 1
    else:
        codes = labels.array.codes if hasattr(labels, "cat") else labels.factorize()[0]
    if codes.min(initial=0) < 0:
        raise ValueError("clusters has missing values. Give those rows a cluster, or drop them")
    return codes.astype(np.float64), int(codes.max(initial=0)) + 1


def classes_of(labels: np.ndarray) -> np.ndarray:
    """The distinct labels, sorted, if they can be classes."""
    try:
        classes = _distinct(labels)
    except TypeError:
        raise ValueError("y mixes labels of different kinds, or has missing values (None or NaN)") from None
    if classes.dtype.kind in "mM" and np.isnat(classes).any():
        raise ValueError("y contains NaT, which is not a class")
    if classes.dtype.kind in "fO":
        for label in classes.tolist():
            if label is None or (isinstance(label, float) and not math.isfinite(label)):
                raise ValueError("y contains NaN, infinity or None, which is not a class")
            if isinstance(label, float) and not label.is_integer():
                raise ValueError(
                    f"Unknown label type: y is continuous, with values such as {label!r}. Use GDRegressor, or"
                    " whole numbers or text as labels"
                )
    return classes


def _distinct(labels: np.ndarray) -> np.ndarray:
    """`np.unique`, without its sort of all the rows where they are Python objects or two numbers."""
    if labels.dtype.kind == "O":
        return np.array(sorted(set(labels.tolist())), object)
    if labels.dtype.kind in "fiub" and len(labels):
        low, high = labels[labels.argmin()], labels[labels.argmax()]
        if low < high and np.count_nonzero((labels == low) | (labels == high)) == len(labels):
            return np.array([low, high])
    return np.unique(labels)


def positions(labels: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """Each label's place among classes that may not hold it."""
    try:
        places = classes.searchsorted(labels)
        known = classes.take(places, mode="clip") == labels
    except TypeError:
        matches = labels.astype(object)[:, None] == classes.astype(object)
        places, known = matches.argmax(axis=1), matches.any(axis=1)
    if np.count_nonzero(known) < len(labels):
        stranger = labels[~known].tolist()[0]
        raise ValueError(f"y contains {stranger!r}, which is not among the classes {classes.tolist()}")
    return places.astype(np.float64)


def target(y: np.ndarray, classes: np.ndarray | None) -> np.ndarray:
    """y as floats: its numbers, or each label's place among the classes, which must hold them all."""
    if classes is None:
        return numbers("y", y)
    places = y == classes[1] if len(classes) == 2 else np.searchsorted(classes, y)
    return places.astype(np.float64)
