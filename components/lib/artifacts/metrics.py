"""What the Evaluation artifact holds: metrics.json for programs, and diagnostics.json for the report."""

import math
from typing import NamedTuple, Self

from pydantic import BaseModel, Field, SerializerFunctionWrapHandler, model_serializer

from shapeline.components.lib.core.contract import SPLITS, LossChoice, QuantileLoss, TaskName
from shapeline.components.lib.core.storage import Location
from shapeline.components.lib.core.versioned_json import Stored

from .model_card import Decision, Intervals
from .schema_notes import Leak

Scores = dict[str, int | float | None]
"""By the metric's name. None where the rows do not define it, like the AUC of a single class."""


class MetricInfo(NamedTuple):
    title: str
    higher_is_better: bool
    is_share: bool = False
    has_unit: bool = False
    """Whether its size depends on the label's unit."""


METRIC_INFO = {
    "accuracy": MetricInfo("Accuracy", higher_is_better=True, is_share=True),
    "balanced_accuracy": MetricInfo("Balanced accuracy", higher_is_better=True, is_share=True),
    "precision": MetricInfo("Precision", higher_is_better=True, is_share=True),
    "recall": MetricInfo("Recall", higher_is_better=True, is_share=True),
    "f1": MetricInfo("F1", higher_is_better=True, is_share=True),
    "log_loss": MetricInfo("Log loss", higher_is_better=False),
    "auc": MetricInfo("AUC", higher_is_better=True),
    "pr_auc": MetricInfo("PR AUC", higher_is_better=True),
    "exact_match": MetricInfo("Exact match", higher_is_better=True, is_share=True),
    "poisson_deviance": MetricInfo("Poisson deviance", higher_is_better=False, has_unit=True),
    "tweedie_deviance": MetricInfo("Tweedie deviance", higher_is_better=False, has_unit=True),
    "pinball_loss": MetricInfo("Pinball loss", higher_is_better=False, has_unit=True),
    "share_below": MetricInfo("Share below", higher_is_better=True, is_share=True),
    "rmse": MetricInfo("RMSE", higher_is_better=False, has_unit=True),
    "mae": MetricInfo("MAE", higher_is_better=False, has_unit=True),
    "r2": MetricInfo("R²", higher_is_better=True),
    "coverage": MetricInfo("Coverage", higher_is_better=True, is_share=True),
}
WITH_TARGETS = ("share_below", "coverage")
"""These should be near a level that the spec asks for. They take no threshold, and rank no models."""


class ThresholdCheck(BaseModel):
    metric: str
    limit: float
    value: float | None
    met: bool

    @property
    def requirement(self) -> str:
        return f"{'at least' if METRIC_INFO[self.metric].higher_is_better else 'at most'} {self.limit:.10g}"

    @property
    def outcome(self) -> str:
        return "not defined on these rows" if self.value is None else f"{self.value:.6g}"


class LearntNothing(BaseModel):
    """That a model does no better than guessing, in sentences for people to read."""

    evidence: str
    causes: list[str]
    """The likeliest first."""


class Difference(BaseModel):
    """One metric of two models on the same rows."""

    challenger: float
    champion: float
    interval: tuple[float, float]
    """Of the challenger's figure minus the champion's: 95%, by a bootstrap."""

    @property
    def change(self) -> float:
        return self.challenger - self.champion

    def standing(self, metric: str) -> str:
        low, high = self.interval
        if low <= 0 <= high or math.isclose(self.challenger, self.champion, rel_tol=1e-5):
            return "no clear difference"
        return "better" if (low > 0) == METRIC_INFO[metric].higher_is_better else "worse"


class Comparison(BaseModel):
    """The model against an earlier one: the champion that it would replace, or the best recent version."""

    location: str
    rows: int
    """Those that neither model trained on, of the classes that both know. 0 if they share none."""
    differences: dict[str, Difference]
    judged_by: list[str]
    worse_in: list[str]
    """Those of `judged_by` in which the model is clearly worse. Any of them stops it."""
    seen_rows: int | None
    """How many rows were left out because the earlier model trained on them. None if it has no record of its rows."""
    other_class_rows: int = 0
    """How many were left out because it does not know their class."""
    obstacle: str = ""
    """Why both could not be scored on the same rows. Any `differences` are then from the earlier one's metrics.json."""
    is_unfit: bool = False
    """Whether the earlier model rests on a leak that this one ignores, so that its figures set no bar."""

    def describe(self, metric: str, whose: str = "the champion's") -> str:
        each = self.differences[metric]
        low, high = each.interval
        return (
            f"{METRIC_INFO[metric].title} is {each.challenger:.4g} against {whose} "
            f"{'recorded ' if self.obstacle else ''}{each.champion:.4g}: "
            f"a difference of {each.change:+.3g} (95% interval {low:+.3g} to {high:+.3g})"
        )

    @property
    def version(self) -> str:
        return self.location.rstrip("/").rpartition("/")[2]


