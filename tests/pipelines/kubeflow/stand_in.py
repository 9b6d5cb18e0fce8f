"""A stand-in for Kubeflow's API and UI servers on loopback, which answers as 2.17 does."""

import email
import json
import re
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import parse_qsl, urlsplit

import kfp_server_api as api
import yaml
from google.protobuf.json_format import ParseDict
from kfp.pipeline_spec import pipeline_spec_pb2 as protos

from tests.pipelines.kubeflow.workflow import NAMESPACE, Workflow

TOKEN = "t0ken-of.the_test"
REMOTE = ("--set=data.train=s3://bucket/train.csv", "--set=kubeflow.image=r.example/s:1")


def assert_fits(value, model):
    """Check JSON against one of KFP's API models, which were generated from the server's own definitions."""
    if kind := getattr(api, model, None):
        if allowed := getattr(kind, "allowable_values", None):
            assert value in allowed
            return
        types = {kind.attribute_map[name]: each for name, each in kind.openapi_types.items()}
        assert value.keys() <= types.keys()
        for key, each in value.items():
            assert_fits(each, types[key])
    elif model.startswith("list["):
        for each in value:
            assert_fits(each, model[5:-1])


def parsed_pipeline(content):
    if "platform_spec" in content:
        ParseDict(content["platform_spec"], protos.PlatformSpec())
    return ParseDict(content.get("pipeline_spec", content), protos.PipelineSpec())


def state(overall, history=(), **pods):
    """Describe a run by its tasks' pods. Neither the run nor any of its details has an `error`."""
    workflow = Workflow(pods)
    return {
        "state": overall,
        "created_at": "2026-01-05T03:00:00Z",
        "finished_at": "2026-01-05T03:02:00Z",
        "state_history": [{"state": each} for each in (*history, overall)],
        "run_details": {"task_details": workflow.task_details},
        "workflow": workflow,
    }


def put_outcome(bucket, task, state, attempt="1f", **fields):
    """Store an outcome as a task of the run r1 would, and give the task's folder."""
    folder = f"penguins/r1/{task}/{attempt}".rstrip("/")
    outcome = {"format_version": 1, "state": state, "started": "2026-01-05T03:00:00Z"} | fields
    bucket.put(f"{folder}/outcome/outcome.json", json.dumps(outcome).encode())
    return folder


class RefusalError(Exception):
    pass


