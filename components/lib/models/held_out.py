"""held_out.npz: a model's outputs on rows that it was not fitted to. With it, a new `decision` needs no training."""

import io
from dataclasses import dataclass
from typing import Self

import numpy as np

from shapeline.components.lib.artifacts.versions import private_folder
from shapeline.components.lib.compat.model import older_held_out_file
from shapeline.components.lib.core.storage import Location
from shapeline.components.lib.training.heads import mix_logits
from shapeline.components.lib.training.learner import Ensemble
from shapeline.components.lib.training.row_store import TARGET, WEIGHT, size_of
from shapeline.components.lib.training.training_data import TrainingData

_MOST_OUTPUTS = 1_000_000
"""A limit for tasks with no threshold or intervals to choose, whose rows only serve the test against guessing."""


@dataclass(frozen=True)
class HeldOut:
    """The eval rows, after the train rows if the members have out-of-fold logits."""

    labels: np.ndarray
    """Class indices [rows], or else [rows, K]: flags, or targets in their own unit."""
    outputs: np.ndarray
    weights: np.ndarray
    were_fitted_to: bool
    """Whether they are train rows, because the eval split is empty."""

    @classmethod
    def of(cls, data: TrainingData, ensemble: Ensemble) -> Self:
        head, splits = data.head, data.prepared
        logits = mix_logits([member.held_out_logits() for member in ensemble.members], ensemble.weights, ensemble.bias)
        parts = [splits.train.whole(), splits.held_out] if len(logits) > size_of(splits.held_out) else [splits.held_out]
        targets, weights = (np.concatenate([part[key] for part in parts]).astype(float) for key in (TARGET, WEIGHT))
        kept = weights > 0
        is_eval_empty = not data.manifest.rows("eval")
        if is_eval_empty and len(parts) > 1:
            kept[splits.train.count :] = False
        rows = np.flatnonzero(kept)
        if not {"decision", "intervals"} & set(head.task.options):
            rows = rows[:: 1 + len(rows) * head.width // _MOST_OUTPUTS]
        outputs = head.outputs(logits.numpy()[rows]).numpy()
        return cls(head.labels(targets[rows]), outputs, weights[rows], is_eval_empty and len(parts) == 1)

    @staticmethod
    def file_in(model: Location) -> Location:
        return older_held_out_file(model) or private_folder(model) / "held_out.npz"

    @classmethod
    def read(cls, folder: Location) -> Self:
        with np.load(io.BytesIO(cls.file_in(folder).read_bytes()), allow_pickle=False) as arrays:
            return cls(arrays["labels"], arrays["outputs"], arrays["weights"], bool(arrays["were_fitted_to"]))

    def write(self, folder: Location) -> None:
        with self.file_in(folder).open_write() as stream:
            np.savez(stream, format_version=1, **vars(self))

    def __len__(self) -> int:
        return len(self.weights)

    def warnings(self, key: str) -> list[str]:
        text = f"The eval split is empty, so `{key}` rests on train rows and will not hold on new ones. Give data.eval."
        return [text] if self.were_fitted_to else []
