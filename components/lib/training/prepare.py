"""Parsing records into raw batches, and preprocessing those into rows to train on."""

import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa

from shapeline.components.lib.artifacts.manifest import Manifest
from shapeline.components.lib.core import progress
from shapeline.components.lib.core.contract import Contract, Feature
from shapeline.components.lib.core.errors import DataError
from shapeline.components.lib.core.frameworks import tf
from shapeline.components.lib.core.storage import Location
from shapeline.components.lib.features.image import ImageFiles
from shapeline.components.lib.features.padding import example_parts, records_within
from shapeline.components.lib.features.preprocessor import Preprocessor
from shapeline.components.lib.features.raw import (
    PackedInputs,
    Tensors,
    all_from_parsed,
    undecodable,
    without_markers,
)
from shapeline.components.lib.records.tf_parser import ExampleParser
from shapeline.components.lib.records.tf_reader import serialized_batches
from shapeline.components.lib.tasks import task_of
from shapeline.components.lib.tasks.labels import row_weights
from shapeline.components.lib.training.heads import Head
from shapeline.components.lib.training.options import ClassWeights
from shapeline.components.lib.training.row_store import TARGET, WEIGHT, Batch, RowStore, join

ParsedBatch = tuple[Tensors, np.ndarray, np.ndarray]
"""Raw features, labels and row weights."""

_BATCH_BYTES = 16 << 20
_BATCH_CELLS = 1 << 20
"""A record repeats the name of each, so a wide table's records are several times the size of their values."""
_SAMPLE_BYTES = 192 << 20
_SAMPLE_ROWS = 200_000


