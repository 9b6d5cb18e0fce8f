"""The tasks of a compiled pipeline, read back from KFP's IR."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from shapeline.components.api.catalog import STEPS, load_step
from shapeline.components.lib.step_api.kfp_executor import ExecutorInput
from shapeline.components.lib.step_api.signature import Step
from shapeline.components.lib.step_api.task_outcome import OUTCOME

if TYPE_CHECKING:
    from kfp.dsl.graph_component import GraphComponent

_EXECUTOR_INPUT_PLACEHOLDER = "{{$}}"


@dataclass(frozen=True)
class CompiledTask:
    """One use of a step in the graph. A parallel search uses some steps several times."""

    name: str
    step: Step
    image: str
    has_gpu: bool
    command: list[str]
    """The container's command and arguments, with KFP's placeholders still in them."""
    parameters: dict[str, str]
    inputs: dict[str, tuple[str, str]]
    """For each input artifact: the task that makes it, and the name of that task's output."""
    outputs: tuple[str, ...]
    after: frozenset[str]
    writes_outcome: bool

    def command_for(self, executor: ExecutorInput) -> list[str]:
        return [executor.to_json() if word == _EXECUTOR_INPUT_PLACEHOLDER else word for word in self.command]


def _parameter_value(binding: dict[str, Any], pipeline_parameters: dict[str, Any]) -> str:
    if "componentInputParameter" in binding:
        return pipeline_parameters[binding["componentInputParameter"]].get("defaultValue", "")
    return binding["runtimeValue"]["constant"]


def _read_task(name: str, ir: dict[str, Any]) -> CompiledTask:
    task = ir["root"]["dag"]["tasks"][name]
    component = ir["components"][task["componentRef"]["name"]]
    container = ir["deploymentSpec"]["executors"][component["executorLabel"]]["container"]
    command = [*container["command"], *container["args"]]
    step = load_step(command[command.index("step") + 1])
    declared = component.get("outputDefinitions", {}).get("artifacts", {})
    pipeline_parameters = ir["root"]["inputDefinitions"]["parameters"]
    bindings = task.get("inputs", {})
    producers = {key: each["taskOutputArtifact"] for key, each in bindings.get("artifacts", {}).items()}
    return CompiledTask(
        name=name.replace("-", "_"),
        step=step,
        image=container["image"],
        has_gpu="accelerator" in container.get("resources", {}),
        command=command,
        parameters={key: _parameter_value(each, pipeline_parameters) for key, each in bindings["parameters"].items()},
        inputs={key: (at["producerTask"].replace("-", "_"), at["outputArtifactKey"]) for key, at in producers.items()},
        outputs=tuple(port.name for port in step.ports if port.name in declared),
        after=frozenset(each.replace("-", "_") for each in task.get("dependentTasks", ())),
        writes_outcome=OUTCOME in declared,
    )


def tasks_in_order(pipeline: "GraphComponent") -> list[CompiledTask]:
    """List a KFP pipeline's tasks so that each follows those that it depends on."""
    from google.protobuf.json_format import MessageToDict

    return tasks_of_ir(MessageToDict(pipeline.pipeline_spec))


def tasks_of_ir(ir: dict[str, Any]) -> list[CompiledTask]:
    waiting = [_read_task(name, ir) for name in ir["root"]["dag"]["tasks"]]
    waiting.sort(key=lambda task: (list(STEPS).index(task.step.name), len(task.name), task.name))
    ordered: dict[str, CompiledTask] = {}
    while waiting:
        ready = next(task for task in waiting if task.after <= ordered.keys())
        waiting.remove(ready)
        ordered[ready.name] = ready
    return list(ordered.values())
