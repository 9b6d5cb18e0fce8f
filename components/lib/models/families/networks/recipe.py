"""How long and how fast a network trains: as the spec says or, where it is silent, as suits the data."""

import math
from dataclasses import dataclass, replace

import numpy as np

from shapeline.components.lib.models.base.options import FitOptions
from shapeline.components.lib.models.features.encoder import DataSummary, Modality
from shapeline.components.lib.models.learners.outcome import Outcome

from .design import Design

_USER_LEARNING_RATE = 2e-3
_MOST_EPOCHS = 100
_FEWEST_EPOCHS = 2
_STEPS_PER_EPOCH = 32
_TRAINING_ROWS = {
    Modality.IMAGE: (360_000, 784),
    Modality.TOKENS: (200_000, 64),
    Modality.SERIES: (250_000, 128),
    Modality.EMBEDDING: (400_000, 1024),
    Modality.VECTOR: (400_000, 1024),
    Modality.NUMBERS: (700_000, 512),
    Modality.CATEGORIES: (700_000, 512),
}
"""How many rows a network trains on over all epochs, and the row size beyond which it gets fewer."""
_MOST_GROWTH_PER_GPU = 8
_FEWEST_STEPS_ON_A_GPU = 1000


@dataclass(frozen=True)
class Recipe:
    epochs: int
    batch_size: int
    learning_rate: float
    patience: int
    weight_decay: float = 0.0
    max_steps: int | None = None
    first_step: int = 0
    """Where in the endless stream of shuffled epochs to start."""
    order_seed: int = 0
    kept_epoch: int | None = None
    """The epoch to stop at and keep, whatever the held-out rows say."""
    batch_may_grow: bool = False
    """Whether the spec left the batch, the rate and the count of steps open."""


def on_gpus(recipe: Recipe, rows: int, gpus: int) -> Recipe:
    """Double the batch while enough steps remain, since a small step takes a GPU as long as a large one.

    It is no part of a job's key: a task without a GPU must find what a task with one has trained.
    """
    if not recipe.batch_may_grow or not gpus:
        return recipe
    room = min(rows / _STEPS_PER_EPOCH, rows * recipe.epochs / _FEWEST_STEPS_ON_A_GPU) / recipe.batch_size
    growth = 2 ** int(math.log2(np.clip(room, 1, _MOST_GROWTH_PER_GPU * gpus)))
    # Adam's rate goes with the root of the batch. The decay does too, so that a row shrinks the weights as before.
    return replace(
        recipe,
        batch_size=recipe.batch_size * growth,
        learning_rate=recipe.learning_rate * math.sqrt(growth),
        weight_decay=recipe.weight_decay * math.sqrt(growth),
    )


def useful_epochs(outcome: Outcome) -> int:
    """Give the length of a schedule that cools down about where a fit began to overfit."""
    return round(1.5 * outcome.history.best_epoch) + 2


def _default_batch_size(scale: DataSummary) -> int:
    largest = 64 if scale.has_images else 128
    if scale.is_tabular:
        largest = 1024 if scale.rows >= 200_000 else 256
    return int(np.clip(2 ** round(math.log2(scale.rows / _STEPS_PER_EPOCH)), 32, largest))


def default_epochs(scale: DataSummary, duration: float) -> int:
    rows, row_size = _TRAINING_ROWS[scale.main_modality]
    rows_to_see = rows * min(1, row_size / scale.values) ** 0.75
    epochs = int(np.clip(round(rows_to_see / scale.rows), _FEWEST_EPOCHS, _MOST_EPOCHS))
    return max(_FEWEST_EPOCHS, round(epochs * duration))


def recipe_for(
    scale: DataSummary, options: FitOptions, design: Design | None, order_seed: int, earlier_iterations: int
) -> Recipe:
    """Fill in what the options leave open. `design` is None for a user's model."""
    batch_size = options.batch_size or _default_batch_size(scale)
    if options.max_steps and not options.epochs:
        epochs = math.ceil(options.max_steps / math.ceil(scale.rows / batch_size))
    else:
        epochs = options.epochs or default_epochs(scale, design.duration if design else 1)
    return Recipe(
        epochs=epochs,
        batch_size=batch_size,
        learning_rate=options.learning_rate or (design.learning_rate if design else _USER_LEARNING_RATE),
        patience=options.patience or int(np.clip(epochs // 5, 3, 20)),
        weight_decay=design.weight_decay if design else 0.0,
        max_steps=options.max_steps,
        first_step=earlier_iterations * (options.max_steps or 0),
        order_seed=order_seed,
        batch_may_grow=not (options.batch_size or options.learning_rate or options.max_steps),
    )
