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
from shapeline.components.lib.tasks import task_of
from shapeline.components.lib.training.heads import at_least_zero

DecisionRule = Callable[[tf.Tensor], dict[str, tf.Tensor]]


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
        if not card.intervals:
            return {"prediction": prediction}
        margins = np.array(card.intervals.margins)
        low = at_least_zero(outputs - margins, card.non_negative)
        return {"prediction": prediction, "prediction_low": low, "prediction_high": outputs + margins}

    outputs = tf.TensorSpec([None, len(card.target_mean)], tf.float64)
    return tf.function(decide, input_signature=[outputs], autograph=False)


def serving_outputs(module: tf.Module, card: ModelCard, logits: tf.Tensor) -> dict[str, tf.Tensor]:
    """Give what both signatures of an exported module return."""
    task, outputs = task_of(card.contract), module.outputs(logits)
    return {"logits": logits} | task.serving_outputs(outputs, module.decide(outputs), task.output_names(card.contract))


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
        module.serve = tf.function(
            lambda raw: serving_outputs(module, card, serve(raw)["logits"]),
            input_signature=serve.input_signature,
            autograph=False,
        )
        save_with_signatures(
            module, lambda examples: serving_outputs(module, card, serve_examples(examples=examples)["logits"]), folder
        )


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
    store_decisions(card, folder)
