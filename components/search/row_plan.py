"""Which rows a search's members are fitted on, and which rows judge them."""

from dataclasses import dataclass

from shapeline.components.lib.models.base.row_store import size_of
from shapeline.components.lib.models.data.training_data import TrainingData
from shapeline.components.lib.models.learners.outcome import Outcome

from .settings import SearchSettings

_FEWEST_HELD_OUT_ROWS = 500
_TRAIN_FOLDS = 3
_FEWEST_ROWS_FOR_FOLDS, _MOST_ROWS_FOR_FOLDS = 30, 100_000
_FOLDS, _FOLDS_OF_SMALL_DATA = 5, 6
_MOST_WORK_OF_A_FOLD = 4e10
"""In parameters times rows read. Past this, more networks that each see every row are worth more than folds."""
_FITS_IN_A_TIME_LIMIT = 12
"""Folds pay when the limit is worth at least this many fits like the train step's."""


@dataclass(frozen=True)
class RowPlan:
    folds: int = 1
    """Above 1, train and eval together make this many folds, and every row is judged by a fit that never saw it."""
    train_folds: int = 1
    """Above 1, the train split alone makes this many folds, whose logits are judged beside the eval split's."""
    refits: bool = False
    """Whether the exported members learn from the eval split too."""

    @property
    def judges_train_rows(self) -> bool:
        return self.folds > 1 or self.train_folds > 1

    @property
    def note(self) -> str:
        """What the search's last line adds."""
        if self.folds > 1:
            return f", chosen over {self.folds} folds and trained on train and eval"
        return ", trained again on train and eval" if self.refits else ""


def _trains_on_eval(data: TrainingData, settings: SearchSettings, is_affordable: bool) -> bool:
    manifest = data.manifest
    if not manifest.rows("eval"):
        return False
    if settings.train_on_eval is not None:
        return settings.train_on_eval
    is_all_built_in = settings.generator == "adaptive" and not settings.pool and not settings.train.model
    # With no test rows, the reported metrics are the eval split's.
    return is_all_built_in and manifest.rows("test") > 0 and (is_affordable or manifest.eval_split == "time")


def _has_time_for_folds(first_fit: Outcome, time_limit: float | None) -> bool:
    if time_limit:
        return time_limit >= _FITS_IN_A_TIME_LIMIT * first_fit.seconds
    history = first_fit.history
    return first_fit.parameters * history.steps * history.batch_size <= _MOST_WORK_OF_A_FOLD


def plan_rows(data: TrainingData, settings: SearchSettings, first_fit: Outcome) -> RowPlan:
    scale, eval_split = data.scale, data.manifest.eval_split
    # A limit on steps or on the first model's time is a request to spend less.
    is_affordable = not scale.main_form.is_slow and not settings.max_steps and not settings.train.time_limit
    refits = _trains_on_eval(data, settings, is_affordable)
    wants_folds = is_affordable and scale.rows >= _FEWEST_ROWS_FOR_FOLDS
    if refits and eval_split in ("random", "key") and scale.rows >= _FEWEST_ROWS_FOR_FOLDS and settings.folds != 2:
        is_in_memory = len(data.prepared.train.buckets) == 1 and scale.rows <= _MOST_ROWS_FOR_FOLDS
        has_time = _has_time_for_folds(first_fit, settings.time_limit)
        usual = _FOLDS_OF_SMALL_DATA if scale.is_small else _FOLDS
        folds = settings.folds or (usual if wants_folds and is_in_memory and has_time else 1)
        folds = min(folds, data.fold_groups.count + 1) if folds > 1 else 1
        return RowPlan(folds=folds if folds > 2 else 1, refits=True)
    # The newest rows are the best guide to the next, and folds would outweigh them with rows that know their future.
    may_fold = not refits or eval_split != "time"
    is_scarce = size_of(data.prepared.held_out) < _FEWEST_HELD_OUT_ROWS and scale.is_small
    train_folds = settings.folds or (_TRAIN_FOLDS if wants_folds and may_fold and is_scarce else 1)
    return RowPlan(train_folds=min(train_folds, data.fold_groups.count) if train_folds > 1 else 1, refits=refits)
