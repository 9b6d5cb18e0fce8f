"""Choosing how a search validates its candidates: on the eval split alone or over folds, and whether it refits them."""

from dataclasses import dataclass

from shapeline.components.lib.training.estimator import Outcome
from shapeline.components.lib.training.folds import Fold
from shapeline.components.lib.training.row_store import size_of
from shapeline.components.lib.training.training_data import TrainingData

from .settings import SearchSettings

_MIN_ROWS, _MAX_ROWS = 30, 100_000
"""The sizes of train split that are cross-validated by default."""
_FOLDS, _FOLDS_OF_SMALL_DATA = 5, 6
_MIN_EVAL_ROWS, _FOLDS_BESIDE_EVAL = 500, 3
"""An eval split that cannot be a fold, and is smaller than this, is supplemented by so many folds of small data."""
_MAX_WORK_PER_FOLD = 4e10
"""In parameters times rows read. Past this, more networks that each see every row are worth more than folds."""
_MIN_FITS_IN_TIME_LIMIT = 12
"""Folds pay when the time limit holds at least this many fits like the train step's."""


@dataclass(frozen=True)
class FoldPlan:
    """Each candidate is fitted on the train split and validated on eval, and then fitted once per fold of train."""

    train_folds: int = 0
    """How many folds the train split is divided into. With 0, the eval split validates alone."""
    eval_is_a_fold: bool = False
    """Whether those fits train on the eval split. They are then alike, so they can be averaged and pruned early."""
    refits: bool = False
    """Whether the exported members train on the eval split too."""

    @property
    def folds(self) -> list[Fold]:
        return [Fold(number + 1, self.train_folds, self.eval_is_a_fold) for number in range(self.train_folds)]

    @property
    def note(self) -> str:
        """What the search's last line adds."""
        if self.eval_is_a_fold:
            return f", cross-validated over {self.train_folds + 1} folds and trained on train and eval"
        return ", refitted on train and eval" if self.refits else ""


def _trains_on_eval(data: TrainingData, settings: SearchSettings, is_affordable: bool) -> bool:
    manifest = data.manifest
    if not manifest.rows("eval"):
        return False
    if settings.train_on_eval is not None:
        return settings.train_on_eval
    has_no_user_models = settings.generator == "adaptive" and not settings.pool and not settings.train.model
    # With no test rows, the reported metrics are the eval split's.
    return has_no_user_models and manifest.rows("test") > 0 and (is_affordable or manifest.eval_split == "time")


def _has_time_for_folds(first_fit: Outcome, time_limit: float | None) -> bool:
    if time_limit:
        return time_limit >= _MIN_FITS_IN_TIME_LIMIT * first_fit.seconds
    history = first_fit.history
    return first_fit.parameters * history.steps * history.batch_size <= _MAX_WORK_PER_FOLD


def plan_folds(data: TrainingData, settings: SearchSettings, first_fit: Outcome) -> FoldPlan:
    summary, eval_split = data.summary, data.manifest.eval_split
    # A limit on steps or on the first model's time is a request to spend less.
    is_affordable = not summary.has_images and not settings.max_steps and not settings.train.time_limit
    refits = _trains_on_eval(data, settings, is_affordable)
    eval_is_a_fold = refits and eval_split in ("random", "key") and summary.rows >= _MIN_ROWS and settings.folds != 2
    if eval_is_a_fold:
        is_in_memory = len(data.prepared.train.buckets) == 1 and summary.rows <= _MAX_ROWS
        are_worthwhile = is_in_memory and _has_time_for_folds(first_fit, settings.time_limit)
        usual = _FOLDS_OF_SMALL_DATA if summary.is_small else _FOLDS
    else:
        # The newest rows best predict the next, and folds would outweigh them with fits that have seen the future.
        eval_is_newest = refits and eval_split == "time"
        are_worthwhile = summary.is_small and size_of(data.prepared.held_out) < _MIN_EVAL_ROWS and not eval_is_newest
        usual = _FOLDS_BESIDE_EVAL
    folds = settings.folds or (usual if are_worthwhile and is_affordable and summary.rows >= _MIN_ROWS else 1)
    train_folds = folds - 1 if eval_is_a_fold else folds
    if train_folds < 2 or data.fold_groups.count < 2:
        return FoldPlan(refits=refits)
    return FoldPlan(min(train_folds, data.fold_groups.count), eval_is_a_fold, refits)
