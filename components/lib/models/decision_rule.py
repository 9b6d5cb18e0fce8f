"""The decision rule: from a model's outputs to its predictions, as a function in the SavedModel.

Serving, `predict` and the metrics all call that one function, so they cannot disagree.
"""

import shutil
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np

from shapeline.components.lib.artifacts.model_card import SAVED_MODEL, ModelCard
from shapeline.components.lib.core.frameworks import tf
from shapeline.components.lib.core.storage import Location
from shapeline.components.lib.features.derived import Transform
from shapeline.components.lib.features.raw import PackedInputs, Tensors
from shapeline.components.lib.tasks import task_of
from shapeline.components.lib.training.heads import at_least_zero

from .error_model import ErrorScales, read_error_models, write_error_models
from .ingested import as_ingested
from .noise_columns import noise_columns, noise_features

Packed = Callable[[], list[tf.Tensor]]
"""Gives the rows' inputs, as PackedInputs has them. Only scaled intervals call it."""
DecisionRule = Callable[[tf.Tensor], dict[str, tf.Tensor]]


def _bounds(card: ModelCard, outputs: tf.Tensor, scales: tf.Tensor | float) -> dict[str, tf.Tensor]:
    if not card.intervals:
        return {}
    margins = scales * np.array(card.intervals.margins)
    return {"prediction_low": at_least_zero(outputs - margins, card.non_negative), "prediction_high": outputs + margins}


def _add_scaled_bounds(module: tf.Module, card: ModelCard, folder: Location) -> None:
    """Add the function from packed inputs and their outputs to each row's own bounds."""
    contract, packed = card.contract, PackedInputs(card.contract.inputs)
    transform = Transform(contract, lambda: module.transform) if contract.derived_features else None
    module.error_scales = ErrorScales(read_error_models(folder))

    def scaled_bounds(request: list[tf.Tensor], outputs: tf.Tensor) -> dict[str, tf.Tensor]:
        raw = as_ingested(contract, transform, packed.unpack(request))
        columns = noise_columns(noise_features(contract), raw, tf.shape(outputs)[0])
        return _bounds(card, outputs, module.error_scales(*columns, outputs))

    signature = [packed.specs, tf.TensorSpec([None, len(card.target_mean)], tf.float64)]
    module.scaled_bounds = tf.function(scaled_bounds, input_signature=signature, autograph=False)


def decided(module: tf.Module, card: ModelCard, outputs: tf.Tensor, packed: Packed | None) -> dict[str, tf.Tensor]:
    """Apply an exported module's rule. Without the rows' inputs, a scaled interval has its mean width."""
    if packed and card.intervals and card.intervals.scaled:
        return module.decide(outputs) | module.scaled_bounds(packed(), outputs)
    return module.decide(outputs)


def decision_rule(card: ModelCard) -> DecisionRule:
    """Give the function from float64 outputs to `prediction` and, with intervals, its bounds. Classes are indices."""
    task, decision = task_of(card.contract), card.decision

    def decide(outputs: tf.Tensor) -> dict[str, tf.Tensor]:
        if decision and decision.threshold is not None:
            positive = np.int64(card.contract.classes.index(decision.positive_class))
            is_positive = outputs[:, positive] >= np.float64(decision.threshold)
            return {"prediction": tf.where(is_positive, positive, 1 - positive)}
        if card.class_weights and not card.has_tilted_probabilities:
            outputs *= np.array(card.class_weights)
        prediction = task.predict(outputs)
        return {"prediction": prediction} | _bounds(card, outputs, 1.0)

    outputs = tf.TensorSpec([None, len(card.target_mean)], tf.float64)
    return tf.function(decide, input_signature=[outputs], autograph=False)


def serving_outputs(
    module: tf.Module, card: ModelCard, logits: tf.Tensor, packed: Packed | None = None
) -> dict[str, tf.Tensor]:
    """Give what both signatures of an exported module return."""
    task, outputs = task_of(card.contract), module.outputs(logits)
    answers = decided(module, card, outputs, packed)
    return {"logits": logits} | task.serving_outputs(outputs, answers, task.output_names(card.contract))


def save_with_signatures(module: tf.Module, serve_examples: Callable[[tf.Tensor], object], folder: Path) -> None:
    examples = tf.TensorSpec([None], tf.string, "examples")
    signatures = {
        "serving_default": module.serve,
        "serve_examples": tf.function(serve_examples, input_signature=[examples], autograph=False),
    }
    options = tf.saved_model.SaveOptions(experimental_custom_gradients=False)
    tf.saved_model.save(module, str(folder), signatures=signatures, options=options)


def _replace_decision_rule(card: ModelCard, folder: Path) -> None:
    with tempfile.TemporaryDirectory(prefix="shapeline-") as scratch:
        # The loaded model goes on reading its assets from where it was loaded.
        module = tf.saved_model.load(str(shutil.move(folder, scratch)))
        serve, serve_examples = module.serve, module.signatures["serve_examples"]
        module.decide = decision_rule(card)
        if card.intervals and card.intervals.scaled:
            _add_scaled_bounds(module, card, Location(folder.parent))

        def answer(raw: Tensors) -> dict[str, tf.Tensor]:
            pack = PackedInputs(card.contract.inputs).pack
            return serving_outputs(module, card, serve(raw)["logits"], lambda: pack(raw))

        def answer_examples(examples: tf.Tensor) -> dict[str, tf.Tensor]:
            logits = serve_examples(examples=examples)["logits"]
            return serving_outputs(module, card, logits, lambda: module.pack_examples(examples))

        module.serve = tf.function(answer, input_signature=serve.input_signature, autograph=False)
        save_with_signatures(module, answer_examples, folder)


def store_decisions(card: ModelCard, folder: Path) -> None:
    """Replace a model's card with one that has another decision or other intervals, and its rule to match."""
    if _has_tuned_rule(card) or _has_tuned_rule(ModelCard.read(Location(folder))):
        _replace_decision_rule(card, folder / SAVED_MODEL)
    card.write(Location(folder))


def _has_tuned_rule(card: ModelCard) -> bool:
    return bool(card.intervals or (card.decision and card.decision.threshold is not None))


def carry_decisions(judged: Location, folder: Path) -> None:
    """Give a refitted model, as `export_model` wrote it, the decision or the intervals of the one that was judged."""
    card, chosen = ModelCard.read(Location(folder)), ModelCard.read(judged)
    card.decision, card.intervals = chosen.decision, chosen.intervals
    if card.intervals and card.intervals.scaled:
        write_error_models(read_error_models(judged), Location(folder))
    store_decisions(card, folder)
