"""Records that TensorFlow's own tools wrote, loaded with no description."""

import io

import numpy as np
import pytest
import tensorflow as tf
from PIL import Image

from shapeline.components import DataError, SpecError, load_dataset
from shapeline.components.lib.core.settings import FeatureSettings
from shapeline.components.lib.core.storage import Location
from shapeline.components.lib.dataset.describe import describe
from shapeline.components.lib.sources.formats import tfrecord
from shapeline.components.lib.sources.formats.registry import open_file
from shapeline.components.lib.sources.formats.tfrecord import parse_tensor
from shapeline.components.lib.sources.options import ReadOptions


def described(path):
    return {feature.name: (feature.dtype, feature.shape) for feature in describe(str(path)).features}


def cells(path):
    tables = describe(str(path)).dataset.tables()
    return [row for table in tables for row in table.to_pylist()]


def png(pixels):
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, "PNG")
    return file.getvalue()


def serialized(tensor):
    return [tf.io.serialize_tensor(tensor).numpy()]


@pytest.mark.parametrize("compression", ["", "GZIP", "ZLIB"])
def test_shapes_and_dtypes_are_inferred(foreign, example, compression):
    lists = [[1], [1, 2, 3], []]
    records = [example(n=[n], v=[0.5] * 5, w=w, text=["é".encode()], blob=[b"\xff"]) for n, w in enumerate(lists)]
    path = foreign(records, compression=compression)
    assert described(path) == {
        "blob": ("bytes", ()),
        "n": ("int64", ()),
        "text": ("string", ()),
        "v": ("float32", (5,)),
        "w": ("int64", (None,)),
    }
    assert [row["w"] for row in cells(path)] == lists


def test_foreign_dataset_has_a_length_and_can_be_read_twice(foreign, example):
    dataset = load_dataset(foreign([example(n=[n], v=[0.5, 1.5]) for n in range(10)]), batch_size=4, label="n")
    assert len(dataset) == 3
    assert dataset.element_spec[0] == {"v": tf.TensorSpec([None, 2], tf.float32)}
    for _ in range(2):
        assert [label.numpy().tolist() for _, label in dataset] == [[0, 1, 2, 3], [4, 5, 6, 7], [8, 9]]


def test_feature_with_no_kind_is_missing_and_an_empty_list_is_not(foreign, example):
    path = foreign([example(n=[7], w=[1, 2]), example(n=None, w=[]), example(w=None), example()])
    assert described(path) == {"n": ("int64", ()), "w": ("int64", (None,))}
    assert [tuple(row.values()) for row in cells(path)] == [(7, [1, 2]), (None, []), (None, None), (None, None)]


def test_sequence_example_keeps_its_lists(foreign, example):
    first = example({"word": [[b"a"], [b"b"]], "point": [[1.0, 2.0]], "id": [[1, 2], None, [3]]}, id=[5])
    second = example({"word": [[b"c"]], "point": [[3.0, 4.0], [5.0, 6.0]], "id": []}, id=[6])
    path = foreign([first, second, example(id=[7])])
    assert described(path) == {
        "id": ("int64", ()),
        "id:sequence": ("int64", (None, None)),
        "point": ("float32", (None, 2)),
        "word": ("string", (None,)),
    }
    assert cells(path) == [
        {"id": 5, "id:sequence": [[1, 2], [], [3]], "point": [[1, 2]], "word": ["a", "b"]},
        {"id": 6, "id:sequence": [], "point": [[3, 4], [5, 6]], "word": ["c"]},
        {"id": 7, "id:sequence": None, "point": None, "word": None},
    ]


def test_files_of_a_glob_are_described_together(foreign, example, tmp_path):
    foreign([example(x=[16777217], w=[1], b=[b"text"])], "a.tfrecord")
    foreign([example(x=[0.5], w=[1, 2], b=[b"\xff"])], "b.tfrecord", "GZIP")
    assert cells(tmp_path / "*.tfrecord") == [
        {"b": b"text", "w": [1], "x": 16777217.0},
        {"b": b"\xff", "w": [1, 2], "x": 0.5},
    ]


def test_integers_and_floats_in_one_file_are_both_exact(foreign, example):
    path = foreign([example(x=[16777217, 1]), example(x=[0.5, 2.0]), example(x=[3, 4])])
    assert [row["x"] for row in cells(path)] == [[16777217.0, 1.0], [0.5, 2.0], [3.0, 4.0]]


@pytest.mark.parametrize(
    ("usual", "odd", "found"),
    [
        ([1], [b"one"], "a bytes_list of 1"),
        ([b"one"], [1.0], "a float_list of 1"),
        ([0.5], [2**53 + 1], "an int64_list of 1"),
        (serialized([1, 2]), serialized([[1, 2]]), "a serialized int32 tensor of rank 2"),
        ([0.5] * 768, [0.5] * 767, "767"),
    ],
)
def test_odd_record_is_named(foreign, example, usual, odd, found):
    path = foreign([example(x=usual)] * 200 + [example(x=odd), example(x=usual)])
    with pytest.raises(DataError, match=rf"(?s)Feature 'x'.* 1 of 202 rows.*{found}.*data\.tfrecord, record 201"):
        load_dataset(path)


