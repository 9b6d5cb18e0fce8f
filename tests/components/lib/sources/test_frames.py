import datetime

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import scipy.sparse
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as np_st

from shapeline.components.lib.artifacts.table import arrow_type
from shapeline.components.lib.core.errors import DataError, SpecError
from shapeline.components.lib.dataset.describe import to_table
from shapeline.components.lib.sources import frames


@pytest.mark.parametrize("mixed", [[1, "a", 2.5, None], [*range(39), "a"]])
def test_a_concatenated_frame_keeps_every_row_and_names_its_mixed_column(mixed, capsys):
    frame = pd.DataFrame(np.ones((len(mixed), 149))).assign(odd=pd.Series(mixed, dtype=object))
    table, features = to_table(pd.concat([frame, frame]))
    assert (table.num_rows, len(features)) == (2 * len(mixed), 150)
    assert table["odd"].to_pylist() == [None if value is None else str(value) for value in mixed] * 2
    assert "'odd'" in capsys.readouterr().err


def test_the_types_of_pandas_are_kept():
    frame = pd.DataFrame({
        "n": pd.array([1, None], "Int16"),
        "c": pd.Categorical(["a", None]),
        "h": np.array([0.5, np.nan], np.float16),
        "t": pd.to_datetime(["2021-03-04 01:00+01:00", None]),
        "s": ["NA", np.nan],
        "v": [np.zeros((2, 3, 1), np.float32), np.ones((4, 3, 1), np.float32)],
    })  # fmt: skip
    table, features = to_table(frame)
    assert [(feature.dtype[:10], feature.shape) for feature in features] == [
        ("int16", ()), ("string", ()), ("float16", ()), ("datetime64", ()), ("string", ()), ("float32", (None, 3, 1)),
    ]  # fmt: skip
    first, second = table.to_pylist()
    assert first == {"n": 1, "c": "a", "h": 0.5, "t": datetime.datetime(2021, 3, 4), "s": "NA", "v": [[[0]] * 3] * 2}
    assert second == dict.fromkeys("nchts") | {"v": [[[1]] * 3] * 4}


_DTYPES = np_st.boolean_dtypes() | np_st.integer_dtypes() | np_st.unsigned_integer_dtypes() | np_st.floating_dtypes()


@settings(max_examples=100)
@given(np_st.arrays(_DTYPES, np_st.array_shapes(max_dims=4, min_side=0, max_side=3).filter(lambda shape: shape[0])))
def test_any_array_is_kept_exactly(array):
    table, (feature,) = to_table({"x": array})
    assert (feature.dtype, feature.shape) == (array.dtype.name, array.shape[1:])
    assert table["x"].type == arrow_type(feature)
    np.testing.assert_equal(table["x"].to_pylist(), array.tolist())


@settings(max_examples=100)
@given(st.lists(st.none() | st.lists(st.lists(st.text(max_size=3), max_size=2), max_size=2), min_size=2, max_size=6))
def test_any_ragged_arrow_column_is_kept_exactly_in_batches(values):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(frames, "BATCH_ROWS", 2)
        table, _ = to_table(pa.table({"x": pa.array(values, pa.large_list(pa.list_(pa.string())))}).slice(1))
    assert table["x"].to_pylist() == values[1:]


@pytest.mark.parametrize("layout", [scipy.sparse.csr_matrix, scipy.sparse.coo_matrix, scipy.sparse.csc_array])
def test_a_sparse_matrix_is_a_vector_in_each_row(layout):
    dense = np.array([[0, 1.5, 0], [2, 0, 0]], np.float32)
    table, (feature,) = to_table({"x": layout(dense)})
    assert (feature.dtype, feature.shape, table["x"].to_pylist()) == ("float32", (3,), dense.tolist())


@pytest.mark.parametrize(
    ("data", "error", "cause"),
    [
        ({"a": [1, 2], "b": [1]}, DataError, "2 in 'a', 1 in 'b'"),
        ({"a": 5}, DataError, "single int"),
        ({"a": []}, DataError, "no rows"),
        ({"a": np.array([1j])}, DataError, "complex128"),
        (pd.DataFrame([[1, 2]], columns=["a", "a"]), DataError, "2 columns named 'a'"),
        ({"a": scipy.sparse.csr_matrix((10_000, 10**6))}, DataError, "too large to store dense"),
        (np.zeros(3), SpecError, "dict of arrays"),
    ],
)
def test_what_is_no_table_is_refused(data, error, cause):
    with pytest.raises(error, match=cause):
        to_table(data)
