import hashlib
import http.server
import json
import socketserver
import sys
import threading

import docker
import pytest

from shapeline.components.lib.core.errors import SpecError
from shapeline.pipelines.runners.docker import engine

SLOW_TO_LISTEN = """\
import http.server, socketserver, sys, time

class Version(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.wfile.write(b'HTTP/1.0 200 OK\\r\\n\\r\\n{"ApiVersion": "1.41"}')

server = socketserver.UnixStreamServer(sys.argv[-1].removeprefix("unix://"), Version, bind_and_activate=False)
server.server_bind()
time.sleep(0.5)
server.server_activate()
server.serve_forever()
"""


@pytest.fixture
def podman(tmp_path, monkeypatch):
    def podman(program):
        (tmp_path / "podman").write_text(f"#!{sys.executable}\n{program}")
        (tmp_path / "podman").chmod(0o755)

    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("SHAPELINE_ENGINE", "podman")
    return podman


def test_a_service_whose_socket_exists_before_it_listens_is_waited_for(podman):
    podman(SLOW_TO_LISTEN)
    with engine() as client:
        assert client.version() == {"ApiVersion": "1.41"}


class Version(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.wfile.write(b'HTTP/1.0 200 OK\r\n\r\n{"ApiVersion": "1.43"}')


def test_the_engine_of_dockers_current_context_is_found(tmp_path, monkeypatch):
    address = f"unix://{tmp_path}/colima"
    context = tmp_path / "contexts" / "meta" / hashlib.sha256(b"colima").hexdigest()
    context.mkdir(parents=True)
    endpoints = {"docker": {"Host": address, "SkipTLSVerify": False}}
    (context / "meta.json").write_text(json.dumps({"Name": "colima", "Metadata": {}, "Endpoints": endpoints}))
    (tmp_path / "config.json").write_text('{"currentContext": "colima"}')
    for name in ("DOCKER_HOST", "DOCKER_CONTEXT"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("DOCKER_CONFIG", str(tmp_path))
    monkeypatch.setenv("SHAPELINE_ENGINE", "docker")
    # Were the context not found, the client would turn to this machine's own engine.
    assert docker.ContextAPI.get_current_context().Host.endswith(f"{tmp_path}/colima")

    with socketserver.UnixStreamServer(f"{tmp_path}/colima", Version) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        with engine() as client:
            assert client.version() == {"ApiVersion": "1.43"}
        server.shutdown()


def test_a_service_that_ends_at_once_has_its_words_shown(podman):
    podman("raise SystemExit('no storage driver')")
    with pytest.raises(SpecError, match="no storage driver"), engine():
        pass
