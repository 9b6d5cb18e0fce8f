"""The routes."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import orjson
from fastapi import FastAPI, Request, Response
from fastapi.responses import HTMLResponse
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from shapeline.components.lib.core.wording import quoted

from . import limits
from .answers import Answer, RequestError
from .batching import Batcher
from .descriptions import model_metadata, model_status
from .docs_page import docs_page
from .follower import FixedModel, FollowedFolder
from .log import answer_to
from .metrics import Metrics
from .openapi import openapi_schema
from .served_model import ServedModel

_CLIENT_LEFT = 499


def create_app(name: str, source: FixedModel | FollowedFolder, metrics: Metrics) -> FastAPI:
    # FastAPI's own docs page loads its scripts from an outside host.
    app = FastAPI(openapi_url=None, docs_url=None, redoc_url=None)
    for error_type in (RequestError, HTTPException, Exception):
        app.add_exception_handler(error_type, _error_response)

    def model_for(request: Request) -> ServedModel:
        model, path = source.model, request.path_params
        if path["name"] != name:
            raise RequestError(f"There is no model {quoted(path['name'])}.", status=404, fix=f"ask for {name!r}")
        if path.get("version", str(model.version)) != str(model.version):
            fix = f"ask for version {model.version}, or for no version"
            raise RequestError(f"Version {quoted(path['version'])} is not in service.", status=404, fix=fix)
        return model

    # An explanation takes as long as many batches of predictions, so it never waits in their queue.
    explaining = ThreadPoolExecutor(1, "explain")

    async def explain(model: ServedModel, body: bytes) -> Answer:
        return await asyncio.get_running_loop().run_in_executor(explaining, model.explain, body)

    async def status(request: Request) -> Response:
        return _json_response(model_status(name, model_for(request)))

    async def metadata(request: Request) -> Response:
        return _json_response(model_metadata(name, model_for(request)))

    batcher = Batcher(metrics.batch_requests.observe)
    predictions = _ModelRoute("predict", batcher.predict, limits.MAX_OPEN_PREDICTIONS, model_for, metrics)
    explanations = _ModelRoute("explain", explain, limits.MAX_OPEN_EXPLANATIONS, model_for, metrics)
    for path in ("/v1/models/{name}", "/v1/models/{name}/versions/{version}"):
        app.add_route(f"{path}:predict", predictions.answer, ["POST"])
        app.add_route(f"{path}:explain", explanations.answer, ["POST"])
        app.add_route(f"{path}:{{verb}}", _no_such_verb, ["GET", "POST"])
        app.add_route(f"{path}/metadata", metadata)
        app.add_route(path, status)

    @app.get("/v1/models")
    async def models() -> Response:
        return _json_response({"models": [name]})

    @app.get("/")
    @app.get("/v2/health/live")
    async def live() -> Response:
        return _json_response({"status": "alive", "live": True})

    @app.get("/v2/health/ready")
    async def ready() -> Response:
        """The port opens only once a model is warm, and the server is never without one after that."""
        return _json_response({"ready": True})

    @app.get("/metrics")
    async def prometheus() -> Response:
        return Response(generate_latest(metrics.registry), media_type=CONTENT_TYPE_LATEST)

    @app.get("/openapi.json")
    async def openapi() -> Response:
        return _json_response(openapi_schema(name, source.model))

    @app.get("/docs")
    async def docs(request: Request) -> Response:
        page = docs_page(name, source.model, str(request.base_url))
        return HTMLResponse(page, headers={"Content-Security-Policy": "default-src 'none'; style-src 'unsafe-inline'"})

    return app


class _ModelRoute:
    """`:predict` or `:explain`. It bounds the requests and the bytes that it holds, and counts its answers."""

    def __init__(
        self,
        route: str,
        work: Callable[[ServedModel, bytes], Awaitable[Answer]],
        max_open: int,
        model_for: Callable[[Request], ServedModel],
        metrics: Metrics,
    ) -> None:
        self._route, self._work, self._max_open, self._model_for = route, work, max_open, model_for
        self._requests, self._seconds = metrics.requests, metrics.request_seconds.labels(route)
        self._open_requests = self._open_bytes = 0
        metrics.open_requests.labels(route).set_function(lambda: self._open_requests)

    async def answer(self, request: Request) -> Response:
        started, body = time.perf_counter(), bytearray()
        self._open_requests += 1
        try:
            await self._receive(request, body)
            answer = await self._work(self._model_for(request), bytes(body))
        except Exception as error:
            answer = answer_to(error)
        finally:
            self._open_requests -= 1
            self._open_bytes -= len(body)
        self._requests.labels(self._route, answer.status).inc()
        self._seconds.observe(time.perf_counter() - started)
        return _response(answer)

    async def _receive(self, request: Request, body: bytearray) -> None:
        """Add the body as it arrives, and stop as soon as it is known to be too much."""
        self._check_room(int(request.headers.get("content-length", 0)))
        try:
            async with asyncio.timeout(limits.BODY_SECONDS):
                async for chunk in request.stream():
                    body += chunk
                    self._open_bytes += len(chunk)
                    self._check_room(len(body))
        except TimeoutError:
            raise RequestError(f"The body did not arrive within {limits.BODY_SECONDS} seconds.", status=408) from None
        except ClientDisconnect:
            raise RequestError("The caller left before its body had arrived.", status=_CLIENT_LEFT) from None

    def _check_room(self, body_bytes: int) -> None:
        if body_bytes > limits.MAX_BODY_BYTES:
            expected = f"at most {limits.MAX_BODY_BYTES >> 20} MiB"
            fix = "send fewer rows at a time, or smaller pictures"
            raise RequestError("The body is too large.", status=413, expected=expected, fix=fix)
        if self._open_requests > self._max_open or self._open_bytes > limits.MAX_OPEN_BYTES:
            raise RequestError("The server is overloaded.", status=503, fix="try again, or add replicas")


def _response(answer: Answer) -> Response:
    headers = {"Retry-After": "1"} if answer.status == 503 else None
    return Response(answer.json, answer.status, headers, "application/json")


def _json_response(content: Any) -> Response:
    return _response(Answer(200, orjson.dumps(content)))


async def _no_such_verb(_request: Request) -> Response:
    raise HTTPException(405)


async def _error_response(request: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        summary = f"{request.method} {quoted(request.url.path)} is not served."
        return _response(RequestError(summary, status=error.status_code, fix="see /docs for the routes").answer)
    return _response(answer_to(error))
