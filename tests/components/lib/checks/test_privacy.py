import numpy as np
import pytest

from shapeline.components.lib.core.storage import Location
from shapeline.components.lib.report.page import write_report


@pytest.fixture
def people(rng):
    words = [f"secretword{number}" for number in range(400)]
    return {
        "ssn": (rng.choice(10**8, 1000, replace=False) + 7 * 10**8).tolist(),
        "email": [f"person{number}@example.org" for number in range(1000)],
        "notes": [" ".join(rng.choice(words, 9)) for _ in range(990)] + ["secretword of the day"] * 10,
        "patient_id": [f"patient{number}" for number in rng.integers(100, size=1000)],
        "store_id": [f"store{number}" for number in rng.integers(12, size=1000)],
        "diagnosis": ["common cold", "influenza"] * 499 + ["rare disease"] * 2,
        "age": rng.integers(18, 90, 1000),
        "y": [0, 1] * 500,
    }


def test_neither_a_model_nor_a_report_repeats_an_id_prose_or_a_rare_value(
    with_tfdv, new_job, model_from, people, tmp_path
):
    job = new_job(people)
    job.infer(label=["y"], features={"ssn": {"kind": "ignore"}, "email": {"kind": "ignore"}})
    job.validate()
    model = model_from(job).folder
    parts = {name: getattr(job, name) for name in ("table", "statistics", "schema", "findings")}
    write_report(Location(model / "report.html"), "people", **parts)

    kept = b"".join(file.read_bytes() for file in model.rglob("*") if file.is_file())

    assert b"influenza" in kept and b"person1" in (job.statistics / "train.pb").read_bytes()
    for secret in (b"@example.org", b"secretword", b"patient1", b"rare disease"):
        assert secret not in kept
    for number in people["ssn"]:
        assert not any(form in kept for form in (b"%d" % number, f"{number:,}".encode(), np.float64(number).tobytes()))


def test_columns_whose_values_are_not_kept_are_still_checked(model_of, people):
    del people["y"]
    model = model_of(people)
    assert model.errors(people) == {}

    broken = people | {
        "notes": ["null"] * 1000,
        "patient_id": ["patient1"] * 1000,
        "store_id": [each.replace("store", "shop") for each in people["store_id"]],
    }

    errors = model.errors(broken)
    assert set(errors) == {"notes", "patient_id", "store_id"}
    assert errors["patient_id"] == "Feature 'patient_id' is stuck at one value in 1,000 of 1,000 rows."
