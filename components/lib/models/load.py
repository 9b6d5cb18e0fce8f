"""Loading an exported model, and predicting with it."""

import functools
import html
import os
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from google.protobuf.message import DecodeError

from shapeline.components.lib.artifacts.model_card import SAVED_MODEL, ModelCard
from shapeline.components.lib.artifacts.run_parts import find_run_part
from shapeline.components.lib.artifacts.versions import GRAPH_FILE
from shapeline.components.lib.compat.saved_model import add_missing_functions
from shapeline.components.lib.core.contract import Feature
from shapeline.components.lib.core.errors import SpecError, suggestion
from shapeline.components.lib.core.frameworks import tf
from shapeline.components.lib.core.storage import Location
from shapeline.components.lib.dataset.for_model import ModelReader
from shapeline.components.lib.features.raw import PackedInputs, Tensors, rows_within, undecodable, without_markers
from shapeline.components.lib.models.decisions.rule import decision_rule
from shapeline.components.lib.pretrained.cache import EmbeddingCache
from shapeline.components.lib.tasks import task_of
from shapeline.components.lib.training.heads import mix_logits

_BATCH_BYTES = 2 << 20


class MemberOutputs(NamedTuple):
    ensemble: np.ndarray
    members: dict[str, np.ndarray]
    mean: np.ndarray


class _Scores(NamedTuple):
    """Of one batch."""

    logits: tf.Tensor
    outputs: tf.Tensor
    by_member: list[tf.Tensor]
    """Logits."""


