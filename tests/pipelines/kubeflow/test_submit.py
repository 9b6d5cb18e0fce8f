"""`shapeline submit`, through the real kfp.Client, against a stand-in for the API server on loopback."""

import json
import os

import pytest
from kfp.pipeline_spec import pipeline_spec_pb2 as protos

from shapeline.components.lib.core.user_code import load_function
from tests.pipelines.kubeflow.stand_in import REMOTE, TOKEN, parsed_pipeline, state

pytestmark = pytest.mark.slow


def test_a_run_starts_in_the_namespace_and_experiment_with_the_data_as_parameters(submit, kubeflow):
    kubeflow.health["multi_user"] = True
    section = ("pipeline_root=minio://mlpipeline/root", "service_account=trainer", "node_selector.pool=cpu")
    flags = (*REMOTE, "--namespace=team", "--experiment=Weekly", *(f"--set=kubeflow.{each}" for each in section))
    assert submit(*flags).status == 0
    assert submit(*flags).stdout == f"{kubeflow.url}/#/runs/details/r1\n"
    assert kubeflow.experiments == [{"display_name": "Weekly", "namespace": "team", "experiment_id": "e1"}]
    assert kubeflow.tokens == {f"Bearer {TOKEN}"}
    _, run = kubeflow.posted("runs")[-1]
    assert (run["experiment_id"], run["service_account"]) == ("e1", "trainer")
    assert run["runtime_config"]["pipeline_root"] == "minio://mlpipeline/root"
    assert run["runtime_config"]["parameters"]["train_data"] == "s3://bucket/train.csv"
    pipeline = parsed_pipeline(run["pipeline_spec"])
    assert run["runtime_config"]["parameters"].keys() == set(pipeline.root.input_definitions.parameters)
    assert not any(task.caching_options.enable_cache for task in pipeline.root.dag.tasks.values())
    settings = pipeline.root.dag.tasks["train"].inputs.parameters["settings"].runtime_value.constant.string_value
    assert json.loads(settings)["seed"] == 9007199254740993


def test_an_upload_makes_the_pipeline_and_then_versions_that_a_schedule_can_use(submit, kubeflow):
    assert submit(*REMOTE, "--upload", "--namespace=team").stdout.endswith("/pipelines/details/p1/version/v1\n")
    assert submit(*REMOTE, "--upload", "--namespace=team", "--schedule=6h").status == 0
    [(_, first)], [(query, second)] = kubeflow.posted("pipelines/upload"), kubeflow.posted("pipelines/upload_version")
    assert query["pipelineid"] == "p1" and parsed_pipeline(first) == parsed_pipeline(second)
    [(_, recurring)] = kubeflow.posted("recurringruns")
    assert recurring["pipeline_version_reference"] == {"pipeline_id": "p1", "pipeline_version_id": "v2"}
    assert int(recurring["trigger"]["periodic_schedule"]["interval_second"]) == 21600
    assert kubeflow.posted("runs") == []


def test_a_usual_cron_line_gains_the_seconds_that_kubeflow_expects(submit, kubeflow):
    assert submit(*REMOTE, "--schedule=30 3 * * MON-FRI").stdout.endswith("/recurringrun/details/c1\n")
    [(_, recurring)] = kubeflow.posted("recurringruns")
    assert recurring["trigger"] == {"cron_schedule": {"cron": "0 30 3 * * MON-FRI"}}
    assert len(parsed_pipeline(recurring["pipeline_spec"]).root.dag.tasks) == 10


@pytest.mark.parametrize(
    ("days", "sent"), [("7", "0"), ("5-7", "0,5,6"), ("1,7", "1,0"), ("SAT-7", "0,6"), ("1-7/2", "0,1,3,5")]
)
def test_sunday_may_be_day_7(submit, kubeflow, days, sent):
    assert submit(*REMOTE, f"--schedule=7 7 7 7 {days}").status == 0
    assert kubeflow.schedules[0]["trigger"] == {"cron_schedule": {"cron": f"0 7 7 7 7 {sent}"}}


