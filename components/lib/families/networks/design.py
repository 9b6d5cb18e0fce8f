"""A network's hyperparameters: a built-in architecture, the training schedule, and their defaults for the data."""

import math
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
from pydantic import BaseModel, ConfigDict

from shapeline.components.lib.features.encoder import DataSummary, Modality
from shapeline.components.lib.training.estimator import Outcome
from shapeline.components.lib.training.options import FitOptions

Changes = dict[str, object]
"""New values for some fields of a Design."""

DILATED: Changes = {"sequences": "dilated", "depth": 0, "learning_rate": 0.01, "weight_decay": 0.1}
_WIDE_TABLE_VALUES = 1500
"""With more prepared values in a row, most are noise, and a network overfits within a few epochs."""

_USER_LEARNING_RATE = 2e-3
_MAX_EPOCHS = 100
_MIN_EPOCHS = 2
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
_MAX_GROWTH_PER_GPU = 8
_MIN_STEPS_ON_A_GPU = 1000


class Design(BaseModel):
    """A built-in network, in terms that do not depend on the data, so that a search can be replayed on other data."""

    model_config = ConfigDict(frozen=True)

    numbers: Literal["plain", "piecewise", "periodic"] = "plain"
    resolution: float = 0
    """How fine the numbers' encoding is: the number of bins, or the typical frequency."""
    levels: bool = False
    """Whether recurring values of numbers are also read as categories."""
    interactions: int = 0
    """The dimensions in which pairs of categories and codes interact, if they do."""
    sequences: Literal["pooled", "convolved", "recurrent", "dilated"] = "convolved"
    """Only `dilated` reads a plain vector as a series."""
    filters: int = 32
    convolutions: int = 2
    """For images: how many convolutions there are, each of which halves the image."""
    width: int = 128
    depth: int = 2
    dropout: float = 0.0
    classic: bool = False
    """A plain stack of dense layers on one-hot categories, as in the AdaNet paper, that later ones may build on."""
    learning_rate: float = 3e-3
    weight_decay: float = 0.02
    duration: float = 1.0
    """Multiplies the default epochs."""


def _default_width(summary: DataSummary) -> int:
    if summary.is_small and summary.outputs < 32:
        return 64
    return 256 if summary.outputs >= 16 else 128


def first_design(summary: DataSummary) -> Design:
    """Return the network of the train step."""
    width = _default_width(summary)
    match summary.main_modality:
        case Modality.IMAGE:
            return Design(width=128, depth=1, dropout=0.3, learning_rate=5e-3, weight_decay=0.1)
        case Modality.TOKENS:
            return Design(sequences="pooled", width=width, depth=1, dropout=0.2)
        case Modality.SERIES:
            return Design(width=width, depth=1, dropout=0.2, learning_rate=2e-3)
        case Modality.EMBEDDING:
            return Design(width=512, depth=1, dropout=0.4, learning_rate=2e-3, weight_decay=0.1)
        case Modality.VECTOR:
            return Design(width=width, depth=2, dropout=0.2, learning_rate=2e-3)
    if summary.values > _WIDE_TABLE_VALUES:
        return Design(width=64, dropout=0.3, learning_rate=5e-3, weight_decay=1, duration=0.3)
    if summary.is_small:
        return Design(width=width, dropout=0.1, learning_rate=5e-3, weight_decay=0.1)
    return Design(numbers="periodic", resolution=3, width=width, dropout=0.05, learning_rate=0.02, weight_decay=0.1)


def _table_alternatives(summary: DataSummary) -> list[Changes]:
    if summary.values > _WIDE_TABLE_VALUES:
        return [{"numbers": "piecewise", "resolution": 2}, {"width": 128, "depth": 1, "dropout": 0.5}]
    if summary.is_small:
        wider: Changes = {"width": 2 * _default_width(summary), "weight_decay": 0.3, "duration": 0.6}
        return [
            wider | {"numbers": "periodic", "resolution": 2, "learning_rate": 0.02},
            wider | {"numbers": "piecewise", "resolution": 16, "levels": True, "dropout": 0.15},
            {"numbers": "periodic", "resolution": 0.5},
        ]
    steadier: Changes = {"dropout": 0.1, "learning_rate": 0.01}
    with_levels = steadier | {"numbers": "piecewise", "resolution": 32, "levels": True, "learning_rate": 3e-3}
    return [
        with_levels,
        steadier | {"numbers": "periodic", "resolution": 1, "weight_decay": 0.3},
        *([with_levels | {"interactions": 16}] if summary.id_columns > 1 else []),
        steadier | {"numbers": "plain", "resolution": 0, "width": 256, "depth": 3},
        steadier | {"numbers": "periodic", "resolution": 8, "weight_decay": 0.3},
        steadier | {"numbers": "piecewise", "resolution": 48},
    ]


