import uuid

import numpy as np
import pyarrow as pa
import pytest

from shapeline.components.lib.artifacts.schema_notes import SchemaNotes
from shapeline.components.lib.artifacts.table import arrow_type
from shapeline.components.lib.core.contract import Feature
from shapeline.components.lib.core.errors import SpecError
from shapeline.components.lib.schema.kinds import infer_kinds

pytestmark = pytest.mark.usefixtures("without_tfdv")

RNG = np.random.default_rng(0)
WORDS = [f"w{number}" for number in range(300)]
ROWS = 200


def kind_of(name, values, dtype, shape=()):
    feature = Feature(
        name=name, dtype=dtype, shape=shape, kind="category" if dtype in ("string", "bytes") else "number"
    )
    values = [value.tolist() if isinstance(value, np.ndarray | np.generic) else value for value in values]
    return infer_kinds([pa.table({name: pa.array(values, arrow_type(feature))})], len(values), [feature])[0].kind


def ragged(make):
    return [make(length) for length in RNG.integers(5, 30, ROWS)]


SCALARS = {
    "distinct weights": ("fnlwgt", RNG.choice(10**6, ROWS, replace=False), "int64", "number"),
    "timestamps": ("start", 1_700_000_000 + np.arange(ROWS) * 60, "int64", "number"),
    "consecutive years": ("year", 1800 + np.arange(ROWS), "int64", "number"),
    "a name that ends in id": ("paid", np.arange(ROWS), "int64", "number"),
    "a name in another script": ("年齢", np.arange(ROWS), "int64", "number"),
    "a price index": ("price_index", RNG.choice(10**5, ROWS, replace=False), "int64", "number"),
    "distinct decimals": ("id", RNG.random(ROWS), "float64", "number"),
    "a numbered id": ("PassengerId", np.arange(ROWS), "int64", "ignore"),
    "the index of pandas": ("Unnamed: 0", np.arange(ROWS), "int64", "ignore"),
    "an id that recurs": ("store_id", RNG.integers(10, size=ROWS), "int64", "category"),
    "uuids": ("ref", [str(uuid.UUID(bytes=RNG.bytes(16))) for _ in range(ROWS)], "string", "ignore"),
    "codes that recur": ("zip", [f"{n:05}" for n in RNG.integers(150, size=ROWS)], "string", "category"),
    "long names that recur": ("firm", RNG.choice([f"Blue Taxi Co {n}" for n in range(20)], ROWS), "string", "category"),
    "sentences": ("review", [" ".join(RNG.choice(WORDS, 9)) for _ in range(ROWS)], "string", "text"),
    "unspaced sentences": (
        "t",
        ["".join(map(chr, RNG.integers(0x4E00, 0x5000, 15))) for _ in range(ROWS)],
        "string",
        "text",
    ),
    "addresses": ("url", [f"https://example.org/{n}.html" for n in range(ROWS)], "string", "text"),
    "one value": ("c", ["a"] * ROWS, "string", "ignore"),
    "no value": ("c", [None] * ROWS, "float32", "ignore"),
    "a flag that is one value or blank": ("c", ["a", None] * 100, "string", "category"),
    "distinct bytes": ("blob", [RNG.bytes(9) for _ in range(ROWS)], "bytes", "ignore"),
}
TENSORS = {
    "grey pixels": (RNG.integers(256, size=(4, 28, 20)), "uint8", (28, 20), "image"),
    "colour pixels": (RNG.random((4, 8, 8, 3)), "float32", (8, 8, 3), "image"),
    "pixels from JSON": (RNG.integers(256, size=(4, 28, 28)), "int64", (28, 28), "image"),
    "steps by sensors": (RNG.normal(size=(4, 16, 16)), "float32", (16, 16), "number"),
    "a small matrix": (RNG.integers(256, size=(4, 2, 3)), "uint8", (2, 3), "number"),
    "an embedding": (RNG.normal(size=(4, 768)), "float32", (768,), "number"),
    "token ids": (ragged(lambda n: RNG.integers(100, size=n)), "int64", (None,), "category"),
    "a pulse": (ragged(lambda n: 80 + np.cumsum(RNG.integers(-3, 4, n))), "int64", (None,), "number"),
    "words": (ragged(lambda n: RNG.choice(WORDS, n)), "string", (None,), "category"),
}


