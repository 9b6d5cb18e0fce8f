"""Keeping a spec's secrets out of what is recorded: run.json, reports, pushed versions and tasks' outcomes."""

import os
import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any
from urllib.parse import quote

from shapeline.components.lib.core.credentials import HIDDEN, without_credentials
from shapeline.components.lib.core.versioned_json import map_leaves

from .kubeflow import KubeflowOptions

SECRET_PLACES_VARIABLE = "SHAPELINE_SECRET_PLACES"
"""Tells a pod which of its variables and folders hold secrets."""

_MIN_SECRET_LENGTH = 6
"""A shorter value, such as `1` or `true`, would match much of a message by chance."""
_SECRET_VARIABLE = re.compile(r"(?i).*(password|passwd|secret|token|_key|_key_id)")
"""A cluster may give its pods credentials that no spec names."""
_HARMLESS_BEAM_OPTION = re.compile(r"--(runner|project|region|direct_running_mode|\w*num_workers|parallelism)")


def without_secrets(spec: dict[str, Any]) -> dict[str, Any]:
    """Copy a spec's values, hiding those of `kubeflow.env` and `beam.options`, and the credentials in any URL."""
    copy = map_leaves(lambda value: without_credentials(value) if isinstance(value, str) else value, spec)
    if env := copy.get("kubeflow", {}).get("env"):
        copy["kubeflow"]["env"] = dict.fromkeys(env, HIDDEN)
    if options := copy.get("beam", {}).get("options"):
        copy["beam"]["options"] = [name + (HIDDEN if secret else "") for name, secret in _split_options(options)]
    return copy


def hide_secrets(text: str, spec: dict[str, Any], others: Iterable[str] = ()) -> str:
    """Hide a spec's secrets, and any others, in a message, such as a library's error that quotes its options."""
    secrets = [*others, *spec.get("kubeflow", {}).get("env", {}).values()]
    secrets += [secret for _, secret in _split_options(spec.get("beam", {}).get("options", []))]
    for secret in sorted(secrets, key=len, reverse=True):
        if len(secret) >= _MIN_SECRET_LENGTH:
            text = text.replace(secret, HIDDEN)
    return without_credentials(text)


def secret_places(options: KubeflowOptions) -> str:
    variables = [*options.env, *(name for secret in options.secrets for name in secret.env)]
    return ":".join([*variables, *(secret.mount for secret in options.secrets if secret.mount)])


def secrets_in_pod() -> list[str]:
    """List this pod's secrets, each also as a URL would hold it and line by line."""
    places = os.environ.get(SECRET_PLACES_VARIABLE, "").split(":")
    values = [value for name, value in os.environ.items() if name in places or _SECRET_VARIABLE.fullmatch(name)]
    for file in (file for place in places if place.startswith("/") for file in Path(place).glob("*")):
        with suppress(OSError):
            values.append(file.read_text(errors="replace"))
    return [form.strip() for value in values for form in (value, quote(value, safe=""), *value.splitlines())]


def _split_options(options: list[str]) -> list[tuple[str, str]]:
    """Split each of Beam's options into what may be shown and the rest. A value may also follow as its own word."""
    parts, name = [], ""
    for option in options:
        shown, value = "", option
        if option.startswith("--"):
            name, equals, value = option.partition("=")
            shown = name + equals
        parts.append((option, "") if _HARMLESS_BEAM_OPTION.fullmatch(name) else (shown, value))
    return parts
