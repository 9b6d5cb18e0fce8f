"""The prepared splits, the head and the devices that every model of a step shares."""

import functools
import tempfile
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from shapeline.components.lib.artifacts.manifest import Manifest
from shapeline.components.lib.core import progress
from shapeline.components.lib.core.frameworks import tf
from shapeline.components.lib.core.hashing import digest
from shapeline.components.lib.core.storage import Location
from shapeline.components.lib.features.raw import Tensors
from shapeline.components.lib.training import devices
from shapeline.components.lib.training.folds import FoldGroups, Rows
from shapeline.components.lib.training.heads import check_class_weights, require_task
from shapeline.components.lib.training.options import GpuSettings, TrainOptions
from shapeline.components.lib.training.prepare import SplitReader
from shapeline.components.lib.training.row_store import MEMORY_BYTES, TARGET, Batch, RowStore, take


@dataclass(frozen=True)
class Splits:
    """Rows to fit on, and rows to validate on. Both hold TARGET and WEIGHT as the head's loss takes them."""

    train: RowStore
    held_out: Batch
    fold: int = 0
    """The number of the fold that is held out, or 0 for the eval split."""


class TrainingData:
    def __init__(
        self,
        records: Location,
        options: TrainOptions,
        gpu: GpuSettings,
        scratch: Path,
        known: Location | None = None,
        manifest: Manifest | None = None,
    ) -> None:
        self.records, self._options, self._gpu, self._known = records, options, gpu, known
        self.scratch = scratch
        self.device_report, self.mirror = devices.configure(gpu), gpu.mirror
        self.cuda_device = devices.cuda_device(gpu)
        self.manifest = manifest or Manifest.read(records)
        self.contract = self.manifest.contract
        require_task(self.contract)
        check_class_weights(options.class_weights, self.contract)
        with tf.device("CPU:0"):
            self._reader = SplitReader(records, self.manifest)
            self.preprocessor, self.head, train = self._reader.train_rows(
                options.image_size, options.class_weights, scratch, known
            )
            self._eval_stride = self._reader.eval_stride(self.preprocessor, self.head, MEMORY_BYTES // 2)
            if self.manifest.rows("eval"):
                held_out = self._reader.eval_rows(self.preprocessor, self.head, self._eval_stride)
            else:
                progress.warn("The eval split is empty, so training is validated on rows that it has seen.")
                held_out = train.buckets[0]()
        self.head, self.prepared = self.head.with_held_out(held_out), Splits(train, held_out)
        self.summary = self.preprocessor.summary(train.count, self.head.width)
        self.fingerprint = digest(
            self.manifest.fingerprint, options.image_size, self.head.class_weights, gpu.mixed_precision
        )
        self.hidden_layers: dict[str, Splits] = {}
        """A cache of members' activations, by their jobs' keys, for the networks that are stacked on them."""
        self.links: dict[Hashable, str] = {}
        """A cache of the link function that each of the user's models was found to need."""

    def with_eval_in_train(self) -> "TrainingData":
        """Prepare the rows again, with vocabularies and scaling that are fitted on the eval split too."""
        splits = self.manifest.splits
        manifest = self.manifest.model_copy(update={"splits": splits | {"train": splits["train"] + splits["eval"]}})
        scratch = Path(tempfile.mkdtemp(dir=self.scratch))
        return TrainingData(self.records, self._options, self._gpu, scratch, self._known, manifest)

    @functools.cached_property
    def fold_groups(self) -> FoldGroups:
        train = self.prepared.train
        labels = train.whole()[TARGET].reshape(train.count, -1)[:, 0]
        return FoldGroups.of(self.records, self.contract, train.positions(), labels)

    def select(self, rows: Rows, splits: Splits) -> Splits:
        """Divide the train and eval splits again, for a fold or a refit."""
        if rows is None:
            return splits
        if rows == "all":
            return Splits(splits.train.extended(splits.held_out), splits.held_out)
        whole, held_out = splits.train.whole(), self.fold_groups.held_out_rows(rows)
        train = RowStore.of(take(whole, np.delete(np.arange(splits.train.count), held_out)))
        if rows.trains_on_eval:
            train = train.extended(splits.held_out)
        return Splits(train, take(whole, held_out), rows.number)

    def raw_batches(self) -> Iterator[Tensors]:
        """Stream raw features by name: the train rows in the order of their POSITION, and then the eval rows."""
        yield from self._reader.raw_batches("train")
        if self.manifest.rows("eval"):
            yield from self._reader.raw_batches("eval", self._eval_stride)

    def examples(self, split: str) -> Iterator[tf.Tensor]:
        """Stream the serialized Examples of the train rows in the order of their POSITION, or of the eval rows."""
        return self._reader.serialized(split, self._eval_stride if split == "eval" else 1)


@contextmanager
def open_training_data(
    records: Location,
    options: TrainOptions,
    gpu: GpuSettings,
    known: Location | None = None,
    manifest: Manifest | None = None,
) -> Iterator[TrainingData]:
    """Prepare the records. `known` is the folder in which the train step cached their embeddings.

    A `manifest` replaces the records' own, to assign their shards to other splits.
    """
    with tempfile.TemporaryDirectory(prefix="shapeline-") as scratch:
        yield TrainingData(records, options, gpu, Path(scratch), known, manifest)
