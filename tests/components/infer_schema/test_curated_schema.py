import numpy as np
import pytest

from shapeline.components.lib.core.errors import DataError, SpecError
from shapeline.components.lib.core.process import import_quietly
from shapeline.components.lib.core.storage import Location
from shapeline.components.lib.schema.pbtxt import read_declared


@pytest.fixture
def declared(tmp_path):
    def read(text):
        (tmp_path / "schema.pbtxt").write_text(text)
        settings = read_declared(Location(tmp_path / "schema.pbtxt"))
        return {name: (given.dtype, given.shape, given.kind) for name, given in settings.items()}

    return read


@pytest.fixture
def varied(new_job):
    train = {
        "n": [np.float16(1), np.float16(2), None],
        "one": [[1], [2], [3]],
        "pixels": np.arange(3 * 64, dtype="uint8").reshape(3, 8, 8),
        "gappy": [[[1.0, 2.0]], None, [[3.0, 4.0]]],
        "points": [[[1, 2, 3]], [], [[4, 5, 6], [7, 8, 9]]],
        "c": [["x"], [], None],
        '年 "a"/b': ["a", "b", "a"],
    }
    features = {"points": {"shape": (None, 3)}, "c": {"shape": (None,)}}
    return new_job(train, features, test={**train, '年 "a"/b': ["b", "new", None]})


def test_the_schema_gives_back_each_dtype_shape_and_kind(varied, declared):
    varied.infer()
    assert declared(varied.schema_text()) == {
        "n": ("float16", (), "number"),
        "one": ("int64", (1,), "number"),
        "pixels": ("uint8", (8, 8), "image"),
        "gappy": ("float64", (1, 2), "number"),
        "points": ("int64", (None, 3), "number"),
        "c": ("string", (None,), "category"),
        '年 "a"/b': ("string", (), "category"),
    }


def test_the_data_passes_its_own_schema(varied):
    inferred = varied.infer()
    assert varied.infer(varied.schema_text()) == inferred
    found = varied.validate()
    assert (found.faults, [each.reason for each in found.anomalies]) == ([], ["rare"])


def test_tfdv_accepts_our_schema_and_our_statistics(with_tfdv, varied):
    varied.infer()
    library = import_quietly("tensorflow_data_validation")
    schema = library.load_schema_text((varied.schema / "schema.pbtxt").uri)
    for split in ("train", "test"):
        statistics = library.load_stats_binary((varied.statistics / f"{split}.pb").uri)
        assert not library.validate_statistics(statistics, schema).anomaly_info
    assert list(library.get_domain(schema, '年 "a"/b').value) == ["a", "b", "new"]


def test_an_edited_kind_is_adopted_and_the_spec_overrides_it(varied):
    varied.infer()
    edited = varied.schema_text().replace("kind=image", "kind=ignore")
    assert varied.infer(edited).feature("pixels").kind == "ignore"
    assert varied.infer(edited, features={"pixels": {"kind": "number"}}).feature("pixels").kind == "number"


def test_a_schema_in_the_manner_of_tfx_leaves_open_what_it_cannot_say(declared):
    assert declared("""
        generate_legacy_feature_spec: false
        default_environment: "TRAINING"
        feature { name: "scalar" type: FLOAT shape { dim { size: 1 } } }
        feature { name: "matrix" type: INT shape { dim { size: 2 } dim { size: 3 } } }
        feature { name: "zip" type: INT int_domain { is_categorical: true } }
        feature { name: "pay" type: BYTES domain: "pay" value_count { min: 1 max: 1 } }
        feature { name: "old" type: INT lifecycle_stage: DEPRECATED }
        feature { name: "later" type: INT not_in_environment: "TRAINING" }
        feature { name: "retyped" type: BYTES annotation { tag: "dtype=int64" tag: "kind=number" } }
        feature { name: "##SEQUENCE##" type: STRUCT struct_domain { feature { name: "s" type: BYTES } } }
        string_domain { name: "pay" value: "Cash" }
    """) == {
        "scalar": (None, None, None),
        "matrix": (None, (2, 3), None),
        "zip": (None, None, "category"),
        "pay": ("string", None, "category"),
        "old": (None, None, "ignore"),
        "later": (None, None, "ignore"),
        "retyped": ("string", None, None),
        "s": (None, None, None),
    }


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "has no features"),
        ('feature {\n  name: "a"\n  typ: INT\n}', 'no field named "typ"'),
        ('feature { name: "a" } feature { name: "a" }', "two features named 'a'"),
        ('feature { name: "a" domain: "lost" }', "names the domain 'lost'"),
        ('feature { name: "a" annotation { tag: "kind=catgory" } }', "kind 'catgory'"),
        ('feature { name: "a" annotation { tag: "shape=[2," } }', "cannot be used"),
    ],
)
def test_a_broken_schema_names_the_cause(declared, text, message):
    with pytest.raises(SpecError, match=message):
        declared(text)


