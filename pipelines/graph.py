"""The one graph, in KFP's DSL. Every runner executes what this compiles to."""

from collections.abc import Sequence
from typing import Any

from kfp import dsl

from ..components.catalog import load_step
from ..components.core.artifacts import Role
from ..components.core.kfp_component import DEFAULT_IMAGE, container_component
from ..components.core.steps import settings_text
from .spec import Spec

_GPU_STEPS = ("train", "search")
_GPU_RESOURCE = "nvidia.com/gpu"


class _Graph:
    """Adds tasks, feeding each port from the parameter or the latest output of the same name."""

    def __init__(self, spec: Spec, parameters: dict[str, Any]) -> None:
        self._spec = spec
        self._channels = dict(parameters)

    def add(self, name: str, after: Sequence[Any] = (), **renamed: str) -> Any:
        step = load_step(name)
        ports = [port.name for port in step.ports_of(Role.INPUT, Role.SOURCE) if not port.takes_many]
        arguments = {port: self._channels[renamed.get(port, port)] for port in ports}
        settings = settings_text(self._spec.settings_for(step))
        task = container_component(step, DEFAULT_IMAGE)(**arguments, settings=settings).after(*after)
        # KFP keys its cache on the data's location, so it would miss new data at the same path.
        task.set_caching_options(False)
        if name in _GPU_STEPS and self._spec.gpu.requested:
            task.set_accelerator_type(_GPU_RESOURCE).set_accelerator_limit(1)
            # KFP 2.13's setter takes only powers of two, though Kubernetes and the IR take any count.
            task.container_spec.resources.accelerator_count = str(self._spec.gpu.requested)
        self._channels.update(task.outputs)
        return task


def build_pipeline(spec: Spec) -> Any:
    """Build a spec's KFP pipeline. Its parameters are the data's locations. With no label, it ends at the records."""
    sources = spec.sources()

    @dsl.pipeline(name=spec.slug, description="From data files to a validated, shape-checked AdaNet model.")
    def pipeline(  # type: ignore[no-untyped-def]
        train_data: str = sources["train_data"],
        eval_data: str = sources["eval_data"],
        test_data: str = sources["test_data"],
        curated_schema: str = sources["curated_schema"],
        baseline: str = sources["baseline"],
        replay: str = sources["replay"],
    ):
        given = (train_data, eval_data, test_data, curated_schema, baseline, replay)
        graph = _Graph(spec, dict(zip(sources, given, strict=True)))
        graph.add("ingest")
        graph.add("compute_statistics")
        graph.add("infer_schema")
        user_models = {"check_model": spec.train.model, "check_pool": spec.search.pool}
        checks = [graph.add(name) for name, models in user_models.items() if models and spec.label]
        graph.add("validate_data")
        graph.add("write_tfrecords", after=checks)
        if spec.label:
            graph.add("train")
            graph.add("search", trained="model")
            graph.add("evaluate")

    return pipeline
