"""A row's hash decides its split. A change to any value here would move every user's rows between train and test."""

import math

import pyarrow as pa
import pytest

from shapeline.components.lib.columns.row_hash import hash_rows

ROWS = pa.table(
    {
        "integers": [0, -7, 2**62],
        "floats": [0.5, 3.0, math.inf],
        "booleans": [True, False, None],
        "text": ["a", "Zürich", None],
        "bytes": [b"\0", b"", b"\xff"],
        "times": pa.array([0, 86400, None], pa.timestamp("s")),
        "vectors": [[1.5, 2.0], [], None],
        "words": [["a", "b"], ["b", "a"], []],
    }
)

RELEASED = {
    "integers": [0xED2357975228CDF4, 0x7B3A61444364BF2B, 0x7C9AD3A9A8FB8E03],
    "floats": [0xAF86B143E7CD6666, 0x0FD18432837F37A3, 0x212015ADE59E00A4],
    "booleans": [0xE358335C664076FA, 0x00AA12FD277FDE4E, 0],
    "text": [0x7790C0B11398A4B4, 0xBCE2280BF80401E7, 0],
    "bytes": [0x5562205681D1F38A, 0xB2C501A61EB692D4, 0xE7A290FDD2A9653C],
    "times": [0x7A628562C2188C3F, 0x4E213298108C5603, 0],
    "vectors": [0x5D734B130B98E616, 0x71018197621A353D, 0],
    "words": [0x8583DC4CACC2D71E, 0x53343A5673D1EE3F, 0xEDB1E75D55A63D64],
}


@pytest.mark.parametrize("name", RELEASED)
def test_each_type_hashes_as_it_did_in_the_first_release(name):
    assert hash_rows(ROWS, [name]).tolist() == RELEASED[name]


def test_a_whole_row_hashes_as_it_did_in_any_order_of_columns():
    released = [0x1E046153BB684959, 0xBE05AF4A7E5483DC, 0xAC7094DB59A3ADCF]
    assert hash_rows(ROWS, RELEASED).tolist() == hash_rows(ROWS, reversed(RELEASED)).tolist() == released


def test_bytes_hash_alike_beside_short_and_long_ones():
    def hashes(*cells):
        return hash_rows(pa.table({"b": pa.array(cells, pa.binary())}), ["b"]).tolist()

    assert hashes(b"a", None, b"", bytes(100_000))[:3] == hashes(b"a", None, b"")
