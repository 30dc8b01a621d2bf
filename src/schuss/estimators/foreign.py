"""Data that lives elsewhere than in a NumPy array: Dask collections, and arrays on a device."""

from typing import Any


def handles(X: Any) -> bool:
    return False
