"""The one list of steps. The exports, the spec's sections, the generated files and a run's results derive from it.

`shapeline --help` reads this module, so it names the steps without importing them.
"""

import functools
from dataclasses import dataclass
from importlib import import_module
from typing import TYPE_CHECKING

from shapeline.components.lib.core.errors import SpecError, suggestion

if TYPE_CHECKING:
    from shapeline.components.lib.step_api.signature import Step


@dataclass(frozen=True)
class StepEntry:
    name: str
    """The name of the step's function, which is in the `step.py` of its folder."""
    part_of: str = ""
    """For a step with no folder of its own, the main step whose folder holds it and with which `--until` runs it."""
    section: str = ""
    """The key of the section that the step adds to the spec."""
    code_keys: tuple[str, ...] = ()
    """The keys of that section, or else of the spec, that may name the user's Python, as `file.py:function`."""
    exported: bool = True
    """Whether it is offered to other pipelines, as `NAME_op` and a component.yaml."""

    dataset_port: str = ""
    """The source that a second file, from_dataset.component.yaml, takes as another task's Dataset."""
    loads_tensorflow: bool = True
    """Whether it may, so that the GPUs must be configured before it."""
    is_reusable: bool = True
    """False if its result depends on what is not in the cache key: its sources' paths, or a database."""

    @property
    def folder(self) -> str:
        return self.part_of or self.name


_IN_RUN_ORDER = (
    StepEntry("query", loads_tensorflow=False, is_reusable=False),
    StepEntry("ingest", section="data", dataset_port="train_data"),
    StepEntry("transform", code_keys=("transform",)),
    StepEntry("compute_statistics"),
    StepEntry("infer_schema"),
    StepEntry("check_model", part_of="train"),
    StepEntry("check_pool", part_of="search", exported=False),
    StepEntry("check_decision", part_of="train", exported=False),
    StepEntry("check_evaluation", part_of="evaluate", exported=False),
    StepEntry("validate_data", section="validation"),
    StepEntry("data_gate", part_of="validate_data", exported=False),
    StepEntry("write_tfrecords", section="records"),
    StepEntry("train", section="train", code_keys=("model",)),
    StepEntry("train_candidates", part_of="search", exported=False),
    StepEntry("select_candidate", part_of="search", exported=False),
    StepEntry("search", section="search", code_keys=("pool", "generator")),
    StepEntry("decide", part_of="train", exported=False),
    StepEntry("evaluate", section="evaluate"),
    StepEntry("model_gate", part_of="evaluate", exported=False),
    StepEntry("refit", part_of="search", exported=False),
    StepEntry("push", section="push", loads_tensorflow=False),
    StepEntry("validate_new_data", part_of="validate_data", exported=False, is_reusable=False),
    StepEntry("predict", section="predict", dataset_port="data"),
)

STEPS = {entry.name: entry for entry in _IN_RUN_ORDER}
MAIN_STEPS = tuple(name for name, entry in STEPS.items() if not entry.part_of)
EXPORTED_STEPS = tuple(name for name, entry in STEPS.items() if entry.exported)


@functools.cache
def load_step(name: str) -> "Step":
    from shapeline.components.lib.step_api.signature import Step

    if name not in STEPS:
        raise SpecError(f"There is no step {name!r}.", fix=suggestion(name, STEPS))
    return Step.of(getattr(import_module(f"shapeline.components.{STEPS[name].folder}.step"), name))
