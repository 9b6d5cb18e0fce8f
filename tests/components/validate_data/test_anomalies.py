import numpy as np
import pytest
from scipy.spatial.distance import jensenshannon

from shapeline.components.compute_statistics.settings import StatisticsSettings
from shapeline.components.compute_statistics.step import compute_statistics
from shapeline.components.lib.core.errors import DataError, SpecError


def draw(rng, rows):
    """Draw the sorts of column on which a comparison of histograms is apt to see a shift that is not there."""
    return {
        "normal": rng.normal(size=rows),
        "outliers": rng.pareto(0.7, rows),
        "mostly_zero": rng.lognormal(5, 2, rows) * (rng.random(rows) < 0.08),
        "coin": rng.integers(2, size=rows),
        "die": rng.integers(1, 7, rows),
        "town": [f"t{number}" for number in rng.integers(300, size=rows)],
    }


@pytest.mark.parametrize("test_rows", [5, 70, 3000])
def test_two_samples_of_one_distribution_show_no_skew(new_job, rng, test_rows):
    found = new_job(draw(rng, 3000), eval=draw(rng, test_rows), test=draw(rng, test_rows)).validate()
    assert len(found.skew) == 12 and [each for each in found.anomalies if each.reason != "rare"] == []


def test_a_new_category_and_a_rare_blank_are_warnings(new_job):
    train = {"c": ["a", "b"] * 50, "x": [1, 2] * 50}
    job = new_job(
        train, eval={"c": ["a", "b"] * 49 + ["z", "z"], "x": [1, 2] * 50}, test={**train, "x": [None, 2] + [1, 2] * 49}
    )
    found = job.validate()
    assert found.verdict == "warned" and len(job.accepted("test")["x"]) == 100
    assert [(a.feature, a.splits, a.severity) for a in found.anomalies] == [
        ("x", ["test"], "warning"),
        ("c", ["eval"], "warning"),
    ]
    assert found.anomalies[1].summary == "In the eval split, feature 'c' has new values in 2 of 100 rows."


def test_an_input_gone_blank_stops_the_run_unless_allowed(new_job):
    job = new_job({"x": [1, 2] * 20}, test={"x": [None] * 20})
    with pytest.raises(DataError, match="blank in 20 of 20 rows"):
        job.validate()
    assert job.validate(on_anomaly="warn").verdict == "warned"


def test_skew_is_scipys_divergence_and_stops_the_run_only_past_a_given_limit(new_job):
    job = new_job({"c": ["a", "b"] * 500}, test={"c": (["a"] * 9 + ["b"]) * 100})
    found = job.validate()
    assert found.skew[0].divergence == pytest.approx(jensenshannon([0.5, 0.5], [0.9, 0.1], base=2) ** 2)
    assert [anomaly.severity for anomaly in found.anomalies] == ["warning"]
    with pytest.raises(DataError, match=r"0.147; '[ab]': [19]0%, against 50% in train"):
        job.validate(max_skew=0.1)
    assert job.validate(max_skew=0.2).verdict != "failed"


def as_baseline(job, **settings):
    compute_statistics(job.table, job.statistics, StatisticsSettings(**settings))
    return job.statistics.parent.uri


def errors(job, baseline="", **settings):
    found = job.validate(baseline, on_anomaly="warn", **settings)
    return {each.feature: each.summary for each in found.anomalies if each.severity == "error"}


def test_what_is_broken_stops_a_run_and_what_has_moved_only_past_a_given_limit(new_job, rng):
    baseline = as_baseline(new_job(draw(rng, 2000)))
    assert new_job(draw(rng, 2000)).validate(baseline).verdict != "failed"

    changed = draw(rng, 2000)
    changed["normal"] += 1
    moved = new_job(changed)
    assert [each.feature for each in moved.validate(baseline).anomalies if each.reason == "moved"] == ["normal"]
    assert set(errors(moved, baseline, max_drift=0.1)) == {"normal"}

    changed["outliers"] *= 100
    changed["die"] = [None if row % 5 < 2 else value for row, value in enumerate(changed["die"])]
    with pytest.raises(DataError, match="'die' is blank in 800 of 2,000 rows"):
        new_job(changed).validate(baseline)
    assert set(errors(new_job(changed), baseline)) == {"outliers", "die"}