class NaiveForecast(BaseModel):
    """The model against repeating the last known label of a row's series, on the rows that have one."""

    key: list[str]
    """The columns that name a series. With none, the whole table is one."""
    rows: int
    rows_without_value: int
    """How many more were left out because their series has no earlier label."""
    model: dict[str, float]
    forecast: dict[str, float]
    judged_by: str
    interval: tuple[float, float]
    """Of the model's `judged_by` minus the forecast's: 95%, by a bootstrap."""

    @property
    def standing(self) -> str:
        own, other = self.model[self.judged_by], self.forecast[self.judged_by]
        return Difference(challenger=own, champion=other, interval=self.interval).standing(self.judged_by)

    @property
    def is_beaten(self) -> bool:
        """Whether the model's figure is the better one, however narrowly."""
        own, other = self.model[self.judged_by], self.forecast[self.judged_by]
        return own > other if METRIC_INFO[self.judged_by].higher_is_better else own < other


class RecurringId(BaseModel):
    """A column of ids that the scored rows share with the train rows, so that the metrics hold for known ids only."""

    column: str
    known_rows: int
    unseen_rows: int
    unseen: Scores | None = None
    """The metrics for ids that the model has not seen, where they can be measured."""
    is_estimate: bool = False
    """Whether `unseen` is of all rows with their id hidden, because too few rows have a new one."""


class Metrics(Stored):
    """The model's scores are under the name of the split that was scored: only test rows give a `test` key."""

    file_name = "metrics.json"

    format_version: int = 3
    task: TaskName
    loss: LossChoice | None = Field(default=None, exclude_if=lambda value: value is None)
    split: str
    rows: int
    seen_rows: int = 0
    """How many more were left out because the model trained on them."""
    sampled_rows: int
    """The rows behind the AUCs and each class's `rows`: all of them, unless the split is very large."""
    test: Scores | None = None
    eval: Scores | None = None
    train: Scores | None = None
    confidence: dict[str, tuple[float, float]] = {}
    """The 95% bootstrap interval of each of the model's metrics that varies from one resample to the next."""
    resampled_by: list[str] = []
    """The key and time columns whose groups of rows were resampled together."""
    baseline: Scores
    """Of giving every row the train split's class shares, or its targets' best constants."""
    last_value: NaiveForecast | None = Field(default=None, exclude_if=lambda value: value is None)
    """Under a split by time: against repeating the last label in the training data."""
    previous_value: NaiveForecast | None = Field(default=None, exclude_if=lambda value: value is None)
    """Likewise, but the forecast also knows the earlier labels of the scored split."""
    members: dict[str, Scores]
    mean_of_members: Scores
    outputs: dict[str, Scores]
    """By class, label or regression target."""
    thresholds: list[ThresholdCheck] = []
    learnt_nothing: LearntNothing | None = None
    """None if the model beats guessing."""
    label_shift: str = ""
    """A sentence, if the label's rate or mean is clearly not that of the train split."""
    leaks: list[Leak] = []
    recurring_id: RecurringId | None = None
    never_predicted: list[str] = []
    """The classes that some row has and that no row is given."""
    decision: Decision | None = None
    """For a binary task: the class that `precision`, `recall`, `f1` and `pr_auc` are of, and its threshold."""
    intervals: Intervals | None = None
    champion: Comparison | None = None
    best_recent: Comparison | None = None
    """None if the champion is the best of the recent versions."""
    warnings: list[str] = []
    """About the rows that were scored."""

    @classmethod
    def of_model(cls, model: Location) -> Self | None:
        """Read the metrics that a pushed version holds, or that lie beside a run's `model/`."""
        folder = model.parent if model.name == "model" else model
        return cls.read(folder) if cls.is_in(folder) else None

    @property
    def scores(self) -> Scores:
        return getattr(self, self.split)

    @property
    def targets(self) -> dict[str, float]:
        """The level that each metric of WITH_TARGETS should have."""
        levels = {"share_below": self.loss.quantile} if isinstance(self.loss, QuantileLoss) else {}
        return levels | ({"coverage": self.intervals.level} if self.intervals else {})

    @property
    def missed(self) -> list[ThresholdCheck]:
        return [check for check in self.thresholds if not check.met]

    @property
    def lost_comparisons(self) -> list[str]:
        """One line for each metric in which an earlier model is clearly better."""
        lines = [self.champion.describe(name) for name in self.champion.worse_in] if self.champion else []
        if best := self.best_recent:
            lines += [best.describe(name, f"version {best.version}'s") for name in best.worse_in]
        return lines

    @property
    def failed_gates(self) -> list[str]:
        """One line for each reason why the run must stop, whether or not it pushes."""
        missed = [f"{check.metric} must be {check.requirement}, and is {check.outcome}" for check in self.missed]
        return missed + self.lost_comparisons

    @property
    def reasons_not_to_push(self) -> list[str]:
        """The failed gates, and what is only a warning in a run that pushes nothing."""
        reasons = [*self.failed_gates, *(f"{leak.description} {leak.fix}" for leak in self.leaks)]
        if found := self.learnt_nothing:
            reasons.append(f"It does no better than guessing. {found.evidence} {found.causes[0]}")
        if self.decision and not self.decision.goal_met:
            reasons.append(
                f"No threshold is sure to meet decision: {{{self.decision.goal_text}}}. "
                "Ask for less, give more rows, or improve the model."
            )
        if (champion := self.champion) and champion.obstacle and not (champion.differences or champion.is_unfit):
            reasons.append(
                f"It cannot be compared with the champion. {champion.obstacle} "
                "Give newer test rows, or leave evaluate.champion out for this once."
            )
        return reasons

    @model_serializer(mode="wrap")
    def _without_other_splits(self, serialize: SerializerFunctionWrapHandler) -> dict[str, object]:
        return {key: value for key, value in serialize(self).items() if key == self.split or key not in SPLITS}


