"""The one graph, in KFP's DSL. Every runner executes what this compiles to.

A cluster keeps no output of a task that fails, so there a step that can stop the run has a gate that fails for it.
"""

import inspect
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from kfp import dsl
from kfp.dsl.graph_component import GraphComponent
from kfp.dsl.pipeline_channel import PipelineChannel

from shapeline.components.api.catalog import STEPS, load_step
from shapeline.components.lib.artifacts.types import Role
from shapeline.components.lib.step_api.kfp_component import container_component
from shapeline.components.lib.step_api.kfp_executor import BESIDE_OUTPUTS, PER_TASK
from shapeline.components.lib.step_api.signature import Step, settings_text
from shapeline.components.lib.training.decision_options import DecisionSettings
from shapeline.pipelines.spec.model import Spec
from shapeline.pipelines.spec.origin import origin_of, tracked_job

from .cluster_checks import check_for_kubeflow, check_for_vertex
from .pods import Target, allow_late_retries, configure_pod, image_for, launcher_root, viewer_variables

_DESCRIPTION = "From data files to a validated, shape-checked AdaNet model."
_SCORING_DESCRIPTION = "Check new rows against a model's training data, and score them."
_NO_LIMIT = 2**53
_RUN_ID = {"run_id": dsl.PIPELINE_JOB_ID_PLACEHOLDER}
"""Kubeflow fills in this placeholder only where it is a parameter's whole value."""
_OUTPUT_TYPES = {
    "records": dsl.Dataset,
    "model": dsl.Model,
    "metrics": dsl.Metrics,
    "report": dsl.HTML,
    "predictions": dsl.Artifact,
    "scoring_report": dsl.HTML,
}


class _Graph:
    def __init__(self, spec: Spec, parameters: Mapping[str, PipelineChannel], target: Target) -> None:
        self._spec, self.target = spec, target
        self.channels = dict(parameters)
        """The pipeline's parameters, and the latest output of each name."""
        self._tracking = _tracking_arguments(spec, target)

    def add(
        self,
        name: str,
        *,
        gpus: int = 0,
        known: Sequence[dsl.PipelineTask] = (),
        pod_like: str = "",
        settings: Mapping[str, object] | None = None,
        outputs: Sequence[str] = (),
        inputs: Mapping[str, PipelineChannel] | None = None,
    ) -> dsl.PipelineTask:
        """Add a step's task, feeding each of its inputs from `inputs`, or else from the channel of the same name.

        `known` are the tasks whose candidates it gathers, `pod_like` is the step whose pod options it starts from,
        `settings` override those that the spec gives it, and `outputs` are the optional ones that it is to write.
        """
        step, options = load_step(name), self._spec.kubeflow
        ports = [port for port in step.ports_of(Role.INPUT, Role.SOURCE) if not port.takes_many]
        channels = {**self.channels, **(inputs or {})}
        arguments = {port.name: channels[port.channel] for port in ports}
        queried = [port.name for port in ports if port.channel in self._spec.queries()]
        may_be_empty = any(port.source and self._spec.names_own_pushes(port.channel) for port in ports)
        if may_be_empty and "allow_empty" in step.setting_keys:
            settings = {"allow_empty": True, **(settings or {})}
        arguments |= {f"known_{index}": task.outputs["candidates"] for index, task in enumerate(known)}
        if self.target is not Target.OWN_RUNNER:
            workspace = f"{options.workspace.rstrip('/')}/{PER_TASK}" if options.workspace else BESIDE_OUTPUTS
            arguments |= {port.name: workspace for port in step.ports_of(Role.WORKSPACE)}
        artifacts = [*(port.name for port in step.ports_of(Role.INPUT)), *queried, *outputs]
        image = image_for(options, has_gpu=gpus > 0)
        extra, is_on_kubeflow = dict(self._tracking), self.target is Target.KUBEFLOW
        if is_on_kubeflow and _is_never_cached(step, self._spec):
            extra |= _RUN_ID
        component = container_component(step, image, len(known), artifacts, extra, with_outcome=is_on_kubeflow)
        spec = self._spec if step.settings_type is DecisionSettings else self._spec.without_decisions()
        task = component(**arguments, **extra, settings=settings_text(spec.settings_for(step, **settings or {})))
        # KFP keys its cache on the data's location, so it would miss new data at the same path.
        task.set_caching_options(False)
        configure_pod(task, name, pod_like or name, gpus, options, self.target)
        self.channels.update(task.outputs)
        return task

    def add_gated(
        self, name: str, gate: str, settings: Mapping[str, object], for_cluster: Mapping[str, object], *outputs: str
    ) -> tuple[dsl.PipelineTask, dsl.PipelineTask]:
        """Add a step that may stop the run. Return its task, and the task that succeeds only if the run may go on.

        On a cluster the step also gets the settings `for_cluster`, and writes the optional `outputs`.
        """
        if self.target is Target.OWN_RUNNER:
            task = self.add(name, settings=settings)
            return task, task
        return self.add(name, settings={**settings, **for_cluster}, outputs=["verdict", *outputs]), self.add(gate)