def _as_arrow(feature: Feature, values: tf.Tensor | tf.RaggedTensor) -> pa.Array:
    ragged = isinstance(values, tf.RaggedTensor)
    flat = (values.flat_values if ragged else values).numpy().reshape(-1)
    flat = flat.astype(np.float32) if flat.dtype == np.float16 else flat
    array = pa.array(flat, pa.binary() if feature.is_textual else None)
    if ragged:
        return pa.ListArray.from_arrays(values.row_splits.numpy().astype(np.int32), array)
    if len(array) == len(values):
        return array
    return pa.ListArray.from_arrays(np.arange(len(values) + 1, dtype=np.int32) * (len(array) // len(values)), array)


def _require_valid(name: str | None, values: np.ndarray, is_valid: np.ndarray, expected: str) -> None:
    if not is_valid.all():
        found = str(values[~is_valid][0])
        raise DataError(f"{name!r} is out of range.", expected=expected, found=found, fix="correct those rows")


def _check_labels(contract: Contract, labels: np.ndarray, weights: np.ndarray) -> None:
    loss = task_of(contract).loss
    _require_valid(contract.labels[0], labels, loss.is_valid(labels), loss.valid_labels)
    _require_valid(contract.weight, weights, np.isfinite(weights) & (weights >= 0), "finite numbers, none negative")


def raw_parser(
    manifest: Manifest, others: Sequence[str] = (), features: Sequence[Feature] = ()
) -> Callable[[tf.Tensor], tuple[Tensors, Tensors]]:
    """Make a function from serialized Examples to raw tensors, and to the values of some other features.

    The tensors are those of `features`, or else of the training features.
    """
    features = features or manifest.contract.training_features
    parser = ExampleParser(manifest, [*(feature.name for feature in features), *others])
    contract = manifest.contract.model_copy(update={"features": tuple(features)})

    def parse(serialized: tf.Tensor) -> tuple[Tensors, Tensors]:
        values, missing = parser.columns(serialized)
        raw = all_from_parsed(features, values, missing)
        return without_markers(contract, raw), {name: values[name] for name in others}

    return parse


class SplitReader:
    """Reads records for training. The preprocessing is fitted on a sample, and then applied once to each split."""

    def __init__(self, records: Location, manifest: Manifest) -> None:
        self._records, self._manifest, self._contract = records, manifest, manifest.contract
        inputs = self._contract.training_features
        self._roles = [*self._contract.labels, *filter(None, [self._contract.weight])]
        self._batch_size = min(8192, records_within(manifest, inputs, _BATCH_BYTES), _BATCH_CELLS // len(inputs))
        self._packed, parser = PackedInputs(inputs), raw_parser(manifest, self._roles)

        def parse(serialized: tf.Tensor) -> tuple[list[tf.Tensor], Tensors]:
            raw, roles = parser(serialized)
            return self._packed.pack(raw), roles

        # Tracing on the first call would make TensorFlow warn of retracing once a process has trained a few times.
        self._parse = tf.function(parse, autograph=False).get_concrete_function(tf.TensorSpec([None], tf.string))

    def _batches(self, split: str, stride: int = 1) -> Iterator[ParsedBatch]:
        return map(self._parsed, self.serialized(split, stride))

    def serialized(self, split: str, stride: int = 1) -> Iterator[tf.Tensor]:
        """Give batches of all rows, or of a random one in `stride`."""
        random = np.random.default_rng(0)
        # Each batch gives at least one row, which would be too many where batches are small.
        step = max(1, stride // self._batch_size)
        with serialized_batches(self._records, self._manifest, split, self._batch_size) as batches:
            # Asking for a batch past the last makes TensorFlow log "End of sequence" in the caller's process.
            for serialized in itertools.islice(batches, 0, len(batches), step):
                if stride > 1:
                    serialized = tf.gather(serialized, np.sort(random.permutation(len(serialized))[::stride]))
                yield from example_parts(self._manifest, serialized)

    def _parsed(self, serialized: tf.Tensor) -> ParsedBatch:
        packed, roles = self._parse(serialized)
        table = pa.table({name: _as_arrow(self._contract.feature(name), roles[name]) for name in self._roles})
        labels = task_of(self._contract).label_values(table, self._contract)
        weights = row_weights(table, self._contract)
        _check_labels(self._contract, labels, weights)
        return self._packed.unpack(packed), labels, weights

    def _prepared(self, preprocessor: Preprocessor, batches: Iterable[ParsedBatch], total: int) -> Iterator[Batch]:
        done = 0
        for raw, labels, weights in batches:
            try:
                prepared = preprocessor.prepare(raw)
            except tf.errors.InvalidArgumentError as error:
                raise undecodable(error) from error
            yield {key: tensor.numpy() for key, tensor in prepared.items()} | {TARGET: labels, WEIGHT: weights}
            done += len(labels)
            progress.advance("preparing rows", done, total)

    def train_rows(
        self, image_size: int, class_weights: ClassWeights, scratch: Path, known: Location | None = None
    ) -> tuple[Preprocessor, Head, RowStore]:
        """Fit the preprocessing and the head on the train split, and prepare it."""
        count = self._manifest.rows("train")
        if not count:
            raise DataError("The train split has no rows.", fix="check data.train and the rejected rows")
        inputs, files = self._contract.training_features, ImageFiles(self._contract.training_features, image_size)
        # If all rows fit in the sample once they are decoded, no picture is read or decoded twice.
        fits = count <= min(_SAMPLE_ROWS, records_within(self._manifest, files.decoded_features, _SAMPLE_BYTES))
        sample_rows = min(_SAMPLE_ROWS, records_within(self._manifest, inputs, _SAMPLE_BYTES))
        stride = 1 if fits else math.ceil(count / sample_rows)
        try:
            sample: list[ParsedBatch] = []
            for raw, labels, weights in self._batches("train", stride):
                sample.append((files.decoded(raw), labels, weights))
                if stride == 1:
                    progress.advance("reading rows", min(count, len(sample) * self._batch_size), count)
            preprocessor = Preprocessor(inputs, [raw for raw, _, _ in sample], image_size, known)
        except tf.errors.InvalidArgumentError as error:
            raise undecodable(error) from error
        batches = sample if stride == 1 else self._batches("train")
        del sample
        rows = RowStore.collect(self._prepared(preprocessor, batches, count), count, scratch)
        roles = ((batch[TARGET], batch[WEIGHT]) for batch in (load() for load in rows.buckets))
        head = Head.fit(self._contract, roles, class_weights)
        return preprocessor, head, rows.converted(lambda batch: _with_loss_scaling(head, batch))

    def eval_stride(self, preprocessor: Preprocessor, head: Head, most_bytes: int) -> int:
        """Choose n so that one eval row in n is enough to validate an epoch, and fits in memory."""
        tensor_bytes = sum(math.prod(spec.shape[1:]) * spec.dtype.size for spec in preprocessor.specs.values())
        rows = max(1000, min(100_000, most_bytes // (64 * head.width + tensor_bytes)))
        return math.ceil(self._manifest.rows("eval") / rows)

    def eval_rows(self, preprocessor: Preprocessor, head: Head, stride: int) -> Batch:
        count = self._manifest.rows("eval") // stride
        return _with_loss_scaling(head, join(list(self._prepared(preprocessor, self._batches("eval", stride), count))))

    def raw_batches(self, split: str, stride: int = 1) -> Iterator[Tensors]:
        return (raw for raw, _, _ in self._batches(split, stride))


def _with_loss_scaling(head: Head, batch: Batch) -> Batch:
    return batch | {TARGET: head.targets(batch[TARGET]), WEIGHT: head.weights(batch[WEIGHT])}