def _alternatives(summary: DataSummary) -> list[Changes]:
    linear: Changes = {"depth": 0, "weight_decay": 0.3}
    wide: Changes = {"width": 2 * _default_width(summary), "depth": 1, "dropout": 0.4}
    match summary.main_modality:
        case Modality.IMAGE:
            return [{"convolutions": 3}, {"width": 256, "dropout": 0.4}]
        case Modality.TOKENS:
            return [{"sequences": "convolved"}, {"filters": 64, "depth": 0, "learning_rate": 0.01}]
        case Modality.SERIES:
            return [DILATED, {"sequences": "recurrent", "learning_rate": 5e-3}, {"sequences": "pooled", "depth": 2}]
        case Modality.EMBEDDING:
            return [linear, wide]
        case Modality.VECTOR:
            # The vector may be an embedding, on which convolutions are wasted, so they start with a short trial.
            return [linear, DILATED | {"duration": round(max(0.1, min(1, 400 / summary.rows)), 2)}, wide]
    return _table_alternatives(summary)


def search_space(summary: DataSummary) -> list[Design]:
    """List the designs worth trying, best first. They encode the data differently, so that their errors differ too."""
    first, alternatives = first_design(summary), _alternatives(summary)
    if Modality.NUMBERS in summary.modalities[1:]:
        alternatives[0] = alternatives[0] | {"numbers": "piecewise", "resolution": 16}
    return [first, *(first.model_copy(update=changes) for changes in alternatives)]


def _is_dense(design: Design, summary: DataSummary) -> bool:
    """Tell whether the dense layers do the work, rather than a tower."""
    if summary.main_modality in (Modality.EMBEDDING, Modality.VECTOR):
        return design.sequences != "dilated"
    return summary.is_tabular


def enlargements(design: Design, summary: DataSummary) -> list[Changes]:
    """List the changes to try on a network that was still improving when its training ended."""
    if _is_dense(design, summary):
        return [{"depth": min(5, design.depth + 1), "duration": 1.5}, {"width": min(512, 2 * design.width)}]
    duration = round(2 * design.duration, 2) if summary.main_modality is Modality.VECTOR else 1.3
    return [{"duration": duration}, {"filters": min(64, design.filters + 16)}]


def name_of(design: Design, summary: DataSummary) -> str:
    """Name a design for the leaderboard. Its seed derives from the name."""
    if summary.is_tabular:
        tower = f"{design.numbers}{design.resolution:g}" if design.resolution else design.numbers
        tower += "-pairs" if design.interactions else ""
    elif summary.has_images:
        tower = f"conv{design.convolutions}x{design.filters}"
    else:
        tower = "dense" if _is_dense(design, summary) else f"{design.sequences}{design.filters}"
    return f"{tower}-{design.depth}x{design.width}" if design.depth else f"{tower}-linear"


@dataclass(frozen=True)
class FitConfig:
    """How long and how fast a network trains."""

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
    """Whether the spec set none of the batch size, the learning rate and the number of steps."""


def scaled_for_gpus(config: FitConfig, rows: int, gpus: int) -> FitConfig:
    """Double the batch size while enough steps remain, since a small step takes a GPU as long as a large one.

    This is not part of a job's key: a task without a GPU must find what a task with one has trained.
    """
    if not config.batch_may_grow or not gpus:
        return config
    headroom = min(rows / _STEPS_PER_EPOCH, rows * config.epochs / _MIN_STEPS_ON_A_GPU) / config.batch_size
    growth = 2 ** int(math.log2(np.clip(headroom, 1, _MAX_GROWTH_PER_GPU * gpus)))
    # Adam's learning rate scales with the square root of the batch size. So does the decay, to stay the same per row.
    return replace(
        config,
        batch_size=config.batch_size * growth,
        learning_rate=config.learning_rate * math.sqrt(growth),
        weight_decay=config.weight_decay * math.sqrt(growth),
    )


def useful_epochs(outcome: Outcome) -> int:
    """Return the length of a schedule that ends about where a fit began to overfit."""
    return round(1.5 * outcome.history.best_epoch) + 2


def _default_batch_size(summary: DataSummary) -> int:
    largest = 64 if summary.has_images else 128
    if summary.is_tabular:
        largest = 1024 if summary.rows >= 200_000 else 256
    return int(np.clip(2 ** round(math.log2(summary.rows / _STEPS_PER_EPOCH)), 32, largest))


def default_epochs(summary: DataSummary, duration: float) -> int:
    rows, row_size = _TRAINING_ROWS[summary.main_modality]
    rows_to_see = rows * min(1, row_size / summary.values) ** 0.75
    epochs = int(np.clip(round(rows_to_see / summary.rows), _MIN_EPOCHS, _MAX_EPOCHS))
    return max(_MIN_EPOCHS, round(epochs * duration))


def fit_config_for(
    summary: DataSummary, options: FitOptions, design: Design | None, order_seed: int, earlier_iterations: int
) -> FitConfig:
    """Fill in defaults for what the options do not set. `design` is None for a user's model."""
    batch_size = options.batch_size or _default_batch_size(summary)
    if options.max_steps and not options.epochs:
        epochs = math.ceil(options.max_steps / math.ceil(summary.rows / batch_size))
    else:
        epochs = options.epochs or default_epochs(summary, design.duration if design else 1)
    return FitConfig(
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
