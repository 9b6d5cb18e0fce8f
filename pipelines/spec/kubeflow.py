"""The `kubeflow` section of the spec."""

import re
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, ConfigDict, Field, NonNegativeInt, model_validator

from shapeline.components.api.catalog import STEPS
from shapeline.components.lib.core.errors import suggestion
from shapeline.components.lib.core.settings import Settings


def _matching(pattern: str, wanted: str) -> AfterValidator:
    def check(text: str) -> str:
        if not re.fullmatch(pattern, text):
            raise ValueError(f"give {wanted}")
        return text

    return AfterValidator(check)


Cpu = Annotated[str, _matching(r"(?=.*[1-9])(\d*\.?\d+|\d+m)", "a number of cores such as 2, 0.5 or 500m")]
Memory = Annotated[str, _matching(r"[1-9]\d*[MGT]i?", "a whole size in Kubernetes' units, such as 512Mi or 8Gi")]
Image = Annotated[str, _matching(r"[\w][\w.:/@-]*", "an image such as registry.example.com/ml/shapeline:1")]
ObjectName = Annotated[str, _matching(r"[a-z0-9]([a-z0-9.-]*[a-z0-9])?", "a Kubernetes name: a-z, 0-9, '-' and '.'")]
MountPath = Annotated[str, _matching(r"/[^/].*", "an absolute path other than /")]
Uri = Annotated[str, _matching(r"(s3|gs|minio)://[^/].*", "an s3://, gs:// or minio:// URI")]
Variable = Annotated[str, _matching(r"[A-Za-z_]\w*", "the name of an environment variable")]


class _Section(Settings):
    model_config = ConfigDict(coerce_numbers_to_str=True)


class Toleration(_Section):
    key: str | None = None
    """The taint's key. Without one, every taint is tolerated."""
    operator: Literal["Equal", "Exists"] | None = None
    """By default `Equal` if there is a value, and otherwise `Exists`."""
    value: str | None = None
    """The taint's value."""
    effect: Literal["NoSchedule", "PreferNoSchedule", "NoExecute"] | None = None
    """The taint's effect. Without one, every effect is tolerated."""

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.value and (self.operator == "Exists" or not self.key):
            raise ValueError("a value needs a key and the operator Equal")
        return self


class Secret(_Section):
    name: ObjectName
    """A Secret in the run's namespace."""
    env: dict[Variable, str] = {}
    """For each environment variable, the Secret's key that fills it."""
    mount: MountPath | None = None
    """A folder in which the Secret's keys appear as files."""

    @model_validator(mode="after")
    def _is_used(self) -> Self:
        if not self.env and not self.mount:
            raise ValueError("say how the steps get this secret, with env or mount")
        if len(set(self.env.values())) < len(self.env):
            raise ValueError("each key of a secret can fill one variable")
        return self


class Volume(_Section):
    claim: ObjectName
    """A PersistentVolumeClaim in the run's namespace."""
    mount: MountPath
    """Where every step sees it. `submit` takes a path below it for the cluster's, and does not upload it."""


class Placement(_Section):
    node_selector: dict[str, str] = {}
    """The labels that a node must have."""
    tolerations: tuple[Toleration, ...] = ()
    """The taints that a node may have."""


class PodOptions(Placement):
    cpu: Cpu | None = None
    """The cores that a step requests, such as `2` or `500m`."""
    memory: Memory | None = None
    """The memory that a step requests and is limited to, such as `8Gi`."""
    retries: NonNegativeInt | None = None
    """How many times a step is tried again. Unless Kubeflow is told otherwise, only a pod that was lost counts."""


class GpuPodOptions(Placement):
    image: Image | None = None
    """The image of the steps that have a GPU. By default, `kubeflow.image` with `-gpu` after its tag."""
    type: str = Field(default="nvidia.com/gpu", pattern=r"^\S+$")
    """The resource that they request, such as `nvidia.com/mig-1g.10gb`. A model of GPU is chosen by node labels.
    On Vertex AI it is the model, such as `NVIDIA_TESLA_T4`."""


def _known_steps(steps: dict[str, PodOptions]) -> dict[str, PodOptions]:
    for name in sorted(steps.keys() - STEPS.keys()):
        raise ValueError(f"there is no step {name!r}; {suggestion(name, STEPS)}")
    return steps


class KubeflowOptions(PodOptions):
    """The steps' pods on a cluster. `--runner docker` reads the images alone, and the local runner nothing."""

    image: Image | None = None
    """The steps' image. By default the one that `make images` builds."""
    image_pull_secrets: tuple[ObjectName, ...] = ()
    """The Secrets that give access to the image's registry."""
    pipeline_root: Uri | None = None
    """Where Kubeflow keeps the steps' outputs. By default, where the cluster's own settings say."""
    staging: Uri | None = None
    """Where `submit` uploads local data and code. By default `staged/` below `pipeline_root`."""
    workspace: Annotated[str, _matching(r"((s3|gs|minio):/)?/[^/].*", "a URI, or a path on a volume")] | None = None
    """Where a search keeps its candidates for a retry: a URI, or a path on one of `volumes`. By default, beside the
    step's outputs if its pod can write there."""
    service_account: ObjectName | None = None
    """The service account that `submit` runs the pods as."""
    env: dict[Variable, str] = {}
    """Environment variables of every step. They are written into the pipeline, so keep passwords in `secrets`."""
    secrets: tuple[Secret, ...] = ()
    """The Secrets that every step gets."""
    volumes: tuple[Volume, ...] = ()
    """The volumes that every step mounts."""
    gpu: GpuPodOptions = GpuPodOptions()
    """What differs for the steps that have a GPU."""
    steps: Annotated[dict[str, PodOptions], AfterValidator(_known_steps)] = {}
    """What differs for single steps, by name. The tasks of a parallel search start from `search`'s sizes."""

    @model_validator(mode="after")
    def _mounts_differ(self) -> Self:
        mounts = [each.mount.rstrip("/") for each in self.secrets if each.mount]
        mounts += [each.mount.rstrip("/") for each in self.volumes]
        if len(set(mounts)) < len(mounts):
            raise ValueError("give each volume and secret a mount of its own")
        return self

    def is_on_a_volume(self, path: str) -> bool:
        return f"{path}/".startswith(tuple(volume.mount.rstrip("/") + "/" for volume in self.volumes))
