"""What the `kubeflow` section asks of each task's pod, in the terms of KFP and kfp-kubernetes.

That includes an S3 endpoint, which the steps, Kubeflow's launcher and TensorBoard each need in another form.
"""

from enum import StrEnum
from typing import Any
from urllib.parse import parse_qsl, urlencode, urlsplit

from kfp import dsl, kubernetes
from kfp.dsl.graph_component import GraphComponent

from shapeline.components.lib.core.errors import SpecError
from shapeline.components.lib.core.storage import Location
from shapeline.components.lib.step_api.kfp_component import DEFAULT_IMAGE
from shapeline.pipelines.spec.kubeflow import KubeflowOptions, Placement, PodOptions
from shapeline.pipelines.spec.secrets import SECRET_PLACES_VARIABLE, secret_places

_GATE_SIZE = PodOptions(cpu="250m", memory="512Mi")
_RETRY_SECONDS = 30 * 86400

_ENDPOINT_VARIABLES = ("AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL")
_REGION_VARIABLES = ("AWS_REGION", "AWS_DEFAULT_REGION")


class Target(StrEnum):
    """What runs the pipeline."""

    OWN_RUNNER = "local or docker"
    KUBEFLOW = "kubeflow"
    VERTEX = "vertex"


def image_for(options: KubeflowOptions, has_gpu: bool) -> str:
    image = options.image or DEFAULT_IMAGE
    if not has_gpu:
        return image
    if options.gpu.image:
        return options.gpu.image
    if "@" in image or ":" not in image.rpartition("/")[2]:
        raise SpecError(
            f"The GPU image's name cannot be derived from {image}, which does not end in a tag.",
            fix="name it in kubeflow.gpu.image",
        )
    return image.removesuffix("-gpu") + "-gpu"


def configure_pod(
    task: dsl.PipelineTask, step: str, like: str, gpus: int, options: KubeflowOptions, target: Target
) -> None:
    """Apply the step's own options, then those of the step `like`, then those of every step."""
    own = options.steps.get(step, PodOptions())
    inherited = options.steps.get(like, own)
    small = [_GATE_SIZE] if step.endswith("_gate") and target is Target.KUBEFLOW else []
    _set_resources(task, [own, inherited, *small, options], target)
    _set_placement(task, [options, options.gpu, inherited, own] if gpus else [options, own])
    _add_variables_and_mounts(task, options)
    if target is Target.KUBEFLOW and (places := secret_places(options)):
        task.set_env_variable(SECRET_PLACES_VARIABLE, places)
    if gpus:
        task.set_accelerator_type(options.gpu.type).set_accelerator_limit(1)
        # KFP 2.13's setter takes only powers of two, though Kubernetes and the IR take any count.
        task.container_spec.resources.accelerator_count = str(gpus)


def _set_resources(task: dsl.PipelineTask, most_specific_first: list[PodOptions], target: Target) -> None:
    def setting(key: str) -> Any:
        return next((value for each in most_specific_first if (value := getattr(each, key)) is not None), None)

    if cpu := setting("cpu"):
        # Vertex AI picks a machine by the limit. On Kubernetes one would only keep a step from using idle cores.
        (task.set_cpu_limit if target is Target.VERTEX else task.set_cpu_request)(cpu)
    if memory := setting("memory"):
        task.set_memory_request(memory).set_memory_limit(memory)
    if retries := setting("retries"):
        task.set_retry(retries, backoff_duration="30s", backoff_factor=1)


def allow_late_retries(pipeline: GraphComponent) -> None:
    """Argo counts the longest backoff from the first attempt's start, and KFP 2.13's setter caps it at an hour."""
    for task in pipeline.pipeline_spec.root.dag.tasks.values():
        if task.retry_policy.max_retry_count:
            task.retry_policy.backoff_max_duration.seconds = _RETRY_SECONDS


def _set_placement(task: dsl.PipelineTask, most_specific_last: list[Placement]) -> None:
    labels = {label: value for each in most_specific_last for label, value in each.node_selector.items()}
    for label, value in labels.items():
        kubernetes.add_node_selector(task, label, value)
    for each in dict.fromkeys(toleration for placement in most_specific_last for toleration in placement.tolerations):
        operator = each.operator or ("Equal" if each.value else "Exists")
        kubernetes.add_toleration(task, key=each.key, operator=operator, value=each.value, effect=each.effect)


