"""The texts of the train and eval splits, kept on disk. A batch carries only each row's number."""

import tempfile
import threading
import weakref
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from shapeline.components.lib.core.contract import Feature
from shapeline.components.lib.core.frameworks import tf
from shapeline.components.lib.models.base.row_store import POSITION, Batch, size_of
from shapeline.components.lib.models.data.training_data import Splits, TrainingData
from shapeline.components.lib.models.features.raw import Tensors
from shapeline.components.lib.models.features.tokens import is_text, joined_text

TEXT_ROW = "text_row"
LONGEST_TEXT = 16_384
"""In bytes."""

_READING = threading.Lock()
_READ: "weakref.WeakKeyDictionary[TrainingData, Texts]" = weakref.WeakKeyDictionary()


class Texts:
    def __init__(self, features: list[Feature], batches: Iterable[Tensors], scratch: Path) -> None:
        self._features = features
        self._file = Path(tempfile.mkdtemp(dir=scratch)) / "texts"
        lengths = [0]
        with self._file.open("wb") as file, tf.device("CPU:0"):
            for raw in batches:
                texts = tf.stack([joined_text(each, raw[each.name], LONGEST_TEXT) for each in features], axis=1)
                file.write(b"".join(texts.numpy().ravel()))
                lengths.append(tf.strings.length(texts).numpy().ravel())
        self._bounds = np.cumsum(np.hstack(lengths), dtype=np.int64)

    def lengths(self, feature: Feature) -> np.ndarray:
        return np.diff(self._bounds)[self._features.index(feature) :: len(self._features)]

    def read(self, feature: Feature, rows: np.ndarray) -> list[bytes]:
        places = rows * len(self._features) + self._features.index(feature)
        texts = []
        with self._file.open("rb") as file:
            for start, end in zip(self._bounds[places], self._bounds[places + 1], strict=True):
                file.seek(start)
                texts.append(file.read(end - start))
        return texts


def text_features(data: TrainingData) -> list[Feature]:
    return [feature for feature in data.contract.inputs if is_text(feature)]


def texts_of(data: TrainingData) -> Texts:
    """Read the texts, once for all of a step's candidates."""
    with _READING:
        if data not in _READ:
            _READ[data] = Texts(text_features(data), data.raw_batches(), data.scratch)
        return _READ[data]


def with_text_rows(data: TrainingData) -> Splits:
    """Give the prepared rows, each with its number among the texts."""
    train, held_out = data.prepared.train, data.prepared.held_out

    def numbered(batch: Batch, first: int = 0) -> Batch:
        return batch | {TEXT_ROW: batch.get(POSITION, first + np.arange(size_of(batch)))}

    return Splits(train.converted(numbered), numbered(held_out, train.count if data.manifest.rows("eval") else 0))
