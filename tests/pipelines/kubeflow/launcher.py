"""A stand-in for Kubeflow's driver and launcher. It runs the real steps, each with an empty disk of its own."""

import graphlib
import json
import shutil
import uuid

from google.protobuf.json_format import MessageToDict, MessageToJson, Parse
from kfp import dsl
from kfp.pipeline_spec import pipeline_spec_pb2 as protos

from shapeline.components.lib.core.hashing import digest
from shapeline.components.lib.step_api import kfp_executor
from tests.pipelines.kubeflow.stand_in import parsed_pipeline, state
from tests.pipelines.kubeflow.workflow import Pod

KILLED = 137
"""A step that exits with this status stands for a pod that is lost, launcher and all."""


class Launcher:
    def __init__(self, kubeflow, bucket, shapeline, monkeypatch, folder, earlier):
        """`earlier` holds the outputs of tasks that other tests ran, which spares training the same model again."""
        self._kubeflow, self._bucket, self._monkeypatch = kubeflow, bucket, monkeypatch
        self._folder, self._earlier = folder, earlier
        self.root = bucket.uri.replace("s3://", "minio://")
        self.run_command = lambda disk, *arguments: shapeline(*arguments)
        self.secrets, self.pods_reach_root, self.uses_cache = {}, True, False
        self.states, self.uris, self.tries = {}, {}, {}
        self._keys, self._pods, self._cache = {}, {}, {}

    def read(self, task, output, name=""):
        return self._bucket.get(f"{self.uris[task, output]}/{name}".removeprefix(self.root).rstrip("/"))

    def run_submitted(self, anew=(), kind="runs"):
        """Run what was last submitted, and have the server show how it ended. The tasks in `anew` really run."""
        _, run = self._kubeflow.posted(kind)[-1]
        pipeline = parsed_pipeline(run["pipeline_spec"])
        platform = run["pipeline_spec"].get("platform_spec", {}).get("platforms", {}).get("kubernetes", {})
        self._pod_specs = platform.get("deploymentSpec", {}).get("executors", {})
        self.states, self._pods, tasks = {}, {}, pipeline.root.dag.tasks
        for name in graphlib.TopologicalSorter({n: task.dependent_tasks for n, task in tasks.items()}).static_order():
            if all(self.states.get(each) in ("SUCCEEDED", "CACHED") for each in tasks[name].dependent_tasks):
                self.states[name] = self._run_task(pipeline, name, run["runtime_config"], name in anew)
        self._kubeflow.polls = [state("FAILED" if "FAILED" in self.states.values() else "SUCCEEDED", **self._pods)]

    def _executor_input(self, task, outputs, home, config):
        given = protos.ExecutorInput()
        for port, each in task.inputs.parameters.items():
            constant = each.runtime_value.constant.string_value
            constant = self._kubeflow.run_id if constant == dsl.PIPELINE_JOB_ID_PLACEHOLDER else constant
            value = config["parameters"].get(each.component_input_parameter, constant)
            given.inputs.parameter_values[port].string_value = value
        for port, each in task.inputs.artifacts.items():
            made = each.task_output_artifact
            given.inputs.artifacts[port].artifacts.add(uri=self.uris[made.producer_task, made.output_artifact_key])
        for port in (*outputs, "executor-logs"):
            given.outputs.artifacts[port].artifacts.add(name=port, uri=f"{home}/{port}")
        return given

    def _run_task(self, pipeline, name, config, anew):
        task = pipeline.root.dag.tasks[name]
        component = pipeline.components[task.component_ref.name]
        outputs, label = component.output_definitions.artifacts, component.executor_label
        home = f"{config['pipeline_root']}/{pipeline.pipeline_info.name}/{self._kubeflow.run_id}/{name}/{uuid.uuid4()}"
        given = self._executor_input(task, outputs, home, config)
        cache_key = name, MessageToJson(given.inputs, sort_keys=True)
        if self.uses_cache and cache_key in self._cache:
            self.uris |= {(name, port): f"{self._cache[cache_key]}/{port}" for port in outputs}
            self._pods[name] = Pod("Succeeded", is_driver=True)
            return "CACHED"
        parameters = {port: value.string_value for port, value in given.inputs.parameter_values.items()}
        producers = sorted(each.task_output_artifact.producer_task for each in task.inputs.artifacts.values())
        self._keys[name] = key = digest(name, sorted(parameters.items()), [self._keys[each] for each in producers])
        self._pods[name] = Pod("Succeeded")
        if anew or key not in self._earlier:
            container = MessageToDict(pipeline.deployment_spec)["executors"][label]["container"]
            for attempt in range(task.retry_policy.max_retry_count + 1):
                self.tries[name] = attempt + 1
                self._pods[name], made = self._run_pod(container, self._pod_specs.get(label, {}), given, home, attempt)
                if made:
                    self._earlier[key] = made
                    break
            else:
                return "FAILED"
        self._upload(self._earlier[key], home, given)
        self.uris |= {(name, port): f"{home}/{port}" for port in outputs}
        self._cache[cache_key] = home
        return "SUCCEEDED"

    def _upload(self, made, home, given):
        """Upload the declared outputs. An outcome that another test's task wrote is given this task's addresses."""
        for file in made.rglob("*"):
            if file.is_file() and file.relative_to(made).parts[0] in given.outputs.artifacts:
                content = file.read_bytes()
                if file == made / "outcome/outcome.json" and made.name not in home:
                    outcome = json.loads(content)
                    outcome["inputs"] = {port: each.artifacts[0].uri for port, each in given.inputs.artifacts.items()}
                    for port, output in outcome["outputs"].items():
                        output["uri"] = f"{home}/{port}"
                    content = json.dumps(outcome).encode()
                self._put(f"{home}/{file.relative_to(made)}", content)

    def _put(self, uri, content):
        self._bucket.put(uri.removeprefix(f"{self.root}/"), content)

    def _download(self, given, disk):
        inputs = tuple(f"{each.artifacts[0].uri}/" for each in given.inputs.artifacts.values())
        for name in self._bucket.names():
            if f"{self.root}/{name}/".startswith(inputs):
                file = disk / self.root.removeprefix("minio://") / name
                file.parent.mkdir(parents=True, exist_ok=True)
                file.write_bytes(self._bucket.get(name))

    def _run_pod(self, container, pod_spec, given, home, attempt):
        """Give the pod, and the folder of the outputs if the step succeeds. Otherwise only its log is kept."""
        disk = self._folder / uuid.uuid4().hex
        self._download(given, disk)
        given.outputs.output_file = str(disk / "output_metadata.json")
        arguments = [MessageToJson(given) if word == "{{$}}" else word for word in container["args"]]
        with self._monkeypatch.context() as pod:
            pod.setitem(kfp_executor._LAUNCHER_FOLDERS, "minio", f"{disk}/")
            if not self.pods_reach_root:
                pod.delenv("AWS_ENDPOINT_URL")
            for each in container.get("env", ()):
                pod.setenv(each["name"], each["value"])
            for secret in pod_spec.get("secretAsEnv", ()):
                for each in secret["keyToEnv"]:
                    pod.setenv(each["envVar"], self.secrets[each["secretKey"]])
            ended = self.run_command(disk, *container["command"][1:], *arguments)
        log, tries = ended.stderr + ended.stdout, attempt + 1
        if ended.status != KILLED:
            self._put(f"{home}/executor-logs-{attempt}", log.encode())
        if ended.status:
            shutil.rmtree(disk, ignore_errors=True)
            lost = Pod("Error", "pod deleted", None, tries)
            return lost if ended.status == KILLED else Pod("Failed", "main: Error (exit code 1)", log, tries), None
        answer = Parse((disk / "output_metadata.json").read_text(), protos.ExecutorOutput())
        assert set(answer.artifacts) == set(given.outputs.artifacts) - {"executor-logs"}
        assert all(None not in dict(each.artifacts[0].metadata).values() for each in answer.artifacts.values())
        return Pod("Succeeded", "", log, tries), disk / home.removeprefix("minio://")