@pytest.mark.slow
@pytest.mark.parametrize("shapes", [[(4, 5, 3)] * 2, [(4, 5)] * 2, [(4, 5, 2)] * 2, [(4, 5, 4), (2, 3, 4)]])
def test_png_bytes_load_as_pixels(foreign, example, shapes):
    images = [np.random.default_rng(0).integers(256, size=shape, dtype=np.uint8) for shape in shapes]
    path = foreign([*(example(image=[png(image)], n=[1]) for image in images), example(n=[1])])
    (batch,) = load_dataset(path, batch_size=3)
    expected = [np.atleast_3d(image) for image in images]
    assert batch["image"].dtype == tf.uint8
    assert batch["image:missing"].numpy().tolist() == [False, False, True]
    if shapes[0] == shapes[1]:
        np.testing.assert_array_equal(batch["image"], [*expected, np.zeros_like(expected[0])])
    else:
        assert batch["image"].to_list() == [*(image.tolist() for image in expected), []]


def test_serialized_tensors_keep_their_dtype_and_shape(foreign, example):
    numbers = np.arange(6).reshape(2, 3)
    tensors = {dtype: tf.constant(numbers.astype(dtype)) for dtype in ("float16", "float64", "uint16", "int8", "bool")}
    tensors |= {
        "scalar": tf.constant(2**64 - 1, tf.uint64),
        "one": tf.constant([1.5]),
        "text": tf.constant([["a", ""]]),
    }
    shared = {name: serialized(tensor) for name, tensor in tensors.items()}
    brain = serialized(tf.constant([1.5, -2.0], tf.bfloat16))
    path = foreign([example(rows=serialized(np.ones((n, 3, 1), np.int32)), brain=brain, **shared) for n in (2, 4, 0)])
    dataset = load_dataset(path)
    rows = list(dataset)
    for name, tensor in tensors.items():
        assert dataset.element_spec[name] == tf.TensorSpec.from_tensor(tensor)
        np.testing.assert_array_equal(rows[0][name], tensor)
    assert rows[0]["brain"].numpy().tolist() == [1.5, -2.0]
    assert described(path)["rows"] == ("int32", (None, 3, 1))
    assert [tuple(row["rows"].shape) for row in rows] == [(2, 3, 1), (4, 3, 1), (0, 3, 1)]


@pytest.mark.parametrize(
    "data", [b"", b"\x08\x01\x12\x7f", serialized([1.0, 2.0])[0][:-1], serialized([1])[0] + b"\x28\1"]
)
def test_bytes_that_only_begin_like_a_tensor_are_not_one(data):
    assert parse_tensor("x", data) is None


def test_empty_tensor_cannot_claim_billions_of_lists(foreign, example):
    with pytest.raises(DataError, match="too large"):
        describe(str(foreign([example(x=serialized(tf.zeros([2**32, 0])))])))


def test_sparse_records_are_decoded_a_few_at_a_time(foreign, example, monkeypatch):
    monkeypatch.setattr(tfrecord, "_CELLS_AT_ONCE", 16)
    path = foreign([example(**{f"k{n}": [n]}) for n in range(16)])
    batches = list(open_file(Location(path), ReadOptions()).read(None))
    assert [batch.rows.tolist() for batch in batches] == np.arange(1, 17).reshape(4, 4).tolist()
    assert batches[3].columns["k15"].to_pylist() == [None, None, None, [15]]


def test_foreign_records_have_no_other_split(foreign, example):
    with pytest.raises(SpecError, match="no split 'test'"):
        load_dataset(foreign([example(x=[1])]), "test")


def test_another_tools_manifest_is_not_taken_for_ours(foreign, example, tmp_path):
    path = foreign([example(x=[1])])
    (tmp_path / "manifest.json").write_text('{"files": ["data.tfrecord"]}')
    assert cells(path) == [{"x": 1}]


def test_raw_bytes_are_read_with_their_declared_dtype(foreign, example, ingested):
    arrays = np.arange(12, dtype=np.uint16).reshape(2, 2, 3) + 65
    path = foreign([example(raw=[array.tobytes()]) for array in arrays])
    assert ingested(path, raw=FeatureSettings(dtype="uint16", shape=(2, 3)))["raw"].to_pylist() == arrays.tolist()
    with pytest.raises((DataError, SpecError), match="uint16"):
        ingested(path, raw=FeatureSettings(dtype="uint8", shape=(2, 3)))


def test_raw_bytes_that_happen_to_be_text_are_read_as_declared(foreign, example, ingested):
    path = foreign([example(raw=[b"ABCD"]), example(raw=[b"1234"])])
    table = ingested(path, raw=FeatureSettings(dtype="uint8", shape=(2, 2)))
    assert table["raw"].to_pylist() == [[[65, 66], [67, 68]], [[49, 50], [51, 52]]]


def test_records_with_no_features_are_refused(foreign, example):
    with pytest.raises(DataError, match=r"no (features|columns)"):
        load_dataset(foreign([example()] * 3))


@pytest.mark.parametrize("documents", [1, 3])
def test_a_ranking_list_of_examples_is_refused(documents, foreign, example):
    document, context = example(relevance=[1]), example(query=[b"shoes"])
    record = (b"\x0a" + bytes([len(document)]) + document) * documents + b"\x12" + bytes([len(context)]) + context
    with pytest.raises(DataError, match="other than Examples"):
        describe(str(foreign([record] * 2)))