CONSTRAINED = """
    feature { name: "pay" type: BYTES domain: "pay" presence { min_fraction: 1 min_count: 1 } }
    feature { name: "age" type: INT int_domain { min: 0 max: 120 } value_count { min: 1 max: 1 } }
    feature { name: "rate" type: FLOAT float_domain { max: 0.7 disallow_nan: true } }
    feature { name: "tags" type: BYTES value_count { min: 1 max: 2 } }
    string_domain { name: "pay" value: "Cash" value: "Card" }
"""


def test_each_breach_of_a_constraint_names_its_line(new_job):
    columns = {
        "pay": ["Cash", "Gold", None, "Card", "Card", "Card", "Card"],
        "age": [0, 1, 2, 121, None, 120, 5],
        "rate": [0.7, 0.1, 0.1, 0.1, 0.71, float("nan"), 0.1],
        "tags": [["a"], ["a"], None, ["a"], ["a"], ["a", "b"], []],
    }
    job = new_job(columns, {"tags": {"shape": (None,)}})
    job.infer(CONSTRAINED)
    with pytest.raises(DataError, match="one of 'Cash' and 'Card', as the schema says"):
        job.validate()

    found = job.validate(max_bad_rows=6)
    assert {(f.column, e.place.row, e.found) for f in found.faults for e in f.examples} == {
        ("pay", 3, "'Gold'"),
        ("pay", 4, "a blank"),
        ("age", 5, "121"),
        ("rate", 6, "0.71"),
        ("rate", 7, "nan"),
        ("tags", 8, "0 values"),
    }
    tolerant = job.validate(on_anomaly="warn")
    assert (tolerant.rows_read, tolerant.rows_rejected, len(tolerant.anomalies)) == ({"train": 7}, {"train": 0}, 6)


def test_columns_and_types_must_be_the_schemas(new_job):
    job = new_job({"count": [1.5, 2.5], "whole": [1, 2], "extra": [1, 2]})
    job.infer("""
        feature { name: "count" type: INT }
        feature { name: "whole" type: FLOAT }
        feature { name: "wanted" type: INT presence { min_count: 1 } }
        feature { name: "optional" type: INT }
    """)
    with pytest.raises(DataError, match="3 anomalies"):
        job.validate()
    assert [anomaly.feature for anomaly in job.validate(on_anomaly="warn").anomalies] == ["count", "extra", "wanted"]


def test_a_label_value_that_the_schema_forbids_is_a_bad_row_and_no_class(new_job):
    job = new_job({"y": ["yes", "no", "yse", "no"]})
    contract = job.infer('feature { name: "y" type: BYTES string_domain { value: "no" value: "yes" } }', label=["y"])
    assert (contract.task, job.validate(max_bad_rows=1).rows_rejected) == ("binary", {"train": 1})


@pytest.mark.parametrize(
    ("constraint", "passes", "fails"),
    [
        ("presence { min_fraction: %s }", 0.7, 0.9),
        ('string_domain { value: "a" } distribution_constraints { min_domain_mass: %s }', 0.7, 0.9),
        ("unique_constraints { max: %s }", 2, 1),
        ("skew_comparator { infinity_norm { threshold: %s } }", 0.3, 0.2),
    ],
)
def test_tfdv_enforces_constraints_on_a_whole_split(with_tfdv, new_job, constraint, passes, fails):
    job = new_job({"c": ["a"] * 10}, test={"c": ["a"] * 6 + ["b", "b", None, None]})
    job.infer(f'feature {{ name: "c" type: BYTES {constraint % passes} }}')
    assert job.validate().verdict != "failed"
    job.infer(f'feature {{ name: "c" type: BYTES {constraint % fails} }}')
    with pytest.raises(DataError, match=r"(?s)Feature 'c' violates the schema.*in test"):
        job.validate()


def test_a_comparator_that_does_not_suit_its_column_is_refused(new_job):
    schema = 'feature { name: "pay" type: INT drift_comparator { infinity_norm { threshold: 0.01 } } }'
    with pytest.raises(SpecError, match=r"'pay' .* has a drift_comparator that would check nothing"):
        new_job({"pay": [1, 2, 3]}).infer(schema)


def test_a_drift_comparator_in_the_schema_stops_a_run(with_tfdv, new_job):
    baseline = new_job({"c": ["a"] * 900 + ["b"] * 100})
    baseline.profile()
    job = new_job({"c": ["a"] * 400 + ["b"] * 600})
    schema = 'feature { name: "c" type: BYTES drift_comparator { infinity_norm { threshold: %s } } }'
    job.infer(schema % 0.6)
    assert job.validate(baseline.statistics.uri).verdict == "passed"
    job.infer(schema % 0.4)
    with pytest.raises(DataError, match="Linfty"):
        job.validate(baseline.statistics.uri)


def test_a_new_column_passes_once_the_spec_names_it(new_job):
    job = new_job({"x": [1, 2], "note": ["a", "b"]})
    job.infer('feature { name: "x" type: INT }', features={"note": {"kind": "ignore"}})
    assert job.validate().anomalies == []
