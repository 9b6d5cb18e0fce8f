"""Plug-ins: model families and file formats that other packages register as entry points."""

from functools import cache
from importlib.metadata import EntryPoint, entry_points
from typing import Any

from .errors import SpecError

FAMILIES = "shapeline.families"
FORMATS = "shapeline.formats"


@cache
def installed_plugins(group: str) -> dict[str, EntryPoint]:
    """List a group's entry points by name, without importing them."""
    return {entry.name: entry for entry in sorted(entry_points(group=group), key=lambda entry: entry.name)}


def load_plugin(entry: EntryPoint) -> Any:
    try:
        return entry.load()
    except Exception as error:
        raise SpecError(
            f"The plug-in '{entry.name}' could not be loaded from {entry.value}.",
            found=f"{type(error).__name__}: {error}",
            fix=f"upgrade or uninstall the package {entry.dist.name if entry.dist else entry.module}",
        ) from error
