"""The `search` section of the spec."""

from typing import Annotated, Literal, Self

from pydantic import (
    AfterValidator,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveInt,
    WithJsonSchema,
    model_validator,
)

from shapeline.components.lib.core import plugins
from shapeline.components.lib.core.errors import suggestion
from shapeline.components.lib.core.user_code import UserCode
from shapeline.components.lib.training.decision_options import DecisionKey, IntervalsKey, PositiveClassKey
from shapeline.components.lib.training.options import Duration, FitOptions, GpuSettings, TrainOptions

Strategy = Literal["grow", "solo", "all"]
MixtureKind = Literal["scalar", "vector", "matrix", "mean"]
Criterion = Literal["objective", "loss", "accuracy", "auc", "mae"]

BUILT_IN_FAMILIES = ("networks", "trees", "kernels", "linear")


def family_names() -> list[str]:
    """List the built-in families and then the installed plug-ins, without importing any of them."""
    installed = plugins.installed_plugins(plugins.FAMILIES)
    return [*BUILT_IN_FAMILIES, *(name for name in installed if name not in BUILT_IN_FAMILIES)]


def _known_family(name: str) -> str:
    if name not in family_names():
        hint = suggestion(name, family_names())
        raise ValueError(f"{name!r} is neither a built-in family nor an installed plug-in; {hint}")
    return name


# The JSON Schema names the built-in families so that an editor completes them.
_FAMILY_SCHEMA = {"anyOf": [{"enum": list(BUILT_IN_FAMILIES)}, {"type": "string"}]}
FamilyName = Annotated[str, AfterValidator(_known_family), WithJsonSchema(_FAMILY_SCHEMA)]


class SearchOptions(FitOptions):
    """The AdaNet search. Its training keys apply to every candidate."""

    iterations: NonNegativeInt | None = None
    """The most rounds of growth; 0 keeps the model from `train`. By default 2, or all that `time_limit` holds.

    Pictures with no pretrained encoder get 1 by default, unless they are few.
    """
    stop_after: PositiveInt | None = None
    """End the search after this many iterations in a row with no gain. By default 2, unless another limit is given."""
    time_limit: Duration | None = None
    """How long the search may take, such as `10m`. Without `iterations`, the `adaptive` generator uses all of it."""
    generator: Literal["adaptive", "simple", "stacked", "none"] | UserCode = "adaptive"
    """Who proposes candidates: `adaptive`, `simple`, `stacked`, `none`, or your own `file.py:function`."""
    families: tuple[FamilyName, ...] | None = Field(None, min_length=1)
    """Families to try: `networks`, `trees`, `kernels`, `linear` or a plug-in. By default, all that suit the data."""
    pool: tuple[UserCode, ...] = ()
    """Your own Keras models, each a `file.py:function` as in `train.model`. They compete in every iteration."""
    strategies: tuple[Strategy, ...] = Field(("grow", "all"), min_length=1)
    """The ensembles to try: the last plus one candidate (`grow`), one alone (`solo`), the last plus all (`all`)."""
    force_growth: bool = False
    """Take an iteration's best new ensemble even if the last one was better."""
    select_by: Criterion = "objective"
    """What picks the best ensemble: AdaNet's `objective`, the `loss` without the penalty, or a metric."""
    mixture: MixtureKind = "scalar"
    """Each member's weight: a `scalar`, a `vector` with one value per logit, a `matrix`, or the plain `mean`."""
    negative_weights: bool = False
    """Let scalar and vector weights fall below 0, as the paper does. On few held-out rows that overfits."""
    bias: bool = False
    """Learn a bias beside the mixture weights."""
    lambda_: NonNegativeFloat = Field(0.001, alias="lambda")
    """The penalty on each weight's size, per unit of its member's complexity."""
    beta: NonNegativeFloat | None = None
    """The penalty on each weight's size, whatever the member. By default 3 / the held-out rows, and at most 0.02."""
    folds: PositiveInt | None = None
    """Cross-validate candidates over this many folds; 1 uses the eval split alone. By default, up to 6."""
    train_on_eval: bool | None = None
    """Let the exported members train on the eval split too. By default they do, unless any model is your own.

    Under a split by time, the model that is pushed then trains on the test split too, once it has passed evaluation.
    """
    parallel: PositiveInt = 1
    """Train each iteration's candidates in this many parallel tasks, followed by a task that selects."""

    model_config = FitOptions.model_config | {"serialize_by_alias": True, "validate_by_name": True}

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.generator == "none" and not self.pool and self.iterations != 0:
            raise ValueError("with generator none, the candidates must come from a pool")
        if self.generator == "stacked" and (self.folds or 1) > 1:
            raise ValueError("stacked candidates read members that saw every train row, so they cannot use folds")
        if self.generator == "stacked" and self.train_on_eval:
            raise ValueError("stacked candidates read earlier members as they were, so those cannot be trained again")
        if self.families and self.generator != "adaptive":
            raise ValueError("families narrows the adaptive generator, and no other")
        if self.parallel > 1 and self.iterations is None:
            raise ValueError("parallel tasks are laid out before the data is seen, so iterations must be given")
        if self.parallel > 1 and self.time_limit:
            raise ValueError("parallel tasks share no clock; limit them with epochs or max_steps, not time_limit")
        return self


class SearchSettings(SearchOptions):
    train: TrainOptions = TrainOptions()
    """The `train` section that the starting model was trained with."""
    allow_empty: bool = False
    """Skip `replay`, with a note, while no model has been pushed to it."""
    gpu: GpuSettings = GpuSettings()
    """Which GPUs training uses, and how."""
    seed: int = 0
    """Seeds the initial weights and the order of the rows."""
    positive_class: PositiveClassKey = None
    decision: DecisionKey = None
    intervals: IntervalsKey = None


class RefitSettings(SearchSettings):
    name: str = "shapeline"
    """The title of the report."""


class CandidateTaskSettings(SearchSettings):
    iteration: PositiveInt = 1
    """The iteration that this task belongs to, from 1."""
    slot: NonNegativeInt = 0
    """Which of the iteration's parallel tasks this is, from 0. Candidates are assigned to the slots in turn."""

    def given_gpus(self, count: int) -> Self:
        """Stop requiring the spec's GPUs in a task that, by design, is given fewer."""
        required = self.gpu.required and self.gpu.requested <= count
        return self.model_copy(update={"gpu": self.gpu.model_copy(update={"required": required})})
