"""What the compiled pipeline asks of a cluster, read back through KFP's own protos."""

import json
import re
import runpy
from pathlib import Path

import pytest
import yaml
from google.protobuf.json_format import MessageToDict, ParseDict
from kfp.kubernetes.kubernetes_executor_config_pb2 import KubernetesExecutorConfig
from kfp.pipeline_spec import pipeline_spec_pb2 as protos

from shapeline.pipelines.kubeflow.compile import ir_text

EXAMPLES = Path(__file__).parents[3] / "pipelines" / "examples"


class Compiled:
    def __init__(self, text):
        self.ir, *platform = yaml.safe_load_all(text)
        self.spec = ParseDict(self.ir, protos.PipelineSpec())
        self.tasks = self.spec.root.dag.tasks
        self._executors = ParseDict(self.ir["deploymentSpec"], protos.PipelineDeploymentConfig()).executors
        self._platform = ParseDict(platform[0] if platform else {}, protos.PlatformSpec())

    def container(self, task):
        return self._executors[self.component(task).executor_label].container

    def component(self, task):
        return self.spec.components[self.tasks[task].component_ref.name]

    def parameter(self, task, name):
        return self.tasks[task].inputs.parameters[name].runtime_value.constant.string_value

    def pod(self, task):
        executors = self._platform.platforms["kubernetes"].deployment_spec.executors
        return ParseDict(MessageToDict(executors[self.component(task).executor_label]), KubernetesExecutorConfig())

    def gpus(self):
        counts = {task: self.container(task).resources.accelerator.resource_count for task in self.tasks}
        return {task: int(count) for task, count in counts.items() if count}

    def known(self, task):
        inputs = self.tasks[task].inputs.artifacts
        return [inputs[name].task_output_artifact.producer_task for name in sorted(inputs) if name.startswith("known")]


@pytest.fixture
def compiled(shapeline, tmp_path):
    def compiled(spec, *overrides):
        ended = shapeline("compile", spec, "--out", tmp_path / "ir.yaml", *(f"--set={each}" for each in overrides))
        assert ended.status == 0, ended.stderr
        return Compiled((tmp_path / "ir.yaml").read_text())

    return compiled


@pytest.mark.slow
def test_the_gpu_example_reaches_every_pod(compiled):
    pipeline = compiled(EXAMPLES / "kubeflow_gpu" / "spec.yaml")
    slots = ["train-candidates", *(f"train-candidates-{number}" for number in range(2, 7))]
    assert pipeline.gpus() == {"train": 2, "search": 2} | dict.fromkeys(slots, 1)
    assert pipeline.spec.default_pipeline_root == "s3://my-bucket/pipelines"
    sizes = {"ingest": ("2", "8Gi"), "train": ("8", "32Gi"), "train-candidates-4": ("4", "32Gi")}
    sizes["data-gate"] = ("250m", "512Mi")
    for task, size in sizes.items():
        resources = pipeline.container(task).resources
        assert (resources.resource_cpu_request, resources.resource_memory_limit) == size
    for task in pipeline.tasks:
        container, pod, has_gpu = pipeline.container(task), pipeline.pod(task), task in pipeline.gpus()
        assert container.image == "registry.example.com/ml/shapeline:0.1.0" + ("-gpu" if has_gpu else "")
        variables = {each.name: each.value for each in container.env}
        assert variables.pop("SHAPELINE_SECRET_PLACES").startswith("AWS_REGION:AWS_ACCESS_KEY_ID:")
        assert variables == {"AWS_REGION": "eu-west-1"}
        assert pipeline.tasks[task].retry_policy.max_retry_count == 1
        assert pipeline.tasks[task].retry_policy.backoff_max_duration.ToTimedelta().days == 30
        assert dict(pod.node_selector.labels) == ({"nvidia.com/gpu.product": "NVIDIA-L4"} if has_gpu else {})
        tolerations = [("nvidia.com/gpu", "Exists")] if has_gpu else []
        assert [(each.key, each.operator) for each in pod.tolerations] == tolerations
        [secret] = pod.secret_as_env
        assert secret.secret_name == "s3-access"
        assert ("access-key", "AWS_ACCESS_KEY_ID") in [(each.secret_key, each.env_var) for each in secret.key_to_env]


def test_volumes_mounted_secrets_and_the_gpus_own_image_and_type(compiled, spec_file):
    section = """kubeflow={image: 'r.example/s@sha256:ab', image_pull_secrets: [pull], retries: 2,
        volumes: [{claim: data, mount: /data}], secrets: [{name: key, mount: /keys}], node_selector: {pool: cpu},
        steps: {ingest: {retries: 0, cpu: 0.5}}, gpu: {image: 'r.example/g:1', type: nvidia.com/mig-1g.10gb}}"""
    pipeline = compiled(spec_file, section, "gpu.count=3")
    pod, train = pipeline.pod("train"), pipeline.container("train")
    assert (train.image, train.resources.accelerator.resource_type) == ("r.example/g:1", "nvidia.com/mig-1g.10gb")
    assert [(each.constant, each.mount_path) for each in pod.pvc_mount] == [("data", "/data")]
    assert [(each.secret_name, each.mount_path) for each in pod.secret_as_volume] == [("key", "/keys")]
    assert [each.secret_name for each in pod.image_pull_secret] == ["pull"]
    assert pipeline.container("ingest").resources.resource_cpu_request == "0.5"
    assert [pipeline.tasks[task].retry_policy.max_retry_count for task in ("ingest", "train")] == [0, 2]


