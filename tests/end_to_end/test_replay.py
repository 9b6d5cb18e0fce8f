"""A short stretch of benchmarks/data_gates.py: real flights and weather, as winter turns to spring."""

from dataclasses import replace

from benchmarks import data_gates, faults, histories


def test_real_weeks_pass_and_broken_ones_stop(with_tfdv, tmp_path):
    year = histories.flights()
    kept = year.periods.between(5, 16)
    spring = replace(year, rows=year.rows[kept], periods=year.periods[kept] - 5)

    stopped = data_gates.replay(spring, is_growing=False, folder=tmp_path)

    for checker in ("training", "scoring"):
        assert not any(stopped[checker][data_gates.UNTOUCHED])
        gross = [each for fault in (*faults.GROSS, faults.SWAPPED) for each in stopped[checker][fault]]
        assert len(gross) >= 4 and sum(gross) >= len(gross) - 1
    assert all(stopped["TFDV at 0.1"][data_gates.UNTOUCHED])
