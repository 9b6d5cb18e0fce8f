"""held_out.npz: a model's outputs on rows that it was not fitted to. With it, a new `decision` needs no training."""

import io
from dataclasses import dataclass
from typing import Self

import numpy as np

from shapeline.components.lib.artifacts.versions import private_folder
from shapeline.components.lib.compat.model import older_held_out_file
from shapeline.components.lib.core.frameworks import tf
from shapeline.components.lib.core.storage import Location
from shapeline.components.lib.training.heads import mix_logits
from shapeline.components.lib.training.learner import Ensemble
from shapeline.components.lib.training.prepare import raw_parser
from shapeline.components.lib.training.row_store import TARGET, WEIGHT, size_of
from shapeline.components.lib.training.training_data import TrainingData

from .noise_columns import NoiseSample, noise_columns, noise_features

_MOST_OUTPUTS = 1_000_000
"""A limit for tasks with no threshold or intervals to choose, whose rows only serve the test against guessing."""
_NOISE_ROWS, _NOISE_VALUES = 20_000, 1_000_000
_NOISE_FOLDS = 5


def _noise_sample(data: TrainingData, splits: list[str], positions: np.ndarray) -> NoiseSample:
    """`positions` are the held-out rows' among the splits' `data.examples`."""
    contract, random = data.contract, np.random.default_rng(0)
    features, grouped_by = noise_features(contract), contract.split_key or contract.split_time
    grouping = [each for each in contract.features if each.name == grouped_by and not each.shape]
    parsed = list(dict.fromkeys([*features, *grouping]))
    most = min(_NOISE_ROWS, _NOISE_VALUES // max(1, len(features)))
    rows = random.permutation(len(positions))[:most]
    rows = rows[np.argsort(positions[rows])]
    wanted, start, chosen = positions[rows], 0, []
    with tf.device("CPU:0"):
        parse = raw_parser(data.manifest, features=parsed)
        for batch in (batch for split in splits for batch in data.examples(split)):
            here = wanted[(start <= wanted) & (wanted < start + len(batch))] - start
            start += len(batch)
            if not len(here):
                continue
            raw = parse(tf.gather(batch, here))[0] if parsed else {}
            groups = raw[grouping[0].name] if grouping else random.random(len(here))
            chosen.append((*noise_columns(features, raw, len(here)), groups))
    numbers, categories, groups = map(np.concatenate, zip(*chosen, strict=True))
    ranks = np.unique(groups, return_inverse=True)[1]
    folds = ranks % _NOISE_FOLDS if contract.split_key else ranks * _NOISE_FOLDS // (ranks.max() + 1)
    return NoiseSample(rows, numbers, categories, ranks, folds)


@dataclass(frozen=True)
class HeldOut:
    """The eval rows, after the train rows if the members have out-of-fold logits."""

    labels: np.ndarray
    """Class indices [rows], or else [rows, K]: flags, or targets in their own unit."""
    outputs: np.ndarray
    weights: np.ndarray
    were_fitted_to: bool
    """Whether they are train rows, because the eval split is empty."""
    noise: NoiseSample | None = None
    """For a regression's intervals."""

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
        were_fitted_to, noise = is_eval_empty and len(parts) == 1, None
        if "intervals" in head.task.options and len(rows) and not were_fitted_to:
            names, positions = [] if is_eval_empty else ["eval"], np.arange(len(weights))
            if len(parts) > 1:
                names, positions[: splits.train.count] = ["train", *names], splits.train.positions()
            noise = _noise_sample(data, names, positions[rows])
        return cls(head.labels(targets[rows]), outputs, weights[rows], were_fitted_to, noise)

    @staticmethod
    def file_in(model: Location) -> Location:
        return older_held_out_file(model) or private_folder(model) / "held_out.npz"

    @classmethod
    def read(cls, folder: Location) -> Self:
        with np.load(io.BytesIO(cls.file_in(folder).read_bytes()), allow_pickle=False) as arrays:
            noise = NoiseSample(*(arrays[name] for name in NoiseSample._fields)) if "folds" in arrays else None
            return cls(arrays["labels"], arrays["outputs"], arrays["weights"], bool(arrays["were_fitted_to"]), noise)

    def write(self, folder: Location) -> None:
        arrays = {name: value for name, value in vars(self).items() if name != "noise"}
        with self.file_in(folder).open_write() as stream:
            np.savez(stream, format_version=1, **arrays, **(self.noise._asdict() if self.noise else {}))

    def __len__(self) -> int:
        return len(self.weights)

    def warnings(self, key: str) -> list[str]:
        text = f"The eval split is empty, so `{key}` rests on train rows and will not hold on new ones. Give data.eval."
        return [text] if self.were_fitted_to else []
