import pyarrow as pa
import pytest

from shapeline.components.lib.artifacts.manifest import Manifest
from shapeline.components.lib.artifacts.table import arrow_type
from shapeline.components.lib.core.contract import Contract, Feature
from shapeline.components.lib.core.frameworks import tf
from shapeline.components.lib.features.raw import from_arrow
from shapeline.components.lib.records.encoder import encode_examples
from shapeline.components.lib.training.prepare import raw_parser

LONG = 2**63 - 1


@pytest.mark.parametrize(
    ("dtype", "shape", "ids", "digits"),
    [
        ("int64", (), [LONG, -LONG, None], [b"%d" % LONG, b"%d" % -LONG, b""]),
        ("uint64", (), [2**64 - 1, 0], [b"18446744073709551615", b"0"]),
        ("int64", (None,), [[LONG, 1], None], [[b"%d" % LONG, b"1"], [b"", b""]]),
    ],
)
def test_long_ids_keep_every_digit_from_a_table_and_from_records(dtype, shape, ids, digits):
    feature = Feature(name="id", dtype=dtype, shape=shape, kind="category", has_long_integers=True)
    rows, manifest = pa.table({"id": pa.array(ids, arrow_type(feature))}), Manifest.plan(Contract(features=(feature,)))
    parsed, _ = raw_parser(manifest)(tf.constant(next(encode_examples(rows, manifest))))
    assert parsed["id"].numpy().tolist() == from_arrow(feature, rows["id"]).tolist() == digits
