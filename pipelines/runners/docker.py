"""`--runner docker`: each task in a container of its own, with the image and command that the graph compiled to."""

import os
import shutil
import socket
import subprocess
import tempfile
import time
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import docker
from docker import DockerClient
from docker.errors import APIError
from docker.models.images import Image
from docker.types import DeviceRequest

from shapeline.components.lib.core import progress
from shapeline.components.lib.core.errors import DataError, ShapelineError, SpecError
from shapeline.components.lib.core.storage import Location
from shapeline.components.lib.step_api.kfp_component import DEFAULT_IMAGE
from shapeline.components.lib.step_api.kfp_executor import ExecutorInput
from shapeline.pipelines.console.events import EventReader
from shapeline.pipelines.graph.pods import image_for
from shapeline.pipelines.graph.tasks import CompiledTask
from shapeline.pipelines.spec.model import Spec

from .docker_mounts import container_options

_ALL_GPUS = {"device_requests": [DeviceRequest(count=-1, capabilities=[["gpu"]])]}
_GPU_CHECK = ["python", "-m", "shapeline.pipelines.runners.gpu_check"]
_SECONDS_TO_CANCEL = 20
_KILLED = 137
_START_SECONDS = 60
_REQUEST_SECONDS = 600


def _failure(name: str, status: int, message: str | None) -> Exception:
    error_type = DataError if status == DataError.exit_status else ShapelineError
    if status == _KILLED:
        return ShapelineError(
            f"The container of {name} was killed, most likely for lack of memory.", fix="give the engine more memory"
        )
    if message is None:
        return error_type(
            f"The container of {name} ended with status {status}.", fix="see its output above; check kubeflow.image"
        )
    if status == error_type.exit_status:
        return error_type(message)
    return RuntimeError(f"{name} failed in its container, with the traceback above.")


class DockerExecutor:
    def __init__(self, client: DockerClient, spec: Spec, out: Location) -> None:
        self._client, self._spec = client, spec
        names = dict.fromkeys(image_for(spec.kubeflow, has_gpu) for has_gpu in (False, spec.gpu.requested > 0))
        self._image_ids = {name: find_image(client, name).id for name in names}
        rootless, database = is_rootless(client), spec.reading.database
        self._options = container_options(spec, out, rootless)
        self._query_options = container_options(spec, out, rootless, database) if database else self._options
        self.identity = " ".join(self._image_ids.values())

    def execute(self, task: CompiledTask, given: ExecutorInput) -> None:
        options = self._query_options if task.step.name == "query" else self._options
        self._run(task.name, task.image, task.command_for(given), options, task.has_gpu)

    def check_gpus(self) -> None:
        image = image_for(self._spec.kubeflow, has_gpu=True)
        self._run("the GPU check", image, [*_GPU_CHECK, self._spec.gpu.model_dump_json()], self._options, has_gpu=True)

    def _run(self, name: str, image: str, command: list[str], options: dict[str, object], has_gpu: bool) -> None:
        try:
            status, message = self._run_container(image, command, {**options, **_ALL_GPUS} if has_gpu else options)
        except APIError as error:
            if not has_gpu or self._spec.gpu.required:
                fix = "for GPUs, install NVIDIA's container toolkit" if has_gpu else ""
                raise SpecError(f"The engine could not run {name}.", found=str(error.explanation), fix=fix) from error
            progress.warn(f"The engine gave {name} no GPU, so it runs on the CPU: {error.explanation}")
            self._run(name, image, command, options, has_gpu=False)
            return
        if status:
            raise _failure(name, status, message)

    def _run_container(self, image: str, command: list[str], options: Mapping[str, object]) -> tuple[int, str | None]:
        """Relay a container's output until it ends, and return its exit status and the error that it reported."""
        # The engine's own auto_remove will not do: podman then loses the status of a container that has failed.
        container = self._client.containers.create(self._image_ids[image], command, **options)
        try:
            chunks = container.attach(stream=True, demux=True)
            with closing(chunks), closing(EventReader()) as stdout, closing(EventReader()) as stderr:
                container.start()
                for out, err in chunks:
                    stdout.feed(out or b"")
                    stderr.feed(err or b"")
            return container.wait()["StatusCode"], stdout.error
        except KeyboardInterrupt:
            if self._spec.beam.options:
                # A step that is killed outright cannot cancel its Beam job.
                with suppress(APIError):
                    container.stop(timeout=_SECONDS_TO_CANCEL)
            raise
        finally:
            with suppress(APIError):
                container.remove(force=True)


def _unreachable(found: object) -> SpecError:
    return SpecError(
        "No container engine answers.",
        found=str(found).strip(),
        fix="start Docker, point DOCKER_HOST at it, or install podman; --runner local needs neither",
    )


def _is_listening(path: Path) -> bool:
    """A socket's file appears a moment before its server takes connections."""
    with socket.socket(socket.AF_UNIX) as probe:
        return probe.connect_ex(str(path)) == 0


@contextmanager
def _podman_service() -> Iterator[DockerClient]:
    """podman has no daemon, so one serves Docker's API on a private socket while we need it."""
    if not shutil.which("podman"):
        raise _unreachable("podman is not on the PATH")
    with tempfile.TemporaryDirectory(prefix="shapeline-") as folder, tempfile.TemporaryFile("w+") as log:
        path = Path(folder) / "podman.sock"
        # In a session of its own, it outlives a Ctrl-C for long enough to remove the running container. Should this
        # process be killed, it ends by itself once idle.
        command = ["podman", "system", "service", f"--time={_REQUEST_SECONDS}", f"unix://{path}"]
        with subprocess.Popen(command, stdout=log, stderr=log, start_new_session=True) as service:
            try:
                deadline = time.monotonic() + _START_SECONDS
                while not _is_listening(path):
                    if service.poll() is not None or time.monotonic() > deadline:
                        log.seek(0)
                        raise _unreachable(log.read() or "podman's service did not start")
                    time.sleep(0.05)
                with closing(DockerClient(f"unix://{path}", timeout=_REQUEST_SECONDS)) as client:
                    yield client
            finally:
                service.terminate()


@contextmanager
def engine() -> Iterator[DockerClient]:
    """Give a client of the engine that SHAPELINE_ENGINE names; by default Docker if it answers, and else podman."""
    named = os.environ.get("SHAPELINE_ENGINE", "")
    if named not in ("", "docker", "podman"):
        raise SpecError(f"SHAPELINE_ENGINE is {named!r}.", expected="docker or podman")
    client = None
    if named != "podman":
        try:
            client = docker.from_env(timeout=_REQUEST_SECONDS)
        except docker.errors.DockerException as error:
            if named or os.environ.get("DOCKER_HOST") or not shutil.which("podman"):
                raise _unreachable(error) from error
    with closing(client) if client else _podman_service() as connected:
        yield connected


def is_rootless(client: DockerClient) -> bool:
    return "name=rootless" in (client.info().get("SecurityOptions") or ())


def find_image(client: DockerClient, name: str) -> Image:
    try:
        return client.images.get(name)
    except docker.errors.NotFound:
        # Our default names no registry, so a pull would fetch whatever a stranger has published under it.
        if name.removesuffix("-gpu") == DEFAULT_IMAGE:
            raise SpecError(
                f"The image {name} is not on this machine.",
                fix="run `make images` in Shapeline's checkout, or name another image in kubeflow.image",
            ) from None
    progress.say(f"Pulling {name}.")
    try:
        return client.images.pull(name)
    except APIError as error:
        raise SpecError(
            f"Cannot pull {name}.", found=str(error.explanation), fix="check kubeflow.image, and log in to its registry"
        ) from error
