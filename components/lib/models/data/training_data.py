"""The prepared splits, the head and the devices that every model of a step shares."""

import functools
import tempfile
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from shapeline.components.lib.artifacts.manifest import Manifest
from shapeline.components.lib.core import progress
from shapeline.components.lib.core.digests import digest
from shapeline.components.lib.core.frameworks import tf
from shapeline.components.lib.core.storage import Location
from shapeline.components.lib.models.base import devices
from shapeline.components.lib.models.base.heads import Head, require_task
from shapeline.components.lib.models.base.labels import check_class_weights
from shapeline.components.lib.models.base.options import GpuSettings, TrainOptions
from shapeline.components.lib.models.base.row_store import MEMORY_BYTES, TARGET, Batch, RowStore, size_of, take
from shapeline.components.lib.models.features.raw import Tensors
from shapeline.components.lib.models.forms.form import Scale
from shapeline.components.lib.records.shards import verify_splits

from .fold_groups import FoldGroups
from .prepare import SplitReader
from .preprocessor import Preprocessor, values_per_row

_LEFT_BYTES = 256 << 20


@dataclass(frozen=True)
class Splits:
    """Rows to fit on, and rows to stop and be judged by. Both carry TARGET and WEIGHT as the head's loss takes them."""

    train: RowStore
    held_out: Batch
    fold: int = 0
    """Above 0, the held-out rows are a fold of the train split, and the eval split is among the rows to fit on."""


@dataclass(frozen=True)
class _Preparation:
    """All that comes of parsing the records. Nothing changes it afterwards."""

    reader: SplitReader
    preprocessor: Preprocessor
    head: Head
    eval_stride: int
    splits: Splits

    @property
    def is_small(self) -> bool:
        train = self.splits.train
        if len(train.buckets) > 1:
            return False
        return (
            sum(each.nbytes for rows in (train.whole(), self.splits.held_out) for each in rows.values()) <= _LEFT_BYTES
        )


_left: dict[Hashable, tuple[_Preparation, dict[Any, Any]]] = {}
"""The preparation and the estimators that a step left for the next in this process, under all that decided them."""


def _prepare(
    records: Location, manifest: Manifest, options: TrainOptions, scratch: Path, known: Location | None
) -> _Preparation:
    with tf.device("CPU:0"):
        reader = SplitReader(records, manifest)
        preprocessor, head, train = reader.train_rows(options.image_size, options.class_weights, scratch, known)
        stride = reader.eval_stride(preprocessor, head, MEMORY_BYTES // 2)
        held_out = reader.eval_rows(preprocessor, head, stride) if manifest.rows("eval") else train.buckets[0]()
    return _Preparation(reader, preprocessor, head, stride, Splits(train, held_out))


class TrainingData:
    preprocessor: Preprocessor

    def __init__(
        self,
        records: Location,
        options: TrainOptions,
        gpu: GpuSettings,
        scratch: Path,
        known: Location | None = None,
        manifest: Manifest | None = None,
    ) -> None:
        self.device_report, self.scratch = devices.configure(gpu), scratch
        self._records, self.manifest = records, manifest or Manifest.read(records)
        self._options, self._gpu, self._known = options, gpu, known
        self.contract = self.manifest.contract
        require_task(self.contract)
        check_class_weights(options.class_weights, self.contract)
        self._key = records.uri, self.manifest.fingerprint, options.image_size, repr(options.class_weights), gpu
        preparation, estimators = _left.get(self._key, (None, {}))
        _left.clear()
        if preparation:
            verify_splits(records, self.manifest, ("train", "eval"))
        self._preparation = preparation = preparation or _prepare(records, self.manifest, options, scratch, known)
        self._reader, self._eval_stride = preparation.reader, preparation.eval_stride
        self.preprocessor, self.head, self.prepared = preparation.preprocessor, preparation.head, preparation.splits
        if not self.manifest.rows("eval"):
            progress.warn("The eval split is empty, so training is judged on rows that it has seen.")
        self.scale = Scale(
            self.prepared.train.count, self.preprocessor.forms, self.head.width, values_per_row(self.preprocessor.specs)
        )
        self.fingerprint = digest(
            self.manifest.fingerprint, options.image_size, self.head.class_weights, gpu.mixed_precision
        )
        self.derived: dict[str, Splits] = {}
        """Columns that a family computed once for its later candidates, under a key of its own."""
        self.estimators = estimators
        """Those that are set up already, for whoever takes them. The keys are the jobs' `estimator_key`."""
        self.probed: dict[Hashable, str] = {}
        """What running each of the users' models showed, so that it is run for that only once."""

    def with_eval_in_train(self) -> "TrainingData":
        """Prepare the rows again, with vocabularies and scaling that know the eval split too."""
        splits = self.manifest.splits
        manifest = self.manifest.model_copy(update={"splits": splits | {"train": splits["train"] + splits["eval"]}})
        scratch = Path(tempfile.mkdtemp(dir=self.scratch))
        return TrainingData(self._records, self._options, self._gpu, scratch, self._known, manifest)

    def leave_for_next_step(self) -> None:
        """Spare the next step that opens these records in this process their parsing, unless that holds much memory."""
        if self._preparation.is_small:
            _left[self._key] = self._preparation, self.estimators

    @functools.cached_property
    def fold_groups(self) -> FoldGroups:
        train = self.prepared.train
        labels = train.whole()[TARGET].reshape(train.count, -1)[:, 0]
        return FoldGroups.of(self._records, self.contract, train.positions(), labels)

    @functools.cached_property
    def raw(self) -> Splits:
        """The rows of `prepared`, in the same order, with raw features. They are read into memory on first use."""
        with tf.device("CPU:0"):
            train = take(self._reader.raw_rows("train", self.preprocessor, self.head), self.prepared.train.positions())
            if self.manifest.rows("eval"):
                held_out = self._reader.raw_rows("eval", self.preprocessor, self.head, self._eval_stride)
            else:
                held_out = take(train, slice(size_of(self.prepared.held_out)))
        return Splits(RowStore.of(train), held_out)

    def raw_batches(self) -> Iterator[Tensors]:
        """Stream raw features by name: the train rows in the order of their POSITION, and then the eval rows."""
        yield from self._reader.raw_batches("train")
        if self.manifest.rows("eval"):
            yield from self._reader.raw_batches("eval", self._eval_stride)


@contextmanager
def open_training_data(
    records: Location,
    options: TrainOptions,
    gpu: GpuSettings,
    known: Location | None = None,
    manifest: Manifest | None = None,
) -> Iterator[TrainingData]:
    """Prepare the records. `known` is the folder in which the train step kept the embeddings of their rows.

    A `manifest` that is given takes the place of theirs, to put their shards in other splits.
    """
    with tempfile.TemporaryDirectory(prefix="shapeline-") as scratch:
        yield TrainingData(records, options, gpu, Path(scratch), known, manifest)