@pytest.mark.parametrize("case", SCALARS)
def test_kind_of_a_scalar(case):
    name, values, dtype, expected = SCALARS[case]
    assert kind_of(name, values, dtype) == expected


@pytest.mark.parametrize("case", TENSORS)
def test_kind_of_a_tensor(case):
    values, dtype, shape, expected = TENSORS[case]
    assert kind_of("x", values, dtype, shape) == expected


def test_ids_and_constants_are_left_out_with_a_warning_unless_declared(new_job):
    job = new_job({"ref": [f"r{n}" for n in range(50)], "same": [7] * 50, "x": [0.5, 1.5] * 25})
    assert [feature.name for feature in job.infer().inputs] == ["x"]
    ids, constants = SchemaNotes.read(job.schema).warnings
    assert "ids: 'ref'" in ids and "same in every train row: 'same'" in constants

    contract = job.infer(features={"ref": {"kind": "category"}, "same": {"kind": "number"}})
    assert len(contract.inputs) == 3 and not SchemaNotes.read(job.schema).warnings


def test_a_sample_neither_makes_a_rare_value_constant_nor_a_recurring_one_an_id(new_job, rng):
    # Each user has 8 rows, of which the sample of 50,000 holds about one. It leaves out the rare value's part.
    columns = {"rare": np.arange(400_000) == 30_000, "user_id": rng.integers(50_000, size=400_000)}
    job = new_job({name: values.astype(int).tolist() for name, values in columns.items()}, part_rows=20_000)
    assert [feature.kind for feature in job.infer().features] == ["number", "category"]


def test_the_only_input_is_not_dropped_as_an_id(new_job):
    job = new_job({"smiles": [f"C{n}H" for n in range(50)], "y": ["a", "b"] * 25})
    assert [feature.kind for feature in job.infer(label=["y"]).inputs] == ["text"]


def test_a_column_that_gives_the_class_away_is_warned_of_and_kept(new_job, rng):
    y = np.sort(rng.integers(3, size=300))
    columns = {
        "y": y,
        "outcome": np.array(["won", "lost", "drawn"])[y],
        "score": y + rng.random(300),
        "useful": y + rng.normal(0, 0.5, 300),
        "noise": rng.choice(["a", "b"], 300),
    }
    job = new_job(columns)
    assert len(job.infer(label=["y"]).inputs) == 4
    assert [warning.split()[0] for warning in SchemaNotes.read(job.schema).warnings] == ["'outcome'", "'score'"]


def test_a_column_that_gives_the_target_away_is_warned_of(new_job, rng):
    price = rng.lognormal(size=300)
    job = new_job({"price": price, "tax": price * 0.2, "area": price * rng.lognormal(0, 0.3, 300)})
    job.infer(label=["price"])
    assert [warning.split()[0] for warning in SchemaNotes.read(job.schema).warnings] == ["'tax'"]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"label": ["Incom"]}, "did you mean 'income'"),
        ({"features": {"towm": {"kind": "text"}}}, "did you mean 'town'"),
        ({"features": {"town": {"kind": "number"}}}, "cannot have the kind 'number'"),
        ({"features": {"income": {"kind": "image"}}}, "cannot have the kind 'image'"),
        ({"weight": "town"}, "cannot be the weight"),
        ({"label": ["income"], "weight": "income"}, "named twice"),
    ],
)
def test_a_spec_that_does_not_fit_the_columns_is_refused(new_job, settings, message):
    with pytest.raises(SpecError, match=message):
        new_job({"income": [1, 2], "town": ["a", "b"]}).infer(**settings)


def test_a_list_of_sentences_is_text_and_a_list_of_tags_is_not():
    turns = [[" ".join(RNG.choice(WORDS, 6)), "let me look", "", ""] for _ in range(ROWS)]
    tags = [RNG.choice(["science fiction", "film noir", "drama"], 2) for _ in range(ROWS)]
    assert kind_of("turns", turns, "string", (None,)) == "text"
    assert kind_of("tags", tags, "string", (None,)) == "category"
