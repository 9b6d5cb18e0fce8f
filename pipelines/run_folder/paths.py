"""How a location is shown to the user."""

import os

from shapeline.components.lib.core.storage import Location


def display_path(location: Location) -> str:
    """Write a location as its user would type it from here."""
    if location.is_remote:
        return location.uri
    relative = os.path.relpath(location.uri)
    return location.uri if relative.startswith("..") else relative
