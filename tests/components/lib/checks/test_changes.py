import numpy as np
import pytest


def population(rng, rows):
    """Columns of the kinds that tempt a false alarm: heavy tails, mostly zeros or blanks, and many rare values."""
    return {
        "height": rng.normal(170, 10, rows).round(1).astype("float32"),
        "income": rng.lognormal(11, 1, rows).round(),
        "claim": rng.pareto(1.0, rows),
        "arrears": rng.poisson(2, rows) * (rng.random(rows) < 0.1),
        "stars": rng.choice(5, rows, p=[0.02, 0.03, 0.05, 0.3, 0.6]),
        "member": rng.random(rows) < 0.3,
        "bonus": [value if rng.random() < 0.06 else None for value in rng.normal(5, 1, rows)],
        "plan": rng.choice(["basic", "plus", "max"], rows, p=[0.7, 0.29, 0.01]).tolist(),
        "town": [f"town{min(number, 50_000)}" for number in rng.zipf(1.3, rows)],
        "street": [f"street{number}" for number in rng.integers(2500, size=rows)],
        "vector": list(rng.normal(size=(rows, 4))),
        "tags": [["red", "green", "blue"][:count] for count in rng.integers(1, 4, rows)],
    }


@pytest.fixture
def model_on(model_of, rng):
    return lambda rows: model_of(population(rng, rows), shapes={"tags": {"shape": (None,)}})


@pytest.mark.parametrize("trained_rows", [60, 5000])
def test_fresh_samples_of_any_size_pass(model_on, rng, trained_rows):
    model = model_on(trained_rows)
    for rows in (1, 1, 1, 2, 3, 5, 10, 30, 100, 1000, 30_000):
        found = model.findings(population(rng, rows))
        assert found.verdict != "failed", [each.describe() for each in found.anomalies]


def test_each_change_is_named_and_no_other_column(model_on, rng):
    model, new = model_on(5000), population(rng, 1000)
    new["height"] = new["height"] / 2.54
    new["income"] = new["income"] * 12
    new["arrears"] = new["arrears"] / 100
    new["bonus"] = [None] * 1000
    new["plan"][:100] = ["Basic"] * 100
    new["town"] = [town.upper() for town in new["town"]]
    new["vector"] = [vector * 10 for vector in new["vector"]]
    new["member"] = ~new["member"]

    errors = model.errors(new)

    assert set(errors) == {"height", "income", "arrears", "bonus", "plan", "town", "vector", "member"}
    assert errors["plan"] == "Feature 'plan' has values in a new spelling in 100 of 1,000 rows."
    assert errors["bonus"] == "Feature 'bonus' is blank in 1,000 of 1,000 rows."


def test_a_changed_unit_shows_in_a_few_rows(model_of, rng):
    model = model_of({"rate": rng.uniform(5, 30, 3000), "amount": rng.uniform(1000, 40_000, 3000)})

    assert set(model.errors({"rate": [0.1, 0.2, 0.15], "amount": [2000, 3000, 4000]})) == {"rate"}
    assert set(model.errors({"rate": [10], "amount": [2_000_000]})) == {"amount"}


