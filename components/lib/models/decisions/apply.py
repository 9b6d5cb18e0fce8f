"""Giving an exported model its decision or its intervals, in model.json and in the SavedModel's signatures."""

import shutil
import tempfile
from pathlib import Path

from shapeline.components.lib.artifacts.model_card import SAVED_MODEL, Decision, ModelCard
from shapeline.components.lib.core import progress
from shapeline.components.lib.core.frameworks import tf
from shapeline.components.lib.core.storage import Location
from shapeline.components.lib.core.wording import counted, quoted
from shapeline.components.lib.training.decision_options import DecisionSettings

from .class_matching import default_positive_class
from .held_out import HeldOut
from .intervals import choose_intervals
from .rule import decision_rule, save_with_signatures, serving_outputs
from .threshold import choose_decision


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


def _report(card: ModelCard) -> None:
    if (decision := card.decision) and decision.held_out_recall is not None:
        progress.detail(
            f"Predicting {quoted(decision.positive_class)} from a probability of {decision.threshold:.4g}: precision "
            f"{decision.held_out_precision:.3f} and recall {decision.held_out_recall:.3f} on "
            f"{counted(decision.held_out_rows, 'held-out row')}."
        )
    if intervals := card.intervals:
        margins = ", ".join(f"±{margin:.4g}" for margin in intervals.margins[:6])
        more = ", ..." if len(intervals.margins) > 6 else ""
        progress.detail(f"Intervals of {margins}{more}, from {counted(intervals.held_out_rows, 'held-out row')}.")
    for warning in card.warnings:
        progress.warn(warning)


def _store(card: ModelCard, folder: Path) -> None:
    if card.intervals or (card.decision and card.decision.threshold is not None):
        _replace_decision_rule(card, folder / SAVED_MODEL)
    card.write(Location(folder))


def apply_decisions(settings: DecisionSettings, folder: Path, champion: Location | None = None) -> None:
    """Change a model folder, as `export_model` wrote it, to answer as the settings ask."""
    if not settings.given_keys:
        return
    model = Location(folder)
    card = ModelCard.read(model)
    settings.check(card.contract)
    if settings.intervals:
        card.intervals = choose_intervals(settings.intervals, HeldOut.read(model))
    else:
        positive_class = settings.positive_in(card.contract)
        card.decision = Decision(
            positive_class=default_positive_class(card, champion) if positive_class is None else positive_class
        )
    if settings.decision and card.decision:
        classes = card.contract.classes
        card.decision = choose_decision(settings.decision, classes, card.decision.positive_class, HeldOut.read(model))
    _report(card)
    _store(card, folder)


def carry_decisions(judged: Location, folder: Path) -> None:
    """Give a refitted model, as `export_model` wrote it, the decision or the intervals of the one that was judged."""
    card, chosen = ModelCard.read(Location(folder)), ModelCard.read(judged)
    card.decision, card.intervals = chosen.decision, chosen.intervals
    _store(card, folder)
