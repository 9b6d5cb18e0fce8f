import numpy as np
import pandas as pd
import pyarrow as pa

from shapeline.components.lib.checks.history import learn_history
from shapeline.components.lib.checks.policy import Policy
from shapeline.components.lib.checks.privacy import public_history
from shapeline.components.lib.checks.sample import Sample
from shapeline.components.lib.checks.validator import Subset, Validator
from shapeline.components.lib.core.contract import Contract, Derivation, Feature


def test_a_batch_of_one_day_may_have_one_weekday_though_its_date_is_private():
    times = pd.date_range("2024-01-01", periods=2000, freq="3h")
    busy_day = pd.date_range("2024-10-01", periods=200, freq="5min")
    derived = Derivation(sources=("at",), place="features.py, line 1", digest="")
    features = (
        Feature(name="at", dtype="datetime64[ns]", kind="ignore", transform_reads_as="datetime"),
        Feature(name="weekday", dtype="int64", derived=derived),
    )
    contract, used = Contract(features=features), [each.as_parsed for each in features]

    def sample(at, weekday):
        return Sample(pa.table({"at": at, "weekday": np.asarray(weekday, np.int64)}))

    history = public_history(learn_history(sample(times, times.weekday), used, None, ()), contract)

    def broken(rows):
        validator = Validator(history, "train", rows, used, contract)
        found = validator.validate([Subset("new", np.arange(len(rows)))], Policy(), "max_drift")
        return [each.feature for each in found.anomalies if each.severity == "error"]

    assert history.time_range == (0, 1999 * 3 * 3600)
    assert broken(sample(busy_day, busy_day.weekday)) == []
    assert broken(sample(times[-200:], np.ones(200))) == ["weekday"]
