"""The columns of a linear model. TensorFlow operations compute them, in training as in the export."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import ClassVar

import numpy as np
from scipy import sparse

from shapeline.components.lib.core.frameworks import tf
from shapeline.components.lib.features.encoder import Modality, TensorEncoder
from shapeline.components.lib.features.preprocessor import Preprocessor
from shapeline.components.lib.features.raw import Tensors
from shapeline.components.lib.features.transforms import Vocabularies, frequent
from shapeline.components.lib.training.row_store import Batch, slices

_MAX_RAMP_COLUMNS = 2048
_MAX_COEFFICIENTS_PER_MAP = 2_000_000


class FeatureMap(ABC):
    """Maps a batch to a group of columns. All groups get about the same variance, so a wide one cannot dominate."""

    is_sparse: ClassVar[bool] = False
    """A sparse map gives rows of about unit norm. The estimator scales a dense one."""
    state_size: ClassVar[int] = 0

    keys: Sequence[str]
    """What it reads of a batch."""
    width: int
    values_per_row: int
    """Its stored values per row, to estimate memory."""
    state: Sequence[np.ndarray] = ()

    def fit(self, rows: Batch) -> None:  # noqa: B027
        """Learn its state from the rows that the model is fitted on."""

    def restore(self, state: Sequence[np.ndarray]) -> None:
        self.state = state

    @abstractmethod
    def __call__(self, tensors: Tensors) -> tf.Tensor | tf.SparseTensor:
        """Return float32 [rows, width]."""

    def tensors(self, rows: Batch) -> Tensors:
        return {key: tf.constant(rows[key]) for key in self.keys}

    def batches(self, rows: Batch) -> Iterator[Tensors]:
        return map(self.tensors, slices(rows, max(1, (1 << 20) // self.values_per_row)))

    def transform(self, rows: Batch) -> np.ndarray | sparse.csr_array:
        parts = map(self, self.batches(rows))
        if self.is_sparse:
            return sparse.vstack([_as_scipy(part, self.width) for part in parts], format="csr")
        return np.concatenate([part.numpy() for part in parts])


def _as_scipy(part: tf.SparseTensor, width: int) -> sparse.csr_array:
    indices = part.indices.numpy().astype(np.int32).T
    return sparse.csr_array((part.values.numpy(), tuple(indices)), (int(part.dense_shape[0]), width))


def sparse_rows(
    rows: tf.Tensor, columns: tf.Tensor, values: tf.Tensor, count: tf.Tensor, width: int
) -> tf.SparseTensor:
    """Make a [count, width] matrix with L2-normalised rows."""
    norms = tf.sqrt(tf.math.unsorted_segment_sum(tf.square(values), rows, count))
    indices = tf.stack([tf.cast(rows, tf.int64), tf.cast(columns, tf.int64)], axis=1)
    return tf.SparseTensor(indices, values / tf.gather(norms, rows), tf.cast(tf.stack([count, width]), tf.int64))


def max_sparse_columns(outputs: int) -> int:
    """Limit a map's coefficients, and with them the size of the model."""
    return int(np.clip(_MAX_COEFFICIENTS_PER_MAP // outputs, 1000, 200_000))


class DenseMap(FeatureMap):
    """A function of some prepared tensors, flattened."""

    def __init__(self, preprocessor: Preprocessor, keys: Sequence[str], read: Callable[[Tensors], tf.Tensor]) -> None:
        self.keys, self._read = keys, read
        specs = preprocessor.specs
        one_row = {key: tf.zeros([1, *specs[key].shape[1:]], specs[key].dtype) for key in keys}
        self.width = self.values_per_row = math.prod(read(one_row).shape)

    def __call__(self, tensors: Tensors) -> tf.Tensor:
        return tf.reshape(tf.cast(self._read(tensors), tf.float32), [-1, self.width])


class OneHotMap(FeatureMap):
    """A flag for each of the most frequent ids of a matrix: by column for categories, anywhere in a row for a list."""

    is_sparse, state_size = True, 1

    def __init__(self, preprocessor: Preprocessor, key: str, max_columns: int, is_list: bool) -> None:
        self.keys, self._max_columns, self._is_list = [key], max_columns, is_list
        self.values_per_row = preprocessor.specs[key].shape[1]

    def _codes(self, ids: tf.Tensor) -> tf.Tensor:
        columns = 0 if self._is_list else np.arange(self.values_per_row)
        return tf.cast(ids, tf.int64) * self.values_per_row + columns

    def fit(self, rows: Batch) -> None:
        codes = self._codes(rows[self.keys[0]]).numpy()
        self.restore([frequent(codes[codes > 0] if self._is_list else codes, 1, self._max_columns)])

    def restore(self, state: Sequence[np.ndarray]) -> None:
        self.state, self.width, self._vocabulary = state, len(state[0]) + 1, Vocabularies(state)

    def __call__(self, tensors: Tensors) -> tf.SparseTensor:
        ids = self._vocabulary(self._codes(tensors[self.keys[0]]))
        known = tf.where(ids > 0)
        flags, _ = tf.unique(known[:, 0] * self.width + tf.cast(tf.gather_nd(ids, known), tf.int64))
        ones = tf.ones_like(flags, tf.float32)
        return sparse_rows(flags // self.width, flags % self.width, ones, tf.shape(ids)[0], self.width)


def _ramps(ranks: tf.Tensor, count: int) -> tf.Tensor:
    return tf.clip_by_value(ranks[:, :, None] * count - np.arange(count, dtype=np.float32), 0, 1)


def _maps_for(preprocessor: Preprocessor, encoder: TensorEncoder, outputs: int) -> list[FeatureMap]:
    key, spec = encoder.key, preprocessor.specs[encoder.key]
    if encoder.modality is Modality.TOKENS:
        return [OneHotMap(preprocessor, key, max_sparse_columns(outputs), is_list=True)]
    if encoder.modality in (Modality.VECTOR, Modality.EMBEDDING):
        return [DenseMap(preprocessor, [key], lambda tensors: tensors[key])]
    has_columns = encoder.columns({key: tf.zeros([1, *spec.shape[1:]], spec.dtype)}) is not None
    return [DenseMap(preprocessor, [key], encoder.columns)] if has_columns else []


def default_maps(
    preprocessor: Preprocessor, outputs: int, ramps: int, without: Collection[TensorEncoder]
) -> list[FeatureMap]:
    """Map numbers (also piecewise-linearly), categories, lists, vectors and summaries of series, but no image."""
    specs = preprocessor.specs
    maps: list[FeatureMap] = []
    if keys := [key for key in ("numbers", "gaps") if key in specs]:
        maps.append(DenseMap(preprocessor, keys, lambda tensors: tf.concat([tensors[key] for key in keys], axis=1)))
        if (count := min(ramps, _MAX_RAMP_COLUMNS // specs["ranks"].shape[1])) > 1:
            maps.append(DenseMap(preprocessor, ["ranks"], lambda tensors: _ramps(tensors["ranks"], count)))
    if "categories" in specs:
        maps.append(OneHotMap(preprocessor, "categories", max_sparse_columns(outputs), is_list=False))
    for encoder in preprocessor.tensor_encoders:
        if encoder not in without:
            maps += _maps_for(preprocessor, encoder, outputs)
    return maps