def _add_queries(graph: _Graph, spec: Spec) -> None:
    """Put the rows of each `.sql` file in its place."""
    for name in spec.queries():
        task = graph.add("query", settings={"database": spec.reading.database}, inputs={"sql": graph.channels[name]})
        graph.channels[name] = task.outputs["rows"]


def _last_step(spec: Spec) -> str:
    return "predict" if spec.predict else "write_tfrecords" if not spec.label else "push" if spec.push else "model_gate"


def _is_never_cached(step: Step, spec: Spec) -> bool:
    """Say whether a step must run even if a run is started with Kubeflow's cache on. The run's id keeps it out.

    The outcomes of the gates and of the last step lead to the outputs of all the cached tasks.
    """
    is_an_end = step.name.endswith("_gate") or step.name == _last_step(spec)
    return is_an_end or step.writes_outside or not STEPS[step.name].is_reusable


def _tracking_arguments(spec: Spec, target: Target) -> dict[str, str]:
    """Give what each of a cluster's tasks needs to log its part of the run. Our own runners log the whole of it."""
    if target is Target.OWN_RUNNER or not (job := tracked_job(spec, target, _last_step(spec))):
        return {}
    return {"tracking": job.model_dump_json(), **_RUN_ID}


def _add_steps(graph: _Graph, spec: Spec, ends_at_train: bool, may_push: bool) -> None:
    decides = DecisionSettings.among(spec).given_keys
    graph.add("ingest")
    if spec.transform:
        graph.channels["raw_table"] = graph.channels["table"]
        graph.add("transform")
    graph.add("compute_statistics")
    graph.add("infer_schema")
    to_check = {
        "check_model": spec.train.model,
        "check_pool": spec.search.pool,
        "check_decision": decides,
        "check_evaluation": spec.evaluate.slices or spec.evaluate.thresholds or spec.sources()["champion"],
    }
    checks = [graph.add(name) for name, declared in to_check.items() if declared and spec.label]
    _, data_passed = graph.add_gated("validate_data", "data_gate", {}, {"title": spec.name}, "report")
    graph.add("write_tfrecords").after(data_passed, *checks)
    if not spec.label:
        return
    trained = graph.channels["trained"] = graph.add("train", gpus=spec.gpu.requested).outputs["model"]
    if ends_at_train:
        graph.add("decide", pod_like="evaluate")
        return
    graph.add("search", gpus=spec.gpu.requested, known=_add_parallel_iterations(graph, spec))
    if decides:
        graph.channels["trained"] = graph.channels["model"]
        graph.add("decide", pod_like="evaluate")
    viewer = ["mlpipeline_ui_metadata"] if graph.target is Target.KUBEFLOW else []
    _, last = graph.add_gated("evaluate", "model_gate", {}, {"viewer_env": viewer_variables(spec.kubeflow)}, *viewer)
    split = spec.reading.split
    # A test file of the user's own is there to evaluate next week's model too.
    if spec.push and may_push and split.time and split.test and not spec.sources()["test_data"]:
        graph.channels |= {"trained": trained, "judged": graph.channels["model"]}
        last = graph.add("refit", gpus=spec.gpu.requested, pod_like="search").after(last)
    if spec.push:
        last = graph.add("push", settings={"origin": origin_of(spec)}).after(last)
    if spec.predict:
        _add_scoring(graph, spec).after(last)


