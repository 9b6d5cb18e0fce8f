"""Values, shares and times as the findings write them."""

import numpy as np

from shapeline.components.lib.artifacts.history import Holds

_LAST_SECOND = 1e13


def figure(number: float) -> str:
    """Write a value of the data: 0.0839 and 48,000,000."""
    return f"{number:,.0f}" if 1e5 <= abs(number) < 1e15 else f"{number:.6g}"


def percent(share: float) -> str:
    return f"{share:.0%}" if share in (0, 1) or 0.01 <= share <= 0.99 else f"{share:.2%}"


def shown_time(time: float, holds: Holds) -> str:
    """Write seconds since 1970 as a date, and any other time as the number that it is."""
    if holds != "dates" or abs(time) > _LAST_SECOND:
        return figure(time)
    return str(np.datetime64(round(time), "s").astype("datetime64[D]"))
