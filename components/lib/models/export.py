"""The SavedModel: preprocessing, members, mixture and head in one graph that needs TensorFlow alone."""

import keyword
import re
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from shapeline.components.lib.artifacts.manifest import stored_shape
from shapeline.components.lib.artifacts.model_card import SAVED_MODEL, MemberCard, ModelCard, ServingInput, TraceRow
from shapeline.components.lib.artifacts.table import TRANSFORM_FOLDER
from shapeline.components.lib.core.contract import Contract, Feature
from shapeline.components.lib.core.frameworks import tf
from shapeline.components.lib.core.storage import Location
from shapeline.components.lib.features.derived import Transform
from shapeline.components.lib.features.preprocessor import Preprocessor
from shapeline.components.lib.features.raw import PackedInputs, Specs, Tensors, raw_dtype, raw_spec
from shapeline.components.lib.models.decision_rule import decision_rule, save_with_signatures, serving_outputs
from shapeline.components.lib.models.held_out import HeldOut
from shapeline.components.lib.models.ingested import as_ingested
from shapeline.components.lib.pretrained.backbones import encoder_of
from shapeline.components.lib.training.heads import mix_logits
from shapeline.components.lib.training.learner import Ensemble, member_modules, with_ancestors
from shapeline.components.lib.training.prepare import raw_parser
from shapeline.components.lib.training.training_data import TrainingData

Traced = Callable[..., tf.Tensor]


def serving_keys(features: Sequence[Feature]) -> dict[str, str]:
    """Name each feature's input: as the feature, with `_` for whatever TensorFlow does not allow in a name."""
    allowed = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.-]*")
    keys, taken = {}, {"self", *keyword.kwlist}
    # Names that need no change go first, so that no changed name takes theirs.
    for index, feature in sorted(enumerate(features), key=lambda pair: not allowed.fullmatch(pair[1].name)):
        key = (
            feature.name if allowed.fullmatch(feature.name) else re.sub(r"[^A-Za-z0-9]+", "_", feature.name).strip("_")
        )
        key = key or f"feature_{index}"
        # TensorFlow makes a Python parameter of each key, in lower case and with `_` for punctuation.
        while (parameter := re.sub(r"\W", "_", key.lower())) in taken:
            key += "_"
        keys[feature.name] = key
        taken.add(parameter)
    return keys


def _traced(function: Callable[..., object], spec: tf.TensorSpec | list[tf.TensorSpec] | Specs) -> Traced:
    return tf.function(function, input_signature=[spec], autograph=False)


def _member_inputs(
    module: tf.Module, contract: Contract, preprocessor: Preprocessor, transform: Transform | None, with_raw: bool
) -> tuple[Traced, Callable[[Tensors, Tensors], Tensors], Specs]:
    """Give two functions to all that the members read, and the specs of their result.

    The first takes the packed inputs. The second takes the training features, and the embeddings that are known.
    The module gets any pretrained encoders, and a function of the inputs for a caller who has their embeddings.
    """
    keys, packed = preprocessor.raw_keys if with_raw else {}, PackedInputs(contract.inputs)
    encoders = {feature.name: encoder_of(feature) for feature in preprocessor.embeddings.features}

    def encode(raw: Tensors, known: Tensors) -> Tensors:
        embeddings = {name: known[name] if name in known else each.embed(raw[name]) for name, each in encoders.items()}
        return preprocessor.prepare(raw, embeddings) | {key: raw[name] for name, key in keys.items()}

    def prepare(request: Tensors, embeddings: Tensors) -> Tensors:
        return encode(as_ingested(contract, transform, request), embeddings)

    if transform:
        module.transform, module.all_encoders = transform.saved_model, list(encoders.values())
    if pretrained := [feature.name for feature in contract.inputs if feature.pretrained]:
        module.encoders = [encoders[name] for name in pretrained]
        inputs = {each.name: raw_spec(each, f"raw_{index}") for index, each in enumerate(contract.inputs)}
        signature = [inputs, {name: preprocessor.embedded_specs[name] for name in pretrained}]
        module.prepare_embedded = tf.function(prepare, input_signature=signature, autograph=False)

    raw_specs = {key: preprocessor.raw_specs[name] for name, key in keys.items()}
    prepare_packed = _traced(lambda request: prepare(packed.unpack(request), {}), packed.specs)
    return prepare_packed, encode, preprocessor.specs | raw_specs


