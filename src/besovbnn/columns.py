"""The columns of arrays and data frames, and the conversion of dates and durations to seconds."""

from __future__ import annotations

__lazy_modules__ = ["narwhals"]

from datetime import UTC, date, datetime, time, timedelta
from typing import Any

import narwhals as nw
import numpy as np
from numpy.typing import NDArray

TIME_TYPES = (date, timedelta, np.datetime64, np.timedelta64)


def get_column_names(value: Any) -> list[str] | None:
    """Return the column names of a data frame (pandas, Polars, Arrow, ...), and None otherwise."""
    if hasattr(value, "columns") and nw.dependencies.is_into_dataframe(value):
        return [str(name) for name in nw.from_native(value).columns]
    return None


def convert_times(value: Any) -> Any:
    """Replace the dates in an array-like by seconds since 1970-01-01 UTC, and durations by seconds.

    A date without a time zone is taken as UTC. NaT and masked entries become NaN, and a data frame
    becomes an array. Any other `value` is returned unchanged.
    """
    if get_column_names(value):  # by column, because Polars casts dates to a frame's common type
        return np.column_stack([convert_times(column) for column in split_columns(value)])
    array = np.asarray(value)
    if array.dtype.kind in "mM":
        if np.datetime_data(array.dtype)[0] in ("Y", "M"):  # units of variable length
            array = array.astype(f"{array.dtype.kind}8[s]")
        array = np.divide(array - np.zeros((), array.dtype), np.timedelta64(1, "s"))
    elif _contains_times(array):
        array = np.vectorize(_convert_time_scalar, otypes=[object])(array)
    elif not np.ma.is_masked(value):
        return value
    return np.where(np.ma.getmask(value), np.nan, array)


def find_time_columns(value: Any) -> list[int]:
    """Return the indices of the columns of (n,) or (n, d) input that hold dates or durations."""
    return [index for index, column in enumerate(split_columns(value)) if _contains_times(column)]


def split_columns(value: Any) -> list[NDArray[Any]]:
    """Return each column of (n,) or (n, d) input as an array with its own dtype."""
    if get_column_names(value):
        return [column.to_numpy() for column in nw.from_native(value).iter_columns()]
    return list(np.atleast_2d(np.asarray(value).T))


def _contains_times(array: NDArray[Any]) -> bool:
    if array.dtype == object:
        return any(
            isinstance(item, TIME_TYPES) or hasattr(item, "start_time") for item in array.flat
        )
    return array.dtype.kind in "mM"


def _convert_time_scalar(item: Any) -> Any:
    item = getattr(item, "start_time", item)  # of a pandas Period
    if isinstance(item, np.datetime64 | np.timedelta64):
        return float(convert_times(item))
    if isinstance(item, date) and not isinstance(item, datetime):
        item = datetime.combine(item, time())
    if isinstance(item, datetime):
        item = item - datetime(1970, 1, 1, tzinfo=item.tzinfo and UTC)
    return item.total_seconds() if hasattr(item, "total_seconds") else item