def test_scheduling_again_replaces_the_specs_schedule_and_no_other(submit, kubeflow):
    for flags in (["--set=name=other"], [], ["--experiment=elsewhere"], []):
        ended = submit(*REMOTE, "--schedule=6h", "--experiment=weekly", *flags)
    assert [each["status"] for each in kubeflow.schedules] == ["ENABLED", "DISABLED", "ENABLED", "ENABLED"]
    assert "turned off" in ended.stderr and ended.stdout.endswith("/c4\n")
    assert submit(*REMOTE, "--schedule=0 0 * * 17", "--experiment=weekly").status == 2
    assert kubeflow.schedules[3]["status"] == "ENABLED"


@pytest.mark.parametrize(
    ("health", "key", "status", "words"),
    [
        ({"tag_name": "2.4.0"}, "secrets=[{name: s, env: {A: a}}]", 2, "2.4.1 or later"),
        ({"apiServerTagName": "2.2.0"}, "steps.search.retries=1", 2, "kubeflow.retries"),
        ({"tag_name": "2.3.0"}, "cpu=2", 0, "the oldest that Shapeline supports is 2.4.1"),
        ({"tag_name": "2.17.0"}, "retries=1", 0, "remove retryPolicy"),
        ({"tag_name": "unknown"}, "secrets=[{name: s, env: {A: a}}]", 0, "Started"),
    ],
)
def test_what_the_servers_version_cannot_do_is_said(submit, kubeflow, health, key, status, words):
    kubeflow.health = health
    ended = submit(*REMOTE, f"--set=kubeflow.{key}")
    assert (ended.status, len(kubeflow.posted("runs"))) == (status, not status) and words in ended.stderr
    assert "POLICY" not in json.dumps(kubeflow.posted("runs"))


def test_a_server_that_takes_a_retry_policy_retries_failed_steps_but_no_gate(submit, kubeflow):
    if not hasattr(protos.PipelineTaskSpec.RetryPolicy, "POLICY_ALWAYS"):
        pytest.skip("this version of KFP's SDK has no retry policy")
    kubeflow.health = {"tag_name": "2.18.2"}
    assert "retryPolicy" not in submit(*REMOTE, "--set=kubeflow.retries=1").stderr
    tasks = parsed_pipeline(kubeflow.posted("runs")[0][1]["pipeline_spec"]).root.dag.tasks
    unchanged = {name for name, task in tasks.items() if task.retry_policy.policy != task.retry_policy.POLICY_ALWAYS}
    assert unchanged == {"data-gate", "model-gate"}


def test_an_s3_root_tells_the_launcher_its_endpoint_and_takes_the_uploads(submit, kubeflow, bucket):
    endpoint = os.environ["AWS_ENDPOINT_URL"]
    assert (
        submit(f"--set=kubeflow={{pipeline_root: {bucket.uri}, env: {{AWS_ENDPOINT_URL: '{endpoint}'}}}}").status == 0
    )
    config = kubeflow.posted("runs")[0][1]["runtime_config"]
    query = f"endpoint={endpoint}&region=us-east-1&use_path_style=true&disable_https=true"
    assert config["pipeline_root"] == f"{bucket.uri}?{query}"
    assert bucket.get(config["parameters"]["train_data"].replace("minio://", "s3://")).startswith(b"species,")


@pytest.mark.parametrize(
    ("refusal", "words"),
    [
        ((401, json.dumps({"message": f"{TOKEN} has expired"})), "[token] has expired"),
        ((403, "RBAC: access denied"), "--namespace"),
        ((404, ""), "ends in /pipeline"),
        ((200, "<html>Log in</html>"), "login page"),
    ],
)
def test_a_refusal_is_explained_without_the_token_even_when_verbose(submit, kubeflow, refusal, words):
    kubeflow.refusal = refusal
    ended = submit(*REMOTE, "--verbose")
    assert ended.status == 2 and words in ended.stderr and len(kubeflow.requests) == 1


