"""`shapeline serve` in a process of its own, over HTTP."""

import http.client
import json
import os
import re
import signal
import socket
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from pathlib import Path

import jsonschema
import pytest
from fastapi.openapi.models import OpenAPI

from shapeline.components import load_model
from shapeline.components.lib.core.storage import Location
from shapeline.components.push.commands import roll_back
from tests.fixtures.projects import PENGUINS
from tests.fixtures.scoring import read_rows
from tests.fixtures.stores import ask
from tests.fixtures.web_server import as_body, parcel, picture, push_with_bias, serving, wait_until, with_wrong_checksum

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[3]
KSERVE_PYTHON = ROOT / "build/kserve/bin/python"
MODEL = "/v1/models/parcel-delays"
PREDICT, EXPLAIN = f"{MODEL}:predict", f"{MODEL}:explain"
ONE_ROW = {"instances": [parcel()]}

KSERVE_CLIENT = """
import asyncio, json, sys
import httpx, kserve

async def main(url, body):
    client, name = kserve.InferenceRESTClient(kserve.RESTConfig(protocol="v1")), "parcel-delays"
    probes = kserve.InferenceRESTClient(kserve.RESTConfig(protocol="v2"))
    found = [await client.is_server_live(url), await client.is_model_ready(url, name)]
    found += [await probes.is_server_live(url), await probes.is_server_ready(url)]
    found += [await client.infer(url, body, name), await client.explain(url, name, body)]
    try:
        await client.infer(url, {"instances": [body["instances"][0] | {"sent": "soon"}]}, name)
    except httpx.HTTPStatusError as error:
        print(json.dumps([*found, str(error)]))

asyncio.run(main(sys.argv[1], json.load(sys.stdin)))
"""


@pytest.fixture(scope="module")
def server(parcels, tmp_path_factory):
    loudest = os.environ | {"TF_CPP_MIN_LOG_LEVEL": "0"}
    with serving(parcels, tmp_path_factory.mktemp("server") / "log", "--verbose", environment=loudest) as started:
        yield started


def begin_post(server, path, headers):
    connection = http.client.HTTPConnection("127.0.0.1", server.port, timeout=60)
    connection.putrequest("POST", path)
    for name, value in headers.items():
        connection.putheader(name, value)
    connection.endheaders()
    return closing(connection)


def test_status_versions_and_routes_that_are_not_there(server):
    assert server.get("/v1/models") == (200, {"models": ["parcel-delays"]})
    assert server.get(f"{MODEL}/versions/1") == server.get(MODEL)
    assert server.post(f"{MODEL}/versions/1:predict", ONE_ROW) == server.post(PREDICT, ONE_ROW)
    refusals = [server.post(path, ONE_ROW) for path in (f"{MODEL}/versions/2:predict", "/v1/models/other:predict")]
    refusals += [server.get("/v1/models/other"), server.get("/nowhere"), server.get(PREDICT)]
    assert [(status, list(body)) for status, body in refusals] == [(404, ["error"])] * 4 + [(405, ["error"])]
    assert "ask for version 1" in refusals[0][1]["error"] and "ask for 'parcel-delays'" in refusals[1][1]["error"]


def test_status_and_metadata_parse_as_tensorflow_servings_messages(server):
    from google.protobuf.json_format import ParseDict

    status = pytest.importorskip("tensorflow_serving.apis.get_model_status_pb2")
    from tensorflow_serving.apis.get_model_metadata_pb2 import SignatureDefMap

    parsed = ParseDict(server.get(MODEL)[1], status.GetModelStatusResponse(), ignore_unknown_fields=True)
    assert [(each.version, each.state) for each in parsed.model_version_status] == [
        (1, status.ModelVersionStatus.AVAILABLE)
    ]
    signatures = ParseDict(server.get(f"{MODEL}/metadata")[1]["metadata"]["signature_def"], SignatureDefMap())
    signature = signatures.signature_def["serving_default"]
    assert [each.size for each in signature.inputs["sides"].tensor_shape.dim] == [-1, 3]
    assert set(signature.outputs) == set(server.post(PREDICT, ONE_ROW)[1]["predictions"][0])


@pytest.mark.skipif(not KSERVE_PYTHON.exists(), reason="needs KServe's client in build/kserve, as .ci/run installs it")
def test_kserves_own_client(server):
    command = [KSERVE_PYTHON, "-I", "-c", KSERVE_CLIENT, f"http://127.0.0.1:{server.port}"]
    ended = subprocess.run(command, input=as_body(ONE_ROW), capture_output=True, env={})
    assert ended.returncode == 0, ended.stderr.decode()
    *probes, predicted, explained, refusal = json.loads(ended.stdout)
    assert probes == [True] * 4
    assert (predicted, explained) == (server.post(PREDICT, ONE_ROW)[1], server.post(EXPLAIN, ONE_ROW)[1])
    assert refusal.startswith("Field 'sent' of row 0 is not a date.") and "400 Bad Request" in refusal


def test_requests_and_answers_fit_the_openapi_schema(server):
    schema = server.get("/openapi.json")[1]
    OpenAPI.model_validate(schema)

    def fits(document, part):
        validator = jsonschema.Draft202012Validator(schema | part["content"]["application/json"]["schema"])
        return validator.is_valid(json.loads(as_body(document)))

    example = schema["components"]["schemas"]["Instance"]["examples"][0]
    good = example | {name: value for name, value in parcel().items() if name in example}
    for path in (PREDICT, EXPLAIN):
        operation = schema["paths"][path]["post"]
        for row, status in ((example, 200), (good, 200), (good | {"sides": [1]}, 400), ({}, 400)):
            assert fits({"instances": [row]}, operation["requestBody"]) == (status == 200)
            found, answer = server.post(path, {"instances": [row]})
            assert found == status and fits(answer, operation["responses"][str(status)])


