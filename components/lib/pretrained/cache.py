"""Embeddings cached on disk under a hash of their input, so that no row is encoded twice."""

import math
import shutil
import sqlite3
import tempfile
import weakref
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import numpy as np
import xxhash

from shapeline.components.lib.core import progress
from shapeline.components.lib.core.contract import Feature
from shapeline.components.lib.core.frameworks import tf
from shapeline.components.lib.core.storage import Location

_FILE = "embeddings.v1.sqlite"
_SAMPLE_ROWS = 4000

Embed = Callable[[Feature, tf.Tensor], tf.Tensor]


def _keys(feature: Feature, values: np.ndarray) -> list[bytes]:
    assert feature.pretrained
    made_by = f"{feature.pretrained.digest} {values.shape[1:]}".encode()
    return [xxhash.xxh3_128_digest(made_by + bytes(value)) for value in values]


def _discard(database: sqlite3.Connection, folder: str) -> None:
    database.close()
    shutil.rmtree(folder, ignore_errors=True)


class EmbeddingCache:
    """Runs `embed` on the values that it has not seen. It starts from what was written to the folder `saved`."""

    def __init__(self, features: Sequence[Feature], embed: Embed, saved: Location | None = None) -> None:
        self.features = [feature for feature in features if feature.pretrained]
        self._embed = embed
        if not self.features:
            return
        folder = tempfile.mkdtemp(prefix="shapeline-")
        self._file = Location(Path(folder) / _FILE)
        if saved:
            (saved / _FILE).copy_to(self._file)
        self._database = sqlite3.connect(self._file.uri, check_same_thread=False)
        weakref.finalize(self, _discard, self._database, folder)
        self._database.executescript(
            "PRAGMA page_size = 65536; PRAGMA synchronous = OFF; PRAGMA journal_mode = OFF;"
            "CREATE TABLE IF NOT EXISTS embeddings (key BLOB PRIMARY KEY, vector BLOB)"
        )

    def __call__(self, raw: Mapping[str, tf.Tensor]) -> dict[str, tf.Tensor]:
        """Return the embeddings of a raw batch, by the name of the feature."""
        return {feature.name: tf.constant(self._of(feature, raw[feature.name])) for feature in self.features}

    def of_sample(self, batches: Sequence[Mapping[str, tf.Tensor]]) -> list[dict[str, tf.Tensor]]:
        """Embed evenly spaced rows of each batch, enough to estimate the embeddings' scale."""
        if not self.features:
            return [{}]
        names = [feature.name for feature in self.features]
        step = math.ceil(sum(len(raw[names[0]]) for raw in batches) / _SAMPLE_ROWS)
        embedded = []
        for raw in batches:
            embedded.append(self({name: raw[name][::step] for name in names}))
            progress.advance("encoding a sample", len(embedded), len(batches))
        return embedded

    def _of(self, feature: Feature, values: tf.Tensor) -> np.ndarray:
        keys = _keys(feature, values.numpy())
        query = "SELECT key, vector FROM embeddings WHERE key = ?"
        vectors = dict(found for key in set(keys) for found in self._database.execute(query, [key]))
        if new := {key: row for row, key in enumerate(keys) if key not in vectors}:
            unseen = tf.gather(values, list(new.values()))
            # Leaving the caller's device lets TensorFlow choose a GPU.
            with tf.device(None):
                computed = dict(zip(new, map(bytes, self._embed(feature, unseen).numpy()), strict=True))
            with self._database:
                self._database.executemany("INSERT INTO embeddings VALUES (?, ?)", computed.items())
            vectors |= computed
        return np.stack([np.frombuffer(vectors[key], np.float32) for key in keys])

    def write(self, folder: Location) -> None:
        if self.features:
            self._file.copy_to(folder / _FILE)
