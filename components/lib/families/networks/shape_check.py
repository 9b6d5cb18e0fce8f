"""The shape check: records -> preprocessing -> model -> head -> labels, before the first step."""

import itertools
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from shapeline.components.lib.artifacts.manifest import stored_shape
from shapeline.components.lib.artifacts.model_card import ShapeTrace, TraceRow
from shapeline.components.lib.core import progress
from shapeline.components.lib.core.contract import Contract, Feature, format_shape
from shapeline.components.lib.core.errors import ModelError
from shapeline.components.lib.core.frameworks import tf
from shapeline.components.lib.core.storage import Location
from shapeline.components.lib.features.encoder import Modality
from shapeline.components.lib.features.preprocessor import Preprocessor
from shapeline.components.lib.features.raw import raw_dtype
from shapeline.components.lib.training.estimator import TRACE_WARNING
from shapeline.components.lib.training.heads import Head, check_class_weights
from shapeline.components.lib.training.jobs import check_all
from shapeline.components.lib.training.options import TrainOptions
from shapeline.components.lib.training.training_data import TrainingData

from .dry_run import dry_run
from .network import Network
from .user_model import BuildFailed, UserModel, build_user_model, title_of, user_model_at

_SYNTHETIC_ROWS, _SYNTHETIC_LENGTH = 16, 64
_ROWS_SHOWN_PER_STAGE = 20


def _kind_and_origin(feature: Feature) -> str:
    return f"{feature.kind}, derived at {feature.derived.place}" if feature.derived else feature.kind


def _trace(
    contract: Contract, preprocessor: Preprocessor, head: Head, networks: Mapping[str, Network], on_real_rows: bool
) -> list[TraceRow]:
    def stored(stage: str, feature: Feature, note: str) -> TraceRow:
        return TraceRow(stage=stage, name=feature.name, shape=feature.shape, dtype=feature.dtype, note=note)

    rows = [stored("records", feature, _kind_and_origin(feature)) for feature in contract.training_features]
    for name, each in preprocessor.user_inputs().items():
        shape, note = each.known_shape(on_real_rows), each.note if on_real_rows else ""
        rows.append(TraceRow(stage="preprocessing", name=name, shape=shape, dtype=each.dtype, note=note))
    for name, network in networks.items():
        size = [f"{network.model.count_params():,} parameters"] if on_real_rows else []
        note = "; ".join(size + network.notes + [TRACE_WARNING + warning for warning in network.warnings])
        rows.append(TraceRow(stage="model", name=name, shape=(head.width,), dtype="float32", note=note))
    rows.append(TraceRow(stage="head", name=head.task.name, shape=(head.width,), dtype="float32", note=head.meaning))
    note = f"{len(head.names):,} classes" if head.task.is_classification else "target"
    return rows + [stored("labels", contract.feature(name), note) for name in contract.labels]


def checked_trace(data: TrainingData, name: str, check: Callable[[TrainingData], Network]) -> list[TraceRow]:
    """Trace the network that `check` returns. If the check fails, show the shapes that the model had to fit."""
    try:
        networks = {name: check(data)}
    except ModelError:
        show_trace(_trace(data.contract, data.preprocessor, data.head, {}, on_real_rows=True))
        raise
    return _trace(data.contract, data.preprocessor, data.head, networks, on_real_rows=True)


def _synthetic_batch(feature: Feature) -> tf.Tensor:
    shape = [_SYNTHETIC_ROWS, *(size or _SYNTHETIC_LENGTH for size in stored_shape(feature))]
    values = np.resize(np.arange(7), shape)
    if feature.encoded_image:
        return tf.fill(shape, tf.io.encode_png(np.zeros((8, 8, 3), np.uint8)))
    if raw_dtype(feature) != "string":
        return tf.constant(values, raw_dtype(feature))
    return tf.constant(
        np.char.multiply(np.char.add(values.astype(str), " "), _SYNTHETIC_LENGTH if feature.kind == "text" else 1)
    )


def check_against_schema(schema: Location, references: Sequence[str], options: TrainOptions) -> ShapeTrace:
    """Check users' models on synthetic rows of the schema's shapes. What depends on real rows is checked later."""
    contract = Contract.read(schema)
    head = Head.unfitted(contract)
    check_class_weights(options.class_weights, contract)
    raw = {feature.name: _synthetic_batch(feature) for feature in contract.training_features}
    preprocessor = Preprocessor(contract.training_features, [raw], options.image_size)
    prepared = {key: tensor.numpy() for key, tensor in preprocessor.prepare(raw).items()}

    networks = {}

    def check(source: UserModel) -> None:
        try:
            network = build_user_model(source, preprocessor, contract, head, on_real_rows=False)
        except BuildFailed as error:
            has_fitted_length = not {Modality.TOKENS, Modality.SERIES}.isdisjoint(preprocessor.modalities)
            if not (isinstance(error.__cause__, ValueError) and has_fitted_length):
                raise
            progress.say(f"{title_of(source)} may depend on the sequences' real length, and is checked again then.")
            return
        if network.is_runnable:
            dry_run(network, source, head, preprocessor.user_inputs(), prepared, on_real_rows=False)
        networks[title_of(source)] = network

    sources = [user_model_at(reference) for reference in references]
    try:
        check_all(check, sources)
    except ModelError:
        show_trace(_trace(contract, preprocessor, head, {}, on_real_rows=False))
        raise
    return ShapeTrace(rows=_trace(contract, preprocessor, head, networks, on_real_rows=False))


def show_trace(trace: Sequence[TraceRow]) -> None:
    lines = []
    for stage, group in itertools.groupby(trace, lambda row: row.stage):
        rows = list(group)
        for row in rows[:_ROWS_SHOWN_PER_STAGE]:
            note = row.note.partition(f"; {TRACE_WARNING}")[0]  # The warnings were printed as such.
            lines.append([stage, row.name, format_shape(row.shape), row.dtype, note])
        if len(rows) > _ROWS_SHOWN_PER_STAGE:
            lines.append([stage, f"and {len(rows) - _ROWS_SHOWN_PER_STAGE:,} more", "", "", "all are in the report"])
    progress.table("Shapes of one row", ["stage", "name", "shape", "dtype", "note"], lines)
