"""`load_dataset`: records as a tf.data.Dataset, with nothing to declare."""

import atexit
import math
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from typing import Any

from shapeline.components.lib.artifacts.manifest import Manifest, unused_key
from shapeline.components.lib.artifacts.run_parts import find_run_part
from shapeline.components.lib.core import progress
from shapeline.components.lib.core.contract import Contract
from shapeline.components.lib.core.errors import DataError, SpecError, suggestion
from shapeline.components.lib.core.frameworks import tf
from shapeline.components.lib.core.storage import Location
from shapeline.components.lib.records.encoder import encode_examples
from shapeline.components.lib.records.shards import own_manifest
from shapeline.components.lib.records.tf_images import decode_images, decoding_batch_size
from shapeline.components.lib.records.tf_parser import ExampleParser
from shapeline.components.lib.records.tf_reader import serialized_batches

_PARSE_BATCH_SIZE = 256
_ROW_PRESERVING_METHODS = ("cache", "concatenate", "filter", "prefetch", "repeat", "shard", "shuffle", "skip", "take")


def load_dataset(
    path: str | os.PathLike[str],
    split: str = "train",
    batch_size: int | None = None,
    *,
    label: str | Sequence[str] | None = None,
    pad: bool = False,
) -> tf.data.Dataset:
    """Read records as a tf.data.Dataset of dicts, in order, with exact dtypes, static shapes and a known length.

    `path` is a run's folder, a folder of records, or anyone's TFRecords as a file, glob or folder, whose description
    is then inferred. A feature that some row lacks has a second, boolean key, "<name>:missing". With `label`, a name
    or a list of names, elements are (features, label) pairs, as keras.Model.fit takes them. With `pad`, lists of
    varying length are dense tensors, filled at their ends with 0 or "", rather than ragged ones.
    """
    if batch_size is not None and (
        isinstance(batch_size, bool) or not hasattr(batch_size, "__index__") or batch_size < 1
    ):
        raise SpecError(f"batch_size cannot be {batch_size!r}.", fix="give a whole number above 0, or None for rows")
    source = os.fspath(path)
    if found := _find_records(Location(source)):
        records, manifest = found
        rows, serialized = manifest.rows(split), _own_batches(records, manifest, split, batch_size)
    else:
        manifest, rows, serialized = _foreign_batches(source, split, batch_size)

    features = manifest.contract.features
    taken = {feature.name for feature in features}
    labels = [] if label is None else [label] if isinstance(label, str) else list(label)
    if unknown := [name for name in labels if name not in taken]:
        raise SpecError(f"{source} has no feature {unknown[0]!r}.", fix=suggestion(str(unknown[0]), sorted(taken)))
    missing_keys = {each.name: unused_key(f"{each.name}:missing", taken) for each in features if each.has_missing}
    parser = ExampleParser(manifest)

    def parse(batch: tf.Tensor) -> object:
        values, missing = parser.columns(batch)
        element = {
            each.name: decode_images(values[each.name], each) if each.encoded_image else values[each.name]
            for each in features
        }
        element.update({key: missing[name] for name, key in missing_keys.items()})
        if not labels:
            return element
        targets = {name: element.pop(name) for name in labels}
        return element, targets[label] if isinstance(label, str) else targets

    dataset = serialized.map(tf.autograph.experimental.do_not_convert(parse), num_parallel_calls=tf.data.AUTOTUNE)
    if batch_size is None:
        dataset = dataset.unbatch().apply(tf.data.experimental.assert_cardinality(rows))
        return _padded(dataset) if pad else _with_padded_batch(dataset)
    # Keras's recurrent layers fail on a batch with no steps at all.
    return (_padded(dataset, min_length=1) if pad else dataset).prefetch(1)


def _batch_size(manifest: Manifest, batch_size: int | None) -> int:
    return int(batch_size or decoding_batch_size(manifest.contract.features, _PARSE_BATCH_SIZE))