def test_a_server_that_is_down_or_wants_a_namespace_is_explained(submit, kubeflow, closed_port):
    assert "Cannot reach Kubeflow" in submit(*REMOTE, f"--host=http://127.0.0.1:{closed_port}").stderr
    kubeflow.health["multi_user"] = True
    assert "--namespace" in submit(*REMOTE).stderr and kubeflow.experiments == []


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ((), "kubeflow.staging"),
        (("--set=kubeflow.pipeline_root=minio://mlpipeline",), "AWS_ENDPOINT_URL in kubeflow.env"),
        ((*REMOTE, "--set=validation.baseline=minio://mlpipeline/model"), "AWS_ENDPOINT_URL in kubeflow.env"),
        (("--set=kubeflow.staging=minio://b", "--set=kubeflow.volumes=[{claim: a.b, mount: /d}]"), "no dot"),
        ((*REMOTE, "--host=pipelines"), "not the address"),
        ((*REMOTE, f"--token={TOKEN}\nmore"), "token holds a space"),
        ((*REMOTE, "--schedule=daily"), "not a schedule"),
        ((*REMOTE, "--schedule=1d", "--wait"), "drop --wait"),
        ((*REMOTE, "--set=gpu.devices=[2, 3]"), "gpu.count: 2"),
    ],
)
def test_what_cannot_work_is_refused_before_any_request(submit, kubeflow, flags, words):
    ended = submit(*flags)
    assert ended.status == 2 and words in ended.stderr and kubeflow.requests == []


def test_a_path_on_a_volume_is_the_clusters(submit, kubeflow):
    assert submit("--set=data.train=/data/t.csv", "--set=kubeflow.volumes=[{claim: d, mount: /data}]").status == 0
    assert kubeflow.posted("runs")[0][1]["runtime_config"]["parameters"]["train_data"] == "/data/t.csv"


def test_local_data_and_code_are_staged_by_their_content(submit, kubeflow, bucket, spec_file, local_run):
    folder = spec_file.parent
    (folder / "models.py").write_text("import staged_sizes\n\ndef build():\n    return staged_sizes.UNITS\n")
    (folder / "staged_sizes.py").write_text("UNITS = [64, 32]\n")
    (folder / "notes.txt").write_text("not for the cluster")
    keys = (f"kubeflow.pipeline_root={bucket.uri}", "train.model=models.py:build", "data.test=p*.csv")
    flags = [f"--set={each}" for each in (*keys, f"validation.baseline={local_run}")]
    original = (folder / "penguins.csv").read_bytes()
    assert submit(*flags).status == 0
    (folder / "penguins.csv").write_bytes(original + b"Adelie,Dream,39,18,190,3700,male,2009\n")
    assert submit(*flags).status == 0
    [(_, run), (_, later)] = kubeflow.posted("runs")
    first, second = (each["runtime_config"]["parameters"] for each in (run, later))
    assert bucket.get(first["train_data"]) == bucket.get(first["test_data"] + "/penguins.csv") == original
    assert bucket.get(second["train_data"]).endswith(b"male,2009\n") and first["baseline"] == second["baseline"]
    assert any("/out/statistics/" in name for name in bucket.names())
    assert not any("notes.txt" in name or "/out/model/" in name for name in bucket.names())
    settings = parsed_pipeline(run["pipeline_spec"]).root.dag.tasks["train"].inputs.parameters["settings"]
    reference = json.loads(settings.runtime_value.constant.string_value)["model"]
    assert reference.startswith(f"{bucket.uri}/staged/") and load_function(reference)() == [64, 32]


def test_nothing_starts_if_staging_fails(submit, kubeflow, bucket):
    assert "There is no file" in submit(f"--set=kubeflow.staging={bucket.uri}", "--set=data.test=absent.csv").stderr
    assert kubeflow.posted("runs") == []


def test_a_scoring_job_is_submitted_with_its_local_model_and_data(submit, kubeflow, bucket, spec_file, pushed_versions):
    spec_file.write_text(f"name: nightly\npredict: {{model: {pushed_versions}, data: penguins.csv, out: scores}}")
    staging = f"--set=kubeflow.staging={bucket.uri}/staged"
    assert "cannot write to this machine's files" in submit(staging).stderr
    kubeflow.polls = [state("SUCCEEDED")]

    ended = submit(staging, f"--set=predict.out={bucket.uri}/scores", "--wait")

    assert ended.status == 0 and "[3/3] predict: succeeded" in ended.stderr and "label" not in ended.stderr
    parameters = kubeflow.posted("runs")[-1][1]["runtime_config"]["parameters"]
    assert parameters.keys() == {"predict_model", "predict_data", "predict_out"}
    model = parameters["predict_model"].removeprefix(f"{bucket.uri}/")
    assert {f"{model}/2/model.json", f"{model}/2/statistics/profile.json"} <= set(bucket.names())
