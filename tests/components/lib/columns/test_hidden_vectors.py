import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import tensorflow as tf

from shapeline.components.lib.dataset.describe import describe


def column(cells):
    return "v,y\n" + "".join(f'"{cell}",a\n' for cell in cells)


@pytest.mark.parametrize("separator", [" ", "  ", "\t", ",", ", ", ";"])
def test_fractions_with_no_brackets_are_a_vector(separator, save, read):
    cells = [cell.replace(" ", separator) for cell in ("51.25 -48.5 1e2", "0 0 0", "", "0.5 1.5 2")]
    result = read(save(column(cells)))
    assert result.values["v"] == [[51.25, -48.5, 100], [0, 0, 0], None, [0.5, 1.5, 2]]
    assert result.types["v"] == ("float32", (3,))
    assert "'v' were read as vectors" in result.notes


def test_vectors_with_no_brackets_may_vary_in_length(save, read):
    result = read(save(column(["0.5 1.5", "2.5", "1 2 3.5"])))
    assert (result.values["v"], result.types["v"]) == ([[0.5, 1.5], [2.5], [1, 2, 3.5]], ("float32", (None,)))


def test_a_long_run_of_whole_numbers_is_a_vector(save, read):
    pixels = np.arange(48).reshape(3, 16).tolist()
    assert read(save(column(" ".join(map(str, row)) for row in pixels))).values["v"] == pixels


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["247 183 111", "124 148 214"], [247183111, 124148214]),
        (["555 12 4567", "555 98 7654"], ["555 12 4567", "555 98 7654"]),
    ],
)
def test_a_few_whole_numbers_get_a_note_whose_advice_works(cells, values, save, read, run_ingest):
    result = read(path := save(column(cells)))
    assert result.values["v"] == values
    assert "declare shape: [3]" in result.notes
    assert run_ingest(path, features={"v": {"shape": [3]}}).column("v") == [list(map(int, c.split())) for c in cells]


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["1 234.5", "2 000.25", "12.5"], [1234.5, 2000.25, 12.5]),
        (["1,234.5", "2,000.25"], [1234.5, 2000.25]),
        (["1.5 2.5", "ten", "1.5 3.5", "six"], ["1.5 2.5", "ten", "1.5 3.5", "six"]),
    ],
)
def test_grouped_numbers_and_words_are_no_vectors(cells, values, save, read):
    result = read(save(column(cells)))
    assert result.values["v"] == values
    assert "vector" not in result.notes


def test_vectors_with_no_brackets_can_be_kept_as_text(save, run_ingest):
    assert run_ingest(save(column(["0.5 1.5"])), features={"v": {"dtype": "string"}}).column("v") == ["0.5 1.5"]


def sequence(steps):
    record = tf.train.SequenceExample()
    for step in steps:
        record.feature_lists.feature_list["audio"].feature.add().bytes_list.value.append(bytes(step))
    return record.SerializeToString()


def test_bytes_per_step_get_a_note(foreign):
    (note,) = describe(str(foreign([sequence([[255, 0, 1, 2]] * count) for count in (1, 2)]))).notes
    assert "dtype: uint8 and shape: [null, 4]" in note


@pytest.mark.parametrize("first", [255, 65], ids=["bytes", "valid text"])
def test_bytes_per_step_are_read_as_declared(first, foreign, run_ingest):
    rows = [[[first, 66, 67, 68], [69, 70, 71, 72]], [[73, 74, 75, 76]]]
    path = foreign([sequence(steps) for steps in [*rows, [[65] * 3, [65] * 5]]])
    result = run_ingest(path, features={"audio": {"dtype": "uint8", "shape": [None, 4]}})
    assert result.column("audio") == rows
    assert [fault.examples[0].found for fault in result.index.faults] == ["a step of 5 bytes"]


def test_a_list_of_packed_floats_is_read_as_declared(tmp_path, run_ingest):
    steps = np.arange(6, dtype="<f4").reshape(3, 2)
    pq.write_table(pa.table({"v": [[step.tobytes() for step in steps], None, []]}), path := tmp_path / "data.parquet")
    result = run_ingest(path, features={"v": {"dtype": "float32", "shape": [None, 2]}})
    assert result.column("v") == [steps.tolist(), None, []]
