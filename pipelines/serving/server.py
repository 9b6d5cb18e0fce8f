"""The server's process: its port, its start and its end."""

import errno
import os
import re
import signal
import socket
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager

import uvicorn

from shapeline.components.lib.core.errors import SpecError
from shapeline.components.lib.core.storage import Location

from .log import libraries_muted, log, log_opened
from .metrics import Metrics

_NAME_PART = r"[\w.-]+"
_BACKLOG = 2048
_IDLE_CONNECTION_SECONDS = 75
"""Longer than the minute for which load balancers keep a connection, so that none is closed under a request."""
_SHUTDOWN_SECONDS = 25
"""Kubernetes kills a pod 30 seconds after SIGTERM."""
_THREAD_SWITCH_SECONDS = 0.0002
"""Scoring gives up the GIL often. While a new version loads, getting it back would take Python's usual 5 ms."""


def serve(path: str, host: str, port: int, name: str | None) -> None:
    """Serve until SIGTERM or SIGINT, and finish the requests that are open then."""
    if name is not None and not re.fullmatch(_NAME_PART, name):
        raise SpecError(f"The name {name!r} cannot stand in a URL.", fix="use letters, digits, '.', '_' and '-'")
    stopping = threading.Event()
    signal.signal(signal.SIGTERM, lambda *_: stopping.set())
    # It is bound first, so that a port in use is known at once. It listens last, so that no probe passes early.
    with _bound_socket(host, port) as listener, log_opened():
        from .app import create_app
        from .follower import open_model

        metrics = Metrics()
        source = open_model(Location(path), metrics)
        name = name or "-".join(re.findall(_NAME_PART, source.spec_name)) or "model"
        config = uvicorn.Config(
            create_app(name, source, metrics),
            lifespan="off",
            ws="none",
            log_config=None,
            access_log=False,
            backlog=_BACKLOG,
            timeout_keep_alive=_IDLE_CONNECTION_SECONDS,
            timeout_graceful_shutdown=_SHUTDOWN_SECONDS,
        )
        server = uvicorn.Server(config)
        # uvicorn hands a signal on to these once it has shut down.
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, server.handle_exit)
        if stopping.is_set():
            return
        with _explaining_address(host, port):
            listener.listen(_BACKLOG)
        url = _url(listener)
        log.info("Serving version %s at %s/v1/models/%s:predict. See %s/docs.", source.model.version, url, name, url)
        sys.setswitchinterval(_THREAD_SWITCH_SECONDS)
        with libraries_muted():
            threading.Thread(target=source.follow, daemon=True).start()
            server.run([listener])
            log.info("Stopped.")
            # An orderly exit would wait for a version that is being loaded, or for a store that does not answer.
            os._exit(0)


@contextmanager
def _bound_socket(host: str, port: int) -> Iterator[socket.socket]:
    with _explaining_address(host, port):
        family, kind, protocol, _, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        listener = socket.socket(family, kind, protocol)
    with listener:
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        with _explaining_address(host, port):
            listener.bind(address)
        yield listener


@contextmanager
def _explaining_address(host: str, port: int) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        fixes = {
            errno.EADDRINUSE: "stop the program that has the port, or give another --port",
            errno.EACCES: "give a --port above 1023",
        }
        fix = fixes.get(error.errno or 0, "give --host an address of this machine, or 0.0.0.0 for all of them")
        raise SpecError(f"Cannot listen on {host}, port {port}.", found=error.strerror or "", fix=fix) from error


def _url(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    return f"http://[{host}]:{port}" if listener.family == socket.AF_INET6 else f"http://{host}:{port}"
