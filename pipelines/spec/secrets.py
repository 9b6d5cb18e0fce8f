"""Keeping a spec's secrets out of what is recorded: run.json, reports and pushed versions."""

import re
from typing import Any

from shapeline.components.lib.core.credentials import HIDDEN, without_credentials
from shapeline.components.lib.core.versioned_json import map_leaves

_MIN_SECRET_LENGTH = 6
"""A shorter value, such as `1` or `true`, would match much of a message by chance."""
_HARMLESS_BEAM_OPTION = re.compile(r"--(runner|project|region|direct_running_mode|\w*num_workers|parallelism)")


def without_secrets(spec: dict[str, Any]) -> dict[str, Any]:
    """Copy a spec's values, hiding those of `kubeflow.env` and `beam.options`, and the credentials in any URL."""
    copy = map_leaves(lambda value: without_credentials(value) if isinstance(value, str) else value, spec)
    if env := copy.get("kubeflow", {}).get("env"):
        copy["kubeflow"]["env"] = dict.fromkeys(env, HIDDEN)
    if options := copy.get("beam", {}).get("options"):
        copy["beam"]["options"] = [name + (HIDDEN if secret else "") for name, secret in _split_options(options)]
    return copy


def hide_secrets(text: str, spec: dict[str, Any]) -> str:
    """Hide a spec's secrets in a message, such as a library's error that quotes its options."""
    secrets = [*spec.get("kubeflow", {}).get("env", {}).values()]
    secrets += [secret for _, secret in _split_options(spec.get("beam", {}).get("options", []))]
    for secret in sorted(secrets, key=len, reverse=True):
        if len(secret) >= _MIN_SECRET_LENGTH:
            text = text.replace(secret, HIDDEN)
    return without_credentials(text)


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