class Kubeflow(HTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/pipeline"
        self.health, self.refusal, self.polls = {"multi_user": False, "apiServerTagName": "2.17.0"}, None, []
        self.requests, self.tokens, self.experiments, self.pipelines, self.schedules = [], set(), [], [], []
        self.run_id, self.workflow, self.workflow_is_deleted, self.is_ui = "r1", None, False, False

    def posted(self, path):
        return [(query, body) for method, at, query, body in self.requests if (method, at) == ("POST", path)]

    def next_poll(self):
        """Answer with the next of `polls`, and with the last for ever. None is an outage, and a function gives one."""
        if (poll := self.polls.pop(0) if self.polls[1:] else self.polls[0]) is None:
            raise RefusalError(503, "upstream connect error")
        poll = dict(poll() if callable(poll) else poll)
        self.workflow = poll.pop("workflow")
        started = self.posted("runs")[-1][1] if self.posted("runs") else {"recurring_run_id": "c1"}
        return started | {"run_id": self.run_id} | poll

    def log_of(self, pod):
        return None if self.workflow_is_deleted else self.workflow.logs.get(pod)

    def api_log_of(self, pod):
        """The API server blanks the lines that are JSON objects, and reports a missing log with status 200."""
        if (log := self.log_of(pod)) is None:
            return {"error_message": "Failed to read logs", "error_details": f'pods "{pod}" not found'}
        return re.sub(r"(?m)^\{.*\}$", "", log)

    def answer(self, method, path, query, body):
        """Give the name of the answer's model, if it has one, and its content."""
        version = {"pipeline_id": "p1", "pipeline_version_id": "v1", "display_name": "penguins"}
        match method, *path.split("/"):
            case "GET", "healthz":
                return "", self.health
            case "GET", "experiments":
                return "V2beta1ListExperimentsResponse", {"experiments": named(self.experiments, query)}
            case "POST", "experiments":
                self.experiments.append(body | {"experiment_id": f"e{len(self.experiments) + 1}"})
                return "V2beta1Experiment", self.experiments[-1]
            case "POST", "runs":
                return "V2beta1Run", body | {"run_id": self.run_id}
            case "GET", "runs", self.run_id:
                return "V2beta1Run", self.next_poll()
            case "GET", "", "apis", "v1beta1", "runs", self.run_id if not self.workflow_is_deleted:
                return "", {"pipeline_runtime": {"workflow_manifest": self.workflow.manifest()}}
            case "GET", "", "k8s", "pod", "logs" if self.is_ui and query["podnamespace"] == NAMESPACE:
                if (log := self.log_of(query["podname"])) is None:
                    raise RefusalError(500, "Could not get main container logs")
                return "", log
            case "GET", "", "apis", "v1alpha1", "runs", self.run_id, "nodes", pod, "log":
                return "", self.api_log_of(pod)
            case "GET", "recurringruns", "c1":
                return "V2beta1RecurringRun", self.schedules[0]
            case "POST", "recurringruns":
                return "V2beta1RecurringRun", self.schedule(body)
            case "GET", "recurringruns":
                found = [each for each in self.schedules if each["experiment_id"] == query["experiment_id"]]
                at = int(query.get("page_token", 0))
                page = {"next_page_token": str(at + 1)} if found[at + 1 :] else {}
                return "V2beta1ListRecurringRunsResponse", page | {"recurringRuns": found[at : at + 1]}
            case "POST", "recurringruns", action if action.endswith(":disable"):
                self.schedules[int(action[1:].removesuffix(":disable")) - 1]["status"] = "DISABLED"
                return "", {}
            case "GET", "pipelines":
                return "V2beta1ListPipelinesResponse", {"pipelines": named(self.pipelines, query)}
            case "POST", "pipelines", "upload":
                self.pipelines.append(
                    {"pipeline_id": "p1", "display_name": query["name"], "namespace": query["namespace"]}
                )
                return "V2beta1Pipeline", self.pipelines[-1]
            case "GET", "pipelines", "p1", "versions":
                return "V2beta1ListPipelineVersionsResponse", {"pipeline_versions": [version]}
            case "GET", "pipelines", "p1", "versions", "v1":
                return "V2beta1PipelineVersion", version | {"pipeline_spec": self.posted("runs")[0][1]["pipeline_spec"]}
            case "POST", "pipelines", "upload_version":
                return "V2beta1PipelineVersion", version | {"pipeline_version_id": "v2"}
        raise RefusalError(404, "Not Found")

    def schedule(self, body):
        if "7" in body["trigger"].get("cron_schedule", {}).get("cron", "*").split()[-1]:
            raise RefusalError(400, "Schedule cron is not a supported format: End of range (7) above maximum (6)")
        made = {"max_concurrency": "1", "recurring_run_id": f"c{len(self.schedules) + 1}", "status": "ENABLED"}
        self.schedules.append(body | made)
        return self.schedules[-1]


def named(things, query):
    [predicate] = json.loads(query["filter"])["predicates"]
    wanted = (predicate["stringValue"], query.get("namespace") or "")
    return [each for each in things if (each["display_name"], each.get("namespace") or "") == wanted]


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        url, server = urlsplit(self.path), self.server
        path = url.path.removeprefix("/pipeline").removeprefix("/apis/v2beta1/")
        request = (self.command, path, dict(parse_qsl(url.query)), self.body())
        server.requests.append(request)
        server.tokens.add(self.headers["Authorization"])
        if server.refusal:
            return self.reply(*server.refusal)
        try:
            model, content = server.answer(*request)
        except RefusalError as refusal:
            return self.reply(*refusal.args)
        assert_fits(content, model)
        return self.reply(200, content if isinstance(content, str) else json.dumps(content))

    def do_POST(self):
        self.do_GET()

    def body(self):
        raw = self.rfile.read(int(self.headers["Content-Length"] or 0))
        if not (kind := self.headers["Content-Type"] or "").startswith("multipart"):
            return json.loads(raw or "{}")
        [part] = email.message_from_bytes(f"Content-Type: {kind}\r\n\r\n".encode() + raw).get_payload()
        assert part.get_filename().endswith(".yaml")
        return next(yaml.safe_load_all(part.get_payload(decode=True)))

    def reply(self, status, text):
        self.send_response(status)
        self.end_headers()
        self.wfile.write(text.encode())

    def log_message(self, *_):
        """Keep the requests out of the stderr that the tests read."""
