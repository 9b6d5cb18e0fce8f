"""KFP's client, with its failures put into plain words that never hold the token."""

import io
import json
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from dataclasses import dataclass, field
from urllib.parse import urlsplit

import kfp
import kfp_server_api
from urllib3.exceptions import HTTPError

from shapeline.components.lib.core.errors import SpecError

REQUEST_FAILURES = (kfp_server_api.ApiException, HTTPError, ConnectionError)

_HOST_FIX = "give --host the address of Pipelines itself, which in a full Kubeflow ends in /pipeline"
_FIXES = {
    401: "give a valid token in SHAPELINE_TOKEN or --token",
    403: "check that the token's user may use the runs in --namespace",
    404: _HOST_FIX + "; it must be version 2",
}


Version = tuple[int, ...]


class Client(kfp.Client):
    version: Version | None = None
    """The server's, if it tells."""

    def get_kfp_healthz(self, sleep_duration: int = 0) -> kfp_server_api.V2beta1GetHealthzResponse:
        """Ask once. KFP's own method asks for 25 s, drops the reason, and takes a login page for good health."""
        answer = self._healthz_api.healthz_service_get_healthz(_preload_content=False, _request_timeout=30)
        try:
            health = json.loads(answer.data)
            # The UI's server passes the API's tag on under a name of its own.
            tag = re.match(r"v?(\d+)\.(\d+)\.(\d+)", health.get("tag_name") or health.get("apiServerTagName") or "")
        except (ValueError, AttributeError):
            raise SpecError(
                "--host answers with a web page, not as Kubeflow Pipelines does.",
                fix=f"if it is a login page, {_FIXES[401]}; otherwise {_HOST_FIX}",
            ) from None
        self.version = tuple(map(int, tag.groups())) if tag else None
        return kfp_server_api.V2beta1GetHealthzResponse(multi_user=health.get("multi_user"))

    def get_text(self, path: str) -> str:
        """Read what only some servers offer. It is empty if this one does not."""
        try:
            answer = self._run_api.api_client.call_api(
                path,
                "GET",
                auth_settings=["Bearer"],
                _return_http_data_only=True,
                _preload_content=False,
                _request_timeout=60,
            )
            is_page = "html" in answer.headers.get("Content-Type", "") and answer.data.lstrip().startswith(b"<")
            return "" if is_page else answer.data.decode(errors="replace")
        except REQUEST_FAILURES:
            return ""


@dataclass(frozen=True)
class Cluster:
    host: str
    namespace: str | None = None
    token: str = field(default="", repr=False)

    def __post_init__(self) -> None:
        # With no host, KFP's client would use whichever cluster the kube config names.
        if not re.match(r"https?://[^/\s]+", self.host) or "@" in urlsplit(self.host).netloc:
            raise SpecError(
                "--host is not the address of a server.",
                expected="http:// or https://, a host and perhaps a path, with no user name or password",
                fix=_HOST_FIX,
            )
        # Python quotes a header that it cannot send.
        if not re.fullmatch(r"[!-~]*", self.token):
            raise SpecError("The token holds a space or another character that no token has.", fix="copy it again")

    def page(self, path: str) -> str:
        return f"{self.host.rstrip('/')}/#/{path}"

    def without_token(self, text: str) -> str:
        return text.replace(self.token, "[token]") if self.token else text

    @contextmanager
    def requesting(self, action: str, if_absent: str = _FIXES[404]) -> Iterator[None]:
        """Make requests, without the links that the client prints. Nothing is chained: a reply may quote the token."""
        try:
            with redirect_stdout(io.StringIO()):
                yield
        except kfp_server_api.ApiException as error:
            found = self.without_token(f"{error.status} {error.reason}: {_message(error.body)}")[:600].rstrip(": ")
            fix = if_absent if error.status == 404 else _FIXES.get(error.status, "")
            raise SpecError(f"Kubeflow refused to {action}.", found=found, fix=fix) from None
        except REQUEST_FAILURES as error:
            raise SpecError(
                f"Cannot reach Kubeflow at {self.host} to {action}.",
                found=self.without_token(str(getattr(error, "reason", error))),
                fix="check --host, and any port-forward; for a private certificate authority, set SSL_CERT_FILE",
            ) from None

    def connect(self, needs_namespace: bool = True) -> Client:
        with self.requesting("connect"):
            client = Client(
                host=self.host,
                existing_token=self.token or None,
                namespace=self.namespace or "kubeflow",
                ssl_ca_cert=os.environ.get("SSL_CERT_FILE"),
            )
            is_multi_user = client.get_kfp_healthz().multi_user
            if is_multi_user and needs_namespace and not (self.namespace or client.get_user_namespace()):
                raise SpecError("This Kubeflow keeps each user's runs in a namespace.", fix="give yours in --namespace")
        return client


def _message(body: str | bytes | None) -> str:
    text = body.decode(errors="replace") if isinstance(body, bytes) else body or ""
    try:
        content = json.loads(text)
        return str(content.get("message") or content.get("error_message") or text)
    except (ValueError, AttributeError):
        return " ".join(text.split())
