import pyarrow as pa
import pytest
from shapeline.components.core.contract import Contract
from shapeline.components.core.manifest import Manifest, plan_encodings
from shapeline.components.core.storage import Location
from shapeline.components.core.table import arrow_type
from shapeline.components.write_tfrecords.encoder import encode_examples
from shapeline.components.write_tfrecords.writer import write_shard, writing_records


@pytest.fixture(scope="session")
def store():
    """Write {Feature: values} as one shard, exactly as described: nothing is inferred."""

    def store(folder, columns, compression="none"):
        features = tuple(columns)
        manifest = Manifest(
            contract=Contract(features=features), encodings=plan_encodings(features), compression=compression
        )
        rows = pa.table({feature.name: pa.array(values, arrow_type(feature)) for feature, values in columns.items()})
        records = Location(folder)
        with writing_records(records, manifest):
            file = records / "train-00000-of-00001.tfrecord"
            manifest.splits["train"] = [write_shard(file, encode_examples(rows, manifest), compression)]
        return records, manifest, rows

    return store
