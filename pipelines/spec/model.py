"""The spec: the steps' own sections, and the top-level keys that several steps share."""

import re
from collections.abc import Callable
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, PrivateAttr, ValidationError, model_validator
from pydantic_core import InitErrorDetails

from shapeline.components.infer_schema.settings import task_under
from shapeline.components.lib.artifacts.query_result import is_query
from shapeline.components.lib.checks.policy import ValidationOptions
from shapeline.components.lib.core.contract import LossChoice, TaskName
from shapeline.components.lib.core.database_url import EXAMPLE_URL
from shapeline.components.lib.core.settings import BeamSettings, FeatureChecks, FeatureSettings, Settings
from shapeline.components.lib.core.storage import Location
from shapeline.components.lib.core.user_code import UserCode
from shapeline.components.lib.core.versioned_json import leaves, map_leaves
from shapeline.components.lib.pretrained.files import is_hub_name
from shapeline.components.lib.sources.options import DataOptions
from shapeline.components.lib.step_api.signature import Step
from shapeline.components.lib.training.decision_options import (
    DecisionKey,
    DecisionSettings,
    IntervalsKey,
    PositiveClassKey,
)
from shapeline.components.lib.training.options import GpuSettings

from .kubeflow import KubeflowOptions
from .secrets import hide_secrets, without_secrets
from .sections import CODE_KEYS, SECTION_OPTIONS, SOURCES, StepSections, Text
from .tracking import TrackingOptions

SCORING_KEYS = ("name", "data", "features", "validation", "predict", "tracking", "beam", "kubeflow")
"""The top-level keys that a scoring job reads."""

_TRAINING_ONLY_KEYS = (("data", "eval"), ("data", "test"), ("data", "split"), ("validation", "baseline"))


def _as_list(value: object) -> object:
    return [value] if isinstance(value, str) else [] if value is None else value


class FeatureOptions(FeatureChecks, FeatureSettings):
    """How one column is read and checked, where that should differ from the defaults."""