def _add_variables_and_mounts(task: dsl.PipelineTask, options: KubeflowOptions) -> None:
    for name, value in _step_variables(options).items():
        task.set_env_variable(name, value)
    for secret in options.secrets:
        if secret.env:
            kubernetes.use_secret_as_env(task, secret.name, {key: variable for variable, key in secret.env.items()})
        if secret.mount:
            kubernetes.use_secret_as_volume(task, secret.name, secret.mount)
    for volume in options.volumes:
        kubernetes.mount_pvc(task, volume.claim, volume.mount)
    if options.image_pull_secrets:
        kubernetes.set_image_pull_secrets(task, list(options.image_pull_secrets))


def _first(variables: dict[str, str], names: tuple[str, ...]) -> str:
    return next((variables[name] for name in names if variables.get(name)), "")


def _from_secrets(options: KubeflowOptions) -> dict[str, dict[str, str]]:
    return {name: {"name": each.name, "key": key} for each in options.secrets for name, key in each.env.items()}


def _endpoint_in(root: str) -> str:
    """Give the endpoint that a pipeline root's query names, if any."""
    query = dict(parse_qsl(urlsplit(root).query))
    endpoint = query.get("endpoint", "")
    if not endpoint or "://" in endpoint:
        return endpoint
    return f"{'http' if 'true' in (query.get('disable_https'), query.get('disableSSL')) else 'https'}://{endpoint}"


def steps_have_endpoint(options: KubeflowOptions) -> bool:
    return not {*_step_variables(options), *_from_secrets(options)}.isdisjoint(_ENDPOINT_VARIABLES)


def _step_variables(options: KubeflowOptions) -> dict[str, str]:
    """Give `kubeflow.env`, and the pipeline root's endpoint if the steps would have none."""
    endpoint = _endpoint_in(options.pipeline_root or "")
    if endpoint and {*options.env, *_from_secrets(options)}.isdisjoint(_ENDPOINT_VARIABLES):
        return options.env | {"AWS_ENDPOINT_URL": endpoint}
    return options.env


def _endpoint(options: KubeflowOptions) -> str:
    endpoint = _first(_step_variables(options), _ENDPOINT_VARIABLES)
    return endpoint if not endpoint or "://" in endpoint else f"https://{endpoint}"


def _region(options: KubeflowOptions) -> str:
    return _first(options.env, _REGION_VARIABLES) or "us-east-1"


def launcher_root(options: KubeflowOptions) -> str | None:
    """Give the pipeline root. Without a query the launcher would put the bucket in the endpoint's host name."""
    root, endpoint = options.pipeline_root, _endpoint(options)
    if not root or not root.startswith("s3://") or "?" in root or not endpoint:
        return root
    query = {"endpoint": endpoint, "region": _region(options), "use_path_style": "true"}
    if endpoint.startswith("http://"):
        query["disable_https"] = "true"
    return f"{root.rstrip('/')}?{urlencode(query, safe=':/')}"


def viewer_variables(options: KubeflowOptions) -> list[dict[str, object]]:
    """List the variables with which TensorBoard's pod reads S3. Secrets are named, and not copied."""
    values = {name: value for name, value in options.env.items() if name.startswith("AWS_")}
    if endpoint := _endpoint(options):
        address = urlsplit(endpoint)
        uses_https = "1" if address.scheme == "https" else "0"
        values |= {"S3_ENDPOINT": address.netloc, "S3_USE_HTTPS": uses_https, "AWS_REGION": _region(options)}
    secrets = {name: source for name, source in _from_secrets(options).items() if name.startswith("AWS_")}
    variables: dict[str, dict[str, object]] = {name: {"value": value} for name, value in values.items()}
    variables |= {name: {"valueFrom": {"secretKeyRef": source}} for name, source in secrets.items()}
    return [{"name": name, **content} for name, content in variables.items()]


def root_location(root: str) -> Location:
    """Give a pipeline root as this machine reads it. One with an endpoint of its own is never looked for on AWS."""
    folder = root.partition("?")[0]
    return Location(folder.replace("s3://", "minio://", 1) if _endpoint_in(root) else folder)
