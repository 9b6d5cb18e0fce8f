"""Loading an exported model, and predicting with it."""

import functools
import html
import os
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pyarrow as pa

from shapeline.components.lib.artifacts.model_card import SAVED_MODEL, ModelCard
from shapeline.components.lib.artifacts.run_parts import find_run_part
from shapeline.components.lib.artifacts.versions import GRAPH_FILE
from shapeline.components.lib.core.contract import Feature
from shapeline.components.lib.core.errors import SpecError, suggestion
from shapeline.components.lib.core.frameworks import tf
from shapeline.components.lib.core.storage import Location
from shapeline.components.lib.encoders.embeddings import Embeddings
from shapeline.components.lib.models.base.heads import mix_logits, output_names
from shapeline.components.lib.models.base.labels import predicted_classes
from shapeline.components.lib.models.features.blocks import Blocks
from shapeline.components.lib.models.features.markers import without_markers
from shapeline.components.lib.models.features.raw import Tensors, rows_within, undecodable

if TYPE_CHECKING:
    from shapeline.components.lib.reading.typed_frames import TypedFrames

_BATCH_BYTES = 2 << 20


class MemberOutputs(NamedTuple):
    ensemble: np.ndarray
    members: dict[str, np.ndarray]
    mean: np.ndarray


def _joined(batches: Sequence[tf.Tensor], width: int, dtype: type) -> np.ndarray:
    return np.concatenate([np.empty((0, width), dtype), *(batch.numpy() for batch in batches)])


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
        self._embeddings: Embeddings | None = None
        self.output_names = output_names(self.card.contract)
        inputs = self.card.contract.inputs
        self._blocks = Blocks(inputs)
        # A batch costs Python time for each input, which the rows of a wide table must outweigh.
        self._batch_size = min(8192, max(32, 4 * len(inputs), rows_within(inputs, _BATCH_BYTES)))
        # A pushed version is the SavedModel itself.
        saved_model = folder if (folder / GRAPH_FILE).is_file() else folder / SAVED_MODEL
        with saved_model.local_copy() as path:
            try:
                self._saved = tf.saved_model.load(str(path))
            except (OSError, ValueError, tf.errors.OpError) as error:
                found = str(error).strip().splitlines()[0]
                raise SpecError(f"{saved_model} does not load.", found=found, fix="run the pipeline again") from error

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

    def _batches(self, rows: pa.Table) -> Iterator[list[tf.Tensor]]:
        for start in range(0, len(rows), self._batch_size):
            yield self._blocks.from_arrow(rows.slice(start, self._batch_size))

    def _on_blocks(self, name: str) -> Callable[[list[tf.Tensor]], Tensors]:
        """Give the SavedModel's `prepare` or `serve`. In models of earlier releases they take each feature by name."""
        if function := getattr(self._saved, f"{name}_blocks", None):
            return function
        return lambda blocks: getattr(self._saved, name)(dict(self._blocks.by_name(blocks)))

    def _traced(self, function: Callable[[list[tf.Tensor]], object]) -> Callable[[list[tf.Tensor]], Any]:
        return tf.function(lambda blocks: function(blocks), autograph=False).get_concrete_function(self._blocks.specs)

    @functools.cached_property
    def _serve(self) -> Callable[[list[tf.Tensor]], tuple[tf.Tensor, tf.Tensor]]:
        """From blocks to the logits and the outputs, of the ensemble or of the one member, in a single call."""

        def serve(blocks: list[tf.Tensor]) -> tuple[tf.Tensor, tf.Tensor]:
            if self._member is None:
                logits = self._on_blocks("serve")(blocks)["logits"]
            else:
                logits = self._saved.members[self.members.index(self._member)](self._on_blocks("prepare")(blocks))
            return logits, self._saved.outputs(logits)

        return self._traced(serve)

    @functools.cached_property
    def _prepare(self) -> Callable[[list[tf.Tensor]], Tensors]:
        return self._traced(self._on_blocks("prepare"))

    def keep_embeddings(self) -> None:
        """From now on, run a pretrained encoder once on each value, for a caller who predicts the same rows often."""
        if features := [each for each in self.card.contract.inputs if each.pretrained]:
            encoders = dict(zip(features, self._saved.encoders, strict=True))
            self._embeddings = Embeddings(features, lambda feature, values: encoders[feature].embed(values))

    def _prepared(self, blocks: list[tf.Tensor]) -> Tensors:
        if not self._embeddings:
            return self._prepare(blocks)
        raw = dict(self._blocks.by_name(blocks))
        return self._saved.prepare_embedded(raw, self._embeddings(without_markers(self.card.contract, raw)))

    def _member_logits(self, rows: pa.Table) -> dict[str, np.ndarray]:
        parts: dict[str, list[tf.Tensor]] = {name: [] for name in self.members}
        for blocks in self._batches(rows):
            prepared = self._prepared(blocks)
            for name, member in zip(self.members, self._saved.members, strict=True):
                parts[name].append(member(prepared))
        return {name: _joined(logits, len(self.card.bias), np.float32) for name, logits in parts.items()}

    def _served(self, rows: pa.Table) -> list[tuple[tf.Tensor, tf.Tensor]]:
        try:
            return [self._serve(blocks) for blocks in self._batches(rows)]
        except tf.errors.InvalidArgumentError as error:
            if any(feature.encoded_image for feature in self.card.contract.inputs):
                raise undecodable(error) from error
            raise

    def logits(self, data: Any) -> np.ndarray:
        """Give float32 [rows, logits] for any data that `predict` takes."""
        return _joined([logits for logits, _ in self._served(self._table(data))], len(self.card.bias), np.float32)

    def outputs(self, rows: pa.Table) -> np.ndarray:
        """Give float64 [rows, output_names] for a feature table: probabilities, or regression targets."""
        if self._embeddings and self._member is None:
            return self.outputs_by_member(rows).ensemble
        return _joined([outputs for _, outputs in self._served(rows)], len(self.output_names), np.float64)

    def outputs_by_member(self, rows: pa.Table) -> MemberOutputs:
        """Run each member once, and give `outputs` of the ensemble, of each member, and of their plain mean."""
        logits = self._member_logits(rows)
        weights = [np.array(member.weight) for member in self.card.members]
        mixed = mix_logits(list(logits.values()), weights, np.array(self.card.bias))
        return MemberOutputs(
            ensemble=self._saved.outputs(mixed).numpy(),
            members={name: self._saved.outputs(values).numpy() for name, values in logits.items()},
            mean=self._saved.outputs(np.mean(list(logits.values()), axis=0)).numpy(),
        )

    def _regression_columns(self, outputs: np.ndarray) -> dict[str, np.ndarray]:
        blocks = {"prediction": outputs}
        if intervals := self.card.intervals:
            blocks |= {"prediction_low": outputs - intervals.margins, "prediction_high": outputs + intervals.margins}
        return {
            title if len(self.output_names) == 1 else f"{title}_{name}": values[:, index]
            for title, values in blocks.items()
            for index, name in enumerate(self.output_names)
        }

    def prediction_columns(self, rows: pa.Table) -> dict[str, np.ndarray]:
        outputs, names, task = self.outputs(rows), np.array(self.output_names, object), self.card.contract.task
        if task == "regression":
            return self._regression_columns(outputs)
        if task == "multilabel":
            prediction = np.array(["|".join(names[row > 0.5]) for row in outputs], object)
        elif decision := self.card.decision:
            positive = self.output_names.index(decision.positive_class)
            prediction = names[predicted_classes(outputs, positive, decision.threshold)]
        else:
            prediction = names[outputs.argmax(axis=1)]
        return {"prediction": prediction} | {
            f"probability_{name}": outputs[:, index] for index, name in enumerate(names)
        }

    @functools.cached_property
    def _typed_frames(self) -> "TypedFrames":
        from shapeline.components.lib.reading.typed_frames import TypedFrames

        return TypedFrames(self.card)

    def _table(self, data: Any) -> pa.Table:
        import pandas as pd

        from shapeline.components.lib.reading.for_model import table_for_model

        if isinstance(data, pd.DataFrame) and (table := self._typed_frames.table(data)) is not None:
            return table
        return table_for_model(self.card, data)

    def predict(self, data: Any) -> Any:
        """Give a DataFrame with the columns of `shapeline predict`, and one row for each row of the data.

        The data is a DataFrame, whose index the result keeps, a dict of arrays, a list of dicts or an Arrow table.
        """
        import pandas as pd

        index = data.index if isinstance(data, pd.DataFrame) else None
        return pd.DataFrame(self.prediction_columns(self._table(data)), index=index)


def load_model(path: str | os.PathLike[str] | Location, member: str | None = None) -> TrainedModel:
    """Load the model of a run folder or a model folder or, given its name, one member of the ensemble alone."""
    given = Location(path)
    is_saved_model = given.name == SAVED_MODEL and ModelCard.is_in(given.parent)
    folder = given.parent if is_saved_model else find_run_part(given, "model", ModelCard.is_in)
    if folder is None:
        raise SpecError(f"There is no model in {path}.", fix="give the --out folder of a run that reached the search")
    return TrainedModel(folder, member)