def test_one_odd_cell_is_only_a_warning(model_of, rng):
    def rows(count):
        return {"a": list(rng.random(count)), "b": list(rng.random(count)), "c": ["x", "z"] * (count // 2)}

    model, new = model_of(rows(2000)), rows(500)
    new["a"][0], new["b"][1], new["c"][2] = 999_999.0, None, "w"

    found = model.findings(new)

    assert found.verdict == "warned"
    assert [each.summary for each in found.anomalies] == [
        "Feature 'a' is far outside its range in 1 of 500 rows.",
        "Feature 'b' is blank in 1 of 500 rows.",
        "Feature 'c' has new values in 1 of 500 rows.",
    ]


def test_decimals_that_training_stored_as_float32_are_within_its_range(model_of):
    model = model_of({"share": np.array([0.1, 0.7] * 500, "float32")})

    assert model.findings({"share": [0.1, 0.7] * 500}).verdict == "passed"


def week(rng, number, rows=1000):
    serial = np.arange(rows) + number * rows
    return {
        "amount": rng.random(rows),
        "customer_id": serial,
        "loan": serial + 10_000,
        "order_id": [f"o{each // 5}" for each in serial],
        "batch": [f"b{each // 100}" for each in serial],
        "signup": np.datetime64("2024-01-01T00:00:00") + serial * 600,
        "created": 1_700_000_000 + serial * 600,
        "booked": 20240101 + serial // 100,
        "year": 2015 + serial // 200,
        "period": [f"2024-W{each // 200 + 1:02}" for each in serial],
        "month": 1 + (serial // 150 + 8 * number) % 12,
        "store_id": rng.integers(1, 13, rows),
    }


def test_ids_and_times_may_move_on_but_not_break(model_of, rng):
    model = model_of(week(rng, 0))

    later = model.findings(week(rng, 1))
    assert later.verdict != "failed", [each.describe() for each in later.anomalies]
    assert {"loan", "month", "period"} <= {each.feature for each in later.anomalies if each.reason == "moved"}

    broken = week(rng, 1)
    broken["created"] *= 1000
    broken["year"] -= 2000
    broken["month"] *= 100
    broken["store_id"] += 100
    broken["period"] = ["unknown"] * 1000
    assert set(model.errors(broken)) == {"created", "year", "month", "store_id", "period"}


@pytest.mark.parametrize(
    ("earlier", "later"),
    [
        ([20241229, 20241230, 20241231], [20250101, 20250102]),
        (["2024-W11", "2024-W12", "2024-W13"], ["2024-W14"]),
        (["2024-W50", "2024-W51", "2024-W52"], ["2025-W01"]),
        ([10, 11, 12], [1]),
        ([1, 2, 3, 4], [5]),
        ([f"c{number}" for number in range(60)], [f"c{number}" for number in range(60, 90)]),
    ],
)
@pytest.mark.parametrize("is_shuffled", [False, True])
def test_a_counter_moves_on_whatever_its_name(model_of, rng, earlier, later, is_shuffled):
    values = np.repeat(earlier, 600 // len(earlier))
    model = model_of({"x": (rng.permutation(values) if is_shuffled else values).tolist()})

    assert model.errors({"x": np.repeat(later, 180 // len(later)).tolist()}) == {}


def test_faults_in_a_rare_flag_or_in_a_few_rows(model_of, rng):
    def rows():
        return {"x": rng.normal(size=1500).round(2), "vip": rng.choice(["no", "yes"], 1500, p=[0.94, 0.06]).tolist()}

    model, marked = model_of(rows()), rows()
    marked["x"][::12] = -999

    assert model.errors(rows() | {"vip": ["no"] * 1500}) == {
        "vip": "Feature 'vip' is stuck at 'no' in 1,500 of 1,500 rows."
    }
    assert model.errors(marked) == {"x": "Feature 'x' is -999 in 125 of 1,500 rows."}


def test_faults_in_series_vectors_prose_and_dates(model_of, rng):
    means, words = rng.normal(0, 0.5, 64), [f"word{number}" for number in range(300)]

    def rows(count, start):
        return {
            "series": [rng.normal(size=size).tolist() for size in rng.integers(60, 80, count)],
            "vector": list(means + rng.normal(size=(count, 64))),
            "review": [" ".join(rng.choice(words, 12)) for _ in range(count)],
            "day": np.datetime64("2024-01-01T00:00:00") + (start + np.arange(count)) * 3600,
        }

    model, new = model_of(rows(400, 0), shapes={"series": {"shape": (None,)}}), rows(100, 400)
    assert model.findings(new).verdict == "passed"

    broken = {
        "series": [series[:3] for series in new["series"]],
        "vector": [vector[::-1] for vector in new["vector"]],
        "review": ["[object Object]"] * 100,
        "day": np.datetime64("1970-01-20T00:00:00") + np.arange(100),
    }
    reasons = {each.feature: each.reason for each in model.findings(broken).anomalies if each.severity == "error"}
    assert reasons == {"series": "length", "vector": "rearranged", "review": "stuck", "day": "unit"}


def test_a_days_low_and_high_that_have_changed_places(model_of, rng):
    def days(count):
        low = rng.normal(10, 6, count).round(1)
        return {"low": low, "high": low + rng.uniform(1, 4, count).round(1)}

    model, new = model_of(days(300)), days(28)

    assert model.errors(new) == {}
    assert model.errors({"low": new["high"], "high": new["low"]})["low"].endswith("swapped with 'high'.")


def test_a_batch_past_the_sample_is_judged_in_shares(model_of, rng):
    model, new = model_of({"x": rng.normal(size=500)}), rng.normal(size=60_000)
    new[-15_000:] = -999

    assert model.errors({"x": new}) == {"x": "Feature 'x' is -999 in 25.2% of 60,000 rows."}


def test_the_dates_of_a_batch_past_the_sample_are_those_of_all_its_rows(model_of):
    days = np.datetime64("2024-01-01T00:00:00") + np.arange(200) * 86_400
    model = model_of({"day": days[:100]})

    findings = model.findings({"day": np.repeat(days[[100, 150, 199]], [1, 99_998, 1])})

    assert findings.date_ranges == {"day": {"train": ("2024-01-01", "2024-04-09"), "new": ("2024-04-10", "2024-07-18")}}


def test_a_busy_day_is_judged_as_a_day_and_not_by_its_rows(model_of, rng):
    def days(numbers):
        day = np.datetime64("2024-01-01T00:00:00") + numbers * 86_400
        return {"day": day, "weekday": numbers % 7, "price": rng.uniform(5, 50, len(numbers)).round(2)}

    model, today = model_of(days(rng.integers(120, size=1200))), days(np.full(3000, 121))

    assert model.errors(today) == {}
    assert set(model.errors(today | {"price": [9.99] * 3000})) == {"price"}


def test_a_value_in_the_gap_above_0_is_reported_as_that(model_of, rng):
    model = model_of({"x": [0.0, *rng.uniform(5, 9, 499)]})

    [anomaly] = model.findings({"x": [0.01, *rng.uniform(5, 9, 99)]}).anomalies

    assert anomaly.summary == "Feature 'x' is unusually close to 0 in 1 of 100 rows."
    assert anomaly.expected.startswith("0, or a magnitude of at least 5.0")


@pytest.mark.usefixtures("with_tfdv")
def test_statistics_from_before_histories_pass_their_own_rows_and_stop_another_unit(model_of, rng):
    sizes = np.array([0.0, 0.01, *rng.uniform(1, 9, 298)])
    model = model_of({"size": sizes})
    (model.folder / "statistics" / "history.json").unlink()

    assert model.findings({"size": sizes}).anomalies == []
    assert "times smaller" in model.errors({"size": sizes / 1000})["size"]
