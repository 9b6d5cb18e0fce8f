"""Loading an exported model, and predicting with it."""

import functools
import os
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from google.protobuf.message import DecodeError

from shapeline.components.lib.artifacts.model_card import SAVED_MODEL, ModelCard
from shapeline.components.lib.artifacts.run_parts import find_run_part
from shapeline.components.lib.artifacts.versions import GRAPH_FILE
from shapeline.components.lib.compat.model import add_missing_functions, with_lists_cut
from shapeline.components.lib.core.errors import DataError, SpecError, suggestion
from shapeline.components.lib.core.frameworks import tf
from shapeline.components.lib.core.gpu_diagnosis import cause_of
from shapeline.components.lib.core.storage import Location
from shapeline.components.lib.dataset.for_model import ModelReader
from shapeline.components.lib.features.padding import table_parts
from shapeline.components.lib.features.raw import PackedInputs, Tensors, rows_within, undecodable, without_markers
from shapeline.components.lib.models.background import parse_background
from shapeline.components.lib.models.decision_rule import decided, decision_rule
from shapeline.components.lib.models.explainer import Explainer
from shapeline.components.lib.models.snapshot import Snapshot
from shapeline.components.lib.pretrained.cache import EmbeddingCache
from shapeline.components.lib.tasks import task_of
from shapeline.components.lib.training.devices import use_full_float32
from shapeline.components.lib.training.heads import mix_logits

_BATCH_BYTES = 2 << 20


class MemberOutputs(NamedTuple):
    ensemble: np.ndarray
    members: dict[str, np.ndarray]
    mean: np.ndarray
    decided: dict[str, np.ndarray]
    """The ensemble's predictions and bounds."""


class _Scores(NamedTuple):
    """Tensors within the graph, and NumPy arrays outside it."""

    member_logits: Any
    """[rows, members, logits]."""
    logits: Any
    outputs: Any
    decided: dict[str, Any]