class Spec(StepSections):
    """A Shapeline pipeline. The smallest spec is `name`, `data.train` and `label`, or else `name` and `predict`."""

    name: Text
    """The name of the pipeline, and the title of its report."""
    label: Annotated[
        tuple[Text, ...], BeforeValidator(_as_list, json_schema_input_type=Text | tuple[Text, ...] | None)
    ] = ()
    """The column to predict, or a list of them. A run that stops at `write_tfrecords` needs none."""
    task: TaskName | None = None
    """What kind of prediction it is. By default it is inferred from the label's values."""
    loss: LossChoice | None = None
    """Makes the task a regression that minimises `poisson`, `tweedie`, `mae` or `{quantile: Q}`, not squared error."""
    weight: Text | None = None
    """The column that weighs each row in losses and metrics. The model never reads it."""
    positive_class: PositiveClassKey = None
    decision: DecisionKey = None
    intervals: IntervalsKey = None
    transform: UserCode | None = None
    """`file.py:function`, which derives more columns from the raw ones in TensorFlow, and ships inside the model."""
    features: dict[str, FeatureOptions] = {}
    """What should differ from the inference and from `validation`, by column."""
    curated_schema: Text | None = Field(default=None, alias="schema")
    """A curated schema.pbtxt, which replaces inference."""
    tracking: TrackingOptions | None = None
    """Where runs are logged, to be compared. Without this section nothing is sent anywhere."""
    gpu: GpuSettings = GpuSettings()
    """The GPUs that `train` and `search` use."""
    beam: BeamSettings = BeamSettings()
    """Where the data steps run."""
    kubeflow: KubeflowOptions = KubeflowOptions()
    """The steps' pods on a cluster. `--runner docker` reads the images alone, and the local runner nothing."""
    seed: int = 0
    """Seeds training and the search. On the CPU, one seed gives one result."""

    _file: Location | None = PrivateAttr(default=None)

    @model_validator(mode="after")
    def _roles_differ(self) -> Self:
        if len(set(self.label)) < len(self.label):
            raise ValueError("name each column of label once")
        if self.weight in self.label:
            raise ValueError(f"{self.weight!r} is both the label and the weight; give weight another column")
        return self

    @model_validator(mode="after")
    def _loss_fits_task(self) -> Self:
        task_under(self.loss, self.task)
        return self

    @model_validator(mode="after")
    def _trains_or_scores(self) -> Self:
        values = self.as_written()
        if _value_at(values, ("data", "train")):
            if self.predict and not self.label:
                raise ValueError("add a label to train before scoring, or remove data.train to score alone")
            return self
        if not self.predict:
            missing = InitErrorDetails(type="missing", loc=("data", "train"), input=values)
            raise ValidationError.from_exception_data("Spec", [missing])
        unread = [key for key, value in values.items() if key not in SCORING_KEYS and value]
        unread += [f"features.{name}.{key}" for name, own in _by_column(FeatureSettings, values).items() for key in own]
        if unread := unread + [".".join(key) for key in _TRAINING_ONLY_KEYS if _value_at(values, key)]:
            raise ValueError(f"add data.train to train before scoring, or remove {', '.join(unread)} to score alone")
        return self

    @model_validator(mode="after")
    def _queries_have_a_database(self) -> Self:
        if (queries := self.queries()) and not self.reading.database:
            raise ValueError(f"{SOURCES[next(iter(queries))].key} is a query, so add data.database: {EXAMPLE_URL}")
        return self

    @property
    def only_scores(self) -> bool:
        """Whether it is a scoring job, which trains nothing."""
        return not _value_at(self.as_written(), ("data", "train"))

    @property
    def reading(self) -> DataOptions:
        """The `data` section without its paths."""
        return DataOptions.model_validate(_keys_of(DataOptions, self.as_written().get("data", {})))

    @property
    def slug(self) -> str:
        """The name in a form that Kubernetes allows."""
        return "-".join(re.findall(r"[a-z0-9]+", self.name.lower()))[:63].strip("-") or "shapeline"

    @property
    def file(self) -> Location | None:
        """The YAML file that it was loaded from."""
        return self._file

    def loaded_from(self, file: Location) -> Self:
        copy = self.model_copy()
        copy._file = file
        return copy

    def _copy_with(self, values: dict[str, Any]) -> Self:
        copy = self.model_validate(values)
        copy._file = self._file
        return copy

    def for_recording(self) -> dict[str, Any]:
        """Give the keys that the job reads, with their defaults written out and without secrets, to be recorded."""
        keys = set(SCORING_KEYS) if self.only_scores else None
        return without_secrets(self.model_dump(mode="json", by_alias=True, include=keys))

    def hide_secrets(self, message: str) -> str:
        return hide_secrets(message, self.model_dump(mode="json", include={"beam", "kubeflow"}))

    def as_written(self) -> dict[str, Any]:
        """Give the keys that were set, as plain values."""
        return self.model_dump(mode="json", by_alias=True, exclude_unset=True)

    def parameters(self) -> dict[str, str]:
        """Give the value of each pipeline parameter: a location, or nothing. A section that is left out has none."""
        values = self.as_written()
        left_out = {section for section in SECTION_OPTIONS if getattr(self, section) is None}
        used = {name: source for name, source in SOURCES.items() if source.path[0] not in left_out}
        if self.only_scores:
            used = {name: source for name, source in used.items() if source.path[0] == "predict"}
        return {name: _value_at(values, source.path) or "" for name, source in used.items()}

    def sources(self) -> dict[str, str]:
        """Give the parameters that are read."""
        return {name: location for name, location in self.parameters().items() if not SOURCES[name].is_written}

    def source_paths(self) -> dict[str, str]:
        """Give the parameters that are read, leaving out those that are empty."""
        return {name: location for name, location in self.sources().items() if location}

    def tables(self) -> dict[str, str]:
        """Give the parameters that name rows, to train on or to score."""
        sources = self.source_paths()
        return {name: at for name, at in sources.items() if SOURCES[name].path[0] == "data" or name == "predict_data"}

    def queries(self) -> dict[str, str]:
        """Give the parameters that name a `.sql` file."""
        return {name: location for name, location in self.tables().items() if is_query(location)}

    def destinations(self) -> dict[str, str]:
        """Give the parameters that are written to."""
        return {name: location for name, location in self.parameters().items() if SOURCES[name].is_written}

    def names_own_pushes(self, name: str) -> bool:
        """Say whether a parameter names this spec's `push.to`, which is empty until a first run has passed."""
        parameters = self.parameters()
        given, push_to = parameters.get(name), parameters.get("push_to")
        return bool(given and push_to and SOURCES[name].run_part and Location(given) == Location(push_to))

    def user_code(self) -> list[str]:
        """List the `file.py:function` references."""
        values = self.as_written()
        return [each for key in CODE_KEYS for each in _references(_value_at(values, key))]

    def encoders(self) -> dict[str, str]:
        """Give the hub name or the folder of each pretrained encoder, by the name of its feature."""
        return {name: feature.encoder for name, feature in self.features.items() if feature.encoder}

    def encoder_folders(self) -> dict[str, str]:
        return {name: source for name, source in self.encoders().items() if not is_hub_name(source)}

    def with_encoders_in(self, folder: Location) -> Self:
        """Copy the spec with `./` before each encoder that could be a hub name but is there in a folder."""
        values = self.as_written()
        for name, source in self.encoders().items():
            if is_hub_name(source) and (folder / source).is_folder():
                values["features"][name]["pretrained"] = f"./{source}"
        return self._copy_with(values)

    def relocated(self, locate: Callable[[tuple[str, ...], str], str]) -> Self:
        """Copy the spec with `locate(key, path)` in place of each path, of data, encoders and Python files."""
        values = self.as_written()
        for key in (source.path for source in SOURCES.values()):
            if path := _value_at(values, key):
                _section(values, key)[key[-1]] = locate(key, path)
        for key in CODE_KEYS:
            if written := _value_at(values, key):
                parts = {reference: reference.rpartition(":") for reference in _references(written)}
                moved = {old: f"{locate(key, file)}:{function}" for old, (file, _, function) in parts.items()}
                _section(values, key)[key[-1]] = with_text_replaced(written, moved)
        for name, folder in self.encoder_folders().items():
            values["features"][name]["pretrained"] = locate(("features", name, "pretrained"), folder)
        return self._copy_with(values)

    def without_decisions(self) -> Self:
        """Copy the spec without the keys that `decide` applies, so that changing them trains nothing again."""
        unset = DecisionSettings.model_fields
        return self._copy_with({key: value for key, value in self.as_written().items() if key not in unset})

    def without_scoring(self) -> Self:
        return self._copy_with({key: value for key, value in self.as_written().items() if key != "predict"})

    def settings_for(self, step: Step, **extra: object) -> Settings:
        """Gather a step's settings: the section that they extend, and the top-level keys that they name."""
        values = self.as_written()
        if self.loss:
            values["task"] = task_under(self.loss, self.task)
        chosen = _keys_of(step.settings_type, values)
        for section, options in SECTION_OPTIONS.items():
            if issubclass(step.settings_type, options):
                chosen = {key: value for key, value in chosen.items() if key not in options.model_fields}
                chosen |= _keys_of(options, values.get(section) or {})
        if "features" in chosen:
            # Each step gets only its own keys, so that relaxing a check reads and trains nothing again.
            validates = issubclass(step.settings_type, ValidationOptions)
            chosen["features"] = _by_column(FeatureChecks if validates else FeatureSettings, values)
        if "data" in chosen:
            chosen["data"] = self.reading
        return step.settings_type.model_validate(chosen | extra)


def _keys_of(model: type[Settings], values: dict[str, Any]) -> dict[str, Any]:
    keys = {field.alias or name for name, field in model.model_fields.items()}
    return {key: value for key, value in values.items() if key in keys}


def _by_column(model: type[Settings], values: dict[str, Any]) -> dict[str, dict[str, Any]]:
    """Give the keys under `features` that are a model's. A column that has only other keys is left out."""
    columns = values.get("features", {}).items()
    return {name: _keys_of(model, own) for name, own in columns if not own or _keys_of(model, own)}


def _section(values: dict[str, Any], key: tuple[str, ...]) -> dict[str, Any]:
    return (values.get(key[0]) or {}) if len(key) > 1 else values


def _value_at(values: dict[str, Any], key: tuple[str, ...]) -> Any:
    return _section(values, key).get(key[-1])


def _references(value: object) -> list[str]:
    return [each for each in leaves(value) if isinstance(each, str) and ".py:" in each]


def with_text_replaced(value: object, replacements: dict[str, str]) -> Any:
    """Copy plain values, replacing each whole string that is a key of `replacements`."""
    return map_leaves(lambda each: replacements.get(each, each), value)
