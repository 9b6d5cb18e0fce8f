"""What the steps add to the spec: a section each, and the keys that name the user's data and code."""

import inspect
from typing import TYPE_CHECKING, Annotated, Any

from pydantic import Field, create_model

from shapeline.components.api.catalog import STEPS, load_step
from shapeline.components.lib.core.settings import Settings

Text = Annotated[str, Field(min_length=1)]

_SOURCE_PORTS = [
    (port, port.source) for name in STEPS for port in load_step(name).ports if port.source and port.source.key
]

SOURCES = {port.channel: source for port, source in _SOURCE_PORTS}
"""The places of the user's that steps read or write, by their names as the pipeline's parameters."""

SECTION_OPTIONS = {entry.section: load_step(name).options_type for name, entry in STEPS.items() if entry.section}

CODE_KEYS = [(entry.section, key) if entry.section else (key,) for entry in STEPS.values() for key in entry.code_keys]


def _section_type(section: str) -> type[Settings]:
    """Extend a step's options with the keys of the sources in its section."""
    options = SECTION_OPTIONS[section]
    keys: dict[str, Any] = {}
    for port, source in _SOURCE_PORTS:
        if source.path[:-1] == (section,):
            # A scoring job has no training data, so the spec as a whole says whether that is needed.
            annotation, default = (Text, ...) if port.required and section != "data" else (Text | None, None)
            keys[source.path[-1]] = (annotation, Field(default, description=source.help))
    if not keys:
        return options
    name = f"{section.title()}Section"
    # pickle looks for a class under its name in its module.
    globals()[name] = create_model(name, __base__=options, __doc__=options.__doc__, __module__=__name__, **keys)
    return globals()[name]


def _section_field(section: str) -> tuple[object, object]:
    model = _section_type(section)
    description = inspect.getdoc(model)
    if any(field.is_required() for field in model.model_fields.values()):
        # It has no default, so a spec that leaves it out does without the step.
        return model | None, Field(None, description=description)
    return model, Field(model(), description=description)


if TYPE_CHECKING:
    from shapeline.components.evaluate.settings import EvaluationOptions
    from shapeline.components.lib.checks.policy import ValidationOptions
    from shapeline.components.lib.training.options import TrainOptions
    from shapeline.components.predict.step import PredictOptions
    from shapeline.components.push.step import PushOptions
    from shapeline.components.search.settings import SearchOptions

    class StepSections(Settings):
        """For the type checker, the sections whose keys the graph and the runners read."""

        validation: ValidationOptions
        train: TrainOptions
        search: SearchOptions
        evaluate: EvaluationOptions
        push: PushOptions | None
        predict: PredictOptions | None

else:
    StepSections = create_model(
        "StepSections", __base__=Settings, **{section: _section_field(section) for section in SECTION_OPTIONS}
    )
