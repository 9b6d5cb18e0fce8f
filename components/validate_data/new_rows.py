"""Which rows of a training file its baseline has not seen, whichever split they fall in."""

import numpy as np

from shapeline.components.lib.artifacts.findings import NEW_SPLIT
from shapeline.components.lib.artifacts.history import History
from shapeline.components.lib.artifacts.table import FILE_COLUMN
from shapeline.components.lib.checks.sample import Sample
from shapeline.components.lib.checks.signals import what_it_holds
from shapeline.components.lib.checks.validator import Batch
from shapeline.components.lib.checks.wording import shown_time
from shapeline.components.lib.core.contract import Contract
from shapeline.components.lib.core.wording import counted

_FEWEST_ROWS = 20


def batches_to_judge(sample: Sample, history: History, contract: Contract) -> tuple[list[Batch], list[Batch]]:
    """Give the new rows and then all rows; and, where no time tells which are new, the places where they may be."""
    everything = Batch(NEW_SPLIT, np.arange(len(sample)))
    later = _outside_the_baselines_time(sample, history, contract)
    if later and history.time == contract.split_time:
        return [later, everything], []
    files = sample.column(FILE_COLUMN).to_numpy()
    in_train_files = np.flatnonzero(np.isin(files, files[sample.rows_in("train")]))
    batches = [later] if later and len(later.rows) >= _FEWEST_ROWS else []
    probes = own_files(sample)
    added = round(len(sample) - history.rows / sample.stride)
    if _FEWEST_ROWS <= added < len(in_train_files):
        probes += [_end(sample, in_train_files[-added:], "last"), _end(sample, in_train_files[:added], "first")]
    # A window that slides has not grown. Whatever the number of its new rows, one of these is mostly made of them.
    size = len(in_train_files)
    while (size := size // 3) >= _FEWEST_ROWS:
        probes.append(_end(sample, in_train_files[-size:], "last"))
    return [*batches, everything], probes


def own_files(sample: Sample) -> list[Batch]:
    """Give eval and test, where they came in files of their own."""
    files = sample.column(FILE_COLUMN).to_numpy()
    rows = {split: sample.rows_in(split) for split in ("train", "eval", "test")}
    return [
        Batch(split, rows[split], f"the {split} split")
        for split in ("test", "eval")
        if len(rows[split]) and not np.isin(files[rows[split]], files[rows["train"]]).any()
    ]


def _end(sample: Sample, rows: np.ndarray, which: str) -> Batch:
    return Batch(NEW_SPLIT, rows, f"the {which} {counted(round(len(rows) * sample.stride), 'row')}")


def _outside_the_baselines_time(sample: Sample, history: History, contract: Contract) -> Batch | None:
    clock = next((each for each in contract.features if each.name == history.time and not each.shape), None)
    if clock is None or history.time_range is None or what_it_holds(clock) not in ("dates", "numbers"):
        return None
    times, (first, last) = sample.times(clock), history.time_range
    # A date of 1970 or none at all is what a new row has when its date is the column that broke.
    own = history.features.get(clock.name)
    is_new_blank = np.isnan(times) & (own is not None and not own.signals["value"].band("blank").usual)
    rows = np.flatnonzero((times > last) | (times < first - (last - first)) | is_new_blank)
    if not len(rows):
        return None
    return Batch(NEW_SPLIT, rows, f"the rows after {shown_time(last, what_it_holds(clock))}")