def _save(data: TrainingData, ensemble: Ensemble, card: ModelCard, folder: Path) -> None:
    features, head, modules = data.contract.inputs, data.head, member_modules(data, ensemble.members)
    with_raw = any(each.learner.needs_raw_features for each in with_ancestors(ensemble.members))
    module = tf.Module()
    transform = Transform.stored_in(data.records, data.contract) if data.contract.derived_features else None
    prepare, encode, specs = _member_inputs(module, data.contract, data.preprocessor, transform, with_raw)
    members = [_traced(modules[member.job.key].__call__, specs) for member in ensemble.members]

    def logits(prepared: Tensors) -> tf.Tensor:
        return mix_logits([member(prepared) for member in members], ensemble.weights, ensemble.bias)

    def serve(request: list[tf.Tensor]) -> Tensors:
        return serving_outputs(module, card, logits(prepare(request)))

    module.restored = list(modules.values())
    module.prepare_blocks = prepare
    module.members = members
    module.outputs = _traced(head.outputs, tf.TensorSpec([None, head.width]))
    module.decide = decision_rule(card)
    if transform:
        learnt = PackedInputs(data.contract.training_features)
        module.outputs_after_transform = tf.function(
            lambda features, embeddings: module.outputs(logits(encode(learnt.unpack(features), embeddings))),
            input_signature=[learnt.specs, data.preprocessor.embedded_specs],
            autograph=False,
        )
    packed, parse = PackedInputs(features), raw_parser(data.manifest, features=features)
    serve_packed = _traced(serve, packed.specs)
    inputs = {feature.name: raw_spec(feature, each.key) for feature, each in zip(features, card.inputs, strict=True)}
    module.serve = _traced(lambda raw: serve_packed(packed.pack(raw)), inputs)
    module.pack_examples = _traced(lambda examples: packed.pack(parse(examples)[0]), tf.TensorSpec([None], tf.string))
    save_with_signatures(module, lambda examples: serve_packed(module.pack_examples(examples)), folder)


def export_model(data: TrainingData, ensemble: Ensemble, trace: list[TraceRow], folder: Path) -> None:
    """Write saved_model/, model.json and what `apply_decisions` needs. Members of zero weight are left out."""
    ensemble = ensemble.without_zeros()
    card = _model_card(data, ensemble, trace)
    _save(data, ensemble, card, folder / SAVED_MODEL)
    # With a copy of its own, new data is validated without loading the whole model.
    (data.records / TRANSFORM_FOLDER).copy_to(Location(folder) / TRANSFORM_FOLDER)
    HeldOut.of(data, ensemble).write(Location(folder))
    card.write(Location(folder))


def _model_card(data: TrainingData, ensemble: Ensemble, trace: list[TraceRow]) -> ModelCard:
    keys = serving_keys(data.contract.inputs)
    return ModelCard(
        contract=data.contract,
        spellings=data.preprocessor.spellings,
        inputs=[
            ServingInput(feature=each.name, key=keys[each.name], dtype=raw_dtype(each), shape=stored_shape(each))
            for each in data.contract.inputs
        ],
        members=[
            MemberCard(
                name=member.job.name,
                parameters=member.outcome.parameters,
                weight=weight.tolist(),
                history=member.outcome.history,
            )
            for member, weight in zip(ensemble.members, ensemble.weights, strict=True)
        ],
        bias=np.broadcast_to(ensemble.bias, data.head.width).tolist(),
        target_mean=data.head.mean.tolist(),
        best_constant=None if data.head.best_constant is None else data.head.best_constant.tolist(),
        non_negative=[] if data.head.task.is_classification else np.ravel(data.head.is_non_negative).tolist(),
        class_weights=data.head.class_weights,
        class_shares=data.head.mean.tolist() if data.head.class_weights else None,
        trace=trace,
        devices=data.device_report,
    )
