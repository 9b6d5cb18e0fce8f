"""Refusing a spec that Kubeflow or Vertex AI would ignore in part, or reject only once a run has started."""

import re

from shapeline.components.lib.core.database_url import holds_password, variables_in, with_variables
from shapeline.components.lib.core.errors import SpecError
from shapeline.components.lib.core.wording import listed
from shapeline.pipelines.spec.kubeflow import Placement
from shapeline.pipelines.spec.model import Spec

_VERTEX_GPU = re.compile(r"NVIDIA_[A-Z0-9_]+")
_VERTEX_GPU_COUNTS = (1, 2, 4, 8, 16)
_MAX_VOLUME_NAME = 63


def check_gpu_numbers(spec: Spec) -> None:
    if spec.gpu.devices and max(spec.gpu.devices) >= len(spec.gpu.devices):
        raise SpecError(
            "gpu.devices picks GPUs by number, but a pod sees only its own, numbered from 0.",
            fix=f"write gpu.count: {len(spec.gpu.devices)} instead",
        )


def _check_database(spec: Spec, how_to_give: str) -> None:
    if not spec.queries() or not (url := spec.reading.database):
        return
    options = spec.kubeflow
    if holds_password(with_variables(url, options.env)):
        raise SpecError(
            "kubeflow.env holds the password of data.database, and is written into the compiled pipeline.",
            fix=how_to_give,
        )
    given = {*options.env, *(name for secret in options.secrets for name in secret.env)}
    if unset := [name for name in variables_in(url) if name not in given]:
        raise SpecError(
            f"data.database needs the environment variable {' and '.join(unset)}, which the pods would not have.",
            fix=how_to_give,
        )


def check_for_kubeflow(spec: Spec) -> None:
    options = spec.kubeflow
    _check_database(spec, "give it as in kubeflow.secrets: [{name: db, env: {DB_PASSWORD: password}}]")
    # Kubeflow names each of a pod's volumes after what it mounts.
    mounted = [*(each.name for each in options.secrets if each.mount), *(each.claim for each in options.volumes)]
    if names := [name for name in mounted if "." in name or len(name) > _MAX_VOLUME_NAME]:
        raise SpecError(
            "Kubeflow cannot mount all of kubeflow.secrets and kubeflow.volumes.",
            expected=f"names with no dot and at most {_MAX_VOLUME_NAME} characters",
            found=listed(names),
            fix="use another name; a Secret that only fills variables may have any name",
        )
    if options.workspace and "://" not in options.workspace and not options.is_on_a_volume(options.workspace):
        raise SpecError(
            f"kubeflow.workspace is {options.workspace}, which would be lost with its pod.",
            fix="give a path on one of kubeflow.volumes, or a URI",
        )
    if spec.gpu.requested and _VERTEX_GPU.fullmatch(options.gpu.type):
        raise SpecError(
            f"kubeflow.gpu.type is {options.gpu.type}, which is Vertex AI's name for a GPU.",
            fix="compile with --target vertex, or leave the key out and choose the GPU with kubeflow.gpu.node_selector",
        )


def _kubernetes_keys(spec: Spec) -> list[str]:
    options = spec.kubeflow
    placed: dict[str, Placement] = {"kubeflow": options, "kubeflow.gpu": options.gpu}
    placed |= {f"kubeflow.steps.{name}": each for name, each in options.steps.items()}
    keys = [f"{at}.{key}" for at, each in placed.items() for key in Placement.model_fields if getattr(each, key)]
    keys += [f"kubeflow.{key}" for key in ("secrets", "volumes", "image_pull_secrets") if getattr(options, key)]
    return keys + (["kubeflow.workspace"] if options.workspace and "://" not in options.workspace else [])


def check_for_vertex(spec: Spec) -> None:
    options, gpus = spec.kubeflow, spec.gpu.requested
    if keys := _kubernetes_keys(spec):
        raise SpecError(
            f"Vertex AI cannot honour {', '.join(keys)}.",
            fix="remove what is meant for Kubernetes. Give gs:// URIs, and access through the job's service account",
        )
    _check_database(spec, "Vertex AI has no Secrets: use a database that accepts the job's service account")
    if not options.image:
        raise SpecError("Vertex AI pulls the steps' image.", fix="push it to a registry, and name it in kubeflow.image")
    if options.pipeline_root and not options.pipeline_root.startswith("gs://"):
        raise SpecError(
            "Vertex AI cannot honour kubeflow.pipeline_root.", expected="a gs:// URI", found=options.pipeline_root
        )
    check_gpu_numbers(spec)
    if gpus and not _VERTEX_GPU.fullmatch(options.gpu.type):
        raise SpecError(
            "Vertex AI needs the model of GPU in kubeflow.gpu.type.",
            expected="a name such as NVIDIA_TESLA_T4, NVIDIA_L4 or NVIDIA_TESLA_A100",
            found=options.gpu.type,
        )
    if gpus and gpus not in _VERTEX_GPU_COUNTS:
        raise SpecError("Vertex AI cannot honour gpu.count.", expected="1, 2, 4, 8 or 16 GPUs", found=str(gpus))