class RocCurve(BaseModel):
    """A binary task's positive class, or else every pair of row and class, pooled."""

    false_positive_rate: list[float]
    true_positive_rate: list[float]
    threshold: list[float]
    auc: float


class PrecisionRecallCurve(BaseModel):
    """Of the same rows as the ROC curve, by rising recall."""

    recall: list[float]
    precision: list[float]
    area: float
    positive_share: float
    """The precision of guessing."""


class Calibration(BaseModel):
    """Per bin of probability: the mean prediction, the observed frequency, and the bin's share of the weight."""

    predicted: list[float]
    observed: list[float]
    share: list[float]
    spread: list[tuple[float, float]] = []
    """The 95% interval of each observed frequency."""

    @property
    def error(self) -> float:
        bins = zip(self.predicted, self.observed, self.share, strict=True)
        return sum(share * abs(predicted - observed) for predicted, observed, share in bins)


class Confusion(BaseModel):
    """Counts of rows: `counts[actual][predicted]`."""

    classes: list[str]
    counts: list[list[int]]


class Mistake(BaseModel):
    actual: str
    predicted: str
    rows: int


class Residuals(BaseModel):
    """Some rows of one regression target, and a histogram of predicted minus actual over all of them."""

    target: str
    actual: list[float]
    predicted: list[float]
    edges: list[float]
    shares: list[float]


class Slice(BaseModel):
    value: str
    rows: int
    scores: Scores


class Slicing(BaseModel):
    """The metrics of each group of rows that one feature's values make."""

    feature: str
    slices: list[Slice]


class Importance(BaseModel):
    """How much the loss rose when a feature was shuffled: the mean over the shuffles, and their standard deviation."""

    feature: str
    rise: float
    spread: float


class EffectPoint(BaseModel):
    value: float | str
    """The mean of a bin of numbers, or of dates in seconds since 1970; or else a category."""
    rows: int
    changes: list[float]
    """For each of `Effects.outputs`: its mean with this value, less its mean over all of the feature's points."""


class Effect(BaseModel):
    feature: str
    is_date: bool
    points: list[EffectPoint]


class Effects(BaseModel):
    """The partial dependence of some classes' probabilities, or of a target, on the strongest features."""

    outputs: list[str]
    rows: int
    """How many rows were given each value."""
    features: list[Effect]


class Diagnostics(Stored):
    file_name = "diagnostics.json"

    format_version: int = 2
    roc: RocCurve | None = None
    precision_recall: PrecisionRecallCurve | None = None
    calibration: Calibration | None = None
    confusion: Confusion | None = None
    mistakes: list[Mistake] = []
    residuals: list[Residuals] = []
    slicings: list[Slicing] = []
    sliced_rows: int = 0
    importance: list[Importance] = []
    shuffled_rows: int = 0
    effects: Effects | None = None