class TrainedModel:
    """An ensemble, or one of its members, that takes raw features."""

    def __init__(self, folder: Location, member: str | None = None) -> None:
        self.card = ModelCard.read(folder)
        self.members = [each.name for each in self.card.members]
        """The names that `load_model(path, member=...)` takes."""
        if member is not None and member not in self.members:
            raise SpecError(f"The model has no member {member!r}.", fix=suggestion(member, self.members))
        self._member = member
        self._embeddings: EmbeddingCache | None = None
        self._task = task_of(self.card.contract)
        self.output_names = self._task.output_names(self.card.contract)
        inputs = self.card.contract.inputs
        self._inputs, self._ragged = PackedInputs(inputs), [each for each in inputs if each.is_ragged]
        # A batch costs Python time for each input, which the rows of a wide table must outweigh.
        self._batch_size = min(8192, max(32, len(inputs) // 2, rows_within(inputs, _BATCH_BYTES)))
        use_full_float32()
        # A pushed version is the SavedModel itself.
        saved_model = folder if (folder / GRAPH_FILE).is_file() else folder / SAVED_MODEL
        with saved_model.local_copy() as path:
            try:
                self.saved_model = tf.saved_model.load(str(path))
            except (OSError, ValueError, LookupError, RuntimeError, DecodeError, tf.errors.OpError) as error:
                raise SpecError(
                    f"{saved_model} is damaged: it does not load.",
                    found=str(error).strip().partition("\n")[0],
                    fix="restore it, or run the pipeline again",
                ) from error
            self.snapshot = Snapshot.take(folder, path)
        add_missing_functions(self.saved_model, self._inputs.unpack, decision_rule(self.card))
        functions = dict(zip(self.members, self.saved_model.members, strict=True))
        self._in_use = functions if member is None else {member: functions[member]}

    def __reduce__(self) -> tuple[Callable[..., "TrainedModel"], tuple[Snapshot, str | None]]:
        return _load_snapshot, (self.snapshot, self._member)

    def _repr_html_(self) -> str | None:
        return None if self._member else self.snapshot.report_html()

    def keep_embeddings(self) -> None:
        """From now on, run a pretrained encoder once on each value, for a caller who predicts the same rows often."""
        self._embeddings = self._new_embedding_cache()

    def outputs_with_kept_embeddings(self) -> Callable[[pa.Table], np.ndarray]:
        """Give `outputs` with a cache of its own, which goes when the function does."""
        embeddings = self._new_embedding_cache()
        return lambda rows: self._score(rows, embeddings).outputs

    def _new_embedding_cache(self) -> EmbeddingCache | None:
        if not (features := [each for each in self.card.contract.inputs if each.pretrained]):
            return None
        encoders = dict(zip(features, self.saved_model.encoders, strict=True))
        return EmbeddingCache(features, lambda feature, values: encoders[feature].embed(values))

    def _mix(self, member_logits: list[tf.Tensor], packed: list[tf.Tensor] | None = None) -> _Scores:
        if self._member is None:
            weights = [np.array(member.weight) for member in self.card.members]
            logits = mix_logits(member_logits, weights, np.array(self.card.bias))
        else:
            [logits] = member_logits
        outputs = self.saved_model.outputs(logits)
        answers = decided(self.saved_model, self.card, outputs, (lambda: packed) if packed else None)
        return _Scores(tf.stack(member_logits, axis=1), logits, outputs, answers)

    def _score_prepared(self, prepared: Tensors, packed: list[tf.Tensor]) -> _Scores:
        return self._mix([member(prepared) for member in self._in_use.values()], packed)

    @functools.cached_property
    def _score_packed(self) -> Callable[[list[tf.Tensor]], _Scores]:
        """One function from packed inputs to predictions, since a call costs more than a few rows do."""
        score = tf.function(
            lambda packed: self._score_prepared(self.saved_model.prepare_blocks(packed), packed), autograph=False
        )
        return score.get_concrete_function(self._inputs.specs)

    def _score_batch(self, rows: pa.Table, embeddings: EmbeddingCache | None) -> _Scores:
        packed = self._inputs.from_arrow(rows)
        if self._ragged and not self.card.reads_whole_lists:
            packed = self._inputs.pack(with_lists_cut(self._ragged, self._inputs.unpack(packed)))
        if not embeddings:
            return self._score_packed(packed)
        raw = dict(self._inputs.unpack(packed))
        embedded = embeddings(without_markers(self.card.contract, raw))
        return self._score_prepared(self.saved_model.prepare_embedded(raw, embedded), packed)

    def _score(self, rows: pa.Table, embeddings: EmbeddingCache | None = None) -> _Scores:
        size, embeddings = self._batch_size, embeddings or self._embeddings
        # Even a slice of all rows costs time for each column.
        slices = (rows.slice(start, size) if len(rows) > size else rows for start in range(0, len(rows), size))
        parts = (part for each in slices for part in table_parts(self._ragged, each)) if self._ragged else slices
        try:
            batches = [self._score_batch(part, embeddings) for part in parts]
        except (tf.errors.InvalidArgumentError, tf.errors.OutOfRangeError) as error:
            contract = self.card.contract
            has_images = any(feature.encoded_image for feature in contract.inputs)
            if has_images and ("decode" in error.message.lower() or not contract.derived_features):
                raise undecodable(error) from error
            if contract.derived_features:
                fix = "correct the row; `shapeline validate` names it"
                raise DataError("The model's transform failed on a row.", found=cause_of(error), fix=fix) from error
            raise
        batches = batches or [self._mix([tf.zeros((0, len(self.card.bias)))] * len(self._in_use))]
        return tf.nest.map_structure(lambda *parts: np.concatenate([part.numpy() for part in parts]), *batches)

    def logits(self, data: Any) -> np.ndarray:
        """Give float32 [rows, logits] for any data that `predict` takes."""
        return self._score(self.reader.table(data)).logits

    def outputs(self, rows: pa.Table) -> np.ndarray:
        """Give float64 [rows, output_names] for a feature table: probabilities, or regression targets."""
        return self._score(rows).outputs

    def outputs_by_member(self, rows: pa.Table) -> MemberOutputs:
        """Run each member once, and give `outputs` of the ensemble, of each member, and of their plain mean."""
        scores = self._score(rows)
        logits = list(scores.member_logits.swapaxes(0, 1))
        return MemberOutputs(
            ensemble=scores.outputs,
            members={
                name: self.saved_model.outputs(own).numpy() for name, own in zip(self._in_use, logits, strict=True)
            },
            mean=self.saved_model.outputs(np.mean(logits, axis=0)).numpy(),
            decided=scores.decided,
        )

    def decide(self, outputs: np.ndarray) -> dict[str, np.ndarray]:
        """Apply the exported decision rule to `outputs`: its threshold, class weights or mean margins."""
        return {key: values.numpy() for key, values in self.saved_model.decide(tf.constant(outputs)).items()}

    def prediction_columns(self, rows: pa.Table) -> dict[str, np.ndarray]:
        scores = self._score(rows)
        return self._task.prediction_columns(scores.outputs, scores.decided, self.card.contract)

    @functools.cached_property
    def reader(self) -> ModelReader:
        return ModelReader(self.card)

    def predict(self, data: Any) -> Any:
        """Give a DataFrame with the columns of `shapeline predict`, and one row for each row of the data.

        The data is a DataFrame, whose index the result keeps, a dict of arrays, a list of dicts or an Arrow table.
        """
        import pandas as pd

        index = data.index if isinstance(data, pd.DataFrame) else None
        return pd.DataFrame(self.prediction_columns(self.reader.table(data)), index=index)

    @functools.cached_property
    def explainer(self) -> Explainer:
        return self._explainer_against(parse_background(self.snapshot.background))

    def _explainer_against(self, background: pa.Table) -> Explainer:
        return Explainer(self, background, self.snapshot.positive_class)

    def explain(self, data: Any, output: Any = None, background: Any = None) -> Any:
        """Give a DataFrame of each feature's Shapley contribution, and `base`. A row adds up to the model's output.

        `output` is the class, label or target to explain: by default the positive class, each row's predicted class
        or likeliest label, or the first target. `background` is rows to compare with, in place of the stored ones.
        """
        import pandas as pd

        explainer = self.explainer if background is None else self._explainer_against(self.reader.table(background))
        index = data.index if isinstance(data, pd.DataFrame) else None
        return explainer.explain(self.reader.table(data), output).to_frame(index)


def _load_snapshot(snapshot: Snapshot, member: str | None) -> TrainedModel:
    """Users' pickles name this function."""
    with snapshot.model_folder() as folder:
        model = TrainedModel(folder, member)
    model.snapshot = snapshot
    return model


def load_model(path: str | os.PathLike[str] | Location, member: str | None = None) -> TrainedModel:
    """Load the model of a run folder or a model folder or, given its name, one member of the ensemble alone."""
    given = Location(path)
    is_saved_model = given.name == SAVED_MODEL and ModelCard.is_in(given.parent)
    folder = given.parent if is_saved_model else find_run_part(given, "model", ModelCard.is_in)
    if folder is None:
        raise SpecError(f"There is no model in {path}.", fix="give the --out folder of a run that reached the search")
    return TrainedModel(folder, member)
