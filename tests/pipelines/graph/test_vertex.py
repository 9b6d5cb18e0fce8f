"""`shapeline compile --target vertex`, read back by the loader and the protos of Vertex AI's own SDK."""

import pytest

JOB = ("kubeflow.image=r.example/s:1", "kubeflow.pipeline_root=gs://bucket/root", "data.train=gs://bucket/train.csv")


@pytest.fixture
def for_vertex(shapeline, spec_file, tmp_path):
    def for_vertex(*keys):
        flags = (f"--set={each}" for each in (*JOB, *keys))
        return shapeline("compile", spec_file, "--target=vertex", "--out", tmp_path / "ir.yaml", *flags)

    return for_vertex


@pytest.mark.slow
def test_vertexs_sdk_loads_the_file_with_its_own_sizes_and_gpus(for_vertex, tmp_path):
    aiplatform = pytest.importorskip("google.cloud.aiplatform")
    from google.cloud.aiplatform.utils import pipeline_utils, yaml_utils

    section = ("cpu=4", "memory=16G", "retries=1", "env.TZ=UTC", "gpu.type=NVIDIA_TESLA_T4")
    ended = for_vertex("name=2026 churn", "gpu.count=2", *(f"kubeflow.{each}" for each in section))
    assert (ended.status, ended.stderr.count("\n")) == (0, 1), ended.stderr

    ir = yaml_utils.load_yaml(str(tmp_path / "ir.yaml"))
    builder = pipeline_utils.PipelineRuntimeConfigBuilder.from_job_spec_json({"pipelineSpec": ir, "runtimeConfig": {}})
    builder.update_pipeline_root(ir["defaultPipelineRoot"])
    builder.update_runtime_parameters({"train_data": "gs://bucket/other.csv"})
    assert builder.build()["gcsOutputDirectory"] == "gs://bucket/root"
    assert aiplatform.pipeline_jobs._VALID_NAME_PATTERN.match(ir["pipelineInfo"]["name"])
    resources = ir["deploymentSpec"]["executors"]["exec-train"]["container"]["resources"]
    assert (resources["cpuLimit"], resources["memoryLimit"], resources["accelerator"]["count"]) == (4, 16, "2")
    assert aiplatform.gapic.AcceleratorType[resources["accelerator"]["type"]].name == "NVIDIA_TESLA_T4"
    assert "data-gate" in ir["root"]["dag"]["tasks"]["write-tfrecords"]["dependentTasks"]


@pytest.mark.parametrize(
    ("keys", "named"),
    [
        (["kubeflow.secrets=[{name: s, mount: /s}]", "kubeflow.node_selector.a=b"], "node_selector, kubeflow.secrets"),
        (["kubeflow.steps.train.tolerations=[{key: a}]"], "kubeflow.steps.train.tolerations"),
        (["kubeflow.pipeline_root=s3://bucket/root"], "kubeflow.pipeline_root"),
        (["kubeflow.image=null"], "kubeflow.image"),
        (["gpu.devices=[2, 3]", "kubeflow.gpu.type=NVIDIA_L4"], "sees only its own, numbered from 0"),
        (["gpu.count=1"], "kubeflow.gpu.type"),
        (["gpu.count=3", "kubeflow.gpu.type=NVIDIA_L4"], "gpu.count"),
    ],
)
def test_a_key_that_vertex_cannot_honour_is_named(for_vertex, tmp_path, keys, named):
    ended = for_vertex(*keys)
    assert ended.status == 2 and named in ended.stderr and not (tmp_path / "ir.yaml").exists()