class TrainedModel:
    """An ensemble, or one of its members, that takes raw features."""

    def __init__(self, folder: Location, member: str | None = None) -> None:
        self.card = ModelCard.read(folder)
        self._folder = folder
        self.members = [each.name for each in self.card.members]
        """The names that `load_model(path, member=...)` takes."""
        if member is not None and member not in self.members:
            raise SpecError(f"The model has no member {member!r}.", fix=suggestion(member, self.members))
        self._member = member
        self._embeddings: EmbeddingCache | None = None
        self._task = task_of(self.card.contract)
        self.output_names = self._task.output_names(self.card.contract)
        inputs = self.card.contract.inputs
        self._inputs = PackedInputs(inputs)
        # A batch costs Python time for each input, which the rows of a wide table must outweigh.
        self._batch_size = min(8192, max(32, 4 * len(inputs), rows_within(inputs, _BATCH_BYTES)))
        # A pushed version is the SavedModel itself.
        saved_model = folder if (folder / GRAPH_FILE).is_file() else folder / SAVED_MODEL
        with saved_model.local_copy() as path:
            try:
                self._saved = tf.saved_model.load(str(path))
            except (OSError, ValueError, LookupError, RuntimeError, DecodeError, tf.errors.OpError) as error:
                raise SpecError(
                    f"{saved_model} is damaged: it does not load.",
                    found=str(error).strip().partition("\n")[0],
                    fix="restore it, or run the pipeline again",
                ) from error
        add_missing_functions(self._saved, self._inputs.unpack, decision_rule(self.card))
        self._decide = self._saved.decide.get_concrete_function()

    def _repr_html_(self) -> str | None:
        """Show the run's report in a notebook, in a frame so that neither page takes the other's styles."""
        report = self._folder.parent / "report.html"
        if self._folder.name != "model" or self._member or not report.is_file():
            return None
        page = html.escape(report.read_text())
        return f'<iframe sandbox title="Report" srcdoc="{page}" style="width:100%;height:720px;border:0"></iframe>'

    @property
    def features(self) -> list[Feature]:
        return self.card.features_to_read

    def keep_embeddings(self) -> None:
        """From now on, run a pretrained encoder once on each value, for a caller who predicts the same rows often."""
        if features := [each for each in self.card.contract.inputs if each.pretrained]:
            encoders = dict(zip(features, self._saved.encoders, strict=True))
            self._embeddings = EmbeddingCache(features, lambda feature, values: encoders[feature].embed(values))

    def _scores_of(self, prepared: Tensors) -> _Scores:
        if self._member is not None:
            logits = self._saved.members[self.members.index(self._member)](prepared)
            return _Scores(logits, self._saved.outputs(logits), [logits])
        by_member = [member(prepared) for member in self._saved.members]
        weights = [np.array(member.weight) for member in self.card.members]
        logits = mix_logits(by_member, weights, np.array(self.card.bias))
        return _Scores(logits, self._saved.outputs(logits), by_member)

    @functools.cached_property
    def _score(self) -> Callable[[list[tf.Tensor]], _Scores]:
        """One function from packed inputs to scores, since a call costs more than a few rows do."""
        score = tf.function(lambda packed: self._scores_of(self._saved.prepare_blocks(packed)), autograph=False)
        return score.get_concrete_function(self._inputs.specs)

    def _score_batch(self, rows: pa.Table) -> _Scores:
        packed = self._inputs.from_arrow(rows)
        if not self._embeddings:
            return self._score(packed)
        raw = dict(self._inputs.unpack(packed))
        embedded = self._embeddings(without_markers(self.card.contract, raw))
        return self._scores_of(self._saved.prepare_embedded(raw, embedded))

    def _scores(self, rows: pa.Table) -> list[_Scores]:
        size = self._batch_size
        try:
            return [self._score_batch(rows.slice(start, size)) for start in range(0, len(rows), size)]
        except tf.errors.InvalidArgumentError as error:
            if any(feature.encoded_image for feature in self.card.contract.inputs):
                raise undecodable(error) from error
            raise

    def _joined_logits(self, batches: Iterable[tf.Tensor]) -> np.ndarray:
        return np.concatenate([np.empty((0, len(self.card.bias)), np.float32), *batches])

    def _joined_outputs(self, scores: Iterable[_Scores]) -> np.ndarray:
        return np.concatenate([np.empty((0, len(self.output_names))), *(each.outputs.numpy() for each in scores)])

    def logits(self, data: Any) -> np.ndarray:
        """Give float32 [rows, logits] for any data that `predict` takes."""
        return self._joined_logits(each.logits for each in self._scores(self._reader.table(data)))

    def outputs(self, rows: pa.Table) -> np.ndarray:
        """Give float64 [rows, output_names] for a feature table: probabilities, or regression targets."""
        return self._joined_outputs(self._scores(rows))

    def outputs_by_member(self, rows: pa.Table) -> MemberOutputs:
        """Run each member once, and give `outputs` of the ensemble, of each member, and of their plain mean."""
        if self._member is not None:
            return TrainedModel(self._folder).outputs_by_member(rows)
        scores = self._scores(rows)
        logits = [self._joined_logits(each.by_member[index] for each in scores) for index in range(len(self.members))]
        return MemberOutputs(
            ensemble=self._joined_outputs(scores),
            members={name: self._saved.outputs(own).numpy() for name, own in zip(self.members, logits, strict=True)},
            mean=self._saved.outputs(np.mean(logits, axis=0)).numpy(),
        )

    def decide(self, outputs: np.ndarray) -> dict[str, np.ndarray]:
        """Apply the exported decision rule to `outputs`: its threshold, class weights or intervals."""
        return {key: values.numpy() for key, values in self._decide(tf.constant(outputs)).items()}

    def prediction_columns(self, rows: pa.Table) -> dict[str, np.ndarray]:
        outputs = self.outputs(rows)
        return self._task.prediction_columns(outputs, self.decide(outputs), self.output_names)

    @functools.cached_property
    def _reader(self) -> ModelReader:
        return ModelReader(self.card)

    def predict(self, data: Any) -> Any:
        """Give a DataFrame with the columns of `shapeline predict`, and one row for each row of the data.

        The data is a DataFrame, whose index the result keeps, a dict of arrays, a list of dicts or an Arrow table.
        """
        import pandas as pd

        index = data.index if isinstance(data, pd.DataFrame) else None
        return pd.DataFrame(self.prediction_columns(self._reader.table(data)), index=index)


def load_model(path: str | os.PathLike[str] | Location, member: str | None = None) -> TrainedModel:
    """Load the model of a run folder or a model folder or, given its name, one member of the ensemble alone."""
    given = Location(path)
    is_saved_model = given.name == SAVED_MODEL and ModelCard.is_in(given.parent)
    folder = given.parent if is_saved_model else find_run_part(given, "model", ModelCard.is_in)
    if folder is None:
        raise SpecError(f"There is no model in {path}.", fix="give the --out folder of a run that reached the search")
    return TrainedModel(folder, member)
