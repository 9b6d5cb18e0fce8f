"""Real tables in their order in time, cut into the weeks that a scheduled job would see."""

import runpy
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

SLIDING_WEEKS = 8
_EXAMPLE = Path(__file__).parents[1] / "pipelines/examples/weekly_loop/make_data.py"


@dataclass(frozen=True)
class History:
    name: str
    rows: pd.DataFrame
    label: str
    time: str
    periods: pd.Series
    """Each row's period, counted from 0."""

    def period(self, number: int) -> pd.DataFrame:
        return self.rows[self.periods == number]

    def windows(self, is_growing: bool) -> Iterator[tuple[int, pd.DataFrame]]:
        """Yield each period that has one after it, with the training file that ends on it."""
        for last in range(SLIDING_WEEKS - 1, self.periods.max()):
            first = 0 if is_growing else last - SLIDING_WEEKS + 1
            yield last, self.rows[self.periods.between(first, last)]


def by_week(name: str, rows: pd.DataFrame, label: str, time: str) -> History:
    times = pd.to_datetime(rows[time])
    return History(name, rows, label, time, (times - times.min().normalize()).dt.days // 7)


def flights() -> History:
    """Take the flights of the weekly loop's example: a twelfth of nycflights13, with each hour's weather."""
    rows = runpy.run_path(str(_EXAMPLE))["read_flights"]()
    return by_week("flights", rows.drop(columns="flight_id"), "late", "time_hour")


def bike(folder: Path) -> History:
    """Read two years of Capital Bikeshare's hourly counts (Fanaee-T and Gama, 2013)."""
    rows = pd.concat([pd.read_csv(folder / f"{split}.csv.gz") for split in ("train", "test")], ignore_index=True)
    rows["dteday"] = pd.to_datetime(rows["dteday"]).dt.strftime("%Y-%m-%d")
    return by_week("bike", rows, "cnt", "dteday")