@pytest.mark.parametrize("dropped", [0, 300])
@pytest.mark.parametrize("added", [100, 1000])
def test_new_rows_are_not_hidden_by_the_old_ones_beside_them(new_job, rng, added, dropped):
    pay, size = rng.normal(50_000, 9000, 9000 + added).round(), rng.normal(70, 20, 9000 + added).round(1)
    baseline = as_baseline(new_job({"pay": pay[:9000], "size": size[:9000]}))
    assert errors(new_job({"pay": pay[dropped:], "size": size[dropped:]}), baseline) == {}

    pay[9000:] /= 1000
    size[9000:] = 70

    assert set(errors(new_job({"pay": pay[dropped:], "size": size[dropped:]}), baseline)) == {"pay", "size"}


def test_a_class_that_has_become_five_times_commoner(new_job, rng):
    def labelled(rate):
        return new_job({"x": rng.normal(size=1500), "y": np.where(rng.random(1500) < rate, "bad", "ok").tolist()})

    baseline = as_baseline(labelled(0.02), label=["y"])
    for rate, expected in ((0.03, set()), (0.1, {"y"})):
        job = labelled(rate)
        job.infer(label=["y"])
        assert set(errors(job, baseline)) == expected


def test_one_code_with_a_leading_zero_is_no_change_of_type(new_job, rng):
    codes = rng.integers(10_000, 10_050, 600)
    baseline = as_baseline(new_job({"zip": codes[:500]}))

    assert errors(new_job({"zip": [*map(str, codes), "00501"]}), baseline) == {}


def test_a_baseline_with_no_history_still_stops_what_is_broken(with_tfdv, new_job, rng):
    def rows(month):
        return draw(rng, 1000) | {
            "month": rng.choice(month, 1000),
            "export": [max(month)] * 1000,
            "price": rng.uniform(5, 50, 1000).round(2),
        }

    earlier = new_job(rows([1, 2]))
    baseline = as_baseline(earlier)
    (earlier.statistics / "history.json").remove()
    assert errors(new_job(rows([3])), baseline) == {}

    broken = rows([3]) | {"price": [9.99] * 1000, "town": [f"T-{number}" for number in range(1000)]}
    broken["normal"] *= 100
    assert set(errors(new_job(broken), baseline)) >= {"price", "normal"}


def test_a_wider_float_is_not_drift(new_job):
    baseline = new_job({"x": np.array([0.1, 0.7] * 500, "float32")})
    baseline.profile()
    assert new_job({"x": [0.1, 0.7] * 500}).validate(baseline.statistics.uri).drift[0].divergence == 0


def test_columns_that_came_went_or_changed_since_the_baseline(new_job):
    baseline = new_job({"gone": [1, 2], "changed": [1, 2]})
    baseline.profile()
    found = new_job({"new": [1, 2], "changed": ["a", "b"]}).validate(baseline.statistics.uri, on_anomaly="warn")
    assert {a.feature: a.severity for a in found.anomalies} == {"gone": "error", "changed": "error", "new": "warning"}


def test_a_baseline_that_is_no_run_is_refused(new_job, tmp_path):
    with pytest.raises(SpecError, match="holds no statistics"):
        new_job({"x": [1, 2]}).validate(str(tmp_path))


def test_the_gate_needs_no_tfdv(without_tfdv, new_job, rng):
    baseline = as_baseline(new_job({"x": rng.uniform(1, 2, 200), "y": ["a", "b"] * 100}))
    job = new_job({"x": rng.uniform(100, 200, 200), "y": ["a", "b"] * 99 + ["a", None]})
    job.infer(label=["y"])
    with pytest.raises(DataError, match="1 anomaly and 1 bad row of 200, in 'x' and 'y'"):
        job.validate(baseline)


def test_a_column_that_has_stuck_at_one_value_is_drift(new_job):
    baseline = new_job({"sensor": [1, 2, 3, 4] * 50, "snapshot": [2023] * 200})
    baseline.profile()
    job = new_job({"sensor": [0] * 200, "snapshot": [2024] * 200})
    assert [anomaly.feature for anomaly in job.validate(baseline.statistics.uri, on_anomaly="warn").anomalies] == [
        "sensor"
    ]


def test_large_samples_of_one_distribution_barely_diverge(new_job, rng):
    assert errors(new_job(draw(rng, 20_000), test=draw(rng, 20_000)), max_skew=0.004) == {}