def _find_records(location: Location) -> tuple[Location, Manifest] | None:
    if folder := find_run_part(location, "records", own_manifest):
        return folder, Manifest.read(folder)
    if (location / "run.json").is_file():
        raise SpecError(f"The run in {location} has no records.", fix="run it again, as far as write_tfrecords")
    return None


def _own_batches(records: Location, manifest: Manifest, split: str, batch_size: int | None) -> tf.data.Dataset:
    if not manifest.rows(split):
        filled = [name for name in manifest.splits if manifest.rows(name)]
        raise SpecError(f"{records} has no rows in a split {split!r}.", fix=suggestion(str(split), filled))
    # Local copies of remote shards must outlive every dataset and iterator that is made from this one.
    with ExitStack() as copies:
        batches = copies.enter_context(serialized_batches(records, manifest, split, _batch_size(manifest, batch_size)))
        if records.is_remote:
            atexit.register(copies.pop_all().close)
    return batches


def _foreign_batches(source: str, split: str, batch_size: int | None) -> tuple[Manifest, int, tf.data.Dataset]:
    """Infer the features of other tools' records, and re-encode them on reading, so that one parser serves both."""
    from shapeline.components.lib.dataset.describe import describe

    if split != "train":
        raise SpecError(
            f"{source} has no manifest, so it has no split {split!r}.",
            fix="give the files of that split as the path, and leave `split` out",
        )
    description = describe(source)
    if description.faults:
        raise DataError("\n\n".join(fault.describe(description.rows) for fault in description.faults))
    if not (features := tuple(description.features)):
        raise DataError(f"The records of {source} have no features.", fix="check the program that wrote them")
    for note in description.notes:
        progress.say(note)
    manifest = Manifest.plan(Contract(features=features))
    size = _batch_size(manifest, batch_size)

    def batches() -> Iterator[list[bytes]]:
        for table in description.valid_rows():
            yield from encode_examples(table, manifest)

    examples = tf.data.Dataset.from_generator(batches, output_signature=tf.TensorSpec([None], tf.string))
    count = tf.data.experimental.assert_cardinality(math.ceil(description.rows / size))
    return manifest, description.rows, examples.rebatch(size).apply(count)


def _dense(values: tf.Tensor | tf.RaggedTensor, min_length: int) -> tf.Tensor:
    if not isinstance(values, tf.RaggedTensor):
        return values
    largest = values.bounding_shape()
    sizes = [tf.maximum(largest[axis], min_length) if size is None else size for axis, size in enumerate(values.shape)]
    return tf.ensure_shape(values.to_tensor(shape=tf.stack(sizes)), values.shape)


def _padded(dataset: tf.data.Dataset, min_length: int = 0) -> tf.data.Dataset:
    """Pad each element's lists with 0 or "", to its longest and to at least `min_length`."""

    def pad(*element: object) -> object:
        dense = tf.nest.map_structure(lambda values: _dense(values, min_length), element)
        return dense if len(dense) > 1 else dense[0]

    return dataset.map(tf.autograph.experimental.do_not_convert(pad))


def _with_padded_batch(rows: tf.data.Dataset) -> tf.data.Dataset:
    """Let ragged rows take `padded_batch` too, directly or after `shuffle` and its like.

    tf.data's `batch` needs such rows declared as ragged, and its `padded_batch` refuses them unless they are dense.
    """

    def wrap(method: Callable[..., tf.data.Dataset]) -> Callable[..., tf.data.Dataset]:
        return lambda *arguments, **options: _with_padded_batch(method(*arguments, **options))

    def padded_batch(*arguments: Any, **options: Any) -> tf.data.Dataset:
        return _padded(rows).padded_batch(*arguments, **options)

    if any(isinstance(spec, tf.RaggedTensorSpec) for spec in tf.nest.flatten(rows.element_spec)):
        rows.padded_batch = padded_batch
        for name in _ROW_PRESERVING_METHODS:
            setattr(rows, name, wrap(getattr(rows, name)))
    return rows
