"""The architecture of a built-in network, and the defaults and search space for each modality."""

from typing import Literal

from pydantic import BaseModel, ConfigDict

from shapeline.components.lib.features.encoder import DataSummary, Modality

Changes = dict[str, object]
"""New values for some fields of a Design."""

DILATED: Changes = {"sequences": "dilated", "depth": 0, "learning_rate": 0.01, "weight_decay": 0.1}
_WIDE_TABLE_VALUES = 1500
"""With more prepared values in a row, most are noise, and a network overfits within a few epochs."""


class Design(BaseModel):
    """A built-in network, in terms that do not depend on the data, so that a search can be replayed on other data."""

    model_config = ConfigDict(frozen=True)

    numbers: Literal["plain", "piecewise", "periodic"] = "plain"
    resolution: float = 0
    """How fine the numbers' encoding is: the number of bins, or the typical frequency."""
    levels: bool = False
    """Whether recurring values of numbers are also read as categories."""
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
    return [
        steadier | {"numbers": "piecewise", "resolution": 32, "levels": True, "learning_rate": 3e-3},
        steadier | {"numbers": "periodic", "resolution": 1, "weight_decay": 0.3},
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
    elif summary.has_images:
        tower = f"conv{design.convolutions}x{design.filters}"
    else:
        tower = "dense" if _is_dense(design, summary) else f"{design.sequences}{design.filters}"
    return f"{tower}-{design.depth}x{design.width}" if design.depth else f"{tower}-linear"
