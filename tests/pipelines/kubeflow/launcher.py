"""A stand-in for Kubeflow's driver and launcher. It runs the real steps, each with an empty disk of its own."""

import graphlib
import shutil
import uuid

from google.protobuf.json_format import MessageToDict, MessageToJson, Parse
from kfp import dsl
from kfp.pipeline_spec import pipeline_spec_pb2 as protos

from shapeline.components.lib.core.hashing import digest
from shapeline.components.lib.step_api import kfp_executor
from tests.pipelines.kubeflow.stand_in import parsed_pipeline, state


class Launcher:
    def __init__(self, kubeflow, bucket, shapeline, monkeypatch, folder, earlier):
        """`earlier` holds the outputs of tasks that other tests ran, which spares training the same model again."""
        self._kubeflow, self._bucket, self._shapeline = kubeflow, bucket, shapeline
        self._monkeypatch, self._folder, self._earlier = monkeypatch, folder, earlier
        self.root = bucket.uri.replace("s3://", "minio://")
        self.states, self.uris, self.tries, self._keys = {}, {}, {}, {}

    def read(self, task, output, name=""):
        return self._bucket.get(f"{self.uris[task, output]}/{name}".removeprefix(self.root).rstrip("/"))

    def run_submitted(self, anew=()):
        """Run what was last submitted, and have the server show how it ended. The tasks in `anew` really run."""
        _, run = self._kubeflow.posted("runs")[-1]
        pipeline = parsed_pipeline(run["pipeline_spec"])
        tasks = pipeline.root.dag.tasks
        for name in graphlib.TopologicalSorter({n: task.dependent_tasks for n, task in tasks.items()}).static_order():
            if all(self.states.get(each) == "SUCCEEDED" for each in tasks[name].dependent_tasks):
                passed = self._run_task(pipeline, name, run["runtime_config"], name in anew)
                self.states[name] = "SUCCEEDED" if passed else "FAILED"
        self._kubeflow.polls = [state("FAILED" if "FAILED" in self.states.values() else "SUCCEEDED", **self.states)]

    def _run_task(self, pipeline, name, config, anew):
        task = pipeline.root.dag.tasks[name]
        component = pipeline.components[task.component_ref.name]
        container = MessageToDict(pipeline.deployment_spec)["executors"][component.executor_label]["container"]
        given, home = protos.ExecutorInput(), f"{config['pipeline_root']}/{pipeline.pipeline_info.name}/r1/{name}"
        home += f"/{uuid.uuid4()}"
        for port, each in task.inputs.parameters.items():
            constant = each.runtime_value.constant.string_value
            constant = "r1" if constant == dsl.PIPELINE_JOB_ID_PLACEHOLDER else constant
            value = config["parameters"].get(each.component_input_parameter, constant)
            given.inputs.parameter_values[port].string_value = value
        for port, each in task.inputs.artifacts.items():
            made = each.task_output_artifact
            given.inputs.artifacts[port].artifacts.add(uri=self.uris[made.producer_task, made.output_artifact_key])
        for port in component.output_definitions.artifacts:
            given.outputs.artifacts[port].artifacts.add(uri=f"{home}/{port}")
        parameters = {port: value.string_value for port, value in given.inputs.parameter_values.items()}
        producers = sorted(each.task_output_artifact.producer_task for each in task.inputs.artifacts.values())
        self._keys[name] = key = digest(name, sorted(parameters.items()), [self._keys[each] for each in producers])
        if anew or key not in self._earlier:
            for attempt in range(task.retry_policy.max_retry_count + 1):
                self.tries[name] = attempt + 1
                if outputs := self._run_pod(container, given, home, attempt):
                    self._earlier[key] = outputs
                    break
            else:
                return False
        for file in self._earlier[key].rglob("*"):
            if file.is_file():
                self._put(f"{home}/{file.relative_to(self._earlier[key])}", file.read_bytes())
        self.uris |= {(name, port): f"{home}/{port}" for port in component.output_definitions.artifacts}
        return True

    def _put(self, uri, content):
        self._bucket.put(uri.removeprefix(f"{self.root}/"), content)

    def _run_pod(self, container, given, home, attempt):
        """Give the folder of the outputs if the step succeeds. Otherwise only its log is kept."""
        disk = self._folder / uuid.uuid4().hex
        self._monkeypatch.setitem(kfp_executor._LAUNCHER_FOLDERS, "minio", f"{disk}/")
        inputs = tuple(f"{each.artifacts[0].uri}/" for each in given.inputs.artifacts.values())
        for name in self._bucket.names():
            if f"{self.root}/{name}/".startswith(inputs):
                file = disk / self.root.removeprefix("minio://") / name
                file.parent.mkdir(parents=True, exist_ok=True)
                file.write_bytes(self._bucket.get(name))
        given.outputs.output_file = str(disk / "output_metadata.json")
        arguments = [MessageToJson(given) if word == "{{$}}" else word for word in container["args"]]
        ended = self._shapeline(*container["command"][1:], *arguments)
        self._put(f"{home}/executor-logs-{attempt}", (ended.stderr + ended.stdout).encode())
        if ended.status:
            shutil.rmtree(disk, ignore_errors=True)
            return None
        answer = Parse((disk / "output_metadata.json").read_text(), protos.ExecutorOutput())
        assert answer.artifacts.keys() == given.outputs.artifacts.keys()
        assert all(None not in dict(each.artifacts[0].metadata).values() for each in answer.artifacts.values())
        return disk / home.removeprefix("minio://")
