"""`shapeline compile`: KFP's IR as a YAML file."""

import tempfile
from pathlib import Path
from typing import TYPE_CHECKING

from shapeline.components.lib.core import progress
from shapeline.components.lib.core.errors import SpecError, suggestion
from shapeline.components.lib.core.storage import Location
from shapeline.pipelines.spec.model import Spec

from .upload import local_paths

if TYPE_CHECKING:
    from kfp.dsl.base_component import BaseComponent

_IR_HEADING = b"# PIPELINE DEFINITION"
_FOR_LOCAL_FILES = {
    "kubeflow": "Use kubeflow.volumes or give URIs; `shapeline submit` can upload those that are only read.",
    "vertex": "Give gs:// URIs.",
}


def ir_text(pipeline_or_component: "BaseComponent") -> str:
    from kfp.compiler import Compiler

    with tempfile.TemporaryDirectory(prefix="shapeline-") as scratch:
        path = Path(scratch) / "pipeline.yaml"
        Compiler().compile(pipeline_or_component, str(path))
        return path.read_text(encoding="utf-8")


def write_pipeline(spec: Spec, out: str, target: str) -> None:
    from shapeline.pipelines.graph.build import build_pipeline, vertex_pipeline

    builders = {"kubeflow": build_pipeline, "vertex": vertex_pipeline}
    if target not in builders:
        raise SpecError(f"There is no target {target!r}.", fix=suggestion(target, builders))
    file = Location(out)
    if file.is_folder() or (file.is_file() and file.size() and not file.read_bytes().startswith(_IR_HEADING)):
        raise SpecError(f"{out} is there already, and is not a compiled pipeline.", fix="give --out another file")
    file.write_text(ir_text(builders[target](spec)))
    progress.say(
        f"Wrote {out}."
        + ("" if spec.label or spec.only_scores else " The spec has no label, so it ends at write_tfrecords.")
    )
    if spec.kubeflow.service_account:
        progress.warn("The file cannot hold kubeflow.service_account, so name that when you start a run from it.")
    if local := local_paths(spec):
        progress.warn(f"A cluster cannot reach this machine's files ({', '.join(local)}). {_FOR_LOCAL_FILES[target]}")
