"""The part of a model that follows its transform, so that a derived column can be changed by itself."""

import numpy as np
import pyarrow as pa

from shapeline.components.lib.features.derived import Transform, batches_of
from shapeline.components.lib.features.raw import PackedInputs, rows_within
from shapeline.components.lib.pretrained.cache import EmbeddingCache

from .load import TrainedModel

_BATCH_BYTES = 2 << 20


class AfterTransform:
    def __init__(self, model: TrainedModel) -> None:
        contract, self._saved = model.card.contract, model.saved_model
        self.transform = Transform(contract, lambda: self._saved.transform)
        self._features = features = contract.training_features
        self._inputs, self._batch_size = PackedInputs(features), max(32, rows_within(features, _BATCH_BYTES))
        pretrained = [feature for feature in features if feature.pretrained]
        encoders = dict(zip(pretrained, self._saved.all_encoders, strict=True))
        self._embeddings = EmbeddingCache(pretrained, lambda feature, values: encoders[feature].embed(values))

    def outputs(self, rows: pa.Table) -> np.ndarray:
        """Do as `TrainedModel.outputs` does, but take the derived columns from the rows."""
        outputs = []
        for batch in batches_of(self._features, rows, self._batch_size):
            packed = self._inputs.from_arrow(batch)
            embeddings = self._embeddings(self._inputs.unpack(packed))
            outputs.append(self._saved.outputs_after_transform(packed, embeddings).numpy())
        return np.concatenate(outputs)