def test_the_docs_page_loads_nothing_and_shows_names_as_text(server):
    response, page = ask(server.port, "GET", "/docs")
    assert response.headers["Content-Security-Policy"].startswith("default-src 'none'")
    assert re.findall(r"(?:href|src)=\"(.*?)\"", page.decode()) == ["openapi.json"]
    assert b"sender.&lt;b&gt;city&lt;/b&gt;" in page and b"<b>" not in page


def test_a_large_body_is_refused_before_its_end(server):
    with begin_post(server, PREDICT, {"Content-Length": 10**12}) as connection:
        assert connection.getresponse().status == 413
    with begin_post(server, PREDICT, {"Transfer-Encoding": "chunked"}) as connection:
        for _ in range(17):
            connection.send(b"100000\r\n" + b" " * (1 << 20) + b"\r\n")
        response = connection.getresponse()
        assert response.status == 413 and "at most 16 MiB" in json.load(response)["error"]
    assert server.post(PREDICT, as_body(ONE_ROW).ljust(16 << 20))[0] == 200


def test_a_full_queue_of_explanations_is_refused_and_leaves_predictions_alone(server):
    def open_explanations():
        return server.samples()["shapeline_open_requests", "explain"]

    with ExitStack() as stack:
        for _ in range(16):
            stack.enter_context(begin_post(server, EXPLAIN, {"Content-Length": 100}))
        wait_until(lambda: open_explanations() == 16)
        response, content = ask(server.port, "POST", EXPLAIN, as_body(ONE_ROW))
        assert (response.status, response.headers["Retry-After"]) == (503, "1") and b"overloaded" in content
        assert server.post(PREDICT, ONE_ROW)[0] == 200
    wait_until(lambda: open_explanations() == 0)
    assert server.post(EXPLAIN, ONE_ROW)[0] == 200


def test_concurrent_requests_each_get_their_own_answer(server, parcels):
    instances = [parcel(**{"weight (kg)": number / 10}) for number in range(100)]
    expected = load_model(parcels).predict(instances).to_dict("records")
    for row in instances[::20]:
        row["photo"] = with_wrong_checksum(picture(1))
    before = server.samples()
    with ThreadPoolExecutor(32) as pool:
        answers = list(pool.map(lambda row: server.post(PREDICT, {"instances": [row]}), instances))
    for number, ((status, answer), prediction) in enumerate(zip(answers, expected, strict=True)):
        if number % 20:
            assert answer["predictions"] == [pytest.approx(prediction, abs=1e-6)]
        else:
            assert (status, answer["faults"][0]["field"]) == (400, "photo")
    added = {key: value - before.get(key, 0) for key, value in server.samples().items()}
    assert [added["shapeline_requests_total", "predict", status] for status in ("200", "400")] == [95, 5]
    assert added["shapeline_batch_requests_sum",] == 100


def test_nothing_of_a_request_reaches_the_log_or_the_metrics(server):
    logged = server.log.read_text()
    for changes in (
        {"sent": "secret"},
        {"zip": 987654},
        {"photo": with_wrong_checksum(picture(1))},
        {"photo": "secret"},
    ):
        for path in (PREDICT, EXPLAIN, "/v1/models/secret:predict", "/secret?secret"):
            server.post(path, {"instances": [parcel(**changes)]})
    assert server.log.read_text() == logged
    assert "secret" not in str(server.samples())


def test_a_port_in_use_is_a_clear_error(shapeline, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        ended = shapeline("serve", tmp_path, "--port", port)
    assert ended.status == 2 and f"Cannot listen on 127.0.0.1, port {port}." in ended.stderr


def test_no_request_fails_through_a_push_a_rollback_and_sigterm(pushed_versions, tmp_path):
    body, path = {"instances": read_rows(PENGUINS)[:1]}, "/v1/models/birds:predict"
    answers, done = [], threading.Event()

    def call_until_done():
        while not done.wait(0.01):
            answers.append(server.post(path, body))

    def wait_for_version(number):
        wait_until(lambda: answers and answers[-1][1].get("model_version") == str(number), server.process)

    with serving(pushed_versions, tmp_path / "log", "--name=birds") as server, ThreadPoolExecutor(2) as pool:
        callers = [pool.submit(call_until_done) for _ in range(2)]
        try:
            wait_for_version(2)
            push_with_bias(pushed_versions / "1", pushed_versions, -20)
            wait_for_version(3)
            roll_back(Location(pushed_versions), 2)
            wait_for_version(4)
        finally:
            done.set()
        for caller in callers:
            caller.result()
        assert server.get("/openapi.json")[1]["info"]["version"] == "4"

        with begin_post(server, path, {"Content-Length": len(as_body(body))}) as connection:
            wait_until(lambda: server.samples()["shapeline_open_requests", "predict"] == 1)
            server.process.send_signal(signal.SIGTERM)
            wait_until(lambda: not is_listening(server.port))
            connection.send(as_body(body))
            response = connection.getresponse()
            answers.append((response.status, json.load(response)))
        assert server.process.wait(60) == 0

    old, new = (load_model(pushed_versions / number).predict(body["instances"]).to_dict("records") for number in "23")
    expected = {"2": old, "3": new, "4": old}
    assert new[0] != pytest.approx(old[0], abs=1e-3) and {status for status, _ in answers} == {200}
    for _, answer in answers:
        assert answer["predictions"] == [pytest.approx(expected[answer["model_version"]][0], abs=1e-6)]


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