def _add_scoring(graph: _Graph, spec: Spec) -> dsl.PipelineTask:
    """Add the steps that check and score new rows, and return the first."""
    assert spec.predict
    limit, allowed = spec.validation.max_bad_rows, spec.predict.allow_bad_rows
    if "allow_bad_rows" not in spec.predict.model_fields_set:
        allowed = limit > 0 or spec.validation.on_anomaly == "warn"
    settings = {"max_bad_rows": (limit or _NO_LIMIT) if allowed else 0}
    check, passed = graph.add_gated("validate_new_data", "data_gate", settings, {"title": spec.name}, "scoring_report")
    graph.add("predict", settings={"allow_bad_rows": allowed}).after(passed)
    return check


def _add_parallel_iterations(graph: _Graph, spec: Spec) -> list[dsl.PipelineTask]:
    """Lay out the search's iterations as tasks, and return the one that ends up holding every candidate."""
    search, gpu = spec.search, spec.gpu
    # A replay selects nothing, and its iterations are not known until it runs.
    if search.parallel == 1 or spec.sources()["replay"]:
        return []
    # A slot has one GPU, however many `train` requires.
    lenient = {"gpu": gpu.model_copy(update={"required": False})} if gpu.requested > 1 else {}
    selected: list[dsl.PipelineTask] = []
    for iteration in range(1, (search.iterations or 0) + 1):
        slots = [
            graph.add(
                "train_candidates",
                gpus=min(gpu.requested, 1),
                known=selected,
                pod_like="search",
                settings={"iteration": iteration, "slot": slot, **lenient},
            )
            for slot in range(search.parallel)
        ]
        known = [*selected, *slots]
        selected = [graph.add("select_candidate", known=known, pod_like="search", settings={"iteration": iteration})]
    return selected


def _output_names(spec: Spec, ends_at_train: bool) -> list[str]:
    if spec.only_scores:
        return ["predictions", "report"]
    if ends_at_train or not spec.label:
        return ["records"]
    return ["model", "metrics", "report", *(["predictions", "scoring_report"] if spec.predict else [])]


def build_pipeline(spec: Spec) -> GraphComponent:
    """Build a spec's KFP pipeline. Its parameters are the data's locations. With no label, it ends at the records."""
    check_for_kubeflow(spec)
    pipeline = _pipeline(spec, Target.KUBEFLOW, spec.slug)
    allow_late_retries(pipeline)
    return pipeline


def vertex_pipeline(spec: Spec) -> GraphComponent:
    check_for_vertex(spec)
    # A job's id is made from the name, and must start with a letter.
    return _pipeline(spec, Target.VERTEX, spec.slug if spec.slug[0].isalpha() else f"shapeline-{spec.slug}")


def pipeline_until(spec: Spec, until: str | None) -> GraphComponent:
    """Build the pipeline of a run that may stop early. If it stops at `train`, that step's model gets the decision."""
    return _pipeline(spec, Target.OWN_RUNNER, spec.slug, until)


def _pipeline(spec: Spec, target: Target, name: str, until: str | None = None) -> GraphComponent:
    locations = spec.parameters()
    ends_at_train = until == "train" and bool(DecisionSettings.among(spec).given_keys)
    fields = [(name, _OUTPUT_TYPES[name]) for name in _output_names(spec, ends_at_train)]
    outputs: Any = NamedTuple("outputs", fields)  # type: ignore[misc]

    def pipeline(*parameters: PipelineChannel) -> tuple[PipelineChannel, ...]:
        graph = _Graph(spec, dict(zip(locations, parameters, strict=True)), target)
        _add_queries(graph, spec)
        if spec.only_scores:
            _add_scoring(graph, spec)
            graph.channels["report"] = graph.channels["scoring_report"]
        else:
            _add_steps(graph, spec, ends_at_train, may_push=until in (None, "push", "predict"))
        channels = graph.channels | {"metrics": graph.channels.get("evaluation")}
        names: tuple[str, ...] = outputs._fields
        return outputs(*(channels[name] for name in names))

    # KFP reads a pipeline's parameters and outputs from its function's signature.
    kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
    declared = [inspect.Parameter(name, kind, annotation=str, default=value) for name, value in locations.items()]
    pipeline.__signature__ = inspect.Signature(declared, return_annotation=outputs)  # type: ignore[attr-defined]
    description = _SCORING_DESCRIPTION if spec.only_scores else _DESCRIPTION
    return dsl.pipeline(pipeline, name=name, description=description, pipeline_root=launcher_root(spec.kubeflow))
