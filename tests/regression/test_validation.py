"""Dates, durations and nearly constant features in arrays and data frames."""

import numpy as np
import pandas as pd
import polars as pl
import pytest

import besovbnn as bb
from besovbnn.columns import find_time_columns
from besovbnn.validation import validate_data, validate_points

DATES = np.array(["1969-12-01", "2020-03-01"], dtype="datetime64[D]")
SECONDS = [-31 * 86400, 1583020800]
AWARE_DATES = pd.Series(DATES).dt.tz_localize("UTC").dt.tz_convert("Asia/Tokyo")
DURATIONS = np.array([-31, 18322], dtype="timedelta64[D]")
TIME_COLUMNS = {
    **{unit: DATES.astype(f"datetime64[{unit}]") for unit in ["M", "D", "h", "s", "us", "ns"]},
    **{f"duration {unit}": DURATIONS.astype(f"timedelta64[{unit}]") for unit in ["D", "ms", "ns"]},
    "date objects": DATES.tolist(),
    "datetime objects": DATES.astype("datetime64[s]").tolist(),
    "timedelta objects": DURATIONS.tolist(),
    "pandas index": pd.DatetimeIndex(DATES),
    "pandas time zone": AWARE_DATES,
    "pandas timestamps": AWARE_DATES.tolist(),
    "polars date": pl.Series(DATES),
    "polars time zone": pl.Series(AWARE_DATES.tolist()),
    "polars duration": pl.Series(DURATIONS.tolist()),
}


@pytest.mark.parametrize("name", TIME_COLUMNS)
def test_times_are_converted_to_seconds_in_any_unit_and_container(name):
    column = TIME_COLUMNS[name]
    assert validate_points("x", column).ravel().tolist() == SECONDS
    frame = (pl if "polars" in name else pd).DataFrame({"dose": [0.5, 1.5], "time": column})
    assert validate_points("x", frame).T.tolist() == [[0.5, 1.5], SECONDS]
    assert (find_time_columns(column), find_time_columns(frame)) == ([0], [1])


@pytest.mark.parametrize(
    "x",
    [
        np.array(["2020-01-01", "NaT"], dtype="datetime64[ns]"),
        np.array([1, "NaT"], dtype="timedelta64[s]"),
        [pd.Timestamp("2020-01-01"), pd.NaT],
        pd.DataFrame({"dose": [1, 2], "time": AWARE_DATES.where([True, False])}),
        pl.DataFrame({"dose": [1, 2], "time": [DATES.tolist()[0], None]}),
        np.ma.array(DATES, mask=[False, True]),
        np.ma.array([1, 2], mask=[False, True]),
    ],
)
def test_missing_value_raises_with_its_row(x):
    with pytest.raises(ValueError, match="x holds NaN or infinity, first in row 1"):
        validate_points("x", x)


@pytest.mark.parametrize(
    ("x", "is_constant"),
    [
        ([0.3, 0.1 + 0.2], True),
        ([-3e20, -(0.1 + 0.2) * 1e21], True),
        (np.nextafter(np.float32(0.3), np.float32([0, 1])), True),
        ([1.7e9, 1.7e9 + 1e-4], False),
        ([10**15, 10**15 + 7], False),
        ([0, 1e-30], False),
    ],
)
def test_only_rounding_error_is_removed_from_a_feature(x, is_constant):
    expected = [x[0], x[0]] if is_constant else list(x)
    assert validate_data(x, [0, 1])[0].ravel().tolist() == expected


def test_kernel_regression_is_invariant_to_date_unit_and_rounding_error():
    dates = np.datetime64("2020-01-01", "us") + np.arange(30) * np.timedelta64(1, "D")
    kernel_fit = bb.kernel_regression(dates, np.arange(30), bandwidth=5 * 86400)
    for unit in ["D", "s", "ns"]:
        assert kernel_fit.predict(dates[15:16].astype(f"datetime64[{unit}]")) == pytest.approx(15)
    kernel_fit = bb.kernel_regression([0.3, 0.1 + 0.2] * 10, [0, 2] * 10)
    assert kernel_fit.predict(np.float32([0.3])) == pytest.approx(1)