def test_the_manuals_recipe_lets_the_steps_and_tensorboard_reach_the_stock_store(compiled, spec_file):
    recipe = re.findall(r"```yaml\n(.*?)```", (EXAMPLES.parents[1] / "docs" / "kubeflow.md").read_text(), re.DOTALL)[0]
    spec_file.write_text(spec_file.read_text() + recipe)
    pipeline = compiled(spec_file)
    assert pipeline.spec.default_pipeline_root == "minio://mlpipeline/v2/artifacts"
    assert pipeline.container("search").env[0].value == "http://seaweedfs.kubeflow:9000"
    assert pipeline.pod("search").secret_as_env[0].secret_name == "mlpipeline-minio-artifact"
    assert "mlpipeline_ui_metadata" in pipeline.component("evaluate").output_definitions.artifacts
    variables = {
        each.pop("name"): each for each in json.loads(pipeline.parameter("evaluate", "settings"))["viewer_env"]
    }
    assert (variables["S3_ENDPOINT"], variables["S3_USE_HTTPS"]) == (
        {"value": "seaweedfs.kubeflow:9000"},
        {"value": "0"},
    )
    key = variables["AWS_SECRET_ACCESS_KEY"]["valueFrom"]["secretKeyRef"]
    assert key == {"name": "mlpipeline-minio-artifact", "key": "secretkey"}


def test_a_root_with_its_own_query_stays_as_written_and_its_endpoint_reaches_the_steps(compiled, spec_file):
    root = "s3://b/root?endpoint=store.example:9000&disableSSL=true"
    pipeline = compiled(spec_file, f"kubeflow.pipeline_root={root}")
    assert pipeline.spec.default_pipeline_root == root
    [variable] = pipeline.container("ingest").env
    assert (variable.name, variable.value) == ("AWS_ENDPOINT_URL", "http://store.example:9000")


def test_the_search_keeps_its_candidates_on_the_volume_that_is_named(compiled, spec_file):
    pipeline = compiled(spec_file, "kubeflow={workspace: /w/search/, volumes: [{claim: work, mount: /w}]}")
    assert pipeline.parameter("search", "workspace") == "/w/search/{task}"


def test_parallel_tasks_get_what_earlier_ones_trained(compiled, spec_file):
    pipeline = compiled(spec_file, "search.parallel=2")
    assert pipeline.known("train-candidates-2") == []
    assert pipeline.known("select-candidate") == ["train-candidates", "train-candidates-2"]
    assert pipeline.known("train-candidates-3") == pipeline.known("train-candidates-4") == ["select-candidate"]
    assert pipeline.known("select-candidate-2") == ["select-candidate", "train-candidates-3", "train-candidates-4"]
    assert pipeline.known("search") == ["select-candidate-2"]
    assert pipeline.gpus() == {}
    # Kubeflow keeps one declaration for all the tasks that have the same container.
    declared = {}
    for task in pipeline.tasks:
        container, inputs = pipeline.container(task), set(pipeline.component(task).input_definitions.artifacts)
        assert declared.setdefault((*container.command, *container.args), inputs) == inputs
    assert "select-candidate" not in compiled(spec_file, "search.parallel=2", "search.replay=s3://b/run").tasks


@pytest.mark.parametrize(
    ("setting", "words"),
    [
        ("memory=8GB", "512Mi or 8Gi"),
        ("memory=8", "512Mi or 8Gi"),
        ("cpu=0", "number of cores"),
        ("steps.trian.cpu=2", "did you mean 'train'"),
        ("pipeline_root=/tmp/root", "minio://"),
        ("secrets=[{name: s3}]", "env or mount"),
        ("volumes=[{claim: a, mount: /d}, {claim: b, mount: /d/}]", "mount of its own"),
        ("tolerations=[{key: a, operator: Exists, value: b}]", "operator Equal"),
        ("volumes=[{claim: data.v2, mount: /d}]", "'data.v2'"),
        ("secrets=[{name: tls.key, mount: /d}]", "no dot"),
        ("workspace=/tmp/search", "lost with its pod"),
        ("gpu.type=NVIDIA_L4", "--target vertex"),
        ("image=localhost:5000/shapeline", "kubeflow.gpu.image"),
    ],
)
def test_what_a_cluster_would_reject_is_refused_here(shapeline, spec_file, tmp_path, setting, words):
    ended = shapeline("compile", spec_file, "--out", tmp_path / "ir", "--set=gpu.count=1", f"--set=kubeflow.{setting}")
    assert ended.status == 2 and words in ended.stderr


def test_an_imported_component_and_its_yaml_make_the_same_pipeline():
    example = runpy.run_path(str(EXAMPLES / "own_pipeline" / "pipeline.py"))
    imported, loaded = (
        Compiled(ir_text(example["own_pipeline"](example[way](), "r.example/s:1")))
        for way in ("imported_ingest", "loaded_ingest")
    )
    assert imported.container("ingest") == loaded.container("ingest")
    assert imported.container("ingest").image == "r.example/s:1"
    assert imported.tasks == loaded.tasks


def test_the_manuals_own_pipeline_compiles(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    [code] = re.findall(r"```python\n(.*?)```", (EXAMPLES.parents[1] / "docs" / "kubeflow.md").read_text(), re.DOTALL)
    exec(code, {})
    assert Compiled(Path("mine.yaml").read_text()).container("ingest").image.startswith("registry.example.com/")
