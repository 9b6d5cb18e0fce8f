"""architecture.json of format version 1, when every member was a network."""

from typing import Any


def from_version_1(architecture: dict[str, Any]) -> dict[str, Any]:
    return architecture | {"members": [member | {"family": "networks"} for member in architecture["members"]]}
